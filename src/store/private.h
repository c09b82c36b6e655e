/* What the store's files share with each other, and with nobody else. */

#ifndef NGX_MCP_STORE_PRIVATE_H
#define NGX_MCP_STORE_PRIVATE_H

#include "redis/redis.h"
#include "store/change_log.h"
#include "store/store.h"
#include "upstream/host.h"

/* The files of lua/ that run behind common.lua. */
#define NGX_MCP_SCRIPTS(X)                                                     \
    X(GET)                                                                     \
    X(PUT)                                                                     \
    X(SYNC)                                                                    \
    X(COMPARE)                                                                 \
    X(BEAT)                                                                    \
    X(LOCK)                                                                    \
    X(CLIENT)                                                                  \
    X(SLOTS)                                                                   \
    X(EVICT)                                                                   \
    X(EVICTING)                                                                \
    X(DELETES)                                                                 \
    X(POSTPONE)                                                                \
    X(DRAIN)                                                                   \
    X(RELEASE)                                                                 \
    X(LIST)                                                                    \
    X(ENDINGS)                                                                 \
    X(LABEL)                                                                   \
    X(NOTICE)

#define NGX_MCP_SCRIPT_ENUM(id) NGX_MCP_SCRIPT_##id,

typedef enum {
    NGX_MCP_SCRIPT_CHECK = 0,
    NGX_MCP_SCRIPTS(NGX_MCP_SCRIPT_ENUM)
} ngx_mcp_script_e;

typedef struct ngx_mcp_store_s ngx_mcp_store_t;
typedef struct ngx_mcp_op_s    ngx_mcp_op_t;

/*
 * Runs once. "reply" is NULL if Redis is not configured, is down or did not
 * answer; the handler then makes do with the zone. The op's query, if it has
 * one, gets the result.
 */
typedef ngx_mcp_result_e (*ngx_mcp_op_pt)(ngx_mcp_op_t          *op,
                                          ngx_mcp_redis_reply_t *reply);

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

#define NGX_MCP_NEWEST_KEYS 16

/* What the newest configuration has. The master writes it, without a lock. */
typedef struct {
    ngx_atomic_t      store; /* names where it keeps sessions; 0 for nowhere */
    ngx_atomic_t      side;  /* the ring that is not being written */
    ngx_mcp_keyring_t rings[2];                     /* of its secrets */
    ngx_mcp_key_t     keys[2][NGX_MCP_NEWEST_KEYS]; /* with only their ids */
} ngx_mcp_newest_t;

/* One worker's side of the store. */
struct ngx_mcp_store_s {
    ngx_mcp_redis_t *redis; /* NULL: the zone is the whole store */

    ngx_mcp_hash_t    edge;        /* names this host and configuration */
    uint32_t          name;        /* of the place where it keeps sessions */
    ngx_mcp_newest_t *newest;      /* shared by the zone's processes */
    ngx_uint_t        connects;    /* the client's count, as last seen */
    ngx_msec_t        beaten;      /* when this worker last said it is alive */
    ngx_flag_t        beating;     /* that is under way */
    ngx_flag_t        deletes_due; /* Redis has DELETEs to hand out */
    ngx_flag_t        inherits;    /* it awaits an earlier zone's records */
    ngx_flag_t        closed;      /* the worker is exiting */
    ngx_msec_t        stopping;    /* when it was told to, or 0 */
    ngx_mcp_op_t      batch;  /* has "arg" records that are yet to be sent */
    ngx_event_t       flush;  /* sends them */
    ngx_mcp_buffer_t  wanted; /* keys that Redis has just asked for */
    ngx_queue_t       wait_queues; /* for each server that has streams */
};

/* The start of an op that answers a query. */
#define ngx_mcp_op_for(q, id)                                                  \
    .up = (q)->up, .script = NGX_MCP_SCRIPT_##id, .query = (q)

/* Lasts as long as the op. NULL without Redis, or if memory is short. */
ngx_pool_t *ngx_mcp_op_pool(ngx_mcp_op_t *op);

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

/* Reads the key with which one of the script's own arguments begins. */
void ngx_mcp_op_key(ngx_mcp_op_t *op, ngx_uint_t i, ngx_mcp_hash_t *key);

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

/* Copies a record into q->record. Returns "result", or ERROR. */
ngx_mcp_result_e ngx_mcp_query_keep(ngx_mcp_query_t        *q,
                                    const ngx_mcp_record_t *record,
                                    ngx_mcp_result_e        result);

/* Under the lock: caches a record that Redis had at this place in the log. */
void ngx_mcp_store_learn(ngx_mcp_upstream_t *up, const ngx_mcp_record_t *record,
                         uint64_t position, ngx_flag_t unclaimed);

/* Reads a record into the zone, with NGX_MCP_LOAD_* flags. "q" may be NULL. */
void ngx_mcp_store_fetch(ngx_mcp_upstream_t *up, ngx_mcp_query_t *q,
                         const ngx_mcp_hash_t *key, ngx_uint_t flags);

/* Whether an entry, which may be NULL, is without the bytes of its body. */
#define ngx_mcp_lacks_body(entry)                                              \
    ((entry) == NULL || ((entry)->body && (entry)->body->bytes.len == 0))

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

typedef struct {
    const ngx_mcp_record_t *record;      /* what is written */
    const char             *mode;        /* and how; see put.lua */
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

/* Reserves a session within a client's cap: OK or FULL. Sets "*lease". */
void ngx_mcp_store_reserve(ngx_mcp_query_t *q, const ngx_mcp_hash_t *client,
                           ngx_mcp_lease_t **lease);

/*
 * Begins to evict the longest-idle session of a client or, with NULL, of any of
 * "servers" (ngx_str_t): OK with q->record.key, or NONE. q->cursor starts at 0.
 * CONFLICT if the search has more to do, and the same query is to be run again.
 */
void ngx_mcp_store_evict(ngx_mcp_query_t *q, const ngx_mcp_hash_t *client,
                         ngx_array_t *servers);

/* CONFLICT while the eviction of q->record.key is under way, then OK. */
void ngx_mcp_store_evicting(ngx_mcp_query_t *q);

/* Puts off the DELETE of a generation on which a call still runs. */
void ngx_mcp_store_postpone(ngx_mcp_upstream_t *up, const ngx_mcp_hash_t *key,
                            uint32_t generation);

/* Under the lock: writes a record, evicting other things to make room. */
ngx_mcp_entry_t *ngx_mcp_cache_write(ngx_mcp_upstream_t     *up,
                                     const ngx_mcp_record_t *record,
                                     ngx_flag_t              abandon);

/* Under the lock: queues an entry's use for Redis, if the ring has room. */
ngx_flag_t ngx_mcp_cache_report(ngx_mcp_zone_t *zone, ngx_mcp_entry_t *entry);

/* A script has failed; with "refused", Redis has answered it with an error. */
void ngx_mcp_report_down(ngx_mcp_upstream_t *up, const ngx_str_t *why,
                         ngx_flag_t refused);

/* A sync has succeeded, perhaps the first; with "full", memory is short. */
void ngx_mcp_report_up(ngx_mcp_upstream_t *up, ngx_flag_t first,
                       ngx_flag_t full);

/* It is empty where Redis would not tell. */
void ngx_mcp_report_policy(ngx_mcp_upstream_t *up, const ngx_str_t *policy);

/* The handler of check.lua. */
ngx_mcp_result_e ngx_mcp_report_check(ngx_mcp_op_t          *op,
                                      ngx_mcp_redis_reply_t *reply);

/* Logs how many records were dropped lately. */
void ngx_mcp_report_dropped(ngx_mcp_upstream_t *up);

/* Has room for any file's name, with a namespace of 128 characters. */
#define NGX_MCP_FILE_NAME 200

typedef struct {
    ngx_str_t  path; /* ends in a zero byte */
    ngx_log_t *log;  /* the cycle's */
    ngx_fd_t   fd;   /* open only while a configuration is being applied */
    ngx_fd_t   lock; /* keeps other instances from this one's names */
    u_char     instance[32]; /* begins the name of each file */
    ngx_flag_t needed;       /* some upstream has no Redis */
    ngx_flag_t warned;       /* it has been said to be of no use */
} ngx_mcp_directory_t;

/*
 * Opens it, and finds this instance's names. "old" is that of the configuration
 * before, or NULL. Without "create", a missing directory is no fault.
 */
ngx_int_t ngx_mcp_directory_open(ngx_mcp_directory_t *dir, ngx_cycle_t *cycle,
                                 ngx_mcp_directory_t *old, ngx_flag_t create);

/* Opens a regular file for reading and writing. */
ngx_fd_t ngx_mcp_directory_file(ngx_mcp_directory_t *dir, const u_char *name,
                                int flags);

/* Says, once, that sessions will not be kept. */
void ngx_mcp_directory_warn(ngx_mcp_directory_t *dir, ngx_err_t err,
                            const char *why);

void ngx_mcp_directory_set_aside(ngx_mcp_directory_t *dir, const u_char *name);

/* Stores the zone's secret or, with "take", replaces it by the stored one. */
void ngx_mcp_directory_secret(ngx_mcp_directory_t *dir, ngx_mcp_upstream_t *up,
                              ngx_flag_t take);

/* Closes "*fd", if it is open. */
void ngx_mcp_file_close(ngx_fd_t *fd);

/* Whether "fd" is open, and its file has not been deleted. */
ngx_flag_t ngx_mcp_file_exists(ngx_fd_t fd);

/* The reading of one file. Starts zeroed. */
typedef struct {
    off_t            offset;  /* of the next read */
    ngx_mcp_buffer_t buffer;  /* the start of an item that is not all read */
    ngx_mcp_hash_t   last;    /* the record that was queued last */
    uint64_t         rival;   /* when the other records' zone was made, or 0 */
    ngx_flag_t       running; /* the file's zone still has workers */
    ngx_flag_t
        partial; /* another zone, still running, may have used them since */
    uint64_t  *newest;   /* when the newest zone with a file was made */
    uint64_t   written;  /* when the file was written */
    uint64_t   made;     /* when its zone was made */
    uint64_t   complete; /* since when it lacks no record, or 0 */
    ngx_uint_t taken;    /* records and bodies that the zone took */
    ngx_uint_t dropped;  /* those that it had no room for */
} ngx_mcp_load_file_t;

/* Writes the whole zone, and takes no lock. Returns 0, or why it could not. */
ngx_err_t ngx_mcp_dump_all(ngx_mcp_upstream_t *up, ngx_fd_t fd, uint64_t made,
                           uint64_t complete);

/*
 * Writes what no id can bring back, which is the drain marks and the shared
 * sessions, unless "*digest" shows that the file has them.
 */
ngx_err_t ngx_mcp_dump_servers(ngx_mcp_upstream_t *up, ngx_fd_t fd,
                               uint64_t made, ngx_mcp_hash_t *digest);

/*
 * Merges the next part of a file: NGX_AGAIN, NGX_OK at its end, or NGX_DECLINED
 * where it is damaged or cannot be read.
 */
ngx_int_t ngx_mcp_dump_load(ngx_mcp_upstream_t *up, ngx_fd_t fd,
                            ngx_mcp_load_file_t *load);

#endif
