/* What follows an attempt that has failed. */

#ifndef NGX_MCP_PROXY_ATTEMPT_H
#define NGX_MCP_PROXY_ATTEMPT_H

#include "http/request.h"

/* The client has been sent nothing, so the request can be answered or sent
 * anew. */
void ngx_mcp_attempt_failed(ngx_mcp_ctx_t *ctx, ngx_mcp_outcome_e failure);

#endif
