/* mcp_tasks: a task stays with its server, and with its owner. */

#ifndef NGX_MCP_PROXY_TASK_H
#define NGX_MCP_PROXY_TASK_H

#include "http/request.h"

/* Fails a request if one of ctx->tasks is foreign, or else calls "done". */
void ngx_mcp_task_look_up(ngx_mcp_ctx_t *ctx);

/* Whether the request's result may begin a task, or a longer life for one. */
ngx_flag_t ngx_mcp_task_may_begin(ngx_mcp_ctx_t *ctx);

/* Reads such a result. A response with a new task waits for the store. */
void ngx_mcp_task_on_call(ngx_mcp_ctx_t *ctx, const ngx_str_t *response);

/* The same on a session's listening stream, which does not wait. */
void ngx_mcp_task_on_stream(ngx_mcp_ctx_t *ctx, const ngx_str_t *message);

#endif
