/* mcp_tasks: a task of the sessionless protocol stays with its server. */

#ifndef NGX_MCP_TASK_H
#define NGX_MCP_TASK_H

#include "http/context.h"

/* Whether the request is tasks/get, tasks/update or tasks/cancel. */
ngx_flag_t ngx_mcp_task_is_named(ngx_mcp_ctx_t *ctx);

/* Takes such a request over, and forwards or fails it. */
void ngx_mcp_task_route(ngx_mcp_ctx_t *ctx);

/* Whether the request's result may begin a task, or a longer life for one. */
#define ngx_mcp_task_may_begin(ctx)                                            \
    ((ctx)->kind == NGX_MCP_TASK                                               \
     || ((ctx)->up->conf->tasks && (ctx)->kind == NGX_MCP_PLAIN                \
         && (ctx)->method.len))

/* Reads such a result. The answer with a new task waits until it is stored. */
void ngx_mcp_task_learn(ngx_mcp_ctx_t *ctx, const ngx_str_t *response);

#endif
