/* A call's event stream, which is relayed event by event. */

#include "proxy/private.h"
#include "proxy/resume.h"

/* How long an event stream's header waits for its first message. */
#define DOUBT_TIME 1000

/* After which clients resume a paused call, unless they are told otherwise. */
#define RESUME_DELAY 1000

typedef struct ngx_mcp_batch_s {
    ngx_uint_t count; /* its requests */
    ngx_uint_t open; /* less the responses, whether their id was found or not */
    ngx_str_t  ids[NGX_MCP_RPC_MAX_BATCH]; /* empty once it has its response */
} ngx_mcp_batch_t;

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

    if (ngx_mcp_is_watched(ctx)
        && ngx_mcp_response_make_events(ctx->r, 0) != NGX_OK)
    {
        return NGX_ERROR;
    }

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

/* Whether the batch awaited a response with this one's id, until now. */
static ngx_flag_t
take_awaited(ngx_mcp_batch_t *batch, const ngx_str_t *response)
{
    ngx_str_t  id;
    ngx_uint_t i;

    (void) ngx_mcp_json_member(response, "id", &id);

    for (i = 0; id.len && i < batch->count; i++) {
        if (ngx_mcp_str_equal(&batch->ids[i], &id)) {
            batch->ids[i].len = 0;
            return 1;
        }
    }

    return 0;
}

/* "text" is a response, an array of them, or a part of one. */
static ngx_int_t
note_response(ngx_mcp_ctx_t *ctx, const ngx_str_t *text)
{
    ngx_str_t        one = ngx_null_string;
    ngx_mcp_batch_t *batch = ctx->response.batch;

    /* the method of any other body is known by now */

    if (batch == NULL && ctx->method.len == 0
        && ngx_mcp_json_first(ngx_mcp_request_body(ctx)) == '[')
    {
        batch = ctx->response.batch = ngx_palloc(ctx->r->pool, sizeof(*batch));
        if (batch == NULL) {
            return NGX_ERROR;
        }

        batch->count = batch->open =
            ngx_mcp_rpc_batch_ids(&ctx->body, batch->ids);
    }

    if (batch && batch->open && ngx_mcp_json_first(text) != '[') {
        batch->open--;
        (void) take_awaited(batch, text);
    }

    while (batch && batch->open && ngx_mcp_json_next(text, &one) == NGX_OK) {
        if (ngx_mcp_rpc_kind(&one) != NGX_MCP_RPC_METHOD) {
            batch->open--;
            (void) take_awaited(batch, &one);
        }
    }

    ctx->response.answered = batch == NULL || batch->open == 0;

    return NGX_OK;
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

    if ((event->piece ? response->oversize && !event->more
                      : message->kind > NGX_MCP_RPC_METHOD)
        && note_response(ctx, &fields->data) != NGX_OK)
    {
        return NGX_ERROR;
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

    if (ctx->state != NGX_MCP_REQUEST_RELAYING) {
        return NGX_OK;
    }

    if (fields->id.len && !response->answered && ctx->kind == NGX_MCP_KIND_CALL
        && ngx_mcp_record_on_backend(&ctx->record))
    {
        return ngx_mcp_resume_write(ctx, event);
    }

    ngx_mcp_writer_event(ctx->writer, event);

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

    if (ngx_mcp_cancel_has_reached(ctx)) {
        failure = NGX_MCP_CANCELLED;

    } else if (response->refused) {
        failure = NGX_MCP_TOO_LARGE;

    } else if (ctx->route.failure == NGX_MCP_SERVER_TIMEOUT) {
        failure = NGX_MCP_SERVER_TIMEOUT;
    }

    /* each request that still awaits a response gets an error */

    if (lacks_response(ctx)
        && ngx_mcp_error_body(ctx, failure, &errors) == NGX_OK) {
        ngx_mcp_set_outcome(ctx, failure);

        if (failure == NGX_MCP_SERVER_TIMEOUT) {
            ngx_mcp_cancel_on_server(ctx, NGX_MCP_BY_TIMEOUT);
        }

        if (response->batch == NULL) {
            ngx_mcp_writer_message(ctx->writer, &errors);
        }

        while (response->batch && ngx_mcp_json_next(&errors, &error) == NGX_OK)
        {
            if (take_awaited(response->batch, &error)) {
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
