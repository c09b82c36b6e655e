/*
 * An edge caches the sessions that it has not served too, as far as it has
 * room, so that it can write them back if Redis and their own edge both lose
 * them.
 */

#include "store/private.h"

#define PAGE 100

/* Between two rounds: at least, and for each session. */
#define PERIOD 1000
#define SESSION_PERIOD 10

#define has_room(zone) ((zone)->used < (zone)->capacity / 2)

static ngx_mcp_result_e
on_page(ngx_mcp_op_t *op, ngx_mcp_redis_reply_t *reply)
{
    ngx_uint_t       i;
    ngx_mcp_zone_t  *zone = op->up->zone;
    ngx_flag_t       lacks;
    ngx_mcp_entry_t *entry;
    ngx_mcp_record_t record;

    for (i = 1; reply && i + 2 < reply->count && has_room(zone); i += 3) {
        if (ngx_mcp_log_key(&reply->values[i], &record.key) != NGX_OK
            || ngx_mcp_record_import(op->pool, &reply->values[i + 2], &record)
                   != NGX_OK
            || ngx_mcp_cache_peek(op->up, &record.key, NULL)
                   == NGX_MCP_CACHE_HIT)
        {
            continue;
        }

        ngx_mcp_zone_lock(zone);

        ngx_mcp_store_learn(op->up, &record,
                            ngx_mcp_reply_number(reply, reply->count - 1), 0);
        entry = ngx_mcp_entry_find(zone, &record.key);
        lacks = ngx_mcp_lacks_body(entry);

        if (entry && !entry->used) {
            entry->active =
                ngx_current_msec - ngx_mcp_reply_number(reply, i + 1);
        }

        ngx_mcp_zone_unlock(zone);

        if (op->up->conf->recover && lacks) {
            ngx_mcp_store_fetch(op->up, NULL, &record.key, NGX_MCP_LOAD_QUIET);
        }
    }

    if (reply) {
        zone->sync.preloading =
            has_room(zone) ? ngx_mcp_reply_number(reply, 0) : 0;
        zone->sync.preloaded = ngx_current_msec;

        ngx_mcp_debug_log(op->up->log, "zone has preloaded a page, cursor: %uL",
                          zone->sync.preloading);
    }

    zone->sync.scan_turn = 0;

    return NGX_MCP_RESULT_OK;
}

static ngx_flag_t
is_due(ngx_mcp_zone_t *zone)
{
    ngx_mcp_sync_state_t *sync = &zone->sync;
    ngx_uint_t            stored = sync->live + sync->dormant;

    if (sync->down || sync->resting || ngx_exiting
        || (sync->scan_turn && ngx_mcp_since(sync->scan_turn) <= 0))
    {
        return 0;
    }

    return sync->preloading
           || (stored > zone->counts[NGX_MCP_RECORD_LIVE]
                            + zone->counts[NGX_MCP_RECORD_DORMANT]
               && has_room(zone)
               && (sync->preloaded == 0
                   || ngx_mcp_since(sync->preloaded) >= (ngx_msec_int_t)
                              ngx_max(PERIOD, stored * SESSION_PERIOD)));
}

void
ngx_mcp_preload_tick(ngx_mcp_upstream_t *up)
{
    ngx_flag_t   due;
    ngx_mcp_op_t op = {up, NGX_MCP_SCRIPT_LIST, .handler = on_page, .least = 2};
    ngx_mcp_sync_state_t *sync = &up->zone->sync;

    /* nearly every tick ends here, without the lock */
    if (!is_due(up->zone)) {
        return;
    }

    ngx_mcp_zone_lock(up->zone);

    due = is_due(up->zone);
    if (due) {
        sync->scan_turn = ngx_current_msec + NGX_MCP_TURN_TIME;
    }

    ngx_mcp_zone_unlock(up->zone);

    if (due) {
        ngx_mcp_op_run(&op, "Lsn", sync->preloading, "", (ngx_uint_t) PAGE);
    }
}
