/* What the module does with a backend's response to a client's request. */

#ifndef NGX_MCP_PROXY_RESPONSE_H
#define NGX_MCP_PROXY_RESPONSE_H

#include "http/request.h"
#include "protocol/rpc.h"

/* "stream_starter" takes over a GET that turns out to be a legacy stream. */
void ngx_mcp_filter_init(ngx_mcp_step_pt stream_starter);

/* Goes on with a response that waited, outside of the filters. */
void ngx_mcp_filter_resume(ngx_mcp_ctx_t *ctx);

/*
 * Every message for a client passes here, from JSON, a call's stream or a
 * listening stream. Of JSON that is not buffered, it gets the beginning, and
 * only if the meter or the debug log has a use for that.
 */
ngx_mcp_rpc_kind_e ngx_mcp_server_message(ngx_mcp_ctx_t   *ctx,
                                          const ngx_str_t *message);

/* Whether the request's result may bring a task, its TTL, or a state to wrap.
 */
ngx_flag_t ngx_mcp_response_may_pin(ngx_mcp_ctx_t *ctx);

#endif
