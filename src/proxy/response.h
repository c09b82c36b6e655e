/* What the module does with a backend's response to a client's request. */

#ifndef NGX_MCP_PROXY_RESPONSE_H
#define NGX_MCP_PROXY_RESPONSE_H

#include "proxy/filters.h"

/* Up to this size, a backend that dies in mid-response leaves a clean error. */
#define NGX_MCP_MAX_BUFFERED ((size_t) 256 * 1024)

/* Whether the client is to get nothing for now. */
#define ngx_mcp_response_delayed(ctx)                                          \
    (!(ctx)->response.header_sent || (ctx)->response.storing)

/* response.c: nginx's header and body filters. */

/* "stream_starter" takes over a GET that turns out to be a legacy stream. */
void ngx_mcp_filter_init(ngx_mcp_step_pt stream_starter);

/* response_header.c: the header waits until the session's fate is known. */

extern ngx_http_output_header_filter_pt ngx_mcp_next_header_filter;

/* Hides the backend's session id, and notes what it means. */
void ngx_mcp_response_read_id(ngx_mcp_ctx_t *ctx);

/* Whether its body may say that the session is lost. */
ngx_flag_t ngx_mcp_response_may_be_lost(ngx_mcp_ctx_t *ctx);

/* Discards it if this body says so. NULL stands for one that is not awaited. */
ngx_flag_t ngx_mcp_response_lost(ngx_mcp_ctx_t *ctx, const ngx_str_t *body);

/* "message" is the response to the initialize, or NULL if that is not known. */
void ngx_mcp_response_create_session(ngx_mcp_ctx_t   *ctx,
                                     const ngx_str_t *message);

/* From here on, the rest of the response is of no use. */
void ngx_mcp_response_refuse(ngx_mcp_ctx_t *ctx, ngx_mcp_outcome_e outcome);

/* Sends any header on, and returns as a header filter does. */
ngx_int_t ngx_mcp_response_pass_header(ngx_mcp_ctx_t *ctx);

/* The same for the server's. Once "late", it returns NGX_OK or NGX_ERROR. */
ngx_int_t ngx_mcp_response_send_header(ngx_mcp_ctx_t *ctx, ngx_flag_t late);

/* response_body.c: a body that is one message. */

/* How much of it is to be buffered; with 0, it passes. */
size_t ngx_mcp_body_limit(ngx_mcp_ctx_t *ctx);

/* Reads what has been buffered: all of the body, or as much as the limit. */
void ngx_mcp_body_examine(ngx_mcp_ctx_t *ctx, ngx_mcp_part_e part);

/* Sends the header, and hands the buffered bytes to the writer. */
ngx_int_t ngx_mcp_body_send(ngx_mcp_ctx_t *ctx, ngx_flag_t last);

/* response_events.c: an event stream. */

extern ngx_mcp_step_pt ngx_mcp_stream_starter;

/* These two return as a header filter and a body filter do. */
ngx_int_t ngx_mcp_events_begin(ngx_mcp_ctx_t *ctx);
ngx_int_t ngx_mcp_events_relay(ngx_mcp_ctx_t *ctx);

/* After the upstream's end: sends a header that has waited, if it can. */
ngx_int_t ngx_mcp_events_settle(ngx_mcp_ctx_t *ctx);

/* Ends one whose header has been sent. */
ngx_int_t ngx_mcp_events_end(ngx_mcp_ctx_t *ctx);

#endif
