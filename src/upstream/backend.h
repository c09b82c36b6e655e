/* A worker's view of a server: its peer, its part of the zone, its requests. */

#ifndef NGX_MCP_UPSTREAM_BACKEND_H
#define NGX_MCP_UPSTREAM_BACKEND_H

#include "shm/lease.h"

#if (NGX_HTTP_UPSTREAM_ZONE && defined ngx_http_upstream_rr_peer_ref)
#define NGX_MCP_RESOLVE 1
#endif

#ifndef NGX_HTTP_UPSTREAM_DRAINING
#define NGX_HTTP_UPSTREAM_DRAINING 0
#endif

#define ngx_mcp_peer_is_down(peer) ((peer)->down & ~NGX_HTTP_UPSTREAM_DRAINING)

/* Handshakes, and likewise DELETEs, that a worker has at one server at most. */
#define NGX_MCP_MAX_AT_ONCE 16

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

/* It stays while its server is listed, or something below is in use. */
typedef struct {
    ngx_rbtree_node_t node;  /* in worker->names; with "name", ngx_str_node_t */
    ngx_str_t         name;  /* its address; the bytes follow */
    ngx_queue_t       queue; /* in worker->backends */
    ngx_mcp_place_t   place; /* its peer */
    ngx_mcp_lease_t  *lease; /* keeps the server in the zone */
    ngx_mcp_health_t *health;                    /* there */
    ngx_uint_t        running[NGX_MCP_PURPOSES]; /* requests in flight */
    ngx_uint_t        refs; /* those, and all else that points here */
    ngx_queue_t waiters;    /* queued requests that only this server can take */
    ngx_flag_t  listed;     /* the upstream had it lately, or it is leaving */
    ngx_msec_t  resolved; /* when DNS last had it; 0 if never, or it has left */
    socklen_t   socklen;  /* of "address"; 0 until it has had a peer */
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

#endif
