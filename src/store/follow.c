/* Applies the change log to the zone. */

#include "store/private.h"

/* Zone bytes for each copy of a pending delete. A full zone evicts them. */
#define COPY_SHARE ((size_t) 8 * NGX_MCP_USUAL_ENTRY)

/* Whether this edge knows of use that overturns the reaper's claim. */
static ngx_flag_t
objects(ngx_mcp_upstream_t *up, ngx_mcp_entry_t *entry, ngx_mcp_reason_e reason)
{
    if (ngx_mcp_entry_busy(up->zone, entry, reason == NGX_MCP_REASON_DRAINED)) {
        /* or it would stay the longest idle, and be claimed again at once */

        if (entry->users && ngx_mcp_since(entry->active) > 0) {
            entry->active = ngx_current_msec;
        }

        return 1;
    }

    return reason == NGX_MCP_REASON_IDLE && entry->used
           && ngx_mcp_since(entry->active)
                  < (ngx_msec_int_t) ngx_mcp_idle_timeout(up);
}

/* The record as it is now, if the session is no longer live. */
static ngx_mcp_entry_t *
replace(ngx_mcp_zone_t *zone, ngx_mcp_entry_t *entry, ngx_mcp_record_t *record)
{
    ngx_mcp_entry_t *written;

    /* a survey that comes with this item no longer counts the session */

    if (entry->header.state == NGX_MCP_RECORD_LIVE && !entry->stale) {
        entry->server->surveyed -= entry->server->surveyed != 0;
    }

    written = ngx_mcp_entry_write(zone, record, 0);

    if (written == NULL) {
        ngx_mcp_entry_delete(zone, entry);
        ngx_mcp_zone_notify(zone, &record->key);
    }

    return written;
}

void
ngx_mcp_follow_end(ngx_mcp_zone_t *zone, ngx_mcp_entry_t *entry,
                   ngx_mcp_reason_e reason)
{
    ngx_mcp_record_t record;

    ngx_mcp_entry_view(entry, &record);
    ngx_mcp_record_end(&record, reason, ngx_time());

    (void) replace(zone, entry, &record);
}

/* A copy that has missed a change stays behind Redis's revision. */
static void
follow_dormant(ngx_mcp_zone_t *zone, ngx_mcp_entry_t *entry,
               ngx_mcp_log_item_t *item)
{
    ngx_flag_t       stale = entry->stale;
    ngx_mcp_record_t record;

    ngx_mcp_entry_view(entry, &record);

    record.header.state = NGX_MCP_RECORD_DORMANT;
    record.header.reason = (u_char) item->reason;
    record.header.revision++;

    entry = replace(zone, entry, &record);

    if (entry && (stale || record.header.revision != item->revision)) {
        ngx_mcp_entry_set_stale(zone, entry);
    }
}

/* NGX_AGAIN if an objection could not be queued. */
static ngx_int_t
apply_to_entry(ngx_mcp_upstream_t *up, ngx_mcp_log_item_t *item)
{
    ngx_mcp_zone_t  *zone = up->zone;
    ngx_mcp_entry_t *entry = ngx_mcp_entry_find(zone, &item->key);

    if (entry == NULL) {
        return NGX_OK;
    }

    if (entry->header.state == NGX_MCP_RECORD_ENDED) {
        entry->unwritten &= item->type != NGX_MCP_LOG_ENDED;

    } else if (entry->header.state == NGX_MCP_RECORD_COPY) {
        if (item->type == NGX_MCP_LOG_SETTLED) {
            ngx_mcp_entry_delete(zone, entry);
        }

    } else if (item->type == NGX_MCP_LOG_ENDED) {
        ngx_mcp_follow_end(zone, entry, item->reason);

    } else if (item->type == NGX_MCP_LOG_DORMANT
               && item->revision > entry->header.revision)
    {
        follow_dormant(zone, entry, item);

    } else if (item->type == NGX_MCP_LOG_CLAIMED) {

        /* its next call asks Redis first, which settles who was first */
        entry->claimed = 1;

        if (entry->header.state == NGX_MCP_RECORD_LIVE
            && objects(up, entry, item->reason)
            && !ngx_mcp_cache_report(zone, entry))
        {
            return NGX_AGAIN;
        }

    } else if (item->revision > entry->header.revision) {
        ngx_mcp_entry_set_stale(zone, entry);
        ngx_mcp_zone_notify(zone, &item->key);
    }

    return NGX_OK;
}

/* What ended during an outage comes into the log only after it. */
static void
note_ending(ngx_mcp_zone_t *zone, ngx_mcp_log_item_t *item)
{
    ngx_mcp_entry_t *entry = ngx_mcp_entry_find(zone, &item->key);
    ngx_mcp_ending_t ending = {item->key, ngx_time(), NGX_MCP_RECORD_DORMANT,
                               item->reason};

    if (item->type == NGX_MCP_LOG_ENDED) {
        ending.state = NGX_MCP_RECORD_ENDED;

        if (entry && ngx_mcp_record_has_end(&entry->header)) {
            ending.time = entry->header.ended;
        }
    }

    ngx_mcp_zone_note_ending(zone, ending);
}

ngx_flag_t
ngx_mcp_follow_log(ngx_mcp_upstream_t *up, ngx_str_t items)
{
    ngx_int_t          rc;
    ngx_flag_t         soon = 0;
    ngx_mcp_zone_t    *zone = up->zone;
    ngx_mcp_log_item_t item;

    while ((rc = ngx_mcp_log_next(&items, &item)) != NGX_DONE) {
        if (rc != NGX_OK) {
            continue;
        }

        ngx_mcp_debug_key(up->log, &item.key, "change log has item %c",
                          item.type);

        if (item.type == NGX_MCP_LOG_NOTICE) {
            ngx_mcp_zone_notify(zone, &item.key);

        } else if (item.type == NGX_MCP_LOG_SERVERS) {
            zone->sync.survey = 1;

        } else if (item.type == NGX_MCP_LOG_WANTED) {
            (void) ngx_mcp_buffer_append(&up->store->wanted, item.key.bytes,
                                         NGX_MCP_HASH_LEN);

        } else if (apply_to_entry(up, &item) == NGX_AGAIN) {
            zone->sync.behind = 1; /* which withdraws every claim */
        }

        if (item.revision
            && (item.type == NGX_MCP_LOG_ENDED
                || item.type == NGX_MCP_LOG_DORMANT))
        {
            note_ending(zone, &item);
        }

        soon |= (item.type == NGX_MCP_LOG_CLAIMED && !zone->sync.resting)
                || item.type == NGX_MCP_LOG_SERVERS;
    }

    return soon;
}

void
ngx_mcp_follow_pending(ngx_mcp_op_t *op, ngx_str_t packed)
{
    ngx_mcp_zone_t  *zone = op->up->zone;
    size_t           len;
    ngx_str_t        hex, value;
    ngx_mcp_record_t record;

    while (packed.len >= NGX_MCP_HEX_LEN + 4) {
        hex = ngx_mcp_str_take(&packed, NGX_MCP_HEX_LEN);
        len = ngx_mcp_number_read(ngx_mcp_str_take(&packed, 4).data, 4);
        value = ngx_mcp_str_take(&packed, ngx_min(len, packed.len));

        if (zone->used < zone->capacity
            && zone->counts[NGX_MCP_RECORD_COPY] < zone->capacity / COPY_SHARE
            && ngx_mcp_log_key(&hex, &record.key) == NGX_OK
            && ngx_mcp_record_import(op->pool, &value, &record) == NGX_OK
            && ngx_mcp_entry_find(zone, &record.key) == NULL)
        {
            record.header.state = NGX_MCP_RECORD_COPY;
            record.restore.len = 0;
            ngx_memzero(&record.header.body, NGX_MCP_HASH_LEN);
            (void) ngx_mcp_entry_write(zone, &record, 0);
        }
    }
}
