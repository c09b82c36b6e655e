#include "proxy/response.h"
#include "http/detached.h"
#include "http/health.h"
#include "http/internals.h"
#include "http/local_response.h"
#include "protocol/batch.h"
#include "protocol/session_lost.h"
#include "proxy/attempt.h"
#include "proxy/legacy.h"
#include "proxy/queue.h"
#include "proxy/route.h"
#include "session/lifecycle.h"
#include "store/update.h"

/* A response's header, which waits until the session's fate is known. */

ngx_http_output_header_filter_pt ngx_mcp_next_header_filter;

/* Adds the session header, with the id that the client is to use. */
static ngx_table_elt_t *
add_session_id(ngx_mcp_ctx_t *ctx)
{
    static const ngx_str_t name = ngx_string(NGX_MCP_SESSION_HEADER);

    return ngx_mcp_header_add(&ctx->r->headers_out.headers, &name, &ctx->id);
}

void
ngx_mcp_response_read_id(ngx_mcp_ctx_t *ctx)
{
    ngx_str_t           id;
    ngx_http_request_t *r = ctx->r;

    if (ctx->kind != NGX_MCP_KIND_CALL) {
        id = ctx->response.issued = ngx_mcp_response_take_id(r);

        ctx->response.creating =
            ngx_mcp_is_success(r) && r->method != NGX_HTTP_OPTIONS
            && ctx->up->mode != NGX_MCP_MODE_SHARED
            && (id.len
                || (ctx->kind == NGX_MCP_KIND_INITIALIZE
                    && ctx->up->mode == NGX_MCP_MODE_STATELESS));

        if (r->headers_out.status == NGX_HTTP_NOT_FOUND) {
            ngx_mcp_set_outcome(ctx, NGX_MCP_BACKEND_404);
        }

        return;
    }

    if (!ngx_mcp_response_swap_id(r, &ctx->sent_id, &ctx->id)) {
        id = ngx_mcp_response_take_id(r);

        if (id.len && ngx_mcp_str_equal(&id, &ctx->sent_id)) {
            (void) add_session_id(ctx);

        } else if (!ngx_mcp_is_success(r)
                   || (ngx_mcp_record_on_backend(&ctx->record)
                       && r->method == NGX_HTTP_POST))
        {
            ctx->response.issued = id;
        }
    }

    if (!ngx_mcp_response_may_be_lost(ctx) || r->method == NGX_HTTP_DELETE) {
        (void) ngx_mcp_response_lost(ctx, NULL);
    }
}

ngx_flag_t
ngx_mcp_response_may_be_lost(ngx_mcp_ctx_t *ctx)
{
    return ctx->kind == NGX_MCP_KIND_CALL
           && ngx_mcp_may_be_lost(ctx->r->headers_out.status,
                                  ctx->up->conf->lost)
           && (ctx->record.backend_id.len || ctx->shared)
           && ctx->r->method & (NGX_HTTP_POST | NGX_HTTP_DELETE);
}

ngx_flag_t
ngx_mcp_response_lost(ngx_mcp_ctx_t *ctx, const ngx_str_t *body)
{
    ngx_mcp_response_t *response = &ctx->response;

    if (body
        && ngx_mcp_session_is_lost(ctx->r->headers_out.status,
                                   ctx->r->method == NGX_HTTP_DELETE, body,
                                   ctx->up->conf->lost))
    {
        ngx_mcp_set_state(ctx, NGX_MCP_REQUEST_DISCARDING);
        ctx->failover = NGX_MCP_FAILOVER_LOST;
        return 1;
    }

    if (!ngx_mcp_is_success(ctx->r)) {
        return 0;
    }

    /* a server that opens a new session has not let the request into this */
    if (response->issued.len) {
        response->renamed =
            ngx_mcp_session_rename(ctx, &response->issued, 0) == NGX_OK;
    } else {
        ngx_mcp_session_accepted(ctx);
    }

    return 0;
}

void
ngx_mcp_response_refuse(ngx_mcp_ctx_t *ctx, ngx_mcp_outcome_e outcome)
{
    ngx_mcp_set_state(ctx, NGX_MCP_REQUEST_DISCARDING);
    ngx_mcp_set_outcome(ctx, outcome);
    ctx->response.refused = 1;
}

void
ngx_mcp_response_create_session(ngx_mcp_ctx_t *ctx, const ngx_str_t *message)
{
    ngx_mcp_outcome_e   refusal = 0;
    ngx_mcp_response_t *response = &ctx->response;
    ngx_mcp_rpc_kind_e  kind = message ? ngx_mcp_rpc_kind(message) : 0;

    response->creating = 0;

    if (kind == NGX_MCP_RPC_ERROR
        || (response->issued.len == 0 && kind != NGX_MCP_RPC_RESULT))
    {
        return;
    }

    if (ctx->kind != NGX_MCP_KIND_INITIALIZE) {
        refusal = ngx_mcp_check_unadmitted(ctx);
    }

    if (!refusal) {
        refusal = ngx_mcp_session_create(ctx, &response->issued, message, 0);
    }

    if (refusal) {
        ngx_mcp_response_refuse(ctx, refusal);
        return;
    }

    response->issued.len = 0;

    if (add_session_id(ctx) == NULL) {
        ngx_mcp_response_refuse(ctx, NGX_MCP_EDGE_FAILED);
    }
}

ngx_int_t
ngx_mcp_response_pass_header(ngx_mcp_ctx_t *ctx)
{
    ngx_int_t rc;

    ngx_mcp_hide_id_variables(ctx->r, ctx->up != NULL);
    rc = ngx_mcp_next_header_filter(ctx->r);
    ngx_mcp_hide_id_variables(ctx->r, 0);

    ctx->response.keepalive = ctx->r->keepalive;

    return rc;
}

ngx_int_t
ngx_mcp_response_send_header(ngx_mcp_ctx_t *ctx, ngx_flag_t late)
{
    ngx_int_t rc;

    ctx->response.header_sent = 1;
    ngx_mcp_queue_leave(ctx);

    if (ctx->r->headers_out.status == NGX_HTTP_NOT_FOUND
        && ctx->kind == NGX_MCP_KIND_CALL)
    {
        ngx_mcp_session_foreign_404(ctx);
    }

    rc = ngx_mcp_response_pass_header(ctx);

    if (!late) {
        return rc;
    }

    return rc == NGX_ERROR || rc > NGX_OK ? NGX_ERROR : NGX_OK;
}

/* A response whose body is one message, and is read before it is sent. */

/* Of a larger result, this much shows whether it has a task or a state. */
#define HEAD_LEN 4096

size_t
ngx_mcp_body_limit(ngx_mcp_ctx_t *ctx)
{
    ngx_table_elt_t    *h;
    ngx_http_request_t *r = ctx->r;
    ngx_buf_t          *b = &r->upstream->buffer;
    ngx_str_t           body = {b->last - b->pos, b->pos};
    off_t               length = r->headers_out.content_length_n;
    ngx_uint_t          needs = ctx->response.needs;
    ngx_flag_t          success = ngx_mcp_is_success(r);
    ngx_flag_t pinning = needs & (NGX_MCP_NEED_HEAD | NGX_MCP_NEED_PINS);
    ngx_flag_t large = length > (off_t) NGX_MCP_MAX_BUFFERED;

    if ((needs & NGX_MCP_NEED_ALL) || ctx->response.creating
        || (success && (needs & NGX_MCP_NEED_WHOLE)))
    {
        return NGX_MCP_MAX_MESSAGE;
    }

    if (ngx_mcp_response_may_be_lost(ctx)) {
        return success ? NGX_MCP_MAX_BUFFERED : NGX_MCP_MAX_ERROR_BODY;
    }

    if (!success
        || (!pinning
            && (large || !ngx_mcp_is_watched(ctx) || r->method != NGX_HTTP_POST
                || r->headers_out.status != NGX_HTTP_OK)))
    {
        return 0;
    }

    /*
     * The usual body has come with its header, and is spared the copy.
     * FastCGI's records may cut a name in two.
     */

    if (!large && length >= 0 && length <= (off_t) body.len
        && (!pinning
            || (r->upstream->schema.data[0] != 'f'
                && !ngx_mcp_message_pins(&body))))
    {
        return 0;
    }

    /* compressed data cannot be read, and bears no buffering */

    h = ngx_mcp_header_find(&r->headers_out.headers, "Content-Encoding", NULL);

    if (h && !ngx_mcp_str_is(&h->value, "identity")) {
        return 0;
    }

    return large ? HEAD_LEN : NGX_MCP_MAX_BUFFERED;
}

void
ngx_mcp_body_examine(ngx_mcp_ctx_t *ctx, ngx_mcp_part_e part)
{
    ngx_int_t         rc;
    ngx_str_t         body = ngx_mcp_reader_rest(ctx->reader);
    ngx_mcp_buffer_t *taken = &ctx->reader->taken;
    ngx_mcp_message_t message = {.text = body, .part = part};

    ctx->response.examined = 1;

    if (ngx_mcp_response_may_be_lost(ctx) && ngx_mcp_response_lost(ctx, &body))
    {
        return;
    }

    if (body.len > NGX_MCP_MAX_MESSAGE) {
        message.part = NGX_MCP_PART_HEAD;
    }

    rc = body.len ? ngx_mcp_filters_run(ctx, &message) : NGX_OK;

    if (rc == NGX_OK && ctx->response.creating) {
        ngx_mcp_response_create_session(ctx, part == NGX_MCP_PART_WHOLE ? &body
                                                                        : NULL);
    }

    if (rc == NGX_OK && message.edited) {
        taken->bytes.len = 0;
        rc = ngx_mcp_buffer_append(taken, message.text.data, message.text.len);
    }

    ngx_mcp_message_free(&message);

    if (rc == NGX_ABORT) {
        ngx_mcp_response_refuse(ctx, NGX_MCP_TOO_LARGE);

    } else if (rc == NGX_DONE) {
        ngx_mcp_response_refuse(ctx, NGX_MCP_SERVER_FAILED);

    } else if (rc != NGX_OK) {
        ngx_mcp_response_refuse(ctx, NGX_MCP_EDGE_FAILED);
    }
}

ngx_int_t
ngx_mcp_body_send(ngx_mcp_ctx_t *ctx, ngx_flag_t last)
{
    ngx_mcp_reader_t *reader = ctx->reader;

    ngx_mcp_set_state(ctx, NGX_MCP_REQUEST_PASSING);
    ctx->writer->filling = reader->taken;
    ngx_memzero(&reader->taken, sizeof(ngx_mcp_buffer_t));

    if (last && ctx->r->headers_out.status != NGX_HTTP_NO_CONTENT) {
        ngx_http_clear_content_length(ctx->r);
        ctx->r->headers_out.content_length_n =
            (off_t) ctx->writer->filling.bytes.len;
    }

    if (ngx_mcp_response_send_header(ctx, 1) != NGX_OK) {
        return NGX_ERROR;
    }

    return ctx->r->header_only ? NGX_OK
                               : ngx_mcp_writer_finish(ctx->writer, last);
}

/* A call's event stream, which is relayed event by event. */

/* How long an event stream's header waits for its first message. */
#define DOUBT_TIME 1000

/* After which clients resume a paused call, unless they are told otherwise. */
#define RESUME_DELAY 1000

ngx_mcp_step_pt ngx_mcp_stream_starter;

/* "message" is the one that has ended the header's wait, or NULL. */
static ngx_int_t
open_events(ngx_mcp_ctx_t *ctx, const ngx_str_t *message, ngx_flag_t late)
{
    ngx_mcp_record_header_t *header = &ctx->record.header;

    if (ctx->response.doubted) {
        ctx->response.doubted = 0;
        ngx_mcp_ctx_discontinue(ctx);
    }

    if (ctx->response.creating) {
        ngx_mcp_response_create_session(ctx, message);

        if (ctx->state == NGX_MCP_REQUEST_DISCARDING) {
            return NGX_OK;
        }

    } else if (ctx->kind == NGX_MCP_KIND_CALL
               && (header->flags & NGX_MCP_FLAG_ANNOUNCE))
    {
        /* after a recovery, the client is told ahead of its next result */
        ngx_mcp_writer_lists(ctx->writer, header->lists);
        ngx_mcp_update_flags(ctx->up, &ctx->use.key, 0, NGX_MCP_FLAG_ANNOUNCE);
    }

    return ngx_mcp_response_send_header(ctx, late);
}

/* An error comes at once, and a slow call needs its header and heartbeats. */
static void
on_doubt_timeout(ngx_mcp_ctx_t *ctx)
{
    if (ctx->state != NGX_MCP_REQUEST_RELAYING || !ctx->response.doubted) {
        return;
    }

    (void) ngx_mcp_response_lost(ctx, NULL);

    if (open_events(ctx, NULL, 1) != NGX_OK
        || ngx_mcp_writer_flush(ctx->writer) == NGX_ERROR)
    {
        ngx_mcp_terminate(ctx->r);
    }
}

ngx_int_t
ngx_mcp_events_begin(ngx_mcp_ctx_t *ctx)
{
    ngx_mcp_response_t *response = &ctx->response;

    ctx->reader->limit = NGX_MCP_MAX_BUFFERED;

    if (response->creating
        || (response->needs & (NGX_MCP_NEED_WHOLE | NGX_MCP_NEED_ALL)))
    {
        ctx->reader->limit = NGX_MCP_MAX_MESSAGE;
    }

    ngx_mcp_writer_stream(ctx->writer, ctx->conf->heartbeat);

    if (ngx_mcp_response_may_be_lost(ctx)) {
        response->doubted = 1;
        ngx_mcp_ctx_continue(ctx, on_doubt_timeout, DOUBT_TIME);
        return NGX_OK;
    }

    return response->creating ? NGX_OK : open_events(ctx, NULL, 0);
}

/* The server's session ends with this upstream; the stream opens another. */
static void
restart_as_legacy(ngx_mcp_ctx_t *ctx)
{
    ngx_mcp_debug(ctx, "request is a legacy stream after all");

    ngx_mcp_upstream_drop(ctx->r);
    ngx_mcp_reader_free(ctx->reader);
    ctx->r->read_event_handler = ngx_http_test_reading;

    ctx->kind = NGX_MCP_KIND_LEGACY_GET;
    ctx->legacy = 1;
    ngx_mcp_set_state(ctx, NGX_MCP_REQUEST_ROUTING);
    ngx_mcp_stream_starter(ctx);
}

/* Writes what the filters have passed, and notes what the client awaits. */
static ngx_int_t
pass_event(ngx_mcp_ctx_t *ctx, ngx_mcp_sse_event_t *event,
           const ngx_mcp_message_t *message)
{
    static const char *const params[] = {"params", NULL};

    ngx_str_t             value, *data = &event->fields.data;
    ngx_mcp_response_t   *response = &ctx->response;
    ngx_mcp_sse_fields_t *fields = event->first ? &event->head : &event->fields;

    if (fields->id.len) {
        response->resumable = 1;
    }

    if (fields->retry.len) {
        response->has_retry = 1;
    }

    if (event->first) {
        response->oversize =
            message->kind != NGX_MCP_RPC_METHOD
            && ngx_mcp_json_seek(&fields->data, params, &value) == NGX_DECLINED;
    }

    if (event->piece ? response->oversize && !event->more
                     : message->kind > NGX_MCP_RPC_METHOD)
    {
        /* the method of any other body is known by now */
        if (response->batch == NULL && ctx->method.len == 0
            && ngx_mcp_json_first(ngx_mcp_request_body(ctx)) == '[')
        {
            response->batch = ngx_mcp_batch_create(ctx->r->pool, &ctx->body);
            if (response->batch == NULL) {
                return NGX_ERROR;
            }
        }

        response->answered =
            response->batch == NULL
            || ngx_mcp_batch_settle(response->batch, &fields->data);
    }

    /* a server that asks the client something needs it to have the id */

    if (response->creating
        && (response->answered
            || ctx->writer->filling.bytes.len > NGX_MCP_MAX_MESSAGE
            || ngx_mcp_rpc_id(data, &value) == NGX_OK)
        && open_events(ctx, data->len ? data : NULL, 1) != NGX_OK)
    {
        return NGX_ERROR;
    }

    if (ctx->state == NGX_MCP_REQUEST_RELAYING) {
        ngx_mcp_writer_event(ctx->writer, event);
    }

    return NGX_OK;
}

static ngx_int_t
relay_call_event(ngx_mcp_ctx_t *ctx, ngx_mcp_sse_event_t *event)
{
    ngx_int_t         rc;
    ngx_mcp_message_t message;

    /* several lines cannot be read before they are joined */

    if (event->first
        && ngx_mcp_filters_hold(
            ctx, event->head.data_lines > 1 ? NULL : &event->head.data))
    {
        ngx_mcp_reader_put_back(ctx->reader, event);
        return NGX_OK;
    }

    if (ctx->response.doubted && (event->fields.data.len || event->piece)) {
        if (ngx_mcp_response_lost(ctx, &event->fields.data)) {
            return NGX_OK;
        }

        if (open_events(ctx, NULL, 1) != NGX_OK) {
            return NGX_ERROR;
        }
    }

    if (ctx->kind == NGX_MCP_KIND_PLAIN && ctx->r->method == NGX_HTTP_GET
        && ctx->response.header_sent
        && ngx_mcp_str_is(&event->fields.type, "endpoint"))
    {
        ngx_mcp_set_state(ctx, NGX_MCP_REQUEST_DISCARDING);
        ngx_mcp_ctx_continue(ctx, restart_as_legacy, 0);
        return NGX_OK;
    }

    rc = ngx_mcp_filters_event(ctx, event, &message);

    if (rc == NGX_OK) {
        rc = pass_event(ctx, event, &message);

    } else if (rc == NGX_ABORT) {
        ctx->response.refused = 1;
    }

    ngx_mcp_message_free(&message);

    return rc == NGX_ERROR ? NGX_ERROR : NGX_OK;
}

/* While the client is slow, the upstream's buffers stay in the queue. */
ngx_int_t
ngx_mcp_events_relay(ngx_mcp_ctx_t *ctx)
{
    ngx_int_t           rc;
    ngx_mcp_sse_event_t event;
    ngx_mcp_response_t *response = &ctx->response;

    if (!response->ended) {
        if (!ngx_mcp_response_delayed(ctx)
            && ngx_mcp_writer_blocked(ctx->writer)
            && ngx_mcp_writer_flush(ctx->writer) == NGX_ERROR)
        {
            return NGX_ERROR;
        }

        if (response->storing || ngx_mcp_writer_blocked(ctx->writer)) {
            return NGX_AGAIN;
        }
    }

    rc = ngx_mcp_reader_take(ctx->reader, ctx->r->pool);

    while (rc == NGX_OK && ctx->state == NGX_MCP_REQUEST_RELAYING) {
        rc = ngx_mcp_reader_next(ctx->reader, &event);

        if (rc == NGX_OK) {
            rc = relay_call_event(ctx, &event);

        } else if (rc == NGX_AGAIN && response->ended && !response->broken
                   && ngx_mcp_is_watched(ctx)
                   && ngx_mcp_reader_end(ctx->reader) == NGX_OK)
        {
            /* a client drops an event that lacks its blank line */
            ngx_mcp_debug(ctx, "ends the stream's last event");
            rc = NGX_OK;
        }
    }

    if (rc == NGX_ERROR) {
        return NGX_ERROR;
    }

    /* if the end follows at once, one write serves for both */

    if (ngx_mcp_response_delayed(ctx) || response->ended
        || ctx->r->upstream->length == 0)
    {
        return NGX_OK;
    }

    return ngx_mcp_writer_flush(ctx->writer);
}

/* A clean end after an event id is a pause; the client resumes with GET. */
static ngx_flag_t
lacks_response(ngx_mcp_ctx_t *ctx)
{
    ngx_mcp_response_t *response = &ctx->response;

    return ngx_mcp_is_watched(ctx) && !response->answered
           && (response->broken || !response->resumable || ctx->shared);
}

ngx_int_t
ngx_mcp_events_settle(ngx_mcp_ctx_t *ctx)
{
    if (ctx->response.doubted
        || (ctx->response.creating && !lacks_response(ctx))) {
        return open_events(ctx, NULL, 1);
    }

    return NGX_OK;
}

ngx_int_t
ngx_mcp_events_end(ngx_mcp_ctx_t *ctx)
{
    ngx_str_t           errors, error = ngx_null_string;
    ngx_mcp_outcome_e   failure = NGX_MCP_SERVER_FAILED;
    ngx_mcp_response_t *response = &ctx->response;
    ngx_mcp_sse_event_t rest = {.bytes = ngx_mcp_reader_rest(ctx->reader),
                                .more = 1};

    ngx_mcp_set_state(ctx, NGX_MCP_REQUEST_PASSING);

    if (response->refused) {
        failure = NGX_MCP_TOO_LARGE;

    } else if (ctx->route.failure == NGX_MCP_SERVER_TIMEOUT) {
        failure = NGX_MCP_SERVER_TIMEOUT;
    }

    /* each request that still awaits a response gets an error */

    if (lacks_response(ctx)
        && ngx_mcp_error_body(ctx, failure, &errors) == NGX_OK) {
        ngx_mcp_set_outcome(ctx, failure);

        if (response->batch == NULL) {
            ngx_mcp_writer_message(ctx->writer, &errors);
        }

        while (response->batch && ngx_mcp_json_next(&errors, &error) == NGX_OK)
        {
            if (ngx_mcp_batch_awaits(response->batch, &error)) {
                ngx_mcp_writer_message(ctx->writer, &error);
            }
        }

        return ngx_mcp_writer_finish(ctx->writer, 1);
    }

    if (rest.bytes.len && !(response->needs & NGX_MCP_NEED_ALL)) {
        ngx_mcp_writer_event(ctx->writer, &rest);
    }

    response->paused = ctx->kind == NGX_MCP_KIND_CALL && !response->answered
                       && response->resumable;

    /* a client may still have the long wait that its listening stream got */
    if (response->paused && !response->has_retry) {
        ngx_mcp_writer_retry(ctx->writer, RESUME_DELAY);
    }

    return ngx_mcp_writer_finish(ctx->writer,
                                 ngx_mcp_is_watched(ctx) || !response->broken);
}

/* nginx's header and body filters: a response's course, up to its end. */

/* Nothing has been sent, so the request can be answered or sent anew. */
static void
start_over(ngx_mcp_ctx_t *ctx)
{
    ngx_mcp_outcome_e failure =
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
    ngx_mcp_attempt_failed(ctx, failure);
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

/* Looks at the header, and returns the request's next state. */
static ngx_mcp_request_e
read_header(ngx_mcp_ctx_t *ctx, size_t *limit)
{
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

    if (ngx_mcp_response_is_events(r) && r->headers_out.status == NGX_HTTP_OK) {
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

    if (rc == NGX_ERROR || !ctx->response.ended) {
        return rc;
    }

    /* while DISCARDING, that is a legacy stream which has ended at its start */
    if (!ngx_mcp_response_delayed(ctx)) {
        ngx_mcp_ctx_discontinue(ctx);
        return ngx_mcp_events_end(ctx);
    }

    /* the module takes the request over from the upstream */

    r->main->count++;
    r->read_event_handler = ngx_http_test_reading;
    r->write_event_handler = ngx_http_request_empty_handler;

    ngx_mcp_ctx_continue(ctx, resume_response, 0);

    return NGX_DONE;
}

void
ngx_mcp_filter_init(ngx_mcp_step_pt stream_starter)
{
    ngx_mcp_stream_starter = stream_starter;

    ngx_mcp_next_header_filter = ngx_http_top_header_filter;
    ngx_http_top_header_filter = header_filter;

    ngx_mcp_next_body_filter = ngx_http_top_body_filter;
    ngx_http_top_body_filter = body_filter;
}
