/* Runs the store's scripts, and keeps track of whether Redis answers. */

#ifndef NGX_MCP_STORE_SCRIPT_H
#define NGX_MCP_STORE_SCRIPT_H

#include "redis/redis.h"
#include "store/change_log.h"
#include "store/store.h"
#include "upstream/host.h"
#include "core/core.h"

typedef enum {
    NGX_MCP_SCRIPT_GET = 0,
    NGX_MCP_SCRIPT_PUT,
    NGX_MCP_SCRIPT_SYNC,
    NGX_MCP_SCRIPT_COMPARE,
    NGX_MCP_SCRIPT_BEAT,
    NGX_MCP_SCRIPT_LOCK,
    NGX_MCP_SCRIPT_CLIENT,
    NGX_MCP_SCRIPT_SLOTS,
    NGX_MCP_SCRIPT_EVICT,
    NGX_MCP_SCRIPT_EVICTING,
    NGX_MCP_SCRIPT_DELETES,
    NGX_MCP_SCRIPT_POSTPONE,
    NGX_MCP_SCRIPT_DRAIN,
    NGX_MCP_SCRIPT_LIST,
    NGX_MCP_SCRIPT_ENDINGS,
    NGX_MCP_SCRIPT_LABEL,
    NGX_MCP_SCRIPT_CHECK
} ngx_mcp_script_e;

typedef struct ngx_mcp_store_s ngx_mcp_store_t;
typedef struct ngx_mcp_op_s    ngx_mcp_op_t;

/*
 * Runs once. "reply" is NULL if Redis is not configured, is down or did not
 * answer; the handler then makes do with the zone.
 */
typedef void (*ngx_mcp_op_pt)(ngx_mcp_op_t *op, ngx_mcp_redis_reply_t *reply);

/*
 * One run of a script. Its owner sets the fields up to "pool", on its own
 * stack. The handler gets a copy, which outlives a query that is cancelled.
 */
struct ngx_mcp_op_s {
    ngx_mcp_upstream_t *up;      /* whose store */
    ngx_mcp_script_e    script;  /* the one that it runs */
    ngx_mcp_query_t    *query;   /* who waits, or NULL */
    ngx_mcp_op_pt       handler; /* reads the reply, or NULL */
    ngx_uint_t          least;   /* values that a sound reply has */
    ngx_mcp_record_t    record;  /* for the handler */
    ngx_mcp_hash_t      token;   /* for the handler */
    ngx_uint_t          arg;     /* for the handler */
    ngx_msec_t          sent;    /* for the handler */
    void               *data;    /* for the handler */
    ngx_pool_t         *pool;   /* holds the arguments; see ngx_mcp_op_pool() */
    ngx_array_t         args;   /* ngx_str_t */
    ngx_flag_t          failed; /* an argument could not be added */
    uint64_t            started; /* in microseconds */
};

/* One worker's side of the store. */
struct ngx_mcp_store_s {
    ngx_mcp_redis_t *redis; /* NULL: the zone is the whole store */

    ngx_mcp_hash_t edge;        /* names this host and configuration */
    ngx_uint_t     connects;    /* the client's count, as last seen */
    ngx_msec_t     beaten;      /* when this worker last said it is alive */
    ngx_flag_t     beating;     /* that is under way */
    ngx_flag_t     deletes_due; /* Redis has DELETEs to hand out */
    ngx_flag_t     closed;      /* the worker is exiting */
    ngx_msec_t     stopping;    /* when it was told to, or 0 */
    ngx_mcp_op_t   batch;       /* has "arg" records that are yet to be sent */
    ngx_event_t    flush;       /* sends them */
    ngx_mcp_buffer_t
        wanted; /* keys that Redis has asked for, until the next tick */
};

/* The start of an op that answers a query. */
#define ngx_mcp_op_for(q, id)                                                  \
    .up = (q)->up, .script = NGX_MCP_SCRIPT_##id, .query = (q)

/* Lasts as long as the op. NULL without Redis, or if memory is short. */
ngx_pool_t *ngx_mcp_op_pool(ngx_mcp_op_t *op);
void       *ngx_mcp_op_alloc(ngx_mcp_op_t *op, size_t size);

/*
 * Adds a copy of one argument for each letter of the format:
 *
 *     n    ngx_uint_t
 *     i    ngx_int_t
 *     L    uint64_t
 *     k    ngx_mcp_hash_t *, as hex
 *     s    char *
 *     V    ngx_str_t *
 *     S    ngx_str_t *, a server, with its host's tag
 *
 * NULL gives an empty argument.
 */
void ngx_mcp_op_add(ngx_mcp_op_t *op, const char *format, ...);

/* Adds the last arguments, and sends it. The handler may run at once. */
void ngx_mcp_op_run(ngx_mcp_op_t *op, const char *format, ...);

/* A reply's value as a number; 0 if it is none. */
uint64_t ngx_mcp_reply_number(ngx_mcp_redis_reply_t *reply, ngx_uint_t i);

/* Decodes a record from Redis; one that is unreadable is logged. */
ngx_int_t ngx_mcp_reply_record(ngx_mcp_op_t *op, const ngx_str_t *value,
                               ngx_mcp_record_t *record);

/* Adds to its query's items the records that follow a key and a number. */
void ngx_mcp_reply_items(ngx_mcp_op_t *op, ngx_mcp_redis_reply_t *reply,
                         ngx_uint_t first);

/* Adds a copy of a record to q->items. */
void ngx_mcp_query_add(ngx_mcp_query_t *q, const ngx_mcp_record_t *record,
                       ngx_uint_t number);

/* Gives a query its result, unless it is NULL. */
void ngx_mcp_query_done(ngx_mcp_query_t *q, ngx_mcp_result_e result);

/* The same, with a copy of a record; "q" may not be NULL. */
void ngx_mcp_query_answer(ngx_mcp_query_t *q, const ngx_mcp_record_t *record,
                          ngx_mcp_result_e result);

/* Caches a record that Redis had at this position of the change log. */
void ngx_mcp_store_learn(ngx_mcp_upstream_t *up, const ngx_mcp_record_t *record,
                         uint64_t position, ngx_flag_t unclaimed);

/* Caches the initialize body of a cached record, if that is missing. */
void ngx_mcp_store_cache_body(ngx_mcp_upstream_t   *up,
                              const ngx_mcp_hash_t *key);

/* Loads a session that is in use and not cached, which counts as a call. */
void ngx_mcp_store_cache(ngx_mcp_upstream_t *up, const ngx_mcp_hash_t *key);

/* Under the lock: an entry's last use, as Redis is to note it. */
int32_t ngx_mcp_entry_offset(ngx_mcp_upstream_t *up, ngx_mcp_entry_t *entry);

/* Whether Redis has said that it evicts keys. */
#define ngx_mcp_store_evicts(up)                                               \
    ((up)->zone->report.problems[NGX_MCP_PROBLEM_EVICTION][0] != '\0')

void ngx_mcp_sync_tick(ngx_mcp_upstream_t *up);

/* An edge that rests says that it no longer does, ahead of any other script. */
void ngx_mcp_sync_wake(ngx_mcp_upstream_t *up);

/* The zone's last worker takes it off the list of edges. */
void ngx_mcp_sync_quit(ngx_mcp_upstream_t *up);

/*
 * Under the lock: applies items of the change log, and notes the keys to
 * write back. Returns whether the next sync should follow at once.
 */
ngx_flag_t ngx_mcp_follow_log(ngx_mcp_upstream_t *up, ngx_str_t items);

/* Under the lock: keeps copies of the pending deletes that came with those. */
void ngx_mcp_follow_pending(ngx_mcp_op_t *op, ngx_str_t packed);

/* Under the lock: the session has ended in Redis. */
void ngx_mcp_follow_end(ngx_mcp_zone_t *zone, ngx_mcp_entry_t *entry,
                        ngx_mcp_reason_e reason);

void ngx_mcp_reconcile_tick(ngx_mcp_upstream_t *up);

void ngx_mcp_preload_tick(ngx_mcp_upstream_t *up);

/* Gives Redis what the zone has under this key, if anything. */
void ngx_mcp_write_back(ngx_mcp_upstream_t *up, const ngx_mcp_hash_t *key);

/* Under the lock: has a pending delete await its owner's next credentials. */
void ngx_mcp_refused_keep(ngx_mcp_upstream_t *up, ngx_mcp_entry_t *entry);

/* Frees locks that have run out. */
void ngx_mcp_lock_sweep(ngx_mcp_upstream_t *up);

/* Values of a reply for each record; the second is one of the enum's. */
#define NGX_MCP_PUT_VALUES 3

typedef enum {
    NGX_MCP_PUT_KEPT = 0,
    NGX_MCP_PUT_WRITTEN,
    NGX_MCP_PUT_OVER_BOUND
} ngx_mcp_put_status_e;

typedef enum {
    NGX_MCP_PUT_MERGE = 0, /* if it is the newer */
    NGX_MCP_PUT_SWAP,      /* only in place of its earlier revision */
    NGX_MCP_PUT_RESTORE,   /* a merge of what Redis has had before */
    NGX_MCP_PUT_STALE,     /* the same, once no edge has had a newer one */
    NGX_MCP_PUT_PENDING    /* a pending delete that Redis has had */
} ngx_mcp_put_mode_e;

typedef struct {
    const ngx_mcp_record_t *record;      /* what is written */
    ngx_mcp_put_mode_e      mode;        /* and how */
    int32_t                 offset;      /* its last use, relative to now */
    const ngx_str_t        *body;        /* its initialize body, or NULL */
    const ngx_mcp_hash_t   *reservation; /* the one that it takes up, or NULL */
} ngx_mcp_put_t;

/*
 * Merges a record that the zone holds. It is sent before any later script, and
 * before the worker waits for events again.
 */
void ngx_mcp_put_queue(ngx_mcp_upstream_t *up, const ngx_mcp_put_t *put);

/* Sends what is queued. */
void ngx_mcp_put_flush(ngx_mcp_upstream_t *up);

#endif
