/* The log level and the subscriptions that a recovered session gets back. */

#ifndef NGX_MCP_SESSION_RESTORE_H
#define NGX_MCP_SESSION_RESTORE_H

#include "http/request.h"

/* Takes the next request off a record's "restore"; NGX_DONE at the end. */
ngx_int_t ngx_mcp_restore_next(ngx_pool_t *pool, ngx_str_t *rest,
                               ngx_str_t *request);

#endif
