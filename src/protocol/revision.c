/*
 * A refused request is sent again, so only what a server's transport says
 * before it dispatches a message counts as a refusal.
 */

#include "protocol/revision.h"

#define UNSUPPORTED "-32022"
#define PREFIX "bad request: "
#define GO_METHOD "method \\\""
#define GO_UNINITIALIZED "\\\" is invalid during session initialization"

/* How the messages of servers that predate that code begin. */
static const char *const wordings[] = {
    "unsupported protocol version", /* stateless TypeScript, Python and Go */
    "missing session id",           /* Python */
    "server not initialized",       /* TypeScript */
    "no valid session id",          /* its examples */
    "invalid or missing session id",
    "mcp-session-id header is required",
    "invalid session id",                      /* mcp-go */
    "session id required",                     /* Java */
    "session id missing",                      /* Spring */
    "session id is required",                  /* Rust */
    "unexpected message, expect initialize",   /* older Rust */
    "a new session can only be created by an", /* C# */
    "a valid session id is required",          /* PHP */
    NULL};

uint32_t
ngx_mcp_revision_parse(const ngx_str_t *text)
{
    size_t   i;
    uint32_t date = 0;

    if (text->len != 10 || text->data[4] != '-' || text->data[7] != '-') {
        return 0;
    }

    for (i = 0; i < 10; i++) {
        if (text->data[i] >= '0' && text->data[i] <= '9') {
            date = date * 10 + (text->data[i] - '0');

        } else if (i != 4 && i != 7) {
            return 0;
        }
    }

    return date;
}

/* The text of a string value, with its escapes; empty for any other value. */
static ngx_str_t
unquote(const ngx_str_t *value)
{
    if (value->len < 2 || *value->data != '"') {
        return (ngx_str_t){0, NULL};
    }

    return (ngx_str_t){value->len - 2, value->data + 1};
}

static uint32_t
date_of(const ngx_str_t *value)
{
    ngx_str_t text = unquote(value);

    return ngx_mcp_revision_parse(&text);
}

uint32_t
ngx_mcp_revision_of_initialize(const ngx_str_t *body)
{
    uint32_t  date;
    ngx_str_t value;

    (void) ngx_mcp_json_find(body, "params.protocolVersion", &value);
    date = date_of(&value);

    return date ? date | NGX_MCP_REVISION_INITIALIZE : 0;
}

ngx_flag_t
ngx_mcp_revision_fits(uint32_t revision, const ngx_str_t *body)
{
    ngx_str_t meta, value = ngx_null_string;

    if (ngx_mcp_json_find(body, "params._meta", &meta) == NGX_OK
        && !ngx_mcp_json_only(&meta, "io.modelcontextprotocol/protocolVersion",
                              &value))
    {
        return 0;
    }

    if ((revision & NGX_MCP_REVISION_INITIALIZE)
        || revision < NGX_MCP_REVISION_SESSIONLESS)
    {
        return value.len == 0;
    }

    return date_of(&value) == revision;
}

/* Takes "start" off the text, if that begins with it in any case. */
static ngx_flag_t
skip(ngx_str_t *text, const char *start)
{
    size_t len = ngx_strlen(start);

    if (text->len < len
        || ngx_strncasecmp(text->data, (u_char *) start, len) != 0) {
        return 0;
    }

    text->data += len;
    text->len -= len;

    return 1;
}

static ngx_flag_t
has_wording(ngx_str_t text)
{
    ngx_uint_t i;

    (void) skip(&text, PREFIX);

    for (i = 0; wordings[i]; i++) {
        if (skip(&text, wordings[i])) {
            return 1;
        }
    }

    return 0;
}

ngx_flag_t
ngx_mcp_revision_is_refused(uint32_t revision, ngx_uint_t status,
                            const ngx_str_t *body)
{
    uint32_t   date = ngx_mcp_revision_date(revision);
    ngx_str_t  code, value, text;
    ngx_flag_t opens = (revision & NGX_MCP_REVISION_INITIALIZE) != 0;

    if (status == 200 ? ngx_mcp_rpc_kind(body) != NGX_MCP_RPC_ERROR
                      : !ngx_mcp_revision_may_be_refused(status))
    {
        return 0;
    }

    if (ngx_mcp_json_first(body) != '{') {
        return has_wording(*body);
    }

    (void) ngx_mcp_json_find(body, "error.code", &code);

    /* Java's SDK serialises an exception */
    if (ngx_mcp_json_find(body, "error.message", &value) != NGX_OK) {
        (void) ngx_mcp_json_find(body, "jsonRpcError.message", &value);
    }

    text = unquote(&value);

    /* Go's SDK opens a session for a call that has none, and refuses in it */

    if (status == 200) {
        if (ngx_mcp_str_is(&code, "0") && skip(&text, GO_METHOD)) {
            while (text.len && *text.data != '\\') {
                text.data++;
                text.len--;
            }

            return ngx_mcp_str_is(&text, GO_UNINITIALIZED);
        }

        return 0;
    }

    if (ngx_mcp_str_is(&code, UNSUPPORTED)) {
        return ngx_mcp_json_find(body, "error.data.requested", &value) != NGX_OK
               || date_of(&value) == date;
    }

    /* a newer server misses the mirrored headers, or knows no initialize */

    if ((ngx_mcp_str_is(&code, "-32020") && date < NGX_MCP_REVISION_SESSIONLESS)
        || (ngx_mcp_str_is(&code, "-32601") && opens))
    {
        return 1;
    }

    /* with another code and the request's id, the words may be a tool's */

    if (!opens && code.len && !ngx_mcp_str_is(&code, "-32000")
        && ngx_mcp_json_member(body, "id", &value) == NGX_OK
        && !ngx_mcp_str_is(&value, "null") && !ngx_mcp_str_is(&value, "\"\"")
        && !ngx_mcp_str_is(&value, "\"server-error\""))
    {
        return 0;
    }

    return has_wording(text);
}

ngx_flag_t
ngx_mcp_revision_ends_sessions(const ngx_str_t *body)
{
    uint32_t  requested;
    ngx_str_t value, supported, one = ngx_null_string;

    (void) ngx_mcp_json_find(body, "error.code", &value);

    if (!ngx_mcp_str_is(&value, UNSUPPORTED)
        || ngx_mcp_json_find(body, "error.data.supported", &supported)
               != NGX_OK)
    {
        return 0;
    }

    while (ngx_mcp_json_next(&supported, &one) == NGX_OK) {
        if (date_of(&one) < NGX_MCP_REVISION_SESSIONLESS) {
            return 0;
        }
    }

    /* a server of both kinds lists only the newer for a date it never had */

    (void) ngx_mcp_json_find(body, "error.data.requested", &value);
    requested = date_of(&value);

    return requested == 20241105 || requested == 20250326
           || requested == 20250618 || requested == 20251125;
}
