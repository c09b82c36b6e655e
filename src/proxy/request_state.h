/*
 * mcp_request_state: a client gets a server's requestState sealed together with
 * that server's name, and so brings its route to any edge.
 */

#ifndef NGX_MCP_PROXY_REQUEST_STATE_H
#define NGX_MCP_PROXY_REQUEST_STATE_H

#include "http/request.h"

/* Whether the request may carry a state, and its result may issue one. */
ngx_flag_t ngx_mcp_state_applies(ngx_mcp_ctx_t *ctx);

/* The setting is about results only: a wrapped state is always unwrapped. */
#define ngx_mcp_state_wraps(ctx)                                               \
    ((ctx)->up->conf->request_state && ngx_mcp_state_applies(ctx))

/* False if the message has no state. It is much quicker than looking for one.
 */
ngx_flag_t ngx_mcp_state_mentioned(const ngx_str_t *message);

/* Makes "out" of a server's response. NGX_DECLINED if that issues no state. */
ngx_int_t ngx_mcp_state_wrap(ngx_mcp_ctx_t *ctx, ngx_pool_t *pool,
                             const ngx_str_t *response, ngx_str_t *out);

/* Gives the server its own state back, and notes it in ctx->affinity. Returns
 * 0, or why not. */
ngx_mcp_outcome_e ngx_mcp_state_unwrap(ngx_mcp_ctx_t *ctx);

#endif
