/*
 * Streams that are never parked, since nothing that the module could say would
 * make up for a gap: an events/stream, whose body has a cursor that is out of
 * date after the first event, and a listen that follows tasks.
 */

#include "stream/stream.h"
#include "protocol/protocol.h"

/* The ResourceExhausted of the Events extension. */
#define EXHAUSTED                                                              \
    "{\"jsonrpc\":\"2.0\",\"id\":%V,\"error\":{\"code\":-32025,"               \
    "\"message\":\"Subscription limit reached\",\"data\":{"                    \
    "\"reason\":\"%V\",\"limit\":\"subscriptions\"}}}"

#define COMPLETE                                                               \
    "{\"jsonrpc\":\"2.0\",\"id\":%V,\"result\":{\"resultType\":\"complete\","  \
    "\"_meta\":{\"io.modelcontextprotocol/subscriptionId\":%V}}}"

/* Leaves "response" empty if the request has no id, or memory is short. */
static void
print_response(ngx_mcp_ctx_t *ctx, ngx_mcp_outcome_e outcome,
               ngx_str_t *response)
{
    u_char          *p;
    ngx_str_t        id;
    const ngx_str_t *reason = &ngx_mcp_outcomes[outcome].name;

    ngx_str_null(response);

    if (ngx_mcp_rpc_id(ngx_mcp_request_body(ctx), &id) != NGX_OK) {
        return;
    }

    p = ngx_pnalloc(ctx->r->pool,
                    sizeof(EXHAUSTED COMPLETE) + 2 * id.len + reason->len);
    if (p == NULL) {
        return;
    }

    response->data = p;

    if (outcome == NGX_MCP_STREAM_ENDED) {
        p = ngx_sprintf(p, COMPLETE, &id, &id);

    } else {
        p = ngx_sprintf(p, EXHAUSTED, &id, reason);
    }

    response->len = p - response->data;
}

static void
end_events(ngx_mcp_stream_t *stream, ngx_mcp_outcome_e outcome)
{
    ngx_str_t response;

    print_response(stream->ctx, outcome, &response);

    if (response.len) {
        ngx_mcp_writer_message(stream->ctx->writer, &response);
    }

    ngx_mcp_stream_close(stream, outcome, 0);
}

void
ngx_mcp_stream_refuse_events(ngx_mcp_stream_t *stream)
{
    ngx_str_t      cursor, response;
    ngx_mcp_ctx_t *ctx = stream->ctx;

    if (!ngx_mcp_stream_is_events(ctx)) {
        return;
    }

    /* after a clean end its client would be back, and end another of its own */

    if (stream->revoked.fired) {
        ngx_mcp_debug(ctx, "event stream is one too many for its client");
        end_events(stream, NGX_MCP_STREAM_LIMIT);
        return;
    }

    if (stream->state != NGX_MCP_STREAM_IS_FAILING
        || stream->failure != NGX_MCP_STREAM_REFUSED)
    {
        return;
    }

    /* this error is final, so one that reconnects gets the usual one instead */

    if (ngx_mcp_json_find(ngx_mcp_request_body(ctx), "params.cursor", &cursor)
            == NGX_OK
        && !ngx_mcp_str_is(&cursor, "null"))
    {
        ngx_mcp_debug(ctx, "event stream has a cursor, and is to try again");
        return;
    }

    print_response(ctx, NGX_MCP_STREAM_REFUSED, &response);

    if (response.len) {
        ngx_mcp_debug(ctx, "event stream is refused for good");
        ngx_mcp_set_outcome(ctx, NGX_MCP_STREAM_REFUSED);
        ngx_mcp_stream_finalize(
            stream, ngx_mcp_send_response(ctx->r, NGX_HTTP_OK, &response));
    }
}

void
ngx_mcp_stream_end_detached(ngx_mcp_stream_t *stream)
{
    ngx_str_t      tasks, task = ngx_null_string;
    ngx_mcp_ctx_t *ctx = stream->ctx;

    if (stream->upstream || !stream->accepted || stream->parked) {
        return;
    }

    if (ngx_mcp_stream_is_events(ctx)) {
        ngx_mcp_debug(ctx, "event stream is to be reopened with its cursor");
        end_events(stream, NGX_MCP_STREAM_ENDED);

    } else if (stream->gap.filter.bytes.len
               && ngx_mcp_json_find(&stream->gap.filter.bytes,
                                    "notifications.taskIds", &tasks)
                      == NGX_OK
               && ngx_mcp_json_next(&tasks, &task) == NGX_OK)
    {
        /* with no result, which would say that there is no more to hear */

        ngx_mcp_debug(ctx, "listen could miss the end of a task");
        ngx_mcp_stream_close(stream, NGX_MCP_STREAM_ENDED, 0);
    }
}
