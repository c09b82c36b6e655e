/* Decides what a request is, and refuses it where a guard cannot be sure. */

#ifndef NGX_MCP_PROXY_CLASSIFY_H
#define NGX_MCP_PROXY_CLASSIFY_H

#include "http/request.h"

/* mcp_tasks where it is not written: on, with a regard for other APIs. */
#define NGX_MCP_TASKS_IMPLIED 2

/*
 * Sets ctx->kind, method, id, legacy and tasks from a request whose body has
 * arrived. Returns 0, or why the request is refused.
 */
ngx_mcp_outcome_e ngx_mcp_classify(ngx_mcp_ctx_t *ctx);

/* Whether every server reads in its body the method that the module does. */
ngx_flag_t ngx_mcp_is_unambiguous(ngx_mcp_ctx_t *ctx);

/*
 * In the rewrite phase, notes the request's upstream for its outcome. Under
 * mcp_inspect, it passes one valid message that every server reads alike, and
 * whose headers agree with it.
 */
ngx_int_t ngx_mcp_inspect_handler(ngx_http_request_t *r);

#endif
