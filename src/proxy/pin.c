#include "proxy/private.h"

/* For an edge that has just been given a server to say so. */
#define LISTING_DELAY 400

/* For this edge's own reload to bring the server. */
#define LISTING_TIME 5000

/* After an outage, another edge gets this long to write a pin back. */
#define WRITE_BACK_TIME 2000
#define WRITE_BACK_POLL 250

static void
find_again(ngx_mcp_ctx_t *ctx)
{
    ngx_mcp_pin_find(ctx, ctx->pin);
}

static void
on_pin(ngx_mcp_query_t *q)
{
    ngx_mcp_ctx_t       *ctx = q->data;
    const ngx_mcp_pin_t *pin = ctx->pin;
    ngx_flag_t           found = q->result == NGX_MCP_RESULT_OK;

    ngx_mcp_debug(ctx, "store lookup of %*xs: %s, %s", NGX_MCP_LABEL_LEN,
                  q->record.key.bytes, found ? "found" : "not found",
                  q->trust == NGX_MCP_READ_AUTHORITATIVE ? "authoritative"
                  : q->trust == NGX_MCP_READ_MAYBE_STALE ? "maybe stale"
                                                         : "unavailable");

    if (q->result == NGX_MCP_RESULT_ERROR) {
        ngx_mcp_fail(ctx, NGX_MCP_EDGE_FAILED);

    } else if (q->trust == NGX_MCP_READ_UNAVAILABLE
               && (pin->guards ? !found
                               : pin->closes && ctx->up->conf->fail_closed))
    {
        ngx_mcp_fail(ctx, NGX_MCP_STORE_UNAVAILABLE);

    } else if (q->trust == NGX_MCP_READ_MAYBE_STALE && !found && pin->awaits
               && ngx_mcp_waited(ctx) < WRITE_BACK_TIME)
    {
        ngx_mcp_ctx_poll(ctx, find_again, WRITE_BACK_POLL);

    } else {
        pin->handler(ctx, q);
    }
}

void
ngx_mcp_pin_find(ngx_mcp_ctx_t *ctx, const ngx_mcp_pin_t *pin)
{
    ngx_mcp_query_t *q;

    if (pin->closes && ngx_mcp_pin_closed(ctx)) {
        ngx_mcp_fail(ctx, NGX_MCP_STORE_UNAVAILABLE);
        return;
    }

    q = ngx_mcp_ctx_query(ctx, on_pin);
    if (q == NULL) {
        ngx_mcp_fail(ctx, NGX_MCP_EDGE_FAILED);
        return;
    }

    ctx->pin = pin;

    if (pin->name) {
        pin->name(ctx, &q->record.key);
    }

    if (pin->cached) {
        ngx_mcp_store_find(q);

    } else {
        ngx_mcp_store_load(q, pin->load);
    }
}

ngx_mcp_outcome_e
ngx_mcp_pin_has_left(ngx_mcp_ctx_t *ctx, const ngx_str_t *server,
                     ngx_mcp_read_e trust, ngx_mcp_step_pt again)
{
    ngx_msec_int_t waited = ngx_mcp_waited(ctx);

    if (ngx_mcp_server_out_of_reach(ctx->up, server)) {
        ngx_mcp_fail(ctx, NGX_MCP_SERVER_REMOTE);
        return 0;
    }

    if (trust == NGX_MCP_READ_UNAVAILABLE) {
        return NGX_MCP_STORE_UNAVAILABLE;
    }

    /* the listing comes last: another worker may just have heard from DNS */

    if (ngx_mcp_store_surveyed(ctx->up,
                               ngx_current_msec - waited + LISTING_DELAY)
        && !(ctx->adopted && trust == NGX_MCP_READ_MAYBE_STALE)
        && !ngx_mcp_server_listed_elsewhere(ctx->up, server)
        && ngx_mcp_pin_is_missing(ctx, server))
    {
        return NGX_MCP_SERVER_GONE;
    }

    if (waited > LISTING_TIME) {
        return NGX_MCP_SERVER_UNLISTED;
    }

    ngx_mcp_debug(ctx, "waits for its server to be listed");
    ngx_mcp_ctx_poll(ctx, again, NGX_MCP_PIN_POLL);

    return 0;
}

void
ngx_mcp_pin_forward(ngx_mcp_ctx_t *ctx, const ngx_str_t *backend_id)
{
    ngx_mcp_debug(ctx, "routes to \"%V\"", &ctx->record.server);

    ctx->route.server = ctx->record.server;
    ctx->route.pinned = 1;
    ctx->use.generation = ctx->record.header.generation;

    if (ctx->legacy && ngx_mcp_legacy_restore_query(ctx) != NGX_OK) {
        ngx_mcp_fail(ctx, NGX_MCP_EDGE_FAILED);

    } else {
        ctx->ops->send(ctx, ctx->legacy ? NULL : backend_id);
    }
}
