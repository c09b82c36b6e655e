/* Directives of the http and upstream contexts, and how they are inherited. */

#include "conf/directives.h"
#include "proxy/classify.h"
#include "redis/redis.h"
#include "conf/params.h"
#include "protocol/session_lost.h"

#define NGX_MCP_DEFAULT_IDLE_TIMEOUT (1800 * NGX_MCP_SECOND)
#define NGX_MCP_DEFAULT_KEEP NGX_MCP_DAY
#define NGX_MCP_DEFAULT_QUEUE_TIMEOUT (30 * NGX_MCP_SECOND)
#define NGX_MCP_DEFAULT_NAMES 200
#define NGX_MCP_MOST_NAMES 2000

static void
srv_conf_unset(ngx_mcp_srv_conf_t *conf)
{
    ngx_memzero(conf, sizeof(ngx_mcp_srv_conf_t));
    ngx_mcp_redis_ssl_create_conf(&conf->redis_ssl);

    conf->fail_closed = NGX_CONF_UNSET;
    conf->idle_timeout = NGX_CONF_UNSET_MSEC;
    conf->ignore_streams = NGX_CONF_UNSET;
    conf->recover = NGX_CONF_UNSET;
    conf->keep = NGX_CONF_UNSET_MSEC;
    conf->tasks = NGX_CONF_UNSET;
    conf->request_state = NGX_CONF_UNSET;
    conf->ignore_foreign = NGX_CONF_UNSET_UINT;
    conf->sessions_per_server = NGX_CONF_UNSET_UINT;
    conf->sessions_per_client = NGX_CONF_UNSET_UINT;
    conf->evict = NGX_CONF_UNSET;
    conf->streams_per_server = NGX_CONF_UNSET_UINT;
    conf->streams_per_client = NGX_CONF_UNSET_UINT;
    conf->parked = NGX_CONF_UNSET_UINT;
    conf->refuse = NGX_CONF_UNSET;
    conf->stream_idle_timeout = NGX_CONF_UNSET_MSEC;
    conf->queue = NGX_CONF_UNSET_UINT;
    conf->queue_timeout = NGX_CONF_UNSET_MSEC;
    conf->call_names = NGX_CONF_UNSET_UINT;
}

void *
ngx_mcp_create_srv_conf(ngx_conf_t *cf)
{
    ngx_mcp_srv_conf_t *conf;

    conf = ngx_palloc(cf->pool, sizeof(ngx_mcp_srv_conf_t));
    if (conf) {
        srv_conf_unset(conf);
    }

    return conf;
}

ngx_flag_t
ngx_mcp_srv_conf_untouched(ngx_mcp_srv_conf_t *conf)
{
    ngx_mcp_srv_conf_t unset;

    srv_conf_unset(&unset);

    return ngx_memcmp(conf, &unset, sizeof(ngx_mcp_srv_conf_t)) == 0;
}

/* A directive sets all its fields, so it is inherited or replaced whole. */
void
ngx_mcp_inherit_srv_conf(ngx_mcp_srv_conf_t *conf, ngx_mcp_srv_conf_t *prev)
{
    conf->redis = conf->redis ? conf->redis : prev->redis;
    conf->secrets = conf->secrets ? conf->secrets : prev->secrets;
    conf->lost = conf->lost ? conf->lost : prev->lost;

    ngx_mcp_redis_ssl_merge_conf(&conf->redis_ssl, &prev->redis_ssl);

    ngx_conf_merge_value(conf->fail_closed, prev->fail_closed, 0);
    ngx_conf_merge_msec_value(conf->idle_timeout, prev->idle_timeout,
                              NGX_MCP_DEFAULT_IDLE_TIMEOUT);
    ngx_conf_merge_value(conf->ignore_streams, prev->ignore_streams, 0);
    ngx_conf_merge_value(conf->recover, prev->recover, 0);
    ngx_conf_merge_msec_value(conf->keep, prev->keep, NGX_MCP_DEFAULT_KEEP);
    ngx_conf_merge_value(conf->tasks, prev->tasks, NGX_MCP_TASKS_IMPLIED);
    ngx_conf_merge_value(conf->request_state, prev->request_state, 1);
    ngx_conf_merge_uint_value(conf->ignore_foreign, prev->ignore_foreign, 0);

    ngx_conf_merge_uint_value(conf->sessions_per_server,
                              prev->sessions_per_server, NGX_MCP_UNLIMITED);
    ngx_conf_merge_uint_value(conf->sessions_per_client,
                              prev->sessions_per_client, NGX_MCP_UNLIMITED);
    ngx_conf_merge_value(conf->evict, prev->evict, 0);

    ngx_conf_merge_uint_value(conf->streams_per_server,
                              prev->streams_per_server, NGX_MCP_UNLIMITED);
    ngx_conf_merge_uint_value(conf->streams_per_client,
                              prev->streams_per_client, NGX_MCP_UNLIMITED);
    ngx_conf_merge_uint_value(conf->parked, prev->parked, NGX_MCP_UNLIMITED);
    ngx_conf_merge_value(conf->refuse, prev->refuse, 0);
    ngx_conf_merge_msec_value(conf->stream_idle_timeout,
                              prev->stream_idle_timeout, 0);
    ngx_conf_merge_uint_value(conf->queue, prev->queue, 0);
    ngx_conf_merge_msec_value(conf->queue_timeout, prev->queue_timeout, 0);
    ngx_conf_merge_uint_value(conf->call_names, prev->call_names, 0);
}

char *
ngx_mcp_set_redis(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_mcp_srv_conf_t *mscf = conf;

    if (mscf->redis) {
        return "is duplicate";
    }

    mscf->redis = ngx_mcp_redis_parse(cf);

    return mscf->redis ? NGX_CONF_OK : NGX_CONF_ERROR;
}

char *
ngx_mcp_set_store_failure(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_str_t          *args = cf->args->elts;
    ngx_mcp_srv_conf_t *mscf = conf;

    if (mscf->fail_closed != NGX_CONF_UNSET) {
        return "is duplicate";
    }

    if (ngx_mcp_param_choice(cf, &args[1], "open", "closed", &mscf->fail_closed)
        != NGX_OK)
    {
        return NGX_CONF_ERROR;
    }

    return NGX_CONF_OK;
}

char *
ngx_mcp_set_idle_timeout(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    char               *rv;
    ngx_str_t           ignore;
    ngx_mcp_param_t     params[] = {{"ignore_streams", &ignore}, {NULL, NULL}};
    ngx_mcp_srv_conf_t *mscf = conf;

    rv = ngx_mcp_set_time_slot(cf, cmd, conf);
    if (rv != NGX_CONF_OK) {
        return rv;
    }

    if (mscf->idle_timeout == 0 && cf->args->nelts > 2) {
        return "takes no parameter after \"off\"";
    }

    if (ngx_mcp_params_read(cf, 2, params) != NGX_OK) {
        return NGX_CONF_ERROR;
    }

    mscf->ignore_streams = ignore.data != NULL;

    return NGX_CONF_OK;
}

char *
ngx_mcp_set_recover(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_str_t          *args = cf->args->elts, keep;
    ngx_mcp_param_t     params[] = {{"keep=", &keep}, {NULL, NULL}};
    ngx_mcp_srv_conf_t *mscf = conf;

    if (mscf->recover != NGX_CONF_UNSET) {
        return "is duplicate";
    }

    if (ngx_mcp_param_choice(cf, &args[1], "off", "on", &mscf->recover)
            != NGX_OK
        || ngx_mcp_params_read(cf, 2, params) != NGX_OK)
    {
        return NGX_CONF_ERROR;
    }

    mscf->keep = NGX_MCP_DEFAULT_KEEP;

    if (keep.data == NULL) {
        return NGX_CONF_OK;
    }

    if (!mscf->recover) {
        return "takes no parameter after \"off\"";
    }

    return ngx_mcp_param_time(cf, &keep, cmd->post, &mscf->keep) == NGX_OK
               ? NGX_CONF_OK
               : NGX_CONF_ERROR;
}

/* The "status=" before the expression, 0 without one, or NGX_ERROR. */
static ngx_int_t
read_lost_status(ngx_conf_t *cf)
{
    static const ngx_str_t name = ngx_string("status=");

    ngx_int_t  status = NGX_ERROR;
    ngx_str_t *arg = (ngx_str_t *) cf->args->elts + 1;

    if (ngx_strncmp(arg->data, name.data, name.len) == 0) {
        status = ngx_atoi(arg->data + name.len, arg->len - name.len);
    }

    if (cf->args->nelts == 2) {
        return status == NGX_ERROR ? 0 : NGX_ERROR;
    }

    return status >= 200 && status <= 599 ? status : NGX_ERROR;
}

char *
ngx_mcp_set_lost_session(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    u_char                  error[NGX_MAX_CONF_ERRSTR];
    ngx_int_t               status = read_lost_status(cf);
    ngx_str_t              *args = cf->args->elts;
    ngx_mcp_srv_conf_t     *mscf = conf;
    ngx_mcp_lost_pattern_t *pattern;

    ngx_regex_compile_t rc = {
        .pattern = args[cf->args->nelts - 1],
        .pool = cf->pool,
        .options = NGX_REGEX_CASELESS,
        .err = {sizeof(error), error},
    };

    if (status == NGX_ERROR) {
        return "takes \"status=\" from 200 to 599, if any, and then one "
               "expression; put one that has spaces in quotes";
    }

    if (ngx_regex_compile(&rc) != NGX_OK) {
        ngx_conf_log_error(NGX_LOG_EMERG, cf, 0, "%V", &rc.err);
        return NGX_CONF_ERROR;
    }

    if (mscf->lost == NULL) {
        mscf->lost = ngx_array_create(cf->pool, 2, sizeof(*pattern));
    }

    pattern = mscf->lost ? ngx_array_push(mscf->lost) : NULL;
    if (pattern == NULL) {
        return NGX_CONF_ERROR;
    }

    pattern->regex = rc.regex;
    pattern->status = (ngx_uint_t) status;

    return NGX_CONF_OK;
}

char *
ngx_mcp_set_max_sessions(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_str_t           server, client, evict;
    ngx_mcp_srv_conf_t *mscf = conf;
    ngx_mcp_param_t     params[] = {
            {"per_server=", &server},
            {"per_client=", &client},
            {"evict", &evict},
            {NULL, NULL},
    };

    if (mscf->evict != NGX_CONF_UNSET) {
        return "is duplicate";
    }

    if (ngx_mcp_params_read(cf, 1, params) != NGX_OK
        || ngx_mcp_param_limit(cf, &params[0], 1, &mscf->sessions_per_server)
               != NGX_OK
        || ngx_mcp_param_limit(cf, &params[1], 1, &mscf->sessions_per_client)
               != NGX_OK)
    {
        return NGX_CONF_ERROR;
    }

    if (server.data == NULL && client.data == NULL) {
        return "needs \"per_server=\" or \"per_client=\"";
    }

    mscf->evict = evict.data != NULL;

    return NGX_CONF_OK;
}

char *
ngx_mcp_set_max_streams(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_str_t           server, client, parked, overflow;
    ngx_mcp_srv_conf_t *mscf = conf;
    ngx_mcp_param_t     params[] = {
            {"per_server=", &server},
            {"per_client=", &client},
            {"parked=", &parked},
            {"overflow=", &overflow},
            {NULL, NULL},
    };

    if (mscf->refuse != NGX_CONF_UNSET) {
        return "is duplicate";
    }

    if (ngx_mcp_params_read(cf, 1, params) != NGX_OK
        || ngx_mcp_param_limit(cf, &params[0], 0, &mscf->streams_per_server)
               != NGX_OK
        || ngx_mcp_param_limit(cf, &params[1], 1, &mscf->streams_per_client)
               != NGX_OK
        || ngx_mcp_param_limit(cf, &params[2], 0, &mscf->parked) != NGX_OK)
    {
        return NGX_CONF_ERROR;
    }

    mscf->refuse = 0;

    if (overflow.data
        && ngx_mcp_param_choice(cf, &overflow, "park", "refuse", &mscf->refuse)
               != NGX_OK)
    {
        return NGX_CONF_ERROR;
    }

    return NGX_CONF_OK;
}

char *
ngx_mcp_set_queue(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_str_t          *args = cf->args->elts, timeout;
    ngx_mcp_param_t     params[] = {{"timeout=", &timeout}, {NULL, NULL}};
    ngx_mcp_param_t     number = {"", &args[1]};
    ngx_mcp_srv_conf_t *mscf = conf;

    if (mscf->queue != NGX_CONF_UNSET_UINT) {
        return "is duplicate";
    }

    mscf->queue = 0;
    mscf->queue_timeout = NGX_MCP_DEFAULT_QUEUE_TIMEOUT;

    if (ngx_strcasecmp(args[1].data, (u_char *) "off") == 0) {
        return cf->args->nelts > 2 ? "takes no parameter after \"off\""
                                   : NGX_CONF_OK;
    }

    if (ngx_mcp_param_limit(cf, &number, 1, &mscf->queue) != NGX_OK
        || ngx_mcp_params_read(cf, 2, params) != NGX_OK
        || (timeout.data
            && ngx_mcp_param_time(cf, &timeout, cmd->post, &mscf->queue_timeout)
                   != NGX_OK))
    {
        return NGX_CONF_ERROR;
    }

    return NGX_CONF_OK;
}

char *
ngx_mcp_set_call_metrics(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_flag_t          on;
    ngx_str_t          *args = cf->args->elts, names;
    ngx_mcp_param_t     params[] = {{"names=", &names}, {NULL, NULL}};
    ngx_mcp_srv_conf_t *mscf = conf;

    if (mscf->call_names != NGX_CONF_UNSET_UINT) {
        return "is duplicate";
    }

    if (ngx_mcp_param_choice(cf, &args[1], "off", "on", &on) != NGX_OK
        || ngx_mcp_params_read(cf, 2, params) != NGX_OK
        || ngx_mcp_param_limit(cf, params, 1, &mscf->call_names) != NGX_OK)
    {
        return NGX_CONF_ERROR;
    }

    if (names.data == NULL) {
        mscf->call_names = on ? NGX_MCP_DEFAULT_NAMES : 0;

    } else if (!on) {
        return "takes no parameter after \"off\"";
    }

    return mscf->call_names > NGX_MCP_MOST_NAMES
               ? "takes at most \"names=2000\""
               : NGX_CONF_OK;
}
