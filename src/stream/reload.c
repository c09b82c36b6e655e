/* What becomes of a stream when its worker is told to exit. */

#include "stream/stream.h"

ngx_flag_t
ngx_mcp_stream_is_stranded(ngx_mcp_stream_t *stream)
{
    ngx_mcp_successor_t newer;
    ngx_mcp_ctx_t      *ctx = stream->ctx;
    ngx_mcp_upstream_t *up = ctx->up;

    if (!ngx_exiting) {
        return 0;
    }

    /* newer workers may have a password for Redis that this one lacks */

    if (stream->failure == NGX_MCP_STORE_UNAVAILABLE) {
        return stream->backoff == NGX_MCP_LONGEST_BACKOFF
               && !ngx_mcp_store_down(up);
    }

    newer = ngx_mcp_store_successor(up, &ctx->record.server);

    if (ctx->kind != NGX_MCP_KIND_GET) {
        return newer.others || !newer.exists;
    }

    return !newer.listed
           || (newer.others
               && (up->conf->recover || !ctx->record.backend_id.len));
}

/* Whether its client would open another GET, and its server take that. */
static ngx_flag_t
is_reopened(ngx_mcp_stream_t *stream)
{
    ngx_uint_t quirks = ngx_mcp_client_quirks(stream->ctx->r);

    if ((quirks & NGX_MCP_QUIRK_ONE_GET)
        || (stream->upstream
            && ngx_mcp_server_takes_one_get(stream->upstream->r)))
    {
        return 0;
    }

    /* older clients come back after a reset, but not after a clean end */

    return (quirks & NGX_MCP_QUIRK_REOPENS) || stream->reopened
           || (stream->session.succeeds && !(quirks & NGX_MCP_QUIRK_OLD));
}

void
ngx_mcp_stream_send_away(ngx_mcp_stream_t *stream)
{
    ngx_mcp_stream_close(stream, NGX_MCP_STREAM_SHUTDOWN,
                         ngx_mcp_stream_is_get(stream) ? NGX_MCP_RETRY_SOON
                                                       : 0);
}

void
ngx_mcp_stream_check_exit(ngx_mcp_stream_t *stream)
{
    ngx_mcp_ctx_t *ctx = stream->ctx;
    ngx_uint_t     keep = ctx->conf->keep_streams;

    if (!ngx_exiting || (!stream->session.known && !stream->opened)) {
        return;
    }

    if (ngx_mcp_stream_is_get(stream) && keep != NGX_MCP_KEEP_ON
        && (keep == NGX_MCP_KEEP_OFF || is_reopened(stream)))
    {
        ngx_mcp_debug(ctx, "stream is to be reopened at a newer worker");
        ngx_mcp_stream_send_away(stream);

    } else if (ctx->kind == NGX_MCP_KIND_GET && keep != NGX_MCP_KEEP_ON
               && ngx_mcp_store_is_replaced(ctx->up, &ctx->id))
    {
        ngx_mcp_debug(ctx, "stream's store or secret has been replaced");
        ngx_mcp_stream_send_away(stream);

    } else if (!stream->kept) {
        ngx_mcp_debug(ctx, "stream stays with the exiting worker");
        stream->kept = 1;
    }
}
