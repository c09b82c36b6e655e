/* The "mcp_redis" directive. */

#include "conf/directives.h"
#include "redis/conf.h"

#define NGX_MCP_REDIS_TIMEOUT 200

#define REDIS(field) offsetof(ngx_mcp_redis_conf_t, field)

static char *
conf_error(ngx_conf_t *cf, const char *text)
{
    ngx_conf_log_error(NGX_LOG_EMERG, cf, 0, "invalid \"mcp_redis\": %s", text);

    return NGX_CONF_ERROR;
}

static char *
read_timeout(ngx_conf_t *cf, const ngx_mcp_param_t *param, ngx_str_t *value,
             void *field)
{
    ngx_int_t timeout = ngx_parse_time(value, 0);

    if (timeout < 1) {
        return conf_error(
            cf, "\"timeout=\" must be a time above zero, such as 200ms");
    }

    *(ngx_msec_t *) field = timeout;

    return NGX_CONF_OK;
}

static const ngx_mcp_param_t params[] = {
    {"mcp_redis", "sentinel=", REDIS(sentinel), .read = ngx_mcp_read_text},
    {"mcp_redis", "password_file=", REDIS(password),
     .read = ngx_mcp_read_password_file},
    {"mcp_redis", "timeout=", REDIS(timeout), .read = read_timeout},
    {"mcp_redis", "sentinel_user=", REDIS(sentinel_user),
     .read = ngx_mcp_read_text},
    {"mcp_redis", "sentinel_password_file=", REDIS(sentinel_password),
     .read = ngx_mcp_read_password_file},
    {.directive = NULL}};

/* No message repeats a value: it may be a password. */
static char *
read_url(ngx_conf_t *cf, const ngx_mcp_param_t *param, ngx_str_t *value,
         void *field)
{
    size_t                len = strcspn((char *) value->data, "=:/@");
    const char           *error;
    ngx_mcp_redis_url_t  *url, *first;
    ngx_mcp_redis_conf_t *conf = field;

    if (value->data[len] == '=') {
        ngx_conf_log_error(
            NGX_LOG_EMERG, cf, 0,
            "unknown, empty or repeated parameter \"%*s=\" in "
            "\"mcp_redis\", which takes \"sentinel=\", "
            "\"password_file=\", \"timeout=\", \"sentinel_user=\" "
            "and \"sentinel_password_file=\"",
            len, value->data);
        return NGX_CONF_ERROR;
    }

    url = ngx_array_push(&conf->urls);
    if (url == NULL) {
        return NGX_CONF_ERROR;
    }

    first = conf->urls.elts;
    error = ngx_mcp_redis_parse_url(value, url);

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
        return NGX_CONF_ERROR;
    }

    return NGX_CONF_OK;
}

/* Takes over what all URLs have in common. */
static char *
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

    if (ngx_mcp_str_copy(cf->pool, &conf->user, &url->user) != NGX_OK) {
        return NGX_CONF_ERROR;
    }

    from = to = conf->user.data;
    ngx_unescape_uri(&to, &from, conf->user.len, 0);
    conf->user.len = to - conf->user.data;

    return NGX_CONF_OK;
}

char *
ngx_mcp_set_redis(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_mcp_srv_conf_t   *mscf = conf;
    ngx_mcp_redis_conf_t *redis;

    if (mscf->redis) {
        return "is duplicate";
    }

    redis = ngx_pcalloc(cf->pool, sizeof(ngx_mcp_redis_conf_t));
    if (redis == NULL
        || ngx_array_init(&redis->urls, cf->pool, cf->args->nelts,
                          sizeof(ngx_mcp_redis_url_t))
               != NGX_OK)
    {
        return NGX_CONF_ERROR;
    }

    redis->timeout = NGX_MCP_REDIS_TIMEOUT;
    mscf->redis = redis;

    if (ngx_mcp_params_read(cf, params, redis, read_url) != NGX_CONF_OK) {
        return NGX_CONF_ERROR;
    }

    return finish_conf(cf, redis);
}
