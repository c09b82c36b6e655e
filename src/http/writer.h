/* Sends the module's own bytes to a client, with heartbeats between events. */

#ifndef NGX_MCP_HTTP_WRITER_H
#define NGX_MCP_HTTP_WRITER_H

#include "core/conf.h"
#include "http/reader.h"

/* The filter that follows the module's own. */
extern ngx_http_output_body_filter_pt ngx_mcp_next_body_filter;

/* Starts zeroed, but for "r". */
typedef struct {
    ngx_http_request_t *r;       /* the client's request */
    ngx_mcp_buffer_t    filling; /* what the next flush sends */
    ngx_mcp_buffer_t    sending; /* what nginx is sending */
    ngx_buf_t           buf;     /* stands for "sending" */
    off_t               sent;    /* the connection's count at the last flush */
    ngx_event_t         heartbeat;   /* due after a silence */
    ngx_msec_t          period;      /* of that silence, or 0 */
    unsigned            flushed:1;   /* the header has been pushed out */
    unsigned            mid_event:1; /* nothing of the module's may follow */
    unsigned            after_cr:1;  /* an LF was added to the last event */
    unsigned            has_id:1;    /* an event had an id */
    unsigned            failed:1;    /* memory ran out; the next send fails */
} ngx_mcp_writer_t;

/* Makes the response, whose header is still to be sent, an event stream. */
void ngx_mcp_writer_stream(ngx_mcp_writer_t *writer, ngx_msec_t heartbeat);

void ngx_mcp_writer_bytes(ngx_mcp_writer_t *writer, const u_char *data,
                          size_t len);
void ngx_mcp_writer_event(ngx_mcp_writer_t          *writer,
                          const ngx_mcp_sse_event_t *event);

/* Adds an event of the module's own; "json" is one line. */
void ngx_mcp_writer_message(ngx_mcp_writer_t *writer, const ngx_str_t *json);

/* A stream's last bytes: how long the client is to wait until it reconnects. */
void ngx_mcp_writer_retry(ngx_mcp_writer_t *writer, ngx_msec_t delay);

/* Adds a list_changed notification for each NGX_MCP_LIST_* bit. */
void ngx_mcp_writer_lists(ngx_mcp_writer_t *writer, ngx_uint_t lists);

/* Whether the client has yet to take what the last flush sent. */
#define ngx_mcp_writer_blocked(writer)                                         \
    ((writer)->buf.pos != (writer)->buf.last                                   \
     || (writer)->r->connection->buffered)

ngx_int_t ngx_mcp_writer_flush(ngx_mcp_writer_t *writer);

/* Sends the rest, blocked or not, and with "last" the end of the response. */
ngx_int_t ngx_mcp_writer_finish(ngx_mcp_writer_t *writer, ngx_flag_t last);

/* Once nginx is done with the request's output. */
void ngx_mcp_writer_free(ngx_mcp_writer_t *writer);

#endif
