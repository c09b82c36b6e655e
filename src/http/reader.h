/*
 * Collects a backend's response and hands it out as whole events. Buffers that
 * are left in its queue stay unconsumed, which stops nginx from reading on.
 */

#ifndef NGX_MCP_HTTP_READER_H
#define NGX_MCP_HTTP_READER_H

#include "core/buffer.h"
#include "protocol/sse.h"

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

#endif
