/* A stream begins to wait: for a slot, or until its next try. */

#include "stream/stream.h"

/* Between two streams of a worker that try again, and from first to last. */
#define PACE 4
#define LONGEST_PACE 60000

/* Under a cap, a stream with no session needs its server before its slot. */
void
ngx_mcp_stream_enqueue(ngx_mcp_ctx_t *ctx, const ngx_str_t *id)
{
    ngx_mcp_stream_t   *stream = ctx->stream;
    ngx_mcp_srv_conf_t *conf = ctx->up->conf;
    ngx_mcp_outcome_e   refusal = 0;
    ngx_flag_t          kept;

    ngx_mcp_set_state(ctx, NGX_MCP_REQUEST_LISTENING);

    if (ngx_mcp_stream_has_call(stream) && ngx_mcp_resume_is_lost(ctx)) {
        ngx_mcp_stream_lose_call(stream);
        return;
    }

    if (ctx->kind == NGX_MCP_KIND_GET) {
        ngx_mcp_stream_watch(stream);

    } else if (conf->streams_per_server == 0 && !ngx_mcp_stream_is_get(stream))
    {
        refusal = NGX_MCP_STREAM_REFUSED;

    } else if (conf->streams_per_server != NGX_MCP_UNLIMITED
               && !ctx->route.preferred)
    {
        refusal = ngx_mcp_route_choose(&ctx->route, 1);
        ctx->route.pinned = 1;

        if (refusal == NGX_MCP_SERVERS_DOWN && stream->failure) {
            refusal = stream->failure;
        }
    }

    stream->deferred = 0;
    stream->slot.movable =
        ctx->kind != NGX_MCP_KIND_GET && !ctx->legacy && !ctx->route.preferred;

    /* it has kept its slot through a replay */
    kept = stream->slot.state == NGX_MCP_SLOT_HELD
           && ngx_mcp_str_equal(ngx_mcp_slot_server(&stream->slot),
                                &ctx->route.server);

    if (!refusal && ctx->route.pinned && !kept
        && ngx_mcp_slot_ask(ctx->up, &stream->slot, &ctx->route.server,
                            stream->urgent && conf->streams_per_server)
               != NGX_OK)
    {
        refusal = NGX_MCP_EDGE_FAILED;
    }

    if (refusal) {
        ngx_mcp_fail(ctx, refusal);
        return;
    }

    ngx_mcp_stream_set_state(stream, NGX_MCP_STREAM_IS_QUEUED);
    ngx_post_event(&stream->event, &ngx_posted_events);
}

void
ngx_mcp_stream_back_off(ngx_mcp_stream_t *stream, ngx_msec_t delay)
{
    ngx_msec_t    *paced = &stream->ctx->up->worker->paced;
    ngx_msec_int_t ahead = -ngx_mcp_since(*paced);

    if (delay == 0) {
        stream->backoff = stream->backoff ? ngx_min(2 * stream->backoff,
                                                    NGX_MCP_LONGEST_BACKOFF)
                                          : NGX_MCP_FIRST_BACKOFF;
        delay = stream->backoff / 2 + ngx_random() % stream->backoff;

        /* thousands at once would keep a restarted server from its calls */

        ahead = ahead < 0 || ahead > LONGEST_PACE ? 0 : ahead;
        *paced = ngx_current_msec + ngx_min(ahead + PACE, LONGEST_PACE);
        delay = ngx_max(delay, (ngx_msec_t) ahead);
    }

    ngx_mcp_stream_detach(stream);
    ngx_mcp_stream_set_state(stream, NGX_MCP_STREAM_IS_BACKING_OFF);

    ngx_mcp_debug(stream->ctx, "stream backs off for %M ms", delay);
    stream->until = ngx_current_msec + delay;

    ngx_mcp_stream_open_in_order(stream);
}
