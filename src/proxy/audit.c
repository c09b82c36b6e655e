/* A line in the access log for a result that comes on a stream. */

#include "proxy/private.h"
#include "http/internals.h"

/* As much of a call as the variables read, from what was kept of it. */
static ngx_int_t
recall(ngx_mcp_ctx_t *ctx, const ngx_mcp_call_t *call, const ngx_str_t *id)
{
    ngx_str_t name = {call->len, (u_char *) call->name}, quoted;

    if (ngx_mcp_json_quote(ctx->pool, &name, &quoted) != NGX_OK) {
        return NGX_ERROR;
    }

    return ngx_mcp_str_print(
        ctx->pool, &ctx->body,
        "{\"id\":%V,\"method\":\"%V\",\"params\":{\"name\":%V}}", id,
        &ctx->method, &quoted);
}

void
ngx_mcp_audit_result(ngx_mcp_ctx_t *stream, const ngx_mcp_call_t *call,
                     ngx_mcp_message_t *message)
{
    ngx_str_t       id;
    ngx_mcp_ctx_t   ctx = *stream;
    ngx_mcp_meter_t meter = {.ctx = &ctx, .call.began = ngx_current_msec};

    ngx_mcp_result_scan(&meter.scanner, &message->text);

    if (!meter.scanner.result
        || ngx_mcp_json_member(&message->text, "id", &id) != NGX_OK)
    {
        return;
    }

    ngx_mcp_debug(stream, "logs the result of %s call",
                  call ? "a known" : "an unknown");
    ngx_str_set(&ctx.method, "");

    if (call) {
        meter.call = *call;
        ctx.method = ngx_mcp_methods[call->method];
    }

    ctx.meter = &meter;
    ctx.outcome = NGX_MCP_ROUTED;
    ctx.loaded = 1;

    /* a stream lasts, so nothing is taken from its pool */
    ctx.pool = ngx_mcp_message_pool(message);

    if (ctx.pool && recall(&ctx, &meter.call, &id) == NGX_OK) {
        ngx_mcp_log_access(&ctx, ngx_max(ngx_mcp_since(meter.call.began), 0));
    }
}
