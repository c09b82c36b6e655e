/* An upstream's servers: which are listed, and which take new sessions. */

#ifndef NGX_MCP_UPSTREAM_SERVERS_H
#define NGX_MCP_UPSTREAM_SERVERS_H

#include "upstream/backend.h"

typedef enum {
    NGX_MCP_LISTING_UP = 0,
    NGX_MCP_LISTING_DOWN,    /* marked "down" */
    NGX_MCP_LISTING_LEAVING, /* it has just left DNS, and still answers */
    NGX_MCP_LISTING_MISSING  /* not in this edge's list */
} ngx_mcp_listing_e;

/* The conditions that can keep work from a server. */
#define NGX_MCP_PEER_DOWN 0x01       /* "down" */
#define NGX_MCP_PEER_DRAIN 0x02      /* nginx's own "drain" */
#define NGX_MCP_PEER_BACKUP 0x04     /* "backup" */
#define NGX_MCP_PEER_FAILING 0x08    /* max_fails is reached */
#define NGX_MCP_PEER_BUSY 0x10       /* max_conns is reached */
#define NGX_MCP_PEER_MARKED 0x20     /* it is drained through mcp_admin */
#define NGX_MCP_PEER_AVOIDED 0x40    /* it has failed this request */
#define NGX_MCP_PEER_FULL 0x80       /* mcp_max_sessions is reached */
#define NGX_MCP_PEER_UNHEALTHY 0x100 /* by mcp_health_check */
#define NGX_MCP_PEER_REFUSING 0x200  /* it refused the last connection */
#define NGX_MCP_PEER_FAILED 0x400    /* it has not answered since it failed */
#define NGX_MCP_PEER_MOVING 0x800    /* it is drained with "move" */

typedef enum {
    NGX_MCP_WORK_PINNED = 0, /* a request that must go there */
    NGX_MCP_WORK_DELETE,     /* the reaper's */
    NGX_MCP_WORK_NEW, /* a session or request that any server could take */
    NGX_MCP_WORK_REBALANCE,  /* a parked stream of another server */
    NGX_MCP_WORK_PROBE,      /* a health check */
    NGX_MCP_WORK_QUEUED,     /* a queued request that must go there */
    NGX_MCP_WORK_QUEUED_NEW, /* one that any server could take */
    NGX_MCP_WORK_PREFERRED,  /* a request whose state or tasks are there */
    NGX_MCP_WORK_KEY         /* one whose key is there */
} ngx_mcp_work_e;

/* A server as nginx has it. */
typedef struct {
    ngx_str_t  name;       /* its address */
    ngx_uint_t weight;     /* weight= */
    ngx_uint_t conditions; /* all but AVOIDED and FULL */
    ngx_flag_t resolved;   /* it has come from DNS, through "resolve" */
} ngx_mcp_peer_t;

/* Where a request is to go, and how that went. */
typedef struct {
    ngx_mcp_upstream_t   *up;     /* the upstream */
    ngx_pool_t           *pool;   /* for "server" and "avoid" */
    ngx_str_t             server; /* the one pinned, or the last one chosen */
    ngx_array_t          *avoid;  /* ngx_str_t: servers that failed, or NULL */
    ngx_mcp_reservation_t reservation; /* for a new session */
    ngx_mcp_outcome_e     failure;     /* what it was, if the attempt fails */
    ngx_mcp_purpose_e     purpose;     /* what it is counted as */
    ngx_mcp_backend_t    *backend;     /* while an attempt runs, or NULL */
    unsigned              pinned:1;    /* it goes to "server" or nowhere */
    unsigned              preferred:1; /* but is routed anew if that is gone */
    unsigned              placing:1;   /* it opens a session, so caps apply */
    unsigned              sent:1; /* a server may have had it, and run it */
    unsigned insists:1; /* max_fails does not bar the last servers left */
} ngx_mcp_route_t;

/* May a server take this work? Returns 0, or why not. */
ngx_mcp_outcome_e ngx_mcp_server_check(ngx_mcp_work_e work,
                                       ngx_uint_t     conditions);

/* The same with its drain mark, and what the route avoids, as a yes or no. */
ngx_flag_t ngx_mcp_server_takes(ngx_mcp_route_t *route, ngx_mcp_work_e work,
                                ngx_mcp_peer_t *peer);

/* Those that nginx keeps; the caller holds the lock of the peers. */
ngx_uint_t ngx_mcp_peer_conditions(ngx_http_upstream_rr_peer_t *peer);

/* Those that the module keeps. */
ngx_uint_t ngx_mcp_own_conditions(ngx_mcp_upstream_t *up,
                                  ngx_mcp_server_t   *server);

/* Whether this server or, with NULL, any would take such work now. */
ngx_flag_t ngx_mcp_server_available(ngx_mcp_upstream_t *up, ngx_mcp_work_e work,
                                    const ngx_str_t *name);

/* Whether mcp_health_check has found it unhealthy. */
ngx_flag_t ngx_mcp_server_is_unhealthy(ngx_mcp_upstream_t *up,
                                       const ngx_str_t    *name);

/* Whether a route does better to leave a server for last. */
ngx_flag_t ngx_mcp_server_is_slow(ngx_mcp_route_t *route,
                                  const ngx_str_t *name);

/* How many more handshakes the servers would take from this worker. */
ngx_int_t ngx_mcp_handshake_room(ngx_mcp_upstream_t *up);

/* Hears of a drained address that has left DNS, and may be another server's
 * next. */
typedef void (*ngx_mcp_undrain_pt)(ngx_mcp_upstream_t *up,
                                   const ngx_str_t    *name);

/* Once a second, gives each listed server a backend, and frees the others. */
void ngx_mcp_servers_tick(ngx_mcp_upstream_t *up, ngx_mcp_undrain_pt undrain);

/* Whether any server is NGX_MCP_LISTING_LEAVING. */
ngx_flag_t ngx_mcp_servers_leaving(ngx_mcp_upstream_t *up);

/* Whether a name in the upstream may yet bring addresses. */
ngx_flag_t ngx_mcp_servers_await_dns(ngx_mcp_upstream_t *up);

/* The backend has sent a part of its response. */
#define ngx_mcp_route_answered(route)                                          \
    ((route)->backend                                                          \
         ? ngx_mcp_backend_answered((route)->backend, (route)->purpose)        \
         : (void) 0)

ngx_mcp_listing_e ngx_mcp_server_listing(ngx_mcp_upstream_t *up,
                                         const ngx_str_t    *name);

/* An array of ngx_mcp_peer_t, or NULL if memory is short. */
ngx_array_t *ngx_mcp_servers_describe(ngx_mcp_upstream_t *up, ngx_pool_t *pool);

/*
 * An array of ngx_str_t: all servers or, with a route, those to which it may
 * bring a new session if they have room.
 */
ngx_array_t *ngx_mcp_servers_list(ngx_mcp_upstream_t *up, ngx_pool_t *pool,
                                  ngx_mcp_route_t *route);

#define ngx_mcp_server_drain(up, name)                                         \
    ((ngx_mcp_drain_e) ngx_mcp_server_figures(up, name, NULL).drain)

/*
 * Whether another live edge lists the server, as Redis last said, or a name
 * that DNS has not answered for yet may stand for it.
 */
ngx_flag_t ngx_mcp_server_listed_elsewhere(ngx_mcp_upstream_t *up,
                                           const ngx_str_t    *name);

/* Whether only another host can reach the server, and has a live edge. */
ngx_flag_t ngx_mcp_server_out_of_reach(ngx_mcp_upstream_t *up,
                                       const ngx_str_t    *name);

ngx_flag_t ngx_mcp_server_full(ngx_mcp_upstream_t *up, const ngx_str_t *name);

/*
 * Makes a server the route's, with a reservation if it is placing. Otherwise
 * returns why not: SERVERS_DOWN (avoided or drained), SERVERS_FULL or
 * EDGE_FAILED.
 */
ngx_mcp_outcome_e ngx_mcp_route_accept(ngx_mcp_route_t *route,
                                       const ngx_str_t *name);

/* The same for the least loaded server, by streams or else by sessions. */
ngx_mcp_outcome_e ngx_mcp_route_choose(ngx_mcp_route_t *route,
                                       ngx_flag_t       by_streams);

void       ngx_mcp_route_avoid(ngx_mcp_route_t *route, const ngx_str_t *name);
ngx_flag_t ngx_mcp_route_avoids(ngx_mcp_route_t *route, const ngx_str_t *name);

/* Whether a server other than its last one could take it. */
ngx_flag_t ngx_mcp_route_has_choice(ngx_mcp_route_t *route);

#endif
