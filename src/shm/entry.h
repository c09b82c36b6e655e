/* Records as the zone holds them. The caller holds the zone's lock. */

#ifndef NGX_MCP_SHM_ENTRY_H
#define NGX_MCP_SHM_ENTRY_H

#include "shm/zone.h"

/* For each client, on one edge or in Redis. */
#define NGX_MCP_MAX_DORMANT 10000
#define NGX_MCP_MAX_TASKS 10000

/* Bytes that many sessions have in common: an origin or an initialize body. */
typedef struct {
    ngx_mcp_node_t    node;    /* keyed by a hash of the bytes */
    ngx_uint_t        refs;    /* entries that point here */
    ngx_uint_t        pending; /* of those, the pending deletes */
    ngx_uint_t        others;  /* and those that are not */
    ngx_str_t         bytes;   /* empty once a body has been evicted */
    ngx_queue_t       queue;   /* in zone->bodies, while a body has bytes */
    ngx_mcp_client_t *payer;   /* whose allowance it counts against */
} ngx_mcp_blob_t;

/* Must fit NGX_MCP_USUAL_ENTRY. */
typedef struct {
    ngx_mcp_node_t    node;   /* keyed by the record's key */
    ngx_queue_t       queue;  /* in zone->entries[state] */
    ngx_mcp_server_t *server; /* where it is */
    ngx_mcp_client_t *client; /* NULL for a tombstone */
    ngx_mcp_blob_t   *origin; /* or NULL */
    ngx_mcp_blob_t   *body;   /* or NULL */
    union {
        ngx_msec_t active; /* its last use here; a stream's may lie ahead */
        ngx_msec_t due;    /* of a pending delete */
    };
    uint64_t                token;  /* see ngx_mcp_use_t */
    ngx_mcp_record_header_t header; /* as in the record */
    uint32_t covered;        /* low bits: use until then is known to Redis */
    uint32_t refs_id;        /* names this counting of "users" and "calls" */
    uint16_t users;          /* requests that keep it from being idle */
    uint16_t calls;          /* of those, the ones that are not streams */
    uint16_t renewed;        /* low bits of the hour its key was renewed */
    uint16_t backend_id_len; /* the first string in "tail" */
    unsigned sealed_len:20;  /* the second; "restore" is the rest */
    unsigned stale:1;        /* Redis has a newer revision */
    unsigned claimed:1;      /* the reaper is after it */
    unsigned queued:1;       /* in the ring of touches */
    unsigned used:1;         /* "active" is a use, not its loading */
    unsigned diverged:1;     /* it was changed while Redis was down */
    unsigned watched:1;      /* a stream may count on a notice of its loss */
    unsigned unwritten:1;    /* Redis has yet to have it */
    _Alignas(void *) u_char tail[]; /* its link if any, and its own strings */
} ngx_mcp_entry_t;

#define ngx_mcp_entry_find(zone, key)                                          \
    ((ngx_mcp_entry_t *) ngx_mcp_node_find(zone, NGX_MCP_NODE_ENTRY, key))

#define ngx_mcp_entry_of(q) ngx_queue_data(q, ngx_mcp_entry_t, queue)

/* An entry whose headers may be shed has a link in zone->sealed. */
#define ngx_mcp_link_size(header, sealed_len)                                  \
    ((sealed_len) && !(header)->shed ? sizeof(ngx_queue_t) : 0)

#define ngx_mcp_entry_size(record)                                             \
    (offsetof(ngx_mcp_entry_t, tail)                                           \
     + ngx_mcp_link_size(&(record)->header, (record)->sealed.len)              \
     + (record)->backend_id.len + (record)->sealed.len                         \
     + (record)->restore.len)

/* Whether it is a session whose remembered headers the zone has dropped. */
#define ngx_mcp_record_is_shed(header)                                         \
    ((header)->state <= NGX_MCP_RECORD_DORMANT && (header)->shed)

#define ngx_mcp_hour() ((uint16_t) (ngx_time() / 3600))

/* Whether it is a pin that has outlived its own lifetime. */
#define ngx_mcp_entry_lapsed(entry)                                            \
    ((entry)->header.state == NGX_MCP_RECORD_PIN                               \
     && ngx_mcp_since((entry)->active) > (ngx_msec_int_t) (entry)->header.ttl)

/* The first entry from this node of a bucket on, or NULL. */
ngx_mcp_entry_t *ngx_mcp_entry_from(ngx_mcp_node_t *node);

/* Goes through one bucket. Its number is taken modulo the table's size. */
#define ngx_mcp_each_entry(entry, zone, bucket)                                \
    for ((entry) = ngx_mcp_entry_from(                                         \
             (zone)->buckets[(bucket) % ((size_t) 1 << (zone)->bits)]);        \
         (entry); (entry) = ngx_mcp_entry_from((entry)->node.next))

/* Finds an entry that is about to be replaced; one that has lapsed is freed. */
ngx_mcp_entry_t *ngx_mcp_entry_find_valid(ngx_mcp_zone_t       *zone,
                                          const ngx_mcp_hash_t *key);

/* The strings point into the zone. */
void ngx_mcp_entry_view(ngx_mcp_entry_t *entry, ngx_mcp_record_t *record);

/*
 * Writes a record, which may be a view of the entry that it replaces. The old
 * entry is freed or, with "abandon", becomes a pending delete. NULL, with
 * nothing changed, if the zone is full.
 */
ngx_mcp_entry_t *ngx_mcp_entry_write(ngx_mcp_zone_t         *zone,
                                     const ngx_mcp_record_t *record,
                                     ngx_flag_t              abandon);

/* Keeps the bytes of an entry's body, if the zone has room for them. */
void ngx_mcp_entry_fill_body(ngx_mcp_zone_t *zone, ngx_mcp_entry_t *entry,
                             const ngx_str_t *body);
void ngx_mcp_blob_empty(ngx_mcp_zone_t *zone, ngx_mcp_blob_t *blob);

/* Makes an entry its generation's pending delete, due after "delay". */
void ngx_mcp_entry_abandon(ngx_mcp_zone_t *zone, ngx_mcp_entry_t *entry,
                           ngx_msec_t delay);

void ngx_mcp_entry_delete(ngx_mcp_zone_t *zone, ngx_mcp_entry_t *entry);

/* Frees an entry of the cache, whose record lives on in Redis. */
void ngx_mcp_entry_forget(ngx_mcp_zone_t *zone, ngx_mcp_entry_t *entry);

void ngx_mcp_entry_set_stale(ngx_mcp_zone_t *zone, ngx_mcp_entry_t *entry);

/* Whether a request is using it; with "calls_only", other than a stream. */
ngx_flag_t ngx_mcp_entry_busy(ngx_mcp_zone_t *zone, ngx_mcp_entry_t *entry,
                              ngx_flag_t calls_only);

/* Starts a new reference count if the present one may count a dead worker's
 * requests. */
void ngx_mcp_entry_recount(ngx_mcp_zone_t *zone, ngx_mcp_entry_t *entry);

/* How long a tombstone is kept. */
#define NGX_MCP_TOMBSTONE_TIME ((ngx_msec_t) 3600 * 1000)

/* Every record expires, so "mcp_idle_timeout off" stands for this. */
#define NGX_MCP_LONGEST_IDLE ((ngx_msec_t) 30 * 24 * 3600 * 1000)

#define ngx_mcp_idle_timeout(up)                                               \
    ((up)->conf->idle_timeout ? (up)->conf->idle_timeout : NGX_MCP_LONGEST_IDLE)

#define ngx_mcp_zone_is_full(zone)                                             \
    ((zone)->used - (zone)->pending >= (zone)->capacity)

/* Use that Redis is told of in advance, so that it hears of little. */
#define ngx_mcp_touch_slack(up)                                                \
    ((up)->conf->evict ? 0 : (ngx_msec_int_t) (ngx_mcp_idle_timeout(up) / 20))

/*
 * Without Redis: frees a live session on its backend, and leaves it dormant if
 * it can be revived, or else ended.
 */
void ngx_mcp_retire(ngx_mcp_upstream_t *up, ngx_mcp_entry_t *entry,
                    ngx_mcp_reason_e reason);

/* The same for one that is to move, if it is live, revivable and has no call.
 */
ngx_flag_t ngx_mcp_retire_drained(ngx_mcp_upstream_t *up,
                                  ngx_mcp_entry_t    *entry);

/*
 * Evicts what matters least until the zone is within its capacity, and at least
 * "least" things. NGX_DECLINED if all that may be evicted for this client is in
 * use, or too many DELETEs are pending.
 */
ngx_int_t ngx_mcp_zone_evict(ngx_mcp_upstream_t *up, ngx_uint_t least,
                             const ngx_mcp_hash_t *client);

/*
 * Drops one session's remembered headers, if any has them. The entry is
 * replaced, so no pointer to one may be held.
 */
ngx_flag_t ngx_mcp_shed_headers(ngx_mcp_upstream_t *up);

/* Frees a DELETE that was refused, and says that its session stays. */
void ngx_mcp_give_up(ngx_mcp_upstream_t *up, ngx_mcp_entry_t *entry);

/* Frees some of what has outlived its time. Returns whether there is more. */
ngx_flag_t ngx_mcp_expire(ngx_mcp_upstream_t *up);

#endif
