/* What a record keeps encrypted: a request's query, then some of its headers.
 */

#ifndef NGX_MCP_FORMAT_REMEMBERED_H
#define NGX_MCP_FORMAT_REMEMBERED_H

#include "core/core.h"

/* The name of the query's field. */
#define NGX_MCP_QUERY_FIELD "?"

/* "fields" is a key-value list. An empty one stays empty. */
ngx_int_t ngx_mcp_remembered_seal(ngx_pool_t              *pool,
                                  const ngx_mcp_keyring_t *ring,
                                  const ngx_str_t *fields, ngx_str_t *sealed);

/* NGX_DECLINED, and no fields, if no key opens them. */
ngx_int_t ngx_mcp_remembered_open(ngx_pool_t              *pool,
                                  const ngx_mcp_keyring_t *ring,
                                  const ngx_str_t *sealed, ngx_str_t *fields);

/* Leaves only the query in "sealed". NGX_DECLINED if it has no header. */
ngx_int_t ngx_mcp_remembered_shed(ngx_pool_t              *pool,
                                  const ngx_mcp_keyring_t *ring,
                                  ngx_str_t               *sealed);

#endif
