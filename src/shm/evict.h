/* Takes entries out of the zone. The caller holds the zone's lock. */

#ifndef NGX_MCP_SHM_EVICT_H
#define NGX_MCP_SHM_EVICT_H

#include "shm/entry.h"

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
