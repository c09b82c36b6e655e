/* All that the router and ngx_http_mcp_auth_module know of each other. */

#ifndef NGX_MCP_HTTP_AUTH_H
#define NGX_MCP_HTTP_AUTH_H

#include "core/core.h"

#include <ngx_http.h>

/* That module's context. Its settings are merged before the router's. */
typedef struct {
    ngx_http_module_t http; /* nginx's part */

    /* whether mcp_auth is on in the block that is being merged */
    ngx_flag_t (*guards)(ngx_conf_t *cf);

    /*
     * For a request that is about to fail in the rewrite phase: the status that
     * its token earns instead, or NGX_DECLINED. After NGX_DONE it waits for
     * keys, and then the phase's current handler runs again.
     */
    ngx_int_t (*check)(ngx_http_request_t *r);

    /* when the request's token expires, or 0 */
    time_t (*expiry)(ngx_http_request_t *r);

    /* appends to an array of bytes */
    ngx_int_t (*metrics)(ngx_http_request_t *r, ngx_array_t *text);
} ngx_mcp_auth_t;

/* Sets "owner", unless it is set or mcp_auth is off in this block. */
ngx_int_t ngx_mcp_auth_default_owner(ngx_conf_t                *cf,
                                     ngx_http_complex_value_t **owner);

ngx_int_t ngx_mcp_auth_check(ngx_http_request_t *r);
time_t    ngx_mcp_auth_expiry(ngx_http_request_t *r);
ngx_int_t ngx_mcp_auth_metrics(ngx_http_request_t *r, ngx_array_t *text);

/*
 * A main request with no client, in a server block; or NULL. It is the only
 * symbol that the other module takes, and so is named in the error if that one
 * is loaded first.
 */
__attribute__((visibility("default"))) ngx_http_request_t *
ngx_http_mcp_module_request(ngx_http_conf_ctx_t *server, ngx_log_t *log);

#endif
