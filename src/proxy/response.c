/* nginx's header and body filters: a response's course, up to its end. */

#include "proxy/private.h"
#include "proxy/tools.h"

/* For a server to end a call's stream after the response. */
#define LINGER_TIME 1000

/* Nothing has been sent, so the request can be answered or sent anew. */
static void
start_over(ngx_mcp_ctx_t *ctx)
{
    ngx_mcp_backend_t *backend;
    ngx_flag_t         retried = ctx->response.retried;
    ngx_mcp_outcome_e  failure =
        ctx->response.refused ? ctx->outcome : ctx->route.failure;

    if (ctx->state == NGX_MCP_REQUEST_RELAYING && !ctx->response.broken) {
        ngx_mcp_log(NGX_LOG_ERR, ctx,
                    "mcp server \"%V\" ended its event stream without a "
                    "complete response",
                    &ctx->route.server);
    }

    ngx_mcp_session_settle_issued(ctx);
    ngx_http_clean_header(ctx->r);
    ctx->r->err_status = 0;

    ngx_mcp_reader_free(ctx->reader);
    ngx_mcp_writer_free(ctx->writer);
    ngx_memzero(&ctx->response, sizeof(ngx_mcp_response_t));

    ngx_mcp_set_state(ctx, NGX_MCP_REQUEST_ROUTING);

    if (retried) {
        ctx->route.sent = 0; /* the attempt's end has set it */
        ngx_mcp_route(ctx);
        return;
    }

    if (ctx->lost) {
        ctx->lost = 0;
        ctx->route.sent = 0; /* the server has said that it did not run it */
        failure = NGX_MCP_SESSION_LOST;

        /* it may have been replaced, too quickly for a connection to fail */
        backend = ngx_mcp_backend_find(ctx->up, &ctx->route.server);
        if (backend) {
            ngx_mcp_forget_revisions(backend->health);
        }
    }

    ngx_mcp_go_on(ctx, NGX_MCP_AFTER_SEND, failure);
}

/*
 * Goes on outside of nginx's filters. Once the upstream is done, it sends what
 * has waited, fails, or tries again.
 */
static void
resume_response(ngx_mcp_ctx_t *ctx)
{
    ngx_http_request_t *r = ctx->r;
    ngx_mcp_response_t *response = &ctx->response;

    if (ctx->state == NGX_MCP_REQUEST_PASSING || response->storing) {
        return;
    }

    if (!response->ended) {
        if (ngx_mcp_events_relay(ctx) == NGX_ERROR) {
            ngx_mcp_terminate(r);
        } else {
            r->write_event_handler(r);
        }

        return;
    }

    if (ctx->state == NGX_MCP_REQUEST_RELAYING
        && ngx_mcp_events_settle(ctx) != NGX_OK)
    {
        ngx_http_finalize_request(r, NGX_ERROR);
        return;
    }

    if (ctx->state == NGX_MCP_REQUEST_BUFFERING && !response->broken
        && !response->examined)
    {
        ngx_mcp_body_examine(ctx, NGX_MCP_PART_WHOLE);
    }

    if (response->storing) {
        return;
    }

    ngx_mcp_ctx_discontinue(ctx);

    if (ctx->state == NGX_MCP_REQUEST_RELAYING && response->header_sent) {
        ngx_http_finalize_request(r, ngx_mcp_events_end(ctx));

    } else if (ctx->state == NGX_MCP_REQUEST_BUFFERING && !response->broken) {
        ngx_http_finalize_request(r, ngx_mcp_body_send(ctx, 1));

    } else {
        start_over(ctx);
    }
}

/* Takes the request over from an upstream that has ended. */
static void
take_over(ngx_mcp_ctx_t *ctx)
{
    ctx->r->read_event_handler = ngx_http_test_reading;
    ctx->r->write_event_handler = ngx_http_request_empty_handler;

    ngx_mcp_ctx_continue(ctx, resume_response, 0);
}

void
ngx_mcp_response_abandon(ngx_mcp_ctx_t *ctx, ngx_mcp_outcome_e outcome)
{
    ngx_mcp_response_t *response = &ctx->response;

    if (ngx_mcp_upstream_over(ctx->r) || ctx->state == NGX_MCP_REQUEST_PASSING
        || ngx_mcp_ctx_create_io(ctx) != NGX_OK)
    {
        return;
    }

    ngx_mcp_ctx_discontinue(ctx);
    ngx_mcp_upstream_drop(ctx->r);

    response->ended = 1;
    response->broken = 1;

    if (!response->answered) {
        response->refused = 1;
        ngx_mcp_set_outcome(ctx, outcome);
    }

    if (ctx->state != NGX_MCP_REQUEST_RELAYING || !response->header_sent) {
        ctx->lost = 0;
        ngx_mcp_set_state(ctx, NGX_MCP_REQUEST_DISCARDING);
    }

    take_over(ctx);
}

/* Looks at the header, and returns the request's next state. */
static ngx_mcp_request_e
read_header(ngx_mcp_ctx_t *ctx, size_t *limit)
{
    ngx_flag_t          events;
    ngx_http_request_t *r = ctx->r;

    if (ngx_mcp_upstream_over(r)) {
        /* the copy filter reads this once, for the next attempt too */
        r->filter_need_in_memory = 1;
        ctx->page_status = r->headers_out.status;

        /* a request with no session may be passed to any upstream */
        return ctx->kind != NGX_MCP_KIND_PLAIN
                       || (ctx->rpc
                           && ctx->route.failure != NGX_MCP_WRONG_UPSTREAM)
                   ? NGX_MCP_REQUEST_DISCARDING
                   : NGX_MCP_REQUEST_PASSING;
    }

#if (NGX_HTTP_CACHE)

    /* nginx ends a cached response without another call of the filters */

    if (r->cached && ctx->kind == NGX_MCP_KIND_PLAIN) {
        ngx_mcp_debug(ctx, "passes a cached response");
        (void) ngx_mcp_response_take_id(r);
        return NGX_MCP_REQUEST_PASSING;
    }

#endif

    ctx->page_status = 0;
    ngx_mcp_route_answered(&ctx->route);

    if (ctx->up->health) {
        ngx_mcp_health_note_endpoint(ctx);
    }

    ngx_mcp_response_read_id(ctx);

    /* a client that has its header can get no session, and wants its events now
     */

    if (ctx->early) {
        ctx->response.creating = 0;
        ngx_mcp_response_unbuffer(r);
    }

    if (ctx->legacy && r->headers_out.status / 100 == 3
        && ngx_mcp_legacy_redirect(ctx) != NGX_OK)
    {
        ngx_mcp_response_refuse(ctx, NGX_MCP_EDGE_FAILED);
        r->filter_need_in_memory = 1;
        return NGX_MCP_REQUEST_DISCARDING;
    }

    if (r->method == NGX_HTTP_HEAD || r->headers_out.status < NGX_HTTP_OK) {
        return NGX_MCP_REQUEST_PASSING;
    }

    ctx->response.needs = ngx_mcp_filters_needs(ctx);
    ctx->response.resume = resume_response;

    events = ngx_mcp_response_is_events(r);

    if (ngx_mcp_may_be_refused(ctx) && r->headers_out.status == NGX_HTTP_OK
        && ngx_mcp_revision_read_success(ctx, events))
    {
        ctx->response.retried = 1;
        r->filter_need_in_memory = 1;
        return NGX_MCP_REQUEST_DISCARDING;
    }

    if (events && r->headers_out.status == NGX_HTTP_OK) {
        return NGX_MCP_REQUEST_RELAYING;
    }

    *limit = ngx_mcp_body_limit(ctx);

    if (*limit) {
        r->filter_need_in_memory = 1;
        return NGX_MCP_REQUEST_BUFFERING;
    }

    if (ctx->response.needs & NGX_MCP_NEED_PARTS) {
        r->filter_need_in_memory = 1;
        (void) ngx_mcp_filters_run(
            ctx, &(ngx_mcp_message_t){.part = NGX_MCP_PART_HEAD});
    }

    return NGX_MCP_REQUEST_PASSING;
}

static ngx_int_t
header_filter(ngx_http_request_t *r)
{
    size_t         limit = 0;
    ngx_mcp_ctx_t *ctx = ngx_http_get_module_ctx(r, ngx_http_mcp_module);

    if (ctx == NULL) {
        return ngx_mcp_next_header_filter(r);
    }

    if (ctx->state == NGX_MCP_REQUEST_DETACHED) {
        return ngx_mcp_detached_header(ctx->detached);
    }

    if (ctx->state != NGX_MCP_REQUEST_FORWARDED) {
        return ngx_mcp_response_pass_header(ctx);
    }

    ctx->response.keepalive = r->keepalive;

    ngx_mcp_request_reset_id(ctx);

    if (ctx->policy && ngx_mcp_tools_read_header(ctx) != NGX_OK) {
        ngx_mcp_set_outcome(ctx, NGX_MCP_SERVER_FAILED);
        ngx_mcp_set_state(ctx, NGX_MCP_REQUEST_PASSING);
        return NGX_ERROR;
    }

    ngx_mcp_set_state(ctx, read_header(ctx, &limit));

    if (ctx->state == NGX_MCP_REQUEST_PASSING) {
        return ngx_mcp_response_send_header(ctx, 0);
    }

    if (ngx_mcp_ctx_create_io(ctx) != NGX_OK) {
        ngx_mcp_set_state(ctx, NGX_MCP_REQUEST_PASSING);
        return NGX_ERROR;
    }

    if (ctx->state == NGX_MCP_REQUEST_RELAYING) {
        return ngx_mcp_events_begin(ctx);
    }

    ctx->reader->limit = limit;

    return NGX_OK;
}

/* A body that is too large to wait for is let go, unless a filter needs it. */
static ngx_int_t
buffer_body(ngx_mcp_ctx_t *ctx)
{
    ngx_str_t *body = &ctx->reader->taken.bytes;

    if (ngx_mcp_reader_take(ctx->reader, ctx->r->pool) != NGX_OK) {
        return NGX_ERROR;
    }

    if (ctx->state == NGX_MCP_REQUEST_DISCARDING) {
        ngx_mcp_reader_free(ctx->reader);
        return NGX_OK;
    }

    if (ctx->response.ended || body->len <= ctx->reader->limit
        || ngx_mcp_filters_hold(ctx, body))
    {
        return NGX_OK;
    }

    ngx_mcp_body_examine(ctx, NGX_MCP_PART_HEAD);

    return ctx->state == NGX_MCP_REQUEST_DISCARDING ? NGX_OK
                                                    : ngx_mcp_body_send(ctx, 0);
}

static void
on_left_open(ngx_mcp_ctx_t *ctx)
{
    ngx_mcp_debug(ctx, "ends a stream that is left open after its response");
    ngx_mcp_response_abandon(ctx, 0);
}

static ngx_int_t
body_filter(ngx_http_request_t *r, ngx_chain_t *in)
{
    ngx_int_t      rc;
    ngx_buf_t     *b;
    ngx_chain_t   *cl;
    ngx_mcp_ctx_t *ctx = ngx_http_get_module_ctx(r, ngx_http_mcp_module);

    if (ctx == NULL) {
        return ngx_mcp_next_body_filter(r, in);
    }

    if (ctx->state == NGX_MCP_REQUEST_DETACHED) {
        return ngx_mcp_detached_body(ctx->detached, in);
    }

    if (in) {
        ngx_mcp_route_answered(&ctx->route);
    }

    if (ctx->state == NGX_MCP_REQUEST_PASSING
        && (ctx->response.needs & NGX_MCP_NEED_PARTS))
    {
        for (cl = in; cl; cl = cl->next) {
            b = cl->buf;

            if (ngx_buf_in_memory(b) && b->pos != b->last) {
                (void) ngx_mcp_filters_run(
                    ctx,
                    &(ngx_mcp_message_t){.text = {b->last - b->pos, b->pos},
                                         .part = NGX_MCP_PART_MORE});
            }
        }
    }

    if (ctx->state != NGX_MCP_REQUEST_DISCARDING
        && ctx->state != NGX_MCP_REQUEST_BUFFERING
        && ctx->state != NGX_MCP_REQUEST_RELAYING)
    {
        return ngx_mcp_next_body_filter(r, in);
    }

    if (ctx->response.ended) {
        return NGX_OK;
    }

    /* the upstream's last words are a last buffer or, on a failure, a flush */

    if (ngx_mcp_upstream_over(r)) {
        for (cl = in; cl && !cl->buf->last_buf; cl = cl->next) {
            /* void */
        }

        ctx->response.ended = 1;
        ctx->response.broken = cl == NULL;

        /* nginx gives the connection up, but the module ends its part well */
        if (ngx_mcp_is_watched(ctx)) {
            r->keepalive = ctx->response.keepalive;
        }
    }

    if (ngx_mcp_reader_queue(ctx->reader, r->pool, in) != NGX_OK) {
        return NGX_ERROR;
    }

    rc = ctx->state == NGX_MCP_REQUEST_RELAYING ? ngx_mcp_events_relay(ctx)
                                                : buffer_body(ctx);

    if (rc == NGX_ERROR) {
        return rc;
    }

    if (!ctx->response.ended) {
        if (ctx->response.answered && ctx->response.header_sent
            && !ctx->response.storing && r->upstream->length != 0
            && ngx_mcp_is_watched(ctx) && !ctx->wait.event.timer_set
            && !ctx->wait.event.posted)
        {
            ngx_mcp_ctx_continue(ctx, on_left_open, LINGER_TIME);
        }

        return rc;
    }

    /* while DISCARDING, that is a legacy stream which has ended at its start */
    if (!ngx_mcp_response_delayed(ctx)) {
        ngx_mcp_ctx_discontinue(ctx);
        return ngx_mcp_events_end(ctx);
    }

    r->main->count++;
    take_over(ctx);

    return NGX_DONE;
}

void
ngx_mcp_filter_init(ngx_mcp_step_pt stream_starter)
{
    ngx_mcp_stream_starter = stream_starter;
    ngx_mcp_slow_init();

    ngx_mcp_next_header_filter = ngx_http_top_header_filter;
    ngx_http_top_header_filter = header_filter;

    ngx_mcp_next_body_filter = ngx_http_top_body_filter;
    ngx_http_top_body_filter = body_filter;
}
