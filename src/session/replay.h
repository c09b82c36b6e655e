/*
 * The handshake that gives a session a new backend session. Every request that
 * needs one waits in a replay of its own; the one that gets the lock does the
 * work, and goes on even if its client leaves.
 */

#ifndef NGX_MCP_SESSION_REPLAY_H
#define NGX_MCP_SESSION_REPLAY_H

#include "http/request.h"

/* "failure" is 0 once the record has changed, whoever changed it. */
typedef void (*ngx_mcp_replayed_pt)(ngx_mcp_ctx_t    *ctx,
                                    ngx_mcp_outcome_e failure);

/*
 * Replaces ctx->record's generation, because of its attempt's failover.
 * "server" is the one to try first, or empty.
 */
void ngx_mcp_replay_session(ngx_mcp_ctx_t *ctx, const ngx_str_t *server,
                            ngx_mcp_replayed_pt handler);

/* Opens the shared session "key" on ctx->route.server; "old" may be NULL. */
void ngx_mcp_replay_shared(ngx_mcp_ctx_t *ctx, const ngx_mcp_hash_t *key,
                           const ngx_mcp_record_header_t *old,
                           const ngx_str_t *body, ngx_mcp_replayed_pt handler);

/* Gives turns to queued replays, if servers have come that could take them. */
void ngx_mcp_replay_tick(ngx_mcp_upstream_t *up);

#endif
