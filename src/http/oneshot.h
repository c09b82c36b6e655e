/* A request to one server, with its own pool, a deadline and one handler. */

#ifndef NGX_MCP_HTTP_ONESHOT_H
#define NGX_MCP_HTTP_ONESHOT_H

#include "http/detached.h"

typedef struct ngx_mcp_oneshot_s ngx_mcp_oneshot_t;

/*
 * Runs once, from an event. It may start "detached" again, within the same
 * deadline, and set a handler for that. When nothing is left, all is freed.
 */
typedef void (*ngx_mcp_oneshot_pt)(ngx_mcp_oneshot_t *shot);

/* The first field of its owner's struct. */
struct ngx_mcp_oneshot_s {
    ngx_mcp_route_t    route;      /* to the server; its pool holds all this */
    ngx_mcp_backend_t *backend;    /* which it keeps; or NULL */
    ngx_mcp_detached_t detached;   /* the request, and its response */
    ngx_connection_t  *connection; /* if it only connects */
    ngx_event_t        event;      /* its progress, or its deadline */
    ngx_mcp_oneshot_pt handler;    /* NULL once it has run */
    ngx_flag_t         early;      /* that wants only the response's header */
};

/*
 * A zeroed struct of "size" bytes; NULL if memory is short. Its owner goes on
 * with ngx_mcp_detached_start(), or with one of the two below.
 */
void *ngx_mcp_oneshot_create(ngx_mcp_upstream_t *up, const ngx_str_t *server,
                             ngx_mcp_purpose_e purpose, ngx_msec_t timeout,
                             ngx_mcp_oneshot_pt handler, size_t size);

/* Only connects to a listed backend; route.failure is 0 if that succeeds. */
void ngx_mcp_oneshot_connect(ngx_mcp_oneshot_t *shot);

/* Gives it up, before its handler has run. */
void ngx_mcp_oneshot_free(ngx_mcp_oneshot_t *shot);

#endif
