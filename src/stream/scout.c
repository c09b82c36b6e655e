/*
 * Any server will do for a listen stream. The first one in a server's queue
 * keeps its place there while it asks the other servers in turn.
 */

#include "stream/stream.h"

#define SCOUT_PERIOD 900

static ngx_flag_t
is_candidate(ngx_mcp_ctx_t *ctx, ngx_mcp_peer_t *peer)
{
    return !peer->down && !peer->draining && !peer->failing && !peer->backup
           && !ngx_mcp_str_equal(&peer->name, &ctx->route.server)
           && !ngx_mcp_server_drain(ctx->up, &peer->name);
}

static void
ask_next_server(ngx_mcp_stream_t *stream, ngx_pool_t *pool)
{
    ngx_uint_t      i;
    ngx_mcp_peer_t *peer;
    ngx_mcp_ctx_t  *ctx = stream->ctx;
    ngx_array_t    *all = ngx_mcp_servers_describe(ctx->up, pool);

    for (i = 0; all && i < all->nelts; i++) {
        peer = (ngx_mcp_peer_t *) all->elts + stream->scouted++ % all->nelts;

        if (is_candidate(ctx, peer)) {
            (void) ngx_mcp_slot_ask(ctx->up, &stream->scout, &peer->name, 0);
            return;
        }
    }
}

static void
move(ngx_mcp_stream_t *stream)
{
    ngx_mcp_ctx_t *ctx = stream->ctx;

    ctx->route.avoid = NULL;

    if (ngx_mcp_route_accept(&ctx->route, ngx_mcp_slot_server(&stream->scout))
        || ngx_mcp_slot_take(ctx->up, &stream->slot, &ctx->route.server)
               != NGX_OK)
    {
        ngx_mcp_stream_rest(stream, 0);
        return;
    }

    ngx_mcp_source_attach(stream);
}

void
ngx_mcp_stream_scout(ngx_mcp_stream_t *stream)
{
    ngx_pool_t *pool;

    if (stream->scout.state == NGX_MCP_SLOT_HELD) {
        move(stream);
        return;
    }

    if (stream->scout.state == NGX_MCP_SLOT_ASKED
        || (stream->scout.state == NGX_MCP_SLOT_WAITING
            && ngx_mcp_since(stream->scout.since) < SCOUT_PERIOD)
        || !ngx_mcp_slot_leads_roamers(&stream->slot))
    {
        return;
    }

    pool = ngx_create_pool(1024, stream->ctx->r->connection->log);

    if (pool) {
        ask_next_server(stream, pool);
        ngx_destroy_pool(pool);
    }
}
