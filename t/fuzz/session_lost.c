/* Only a backend's own words, with a fitting status, lose a session. */

#include "fuzz.h"
#include "protocol/revision.h"

static ngx_flag_t
lost(ngx_uint_t status, const ngx_str_t *body)
{
    return ngx_mcp_session_is_lost(status, 0, body, NULL);
}

static ngx_flag_t
contains(const ngx_str_t *body, const char *words)
{
    size_t i, len = strlen(words);

    for (i = 0; i + len <= body->len; i++) {
        if (strncasecmp((char *) body->data + i, words, len) == 0) {
            return 1;
        }
    }

    return 0;
}

/* "head" ends where the text goes, as a JSON string. */
static ngx_str_t *
error_with(const char *head, const ngx_str_t *text)
{
    ngx_str_t value;

    CHECK(ngx_mcp_json_quote(pool, text, &value) == NGX_OK);

    return test_concat(test_concat(test_text(head), &value), S("}}"));
}

static void
check_quoted(ngx_uint_t status, const ngx_str_t *text)
{
    ngx_str_t *message = test_concat(S("Unknown tool: "), text);

    CHECK(!lost(status, message));
    CHECK(!lost(status, error_with("{\"error\":{\"message\":", message)));
    CHECK(!lost(
        status,
        error_with("{\"id\":1,\"error\":{\"code\":-32601,\"message\":", text)));
    CHECK(!lost(status,
                error_with("{\"error\":{\"message\":\"No\",\"data\":", text)));
}

/* What a tool says, with the request's id, is no reason to run it again. */
static void
check_refusal(const ngx_str_t *input)
{
    uint32_t revision = NGX_MCP_REVISION_SESSIONLESS;

    CHECK(!ngx_mcp_revision_is_refused(revision, 500, input));
    CHECK(!ngx_mcp_revision_is_refused(revision, 200, input)
          || contains(input, "session initialization"));
    CHECK(!ngx_mcp_revision_is_refused(revision, 400, input)
          || contains(input, "session") || contains(input, "initialize")
          || contains(input, "protocol version") || contains(input, "-32022"));
    CHECK(!ngx_mcp_revision_is_refused(
        revision, 400,
        error_with("{\"id\":1,\"error\":{\"code\":-32600,\"message\":",
                   input)));
    CHECK(!ngx_mcp_revision_fits(revision, input)
          || contains(input, "2026-07-28"));
}

FUZZ(input)
{
    size_t     i;
    ngx_str_t *upper = test_bytes(input->data, input->len);

    CHECK(!lost(200, input) && !lost(403, input) && !lost(500, input));
    CHECK(!lost(401, input)
          || (contains(input, "unauthorized") && contains(input, "session")));
    CHECK(!lost(400, input) || contains(input, "session")
          || contains(input, "server not initialized")
          || contains(input, "-32022"));
    CHECK(!lost(404, input) || contains(input, "session")
          || contains(input, "io.modelcontextprotocol.server.transport."));
    CHECK(ngx_mcp_session_is_lost(404, 1, input, NULL)
          == (input->len == 0 || lost(404, input)));

    check_refusal(input);
    check_quoted(400, input);
    check_quoted(404, input);

    for (i = 0; i < upper->len; i++) {
        upper->data[i] = ngx_toupper(upper->data[i]);
    }

    if (ngx_mcp_json_first(input) != '{' && ngx_mcp_json_first(input) != '[') {
        CHECK(lost(400, upper) == lost(400, input));
        CHECK(lost(404, upper) == lost(404, input));
    }
}
