/* mcp_inspect: the body is read before the phases that enforce policy. */

#include "http/handler.h"
#include "http/answer.h"
#include "http/request.h"
#include "protocol/rpc.h"

static ngx_flag_t
disagrees(ngx_http_request_t *r, const char *name, const ngx_str_t *expected)
{
    ngx_str_t        text;
    ngx_uint_t       n;
    ngx_table_elt_t *h = ngx_mcp_header_find(&r->headers_in.headers, name, &n);

    return h
           && (n > 1 || ngx_mcp_rpc_header(r->pool, &h->value, &text) != NGX_OK
               || !ngx_mcp_str_equal(&text, expected));
}

ngx_mcp_outcome_e
ngx_mcp_inspect_check(ngx_mcp_ctx_t *ctx)
{
    ngx_str_t          name, *body = ngx_mcp_request_body(ctx);
    ngx_mcp_rpc_kind_e kind;

    if (ctx->checked) {
        return 0;
    }

    if (body->len > NGX_MCP_MAX_MESSAGE || !ngx_mcp_json_strict(body)) {
        return NGX_MCP_UNCLASSIFIABLE;
    }

    ngx_mcp_request_method(ctx, 1);
    kind = ngx_mcp_rpc_kind(body);

    if (ctx->method.len == 0 && kind != NGX_MCP_RPC_RESULT
        && kind != NGX_MCP_RPC_ERROR)
    {
        return NGX_MCP_UNCLASSIFIABLE;
    }

    name = ngx_mcp_request_name(ctx);

    if (disagrees(ctx->r, "Mcp-Method", &ctx->method)
        || disagrees(ctx->r, "Mcp-Name", &name))
    {
        return NGX_MCP_HEADER_MISMATCH;
    }

    ctx->checked = 1;

    return 0;
}

static void
on_body(ngx_http_request_t *r)
{
    ngx_mcp_ctx_t    *ctx = ngx_mcp_ctx_find(r);
    ngx_mcp_outcome_e refusal;

    ctx->read = 1;
    refusal = ngx_mcp_inspect_check(ctx);

    if (refusal) {
        ngx_mcp_refuse(ctx, refusal);
        return;
    }

    r->preserve_body = 1;
    r->write_event_handler = ngx_http_core_run_phases;

    ngx_http_core_run_phases(r);
}

ngx_int_t
ngx_mcp_inspect_handler(ngx_http_request_t *r)
{
    ngx_int_t           rc;
    ngx_mcp_ctx_t      *ctx;
    ngx_mcp_loc_conf_t *conf;

    conf = ngx_http_get_module_loc_conf(r, ngx_http_mcp_module);

    if (!conf->inspect || r != r->main || r->method != NGX_HTTP_POST
        || (r->error_page && conf->upstream == NULL))
    {
        return NGX_DECLINED;
    }

    ctx = ngx_mcp_ctx_get(r);
    if (ctx == NULL) {
        return NGX_HTTP_INTERNAL_SERVER_ERROR;
    }

    if (ctx->checked) {
        return NGX_DECLINED;
    }

    ctx->conf = conf;
    ctx->up = conf->upstream;

    r->write_event_handler = ngx_http_request_empty_handler;

    rc = ngx_http_read_client_request_body(r, on_body);
    if (rc >= NGX_HTTP_SPECIAL_RESPONSE) {
        return rc;
    }

    ngx_http_finalize_request(r, NGX_DONE);

    return NGX_DONE;
}
