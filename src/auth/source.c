/* An issuer's keys: from a file, or from the zone that fetches fill. */

#include "auth/private.h"

static void
free_keys(void *data)
{
    ngx_mcp_jwks_free(data);
}

static ngx_int_t
read_key_file(ngx_conf_t *cf, ngx_mcp_source_t *source)
{
    ssize_t    n;
    u_char    *text = ngx_pnalloc(cf->temp_pool, NGX_MCP_MAX_JWKS);
    ngx_file_t file = {.name = source->name, .log = cf->log};

    if (text == NULL) {
        return NGX_ERROR;
    }

    file.fd = ngx_open_file(file.name.data, NGX_FILE_RDONLY, NGX_FILE_OPEN, 0);

    if (file.fd == NGX_INVALID_FILE) {
        ngx_log_error(NGX_LOG_EMERG, cf->log, ngx_errno,
                      "cannot open \"%V\" of \"mcp_auth_key_file\"",
                      &file.name);
        return NGX_ERROR;
    }

    n = ngx_read_file(&file, text, NGX_MCP_MAX_JWKS, 0);
    (void) ngx_close_file(file.fd);

    if (n < 0
        || ngx_mcp_jwks_read(&source->set, &(ngx_str_t){n, text}) != NGX_OK
        || source->set.count == 0)
    {
        ngx_log_error(NGX_LOG_EMERG, cf->log, 0,
                      "\"%V\" of \"mcp_auth_key_file\" must be a JWKS of up to "
                      "128k, with a signing key that is EC, or RSA of 2048 to "
                      "8192 bits",
                      &file.name);
        return NGX_ERROR;
    }

    return NGX_OK;
}

static size_t
state_size(const ngx_mcp_source_t *source)
{
    return sizeof(ngx_mcp_source_state_t)
           + (source->fetched ? NGX_MCP_MAX_JWKS : 0);
}

static ngx_int_t
init_zone(ngx_shm_zone_t *zone, void *previous)
{
    ngx_mcp_source_t *source = zone->data;

    source->slab = (ngx_slab_pool_t *) zone->shm.addr;

    if (previous == NULL) {
        source->slab->data = ngx_slab_calloc(source->slab, state_size(source));
    }

    source->state = source->slab->data;

    return source->state ? NGX_OK : NGX_ERROR;
}

static ngx_int_t
add_zone(ngx_conf_t *cf, ngx_mcp_source_t *source)
{
    ngx_str_t       name;
    ngx_shm_zone_t *zone;

    name.len = sizeof("mcp_auth_key_request  ") + source->issuer.len
               + source->name.len;
    name.data = ngx_pnalloc(cf->pool, name.len);

    if (name.data == NULL) {
        return NGX_ERROR;
    }

    name.len = ngx_sprintf(name.data, "mcp_auth_key_%s %V %V",
                           source->fetched ? "request" : "file",
                           &source->issuer, &source->name)
               - name.data;

    zone = ngx_shared_memory_add(cf, &name,
                                 ngx_align(state_size(source), ngx_pagesize)
                                     + 8 * ngx_pagesize,
                                 &ngx_http_mcp_auth_module);

    if (zone == NULL) {
        return NGX_ERROR;
    }

    zone->init = init_zone;
    zone->data = source;

    return NGX_OK;
}

ngx_mcp_source_t *
ngx_mcp_source_add(ngx_conf_t *cf, const ngx_mcp_auth_loc_conf_t *conf)
{
    ngx_mcp_source_t        **known, *source;
    ngx_pool_cleanup_t       *cln;
    ngx_mcp_auth_main_conf_t *mcf;

    mcf = ngx_http_conf_get_module_main_conf(cf, ngx_http_mcp_auth_module);

    ngx_mcp_each_in(known, &mcf->sources) {
        if (ngx_mcp_str_equal(&(*known)->issuer, &conf->policy->expected.issuer)
            && ngx_mcp_str_equal(&(*known)->name, &conf->keys)
            && (*known)->fetched == conf->fetched)
        {
            return *known;
        }
    }

    source = ngx_pcalloc(cf->pool, sizeof(ngx_mcp_source_t));
    cln = ngx_pool_cleanup_add(cf->pool, 0);

    if (source == NULL || cln == NULL) {
        return NULL;
    }

    cln->handler = free_keys;
    cln->data = &source->set;

    source->issuer = conf->policy->expected.issuer;
    source->name = conf->keys;
    source->fetched = conf->fetched;

    if ((!source->fetched && read_key_file(cf, source) != NGX_OK)
        || add_zone(cf, source) != NGX_OK
        || ngx_mcp_array_add(&mcf->sources, &source) != NGX_OK)
    {
        return NULL;
    }

    return source;
}

void
ngx_mcp_source_update(ngx_mcp_source_t *source, ngx_log_t *log)
{
    ngx_str_t               text;
    ngx_uint_t              version;
    ngx_mcp_source_state_t *state = source->state;

    if (source->version == state->version) {
        return;
    }

    text.data = ngx_alloc(NGX_MCP_MAX_JWKS, log);
    if (text.data == NULL) {
        return;
    }

    ngx_shmtx_lock(&source->slab->mutex);

    version = state->version;
    text.len = state->len;
    ngx_memcpy(text.data, state->text, text.len);

    ngx_shmtx_unlock(&source->slab->mutex);

    if (ngx_mcp_jwks_read(&source->set, &text) == NGX_OK) {
        ngx_mcp_debug_log(log, "auth takes %ui keys from \"%V\"",
                          source->set.count, &source->name);
        source->version = version;
    }

    ngx_free(text.data);
}
