/* Decides in which locations the module acts, and registers them. */

#include "conf/directives.h"
#include "http/internals.h"

/* The modules whose location settings begin with ngx_http_upstream_conf_t. */
static struct {
    const char         *module;    /* its name in nginx */
    ngx_str_t           directive; /* installs its handler */
    ngx_http_handler_pt handler;   /* that one; NULL without the module */
    ngx_uint_t          index;     /* where its settings are in loc_conf */
} passes[] = {
    {"ngx_http_proxy_module", ngx_string("proxy_pass"), NULL, 0},
    {"ngx_http_fastcgi_module", ngx_string("fastcgi_pass"), NULL, 0},
    {"ngx_http_uwsgi_module", ngx_string("uwsgi_pass"), NULL, 0},
    {.module = NULL},
};

ngx_int_t
ngx_mcp_learn_passes(ngx_conf_t *cf)
{
    ngx_uint_t    i;
    ngx_module_t *module;
    ngx_str_t     words[] = {ngx_null_string, ngx_string("$uri")};

    for (i = 0; passes[i].module; i++) {
        module = ngx_mcp_find_module(cf, passes[i].module);

        if (module == NULL) {
            continue;
        }

        words[0] = passes[i].directive;
        passes[i].index = module->ctx_index;
        passes[i].handler = ngx_mcp_try_directive(cf, module, words, 2).handler;

        if (passes[i].handler == NULL) {
            return NGX_ERROR;
        }
    }

    return NGX_OK;
}

/* The settings of a location's pass directive, or NULL if it has none. */
static ngx_http_upstream_conf_t *
pass_conf(void **loc_conf)
{
    ngx_uint_t                i;
    ngx_http_core_loc_conf_t *clcf = loc_conf[ngx_http_core_module.ctx_index];

    for (i = 0; clcf->handler && passes[i].module; i++) {
        if (passes[i].handler == clcf->handler) {
            return loc_conf[passes[i].index];
        }
    }

    return NULL;
}

static ngx_flag_t
inner_block_passes(ngx_queue_t *blocks)
{
    ngx_http_core_loc_conf_t  *inner;
    ngx_http_location_queue_t *lq;

    if (blocks == NULL) {
        return 0;
    }

    ngx_mcp_each_of(lq, blocks, queue) {
        inner = lq->exact ? lq->exact : lq->inclusive;

        if (pass_conf(inner->loc_conf)) {
            return 1;
        }
    }

    return 0;
}

static ngx_mcp_upstream_t *
named_upstream(ngx_conf_t *cf, ngx_mcp_loc_conf_t *conf)
{
    const char         *fault = "is not defined; name an \"upstream\" block";
    ngx_mcp_srv_conf_t *mscf;
    ngx_http_upstream_srv_conf_t **uscfp;
    ngx_http_upstream_main_conf_t *umcf;

    umcf = ngx_http_conf_get_module_main_conf(cf, ngx_http_upstream_module);

    ngx_mcp_each_in(uscfp, &umcf->upstreams) {
        if ((*uscfp)->srv_conf == NULL
            || !ngx_mcp_str_same(&(*uscfp)->host, &conf->name))
        {
            continue;
        }

        mscf = ngx_http_conf_upstream_srv_conf((*uscfp), ngx_http_mcp_module);
        if (mscf->upstream) {
            return mscf->upstream;
        }

        fault = "does not route sessions; add \"mcp_affinity\" to it";
    }

    ngx_log_error(NGX_LOG_EMERG, cf->log, 0,
                  "upstream \"%V\" of \"mcp\" %s in %s:%ui", &conf->name, fault,
                  conf->file, conf->line);
    return NULL;
}

/* Equal names, and the rare equal checksums, take the next ordinal. */
static uint32_t
location_id(ngx_array_t *locations, ngx_str_t *server, ngx_str_t *name)
{
    u_char               text[NGX_INT_T_LEN + 1], *last;
    uint32_t             id;
    ngx_uint_t           i, ordinal = 0;
    ngx_mcp_location_t **location = locations->elts;

    do {
        last = ngx_sprintf(text, " %ui", ordinal++);

        ngx_crc32_init(id);
        ngx_crc32_update(&id, server->data, server->len);
        ngx_crc32_update(&id, (u_char *) " ", 1);
        ngx_crc32_update(&id, name->data, name->len);
        ngx_crc32_update(&id, text, last - text);
        ngx_crc32_final(id);

        for (i = 0; i < locations->nelts && location[i]->id != id; i++) {
            /* void */
        }
    } while (i < locations->nelts);

    return id;
}

/*
 * The location's settings without error_page, since r->error_page alone would
 * not stop proxy_intercept_errors. nginx reads them even after it has freed a
 * request, so they must not be made in a request's pool.
 */
static void **
without_redirects(ngx_conf_t *cf, ngx_flag_t keep_post_action)
{
    void                    **confs;
    ngx_http_conf_ctx_t      *ctx = cf->ctx;
    ngx_http_core_loc_conf_t *clcf, *copy;

    clcf = ngx_http_conf_get_module_loc_conf(cf, ngx_http_core_module);

    if (clcf->error_pages == NULL
        && (keep_post_action || clcf->post_action.data == NULL))
    {
        return ctx->loc_conf;
    }

    confs = ngx_mcp_copy_loc_conf(cf, ctx->loc_conf, &copy);
    if (confs == NULL) {
        return NULL;
    }
    copy->error_pages = NULL;

    if (!keep_post_action) {
        ngx_str_null(&copy->post_action);
    }

    return confs;
}

static ngx_flag_t
leads_to_mcp_error(ngx_conf_t *cf, ngx_http_err_page_t *page)
{
    ngx_mcp_loc_conf_t        *target;
    ngx_http_core_srv_conf_t  *cscf;
    ngx_http_core_loc_conf_t  *server, *clcf;
    ngx_http_location_queue_t *lq;

    cscf = ngx_http_conf_get_module_srv_conf(cf, ngx_http_core_module);
    server = cscf->ctx->loc_conf[ngx_http_core_module.ctx_index];

    ngx_mcp_each_of(lq, server->locations, queue) {
        clcf = lq->exact ? lq->exact : lq->inclusive;
        target = clcf->loc_conf[ngx_http_mcp_module.ctx_index];

        if (target->error_message.len
            && ngx_mcp_str_equal(&clcf->name, &page->value.value))
        {
            return 1;
        }
    }

    return 0;
}

/*
 * Finds an error_page that is meant to serve a request in a failed server's
 * place. One that only words the error loses nothing: the module does that.
 */
static void
warn_of_spare(ngx_conf_t *cf, ngx_mcp_loc_conf_t *conf,
              ngx_http_core_loc_conf_t *clcf, ngx_http_upstream_conf_t *pass)
{
    ngx_uint_t           i;
    ngx_http_err_page_t *page;

    for (i = 0; clcf->error_pages && i < clcf->error_pages->nelts; i++) {
        page = (ngx_http_err_page_t *) clcf->error_pages->elts + i;

        if (page->status != NGX_HTTP_BAD_GATEWAY
            && page->status != NGX_HTTP_GATEWAY_TIME_OUT
            && !(pass->intercept_errors
                 && (page->status >= NGX_HTTP_INTERNAL_SERVER_ERROR
                     || page->status == NGX_HTTP_NOT_FOUND)))
        {
            continue;
        }

        if ((page->overwrite == -1 && page->value.value.len
             && page->value.value.data[0] == '/')
            || leads_to_mcp_error(cf, page))
        {
            continue;
        }

        ngx_log_error(NGX_LOG_WARN, cf->log, 0,
                      "\"error_page %i %V\" does not apply to sessions in "
                      "location \"%V\"; list a spare server with \"backup\" "
                      "in upstream \"%V\" in %s:%ui",
                      page->status, &page->value.value, &clcf->name,
                      &conf->name, conf->file, conf->line);
        return;
    }
}

static ngx_int_t
act_in(ngx_conf_t *cf, ngx_mcp_loc_conf_t *conf, ngx_mcp_upstream_t *up,
       ngx_mcp_location_t *location)
{
    conf->upstream = up;
    conf->location = location;
    conf->without_error_page = without_redirects(cf, 1);

    up->owned |= conf->owner != NULL;
    up->keyed |= conf->key != NULL;

    return conf->without_error_page ? NGX_OK : NGX_ERROR;
}

static ngx_int_t
location_add(ngx_conf_t *cf, ngx_mcp_loc_conf_t *conf, ngx_mcp_upstream_t *up)
{
    ngx_mcp_location_t       *location;
    ngx_mcp_main_conf_t      *mmcf;
    ngx_http_core_loc_conf_t *clcf;
    ngx_http_core_srv_conf_t *cscf;

    clcf = ngx_http_conf_get_module_loc_conf(cf, ngx_http_core_module);
    cscf = ngx_http_conf_get_module_srv_conf(cf, ngx_http_core_module);

    location = ngx_pcalloc(cf->pool, sizeof(ngx_mcp_location_t));
    if (location == NULL) {
        return NGX_ERROR;
    }

    location->id = location_id(&up->locations, &cscf->server_name, &clcf->name);
    location->name = clcf->name;
    location->has_path =
        !clcf->regex && clcf->name.len && clcf->name.data[0] == '/';
    location->conf = *(ngx_http_conf_ctx_t *) cf->ctx;
    location->conf.loc_conf = without_redirects(cf, 0);
    location->handler = clcf->handler;

    if (location->conf.loc_conf == NULL
        || ngx_mcp_array_add(&up->locations, &location) != NGX_OK)
    {
        return NGX_ERROR;
    }

    if (!clcf->noname && !clcf->named) {
        mmcf = ngx_http_conf_get_module_main_conf(cf, ngx_http_mcp_module);

        if (ngx_mcp_array_add(&mmcf->entrances, &clcf) != NGX_OK) {
            return NGX_ERROR;
        }

        conf->lifted = 1;
    }

    return act_in(cf, conf, up, location);
}

/* nginx copies the enclosing location's pass into a limit_except block. */
static ngx_flag_t
uses_outer_pass(ngx_http_core_loc_conf_t *clcf, ngx_mcp_location_t *outer)
{
    if (!clcf->noname || outer == NULL) {
        return 0;
    }

    if (clcf->lmt_excpt && clcf->handler == outer->handler) {
        return pass_conf(clcf->loc_conf)->upstream
               == pass_conf(outer->conf.loc_conf)->upstream;
    }

    return clcf->handler == NULL;
}

ngx_int_t
ngx_mcp_bind_location(ngx_conf_t *cf, ngx_mcp_loc_conf_t *conf,
                      ngx_mcp_loc_conf_t *prev)
{
    ngx_mcp_upstream_t       *up;
    ngx_http_conf_ctx_t      *ctx = cf->ctx;
    ngx_http_core_loc_conf_t *clcf;
    ngx_http_upstream_conf_t *pass;

    if (conf->name.len == 0) {
        return NGX_OK;
    }

    up = named_upstream(cf, conf);
    if (up == NULL) {
        return NGX_ERROR;
    }

    clcf = ngx_http_conf_get_module_loc_conf(cf, ngx_http_core_module);

    if (uses_outer_pass(clcf, prev->location)) {
        return act_in(cf, conf, prev->upstream, prev->location);
    }

    pass = pass_conf(ctx->loc_conf);

    /* a pass with variables has no upstream until a request comes */
    if (pass && (pass->upstream == NULL || pass->upstream == up->uscf)) {
#if (NGX_HTTP_CACHE)

        if ((conf->tools || prev->tools) && pass->cache
            && (pass->cache_methods & NGX_HTTP_POST))
        {
            ngx_log_error(NGX_LOG_EMERG, cf->log, 0,
                          "location \"%V\" has rules on tools, which a cached "
                          "list would escape; remove POST from its cache's "
                          "methods in %s:%ui",
                          &clcf->name, conf->file, conf->line);
            return NGX_ERROR;
        }

#endif

        warn_of_spare(cf, conf, clcf, pass);
        return location_add(cf, conf, up);
    }

    /* a location that does not pass to the upstream may only inherit "mcp" */

    if (!conf->in_location || (!pass && inner_block_passes(clcf->locations))) {
        return NGX_OK;
    }

    if (pass) {
        ngx_log_error(NGX_LOG_EMERG, cf->log, 0,
                      "location \"%V\" has \"mcp %V\" but passes to \"%V\"; "
                      "name the same upstream in both in %s:%ui",
                      &clcf->name, &conf->name, &pass->upstream->host,
                      conf->file, conf->line);
        return NGX_ERROR;
    }

    ngx_log_error(
        NGX_LOG_EMERG, cf->log, 0,
        "location \"%V\" has \"mcp %V\" but does not pass to it; add "
        "\"proxy_pass\", \"fastcgi_pass\" or \"uwsgi_pass\" in %s:%ui",
        &clcf->name, &conf->name, conf->file, conf->line);
    return NGX_ERROR;
}
