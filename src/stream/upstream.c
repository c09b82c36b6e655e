/* A stream's request to its server: the response, and its events. */

#include "stream/stream.h"
#include "session/roots.h"
#include "http/internals.h"
#include "protocol/protocol.h"

/* A GET gets its 200 after this long even if its backend holds its headers. */
#define HEADER_TIME 2000

/* A response that is no stream has this long to come to its end. */
#define REFUSAL_TIME 5000

/* A client that has an event id may retry a refused GET without a pause. */
#define REFUSAL_PAUSE 500

/* A resumed stream has this long to catch up before it may be preempted. */
#define RESUME_TIME 1000

/* An attachment that lasted this long was no failure. */
#define STEADY_TIME 5000

/* For a server to notice that a GET has gone, before the next one comes. */
#define SWITCH_TIME 100

/* Makes stream->upstream, and enters "state". */
static void
send_request(ngx_mcp_stream_t *stream, ngx_mcp_stream_e state,
             const ngx_mcp_detached_args_t *message)
{
    ngx_mcp_ctx_t *ctx = stream->ctx;
    ngx_pool_t    *pool = ngx_create_pool(4096, ctx->r->connection->log);

    stream->upstream =
        pool ? ngx_pcalloc(ctx->pool, sizeof(ngx_mcp_detached_t)) : NULL;

    if (stream->upstream) {
        stream->upstream->route = &ctx->route;
        stream->upstream->pool = ctx->pool;
        stream->upstream->event = &stream->event;
        stream->until = ngx_current_msec + REFUSAL_TIME;
        stream->heard = ngx_current_msec;

        ngx_mcp_stream_set_state(stream, state);
        ngx_mcp_detached_start(
            stream->upstream,
            ngx_mcp_snapshot_take(pool, ctx, message->method == ctx->r->method),
            message);

    } else {
        ngx_mcp_fail(ctx, NGX_MCP_EDGE_FAILED);
    }

    if (pool) {
        ngx_destroy_pool(pool);
    }
}

void
ngx_mcp_stream_attach(ngx_mcp_stream_t *stream)
{
    ngx_mcp_ctx_t *ctx = stream->ctx;

    ngx_mcp_detached_args_t message = {.method = ctx->r->method,
                                       .last_event_id =
                                           ngx_mcp_stream_ask_id(stream)};

    if (ctx->kind == NGX_MCP_KIND_GET) {
        message.backend_id = ctx->record.backend_id;
    } else if (ctx->kind == NGX_MCP_KIND_LISTEN) {
        message.body = *ngx_mcp_request_body(ctx);
    }

    stream->confirmed = 0;

    ngx_mcp_slot_release(&stream->rebalance);
    send_request(stream, NGX_MCP_STREAM_IS_ATTACHING, &message);
}

static void
after_no_response(ngx_mcp_stream_t *stream)
{
    ngx_mcp_ctx_t    *ctx = stream->ctx;
    ngx_mcp_outcome_e failure = ctx->route.failure;

    ngx_mcp_stream_detach(stream);

    if (ctx->kind == NGX_MCP_KIND_GET || ctx->route.preferred
        || ctx->route.refusers)
    {
        ngx_mcp_stream_set_state(stream, NGX_MCP_STREAM_IS_ROUTING);
        ngx_mcp_go_on(ctx, NGX_MCP_AFTER_SEND, failure);

    } else if (ctx->route.pinned && failure == NGX_MCP_SERVER_UNREACHABLE) {
        stream->failure = failure;
        ngx_mcp_route_avoid(&ctx->route, &ctx->route.server);
        ngx_mcp_stream_enqueue(ctx, NULL);

    } else {
        ngx_mcp_fail(ctx, failure == NGX_MCP_SERVER_GONE
                              ? NGX_MCP_SERVER_UNREACHABLE
                              : failure);
    }
}

/* A server with no route for GET may refuse it as it does a lost session. */
static void
send_ping(ngx_mcp_stream_t *stream)
{
    ngx_mcp_detached_args_t message = {
        .method = NGX_HTTP_POST,
        .backend_id = stream->ctx->record.backend_id,
        .version = ngx_mcp_header_value(stream->ctx->r, "MCP-Protocol-Version"),
        .body = ngx_string("{\"jsonrpc\":\"2.0\",\"id\":\"ngx-mcp-ping\","
                           "\"method\":\"ping\"}")};

    stream->refusal = stream->upstream;
    send_request(stream, NGX_MCP_STREAM_IS_CONFIRMING, &message);
}

static void
await_ping(ngx_mcp_stream_t *stream)
{
    ngx_str_t           response;
    ngx_mcp_detached_t *ping = stream->upstream;
    ngx_int_t           rc = ngx_mcp_detached_response(ping, &response);

    if (rc == NGX_AGAIN && ngx_mcp_since(stream->until) < 0) {
        return;
    }

    if (rc == NGX_OK ? ngx_mcp_session_is_lost(ping->status, 0, &response,
                                               stream->ctx->up->conf->lost)
                     : ngx_mcp_detached_lost(ping))
    {
        ngx_mcp_stream_hang_up(stream);
        ngx_mcp_stream_set_state(stream, NGX_MCP_STREAM_IS_ROUTING);
        ngx_mcp_go_on(stream->ctx, NGX_MCP_AFTER_SEND, NGX_MCP_SESSION_LOST);

    } else if (ping->status == 0 || ping->status == NGX_HTTP_TOO_MANY_REQUESTS
               || ping->status >= NGX_HTTP_INTERNAL_SERVER_ERROR)
    {
        ngx_mcp_stream_back_off(stream, 0);

    } else {
        if (!ngx_mcp_str_equal(&ping->issued, &stream->ctx->record.backend_id))
        {
            ngx_mcp_session_discard(stream->ctx, &ping->issued);
        }

        ngx_mcp_detached_stop(ping);
        stream->upstream = stream->refusal;
        stream->refusal = NULL;
        stream->confirmed = 1;

        ngx_mcp_debug(stream->ctx, "stream is refused, but its session lives");
        ngx_mcp_stream_set_state(stream, NGX_MCP_STREAM_IS_ATTACHING);
    }
}

/* The server has answered with something else than a stream. */
static void
after_refusal(ngx_mcp_stream_t *stream)
{
    ngx_str_t           body;
    ngx_mcp_ctx_t      *ctx = stream->ctx;
    ngx_mcp_detached_t *upstream = stream->upstream;
    ngx_uint_t          status = upstream->status;

    ngx_flag_t transient =
        status >= NGX_HTTP_INTERNAL_SERVER_ERROR
        || status == NGX_HTTP_TOO_MANY_REQUESTS || !upstream->complete
        || (status == NGX_HTTP_OK && upstream->reader.taken.bytes.len == 0);

    ngx_flag_t unknown_id = stream->last_id.bytes.len
                            && stream->catch_up != NGX_MCP_CATCH_UP_OVER
                            && (status == NGX_HTTP_BAD_REQUEST
                                || status == NGX_HTTP_INTERNAL_SERVER_ERROR);

    if (!ngx_mcp_stream_is_get(stream)) {
        body = ngx_mcp_reader_rest(&upstream->reader);

        if (ngx_mcp_revision_retries(ctx, status, &body)) {
            ngx_mcp_stream_detach(stream);
            ngx_mcp_stream_set_state(stream, NGX_MCP_STREAM_IS_ROUTING);
            ngx_mcp_route(ctx);

        } else if (stream->opened
                   && (transient || (ctx->route.refusers && ctx->route.avoid)))
        {
            /* a server that could not be asked may be one of its revision */
            ngx_mcp_stream_back_off(stream, 0);

        } else if (stream->opened || !upstream->complete) {
            ngx_mcp_stream_send_error(stream, NGX_MCP_SERVER_FAILED);

        } else {
            ngx_mcp_stream_send_response(stream);
        }

    } else if (ctx->record.backend_id.len && !stream->confirmed
               && upstream->complete
               && (status == NGX_HTTP_NOT_FOUND
                   || ngx_mcp_detached_lost(upstream)))
    {
        send_ping(stream);

    } else if (status == NGX_HTTP_CONFLICT && ctx->has_key) {
        ngx_mcp_stream_claim(stream, 1);
        ngx_mcp_stream_back_off(stream, 0);

    } else if (unknown_id && ngx_mcp_stream_has_call(stream)) {
        ngx_mcp_stream_lose_call(stream);

    } else if (unknown_id
               && (stream->opened || !stream->resumes
                   || ctx->record.header.generation))
    {
        ngx_mcp_buffer_free(&stream->last_id);
        ngx_mcp_stream_route(stream);

    } else if (!unknown_id && transient
               && (ctx->has_key || stream->opened || stream->reopened
                   || !upstream->complete))
    {
        ngx_mcp_stream_back_off(stream, 0);

    } else if (stream->reopened
               && (status == NGX_HTTP_BAD_REQUEST
                   || status == NGX_HTTP_NOT_FOUND
                   || status == NGX_HTTP_NOT_ALLOWED))
    {
        /* a client may take "no such stream" for fatal, after its first GET */
        stream->urgent = 0;
        ngx_mcp_stream_back_off(stream, NGX_MCP_LONGEST_BACKOFF);

    } else if (stream->opened) {
        if (ctx->has_key) {
            ngx_mcp_update_flags(ctx->up, &ctx->use.key, NGX_MCP_FLAG_PROBE, 0);
        }

        ngx_mcp_stream_close(stream, NGX_MCP_STREAM_ENDED,
                             status / 100 == 2 ? NGX_MCP_RETRY_LATE
                                               : NGX_MCP_RETRY_SOON);

    } else if (!stream->reopened
               || ngx_mcp_since(stream->began) >= REFUSAL_PAUSE) {
        if (status == NGX_HTTP_NOT_FOUND) {
            ngx_mcp_set_outcome(ctx, NGX_MCP_BACKEND_404);
        }

        ngx_mcp_stream_send_response(stream);
    }
}

static void
begin_relaying(ngx_mcp_stream_t *stream)
{
    ngx_mcp_ctx_t *ctx = stream->ctx;

    if (stream->slot.state != NGX_MCP_SLOT_HELD && ctx->route.server.len) {
        (void) ngx_mcp_slot_take(ctx->up, &stream->slot, &ctx->route.server);
    }

    if (ctx->kind == NGX_MCP_KIND_GET) {

        /* later on, its credentials may no longer be the client's newest */

        if (!stream->opened || ctx->adopted) {
            ngx_mcp_session_accepted(ctx);
        }

        if (ctx->record.header.flags & NGX_MCP_FLAG_PROBE) {
            ngx_mcp_update_flags(ctx->up, &ctx->use.key, 0, NGX_MCP_FLAG_PROBE);
        }

        if (stream->session.refreshed != ctx->record.header.generation
            && !ngx_mcp_stream_has_call(stream))
        {
            stream->session.refreshed = ctx->record.header.generation;
            ngx_mcp_roots_refresh(ctx);
        }

        ngx_mcp_stream_claim(stream, 0);
    }

    if (ctx->route.revision) {
        ngx_mcp_revision_settle(ctx);
    }

    if (ngx_mcp_stream_is_get(stream)) {
        stream->accepted = 1;
        stream->urgent = 0;
    }

    if (stream->catch_up == NGX_MCP_CATCH_UP_OVER) {
        stream->catch_up = NGX_MCP_CATCH_UP_SKIPPING;
        stream->skip_from = ctx->writer->filling.bytes.len;
    }

    ngx_mcp_set_outcome(ctx, NGX_MCP_STREAM_ATTACHED);

    ngx_mcp_stream_set_state(stream, NGX_MCP_STREAM_IS_RELAYING);
}

static void
await_response(ngx_mcp_stream_t *stream)
{
    ngx_mcp_ctx_t      *ctx = stream->ctx;
    ngx_mcp_detached_t *upstream = stream->upstream;

    if (!ngx_mcp_str_equal(&upstream->issued, &ctx->record.backend_id)) {
        ngx_mcp_session_discard(ctx, &upstream->issued);
    }

    if (upstream->events) {
        begin_relaying(stream);

    } else if (ngx_mcp_detached_over(upstream)) {
        if (upstream->status) {
            after_refusal(stream);

        } else {
            after_no_response(stream);
        }

    } else if (upstream->status == 0) {
        stream->until = ngx_current_msec + REFUSAL_TIME;

        if (ngx_mcp_stream_is_get(stream)
            && ngx_mcp_since(stream->since) >= HEADER_TIME)
        {
            ngx_mcp_stream_open_in_order(stream);
        }

    } else if (ngx_mcp_since(stream->until) >= 0) {
        after_refusal(stream);
    }
}

/* A listen hears one acknowledgement, and nothing that would end it. */
static ngx_flag_t
filter_listen(ngx_mcp_stream_t *stream, const ngx_mcp_message_t *message)
{
    ngx_str_t          method;
    const ngx_str_t   *data = &message->text;
    ngx_mcp_rpc_kind_e kind = message->kind;
    ngx_flag_t         first = !stream->accepted;

    if (kind == NGX_MCP_RPC_ERROR
        || (kind == NGX_MCP_RPC_RESULT
            && (first || ngx_mcp_stream_is_events(stream->ctx))))
    {
        stream->answered = 1;
        return 1;
    }

    stream->accepted = 1;
    stream->urgent = 0;

    if (kind != NGX_MCP_RPC_METHOD) {
        return kind != NGX_MCP_RPC_RESULT;
    }

    (void) ngx_mcp_json_find(data, "method", &method);

    if (ngx_mcp_json_is(&method, "notifications/subscriptions/acknowledged")) {
        ngx_mcp_stream_acknowledged(stream, data);
        return first;
    }

    return first || !ngx_mcp_json_is(&method, "notifications/cancelled");
}

static ngx_flag_t
filter_legacy(ngx_mcp_stream_t *stream, const ngx_mcp_sse_event_t *event)
{
    ngx_mcp_ctx_t    *ctx = stream->ctx;
    ngx_mcp_outcome_e refusal;

    stream->accepted = 1;

    if (!ngx_mcp_str_is(&event->fields.type, "endpoint")) {
        if (ctx->has_key) {
            ngx_mcp_cache_touch(ctx->up, &ctx->use.key);
        }

        return 1;
    }

    refusal = ctx->has_key ? 0 : ngx_mcp_legacy_open(ctx, event);

    if (refusal) {
        ngx_mcp_stream_close(stream, refusal, 0);

    } else {
        ngx_mcp_stream_watch(stream);
    }

    return 0;
}

/* Returns whether the attachment stays, or must first be admitted. */
static ngx_flag_t
become_legacy(ngx_mcp_stream_t *stream)
{
    ngx_mcp_ctx_t *ctx = stream->ctx;

    ngx_mcp_debug(ctx, "request is a legacy stream after all");

    ctx->kind = NGX_MCP_KIND_LEGACY_GET;
    ctx->legacy = 1;
    ctx->use.passive = 1;
    ctx->route.preferred = 0;
    stream->catch_up = NGX_MCP_CATCH_UP_NONE;

    /* it can no longer be preempted, or moved */
    ngx_mcp_slot_release(&stream->slot);
    stream->slot.movable = 0;

    if (ngx_mcp_check_unadmitted(ctx)) {
        ngx_mcp_stream_route(stream);
        return 0;
    }

    (void) ngx_mcp_slot_take(ctx->up, &stream->slot, &ctx->route.server);

    return 1;
}

/* Writes what the filters have passed, unless the client has had it. */
static void
pass_stream_event(ngx_mcp_stream_t *stream, const ngx_mcp_sse_event_t *event,
                  const ngx_mcp_message_t *message)
{
    ngx_flag_t       passes = 1;
    ngx_mcp_ctx_t   *ctx = stream->ctx;
    const ngx_str_t *data = &event->fields.data;

    if (ctx->kind == NGX_MCP_KIND_SESSIONLESS_GET
        && ngx_mcp_str_is(&event->fields.type, "endpoint")
        && !become_legacy(stream))
    {
        return;
    }

    if (ngx_mcp_stream_is_get(stream)) {
        passes = ngx_mcp_stream_note_id(stream, event);

        if (!event->piece && message->kind > NGX_MCP_RPC_METHOD) {
            stream->answered = 1;
            ctx->response.tag.len = 0;
        }

    } else if (data->len) {
        passes = ctx->kind == NGX_MCP_KIND_LISTEN
                     ? filter_listen(stream, message)
                     : filter_legacy(stream, event);
    }

    if (!passes) {
        return;
    }

    if (ctx->response.tag.len == 0
        && (ctx->record.header.generation == 0
            || !ngx_mcp_record_on_backend(&ctx->record)))
    {
        ngx_mcp_writer_event(ctx->writer, event);

    } else if (ngx_mcp_resume_write(ctx, event) != NGX_OK) {
        ngx_mcp_stream_finalize(stream, NGX_ERROR);
        return;
    }

    if (data->len || event->piece) {
        stream->heard = ngx_current_msec;

        /* a server that says one thing and closes is asked once a second */
        stream->backoff = ngx_min(stream->backoff, 2 * NGX_MCP_FIRST_BACKOFF);

        if (stream->slot.preemptible) {
            ngx_mcp_slot_preemptible(&stream->slot);
        }
    }
}

/*
 * A resumed stream may owe its client a call's result, and so must not wait its
 * turn. It may as well be a listener, so that ends when it has long been
 * silent.
 */
static ngx_flag_t
may_owe_result(ngx_mcp_stream_t *stream)
{
    return stream->resumes && stream->backoff < NGX_MCP_LONGEST_BACKOFF;
}

static void
after_end(ngx_mcp_stream_t *stream)
{
    ngx_mcp_ctx_t *ctx = stream->ctx;

    if (ctx->legacy || stream->answered || ctx->writer->mid_event) {
        ngx_mcp_stream_close(stream, NGX_MCP_STREAM_ENDED, 0);

    } else if (!stream->accepted) {
        ngx_mcp_stream_send_error(stream, NGX_MCP_SERVER_FAILED);

    } else {
        if (ngx_mcp_since(stream->since) > STEADY_TIME) {
            stream->backoff = 0;
        }

        stream->urgent = stream->upstream->complete && may_owe_result(stream);

        ngx_mcp_stream_back_off(stream, 0);
    }
}

/* Returns whether every event that has arrived has been relayed. */
static ngx_flag_t
relay(ngx_mcp_stream_t *stream)
{
    ngx_int_t           rc = NGX_OK;
    ngx_mcp_message_t   message;
    ngx_mcp_sse_event_t event;

    if (ngx_mcp_writer_blocked(stream->ctx->writer)) {
        return 0;
    }

    while (rc != NGX_ERROR && stream->state == NGX_MCP_STREAM_IS_RELAYING
           && (rc = ngx_mcp_detached_next(stream->upstream, &event)) == NGX_OK)
    {
        rc = ngx_mcp_filters_event(stream->ctx, &event, &message);

        if (rc == NGX_OK) {
            pass_stream_event(stream, &event, &message);
        }

        ngx_mcp_message_free(&message);
    }

    if (rc == NGX_ERROR) {
        ngx_mcp_stream_finalize(stream, NGX_ERROR);
    }

    return stream->state == NGX_MCP_STREAM_IS_RELAYING;
}

/* A session's GET follows its session, and a listen stays with its tasks. */
static ngx_flag_t
must_move(ngx_mcp_stream_t *stream)
{
    ngx_mcp_ctx_t     *ctx = stream->ctx;
    ngx_mcp_backend_t *backend = ctx->route.backend;
    ngx_flag_t         keyed = ctx->route.preferred && ctx->affinity->keyed;

    if (keyed && ngx_mcp_key_has_moved(ctx)) {
        return 1;
    }

    /* its server is being emptied, has left DNS or is unhealthy */

    return (keyed || stream->slot.movable) && backend
           && (backend->lease->server->drain == NGX_MCP_DRAIN_MOVE
               || backend->lease->server->departed
               || (ngx_mcp_server_is_unhealthy(ctx->up, &backend->name)
                   && !ngx_mcp_session_stays(ctx)))
           && ngx_mcp_server_available(ctx->up, NGX_MCP_WORK_QUEUED_NEW, NULL);
}

/* What a stream that could be parked does with its slot. */
static void
check_slot(ngx_mcp_stream_t *stream)
{
    ngx_mcp_ctx_t *ctx = stream->ctx;
    ngx_msec_t     timeout = ctx->up->conf->stream_idle_timeout;

    if (stream->slot.preempted) {
        ngx_mcp_debug(ctx, "stream is preempted");

        stream->urgent = may_owe_result(stream);

        if (stream->answered) {
            ngx_mcp_stream_close(stream, NGX_MCP_STREAM_ENDED, 0);

        } else if (stream->urgent) {
            ngx_mcp_stream_back_off(stream, 0);

        } else {
            ngx_mcp_stream_route(stream);
        }

        return;
    }

    if (must_move(stream)) {
        ngx_mcp_debug(stream->ctx, "stream leaves its server");
        ngx_mcp_stream_route(stream);
        return;
    }

    /* its client would be back at once, for another stream's slot */

    if (ngx_mcp_stream_is_events(ctx)) {
        return;
    }

    if (!stream->slot.preemptible
        && (!stream->resumes || ngx_mcp_since(stream->since) >= RESUME_TIME))
    {
        ngx_mcp_slot_preemptible(&stream->slot);
    }

    if (timeout == 0 || ngx_mcp_since(stream->heard) < (ngx_msec_int_t) timeout)
    {
        stream->session.idle_since = 0;

    } else if (stream->answered) {
        ngx_mcp_stream_close(stream, NGX_MCP_STREAM_ENDED, 0);

    } else if (ctx->kind != NGX_MCP_KIND_GET) {
        ngx_mcp_stream_back_off(stream, timeout);

    } else if (ngx_mcp_stream_mark_idle(stream)) {
        ngx_mcp_stream_detach(stream);
        ngx_mcp_stream_set_state(stream, NGX_MCP_STREAM_IS_IDLE);
    }
}

void
ngx_mcp_stream_relay(ngx_mcp_stream_t *stream)
{
    ngx_flag_t     drained = 1;
    ngx_mcp_ctx_t *ctx = stream->ctx;

    if (stream->state == NGX_MCP_STREAM_IS_CONFIRMING) {
        await_ping(stream);
    }

    if (stream->state == NGX_MCP_STREAM_IS_ATTACHING) {
        await_response(stream);
    }

    if (stream->state == NGX_MCP_STREAM_IS_RELAYING) {
        ngx_mcp_stream_open_in_order(stream);

        if (!stream->opened) {
            return;
        }

        drained = relay(stream);

        if (drained && ngx_mcp_detached_over(stream->upstream)) {
            after_end(stream);
        }
    }

    if (stream->upstream == NULL || stream->refusal
        || !(stream->accepted || ngx_mcp_stream_is_get(stream)
             || (ctx->legacy && stream->opened)))
    {
        return;
    }

    ngx_mcp_clear_read_timeout(stream->upstream->r);

    if (ngx_mcp_stream_catch_up(stream)) {
        ngx_mcp_stream_back_off(stream, SWITCH_TIME);

    } else if (ctx->legacy) {
        if (stream->accepted || ngx_mcp_since(stream->since) > STEADY_TIME) {
            ngx_mcp_reservation_free(ctx->up, &ctx->route.reservation);
        }

    } else if (stream->opened && drained && !ctx->writer->mid_event) {
        check_slot(stream);
    }
}
