/* The "mcp_health_check" directive. */

#include "conf/directives.h"

#define HEALTH(field) offsetof(ngx_mcp_health_conf_t, field)

#define PERIOD NGX_MCP_TIME(100, NGX_MCP_DAY, "100ms to 1d")

static char *
read_uri(ngx_conf_t *cf, const ngx_mcp_param_t *param, ngx_str_t *value,
         void *field)
{
    if (*value->data != '/' || strpbrk((char *) value->data, " \t\r\n#$")) {
        return "needs a \"uri=\" that begins with \"/\", and has no space, "
               "fragment or variable";
    }

    *(ngx_str_t *) field = *value;

    return NGX_CONF_OK;
}

static char *
read_off(ngx_conf_t *cf, const ngx_mcp_param_t *param, ngx_str_t *value,
         void *field)
{
    *(ngx_msec_t *) field = 0;

    return cf->args->nelts > 2 ? "takes no parameter beside \"off\""
                               : NGX_CONF_OK;
}

static const ngx_mcp_param_t params[] = {
    {"mcp_health_check", "interval=", HEALTH(interval), PERIOD},
    {"mcp_health_check", "timeout=", HEALTH(timeout), PERIOD},
    {"mcp_health_check", "fails=", HEALTH(fails), NGX_MCP_NUMBER(1)},
    {"mcp_health_check", "passes=", HEALTH(passes), NGX_MCP_NUMBER(1)},
    {"mcp_health_check", "uri=", HEALTH(uri), .read = read_uri},
    {"mcp_health_check", "off", HEALTH(interval), .read = read_off},
    {.directive = NULL}};

char *
ngx_mcp_set_health_check(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_mcp_loc_conf_t *mlcf = conf;

    if (mlcf->health) {
        return "is duplicate";
    }

    mlcf->health = ngx_palloc(cf->pool, sizeof(ngx_mcp_health_conf_t));
    if (mlcf->health == NULL) {
        return NGX_CONF_ERROR;
    }

    *mlcf->health =
        (ngx_mcp_health_conf_t){.interval = 5 * NGX_MCP_SECOND,
                                .timeout = 2 * NGX_MCP_SECOND,
                                .fails = 3,
                                .passes = 1,
                                .file = cf->conf_file->file.name.data,
                                .line = cf->conf_file->line};

    return ngx_mcp_params_read(cf, params, mlcf->health, NULL);
}

ngx_int_t
ngx_mcp_bind_health_check(ngx_conf_t *cf, ngx_mcp_loc_conf_t *conf)
{
    const char            *fault = NULL;
    ngx_str_t              host;
    ngx_mcp_upstream_t    *up = conf->upstream;
    ngx_mcp_health_conf_t *own = conf->health, *first = up ? up->health : NULL;
    ngx_http_core_loc_conf_t *clcf;
    ngx_http_core_srv_conf_t *cscf;

    if (own == NULL || own->interval == 0) {
        return NGX_OK;
    }

    clcf = ngx_http_conf_get_module_loc_conf(cf, ngx_http_core_module);
    cscf = ngx_http_conf_get_module_srv_conf(cf, ngx_http_core_module);
    host = cscf->server_name;

    if (up == NULL) {
        fault = "needs \"mcp\" and a pass to its upstream there";

    } else if (first == NULL) {
        up->health = own;
        own->location = conf->location;

        if (host.len && !ngx_strchr("_~*.", host.data[0])
            && host.data[host.len - 1] != '*')
        {
            own->host = host;
        }

    } else if (first->interval != own->interval
               || first->timeout != own->timeout || first->fails != own->fails
               || first->passes != own->passes
               || !ngx_mcp_str_equal(&first->uri, &own->uri))
    {
        fault = "differs from an earlier one for the same upstream; keep one";
    }

    if (fault) {
        ngx_log_error(NGX_LOG_EMERG, cf->log, 0,
                      "\"mcp_health_check\" in location \"%V\" %s in %s:%ui",
                      &clcf->name, fault, own->file, own->line);
    }

    return fault ? NGX_ERROR : NGX_OK;
}
