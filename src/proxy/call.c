#include "proxy/private.h"

#define keeps_alive(ctx)                                                       \
    ((ctx)->conf->heartbeat && !(ctx)->conf->streams_only && !(ctx)->legacy)
/* Between two looks at a server that is busy. */
#define BUSY_POLL 200

static void
proxy(ngx_mcp_ctx_t *ctx, const ngx_str_t *id)
{
    ngx_int_t           rc;
    ngx_http_request_t *r = ctx->r;

    ngx_flag_t routed = ctx->kind != NGX_MCP_KIND_PLAIN;

    if (ngx_mcp_cancel_is_asked(ctx)) {
        ngx_mcp_queue_leave(ctx);
        ngx_mcp_finalize_error(ctx, NGX_MCP_CANCELLED);
        return;
    }

    /* only these sessions can have a notice to give, or a first call to note */

    if (ctx->kind == NGX_MCP_KIND_CALL
        && (ctx->up->conf->recover == NGX_MCP_RECOVER_NOTIFY
            || (ctx->record.header.flags & NGX_MCP_FLAG_UNUSED))
        && !ngx_mcp_queue_has_routed(ctx) && ngx_mcp_notice_holds(ctx, id))
    {
        return;
    }

    if (ngx_mcp_queue_holds(ctx, id)) {
        return;
    }

    if (routed) {
        r->loc_conf = ctx->conf->without_error_page;

    } else if (ctx->rpc && r->loc_conf != ctx->conf->without_error_page) {
        ctx->loc_conf = r->loc_conf;
    }

    if ((id && ngx_mcp_request_set_id(ctx, id) != NGX_OK)
        || ((routed || ngx_mcp_filters_needs(ctx)
             || (keeps_alive(ctx) && ngx_mcp_state_applies(ctx)))
            && ngx_mcp_request_uncompressed(r) != NGX_OK))
    {
        ngx_mcp_fail(ctx, NGX_MCP_EDGE_FAILED);
        return;
    }

    if (ctx->meter && ctx->legacy && !ctx->meter->left) {
        ngx_mcp_meter_leave(ctx->meter);
    }

    ngx_mcp_set_state(ctx, NGX_MCP_REQUEST_FORWARDED);
    ctx->route.failure = NGX_MCP_WRONG_UPSTREAM; /* until a peer is sought */

    /* with proxy_ignore_client_abort, the upstream would leave ours in place */
    r->read_event_handler = ngx_http_block_reading;

    rc = ctx->handler(r);

    /* the backend's request is made by now, unless a cache holds it up */

    if (r->upstream && r->upstream->request_bufs) {
        ngx_mcp_request_reset_id(ctx);
    }

    /* if its client leaves, the backend's id is still needed, to delete it */

    if (ctx->kind == NGX_MCP_KIND_INITIALIZE
        && ctx->state == NGX_MCP_REQUEST_FORWARDED)
    {
        r->read_event_handler = ngx_http_block_reading;
        r->write_event_handler = ngx_http_request_empty_handler;
    }

    ngx_http_finalize_request(r, rc);
}

void
ngx_mcp_route_later(ngx_mcp_ctx_t *ctx, ngx_msec_t delay)
{
    ngx_mcp_queue_leave(ctx);
    ngx_mcp_set_state(ctx, NGX_MCP_REQUEST_ROUTING);
    ngx_mcp_ctx_continue(ctx, ngx_mcp_route_session, delay);
    ngx_mcp_request_attend(ctx->r);
}

static void
await_server(ngx_mcp_ctx_t *ctx)
{
    ngx_mcp_route_later(ctx, BUSY_POLL);
}

static void
fail(ngx_mcp_ctx_t *ctx, ngx_mcp_outcome_e failure)
{
    if (failure == NGX_MCP_SERVER_TIMEOUT) {
        ngx_mcp_cancel_on_server(ctx, NGX_MCP_BY_TIMEOUT);
    }

    if (ngx_mcp_cancel_has_reached(ctx)
        && ngx_mcp_outcomes[failure].status > NGX_MCP_IN_BAND)
    {
        ngx_mcp_finalize_error(ctx, NGX_MCP_CANCELLED);

    } else {
        ngx_mcp_queue_or_fail(ctx, failure);
    }
}

static void
leave_fresh(ngx_mcp_ctx_t *ctx)
{
    if (ctx->fresh.next) {
        ngx_queue_remove(&ctx->fresh);
        ctx->fresh.next = NULL;
    }
}

static void
stop(ngx_mcp_ctx_t *ctx)
{
    leave_fresh(ctx);
    ngx_mcp_slow_stop(ctx);
    ngx_mcp_cancel_stop(ctx, ctx->route.sent && !ctx->response.ended
                                 && !ctx->response.answered
                                 && ctx->outcome <= NGX_MCP_RECOVERED);
    ngx_mcp_queue_leave(ctx);
    ngx_mcp_session_settle_issued(ctx);
    ngx_mcp_notice_stop(ctx);

    if (ctx->meter) {
        ngx_mcp_meter_stop(ctx->meter);
    }
}

const ngx_mcp_ops_t ngx_mcp_call_ops = {
    .send = proxy, .fail = fail, .wait = await_server, .stop = stop};

void
ngx_mcp_call_start(ngx_mcp_ctx_t *ctx)
{
    ctx->began = ngx_current_msec;
    ctx->noticed = ngx_mcp_store_noticed(ctx->up);

    if (ngx_mcp_is_cancellation(ctx)) {
        if (!ngx_mcp_verify(ctx)) {
            ngx_mcp_cancel_announce(ctx, 0);
        }

    } else if (ctx->r->method == NGX_HTTP_POST && ngx_mcp_is_watched(ctx)
               && ctx->kind != NGX_MCP_KIND_INITIALIZE)
    {
        ngx_queue_insert_tail(&ctx->up->worker->fresh, &ctx->fresh);
    }

    ngx_mcp_route(ctx);
}

static void
end_cancelled(ngx_mcp_ctx_t *ctx)
{
    if (ctx->state < NGX_MCP_REQUEST_FORWARDED) {
        ngx_mcp_debug(ctx, "is cancelled while it waits");
        ngx_mcp_ctx_cancel(ctx);
        ngx_mcp_queue_leave(ctx);
        ngx_mcp_finalize_error(ctx, NGX_MCP_CANCELLED);

    } else {
        ngx_mcp_debug(ctx, "is cancelled, and waits for its server no more");
        ngx_mcp_response_abandon(ctx, NGX_MCP_CANCELLED);
    }
}

/* Most calls are over between two ticks, and so cost no timer and no watch. */
void
ngx_mcp_call_tick(ngx_mcp_upstream_t *up)
{
    ngx_mcp_ctx_t *ctx;

    while (!ngx_queue_empty(&up->worker->fresh)) {
        ctx = ngx_queue_data(ngx_queue_head(&up->worker->fresh), ngx_mcp_ctx_t,
                             fresh);
        leave_fresh(ctx);

        if (keeps_alive(ctx)) {
            ngx_mcp_slow_watch(ctx);
        }

        if (ctx->kind == NGX_MCP_KIND_CALL) {
            ngx_mcp_cancel_watch(ctx, end_cancelled);
        }
    }
}
