/* What the module does with a backend's answer to a client's request. */

#ifndef NGX_MCP_RESPONSE_H
#define NGX_MCP_RESPONSE_H

#include "http/context.h"

/* Looks at the header, and returns the request's next state. */
ngx_mcp_step_e ngx_mcp_response_begin(ngx_mcp_ctx_t *ctx);

/* Sends the header on. */
ngx_int_t ngx_mcp_response_release(ngx_mcp_ctx_t *ctx);

/* Looks at an event, and adds it to what the client is to get. */
ngx_int_t ngx_mcp_response_event(ngx_mcp_ctx_t *ctx, ngx_mcp_event_t *event);

/* Ends an event stream whose header has been sent. */
ngx_int_t ngx_mcp_response_end_events(ngx_mcp_ctx_t *ctx);

/* Lets go of a held answer that is too large to wait for. */
ngx_int_t ngx_mcp_response_overflow(ngx_mcp_ctx_t *ctx);

/* Once the upstream is done: sends what was held, fails, or tries again. */
void ngx_mcp_response_conclude(ngx_mcp_ctx_t *ctx);

#endif
