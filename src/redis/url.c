#include "redis/redis.h"

#define NGX_MCP_REDIS_PORT 6379

static const char *
url_host(ngx_str_t *rest, ngx_mcp_redis_url_t *url)
{
    char            text[INET6_ADDRSTRLEN] = "";
    size_t          i;
    struct in6_addr addr;

    if (ngx_mcp_str_skip(rest, "[")) {
        url->host = ngx_mcp_str_until(rest, "]");

        if (url->host.len < sizeof(text)) {
            ngx_memcpy(text, url->host.data, url->host.len);
        }

        if (!ngx_mcp_str_skip(rest, "]")
            || inet_pton(AF_INET6, text, &addr) != 1) {
            return "the IPv6 address is invalid";
        }

        return NULL;
    }

    url->host = ngx_mcp_str_until(rest, ":/");

    if (url->host.len == 0 || url->host.len > NGX_MCP_REDIS_MAX_HOST) {
        return "the host is missing or too long (an IPv6 address goes in "
               "brackets)";
    }

    for (i = 0; i < url->host.len; i++) {
        if (!isalnum(url->host.data[i])
            && ngx_strchr("-._", url->host.data[i]) == NULL) {
            return "the host is invalid (separate several URLs with spaces)";
        }
    }

    return NULL;
}

const char *
ngx_mcp_redis_parse_url(const ngx_str_t *text, ngx_mcp_redis_url_t *url)
{
    off_t       n = NGX_MCP_REDIS_PORT;
    size_t      i;
    ngx_str_t   port, rest = *text;
    const char *error;

    ngx_memzero(url, sizeof(ngx_mcp_redis_url_t));

    for (i = 0; i < rest.len; i++) {
        if (rest.data[i] < ' ' || rest.data[i] == 0x7f) {
            return "the URL holds a control character";
        }

        if (rest.data[i] == '?') {
            return "a URL takes no query; a password goes in a file named "
                   "with \"password_file=\"";
        }
    }

    if (ngx_mcp_str_skip(&rest, "unix:")) {
        if (memchr(rest.data, '@', rest.len)
            && memchr(rest.data, ':', rest.len)) {
            return "\"unix:\" takes only a path; a password goes in a file "
                   "named with \"password_file=\"";
        }

        url->path = rest;

        return rest.len ? NULL : "the socket's path is missing";
    }

    url->tls = ngx_mcp_str_skip(&rest, "rediss://");

    if (!url->tls && !ngx_mcp_str_skip(&rest, "redis://")) {
        return "a URL must begin with \"redis://\", \"rediss://\" or \"unix:\"";
    }

    /* the last "@" counts, since passwords get pasted in without escaping */

    for (i = rest.len; i && rest.data[i - 1] != '@'; i--) {
        /* void */
    }

    if (memchr(rest.data, ':', i)) {
        return "a password in the URL is not accepted, put it in a file and "
               "name that with \"password_file=\"";
    }

    if (i == 1 || memchr(rest.data, '/', i)) {
        return "the user name is empty or holds a \"/\"";
    }

    if (i) {
        url->user = ngx_mcp_str_take(&rest, i);
        url->user.len--;
    }

    error = url_host(&rest, url);
    if (error) {
        return error;
    }

    if (ngx_mcp_str_skip(&rest, ":")) {
        port = ngx_mcp_str_until(&rest, "/");
        n = ngx_atoof(port.data, port.len);
    }

    if (n < 1 || n > 65535 || (rest.len && !ngx_mcp_str_skip(&rest, "/"))) {
        return "the port must be a number from 1 to 65535";
    }

    url->port = (in_port_t) n;

    n = rest.len ? ngx_atoof(rest.data, rest.len) : 0;
    if (n < 0 || n > NGX_MAX_INT32_VALUE) {
        return "the database must be a number";
    }

    url->db = n;

    return NULL;
}
