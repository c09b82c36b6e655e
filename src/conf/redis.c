#include "redis/conf.h"

#define NGX_MCP_REDIS_TIMEOUT 200
#define NGX_MCP_REDIS_MAX_PASSWORD 4096

static ngx_int_t
conf_error(ngx_conf_t *cf, const char *text)
{
    ngx_conf_log_error(NGX_LOG_EMERG, cf, 0, "invalid \"mcp_redis\": %s", text);

    return NGX_ERROR;
}

static ssize_t
read_file(ngx_conf_t *cf, ngx_str_t *name, u_char *buf, size_t size)
{
    ssize_t  n;
    ngx_fd_t fd;

    fd = ngx_open_file(name->data, NGX_FILE_RDONLY, NGX_FILE_OPEN, 0);
    n = fd == NGX_INVALID_FILE ? -1 : ngx_read_fd(fd, buf, size);

    if (n == -1) {
        ngx_conf_log_error(NGX_LOG_EMERG, cf, ngx_errno,
                           "cannot read password_file \"%V\"", name);
    }

    if (fd != NGX_INVALID_FILE) {
        (void) ngx_close_file(fd);
    }

    return n;
}

static ngx_int_t
set_password(ngx_conf_t *cf, ngx_str_t *password, ngx_str_t *name)
{
    u_char    buf[NGX_MCP_REDIS_MAX_PASSWORD + sizeof("\xef\xbb\xbf\r\n")];
    ssize_t   n;
    ngx_str_t line;

    if (ngx_conf_full_name(cf->cycle, name, 1) != NGX_OK) {
        return NGX_ERROR;
    }

    n = read_file(cf, name, buf, sizeof(buf));
    if (n == -1) {
        return NGX_ERROR;
    }

    /* editors add a byte order mark and line ends */
    line.data =
        n >= 3 && ngx_memcmp(buf, "\xef\xbb\xbf", 3) == 0 ? buf + 3 : buf;
    line.len = buf + n - line.data;

    while (line.len
           && (line.data[line.len - 1] == LF || line.data[line.len - 1] == CR))
    {
        line.len--;
    }

    if (line.len == 0 || line.len > NGX_MCP_REDIS_MAX_PASSWORD
        || memchr(line.data, LF, line.len))
    {
        ngx_conf_log_error(NGX_LOG_EMERG, cf, 0,
                           "password_file \"%V\" must hold one line of 1 to "
                           "%d bytes",
                           name, NGX_MCP_REDIS_MAX_PASSWORD);
        return NGX_ERROR;
    }

    return ngx_mcp_str_copy(cf->pool, password, &line);
}

static ngx_int_t
set_timeout(ngx_conf_t *cf, ngx_mcp_redis_conf_t *conf, ngx_str_t *value)
{
    ngx_int_t timeout = ngx_parse_time(value, 0);

    if (timeout < 1) {
        return conf_error(
            cf, "\"timeout=\" must be a time above zero, such as 200ms");
    }

    conf->timeout = timeout;

    return NGX_OK;
}

static ngx_int_t
set_parameter(ngx_conf_t *cf, ngx_mcp_redis_conf_t *conf, ngx_str_t *name,
              ngx_str_t *value)
{
    if (value->len) {
        if (ngx_mcp_str_is(name, "sentinel") && conf->sentinel.len == 0) {
            conf->sentinel = *value;
            return NGX_OK;
        }

        if (ngx_mcp_str_is(name, "password_file") && conf->password.len == 0) {
            return set_password(cf, &conf->password, value);
        }

        if (ngx_mcp_str_is(name, "sentinel_user")
            && conf->sentinel_user.len == 0) {
            conf->sentinel_user = *value;
            return NGX_OK;
        }

        if (ngx_mcp_str_is(name, "sentinel_password_file")
            && conf->sentinel_password.len == 0)
        {
            return set_password(cf, &conf->sentinel_password, value);
        }

        if (ngx_mcp_str_is(name, "timeout") && conf->timeout == 0) {
            return set_timeout(cf, conf, value);
        }
    }

    /* the value is left out: it may be a password */
    ngx_conf_log_error(NGX_LOG_EMERG, cf, 0,
                       "unknown, empty or repeated parameter \"%V=\" in "
                       "\"mcp_redis\", which takes \"sentinel=\", "
                       "\"password_file=\", \"timeout=\", \"sentinel_user=\" "
                       "and \"sentinel_password_file=\"",
                       name);

    return NGX_ERROR;
}

static ngx_int_t
add_url(ngx_conf_t *cf, ngx_mcp_redis_conf_t *conf, ngx_str_t *text)
{
    const char          *error;
    ngx_mcp_redis_url_t *url, *first;

    url = ngx_array_push(&conf->urls);
    if (url == NULL) {
        return NGX_ERROR;
    }

    first = conf->urls.elts;
    error = ngx_mcp_redis_parse_url(text, url);

    if (error == NULL
        && (url->tls != first->tls || url->db != first->db
            || !ngx_mcp_str_equal(&url->user, &first->user)))
    {
        error = "all URLs must have the same scheme, user and database";
    }

    if (error) {
        ngx_conf_log_error(NGX_LOG_EMERG, cf, 0,
                           "invalid URL %ui of \"mcp_redis\": %s",
                           conf->urls.nelts, error);
        return NGX_ERROR;
    }

    return NGX_OK;
}

static ngx_int_t
add_argument(ngx_conf_t *cf, ngx_mcp_redis_conf_t *conf, ngx_str_t *text)
{
    ngx_str_t name = {strcspn((char *) text->data, "=:/@"), text->data};
    ngx_str_t value;

    if (text->data[name.len] != '=') {
        return add_url(cf, conf, text);
    }

    value.data = text->data + name.len + 1;
    value.len = text->len - name.len - 1;

    return set_parameter(cf, conf, &name, &value);
}

/* Takes over what all URLs have in common. */
static ngx_int_t
finish_conf(ngx_conf_t *cf, ngx_mcp_redis_conf_t *conf)
{
    u_char              *from, *to;
    ngx_mcp_redis_url_t *url = conf->urls.elts;

    if (conf->urls.nelts == 0) {
        return conf_error(cf,
                          "a URL is needed, such as redis://127.0.0.1:6379");
    }

    if (url->user.len && conf->password.len == 0) {
        return conf_error(cf, "a user in the URL needs \"password_file=\"");
    }

    if (conf->sentinel_user.len && conf->sentinel_password.len == 0) {
        return conf_error(
            cf, "\"sentinel_user=\" needs \"sentinel_password_file=\"");
    }

    if (conf->sentinel_password.len && conf->sentinel.len == 0) {
        return conf_error(cf,
                          "\"sentinel_password_file=\" needs \"sentinel=\"");
    }

    conf->tls = url->tls;
    conf->db = url->db;
    conf->timeout = conf->timeout ? conf->timeout : NGX_MCP_REDIS_TIMEOUT;

    if (ngx_mcp_str_copy(cf->pool, &conf->user, &url->user) != NGX_OK) {
        return NGX_ERROR;
    }

    from = to = conf->user.data;
    ngx_unescape_uri(&to, &from, conf->user.len, 0);
    conf->user.len = to - conf->user.data;

    return NGX_OK;
}

ngx_mcp_redis_conf_t *
ngx_mcp_redis_parse(ngx_conf_t *cf)
{
    ngx_str_t            *args = cf->args->elts;
    ngx_uint_t            i;
    ngx_mcp_redis_conf_t *conf;

    conf = ngx_pcalloc(cf->pool, sizeof(ngx_mcp_redis_conf_t));
    if (conf == NULL
        || ngx_array_init(&conf->urls, cf->pool, cf->args->nelts,
                          sizeof(ngx_mcp_redis_url_t))
               != NGX_OK)
    {
        return NULL;
    }

    for (i = 1; i < cf->args->nelts; i++) {
        if (add_argument(cf, conf, &args[i]) != NGX_OK) {
            return NULL;
        }
    }

    return finish_conf(cf, conf) == NGX_OK ? conf : NULL;
}
