/*
 * The one interface to what edges and workers share. The zone answers by
 * itself without Redis, and as well as it can while Redis is down.
 */

#ifndef NGX_MCP_STORE_STORE_H
#define NGX_MCP_STORE_STORE_H

#include "store/cache.h"
#include "upstream/servers.h"

/* How long a worker has for one DELETE before another may send it. */
#define NGX_MCP_DELETE_LEASE 15000

/* Flags of ngx_mcp_store_load(). */
#define NGX_MCP_LOAD_CALL 0x01  /* it counts as use, and stops the reaper */
#define NGX_MCP_LOAD_BODY 0x02  /* read the initialize body too */
#define NGX_MCP_LOAD_QUIET 0x04 /* ask no other edge for what is missing */

typedef enum {
    NGX_MCP_RESULT_OK = 0,
    NGX_MCP_RESULT_NONE,     /* there is no such thing */
    NGX_MCP_RESULT_CONFLICT, /* someone else was first */
    NGX_MCP_RESULT_FULL,     /* a cap or a bound is reached */
    NGX_MCP_RESULT_DOWN,     /* it needs Redis, which does not answer */
    NGX_MCP_RESULT_ERROR     /* out of memory */
} ngx_mcp_result_e;

/* How far the result of a load can be relied on. */
typedef enum {
    NGX_MCP_READ_AUTHORITATIVE = 0,
    NGX_MCP_READ_MAYBE_STALE, /* some edge may know more, and has yet to write
                                 it */
    NGX_MCP_READ_UNAVAILABLE  /* Redis did not answer */
} ngx_mcp_read_e;

typedef struct {
    ngx_mcp_record_t record; /* a session, or a pending delete */
    union {
        ngx_uint_t idle;    /* of a session, in milliseconds */
        ngx_uint_t attempt; /* of a DELETE */
    };
} ngx_mcp_item_t;

/* A DELETE that was tried. */
typedef struct {
    ngx_mcp_hash_t key;     /* the pending delete */
    ngx_msec_t     retry;   /* when to try again; 0 for never */
    ngx_flag_t     refused; /* then it awaits its owner's next credentials */
    ngx_flag_t     untried; /* it was not sent, and gets its attempt back */
} ngx_mcp_settled_t;

typedef struct ngx_mcp_query_s ngx_mcp_query_t;
typedef void (*ngx_mcp_query_pt)(ngx_mcp_query_t *q);

/*
 * One question at a time. The handler runs exactly once, unless the query is
 * cancelled, and it may run before the function that was called returns.
 */
struct ngx_mcp_query_s {
    ngx_mcp_upstream_t *up;         /* whose store is asked */
    ngx_pool_t         *pool;       /* for what the result holds */
    ngx_connection_t   *connection; /* to run posted requests on, or NULL */
    ngx_mcp_query_pt    handler;    /* hears the result */
    void               *data;       /* for the handler */

    struct ngx_mcp_op_s *op; /* set while Redis is being asked */

    ngx_mcp_result_e result; /* the result */
    ngx_mcp_read_e   trust;  /* for a load */
    ngx_mcp_record_t record; /* what is asked about, and what was found */
    ngx_str_t        body;   /* the initialize body that was found */
    uint64_t lossless; /* for how many ms no write was lost; 0 if evicted */
    uint64_t cursor;   /* where the next step of a search begins */
    ngx_mcp_outcome_e failure; /* of a recovery that has just failed, or 0 */
    ngx_array_t      *items;   /* ngx_mcp_item_t, for lists */
};

/* Upper bounds of the buckets of stats.latency, in microseconds. */
extern const ngx_uint_t ngx_mcp_latency_bounds[NGX_MCP_LATENCY_BUCKETS];

ngx_int_t ngx_mcp_store_configure(ngx_conf_t *cf, ngx_mcp_upstream_t *up);
void      ngx_mcp_store_close(ngx_mcp_upstream_t *up);

/* In the master: tells the zones' workers, old ones too, of a new
 * configuration. */
void ngx_mcp_store_succeed(ngx_array_t *upstreams, ngx_array_t *earlier);

/* For an exiting worker: whether a session's requests now go where it cannot
 * see them. */
ngx_flag_t ngx_mcp_store_is_replaced(ngx_mcp_upstream_t *up,
                                     const ngx_str_t    *id);

/* The newest worker of the zone that is not exiting. */
typedef struct {
    ngx_flag_t exists; /* there is one */
    ngx_flag_t listed; /* it lists the server that was asked about */
    ngx_flag_t others; /* it lists some that this worker does not */
} ngx_mcp_successor_t;

ngx_mcp_successor_t ngx_mcp_store_successor(ngx_mcp_upstream_t *up,
                                            const ngx_str_t    *server);

/* Whether this worker's store has work that no other worker's tick can do. */
ngx_flag_t ngx_mcp_store_is_busy(ngx_mcp_upstream_t *up);

/* Returns whether it has more to do at once. */
ngx_flag_t ngx_mcp_store_tick(ngx_mcp_upstream_t *up);

void ngx_mcp_store_cancel(ngx_mcp_query_t *q);

/* Milliseconds since 1970, alike on all edges whatever their own clocks do. */
#define ngx_mcp_store_time(up)                                                 \
    ((up)->zone->sync.time + ngx_mcp_since((up)->zone->sync.timed))

/* For how many milliseconds this edge has had its zone. */
#define ngx_mcp_store_uptime(up) ngx_mcp_since((up)->zone->created)

/* Adds to a counter of ngx_mcp_stats_t. */
#define ngx_mcp_store_count(up, counter, n)                                    \
    (void) ngx_atomic_fetch_add(&(up)->zone->stats.counter, n)

/* Grows whenever the store may have lost the leases of streams. */
#define ngx_mcp_store_losses(up) ((up)->zone->sync.losses)

/* Whether a change has reached every edge once it is this old. */
#define ngx_mcp_store_has_spread(up, age)                                      \
    ((up)->conf->redis == NULL || (age) >= NGX_MCP_SPREAD_TIME)

/* Whether remembered headers that a full zone has dropped would fit again. */
#define ngx_mcp_store_has_room(up)                                             \
    ((up)->zone->used < (up)->zone->capacity / 4 * 3)

/* Knows a token again on this edge, at less cost than a hash. */
#define ngx_mcp_store_fingerprint(up, token)                                   \
    ngx_mcp_fingerprint((up)->zone->token_key, token)

/* Whether Redis is configured and does not answer. */
#define ngx_mcp_store_down(up) ((up)->conf->redis && up->zone->sync.down)

/*
 * Reads q->record.key's record afresh: OK or NONE. Sets "trust" and "lossless".
 */
void ngx_mcp_store_load(ngx_mcp_query_t *q, ngx_uint_t flags);

/* The same, but a cached record that is not known to be stale will do. */
void ngx_mcp_store_find(ngx_mcp_query_t *q);

/*
 * Writes a record to the zone at once and to Redis soon; in either, a newer one
 * stays. It takes up the reservation; that and "body" may be NULL. NGX_DECLINED
 * if it is past a bound, or the zone is the whole store and is full.
 */
ngx_int_t ngx_mcp_store_put(ngx_mcp_upstream_t     *up,
                            const ngx_mcp_record_t *record,
                            const ngx_str_t        *body,
                            ngx_mcp_reservation_t  *reservation);

/* Writes q->record in that way, and answers when Redis has it: OK or FULL. */
void ngx_mcp_store_publish(ngx_mcp_query_t *q);

/*
 * Writes q->record unless the stored revision has reached its own: OK, or
 * CONFLICT with the stored record, or FULL past a bound. "strict" gives DOWN
 * where it would otherwise be written to the zone alone.
 */
void ngx_mcp_store_swap(ngx_mcp_query_t *q, ngx_flag_t strict);

/*
 * Takes or renews the lock on q->record.key: OK, DOWN or CONFLICT. With that,
 * "failure" is set.
 */
void ngx_mcp_store_lock(ngx_mcp_query_t *q, const ngx_mcp_hash_t *token);

/* An outcome other than 0 stays in the lock's place for a second. */
void ngx_mcp_store_unlock(ngx_mcp_upstream_t *up, const ngx_mcp_hash_t *key,
                          const ngx_mcp_hash_t *token,
                          ngx_mcp_outcome_e     outcome);

/*
 * Counts a stream, opened "age" ago, against its client's cap, or counts it
 * anew. The leases of the oldest beyond the cap get a notice.
 */
void ngx_mcp_store_join(ngx_mcp_upstream_t *up, const ngx_mcp_hash_t *client,
                        ngx_msec_t age, ngx_mcp_lease_t **lease);

/* Gives back a client's lease, if there is one. */
void ngx_mcp_store_leave(ngx_mcp_upstream_t *up, ngx_mcp_lease_t **lease);

/* Has Redis asked soon; true once a result asked for after "since" is in. */
ngx_flag_t ngx_mcp_store_surveyed(ngx_mcp_upstream_t *up, ngx_msec_t since);

/* Queues the DELETE of a backend session that never became a record. */
void ngx_mcp_store_abandon(ngx_mcp_upstream_t *up, ngx_mcp_record_t *record);

/*
 * Settles "n" DELETEs, and leases up to "room" pending deletes, as "items".
 * A listed server gets no more of them than its backend's "room".
 */
void ngx_mcp_store_deletes(ngx_mcp_query_t *q, ngx_mcp_settled_t *settled,
                           ngx_uint_t n, ngx_uint_t room);

/*
 * Whether the zone has refused DELETEs of an owner; and the way to have them
 * tried with newer remembered fields. Redis takes that from the records.
 */
ngx_flag_t ngx_mcp_store_has_refused(ngx_mcp_upstream_t   *up,
                                     const ngx_mcp_hash_t *owner);
void       ngx_mcp_store_retry_refused(ngx_mcp_upstream_t *up, ngx_pool_t *pool,
                                       const ngx_mcp_hash_t *owner,
                                       const ngx_str_t      *fields);

/* Whether ngx_mcp_store_deletes() is worth calling. */
ngx_flag_t ngx_mcp_store_has_deletes(ngx_mcp_upstream_t *up);

/*
 * A page of about "size" live and dormant sessions, of one client unless that
 * is NULL, as "items": OK or DOWN. The first cursor is 0; q->cursor is the next
 * one, and 0 at the end. A page may be empty before the end. With "ended",
 * which needs a client, it has the ended ones instead.
 */
void ngx_mcp_store_list(ngx_mcp_query_t *q, uint64_t cursor,
                        const ngx_mcp_hash_t *client, ngx_uint_t size,
                        ngx_flag_t ended);

/*
 * Completes q->record.key, of which the label is set: OK, NONE, DOWN, or FULL
 * if Redis forbids the search. q->cursor starts at 0. CONFLICT if the search
 * has more to do, and the same query is to be run again.
 */
void ngx_mcp_store_find_label(ngx_mcp_query_t *q);

/* Sets a server's drain mark on all edges: OK or DOWN. */
void ngx_mcp_store_drain(ngx_mcp_query_t *q, const ngx_str_t *server,
                         ngx_mcp_drain_e drain);

/* Takes it away, with nobody to wait for that. */
void ngx_mcp_store_undrain(ngx_mcp_upstream_t *up, const ngx_str_t *server);

/* Whether a session whose id was issued then, and was not found, has ended. */
ngx_flag_t ngx_mcp_store_has_ended(ngx_mcp_query_t *q, uint64_t issued);

/* Whether its first write, by another edge, is worth waiting for. */
ngx_flag_t ngx_mcp_store_expects(ngx_mcp_query_t *q, uint64_t issued);

/* Whether Redis has evicted the record, or may have. */
#define ngx_mcp_store_has_evicted(q) ((q)->lossless == 0)

/* Gives a notice on every edge. */
void ngx_mcp_store_notify(ngx_mcp_upstream_t *up, const ngx_mcp_hash_t *key);

/* A cursor for the notices that are yet to come. */
#define ngx_mcp_store_noticed(up) ((up)->zone->noticed)

/* Finds the next notice whose first half is that of "key", and fills the rest
 * in. */
ngx_flag_t ngx_mcp_store_next_notice(ngx_mcp_upstream_t *up, ngx_uint_t *cursor,
                                     ngx_mcp_hash_t *key);

/* Whether any request is queued on this edge. */
#define ngx_mcp_waiting_any(up) ((up)->zone->waiting != 0)

/* NGX_OK with "*lease", NGX_BUSY over the limit, or NGX_ERROR in a full zone.
 */
ngx_int_t ngx_mcp_waiting_join(ngx_mcp_upstream_t   *up,
                               const ngx_mcp_hash_t *key, ngx_flag_t limited,
                               ngx_mcp_lease_t **lease);

/* The session's next request gets a notice, under its lease's id. */
void ngx_mcp_waiting_leave(ngx_mcp_upstream_t *up, ngx_mcp_lease_t **lease);

/* Whether a session has a queued request ahead of a lease or, with NULL, any.
 */
ngx_flag_t ngx_mcp_waiting_ahead(ngx_mcp_upstream_t   *up,
                                 const ngx_mcp_hash_t *key,
                                 ngx_mcp_lease_t      *lease);

typedef struct ngx_mcp_admission_s ngx_mcp_admission_t;

/* "refusal" is 0 if there is room. It may run at once. */
typedef void (*ngx_mcp_admitted_pt)(ngx_mcp_admission_t *admission,
                                    ngx_mcp_outcome_e    refusal);

/* The owner zeroes it and sets the first six fields. */
struct ngx_mcp_admission_s {
    ngx_mcp_route_t    *route;      /* gets the client's reservation */
    ngx_connection_t   *connection; /* to run posted requests on, or NULL */
    ngx_flag_t          opens;      /* the session is new to the zone */
    ngx_mcp_admitted_pt handler;    /* hears the result */
    void               *data;       /* for the handler */
    ngx_mcp_hash_t      client;     /* whose cap applies; empty for nobody's */

    ngx_mcp_query_t query; /* asks the store */
    ngx_event_t     timer; /* paces the wait for an eviction */
    ngx_array_t *servers;  /* where a victim is sought; NULL: with the client */
    ngx_uint_t   evictions;               /* begun so far */
    void (*step)(ngx_mcp_admission_t *a); /* how far the last one is */
    ngx_msec_t since;                     /* when it got there */
};

/* "moving" is the session that is to change its server, or NULL. */
void ngx_mcp_admit(ngx_mcp_admission_t           *admission,
                   const ngx_mcp_record_header_t *moving);

void ngx_mcp_admission_cancel(void *admission);

/* Gives back what a session that was not opened held. */
void ngx_mcp_reservation_free(ngx_mcp_upstream_t    *up,
                              ngx_mcp_reservation_t *reservation);

typedef struct ngx_mcp_update_s ngx_mcp_update_t;

/* NGX_OK if the record is to be written, NGX_DECLINED if not, or NGX_ERROR. */
typedef ngx_int_t (*ngx_mcp_edit_pt)(ngx_mcp_update_t *update,
                                     ngx_mcp_record_t *record);

/*
 * Changes one thing about a session: it reads the record, edits it, and writes
 * it if nobody else has meanwhile, or else tries again. It lives in its own
 * pool, and goes on when its request has gone.
 */
struct ngx_mcp_update_s {
    ngx_mcp_query_t  query;    /* holds the record */
    ngx_mcp_edit_pt  edit;     /* makes the change */
    ngx_mcp_record_t values;   /* for "edit"; strings are in query.pool */
    u_char           set;      /* flags to set, if the record is written */
    u_char           clear;    /* flags to clear */
    ngx_flag_t       strict;   /* it fails while Redis is down */
    ngx_flag_t       fresh;    /* a cached record could make "edit" decline */
    ngx_uint_t       attempts; /* so far */

    /* Hears query.result: OK if written, NONE if there was nothing to write. */
    void (*handler)(ngx_mcp_update_t *update);
    void *data; /* for the handler, which its owner may set to NULL */
};

/* NULL if memory is short. */
ngx_mcp_update_t *ngx_mcp_update_create(ngx_mcp_upstream_t   *up,
                                        const ngx_mcp_hash_t *key,
                                        ngx_mcp_edit_pt       edit);

/* Copies "values", runs the update and frees it. The handler may run now. */
void ngx_mcp_update_run(ngx_mcp_update_t *update);

/*
 * An edit that makes values.server and values.backend_id the session's next
 * generation, provided that it is still in values.header.generation.
 */
ngx_int_t ngx_mcp_edit_move(ngx_mcp_update_t *update, ngx_mcp_record_t *record);

void ngx_mcp_update_flags(ngx_mcp_upstream_t *up, const ngx_mcp_hash_t *key,
                          u_char set, u_char clear);

/* mcp_state_path. In the master, once a start or reload cannot be refused. */
ngx_int_t ngx_mcp_state_init(ngx_cycle_t *cycle);

/* In the master, after its workers have gone. */
void ngx_mcp_state_exit(ngx_cycle_t *cycle);

/* In a worker. The tick returns whether it has more to do at once. */
void       ngx_mcp_state_start(ngx_mcp_upstream_t *up);
ngx_flag_t ngx_mcp_state_tick(ngx_mcp_upstream_t *up);
void       ngx_mcp_state_stop(ngx_mcp_upstream_t *up);

#endif
