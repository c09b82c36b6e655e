/* Where the module meets nginx: its directives, its settings and its hooks. */

#include "auth/private.h"

static char *
set_keys(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_str_t               *args = cf->args->elts;
    ngx_mcp_auth_loc_conf_t *alcf = conf;

    if (alcf->keys.data) {
        return "is duplicate; a block has one file or one request for keys";
    }

    alcf->keys = args[1];
    alcf->fetched = ngx_mcp_str_is(&cmd->name, "mcp_auth_key_request");

    if (alcf->fetched) {
        return ngx_mcp_str_begins(&alcf->keys, "/")
                   ? NGX_CONF_OK
                   : "takes the URI of a location, such as \"/jwks\"";
    }

    return ngx_conf_full_name(cf->cycle, &alcf->keys, 1) == NGX_OK
               ? NGX_CONF_OK
               : NGX_CONF_ERROR;
}

#define NGX_MCP_ANY_LEVEL                                                      \
    (NGX_HTTP_MAIN_CONF | NGX_HTTP_SRV_CONF | NGX_HTTP_LOC_CONF)

/* clang-format off */
static ngx_command_t commands[] = {

    { ngx_string("mcp_auth"),
      NGX_MCP_ANY_LEVEL|NGX_CONF_1MORE,
      ngx_mcp_set_auth,
      NGX_HTTP_LOC_CONF_OFFSET,
      0,
      NULL },

    { ngx_string("mcp_auth_key_file"),
      NGX_MCP_ANY_LEVEL|NGX_CONF_TAKE1,
      set_keys,
      NGX_HTTP_LOC_CONF_OFFSET,
      0,
      NULL },

    { ngx_string("mcp_auth_key_request"),
      NGX_MCP_ANY_LEVEL|NGX_CONF_TAKE1,
      set_keys,
      NGX_HTTP_LOC_CONF_OFFSET,
      0,
      NULL },

      ngx_null_command
};
/* clang-format on */

static ngx_int_t
init_list(ngx_conf_t *cf, ngx_array_t *list)
{
    return ngx_array_init(list, cf->pool, 1, sizeof(void *));
}

static void *
create_main_conf(ngx_conf_t *cf)
{
    ngx_mcp_auth_main_conf_t *mcf = ngx_palloc(cf->pool, sizeof(*mcf));

    return mcf && init_list(cf, &mcf->sources) == NGX_OK ? mcf : NULL;
}

static void *
create_srv_conf(ngx_conf_t *cf)
{
    ngx_mcp_auth_srv_conf_t *ascf = ngx_palloc(cf->pool, sizeof(*ascf));

    if (ascf == NULL || init_list(cf, &ascf->policies) != NGX_OK
        || init_list(cf, &ascf->sources) != NGX_OK
        || init_list(cf, &ascf->exact) != NGX_OK)
    {
        return NULL;
    }

    return ascf;
}

static void *
create_loc_conf(ngx_conf_t *cf)
{
    ngx_mcp_auth_loc_conf_t *conf = ngx_pcalloc(cf->pool, sizeof(*conf));

    if (conf) {
        conf->policy = NGX_CONF_UNSET_PTR;
    }

    return conf;
}

static char *
merge_loc_conf(ngx_conf_t *cf, void *parent, void *child)
{
    ngx_mcp_auth_loc_conf_t  *prev = parent, *conf = child;
    ngx_mcp_auth_srv_conf_t  *ascf;
    ngx_http_core_loc_conf_t *clcf;

    ascf = ngx_http_conf_get_module_srv_conf(cf, ngx_http_mcp_auth_module);
    clcf = ngx_http_conf_get_module_loc_conf(cf, ngx_http_core_module);

    ngx_conf_merge_ptr_value(conf->policy, prev->policy, NULL);

    if (conf->keys.data == NULL) {
        conf->keys = prev->keys;
        conf->fetched = prev->fetched;
    }

    if (clcf->exact_match && ngx_mcp_array_add(&ascf->exact, &clcf) != NGX_OK) {
        return NGX_CONF_ERROR;
    }

    if (conf->policy == NULL) {
        return NGX_CONF_OK;
    }

    if (conf->keys.data == NULL) {
        ngx_log_error(NGX_LOG_EMERG, cf->log, 0,
                      "\"mcp_auth\" needs \"mcp_auth_key_request\" or "
                      "\"mcp_auth_key_file\" in %s:%ui",
                      conf->policy->file, conf->policy->line);
        return NGX_CONF_ERROR;
    }

    conf->source = ngx_mcp_source_add(cf, conf);

    if (conf->source == NULL
        || ngx_mcp_array_add(&ascf->sources, &conf->source) != NGX_OK
        || (clcf->name.len && ngx_mcp_metadata_add(cf, conf->policy) != NGX_OK))
    {
        return NGX_CONF_ERROR;
    }

    return NGX_CONF_OK;
}

/* Only an exact match will do: any other location could supply keys unawares.
 */
static void
find_key_locations(ngx_http_conf_ctx_t *server)
{
    ngx_mcp_source_t         **source;
    ngx_http_core_loc_conf_t **clcf;
    ngx_mcp_auth_srv_conf_t   *ascf;

    ascf = server->srv_conf[ngx_http_mcp_auth_module.ctx_index];

    ngx_mcp_each_in(source, &ascf->sources) {
        ngx_mcp_each_in(clcf, &ascf->exact) {
            if ((*source)->location == NULL
                && ngx_mcp_str_equal(&(*clcf)->name, &(*source)->name))
            {
                (*source)->server = server;
                (*source)->location = *clcf;
            }
        }
    }
}

static ngx_int_t
add_handlers(ngx_http_core_main_conf_t *cmcf)
{
    static const struct {
        ngx_http_phases     phase;
        ngx_http_handler_pt handler;
    } hooks[] = {{NGX_HTTP_SERVER_REWRITE_PHASE, ngx_mcp_metadata_handler},
                 {NGX_HTTP_REWRITE_PHASE, ngx_mcp_auth_check_handler},
                 {NGX_HTTP_ACCESS_PHASE, ngx_mcp_auth_access_handler}};

    ngx_uint_t           i;
    ngx_array_t         *access = &cmcf->phases[NGX_HTTP_ACCESS_PHASE].handlers;
    ngx_http_handler_pt *handlers;

    for (i = 0; i < sizeof(hooks) / sizeof(hooks[0]); i++) {
        if (ngx_mcp_array_add(&cmcf->phases[hooks[i].phase].handlers,
                              &hooks[i].handler)
            != NGX_OK)
        {
            return NGX_ERROR;
        }
    }

    if (ngx_array_push(access) == NULL) {
        return NGX_ERROR;
    }

    /* a phase runs its handlers backwards */

    handlers = access->elts;
    ngx_memmove(handlers + 1, handlers, (access->nelts - 1) * access->size);
    handlers[0] = ngx_mcp_auth_last_access_handler;

    return NGX_OK;
}

static ngx_int_t
postconfigure(ngx_conf_t *cf)
{
    ngx_mcp_source_t         **source;
    ngx_mcp_auth_main_conf_t  *mcf;
    ngx_http_core_srv_conf_t **cscf;
    ngx_http_core_main_conf_t *cmcf;

    mcf = ngx_http_conf_get_module_main_conf(cf, ngx_http_mcp_auth_module);
    cmcf = ngx_http_conf_get_module_main_conf(cf, ngx_http_core_module);

    ngx_mcp_each_in(cscf, &cmcf->servers) {
        find_key_locations((*cscf)->ctx);
    }

    ngx_mcp_each_in(source, &mcf->sources) {
        if ((*source)->fetched && (*source)->location == NULL) {
            ngx_log_error(NGX_LOG_EMERG, cf->log, 0,
                          "\"mcp_auth_key_request\" needs \"location = %V\" in "
                          "a server that uses it",
                          &(*source)->name);
            return NGX_ERROR;
        }
    }

    return mcf->sources.nelts ? add_handlers(cmcf) : NGX_OK;
}

static ngx_int_t
init_worker(ngx_cycle_t *cycle)
{
    ngx_mcp_source_t        **source;
    ngx_mcp_auth_main_conf_t *mcf;

    mcf = ngx_http_cycle_get_module_main_conf(cycle, ngx_http_mcp_auth_module);

    if (mcf == NULL
        || (ngx_process != NGX_PROCESS_WORKER
            && ngx_process != NGX_PROCESS_SINGLE))
    {
        return NGX_OK;
    }

    ngx_mcp_each_in(source, &mcf->sources) {
        if ((*source)->fetched) {
            ngx_mcp_fetch_start(*source, cycle->log);
        }
    }

    return NGX_OK;
}

static ngx_flag_t
guards(ngx_conf_t *cf)
{
    ngx_mcp_auth_loc_conf_t *conf;

    conf = ngx_http_conf_get_module_loc_conf(cf, ngx_http_mcp_auth_module);

    return conf->policy != NULL;
}

static time_t
expiry(ngx_http_request_t *r)
{
    const ngx_mcp_token_t *token = ngx_mcp_token_of(r);

    return token ? token->expires : 0;
}

static ngx_mcp_auth_t module_ctx = {
    .http = {.preconfiguration = ngx_mcp_auth_add_variables,
             .postconfiguration = postconfigure,
             .create_main_conf = create_main_conf,
             .create_srv_conf = create_srv_conf,
             .create_loc_conf = create_loc_conf,
             .merge_loc_conf = merge_loc_conf},
    .guards = guards,
    .check = ngx_mcp_auth_check_early,
    .expiry = expiry,
    .metrics = ngx_mcp_auth_write_metrics};

ngx_module_t ngx_http_mcp_auth_module = {NGX_MODULE_V1,
                                         &module_ctx, /* module context */
                                         commands,    /* module directives */
                                         NGX_HTTP_MODULE, /* module type */
                                         NULL,            /* init master */
                                         NULL,            /* init module */
                                         init_worker,     /* init process */
                                         NULL,            /* init thread */
                                         NULL,            /* exit thread */
                                         NULL,            /* exit process */
                                         NULL,            /* exit master */
                                         NGX_MODULE_V1_PADDING};
