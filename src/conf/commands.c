/* The table of directives. */

#include "conf/directives.h"
#include "admin/admin.h"
#include "http/request.h"

#define NGX_MCP_HTTP_OR_UPS (NGX_HTTP_MAIN_CONF | NGX_HTTP_UPS_CONF)
#define NGX_MCP_ANY_LEVEL                                                      \
    (NGX_HTTP_MAIN_CONF | NGX_HTTP_SRV_CONF | NGX_HTTP_LOC_CONF)

static ngx_conf_bitmask_t ssl_protocols[] = {
    {ngx_string("TLSv1"), NGX_SSL_TLSv1},
    {ngx_string("TLSv1.1"), NGX_SSL_TLSv1_1},
    {ngx_string("TLSv1.2"), NGX_SSL_TLSv1_2},
    {ngx_string("TLSv1.3"), NGX_SSL_TLSv1_3},
    {ngx_null_string, 0},
};

static ngx_conf_enum_t keep_streams[] = {
    {ngx_string("off"), NGX_MCP_KEEP_OFF},
    {ngx_string("on"), NGX_MCP_KEEP_ON},
    {ngx_string("auto"), NGX_MCP_KEEP_AUTO},
    {ngx_null_string, 0},
};

static ngx_conf_enum_t foreign_ids[] = {
    {ngx_string("refuse"), 0},
    {ngx_string("ignore"), 1},
    {ngx_null_string, 0},
};

/* clang-format off */
ngx_command_t ngx_mcp_commands[] = {

    { ngx_string("mcp_affinity"),
      NGX_HTTP_UPS_CONF|NGX_CONF_ANY,
      ngx_mcp_set_affinity,
      NGX_HTTP_SRV_CONF_OFFSET,
      0,
      NULL },

    { ngx_string("mcp_drop_invalid_headers"),
      NGX_HTTP_MAIN_CONF|NGX_CONF_FLAG,
      ngx_conf_set_flag_slot,
      NGX_HTTP_MAIN_CONF_OFFSET,
      offsetof(ngx_mcp_main_conf_t, drop_invalid),
      NULL },

    { ngx_string("mcp_redis"),
      NGX_MCP_HTTP_OR_UPS|NGX_CONF_1MORE,
      ngx_mcp_set_redis,
      NGX_HTTP_SRV_CONF_OFFSET,
      0,
      NULL },

    { ngx_string("mcp_redis_ssl_verify"),
      NGX_MCP_HTTP_OR_UPS|NGX_CONF_FLAG,
      ngx_conf_set_flag_slot,
      NGX_HTTP_SRV_CONF_OFFSET,
      offsetof(ngx_mcp_srv_conf_t, redis_ssl.verify),
      NULL },

    { ngx_string("mcp_redis_ssl_verify_depth"),
      NGX_MCP_HTTP_OR_UPS|NGX_CONF_TAKE1,
      ngx_conf_set_num_slot,
      NGX_HTTP_SRV_CONF_OFFSET,
      offsetof(ngx_mcp_srv_conf_t, redis_ssl.verify_depth),
      NULL },

    { ngx_string("mcp_redis_ssl_server_name"),
      NGX_MCP_HTTP_OR_UPS|NGX_CONF_FLAG,
      ngx_conf_set_flag_slot,
      NGX_HTTP_SRV_CONF_OFFSET,
      offsetof(ngx_mcp_srv_conf_t, redis_ssl.server_name),
      NULL },

    { ngx_string("mcp_redis_ssl_name"),
      NGX_MCP_HTTP_OR_UPS|NGX_CONF_TAKE1,
      ngx_conf_set_str_slot,
      NGX_HTTP_SRV_CONF_OFFSET,
      offsetof(ngx_mcp_srv_conf_t, redis_ssl.name),
      NULL },

    { ngx_string("mcp_redis_ssl_protocols"),
      NGX_MCP_HTTP_OR_UPS|NGX_CONF_1MORE,
      ngx_conf_set_bitmask_slot,
      NGX_HTTP_SRV_CONF_OFFSET,
      offsetof(ngx_mcp_srv_conf_t, redis_ssl.protocols),
      ssl_protocols },

    { ngx_string("mcp_redis_ssl_ciphers"),
      NGX_MCP_HTTP_OR_UPS|NGX_CONF_TAKE1,
      ngx_conf_set_str_slot,
      NGX_HTTP_SRV_CONF_OFFSET,
      offsetof(ngx_mcp_srv_conf_t, redis_ssl.ciphers),
      NULL },

    { ngx_string("mcp_redis_ssl_trusted_certificate"),
      NGX_MCP_HTTP_OR_UPS|NGX_CONF_TAKE1,
      ngx_conf_set_str_slot,
      NGX_HTTP_SRV_CONF_OFFSET,
      offsetof(ngx_mcp_srv_conf_t, redis_ssl.trusted_certificate),
      NULL },

    { ngx_string("mcp_redis_ssl_crl"),
      NGX_MCP_HTTP_OR_UPS|NGX_CONF_TAKE1,
      ngx_conf_set_str_slot,
      NGX_HTTP_SRV_CONF_OFFSET,
      offsetof(ngx_mcp_srv_conf_t, redis_ssl.crl),
      NULL },

    { ngx_string("mcp_redis_ssl_certificate"),
      NGX_MCP_HTTP_OR_UPS|NGX_CONF_TAKE1,
      ngx_conf_set_str_slot,
      NGX_HTTP_SRV_CONF_OFFSET,
      offsetof(ngx_mcp_srv_conf_t, redis_ssl.certificate),
      NULL },

    { ngx_string("mcp_redis_ssl_certificate_key"),
      NGX_MCP_HTTP_OR_UPS|NGX_CONF_TAKE1,
      ngx_conf_set_str_slot,
      NGX_HTTP_SRV_CONF_OFFSET,
      offsetof(ngx_mcp_srv_conf_t, redis_ssl.certificate_key),
      NULL },

    { ngx_string("mcp_secret_file"),
      NGX_MCP_HTTP_OR_UPS|NGX_CONF_TAKE1,
      ngx_mcp_set_secret_file,
      NGX_HTTP_SRV_CONF_OFFSET,
      0,
      NULL },

    { ngx_string("mcp_state_path"),
      NGX_HTTP_MAIN_CONF|NGX_CONF_TAKE1,
      ngx_conf_set_str_slot,
      NGX_HTTP_MAIN_CONF_OFFSET,
      offsetof(ngx_mcp_main_conf_t, state_path),
      NULL },

    { ngx_string("mcp_store_failure"),
      NGX_MCP_HTTP_OR_UPS|NGX_CONF_TAKE1,
      ngx_mcp_set_params,
      NGX_HTTP_SRV_CONF_OFFSET,
      0,
      ngx_mcp_srv_params },

    { ngx_string("mcp_idle_timeout"),
      NGX_MCP_HTTP_OR_UPS|NGX_CONF_TAKE12,
      ngx_mcp_set_params,
      NGX_HTTP_SRV_CONF_OFFSET,
      0,
      ngx_mcp_srv_params },

    { ngx_string("mcp_recover"),
      NGX_MCP_HTTP_OR_UPS|NGX_CONF_TAKE12,
      ngx_mcp_set_params,
      NGX_HTTP_SRV_CONF_OFFSET,
      0,
      ngx_mcp_srv_params },

    { ngx_string("mcp_lost_session"),
      NGX_MCP_HTTP_OR_UPS|NGX_CONF_TAKE12,
      ngx_mcp_set_lost_session,
      NGX_HTTP_SRV_CONF_OFFSET,
      0,
      NULL },

    { ngx_string("mcp_foreign_ids"),
      NGX_MCP_HTTP_OR_UPS|NGX_CONF_TAKE1,
      ngx_conf_set_enum_slot,
      NGX_HTTP_SRV_CONF_OFFSET,
      offsetof(ngx_mcp_srv_conf_t, ignore_foreign),
      foreign_ids },

    { ngx_string("mcp_max_sessions"),
      NGX_MCP_HTTP_OR_UPS|NGX_CONF_1MORE,
      ngx_mcp_set_params,
      NGX_HTTP_SRV_CONF_OFFSET,
      0,
      ngx_mcp_srv_params },

    { ngx_string("mcp_max_streams"),
      NGX_MCP_HTTP_OR_UPS|NGX_CONF_1MORE,
      ngx_mcp_set_params,
      NGX_HTTP_SRV_CONF_OFFSET,
      0,
      ngx_mcp_srv_params },

    { ngx_string("mcp_stream_idle_timeout"),
      NGX_MCP_HTTP_OR_UPS|NGX_CONF_TAKE1,
      ngx_mcp_set_params,
      NGX_HTTP_SRV_CONF_OFFSET,
      0,
      ngx_mcp_srv_params },

    { ngx_string("mcp_queue"),
      NGX_MCP_HTTP_OR_UPS|NGX_CONF_TAKE12,
      ngx_mcp_set_params,
      NGX_HTTP_SRV_CONF_OFFSET,
      0,
      ngx_mcp_srv_params },

    { ngx_string("mcp_tasks"),
      NGX_MCP_HTTP_OR_UPS|NGX_CONF_FLAG,
      ngx_conf_set_flag_slot,
      NGX_HTTP_SRV_CONF_OFFSET,
      offsetof(ngx_mcp_srv_conf_t, tasks),
      NULL },

    { ngx_string("mcp_call_metrics"),
      NGX_MCP_HTTP_OR_UPS|NGX_CONF_TAKE12,
      ngx_mcp_set_params,
      NGX_HTTP_SRV_CONF_OFFSET,
      0,
      ngx_mcp_srv_params },

    { ngx_string("mcp_request_state"),
      NGX_MCP_HTTP_OR_UPS|NGX_CONF_FLAG,
      ngx_conf_set_flag_slot,
      NGX_HTTP_SRV_CONF_OFFSET,
      offsetof(ngx_mcp_srv_conf_t, request_state),
      NULL },

    { ngx_string("mcp"),
      NGX_MCP_ANY_LEVEL|NGX_CONF_TAKE1,
      ngx_mcp_set_upstream,
      NGX_HTTP_LOC_CONF_OFFSET,
      0,
      NULL },

    { ngx_string("mcp_owner"),
      NGX_MCP_ANY_LEVEL|NGX_CONF_TAKE1,
      ngx_http_set_complex_value_slot,
      NGX_HTTP_LOC_CONF_OFFSET,
      offsetof(ngx_mcp_loc_conf_t, owner),
      NULL },

    { ngx_string("mcp_key"),
      NGX_MCP_ANY_LEVEL|NGX_CONF_TAKE1,
      ngx_http_set_complex_value_slot,
      NGX_HTTP_LOC_CONF_OFFSET,
      offsetof(ngx_mcp_loc_conf_t, key),
      NULL },

    { ngx_string("mcp_remember_headers"),
      NGX_MCP_ANY_LEVEL|NGX_CONF_1MORE,
      ngx_mcp_set_remember_headers,
      NGX_HTTP_LOC_CONF_OFFSET,
      0,
      NULL },

    { ngx_string("mcp_heartbeat"),
      NGX_MCP_ANY_LEVEL|NGX_CONF_TAKE12,
      ngx_mcp_set_params,
      NGX_HTTP_LOC_CONF_OFFSET,
      0,
      ngx_mcp_loc_params },

    { ngx_string("mcp_keep_streams"),
      NGX_MCP_ANY_LEVEL|NGX_CONF_TAKE1,
      ngx_conf_set_enum_slot,
      NGX_HTTP_LOC_CONF_OFFSET,
      offsetof(ngx_mcp_loc_conf_t, keep_streams),
      keep_streams },

    { ngx_string("mcp_require_session"),
      NGX_MCP_ANY_LEVEL|NGX_CONF_FLAG,
      ngx_conf_set_flag_slot,
      NGX_HTTP_LOC_CONF_OFFSET,
      offsetof(ngx_mcp_loc_conf_t, require_session),
      NULL },

    { ngx_string("mcp_endpoint_rewrite"),
      NGX_MCP_ANY_LEVEL|NGX_CONF_TAKE2,
      ngx_mcp_set_endpoint_rewrite,
      NGX_HTTP_LOC_CONF_OFFSET,
      0,
      NULL },

    { ngx_string("mcp_inspect"),
      NGX_MCP_ANY_LEVEL|NGX_CONF_FLAG,
      ngx_conf_set_flag_slot,
      NGX_HTTP_LOC_CONF_OFFSET,
      offsetof(ngx_mcp_loc_conf_t, inspect),
      NULL },

    { ngx_string("mcp_allow_tool"),
      NGX_MCP_ANY_LEVEL|NGX_CONF_1MORE,
      ngx_mcp_set_tool_rule,
      NGX_HTTP_LOC_CONF_OFFSET,
      0,
      NULL },

    { ngx_string("mcp_deny_tool"),
      NGX_MCP_ANY_LEVEL|NGX_CONF_1MORE,
      ngx_mcp_set_tool_rule,
      NGX_HTTP_LOC_CONF_OFFSET,
      0,
      NULL },

    { ngx_string("mcp_health_check"),
      NGX_HTTP_LOC_CONF|NGX_CONF_ANY,
      ngx_mcp_set_health_check,
      NGX_HTTP_LOC_CONF_OFFSET,
      0,
      NULL },

    { ngx_string("mcp_metrics"),
      NGX_HTTP_LOC_CONF|NGX_CONF_NOARGS,
      ngx_mcp_set_handler,
      NGX_HTTP_LOC_CONF_OFFSET,
      0,
      (void *) ngx_mcp_metrics_handler },

    { ngx_string("mcp_admin"),
      NGX_HTTP_LOC_CONF|NGX_CONF_NOARGS|NGX_CONF_TAKE1,
      ngx_mcp_set_admin,
      NGX_HTTP_LOC_CONF_OFFSET,
      0,
      (void *) ngx_mcp_admin_handler },

    { ngx_string("mcp_error"),
      NGX_HTTP_LOC_CONF|NGX_CONF_TAKE1,
      ngx_mcp_set_error,
      NGX_HTTP_LOC_CONF_OFFSET,
      0,
      (void *) ngx_mcp_error_handler },

      ngx_null_command
};
/* clang-format on */
