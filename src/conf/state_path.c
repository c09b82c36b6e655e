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
    ngx_http_core_loc_conf_t  *clcf;
    ngx_http_core_srv_conf_t **server;
    ngx_http_core_main_conf_t *cmcf;

    clcf = ngx_http_conf_get_module_loc_conf(cf, ngx_http_core_module);
    cmcf = ngx_http_conf_get_module_main_conf(cf, ngx_http_core_module);

    if (clcf->client_body_temp_path) {
        return clcf->client_body_temp_path->name;
    }

    ngx_mcp_each_in(server, &cmcf->servers) {
        clcf = (*server)->ctx->loc_conf[ngx_http_core_module.ctx_index];

        if (clcf->client_body_temp_path->conf_file == NULL) {
            return clcf->client_body_temp_path->name;
        }
    }

    return built;
}

ngx_int_t
ngx_mcp_finish_state_path(ngx_conf_t *cf, ngx_str_t *path)
{
    ngx_str_t beside;

    if (path->data == NULL) {
        beside = body_temp_path(cf);

        while (beside.len && beside.data[beside.len - 1] == '/') {
            beside.len--;
        }

        while (beside.len && beside.data[beside.len - 1] != '/') {
            beside.len--;
        }

        if (ngx_mcp_str_print(cf->pool, path, "%Vmcp", &beside) != NGX_OK) {
            return NGX_ERROR;
        }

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
