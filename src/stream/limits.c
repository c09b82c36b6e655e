/* What the limits of mcp_max_streams mean for a stream: a wait, or its end. */

#include "stream/stream.h"

#define REBALANCE_PERIOD 900

/* How long a stream waits for a quiet one to yield. */
#define URGENT_TIME 10000

/* How long a GET waits for the one that it replaces to leave. */
#define REPLACING_TIME 1000

/* A stream that any server could take asks the others for a slot, in turn. */
static void
rebalance(ngx_mcp_stream_t *stream)
{
    ngx_uint_t      i;
    ngx_pool_t     *pool;
    ngx_array_t    *all;
    ngx_mcp_peer_t *peer;
    ngx_mcp_ctx_t  *ctx = stream->ctx;
    ngx_mcp_slot_t *other = &stream->rebalance;

    if (other->state == NGX_MCP_SLOT_HELD) {
        ctx->route.avoid = NULL;

        if (ngx_mcp_route_accept(&ctx->route, ngx_mcp_slot_server(other))
            || ngx_mcp_slot_take(ctx->up, &stream->slot, &ctx->route.server)
                   != NGX_OK)
        {
            ngx_mcp_stream_back_off(stream, 0);

        } else {
            ngx_mcp_stream_attach(stream);
        }

        return;
    }

    if (other->state == NGX_MCP_SLOT_ASKED
        || (other->state == NGX_MCP_SLOT_WAITING
            && ngx_mcp_since(other->since) < REBALANCE_PERIOD)
        || !ngx_mcp_slot_first_movable(&stream->slot))
    {
        return;
    }

    pool = ngx_create_pool(1024, ctx->r->connection->log);
    if (pool == NULL) {
        return;
    }

    all = ngx_mcp_servers_describe(ctx->up, pool);

    for (i = 0; all && i < all->nelts; i++) {
        peer =
            (ngx_mcp_peer_t *) all->elts + stream->next_server++ % all->nelts;

        if (!ngx_mcp_str_equal(&peer->name, &ctx->route.server)
            && ngx_mcp_server_takes(&ctx->route, NGX_MCP_WORK_REBALANCE, peer))
        {
            (void) ngx_mcp_slot_ask(ctx->up, other, &peer->name, 0);
            break;
        }
    }

    ngx_destroy_pool(pool);
}

/* Whether an older GET of its session may still count against a limit. */
static ngx_flag_t
is_replacing(ngx_mcp_stream_t *stream)
{
    return stream->session.succeeds
           && ngx_mcp_since(stream->began) < REPLACING_TIME;
}

/* No slot is free for a stream whose client has had no response yet. */
static void
overflow(ngx_mcp_stream_t *stream)
{
    ngx_int_t      rc = NGX_DECLINED;
    ngx_flag_t     refuses;
    ngx_mcp_ctx_t *ctx = stream->ctx;

    if (stream->slot.urgent && ngx_mcp_since(stream->since) < URGENT_TIME) {
        if (ctx->kind == NGX_MCP_KIND_LISTEN
            && ngx_mcp_stream_may_park(stream) == NGX_DECLINED)
        {
            ngx_mcp_stream_send_error(stream, NGX_MCP_STREAM_REFUSED);
        }

        return;
    }

    if (!ngx_mcp_stream_is_get(stream)) {
        stream->failure = NGX_MCP_STREAM_REFUSED;
        ctx->route.preferred = 0;

        ngx_mcp_slot_release(&stream->slot);
        ngx_mcp_route_avoid(&ctx->route, &ctx->route.server);
        ngx_mcp_stream_enqueue(ctx, NULL);
        return;
    }

    /* some clients open no GET in their session if they have one from before */

    refuses = ctx->up->conf->refuse
              || (ctx->kind == NGX_MCP_KIND_SESSIONLESS_GET
                  && (ngx_mcp_client_quirks(ctx->r) & NGX_MCP_QUIRK_ONE_GET));

    if (!refuses) {
        rc = ngx_mcp_stream_may_park(stream);
    }

    if (rc == NGX_OK) {
        ngx_mcp_stream_open_in_order(stream);

    } else if (rc == NGX_AGAIN || is_replacing(stream)) {
        return;

    } else if (refuses && !stream->reopened) {
        /* a client may take a 405 for fatal, on any GET but its first */
        ngx_mcp_stream_send_error(stream, NGX_MCP_STREAM_REFUSED);

    } else {
        ngx_mcp_stream_close(stream, NGX_MCP_STREAM_LIMIT, NGX_MCP_RETRY_LATE);
    }
}

ngx_flag_t
ngx_mcp_stream_defer(ngx_mcp_ctx_t *ctx, ngx_str_t *server)
{
    ngx_mcp_stream_t *stream = ctx->stream;
    ngx_uint_t        limit = ctx->up->conf->streams_per_server;

    /* no replay brings a call back, and a server that is leaving has it still
     */

    if (ngx_mcp_stream_has_call(stream)) {
        if (ctx->attempt.failover == NGX_MCP_FAILOVER_DRAINING) {
            ngx_mcp_route(ctx);

        } else {
            ngx_mcp_stream_lose_call(stream);
        }

        return 1;
    }

    if (limit == NGX_MCP_UNLIMITED) {
        return 0;
    }

    if (stream->slot.state == NGX_MCP_SLOT_HELD
        && ngx_mcp_server_available(ctx->up, NGX_MCP_WORK_NEW,
                                    ngx_mcp_slot_server(&stream->slot)))
    {
        *server = *ngx_mcp_slot_server(&stream->slot);
        return 0;
    }

    if (ctx->attempt.failover == NGX_MCP_FAILOVER_UNREACHABLE) {
        ngx_mcp_route_avoid(&ctx->route, &ctx->record.server);
    }

    if ((!ngx_mcp_take_wanted(ctx) && ngx_mcp_route_choose(&ctx->route, 1))
        || ngx_mcp_slot_ask(ctx->up, &stream->slot, &ctx->route.server,
                            stream->urgent && limit)
               != NGX_OK)
    {
        return 0;
    }

    ngx_mcp_debug(ctx, "stream waits for a slot before its replay");

    ctx->route.pinned = 1;
    stream->deferred = 1;
    ngx_mcp_stream_watch(stream);
    ngx_mcp_stream_set_state(stream, NGX_MCP_STREAM_IS_QUEUED);
    ngx_post_event(&stream->event, &ngx_posted_events);

    return 1;
}

void
ngx_mcp_stream_wait_for_slot(ngx_mcp_stream_t *stream)
{
    ngx_mcp_ctx_t *ctx = stream->ctx;

    if (stream->deferred && stream->slot.state == NGX_MCP_SLOT_HELD) {
        ngx_mcp_stream_set_state(stream, NGX_MCP_STREAM_IS_ROUTING);
        ngx_mcp_go_on(ctx, NGX_MCP_AFTER_ROUTING, 0);

    } else if (!ctx->route.pinned || stream->slot.state == NGX_MCP_SLOT_HELD) {
        ngx_mcp_stream_attach(stream);

    } else if (stream->slot.state == NGX_MCP_SLOT_ASKED) {
        return;

    } else if (!stream->opened || ctx->legacy) {
        overflow(stream);

    } else if (stream->slot.urgent
               && ngx_mcp_since(stream->since) > URGENT_TIME) {
        stream->urgent = 0;
        ngx_mcp_stream_route(stream);

    } else if (stream->slot.movable) {
        rebalance(stream);
    }
}

/* A stream counts for its client once it is sure to be one. */
void
ngx_mcp_stream_limit_client(ngx_mcp_stream_t *stream)
{
    ngx_mcp_hash_t client;
    ngx_mcp_ctx_t *ctx = stream->ctx;
    ngx_uint_t     losses = ngx_mcp_store_losses(ctx->up);

    if (stream->revoked.fired) {
        ngx_mcp_stream_close(stream, NGX_MCP_STREAM_LIMIT, NGX_MCP_RETRY_LATE);
        return;
    }

    if (ctx->up->conf->streams_per_client == NGX_MCP_UNLIMITED
        || !stream->opened || (stream->lease && stream->losses == losses)
        || is_replacing(stream))
    {
        return;
    }

    stream->losses = losses;

    ngx_mcp_client_hash(ctx, &client);
    ngx_mcp_store_join(ctx->up, &client, ngx_mcp_since(stream->began),
                       &stream->lease);

    if (stream->lease) {
        ngx_mcp_watch(ctx->up, &stream->revoked, &stream->lease->id,
                      &stream->event);
    }
}
