/* The end of a stream whose token has expired, or whose owner was shut out. */

#include "stream/stream.h"
#include "http/auth.h"

/*
 * A client counts "expires_in" from the token's arrival, which is later than
 * "exp" counts. Until then, Python's answers a 401 with a new login.
 */
#define RETRY_EXPIRED 3000

void
ngx_mcp_stream_watch_user(ngx_mcp_stream_t *stream)
{
    ngx_mcp_ctx_t *ctx = stream->ctx;

    stream->expires = ngx_mcp_auth_expiry(ctx->r);

    if (ctx->owner.len
        && (ctx->kind == NGX_MCP_KIND_LISTEN
            || ctx->kind == NGX_MCP_KIND_LEGACY_GET
            || ctx->kind == NGX_MCP_KIND_SESSIONLESS_GET))
    {
        ngx_mcp_watch(ctx->up, &stream->owner, &ctx->owner_hash,
                      &stream->event);
    }
}

void
ngx_mcp_stream_check_user(ngx_mcp_stream_t *stream)
{
    /* a legacy session would end with its stream; until then, it is a guess */

    if (stream->ctx->legacy && stream->ctx->has_key) {
        return;
    }

    if (stream->owner.fired) {
        ngx_mcp_debug(stream->ctx, "stream's owner has been ended");
        ngx_mcp_stream_send_error(stream, NGX_MCP_SESSION_REVOKED);

    } else if (stream->opened && stream->expires
               && stream->expires <= ngx_time()) {
        ngx_mcp_debug(stream->ctx, "stream's token has expired");
        ngx_mcp_stream_close(stream, NGX_MCP_TOKEN_EXPIRED,
                             ngx_mcp_stream_is_get(stream) ? RETRY_EXPIRED : 0);
    }
}
