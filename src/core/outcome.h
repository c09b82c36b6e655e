/* What became of a request: $mcp_outcome, and the error that goes with it. */

#ifndef NGX_MCP_CORE_OUTCOME_H
#define NGX_MCP_CORE_OUTCOME_H

#include "core/core.h"

/* The status of a failure that a call gets as 200 with a JSON-RPC error. */
#define NGX_MCP_IN_BAND 1000

#define NGX_MCP_NOT_FOUND(X, id, name)                                         \
    X(id, name, 404, -32001, "Session not found")

#define NGX_MCP_FAILURE(X, id, name, status, message)                          \
    X(id, name, NGX_MCP_IN_BAND + (status), -32603, message)

/* X(identifier, name, HTTP status, JSON-RPC code, message) */
/* clang-format off */
#define NGX_MCP_OUTCOMES(X)                                                    \
    X(PASSED, "passed", 0, 0, "")                                              \
    X(CREATED, "created", 0, 0, "")                                            \
    X(ROUTED, "routed", 0, 0, "")                                              \
    X(RECOVERED, "recovered", 0, 0, "")                                        \
    X(DELETED, "deleted", 0, 0, "")                                            \
    X(TASK_ROUTED, "task_routed", 0, 0, "")                                    \
    X(BACKEND_404, "backend_404", 0, 0, "")                                    \
    X(STREAM_ATTACHED, "stream_attached", 0, 0, "")                            \
    X(STREAM_PARKED, "stream_parked", 0, 0, "")                                \
    X(STREAM_REPLACED, "stream_replaced", 0, 0, "")                            \
    X(STREAM_LIMIT, "stream_limit", 0, 0, "")                                  \
    X(STREAM_SHUTDOWN, "stream_shutdown", 0, 0, "")                            \
    X(STREAM_ENDED, "stream_ended", 0, 0, "")                                  \
    NGX_MCP_NOT_FOUND(X, MALFORMED_ID, "id_malformed")                         \
    NGX_MCP_NOT_FOUND(X, UNKNOWN_KEY, "id_unknown_key")                        \
    NGX_MCP_NOT_FOUND(X, FORGED_ID, "id_forged_or_foreign")                    \
    NGX_MCP_NOT_FOUND(X, SESSION_UNKNOWN, "session_unknown")                   \
    NGX_MCP_NOT_FOUND(X, SESSION_DELETED, "session_deleted")                   \
    NGX_MCP_NOT_FOUND(X, SESSION_IDLE, "session_idle")                         \
    NGX_MCP_NOT_FOUND(X, SESSION_EVICTED, "session_evicted")                   \
    NGX_MCP_NOT_FOUND(X, SESSION_LOST, "session_lost")                         \
    NGX_MCP_NOT_FOUND(X, SESSION_REVOKED, "session_revoked")                   \
    NGX_MCP_NOT_FOUND(X, SESSION_CLOSED, "session_closed")                     \
    NGX_MCP_NOT_FOUND(X, SESSION_DRAINED, "session_drained")                   \
    NGX_MCP_NOT_FOUND(X, SERVER_GONE, "server_gone")                           \
    NGX_MCP_NOT_FOUND(X, CREDENTIALS_DIFFER, "credentials_differ")             \
    NGX_MCP_NOT_FOUND(X, RECOVERY_REFUSED, "recovery_refused")                 \
    NGX_MCP_NOT_FOUND(X, NOT_RECOVERABLE, "not_recoverable")                   \
    NGX_MCP_FAILURE(X, SERVER_UNREACHABLE, "server_unreachable", 502,          \
                    "The server cannot be reached")                            \
    NGX_MCP_FAILURE(X, SERVER_BUSY, "server_busy", 503, "The server is busy")  \
    NGX_MCP_FAILURE(X, SERVER_TIMEOUT, "server_timeout", 504,                  \
                    "The server did not answer in time")                       \
    NGX_MCP_FAILURE(X, SERVER_FAILED, "server_failed", 502,                    \
                    "The server failed before it answered")                    \
    NGX_MCP_FAILURE(X, SERVER_UNLISTED, "server_unlisted", 503,                \
                    "This proxy does not know the server yet")                 \
    NGX_MCP_FAILURE(X, STORE_UNAVAILABLE, "store_unavailable", 503,            \
                    "The session store is unavailable")                        \
    NGX_MCP_FAILURE(X, RECOVERY_FAILED, "recovery_failed", 503,                \
                    "The session could not be restored yet")                   \
    NGX_MCP_FAILURE(X, EDGE_FAILED, "edge_failed", 500,                        \
                    "The proxy ran out of resources")                          \
    NGX_MCP_FAILURE(X, TOO_LARGE, "message_too_large", 502,                    \
                    "The message is larger than 4 MiB")                        \
    NGX_MCP_FAILURE(X, REFUSED, "refused", 429, "The request was refused")     \
    NGX_MCP_FAILURE(X, STREAM_REFUSED, "stream_refused", 503,                  \
                    "No stream is available")                                  \
    X(TASK_FOREIGN, "task_foreign", NGX_MCP_IN_BAND + 403, -32602,             \
      "Task not found")                                                        \
    X(SERVERS_FULL, "servers_full", 503, -32000,                               \
      "Every server is at its session limit")                                  \
    X(SERVERS_DOWN, "servers_down", 503, -32000, "No server is available")     \
    X(ZONE_FULL, "zone_full", 503, -32000, "The session store is full")        \
    X(CLIENT_LIMIT, "client_limit", 429, -32000,                               \
      "This client has too many sessions")                                     \
    X(BACKEND_ID_INVALID, "backend_id_invalid", 502, -32603,                   \
      "The server's session id is too long or not visible ASCII")              \
    X(SESSION_REQUIRED, "session_required", 400, -32000,                       \
      "Bad Request: Mcp-Session-Id header is required")                        \
    X(DUPLICATE_HEADER, "duplicate_header", 400, -32600,                       \
      "Bad Request: more than one Mcp-Session-Id header")                      \
    X(UNCLASSIFIABLE, "unclassifiable", 400, -32600,                           \
      "Bad Request: the body must be one JSON-RPC message of at most 4 MiB "   \
      "and 250,000 values, with no repeated key")                              \
    X(HEADER_MISMATCH, "header_mismatch", 400, -32020,                         \
      "Bad Request: Mcp-Method or Mcp-Name disagrees with the body")           \
    NGX_MCP_FAILURE(X, WRONG_UPSTREAM, "wrong_upstream", 500,                  \
                    "The proxy is configured to pass this request elsewhere")  \
    NGX_MCP_FAILURE(X, BODY_TOO_LARGE, "body_too_large", 413,                  \
                    "The request is larger than this proxy accepts")           \
    NGX_MCP_FAILURE(X, QUEUE_FULL, "queue_full", 503,                          \
                    "No server is available, and too many requests wait")      \
    NGX_MCP_FAILURE(X, QUEUE_TIMEOUT, "queue_timeout", 503,                    \
                    "No server became available in time")                      \
    X(STATE_ROUTED, "state_routed", 0, 0, "")                                  \
    X(KEY_ROUTED, "key_routed", 0, 0, "")                                      \
    X(STATE_FOREIGN, "state_foreign", NGX_MCP_IN_BAND + 403, -32602,           \
      "Invalid requestState")                                                  \
    NGX_MCP_FAILURE(X, SERVER_REMOTE, "server_remote", 503,                    \
                    "The server can be reached only from another proxy host")  \
    X(CANCELLED, "cancelled", NGX_MCP_IN_BAND + 202, -32800,                   \
      "The request was cancelled")                                             \
    X(NGINX_REFUSED, "nginx_refused", 0, 0, "")                                \
    X(TOKEN_EXPIRED, "token_expired", 0, 0, "")                                \
    X(NGINX_FAILED, "nginx_failed", 0, 0, "")                                  \
    NGX_MCP_FAILURE(X, NOTIFIED, "notified", 503,                              \
                    "The server was restarted, and whatever earlier tool "     \
                    "calls had set up there is gone. This call did not run. "  \
                    "Set up again what it depends on; then it can be made "    \
                    "again.")                                                  \
    X(TOOL_DENIED, "tool_denied", NGX_MCP_IN_BAND + 403, -32602,               \
      "Unknown tool")                                                          \
    X(INSUFFICIENT_SCOPE, "insufficient_scope", 403, -32000,                   \
      "The token lacks a scope that this tool needs")
/* clang-format on */

#define NGX_MCP_OUTCOME_ENUM(id, name, status, code, message) NGX_MCP_##id,

typedef enum {
    NGX_MCP_OUTCOMES(NGX_MCP_OUTCOME_ENUM) NGX_MCP_OUTCOME_COUNT
} ngx_mcp_outcome_e;

typedef struct {
    ngx_str_t  name;    /* $mcp_outcome and error.data.reason */
    ngx_uint_t status;  /* 0 unless the module sends an error */
    ngx_int_t  code;    /* error.code */
    ngx_str_t  message; /* error.message */
} ngx_mcp_outcome_t;

extern const ngx_mcp_outcome_t ngx_mcp_outcomes[];

#endif
