/* MCP's revisions, and how a server says that it does not serve one. */

#ifndef NGX_MCP_PROTOCOL_REVISION_H
#define NGX_MCP_PROTOCOL_REVISION_H

#include "protocol/protocol.h"

/* A revision is its date as a number. A request that names none has this. */
#define NGX_MCP_REVISION_DEFAULT 20250326

/* The first one without sessions. */
#define NGX_MCP_REVISION_SESSIONLESS 20260728

/* Added for an initialize, which a server may take though it takes no call. */
#define NGX_MCP_REVISION_INITIALIZE 0x40000000

#define ngx_mcp_revision_date(revision)                                        \
    ((revision) & ~NGX_MCP_REVISION_INITIALIZE)

/* 0 unless the text is such as "2026-07-28". */
uint32_t ngx_mcp_revision_parse(const ngx_str_t *text);

/* The one that this initialize asks for, or 0. */
uint32_t ngx_mcp_revision_of_initialize(const ngx_str_t *body);

/* Whether a request's "_meta" is as one of this revision must have it. */
ngx_flag_t ngx_mcp_revision_fits(uint32_t revision, const ngx_str_t *body);

#define ngx_mcp_revision_may_be_refused(status)                                \
    ((status) == 400 || (status) == 404 || (status) == 422)

/*
 * Whether a response, or its head, refuses a request that has no session for
 * its revision. Nothing has then run.
 */
ngx_flag_t ngx_mcp_revision_is_refused(uint32_t revision, ngx_uint_t status,
                                       const ngx_str_t *body);

/* Whether an error says that its server has no revision with sessions. */
ngx_flag_t ngx_mcp_revision_ends_sessions(const ngx_str_t *body);

#endif
