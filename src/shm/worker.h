/*
 * A worker's own state for one upstream, and its leases: what it holds in the
 * zone against a limit. Only the worker frees those, or another one after its
 * process is gone, so it may keep pointers to them. The functions for leases
 * and holders need the zone's lock, except where noted.
 */

#ifndef NGX_MCP_SHM_WORKER_H
#define NGX_MCP_SHM_WORKER_H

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
    ngx_msec_t     cycle;   /* when its configuration was loaded */
    ngx_uint_t     worker;  /* its number among that one's workers */

    /* written without the lock */
    ngx_flag_t woken;  /* its pipe has been written to since "served" */
    ngx_msec_t served; /* when it last looked at its lines */
    ngx_uint_t first;  /* the oldest ticket in its line for any server, or 0 */
} ngx_mcp_holder_t;

/* A worker's demand for the stream slots of one server. */
typedef struct {
    ngx_uint_t held;        /* slots in use */
    ngx_uint_t doubtful;    /* of those, the ones that Redis may yet refuse */
    ngx_uint_t waiting;     /* streams that want one */
    ngx_uint_t urgent;      /* of those, the ones that go first */
    ngx_uint_t oldest;      /* the place of the first of them */
    ngx_flag_t preemptible; /* one of its streams would give its slot up */
    ngx_msec_t quiet;       /* that stream's last event */
} ngx_mcp_demand_t;

typedef struct {
    ngx_queue_t       of_holder;  /* in holder->leases */
    ngx_queue_t       of_subject; /* in the client's or the server's leases */
    ngx_mcp_holder_t *holder;     /* whose it is */
    ngx_mcp_lease_e   kind;       /* says which of the next two is set */
    ngx_mcp_client_t *client;     /* the subject of CLIENT, STREAM and WAITER */
    ngx_mcp_server_t *server;     /* the subject of the others */
    ngx_mcp_hash_t    id;         /* its name in Redis, and its notice key */
    ngx_flag_t        revoked;    /* a newer stream has taken its place */
    ngx_mcp_demand_t  demand;     /* for SLOTS */
    ngx_uint_t        calls;      /* for CALLS; written without the lock */
    ngx_uint_t        queued; /* likewise: requests that wait for this server */
    ngx_uint_t        first; /* likewise: the oldest ticket in its line, or 0 */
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

/* A worker's probes, or its dials, which go round its backends. */
typedef struct {
    ngx_uint_t running; /* those under way */
    ngx_uint_t next;    /* the place of the backend that is first in line */
} ngx_mcp_round_t;

typedef struct ngx_mcp_worker_s ngx_mcp_worker_t;
typedef struct ngx_mcp_reaper_s ngx_mcp_reaper_t;

struct ngx_mcp_worker_s {
    ngx_mcp_holder_t *holder;  /* this worker, in the zone */
    uint64_t          tokens;  /* tokens made so far */
    ngx_event_t       tick;    /* does the timer's work ahead of its time */
    ngx_flag_t        lingers; /* the process must not exit yet */
    ngx_queue_t  uses[2]; /* ngx_mcp_use_t, by "renewed"; in [1] if ahead */
    ngx_queue_t  fresh; /* ngx_mcp_ctx_t: calls that came since the last tick */
    ngx_rbtree_t watches;       /* ngx_mcp_watch_t */
    ngx_rbtree_node_t sentinel; /* of that tree */
    ngx_uint_t        noticed;  /* the zone's notices seen so far */
    ngx_flag_t        missed;   /* the ring has lost some of them */
    ngx_queue_t       resting;  /* streams that wait for an event alone */
    ngx_uint_t        losses;   /* the store's, when those were last woken */
    ngx_msec_t        served;   /* when it was last seen not to be exiting */
    ngx_mcp_reaper_t *reaper;   /* DELETEs under way */
    ngx_queue_t       replays;  /* calls' recoveries that wait for their turn */
    ngx_queue_t  stream_replays; /* those of streams, which come after them */
    ngx_uint_t   replaying;      /* recoveries that have it */
    ngx_queue_t  backends;       /* ngx_mcp_backend_t */
    ngx_rbtree_t names;          /* the same, by name */
    ngx_rbtree_node_t nameless;  /* that tree's sentinel */
    ngx_msec_t listed; /* when those were last compared with the upstream */

    ngx_mcp_round_t probes; /* see above */
    ngx_mcp_round_t dials;  /* likewise */
    ngx_msec_t      dialed; /* when it last began some of those */

    ngx_msec_t paced;        /* when the next stream may try its server again */
    ngx_msec_t keys_warned;  /* when it last logged that a key is not kept */
    ngx_msec_t tasks_warned; /* or a task */
    ngx_msec_t queue_warned; /* or that the zone has no room for the queue */

    ngx_event_t  on_room; /* posted when a server may take more */
    ngx_rbtree_t line;    /* ngx_mcp_turn_t: those that any server could take */
    ngx_uint_t   turns;   /* requests that wait for any line */
};

/* Posts an event when ngx_mcp_zone_notify() names a key. */
typedef struct {
    ngx_rbtree_node_t node;  /* keyed by the key's first bytes */
    ngx_event_t      *event; /* NULL while it does not watch */
    ngx_flag_t        fired; /* for the owner to clear */
} ngx_mcp_watch_t;

ngx_int_t ngx_mcp_worker_start(ngx_cycle_t *cycle, ngx_mcp_upstream_t *up,
                               ngx_event_handler_pt tick,
                               ngx_event_handler_pt on_room);
void      ngx_mcp_worker_stop(ngx_mcp_upstream_t *up);

/* A period that is counted from here ends at a tick, and not just after one. */
#define ngx_mcp_tick_before(time) ((time) - (time) % NGX_MCP_TICK)

/* Whether this worker has requests that need its ticks. */
ngx_flag_t ngx_mcp_worker_is_busy(ngx_mcp_upstream_t *up);

/* Tidies the zone and delivers its notices. Returns whether there is more. */
ngx_flag_t ngx_mcp_worker_tick(ngx_mcp_upstream_t *up);

/* Delivers the notices now. The zone must be unlocked. */
void ngx_mcp_worker_deliver(ngx_mcp_upstream_t *up);

/* Whether a warning that was last given at "*warned" is due again. */
ngx_flag_t ngx_mcp_worker_warns(ngx_msec_t *warned);

/* Has the timer run at once, because the zone has changed. */
#define ngx_mcp_worker_wake(up)                                                \
    do {                                                                       \
        ngx_post_event(&(up)->worker->tick, &ngx_posted_events);               \
    } while (0)

void ngx_mcp_watch(ngx_mcp_upstream_t *up, ngx_mcp_watch_t *watch,
                   const ngx_mcp_hash_t *key, ngx_event_t *event);
void ngx_mcp_unwatch(ngx_mcp_upstream_t *up, ngx_mcp_watch_t *watch);

/* wake.c: the master makes the pipes, and each worker listens to its own. */
ngx_int_t ngx_mcp_wake_init(ngx_cycle_t *cycle);
ngx_int_t ngx_mcp_wake_start(ngx_cycle_t *cycle, ngx_event_handler_pt handler);

/* Names the configuration whose workers can wake each other. It only grows. */
ngx_msec_t ngx_mcp_wake_cycle(void);

/* Has such a worker run that handler. Any other is left to its timers. */
void ngx_mcp_wake(ngx_mcp_holder_t *holder);

#endif
