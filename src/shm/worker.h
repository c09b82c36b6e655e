/* A worker's own state for one upstream, and its watches on keys. */

#ifndef NGX_MCP_SHM_WORKER_H
#define NGX_MCP_SHM_WORKER_H

#include "shm/lease.h"

typedef struct ngx_mcp_worker_s ngx_mcp_worker_t;
typedef struct ngx_mcp_reaper_s ngx_mcp_reaper_t;

struct ngx_mcp_worker_s {
    ngx_mcp_holder_t *holder;  /* this worker, in the zone */
    uint64_t          tokens;  /* tokens made so far */
    ngx_event_t       tick;    /* the module's timer */
    ngx_msec_t        swept;   /* when the zone was last tidied */
    ngx_queue_t       uses;    /* ngx_mcp_use_t, least recently renewed first */
    ngx_rbtree_t      watches; /* ngx_mcp_watch_t */
    ngx_rbtree_node_t sentinel; /* of that tree */
    ngx_uint_t        noticed;  /* the zone's notices seen so far */
    ngx_mcp_reaper_t *reaper;   /* DELETEs under way */
    ngx_queue_t       replays;  /* calls' recoveries that wait for their turn */
    ngx_queue_t  stream_replays; /* those of streams, which come after them */
    ngx_uint_t   replaying;      /* recoveries that have it */
    ngx_queue_t  backends;       /* ngx_mcp_backend_t */
    ngx_rbtree_t names;          /* the same, by name */
    ngx_rbtree_node_t nameless;  /* that tree's sentinel */
    ngx_msec_t listed; /* when those were last compared with the upstream */

    ngx_msec_t   paced; /* when the next stream may try its server again */
    ngx_msec_t   keys_warned; /* when it last logged that a key is not kept */
    ngx_event_t *on_room;     /* posted when a server may take more, or NULL */
    struct ngx_mcp_queue_s *queue; /* of mcp_queue */
};

/* Posts an event when ngx_mcp_zone_notify() names a key. */
typedef struct {
    ngx_rbtree_node_t node;  /* keyed by the key's first bytes */
    ngx_event_t      *event; /* NULL while it does not watch */
    ngx_flag_t        fired; /* for the owner to clear */
} ngx_mcp_watch_t;

ngx_int_t ngx_mcp_worker_start(ngx_cycle_t *cycle, ngx_mcp_upstream_t *up,
                               ngx_event_handler_pt tick);
void      ngx_mcp_worker_stop(ngx_mcp_upstream_t *up);

/* Tidies the zone and delivers its notices. Returns whether there is more. */
ngx_flag_t ngx_mcp_worker_tick(ngx_mcp_upstream_t *up);

/* Has the timer run at once, because the zone has changed. */
#define ngx_mcp_worker_wake(up)                                                \
    do {                                                                       \
        ngx_post_event(&(up)->worker->tick, &ngx_posted_events);               \
    } while (0)

void ngx_mcp_watch(ngx_mcp_upstream_t *up, ngx_mcp_watch_t *watch,
                   const ngx_mcp_hash_t *key, ngx_event_t *event);
void ngx_mcp_unwatch(ngx_mcp_upstream_t *up, ngx_mcp_watch_t *watch);

#endif
