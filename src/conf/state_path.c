/* The "mcp_state_path" directive, and its default. */

#include "conf/directives.h"

/*
 * nginx gives its own default to the servers, and not to the http block. It may
 * differ from that of the nginx that the module was built with.
 */
static ngx_str_t
body_temp_path(ngx_conf_t *cf)
{
    ngx_str_t                  built = ngx_string(NGX_HTTP_CLIENT_TEMP_PATH);
    ngx_uint_t                 i;
    ngx_http_core_loc_conf_t  *clcf;
    ngx_http_core_srv_conf_t **servers;
    ngx_http_core_main_conf_t *cmcf;

    clcf = ngx_http_conf_get_module_loc_conf(cf, ngx_http_core_module);
    cmcf = ngx_http_conf_get_module_main_conf(cf, ngx_http_core_module);

    if (clcf->client_body_temp_path) {
        return clcf->client_body_temp_path->name;
    }

    for (i = 0, servers = cmcf->servers.elts; i < cmcf->servers.nelts; i++) {
        clcf = servers[i]->ctx->loc_conf[ngx_http_core_module.ctx_index];

        if (clcf->client_body_temp_path->conf_file == NULL) {
            return clcf->client_body_temp_path->name;
        }
    }

    return built;
}

ngx_int_t
ngx_mcp_finish_state_path(ngx_conf_t *cf)
{
    ngx_str_t            beside, *path;
    ngx_mcp_main_conf_t *mmcf;

    mmcf = ngx_http_conf_get_module_main_conf(cf, ngx_http_mcp_module);
    path = &mmcf->state_path;

    if (path->data == NULL) {
        beside = body_temp_path(cf);

        while (beside.len && beside.data[beside.len - 1] == '/') {
            beside.len--;
        }

        while (beside.len && beside.data[beside.len - 1] != '/') {
            beside.len--;
        }

        path->data = ngx_pnalloc(cf->pool, beside.len + sizeof("mcp"));
        if (path->data == NULL) {
            return NGX_ERROR;
        }

        path->len =
            ngx_sprintf(path->data, "%Vmcp%Z", &beside) - path->data - 1;

    } else if (path->len == 0) {
        ngx_log_error(NGX_LOG_EMERG, cf->log, 0,
                      "\"mcp_state_path\" takes a directory or \"off\"");
        return NGX_ERROR;

    } else if (ngx_strcasecmp(path->data, (u_char *) "off") == 0) {
        path->len = 0;
        return NGX_OK;
    }

    /* with a final slash, a symbolic link would be followed */

    while (path->len > 1 && path->data[path->len - 1] == '/') {
        path->data[--path->len] = '\0';
    }

    return ngx_conf_full_name(cf->cycle, path, 0);
}
