/* What a client or a server can take, by the name and revision that it gives.
 */

#ifndef NGX_MCP_HTTP_QUIRKS_H
#define NGX_MCP_HTTP_QUIRKS_H

#include "core/conf.h"

#define NGX_MCP_QUIRK_DIES 0x01     /* of an error status for its reply */
#define NGX_MCP_QUIRK_ONE_GET 0x02  /* it reopens no GET that ends cleanly */
#define NGX_MCP_QUIRK_NO_RETRY 0x04 /* it takes "retry:" for an error */
#define NGX_MCP_QUIRK_REOPENS 0x08  /* it reopens a GET that ends cleanly */

/* Its revision is older than 2025-11-25, which brought events with no data. */
#define NGX_MCP_QUIRK_OLD 0x10

/* With that: it sees "id:" and "retry:" only in an event, which it parses. */
#define NGX_MCP_QUIRK_NEEDS_DATA 0x20

ngx_uint_t ngx_mcp_client_quirks(ngx_http_request_t *r);

/* By its response to "r", which may be NULL: it allows a session one GET. */
ngx_flag_t ngx_mcp_server_takes_one_get(ngx_http_request_t *r);

#endif
