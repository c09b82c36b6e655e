/* A request whose session is not where it was. */

#ifndef NGX_MCP_PROXY_FAILOVER_H
#define NGX_MCP_PROXY_FAILOVER_H

#include "proxy/attempt.h"

/* Takes the request over, and recovers its session or fails it. */
void ngx_mcp_failover(ngx_mcp_ctx_t *ctx, ngx_mcp_failover_e failover);

#endif
