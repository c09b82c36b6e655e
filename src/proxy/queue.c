/*
 * mcp_queue. A waiter's lease counts it for the edge, and keeps a session's
 * requests in order across workers: only the first of them takes its turn.
 * Once released, it keeps that lease until the server can have begun with it.
 */

#include "proxy/private.h"
#include "upstream/line.h"

#define POLL 25

/*
 * When the next request of a session follows one that is being sent. After an
 * outage, the server gets time to begin with it; for want of a connection, it
 * need only have been written.
 */
#define BEGIN_TIME 250
#define WRITE_TIME 2

/* Between the attempts of a request that keeps coming back. */
#define PAUSE_STEP 50
#define LONGEST_PAUSE 400

/* No notice comes from a worker that was killed. */
#define RECHECK_TIME 1000

typedef struct ngx_mcp_waiter_s {
    ngx_mcp_turn_t   turn;     /* its place among all requests */
    ngx_mcp_lease_t *lease;    /* and among its session's, or NULL */
    ngx_mcp_watch_t  watch;    /* for the one before it there to leave */
    ngx_event_t      event;    /* puts it in line; once it is sent, ends it */
    ngx_msec_t       since;    /* when it was first queued */
    ngx_msec_t       began;    /* when it was last queued, or 0 if released */
    ngx_uint_t       failures; /* that it has been queued in place of */
    ngx_str_t        id;       /* with "routed": the backend's session id */
    unsigned         has_id:1; /* if it has one */
    unsigned         routed:1; /* it is to be sent as it is, not routed anew */
    unsigned         outage:1; /* it has waited for more than a connection */
} ngx_mcp_waiter_t;

/* The one that is being released, until that returns. */
static ngx_mcp_waiter_t *releasing;

static void
end_wait(ngx_mcp_ctx_t *ctx)
{
    ngx_msec_t        waited;
    ngx_mcp_waiter_t *waiter = ctx->waiter;

    ngx_mcp_line_leave(&waiter->turn);
    ngx_mcp_unwatch(ctx->up, &waiter->watch);
    ngx_mcp_event_cancel(&waiter->event);

    if (waiter->began) {
        waited = ngx_current_msec - waiter->began;
        waiter->began = 0;
        ctx->queue_time += waited;
        ngx_mcp_store_count(ctx->up, queue_time, waited);
    }
}

void
ngx_mcp_queue_leave(ngx_mcp_ctx_t *ctx)
{
    if (ctx->waiter && ctx->waiter->lease) {
        end_wait(ctx);
        ngx_mcp_waiting_leave(ctx->up, &ctx->waiter->lease);
    }
}

static void
on_timeout(ngx_mcp_ctx_t *ctx)
{
    ngx_mcp_queue_leave(ctx);
    ngx_mcp_finalize_error(ctx, NGX_MCP_QUEUE_TIMEOUT);
}

static void
on_turn(ngx_mcp_turn_t *turn)
{
    ngx_mcp_ctx_t    *ctx = turn->data;
    ngx_mcp_waiter_t *waiter = ctx->waiter;
    ngx_connection_t *c = ctx->r->connection;

    end_wait(ctx);
    ngx_mcp_ctx_discontinue(ctx);

    ngx_http_set_log_request(c->log, ctx->r);
    ngx_mcp_debug(ctx, "leaves the queue after %M ms", ctx->queue_time);
    ngx_mcp_set_state(ctx, NGX_MCP_REQUEST_ROUTING);

    releasing = waiter;

    if (turn->stranded) {
        ngx_mcp_debug(ctx, "has no server in this worker's configuration");
        ngx_mcp_queue_leave(ctx);
        ngx_mcp_finalize_error(ctx, ctx->kind == NGX_MCP_KIND_INITIALIZE
                                        ? NGX_MCP_SERVERS_DOWN
                                        : NGX_MCP_SERVER_UNREACHABLE);

    } else if (waiter->routed
               && (!ctx->route.pinned
                   || ngx_mcp_server_available(ctx->up, NGX_MCP_WORK_KEY,
                                               &ctx->route.server)))
    {
        ctx->ops->send(ctx, waiter->has_id ? &waiter->id : NULL);

    } else {
        waiter->routed = 0;
        ngx_mcp_reservation_free(ctx->up, &ctx->route.reservation);
        ngx_mcp_attempt_reset(ctx);
        ngx_mcp_route(ctx);
    }

    releasing = NULL;
    ngx_http_run_posted_requests(c);
}

/* Whether an earlier request of its session waits. It then watches for that. */
static ngx_flag_t
defers(ngx_mcp_turn_t *turn)
{
    ngx_mcp_ctx_t    *ctx = turn->data;
    ngx_mcp_waiter_t *waiter = ctx->waiter;

    if (!ngx_mcp_waiting_ahead(ctx->up, NULL, waiter->lease)) {
        return 0;
    }

    ngx_mcp_debug(ctx, "waits for an earlier request of its session");
    ngx_mcp_watch(ctx->up, &waiter->watch, &waiter->lease->id, &waiter->event);
    ngx_add_timer(&waiter->event, RECHECK_TIME);

    return 1;
}

static void
on_waiter_event(ngx_event_t *ev)
{
    ngx_mcp_ctx_t    *ctx = ev->data;
    ngx_mcp_waiter_t *waiter = ctx->waiter;

    if (waiter->turn.waiting) {
        ngx_mcp_event_cancel(ev);

        if (!defers(&waiter->turn)) {
            ngx_mcp_unwatch(ctx->up, &waiter->watch);
            ngx_mcp_line_join(&waiter->turn);
        }

    } else if (ctx->state < NGX_MCP_REQUEST_FORWARDED) {
        /* it is being recovered, and will be sent again */

    } else if (ctx->r->upstream && ctx->r->upstream->request_sent) {
        ngx_mcp_queue_leave(ctx);

    } else {
        ngx_add_timer(ev, waiter->outage ? BEGIN_TIME : POLL);
    }
}

/* Returns 0, or why it cannot wait. */
static ngx_mcp_outcome_e
take_place(ngx_mcp_ctx_t *ctx)
{
    ngx_int_t           rc;
    ngx_mcp_hash_t      key = ctx->use.key;
    ngx_mcp_upstream_t *up = ctx->up;
    ngx_mcp_waiter_t   *waiter = ctx->waiter;
    ngx_flag_t          is_new = waiter == NULL;

    if (is_new) {
        waiter = ctx->waiter = ngx_pcalloc(ctx->r->pool, sizeof(*waiter));
        if (waiter == NULL) {
            return NGX_MCP_EDGE_FAILED;
        }

        waiter->since = ngx_current_msec;
        waiter->turn = (ngx_mcp_turn_t){.route = &ctx->route,
                                        .handler = on_turn,
                                        .defers = defers,
                                        .data = ctx};
        ngx_mcp_event_init(&waiter->event, on_waiter_event, ctx,
                           ctx->r->connection->log);

    } else if (waiter->lease) {
        end_wait(ctx);
        return 0;
    }

    if (!ctx->has_key) {
        ngx_mcp_worker_token(up, &key);
    }

    /* first, so that none that comes once this is counted can be older */
    ngx_mcp_line_ticket(&ctx->route);

    /* one that comes back has had its place */
    rc = ngx_mcp_waiting_join(up, &key, is_new, &waiter->lease);

    if (rc == NGX_ERROR && ngx_mcp_worker_warns(&up->worker->queue_warned)) {
        ngx_log_error(NGX_LOG_WARN, ctx->r->connection->log, 0,
                      "mcp queue is full: the zone of upstream \"%V\" has no "
                      "room; raise size= in \"mcp_affinity\"",
                      &up->name);
    }

    if (rc != NGX_OK) {
        return NGX_MCP_QUEUE_FULL;
    }

    if (is_new) {
        ngx_mcp_store_count(up, queued, 1);
    }

    return 0;
}

/* "server" is the one that it waits for, or NULL. False if it has failed. */
static ngx_flag_t
enqueue(ngx_mcp_ctx_t *ctx, ngx_mcp_outcome_e cause, const ngx_str_t *server)
{
    ngx_mcp_upstream_t *up = ctx->up;
    ngx_mcp_backend_t  *backend =
        server ? ngx_mcp_backend_get(up, server) : NULL;
    ngx_mcp_outcome_e refusal =
        server && backend == NULL ? NGX_MCP_EDGE_FAILED : take_place(ctx);
    ngx_mcp_waiter_t *waiter = ctx->waiter;
    ngx_msec_int_t    left;

    ctx->cause = cause;

    if (refusal) {
        ngx_mcp_finalize_error(ctx, refusal);
        return 0;
    }

    ngx_mcp_debug(ctx, "is queued in place of: %V",
                  &ngx_mcp_outcomes[cause].name);
    ngx_mcp_set_state(ctx, NGX_MCP_REQUEST_QUEUED);

    /* so that its session can leave the server */
    if (ctx->use.moving) {
        ngx_mcp_use_end(up, &ctx->use);
    }

    if (cause != NGX_MCP_SERVER_BUSY) {
        waiter->outage = 1;
    }

    waiter->began = ngx_current_msec;
    waiter->turn.movable = ngx_mcp_may_move(ctx);
    ngx_mcp_line_choose(&waiter->turn, backend);

    left =
        (ngx_msec_int_t) up->conf->queue_timeout - ngx_mcp_since(waiter->since);
    ngx_mcp_ctx_continue(ctx, on_timeout, ngx_max(left, 1));

    ngx_mcp_request_attend(ctx->r);

    return 1;
}

void
ngx_mcp_queue_or_fail(ngx_mcp_ctx_t *ctx, ngx_mcp_outcome_e failure)
{
    ngx_msec_t       pause;
    const ngx_str_t *server = NULL;
    ngx_mcp_facts_t  facts = {.after = NGX_MCP_AFTER_ALL, .failure = failure};

    if (ngx_mcp_next(ctx, &facts) != NGX_MCP_NEXT_WAIT) {
        ngx_mcp_finalize_error(ctx, facts.failure);
        return;
    }

    if (failure == NGX_MCP_SERVER_BUSY || failure == NGX_MCP_SERVER_FAILED
        || !ngx_mcp_may_move(ctx))
    {
        if (ctx->route.preferred) {
            server = &ctx->route.server;

        } else if (ctx->kind == NGX_MCP_KIND_CALL
                   || ctx->kind == NGX_MCP_KIND_TASK) {
            server = &ctx->record.server;
        }
    }

    if (!enqueue(ctx, failure, server)) {
        return;
    }

    ngx_mcp_reservation_free(ctx->up, &ctx->route.reservation);
    ctx->waiter->routed = 0;

    /* out of line meanwhile, it keeps no server from those that can use it */
    pause = ctx->waiter->failures++ * PAUSE_STEP;

    if (pause) {
        ngx_add_timer(&ctx->waiter->event, ngx_min(pause, LONGEST_PAUSE));

    } else {
        ngx_mcp_line_join(&ctx->waiter->turn);
    }
}

ngx_flag_t
ngx_mcp_queue_holds(ngx_mcp_ctx_t *ctx, const ngx_str_t *id)
{
    ngx_mcp_backend_t  *backend;
    ngx_mcp_upstream_t *up = ctx->up;
    ngx_mcp_waiter_t   *waiter = ctx->waiter;
    ngx_mcp_outcome_e   cause = NGX_MCP_SERVER_BUSY;
    const ngx_str_t    *server = ctx->route.pinned ? &ctx->route.server : NULL;

    /* routing it has taken a while, in which its turn would pass again */
    ngx_flag_t routed = waiter && (waiter != releasing || waiter->routed);

    if (up->conf->queue == 0 || !ngx_mcp_is_watched(ctx)) {
        return 0;
    }

    if (server && !ctx->legacy && ngx_mcp_server_is_unhealthy(up, server)) {
        ngx_mcp_queue_or_fail(ctx, NGX_MCP_SERVER_UNREACHABLE);
        return 1;
    }

    if (!ngx_mcp_waiting_any(up)) {
        return 0;
    }

    if (!ngx_mcp_line_must_wait(&ctx->route)) {
        if (waiter && waiter->lease) {
            ngx_mcp_set_timer(&waiter->event,
                              waiter->outage ? BEGIN_TIME : WRITE_TIME);
        }

        if (waiter || !ctx->has_key
            || !ngx_mcp_waiting_ahead(up, &ctx->use.key, NULL)) {
            return 0;
        }

        backend = server ? ngx_mcp_backend_find(up, server) : NULL;

        if (backend && ngx_mcp_backend_is_away(up, backend)) {
            cause = NGX_MCP_SERVER_UNREACHABLE;
        }
    }

    if (!enqueue(ctx, cause, server)) {
        return 1;
    }

    waiter = ctx->waiter;
    waiter->routed = routed && !ctx->use.moving;
    waiter->has_id = id != NULL;

    if (id) {
        waiter->id = *id;
    }

    if (!waiter->routed) {
        ngx_mcp_reservation_free(up, &ctx->route.reservation);
    }

    ngx_mcp_line_join(&waiter->turn);

    return 1;
}

ngx_flag_t
ngx_mcp_queue_has_routed(ngx_mcp_ctx_t *ctx)
{
    return ctx->waiter && ctx->waiter == releasing && ctx->waiter->routed;
}

void
ngx_mcp_queue_serve(ngx_event_t *ev)
{
    ngx_mcp_upstream_t *up = ev->data;

    if (ngx_mcp_line_serve(up) == NGX_AGAIN) {
        ngx_mcp_set_timer(ev, 1);

    } else if (up->worker->turns && !ev->timer_set) {
        ngx_add_timer(ev, POLL);
    }

    ngx_mcp_worker_deliver(up);
}
