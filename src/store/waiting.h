/* Counts an edge's queued requests, and keeps each session's in order. */

#ifndef NGX_MCP_STORE_WAITING_H
#define NGX_MCP_STORE_WAITING_H

#include "store/store.h"

/* Whether any request is queued on this edge. */
#define ngx_mcp_waiting_any(up) ((up)->zone->waiting != 0)

/* NGX_OK with "*lease", NGX_BUSY if the queue is full, or NGX_ERROR. */
ngx_int_t ngx_mcp_waiting_join(ngx_mcp_upstream_t   *up,
                               const ngx_mcp_hash_t *key,
                               ngx_mcp_lease_t     **lease);

/* Whether a session has a queued request ahead of a lease or, with NULL, any.
 */
ngx_flag_t ngx_mcp_waiting_ahead(ngx_mcp_upstream_t   *up,
                                 const ngx_mcp_hash_t *key,
                                 ngx_mcp_lease_t      *lease);

#endif
