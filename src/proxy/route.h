/* From a session id, or from none, to a server. */

#ifndef NGX_MCP_PROXY_ROUTE_H
#define NGX_MCP_PROXY_ROUTE_H

#include "http/request.h"
#include "store/admission.h"

/* Returns why ctx->id is refused, or 0. */
ngx_mcp_outcome_e ngx_mcp_verify(ngx_mcp_ctx_t *ctx);

/* Rebuilds ctx->record from ctx->id; its server is "" if none is listed. */
ngx_int_t ngx_mcp_adopt(ngx_mcp_ctx_t *ctx);

/* Why a session that a batch, say, has opened must first be admitted, or 0. */
ngx_mcp_outcome_e ngx_mcp_check_unadmitted(ngx_mcp_ctx_t *ctx);

/* Seeks room for a new session, or for ctx->record's on another server. */
ngx_int_t ngx_mcp_route_admit(ngx_mcp_ctx_t *ctx, ngx_flag_t opens,
                              ngx_mcp_admitted_pt handler);

/*
 * Each of the following takes the request over: it ends in one of the
 * request's operations, "send", "wait" or "fail", or in a local response.
 */

/* Routes a request of any kind. */
void ngx_mcp_route(ngx_mcp_ctx_t *ctx);

/* Finds the session that ctx->id names. */
void ngx_mcp_route_session(ngx_mcp_ctx_t *ctx);

/* Acts on ctx->record. */
void ngx_mcp_route_record(ngx_mcp_ctx_t *ctx);

#endif
