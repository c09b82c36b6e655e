/* Reads a backend's response event by event, and writes to a client. */

#ifndef NGX_MCP_HTTP_RELAY_H
#define NGX_MCP_HTTP_RELAY_H

#include "core/conf.h"
#include "protocol/protocol.h"

/*
 * The reader collects a response and hands it out as whole events. Buffers that
 * are left in its queue stay unconsumed, which stops nginx from reading on.
 */

/* Starts zeroed, but for "limit". */
typedef struct {
    ngx_chain_t          *queue;    /* the upstream's buffers, not yet taken */
    ngx_mcp_buffer_t      taken;    /* bytes taken from them */
    size_t                start;    /* where the next event begins in those */
    size_t                scanned;  /* how far they have been scanned */
    size_t                limit;    /* a longer event comes in pieces */
    ngx_mcp_sse_scanner_t scanner;  /* the state at "scanned" */
    ngx_mcp_buffer_t      joined;   /* the data of an event with many lines */
    ngx_flag_t            oversize; /* in the midst of an event in pieces */
    u_char                tail;     /* its last byte so far but white space */
} ngx_mcp_reader_t;

/* Valid until the reader is used again. */
typedef struct {
    ngx_str_t            bytes;  /* as they came */
    ngx_mcp_sse_fields_t fields; /* with "data" joined; empty for a piece */
    ngx_flag_t           piece;  /* only a part of an event */
    ngx_flag_t           first;  /* its first part */
    ngx_mcp_sse_fields_t head; /* the fields in that, with "data" not joined */
    ngx_flag_t           more; /* a part, and not the last */
} ngx_mcp_sse_event_t;

/* "pool" is the pool of the request whose buffers these are. */
#define ngx_mcp_reader_queue(reader, pool, in)                                 \
    ngx_chain_add_copy(pool, &(reader)->queue, in)
ngx_int_t ngx_mcp_reader_take(ngx_mcp_reader_t *reader, ngx_pool_t *pool);

/* NGX_OK, NGX_AGAIN if no whole event has been taken, or NGX_ERROR. */
ngx_int_t ngx_mcp_reader_next(ngx_mcp_reader_t    *reader,
                              ngx_mcp_sse_event_t *event);

/* Takes back the first piece of an event, which is to come under a new limit.
 */
void ngx_mcp_reader_put_back(ngx_mcp_reader_t    *reader,
                             ngx_mcp_sse_event_t *event);

/*
 * After a stream's proper end and its last whole event: ends a message that
 * lacks only its blank line. NGX_OK if there is now one more event.
 */
ngx_int_t ngx_mcp_reader_end(ngx_mcp_reader_t *reader);

/* What has been taken and not handed out. */
ngx_str_t ngx_mcp_reader_rest(ngx_mcp_reader_t *reader);

/* Leaves it zeroed. */
void ngx_mcp_reader_free(ngx_mcp_reader_t *reader);

/* The writer sends the module's own bytes, with heartbeats between events. */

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
