#include "http/detached.h"

/* These describe the client's own connection or body. */
#define UNFIT_HEADERS                                                          \
    "host", "connection", "keep-alive", "upgrade", "te", "expect",             \
        "transfer-encoding", "content-length", "range", "if-*",                \
        "accept-encoding", "mcp-session-id", "last-event-id"

static const char *const unfit_for_same[] = {UNFIT_HEADERS, NULL};

/* The rest describe its message. */
static const char *const unfit_for_other[] = {
    UNFIT_HEADERS, "accept",   "content-*",   "mcp-protocol-version",
    "mcp-method",  "mcp-name", "mcp-param-*", NULL};

/* A detached request has no client or token, and so other values for these. */
static const char *const connection_variables[] = {
    "scheme",   "https",      "ssl_*", "proxy_protocol_*",
    "realip_*", "mcp_auth_*", NULL};

static ngx_flag_t
is_among(const u_char *name, size_t len, const char *const *patterns)
{
    size_t n;

    for (/* void */; *patterns; patterns++) {
        n = ngx_strlen(*patterns);

        if ((*patterns)[n - 1] == '*'
                ? len >= n - 1 && ngx_strncmp(name, *patterns, n - 1) == 0
                : len == n && ngx_strncmp(name, *patterns, n) == 0)
        {
            return 1;
        }
    }

    return 0;
}

ngx_mcp_snapshot_t *
ngx_mcp_snapshot_create(ngx_pool_t *pool)
{
    ngx_mcp_snapshot_t *t = ngx_pcalloc(pool, sizeof(ngx_mcp_snapshot_t));

    if (t == NULL
        || ngx_array_init(&t->headers, pool, 8, sizeof(ngx_keyval_t)) != NGX_OK
        || ngx_array_init(&t->presets, pool, 2, sizeof(ngx_mcp_preset_t))
               != NGX_OK)
    {
        return NULL;
    }

    t->client.sockaddr_in.sin_family = AF_INET;
    t->client.sockaddr_in.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    t->client_len = sizeof(struct sockaddr_in);
    t->local = t->client;
    t->local_len = t->client_len;

    return t;
}

ngx_int_t
ngx_mcp_headers_push(ngx_array_t *to, const ngx_str_t *name,
                     const ngx_str_t *value)
{
    ngx_keyval_t *h = ngx_array_push(to);

    if (h == NULL || ngx_mcp_str_copy(to->pool, &h->key, name) != NGX_OK) {
        return NGX_ERROR;
    }

    return ngx_mcp_str_copy(to->pool, &h->value, value);
}

ngx_int_t
ngx_mcp_snapshot_preset(ngx_mcp_snapshot_t *t, ngx_uint_t index,
                        const ngx_str_t *value)
{
    ngx_mcp_preset_t *preset = ngx_array_push(&t->presets);

    if (preset == NULL) {
        return NGX_ERROR;
    }

    preset->index = index;

    return ngx_mcp_str_copy(t->presets.pool, &preset->value, value);
}

ngx_int_t
ngx_mcp_headers_copy(ngx_array_t *to, ngx_list_t *from,
                     const char *const *except)
{
    ngx_uint_t       i;
    ngx_list_part_t *part;
    ngx_table_elt_t *h;

    for (part = &from->part; part; part = part->next) {
        for (i = 0, h = part->elts; i < part->nelts; i++, h++) {

            if (h->hash
                && !(except && is_among(h->lowcase_key, h->key.len, except))
                && ngx_mcp_headers_push(to, &h->key, &h->value) != NGX_OK)
            {
                return NGX_ERROR;
            }
        }
    }

    return NGX_OK;
}

/* Those of "set", "auth_request_set" and "map", and of the connection. */
static ngx_int_t
copy_variables(ngx_mcp_snapshot_t *t, ngx_http_request_t *r)
{
    ngx_str_t                  value;
    ngx_uint_t                 i;
    ngx_http_variable_t       *v;
    ngx_http_variable_value_t *vv;
    ngx_http_core_main_conf_t *cmcf;

    cmcf = ngx_http_get_module_main_conf(r, ngx_http_core_module);

    for (i = 0, v = cmcf->variables.elts; i < cmcf->variables.nelts; i++, v++) {
        vv = &r->variables[i];

        if (is_among(v->name.data, v->name.len, connection_variables)) {
            vv = ngx_http_get_flushed_variable(r, i);

        } else if (!(v->flags & NGX_HTTP_VAR_CHANGEABLE) || vv->no_cacheable) {
            continue;
        }

        if (vv && vv->valid && !vv->not_found) {
            value.data = vv->data;
            value.len = vv->len;

            if (ngx_mcp_snapshot_preset(t, i, &value) != NGX_OK) {
                return NGX_ERROR;
            }
        }
    }

    return NGX_OK;
}

ngx_mcp_snapshot_t *
ngx_mcp_snapshot_take(ngx_pool_t *pool, ngx_mcp_ctx_t *ctx,
                      ngx_flag_t same_message)
{
    ngx_http_request_t *r = ctx->r;
    ngx_connection_t   *c = r->connection;
    ngx_str_t host = ngx_mcp_request_host(r), path = ngx_mcp_request_path(r);
    ngx_mcp_snapshot_t *t = ngx_mcp_snapshot_create(pool);

    if (t == NULL || ngx_mcp_str_copy(pool, &t->host, &host) != NGX_OK
        || ngx_mcp_str_copy(pool, &t->name, &r->headers_in.server) != NGX_OK
        || ngx_mcp_str_copy(pool, &t->uri, &r->uri) != NGX_OK
        || ngx_mcp_str_copy(pool, &t->path, &path) != NGX_OK
        || ngx_mcp_str_copy(pool, &t->args, &r->args) != NGX_OK
        || ngx_mcp_headers_copy(&t->headers, &r->headers_in.headers,
                                same_message ? unfit_for_same : unfit_for_other)
               != NGX_OK
        || copy_variables(t, r) != NGX_OK)
    {
        return NULL;
    }

    t->location = ctx->conf->location;
    t->key = ctx->use.key;
    t->raw = r->valid_unparsed_uri;
    t->located = r->valid_location;

    t->client_len = ngx_min(c->socklen, sizeof(ngx_sockaddr_t));
    ngx_memcpy(&t->client, c->sockaddr, t->client_len);

    if (ngx_connection_local_sockaddr(c, NULL, 0) == NGX_OK) {
        t->local_len = ngx_min(c->local_socklen, sizeof(ngx_sockaddr_t));
        ngx_memcpy(&t->local, c->local_sockaddr, t->local_len);
    }

    return t;
}
