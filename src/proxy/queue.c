/*
 * A waiter stands in the list of the one server that can take it, or in the
 * list for any. Its lease counts it for the edge, and keeps a session's
 * requests in order across workers. Once released, it keeps that lease and a
 * place in the window until the server has had time to begin with it.
 */

#include "proxy/private.h"
#include "shm/worker.h"
#include "http/detached.h"

#define POLL 25

/* Released requests that have no response yet: at first, and at most. */
#define FIRST_WINDOW 4
#define MAX_WINDOW 64

/* After this long at its server, a request counts as begun. */
#define BEGIN_TIME 250

/* Between the attempts of a request that keeps coming back. */
#define PAUSE_STEP 50
#define LONGEST_PAUSE 400

/* Waiters of a list that one pass looks at. */
#define MAX_SEARCH 1024

typedef struct ngx_mcp_queue_s {
    ngx_mcp_upstream_t *up;       /* the upstream */
    ngx_event_t         event;    /* releases what can go */
    ngx_queue_t         any;      /* waiters that any server could take */
    ngx_queue_t         released; /* those in the window */
    ngx_uint_t          running;  /* how many that are */
    ngx_uint_t          window;   /* and may be */
    ngx_uint_t          count;    /* waiters with a lease */
} ngx_mcp_queue_t;

typedef struct ngx_mcp_waiter_s {
    ngx_mcp_ctx_t     *ctx;     /* the request */
    ngx_queue_t        queue;   /* in one of the lists, while it has "lease" */
    ngx_mcp_lease_t   *lease;   /* its place among its session's requests */
    ngx_mcp_backend_t *backend; /* whose list it is in, or NULL */
    ngx_msec_t         since;   /* when it was first queued */
    ngx_msec_t         due;     /* for its next attempt; or to count as begun */
    ngx_uint_t         attempts; /* releases so far */
    ngx_flag_t         released; /* it is in the window */
} ngx_mcp_waiter_t;

#define waiter_of(q) ngx_queue_data(q, ngx_mcp_waiter_t, queue)

static void
set_backend(ngx_mcp_waiter_t *waiter, ngx_mcp_backend_t *backend)
{
    if (waiter->backend) {
        waiter->backend->lease->queued--;
    }

    if (backend) {
        backend->lease->queued++;
    }

    waiter->backend = backend;
}

static void
unlist(ngx_mcp_queue_t *queue, ngx_mcp_waiter_t *waiter)
{
    ngx_queue_remove(&waiter->queue);
    set_backend(waiter, NULL);

    if (waiter->released) {
        waiter->released = 0;
        queue->running--;
    } else {
        waiter->ctx->queue_time = ngx_mcp_since(waiter->since);
    }
}

void
ngx_mcp_queue_leave(ngx_mcp_ctx_t *ctx)
{
    ngx_mcp_waiter_t *waiter = ctx->waiter;
    ngx_mcp_queue_t  *queue;

    if (waiter == NULL || waiter->lease == NULL) {
        return;
    }

    queue = ctx->up->worker->queue;

    if (waiter->released && queue->window < MAX_WINDOW) {
        queue->window++;
    }

    unlist(queue, waiter);
    ngx_mcp_lease_release(ctx->up, &waiter->lease);
    ngx_mcp_store_count(ctx->up, queue_time, ctx->queue_time);

    if (--queue->count) {
        ngx_post_event(&queue->event, &ngx_posted_events);
    } else {
        ctx->up->worker->on_room = NULL;
        ngx_mcp_event_cancel(&queue->event);
    }
}

static void
on_timeout(ngx_mcp_ctx_t *ctx)
{
    ngx_mcp_queue_leave(ctx);
    ngx_mcp_finalize_error(ctx, NGX_MCP_QUEUE_TIMEOUT);
}

/* NGX_OK, NGX_BUSY if the queue is full, or NGX_ERROR. */
static ngx_int_t
join(ngx_mcp_ctx_t *ctx)
{
    ngx_int_t         rc;
    ngx_mcp_hash_t    key = ctx->use.key;
    ngx_mcp_queue_t  *queue = ctx->up->worker->queue;
    ngx_mcp_waiter_t *waiter = ctx->waiter;

    if (waiter == NULL) {
        waiter = ngx_pcalloc(ctx->r->pool, sizeof(ngx_mcp_waiter_t));
        if (waiter == NULL) {
            return NGX_ERROR;
        }

        ctx->waiter = waiter;
        waiter->ctx = ctx;
        waiter->since = ngx_current_msec;

    } else if (waiter->lease) {
        unlist(queue, waiter);
        return NGX_OK;
    }

    if (!ctx->has_key) {
        ngx_mcp_worker_token(ctx->up, &key);
    }

    rc = ngx_mcp_waiting_join(ctx->up, &key, &waiter->lease);
    if (rc != NGX_OK) {
        return rc;
    }

    if (waiter->attempts == 0) {
        ngx_mcp_store_count(ctx->up, queued, 1);
    }

    if (queue->count++ == 0) {
        queue->window = FIRST_WINDOW;
        ctx->up->worker->on_room = &queue->event;
        ngx_mcp_set_timer(&queue->event, POLL);
    }

    return NGX_OK;
}

/* "server" is the only one that can take it, or NULL. */
static void
enqueue(ngx_mcp_ctx_t *ctx, ngx_mcp_outcome_e cause, const ngx_str_t *server)
{
    ngx_mcp_upstream_t *up = ctx->up;
    ngx_connection_t   *c = ctx->r->connection;
    ngx_mcp_backend_t  *backend =
        server ? ngx_mcp_backend_get(up, server) : NULL;
    ngx_int_t         rc = server && backend == NULL ? NGX_ERROR : join(ctx);
    ngx_mcp_waiter_t *waiter = ctx->waiter;
    ngx_msec_int_t    left;
    ngx_queue_t      *q, *list;

    ctx->cause = cause;

    if (rc != NGX_OK) {
        ngx_mcp_finalize_error(ctx,
                               rc == NGX_BUSY ? NGX_MCP_QUEUE_FULL : cause);
        return;
    }

    ngx_mcp_debug(ctx, "is queued in place of: %V",
                  &ngx_mcp_outcomes[cause].name);
    ngx_mcp_set_state(ctx, NGX_MCP_REQUEST_QUEUED);
    ngx_mcp_reservation_free(up, &ctx->route.reservation);

    /* so that its session can leave the server */
    if (ctx->use.moving) {
        ngx_mcp_use_end(up, &ctx->use);
    }

    waiter->due = ngx_current_msec
                  + ngx_min(waiter->attempts * PAUSE_STEP, LONGEST_PAUSE);
    list = backend ? &backend->waiters : &up->worker->queue->any;
    q = ngx_queue_sentinel(list);

    /* one that comes back goes before those that came after it */

    if (waiter->attempts) {
        ngx_mcp_each(q, list) {
            if ((ngx_msec_int_t) ((waiter_of(q))->since - waiter->since) >= 0) {
                break;
            }
        }
    }

    ngx_queue_insert_tail(q, &waiter->queue);
    set_backend(waiter, backend);

    left =
        (ngx_msec_int_t) up->conf->queue_timeout - ngx_mcp_since(waiter->since);
    ngx_mcp_ctx_continue(ctx, on_timeout, ngx_max(left, 1));

    /* the client may have gone during the attempt */
    ctx->r->read_event_handler = ngx_http_test_reading;
    ctx->r->write_event_handler = ngx_http_request_empty_handler;

    if (c->read->ready && ctx->r->http_version < NGX_HTTP_VERSION_20) {
        ngx_post_event(c->read, &ngx_posted_events);
    }
}

void
ngx_mcp_queue_or_fail(ngx_mcp_ctx_t *ctx, ngx_mcp_outcome_e failure)
{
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

    enqueue(ctx, failure, server);
}

static ngx_flag_t
is_away(ngx_mcp_upstream_t *up, ngx_mcp_backend_t *backend)
{
    return backend->health->refusing
           || (up->health && backend->health->unhealthy);
}

ngx_flag_t
ngx_mcp_queue_holds(ngx_mcp_ctx_t *ctx)
{
    ngx_queue_t        *list;
    ngx_mcp_backend_t  *backend;
    ngx_mcp_upstream_t *up = ctx->up;
    const ngx_str_t    *server = ctx->route.pinned ? &ctx->route.server : NULL;

    if (up->conf->queue == 0 || !ngx_mcp_is_watched(ctx)) {
        return 0;
    }

    if (server && !ctx->legacy && ngx_mcp_server_is_unhealthy(up, server)) {
        ngx_mcp_queue_or_fail(ctx, NGX_MCP_SERVER_UNREACHABLE);
        return 1;
    }

    if (!ngx_mcp_waiting_any(up) || ctx->waiter) {
        return 0;
    }

    backend = server ? ngx_mcp_backend_find(up, server) : NULL;
    list = backend ? &backend->waiters : &up->worker->queue->any;

    /* or each connection that comes free would go to a newer request */

    if ((backend ? !is_away(up, backend) : !server) && !ngx_queue_empty(list)
        && (waiter_of(ngx_queue_head(list)))->ctx->cause == NGX_MCP_SERVER_BUSY)
    {
        enqueue(ctx, NGX_MCP_SERVER_BUSY, server);
        return 1;
    }

    if (ctx->has_key && ngx_mcp_waiting_ahead(up, &ctx->use.key, NULL)) {
        enqueue(ctx, NGX_MCP_SERVER_UNREACHABLE, server);
        return 1;
    }

    return 0;
}

static ngx_mcp_waiter_t *
find_next(ngx_mcp_upstream_t *up, ngx_queue_t *list)
{
    ngx_uint_t        n = 0;
    ngx_queue_t      *q;
    ngx_mcp_waiter_t *waiter;

    ngx_mcp_each(q, list) {
        waiter = waiter_of(q);

        if (ngx_mcp_since(waiter->due) >= 0
            && !ngx_mcp_waiting_ahead(up, NULL, waiter->lease))
        {
            return waiter;
        }

        if (++n == MAX_SEARCH) {
            break;
        }
    }

    return NULL;
}

static void
release(ngx_mcp_queue_t *queue, ngx_mcp_waiter_t *waiter)
{
    ngx_mcp_ctx_t    *ctx = waiter->ctx;
    ngx_connection_t *c = ctx->r->connection;

    unlist(queue, waiter);
    ngx_queue_insert_head(&queue->released, &waiter->queue);
    queue->running++;
    waiter->released = 1;
    waiter->attempts++;
    waiter->due = ngx_current_msec + BEGIN_TIME;

    ngx_mcp_ctx_discontinue(ctx);
    ngx_mcp_attempt_reset(ctx);

    ngx_http_set_log_request(c->log, ctx->r);
    ngx_mcp_debug(ctx, "leaves the queue after %M ms", ctx->queue_time);
    ngx_mcp_set_state(ctx, NGX_MCP_REQUEST_ROUTING);

    ngx_mcp_route(ctx);
    ngx_http_run_posted_requests(c);
}

/* A release may end other requests, so each search begins anew. */
static void
release_from(ngx_mcp_queue_t *queue, ngx_queue_t *list, const ngx_str_t *server)
{
    ngx_mcp_waiter_t *waiter;
    ngx_mcp_work_e    work =
        server ? NGX_MCP_WORK_QUEUED : NGX_MCP_WORK_QUEUED_NEW;

    /* a request for a server that has left learns that by being routed */
    while (!ngx_queue_empty(list) && queue->running < queue->window
           && (ngx_mcp_server_available(queue->up, work, server)
               || (server
                   && ngx_mcp_server_listing(queue->up, server)
                          != NGX_MCP_LISTING_UP)))
    {
        waiter = find_next(queue->up, list);
        if (waiter == NULL) {
            return;
        }

        release(queue, waiter);
    }
}

/* Those that waited for a busy server need not wait for a dead one. */
static void
reassign(ngx_mcp_queue_t *queue, ngx_mcp_backend_t *backend)
{
    ngx_queue_t      *q, *next;
    ngx_mcp_waiter_t *waiter;

    ngx_mcp_each_safe(q, next, &backend->waiters) {
        waiter = waiter_of(q);

        if (ngx_mcp_may_move(waiter->ctx)) {
            ngx_mcp_debug(waiter->ctx, "waits for any server");
            waiter->ctx->cause = NGX_MCP_SERVER_UNREACHABLE;
            ngx_queue_remove(q);
            set_backend(waiter, NULL);
            ngx_queue_insert_tail(&queue->any, q);
        }
    }
}

static void
on_queue_poll(ngx_event_t *ev)
{
    ngx_mcp_queue_t   *queue = ev->data;
    ngx_queue_t       *q, *next;
    ngx_mcp_waiter_t  *waiter;
    ngx_mcp_backend_t *backend;

    ngx_mcp_dial(queue->up);

    ngx_mcp_each_safe(q, next, &queue->released) {
        waiter = waiter_of(q);

        if (waiter->ctx->state < NGX_MCP_REQUEST_FORWARDED
            || !waiter->ctx->r->upstream
            || !waiter->ctx->r->upstream->request_sent)
        {
            waiter->due = ngx_current_msec + BEGIN_TIME;

        } else if (ngx_mcp_since(waiter->due) >= 0) {
            ngx_mcp_queue_leave(waiter->ctx);
        }
    }

    ngx_mcp_each(q, &queue->up->worker->backends) {
        backend = ngx_mcp_backend_of(q);

        if (is_away(queue->up, backend)) {
            reassign(queue, backend);
        }

        release_from(queue, &backend->waiters, &backend->name);
    }

    release_from(queue, &queue->any, NULL);

    if (queue->count && !ev->timer_set) {
        ngx_add_timer(ev, POLL);
    }
}

ngx_int_t
ngx_mcp_queue_start(ngx_cycle_t *cycle, ngx_mcp_upstream_t *up)
{
    ngx_mcp_queue_t *queue = ngx_pcalloc(cycle->pool, sizeof(ngx_mcp_queue_t));

    if (queue == NULL) {
        return NGX_ERROR;
    }

    queue->up = up;
    ngx_queue_init(&queue->any);
    ngx_queue_init(&queue->released);
    ngx_mcp_event_init(&queue->event, on_queue_poll, queue, up->log);
    up->worker->queue = queue;

    return NGX_OK;
}
