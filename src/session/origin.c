#include "session/session.h"
#include "format/kvlist.h"

#define MAX_CLIENT_NAME 64

static const ngx_str_t query_field = ngx_string(NGX_MCP_QUERY_FIELD);

static ngx_str_t
client_name(ngx_mcp_ctx_t *ctx)
{
    ngx_str_t name = ngx_string("");

    if (ngx_mcp_str_is(&ctx->method, "initialize")) {
        name = ngx_mcp_request_string(ctx, "params.clientInfo.name");
    }

    if (name.len > MAX_CLIENT_NAME) {
        name.len = MAX_CLIENT_NAME;

        while (name.len && (name.data[name.len] & 0xc0) == 0x80) {
            name.len--;
        }
    }

    return name;
}

ngx_int_t
ngx_mcp_origin_build(ngx_mcp_ctx_t *ctx, const ngx_str_t *version,
                     ngx_mcp_record_t *record)
{
    u_char              location[8], flags[4], *p = flags;
    ngx_http_request_t *r = ctx->r;

    p = r->valid_unparsed_uri ? ngx_cpymem(p, "r", 1) : p;
    p = r->valid_location ? ngx_cpymem(p, "l", 1) : p;
    p = r->connection->ssl ? ngx_cpymem(p, "s", 1) : p;
    p = ngx_mcp_has_key(ctx) ? ngx_cpymem(p, "k", 1) : p;

    ngx_sprintf(location, "%08xD", ctx->conf->location->id);

    const ngx_keyval_t fields[] = {
        {ngx_string("site"), {sizeof(location), location}},
        {ngx_string("location"), ctx->conf->location->name},
        {ngx_string("flags"), {(size_t) (p - flags), flags}},
        {ngx_string("host"), ngx_mcp_request_host(r)},
        {ngx_string("name"), r->headers_in.server},
        {ngx_string("uri"), r->uri},
        {ngx_string("path"), ngx_mcp_request_path(r)},
        {ngx_string("version"), *version},
        {ngx_string("client"), client_name(ctx)}};

    return ngx_mcp_kvlist_build(ctx->pool, &record->origin, fields,
                                sizeof(fields) / sizeof(fields[0]));
}

static ngx_int_t
edit_client(ngx_mcp_update_t *update, ngx_mcp_record_t *record)
{
    static const ngx_str_t field = ngx_string("client");

    ngx_pool_t *pool = update->query.pool;

    return ngx_mcp_kvlist_remove(pool, &record->origin, &field, NULL) == NGX_OK
               ? ngx_mcp_kvlist_add(pool, &record->origin, &field,
                                    &update->values.origin)
               : NGX_ERROR;
}

void
ngx_mcp_origin_name_client(ngx_mcp_ctx_t *ctx)
{
    ngx_str_t         name = client_name(ctx);
    ngx_mcp_update_t *update =
        name.len ? ngx_mcp_update_create(ctx->up, &ctx->use.key, edit_client)
                 : NULL;

    if (update) {
        ngx_mcp_debug(ctx, "notes the name of a legacy client");
        update->values.origin = name;
        ngx_mcp_update_run(update);
    }
}

ngx_int_t
ngx_mcp_remembered_read(ngx_mcp_ctx_t *ctx, ngx_str_t *fields,
                        ngx_mcp_hash_t *hash)
{
    ngx_str_t       *name;
    ngx_uint_t       i;
    ngx_array_t     *names = ctx->conf->remember;
    ngx_table_elt_t *h;

    ngx_str_null(fields);
    ngx_memzero(hash, sizeof(ngx_mcp_hash_t));

    if (ctx->legacy) {
        return NGX_OK;
    }

    if (ctx->r->args.len
        && ngx_mcp_kvlist_add(ctx->pool, fields, &query_field, &ctx->r->args)
               == NGX_ERROR)
    {
        return NGX_ERROR;
    }

    for (i = 0; names && i < names->nelts; i++) {
        name = (ngx_str_t *) names->elts + i;
        h = ngx_mcp_header_find(&ctx->r->headers_in.headers,
                                (const char *) name->data, NULL);

        if (h
            && ngx_mcp_kvlist_add(ctx->pool, fields, name, &h->value)
                   == NGX_ERROR) {
            return NGX_ERROR;
        }
    }

    if (fields->len) {
        ngx_mcp_hash(hash, NGX_MCP_HASH_REMEMBERED, &ctx->id, fields);
    }

    return NGX_OK;
}

ngx_int_t
ngx_mcp_remembered_headers(ngx_pool_t *pool, ngx_mcp_upstream_t *up,
                           const ngx_mcp_record_t *record, ngx_str_t *headers)
{
    size_t query;

    /* until newer ones are offered, that string is what a replay restores */

    if ((record->offered.len == 0
         || ngx_mcp_remembered_open(pool, &up->keyring, &record->offered,
                                    headers)
                != NGX_OK)
        && ngx_mcp_remembered_open(pool, &up->keyring, &record->sealed, headers)
               != NGX_OK)
    {
        return NGX_DECLINED;
    }

    query = ngx_mcp_kvlist_only(headers, NGX_MCP_QUERY_FIELD).len;

    if (query) {
        headers->data += query;
        headers->len -= query;
    }

    return NGX_OK;
}

ngx_flag_t
ngx_mcp_origin_matches(ngx_mcp_ctx_t *ctx, ngx_flag_t same_query)
{
    ngx_str_t        fields, own_name, own_path, own_query;
    ngx_str_t        path = ngx_mcp_request_path(ctx->r);
    ngx_flag_t       own;
    ngx_mcp_record_t record = ctx->record;

    /* an owner is proof enough, and an id does not say where it began */

    if (ctx->owner.len || ngx_mcp_record_rebuilt(&record.header)) {
        return 1;
    }

    if (record.origin.len == 0) {
        (void) ngx_mcp_cache_read(ctx->up, ctx->pool, &record, NULL);
    }

    own_name = ngx_mcp_kvlist_get(&record.origin, "name");
    own_path = ngx_mcp_kvlist_get(&record.origin, "path");

    own = ngx_mcp_str_equal(&own_name, &ctx->r->headers_in.server)
          && ngx_mcp_str_equal(&own_path, &path)
          && (!same_query
              || ngx_mcp_remembered_open(ctx->pool, &ctx->up->keyring,
                                         &record.sealed, &fields)
                     == NGX_OK);

    if (own && same_query) {
        own_query = ngx_mcp_kvlist_get(&fields, NGX_MCP_QUERY_FIELD);
        own = ngx_mcp_str_equal(&own_query, &ctx->r->args);
    }

    ngx_mcp_debug(ctx, "request is at its session's endpoint: %i", own);

    return own;
}

/* The configuration may have changed, or be another edge's. */
static ngx_mcp_location_t *
find_location(ngx_mcp_upstream_t *up, const ngx_str_t *origin)
{
    ngx_uint_t           i;
    ngx_mcp_location_t **locations = up->locations.elts, *best = NULL;
    ngx_str_t            hex = ngx_mcp_kvlist_get(origin, "site");
    ngx_str_t            name = ngx_mcp_kvlist_get(origin, "location");
    ngx_int_t            id = ngx_hextoi(hex.data, hex.len);

    for (i = 0; i < up->locations.nelts; i++) {
        if ((ngx_int_t) locations[i]->id == id) {
            return locations[i];
        }

        if (best == NULL
            || (ngx_mcp_str_equal(&locations[i]->name, &name)
                && !ngx_mcp_str_equal(&best->name, &name)))
        {
            best = locations[i];
        }
    }

    return best;
}

/* What Redis holds must not be able to add to a request's head. */
static ngx_str_t
get_token(const ngx_str_t *origin, const char *name)
{
    ngx_str_t value = ngx_mcp_kvlist_get(origin, name);

    if (!ngx_mcp_is_text(&value, '!', NGX_MCP_MAX_FIELD)) {
        value.len = 0;
    }

    return value;
}

ngx_mcp_snapshot_t *
ngx_mcp_snapshot_from_record(ngx_pool_t *pool, ngx_mcp_upstream_t *up,
                             const ngx_mcp_record_t *record)
{
    static const ngx_str_t name = ngx_string("MCP-Protocol-Version");
    static const ngx_str_t https = ngx_string("https"), on = ngx_string("on");

    const ngx_str_t           *origin = &record->origin;
    ngx_str_t                  fields, version = get_token(origin, "version");
    ngx_str_t                  flags = ngx_mcp_kvlist_get(origin, "flags");
    ngx_uint_t                 i;
    ngx_keyval_t               field;
    ngx_mcp_snapshot_t        *t = ngx_mcp_snapshot_create(pool);
    ngx_http_variable_t       *v;
    ngx_http_core_main_conf_t *cmcf;

    if (t == NULL) {
        return NULL;
    }

    t->location = find_location(up, origin);
    t->key = record->key;
    t->host = get_token(origin, "host");
    t->name = get_token(origin, "name");
    t->uri = ngx_mcp_kvlist_get(origin, "uri");
    t->path = get_token(origin, "path");
    t->raw = memchr(flags.data, 'r', flags.len) != NULL;
    t->located = memchr(flags.data, 'l', flags.len) != NULL;

    if (t->location == NULL || t->uri.len == 0 || t->path.len == 0
        || (version.len
            && ngx_mcp_snapshot_header(t, &name, &version) != NGX_OK))
    {
        return NULL;
    }

    if (memchr(flags.data, 's', flags.len)) {
        cmcf = t->location->conf.main_conf[ngx_http_core_module.ctx_index];
        v = cmcf->variables.elts;

        for (i = 0; i < cmcf->variables.nelts; i++) {
            if ((ngx_mcp_str_is(&v[i].name, "scheme")
                 && ngx_mcp_snapshot_preset(t, i, &https) != NGX_OK)
                || (ngx_mcp_str_is(&v[i].name, "https")
                    && ngx_mcp_snapshot_preset(t, i, &on) != NGX_OK))
            {
                return NULL;
            }
        }
    }

    /* remembered headers that no key opens any more are done without */

    (void) ngx_mcp_remembered_open(pool, &up->keyring, &record->sealed,
                                   &fields);
    t->args = ngx_mcp_kvlist_get(&fields, NGX_MCP_QUERY_FIELD);

    (void) ngx_mcp_remembered_headers(pool, up, record, &fields);

    while (ngx_mcp_kvlist_next(&fields, &field) == NGX_OK) {
        if (ngx_mcp_snapshot_header(t, &field.key, &field.value) != NGX_OK) {
            return NULL;
        }
    }

    return t;
}
