/* What a record keeps of its client's requests, to send a DELETE like them. */

#ifndef NGX_MCP_SESSION_ORIGIN_H
#define NGX_MCP_SESSION_ORIGIN_H

#include "http/snapshot.h"

/* The request that opened a session, as far as its record keeps it. */
ngx_mcp_snapshot_t *
ngx_mcp_snapshot_from_record(ngx_pool_t *pool, ngx_mcp_upstream_t *up,
                             const ngx_mcp_record_t *record);

/* Makes record->origin. "version" is the one negotiated, and may be empty. */
ngx_int_t ngx_mcp_origin_build(ngx_mcp_ctx_t *ctx, const ngx_str_t *version,
                               ngx_mcp_record_t *record);

/* For an initialize in a session of HTTP+SSE, which its GET has opened. */
void ngx_mcp_origin_name_client(ngx_mcp_ctx_t *ctx);

/*
 * Whether the backend's 2xx shows that the sender may use the session: the
 * request has the host and path that opened it and, with "same_query", the
 * query. Another URL, such as a health check's, may answer anyone.
 */
ngx_flag_t ngx_mcp_origin_matches(ngx_mcp_ctx_t *ctx, ngx_flag_t same_query);

/* The request's remembered headers and query, as fields, and their hash. */
ngx_int_t ngx_mcp_remembered_read(ngx_mcp_ctx_t *ctx, ngx_str_t *fields,
                                  ngx_mcp_hash_t *hash);

/* The headers for a record's DELETE, as fields; NGX_DECLINED if no key opens
 * them. */
ngx_int_t ngx_mcp_remembered_headers(ngx_pool_t *pool, ngx_mcp_upstream_t *up,
                                     const ngx_mcp_record_t *record,
                                     ngx_str_t              *headers);

#endif
