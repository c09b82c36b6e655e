/* The directives and variables, and the hooks that set them up. */

#ifndef NGX_MCP_CONF_DIRECTIVES_H
#define NGX_MCP_CONF_DIRECTIVES_H

#include "core/conf.h"

/* Logs why a directive is refused, and gives what its handler returns. */
#define ngx_mcp_conf_error(cf, ...)                                            \
    (ngx_conf_log_error(NGX_LOG_EMERG, cf, 0, __VA_ARGS__), NGX_CONF_ERROR)

/* params.c: settings as tables */

#define NGX_MCP_SECOND ((ngx_msec_t) 1000)
#define NGX_MCP_DAY (86400 * NGX_MCP_SECOND)

typedef struct ngx_mcp_param_s ngx_mcp_param_t;

/* Returns what the handler of a directive does, and logs why it fails. */
typedef char *ngx_mcp_read_t(ngx_conf_t *cf, const ngx_mcp_param_t *param,
                             ngx_str_t *value, void *field);

/*
 * A row gives a field its parameter, its default and its reader. A directive's
 * rows stand together. A table ends with a NULL directive.
 */
struct ngx_mcp_param_s {
    const char     *directive; /* whose parameter it is */
    const char     *name;    /* "key=", "word", or "" for the first argument */
    size_t          offset;  /* of its field */
    ngx_uint_t      preset;  /* the default */
    ngx_mcp_read_t *read;    /* NULL keeps a text, or sets a word's flag */
    ngx_uint_t      min;     /* the least that is accepted */
    ngx_uint_t      max;     /* the most; what a choice's second word sets */
    const char     *text[2]; /* a range of times, or the words of a choice */
};

ngx_mcp_read_t ngx_mcp_read_number;
ngx_mcp_read_t ngx_mcp_read_time;
ngx_mcp_read_t ngx_mcp_read_choice;

/* As a first argument, a number or a time may be "off", which is 0. */
#define NGX_MCP_NUMBER(least) .read = ngx_mcp_read_number, .min = (least)
#define NGX_MCP_TIME(least, most, range)                                       \
    .read = ngx_mcp_read_time, .min = (least), .max = (most), .text = {range}
#define NGX_MCP_TIMER NGX_MCP_TIME(1, NGX_MCP_DAY, "1ms to 1d")
#define NGX_MCP_CHOICE(no, yes, value)                                         \
    .read = ngx_mcp_read_choice, .max = (value), .text = {no, yes}

/*
 * Sets the fields of the parameters that are given, from a directive's first
 * row on. "other", if any, gets each argument that is unknown, empty or
 * repeated, with "conf" as its field.
 */
char *ngx_mcp_params_read(ngx_conf_t *cf, const ngx_mcp_param_t *rows,
                          void *conf, ngx_mcp_read_t *other);

/* These three take a table of numbers, times and flags. */

/* The handler of a directive whose "post" is such a table. */
char *ngx_mcp_set_params(ngx_conf_t *cf, ngx_command_t *cmd, void *conf);

void ngx_mcp_params_unset(const ngx_mcp_param_t *table, void *conf);
void ngx_mcp_params_merge(const ngx_mcp_param_t *table, void *conf, void *prev);

/* commands.c, and the hooks */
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
void ngx_mcp_warn_of_unused(ngx_conf_t *cf, ngx_mcp_main_conf_t *mmcf);

/* redis.c */
ngx_mcp_directive_t ngx_mcp_set_redis;

/* srv_conf.c */
extern ngx_mcp_param_t ngx_mcp_srv_params[];

ngx_mcp_directive_t ngx_mcp_set_lost_session;

void ngx_mcp_inherit_srv_conf(ngx_mcp_srv_conf_t *mscf,
                              ngx_mcp_srv_conf_t *prev);

/* secret.c */
ngx_mcp_directive_t ngx_mcp_set_secret_file;
ngx_mcp_read_t      ngx_mcp_read_password_file;

/* state_path.c */

/* Makes "state_path" a full path, or empty for "off". */
ngx_int_t ngx_mcp_finish_state_path(ngx_conf_t *cf, ngx_str_t *path);

/* loc_conf.c */
extern ngx_mcp_param_t ngx_mcp_loc_params[];

ngx_mcp_directive_t ngx_mcp_set_upstream;
ngx_mcp_directive_t ngx_mcp_set_remember_headers;
ngx_mcp_directive_t ngx_mcp_set_endpoint_rewrite;
ngx_mcp_directive_t ngx_mcp_set_handler; /* the one that is its "post" */
ngx_mcp_directive_t ngx_mcp_set_admin;
ngx_mcp_directive_t ngx_mcp_set_error;

/* tools.c */

ngx_mcp_directive_t ngx_mcp_set_tool_rule;

/* Once the location is bound. */
ngx_int_t ngx_mcp_merge_tool_rules(ngx_conf_t *cf, ngx_mcp_loc_conf_t *conf,
                                   ngx_mcp_loc_conf_t *prev);

/* health.c */

ngx_mcp_directive_t ngx_mcp_set_health_check;

/* Gives the upstream of a bound location that location's health check. */
ngx_int_t ngx_mcp_bind_health_check(ngx_conf_t *cf, ngx_mcp_loc_conf_t *conf);

/* pass_location.c */
ngx_int_t ngx_mcp_learn_passes(ngx_conf_t *cf);

/* Sets the "upstream" and "location" of the block that is being merged. */
ngx_int_t ngx_mcp_bind_location(ngx_conf_t *cf, ngx_mcp_loc_conf_t *conf,
                                ngx_mcp_loc_conf_t *prev);

/* variables.c */
ngx_int_t ngx_mcp_add_variables(ngx_conf_t *cf);

/* Notes nginx's own variables that hold what the module rewrites. */
ngx_int_t ngx_mcp_find_copies(ngx_conf_t *cf, ngx_mcp_main_conf_t *mcf);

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
