#include "http/request.h"

/* The limit modules keep these to themselves. */
#define LIMIT_REQ_REJECTED 3
#define LIMIT_CONN_REJECTED 2

#if (NGX_DEBUG)
static const char *const state_names[] = {
    "new",      "reading",   "routing",   "admitting",  "recovering",
    "queued",   "listening", "forwarded", "discarding", "buffering",
    "relaying", "passing",   "detached",  "finished"};
#endif

void
ngx_mcp_set_state(ngx_mcp_ctx_t *ctx, ngx_mcp_request_e state)
{
    if (ctx->state != state) {
        ngx_mcp_debug(ctx, "request state: %s", state_names[state]);
        ctx->state = state;
    }
}

void
ngx_mcp_set_outcome(ngx_mcp_ctx_t *ctx, ngx_mcp_outcome_e outcome)
{
    if (ctx->outcome != outcome) {
        ngx_mcp_debug(ctx, "request outcome: %V",
                      &ngx_mcp_outcomes[outcome].name);
        ctx->outcome = outcome;
    }
}

void
ngx_mcp_ctx_cancel(ngx_mcp_ctx_t *ctx)
{
    ngx_mcp_ctx_discontinue(ctx);

    if (ctx->query) {
        ngx_mcp_store_cancel(ctx->query);
    }

    if (ctx->wait.cleanup) {
        ctx->wait.cleanup(ctx->wait.data);
        ctx->wait.cleanup = NULL;
    }
}

void
ngx_mcp_ctx_await(ngx_mcp_ctx_t *ctx, ngx_mcp_request_e state,
                  ngx_pool_cleanup_pt cleanup, void *data)
{
    ctx->wait.cleanup = cleanup;
    ctx->wait.data = data;

    ngx_mcp_set_state(ctx, state);
}

void
ngx_mcp_attempt_reset(ngx_mcp_ctx_t *ctx)
{
    ngx_memzero(&ctx->attempt, sizeof(ngx_mcp_attempt_t));

    ctx->route.avoid = NULL;
    ctx->route.refusers = NULL;
    ctx->route.pinned = ctx->kind == NGX_MCP_KIND_TASK;
    ctx->route.preferred = 0;
}

/* Names what nginx has done with a request that the module never routed. */
static void
judge_unrouted(ngx_mcp_ctx_t *ctx)
{
    ngx_http_request_t *r = ctx->r;
    ngx_uint_t status = r->err_status ? r->err_status : r->headers_out.status;

    if (ctx->state > NGX_MCP_REQUEST_READING || ctx->outcome || !ctx->up) {
        return;
    }

    if (status >= NGX_HTTP_INTERNAL_SERVER_ERROR
        && r->limit_req_status != LIMIT_REQ_REJECTED
        && r->limit_conn_status != LIMIT_CONN_REJECTED)
    {
        ngx_mcp_set_outcome(ctx, NGX_MCP_NGINX_FAILED);

    } else if (status != NGX_HTTP_CLIENT_CLOSED_REQUEST
               && (status >= NGX_HTTP_BAD_REQUEST || r->error_page))
    {
        ngx_mcp_set_outcome(ctx, NGX_MCP_NGINX_REFUSED);

    } else {
        ngx_mcp_debug(ctx, "request was never routed, and has no outcome");
        ctx->up = NULL;
    }
}

/* Afterwards nothing of the module's writes to the request, or finalizes it. */
static void
let_go(ngx_mcp_ctx_t *ctx)
{
    ngx_str_t           path;
    ngx_http_request_t *r = ctx->r;

    ngx_mcp_ctx_cancel(ctx);

    if (ctx->writer) {
        ngx_mcp_event_cancel(&ctx->writer->heartbeat);
    }

    if (ctx->ops) {
        ctx->ops->stop(ctx);
    }

    ngx_mcp_request_reset_id(ctx);

    /* a legacy message has the backend's id in its query */

    if (ctx->query_sent) {
        path = ngx_mcp_request_path(r);

        /* after a redirect, the arguments may be the new location's */

        if (r->unparsed_uri.len == path.len + 1 + r->args.len
            && ngx_mcp_str_equal(
                &r->args, &(ngx_str_t){r->args.len, path.data + path.len + 1}))
        {
            r->args.len = 0;
        }

        r->unparsed_uri = path;
        ngx_mcp_request_changed(r);
    }
}

/* With post_action, nginx redirects a request where it would have ended it. */
ngx_int_t
ngx_mcp_redirect_handler(ngx_http_request_t *r)
{
    ngx_mcp_ctx_t *ctx;

    if (!r->internal || r != r->main
        || ngx_http_get_module_ctx(r, ngx_http_mcp_module))
    {
        return NGX_DECLINED;
    }

    ctx = ngx_mcp_ctx_find(r);

    if (ctx) {
        ngx_mcp_debug(ctx, "lets go of a redirected request");
        let_go(ctx);

        /* the action's own status is about to replace the request's */

        if (r->post_action) {
            judge_unrouted(ctx);
        }
    }

    return NGX_DECLINED;
}

/* Runs as the request ends, while its output may still be on its way. */
static void
finish(void *data)
{
    ngx_mcp_ctx_t *ctx = data;

    judge_unrouted(ctx);
    ngx_mcp_set_state(ctx, NGX_MCP_REQUEST_FINISHED);

    let_go(ctx);

    if (ctx->up == NULL) {
        return;
    }

    ngx_mcp_reservation_free(ctx->up, &ctx->route.reservation);
    ngx_mcp_use_end(ctx->up, &ctx->use);

    ngx_mcp_store_count(ctx->up, outcomes[ctx->outcome], 1);
}

static void
release(void *data)
{
    ngx_mcp_ctx_t *ctx = data;

    if (ctx->writer) {
        ngx_mcp_reader_free(ctx->reader);
        ngx_mcp_writer_free(ctx->writer);
    }

    if (ctx->ops && ctx->ops->free) {
        ctx->ops->free(ctx);
    }

    /* another module's cleanup may still read a variable */
    ngx_http_set_ctx(ctx->r, NULL, ngx_http_mcp_module);

    ngx_free(ctx);
}

ngx_mcp_ctx_t *
ngx_mcp_ctx_find(ngx_http_request_t *r)
{
    ngx_pool_cleanup_t *cln;
    ngx_mcp_ctx_t *ctx = ngx_http_get_module_ctx(r->main, ngx_http_mcp_module);

    if (ctx || !r->main->internal) {
        return ctx;
    }

    /* a request has no pool while that is being destroyed */

    for (cln = r->main->pool ? r->pool->cleanup : NULL; cln; cln = cln->next) {
        if (cln->handler == release) {
            return cln->data;
        }
    }

    return NULL;
}

ngx_mcp_ctx_t *
ngx_mcp_ctx_get(ngx_http_request_t *r)
{
    ngx_pool_cleanup_t *pool_cleanup;
    ngx_http_cleanup_t *cleanup;
    ngx_mcp_ctx_t      *ctx = ngx_mcp_ctx_find(r);

    if (ctx) {
        return ctx;
    }

    pool_cleanup = ngx_pool_cleanup_add(r->pool, 0);
    cleanup = ngx_http_cleanup_add(r, 0);

    if (pool_cleanup == NULL || cleanup == NULL) {
        return NULL;
    }

    /* in the pool, it would often cost the request one more block */

    ctx = ngx_calloc(sizeof(ngx_mcp_ctx_t), r->connection->log);
    if (ctx == NULL) {
        return NULL;
    }

    pool_cleanup->handler = release;
    pool_cleanup->data = ctx;
    cleanup->handler = finish;
    cleanup->data = ctx;

    ctx->r = r;
    ctx->pool = r->pool;

    ngx_http_set_ctx(r, ctx, ngx_http_mcp_module);

    return ctx;
}

ngx_int_t
ngx_mcp_ctx_create_io(ngx_mcp_ctx_t *ctx)
{
    if (ctx->writer) {
        return NGX_OK;
    }

    ctx->reader = ngx_pcalloc(ctx->r->pool, sizeof(ngx_mcp_reader_t));
    if (ctx->reader == NULL) {
        return NGX_ERROR;
    }

    ctx->writer = ngx_pcalloc(ctx->r->pool, sizeof(ngx_mcp_writer_t));
    if (ctx->writer == NULL) {
        return NGX_ERROR;
    }

    ctx->writer->r = ctx->r;

    return NGX_OK;
}

ngx_mcp_affinity_t *
ngx_mcp_ctx_affinity(ngx_mcp_ctx_t *ctx)
{
    if (ctx->affinity == NULL) {
        ctx->affinity = ngx_pcalloc(ctx->r->pool, sizeof(ngx_mcp_affinity_t));
    }

    return ctx->affinity;
}

ngx_mcp_query_t *
ngx_mcp_ctx_query(ngx_mcp_ctx_t *ctx, ngx_mcp_query_pt handler)
{
    ngx_mcp_query_t *q = ctx->query;

    if (q == NULL) {
        q = ctx->query = ngx_pcalloc(ctx->r->pool, sizeof(ngx_mcp_query_t));
        if (q == NULL) {
            return NULL;
        }
    }

    ngx_mcp_store_cancel(q);

    q->up = ctx->up;
    q->pool = ctx->pool;
    q->connection = ctx->r->connection;
    q->handler = handler;
    q->data = ctx;
    q->record.key = ctx->use.key;

    return q;
}

static void
on_wake(ngx_event_t *ev)
{
    ngx_mcp_ctx_t    *ctx = ev->data;
    ngx_connection_t *c = ctx->r->connection;

    ngx_http_set_log_request(c->log, ctx->r);

    ctx->wait.step(ctx);

    ngx_http_run_posted_requests(c);
}

void
ngx_mcp_ctx_continue(ngx_mcp_ctx_t *ctx, ngx_mcp_step_pt step, ngx_msec_t delay)
{
    ctx->wait.step = step;

    ngx_mcp_event_init(&ctx->wait.event, on_wake, ctx, ctx->r->connection->log);

    if (delay) {
        ngx_mcp_set_timer(&ctx->wait.event, delay);

    } else {
        ngx_post_event(&ctx->wait.event, &ngx_posted_events);
    }
}

void
ngx_mcp_ctx_poll(ngx_mcp_ctx_t *ctx, ngx_mcp_step_pt step, ngx_msec_t delay)
{
    if (ctx->attempt.polled == 0) {
        ctx->attempt.polled = ngx_current_msec;
    }

    ngx_mcp_ctx_continue(ctx, step, delay);
}

void
ngx_mcp_request_attend(ngx_http_request_t *r)
{
    r->read_event_handler = ngx_http_test_reading;
    r->write_event_handler = ngx_http_request_empty_handler;

    /* the client may have gone during an attempt */

    if (r->connection->read->ready && r->http_version < NGX_HTTP_VERSION_20) {
        ngx_post_event(r->connection->read, &ngx_posted_events);
    }
}
