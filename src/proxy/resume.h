/*
 * A client resumes a call with a GET that has nothing but the last event id. So
 * the module puts a tag before the ids of a call's events. The tag says which
 * backend session has the call, and which JSON-RPC id an error must have. After
 * a recovery a listener's ids get one too, since two sessions may use the same.
 */

#ifndef NGX_MCP_PROXY_RESUME_H
#define NGX_MCP_PROXY_RESUME_H

#include "http/request.h"

/* Begins each event id of the module's own. A letter follows. */
#define NGX_MCP_EVENT_PREFIX "ngx-mcp-"

/* Whether ctx->response.tag is a call's. */
#define ngx_mcp_resume_is_call(ctx)                                            \
    ((ctx)->response.tag.len                                                   \
     && (ctx)->response.tag.data[sizeof(NGX_MCP_EVENT_PREFIX) - 1] == 'c')

/* Writes an event, with the tag on its id. */
ngx_int_t ngx_mcp_resume_write(ngx_mcp_ctx_t             *ctx,
                               const ngx_mcp_sse_event_t *event);

/* Moves the tag, if there is one, from a Last-Event-ID to ctx->response.tag. */
void ngx_mcp_resume_read(ngx_mcp_ctx_t *ctx, ngx_str_t *id);

/* Whether ctx->record has left the backend session that the tag names. */
ngx_flag_t ngx_mcp_resume_is_lost(ngx_mcp_ctx_t *ctx);

/* The JSON-RPC error for the call that the tag names. */
ngx_int_t ngx_mcp_resume_error(ngx_mcp_ctx_t *ctx, ngx_mcp_outcome_e outcome,
                               ngx_str_t *body);

#endif
