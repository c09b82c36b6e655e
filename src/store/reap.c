/* Evictions, and the queue of backend sessions that await their DELETE. */

#include "store/private.h"

/* Bounds on the work done under the lock at one time. */
#define MAX_SEARCH 4096
#define MAX_PENDING_SEARCH 2048

static ngx_flag_t
is_candidate(ngx_mcp_entry_t *entry, const ngx_mcp_hash_t *client,
             ngx_array_t *servers)
{
    ngx_uint_t i;

    if (client) {
        return ngx_mcp_hash_equal(&entry->header.client, client);
    }

    for (i = 0; i < servers->nelts; i++) {
        if (ngx_mcp_str_equal(&entry->server->name,
                              (ngx_str_t *) servers->elts + i)) {
            return 1;
        }
    }

    return 0;
}

static ngx_mcp_result_e
evict_in_zone(ngx_mcp_query_t *query, const ngx_mcp_hash_t *client,
              ngx_array_t *servers)
{
    ngx_uint_t       n = 0;
    ngx_mcp_zone_t  *zone = query->up->zone;
    ngx_queue_t     *live = &zone->entries[NGX_MCP_RECORD_LIVE];
    ngx_queue_t     *q = ngx_queue_head(live);
    ngx_mcp_entry_t *entry = ngx_mcp_entry_find(zone, &query->record.key);

    /* it goes on where it stopped, unless that session has moved since */

    if (query->cursor && entry && entry->header.state == NGX_MCP_RECORD_LIVE
        && entry->active == query->cursor)
    {
        q = &entry->queue;
    }

    for (/* void */; q != ngx_queue_sentinel(live); q = ngx_queue_next(q)) {
        entry = ngx_mcp_entry_of(q);
        query->record.key = entry->node.key;

        if (n++ == MAX_SEARCH) {
            query->cursor = entry->active;
            return NGX_MCP_RESULT_CONFLICT;
        }

        if (is_candidate(entry, client, servers)
            && !ngx_mcp_entry_busy(zone, entry, 0)) {
            ngx_mcp_retire(query->up, entry, NGX_MCP_REASON_EVICTED);
            return NGX_MCP_RESULT_OK;
        }
    }

    return NGX_MCP_RESULT_NONE;
}

static ngx_mcp_result_e
on_evict(ngx_mcp_op_t *op, ngx_mcp_redis_reply_t *reply)
{
    ngx_mcp_query_t *q = op->query;

    op->up->zone->sync.next_sync = ngx_current_msec;
    ngx_mcp_worker_wake(op->up);

    return q && reply
                   && ngx_mcp_log_key(&reply->values[0], &q->record.key)
                          == NGX_OK
               ? NGX_MCP_RESULT_OK
               : NGX_MCP_RESULT_NONE;
}

void
ngx_mcp_store_evict(ngx_mcp_query_t *q, const ngx_mcp_hash_t *client,
                    ngx_array_t *servers)
{
    ngx_uint_t       i;
    ngx_mcp_op_t     op = {ngx_mcp_op_for(q, EVICT), on_evict, .least = 1};
    ngx_mcp_result_e result;

    /* an edge that is cut off from Redis cannot tell what is idle */

    if (q->up->conf->redis == NULL) {
        ngx_mcp_zone_lock(q->up->zone);
        result = evict_in_zone(q, client, servers);
        ngx_mcp_zone_unlock(q->up->zone);

        ngx_mcp_worker_wake(q->up);
        ngx_mcp_query_done(q, result);
        return;
    }

    ngx_mcp_op_add(&op, "k", client);

    for (i = 0; client == NULL && i < servers->nelts; i++) {
        ngx_mcp_op_add(&op, "S", (ngx_str_t *) servers->elts + i);
    }

    ngx_mcp_op_run(&op, "");
}

static ngx_mcp_entry_t *
find_pending(ngx_mcp_zone_t *zone, const ngx_mcp_hash_t *key)
{
    ngx_mcp_entry_t *entry = ngx_mcp_entry_find(zone, key);

    return entry && entry->header.state == NGX_MCP_RECORD_PENDING ? entry
                                                                  : NULL;
}

static ngx_mcp_result_e
on_evicting(ngx_mcp_op_t *op, ngx_mcp_redis_reply_t *reply)
{
    ngx_flag_t       pending;
    ngx_mcp_hash_t   key;
    ngx_mcp_zone_t  *zone = op->up->zone;
    ngx_mcp_entry_t *entry;

    if (reply) {
        pending = ngx_mcp_reply_number(reply, 0) != 0;

    } else {
        ngx_mcp_zone_lock(zone);
        entry = ngx_mcp_entry_find(zone, &op->record.key);
        ngx_mcp_pending_key(&key, &op->record.key,
                            entry ? entry->header.generation : 0);
        pending = entry && find_pending(zone, &key);
        ngx_mcp_zone_unlock(zone);
    }

    return pending ? NGX_MCP_RESULT_CONFLICT : NGX_MCP_RESULT_OK;
}

void
ngx_mcp_store_evicting(ngx_mcp_query_t *q)
{
    ngx_mcp_op_t op = {ngx_mcp_op_for(q, EVICTING), on_evicting, .least = 1,
                       .record.key = q->record.key};

    ngx_mcp_op_run(&op, "k", &q->record.key);
}

void
ngx_mcp_store_abandon(ngx_mcp_upstream_t *up, ngx_mcp_record_t *record)
{
    ngx_mcp_zone_t  *zone = up->zone;
    ngx_mcp_entry_t *entry;

    record->header.state = NGX_MCP_RECORD_LIVE;
    ngx_memzero(&record->header.body, NGX_MCP_HASH_LEN);
    ngx_mcp_worker_token(up, &record->key);

    ngx_mcp_zone_lock(zone);

    /* it goes into the zone's reserve, and no session is evicted for it */

    entry = (zone->used < zone->capacity || zone->pending < zone->capacity / 8)
                    && !ngx_mcp_client_barred(zone, &record->header.client)
                ? ngx_mcp_entry_write(zone, record, 0)
                : NULL;

    if (entry) {
        ngx_mcp_entry_abandon(zone, entry, 0);
    }

    ngx_mcp_zone_unlock(zone);

    if (entry == NULL) {
        ngx_atomic_fetch_add(&zone->stats.dropped, 1);
        ngx_log_error(NGX_LOG_WARN, up->log, 0,
                      "mcp zone of upstream \"%V\" is full, so an unused "
                      "session stays on \"%V\"",
                      &up->name, &record->server);
    }

    ngx_mcp_worker_wake(up);
}

void
ngx_mcp_store_postpone(ngx_mcp_upstream_t *up, const ngx_mcp_hash_t *key,
                       uint32_t generation)
{
    ngx_mcp_op_t     op = {up, .script = NGX_MCP_SCRIPT_POSTPONE};
    ngx_mcp_hash_t   pending;
    ngx_mcp_entry_t *entry;

    ngx_mcp_pending_key(&pending, key, generation);

    ngx_mcp_op_run(&op, "kn", &pending, (ngx_uint_t) NGX_MCP_MOVE_GRACE);

    ngx_mcp_zone_lock(up->zone);

    entry = find_pending(up->zone, &pending);

    if (entry && ngx_mcp_since(entry->due) > -NGX_MCP_MOVE_GRACE) {
        entry->due = ngx_current_msec + NGX_MCP_MOVE_GRACE;
    }

    ngx_mcp_zone_unlock(up->zone);
}

ngx_flag_t
ngx_mcp_store_has_deletes(ngx_mcp_upstream_t *up)
{
    return up->store->deletes_due || up->zone->counts[NGX_MCP_RECORD_PENDING];
}

/* Pending deletes that are not due go to the back of the queue. */
static void
lease_from_zone(ngx_mcp_query_t *q, ngx_uint_t room)
{
    ngx_mcp_zone_t    *zone = q->up->zone;
    ngx_queue_t       *each, *pending = &zone->entries[NGX_MCP_RECORD_PENDING];
    ngx_uint_t         count = zone->counts[NGX_MCP_RECORD_PENDING], barred = 0;
    ngx_uint_t         n = ngx_min(count, MAX_PENDING_SEARCH);
    ngx_mcp_entry_t   *entry;
    ngx_mcp_record_t   view;
    ngx_mcp_backend_t *backend;

    ngx_mcp_each(each, &q->up->worker->backends) {
        backend = ngx_mcp_backend_of(each);

        if (backend->listed && backend->room == 0) {
            barred += backend->lease->server->pending;
        }
    }

    while (barred < count && n-- && q->items->nelts < room) {
        entry = ngx_mcp_entry_of(ngx_queue_head(pending));

        ngx_queue_remove(&entry->queue);
        ngx_queue_insert_tail(pending, &entry->queue);

        if (ngx_mcp_since(entry->due) < 0) {
            continue;
        }

        /* a server that is not listed has room, for them to be given up */

        backend = ngx_mcp_backend_find(q->up, &entry->server->name);

        if (backend && backend->listed) {
            if (backend->room == 0) {
                continue;
            }

            if (--backend->room == 0) {
                barred += entry->server->pending;
            }
        }

        entry->due = ngx_current_msec + NGX_MCP_DELETE_LEASE;

        ngx_mcp_entry_view(entry, &view);
        ngx_mcp_query_add(q, &view, ++entry->header.attempts);
    }
}

/* Those that the zone does not hold are left in "settled", for Redis. */
static ngx_uint_t
settle_in_zone(ngx_mcp_upstream_t *up, ngx_mcp_settled_t *settled, ngx_uint_t n)
{
    ngx_mcp_zone_t  *zone = up->zone;
    ngx_uint_t       i, left = 0;
    ngx_mcp_entry_t *entry;

    for (i = 0; i < n; i++) {
        entry = find_pending(zone, &settled[i].key);

        if (entry == NULL) {
            settled[left++] = settled[i];

        } else if (settled[i].refused) {
            ngx_mcp_refused_keep(up, entry);

        } else if (settled[i].retry) {
            entry->due = ngx_current_msec + settled[i].retry;

            if (settled[i].untried && entry->header.attempts) {
                entry->header.attempts--;
            }

        } else {
            ngx_mcp_entry_delete(zone, entry);
        }
    }

    return left;
}

static ngx_mcp_result_e
on_deletes(ngx_mcp_op_t *op, ngx_mcp_redis_reply_t *reply)
{
    if (op->query && reply) {
        ngx_mcp_reply_items(op, reply, 0);
        op->up->store->deletes_due = reply->count != 0;
    }

    return NGX_MCP_RESULT_OK;
}

void
ngx_mcp_store_deletes(ngx_mcp_query_t *q, ngx_mcp_settled_t *settled,
                      ngx_uint_t n, ngx_uint_t room)
{
    ngx_uint_t         i;
    ngx_queue_t       *each;
    ngx_mcp_backend_t *backend;
    ngx_mcp_op_t       op = {ngx_mcp_op_for(q, DELETES), .handler = on_deletes};

    q->items = ngx_array_create(q->pool, 16, sizeof(ngx_mcp_item_t));
    if (q->items == NULL) {
        ngx_mcp_query_done(q, NGX_MCP_RESULT_ERROR);
        return;
    }

    ngx_mcp_zone_lock(q->up->zone);
    n = settle_in_zone(q->up, settled, n);
    lease_from_zone(q, room);
    ngx_mcp_zone_unlock(q->up->zone);

    room -= q->items->nelts;

    if (n == 0 && !(room && q->up->store->deletes_due)) {
        ngx_mcp_query_done(q, NGX_MCP_RESULT_OK);
        return;
    }

    q->up->store->deletes_due = 0;
    ngx_mcp_op_add(&op, "nnn", room, (ngx_uint_t) NGX_MCP_DELETE_LEASE, n);

    for (i = 0; i < n; i++) {
        ngx_mcp_op_add(&op, "kin", &settled[i].key,
                       settled[i].refused ? -1 : (ngx_int_t) settled[i].retry,
                       (ngx_uint_t) settled[i].untried);
    }

    ngx_mcp_each(each, &q->up->worker->backends) {
        backend = ngx_mcp_backend_of(each);

        if (backend->listed && backend->room) {
            ngx_mcp_op_add(&op, "Sn", &backend->name, backend->room);
        }
    }

    ngx_mcp_op_run(&op, "");
}
