/*
 * The order in which requests get a server's connections. A request stands in
 * the line of the one server that can take it, or in the line for any. A free
 * connection goes to the oldest ticket in those two lines.
 */

#ifndef NGX_MCP_UPSTREAM_LINE_H
#define NGX_MCP_UPSTREAM_LINE_H

#include "upstream/servers.h"

typedef struct ngx_mcp_turn_s ngx_mcp_turn_t;

/* A request's place. It starts zeroed, and its owner sets the first five. */
struct ngx_mcp_turn_s {
    ngx_mcp_route_t *route;                /* which has its ticket */
    void (*handler)(ngx_mcp_turn_t *turn); /* it has left, and may be sent */
    void      *data;                       /* for that */
    ngx_flag_t movable; /* if its server is away, any other will do */

    /* Optional. If true at its turn, it is out of line until it is joined. */
    ngx_flag_t (*defers)(ngx_mcp_turn_t *turn);

    ngx_rbtree_node_t  node;       /* in a line, while "lined" */
    ngx_mcp_backend_t *backend;    /* whose line that is, or NULL for any */
    unsigned           waiting:1;  /* it has chosen a line */
    unsigned           lined:1;    /* and stands in it */
    unsigned           stranded:1; /* only newer workers can serve it */
};

/* Gives a route its ticket, unless it has one. */
void ngx_mcp_line_ticket(ngx_mcp_route_t *route);

/* Whether its server, or each one, is full or owed to an older request. */
ngx_flag_t ngx_mcp_line_must_wait(ngx_mcp_route_t *route);

/* Counts it as waiting for a server or, with NULL, for any. */
void ngx_mcp_line_choose(ngx_mcp_turn_t *turn, ngx_mcp_backend_t *backend);

/* Puts it into that line. The handler never runs before this returns. */
void ngx_mcp_line_join(ngx_mcp_turn_t *turn);

/* Undoes both, as far as they were done. */
void ngx_mcp_line_leave(ngx_mcp_turn_t *turn);

/* A connection to the server has come free. */
void ngx_mcp_line_freed(ngx_mcp_upstream_t *up, ngx_mcp_backend_t *backend);

/* Calls the handlers of those that may go. NGX_AGAIN if there are more. */
ngx_int_t ngx_mcp_line_serve(ngx_mcp_upstream_t *up);

/* Whether it refuses connections or is unhealthy. */
#define ngx_mcp_backend_is_away(up, backend)                                   \
    ((ngx_mcp_own_conditions(up, (backend)->lease->server)                     \
      & (NGX_MCP_PEER_REFUSING | NGX_MCP_PEER_UNHEALTHY))                      \
     != 0)

#endif
