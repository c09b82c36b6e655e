/* The server that a session should be opened on, or move to. */

#include "proxy/private.h"
#include "store/leaving.h"

void
ngx_mcp_place_session(ngx_mcp_ctx_t *ctx, ngx_mcp_step_pt placed)
{
    ngx_mcp_route_t *route = &ctx->route;

    /* a server of another generation has refused it, and may be the key's */

    if (route->refusers) {
        ctx->attempt.wanted.len = 0;
        route->pinned = 0;
        route->preferred = 0;
        placed(ctx);
        return;
    }

    ctx->attempt.wanted = ngx_mcp_leaving_for(&ctx->record);

    if (ctx->attempt.wanted.len || !ngx_mcp_has_key(ctx)) {
        placed(ctx);
        return;
    }

    /* the key must not lead back to a server that has just failed it */

    if (ctx->attempt.failover == NGX_MCP_FAILOVER_UNREACHABLE) {
        ngx_mcp_route_avoid(route, &ctx->record.server);

    } else if (route->preferred && ctx->kind == NGX_MCP_KIND_INITIALIZE) {
        ngx_mcp_route_avoid(route, &route->server);
    }

    route->pinned = 0;
    route->preferred = 0;

    ctx->affinity->placed = placed;
    ngx_mcp_route_by_key(ctx);
}

ngx_flag_t
ngx_mcp_take_wanted(ngx_mcp_ctx_t *ctx)
{
    ngx_str_t *wanted = &ctx->attempt.wanted;

    return wanted->len
           && ngx_mcp_server_available(ctx->up, NGX_MCP_WORK_NEW, wanted)
           && ngx_mcp_route_accept(&ctx->route, wanted) == 0;
}
