/* A server that can be connected to: configured, or named by another one. */

#ifndef NGX_MCP_REDIS_NODE_H
#define NGX_MCP_REDIS_NODE_H

#include "redis/url.h"

#define NGX_MCP_REDIS_MAX_ADDRS 8

typedef struct {
    ngx_sockaddr_t sockaddr; /* with the port */
    socklen_t      socklen;  /* its length */
} ngx_mcp_redis_addr_t;

/* Holds no pointers, so that it can be copied. */
typedef struct {
    u_char     host[NGX_MCP_REDIS_MAX_HOST + 1]; /* empty for a unix socket */
    in_port_t  port;                             /* 0 for a unix socket */
    ngx_flag_t named;  /* the host is a name, not an address */
    ngx_uint_t next;   /* turns through "addrs" */
    ngx_uint_t naddrs; /* 0 until a name is resolved */

    ngx_mcp_redis_addr_t addrs[NGX_MCP_REDIS_MAX_ADDRS]; /* the last known */
} ngx_mcp_redis_node_t;

/* Leaves the node untouched if "host" or "port" cannot be one. */
ngx_int_t ngx_mcp_redis_node_set(ngx_mcp_redis_node_t *node, ngx_str_t *host,
                                 ngx_int_t port);

void ngx_mcp_redis_node_add(ngx_mcp_redis_node_t *node,
                            struct sockaddr *sockaddr, socklen_t socklen);

/* Blocks on DNS. A name that does not resolve is left to "resolver". */
ngx_int_t ngx_mcp_redis_node_configure(ngx_conf_t           *cf,
                                       ngx_mcp_redis_node_t *node,
                                       ngx_mcp_redis_url_t  *url,
                                       ngx_resolver_t       *resolver);

ngx_flag_t ngx_mcp_redis_node_is(ngx_mcp_redis_node_t *node, ngx_str_t *host,
                                 ngx_int_t port);

/* Writes "host:port" or "unix:PATH" and returns its end. */
u_char *ngx_mcp_redis_node_name(ngx_mcp_redis_node_t *node, u_char *p,
                                u_char *last);

#endif
