#include "store/private.h"

/* How far another worker's clock may be ahead of this one's. */
#define CLOCK_SKEW 100

/*
 * An edge that knows of a "move" asks Redis before each call to that server.
 * All edges get this long to know, so that no call follows a session's old way.
 */
#define MARK_TIME NGX_MCP_SURVEY_PERIOD

/* Sessions that lose their headers for one that grows, at most. */
#define MAX_SHED 64

ngx_flag_t
ngx_mcp_cache_report(ngx_mcp_zone_t *zone, ngx_mcp_entry_t *entry)
{
    if (!entry->queued && zone->touched - zone->reported < zone->touches_len) {
        zone->touches[zone->touched++ % zone->touches_len] = entry->node.key;
        entry->queued = 1;
    }

    return entry->queued;
}

/*
 * Within the slack that Redis and the queue already allow for, a use writes to
 * nothing but the entry, unless the queue may soon decide which session ends.
 */
static void
touch(ngx_mcp_upstream_t *up, ngx_mcp_entry_t *entry, ngx_msec_t ahead)
{
    ngx_mcp_zone_t *zone = up->zone;
    ngx_msec_t      until = ngx_current_msec + ahead;
    int32_t         left = (int32_t) (entry->covered - (uint32_t) until);

    entry->used = 1;

    if ((ngx_msec_int_t) (until - entry->active) > 0) {
        entry->active = until;
    }

    if (left >= 0 && left <= ngx_mcp_touch_slack(up) + CLOCK_SKEW
        && (up->conf->redis || zone->used < zone->capacity / 2))
    {
        return;
    }

    ngx_queue_remove(&entry->queue);
    ngx_queue_insert_tail(&zone->entries[entry->header.state], &entry->queue);

    if (up->conf->redis) {
        (void) ngx_mcp_cache_report(zone, entry);

    } else {
        entry->covered =
            (uint32_t) (ngx_current_msec + ngx_mcp_touch_slack(up));
    }
}

static void
hold(ngx_mcp_upstream_t *up, ngx_mcp_zone_t *zone, ngx_mcp_entry_t *entry,
     ngx_mcp_use_t *use)
{
    use->token = entry->token;
    use->moving = entry->server->drain == NGX_MCP_DRAIN_MOVE
                  && (up->conf->redis == NULL
                      || ngx_mcp_since(entry->server->marked) >= MARK_TIME);

    if (entry->header.state != NGX_MCP_RECORD_LIVE || use->passive) {
        return;
    }

    /* it is to leave; only a lone edge knows that it has no call elsewhere */

    if (entry->header.reason == NGX_MCP_REASON_DRAINED
        && (up->conf->redis == NULL || zone->sync.edges == 1))
    {
        use->moving = 1;
    }

    ngx_mcp_entry_recount(zone, entry);

    if (use->refs_id != entry->refs_id && entry->users < 0xffff) {
        use->refs_id = entry->refs_id;
        entry->users++;
        entry->calls += !use->stream;
    }

    use->alone = entry->calls == 1;
    use->ahead = use->stream;

    touch(up, entry, use->ahead ? ngx_mcp_use_ahead(up) : 0);
}

static void
enlist(ngx_mcp_upstream_t *up, ngx_mcp_use_t *use)
{
    if (use->passive) {
        return;
    }

    if (use->active) {
        ngx_queue_remove(&use->queue);
    }

    use->active = 1;
    use->renewed = ngx_current_msec;

    ngx_queue_insert_tail(&up->worker->uses[use->ahead], &use->queue);
    use->ahead = 0;
}

ngx_mcp_cached_e
ngx_mcp_cache_use(ngx_mcp_upstream_t *up, ngx_mcp_use_t *use,
                  const ngx_mcp_hash_t *owner, ngx_pool_t *pool,
                  ngx_mcp_record_t *record)
{
    ngx_mcp_zone_t  *zone = up->zone;
    ngx_mcp_entry_t *entry;
    ngx_mcp_cached_e rc = NGX_MCP_CACHE_HIT;

    ngx_mcp_zone_lock(zone);

    entry = ngx_mcp_entry_find(zone, &use->key);

    if (entry == NULL || !ngx_mcp_owned_by(&entry->header, owner)) {
        ngx_mcp_zone_unlock(zone);
        return entry ? NGX_MCP_CACHE_FOREIGN : NGX_MCP_CACHE_MISS;
    }

    ngx_mcp_entry_view(entry, record);

    record->origin.len = 0;
    record->sealed.len = 0;
    record->restore.len = ngx_mcp_belief_len(&record->restore);

    if (ngx_mcp_record_copy(pool, record, record) != NGX_OK) {
        ngx_memzero(record, sizeof(ngx_mcp_record_t));
        rc = NGX_MCP_CACHE_ERROR;

    } else if (entry->stale || entry->claimed
               || entry->header.reason == NGX_MCP_REASON_DRAINED
               || (up->conf->redis
                   && entry->server->drain == NGX_MCP_DRAIN_MOVE))
    {
        rc = NGX_MCP_CACHE_STALE;
    }

    hold(up, zone, entry, use);

    ngx_mcp_zone_unlock(zone);

    enlist(up, use);

    return rc;
}

ngx_flag_t
ngx_mcp_use_renew(ngx_mcp_upstream_t *up, ngx_mcp_use_t *use)
{
    ngx_flag_t       left = 0;
    ngx_mcp_zone_t  *zone = up->zone;
    ngx_mcp_entry_t *entry;

    ngx_mcp_zone_lock(zone);

    entry = ngx_mcp_entry_find(zone, &use->key);

    if (entry) {
        hold(up, zone, entry, use);
        left = entry->stale || entry->header.generation != use->generation;
    }

    ngx_mcp_zone_unlock(zone);

    enlist(up, use);

    return left && !use->stream;
}

void
ngx_mcp_use_end(ngx_mcp_upstream_t *up, ngx_mcp_use_t *use)
{
    ngx_mcp_zone_t  *zone = up->zone;
    ngx_mcp_entry_t *entry;

    if (!use->active) {
        return;
    }

    use->active = 0;
    ngx_queue_remove(&use->queue);

    ngx_mcp_zone_lock(zone);

    entry = ngx_mcp_entry_find(zone, &use->key);

    if (entry && entry->header.state == NGX_MCP_RECORD_LIVE) {
        if (entry->refs_id == use->refs_id) {
            entry->users--;
            entry->calls -= !use->stream;
        }

        if (use->stream && entry->users == entry->calls) {
            entry->active = ngx_current_msec;
        }

        entry->token = use->token;

        touch(up, entry, 0);
    }

    ngx_mcp_zone_unlock(zone);

    use->refs_id = 0;
}

static ngx_mcp_cached_e
freshness(ngx_mcp_entry_t *entry)
{
    if (entry == NULL || ngx_mcp_entry_lapsed(entry)) {
        return NGX_MCP_CACHE_MISS;
    }

    return entry->stale ? NGX_MCP_CACHE_STALE : NGX_MCP_CACHE_HIT;
}

ngx_mcp_cached_e
ngx_mcp_cache_look(ngx_mcp_upstream_t *up, const ngx_mcp_hash_t *key,
                   ngx_mcp_record_header_t *header, ngx_pool_t *pool,
                   ngx_str_t *server, ngx_mcp_look_e how)
{
    ngx_mcp_zone_t  *zone = up->zone;
    ngx_mcp_entry_t *entry;
    ngx_mcp_cached_e rc;

    ngx_mcp_zone_lock(zone);

    entry = ngx_mcp_entry_find(zone, key);
    rc = freshness(entry);

    if (entry && (server == NULL || rc == NGX_MCP_CACHE_HIT)) {
        if (header) {
            *header = entry->header;
        }

        if (server
            && ngx_mcp_str_copy(pool, server, &entry->server->name) != NGX_OK) {
            rc = NGX_MCP_CACHE_ERROR;
        }

        entry->watched |= how == NGX_MCP_LOOK_WATCH;

        if (how == NGX_MCP_LOOK_USE
            && (entry->header.state == NGX_MCP_RECORD_LIVE
                || entry->header.state == NGX_MCP_RECORD_PIN))
        {
            touch(up, entry, 0);
        }
    }

    ngx_mcp_zone_unlock(zone);

    return rc;
}

ngx_mcp_cached_e
ngx_mcp_cache_read(ngx_mcp_upstream_t *up, ngx_pool_t *pool,
                   ngx_mcp_record_t *record, ngx_str_t *body)
{
    ngx_mcp_zone_t  *zone = up->zone;
    ngx_mcp_entry_t *entry;
    ngx_mcp_cached_e rc;
    ngx_mcp_record_t view;

    ngx_mcp_zone_lock(zone);

    entry = ngx_mcp_entry_find(zone, &record->key);
    rc = freshness(entry);

    if (rc != NGX_MCP_CACHE_MISS) {
        ngx_mcp_entry_view(entry, &view);

        if (ngx_mcp_record_copy(pool, record, &view) != NGX_OK
            || (body && entry->body && entry->body->bytes.len
                && ngx_mcp_str_copy(pool, body, &entry->body->bytes) != NGX_OK))
        {
            rc = NGX_MCP_CACHE_ERROR;

        } else if (up->conf->redis && ngx_mcp_record_is_shed(&view.header)) {
            rc = NGX_MCP_CACHE_STALE; /* a change must not take them out of
                                         Redis too */
        }
    }

    ngx_mcp_zone_unlock(zone);

    return rc;
}

ngx_flag_t
ngx_mcp_cache_admits_body(ngx_mcp_upstream_t            *up,
                          const ngx_mcp_record_header_t *header, size_t size)
{
    ngx_flag_t        admits;
    ngx_mcp_blob_t   *blob;
    ngx_mcp_zone_t   *zone = up->zone;
    ngx_mcp_client_t *client;

    ngx_mcp_zone_lock(zone);

    blob = ngx_mcp_node_find(zone, NGX_MCP_NODE_BLOB, &header->body);
    client = ngx_mcp_node_find(zone, NGX_MCP_NODE_CLIENT, &header->client);

    admits = (blob && blob->bytes.len)
             || (client ? client->body_bytes : 0) + size <= zone->allowance;

    ngx_mcp_zone_unlock(zone);

    return admits;
}

#if (NGX_DEBUG)
static const char *const state_names[] = {"",      "live",   "dormant",
                                          "ended", "pinned", "pending"};
#endif

static ngx_flag_t
is_growth(ngx_mcp_entry_t *entry, const ngx_mcp_record_t *record)
{
    return ngx_mcp_slab_size(ngx_mcp_entry_size(record))
           > ngx_mcp_slab_size(entry->node.size);
}

ngx_mcp_entry_t *
ngx_mcp_cache_write(ngx_mcp_upstream_t *up, const ngx_mcp_record_t *record,
                    ngx_flag_t abandon)
{
    ngx_uint_t       evict;
    ngx_mcp_zone_t  *zone = up->zone;
    ngx_mcp_entry_t *entry;

    ngx_mcp_debug_key(up->log, &record->key,
                      "zone stores a %s record on \"%V\", generation %uD",
                      state_names[record->header.state], &record->server,
                      record->header.generation);

    /* eviction could end the very session that is being changed */

    entry = ngx_mcp_entry_find(zone, &record->key);

    if (entry && is_growth(entry, record) && ngx_mcp_zone_is_full(zone)) {
        /* the header of a call must not eat into the reserve */

        for (evict = 0; evict < MAX_SHED && ngx_mcp_zone_is_full(zone)
                        && ngx_mcp_shed_headers(up);
             evict++)
        {
            /* void */
        }

        entry = ngx_mcp_entry_find(zone, &record->key);
    }

    if (entry) {
        return is_growth(entry, record)
                       && ngx_mcp_client_barred(zone, &record->header.client)
                   ? NULL
                   : ngx_mcp_entry_write(zone, record, abandon);
    }

    /* a fragmented slab can fail below the zone's capacity */

    for (evict = 0; evict <= 32; evict += 16) {
        if (ngx_mcp_zone_evict(up, evict, &record->header.client) != NGX_OK
            && ngx_mcp_client_barred(zone, &record->header.client))
        {
            break;
        }

        entry = ngx_mcp_entry_write(zone, record, 0);
        if (entry) {
            return entry;
        }
    }

    return NULL;
}

/*
 * A change that this edge has read since that position may have been
 * to this record, so the entry then starts stale.
 */
void
ngx_mcp_store_learn(ngx_mcp_upstream_t *up, const ngx_mcp_record_t *record,
                    uint64_t position, ngx_flag_t unclaimed)
{
    uint64_t         seq = position + 1;
    ngx_mcp_zone_t  *zone = up->zone;
    ngx_mcp_entry_t *entry;
    ngx_flag_t       counted;

    entry = ngx_mcp_entry_find_valid(zone, &record->key);

    if (entry && !entry->stale
        && ngx_mcp_record_compare(&entry->header, &record->header) > 0)
    {
        return;
    }

    counted = entry && !entry->stale;
    entry = ngx_mcp_cache_write(up, record, 0);

    if (entry == NULL) {
        entry = ngx_mcp_entry_find(zone, &record->key);
        seq = 0;

    } else if (!counted && record->header.state == NGX_MCP_RECORD_LIVE) {
        entry->server->elsewhere -= entry->server->elsewhere != 0;
        entry->server->sample -= entry->server->sample != 0;

        /* how long its key has left is not known here */
        entry->renewed = ngx_mcp_hour() - 24;
    }

    if (entry && entry->header.state != NGX_MCP_RECORD_ENDED
        && (seq == 0 || zone->sync.cursor >= seq))
    {
        ngx_mcp_entry_set_stale(zone, entry);

    } else if (entry && unclaimed) {
        entry->claimed = 0;
    }
}

int32_t
ngx_mcp_entry_offset(ngx_mcp_upstream_t *up, ngx_mcp_entry_t *entry)
{
    ngx_msec_int_t offset = ngx_min(-ngx_mcp_since(entry->active), 0);

    if (ngx_mcp_record_idles(&entry->header) && entry->used) {
        offset += ngx_mcp_touch_slack(up);
        entry->covered = (uint32_t) (ngx_current_msec + offset);
    }

    return (int32_t) ngx_max(offset, -INT32_MAX);
}
