/* The "mcp_redis" directive. */

#include "conf/directives.h"
#include "redis/redis.h"

#define NGX_MCP_REDIS_TIMEOUT 200

#define REDIS(field) .offset = offsetof(ngx_mcp_redis_conf_t, field)

static char *
read_timeout(ngx_conf_t *cf, const ngx_mcp_param_t *param, ngx_str_t *value,
             void *field)
{
    ngx_int_t timeout = ngx_parse_time(value, 0);

    if (timeout < 1) {
        return ngx_mcp_conf_error(cf,
                                  "invalid \"mcp_redis\": \"timeout=\" must be "
                                  "a time above zero, such as 200ms");
    }

    *(ngx_msec_t *) field = timeout;

    return NGX_CONF_OK;
}

static const ngx_mcp_param_t params[] = {
    {"mcp_redis", "sentinel=", REDIS(sentinel)},
    {"mcp_redis", "password_file=", REDIS(password),
     .read = ngx_mcp_read_password_file},
    {"mcp_redis", "timeout=", REDIS(timeout), .read = read_timeout},
    {"mcp_redis", "sentinel_user=", REDIS(sentinel_user)},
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
        return ngx_mcp_conf_error(
            cf,
            "unknown, empty or repeated parameter \"%*s=\" in "
            "\"mcp_redis\", which takes \"sentinel=\", "
            "\"password_file=\", \"timeout=\", \"sentinel_user=\" "
            "and \"sentinel_password_file=\"",
            len, value->data);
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
        return ngx_mcp_conf_error(cf, "invalid URL %ui of \"mcp_redis\": %s",
                                  conf->urls.nelts, error);
    }

    return NGX_CONF_OK;
}

char *
ngx_mcp_set_redis(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    u_char               *from, *to;
    const char           *fault = NULL;
    ngx_mcp_srv_conf_t   *mscf = conf;
    ngx_mcp_redis_url_t  *url;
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

    url = redis->urls.elts;

    if (redis->urls.nelts == 0) {
        fault = "a URL is needed, such as redis://127.0.0.1:6379";

    } else if (url->user.len && redis->password.len == 0) {
        fault = "a user in the URL needs \"password_file=\"";

    } else if (redis->sentinel_user.len && redis->sentinel_password.len == 0) {
        fault = "\"sentinel_user=\" needs \"sentinel_password_file=\"";

    } else if (redis->sentinel_password.len && redis->sentinel.len == 0) {
        fault = "\"sentinel_password_file=\" needs \"sentinel=\"";
    }

    if (fault) {
        return ngx_mcp_conf_error(cf, "invalid \"mcp_redis\": %s", fault);
    }

    /* all URLs have these in common */

    redis->tls = url->tls;
    redis->db = url->db;

    if (ngx_mcp_str_copy(cf->pool, &redis->user, &url->user) != NGX_OK) {
        return NGX_CONF_ERROR;
    }

    from = to = redis->user.data;
    ngx_unescape_uri(&to, &from, redis->user.len, 0);
    redis->user.len = to - redis->user.data;

    return NGX_CONF_OK;
}
