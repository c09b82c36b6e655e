/* All that a detached request takes from a client's, or from a record. */

#ifndef NGX_MCP_HTTP_SNAPSHOT_H
#define NGX_MCP_HTTP_SNAPSHOT_H

#include "http/request.h"

typedef struct {
    ngx_uint_t index; /* of the variable */
    ngx_str_t  value; /* what it is to be */
} ngx_mcp_preset_t;

typedef struct {
    ngx_mcp_location_t *location; /* the location to pass through */
    ngx_mcp_hash_t      key;      /* the session, for logs */
    ngx_str_t           host;     /* the Host header */
    ngx_str_t           name;     /* $host */
    ngx_str_t           uri;      /* after rewrites */
    ngx_str_t           path;     /* as the client sent it, without the query */
    ngx_str_t           args;     /* the query */
    ngx_flag_t          raw;      /* "path" is what the backend gets */
    ngx_flag_t          located;  /* "uri" still begins with the location */
    ngx_array_t         headers;  /* ngx_keyval_t */
    ngx_array_t         presets;  /* ngx_mcp_preset_t */
    ngx_sockaddr_t      client;   /* the client's address */
    socklen_t           client_len; /* its length */
    ngx_sockaddr_t      local;      /* the address that it came to */
    socklen_t           local_len;  /* its length */
} ngx_mcp_snapshot_t;

/*
 * Copies a client's request into "pool". With "same_message", the headers that
 * describe its JSON-RPC message come along. NULL if memory is short.
 */
ngx_mcp_snapshot_t *ngx_mcp_snapshot_take(ngx_pool_t *pool, ngx_mcp_ctx_t *ctx,
                                          ngx_flag_t same_message);

/* An empty one, from the loopback address; and two ways to add to it. */
ngx_mcp_snapshot_t *ngx_mcp_snapshot_create(ngx_pool_t *pool);
#define ngx_mcp_snapshot_header(t, name, value)                                \
    ngx_mcp_headers_push(&(t)->headers, name, value)
ngx_int_t ngx_mcp_snapshot_preset(ngx_mcp_snapshot_t *t, ngx_uint_t index,
                                  const ngx_str_t *value);

/* These copy into an array of ngx_keyval_t. "except" has patterns, or is NULL.
 */
ngx_int_t ngx_mcp_headers_push(ngx_array_t *to, const ngx_str_t *name,
                               const ngx_str_t *value);
ngx_int_t ngx_mcp_headers_copy(ngx_array_t *to, ngx_list_t *from,
                               const char *const *except);

#endif
