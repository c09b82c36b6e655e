/* Directives of the http and upstream contexts, and how they are inherited. */

#include "conf/directives.h"
#include "proxy/proxy.h"

#define NGX_MCP_DEFAULT_IDLE_TIMEOUT (1800 * NGX_MCP_SECOND)
#define NGX_MCP_DEFAULT_KEEP NGX_MCP_DAY
#define NGX_MCP_DEFAULT_QUEUE_TIMEOUT (30 * NGX_MCP_SECOND)
#define NGX_MCP_DEFAULT_NAMES 200
#define NGX_MCP_MOST_NAMES 2000

#define SRV(field) .offset = offsetof(ngx_mcp_srv_conf_t, field)

#define LIFETIME NGX_MCP_TIME(NGX_MCP_SECOND, 30 * NGX_MCP_DAY, "1s to 30d")

static char *
read_evict(ngx_conf_t *cf, const ngx_mcp_param_t *param, ngx_str_t *value,
           void *field)
{
    *(ngx_flag_t *) field = 1;

    return cf->args->nelts == 2 ? "needs \"per_server=\" or \"per_client=\""
                                : NGX_CONF_OK;
}

static char *
read_recover(ngx_conf_t *cf, const ngx_mcp_param_t *param, ngx_str_t *value,
             void *field)
{
    static const char *const words[] = {"off", "on", "notify"};

    ngx_flag_t i;

    for (i = 0; i <= NGX_MCP_RECOVER_NOTIFY; i++) {
        if (ngx_strcasecmp(value->data, (u_char *) words[i]) == 0) {
            *(ngx_flag_t *) field = i;
            return NGX_CONF_OK;
        }
    }

    return ngx_mcp_conf_error(cf,
                              "invalid value \"%V\" of \"%s\", it must be "
                              "\"notify\", \"off\" or \"on\"",
                              value, param->directive);
}

static char *
read_names(ngx_conf_t *cf, const ngx_mcp_param_t *param, ngx_str_t *value,
           void *field)
{
    char *rv = ngx_mcp_read_number(cf, param, value, field);

    if (rv == NGX_CONF_OK && *(ngx_uint_t *) field > NGX_MCP_MOST_NAMES) {
        return "takes at most \"names=2000\"";
    }

    return rv;
}

ngx_mcp_param_t ngx_mcp_srv_params[] = {
    {"mcp_store_failure", "", SRV(fail_closed), 0,
     NGX_MCP_CHOICE("open", "closed", 1)},

    {"mcp_idle_timeout", "", SRV(idle_timeout), NGX_MCP_DEFAULT_IDLE_TIMEOUT,
     LIFETIME},
    {"mcp_idle_timeout", "ignore_streams", SRV(ignore_streams)},

    {"mcp_recover", "", SRV(recover), 0, .read = read_recover},
    {"mcp_recover", "keep=", SRV(keep), NGX_MCP_DEFAULT_KEEP, LIFETIME},

    {"mcp_max_sessions", "per_server=", SRV(sessions_per_server),
     NGX_MCP_UNLIMITED, NGX_MCP_NUMBER(1)},
    {"mcp_max_sessions", "per_client=", SRV(sessions_per_client),
     NGX_MCP_UNLIMITED, NGX_MCP_NUMBER(1)},
    {"mcp_max_sessions", "evict", SRV(evict), .read = read_evict},

    {"mcp_max_streams", "per_server=", SRV(streams_per_server),
     NGX_MCP_UNLIMITED, NGX_MCP_NUMBER(0)},
    {"mcp_max_streams", "per_client=", SRV(streams_per_client),
     NGX_MCP_UNLIMITED, NGX_MCP_NUMBER(1)},
    {"mcp_max_streams", "parked=", SRV(parked), NGX_MCP_UNLIMITED,
     NGX_MCP_NUMBER(0)},
    {"mcp_max_streams", "overflow=", SRV(refuse), 0,
     NGX_MCP_CHOICE("park", "refuse", 1)},

    {"mcp_stream_idle_timeout", "", SRV(stream_idle_timeout), 0, NGX_MCP_TIMER},

    {"mcp_queue", "", SRV(queue), 0, NGX_MCP_NUMBER(1)},
    {"mcp_queue", "timeout=", SRV(queue_timeout), NGX_MCP_DEFAULT_QUEUE_TIMEOUT,
     NGX_MCP_TIMER},

    {"mcp_call_metrics", "", SRV(call_names), 0,
     NGX_MCP_CHOICE("off", "on", NGX_MCP_DEFAULT_NAMES)},
    {"mcp_call_metrics", "names=", SRV(call_names), .read = read_names,
     .min = 1},

    /* nginx reads these; their rows give the defaults */
    {"mcp_tasks", "", SRV(tasks), .preset = NGX_MCP_TASKS_IMPLIED},
    {"mcp_request_state", "", SRV(request_state), .preset = 1},
    {"mcp_foreign_ids", "", SRV(ignore_foreign), .preset = 0},
    {"mcp_redis_ssl_verify", "", SRV(redis_ssl.verify), .preset = 1},
    {"mcp_redis_ssl_verify_depth", "", SRV(redis_ssl.verify_depth),
     .preset = 4},
    {"mcp_redis_ssl_server_name", "", SRV(redis_ssl.server_name), .preset = 1},
    {.directive = NULL}};

void *
ngx_mcp_create_srv_conf(ngx_conf_t *cf)
{
    void *conf = ngx_pcalloc(cf->pool, sizeof(ngx_mcp_srv_conf_t));

    if (conf) {
        ngx_mcp_params_unset(ngx_mcp_srv_params, conf);
    }

    return conf;
}

void
ngx_mcp_inherit_srv_conf(ngx_mcp_srv_conf_t *mscf, ngx_mcp_srv_conf_t *prev)
{
    ngx_mcp_redis_ssl_conf_t *ssl = &mscf->redis_ssl, *outer = &prev->redis_ssl;

    mscf->redis = mscf->redis ? mscf->redis : prev->redis;
    mscf->secrets = mscf->secrets ? mscf->secrets : prev->secrets;
    mscf->lost = mscf->lost ? mscf->lost : prev->lost;

    ngx_conf_merge_str_value(ssl->name, outer->name, "");
    ngx_conf_merge_str_value(ssl->ciphers, outer->ciphers, "DEFAULT");
    ngx_conf_merge_str_value(ssl->trusted_certificate,
                             outer->trusted_certificate, "");
    ngx_conf_merge_str_value(ssl->crl, outer->crl, "");
    ngx_conf_merge_str_value(ssl->certificate, outer->certificate, "");
    ngx_conf_merge_str_value(ssl->certificate_key, outer->certificate_key, "");
    ngx_conf_merge_bitmask_value(
        ssl->protocols, outer->protocols,
        (NGX_CONF_BITMASK_SET | NGX_SSL_TLSv1_2 | NGX_SSL_TLSv1_3));

    ngx_mcp_params_merge(ngx_mcp_srv_params, mscf, prev);
}

char *
ngx_mcp_set_lost_session(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    u_char                  error[NGX_MAX_CONF_ERRSTR];
    ngx_int_t               status = NGX_ERROR;
    ngx_str_t              *args = cf->args->elts;
    ngx_mcp_srv_conf_t     *mscf = conf;
    ngx_mcp_lost_pattern_t *pattern;

    ngx_regex_compile_t rc = {
        .pattern = args[cf->args->nelts - 1],
        .pool = cf->pool,
        .options = NGX_REGEX_CASELESS,
        .err = {sizeof(error), error},
    };

    if (ngx_strncmp(args[1].data, "status=", 7) == 0) {
        status = ngx_atoi(args[1].data + 7, args[1].len - 7);
    }

    if (cf->args->nelts == 2 ? status != NGX_ERROR
                             : status < 200 || status > 599) {
        return "takes \"status=\" from 200 to 599, if any, and then one "
               "expression; put one that has spaces in quotes";
    }

    if (ngx_regex_compile(&rc) != NGX_OK) {
        return ngx_mcp_conf_error(cf, "%V", &rc.err);
    }

    if (mscf->lost == NULL) {
        mscf->lost = ngx_array_create(cf->pool, 2, sizeof(*pattern));
    }

    pattern = mscf->lost ? ngx_array_push(mscf->lost) : NULL;
    if (pattern == NULL) {
        return NGX_CONF_ERROR;
    }

    pattern->regex = rc.regex;
    pattern->status = status == NGX_ERROR ? 0 : (ngx_uint_t) status;

    return NGX_CONF_OK;
}
