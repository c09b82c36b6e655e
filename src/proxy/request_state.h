/*
 * mcp_request_state: a client gets a server's requestState sealed together with
 * that server's name, and so brings its route to any edge.
 */

#ifndef NGX_MCP_PROXY_REQUEST_STATE_H
#define NGX_MCP_PROXY_REQUEST_STATE_H

#include "http/request.h"

/* Whether the request may carry a state, and its result may issue one. */
ngx_flag_t ngx_mcp_state_applies(ngx_mcp_ctx_t *ctx);

/* Gives the server its own state back, and notes it in ctx->affinity. Returns
 * 0, or why not. */
ngx_mcp_outcome_e ngx_mcp_state_unwrap(ngx_mcp_ctx_t *ctx);

#endif
