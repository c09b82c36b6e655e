#include "proxy/response.h"
#include "http/detached.h"
#include "http/health.h"
#include "http/internals.h"
#include "http/local_response.h"
#include "protocol/batch.h"
#include "protocol/session_lost.h"
#include "proxy/classify.h"
#include "proxy/failover.h"
#include "proxy/legacy.h"
#include "proxy/meter.h"
#include "proxy/queue.h"
#include "proxy/request_state.h"
#include "proxy/route.h"
#include "proxy/sessionless.h"
#include "proxy/shared.h"
#include "proxy/task_result.h"
#include "session/lifecycle.h"
#include "session/restore.h"
#include "store/admission.h"
#include "store/update.h"
#include "proxy/attempt.h"

/* Up to this size, a backend that dies in mid-response leaves a clean error. */
#define MAX_BUFFERED ((size_t) 256 * 1024)

/* Of a larger result, this much shows whether it has a task or a state. */
#define HEAD_LEN 4096

/* How long an event stream's header waits for its first message. */
#define DOUBT_TIME 1000

/* After which clients resume a paused call, unless they are told otherwise. */
#define RESUME_DELAY 1000

#if (NGX_DEBUG)
static const char *const kind_names[] = {"no message", "a method", "a result",
                                         "an error", "a batch"};
#endif

static ngx_http_output_header_filter_pt next_header_filter;
static ngx_mcp_step_pt                  start_stream;

ngx_mcp_rpc_kind_e
ngx_mcp_server_message(ngx_mcp_ctx_t *ctx, const ngx_str_t *message)
{
    ngx_mcp_rpc_kind_e kind = NGX_MCP_RPC_OTHER;

    if (message->len && message->len <= NGX_MCP_MAX_MESSAGE) {
        kind = ngx_mcp_rpc_kind(message);
        ngx_mcp_debug(ctx, "server sent %s", kind_names[kind]);
    }

    if (kind == NGX_MCP_RPC_RESULT) {
        ctx->ops->result(ctx, message);
    }

    if (ctx->meter) {
        ngx_mcp_meter_message(ctx->meter, message);

    } else if (ctx->up->calls && ctx->stream && ctx->has_key
               && kind > NGX_MCP_RPC_METHOD)
    {
        ngx_mcp_meter_on_stream(ctx, message);
    }

    return kind;
}

/* Whether the module has to read the response to this request. */
static ngx_flag_t
reads_result(ngx_mcp_ctx_t *ctx)
{
    return ctx->response.creating || ctx->shared || ngx_mcp_restore_wants(ctx);
}

ngx_flag_t
ngx_mcp_response_may_pin(ngx_mcp_ctx_t *ctx)
{
    return ngx_mcp_task_may_begin(ctx) || ngx_mcp_state_wraps(ctx);
}

/* Whether a message, or its head, is a result with a task or a state. */
static ngx_flag_t
pins(const ngx_str_t *head)
{
    static const char *const result[] = {"result", NULL};
    static const char *const names[] = {"taskId", "task", "requestState",
                                        "inputRequests", NULL};

    ngx_str_t object, rest;

    return ngx_mcp_json_seek(head, result, &object) != NGX_DECLINED
           && ngx_mcp_json_seek(&object, names, &rest) != NGX_DECLINED;
}

/*
 * Whether a large message is to be read whole, for that. "head" is NULL if it
 * tells nothing. The task of a poll is pinned already.
 */
static ngx_flag_t
is_worth_holding(ngx_mcp_ctx_t *ctx, const ngx_str_t *head)
{
    return ctx->kind != NGX_MCP_KIND_TASK && ngx_mcp_response_may_pin(ctx)
           && ngx_mcp_is_success(ctx->r) && (head == NULL || pins(head));
}

/* Whether its body may say that the session is lost. */
static ngx_flag_t
may_be_lost(ngx_mcp_ctx_t *ctx)
{
    return ctx->kind == NGX_MCP_KIND_CALL
           && ngx_mcp_may_be_lost(ctx->r->headers_out.status,
                                  ctx->up->conf->lost)
           && (ctx->record.backend_id.len || ctx->shared)
           && ctx->r->method & (NGX_HTTP_POST | NGX_HTTP_DELETE);
}

/* The body, if it has come with the header; otherwise a null string. */
static ngx_str_t
arrived_body(ngx_http_request_t *r)
{
    off_t      length = r->headers_out.content_length_n;
    ngx_buf_t *b = &r->upstream->buffer;

    return length >= 0 && length <= b->last - b->pos
               ? (ngx_str_t){b->last - b->pos, b->pos}
               : (ngx_str_t) ngx_null_string;
}

static ngx_flag_t
is_compressed(ngx_http_request_t *r)
{
    ngx_table_elt_t *h =
        ngx_mcp_header_find(&r->headers_out.headers, "Content-Encoding", NULL);

    return h && !ngx_mcp_str_is(&h->value, "identity");
}

static size_t
buffer_limit(ngx_mcp_ctx_t *ctx)
{
    ngx_http_request_t *r = ctx->r;
    ngx_str_t           body = arrived_body(r);

    if (ctx->shared || (ngx_mcp_is_success(r) && reads_result(ctx))) {
        return NGX_MCP_MAX_MESSAGE;
    }

    if (may_be_lost(ctx)) {
        return ngx_mcp_is_success(r) ? MAX_BUFFERED : NGX_MCP_MAX_ERROR_BODY;
    }

    /* compressed data cannot be read, and bears no buffering */

    if (ngx_mcp_is_success(r) && ngx_mcp_response_may_pin(ctx)
        && !is_compressed(r)) {
        if (r->headers_out.content_length_n > (off_t) MAX_BUFFERED) {
            return HEAD_LEN;
        }

        /* FastCGI's records may cut a name in two */

        if (body.data == NULL || r->upstream->schema.data[0] == 'f'
            || pins(&body)) {
            return MAX_BUFFERED;
        }
    }

    /* what has arrived whole needs no buffering */

    if (body.data || !ngx_mcp_is_watched(ctx)
        || r->headers_out.status != NGX_HTTP_OK || is_compressed(r)
        || r->method != NGX_HTTP_POST
        || r->headers_out.content_length_n > (off_t) MAX_BUFFERED)
    {
        return 0;
    }

    return MAX_BUFFERED;
}

/* Adds the session header, with the id that the client is to use. */
static ngx_int_t
add_session_id(ngx_mcp_ctx_t *ctx)
{
    static const ngx_str_t name = ngx_string(NGX_MCP_SESSION_HEADER);

    return ngx_mcp_header_add(&ctx->r->headers_out.headers, &name, &ctx->id)
               ? NGX_OK
               : NGX_ERROR;
}

static void
read_session_id(ngx_mcp_ctx_t *ctx)
{
    ngx_str_t           id;
    ngx_mcp_response_t *response = &ctx->response;

    if (ctx->kind == NGX_MCP_KIND_CALL
        && ngx_mcp_response_swap_id(ctx->r, &ctx->sent_id, &ctx->id))
    {
        return;
    }

    id = ngx_mcp_response_take_id(ctx->r);

    if (ctx->kind != NGX_MCP_KIND_CALL) {
        response->issued = id;
        response->creating =
            ngx_mcp_is_success(ctx->r) && ctx->r->method != NGX_HTTP_OPTIONS
            && ctx->up->mode != NGX_MCP_MODE_SHARED
            && (id.len
                || (ctx->kind == NGX_MCP_KIND_INITIALIZE
                    && ctx->up->mode == NGX_MCP_MODE_STATELESS));

    } else if (id.len && ngx_mcp_str_equal(&id, &ctx->sent_id)) {
        (void) add_session_id(ctx);

    } else if (!ngx_mcp_is_success(ctx->r)
               || (ngx_mcp_record_on_backend(&ctx->record)
                   && ctx->r->method == NGX_HTTP_POST))
    {
        response->issued = id;
    }
}

/* After a recovery, the client is told ahead of its next streamed result. */
static void
announce(ngx_mcp_ctx_t *ctx)
{
    ngx_mcp_record_header_t *header = &ctx->record.header;

    if (ctx->kind == NGX_MCP_KIND_CALL
        && (header->flags & NGX_MCP_FLAG_ANNOUNCE)) {
        ngx_mcp_writer_lists(ctx->writer, header->lists);
        ngx_mcp_update_flags(ctx->up, &ctx->use.key, 0, NGX_MCP_FLAG_ANNOUNCE);
    }
}

/* From here on, the rest of the response is of no use. */
static void
discard(ngx_mcp_ctx_t *ctx, ngx_mcp_outcome_e outcome)
{
    ngx_mcp_set_state(ctx, NGX_MCP_REQUEST_DISCARDING);
    ngx_mcp_set_outcome(ctx, outcome);
    ctx->response.refused = 1;
}

static void
note_success(ngx_mcp_ctx_t *ctx)
{
    ngx_mcp_response_t *response = &ctx->response;

    if (ctx->kind != NGX_MCP_KIND_CALL || !ngx_mcp_is_success(ctx->r)) {
        return;
    }

    /* a server that opens a new session has not let the request into this */
    if (response->issued.len) {
        response->renamed =
            ngx_mcp_session_rename(ctx, &response->issued, 0) == NGX_OK;
    } else {
        ngx_mcp_session_accepted(ctx);
    }
}

/* Looks at the header, and returns the request's next state. */
static ngx_mcp_request_e
read_header(ngx_mcp_ctx_t *ctx)
{
    ngx_http_request_t *r = ctx->r;
    ngx_mcp_response_t *response = &ctx->response;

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

    read_session_id(ctx);

    if (ctx->kind != NGX_MCP_KIND_CALL
        && r->headers_out.status == NGX_HTTP_NOT_FOUND)
    {
        ngx_mcp_set_outcome(ctx, NGX_MCP_BACKEND_404);
    }

    if (!may_be_lost(ctx) || r->method == NGX_HTTP_DELETE) {
        note_success(ctx);
    }

    if (ctx->legacy && r->headers_out.status / 100 == 3
        && ngx_mcp_legacy_redirect(ctx) != NGX_OK)
    {
        discard(ctx, NGX_MCP_EDGE_FAILED);
        r->filter_need_in_memory = 1;
        return NGX_MCP_REQUEST_DISCARDING;
    }

    if (r->method == NGX_HTTP_HEAD || r->headers_out.status < NGX_HTTP_OK) {
        return NGX_MCP_REQUEST_PASSING;
    }

    if (ngx_mcp_response_is_events(r) && r->headers_out.status == NGX_HTTP_OK) {
        response->doubted = may_be_lost(ctx);
        return NGX_MCP_REQUEST_RELAYING;
    }

    response->buffer_limit = buffer_limit(ctx);

    if (response->buffer_limit == 0) {
        response->metered = ctx->meter != NULL;

        response->unread = response->metered;
        r->filter_need_in_memory |= response->metered;
        return NGX_MCP_REQUEST_PASSING;
    }

    r->filter_need_in_memory = 1;

    return NGX_MCP_REQUEST_BUFFERING;
}

static ngx_int_t
pass_header(ngx_mcp_ctx_t *ctx)
{
    ngx_int_t rc;

    ngx_mcp_hide_id_variables(ctx->r, ctx->up != NULL);
    rc = next_header_filter(ctx->r);
    ngx_mcp_hide_id_variables(ctx->r, 0);

    ctx->response.keepalive = ctx->r->keepalive;

    return rc;
}

/* Sends the header on, and returns as a header filter does. */
static ngx_int_t
send_header(ngx_mcp_ctx_t *ctx)
{
    ngx_http_request_t *r = ctx->r;

    ctx->response.header_sent = 1;
    ngx_mcp_queue_leave(ctx);

    if (r->headers_out.status == NGX_HTTP_NOT_FOUND
        && ctx->kind == NGX_MCP_KIND_CALL)
    {
        ngx_mcp_session_foreign_404(ctx);
    }

    return pass_header(ctx);
}

/* The same after the header filter has returned: NGX_OK or NGX_ERROR. */
static ngx_int_t
send_header_late(ngx_mcp_ctx_t *ctx)
{
    ngx_int_t rc = send_header(ctx);

    return rc == NGX_ERROR || rc > NGX_OK ? NGX_ERROR : NGX_OK;
}

/* "message" is the response to the initialize, or NULL if that is not known. */
static void
create_session(ngx_mcp_ctx_t *ctx, const ngx_str_t *message)
{
    ngx_mcp_outcome_e   refusal;
    ngx_mcp_response_t *response = &ctx->response;
    ngx_mcp_rpc_kind_e  kind = message ? ngx_mcp_rpc_kind(message) : 0;

    response->creating = 0;

    if (kind == NGX_MCP_RPC_ERROR
        || (response->issued.len == 0 && kind != NGX_MCP_RPC_RESULT))
    {
        return;
    }

    refusal = ctx->kind == NGX_MCP_KIND_INITIALIZE
                  ? 0
                  : ngx_mcp_check_unadmitted(ctx);

    if (!refusal) {
        refusal = ngx_mcp_session_create(ctx, &response->issued, message, 0);
    }

    if (refusal) {
        discard(ctx, refusal);
        return;
    }

    response->issued.len = 0;

    if (add_session_id(ctx) != NGX_OK) {
        discard(ctx, NGX_MCP_EDGE_FAILED);
    }
}

static ngx_flag_t
discard_if_lost(ngx_mcp_ctx_t *ctx, const ngx_str_t *body)
{
    if (!may_be_lost(ctx)) {
        return 0;
    }

    if (!ngx_mcp_session_is_lost(ctx->r->headers_out.status,
                                 ctx->r->method == NGX_HTTP_DELETE, body,
                                 ctx->up->conf->lost))
    {
        note_success(ctx);
        return 0;
    }

    ngx_mcp_set_state(ctx, NGX_MCP_REQUEST_DISCARDING);
    ctx->failover = NGX_MCP_FAILOVER_LOST;

    return 1;
}

/* The stream's first message is no error about the session. */
static ngx_int_t
end_doubt(ngx_mcp_ctx_t *ctx)
{
    ctx->response.doubted = 0;
    ngx_mcp_ctx_discontinue(ctx);
    announce(ctx);

    return send_header_late(ctx);
}

/* An error comes at once, and a slow call needs its header and heartbeats. */
static void
on_doubt_timeout(ngx_mcp_ctx_t *ctx)
{
    if (ctx->state != NGX_MCP_REQUEST_RELAYING || !ctx->response.doubted) {
        return;
    }

    note_success(ctx);

    if (end_doubt(ctx) != NGX_OK
        || ngx_mcp_writer_flush(ctx->writer) == NGX_ERROR) {
        ngx_mcp_terminate(ctx->r);
    }
}

/* Readies the reader and the writer for an event stream. */
static void
begin_events(ngx_mcp_ctx_t *ctx)
{
    ctx->reader->limit = reads_result(ctx) ? NGX_MCP_MAX_MESSAGE : MAX_BUFFERED;

    ngx_mcp_writer_stream(ctx->writer, ctx->conf->heartbeat);

    if (ctx->response.doubted) {
        ngx_mcp_ctx_continue(ctx, on_doubt_timeout, DOUBT_TIME);
    } else {
        announce(ctx);
    }
}

/* A server that asks the client something needs the client to have the id. */
static ngx_flag_t
needs_session(ngx_mcp_ctx_t *ctx, ngx_mcp_sse_event_t *event)
{
    ngx_str_t id;

    return ctx->response.answered
           || ctx->writer->filling.bytes.len > NGX_MCP_MAX_MESSAGE
           || ngx_mcp_rpc_id(&event->fields.data, &id) == NGX_OK;
}

/* The server's session ends with this upstream, and the stream opens another.
 */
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
    start_stream(ctx);
}

/* Keeps track of what the client will have, and still awaits. */
static ngx_int_t
note_event(ngx_mcp_ctx_t *ctx, ngx_mcp_sse_event_t *event)
{
    static const char *const params[] = {"params", NULL};

    ngx_str_t            rest;
    ngx_mcp_rpc_kind_e   kind;
    ngx_mcp_sse_fields_t fields = event->fields;
    ngx_mcp_response_t  *response = &ctx->response;

    if (!event->piece) {
        kind = ngx_mcp_server_message(ctx, &fields.data);

    } else if (ctx->writer->mid_event) {
        kind = NGX_MCP_RPC_OTHER;

        if (ctx->meter) {
            ngx_mcp_meter_more(ctx->meter, &event->bytes);
        }

    } else {
        ngx_mcp_sse_parse(&event->bytes, &fields);
        kind = ngx_mcp_rpc_kind(&fields.data);
        response->oversize =
            kind != NGX_MCP_RPC_METHOD
            && ngx_mcp_json_seek(&fields.data, params, &rest) == NGX_DECLINED;

        if (ctx->meter) {
            ngx_mcp_meter_message(ctx->meter, &fields.data);
        }
    }

    response->resumable |= fields.id.len != 0;
    response->has_retry |= fields.retry.len != 0;

    if (event->piece ? event->more || !response->oversize
                     : kind <= NGX_MCP_RPC_METHOD)
    {
        return NGX_OK;
    }

    /* the method of any other body is known by now */
    if (response->batch == NULL && ctx->method.len == 0
        && ngx_mcp_json_first(ngx_mcp_request_body(ctx)) == '[')
    {
        response->batch = ngx_mcp_batch_create(ctx->r->pool, &ctx->body);
        if (response->batch == NULL) {
            return NGX_ERROR;
        }
    }

    response->answered = response->batch == NULL
                         || ngx_mcp_batch_settle(response->batch, &fields.data);

    return NGX_OK;
}

/* Whether the client may have to get something else than this message. */
static ngx_flag_t
rewrites(ngx_mcp_ctx_t *ctx, const ngx_str_t *message)
{
    return ctx->shared
           || (ngx_mcp_state_wraps(ctx) && ngx_mcp_state_mentioned(message));
}

/* NGX_DECLINED if the message stays as it is. */
static ngx_int_t
rewrite(ngx_mcp_ctx_t *ctx, ngx_pool_t *pool, const ngx_str_t *message,
        ngx_str_t *out)
{
    return ctx->shared
               ? ngx_mcp_shared_restore_id(ctx->shared, pool, message, out)
               : ngx_mcp_state_wrap(ctx, pool, message, out);
}

static ngx_int_t
write_rewritten(ngx_mcp_ctx_t *ctx, ngx_mcp_sse_event_t *event)
{
    ngx_int_t           rc;
    ngx_str_t           data;
    ngx_mcp_sse_event_t changed = *event;
    ngx_pool_t         *pool = ngx_create_pool(1024, ctx->r->connection->log);

    if (pool == NULL) {
        return NGX_ERROR;
    }

    rc = rewrite(ctx, pool, &event->fields.data, &data);

    if (rc == NGX_OK) {
        rc = ngx_mcp_sse_replace(pool, &event->bytes, &data, &changed.bytes);
    }

    if (rc != NGX_ERROR) {
        ngx_mcp_writer_event(ctx->writer, &changed);
    }

    ngx_destroy_pool(pool);

    return rc == NGX_ERROR ? NGX_ERROR : NGX_OK;
}

static ngx_int_t
rewrite_body(ngx_mcp_ctx_t *ctx, ngx_mcp_buffer_t *body)
{
    ngx_str_t changed;
    ngx_int_t rc = rewrite(ctx, ctx->pool, &body->bytes, &changed);

    if (rc != NGX_OK) {
        return rc == NGX_DECLINED ? NGX_OK : NGX_ERROR;
    }

    body->bytes.len = 0;

    return ngx_mcp_buffer_append(body, changed.data, changed.len);
}

/* Looks at an event, and adds it to what the client is to get. */
static ngx_int_t
relay_event(ngx_mcp_ctx_t *ctx, ngx_mcp_sse_event_t *event)
{
    ngx_str_t          *data = &event->fields.data;
    ngx_mcp_response_t *response = &ctx->response;

    if (response->doubted && (data->len || event->piece)) {
        if (discard_if_lost(ctx, data)) {
            return NGX_OK;
        }

        if (end_doubt(ctx) != NGX_OK) {
            return NGX_ERROR;
        }
    }

    if (event->piece && ctx->shared) {
        response->refused = 1;
        return NGX_OK;
    }

    if (ctx->kind == NGX_MCP_KIND_PLAIN && ctx->r->method == NGX_HTTP_GET
        && response->header_sent
        && ngx_mcp_str_is(&event->fields.type, "endpoint"))
    {
        ngx_mcp_set_state(ctx, NGX_MCP_REQUEST_DISCARDING);
        ngx_mcp_ctx_continue(ctx, restart_as_legacy, 0);
        return NGX_OK;
    }

    if (note_event(ctx, event) != NGX_OK) {
        return NGX_ERROR;
    }

    if (response->creating && needs_session(ctx, event)) {
        create_session(ctx, data->len ? data : NULL);

        if (ctx->state == NGX_MCP_REQUEST_DISCARDING) {
            return NGX_OK;
        }

        if (send_header_late(ctx) != NGX_OK) {
            return NGX_ERROR;
        }
    }

    if (data->len && rewrites(ctx, data)) {
        return write_rewritten(ctx, event);
    }

    ngx_mcp_writer_event(ctx->writer, event);

    return NGX_OK;
}

/* A clean end after an event id is a pause; the client resumes with GET. */
static ngx_flag_t
lacks_response(ngx_mcp_ctx_t *ctx)
{
    ngx_mcp_response_t *response = &ctx->response;

    return ngx_mcp_is_watched(ctx) && !response->answered
           && (response->broken || !response->resumable || ctx->shared);
}

static ngx_mcp_outcome_e
stream_failure(ngx_mcp_ctx_t *ctx)
{
    if (ctx->response.refused) {
        return NGX_MCP_TOO_LARGE;
    }

    return ctx->route.failure == NGX_MCP_SERVER_TIMEOUT ? NGX_MCP_SERVER_TIMEOUT
                                                        : NGX_MCP_SERVER_FAILED;
}

/* NGX_OK if it wrote an error for each request that still awaits a response. */
static ngx_int_t
fail_open_requests(ngx_mcp_ctx_t *ctx)
{
    ngx_str_t         errors, error = ngx_null_string;
    ngx_mcp_outcome_e failure = stream_failure(ctx);

    if (ngx_mcp_error_body(ctx, failure, &errors) != NGX_OK) {
        return NGX_DECLINED;
    }

    ngx_mcp_set_outcome(ctx, failure);

    if (ctx->response.batch == NULL) {
        ngx_mcp_writer_message(ctx->writer, &errors);
        return NGX_OK;
    }

    while (ngx_mcp_json_next(&errors, &error) == NGX_OK) {
        if (ngx_mcp_batch_awaits(ctx->response.batch, &error)) {
            ngx_mcp_writer_message(ctx->writer, &error);
        }
    }

    return NGX_OK;
}

/* Ends an event stream whose header has been sent. */
static ngx_int_t
end_events(ngx_mcp_ctx_t *ctx)
{
    ngx_mcp_response_t *response = &ctx->response;
    ngx_mcp_sse_event_t rest = {.bytes = ngx_mcp_reader_rest(ctx->reader),
                                .more = 1};

    ngx_mcp_set_state(ctx, NGX_MCP_REQUEST_PASSING);

    if (lacks_response(ctx) && fail_open_requests(ctx) == NGX_OK) {
        return ngx_mcp_writer_finish(ctx->writer, 1);
    }

    if (rest.bytes.len && !ctx->shared) {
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

/* Hands the buffered bytes to the writer, without a copy. */
static ngx_int_t
send_buffered(ngx_mcp_ctx_t *ctx, ngx_flag_t last)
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

    if (send_header_late(ctx) != NGX_OK) {
        return NGX_ERROR;
    }

    return ctx->r->header_only ? NGX_OK
                               : ngx_mcp_writer_finish(ctx->writer, last);
}

/* Lets go of a buffered response that is too large to wait for. */
static ngx_int_t
overflow(ngx_mcp_ctx_t *ctx)
{
    ngx_str_t head = ngx_mcp_reader_rest(ctx->reader);

    if (head.len <= NGX_MCP_MAX_MESSAGE && is_worth_holding(ctx, &head)) {
        ngx_mcp_debug(ctx, "holds a large result, for its task or state");
        ctx->response.buffer_limit = NGX_MCP_MAX_MESSAGE;
        return NGX_OK;
    }

    if (discard_if_lost(ctx, &head)) {
        return NGX_OK;
    }

    (void) ngx_mcp_server_message(ctx, &head);
    ctx->response.metered = ctx->meter && !ctx->shared;

    if (ctx->shared) {
        discard(ctx, NGX_MCP_TOO_LARGE);

    } else if (ctx->response.creating) {
        create_session(ctx, NULL);
    }

    return ctx->state == NGX_MCP_REQUEST_DISCARDING ? NGX_OK
                                                    : send_buffered(ctx, 0);
}

/* Looks at a buffered response that has arrived whole. */
static void
read_buffered(ngx_mcp_ctx_t *ctx)
{
    ngx_str_t body = ngx_mcp_reader_rest(ctx->reader);

    ctx->response.examined = 1;

    if (discard_if_lost(ctx, &body)) {
        return;
    }

    (void) ngx_mcp_server_message(ctx, &body);

    if (ctx->response.creating) {
        create_session(ctx, &body);

    } else if (ctx->shared && body.len > NGX_MCP_MAX_MESSAGE) {
        discard(ctx, NGX_MCP_TOO_LARGE);

    } else if (body.len && rewrites(ctx, &body)
               && rewrite_body(ctx, &ctx->reader->taken) != NGX_OK)
    {
        discard(ctx, NGX_MCP_EDGE_FAILED);
    }
}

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

/* Once the upstream is done: sends what was buffered, fails, or tries again. */
static void
finalize(ngx_mcp_ctx_t *ctx)
{
    ngx_mcp_response_t *response = &ctx->response;

    if (ctx->state == NGX_MCP_REQUEST_RELAYING && response->creating
        && !lacks_response(ctx))
    {
        create_session(ctx, NULL);

        if (ctx->state == NGX_MCP_REQUEST_RELAYING
            && send_header_late(ctx) != NGX_OK) {
            ngx_http_finalize_request(ctx->r, NGX_ERROR);
            return;
        }
    }

    if (ctx->state == NGX_MCP_REQUEST_RELAYING && response->doubted
        && end_doubt(ctx) != NGX_OK)
    {
        ngx_http_finalize_request(ctx->r, NGX_ERROR);
        return;
    }

    if (ctx->state == NGX_MCP_REQUEST_BUFFERING && !response->broken
        && !response->examined)
    {
        read_buffered(ctx);
    }

    if (response->storing) {
        return;
    }

    ngx_mcp_ctx_discontinue(ctx);

    if (ctx->state == NGX_MCP_REQUEST_RELAYING && response->header_sent) {
        ngx_http_finalize_request(ctx->r, end_events(ctx));

    } else if (ctx->state == NGX_MCP_REQUEST_BUFFERING && !response->broken) {
        ngx_http_finalize_request(ctx->r, send_buffered(ctx, 1));

    } else {
        start_over(ctx);
    }
}

static ngx_int_t
header_filter(ngx_http_request_t *r)
{
    ngx_mcp_ctx_t *ctx = ngx_http_get_module_ctx(r, ngx_http_mcp_module);

    if (ctx == NULL) {
        return next_header_filter(r);
    }

    if (ctx->state == NGX_MCP_REQUEST_DETACHED) {
        return ngx_mcp_detached_header(ctx->detached);
    }

    if (ctx->state != NGX_MCP_REQUEST_FORWARDED) {
        return pass_header(ctx);
    }

    ctx->response.keepalive = r->keepalive;

    ngx_mcp_request_reset_id(ctx);

    ngx_mcp_set_state(ctx, read_header(ctx));

    if (ctx->state != NGX_MCP_REQUEST_PASSING
        && ngx_mcp_ctx_create_io(ctx) != NGX_OK)
    {
        ngx_mcp_set_state(ctx, NGX_MCP_REQUEST_PASSING);
        return NGX_ERROR;
    }

    if (ctx->state == NGX_MCP_REQUEST_RELAYING) {
        begin_events(ctx);
    }

    if (ctx->state == NGX_MCP_REQUEST_PASSING
        || (ctx->state == NGX_MCP_REQUEST_RELAYING && !ctx->response.creating
            && !ctx->response.doubted))
    {
        return send_header(ctx);
    }

    return NGX_OK;
}

static ngx_flag_t
is_delayed(ngx_mcp_ctx_t *ctx)
{
    return !ctx->response.header_sent || ctx->response.storing;
}

/* Whether a piece begins an event that is to be read whole after all. */
static ngx_flag_t
holds_event(ngx_mcp_ctx_t *ctx, ngx_mcp_sse_event_t *piece)
{
    ngx_mcp_sse_fields_t fields;

    if (ctx->writer->mid_event || ctx->reader->limit == NGX_MCP_MAX_MESSAGE) {
        return 0;
    }

    ngx_mcp_sse_parse(&piece->bytes, &fields);

    /* several lines cannot be read before they are joined */
    return is_worth_holding(ctx, fields.data_lines > 1 ? NULL : &fields.data);
}

static ngx_int_t
relay_taken(ngx_mcp_ctx_t *ctx)
{
    ngx_int_t           rc;
    ngx_mcp_sse_event_t event;

    while (ctx->state == NGX_MCP_REQUEST_RELAYING) {
        rc = ngx_mcp_reader_next(ctx->reader, &event);

        if (rc == NGX_OK && event.piece && holds_event(ctx, &event)) {
            ngx_mcp_debug(ctx, "holds a large event, for its task or state");
            ngx_mcp_reader_put_back(ctx->reader, &event);
            ctx->reader->limit = NGX_MCP_MAX_MESSAGE;

        } else if (rc == NGX_OK) {
            rc = relay_event(ctx, &event);

        } else if (rc == NGX_AGAIN && ctx->response.ended
                   && !ctx->response.broken && ngx_mcp_is_watched(ctx)
                   && ngx_mcp_reader_end(ctx->reader) == NGX_OK)
        {
            /* a client drops an event that lacks its blank line */
            ngx_mcp_debug(ctx, "ends the stream's last event");
            rc = NGX_OK;
        }

        if (rc != NGX_OK) {
            return rc == NGX_AGAIN ? NGX_OK : NGX_ERROR;
        }
    }

    return NGX_OK;
}

/* While the client is slow, the upstream's buffers stay in the queue. */
static ngx_int_t
relay(ngx_mcp_ctx_t *ctx)
{
    ngx_mcp_response_t *response = &ctx->response;

    if (!response->ended) {
        if (!is_delayed(ctx) && ngx_mcp_writer_blocked(ctx->writer)
            && ngx_mcp_writer_flush(ctx->writer) == NGX_ERROR)
        {
            return NGX_ERROR;
        }

        if (response->storing || ngx_mcp_writer_blocked(ctx->writer)) {
            return NGX_AGAIN;
        }
    }

    if (ngx_mcp_reader_take(ctx->reader, ctx->r->pool) != NGX_OK
        || relay_taken(ctx) != NGX_OK)
    {
        return NGX_ERROR;
    }

    /* if the end follows at once, one write serves for both */

    if (is_delayed(ctx) || response->ended || ctx->r->upstream->length == 0) {
        return NGX_OK;
    }

    return ngx_mcp_writer_flush(ctx->writer);
}

static ngx_int_t
buffer_body(ngx_mcp_ctx_t *ctx)
{
    ngx_mcp_response_t *response = &ctx->response;

    if (ngx_mcp_reader_take(ctx->reader, ctx->r->pool) != NGX_OK) {
        return NGX_ERROR;
    }

    if (ctx->state == NGX_MCP_REQUEST_DISCARDING) {
        ngx_mcp_reader_free(ctx->reader);

    } else if (!response->ended
               && ctx->reader->taken.bytes.len > response->buffer_limit)
    {
        return overflow(ctx);
    }

    return NGX_OK;
}

void
ngx_mcp_filter_resume(ngx_mcp_ctx_t *ctx)
{
    ngx_http_request_t *r = ctx->r;

    if (ctx->state == NGX_MCP_REQUEST_PASSING || ctx->response.storing) {
        return;
    }

    if (ctx->response.ended) {
        finalize(ctx);

    } else if (relay(ctx) == NGX_ERROR) {
        ngx_mcp_terminate(r);

    } else {
        r->write_event_handler(r);
    }
}

/*
 * The upstream's last words are a last buffer or, after a failure, a flush.
 * The module then takes the request over from it.
 */
static ngx_int_t
take_over(ngx_mcp_ctx_t *ctx)
{
    ngx_http_request_t *r = ctx->r;

    /* while DISCARDING, that is a legacy stream which has ended at its start */
    if (!is_delayed(ctx)) {
        ngx_mcp_ctx_discontinue(ctx);
        return end_events(ctx);
    }

    r->main->count++;
    r->read_event_handler = ngx_http_test_reading;
    r->write_event_handler = ngx_http_request_empty_handler;

    ngx_mcp_ctx_continue(ctx, ngx_mcp_filter_resume, 0);

    return NGX_DONE;
}

static void
read_passing(ngx_mcp_ctx_t *ctx, ngx_chain_t *in)
{
    ngx_str_t           part;
    ngx_mcp_response_t *response = &ctx->response;

    for (/* void */; in && (response->unread || response->metered);
         in = in->next) {
        part = (ngx_str_t){in->buf->last - in->buf->pos, in->buf->pos};

        if (!ngx_buf_in_memory(in->buf) || part.len == 0) {
            continue;
        }

        if (response->unread) {
            response->unread = 0;
            (void) ngx_mcp_server_message(ctx, &part);

        } else {
            ngx_mcp_meter_more(ctx->meter, &part);
        }
    }
}

static ngx_int_t
body_filter(ngx_http_request_t *r, ngx_chain_t *in)
{
    ngx_int_t      rc;
    ngx_chain_t   *cl;
    ngx_mcp_ctx_t *ctx = ngx_http_get_module_ctx(r, ngx_http_mcp_module);

    if (ctx && ctx->state == NGX_MCP_REQUEST_DETACHED) {
        return ngx_mcp_detached_body(ctx->detached, in);
    }

    if (ctx && in) {
        ngx_mcp_route_answered(&ctx->route);
    }

    if (ctx && ctx->state == NGX_MCP_REQUEST_PASSING) {
        read_passing(ctx, in);
    }

    if (ctx == NULL || ctx->state < NGX_MCP_REQUEST_DISCARDING
        || ctx->state > NGX_MCP_REQUEST_RELAYING)
    {
        return ngx_mcp_next_body_filter(r, in);
    }

    if (ctx->response.ended) {
        return NGX_OK;
    }

    if (ngx_mcp_upstream_over(r)) {
        ctx->response.ended = 1;
        ctx->response.broken = 1;

        for (cl = in; cl; cl = cl->next) {
            ctx->response.broken &= !cl->buf->last_buf;
        }

        /* nginx gives the connection up, but the module ends the response well
         */
        if (ngx_mcp_is_watched(ctx)) {
            r->keepalive = ctx->response.keepalive;
        }
    }

    if (ngx_mcp_reader_queue(ctx->reader, r->pool, in) != NGX_OK) {
        return NGX_ERROR;
    }

    rc = ctx->state == NGX_MCP_REQUEST_RELAYING ? relay(ctx) : buffer_body(ctx);

    return rc != NGX_ERROR && ctx->response.ended ? take_over(ctx) : rc;
}

void
ngx_mcp_filter_init(ngx_mcp_step_pt stream_starter)
{
    start_stream = stream_starter;
    next_header_filter = ngx_http_top_header_filter;
    ngx_http_top_header_filter = header_filter;

    ngx_mcp_next_body_filter = ngx_http_top_body_filter;
    ngx_http_top_body_filter = body_filter;
}
