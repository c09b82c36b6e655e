#include "session/session.h"

/* For each worker and upstream. Each server has a bound of its own. */
#define MAX_RUNNING 256

/* For a server whose clients leave no connection: one to go, one to follow. */
#define MAX_CROWDED 2

#define MAX_ATTEMPTS 10
#define FIRST_RETRY 1000

/* Shorter than the lease, so that no second DELETE overlaps it. */
#define DELETE_TIME (NGX_MCP_DELETE_LEASE - 3000)

struct ngx_mcp_reaper_s {
    ngx_mcp_query_t   query;   /* settles and leases pending deletes */
    ngx_event_t       event;   /* runs that query */
    ngx_uint_t        running; /* DELETEs under way */
    ngx_uint_t        done;    /* elements of "settled" */
    ngx_mcp_settled_t settled[MAX_RUNNING]; /* for the store to hear of */
};

typedef struct {
    ngx_mcp_oneshot_t shot; /* the DELETE */
    ngx_mcp_item_t    item; /* the session, and the attempt */
} deletion_t;

/* Why a server did not take the DELETE's credentials, and what helps. */
static const char *
explain_refusal(deletion_t *d)
{
    ngx_str_t         headers;
    ngx_mcp_record_t *record = &d->item.record;

    if (ngx_mcp_remembered_headers(d->shot.route.pool, d->shot.route.up, record,
                                   &headers)
        != NGX_OK)
    {
        return "its headers were sealed with a secret that is gone";
    }

    if (headers.len) {
        return record->header.flags & NGX_MCP_FLAG_OWNED
                   ? "the credentials that it carried have expired, or do not "
                     "suffice"
                   : "the credentials that it carried have expired, or do not "
                     "suffice; "
                     "\"mcp_owner\" or a shorter \"mcp_idle_timeout\" helps "
                     "with those that expire";
    }

    return record->header.shed ? "the zone was full and had dropped its "
                                 "headers; raise size= in \"mcp_affinity\""
                               : "it carried no credentials; name their "
                                 "headers in \"mcp_remember_headers\"";
}

/* Decides what becomes of a DELETE that was tried. */
static void
judge(deletion_t *d, ngx_mcp_settled_t *settled)
{
    u_char             *label = d->item.record.key.bytes;
    ngx_uint_t          status = d->shot.detached.status;
    ngx_mcp_upstream_t *up = d->shot.route.up;
    ngx_str_t          *server = &d->item.record.server;
    ngx_flag_t          lost = ngx_mcp_detached_lost(&d->shot.detached);
    ngx_flag_t          last = d->item.attempt >= MAX_ATTEMPTS;
    ngx_flag_t          refused =
        status == NGX_HTTP_UNAUTHORIZED || status == NGX_HTTP_FORBIDDEN;

    *settled = (ngx_mcp_settled_t){.key = d->item.record.key};

    if (lost
        || (status && status < NGX_HTTP_INTERNAL_SERVER_ERROR && !refused
            && status != NGX_HTTP_TOO_MANY_REQUESTS))
    {
        ngx_mcp_store_count(up, deletes, 1);
        ngx_log_error(NGX_LOG_INFO, up->log, 0,
                      "mcp server \"%V\" answered %ui to DELETE, session: %*xs",
                      server, status, NGX_MCP_LABEL_LEN, label);

        if (!lost && status >= NGX_HTTP_SPECIAL_RESPONSE) {
            ngx_mcp_store_count(up, left[NGX_MCP_LEFT_REFUSED], 1);
        }

        return;
    }

    if (status == 0 && d->shot.route.failure == NGX_MCP_SERVER_BUSY) {
        ngx_mcp_debug_key(up->log, &settled->key,
                          "server \"%V\" is too busy for the DELETE", server);
        settled->untried = 1;
        settled->retry = d->shot.route.crowded ? 1 : FIRST_RETRY;
        return;
    }

    ngx_mcp_store_count(up, failed_deletes, 1);

    if (refused) {
        settled->refused =
            (d->item.record.header.flags & NGX_MCP_FLAG_OWNED) && !last;

        ngx_log_error(NGX_LOG_WARN, up->log, 0,
                      "mcp server \"%V\" answered %ui to the DELETE of an idle "
                      "or ended session, which %s: %s, session: %*xs",
                      server, status,
                      settled->refused ? "awaits its owner's next token"
                                       : "stays there",
                      explain_refusal(d), NGX_MCP_LABEL_LEN, label);

        if (!settled->refused) {
            ngx_mcp_store_count(up, left[NGX_MCP_LEFT_REFUSED], 1);
        }

    } else if (ngx_mcp_server_listing(up, server) == NGX_MCP_LISTING_MISSING
               && !ngx_mcp_server_listed_elsewhere(up, server))
    {
        ngx_log_error(NGX_LOG_INFO, up->log, 0,
                      "mcp gives up the DELETE on server \"%V\", which no edge "
                      "lists, session: %*xs",
                      server, NGX_MCP_LABEL_LEN, label);
        ngx_mcp_store_count(up, left[NGX_MCP_LEFT_UNLISTED], 1);

    } else if (!last) {
        settled->retry = (ngx_msec_t) FIRST_RETRY << (d->item.attempt - 1);

    } else {
        ngx_log_error(NGX_LOG_WARN, up->log, 0,
                      "mcp gives up the DELETE on server \"%V\" after %ui "
                      "attempts, session: %*xs",
                      server, d->item.attempt, NGX_MCP_LABEL_LEN, label);
        ngx_mcp_store_count(up, left[NGX_MCP_LEFT_FAILED], 1);
    }
}

static void
on_deletion(ngx_mcp_oneshot_t *shot)
{
    ngx_mcp_reaper_t *reaper = shot->route.up->worker->reaper;

    judge((deletion_t *) shot, &reaper->settled[reaper->done++]);

    if (shot->event.timedout && shot->route.backend
        && shot->detached.status == 0) {
        ngx_mcp_backend_failed(shot->route.backend, 0);
    }

    reaper->running--;

    if (shot->backend) {
        shot->backend->deletes--;
    }

    /* those that finish together are settled together */

    if (!reaper->event.timer_set) {
        ngx_add_timer(&reaper->event, 1);
    }
}

/* If memory is short, the pending delete's lease runs out and it is tried
 * again. */
static void
start_deletion(ngx_mcp_upstream_t *up, ngx_mcp_item_t *item)
{
    ngx_mcp_snapshot_t     *t = NULL;
    ngx_mcp_detached_args_t message = {.method = NGX_HTTP_DELETE};
    deletion_t             *d =
        ngx_mcp_oneshot_create(up, &item->record.server, NGX_MCP_PURPOSE_DELETE,
                               DELETE_TIME, on_deletion, sizeof(*d));

    if (d == NULL) {
        return;
    }

    if (ngx_mcp_record_copy(d->shot.route.pool, &d->item.record, &item->record)
        != NGX_OK)
    {
        ngx_mcp_oneshot_free(&d->shot);
        return;
    }

    if (ngx_mcp_server_listing(up, &item->record.server)
        != NGX_MCP_LISTING_MISSING) {
        t = ngx_mcp_snapshot_from_record(d->shot.route.pool, up,
                                         &d->item.record);
    }

    d->item.attempt = ngx_max(item->attempt, 1);
    message.backend_id = d->item.record.backend_id;
    up->worker->reaper->running++;

    if (d->shot.backend) {
        d->shot.backend->deletes++;
    }

    ngx_mcp_oneshot_send(&d->shot, t, &message);
}

static void
on_deletes(ngx_mcp_query_t *q)
{
    ngx_uint_t        i;
    ngx_mcp_reaper_t *reaper = q->data;

    for (i = 0; q->result == NGX_MCP_RESULT_OK && i < q->items->nelts
                && reaper->running + reaper->done < MAX_RUNNING;
         i++)
    {
        start_deletion(q->up, (ngx_mcp_item_t *) q->items->elts + i);
    }

    ngx_destroy_pool(q->pool);
    q->pool = NULL;

    if (reaper->done && !reaper->event.timer_set) {
        ngx_add_timer(&reaper->event, 1);
    }
}

/* An unhealthy server's DELETEs wait for its return, and use up no attempts. */
static void
measure_rooms(ngx_mcp_upstream_t *up)
{
    ngx_uint_t         most;
    ngx_queue_t       *q;
    ngx_mcp_backend_t *backend;

    ngx_mcp_each(q, &up->worker->backends) {
        backend = ngx_mcp_backend_of(q);
        most = backend->yielding ? MAX_CROWDED : NGX_MCP_MAX_AT_ONCE;

        if (up->health && backend->health->unhealthy) {
            most = 0;
        }

        backend->room = most - ngx_min(backend->deletes, most);
    }
}

void
ngx_mcp_reaper_tick(ngx_mcp_upstream_t *up)
{
    ngx_mcp_reaper_t *reaper = up->worker->reaper;
    ngx_uint_t        done = reaper->done;
    ngx_uint_t        room = ngx_exiting ? 0 : MAX_RUNNING - reaper->running;

    if (reaper->query.pool
        || (done == 0 && (room == 0 || !ngx_mcp_store_has_deletes(up))))
    {
        return;
    }

    reaper->query.pool = ngx_create_pool(8192, up->log);

    if (reaper->query.pool) {
        reaper->done = 0;
        measure_rooms(up);
        ngx_mcp_store_deletes(&reaper->query, reaper->settled, done, room);
    }
}

static void
on_event(ngx_event_t *ev)
{
    ngx_mcp_reaper_tick(ev->data);
}

ngx_int_t
ngx_mcp_reaper_start(ngx_cycle_t *cycle, ngx_mcp_upstream_t *up)
{
    ngx_mcp_reaper_t *reaper = ngx_pcalloc(cycle->pool, sizeof(*reaper));

    if (reaper == NULL) {
        return NGX_ERROR;
    }

    reaper->query.up = up;
    reaper->query.handler = on_deletes;
    reaper->query.data = reaper;

    ngx_mcp_event_init(&reaper->event, on_event, up, up->log);
    up->worker->reaper = reaper;

    return NGX_OK;
}
