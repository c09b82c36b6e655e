/*
 * Answers a call that is over client_max_body_size with an error that has its
 * id. nginx would refuse it unread, before any handler of the location.
 */

#include "proxy/private.h"

/* A longer body is refused unread. */
#define MAX_READ ((off_t) 64 * 1024 * 1024)

#define END_LEN 512

/* All that is kept of the body. Clients put the id at one end or the other. */
typedef struct ngx_mcp_excess_s {
    u_char head[END_LEN]; /* its first bytes */
    u_char tail[END_LEN]; /* its last bytes, behind spaces if they are fewer */
    size_t head_len;      /* how many of the first have come */
} ngx_mcp_excess_t;

static ngx_http_request_body_filter_pt next_filter;

static ngx_int_t
body_filter(ngx_http_request_t *r, ngx_chain_t *in)
{
    size_t            len, room;
    ngx_mcp_ctx_t    *ctx = ngx_http_get_module_ctx(r, ngx_http_mcp_module);
    ngx_mcp_excess_t *excess = ctx ? ctx->excess : NULL;

    if (excess == NULL) {
        return next_filter(r, in);
    }

    for (/* void */; in; in = in->next) {
        len = ngx_min((size_t) (in->buf->last - in->buf->pos), END_LEN);
        room = ngx_min(END_LEN - excess->head_len, len);

        if (len) {
            ngx_memcpy(excess->head + excess->head_len, in->buf->pos, room);
            excess->head_len += room;

            ngx_memmove(excess->tail, excess->tail + len, END_LEN - len);
            ngx_memcpy(excess->tail + END_LEN - len, in->buf->last - len, len);
        }

        in->buf->pos = in->buf->last;
        r->request_body->last_saved |= in->buf->last_buf;
    }

    return NGX_OK;
}

static void
on_body(ngx_http_request_t *r)
{
    ngx_mcp_ctx_t *ctx = ngx_mcp_ctx_find(r);
    ngx_str_t      head = {ctx->excess->head_len, ctx->excess->head};
    ngx_str_t      tail = {END_LEN, ctx->excess->tail};

    ngx_mcp_set_state(ctx, NGX_MCP_REQUEST_ROUTING);

    if (ngx_mcp_rpc_abridge(r->pool, &head, &tail, &ctx->body) != NGX_OK) {
        ngx_str_set(&ctx->body, "");
    }

    ctx->loaded = 1;
    ngx_mcp_finalize_error(ctx, NGX_MCP_BODY_TOO_LARGE);
}

static ngx_flag_t
is_worth_reading(ngx_http_request_t *r, ngx_http_core_loc_conf_t *clcf)
{
    ngx_uint_t     i;
    ngx_array_t   *pages = clcf->error_pages;
    ngx_str_t      type = ngx_mcp_header_value(r, "Content-Type");
    ngx_mcp_ctx_t *ctx = ngx_mcp_ctx_find(r);

    for (i = 0; pages && i < pages->nelts; i++) {
        if (((ngx_http_err_page_t *) pages->elts)[i].status
            == NGX_HTTP_REQUEST_ENTITY_TOO_LARGE)
        {
            return 0;
        }
    }

    return r == r->main && r->method == NGX_HTTP_POST && r->request_body == NULL
           && r->headers_in.content_length_n <= MAX_READ
           && r->headers_in.expect == NULL && !ngx_mcp_legacy_has_route(r)
           && (ctx == NULL || ctx->state == NGX_MCP_REQUEST_NEW)
           && ngx_mcp_str_has(&type, "json");
}

ngx_int_t
ngx_mcp_too_large_handler(ngx_http_request_t *r)
{
    ngx_mcp_ctx_t            *ctx;
    ngx_mcp_loc_conf_t       *conf;
    ngx_http_core_loc_conf_t *clcf;

    conf = ngx_http_get_module_loc_conf(r, ngx_http_mcp_module);

    if (!conf->lifted) {
        return NGX_DECLINED;
    }

    if (conf->loc_conf) {
        r->loc_conf = conf->loc_conf;
    }

    clcf = ngx_http_get_module_loc_conf(r, ngx_http_core_module);

    if (r->headers_in.content_length_n <= clcf->client_max_body_size
        || clcf->client_max_body_size == 0 || r->discard_body)
    {
        return NGX_DECLINED;
    }

    ngx_log_error(NGX_LOG_ERR, r->connection->log, 0,
                  "client intended to send too large body: %O bytes",
                  r->headers_in.content_length_n);

    if (conf->upstream == NULL || !is_worth_reading(r, clcf)) {
        r->expect_tested = 1;
        (void) ngx_http_discard_request_body(r);
        return NGX_HTTP_REQUEST_ENTITY_TOO_LARGE;
    }

    ctx = ngx_mcp_ctx_get(r);
    if (ctx == NULL) {
        return NGX_HTTP_INTERNAL_SERVER_ERROR;
    }

    /* an internal redirect has cleared it, and the body filter looks there */
    ngx_http_set_ctx(r, ctx, ngx_http_mcp_module);

    ctx->conf = conf;
    ctx->up = conf->upstream;

    ctx->excess = ngx_pcalloc(r->pool, sizeof(ngx_mcp_excess_t));
    if (ctx->excess == NULL) {
        return NGX_HTTP_INTERNAL_SERVER_ERROR;
    }

    ngx_memset(ctx->excess->tail, ' ', END_LEN);
    ngx_mcp_debug(ctx, "reads a body that is too large, for its id");

    return ngx_mcp_read_body_in_phase(r, on_body);
}

ngx_int_t
ngx_mcp_too_large_init(ngx_conf_t *cf)
{
    ngx_uint_t                i;
    ngx_mcp_loc_conf_t       *conf;
    ngx_mcp_main_conf_t      *mcf;
    ngx_http_core_loc_conf_t *clcf, *copy;

    mcf = ngx_http_conf_get_module_main_conf(cf, ngx_http_mcp_module);

    for (i = 0; i < mcf->entrances.nelts; i++) {
        clcf = ((ngx_http_core_loc_conf_t **) mcf->entrances.elts)[i];
        conf = clcf->loc_conf[ngx_http_mcp_module.ctx_index];

        conf->loc_conf = clcf->loc_conf;
        clcf->loc_conf = ngx_mcp_copy_loc_conf(cf, conf->loc_conf, &copy);
        if (clcf->loc_conf == NULL) {
            return NGX_ERROR;
        }

        copy->client_max_body_size = 0;
    }

    next_filter = ngx_http_top_request_body_filter;
    ngx_http_top_request_body_filter = body_filter;

    return NGX_OK;
}
