/*
 * Settings as tables. A row gives a field its parameter, its default and its
 * reader. Each failure is logged with its cause.
 */

#ifndef NGX_MCP_CONF_PARAMS_H
#define NGX_MCP_CONF_PARAMS_H

#include "core/core.h"

#define NGX_MCP_SECOND ((ngx_msec_t) 1000)
#define NGX_MCP_DAY (86400 * NGX_MCP_SECOND)

typedef struct ngx_mcp_param_s ngx_mcp_param_t;

/* Returns what the handler of a directive does. */
typedef char *ngx_mcp_read_t(ngx_conf_t *cf, const ngx_mcp_param_t *param,
                             ngx_str_t *value, void *field);

/* A directive's rows stand together. A table ends with a NULL directive. */
struct ngx_mcp_param_s {
    const char     *directive; /* whose parameter it is */
    const char     *name;    /* "key=", "word", or "" for the first argument */
    size_t          offset;  /* of its field */
    ngx_uint_t      preset;  /* the default */
    ngx_mcp_read_t *read;    /* NULL where nginx reads the directive */
    ngx_uint_t      min;     /* the least that is accepted */
    ngx_uint_t      max;     /* the most; what a choice's second word sets */
    const char     *text[2]; /* a range of times, or the words of a choice */
};

ngx_mcp_read_t ngx_mcp_read_word;
ngx_mcp_read_t ngx_mcp_read_text;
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

#endif
