/* A session's life: how it is created, renewed, replayed, ended and reaped. */

#ifndef NGX_MCP_SESSION_SESSION_H
#define NGX_MCP_SESSION_SESSION_H

#include "http/detached.h"

/* Who the request counts as in a limit: its owner, or else its address. */
void ngx_mcp_client_hash(ngx_mcp_ctx_t *ctx, ngx_mcp_hash_t *client);

/* Starts a live record of the request's client, with no strings. */
void ngx_mcp_session_describe(ngx_mcp_ctx_t *ctx, ngx_mcp_record_t *record);

/* The NGX_MCP_LIST_* bits that a response to initialize advertises. */
u_char ngx_mcp_initialize_lists(const ngx_str_t *response);

/* The version that it names; empty unless that can stand in a header. */
ngx_str_t ngx_mcp_initialize_version(ngx_pool_t      *pool,
                                     const ngx_str_t *response);

/*
 * Opens a session on ctx->route.server and sets ctx->id; returns 0, or why it
 * could not. "response" answers the initialize, or is NULL. Only a client of
 * a shared session has a "shared_generation".
 */
ngx_mcp_outcome_e ngx_mcp_session_create(ngx_mcp_ctx_t   *ctx,
                                         const ngx_str_t *backend_id,
                                         const ngx_str_t *response,
                                         uint32_t         shared_generation);

/* Has a backend id on ctx->route.server deleted, and empties it. */
void ngx_mcp_session_discard(ngx_mcp_ctx_t *ctx, ngx_str_t *backend_id);

/*
 * Makes an id that the server has sent with a later response the session's own,
 * unless another has come first. "last" then has this one deleted.
 */
ngx_int_t ngx_mcp_session_rename(ngx_mcp_ctx_t   *ctx,
                                 const ngx_str_t *backend_id, ngx_flag_t last);

/* The call is over: its response's id is deleted, unless it is in use. */
void ngx_mcp_session_settle_issued(ngx_mcp_ctx_t *ctx);

/* The backend has answered a request of the session with 2xx. */
void ngx_mcp_session_accepted(ngx_mcp_ctx_t *ctx);

/* The backend's 404, which does not mean a lost session, is being passed on. */
void ngx_mcp_session_foreign_404(ngx_mcp_ctx_t *ctx);

/* Whether the request may end, wake or move its session. */
ngx_flag_t ngx_mcp_session_trusted(ngx_mcp_ctx_t *ctx);

/* Fails a request that is not trusted, and logs why. */
void ngx_mcp_session_deny(ngx_mcp_ctx_t *ctx);

/* With "abandon", the backend is sent a DELETE. */
void ngx_mcp_session_end(ngx_mcp_ctx_t *ctx, ngx_mcp_reason_e reason,
                         ngx_flag_t abandon);

/* Answers a client's DELETE that no backend is there to hear. */
void ngx_mcp_session_delete(ngx_mcp_ctx_t *ctx);

/* Takes a call's fingerprint while its token is in the processor's cache. */
void ngx_mcp_session_note_token(ngx_mcp_ctx_t *ctx);

/* What a record keeps of its client's requests, to send a DELETE like them. */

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

/*
 * A replay is the handshake that gives a session a new backend session. Every
 * request that needs one waits in a replay of its own; the one that gets the
 * lock does the work, and goes on even if its client leaves.
 */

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

/*
 * Takes the next request off a record's "restore", which holds the log level
 * and the subscriptions that a recovered session gets back. NGX_DONE at the
 * end.
 */
ngx_int_t ngx_mcp_restore_next(ngx_pool_t *pool, ngx_str_t *rest,
                               ngx_str_t *request);

/* Sends backends the DELETE for sessions that have ended or moved. */
ngx_int_t ngx_mcp_reaper_start(ngx_cycle_t *cycle, ngx_mcp_upstream_t *up);
void      ngx_mcp_reaper_tick(ngx_mcp_upstream_t *up);

#endif
