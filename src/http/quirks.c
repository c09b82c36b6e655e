#include "http/request.h"

#define POLLING_REVISION "2025-11-25"

/* The SDKs leave their HTTP library's name there. The first match counts. */
static const struct {
    ngx_str_t  product; /* a part of the User-Agent */
    ngx_uint_t quirks;  /* NGX_MCP_QUIRK_* */
} clients[] = {
    {ngx_string("python-httpx"),
     NGX_MCP_QUIRK_DIES | NGX_MCP_QUIRK_REOPENS | NGX_MCP_QUIRK_NEEDS_DATA},
    {ngx_string("Go-http-client/"),
     NGX_MCP_QUIRK_REOPENS | NGX_MCP_QUIRK_NEEDS_DATA},
    {ngx_string("ai-sdk/"), NGX_MCP_QUIRK_ONE_GET},
    {ngx_string("Java-http-client/"),
     NGX_MCP_QUIRK_ONE_GET | NGX_MCP_QUIRK_NO_RETRY},
    {ngx_string("ReactorNetty/"), NGX_MCP_QUIRK_ONE_GET},
    {ngx_string("node"), NGX_MCP_QUIRK_REOPENS},
};

ngx_uint_t
ngx_mcp_client_quirks(ngx_http_request_t *r)
{
    u_char          *p, *last;
    ngx_uint_t       i, quirks = 0;
    ngx_table_elt_t *agent = r->headers_in.user_agent;
    ngx_str_t        revision = ngx_mcp_header_value(r, "MCP-Protocol-Version");

    for (i = 0; agent && i < sizeof(clients) / sizeof(clients[0]); i++) {
        last = agent->value.data + agent->value.len;
        p = ngx_strlcasestrn(agent->value.data, last, clients[i].product.data,
                             clients[i].product.len - 1);
        if (p == NULL) {
            continue;
        }

        /* with more than a version beside it, the name is another client's */

        if (p == agent->value.data) {
            p += clients[i].product.len;

            while (p < last && *p >= '.' && *p <= '9') {
                p++;
            }
        }

        quirks = p == last ? clients[i].quirks
                           : clients[i].quirks & ~NGX_MCP_QUIRK_REOPENS;
        break;
    }

    if (revision.len == sizeof(POLLING_REVISION) - 1
        && ngx_memcmp(revision.data, POLLING_REVISION, revision.len) >= 0)
    {
        return quirks & ~NGX_MCP_QUIRK_NEEDS_DATA;
    }

    /* TypeScript and Python SDKs of that age have today's User-Agent */
    return (quirks & ~NGX_MCP_QUIRK_REOPENS) | NGX_MCP_QUIRK_OLD;
}

/* That is the C# SDK's web server. */
ngx_flag_t
ngx_mcp_server_takes_one_get(ngx_http_request_t *r)
{
    ngx_table_elt_t *h =
        r && r->upstream ? r->upstream->headers_in.server : NULL;

    return h && ngx_mcp_str_is(&h->value, "Kestrel");
}
