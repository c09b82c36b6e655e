/*
 * mcp_allow_tool and mcp_deny_tool: which tools a request may see and call.
 *
 * All that "scope=" knows of a token is in two variables, which any module or
 * directive may define: $mcp_auth_scope, the granted scopes with spaces between
 * them, and, if it exists, $mcp_auth_resource_metadata, the URL for a
 * challenge.
 */

#ifndef NGX_MCP_PROXY_TOOLS_H
#define NGX_MCP_PROXY_TOOLS_H

#include "http/request.h"

typedef struct {
    ngx_str_t                 name;      /* empty for "all" or an expression */
    ngx_regex_t              *regex;     /* or NULL */
    ngx_http_complex_value_t *condition; /* if=, or NULL */
    ngx_str_t                 scope;     /* scope=, or empty */
    ngx_flag_t                deny;      /* it is an mcp_deny_tool */
} ngx_mcp_tool_rule_t;

/* The rules of one block. */
typedef struct ngx_mcp_tool_rules_s {
    ngx_array_t list;     /* ngx_mcp_tool_rule_t, in order */
    uint32_t    checksum; /* of their text; never 0 */
    ngx_int_t   granted;  /* with scope=, the index of $mcp_auth_scope */
    ngx_int_t   metadata; /* that of the metadata's URL, or NGX_DECLINED */
    u_char     *file;     /* where the first stands, for messages */
    ngx_uint_t  line;     /* its line */
} ngx_mcp_tool_rules_t;

/* Applies ctx->conf->tools to a classified request. Returns 0, or why not. */
ngx_mcp_outcome_e ngx_mcp_tools_check(ngx_mcp_ctx_t *ctx);

/* In the rewrite phase, ends a tools/list that is led out of the module. */
ngx_int_t ngx_mcp_tools_redirect_handler(ngx_http_request_t *r);

/* The rest is for a request with ctx->policy. */

/* Makes a list's header private. NGX_ERROR if the response must not pass. */
ngx_int_t ngx_mcp_tools_read_header(ngx_mcp_ctx_t *ctx);

/* Whether a body that is neither a call's nor an event stream may pass. */
ngx_flag_t ngx_mcp_tools_may_pass(ngx_mcp_ctx_t *ctx, ngx_uint_t status,
                                  const ngx_str_t *body);

#endif
