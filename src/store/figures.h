/* A copy of an upstream's figures, to be written out without the lock. */

#ifndef NGX_MCP_STORE_FIGURES_H
#define NGX_MCP_STORE_FIGURES_H

#include "shm/calls.h"
#include "store/store.h"

typedef struct {
    ngx_rbtree_node_t node; /* in figures->names; with "name", ngx_str_node_t */
    ngx_str_t         name; /* its address */
    ngx_mcp_peer_t   *peer; /* NULL if this edge does not list it */
    ngx_uint_t        sessions; /* live, on all edges */
    ngx_uint_t        streams;  /* attached through this edge */
    ngx_uint_t        keys;     /* of mcp_key, on all edges */
    ngx_uint_t        drain;    /* ngx_mcp_drain_e */
    ngx_uint_t        calls;    /* in flight, on all edges */
    ngx_uint_t        queued;   /* requests that wait for it on this edge */
    ngx_uint_t        pending;  /* DELETEs to be sent to it */
    ngx_flag_t awaited;   /* another edge may use it still, or has yet to say */
    ngx_uint_t stoppable; /* nothing is on it, and nothing new will be */
} ngx_mcp_row_t;

typedef struct {
    ngx_mcp_upstream_t *up;       /* whose figures these are */
    ngx_array_t         servers;  /* ngx_mcp_row_t, the listed ones first */
    ngx_rbtree_t        names;    /* the same, by name */
    ngx_rbtree_node_t   nameless; /* that tree's sentinel */
    ngx_uint_t          live;     /* sessions, on all edges */
    ngx_uint_t          dormant;  /* sessions, on all edges */
    ngx_uint_t          pending;  /* DELETEs to be sent, by any edge */
    ngx_uint_t          edges;    /* that share the store */
    ngx_uint_t          parked;   /* streams on this edge */
    ngx_uint_t          waiting;  /* requests in this edge's queue */
    ngx_uint_t          store_up; /* 0 while Redis does not answer */
    time_t      updated; /* when the shared figures were read; 0 if never */
    ngx_uint_t  session_limit; /* of a server, or NGX_MCP_UNLIMITED */
    ngx_uint_t  stream_limit;  /* likewise */
    const char *store_type;    /* its name for an operator */
    ngx_flag_t  has_latency;   /* the store's operations take time */
    ngx_mcp_report_t report;   /* what is wrong with Redis */
    ngx_uint_t       cached;   /* live sessions in the zone */
    ngx_uint_t       used;     /* bytes of the zone */
    ngx_uint_t       capacity; /* bytes at which eviction begins */
    ngx_mcp_stats_t  stats;    /* the counters */
    ngx_array_t *calls; /* ngx_mcp_series_t; NULL without mcp_call_metrics */
    ngx_uint_t   ended; /* how many "endings" there are */
    ngx_mcp_ending_t endings[2 * NGX_MCP_ENDINGS]; /* the latest first */
} ngx_mcp_figures_t;

ngx_int_t ngx_mcp_figures_take(ngx_mcp_figures_t  *figures,
                               ngx_mcp_upstream_t *up, ngx_pool_t *pool);

/* NULL if no edge lists the server and nothing is left on it. */
ngx_mcp_row_t *ngx_mcp_figures_server(ngx_mcp_figures_t *figures,
                                      const ngx_str_t   *name);

/* The most seconds for which a listed session may have been idle. */
time_t ngx_mcp_figures_idle_at_most(ngx_mcp_upstream_t   *up,
                                    const ngx_mcp_item_t *item);

#endif
