/* Any request gets an answer that is valid JSON on one line, with its id. */

#include "fuzz.h"
#include "protocol/protocol.h"

#include <jansson.h>

#define FLAGS                                                                  \
    (JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL | JSON_REJECT_DUPLICATES)

static json_t *
awaited_id(json_t *message)
{
    json_t *id = json_object_get(message, "id");

    return json_object_get(message, "method")
                   && (json_is_string(id) || json_is_number(id))
               ? id
               : NULL;
}

static void
compare_ids(json_t *request, json_t *answer, ngx_int_t rc)
{
    size_t  i, n = 0;
    json_t *id;

    for (i = 0; i < json_array_size(request) && n < 1000; i++) {
        id = awaited_id(json_array_get(request, i));

        if (id != NULL) {
            CHECK(json_equal(
                id, json_object_get(json_array_get(answer, n++), "id")));
        }
    }

    CHECK(n == json_array_size(answer));

    if (n == 0) {
        id = awaited_id(request);
        n = (id != NULL);
        CHECK(json_equal(id ? id : json_null(), json_object_get(answer, "id")));
    }

    CHECK(rc == (n ? NGX_OK : NGX_DECLINED));
}

static ngx_mcp_rpc_kind_e
kind_of(json_t *message)
{
    json_t     *value;
    const char *name;

    json_object_foreach(message, name, value)
    {
        if (json_is_null(value)) {
            continue;
        }

        if (strcmp(name, "method") == 0) {
            return NGX_MCP_RPC_METHOD;
        }

        if (strcmp(name, "result") == 0 || strcmp(name, "error") == 0) {
            return *name == 'r' ? NGX_MCP_RPC_RESULT : NGX_MCP_RPC_ERROR;
        }
    }

    if (json_object_get(message, "result")) {
        return NGX_MCP_RPC_RESULT;
    }

    return json_is_array(message) ? NGX_MCP_RPC_BATCH : NGX_MCP_RPC_OTHER;
}

static void
check_error(const ngx_str_t *input)
{
    json_t             *request, *answer;
    ngx_int_t           rc;
    ngx_str_t           out;
    ngx_mcp_rpc_kind_e  kind = ngx_mcp_rpc_kind(input);
    ngx_mcp_rpc_error_t error = {-32603, *input, *S("busy")};

    error.message.len = ngx_min(input->len, 40);

    rc = ngx_mcp_rpc_error(pool, input, &error, &out);

    CHECK(rc == NGX_OK || rc == NGX_DECLINED);
    CHECK(!memchr(out.data, LF, out.len) && !memchr(out.data, CR, out.len));
    CHECK(!memchr(out.data, '\0', out.len));

    answer = json_loadb((char *) out.data, out.len, FLAGS, NULL);
    CHECK(answer != NULL);

    request = json_loadb((char *) input->data, input->len, FLAGS, NULL);

    if (request != NULL && memchr(input->data, '\0', input->len) == NULL) {
        compare_ids(request, answer, rc);
        CHECK(kind == kind_of(request));
    }

    json_decref(request);
    json_decref(answer);
}

static ngx_str_t *
header_for(ngx_str_t *text)
{
    ngx_str_t encoded = {0, test_alloc(ngx_base64_encoded_length(text->len))};

    ngx_encode_base64(&encoded, text);

    return test_concat(test_concat(S("=?base64?"), &encoded), S("?="));
}

FUZZ(input)
{
    ngx_str_t text;

    check_error(input);

    if (ngx_mcp_rpc_header(pool, input, &text) == NGX_OK) {
        CHECK(ngx_mcp_str_equal(&text, input)
              || ngx_mcp_str_equal(header_for(&text), input));
    }

    CHECK(ngx_mcp_rpc_header(pool, header_for(input), &text) == NGX_OK);
    CHECK(ngx_mcp_str_equal(&text, input));
}
