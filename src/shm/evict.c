/* Takes entries out of the zone. */

#include "shm/entry.h"
#include "shm/worker.h"

/* Bounds on the work done under the lock at one time. */
#define MAX_EVICT 64
#define MAX_SEARCH 64
#define MAX_EXPIRED 256
#define MAX_BUCKETS 4096

/* So many things of heavy clients are compared to choose one. */
#define SAMPLE 8

/* A body that many sessions share frees less than one of them would. */
#define BODY_WORTH_EVICTION 256

/* Half of what the zone has beyond its capacity. */
#define PENDING_SHARE 14

/* Covers the difference between workers' clocks. */
#define CLOCK_MARGIN 20

/* As long as Redis keeps a pending delete. */
#define PENDING_TIME 86400000

/* An idle entry stays cached this long after Redis would have ended it. */
#define CACHE_MARGIN 60000

/* Whether a session could be brought back after its backend's has gone. */
static ngx_flag_t
is_revivable(ngx_mcp_upstream_t *up, ngx_mcp_entry_t *entry)
{
    return up->conf->recover && !(entry->header.flags & NGX_MCP_FLAG_LEGACY)
           && entry->client->counts[NGX_MCP_RECORD_DORMANT]
                  < NGX_MCP_MAX_DORMANT
           && (entry->backend_id_len == 0
               || (entry->body && entry->body->bytes.len));
}

static void
retire(ngx_mcp_zone_t *zone, ngx_mcp_entry_t *entry, ngx_mcp_reason_e reason,
       ngx_flag_t dormant)
{
    ngx_flag_t       abandon;
    ngx_mcp_record_t record;

    ngx_mcp_entry_view(entry, &record);
    abandon = ngx_mcp_record_on_backend(&record);

    record.header.revision++;
    record.header.state = NGX_MCP_RECORD_DORMANT;
    record.header.reason = (u_char) reason;

    if (!dormant) {
        ngx_mcp_record_end(&record, reason, ngx_time());
    }

    ngx_mcp_zone_note_ending(zone,
                             (ngx_mcp_ending_t){record.key, ngx_time(),
                                                record.header.state, reason});

    if (ngx_mcp_entry_write(zone, &record, abandon)) {
        return;
    }

    /* with no room for a tombstone, the backend is freed all the same */

    ngx_mcp_zone_notify(zone, &record.key);

    if (abandon) {
        ngx_mcp_entry_abandon(zone, entry, 0);

    } else {
        ngx_mcp_entry_delete(zone, entry);
    }
}

void
ngx_mcp_retire(ngx_mcp_upstream_t *up, ngx_mcp_entry_t *entry,
               ngx_mcp_reason_e reason)
{
    ngx_mcp_debug_key(up->log, &entry->node.key, "zone retires: %V",
                      &ngx_mcp_outcomes[ngx_mcp_outcome_of(reason)].name);

    retire(up->zone, entry, reason, is_revivable(up, entry));
}

/*
 * The newest go first. The oldest are the next to be needed, and would never
 * last until their DELETE in a zone that stays full.
 */
ngx_flag_t
ngx_mcp_shed_headers(ngx_mcp_upstream_t *up)
{
    ngx_pool_t      *pool;
    ngx_queue_t     *link, *queue;
    ngx_mcp_zone_t  *zone = up->zone;
    ngx_mcp_entry_t *entry, was;
    ngx_mcp_record_t record;

    queue = &zone->sealed[!ngx_queue_empty(&zone->sealed[1])];
    pool = ngx_queue_empty(queue) ? NULL : ngx_create_pool(4096, up->log);

    if (pool == NULL) {
        return 0;
    }

    link = ngx_queue_last(queue);
    ngx_queue_remove(link);
    ngx_queue_init(link);

    entry = ngx_queue_data(link, ngx_mcp_entry_t, tail);
    was = *entry;
    ngx_mcp_entry_view(entry, &record);
    record.header.shed = 1;

    if (!entry->stale
        && ngx_mcp_remembered_shed(pool, &up->keyring, &record.sealed)
               == NGX_OK)
    {
        ngx_mcp_debug_key(up->log, &record.key,
                          "zone drops remembered headers");
        entry = ngx_mcp_entry_write(zone, &record, 0);
    }

    if (entry) {
        entry->diverged = was.diverged;
        entry->unwritten = was.unwritten;
    }

    ngx_destroy_pool(pool);

    return 1;
}

void
ngx_mcp_give_up(ngx_mcp_upstream_t *up, ngx_mcp_entry_t *entry)
{
    ngx_log_error(
        NGX_LOG_WARN, up->log, 0,
        "mcp gives up the DELETE that server \"%V\" refused, and waits no "
        "longer for its owner, session: %*xs",
        &entry->server->name, NGX_MCP_LABEL_LEN, entry->node.key.bytes);

    ngx_atomic_fetch_add(&up->zone->stats.left[NGX_MCP_LEFT_REFUSED], 1);
    ngx_mcp_entry_delete(up->zone, entry);
}

static ngx_flag_t
evict_body(ngx_mcp_zone_t *zone, ngx_flag_t only_heavy)
{
    ngx_uint_t      i;
    ngx_queue_t    *q;
    ngx_mcp_blob_t *blob;

    for (i = 0; i < MAX_SEARCH && !ngx_queue_empty(&zone->bodies); i++) {
        q = ngx_queue_head(&zone->bodies);
        blob = ngx_queue_data(q, ngx_mcp_blob_t, queue);

        if ((blob->refs == 1
             || blob->bytes.len / blob->refs >= BODY_WORTH_EVICTION)
            && (!only_heavy || ngx_mcp_client_heavy(zone, blob->payer)))
        {
            ngx_mcp_blob_empty(zone, blob);
            return 1;
        }

        ngx_queue_remove(q);
        ngx_queue_insert_tail(&zone->bodies, q);
    }

    return 0;
}

/* Whether nothing depends on it. */
static ngx_flag_t
is_spare(ngx_mcp_zone_t *zone, ngx_mcp_entry_t *entry)
{
    return entry->header.state == NGX_MCP_RECORD_LIVE
               ? !ngx_mcp_entry_busy(zone, entry, 0)
               : entry->header.state != NGX_MCP_RECORD_PIN
                     || entry->backend_id_len == 0;
}

static ngx_flag_t
evict(ngx_mcp_upstream_t *up, ngx_mcp_entry_t *entry)
{
    ngx_mcp_zone_t *zone = up->zone;

    if (entry == NULL) {
        return 0;
    }

    ngx_mcp_debug_key(up->log, &entry->node.key, "zone evicts a record");

    if (entry->unwritten
        && (zone->sync.down || zone->sync.behind || zone->sync.scanning))
    {
        ngx_atomic_fetch_add(&zone->stats.dropped, 1);
    }

    if (entry->header.state == NGX_MCP_RECORD_LIVE && up->conf->redis == NULL) {
        retire(zone, entry, NGX_MCP_REASON_EVICTED, 0);

    } else if (entry->header.state == NGX_MCP_RECORD_REFUSED) {
        ngx_mcp_give_up(up, entry);

    } else {
        ngx_mcp_entry_forget(zone, entry);
    }

    return 1;
}

/* Evicts the least recently used spare entry in this state. */
static ngx_flag_t
evict_entry(ngx_mcp_upstream_t *up, ngx_mcp_record_e state)
{
    ngx_mcp_zone_t  *zone = up->zone;
    ngx_uint_t       n = ngx_min(zone->counts[state], MAX_SEARCH);
    ngx_mcp_entry_t *entry;

    while (n--) {
        entry = ngx_mcp_entry_of(ngx_queue_head(&zone->entries[state]));

        if (is_spare(zone, entry)) {
            return evict(up, entry);
        }

        ngx_queue_remove(&entry->queue);
        ngx_queue_insert_tail(&zone->entries[state], &entry->queue);
    }

    return 0;
}

/* A session that is ended keeps its memory until its DELETE has been sent. */
static ngx_flag_t
may_end_session(ngx_mcp_upstream_t *up)
{
    ngx_mcp_zone_t *zone = up->zone;

    ngx_mcp_worker_wake(up);

    return zone->pending < zone->capacity / PENDING_SHARE;
}

/* The spare entries of heavy clients that were found. */
typedef struct {
    ngx_mcp_entry_t
              *entries[NGX_MCP_RECORD_STATES]; /* the least recently used */
    ngx_uint_t seen;                           /* how many there were */
} excess_t;

static void
consider(ngx_mcp_zone_t *zone, excess_t *excess, ngx_mcp_entry_t *entry)
{
    ngx_mcp_entry_t **best = &excess->entries[entry->header.state];

    if (ngx_mcp_client_heavy(zone, entry->client)
        && entry->header.state < NGX_MCP_RECORD_PENDING
        && is_spare(zone, entry))
    {
        excess->seen++;

        if (*best == NULL
            || (ngx_msec_int_t) (entry->active - (*best)->active) < 0) {
            *best = entry;
        }
    }
}

/*
 * An entry has no room for a queue of its client's. But a heavy client holds so
 * much of the zone that a sample of the buckets soon comes upon something.
 */
static void
find_excess(ngx_mcp_zone_t *zone, excess_t *excess)
{
    static const ngx_mcp_record_e states[] = {
        NGX_MCP_RECORD_DORMANT, NGX_MCP_RECORD_PIN, NGX_MCP_RECORD_LIVE};

    ngx_uint_t       i, n, buckets = (ngx_uint_t) 1 << zone->bits;
    ngx_queue_t     *q;
    ngx_mcp_entry_t *entry;

    for (i = 0; i < sizeof(states) / sizeof(states[0]); i++) {
        q = ngx_queue_head(&zone->entries[states[i]]);

        for (n = ngx_min(zone->counts[states[i]], MAX_SEARCH);
             n && !excess->entries[states[i]]; n--)
        {
            consider(zone, excess, ngx_mcp_entry_of(q));
            q = ngx_queue_next(q);
        }
    }

    for (n = ngx_min(buckets, MAX_BUCKETS);
         n && excess->seen < SAMPLE && !excess->entries[NGX_MCP_RECORD_DORMANT];
         n--)
    {
        ngx_mcp_each_entry(entry, zone, zone->evict_cursor++) {
            consider(zone, excess, entry);
        }
    }
}

/* NGX_AGAIN if a heavy client has a session to end, but not yet. */
static ngx_int_t
evict_excess(ngx_mcp_upstream_t *up, ngx_flag_t full)
{
    excess_t        excess = {0};
    ngx_mcp_zone_t *zone = up->zone;

    if (zone->heavy == 0 || up->conf->redis) {
        return NGX_DECLINED;
    }

    find_excess(zone, &excess);

    if (evict(up, excess.entries[NGX_MCP_RECORD_DORMANT]) || evict_body(zone, 1)
        || evict(up, excess.entries[NGX_MCP_RECORD_PIN]))
    {
        return NGX_OK;
    }

    if (excess.entries[NGX_MCP_RECORD_LIVE] == NULL) {
        return NGX_DECLINED;
    }

    return full && may_end_session(up)
                   && evict(up, excess.entries[NGX_MCP_RECORD_LIVE])
               ? NGX_OK
               : NGX_AGAIN;
}

ngx_int_t
ngx_mcp_zone_evict(ngx_mcp_upstream_t *up, ngx_uint_t least,
                   const ngx_mcp_hash_t *client)
{
    ngx_int_t         rc;
    ngx_uint_t        n;
    ngx_flag_t        full;
    ngx_mcp_zone_t   *zone = up->zone;
    ngx_mcp_client_t *asking;

    for (n = 0; n < MAX_EVICT; n++) {
        full = ngx_mcp_zone_is_full(zone);

        if (n >= least && !full) {
            break;
        }

        if (evict_entry(up, NGX_MCP_RECORD_ENDED)
            || evict_entry(up, NGX_MCP_RECORD_REFUSED)
            || ngx_mcp_shed_headers(up))
        {
            continue;
        }

        rc = evict_excess(up, full);

        if (rc == NGX_OK) {
            continue;
        }

        asking = ngx_mcp_node_find(zone, NGX_MCP_NODE_CLIENT, client);

        if (up->conf->redis == NULL && ngx_mcp_client_heavy(zone, asking)) {
            ngx_mcp_debug_log(
                up->log, "zone has no room for a client beyond its allowance");
            return NGX_DECLINED;
        }

        /* until the heavy client's DELETEs are sent, the reserve has room */

        if (rc == NGX_AGAIN) {
            break;
        }

        if (evict_entry(up, NGX_MCP_RECORD_COPY)
            || evict_entry(up, NGX_MCP_RECORD_DORMANT) || evict_body(zone, 0)
            || evict_entry(up, NGX_MCP_RECORD_PIN)
            || (up->conf->redis && evict_entry(up, NGX_MCP_RECORD_LIVE)))
        {
            continue;
        }

        if (!full || !may_end_session(up)
            || !evict_entry(up, NGX_MCP_RECORD_LIVE)) {
            return NGX_DECLINED;
        }
    }

    return NGX_OK;
}

static ngx_flag_t
expire_queue(ngx_mcp_upstream_t *up, ngx_mcp_record_e state, ngx_msec_t after)
{
    ngx_uint_t       n = 0;
    ngx_mcp_zone_t  *zone = up->zone;
    ngx_mcp_entry_t *entry;

    ngx_mcp_each_of(entry, &zone->entries[state], queue) {
        if (ngx_mcp_since(entry->active) < (ngx_msec_int_t) after) {
            break;
        }

        if (++n > MAX_EXPIRED) {
            return 1;
        }

        if (state == NGX_MCP_RECORD_DORMANT && up->conf->redis == NULL) {
            retire(zone, entry, entry->header.reason, 0);

        } else if (state == NGX_MCP_RECORD_REFUSED) {
            ngx_mcp_give_up(up, entry);

        } else if (state != NGX_MCP_RECORD_LIVE || up->conf->redis) {
            ngx_mcp_entry_forget(zone, entry);

        } else if (!ngx_mcp_entry_busy(zone, entry, 0)) {
            ngx_mcp_retire(up, entry, NGX_MCP_REASON_IDLE);
        }
    }

    return 0;
}

/* Pins have lifetimes of their own, so their queue is looked at in turns. */
static void
expire_pins(ngx_mcp_zone_t *zone)
{
    ngx_uint_t       n = ngx_min(zone->counts[NGX_MCP_RECORD_PIN], MAX_SEARCH);
    ngx_queue_t     *pins = &zone->entries[NGX_MCP_RECORD_PIN];
    ngx_mcp_entry_t *entry;

    while (n--) {
        entry = ngx_mcp_entry_of(ngx_queue_head(pins));

        if (ngx_mcp_entry_lapsed(entry)) {
            ngx_mcp_entry_delete(zone, entry);

        } else {
            ngx_queue_remove(&entry->queue);
            ngx_queue_insert_tail(pins, &entry->queue);
        }
    }
}

ngx_flag_t
ngx_mcp_retire_drained(ngx_mcp_upstream_t *up, ngx_mcp_entry_t *entry)
{
    if (entry->header.state != NGX_MCP_RECORD_LIVE
        || ngx_mcp_entry_busy(up->zone, entry, 1) || !is_revivable(up, entry))
    {
        return 0;
    }

    ngx_mcp_retire(up, entry, NGX_MCP_REASON_DRAINED);

    return 1;
}

/* Sessions on a server that is to be emptied go dormant between their calls. */
static void
retire_moving(ngx_mcp_upstream_t *up)
{
    ngx_uint_t       n;
    ngx_flag_t       moving = 0;
    ngx_queue_t     *q;
    ngx_mcp_zone_t  *zone = up->zone;
    ngx_mcp_entry_t *entry;

    ngx_mcp_each(q, &zone->servers) {
        ngx_mcp_server_t *server = ngx_queue_data(q, ngx_mcp_server_t, queue);

        moving |= server->drain == NGX_MCP_DRAIN_MOVE && server->sessions;
    }

    for (n = 0; moving && n < MAX_BUCKETS; n++) {
        ngx_mcp_each_entry(entry, zone, zone->sync.scan++) {
            if (entry->header.state == NGX_MCP_RECORD_LIVE
                && entry->server->drain == NGX_MCP_DRAIN_MOVE
                && ngx_mcp_retire_drained(up, entry))
            {
                break;
            }
        }
    }
}

ngx_flag_t
ngx_mcp_expire(ngx_mcp_upstream_t *up)
{
    ngx_msec_t            idle = ngx_mcp_idle_timeout(up) + CLOCK_MARGIN;
    ngx_flag_t            more;
    ngx_mcp_sync_state_t *sync = &up->zone->sync;

    expire_pins(up->zone);

    if (up->conf->redis) {
        if (sync->down || sync->behind || sync->scanning) {
            return 0; /* this may be the only copy */
        }

        idle += CACHE_MARGIN;

    } else if (up->conf->recover) {
        retire_moving(up);
    }

    more = expire_queue(up, NGX_MCP_RECORD_LIVE, idle);
    more |= expire_queue(up, NGX_MCP_RECORD_DORMANT, up->conf->keep);
    more |= expire_queue(up, NGX_MCP_RECORD_ENDED, NGX_MCP_TOMBSTONE_TIME);

    more |= expire_queue(up, NGX_MCP_RECORD_REFUSED, PENDING_TIME);

    more |= expire_queue(up, NGX_MCP_RECORD_COPY,
                         up->conf->redis ? PENDING_TIME : 0);

    return more;
}
