#include "proxy/private.h"
#include "proxy/tools.h"

/*
 * A route is a signed id, whose backend id is the query, sealed with this.
 * Under rules on tools, a zero byte and their checksum follow the id.
 */
static const ngx_str_t seal_context = ngx_string("route");

static ngx_int_t
find_route(ngx_http_request_t *r, ngx_str_t *route)
{
    return ngx_http_arg(r, (u_char *) NGX_MCP_ROUTE_ARG,
                        sizeof(NGX_MCP_ROUTE_ARG) - 1, route);
}

ngx_flag_t
ngx_mcp_legacy_has_route(ngx_http_request_t *r)
{
    ngx_str_t route;

    return r->args.len && find_route(r, &route) == NGX_OK;
}

/* nginx logs the request line, and the route is a key to the session. */
ngx_int_t
ngx_mcp_legacy_mask_handler(ngx_http_request_t *r)
{
    static const ngx_str_t name = ngx_string(NGX_MCP_ROUTE_ARG "=");

    u_char    *p, *last;
    ngx_flag_t is_route;

    if (!ngx_mcp_legacy_has_route(r)) {
        return NGX_DECLINED;
    }

    if (ngx_mcp_str_copy(r->pool, &r->request_line, &r->request_line) != NGX_OK)
    {
        return NGX_HTTP_INTERNAL_SERVER_ERROR;
    }

    p = r->request_line.data;
    last = p + r->request_line.len;

    /* the line begins with its method, so a byte precedes every match */

    while ((p = ngx_strlcasestrn(p, last, name.data, name.len - 1))) {
        is_route = p[-1] == '?' || p[-1] == '&';

        for (p += name.len; is_route && p < last && *p != '&' && *p != ' '; p++)
        {
            *p = '*';
        }
    }

    return NGX_DECLINED;
}

ngx_mcp_outcome_e
ngx_mcp_legacy_read_route(ngx_mcp_ctx_t *ctx)
{
    ngx_int_t rc;
    ngx_str_t route, sealed, rest;

    ctx->legacy = 1;

    if (find_route(ctx->r, &route) != NGX_OK || route.len > 2 * NGX_MCP_MAX_ID)
    {
        return NGX_MCP_MALFORMED_ID;
    }

    rc = ngx_mcp_str_decode(ctx->pool, &sealed, route);
    if (rc != NGX_OK) {
        return rc == NGX_ERROR ? NGX_MCP_EDGE_FAILED : NGX_MCP_MALFORMED_ID;
    }

    if (ngx_mcp_unseal(ctx->pool, &ctx->up->keyring, &seal_context, &sealed,
                       &rest)
        != NGX_OK)
    {
        return NGX_MCP_FORGED_ID;
    }

    ctx->id = ngx_mcp_str_until(&rest, "");
    ctx->stream_rules = (uint32_t) ngx_mcp_number_read(rest.data, rest.len);

    /* a preflight has no credentials to name its owner */

    if (ctx->r->method != NGX_HTTP_OPTIONS) {
        ctx->kind = NGX_MCP_KIND_CALL;
        ngx_mcp_session_key(&ctx->use.key, &ctx->id);
    }

    return 0;
}

/* As the client sent it, whatever a "rewrite" has made of it. */
static ngx_str_t
client_query(ngx_http_request_t *r)
{
    size_t at = ngx_min(ngx_mcp_request_path(r).len + 1, r->unparsed_uri.len);
    ngx_str_t query = {r->unparsed_uri.len - at, r->unparsed_uri.data + at};

    return query;
}

ngx_int_t
ngx_mcp_legacy_restore_query(ngx_mcp_ctx_t *ctx)
{
    ngx_str_t           query, path;
    ngx_http_request_t *r = ctx->r;

    if (!ngx_mcp_legacy_has_route(r)) {
        return NGX_OK;
    }

    ctx->query_sent = ngx_palloc(r->pool, sizeof(ngx_str_t));

    if (ctx->query_sent == NULL
        || ngx_mcp_endpoint_restore(r->pool, &r->args, &ctx->record.backend_id,
                                    &query)
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    *ctx->query_sent = client_query(r);

    ngx_mcp_debug(ctx, "keeps %uz bytes of the client's own query",
                  query.len - ctx->record.backend_id.len);

    path = ngx_mcp_request_path(r);

    if (ngx_mcp_str_print(r->pool, &r->unparsed_uri, query.len ? "%V?%V" : "%V",
                          &path, &query)
        != NGX_OK)
    {
        return NGX_ERROR;
    }

    r->args = query;
    ngx_mcp_request_changed(r);

    return NGX_OK;
}

ngx_mcp_outcome_e
ngx_mcp_legacy_open(ngx_mcp_ctx_t *ctx, const ngx_mcp_sse_event_t *event)
{
    ngx_str_t           base, query, sealed, route, url, visible;
    ngx_str_t           own = client_query(ctx->r);
    u_char              sum[4];
    ngx_mcp_sse_event_t changed = *event;
    ngx_mcp_outcome_e   refusal;

    if (ngx_mcp_endpoint_split(&event->fields.data, &base, &query) != NGX_OK) {
        ngx_mcp_log(NGX_LOG_ERR, ctx,
                    "mcp server \"%V\" gave an endpoint that is not a URL",
                    &ctx->route.server);
        return NGX_MCP_BACKEND_ID_INVALID;
    }

    refusal = ngx_mcp_session_create(ctx, &query, NULL, 0);
    if (refusal) {
        return refusal;
    }

    route = ctx->id;

    if (ctx->conf->tools) {
        (void) ngx_mcp_number_append(sum, ctx->conf->tools->checksum);

        if (ngx_mcp_str_print(ctx->pool, &route, "%V%Z%*s", &ctx->id,
                              sizeof(sum), sum)
            != NGX_OK)
        {
            return NGX_MCP_EDGE_FAILED;
        }
    }

    if (ngx_mcp_endpoint_common(ctx->pool, &own, &query, &visible) != NGX_OK
        || ngx_mcp_seal(ctx->pool, &ctx->up->keyring, &seal_context, &route,
                        &sealed)
               != NGX_OK
        || ngx_mcp_str_encode(ctx->pool, &route, sealed) != NGX_OK
        || (visible.len
            && ngx_mcp_str_print(ctx->pool, &route, "%V&%V", &route, &visible)
                   != NGX_OK)
        || ngx_mcp_endpoint_build(ctx->pool, &base, &ctx->conf->endpoint_from,
                                  &ctx->conf->endpoint_to, &route, &url)
               != NGX_OK
        || ngx_mcp_sse_replace(ctx->pool, &event->bytes, &url, &changed.bytes)
               != NGX_OK)
    {
        return NGX_MCP_EDGE_FAILED;
    }

    ngx_mcp_writer_event(ctx->writer, &changed);

    return 0;
}

ngx_int_t
ngx_mcp_legacy_redirect(ngx_mcp_ctx_t *ctx)
{
    ngx_str_t base, query, own, all, host = ngx_mcp_request_host(ctx->r);
    ngx_http_request_t *r = ctx->r;
    ngx_table_elt_t    *h;

    h = ngx_mcp_header_find(&r->headers_out.headers, "Location", NULL);

    if (h == NULL || ctx->query_sent == NULL
        || ngx_mcp_endpoint_split(&h->value, &base, &query) != NGX_OK)
    {
        return NGX_OK;
    }

    if (ngx_mcp_endpoint_common(r->pool, &query, &ctx->record.backend_id, &own)
            != NGX_OK
        || ngx_mcp_endpoint_restore(r->pool, &query, &r->args, &all) != NGX_OK)
    {
        return NGX_ERROR;
    }

    /* it leads out of the session, as to a login page */
    if (own.len == 0
        && (ctx->record.backend_id.len
            || r->headers_out.status < NGX_HTTP_TEMPORARY_REDIRECT
            || !ngx_mcp_endpoint_is_at(&base, &host)))
    {
        return NGX_OK;
    }

    ngx_mcp_debug(ctx, "puts the route into a redirect");

    /* what the server has added to the query follows the client's own */

    (void) ngx_mcp_str_take(&all, r->args.len);

    if (ngx_mcp_str_print(r->pool, &query,
                          all.len && *all.data != '&' ? "%V&%V" : "%V%V",
                          ctx->query_sent, &all)
        != NGX_OK)
    {
        return NGX_ERROR;
    }

    return ngx_mcp_endpoint_redirect(r->pool, &base, &ctx->conf->endpoint_from,
                                     &ctx->conf->endpoint_to, &query,
                                     &h->value);
}
