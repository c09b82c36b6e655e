/* mcp_affinity shared: all clients of a server use one backend session. */

#ifndef NGX_MCP_PROXY_SHARED_H
#define NGX_MCP_PROXY_SHARED_H

#include "session/replay.h"

typedef struct ngx_mcp_shared_s {
    ngx_mcp_hash_t          key;    /* of the server's shared session */
    ngx_mcp_record_header_t header; /* of that session, as last seen */
    ngx_mcp_replayed_pt     failed; /* takes it over if a handshake fails */
    ngx_str_t id;           /* the client's JSON-RPC id, as it was written */
    ngx_str_t token;        /* likewise its progress token */
    ngx_str_t mapped_id;    /* the id that the backend sees */
    ngx_str_t mapped_token; /* the token that it sees */
    unsigned  hosted:1;     /* "key" names this host too */
    unsigned  taken:1;      /* another host has the key that does not */
} ngx_mcp_shared_t;

/* Each of these two takes the request over. */
void ngx_mcp_shared_route(ngx_mcp_ctx_t *ctx, ngx_mcp_replayed_pt failed);
void ngx_mcp_shared_lost(ngx_mcp_ctx_t *ctx);

ngx_int_t ngx_mcp_shared_remap_ids(ngx_mcp_ctx_t *ctx);

#endif
