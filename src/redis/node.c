#include "redis/private.h"

ngx_int_t
ngx_mcp_redis_node_set(ngx_mcp_redis_node_t *node, ngx_str_t *host,
                       ngx_int_t port)
{
    ngx_sockaddr_t sa;

    /* "?" is how a cluster says that it does not know a node's name */
    if (host->len == 0 || host->len > NGX_MCP_REDIS_MAX_HOST
        || ngx_mcp_str_is(host, "?") || port < 1 || port > 65535)
    {
        return NGX_ERROR;
    }

    ngx_memmove(node->host, host->data, host->len);
    node->host[host->len] = '\0';
    node->port = (in_port_t) port;
    node->naddrs = 0;

    ngx_memzero(&sa, sizeof(sa));

    if (inet_pton(AF_INET, (char *) node->host, &sa.sockaddr_in.sin_addr) == 1)
    {
        sa.sockaddr.sa_family = AF_INET;
        ngx_mcp_redis_node_add(node, &sa.sockaddr, sizeof(sa.sockaddr_in));
    }

#if (NGX_HAVE_INET6)
    if (inet_pton(AF_INET6, (char *) node->host, &sa.sockaddr_in6.sin6_addr)
        == 1) {
        sa.sockaddr.sa_family = AF_INET6;
        ngx_mcp_redis_node_add(node, &sa.sockaddr, sizeof(sa.sockaddr_in6));
    }
#endif

    node->named = node->naddrs == 0;

    return NGX_OK;
}

void
ngx_mcp_redis_node_add(ngx_mcp_redis_node_t *node, struct sockaddr *sockaddr,
                       socklen_t socklen)
{
    ngx_mcp_redis_addr_t *addr;

    if (node->naddrs == NGX_MCP_REDIS_MAX_ADDRS) {
        return;
    }

    addr = &node->addrs[node->naddrs++];
    addr->socklen = socklen;
    ngx_memcpy(&addr->sockaddr, sockaddr, socklen);
    ngx_inet_set_port(&addr->sockaddr.sockaddr, node->port);
}

ngx_int_t
ngx_mcp_redis_node_configure(ngx_conf_t *cf, ngx_mcp_redis_node_t *node,
                             ngx_mcp_redis_url_t *url, ngx_resolver_t *resolver)
{
    ngx_url_t  u;
    ngx_uint_t i;

    ngx_memzero(&u, sizeof(ngx_url_t));

    if (url->path.len) {
        if (ngx_mcp_str_print(cf->pool, &u.url, "unix:%V", &url->path)
            != NGX_OK) {
            return NGX_ERROR;
        }

        if (ngx_parse_url(cf->pool, &u) != NGX_OK) {
            ngx_conf_log_error(NGX_LOG_EMERG, cf, 0, "%s in \"mcp_redis %V\"",
                               u.err ? u.err : "no memory", &u.url);
            return NGX_ERROR;
        }

        ngx_mcp_redis_node_add(node, u.addrs[0].sockaddr, u.addrs[0].socklen);

        return NGX_OK;
    }

    (void) ngx_mcp_redis_node_set(node, &url->host, url->port);

    u.host = url->host;
    u.port = url->port;

    if (node->named && ngx_inet_resolve_host(cf->pool, &u) == NGX_OK) {
        for (i = 0; i < u.naddrs; i++) {
            ngx_mcp_redis_node_add(node, u.addrs[i].sockaddr,
                                   u.addrs[i].socklen);
        }
    }

    if (node->naddrs == 0 && resolver == NULL) {
        ngx_conf_log_error(NGX_LOG_EMERG, cf, 0,
                           "host \"%V\" of \"mcp_redis\" not found; correct "
                           "it, or set \"resolver\" in the http block to look "
                           "it up at run time",
                           &url->host);
        return NGX_ERROR;
    }

    return NGX_OK;
}

ngx_flag_t
ngx_mcp_redis_node_is(ngx_mcp_redis_node_t *node, ngx_str_t *host,
                      ngx_int_t port)
{
    return node->port == port && ngx_strlen(node->host) == host->len
           && ngx_strncasecmp(node->host, host->data, host->len) == 0;
}

u_char *
ngx_mcp_redis_node_name(ngx_mcp_redis_node_t *node, u_char *p, u_char *last)
{
    if (node->port == 0) {
        return p
               + ngx_sock_ntop(&node->addrs[0].sockaddr.sockaddr,
                               node->addrs[0].socklen, p, last - p, 0);
    }

    return ngx_slprintf(p, last,
                        ngx_strchr(node->host, ':') ? "[%s]:%d" : "%s:%d",
                        node->host, (int) node->port);
}
