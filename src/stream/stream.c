/* The course of a listening stream: its start, and its steps. */

#include "stream/stream.h"

/* A resumed call fails once its server is out of reach after this back-off. */
#define CALL_BACKOFF 2000

static void
fail(ngx_mcp_ctx_t *ctx, ngx_mcp_outcome_e outcome)
{
    ctx->stream->failure = outcome;

    ngx_mcp_stream_set_state(ctx->stream, NGX_MCP_STREAM_IS_FAILING);
    ngx_post_event(&ctx->stream->event, &ngx_posted_events);
}

static void
wait_for_call(ngx_mcp_ctx_t *ctx)
{
    if (ngx_mcp_stream_has_call(ctx->stream)) {
        ngx_mcp_stream_lose_call(ctx->stream);
        return;
    }

    ngx_mcp_stream_detach(ctx->stream);
    ngx_mcp_stream_watch(ctx->stream);
    ngx_mcp_stream_set_state(ctx->stream, NGX_MCP_STREAM_IS_IDLE);
    ngx_post_event(&ctx->stream->event, &ngx_posted_events);
}

static void
after_failure(ngx_mcp_stream_t *stream)
{
    ngx_flag_t      waits;
    ngx_mcp_ctx_t  *ctx = stream->ctx;
    ngx_mcp_facts_t facts = {.after = NGX_MCP_AFTER_ALL,
                             .failure = stream->failure};

    if (ctx->kind == NGX_MCP_KIND_LISTEN) {
        facts.listening = stream->accepted;

    } else if (!ctx->legacy) {
        facts.listening =
            stream->opened
            || (stream->reopened && ctx->kind != NGX_MCP_KIND_GET);
    }

    waits = ngx_mcp_next(ctx, &facts) == NGX_MCP_NEXT_WAIT;

    if (ngx_mcp_stream_has_call(stream)
        && (stream->lost
            || (stream->failure == NGX_MCP_SERVER_UNREACHABLE
                && stream->backoff >= CALL_BACKOFF)))
    {
        waits = 0;
    }

    if (stream->failure == NGX_MCP_STREAM_SHUTDOWN
        || (waits && ngx_mcp_stream_is_stranded(stream)))
    {
        ngx_mcp_debug(ctx, "stream has no server in the exiting worker");
        ngx_mcp_stream_send_away(stream);

    } else if (waits) {
        ngx_mcp_stream_back_off(stream, 0);

    } else {
        ngx_mcp_stream_send_error(stream, facts.failure);
    }
}

static void
take_step(ngx_mcp_stream_t *stream)
{
    switch (stream->state) {

    case NGX_MCP_STREAM_IS_FAILING:
        after_failure(stream);
        break;

    case NGX_MCP_STREAM_IS_QUEUED:
        ngx_mcp_stream_wait_for_slot(stream);
        break;

    case NGX_MCP_STREAM_IS_ATTACHING:
    case NGX_MCP_STREAM_IS_CONFIRMING:
    case NGX_MCP_STREAM_IS_RELAYING:
        ngx_mcp_stream_relay(stream);
        break;

    case NGX_MCP_STREAM_IS_BACKING_OFF:
        if (!stream->opened) {
            ngx_mcp_stream_open_in_order(stream);

        } else if (ngx_mcp_since(stream->until) >= 0) {
            ngx_mcp_stream_route(stream);
        }

        break;

    case NGX_MCP_STREAM_IS_IDLE:
        /* a client that waits for a result makes no call to wake its stream */

        if (stream->resumes && stream->session.idle_since
            && ngx_mcp_since(stream->since) >= (ngx_msec_int_t) stream->ctx->up
                                                   ->conf->stream_idle_timeout)
        {
            ngx_mcp_stream_route(stream);

        } else {
            ngx_mcp_stream_open_in_order(stream);
        }

        break;

    default:
        break;
    }
}

static void
flush(ngx_mcp_stream_t *stream)
{
    if (stream->opened
        && (stream->catch_up != NGX_MCP_CATCH_UP_SKIPPING
            || !stream->ctx->writer->flushed)
        && ngx_mcp_writer_flush(stream->ctx->writer) == NGX_ERROR)
    {
        ngx_mcp_stream_finalize(stream, NGX_ERROR);
    }
}

static void
on_stream_event(ngx_event_t *ev)
{
    static void (*const duties[])(ngx_mcp_stream_t *) = {
        flush,
        ngx_mcp_stream_check_exit,
        ngx_mcp_stream_check_user,
        ngx_mcp_stream_check_session,
        ngx_mcp_stream_refuse_events,
        take_step,
        ngx_mcp_stream_end_detached,
        ngx_mcp_stream_claim_early,
        ngx_mcp_stream_limit_client,
        ngx_mcp_stream_check_gap,
        flush,
        ngx_mcp_stream_schedule};

    ngx_uint_t          i;
    ngx_mcp_stream_t   *stream = ev->data;
    ngx_http_request_t *r = stream->ctx->r;
    ngx_connection_t   *c = r->connection;

    ngx_http_set_log_request(c->log, r);

    for (i = 0; i < sizeof(duties) / sizeof(duties[0])
                && stream->state != NGX_MCP_STREAM_IS_CLOSED;
         i++)
    {
        duties[i](stream);
    }

    /* only now, since it may free the stream */

    if (stream->state == NGX_MCP_STREAM_IS_CLOSED) {
        ngx_http_finalize_request(r, stream->verdict);
    }

    ngx_http_run_posted_requests(c);
}

static void
on_writable(ngx_http_request_t *r)
{
    ngx_mcp_ctx_t    *ctx = ngx_http_get_module_ctx(r, ngx_http_mcp_module);
    ngx_connection_t *c = r->connection;

    if (!c->write->timedout) {
        ngx_post_event(&ctx->stream->event, &ngx_posted_events);
        return;
    }

    ngx_log_error(NGX_LOG_INFO, c->log, NGX_ETIMEDOUT, "client timed out");

    c->timedout = 1;
    ngx_http_finalize_request(r, NGX_HTTP_REQUEST_TIME_OUT);
}

static void
free_stream(ngx_mcp_ctx_t *ctx)
{
    ngx_mcp_buffer_free(&ctx->stream->last_id);
    ngx_mcp_buffer_free(&ctx->stream->skip_to);
    ngx_mcp_buffer_free(&ctx->stream->gap.filter);

    if (ctx->stream->pool) {
        ngx_destroy_pool(ctx->stream->pool);
    }
}

static const ngx_mcp_ops_t stream_ops = {.send = ngx_mcp_stream_enqueue,
                                         .fail = fail,
                                         .defer = ngx_mcp_stream_defer,
                                         .wait = wait_for_call,
                                         .stop = ngx_mcp_stream_stop,
                                         .free = free_stream,
                                         .retries = 1};

void
ngx_mcp_stream_start(ngx_mcp_ctx_t *ctx)
{
    ngx_int_t           rc = NGX_ERROR;
    ngx_http_request_t *r = ctx->r;

    ngx_mcp_stream_t *stream = ngx_pcalloc(r->pool, sizeof(ngx_mcp_stream_t));

    if (stream) {
        stream->ctx = ctx;
    }

    if (stream && ngx_mcp_ctx_create_io(ctx) == NGX_OK) {
        rc = ngx_mcp_stream_read_id(stream);
    }

    /* the one status after which a client neither retries nor complains */

    if (rc == NGX_DONE && !ctx->response.header_sent) {
        ngx_mcp_set_outcome(ctx, NGX_MCP_STREAM_ENDED);
        ngx_mcp_finalize_response(ctx, NGX_HTTP_NOT_ALLOWED, NULL);
        return;
    }

    if (rc == NGX_ERROR) {
        ngx_mcp_finalize_error(ctx, NGX_MCP_EDGE_FAILED);
        return;
    }

    stream->opened = ctx->response.header_sent;
    stream->began = ngx_current_msec;
    stream->slot.event = &stream->event;
    stream->rebalance.event = &stream->event;
    stream->parked_slot.event = &stream->event;

    stream->urgent =
        stream->resumes
        || (ctx->kind == NGX_MCP_KIND_LISTEN && !ctx->up->conf->refuse
            && !ngx_mcp_stream_is_events(ctx));

    ctx->stream = stream;
    ctx->ops = &stream_ops;
    ctx->use.stream = 1;
    ctx->route.purpose = NGX_MCP_PURPOSE_STREAM;
    ctx->use.passive = ctx->legacy || ctx->up->conf->ignore_streams;

    r->write_event_handler = on_writable;

    /* the client may have gone before its request was read */

    if (r->connection->read->ready) {
        ngx_post_event(r->connection->read, &ngx_posted_events);

    } else {
        (void) ngx_handle_read_event(r->connection->read, 0);
    }

    ngx_mcp_event_init(&stream->event, on_stream_event, stream,
                       r->connection->log);
    ngx_add_timer(&stream->event, NGX_MCP_STREAM_TICK);

    ngx_mcp_stream_watch_user(stream);
    ngx_mcp_stream_route(stream);
}
