/* Directives of the http, server and location contexts. */

#include "conf/directives.h"
#include "http/auth.h"

#include "protocol/protocol.h"

#define NGX_MCP_DEFAULT_HEARTBEAT (15 * NGX_MCP_SECOND)

#define NGX_MCP_HEADER_CHARS "abcdefghijklmnopqrstuvwxyz0123456789-_."

static ngx_str_t   authorization = ngx_string("authorization");
static ngx_array_t default_remember = {.elts = &authorization, .nelts = 1};

/* They describe one hop, one body or the session itself. */
static const char *const transient_headers[] = {
    "connection",       "content-length",
    "expect",           "host",
    "keep-alive",       "last-event-id",
    "mcp-session-id",   "proxy-authorization",
    "proxy-connection", "te",
    "trailer",          "transfer-encoding",
    "upgrade",          NULL};

#define LOC(field) .offset = offsetof(ngx_mcp_loc_conf_t, field)

ngx_mcp_param_t ngx_mcp_loc_params[] = {
    {"mcp_heartbeat", "", LOC(heartbeat), NGX_MCP_DEFAULT_HEARTBEAT,
     NGX_MCP_TIMER},
    {"mcp_heartbeat", "streams", LOC(streams_only), .preset = 0},
    {"mcp_require_session", "", LOC(require_session), .preset = 0},
    {"mcp_inspect", "", LOC(inspect), .preset = 0},
    {"mcp_keep_streams", "", LOC(keep_streams), .preset = NGX_MCP_KEEP_AUTO},
    {.directive = NULL}};

static const ngx_mcp_param_t admin_params[] = {
    {"mcp_admin", "write", LOC(admin_write)}, {.directive = NULL}};

void *
ngx_mcp_create_loc_conf(ngx_conf_t *cf)
{
    ngx_mcp_loc_conf_t *conf;

    conf = ngx_pcalloc(cf->pool, sizeof(ngx_mcp_loc_conf_t));
    if (conf == NULL) {
        return NULL;
    }

    conf->owner = NGX_CONF_UNSET_PTR;
    conf->key = NGX_CONF_UNSET_PTR;
    conf->remember = NGX_CONF_UNSET_PTR;
    ngx_mcp_params_unset(ngx_mcp_loc_params, conf);

    return conf;
}

char *
ngx_mcp_merge_loc_conf(ngx_conf_t *cf, void *parent, void *child)
{
    ngx_mcp_loc_conf_t       *prev = parent, *conf = child;
    ngx_http_core_loc_conf_t *clcf;

    clcf = ngx_http_conf_get_module_loc_conf(cf, ngx_http_core_module);

    if (conf->file == NULL) {
        conf->name = prev->name;
        conf->file = prev->file;
        conf->line = prev->line;
    }

    if (conf->endpoint_from.data == NULL) {
        conf->endpoint_from = prev->endpoint_from;
        conf->endpoint_to = prev->endpoint_to;
    }

    /* "if" and limit_except run the handler of the location around them */
    if (clcf->noname) {
        conf->error_message = prev->error_message;
        conf->admin_write = prev->admin_write;
        conf->lifted = prev->lifted;
    }

    ngx_conf_merge_ptr_value(conf->owner, prev->owner, NULL);
    ngx_conf_merge_ptr_value(conf->key, prev->key, NULL);
    ngx_conf_merge_ptr_value(conf->remember, prev->remember, &default_remember);
    ngx_mcp_params_merge(ngx_mcp_loc_params, conf, prev);

    if (conf->file && ngx_mcp_auth_default_owner(cf, &conf->owner) != NGX_OK) {
        return NGX_CONF_ERROR;
    }

    return ngx_mcp_bind_location(cf, conf, prev) == NGX_OK
                   && ngx_mcp_merge_tool_rules(cf, conf, prev) == NGX_OK
                   && ngx_mcp_bind_health_check(cf, conf) == NGX_OK
               ? NGX_CONF_OK
               : NGX_CONF_ERROR;
}

char *
ngx_mcp_set_upstream(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_str_t          *args = cf->args->elts;
    ngx_mcp_loc_conf_t *mlcf = conf;

    if (mlcf->file) {
        return "is duplicate";
    }

    if (args[1].len == 0) {
        return "needs the name of an upstream, or \"off\"";
    }

    if (ngx_strcasecmp(args[1].data, (u_char *) "off") != 0) {
        mlcf->name = args[1];
    }

    mlcf->file = cf->conf_file->file.name.data;
    mlcf->line = cf->conf_file->line;
    mlcf->in_location = cf->cmd_type == NGX_HTTP_LOC_CONF;

    return NGX_CONF_OK;
}

char *
ngx_mcp_set_remember_headers(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_str_t          *args = cf->args->elts;
    ngx_str_t          *earlier;
    ngx_uint_t          i, k;
    const char         *fault = NULL;
    ngx_mcp_loc_conf_t *mlcf = conf;

    if (mlcf->remember != NGX_CONF_UNSET_PTR) {
        return "is duplicate";
    }

    if (ngx_strcasecmp(args[1].data, (u_char *) "off") == 0) {
        mlcf->remember = NULL;

        return cf->args->nelts > 2 ? "takes no name after \"off\""
                                   : NGX_CONF_OK;
    }

    mlcf->remember = ngx_array_create(cf->pool, 2, sizeof(ngx_str_t));
    if (mlcf->remember == NULL) {
        return NGX_CONF_ERROR;
    }

    for (i = 1; i < cf->args->nelts; i++) {
        ngx_strlow(args[i].data, args[i].data, args[i].len);

        if (args[i].len == 0
            || strspn((char *) args[i].data, NGX_MCP_HEADER_CHARS)
                   != args[i].len)
        {
            fault = "is not a header name; separate names with spaces";
        }

        for (k = 0; fault == NULL && transient_headers[k]; k++) {
            if (ngx_strcmp(args[i].data, transient_headers[k]) == 0) {
                fault = "belongs to one connection or session; remove it";
            }
        }

        ngx_mcp_each_in(earlier, mlcf->remember) {
            if (ngx_mcp_str_equal(earlier, &args[i])) {
                fault = "is given twice";
            }
        }

        if (fault) {
            return ngx_mcp_conf_error(cf, "\"%V\" of \"%V\" %s", &args[i],
                                      &cmd->name, fault);
        }

        if (ngx_mcp_array_add(mlcf->remember, &args[i]) != NGX_OK) {
            return NGX_CONF_ERROR;
        }
    }

    return NGX_CONF_OK;
}

char *
ngx_mcp_set_endpoint_rewrite(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_str_t          *args = cf->args->elts;
    ngx_mcp_loc_conf_t *mlcf = conf;

    if (mlcf->endpoint_from.data) {
        return "is duplicate";
    }

    if (args[1].len == 0) {
        return "needs a prefix to replace, such as \"/\"";
    }

    if (strpbrk((char *) args[2].data, " \t\r\n?#$")) {
        return "needs a plain URL prefix as its replacement, with no space, "
               "query, fragment or variable";
    }

    mlcf->endpoint_from = args[1];
    mlcf->endpoint_to = args[2];

    return NGX_CONF_OK;
}

char *
ngx_mcp_set_handler(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_http_core_loc_conf_t *clcf;

    clcf = ngx_http_conf_get_module_loc_conf(cf, ngx_http_core_module);

    if (clcf->handler) {
        return "needs a location of its own, and this one has a handler";
    }

    clcf->handler = (ngx_http_handler_pt) cmd->post;

    return NGX_CONF_OK;
}

char *
ngx_mcp_set_admin(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_http_core_loc_conf_t *clcf;

    if (ngx_mcp_params_read(cf, admin_params, conf, NULL) != NGX_CONF_OK) {
        return NGX_CONF_ERROR;
    }

    /* as with proxy_pass, "location /admin/" also answers for "/admin" */

    clcf = ngx_http_conf_get_module_loc_conf(cf, ngx_http_core_module);
    clcf->auto_redirect =
        clcf->name.len && clcf->name.data[clcf->name.len - 1] == '/';

    return ngx_mcp_set_handler(cf, cmd, conf);
}

char *
ngx_mcp_set_error(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_str_t          *args = cf->args->elts;
    ngx_mcp_loc_conf_t *mlcf = conf;

    if (args[1].len == 0) {
        return "needs a message";
    }

    if (ngx_mcp_utf8_mend(args[1].data, args[1].len)) {
        return "needs a message in UTF-8";
    }

    mlcf->error_message = args[1];

    return ngx_mcp_set_handler(cf, cmd, conf);
}
