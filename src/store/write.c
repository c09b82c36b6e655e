/* Writes records to the zone and to Redis, several to a script where they come
 * together. */

#include "store/private.h"

/* Keeps one script to about a millisecond of Redis's time. */
#define MAX_BATCH 16

/* For each record: the script's arguments, and the values of its reply. */
#define ARGS 7
#define VALUES 3

/* The second of those values. */
enum {
    KEPT = 0,
    WRITTEN,
    OVER_BOUND
};

/* Adds a record to a run of the script, and leaves a copy in op->record. */
static void
put_add(ngx_mcp_op_t *op, const ngx_mcp_put_t *put)
{
    ngx_str_t value;

    op->record.key = put->record->key;

    if (ngx_mcp_op_pool(op) == NULL
        || ngx_mcp_record_export(op->pool, put->record, &value) != NGX_OK
        || ngx_mcp_record_import(op->pool, &value, &op->record) != NGX_OK)
    {
        op->failed = 1;
        return;
    }

    ngx_mcp_debug_key(op->up->log, &put->record->key,
                      "sends redis revision %uD", put->record->header.revision);

    op->least += VALUES;
    ngx_mcp_op_add(op, "kVsiVkn", &put->record->key, &value, put->mode,
                   (ngx_int_t) put->offset, put->body, put->reservation,
                   (ngx_uint_t) NGX_MCP_MAX_TASKS);
}

/* Caches the records that Redis holds in place of those that were sent. */
static ngx_mcp_result_e
on_merge(ngx_mcp_op_t *op, ngx_mcp_redis_reply_t *reply)
{
    ngx_uint_t       i;
    ngx_mcp_zone_t  *zone = op->up->zone;
    ngx_mcp_entry_t *entry;
    ngx_mcp_record_t record, view;

    for (i = 0; reply && i < op->least; i += VALUES) {
        ngx_mcp_op_key(op, i / VALUES * ARGS, &record.key);

        if (ngx_mcp_reply_record(op, &reply->values[i + 2], &record) != NGX_OK)
        {
            continue;
        }

        ngx_mcp_zone_lock(zone);

        entry = ngx_mcp_entry_find(zone, &record.key);

        /* Redis's record stands even against a rival with more revisions */

        if (ngx_mcp_reply_number(reply, i + 1) == KEPT && entry
            && entry->header.state == NGX_MCP_RECORD_LIVE)
        {
            ngx_mcp_entry_view(entry, &view);

            if (view.header.generation == record.header.generation
                && (!ngx_mcp_str_equal(&view.server, &record.server)
                    || !ngx_mcp_str_equal(&view.backend_id,
                                          &record.backend_id)))
            {
                ngx_mcp_entry_set_stale(zone, entry);
            }
        }

        ngx_mcp_store_learn(op->up, &record, ngx_mcp_reply_number(reply, i), 0);

        ngx_mcp_zone_unlock(zone);
    }

    return reply && ngx_mcp_reply_number(reply, 1) == OVER_BOUND
               ? NGX_MCP_RESULT_FULL
               : NGX_MCP_RESULT_OK;
}

static void
on_flush(ngx_event_t *ev)
{
    ngx_mcp_put_flush(ev->data);
}

void
ngx_mcp_put_queue(ngx_mcp_upstream_t *up, const ngx_mcp_put_t *put)
{
    ngx_mcp_store_t *store = up->store;
    ngx_mcp_op_t    *op = &store->batch;

    if (store->redis == NULL) {
        return;
    }

    if (op->arg++ == 0) {
        *op = (ngx_mcp_op_t){up, NGX_MCP_SCRIPT_PUT, .handler = on_merge,
                             .arg = 1};
        ngx_mcp_event_init(&store->flush, on_flush, up, up->log);
        ngx_post_event(&store->flush, &ngx_posted_events);
    }

    put_add(op, put);

    if (op->failed || op->arg == MAX_BATCH) {
        ngx_mcp_put_flush(up);
    }
}

/* Under the lock. Without Redis, endings and pending deletes are the zone's to
 * note. */
static ngx_mcp_entry_t *
write_entry(ngx_mcp_upstream_t *up, const ngx_mcp_record_t *record,
            ngx_mcp_entry_t *old)
{
    ngx_flag_t       abandon = 0;
    ngx_mcp_entry_t *entry;
    ngx_mcp_record_t view;

    if (old && (up->conf->redis == NULL || ngx_mcp_store_down(up))) {
        ngx_mcp_entry_view(old, &view);

        abandon = ngx_mcp_record_on_backend(&view)
                  && ((record->header.flags & NGX_MCP_FLAG_ABANDON)
                      || record->header.generation < view.header.generation)
                  && (record->header.state != NGX_MCP_RECORD_LIVE
                      || record->header.generation != view.header.generation);
    }

    entry = ngx_mcp_cache_write(up, record, abandon);

    /* a tombstone's mark is cleared by its item in the change log */

    if (entry && up->conf->redis) {
        entry->unwritten = ngx_mcp_store_down(up)
                           || record->header.state == NGX_MCP_RECORD_ENDED;

    } else if (ngx_mcp_store_down(up)) {
        ngx_atomic_fetch_add(&up->zone->stats.dropped, 1);
    }

    if (entry && record->header.state == NGX_MCP_RECORD_ENDED
        && !up->conf->redis) {
        ngx_mcp_zone_note_ending(up->zone,
                                 (ngx_mcp_ending_t){record->key, ngx_time(),
                                                    NGX_MCP_RECORD_ENDED,
                                                    record->header.reason});
    }

    return entry;
}

static ngx_flag_t
over_bound(ngx_mcp_zone_t *zone, const ngx_mcp_record_t *record)
{
    ngx_mcp_client_t *client;

    if (record->header.state != NGX_MCP_RECORD_PIN) {
        return 0;
    }

    client =
        ngx_mcp_node_find(zone, NGX_MCP_NODE_CLIENT, &record->header.client);

    return client && client->counts[NGX_MCP_RECORD_PIN] >= NGX_MCP_MAX_TASKS;
}

static ngx_int_t
merge_into_zone(ngx_mcp_upstream_t *up, const ngx_mcp_record_t *record,
                const ngx_str_t *body, int32_t *offset)
{
    ngx_mcp_zone_t  *zone = up->zone;
    ngx_mcp_entry_t *entry = ngx_mcp_entry_find_valid(zone, &record->key);

    *offset = 0;

    if (entry == NULL && over_bound(zone, record)) {
        return NGX_DECLINED;
    }

    if (entry == NULL
        || ngx_mcp_record_compare(&record->header, &entry->header) > 0)
    {
        entry = write_entry(up, record, entry);
    }

    if (entry == NULL) {
        return up->conf->redis ? NGX_OK : NGX_DECLINED;
    }

    entry->used = 1;

    if (body) {
        ngx_mcp_entry_fill_body(zone, entry, body);
    }

    if (entry->header.state == NGX_MCP_RECORD_PIN) {
        entry->active = ngx_current_msec;
    }

    *offset = ngx_mcp_entry_offset(up, entry);

    return NGX_OK;
}

ngx_int_t
ngx_mcp_store_put(ngx_mcp_upstream_t *up, const ngx_mcp_record_t *record,
                  const ngx_str_t *body, ngx_mcp_reservation_t *reservation)
{
    int32_t         offset;
    ngx_int_t       rc;
    ngx_mcp_hash_t  token, *reserved = NULL;
    ngx_mcp_zone_t *zone = up->zone;

    ngx_mcp_zone_lock(zone);

    rc = merge_into_zone(up, record, body, &offset);

    if (rc == NGX_OK && reservation) {
        if (reservation->client) {
            token = reservation->client->id;
            reserved = &token;
        }

        ngx_mcp_lease_free(zone, &reservation->client);
        ngx_mcp_lease_free(zone, &reservation->server);
    }

    ngx_mcp_zone_unlock(zone);

    if (rc == NGX_OK) {
        ngx_mcp_put_queue(
            up, &(ngx_mcp_put_t){record, "merge", offset, body, reserved});
    }

    return rc;
}

void
ngx_mcp_store_publish(ngx_mcp_query_t *q)
{
    ngx_mcp_op_t op = {ngx_mcp_op_for(q, PUT), .handler = on_merge};
    int32_t      offset;
    ngx_int_t    rc;

    ngx_mcp_zone_lock(q->up->zone);
    rc = merge_into_zone(q->up, &q->record, NULL, &offset);
    ngx_mcp_zone_unlock(q->up->zone);

    if (rc != NGX_OK) {
        ngx_mcp_query_done(q, NGX_MCP_RESULT_FULL);
        return;
    }

    put_add(&op, &(ngx_mcp_put_t){&q->record, "merge", .offset = offset});
    ngx_mcp_op_run(&op, "");
}

/* Under the lock. */
static ngx_mcp_result_e
swap_in_zone(ngx_mcp_query_t *q)
{
    ngx_mcp_zone_t  *zone = q->up->zone;
    ngx_mcp_entry_t *entry = ngx_mcp_entry_find_valid(zone, &q->record.key);
    ngx_mcp_record_t view;

    if (entry
        && (entry->header.state == NGX_MCP_RECORD_ENDED
            || entry->header.revision >= q->record.header.revision))
    {
        ngx_mcp_entry_view(entry, &view);
        return ngx_mcp_query_keep(q, &view, NGX_MCP_RESULT_CONFLICT);
    }

    if (entry == NULL && over_bound(zone, &q->record)) {
        return NGX_MCP_RESULT_FULL;
    }

    entry = write_entry(q->up, &q->record, entry);
    if (entry == NULL) {
        return NGX_MCP_RESULT_FULL;
    }

    entry->diverged = 1;

    return NGX_MCP_RESULT_OK;
}

static ngx_mcp_result_e
on_swap(ngx_mcp_op_t *op, ngx_mcp_redis_reply_t *reply)
{
    ngx_mcp_query_t *q = op->query;
    ngx_mcp_result_e result = NGX_MCP_RESULT_DOWN;

    if (reply == NULL) {
        if (q && !(op->arg && op->up->conf->redis)) {
            ngx_mcp_zone_lock(op->up->zone);
            result = swap_in_zone(q);
            ngx_mcp_zone_unlock(op->up->zone);
        }

        return result;
    }

    if (ngx_mcp_reply_number(reply, 1) == OVER_BOUND) {
        return NGX_MCP_RESULT_FULL;
    }

    if (ngx_mcp_reply_record(op, &reply->values[2], &op->record) == NGX_ERROR) {
        return NGX_MCP_RESULT_ERROR;
    }

    ngx_mcp_zone_lock(op->up->zone);
    ngx_mcp_store_learn(op->up, &op->record, ngx_mcp_reply_number(reply, 0), 0);
    ngx_mcp_zone_unlock(op->up->zone);

    result = ngx_mcp_reply_number(reply, 1) == WRITTEN
                 ? NGX_MCP_RESULT_OK
                 : NGX_MCP_RESULT_CONFLICT;

    return q ? ngx_mcp_query_keep(q, &op->record, result) : result;
}

void
ngx_mcp_store_swap(ngx_mcp_query_t *q, ngx_flag_t strict)
{
    ngx_mcp_op_t op = {ngx_mcp_op_for(q, PUT), .handler = on_swap,
                       .arg = strict};

    put_add(&op, &(ngx_mcp_put_t){&q->record, .mode = "swap"});
    ngx_mcp_op_run(&op, "");
}
