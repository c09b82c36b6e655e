/* The course of a listening stream: its start, routing and back-off. */

#include "stream/stream.h"
#include "http/local_response.h"
#include "proxy/next.h"
#include "proxy/route.h"
#include "proxy/sessionless.h"
#include "session/lifecycle.h"

/* Between two streams of a worker that try again, and from first to last. */
#define PACE 4
#define LONGEST_PACE 60000

#define TICK 1000

/* Ticks fall on multiples of this, so that one wake-up serves many streams. */
#define TICK_GRID 50

#if (NGX_DEBUG)
static const char *const state_names[] = {
    "routing",  "failing",     "queued", "attaching", "confirming",
    "relaying", "backing off", "idle",   "closed"};
#endif

void
ngx_mcp_stream_set_state(ngx_mcp_stream_t *stream, ngx_mcp_stream_e state)
{
    if (stream->state != NGX_MCP_STREAM_IS_CLOSED) {
        ngx_mcp_debug(stream->ctx, "stream state: %s", state_names[state]);
        stream->state = state;
        stream->since = ngx_current_msec;
    }
}

void
ngx_mcp_stream_hang_up(ngx_mcp_stream_t *stream)
{
    if (stream->upstream) {
        ngx_mcp_detached_stop(stream->upstream);
        stream->upstream = NULL;
    }

    if (stream->refusal) {
        ngx_mcp_detached_stop(stream->refusal);
        stream->refusal = NULL;
    }

    if (stream->catch_up != NGX_MCP_CATCH_UP_OVER) {
        stream->catch_up = NGX_MCP_CATCH_UP_NONE;
    }
}

void
ngx_mcp_stream_detach(ngx_mcp_stream_t *stream)
{
    ngx_mcp_stream_hang_up(stream);
    ngx_mcp_slot_release(&stream->slot);
    ngx_mcp_slot_release(&stream->rebalance);
    stream->deferred = 0;
}

void
ngx_mcp_stream_route(ngx_mcp_stream_t *stream)
{
    ngx_pool_t    *pool;
    ngx_mcp_ctx_t *ctx = stream->ctx;

    ngx_mcp_stream_detach(stream);
    ngx_mcp_stream_cancel_check(stream);
    ngx_mcp_ctx_cancel(ctx);
    ngx_mcp_stream_set_state(stream, NGX_MCP_STREAM_IS_ROUTING);

    /* all that one search and one attachment allocate goes with this pool */

    pool = ngx_create_pool(512, ctx->r->connection->log);
    if (pool == NULL) {
        ngx_mcp_fail(ctx, NGX_MCP_EDGE_FAILED);
        return;
    }

    if (stream->pool) {
        ngx_destroy_pool(stream->pool);
    }

    stream->pool = pool;
    stream->failure = 0;

    ctx->pool = pool;
    ctx->route.pool = pool;
    ngx_str_null(&ctx->route.server);
    ngx_memzero(&ctx->record, sizeof(ngx_mcp_record_t));

    ngx_mcp_attempt_reset(ctx);
    ngx_mcp_route(ctx);
}

void
ngx_mcp_stream_back_off(ngx_mcp_stream_t *stream, ngx_msec_t delay)
{
    ngx_msec_t    *paced = &stream->ctx->up->worker->paced;
    ngx_msec_int_t ahead = -ngx_mcp_since(*paced);

    if (delay == 0) {
        stream->backoff = stream->backoff ? ngx_min(2 * stream->backoff,
                                                    NGX_MCP_LONGEST_BACKOFF)
                                          : NGX_MCP_FIRST_BACKOFF;
        delay = stream->backoff / 2 + ngx_random() % stream->backoff;

        /* thousands at once would keep a restarted server from its calls */

        ahead = ahead < 0 || ahead > LONGEST_PACE ? 0 : ahead;
        *paced = ngx_current_msec + ngx_min(ahead + PACE, LONGEST_PACE);
        delay = ngx_max(delay, (ngx_msec_t) ahead);
    }

    ngx_mcp_stream_detach(stream);
    ngx_mcp_stream_set_state(stream, NGX_MCP_STREAM_IS_BACKING_OFF);

    ngx_mcp_debug(stream->ctx, "stream backs off for %M ms", delay);
    stream->until = ngx_current_msec + delay;

    ngx_mcp_stream_open(stream);
}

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
    ngx_mcp_stream_detach(ctx->stream);
    ngx_mcp_stream_watch(ctx->stream);
    ngx_mcp_stream_set_state(ctx->stream, NGX_MCP_STREAM_IS_IDLE);
    ngx_post_event(&ctx->stream->event, &ngx_posted_events);
}

/* Under a cap, a stream with no session needs its server before its slot. */
void
ngx_mcp_stream_enqueue(ngx_mcp_ctx_t *ctx, const ngx_str_t *id)
{
    ngx_mcp_stream_t   *stream = ctx->stream;
    ngx_mcp_srv_conf_t *conf = ctx->up->conf;
    ngx_mcp_outcome_e   refusal = 0;
    ngx_flag_t          kept;

    ngx_mcp_set_state(ctx, NGX_MCP_REQUEST_LISTENING);

    if (ctx->kind == NGX_MCP_KIND_GET) {
        ngx_mcp_stream_watch(stream);

    } else if (conf->streams_per_server == 0 && !ngx_mcp_stream_is_get(stream))
    {
        refusal = NGX_MCP_STREAM_REFUSED;

    } else if (conf->streams_per_server != NGX_MCP_UNLIMITED
               && !ctx->route.preferred)
    {
        refusal = ngx_mcp_route_choose(&ctx->route, 1);
        ctx->route.pinned = 1;

        if (refusal == NGX_MCP_SERVERS_DOWN && stream->failure) {
            refusal = stream->failure;
        }
    }

    stream->deferred = 0;
    stream->slot.movable =
        ctx->kind != NGX_MCP_KIND_GET && !ctx->legacy && !ctx->route.preferred;

    /* it has kept its slot through a replay */
    kept = stream->slot.state == NGX_MCP_SLOT_HELD
           && ngx_mcp_str_equal(ngx_mcp_slot_server(&stream->slot),
                                &ctx->route.server);

    if (!refusal && ctx->route.pinned && !kept
        && ngx_mcp_slot_ask(ctx->up, &stream->slot, &ctx->route.server,
                            stream->urgent && conf->streams_per_server)
               != NGX_OK)
    {
        refusal = NGX_MCP_EDGE_FAILED;
    }

    if (refusal) {
        ngx_mcp_fail(ctx, refusal);
        return;
    }

    ngx_mcp_stream_set_state(stream, NGX_MCP_STREAM_IS_QUEUED);
    ngx_post_event(&stream->event, &ngx_posted_events);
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
        if (ngx_mcp_since(stream->until) >= 0) {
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
            ngx_mcp_stream_open(stream);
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
schedule(ngx_mcp_stream_t *stream)
{
    ngx_msec_int_t delay =
        TICK - (ngx_msec_int_t) (ngx_current_msec % TICK_GRID);

    /* in any state: parked means a 200 for the client, and no upstream */

    if (stream->opened || stream->upstream) {
        ngx_mcp_stream_set_parked(stream, stream->upstream == NULL);
    }

    if (stream->state == NGX_MCP_STREAM_IS_BACKING_OFF) {
        delay = ngx_max(ngx_min(-ngx_mcp_since(stream->until), TICK), 1);

    } else if (!stream->opened || stream->catch_up
               || (stream->session.idle_since && stream->upstream))
    {
        delay = TICK / 4;
    }

    ngx_mcp_set_timer(&stream->event, delay);
}

static void
on_stream_event(ngx_event_t *ev)
{
    static void (*const duties[])(ngx_mcp_stream_t *) = {
        flush,
        ngx_mcp_stream_check_exit,
        ngx_mcp_stream_check_session,
        take_step,
        ngx_mcp_stream_claim_early,
        ngx_mcp_stream_limit_client,
        ngx_mcp_stream_check_gap,
        flush,
        schedule};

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

void
ngx_mcp_stream_stop(ngx_mcp_ctx_t *ctx)
{
    ngx_mcp_stream_t *stream = ctx->stream;

    if (stream->state == NGX_MCP_STREAM_IS_CLOSED) {
        return;
    }

    if (ngx_mcp_stream_is_cut(stream)) {
        ngx_mcp_set_outcome(ctx, NGX_MCP_STREAM_SHUTDOWN);
    }

    ngx_mcp_stream_set_state(stream, NGX_MCP_STREAM_IS_CLOSED);

    if (ctx->legacy && ctx->has_key) {
        ngx_mcp_session_end(ctx, NGX_MCP_REASON_CLOSED, 0);
    }

    ngx_mcp_stream_detach(stream);
    ngx_mcp_stream_cancel_check(stream);
    ngx_mcp_ctx_cancel(ctx);
    ngx_mcp_stream_set_parked(stream, 0);

    ngx_mcp_unwatch(ctx->up, &stream->session.watch);
    ngx_mcp_unwatch(ctx->up, &stream->revoked);
    ngx_mcp_store_leave(ctx->up, &stream->lease);
    ngx_mcp_use_end(ctx->up, &ctx->use);
    ngx_mcp_event_cancel(&stream->event);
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
    ngx_http_request_t *r = ctx->r;

    ngx_mcp_stream_t *stream = ngx_pcalloc(r->pool, sizeof(ngx_mcp_stream_t));

    if (stream) {
        stream->ctx = ctx;
    }

    if (stream == NULL || ngx_mcp_ctx_create_io(ctx) != NGX_OK
        || ngx_mcp_stream_read_id(stream) != NGX_OK)
    {
        ngx_mcp_finalize_error(ctx, NGX_MCP_EDGE_FAILED);
        return;
    }

    stream->opened = ctx->response.header_sent;
    stream->began = ngx_current_msec;
    stream->served = ngx_current_msec;
    stream->slot.event = &stream->event;
    stream->rebalance.event = &stream->event;
    stream->parked_slot.event = &stream->event;

    stream->urgent =
        stream->resumes
        || (ctx->kind == NGX_MCP_KIND_LISTEN && !ctx->up->conf->refuse);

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
    ngx_add_timer(&stream->event, TICK);

    ngx_mcp_stream_route(stream);
}
