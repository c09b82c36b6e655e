/* An upstream's servers: their backends, listing and health, and routes. */

#ifndef NGX_MCP_UPSTREAM_SERVERS_H
#define NGX_MCP_UPSTREAM_SERVERS_H

#include "shm/worker.h"

#if (NGX_HTTP_UPSTREAM_ZONE && defined ngx_http_upstream_rr_peer_ref)
#define NGX_MCP_RESOLVE 1
#endif

#ifndef NGX_HTTP_UPSTREAM_DRAINING
#define NGX_HTTP_UPSTREAM_DRAINING 0
#endif

#define ngx_mcp_peer_is_down(peer) ((peer)->down & ~NGX_HTTP_UPSTREAM_DRAINING)

/* Handshakes, and likewise DELETEs, that a worker has at one server at most. */
#define NGX_MCP_MAX_AT_ONCE 16

/*
 * A route tries this many servers at most. The balancer chooses the first few,
 * and the module those that are likeliest to answer.
 */
#define NGX_MCP_MAX_TRIES 16
#define NGX_MCP_BALANCED_TRIES 4

/* A DELETE or a probe waits this long at most for a connection. */
#define NGX_MCP_ERRAND_WAIT 4000

/* What a request to a server is for. */
typedef enum {
    NGX_MCP_PURPOSE_CALL = 0,
    NGX_MCP_PURPOSE_HANDSHAKE,
    NGX_MCP_PURPOSE_STREAM,
    NGX_MCP_PURPOSE_DELETE,
    NGX_MCP_PURPOSE_PROBE,
    NGX_MCP_PURPOSES
} ngx_mcp_purpose_e;

/* Where nginx had a server. ngx_mcp_peer_lock() checks that it still holds. */
typedef struct {
    ngx_http_upstream_rr_peers_t *peers; /* the primary or the backup list */
    ngx_http_upstream_rr_peer_t  *peer;  /* NULL if neither has it */
    ngx_uint_t version; /* of the lists then; 0 before the first search */
} ngx_mcp_place_t;

/* The requests that wait for one server: see line.h. */
typedef struct {
    ngx_rbtree_t turns;                   /* ngx_mcp_turn_t, by ticket */
    ngx_uint_t waiting[NGX_MCP_PURPOSES]; /* those, and any that are to join */
    ngx_uint_t movable; /* how many of them another server could take */
    ngx_msec_t absent;  /* when requests last waited while it was away, or 0 */
    ngx_uint_t freed;   /* requests that have ended there since */
    ngx_flag_t up;      /* it was lately listed, and not "down" */
} ngx_mcp_line_t;

/*
 * A worker's view of a server: its peer, its part of the zone, its requests.
 * It stays while its server is listed, or something below is in use.
 */
typedef struct {
    ngx_rbtree_node_t node;  /* in worker->names; with "name", ngx_str_node_t */
    ngx_str_t         name;  /* its address; the bytes follow */
    ngx_queue_t       queue; /* in worker->backends */
    ngx_mcp_place_t   place; /* its peer */
    ngx_mcp_lease_t  *lease; /* keeps the server in the zone */
    ngx_mcp_health_t *health;                    /* there */
    ngx_uint_t        running[NGX_MCP_PURPOSES]; /* requests in flight */
    ngx_uint_t        refs; /* those, and all else that points here */
    ngx_mcp_line_t    line; /* requests that only this server can take */
    ngx_queue_t  errands;   /* DELETEs and probes that wait for a connection */
    ngx_event_t *on_room;   /* of the first of those, or NULL */
    ngx_msec_t   yielding;  /* since when those have been held back, or 0 */
    ngx_uint_t   deletes;   /* DELETEs that wait or are in flight */
    ngx_uint_t   room;      /* how many more the reaper asks the store for */
    ngx_flag_t   listed;    /* the upstream had it lately, or it is leaving */
    ngx_msec_t resolved; /* when DNS last had it; 0 if never, or it has left */
    socklen_t  socklen;  /* of "address"; 0 until it has had a peer */
    ngx_sockaddr_t address; /* a copy, since DNS may take the peer away */
} ngx_mcp_backend_t;

#define ngx_mcp_backend_of(q) ngx_queue_data(q, ngx_mcp_backend_t, queue)

/* NULL if the worker has none. */
ngx_mcp_backend_t *ngx_mcp_backend_find(ngx_mcp_upstream_t *up,
                                        const ngx_str_t    *name);

/* NULL if memory is short. The zone must be unlocked. */
ngx_mcp_backend_t *ngx_mcp_backend_get(ngx_mcp_upstream_t *up,
                                       const ngx_str_t    *name);

/*
 * A server's peer, by preference one that is not down, with "*peers" locked; or
 * NULL, with nothing locked. Without a backend, the lists are searched.
 */
ngx_http_upstream_rr_peer_t *
ngx_mcp_peer_lock(ngx_mcp_upstream_t *up, const ngx_str_t *name,
                  ngx_mcp_backend_t *backend, ngx_flag_t write,
                  ngx_http_upstream_rr_peers_t **peers);

/* A copy of the zone's server, or zeros; "streams" may be NULL. */
ngx_mcp_server_t ngx_mcp_server_figures(ngx_mcp_upstream_t *up,
                                        const ngx_str_t    *name,
                                        ngx_uint_t         *streams);

/* Whether one that the upstream no longer lists still gets its own work. */
ngx_flag_t ngx_mcp_backend_lingers(ngx_mcp_backend_t *backend);

/* Frees those that are not in use. */
void ngx_mcp_backend_sweep(ngx_mcp_upstream_t *up, ngx_flag_t listed_too);

#define ngx_mcp_backend_close(up) ngx_mcp_backend_sweep(up, 1)

/* Adds a request in flight (1), or takes it away (-1). */
void ngx_mcp_backend_count(ngx_mcp_backend_t *backend,
                           ngx_mcp_purpose_e purpose, ngx_int_t step);

/* It has answered a request. */
void ngx_mcp_backend_answered(ngx_mcp_backend_t *backend,
                              ngx_mcp_purpose_e  purpose);

/* It has not; with "refusing", it could not even be connected to. */
void ngx_mcp_backend_failed(ngx_mcp_backend_t *backend, ngx_flag_t refusing);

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
#define NGX_MCP_PEER_UNSHARED 0x8000 /* from DNS, and not on every edge yet */

typedef enum {
    NGX_MCP_WORK_PINNED = 0, /* a request that must go there */
    NGX_MCP_WORK_DELETE,     /* the reaper's */
    NGX_MCP_WORK_NEW,    /* a session or request that any server could take */
    NGX_MCP_WORK_SHARED, /* one that every edge must be able to follow */
    NGX_MCP_WORK_REBALANCE,  /* a parked stream of another server */
    NGX_MCP_WORK_PROBE,      /* a health check */
    NGX_MCP_WORK_QUEUED,     /* a queued request that must go there */
    NGX_MCP_WORK_QUEUED_NEW, /* one that any server could take */
    NGX_MCP_WORK_EVER,       /* new work, whatever its health and its load */
    NGX_MCP_WORK_PREFERRED,  /* a request whose state or tasks are there */
    NGX_MCP_WORK_KEY         /* one whose key is there */
} ngx_mcp_work_e;

/* A server as nginx has it. */
typedef struct {
    ngx_str_t  name;       /* its address */
    ngx_uint_t weight;     /* weight= */
    ngx_uint_t conditions; /* all but AVOIDED and FULL */
    ngx_flag_t resolved;   /* it has come from DNS, through "resolve" */
    time_t     answered;   /* when it last did, or 0 */
    time_t     failed;     /* when it last did, or 0 if it has answered since */
} ngx_mcp_peer_t;

/* A pass over nginx's lists, which allocates nothing. Only "up" starts set. */
typedef struct {
    ngx_mcp_upstream_t           *up;         /* the upstream */
    ngx_http_upstream_rr_peers_t *peers;      /* the list, locked for reading */
    ngx_http_upstream_rr_peer_t  *peer;       /* the server that it is at */
    ngx_uint_t                    index;      /* its place in that list */
    ngx_mcp_backend_t            *backend;    /* its backend, or NULL */
    ngx_uint_t                    conditions; /* all but AVOIDED and FULL */
} ngx_mcp_walk_t;

/* Goes to the next server. Returns 0 after the last, with nothing locked. */
ngx_flag_t ngx_mcp_walk_next(ngx_mcp_walk_t *walk);

/* Ends it before that. */
#define ngx_mcp_walk_stop(walk)                                                \
    do {                                                                       \
        ngx_http_upstream_rr_peers_unlock((walk)->peers);                      \
    } while (0)

/* The backend of the peer that a walk has come to, or NULL. */
ngx_mcp_backend_t *ngx_mcp_backend_at(ngx_mcp_walk_t *walk);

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
    ngx_uint_t            ticket;   /* its place among those that wait, or 0 */
    unsigned              pinned:1; /* it goes to "server" or nowhere */
    unsigned              preferred:1; /* but is routed anew if that is gone */
    unsigned              placing:1;   /* it opens a session, so caps apply */
    unsigned              sent:1;    /* a server may have had it, and run it */
    unsigned              crowded:1; /* max_conns has kept it from being sent */
    unsigned insists:1; /* max_fails does not bar the last servers left */

    /* upstream/revisions.c */
    unsigned     unsound:1; /* the refusals may be the request's fault */
    unsigned     probing:1; /* a refusal only makes its client fall back */
    uint32_t     revision;  /* that its server must serve, or 0 for any */
    ngx_array_t *refusers;  /* ngx_str_t: servers that refused that, or NULL */
} ngx_mcp_route_t;

/* How many servers have failed it. */
#define ngx_mcp_route_tries(route) ((route)->avoid ? (route)->avoid->nelts : 0)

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

/* Whether it is UNSHARED, while a server that is not could take a session. */
ngx_flag_t ngx_mcp_server_is_early(ngx_mcp_upstream_t *up,
                                   const ngx_str_t    *name);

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

/* Tells the balancer which servers of its list the route would not accept. */
void ngx_mcp_route_rule_out(ngx_mcp_route_t                  *route,
                            ngx_http_upstream_rr_peer_data_t *rrp);

void       ngx_mcp_route_avoid(ngx_mcp_route_t *route, const ngx_str_t *name);
ngx_flag_t ngx_mcp_route_avoids(ngx_mcp_route_t *route, const ngx_str_t *name);

/* Whether a server other than its last one could take it. */
#define ngx_mcp_route_has_choice(route)                                        \
    ngx_mcp_route_has_taker(route, &(route)->server, 0)

/* Whether any but "except" could; if "capped", within mcp_max_sessions. */
ngx_flag_t ngx_mcp_route_has_taker(ngx_mcp_route_t *route,
                                   const ngx_str_t *except, ngx_flag_t capped);

typedef struct {
    ngx_msec_t        started; /* when it was sent */
    ngx_flag_t        learned; /* its path is one that a client chose */
    ngx_uint_t        status;  /* of its response, or 0 */
    ngx_mcp_outcome_e failure; /* why it has none */
    ngx_flag_t        crowded; /* max_conns has kept it from being sent */
} ngx_mcp_probe_t;

ngx_flag_t ngx_mcp_health_is_due(ngx_mcp_upstream_t *up,
                                 ngx_mcp_health_t   *health);

/*
 * NGX_OK: the probe is this worker's, until it is judged. NGX_DECLINED: another
 * was quicker. NGX_BUSY: the edge has begun enough probes for now.
 */
ngx_int_t ngx_mcp_health_take_turn(ngx_mcp_upstream_t *up,
                                   ngx_mcp_health_t   *health);
void ngx_mcp_health_judge(ngx_mcp_upstream_t *up, ngx_mcp_backend_t *backend,
                          const ngx_mcp_probe_t *probe);

/* Whether an unhealthy server may be silent only because it runs a call. */
ngx_flag_t ngx_mcp_health_is_busy(ngx_mcp_upstream_t *up,
                                  ngx_mcp_backend_t  *backend);

/* Where a client was served: the first since a probe last asked is kept. */
void ngx_mcp_health_set_endpoint(ngx_mcp_upstream_t *up, const ngx_str_t *uri,
                                 ngx_flag_t located);
ngx_mcp_probed_t ngx_mcp_health_endpoint(ngx_mcp_upstream_t *up);

#endif
