/* mcp_tasks: a task stays with its server, and with its owner. */

#ifndef NGX_MCP_PROXY_TASK_H
#define NGX_MCP_PROXY_TASK_H

#include "http/request.h"

/* Fails a request if one of ctx->tasks is foreign, or else calls "done". */
void ngx_mcp_task_look_up(ngx_mcp_ctx_t *ctx);

#endif
