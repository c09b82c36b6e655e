#include "redis/redis.h"

#define NGX_MCP_REDIS_PORT 6379

static ngx_flag_t
skip(ngx_str_t *rest, const char *prefix)
{
    size_t len = ngx_strlen(prefix);

    if (rest->len < len || strncasecmp((char *) rest->data, prefix, len) != 0) {
        return 0;
    }

    rest->data += len;
    rest->len -= len;

    return 1;
}

/* Takes the text before the first "stop" off "rest". */
static ngx_str_t
take(ngx_str_t *rest, const char *stop)
{
    ngx_str_t part = {0, rest->data};

    while (rest->len && ngx_strchr(stop, *rest->data) == NULL) {
        rest->data++;
        rest->len--;
        part.len++;
    }

    return part;
}

/* The last "@" counts, since passwords get pasted in without escaping. */
static const char *
url_user(ngx_str_t *rest, ngx_mcp_redis_url_t *url)
{
    size_t len = rest->len;

    while (len && rest->data[len - 1] != '@') {
        len--;
    }

    if (len == 0) {
        return NULL;
    }

    if (memchr(rest->data, ':', len)) {
        return "a password in the URL is not accepted, put it in a file and "
               "name that with \"password_file=\"";
    }

    if (len == 1 || memchr(rest->data, '/', len)) {
        return "the user name is empty or holds a \"/\"";
    }

    url->user.data = rest->data;
    url->user.len = len - 1;
    rest->data += len;
    rest->len -= len;

    return NULL;
}

static const char *
url_host(ngx_str_t *rest, ngx_mcp_redis_url_t *url)
{
    char            text[INET6_ADDRSTRLEN] = "";
    size_t          i;
    u_char          c;
    struct in6_addr addr;

    if (skip(rest, "[")) {
        url->host = take(rest, "]");

        if (url->host.len < sizeof(text)) {
            ngx_memcpy(text, url->host.data, url->host.len);
        }

        if (!skip(rest, "]") || inet_pton(AF_INET6, text, &addr) != 1) {
            return "the IPv6 address is invalid";
        }

        return NULL;
    }

    url->host = take(rest, ":/");

    if (url->host.len == 0 || url->host.len > NGX_MCP_REDIS_MAX_HOST) {
        return "the host is missing or too long (an IPv6 address goes in "
               "brackets)";
    }

    for (i = 0; i < url->host.len; i++) {
        c = ngx_tolower(url->host.data[i]);

        if ((c < 'a' || c > 'z') && (c < '0' || c > '9')
            && ngx_strchr("-._", c) == NULL)
        {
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

    if (skip(&rest, "unix:")) {
        if (memchr(rest.data, '@', rest.len)
            && memchr(rest.data, ':', rest.len)) {
            return "\"unix:\" takes only a path; a password goes in a file "
                   "named with \"password_file=\"";
        }

        url->path = rest;

        return rest.len ? NULL : "the socket's path is missing";
    }

    url->tls = skip(&rest, "rediss://");

    if (!url->tls && !skip(&rest, "redis://")) {
        return "a URL must begin with \"redis://\", \"rediss://\" or \"unix:\"";
    }

    error = url_user(&rest, url);

    if (error == NULL) {
        error = url_host(&rest, url);
    }

    if (error) {
        return error;
    }

    if (skip(&rest, ":")) {
        port = take(&rest, "/");
        n = ngx_atoof(port.data, port.len);
    }

    if (n < 1 || n > 65535 || (rest.len && !skip(&rest, "/"))) {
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
