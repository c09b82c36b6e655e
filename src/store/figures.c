#include "store/figures.h"
#include "store/slots.h"

/* For the reports of other edges to have been made after a drain mark. */
#define REPORT_TIME 1500

ngx_mcp_row_t *
ngx_mcp_figures_server(ngx_mcp_figures_t *figures, const ngx_str_t *name)
{
    return (ngx_mcp_row_t *) ngx_str_rbtree_lookup(&figures->names,
                                                   (ngx_str_t *) name, 0);
}

/* The array has room for all, so no row moves. */
static ngx_mcp_row_t *
get_row(ngx_mcp_figures_t *figures, const ngx_str_t *name)
{
    ngx_mcp_row_t *row = ngx_mcp_figures_server(figures, name);

    if (row == NULL) {
        row =
            (ngx_mcp_row_t *) figures->servers.elts + figures->servers.nelts++;
        *row = (ngx_mcp_row_t){.name = *name};
        ngx_rbtree_insert(&figures->names, &row->node);
    }

    return row;
}

/* Under the lock. "rows" gets the servers that are in use, or listed. */
static ngx_int_t
copy_servers(ngx_mcp_figures_t *figures, ngx_mcp_zone_t *zone,
             ngx_array_t *rows)
{
    ngx_mcp_row_t     row = {.peer = NULL};
    ngx_mcp_load_t    load;
    ngx_mcp_server_t *server;

    ngx_mcp_each_of(server, &zone->servers, queue) {
        load = ngx_mcp_lease_load(server);

        row.sessions = server->sessions + server->elsewhere;
        row.streams = load.streams;
        row.drain = server->drain;
        row.queued = load.queued;
        row.keys =
            figures->up->conf->redis ? server->survey.keys : server->keys;
        row.calls = load.calls + server->survey.calls;
        row.pending = server->pending + server->survey.pending;
        row.awaited =
            figures->up->conf->redis
            && (server->survey.open || server->sample
                || (server->drain
                    && (ngx_msec_int_t) (zone->sync.surveyed - server->marked)
                           < REPORT_TIME));

        if (ngx_mcp_str_is(&server->name, NGX_MCP_PARKING)) {
            figures->parked = row.streams;

        } else if (row.sessions || row.streams || row.drain || server->listed
                   || row.calls || row.pending || row.keys || row.queued
                   || server->survey.open)
        {
            if (ngx_mcp_str_copy(rows->pool, &row.name, &server->name) != NGX_OK
                || ngx_mcp_array_add(rows, &row) != NGX_OK)
            {
                return NGX_ERROR;
            }
        }
    }

    return NGX_OK;
}

static void
copy_endings(ngx_mcp_figures_t *figures, ngx_mcp_endings_t *endings)
{
    ngx_uint_t i;

    for (i = 1; i <= ngx_min(endings->count, NGX_MCP_ENDINGS); i++) {
        figures->endings[figures->ended++] =
            endings->ring[(endings->count - i) % NGX_MCP_ENDINGS];
    }
}

static ngx_int_t
latest_first(const void *one, const void *other)
{
    return ((const ngx_mcp_ending_t *) other)->time
           - ((const ngx_mcp_ending_t *) one)->time;
}

/* Under the lock. */
static void
copy_totals(ngx_mcp_figures_t *figures, ngx_mcp_zone_t *zone)
{
    ngx_flag_t            redis = figures->up->conf->redis != NULL;
    ngx_mcp_sync_state_t *sync = &zone->sync;

    figures->live = redis ? sync->live : zone->counts[NGX_MCP_RECORD_LIVE];
    figures->dormant =
        redis ? sync->dormant : zone->counts[NGX_MCP_RECORD_DORMANT];
    figures->pending =
        redis ? sync->pending : zone->counts[NGX_MCP_RECORD_PENDING];
    figures->edges = redis ? sync->edges : 1;
    figures->store_up = !redis || !zone->report.down;
    figures->store_type = redis ? "redis" : "memory";
    figures->has_latency = redis;
    figures->cached = zone->counts[NGX_MCP_RECORD_LIVE];
    figures->waiting = zone->waiting;
    figures->used = zone->used;
    figures->capacity = zone->capacity;
    figures->stats = zone->stats;
    figures->updated = ngx_time();

    if (redis) {
        figures->report = zone->report;
        figures->updated -= ngx_mcp_since(sync->surveyed) / 1000;
    }

    if (redis && sync->surveyed == 0) {
        figures->updated = 0;
    }

    copy_endings(figures, &zone->ended);
    copy_endings(figures, &zone->dormant);
}

ngx_int_t
ngx_mcp_figures_take(ngx_mcp_figures_t *figures, ngx_mcp_upstream_t *up,
                     ngx_pool_t *pool)
{
    ngx_int_t       rc;
    ngx_mcp_row_t  *row, *copied;
    ngx_mcp_peer_t *peer;
    ngx_array_t     rows, *peers = ngx_mcp_servers_describe(up, pool);
    ngx_mcp_zone_t *zone = up->zone;
    ngx_uint_t      is;

    ngx_memzero(figures, sizeof(ngx_mcp_figures_t));
    figures->up = up;
    figures->session_limit = up->conf->sessions_per_server;
    figures->stream_limit = up->conf->streams_per_server;

    if (peers == NULL
        || ngx_array_init(&rows, pool, peers->nelts + 1, sizeof(ngx_mcp_row_t))
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    ngx_mcp_zone_lock(zone);

    copy_totals(figures, zone);
    rc = copy_servers(figures, zone, &rows);

    ngx_mcp_zone_unlock(zone);

    if (rc != NGX_OK
        || ngx_array_init(&figures->servers, pool, peers->nelts + rows.nelts,
                          sizeof(ngx_mcp_row_t))
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    ngx_sort(figures->endings, figures->ended, sizeof(ngx_mcp_ending_t),
             latest_first);

    ngx_rbtree_init(&figures->names, &figures->nameless,
                    ngx_str_rbtree_insert_value);

    ngx_mcp_each_in(peer, peers) {
        row = get_row(figures, &peer->name);

        /* nginx remembers a failure for fail_timeout, whatever follows it */
        if (peer->failed == 0) {
            peer->conditions &= ~NGX_MCP_PEER_FAILING;
        }

        /* an address that is listed twice is usable if either line is */
        if (row->peer == NULL || (row->peer->conditions & NGX_MCP_PEER_DOWN)) {
            row->peer = peer;
        }
    }

    ngx_mcp_each_in(copied, &rows) {
        row = get_row(figures, &copied->name);

        copied->node = row->node;
        copied->peer = row->peer;
        *row = *copied;
    }

    /* a server that does not answer will not hear its DELETEs either */
    ngx_mcp_each_in(row, &figures->servers) {
        is = row->peer ? row->peer->conditions : NGX_MCP_PEER_DOWN;

        row->stoppable =
            (row->drain || (is & (NGX_MCP_PEER_DOWN | NGX_MCP_PEER_DRAIN)))
            && figures->store_up && !row->awaited && row->sessions == 0
            && row->calls == 0
            && (row->keys == 0 || row->drain == NGX_MCP_DRAIN_MOVE
                || (is & NGX_MCP_PEER_DOWN))
            && (row->pending == 0
                || (is & (NGX_MCP_PEER_REFUSING | NGX_MCP_PEER_UNHEALTHY)));
    }

    figures->calls = up->calls ? ngx_mcp_calls_copy(up, pool) : NULL;

    return up->calls && figures->calls == NULL ? NGX_ERROR : NGX_OK;
}

/* Redis is told of a live session's use in advance, so it knows a range. */
time_t
ngx_mcp_figures_idle_at_most(ngx_mcp_upstream_t *up, const ngx_mcp_item_t *item)
{
    time_t idle = (time_t) item->idle / 1000, most = idle;

    if (up->conf->redis && item->record.header.state == NGX_MCP_RECORD_LIVE) {
        most = ((time_t) item->idle + ngx_mcp_touch_slack(up)) / 1000;
        most = ngx_min(most, ngx_time() - (time_t) item->record.header.created);
    }

    return ngx_max(most, idle);
}
