/*
 * Answers a call that is over client_max_body_size with an error that has its
 * id. nginx would refuse it unread, before any handler of the location.
 */

#ifndef NGX_MCP_PROXY_TOO_LARGE_H
#define NGX_MCP_PROXY_TOO_LARGE_H

#include "core/conf.h"

/* Has nginx enter the module's locations without their size limit. */
ngx_int_t ngx_mcp_too_large_init(ngx_conf_t *cf);

/* First in the rewrite phase, this puts that limit back, and applies it. */
ngx_int_t ngx_mcp_too_large_handler(ngx_http_request_t *r);

#endif
