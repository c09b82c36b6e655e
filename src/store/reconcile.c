/*
 * After Redis may have lost writes, or this edge has missed part of the change
 * log, the cache is compared with Redis, a batch at a time. Where Redis evicts
 * keys, that is repeated.
 */

#include "store/private.h"

#define BATCH 100
#define MAX_BUCKETS 8192
#define PACKED_LEN (NGX_MCP_HEX_LEN + 13)

/* Leaves Redis and the event loop time for calls. */
#define PAUSE 1

/* Between such repeats: at least, and for each entry. */
#define SCAN_PERIOD 2000
#define ENTRY_PERIOD 10

#define is_pending(state) ((state) >= NGX_MCP_RECORD_PENDING)

/* The zone sends its own pending deletes, unless it is about to go. */
#define is_for_redis(state)                                                    \
    (!is_pending(state) || (state) == NGX_MCP_RECORD_COPY || ngx_exiting)

/* op->arg counts them. */
static void
add_entry(ngx_mcp_op_t *op, ngx_mcp_entry_t *entry)
{
    u_char           packed[PACKED_LEN], *p;
    u_char           both[NGX_MCP_MAX_SERVER_NAME + NGX_MCP_MAX_BACKEND_ID];
    ngx_str_t        identity = {0, both};
    ngx_mcp_record_t view;

    ngx_mcp_entry_view(entry, &view);

    p = ngx_hex_dump(packed, view.key.bytes, NGX_MCP_HASH_LEN);
    *p++ =
        is_pending(view.header.state) ? NGX_MCP_RECORD_COPY : view.header.state;
    p = ngx_mcp_number_append(p, view.header.generation);
    p = ngx_mcp_number_append(p, view.header.revision);
    (void) ngx_mcp_number_append(
        p, (uint32_t) ngx_mcp_entry_offset(op->up, entry));

    if (!entry->diverged) {
        view.server = ngx_mcp_host_address(&view.server);
        identity.len = ngx_snprintf(both, sizeof(both), "%V%V", &view.server,
                                    &view.backend_id)
                       - both;
    }

    op->arg++;
    ngx_mcp_op_add(op, "VV", &(ngx_str_t){PACKED_LEN, packed}, &identity);
}

void
ngx_mcp_write_back(ngx_mcp_upstream_t *up, const ngx_mcp_hash_t *key)
{
    ngx_str_t        body = ngx_null_string;
    ngx_pool_t      *pool;
    ngx_mcp_entry_t *entry;
    ngx_mcp_record_t record = {.key = *key};
    ngx_mcp_put_t    put = {.record = &record, .body = &body};
    ngx_mcp_cached_e rc;

    ngx_mcp_zone_lock(up->zone);

    entry = ngx_mcp_entry_find(up->zone, key);

    if (entry) {
        /* of a session that only others have served, the last use is unknown */
        put.offset = entry->used || entry->header.state != NGX_MCP_RECORD_LIVE
                         ? ngx_mcp_entry_offset(up, entry)
                         : 0;
        put.mode = entry->unwritten ? "merge" : "restore";
        put.mode =
            entry->stale && ngx_mcp_store_evicts(up) ? "stale" : put.mode;
        entry->unwritten &= entry->header.state == NGX_MCP_RECORD_ENDED;
    }

    ngx_mcp_zone_unlock(up->zone);

    pool = entry ? ngx_create_pool(1024, up->log) : NULL;
    if (pool == NULL) {
        return;
    }

    rc = ngx_mcp_cache_read(up, pool, &record, &body);

    if (is_pending(record.header.state) && is_for_redis(record.header.state)) {
        record.header.state = NGX_MCP_RECORD_LIVE;
        put.mode = "pending";
    }

    if ((rc == NGX_MCP_CACHE_HIT || rc == NGX_MCP_CACHE_STALE)
        && !is_pending(record.header.state))
    {
        ngx_mcp_debug_key(up->log, key, "writes the record back");
        ngx_mcp_put_queue(up, &put);
    }

    ngx_destroy_pool(pool);
}

static void
end_turn(ngx_mcp_upstream_t *up)
{
    up->zone->sync.scan_turn = 0;
    ngx_mcp_set_timer(&up->worker->tick, PAUSE);
}

static ngx_mcp_result_e
on_compare(ngx_mcp_op_t *op, ngx_mcp_redis_reply_t *reply)
{
    ngx_uint_t       i;
    u_char           verdict;
    ngx_mcp_hash_t   key;
    ngx_mcp_zone_t  *zone = op->up->zone;
    ngx_mcp_entry_t *entry;

    if (reply == NULL) {
        zone->sync.scan_turn = 0;
        return NGX_MCP_RESULT_OK;
    }

    for (i = 0; i < ngx_min(op->arg, reply->values[0].len); i++) {
        ngx_mcp_op_key(op, 2 * i, &key);

        verdict = reply->values[0].data[i];

        if (verdict == 'w') {
            ngx_mcp_write_back(op->up, &key);
            continue;
        }

        ngx_mcp_zone_lock(zone);

        entry = ngx_mcp_entry_find(zone, &key);

        if (entry) {
            entry->unwritten = 0;
        }

        if (entry && verdict != 's'
            && entry->header.state != NGX_MCP_RECORD_ENDED) {
            if (verdict >= '0' && verdict < '0' + NGX_MCP_REASONS) {
                ngx_mcp_follow_end(zone, entry, verdict - '0');

            } else {
                ngx_mcp_entry_set_stale(zone, entry);
                ngx_mcp_zone_notify(zone, &key);
            }
        }

        ngx_mcp_zone_unlock(zone);
    }

    end_turn(op->up);

    return NGX_MCP_RESULT_OK;
}

static ngx_flag_t
is_due(ngx_mcp_sync_state_t *sync)
{
    return sync->scanning && !sync->down
           && (sync->scan_turn == 0 || ngx_mcp_since(sync->scan_turn) > 0);
}

void
ngx_mcp_reconcile_tick(ngx_mcp_upstream_t *up)
{
    size_t            at;
    ngx_flag_t        due;
    ngx_uint_t        i, n, entries = 0;
    ngx_mcp_entry_t  *entry;
    ngx_mcp_buffer_t *wanted = &up->store->wanted;
    ngx_mcp_op_t      op = {up, NGX_MCP_SCRIPT_COMPARE, .handler = on_compare,
                            .least = 1};
    ngx_mcp_zone_t   *zone = up->zone;
    ngx_mcp_sync_state_t *sync = &zone->sync;

    for (at = 0; at < wanted->bytes.len; at += NGX_MCP_HASH_LEN) {
        ngx_mcp_write_back(up, (ngx_mcp_hash_t *) (wanted->bytes.data + at));
    }

    ngx_mcp_buffer_free(wanted);

    if (ngx_mcp_store_evicts(up) && !ngx_exiting) {
        ngx_mcp_zone_lock(zone);

        for (i = 0; i < NGX_MCP_RECORD_STATES; i++) {
            entries += zone->counts[i];
        }

        if (!sync->scanning
            && (!sync->resting || zone->counts[NGX_MCP_RECORD_COPY])
            && ngx_mcp_since(sync->scanned) >= (ngx_msec_int_t) ngx_max(
                   SCAN_PERIOD, entries * ENTRY_PERIOD))
        {
            sync->scanning = 1;
            sync->scan = 0;
        }

        ngx_mcp_zone_unlock(zone);
    }

    if (!is_due(sync) || ngx_mcp_op_pool(&op) == NULL) {
        return;
    }

    ngx_mcp_zone_lock(zone);

    due = is_due(sync) && !(ngx_exiting && ngx_mcp_holder_stays(zone));

    if (due) {
        zone->sync.scan_turn = ngx_current_msec + NGX_MCP_TURN_TIME;
    }

    for (n = 0; due && n < MAX_BUCKETS && op.arg < BATCH; n++) {
        if (zone->sync.scan >> zone->bits) {
            zone->sync.scanning = 0;
            zone->sync.scanned = ngx_current_msec;
            break;
        }

        ngx_mcp_each_entry(entry, zone, zone->sync.scan++) {
            if (is_for_redis(entry->header.state)) {
                add_entry(&op, entry);
            }
        }
    }

    ngx_mcp_zone_unlock(zone);

    if (op.arg) {
        ngx_mcp_op_run(&op, "");
        return;
    }

    ngx_destroy_pool(op.pool);

    if (due) {
        end_turn(up);
    }
}
