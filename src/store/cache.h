/*
 * Reads the zone's records, and counts the requests that use them. These
 * functions take the zone's lock themselves.
 */

#ifndef NGX_MCP_SHM_CACHE_H
#define NGX_MCP_SHM_CACHE_H

#include "shm/worker.h"
#include "shm/entry.h"

typedef enum {
    NGX_MCP_CACHE_HIT = 0,
    NGX_MCP_CACHE_STALE, /* copied, but Redis must be asked if it answers */
    NGX_MCP_CACHE_MISS,
    NGX_MCP_CACHE_FOREIGN, /* another owner's; nothing was copied or touched */
    NGX_MCP_CACHE_ERROR
} ngx_mcp_cached_e;

/* A request's hold on a session, which keeps it from being idle. */
typedef struct {
    ngx_queue_t    queue;   /* in the worker's list, by "renewed" */
    ngx_mcp_hash_t key;     /* the session */
    ngx_msec_t     renewed; /* when it last said so */
    uint64_t       token; /* fingerprint of a token known to match its record */
    uint32_t       refs_id;    /* the entry's refs_id that counts it, or 0 */
    uint32_t       generation; /* the backend session that it talks to */
    unsigned       active:1;   /* it is in the list */
    unsigned       stream:1;   /* a listening stream, not a call */
    unsigned       ahead:1;    /* its use has just been noted in advance */
    unsigned       passive:1;  /* a stream that does not keep it alive */
    unsigned       alone:1;    /* no other call was in flight here */
    unsigned       moving:1;   /* its server is being emptied */
} ngx_mcp_use_t;

/* A stream notes its use this far in advance, and renews it that much later. */
#define ngx_mcp_use_ahead(up) ngx_min(ngx_mcp_touch_slack(up) / 4, 15000)

/*
 * The lookup of every call. "owner" is empty for a request without one. Copies
 * the record without "origin", "sealed" and "restore", and starts the use.
 */
ngx_mcp_cached_e ngx_mcp_cache_use(ngx_mcp_upstream_t *up, ngx_mcp_use_t *use,
                                   const ngx_mcp_hash_t *owner,
                                   ngx_pool_t *pool, ngx_mcp_record_t *record);

/*
 * Starts a use whose session may not be cached, or renews it. Returns whether
 * it is a call that its session has left.
 */
ngx_flag_t ngx_mcp_use_renew(ngx_mcp_upstream_t *up, ngx_mcp_use_t *use);

void ngx_mcp_use_end(ngx_mcp_upstream_t *up, ngx_mcp_use_t *use);

typedef enum {
    NGX_MCP_LOOK_PEEK = 0,
    NGX_MCP_LOOK_USE,
    NGX_MCP_LOOK_WATCH
} ngx_mcp_look_e;

/* Does what the four below need. With "server", only a hit has any effect. */
ngx_mcp_cached_e ngx_mcp_cache_look(ngx_mcp_upstream_t      *up,
                                    const ngx_mcp_hash_t    *key,
                                    ngx_mcp_record_header_t *header,
                                    ngx_pool_t *pool, ngx_str_t *server,
                                    ngx_mcp_look_e how);

/* Copies the record of an mcp_key, and with "used" counts as its use. */
#define ngx_mcp_cache_use_key(up, pool, record, used)                          \
    ngx_mcp_cache_look(up, &(record)->key, &(record)->header, pool,            \
                       &(record)->server,                                      \
                       (used) ? NGX_MCP_LOOK_USE : NGX_MCP_LOOK_PEEK)

/* Counts as one use, now. */
#define ngx_mcp_cache_touch(up, key)                                           \
    (void) ngx_mcp_cache_look(up, key, NULL, NULL, NULL, NGX_MCP_LOOK_USE)

/* Reads the header, unless that is NULL, and does not count as a use. */
#define ngx_mcp_cache_peek(up, key, header)                                    \
    ngx_mcp_cache_look(up, key, header, NULL, NULL, NGX_MCP_LOOK_PEEK)

/* The same, and the zone gives a notice if it drops the record. */
#define ngx_mcp_cache_watch(up, key, header)                                   \
    ngx_mcp_cache_look(up, key, header, NULL, NULL, NGX_MCP_LOOK_WATCH)

/* Copies the whole of record->key's record and, unless NULL, its body. */
ngx_mcp_cached_e ngx_mcp_cache_read(ngx_mcp_upstream_t *up, ngx_pool_t *pool,
                                    ngx_mcp_record_t *record, ngx_str_t *body);

/* Whether a client may have one more initialize body of this size stored. */
ngx_flag_t ngx_mcp_cache_admits_body(ngx_mcp_upstream_t            *up,
                                     const ngx_mcp_record_header_t *header,
                                     size_t                         size);

#define ngx_mcp_owned_by(header, owner)                                        \
    ((header)->flags & NGX_MCP_FLAG_OWNED                                      \
         ? ngx_mcp_hash_equal(&(header)->client, owner)                        \
         : ngx_mcp_hash_empty(owner))

#endif
