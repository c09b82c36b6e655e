/* The directory of mcp_state_path, which only the master opens. */

#ifndef NGX_MCP_STORE_DIRECTORY_H
#define NGX_MCP_STORE_DIRECTORY_H

#include "core/conf.h"

/* Has room for any file's name, with a namespace of 128 characters. */
#define NGX_MCP_FILE_NAME 200

typedef struct {
    ngx_str_t  path; /* ends in a zero byte */
    ngx_log_t *log;  /* the cycle's */
    ngx_fd_t   fd;   /* open only while a configuration is being applied */
    ngx_fd_t   lock; /* keeps other instances from this one's names */
    u_char     instance[32]; /* begins the name of each file */
    ngx_flag_t needed;       /* some upstream has no Redis */
    ngx_flag_t warned;       /* it has been said to be of no use */
} ngx_mcp_directory_t;

/*
 * Opens it, and finds this instance's names. "old" is that of the configuration
 * before, or NULL. Without "create", a missing directory is no fault.
 */
ngx_int_t ngx_mcp_directory_open(ngx_mcp_directory_t *dir, ngx_cycle_t *cycle,
                                 ngx_mcp_directory_t *old, ngx_flag_t create);

/* Opens a regular file for reading and writing. */
ngx_fd_t ngx_mcp_directory_file(ngx_mcp_directory_t *dir, const u_char *name,
                                int flags);

/* Says, once, that sessions will not be kept. */
void ngx_mcp_directory_warn(ngx_mcp_directory_t *dir, ngx_err_t err,
                            const char *why);

void ngx_mcp_directory_set_aside(ngx_mcp_directory_t *dir, const u_char *name);

/* Stores the zone's secret or, with "take", replaces it by the stored one. */
void ngx_mcp_directory_secret(ngx_mcp_directory_t *dir, ngx_mcp_upstream_t *up,
                              ngx_flag_t take);

/* Closes "*fd", if it is open. */
void ngx_mcp_file_close(ngx_fd_t *fd);

/* Whether "fd" is open, and its file has not been deleted. */
ngx_flag_t ngx_mcp_file_exists(ngx_fd_t fd);

#endif
