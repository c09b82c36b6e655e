/* The directives, and the hooks that create and merge their settings. */

#ifndef NGX_MCP_CONF_DIRECTIVES_H
#define NGX_MCP_CONF_DIRECTIVES_H

#include "core/conf.h"
#include "conf/params.h"

extern ngx_command_t ngx_mcp_commands[];

void *ngx_mcp_create_main_conf(ngx_conf_t *cf);
char *ngx_mcp_init_main_conf(ngx_conf_t *cf, void *conf);
void *ngx_mcp_create_srv_conf(ngx_conf_t *cf);
void *ngx_mcp_create_loc_conf(ngx_conf_t *cf);
char *ngx_mcp_merge_loc_conf(ngx_conf_t *cf, void *parent, void *child);

typedef char *ngx_mcp_directive_t(ngx_conf_t *cf, ngx_command_t *cmd,
                                  void *conf);

/* affinity.c */
ngx_mcp_directive_t ngx_mcp_set_affinity;

/* Once every location is known. */
void ngx_mcp_warn_of_unused(ngx_conf_t *cf);

/* redis.c */
ngx_mcp_directive_t ngx_mcp_set_redis;

/* srv_conf.c */
extern ngx_mcp_param_t ngx_mcp_srv_params[];

ngx_mcp_directive_t ngx_mcp_set_lost_session;

void ngx_mcp_inherit_srv_conf(ngx_mcp_srv_conf_t *mscf,
                              ngx_mcp_srv_conf_t *prev);

/* Whether no directive has set anything in it. */
ngx_flag_t ngx_mcp_srv_conf_untouched(ngx_mcp_srv_conf_t *conf);

/* secret.c */
ngx_mcp_directive_t ngx_mcp_set_secret_file;
ngx_mcp_read_t      ngx_mcp_read_password_file;

/* state_path.c */

/* Makes "state_path" a full path, or empty for "off". */
ngx_int_t ngx_mcp_finish_state_path(ngx_conf_t *cf);

/* loc_conf.c */
extern ngx_mcp_param_t ngx_mcp_loc_params[];

ngx_mcp_directive_t ngx_mcp_set_upstream;
ngx_mcp_directive_t ngx_mcp_set_remember_headers;
ngx_mcp_directive_t ngx_mcp_set_endpoint_rewrite;
ngx_mcp_directive_t ngx_mcp_set_metrics;
ngx_mcp_directive_t ngx_mcp_set_admin;
ngx_mcp_directive_t ngx_mcp_set_error;

/* health.c */

ngx_mcp_directive_t ngx_mcp_set_health_check;

/* Gives the upstream of a bound location that location's health check. */
ngx_int_t ngx_mcp_bind_health_check(ngx_conf_t *cf, ngx_mcp_loc_conf_t *conf);

/* pass_location.c */
ngx_int_t ngx_mcp_learn_passes(ngx_conf_t *cf, ngx_mcp_main_conf_t *mmcf);

/* Sets the "upstream" and "location" of the block that is being merged. */
ngx_int_t ngx_mcp_bind_location(ngx_conf_t *cf, ngx_mcp_loc_conf_t *conf,
                                ngx_mcp_loc_conf_t *prev);

/* A module that nginx may have been built without, or NULL. */
static ngx_inline ngx_module_t *
ngx_mcp_find_module(ngx_conf_t *cf, const char *name)
{
    ngx_module_t **module;

    for (module = cf->cycle->modules; *module; module++) {
        if (ngx_strcmp((*module)->name, name) == 0) {
            break;
        }
    }

    return *module;
}

#endif
