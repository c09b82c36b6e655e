/* TLS to Redis: the context, and the checks on each connection. */

#ifndef NGX_MCP_REDIS_TLS_H
#define NGX_MCP_REDIS_TLS_H

#include "redis/redis.h"
#include "redis/node.h"

typedef struct ngx_mcp_redis_tls_s ngx_mcp_redis_tls_t;

ngx_mcp_redis_tls_t *ngx_mcp_redis_tls_create(ngx_conf_t               *cf,
                                              ngx_mcp_redis_ssl_conf_t *conf);

/* Makes "c" ready for ngx_ssl_handshake() with "node". */
ngx_int_t ngx_mcp_redis_tls_start(ngx_mcp_redis_tls_t *tls, ngx_connection_t *c,
                                  ngx_mcp_redis_node_t *node);

/* After the handshake: NULL, or why the certificate is refused. */
const char *ngx_mcp_redis_tls_check(ngx_mcp_redis_tls_t *tls,
                                    ngx_connection_t    *c);

#endif
