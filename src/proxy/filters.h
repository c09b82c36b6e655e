/* The filters that a server's messages pass, in calls and listening streams. */

#ifndef NGX_MCP_PROXY_FILTERS_H
#define NGX_MCP_PROXY_FILTERS_H

#include "http/request.h"
#include "protocol/chain.h"

/* The NGX_MCP_NEED_* of this request's response. */
ngx_uint_t ngx_mcp_filters_needs(ngx_mcp_ctx_t *ctx);

/* These two return as ngx_mcp_chain_run(). The caller frees "message". */
ngx_int_t ngx_mcp_filters_run(ngx_mcp_ctx_t *ctx, ngx_mcp_message_t *message);

/* Makes "message" of an event, and points event->bytes at what is to pass. */
ngx_int_t ngx_mcp_filters_event(ngx_mcp_ctx_t *ctx, ngx_mcp_sse_event_t *event,
                                ngx_mcp_message_t *message);

/* Whether a message, or its head, is a result with a task or a state. */
ngx_flag_t ngx_mcp_message_pins(const ngx_str_t *head);

/*
 * Raises the limit of the call's reader, and says so, if a message that is over
 * it is needed whole. "head" is NULL if it tells nothing.
 */
ngx_flag_t ngx_mcp_filters_hold(ngx_mcp_ctx_t *ctx, const ngx_str_t *head);

#endif
