#include "session/room.h"
#include "session/worker.h"

/* Bounds on the work done under the lock at one time. */
#define MAX_SHED 64
#define MAX_SEARCH 64
#define MAX_EXPIRED 256
#define MAX_BUCKETS 4096

/* A body that many sessions share frees less than one of them would. */
#define BODY_WORTH_SHEDDING 256

/* Half of what the zone has beyond its capacity. */
#define DOOMED_SHARE 14

/* Covers the difference between workers' clocks. */
#define CLOCK_MARGIN 20

/* An idle entry stays cached this long after Redis would have ended it. */
#define CACHE_MARGIN 60000

/* Whether a session could be brought back after its backend's has gone. */
static ngx_flag_t
is_revivable(ngx_mcp_upstream_t *up, ngx_mcp_entry_t *entry)
{
    return up->conf->recover && !(entry->facts.flags & NGX_MCP_LEGACY)
           && entry->client->counts[NGX_MCP_DORMANT] < NGX_MCP_MAX_DORMANT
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

    record.facts.revision++;
    record.facts.state = NGX_MCP_DORMANT;
    record.facts.reason = (u_char) reason;

    if (!dormant) {
        ngx_mcp_record_end(&record, reason);
    }

    ngx_mcp_zone_note_ending(zone, &record.key, record.facts.state, reason);

    if (ngx_mcp_entry_write(zone, &record, abandon)) {
        return;
    }

    /* with no room for a tombstone, the backend is freed all the same */

    ngx_mcp_zone_notify(zone, &record.key);

    if (abandon) {
        ngx_mcp_entry_orphan(zone, entry, 0);

    } else {
        ngx_mcp_entry_delete(zone, entry);
    }
}

void
ngx_mcp_retire(ngx_mcp_upstream_t *up, ngx_mcp_entry_t *entry,
               ngx_mcp_reason_e reason)
{
    retire(ngx_mcp_zone(up), entry, reason, is_revivable(up, entry));
}

static ngx_flag_t
shed_body(ngx_mcp_zone_t *zone)
{
    ngx_uint_t      i;
    ngx_queue_t    *q;
    ngx_mcp_blob_t *blob;

    for (i = 0; i < 8 && !ngx_queue_empty(&zone->bodies); i++) {
        q = ngx_queue_head(&zone->bodies);
        blob = ngx_queue_data(q, ngx_mcp_blob_t, queue);

        if (blob->refs == 1
            || blob->bytes.len / blob->refs >= BODY_WORTH_SHEDDING) {
            ngx_mcp_blob_empty(zone, blob);
            return 1;
        }

        ngx_queue_remove(q);
        ngx_queue_insert_tail(&zone->bodies, q);
    }

    return 0;
}

/* The least recently used entry in this state that nothing depends on. */
static ngx_mcp_entry_t *
find_spare(ngx_mcp_zone_t *zone, ngx_mcp_state_e state)
{
    ngx_uint_t       n = ngx_min(zone->counts[state], MAX_SEARCH);
    ngx_mcp_entry_t *entry;

    while (n--) {
        entry = ngx_mcp_entry_of(ngx_queue_head(&zone->entries[state]));

        if (state == NGX_MCP_LIVE
                ? !ngx_mcp_entry_busy(zone, entry, 0)
                : state != NGX_MCP_PIN || entry->backend_id_len == 0)
        {
            return entry;
        }

        ngx_queue_remove(&entry->queue);
        ngx_queue_insert_tail(&zone->entries[state], &entry->queue);
    }

    return NULL;
}

static ngx_flag_t
shed_entry(ngx_mcp_upstream_t *up, ngx_mcp_state_e state)
{
    ngx_mcp_zone_t  *zone = ngx_mcp_zone(up);
    ngx_mcp_entry_t *entry = find_spare(zone, state);

    if (entry == NULL) {
        return 0;
    }

    if (state == NGX_MCP_LIVE && up->conf->redis == NULL) {
        retire(zone, entry, NGX_MCP_REASON_EVICTED, 0);

    } else {
        ngx_mcp_entry_forget(zone, entry);
    }

    return 1;
}

static ngx_flag_t
shed_spare(ngx_mcp_upstream_t *up)
{
    return shed_entry(up, NGX_MCP_ENDED) || shed_entry(up, NGX_MCP_DORMANT)
           || shed_body(ngx_mcp_zone(up)) || shed_entry(up, NGX_MCP_PIN)
           || (up->conf->redis && shed_entry(up, NGX_MCP_LIVE));
}

/* A session that is ended keeps its memory until its DELETE has been sent. */
static ngx_flag_t
end_longest_idle(ngx_mcp_upstream_t *up)
{
    ngx_mcp_zone_t *zone = ngx_mcp_zone(up);

    ngx_mcp_worker_wake(up);

    return zone->doomed < zone->capacity / DOOMED_SHARE
           && shed_entry(up, NGX_MCP_LIVE);
}

ngx_int_t
ngx_mcp_make_room(ngx_mcp_upstream_t *up, ngx_uint_t least)
{
    ngx_uint_t      n;
    ngx_flag_t      full;
    ngx_mcp_zone_t *zone = ngx_mcp_zone(up);

    for (n = 0; n < MAX_SHED; n++) {
        full = zone->used - zone->doomed >= zone->capacity;

        if (n >= least && !full) {
            break;
        }

        if (!shed_spare(up) && !(full && end_longest_idle(up))) {
            return NGX_DECLINED;
        }
    }

    return NGX_OK;
}

static ngx_flag_t
expire_queue(ngx_mcp_upstream_t *up, ngx_mcp_state_e state, ngx_msec_t after)
{
    ngx_uint_t       n = 0;
    ngx_queue_t     *q, *next;
    ngx_mcp_zone_t  *zone = ngx_mcp_zone(up);
    ngx_mcp_entry_t *entry;

    ngx_mcp_each_safe(q, next, &zone->entries[state]) {
        entry = ngx_mcp_entry_of(q);

        if (ngx_mcp_since(entry->active) < (ngx_msec_int_t) after) {
            break;
        }

        if (++n > MAX_EXPIRED) {
            return 1;
        }

        if (state == NGX_MCP_DORMANT && up->conf->redis == NULL) {
            retire(zone, entry, entry->facts.reason, 0);

        } else if (state != NGX_MCP_LIVE || up->conf->redis) {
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
    ngx_uint_t       n = ngx_min(zone->counts[NGX_MCP_PIN], MAX_SEARCH);
    ngx_queue_t     *pins = &zone->entries[NGX_MCP_PIN];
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

/* Sessions on a server that is to be emptied go dormant between their calls. */
static void
retire_moving(ngx_mcp_upstream_t *up)
{
    ngx_uint_t       n;
    ngx_flag_t       moving = 0;
    ngx_queue_t     *q;
    ngx_mcp_zone_t  *zone = ngx_mcp_zone(up);
    ngx_mcp_node_t  *node;
    ngx_mcp_entry_t *entry;

    ngx_mcp_each(q, &zone->servers) {
        ngx_mcp_server_t *server = ngx_queue_data(q, ngx_mcp_server_t, queue);

        moving |= server->drain == NGX_MCP_MOVING && server->sessions;
    }

    for (n = 0; moving && n < MAX_BUCKETS; n++) {
        node = zone->buckets[zone->link.scan++ % ((size_t) 1 << zone->bits)];

        for (/* void */; node; node = node->next) {
            entry = (ngx_mcp_entry_t *) node;

            if (node->type == NGX_MCP_NODE_ENTRY
                && entry->facts.state == NGX_MCP_LIVE
                && entry->server->drain == NGX_MCP_MOVING
                && !ngx_mcp_entry_busy(zone, entry, 1)
                && is_revivable(up, entry))
            {
                ngx_mcp_retire(up, entry, NGX_MCP_REASON_DRAINED);
                break;
            }
        }
    }
}

ngx_flag_t
ngx_mcp_expire(ngx_mcp_upstream_t *up)
{
    ngx_msec_t      idle = ngx_mcp_idle_timeout(up) + CLOCK_MARGIN;
    ngx_flag_t      more;
    ngx_mcp_link_t *link = &ngx_mcp_zone(up)->link;

    expire_pins(ngx_mcp_zone(up));

    if (up->conf->redis) {
        if (link->down || link->behind || link->scanning) {
            return 0; /* this may be the only copy */
        }

        idle += CACHE_MARGIN;

    } else if (up->conf->recover) {
        retire_moving(up);
    }

    more = expire_queue(up, NGX_MCP_LIVE, idle);
    more |= expire_queue(up, NGX_MCP_DORMANT, up->conf->keep);
    more |= expire_queue(up, NGX_MCP_ENDED, NGX_MCP_TOMBSTONE_TIME);

    return more;
}
