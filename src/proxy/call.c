#include "proxy/private.h"

static void
proxy(ngx_mcp_ctx_t *ctx, const ngx_str_t *id)
{
    ngx_int_t           rc;
    ngx_http_request_t *r = ctx->r;

    ngx_flag_t routed = ctx->kind != NGX_MCP_KIND_PLAIN;

    if (ngx_mcp_queue_holds(ctx, id)) {
        return;
    }

    if (routed) {
        r->loc_conf = ctx->conf->without_error_page;

    } else if (ctx->rpc && r->loc_conf != ctx->conf->without_error_page) {
        ctx->loc_conf = r->loc_conf;
    }

    if ((id && ngx_mcp_request_set_id(ctx, id) != NGX_OK)
        || ((routed || ngx_mcp_filters_needs(ctx))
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

static void
stop(ngx_mcp_ctx_t *ctx)
{
    ngx_mcp_queue_leave(ctx);
    ngx_mcp_session_settle_issued(ctx);

    if (ctx->meter) {
        ngx_mcp_meter_stop(ctx->meter);
    }
}

const ngx_mcp_ops_t ngx_mcp_call_ops = {
    .send = proxy, .fail = ngx_mcp_queue_or_fail, .stop = stop};
