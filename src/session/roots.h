/*
 * A client's roots may be all that confines a server. So a record keeps them,
 * and a replay gives them to the new server before it is stored. Until then no
 * edge knows the new backend session, and no call can reach it.
 */

#ifndef NGX_MCP_SESSION_ROOTS_H
#define NGX_MCP_SESSION_ROOTS_H

#include "http/detached.h"

typedef struct ngx_mcp_roots_s ngx_mcp_roots_t;

/* Keeps what a trusted or accepted POST says of its client's roots. */
void ngx_mcp_roots_note(ngx_mcp_ctx_t *ctx);

/*
 * Takes a replay over once "initialize" has its result, and ends that request.
 * NGX_DECLINED if the record's client has given no roots.
 */
ngx_int_t ngx_mcp_roots_begin(ngx_mcp_roots_t       **result,
                              const ngx_mcp_record_t *record,
                              ngx_mcp_detached_t     *initialize,
                              ngx_mcp_snapshot_t     *snapshot,
                              const ngx_str_t        *version);

/*
 * For each event of the replay. NGX_OK once the server has had
 * notifications/initialized and, if it asks, the roots. Otherwise NGX_AGAIN, or
 * NGX_ERROR with a reason, or NGX_DECLINED if no later try can succeed either.
 */
ngx_int_t ngx_mcp_roots_advance(ngx_mcp_roots_t *roots, const char **reason);

/* Cuts its requests off. "roots" may be NULL. */
void ngx_mcp_roots_stop(ngx_mcp_roots_t *roots);

/*
 * A recovered session's stream is attached. If its client's roots can change,
 * the server is told to ask for them, since the record's may be out of date.
 */
void ngx_mcp_roots_refresh(ngx_mcp_ctx_t *ctx);

#endif
