/* Finds the tasks that results begin. */

#ifndef NGX_MCP_PROXY_TASK_RESULT_H
#define NGX_MCP_PROXY_TASK_RESULT_H

#include "http/request.h"

/* Whether the request's result may begin a task, or a longer life for one. */
ngx_flag_t ngx_mcp_task_may_begin(ngx_mcp_ctx_t *ctx);

/* Reads such a result. A response with a new task waits for the store. */
void ngx_mcp_task_on_call(ngx_mcp_ctx_t *ctx, const ngx_str_t *response);

/* The same on a session's listening stream, which does not wait. */
void ngx_mcp_task_on_stream(ngx_mcp_ctx_t *ctx, const ngx_str_t *message);

#endif
