/* A stream's state, and what it lets go of when it leaves one. */

#include "stream/stream.h"

#if (NGX_DEBUG)
static const char *const state_names[] = {
    "routing",  "failing",     "queued", "attaching", "confirming",
    "relaying", "backing off", "idle",   "closed"};
#endif

void
ngx_mcp_stream_set_state(ngx_mcp_stream_t *stream, ngx_mcp_stream_e state)
{
    if (stream->state == NGX_MCP_STREAM_IS_CLOSED) {
        return;
    }

    ngx_mcp_debug(stream->ctx, "stream state: %s", state_names[state]);
    stream->state = state;
    stream->since = ngx_current_msec;

    /* a search needs the query, which a check of the session may be using */

    if (state == NGX_MCP_STREAM_IS_ROUTING || state == NGX_MCP_STREAM_IS_CLOSED)
    {
        if (stream->session.pool) {
            ngx_mcp_store_cancel(stream->ctx->query);
            ngx_destroy_pool(stream->session.pool);
            stream->session.pool = NULL;
        }

        ngx_memzero(&stream->session.loaded, sizeof(ngx_mcp_record_header_t));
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
ngx_mcp_stream_lose_call(ngx_mcp_stream_t *stream)
{
    ngx_mcp_debug(stream->ctx, "stream's call is lost");

    stream->lost = 1;
    ngx_mcp_stream_detach(stream);
    ngx_mcp_fail(stream->ctx, NGX_MCP_SERVER_FAILED);
}

void
ngx_mcp_stream_stop(ngx_mcp_ctx_t *ctx)
{
    ngx_mcp_stream_t *stream = ctx->stream;
    ngx_connection_t *c = ctx->r->connection;
    ngx_msec_int_t    timeout =
        (ngx_msec_int_t) ngx_mcp_core_conf()->shutdown_timeout;

    if (stream->state == NGX_MCP_STREAM_IS_CLOSED) {
        return;
    }

    /* HTTP/2 and HTTP/3 report worker_shutdown_timeout as a client that left */

    if (ngx_exiting && timeout
        && (c->close
            || (ctx->r->http_version >= NGX_HTTP_VERSION_20 && c->error
                && ngx_mcp_since(ctx->up->worker->served) >= timeout)))
    {
        ngx_mcp_set_outcome(ctx, NGX_MCP_STREAM_SHUTDOWN);
    }

    ngx_mcp_stream_set_state(stream, NGX_MCP_STREAM_IS_CLOSED);

    if (ctx->legacy && ctx->has_key) {
        ngx_mcp_session_end(ctx, NGX_MCP_REASON_CLOSED, 0);
    }

    if (stream->session.update) {
        stream->session.update->handler = NULL;
        stream->session.update = NULL;
    }

    ngx_mcp_stream_detach(stream);
    ngx_mcp_ctx_cancel(ctx);
    ngx_mcp_stream_set_parked(stream, 0);

    ngx_mcp_unwatch(ctx->up, &stream->session.watch);
    ngx_mcp_unwatch(ctx->up, &stream->revoked);
    ngx_mcp_unwatch(ctx->up, &stream->owner);
    ngx_mcp_store_leave(ctx->up, &stream->lease);
    ngx_mcp_use_end(ctx->up, &ctx->use);
    ngx_mcp_stream_unschedule(stream);
    ngx_mcp_event_cancel(&stream->event);
}
