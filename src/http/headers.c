#include "http/internals.h"

/* With "loosely", any punctuation stands for a "-". */
static ngx_flag_t
spells(const u_char *key, const char *name, size_t len, ngx_flag_t loosely)
{
    size_t i;
    u_char c;

    for (i = 0; i < len; i++) {
        if (key[i] == (u_char) name[i]) {
            continue;
        }

        c = ngx_tolower(key[i]);

        if (loosely && (c < 'a' || c > 'z') && (c < '0' || c > '9')) {
            c = '-';
        }

        if (c != ngx_tolower((u_char) name[i])) {
            return 0;
        }
    }

    return 1;
}

#define has_name(h, name, size, loosely)                                       \
    ((h)->key.len == (size) && spells((h)->key.data, name, size, loosely))

/* Not inlined, so that the searches of one call share their code. */
static __attribute__((hot, noinline)) ngx_table_elt_t *
find_header(ngx_list_t *headers, const char *name, size_t len,
            ngx_flag_t loosely, ngx_uint_t *count)
{
    ngx_uint_t       n = 0;
    ngx_list_part_t *part;
    ngx_table_elt_t *h, *last, *first = NULL;

    for (part = &headers->part; part; part = part->next) {
        for (h = part->elts, last = h + part->nelts; h < last; h++) {

            if (has_name(h, name, len, loosely) && (h->hash || loosely)
                && n++ == 0) {
                first = h;
            }
        }
    }

    if (count) {
        *count = n;
    }

    return first;
}

ngx_table_elt_t *
ngx_mcp_header_find(ngx_list_t *headers, const char *name, ngx_uint_t *count)
{
    return find_header(headers, name, ngx_strlen(name), 0, count);
}

ngx_table_elt_t *
ngx_mcp_request_header(ngx_http_request_t *r, const char *name,
                       ngx_uint_t *count)
{
    return find_header(&r->headers_in.headers, name, ngx_strlen(name), 1,
                       count);
}

ngx_table_elt_t *
ngx_mcp_request_id_header(ngx_http_request_t *r, ngx_uint_t *count)
{
    ngx_table_elt_t *h =
        ngx_mcp_request_header(r, NGX_MCP_SESSION_HEADER, count);

    if (h && (h->key.data[3] != '-' || h->key.data[11] != '-')) {
        ngx_mcp_debug_log(r->connection->log,
                          "takes \"%V\" for the session header", &h->key);

        ngx_str_set(&h->key, NGX_MCP_SESSION_HEADER);
        h->lowcase_key = (u_char *) "mcp-session-id";
        h->hash = ngx_hash_key(h->lowcase_key, h->key.len);
    }

    return h;
}

ngx_str_t
ngx_mcp_header_value(ngx_http_request_t *r, const char *name)
{
    ngx_str_t        none = ngx_string("");
    ngx_table_elt_t *h = ngx_mcp_request_header(r, name, NULL);

    return h ? h->value : none;
}

ngx_table_elt_t *
ngx_mcp_header_add(ngx_list_t *headers, const ngx_str_t *name,
                   const ngx_str_t *value)
{
    u_char          *lower = ngx_pnalloc(headers->pool, name->len);
    ngx_table_elt_t *h = lower ? ngx_list_push(headers) : NULL;

    if (h == NULL) {
        return NULL;
    }

    ngx_memzero(h, sizeof(ngx_table_elt_t));

    h->key = *name;
    h->value = *value;
    h->lowcase_key = lower;
    h->hash = ngx_hash_strlow(lower, name->data, name->len);

    return h;
}

ngx_flag_t
ngx_mcp_response_swap_id(ngx_http_request_t *r, const ngx_str_t *from,
                         const ngx_str_t *to)
{
    ngx_uint_t       n;
    ngx_table_elt_t *h = ngx_mcp_header_find(&r->headers_out.headers,
                                             NGX_MCP_SESSION_HEADER, &n);

    if (n != 1 || from->len == 0 || !ngx_mcp_str_equal(&h->value, from)) {
        return 0;
    }

    ngx_str_set(&h->key, NGX_MCP_SESSION_HEADER);
    h->value = *to;

    return 1;
}

ngx_str_t
ngx_mcp_response_take_id(ngx_http_request_t *r)
{
    ngx_str_t        id = ngx_null_string;
    ngx_list_t      *list = &r->headers_out.headers;
    ngx_table_elt_t *h;

    while ((h = ngx_mcp_header_find(list, NGX_MCP_SESSION_HEADER, NULL))) {
        h->hash = 0;
        id = id.len ? id : h->value;
    }

    /* proxy_hide_header keeps it out of the list above */
    h = id.len ? NULL
               : ngx_mcp_header_find(&r->upstream->headers_in.headers,
                                     NGX_MCP_SESSION_HEADER, NULL);

    return h ? h->value : id;
}

void
ngx_mcp_hide_id_variables(ngx_http_request_t *r, ngx_flag_t hidden)
{
    ngx_uint_t          *index;
    ngx_mcp_main_conf_t *mcf;

    mcf = ngx_http_get_module_main_conf(r, ngx_http_mcp_module);

    ngx_mcp_each_in(index, &mcf->ids) {
        r->variables[*index] =
            (ngx_http_variable_value_t){.not_found = hidden != 0};
    }
}

ngx_flag_t
ngx_mcp_header_mentions(ngx_table_elt_t *h, const char *word)
{
    return h && ngx_mcp_str_has(&h->value, word);
}

ngx_flag_t
ngx_mcp_response_is_compressed(ngx_http_request_t *r)
{
    ngx_table_elt_t *h =
        ngx_mcp_header_find(&r->headers_out.headers, "Content-Encoding", NULL);

    return h && !ngx_mcp_str_is(&h->value, "identity");
}

ngx_int_t
ngx_mcp_response_make_events(ngx_http_request_t *r, ngx_flag_t own)
{
    static const ngx_keyval_t cache = {ngx_string("Cache-Control"),
                                       ngx_string("no-cache")};
    static const ngx_keyval_t accel = {ngx_string("X-Accel-Buffering"),
                                       ngx_string("no")};

    ngx_list_t               *headers = &r->headers_out.headers;
    ngx_http_core_loc_conf_t *clcf =
        ngx_http_get_module_loc_conf(r, ngx_http_core_module);

    if (own) {
        ngx_str_set(&r->headers_out.content_type, "text/event-stream");
        r->headers_out.content_type_len = r->headers_out.content_type.len;

        if (!ngx_mcp_header_add(headers, &cache.key, &cache.value)) {
            return NGX_ERROR;
        }
    }

    /* proxy_pass_header may have let the server's own through */

    if (!ngx_mcp_header_find(headers, "X-Accel-Buffering", NULL)
        && !ngx_mcp_header_add(headers, &accel.key, &accel.value))
    {
        return NGX_ERROR;
    }

    return clcf->tcp_nodelay ? ngx_tcp_nodelay(r->connection) : NGX_OK;
}

ngx_flag_t
ngx_mcp_response_is_events(ngx_http_request_t *r)
{
    ngx_str_t type = r->headers_out.content_type;

    if (!ngx_mcp_str_skip(&type, "text/event-stream")) {
        return 0;
    }

    ngx_mcp_response_unbuffer(r);

    return !ngx_mcp_response_is_compressed(r);
}

void
ngx_mcp_request_changed(ngx_http_request_t *r)
{
    ngx_uint_t          *index;
    ngx_mcp_main_conf_t *mcf;

    mcf = ngx_http_get_module_main_conf(r, ngx_http_mcp_module);

    ngx_mcp_each_in(index, &mcf->copies) {
        r->variables[*index].valid = 0;
        r->variables[*index].not_found = 0;
    }
}

static ngx_flag_t
is_session_header(ngx_http_request_t *r, ngx_table_elt_t *h)
{
    return has_name(h, NGX_MCP_SESSION_HEADER,
                    sizeof(NGX_MCP_SESSION_HEADER) - 1, 1);
}

/* nginx passes hidden request headers on, so the list is made anew. */
static ngx_int_t
remove_headers(ngx_http_request_t *r,
               ngx_flag_t (*is_unwanted)(ngx_http_request_t *r,
                                         ngx_table_elt_t    *h))
{
    ngx_uint_t       i;
    ngx_list_t       old = r->headers_in.headers;
    ngx_list_part_t *part;
    ngx_table_elt_t *h, *copy;

    if (ngx_list_init(&r->headers_in.headers, r->pool, 20,
                      sizeof(ngx_table_elt_t))
        != NGX_OK)
    {
        return NGX_ERROR;
    }

    for (part = &old.part; part; part = part->next) {
        for (i = 0, h = part->elts; i < part->nelts; i++, h++) {

            if (is_unwanted(r, h)) {
                continue;
            }

            copy = ngx_list_push(&r->headers_in.headers);
            if (copy == NULL) {
                return NGX_ERROR;
            }

            *copy = *h;
        }
    }

    return NGX_OK;
}

/* A server may take "X_User" or "X.User" for the "X-User" that nginx sets. */
static ngx_flag_t
is_invalid(ngx_http_request_t *r, ngx_table_elt_t *h)
{
    static const char param[] = "Mcp-Param-";

    size_t                    i;
    u_char                    c;
    ngx_flag_t                is_param;
    ngx_http_core_srv_conf_t *cscf;

    cscf = ngx_http_get_module_srv_conf(r, ngx_http_core_module);
    is_param = h->key.len >= sizeof(param)
               && spells(h->key.data, param, sizeof(param) - 1, 0);

    for (i = 0; i < h->key.len; i++) {
        c = ngx_tolower(h->key.data[i]);

        if ((c < 'a' || c > 'z') && (c < '0' || c > '9') && c != '-'
            && !(c == '_' && cscf->underscores_in_headers)
            && !(is_param && c && ngx_strchr("!#$%&'*+.^_`|~", c)))
        {
            return 1;
        }
    }

    return 0;
}

ngx_int_t
ngx_mcp_invalid_headers_handler(ngx_http_request_t *r)
{
    ngx_uint_t           i;
    ngx_list_part_t     *part;
    ngx_table_elt_t     *h;
    ngx_mcp_main_conf_t *mcf;

    mcf = ngx_http_get_module_main_conf(r, ngx_http_mcp_module);

    if (mcf->drop_invalid != 1) {
        return NGX_DECLINED;
    }

    for (part = &r->headers_in.headers.part; part; part = part->next) {
        for (i = 0, h = part->elts; i < part->nelts; i++, h++) {

            if (is_invalid(r, h)) {
                ngx_mcp_debug_log(r->connection->log,
                                  "drops headers with invalid names");

                return remove_headers(r, is_invalid) == NGX_OK ? NGX_DECLINED
                                                               : NGX_ERROR;
            }
        }
    }

    return NGX_DECLINED;
}

ngx_int_t
ngx_mcp_request_set_id(ngx_mcp_ctx_t *ctx, const ngx_str_t *id)
{
    static const ngx_str_t name = ngx_string(NGX_MCP_SESSION_HEADER);

    ngx_table_elt_t *h = ctx->id_header;

    ctx->sent_id = *id;
    ctx->swapped = id->len != 0;

    ngx_mcp_request_changed(ctx->r);

    /* a mirror's subrequest shares the list, and must not get this id */

    if (h && id->len && ctx->r->posted_requests == NULL) {
        h->value = *id;
        return NGX_OK;
    }

    ctx->id_header = NULL;

    if (h && remove_headers(ctx->r, is_session_header) != NGX_OK) {
        return NGX_ERROR;
    }

    if (id->len == 0) {
        return NGX_OK;
    }

    ctx->id_header = ngx_mcp_header_add(&ctx->r->headers_in.headers, &name, id);

    return ctx->id_header ? NGX_OK : NGX_ERROR;
}

void
ngx_mcp_request_reset_id(ngx_mcp_ctx_t *ctx)
{
    if (ctx->swapped && ctx->id_header) {
        ctx->swapped = 0;
        ctx->id_header->value = ctx->id;
        ngx_mcp_request_changed(ctx->r);
    }
}

ngx_int_t
ngx_mcp_request_uncompressed(ngx_http_request_t *r)
{
    ngx_table_elt_t *h;

    h = ngx_mcp_header_find(&r->headers_in.headers, "Accept-Encoding", NULL);
    if (h == NULL) {
        return NGX_OK;
    }

#if (NGX_HTTP_GZIP || NGX_HTTP_HEADERS)

    /* nginx's own gzip still goes by what the client sent */

    if (r->headers_in.accept_encoding == h) {
        r->headers_in.accept_encoding = ngx_palloc(r->pool, sizeof(*h));
        if (r->headers_in.accept_encoding == NULL) {
            return NGX_ERROR;
        }

        *r->headers_in.accept_encoding = *h;
    }

#endif

    ngx_str_set(&h->value, "identity");

    return NGX_OK;
}

ngx_str_t
ngx_mcp_request_host(ngx_http_request_t *r)
{
    return r->headers_in.host ? r->headers_in.host->value
                              : r->headers_in.server;
}

ngx_str_t
ngx_mcp_request_path(ngx_http_request_t *r)
{
    ngx_str_t path = r->unparsed_uri;
    u_char   *query = ngx_strlchr(path.data, path.data + path.len, '?');

    if (query) {
        path.len = query - path.data;
    }

    return path;
}
