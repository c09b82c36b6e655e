/*
 * Where a request with no session goes: to the server of its tasks or request
 * state, else to that of its mcp_key, else to any.
 */

#ifndef NGX_MCP_PROXY_SESSIONLESS_H
#define NGX_MCP_PROXY_SESSIONLESS_H

#include "http/request.h"

/* Reads a request's state and key into ctx->affinity. Returns 0, or why not. */
ngx_mcp_outcome_e ngx_mcp_sessionless_read(ngx_mcp_ctx_t *ctx);

/* Takes the request over, and ends in its operation "send" or "fail". */
void ngx_mcp_route_sessionless(ngx_mcp_ctx_t *ctx);

/* Whether the key of a listening stream has left the stream's server. */
ngx_flag_t ngx_mcp_key_has_moved(ngx_mcp_ctx_t *ctx);

#endif
