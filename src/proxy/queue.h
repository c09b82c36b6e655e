/* mcp_queue: requests that no server has had wait until one can take them. */

#ifndef NGX_MCP_PROXY_QUEUE_H
#define NGX_MCP_PROXY_QUEUE_H

#include "http/request.h"

ngx_int_t ngx_mcp_queue_start(ngx_cycle_t *cycle, ngx_mcp_upstream_t *up);

/* Queues a request instead of failing it, where waiting can help. */
void ngx_mcp_queue_or_fail(ngx_mcp_ctx_t *ctx, ngx_mcp_outcome_e failure);

/* Takes over a request that is about to be sent, if it must wait its turn. */
ngx_flag_t ngx_mcp_queue_holds(ngx_mcp_ctx_t *ctx);

/* The request has its response, or is ending; those behind it may go. */
void ngx_mcp_queue_leave(ngx_mcp_ctx_t *ctx);

#endif
