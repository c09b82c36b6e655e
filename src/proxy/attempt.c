#include "proxy/attempt.h"
#include "proxy/classify.h"
#include "proxy/failover.h"
#include "proxy/route.h"
#include "proxy/sessionless.h"
#include "store/admission.h"

#define MAX_ADMISSIONS 4
#define MAX_INITIALIZES 3

static void
fail_initialize(ngx_mcp_ctx_t *ctx, ngx_mcp_outcome_e failure)
{
    ngx_connection_t *c = ctx->r->connection;

    /* another worker was quicker to take the room that had been made */

    if (failure == NGX_MCP_SERVERS_FULL && ctx->up->conf->evict
        && ctx->admission->retries++ < MAX_ADMISSIONS)
    {
        ngx_mcp_route_new_session(ctx);

    } else if (failure == NGX_MCP_SERVER_TIMEOUT
               && ++ctx->failovers < MAX_INITIALIZES
               && ngx_mcp_route_has_choice(&ctx->route) && !c->error
               && !c->read->pending_eof && ngx_mcp_is_unambiguous(ctx))
    {
        /* nothing comes of an initialize that is not followed up */
        ngx_mcp_debug(ctx, "tries the initialize on another server");
        ctx->route.sent = 0;
        ngx_mcp_route_new_session(ctx);

    } else if (failure == NGX_MCP_SERVER_UNREACHABLE
               || failure == NGX_MCP_SERVER_GONE)
    {
        ngx_mcp_fail(ctx, NGX_MCP_SERVERS_DOWN);

    } else {
        ngx_mcp_fail(ctx, failure);
    }
}

void
ngx_mcp_attempt_failed(ngx_mcp_ctx_t *ctx, ngx_mcp_outcome_e failure)
{
    if (ctx->kind == NGX_MCP_KIND_INITIALIZE) {
        fail_initialize(ctx, failure);

    } else if (ctx->kind == NGX_MCP_KIND_CALL && ctx->failover) {
        ctx->route.sent = 0; /* the server has said that it did not run it */
        ngx_mcp_failover(ctx, ctx->failover);

    } else if (ctx->kind == NGX_MCP_KIND_CALL) {
        ngx_mcp_failover_or_fail(ctx, failure);

    } else {
        ngx_mcp_sessionless_failed(ctx, failure);
    }
}
