#include "http/request.h"

ngx_int_t
ngx_mcp_send_response(ngx_http_request_t *r, ngx_uint_t status,
                      const ngx_str_t *body)
{
    ngx_int_t   rc;
    ngx_chain_t out = {ngx_calloc_buf(r->pool), NULL};

    if (out.buf == NULL) {
        return NGX_ERROR;
    }

    if (body && body->len) {
        out.buf->pos = body->data;
        out.buf->last = body->data + body->len;
        out.buf->memory = 1;

        if (r->headers_out.content_type.len == 0) {
            ngx_str_set(&r->headers_out.content_type, "application/json");
            r->headers_out.content_type_len = r->headers_out.content_type.len;
        }
    }

    out.buf->last_buf = r == r->main;
    out.buf->last_in_chain = 1;
    out.buf->sync = !out.buf->memory;

    r->err_status = 0;
    r->disable_not_modified = 1;
    r->headers_out.status = status;
    r->headers_out.content_length_n = body ? (off_t) body->len : 0;

    rc = ngx_http_send_header(r);

    if (rc == NGX_ERROR || rc > NGX_OK || r->header_only) {
        return rc;
    }

    return ngx_http_output_filter(r, &out);
}

void
ngx_mcp_finalize_response(ngx_mcp_ctx_t *ctx, ngx_uint_t status,
                          const ngx_str_t *body)
{
    ngx_mcp_set_state(ctx, NGX_MCP_REQUEST_PASSING);

    ngx_http_finalize_request(ctx->r,
                              ngx_mcp_send_response(ctx->r, status, body));
}

/* The queue's errors take the code and page of the error that it put off. */
static ngx_mcp_outcome_e
model_of(ngx_mcp_ctx_t *ctx, ngx_mcp_outcome_e outcome)
{
    return outcome == NGX_MCP_QUEUE_FULL || outcome == NGX_MCP_QUEUE_TIMEOUT
               ? ctx->cause
               : outcome;
}

ngx_int_t
ngx_mcp_error_body(ngx_mcp_ctx_t *ctx, ngx_mcp_outcome_e outcome,
                   ngx_str_t *body)
{
    const ngx_mcp_outcome_t *o = &ngx_mcp_outcomes[outcome];
    ngx_mcp_rpc_error_t      error = {o->code, o->message, o->name};

    error.code = ngx_mcp_outcomes[model_of(ctx, outcome)].code;

    if (outcome == NGX_MCP_WRONG_UPSTREAM) {
        ngx_mcp_log(NGX_LOG_ERR, ctx,
                    "mcp request was not passed to upstream \"%V\"; \"mcp\" "
                    "and the pass directive must name the same upstream",
                    &ctx->up->name);
    }

    if (outcome == NGX_MCP_REFUSED) {
        error.message = ctx->conf->error_message;

    } else if (ctx->refusal && o->status == NGX_HTTP_BAD_REQUEST
               && outcome != NGX_MCP_SESSION_REQUIRED)
    {
        error.message.data = (u_char *) ctx->refusal;
        error.message.len = ngx_strlen(ctx->refusal);
    }

    return ngx_mcp_rpc_error(ctx->r->pool, ngx_mcp_request_body(ctx), &error,
                             body);
}

/*
 * The Python client dies of a 5xx or a 429, so a message gets its failure in
 * the body. An initialize has no client to lose yet, and an HTTP+SSE client
 * reads only the status.
 */
static ngx_uint_t
choose_status(ngx_mcp_ctx_t *ctx, ngx_mcp_outcome_e outcome, ngx_flag_t awaited)
{
    ngx_uint_t         status = ngx_mcp_outcomes[outcome].status;
    ngx_mcp_rpc_kind_e kind = ngx_mcp_rpc_kind(&ctx->body);

    if (outcome == NGX_MCP_STREAM_REFUSED && ctx->r->method == NGX_HTTP_GET
        && !ctx->legacy)
    {
        return NGX_HTTP_NOT_ALLOWED;
    }

    if (status < NGX_MCP_IN_BAND) {
        return status;
    }

    /* a probing client takes a 429 or an error in the body for an old server */

    if (ngx_mcp_str_is(&ctx->method, "server/discover")) {
        return NGX_HTTP_SERVICE_UNAVAILABLE;
    }

    if (ctx->kind == NGX_MCP_KIND_INITIALIZE || ctx->legacy
        || (!awaited && kind == NGX_MCP_RPC_OTHER))
    {
        return status - NGX_MCP_IN_BAND;
    }

    if (awaited) {
        return NGX_HTTP_OK;
    }

    /* a server waits for this reply, so its sender should know */
    return (kind == NGX_MCP_RPC_RESULT || kind == NGX_MCP_RPC_ERROR)
                   && !(ngx_mcp_client_quirks(ctx->r) & NGX_MCP_QUIRK_DIES)
               ? status - NGX_MCP_IN_BAND
               : NGX_HTTP_ACCEPTED;
}

ngx_int_t
ngx_mcp_send_error(ngx_mcp_ctx_t *ctx, ngx_mcp_outcome_e outcome)
{
    static const ngx_str_t retry = ngx_string("Retry-After");
    static const ngx_str_t seconds = ngx_string("5");

    ngx_str_t  body;
    ngx_uint_t status;
    ngx_int_t  rc = ngx_mcp_error_body(ctx, outcome, &body);

    ngx_mcp_set_outcome(ctx, outcome);

    if (rc == NGX_ERROR) {
        return NGX_ERROR;
    }

    status = choose_status(ctx, outcome, rc == NGX_OK);

    if (status == NGX_HTTP_SERVICE_UNAVAILABLE
        || status == NGX_HTTP_TOO_MANY_REQUESTS)
    {
        (void) ngx_mcp_header_add(&ctx->r->headers_out.headers, &retry,
                                  &seconds);
    }

    if (status == NGX_HTTP_ACCEPTED && outcome != NGX_MCP_CANCELLED) {
        ngx_mcp_log(NGX_LOG_WARN, ctx,
                    "mcp notification was not delivered: \"%V\"",
                    &ngx_mcp_outcomes[outcome].name);
        body.len = 0;

    } else {
        ngx_mcp_log(NGX_LOG_INFO, ctx, "mcp answers %ui: \"%V\"", status,
                    &ngx_mcp_outcomes[outcome].name);
    }

    ngx_mcp_set_state(ctx, NGX_MCP_REQUEST_PASSING);

    return ngx_mcp_send_response(ctx->r, status, &body);
}

/* The status of the error_page that is set for this failure, or 0. */
static ngx_uint_t
find_error_page(ngx_mcp_ctx_t *ctx, ngx_mcp_outcome_e outcome)
{
    ngx_uint_t                i, status;
    ngx_http_err_page_t      *pages;
    ngx_http_core_loc_conf_t *clcf;

    outcome = model_of(ctx, outcome);

    if (ctx->loc_conf == NULL || outcome < NGX_MCP_SERVER_UNREACHABLE
        || outcome > NGX_MCP_SERVER_FAILED || ctx->r->error_page)
    {
        return 0;
    }

    /* nginx has no page for a response that has begun, and the call has run */

    if (ctx->page_status == 0
        && (outcome == NGX_MCP_SERVER_TIMEOUT
            || outcome == NGX_MCP_SERVER_FAILED))
    {
        return 0;
    }

    status = ctx->page_status ? ctx->page_status : NGX_HTTP_BAD_GATEWAY;
    clcf = ctx->loc_conf[ngx_http_core_module.ctx_index];

    for (i = 0; clcf->error_pages && i < clcf->error_pages->nelts; i++) {
        pages = clcf->error_pages->elts;

        if (pages[i].status == (ngx_int_t) status) {
            return status;
        }
    }

    return 0;
}

void
ngx_mcp_finalize_error(ngx_mcp_ctx_t *ctx, ngx_mcp_outcome_e outcome)
{
    ngx_uint_t status = find_error_page(ctx, outcome);

    if (status == 0) {
        ngx_http_finalize_request(ctx->r, ngx_mcp_send_error(ctx, outcome));
        return;
    }

    ngx_mcp_debug(ctx, "leaves the failure to error_page %ui", status);
    ngx_mcp_set_outcome(ctx, outcome);
    ngx_mcp_set_state(ctx, NGX_MCP_REQUEST_PASSING);

    ctx->r->loc_conf = ctx->loc_conf;
    ngx_http_finalize_request(ctx->r, (ngx_int_t) status);
}

static void
on_error_body(ngx_http_request_t *r)
{
    ngx_mcp_ctx_t *ctx = ngx_mcp_ctx_find(r);

    ctx->read = 1;

    ngx_mcp_request_method(ctx, 1);

    if (ngx_mcp_str_is(&ctx->method, "initialize")) {
        ctx->kind = NGX_MCP_KIND_INITIALIZE;
    }

    ngx_mcp_finalize_error(ctx, NGX_MCP_REFUSED);
}

ngx_int_t
ngx_mcp_error_handler(ngx_http_request_t *r)
{
    ngx_int_t      rc;
    ngx_mcp_ctx_t *ctx = r == r->main ? ngx_mcp_ctx_get(r) : NULL;

    if (ctx == NULL) {
        return NGX_HTTP_INTERNAL_SERVER_ERROR;
    }

    ctx->conf = ngx_http_get_module_loc_conf(r, ngx_http_mcp_module);

    rc = ngx_http_read_client_request_body(r, on_error_body);

    return rc >= NGX_HTTP_SPECIAL_RESPONSE ? rc : NGX_DONE;
}
