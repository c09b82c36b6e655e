#include "support.h"
#include "protocol/protocol.h"

#define ANSWER(id)                                                             \
    "{\"jsonrpc\":\"2.0\",\"id\":" id ",\"error\":{\"code\":-32001,"           \
    "\"message\":\"A \\\"b\\\"\\n\",\"data\":{\"reason\":\"lost\"}}}"

static const ngx_mcp_rpc_error_t failure = {-32001, ngx_string("A \"b\"\n"),
                                            ngx_string("lost")};

static ngx_str_t *
answer(const ngx_str_t *request, ngx_int_t rc)
{
    ngx_str_t *out = S("");

    CHECK_NO_MEMORY(ngx_mcp_rpc_error(pool, request, &failure, out), NGX_ERROR,
                    rc);

    return out;
}

static ngx_str_t *
header(const char *value, ngx_int_t rc)
{
    ngx_str_t *text = S("");

    CHECK(ngx_mcp_rpc_header(pool, test_text(value), text) == rc);

    return text;
}

TEST(rpc_tells_the_kind_without_reading_the_value)
{
    CHECK(ngx_mcp_rpc_kind(S("{\"id\":1,\"method\":")) == NGX_MCP_RPC_METHOD);
    CHECK(ngx_mcp_rpc_kind(S("{\"result\":{\"method\"")) == NGX_MCP_RPC_RESULT);
    CHECK(ngx_mcp_rpc_kind(S("{\"p\":{\"result\":1},\"\\u0065rror\":{"))
          == NGX_MCP_RPC_ERROR);
    CHECK(ngx_mcp_rpc_kind(S(" [")) == NGX_MCP_RPC_BATCH);
    CHECK(ngx_mcp_rpc_kind(S("{\"id\":1}")) == NGX_MCP_RPC_OTHER);
    CHECK(ngx_mcp_rpc_kind(S("method")) == NGX_MCP_RPC_OTHER);
    CHECK(ngx_mcp_rpc_kind(S("")) == NGX_MCP_RPC_OTHER);
}

TEST(rpc_error_echoes_the_exact_id)
{
    CHECK_TEXT(answer(S("{\"method\":\"a\",\"id\":9007199254740993}"), NGX_OK),
               ANSWER("9007199254740993"));
    CHECK_TEXT(answer(S("{\"id\" : 1.0 ,\n\"method\":\"a\"}"), NGX_OK),
               ANSWER("1.0"));
    CHECK_TEXT(answer(S("{\"id\":\"\\u0041\",\"method\":\"a\",\"par"), NGX_OK),
               ANSWER("\"\\u0041\""));
}

TEST(rpc_error_has_no_id_unless_a_response_is_awaited)
{
    static const char *const requests[] = {
        "",
        "[]",
        "[{\"method\":\"a\"}]",
        "{\"method\":\"a\",\"params\":{\"id\":1}}",
        "{\"id\":1,\"result\":{}}",
        "{\"method\":\"a\",\"id\":null}",
        "{\"method\":\"a\",\"id\":[1]}",
        "{\"method\":\"a\",\"id\":01}",
        "{\"method\":\"a\",\"id\":<b>}",
        "{\"method\":\"a\",\"id\":\"a\n\ndata: b\"}"};

    for (size_t i = 0; i < COUNT(requests); i++) {
        CHECK_TEXT(answer(test_text(requests[i]), NGX_DECLINED),
                   ANSWER("null"));
    }
}

TEST(rpc_error_answers_each_request_of_a_batch)
{
    CHECK_TEXT(answer(S("[{\"id\":1,\"method\":\"a\"},{\"method\":\"b\"},7,\n"
                        "{\"method\":\"c\",\"id\":\"x\"}]"),
                      NGX_OK),
               "[" ANSWER("1") "," ANSWER("\"x\"") "]");
}

TEST(rpc_error_answers_1000_requests_at_most)
{
    static const size_t sizes[] = {999, 1000, 1001, 50000};

    ngx_str_t *batch;

    for (size_t i = 0; i < COUNT(sizes); i++) {
        batch = test_repeat("{\"id\":1,\"method\":\"a\"},", sizes[i]);
        batch->data[batch->len - 1] = ']';

        CHECK(answer(test_concat(S("["), batch), NGX_OK)->len
              == 1 + ngx_min(sizes[i], 1000) * sizeof(ANSWER("1")));
    }
}

TEST(rpc_header_decodes_the_base64_form)
{
    ngx_str_t text;

    CHECK_TEXT(header("=?base64?IHBhZGRlZCA=?=", NGX_OK), " padded ");
    CHECK_TEXT(header("=?base64?PT9iYXNlNjQ/bGl0ZXJhbD89?=", NGX_OK),
               "=?base64?literal?=");
    CHECK_TEXT(header("=?base64?\?=", NGX_OK), "");

    CHECK_NO_MEMORY(ngx_mcp_rpc_header(pool, S("=?base64?YQ==?="), &text),
                    NGX_ERROR, NGX_OK);
}

TEST(rpc_header_is_literal_without_both_exact_markers)
{
    static const char *const values[] = {"", "SGVsbG8=", "=?base64?SGVsbG8=",
                                         "=?BASE64?SGVsbG8=?=", "=?base64?="};

    for (size_t i = 0; i < COUNT(values); i++) {
        CHECK_TEXT(header(values[i], NGX_OK), values[i]);
    }
}

TEST(rpc_header_refuses_damaged_base64)
{
    CHECK_TEXT(header("=?base64?SGVsbG8?=", NGX_DECLINED), "");
    CHECK_TEXT(header("=?base64?SGVs!!!bG8=?=", NGX_DECLINED), "");
    CHECK_TEXT(header("=?base64?YQ==YQ==?=", NGX_DECLINED), "");
}
