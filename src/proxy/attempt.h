/* Does what ngx_mcp_next() decides after an attempt that has failed. */

#ifndef NGX_MCP_PROXY_ATTEMPT_H
#define NGX_MCP_PROXY_ATTEMPT_H

#include "http/request.h"

/* The client has been sent nothing, so it can be answered or sent anew. */
void ngx_mcp_attempt_failed(ngx_mcp_ctx_t *ctx, ngx_mcp_outcome_e failure);

/* The same if it is the opening of a shared session that has failed. */
void ngx_mcp_handshake_failed(ngx_mcp_ctx_t *ctx, ngx_mcp_outcome_e failure);

/* Takes over a request whose session is not where it was. */
void ngx_mcp_failover(ngx_mcp_ctx_t *ctx, ngx_mcp_failover_e failover);

#endif
