/*
 * What a worker holds in the zone against a limit. Only the worker frees its
 * leases, or another one after its process is gone, so it may keep pointers to
 * them. The caller holds the zone's lock, except where noted.
 */

#ifndef NGX_MCP_SHM_LEASE_H
#define NGX_MCP_SHM_LEASE_H

#include "shm/zone.h"

typedef enum {
    NGX_MCP_LEASE_CLIENT = 0, /* a client's session that is being opened */
    NGX_MCP_LEASE_STREAM,     /* a client's listening stream */
    NGX_MCP_LEASE_SERVER,     /* a session being opened on a server */
    NGX_MCP_LEASE_SLOTS,      /* one worker's stream slots on a server */
    NGX_MCP_LEASE_CALLS,      /* one worker's calls to a server */
    NGX_MCP_LEASE_WAITER /* a queued request; its session stands for a client */
} ngx_mcp_lease_e;

/* A worker process. */
typedef struct {
    ngx_queue_t    queue;   /* in zone->holders */
    ngx_queue_t    leases;  /* all that it holds */
    ngx_mcp_hash_t id;      /* random */
    ngx_pid_t      pid;     /* to see whether it still runs */
    ngx_flag_t     failed;  /* its own connection to Redis is down */
    ngx_flag_t     exiting; /* it has been told to stop */
    ngx_flag_t     closed;  /* and has finished */
} ngx_mcp_holder_t;

/* A worker's demand for the stream slots of one server. */
typedef struct {
    ngx_uint_t held;        /* slots in use */
    ngx_uint_t waiting;     /* streams that want one */
    ngx_uint_t urgent;      /* of those, the ones that go first */
    ngx_uint_t oldest;      /* the place of the first of them */
    ngx_flag_t preemptible; /* one of its streams would give its slot up */
    ngx_msec_t quiet;       /* that stream's last event */
} ngx_mcp_demand_t;

typedef struct {
    ngx_queue_t       of_holder;  /* in holder->leases */
    ngx_queue_t       of_subject; /* in the client's or the server's leases */
    ngx_mcp_lease_e   kind;       /* says which of the two is set */
    ngx_mcp_client_t *client;     /* the subject of CLIENT, STREAM and WAITER */
    ngx_mcp_server_t *server;     /* the subject of the others */
    ngx_mcp_hash_t    id;         /* its name in Redis, and its notice key */
    ngx_flag_t        revoked;    /* a newer stream has taken its place */
    ngx_mcp_demand_t  demand;     /* for SLOTS */
    ngx_uint_t        calls;      /* for CALLS; written without the lock */
    ngx_uint_t        queued; /* likewise: requests that wait for this server */
} ngx_mcp_lease_t;

/* What a session that is being opened holds against the caps. */
typedef struct {
    ngx_mcp_lease_t *client; /* with its client, or NULL */
    ngx_mcp_lease_t *server; /* on its server, or NULL */
} ngx_mcp_reservation_t;

/* A name that no other has, and whose last 8 bytes name this worker. No lock.
 */
void ngx_mcp_worker_token(ngx_mcp_upstream_t *up, ngx_mcp_hash_t *token);

ngx_mcp_lease_t *ngx_mcp_lease_client(ngx_mcp_upstream_t   *up,
                                      ngx_mcp_lease_e       kind,
                                      const ngx_mcp_hash_t *client);
ngx_mcp_lease_t *ngx_mcp_lease_server(ngx_mcp_upstream_t *up,
                                      ngx_mcp_lease_e     kind,
                                      const ngx_str_t    *server);

/* Frees "*lease", if there is one, and clears the pointer. */
void ngx_mcp_lease_free(ngx_mcp_zone_t *zone, ngx_mcp_lease_t **lease);

/* The same, for a caller that does not hold the lock. */
void ngx_mcp_lease_release(ngx_mcp_upstream_t *up, ngx_mcp_lease_t **lease);

/* What a server's leases add up to, on this edge. */
typedef struct {
    ngx_uint_t streams; /* slots that are held */
    ngx_uint_t calls;   /* in flight */
    ngx_uint_t queued;  /* requests that no other server can take */
} ngx_mcp_load_t;

ngx_mcp_load_t ngx_mcp_lease_load(ngx_mcp_server_t *server);

/* Notes that a worker has finished, and returns whether all have. */
ngx_flag_t ngx_mcp_holder_close(ngx_mcp_zone_t *zone, ngx_mcp_holder_t *holder);

/* Whether the zone has a worker that is not exiting. */
ngx_flag_t ngx_mcp_holder_stays(ngx_mcp_zone_t *zone);

#endif
