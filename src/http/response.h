/* The state of one attempt's response. */

#ifndef NGX_MCP_HTTP_RESPONSE_H
#define NGX_MCP_HTTP_RESPONSE_H

#include "core/conf.h"

/* One attempt's response, while the module has a hand in it. */
typedef struct {
    /* proxy/response.c */
    void (*resume)(ngx_mcp_ctx_t *ctx); /* the step that follows "storing" */
    unsigned needs:8;                   /* the NGX_MCP_NEED_* of its filters */
    unsigned ended:1;                   /* the upstream is done with it */
    unsigned broken:1;                  /* and that was not its proper end */

    /* proxy/response_header.c */
    ngx_str_t issued;     /* a backend id that has no session yet */
    unsigned  creating:1; /* it may open a session */
    unsigned  renamed:1;  /* "issued" is to replace the session's backend id */
    unsigned  header_sent:1; /* its header has been sent */
    unsigned  keepalive:1;   /* the connection was to be kept after it */
    unsigned  refused:1;     /* the module has found it unfit */

    /* proxy/response_body.c */
    unsigned examined:1; /* a buffered body has been looked at */

    /* proxy/response_events.c */
    unsigned doubted:1;   /* its first event may say that the session is lost */
    unsigned oversize:1;  /* the event that comes in pieces is a response */
    unsigned has_retry:1; /* an event had a "retry" field */
    unsigned answered:1;  /* a response to the call has come */
    unsigned resumable:1; /* an event had an id */
    unsigned paused:1;    /* and the rest is to come on a GET */
    struct ngx_mcp_batch_s *batch; /* what a batch still awaits, or NULL */

    /* a filter */
    unsigned storing:1; /* it waits for the store */
} ngx_mcp_response_t;

#endif
