/*
 * An upstream's shared memory. Old and new workers share it across a reload,
 * so nothing in it points outside it. Unless a function says otherwise, its
 * caller holds the zone's lock.
 */

#ifndef NGX_MCP_SHM_ZONE_H
#define NGX_MCP_SHM_ZONE_H

#include "core/conf.h"
#include "core/outcome.h"
#include "format/crypto.h"
#include "format/record.h"

#define NGX_MCP_NOTICES 1024
#define NGX_MCP_ENDINGS 50
#define NGX_MCP_LATENCY_BUCKETS 8
#define NGX_MCP_MAX_PROBLEM 400

/* The slab chunk of an entry whose backend id has up to 48 bytes. */
#define NGX_MCP_USUAL_ENTRY 256

/* The first byte of each hash, which keeps the kinds apart. */
#define NGX_MCP_HASH_SESSION 's'
#define NGX_MCP_HASH_TASK 't'
#define NGX_MCP_HASH_SHARED 'r'
#define NGX_MCP_HASH_OWNER 'o'
#define NGX_MCP_HASH_ADDRESS 'a'
#define NGX_MCP_HASH_BODY 'b'
#define NGX_MCP_HASH_ORIGIN 'g'
#define NGX_MCP_HASH_CREDENTIALS 'c'
#define NGX_MCP_HASH_REMEMBERED 'h'
#define NGX_MCP_HASH_EDGE 'e'
#define NGX_MCP_HASH_CALL 'i'
#define NGX_MCP_HASH_STATE 'q'
#define NGX_MCP_HASH_KEY 'k'
#define NGX_MCP_HASH_KEYS 'K'

#define ngx_mcp_outcome_of(reason)                                             \
    ((reason) ? NGX_MCP_SESSION_DELETED + (reason) -NGX_MCP_REASON_DELETED     \
              : NGX_MCP_SESSION_UNKNOWN)

#define ngx_mcp_session_key(key, id)                                           \
    ngx_mcp_hash(key, NGX_MCP_HASH_SESSION, id, NULL)

/* Workers' clocks differ by a few milliseconds, so this may be negative. */
#define ngx_mcp_since(then) ((ngx_msec_int_t) (ngx_current_msec - (then)))

typedef enum {
    NGX_MCP_NODE_ENTRY = 0,
    NGX_MCP_NODE_CLIENT,
    NGX_MCP_NODE_BLOB,
    NGX_MCP_NODE_LOCK
} ngx_mcp_node_e;

typedef enum {
    NGX_MCP_DRAIN_OFF = 0,
    NGX_MCP_DRAIN_ON = 1,  /* takes no new sessions */
    NGX_MCP_DRAIN_MOVE = 2 /* and its sessions move between calls */
} ngx_mcp_drain_e;

typedef enum {
    NGX_MCP_PROBLEM_VERSION = 0,
    NGX_MCP_PROBLEM_COMMANDS,
    NGX_MCP_PROBLEM_EVICTION,
    NGX_MCP_PROBLEMS
} ngx_mcp_problem_e;

/* Why a session stays on its server for good. */
typedef enum {
    NGX_MCP_LEFT_REFUSED = 0, /* the server refused the DELETE */
    NGX_MCP_LEFT_FAILED,      /* it failed each attempt */
    NGX_MCP_LEFT_UNLISTED,    /* no edge lists it any more */
    NGX_MCP_LEFT_CAUSES
} ngx_mcp_left_e;

typedef struct ngx_mcp_node_s ngx_mcp_node_t;

/* The head of everything that is found by its key. */
struct ngx_mcp_node_s {
    ngx_mcp_node_t *next; /* in the same bucket */
    ngx_mcp_hash_t  key;  /* unique within a type */
    uint32_t        size; /* bytes allocated */
    uint32_t        type; /* ngx_mcp_node_e */
};

typedef struct {
    ngx_mcp_node_t node;   /* keyed by the client's hash */
    ngx_queue_t    leases; /* its streams and reservations, oldest first */
    size_t         bytes;  /* what its entries and blobs take up */
    ngx_mcp_hash_t
             offered;    /* the headers that its refused DELETEs have all had */
    uint32_t refs;       /* entries, blobs and leases that point here */
    uint32_t body_bytes; /* stored bodies that it was first to send */
    uint32_t counts[NGX_MCP_RECORD_STATES]; /* its entries, by state */
} ngx_mcp_client_t;

/* What Redis has of a server, from the other edges. */
typedef struct {
    ngx_uint_t pending; /* deletes that Redis holds for it */
    ngx_uint_t keys;    /* of mcp_key, on all edges */
    ngx_uint_t calls;   /* in flight on other edges */
    ngx_flag_t open;    /* one of those may still give it new work */
    ngx_flag_t shared;  /* every running edge lists it, this one too */
} ngx_mcp_surveyed_t;

#define NGX_MCP_VERDICTS 6

typedef struct {
    uint32_t revision; /* as in protocol/revision.h; 0 if this is free */
    uint32_t refused;  /* when it was, in seconds; 0 if it is served */
} ngx_mcp_verdict_t;

/* What a server has shown of revisions, until it may have been replaced. */
typedef struct {
    ngx_mcp_verdict_t verdicts[NGX_MCP_VERDICTS]; /* in no order */
    ngx_mcp_verdict_t doubt;   /* its last refusal, confirmed or not */
    ngx_flag_t        stalled; /* its last failure kept a request waiting */
} ngx_mcp_revisions_t;

#define ngx_mcp_forget_revisions(health)                                       \
    ngx_memzero(&(health)->revisions, sizeof(ngx_mcp_revisions_t))

/* Workers read and write single fields without the lock. */
typedef struct {
    ngx_msec_t heard;           /* when it last sent something for a client */
    ngx_msec_t heard_elsewhere; /* when another edge last said that of it */
    time_t     answered; /* when it last answered anything, a probe too; or 0 */
    ngx_msec_t failed; /* when it last failed, or 0 if it has answered since */
    ngx_flag_t refusing;  /* and it has accepted no connection since */
    ngx_msec_t dialed;    /* when a worker last tried to connect, to see */
    ngx_flag_t unhealthy; /* by mcp_health_check */
    ngx_flag_t erring;    /* it answered the last probe, and not well */
    ngx_uint_t streak;    /* probes in a row that said otherwise */
    ngx_msec_t probed;    /* when the last probe ended, or 0 to have one now */
    ngx_msec_t probing;   /* until when one worker has the probe to itself */
    ngx_msec_t
        claimed; /* until when no DELETE or probe may go before clients */

    ngx_mcp_revisions_t revisions; /* see above */
} ngx_mcp_health_t;

/* Where a client was lately served, for the probes of mcp_health_check. */
typedef struct {
    ngx_flag_t fresh;    /* it has been noted since the last probe began */
    uint32_t   location; /* that location's id */
    ngx_flag_t located;  /* "uri" still begins with the location */
    size_t     len;      /* of "uri"; 0 if none is known */
    u_char     uri[256]; /* after rewrites */
} ngx_mcp_probed_t;

typedef struct {
    ngx_rbtree_node_t node;   /* in zone->names; with "name", ngx_str_node_t */
    ngx_str_t         name;   /* its address; the bytes follow */
    ngx_queue_t       queue;  /* in zone->servers */
    ngx_queue_t       leases; /* workers' stream slots, and reservations */
    ngx_uint_t        refs;   /* entries and leases that point here */
    ngx_uint_t        sessions;     /* live sessions in this zone */
    ngx_uint_t        reserved;     /* sessions that are being opened */
    ngx_uint_t        elsewhere;    /* live sessions that only Redis knows */
    ngx_uint_t        sample;       /* the last reading of that number */
    ngx_uint_t        surveyed;     /* "sessions" when Redis was last asked */
    ngx_uint_t   streams_elsewhere; /* slots that other edges held lately */
    ngx_uint_t   drain;             /* ngx_mcp_drain_e */
    ngx_msec_t   marked;            /* when "drain" last changed */
    ngx_flag_t   listed;            /* another live edge has this server */
    ngx_flag_t   answered;          /* the latest survey named it */
    ngx_atomic_t departed;          /* it has left DNS, and has not come back */
    ngx_uint_t   pending;           /* deletes that this zone holds for it */
    ngx_uint_t   keys;              /* of mcp_key, in this zone */
    ngx_uint_t   lines; /* workers that have a request in its line */
    ngx_msec_t   cycle; /* the newest configuration that lists it as up */
    ngx_mcp_surveyed_t survey; /* what that said of it */
    ngx_mcp_health_t   health; /* how it has answered this edge */
} ngx_mcp_server_t;

typedef struct {
    ngx_mcp_hash_t   key;  /* the session */
    time_t           time; /* when it was, or else when this edge heard of it */
    ngx_mcp_record_e state;  /* dormant or ended */
    ngx_mcp_reason_e reason; /* why */
} ngx_mcp_ending_t;

typedef struct {
    ngx_mcp_ending_t ring[NGX_MCP_ENDINGS]; /* the latest */
    ngx_uint_t       count;                 /* how many were ever put in */
} ngx_mcp_endings_t;

/* How this edge stands with Redis. */
typedef struct {
    ngx_flag_t down;       /* the last word from Redis was a failure */
    ngx_flag_t behind;     /* a write may have been lost since the last sync */
    ngx_flag_t survey;     /* the next sync is to ask about the servers */
    ngx_flag_t scanning;   /* the cache is being compared with Redis */
    ngx_uint_t scan;       /* the next bucket to compare */
    ngx_msec_t scan_turn;  /* until when one worker has the scan to itself */
    ngx_msec_t sync_turn;  /* until when one worker has the sync to itself */
    ngx_msec_t next_sync;  /* when the next sync is due */
    ngx_msec_t surveyed;   /* when the last survey that succeeded was sent */
    uint64_t   data_set;   /* tells one data set of Redis from the next */
    uint64_t   epoch;      /* since when Redis has lost no write */
    uint64_t   cursor;     /* the last entry of the change log applied */
    ngx_uint_t losses;     /* grows whenever Redis may have lost data */
    ngx_uint_t live;       /* live sessions on all edges */
    ngx_uint_t dormant;    /* dormant sessions on all edges */
    ngx_uint_t pending;    /* backend sessions that await their DELETE */
    ngx_uint_t edges;      /* edges heard from lately */
    ngx_flag_t resting;    /* it has no session, and syncs rarely */
    ngx_msec_t woken;      /* when it last had something to ask */
    ngx_msec_t scanned;    /* when the last scan ended */
    uint64_t   preloading; /* the cursor of a preload under way, or 0 */
    ngx_msec_t preloaded;  /* when the last one ended, or 0 */
    uint64_t   time;       /* the store's, which does not step */
    ngx_msec_t timed;      /* when that was */
    int64_t    skew;       /* how far Redis's own clock is ahead of it */
} ngx_mcp_sync_state_t;

/* What this edge tells its operator about Redis. */
typedef struct {
    ngx_flag_t down;    /* it has said that, and not the opposite since */
    ngx_msec_t refused; /* when Redis last answered a script with an error */
    ngx_flag_t out_of_memory; /* that was the error */
    ngx_msec_t resumed;       /* when scripts began to run again */
    ngx_msec_t probation;  /* how long they must, before it is said to be up */
    ngx_flag_t checked;    /* since the last connection or error */
    ngx_msec_t checking;   /* when a check was last sent */
    ngx_msec_t polled;     /* when the policy was last asked for */
    ngx_flag_t has_policy; /* INFO is allowed */
    ngx_uint_t dropped;    /* stats.dropped, as last logged */
    ngx_msec_t logged;     /* when that was */
    u_char problems[NGX_MCP_PROBLEMS][NGX_MCP_MAX_PROBLEM]; /* each may be "" */
} ngx_mcp_report_t;

/* Counted on this edge, without the lock. */
typedef struct {
    ngx_atomic_t outcomes[NGX_MCP_OUTCOME_COUNT]; /* finished requests */
    ngx_atomic_t endings[NGX_MCP_REASONS];        /* heard of, by reason */
    ngx_atomic_t recoveries;        /* replays that gave a session */
    ngx_atomic_t failed_recoveries; /* replays that did not */
    ngx_atomic_t deletes;           /* DELETEs that a backend answered */
    ngx_atomic_t failed_deletes;    /* attempts that failed or were refused */
    ngx_atomic_t left[NGX_MCP_LEFT_CAUSES]; /* DELETEs given up */
    ngx_atomic_t queued;     /* requests that have waited in the queue */
    ngx_atomic_t queue_time; /* how long, in milliseconds */
    ngx_atomic_t dropped;    /* records that neither Redis nor the zone kept */
    ngx_atomic_t store_errors; /* Redis scripts that failed */
    ngx_atomic_t latency_sum;  /* of Redis scripts, in microseconds */
    ngx_atomic_t latency[NGX_MCP_LATENCY_BUCKETS + 1]; /* not cumulative */
} ngx_mcp_stats_t;

typedef struct ngx_mcp_zone_s {
    ngx_slab_pool_t *slab;     /* the allocator, and the lock */
    size_t           used;     /* bytes allocated, as the slab rounds them */
    size_t           capacity; /* where eviction begins */
    size_t     pending;      /* of "used", the part that pending deletes hold */
    size_t     allowance;    /* a client with more is the first to lose */
    ngx_uint_t heavy;        /* how many clients have more */
    ngx_uint_t evict_cursor; /* the next bucket to search for their things */
    ngx_mcp_node_t **buckets; /* the one hash table */
    ngx_uint_t       bits;    /* log2 of the number of buckets */
    uint64_t         seed;    /* keeps clients from choosing a bucket */

    ngx_queue_t  entries[NGX_MCP_RECORD_STATES]; /* least recently used first */
    ngx_uint_t   counts[NGX_MCP_RECORD_STATES];  /* their lengths */
    ngx_queue_t  bodies;                         /* blobs that may be evicted */
    ngx_queue_t  sealed[2]; /* sessions with headers; of heavy clients in [1] */
    ngx_queue_t  servers;   /* ngx_mcp_server_t */
    ngx_queue_t  holders;   /* ngx_mcp_holder_t */
    ngx_msec_t   swept;     /* when those were last searched for the dead */
    ngx_queue_t  locks;     /* recoveries under way */
    ngx_uint_t   waiting;   /* requests in the queue of mcp_queue */
    ngx_uint_t   lines;   /* workers that have one in the line for any server */
    ngx_atomic_t tickets; /* places in those lines ever given out */
    ngx_msec_t cycle; /* the newest configuration that has listed its servers */

    ngx_rbtree_t      names;    /* the servers, by name */
    ngx_rbtree_node_t nameless; /* that tree's sentinel */

    ngx_mcp_probed_t probed;       /* see above */
    ngx_uint_t       probes;       /* begun lately, by all workers */
    ngx_msec_t       probes_since; /* when that count began */

    uint32_t refused; /* the latest time among the verdicts of servers */

    uint32_t   refs_ids;      /* numbers each counting of an entry's users */
    uint32_t   first_refs_id; /* earlier counts may include a dead worker's */
    ngx_msec_t refs_reset;    /* when that was last moved */

    ngx_mcp_hash_t *touches;     /* ring: sessions whose use Redis must hear */
    ngx_uint_t      touches_len; /* its size */
    ngx_uint_t      touched;     /* keys ever put in */
    ngx_uint_t      reported;    /* keys ever taken out */

    ngx_mcp_hash_t notices[NGX_MCP_NOTICES]; /* ring: keys that changed */
    ngx_atomic_t   slots_asked; /* streams that have ever asked for a slot */
    ngx_atomic_t   noticed;     /* keys ever put in */

    ngx_mcp_endings_t ended;   /* sessions that have ended */
    ngx_mcp_endings_t dormant; /* apart, since a drain brings them in bulk */

    uint32_t token_key[NGX_MCP_MAX_FINGERPRINTED / 4]; /* random */

    u_char     secret[NGX_MCP_MIN_SECRET]; /* without mcp_secret_file */
    ngx_msec_t created;                    /* when its data began */
    ngx_mcp_sync_state_t sync;             /* see above */
    ngx_mcp_report_t     report;           /* see above */
    uint32_t instance;     /* random; tells it from the zone that it replaces */
    ngx_mcp_stats_t stats; /* see above */
} ngx_mcp_zone_t;

#define ngx_mcp_zone_lock(zone) ngx_shmtx_lock(&(zone)->slab->mutex)
#define ngx_mcp_zone_unlock(zone) ngx_shmtx_unlock(&(zone)->slab->mutex)

/*
 * Sets the zone up, or takes it over at a reload, and derives the keys. It must
 * not take the lock: it runs in the master, which alone can free the lock of a
 * worker that has died.
 */
ngx_int_t ngx_mcp_zone_init(ngx_shm_zone_t *shm, void *previous);

/* What an allocation of this size takes up. */
size_t ngx_mcp_slab_size(size_t size);

/* Zeroed. Never evicts anything, so pointers into the zone stay valid. */
void *ngx_mcp_zone_alloc(ngx_mcp_zone_t *zone, size_t size);
void  ngx_mcp_zone_free(ngx_mcp_zone_t *zone, void *p, size_t size);

void *ngx_mcp_node_find(ngx_mcp_zone_t *zone, ngx_mcp_node_e type,
                        const ngx_mcp_hash_t *key);
void *ngx_mcp_node_create(ngx_mcp_zone_t *zone, ngx_mcp_node_e type,
                          const ngx_mcp_hash_t *key, size_t size);
void  ngx_mcp_node_rekey(ngx_mcp_zone_t *zone, ngx_mcp_node_t *node,
                         const ngx_mcp_hash_t *key);
void  ngx_mcp_node_delete(ngx_mcp_zone_t *zone, ngx_mcp_node_t *node);

/* Finds or makes a client, and takes a reference to it. */
ngx_mcp_client_t *ngx_mcp_client_get(ngx_mcp_zone_t       *zone,
                                     const ngx_mcp_hash_t *key);
void ngx_mcp_client_put(ngx_mcp_zone_t *zone, ngx_mcp_client_t *client);

/* Adds an allocation to a client's bytes (1), or removes it (-1). */
void ngx_mcp_client_charge(ngx_mcp_zone_t *zone, ngx_mcp_client_t *client,
                           size_t size, ngx_int_t step);

#define ngx_mcp_client_heavy(zone, client)                                     \
    ((client) && (client)->bytes > (zone)->allowance)

/* Whether what is left of the zone's reserve is kept from this client. */
ngx_flag_t ngx_mcp_client_barred(ngx_mcp_zone_t       *zone,
                                 const ngx_mcp_hash_t *key);

ngx_mcp_server_t *ngx_mcp_server_find(ngx_mcp_zone_t  *zone,
                                      const ngx_str_t *name);

/* Finds or makes a server. One that nothing refers to is swept away later. */
ngx_mcp_server_t *ngx_mcp_server_get(ngx_mcp_zone_t  *zone,
                                     const ngx_str_t *name);
void              ngx_mcp_server_sweep(ngx_mcp_zone_t *zone);

void ngx_mcp_server_mark(ngx_mcp_server_t *server, ngx_uint_t drain);

/* Wakes whoever watches this key, in every worker. */
void ngx_mcp_zone_notify(ngx_mcp_zone_t *zone, const ngx_mcp_hash_t *key);

void ngx_mcp_zone_note_ending(ngx_mcp_zone_t *zone, ngx_mcp_ending_t ending);

#endif
