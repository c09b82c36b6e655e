/*
 * One session leaves its server: by going dormant or, on a lone edge, at its
 * next call. Its record has the reason DRAINED from the start, and its origin
 * names the server that it is to go to.
 */

#ifndef NGX_MCP_STORE_LEAVING_H
#define NGX_MCP_STORE_LEAVING_H

#include "store/store.h"

/* Bids a session in values.header.generation go to values.server. */
ngx_int_t ngx_mcp_edit_leave(ngx_mcp_update_t *update,
                             ngx_mcp_record_t *record);

/* Takes that back, unless the session has left. */
ngx_int_t ngx_mcp_edit_stay(ngx_mcp_update_t *update, ngx_mcp_record_t *record);

/* Drops the field of the origin. */
ngx_int_t ngx_mcp_leaving_forget(ngx_pool_t *pool, ngx_mcp_record_t *record);

/* Where it is to go, or an empty string. */
ngx_str_t ngx_mcp_leaving_for(const ngx_mcp_record_t *record);

/* Has it go dormant unless it has a call, or without "wanted" no longer. */
void ngx_mcp_leaving_release(ngx_mcp_upstream_t *up, const ngx_mcp_hash_t *key,
                             ngx_flag_t wanted);

#endif
