/* A response's header, which waits until the session's fate is known. */

#include "proxy/private.h"

ngx_http_output_header_filter_pt ngx_mcp_next_header_filter;

/* Adds the session header, with the id that the client is to use. */
static ngx_table_elt_t *
add_session_id(ngx_mcp_ctx_t *ctx)
{
    static const ngx_str_t name = ngx_string(NGX_MCP_SESSION_HEADER);

    return ngx_mcp_header_add(&ctx->r->headers_out.headers, &name, &ctx->id);
}

void
ngx_mcp_response_read_id(ngx_mcp_ctx_t *ctx)
{
    ngx_str_t           id;
    ngx_http_request_t *r = ctx->r;

    if (ctx->kind != NGX_MCP_KIND_CALL) {
        id = ctx->response.issued = ngx_mcp_response_take_id(r);

        ctx->response.creating =
            ngx_mcp_is_success(r) && r->method != NGX_HTTP_OPTIONS
            && ctx->up->mode != NGX_MCP_MODE_SHARED
            && (id.len
                || (ctx->kind == NGX_MCP_KIND_INITIALIZE
                    && ctx->up->mode == NGX_MCP_MODE_STATELESS));

        if (r->headers_out.status == NGX_HTTP_NOT_FOUND) {
            ngx_mcp_set_outcome(ctx, NGX_MCP_BACKEND_404);
        }

        return;
    }

    if (!ngx_mcp_response_swap_id(r, &ctx->sent_id, &ctx->id)) {
        id = ngx_mcp_response_take_id(r);

        if (id.len && ngx_mcp_str_equal(&id, &ctx->sent_id)) {
            (void) add_session_id(ctx);

        } else if (!ngx_mcp_is_success(r)
                   || (ngx_mcp_record_on_backend(&ctx->record)
                       && r->method == NGX_HTTP_POST))
        {
            ctx->response.issued = id;
        }
    }

    if (!ngx_mcp_response_may_be_lost(ctx)) {
        /* so that its session's next request can have this connection */
        ngx_mcp_queue_leave(ctx);

    } else if (r->method != NGX_HTTP_DELETE) {
        return;
    }

    (void) ngx_mcp_response_lost(ctx, NULL);
}

ngx_flag_t
ngx_mcp_response_may_be_lost(ngx_mcp_ctx_t *ctx)
{
    return ctx->kind == NGX_MCP_KIND_CALL
           && ngx_mcp_may_be_lost(ctx->r->headers_out.status,
                                  ctx->up->conf->lost)
           && (ctx->record.backend_id.len || ctx->shared)
           && ctx->r->method & (NGX_HTTP_POST | NGX_HTTP_DELETE);
}

ngx_flag_t
ngx_mcp_response_lost(ngx_mcp_ctx_t *ctx, const ngx_str_t *body)
{
    ngx_mcp_response_t *response = &ctx->response;

    if (body
        && ngx_mcp_session_is_lost(ctx->r->headers_out.status,
                                   ctx->r->method == NGX_HTTP_DELETE, body,
                                   ctx->up->conf->lost))
    {
        ngx_mcp_set_state(ctx, NGX_MCP_REQUEST_DISCARDING);
        ctx->lost = 1;
        return 1;
    }

    if (!ngx_mcp_is_success(ctx->r)) {
        return 0;
    }

    /* a server that opens a new session has not let the request into this */
    if (response->issued.len) {
        response->renamed =
            ngx_mcp_session_rename(ctx, &response->issued, 0) == NGX_OK;
    } else {
        ngx_mcp_session_accepted(ctx);
    }

    return 0;
}

void
ngx_mcp_response_refuse(ngx_mcp_ctx_t *ctx, ngx_mcp_outcome_e outcome)
{
    ngx_mcp_set_state(ctx, NGX_MCP_REQUEST_DISCARDING);
    ngx_mcp_set_outcome(ctx, outcome);
    ctx->response.refused = 1;
}

void
ngx_mcp_response_create_session(ngx_mcp_ctx_t *ctx, const ngx_str_t *message)
{
    ngx_mcp_outcome_e   refusal = 0;
    ngx_mcp_response_t *response = &ctx->response;
    ngx_mcp_rpc_kind_e  kind = message ? ngx_mcp_rpc_kind(message) : 0;

    response->creating = 0;

    if (kind == NGX_MCP_RPC_ERROR
        || (response->issued.len == 0 && kind != NGX_MCP_RPC_RESULT))
    {
        return;
    }

    if (ctx->kind != NGX_MCP_KIND_INITIALIZE) {
        refusal = ngx_mcp_check_unadmitted(ctx);
    }

    if (!refusal) {
        refusal = ngx_mcp_session_create(ctx, &response->issued, message, 0);
    }

    if (refusal) {
        ngx_mcp_response_refuse(ctx, refusal);
        return;
    }

    response->issued.len = 0;

    if (add_session_id(ctx) == NULL) {
        ngx_mcp_response_refuse(ctx, NGX_MCP_EDGE_FAILED);
    }
}

ngx_int_t
ngx_mcp_response_pass_header(ngx_mcp_ctx_t *ctx)
{
    ngx_int_t rc;

    ngx_mcp_hide_id_variables(ctx->r, ctx->up != NULL);
    rc = ngx_mcp_next_header_filter(ctx->r);
    ngx_mcp_hide_id_variables(ctx->r, 0);

    ctx->response.keepalive = ctx->r->keepalive;

    return rc;
}

ngx_int_t
ngx_mcp_response_send_header(ngx_mcp_ctx_t *ctx, ngx_flag_t late)
{
    ngx_int_t rc;

    ctx->response.header_sent = 1;
    ngx_mcp_queue_leave(ctx);

    if (ngx_mcp_is_cancellation(ctx) && ngx_mcp_is_success(ctx->r)) {
        ngx_mcp_cancel_announce(ctx, 1);
    }

    if (ctx->r->headers_out.status == NGX_HTTP_NOT_FOUND
        && ctx->kind == NGX_MCP_KIND_CALL)
    {
        ngx_mcp_session_foreign_404(ctx);
    }

    rc = ngx_mcp_response_pass_header(ctx);

    if (!late) {
        return rc;
    }

    return rc == NGX_ERROR || rc > NGX_OK ? NGX_ERROR : NGX_OK;
}
