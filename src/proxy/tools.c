#include "proxy/tools.h"

#include "format/crypto.h"
#include "protocol/tool_list.h"
#include "proxy/private.h"

/*
 * A legacy message is answered on a stream that any edge may hold. So what has
 * been decided for it travels in its id, sealed: the client's id, a zero byte,
 * and then the state of the rules for a list, or nothing for a denied call.
 * The route has told the message which rules its stream has.
 */
#define MARK "\"ngx-mcp-tools."
#define PING "{\"jsonrpc\":\"2.0\",\"method\":\"ping\",\"id\":0}"
#define REQUEST "{\"method\":\"\",\"id\":%V}"

#define CHALLENGE "Bearer error=\"insufficient_scope\", scope=\"%V%V\""
#define METADATA ", resource_metadata=\"%V\""

/* A location's rules, as they stand for one request. */
typedef struct ngx_mcp_policy_s {
    ngx_mcp_tool_rules_t *rules; /* the location's */
    ngx_str_t             state; /* a byte for each: whether its if= holds */
    ngx_flag_t lists;  /* the response to this very request is a list */
    ngx_flag_t denied; /* a ping has been sent in place of a legacy call */
    ngx_log_t *log;    /* the request's */
    struct ngx_mcp_policy_s *earlier; /* that before a redirect, or NULL */
} ngx_mcp_policy_t;

static const ngx_str_t seal_context = ngx_string("tools");

/* The rule that decides; one that allows if none matches. */
static const ngx_mcp_tool_rule_t *
find_rule(const ngx_mcp_policy_t *policy, ngx_str_t name)
{
    static const ngx_mcp_tool_rule_t allow, deny = {.deny = 1};

    ngx_int_t            rc;
    ngx_uint_t           i;
    ngx_mcp_tool_rule_t *rule = policy->rules->list.elts;

    if (name.len == 0) {
        return &deny;
    }

    for (i = 0; i < policy->rules->list.nelts; i++, rule++) {

        if (!policy->state.data[i]
            || (rule->name.len && !ngx_mcp_str_equal(&rule->name, &name)))
        {
            continue;
        }

        rc = rule->regex ? ngx_regex_exec(rule->regex, &name, NULL, 0) : 0;

        if (rc >= 0) {
            return rule;
        }

        if (rc != NGX_REGEX_NO_MATCHED) {
            ngx_log_error(NGX_LOG_ERR, policy->log, 0,
                          "mcp denies a tool, since the expression of rule %ui "
                          "failed: %i",
                          i + 1, rc);
            return &deny;
        }
    }

    return &allow;
}

static ngx_flag_t
is_shown(void *data, const ngx_str_t *name)
{
    ngx_mcp_policy_t *policy;

    for (policy = data; policy; policy = policy->earlier) {
        if (find_rule(policy, *name)->deny) {
            return 0;
        }
    }

    return 1;
}

static ngx_int_t
make_policy(ngx_mcp_ctx_t *ctx)
{
    u_char               *p;
    ngx_str_t             value;
    ngx_uint_t            i;
    ngx_mcp_policy_t     *policy;
    ngx_mcp_tool_rules_t *rules = ctx->conf->tools;
    ngx_mcp_tool_rule_t  *rule = rules->list.elts;
    size_t                len = rules->list.nelts;

    policy = ngx_palloc(ctx->r->pool, sizeof(ngx_mcp_policy_t) + len);
    if (policy == NULL) {
        return NGX_ERROR;
    }

    *policy = (ngx_mcp_policy_t){.rules = rules,
                                 .state = {len, (u_char *) (policy + 1)},
                                 .log = ctx->r->connection->log,
                                 .earlier = ctx->policy};

    if (ngx_mcp_str_is(&ctx->method, "tools/list") && !ctx->legacy) {
        policy->lists = 1;
    }

    p = policy->state.data;

    for (i = 0; i < rules->list.nelts; i++, rule++) {
        ngx_str_set(&value, "1");

        if (rule->condition
            && ngx_http_complex_value(ctx->r, rule->condition, &value)
                   != NGX_OK)
        {
            return NGX_ERROR;
        }

        *p++ = value.len && !ngx_mcp_str_is(&value, "0");
    }

    ctx->policy = policy;

    return NGX_OK;
}

/* Empty unless it can stand between quotes in a header. */
static ngx_str_t
read_variable(ngx_http_request_t *r, ngx_int_t index)
{
    ngx_str_t                  value, rest, none = ngx_string("");
    ngx_http_variable_value_t *v;

    v = index < 0 ? NULL : ngx_http_get_flushed_variable(r, index);

    if (v == NULL || v->not_found || v->len == 0) {
        return none;
    }

    rest = (ngx_str_t){v->len, v->data};
    value = ngx_mcp_str_until(&rest, "\"\\\r\n");

    return rest.len ? none : value;
}

static ngx_mcp_outcome_e
check_scope(ngx_mcp_ctx_t *ctx, const ngx_str_t *scope)
{
    static const ngx_str_t name = ngx_string("WWW-Authenticate");

    ngx_http_request_t *r = ctx->r;
    ngx_str_t           rest = read_variable(r, ctx->conf->tools->granted);
    ngx_str_t           word, url, challenge;
    ngx_str_t           kept = {0, ngx_pnalloc(r->pool, rest.len + 1)};

    if (kept.data == NULL) {
        return NGX_MCP_EDGE_FAILED;
    }

    while (rest.len) {
        word = ngx_mcp_str_until(&rest, " ");

        if (ngx_mcp_str_equal(&word, scope)) {
            return 0;
        }

        /* MCP keeps the request for a refresh token out of a challenge */

        if (word.len && !ngx_mcp_str_is(&word, "offline_access")) {
            kept.len =
                ngx_sprintf(kept.data + kept.len, "%V ", &word) - kept.data;
        }

        (void) ngx_mcp_str_cut(&rest, " ");
    }

    url = read_variable(r, ctx->conf->tools->metadata);

    /* a client may ask for just these, and must not lose what it has */

    if (ngx_mcp_str_print(r->pool, &challenge,
                          url.len ? CHALLENGE METADATA : CHALLENGE, &kept,
                          scope, &url)
            != NGX_OK
        || !ngx_mcp_header_add(&r->headers_out.headers, &name, &challenge))
    {
        return NGX_MCP_EDGE_FAILED;
    }

    return NGX_MCP_INSUFFICIENT_SCOPE;
}

/* Sends the server "body" for the client's "id", with "state" sealed in. */
static ngx_mcp_outcome_e
send_marked(ngx_mcp_ctx_t *ctx, const ngx_str_t *body, const ngx_str_t *id,
            const ngx_str_t *state)
{
    ngx_str_t           plain, text;
    ngx_pool_t         *pool = ctx->r->pool;
    ngx_mcp_json_edit_t edit;

    ngx_mcp_debug(ctx, "leaves its verdict on tools to the legacy stream");

    if (ngx_mcp_str_print(pool, &plain, "%V%Z%V", id, state) != NGX_OK
        || ngx_mcp_seal(pool, &ctx->up->keyring, &seal_context, &plain, &text)
               != NGX_OK
        || ngx_mcp_str_encode(pool, &text, text) != NGX_OK
        || ngx_mcp_str_print(pool, &edit.with, MARK "%V\"", &text) != NGX_OK
        || ngx_mcp_json_member(body, "id", &edit.span) != NGX_OK
        || ngx_mcp_request_set_body(ctx->r, body, &edit, 1) != NGX_OK)
    {
        return NGX_MCP_EDGE_FAILED;
    }

    return 0;
}

static ngx_mcp_outcome_e
check_legacy_list(ngx_mcp_ctx_t *ctx, const ngx_str_t *id)
{
    if (ctx->stream_rules != ctx->conf->tools->checksum) {
        ngx_log_error(NGX_LOG_WARN, ctx->r->connection->log, 0,
                      "mcp refuses \"tools/list\", since its legacy stream was "
                      "opened under other rules on tools");
        return NGX_MCP_SESSION_CLOSED;
    }

    return id->len ? send_marked(ctx, &ctx->body, id, &ctx->policy->state) : 0;
}

ngx_mcp_outcome_e
ngx_mcp_tools_check(ngx_mcp_ctx_t *ctx)
{
    static const ngx_str_t ping = ngx_string(PING), none = ngx_string("");

    ngx_str_t                  id = ngx_null_string;
    const ngx_mcp_tool_rule_t *rule;

    /* any GET may turn out to be a stream, which must then be readable */

    if (make_policy(ctx) != NGX_OK
        || ngx_mcp_request_uncompressed(ctx->r) != NGX_OK)
    {
        return NGX_MCP_EDGE_FAILED;
    }

    if (ctx->r->method != NGX_HTTP_POST) {
        return 0;
    }

    if (!ctx->checked) {
        return NGX_MCP_UNCLASSIFIABLE;
    }

    /* a server may not miss "jsonrpc" */
    if (ctx->kind == NGX_MCP_KIND_PLAIN) {
        ctx->rpc = 1;
    }

    if (ctx->legacy) {
        (void) ngx_mcp_rpc_id(&ctx->body, &id);
    }

    if (ctx->legacy && ngx_mcp_str_is(&ctx->method, "tools/list")) {
        return check_legacy_list(ctx, &id);
    }

    if (!ngx_mcp_str_is(&ctx->method, "tools/call")) {
        return 0;
    }

    rule = find_rule(ctx->policy, ngx_mcp_request_name(ctx));

    ngx_mcp_debug(ctx, "rules %s the tool, scope: \"%V\"",
                  rule->deny ? "deny" : "allow", &rule->scope);

    if (!rule->deny) {
        return rule->scope.len ? check_scope(ctx, &rule->scope) : 0;
    }

    /* a legacy client waits on its stream, where a ping becomes the error */

    if (id.len == 0 || ctx->stream_rules == 0
        || ngx_mcp_request_header(ctx->r, "Mcp-Method", NULL))
    {
        return NGX_MCP_TOOL_DENIED;
    }

    ctx->policy->denied = 1;

    return send_marked(ctx, &ping, &id, &none);
}

static ngx_uint_t
tools_needs(ngx_mcp_ctx_t *ctx)
{
    if (ctx->policy == NULL) {
        return 0;
    }

    /* some legacy servers repeat a result in the response to its POST */

    if (ctx->policy->lists || ctx->stream || ctx->legacy) {
        return NGX_MCP_NEED_ALL;
    }

    /* a server gives a list to any request of the session that has its id */

    if (ctx->kind == NGX_MCP_KIND_CALL
        && ctx->up->mode != NGX_MCP_MODE_STATELESS) {
        return NGX_MCP_NEED_ALL;
    }

    /* with Last-Event-ID, it may replay one to a GET that asks for no stream */

    return ctx->r->method == NGX_HTTP_GET
                   && ngx_mcp_str_has(&ctx->r->headers_out.content_type,
                                      "text/event-stream")
               ? NGX_MCP_NEED_ALL
               : 0;
}

/* Gives the client its id back. NGX_DECLINED if the message has no mark. */
static ngx_int_t
take_mark(ngx_mcp_ctx_t *ctx, ngx_mcp_message_t *message, ngx_str_t *state)
{
    ngx_int_t           rc;
    ngx_str_t           text;
    ngx_mcp_json_edit_t edit;

    (void) ngx_mcp_json_member(&message->text, "id", &edit.span);
    text = edit.span;

    if (!ngx_mcp_str_cut(&text, MARK)) {
        return NGX_DECLINED;
    }

    if (ngx_mcp_message_pool(message) == NULL) {
        return NGX_ERROR;
    }

    rc = ngx_mcp_str_decode(message->pool, &text,
                            ngx_mcp_str_until(&text, "\""));
    if (rc != NGX_OK) {
        return rc;
    }

    if (ngx_mcp_unseal(message->pool, &ctx->up->keyring, &seal_context, &text,
                       state)
        != NGX_OK)
    {
        return NGX_DECLINED;
    }

    edit.with = ngx_mcp_str_until(state, "");
    (void) ngx_mcp_str_cut(state, "\0");

    return ngx_mcp_message_edit(message, &edit, 1);
}

/* Puts an error in a response's place, or drops one that shows no id. */
static ngx_int_t
replace_with_error(ngx_mcp_message_t *message, ngx_mcp_outcome_e outcome)
{
    ngx_str_t                id, request;
    ngx_mcp_json_edit_t      edit = {.span = message->text};
    const ngx_mcp_outcome_t *o = &ngx_mcp_outcomes[outcome];
    ngx_mcp_rpc_error_t      error = {o->code, o->message, o->name};

    if (message->kind == NGX_MCP_RPC_METHOD
        || ngx_mcp_json_member(&message->text, "id", &id) != NGX_OK)
    {
        return NGX_DONE;
    }

    if (ngx_mcp_str_print(message->pool, &request, REQUEST, &id) != NGX_OK) {
        return NGX_ERROR;
    }

    return ngx_mcp_rpc_error(message->pool, &request, &error, &edit.with)
                   == NGX_OK
               ? ngx_mcp_message_edit(message, &edit, 1)
               : NGX_DONE;
}

static void
log_unreadable(ngx_mcp_ctx_t *ctx)
{
    ngx_mcp_log(NGX_LOG_ERR, ctx,
                "mcp server \"%V\" sent what may list tools, in a form that "
                "cannot be filtered",
                &ctx->route.server);
}

static ngx_int_t
tools_read(ngx_mcp_ctx_t *ctx, ngx_mcp_message_t *message)
{
    ngx_int_t           n;
    ngx_str_t           state;
    ngx_mcp_policy_t    policy = *ctx->policy;
    ngx_mcp_json_edit_t edits[NGX_MCP_TOOL_LIST_EDITS];

    n = ctx->legacy ? take_mark(ctx, message, &state) : NGX_DECLINED;

    if (n == NGX_ERROR) {
        return NGX_ERROR;
    }

    if (n == NGX_OK && state.len == 0) {
        return replace_with_error(message, NGX_MCP_TOOL_DENIED);
    }

    /* the POST's conditions are newer than the stream's */

    if (n == NGX_OK && state.len == policy.state.len) {
        policy.state = state;
    }

    /* where a list is due, only a readable error gets the benefit of doubt */

    if (!(policy.lists
          && (ngx_mcp_is_success(ctx->r)
              || ngx_mcp_response_is_compressed(ctx->r)))
        && !ngx_mcp_tool_list_suspect(&message->text))
    {
        return NGX_OK;
    }

    if (ngx_mcp_message_pool(message) == NULL) {
        return NGX_ERROR;
    }

    n = ngx_mcp_tool_list_filter(message->pool, &message->text, is_shown,
                                 &policy, edits);

    if (n == NGX_DECLINED) {
        log_unreadable(ctx);

        return ctx->stream ? replace_with_error(message, NGX_MCP_SERVER_FAILED)
                           : NGX_DONE;
    }

    ngx_mcp_debug(ctx, "rules on tools make %i edits", n);

    return n > 0 ? ngx_mcp_message_edit(message, edits, n) : n;
}

const ngx_mcp_filter_t ngx_mcp_tools_filter = {tools_needs, tools_read};

ngx_int_t
ngx_mcp_tools_read_header(ngx_mcp_ctx_t *ctx)
{
    static const char *const  sharing[] = {"Cache-Control", "CDN-Cache-Control",
                                           "Surrogate-Control",
                                           "X-Accel-Expires", NULL};
    static const ngx_keyval_t own = {
        ngx_string("Cache-Control"),
        ngx_string("private, no-store, no-transform")};

    ngx_uint_t          i;
    ngx_table_elt_t    *h;
    ngx_http_request_t *r = ctx->r;
    ngx_list_t         *headers = &r->headers_out.headers;

    if (r->headers_out.status < NGX_HTTP_OK) {
        ngx_mcp_log(NGX_LOG_ERR, ctx,
                    "mcp server \"%V\" sent status %ui, behind which "
                    "tools cannot be filtered",
                    &ctx->route.server, r->headers_out.status);
        return NGX_ERROR;
    }

#if (NGX_HTTP_CACHE)

    if (r->cached && tools_needs(ctx)) {
        ngx_mcp_log(NGX_LOG_ERR, ctx,
                    "mcp cannot filter the tools in a cached response; keep "
                    "\"%V\" out of the cache",
                    &r->uri);
        return NGX_ERROR;
    }

#endif

    if (ctx->policy->denied && ngx_mcp_is_success(r)) {
        ngx_mcp_set_outcome(ctx, NGX_MCP_TOOL_DENIED);
    }

    if (!ctx->policy->lists) {
        return NGX_OK;
    }

    ngx_http_clear_etag(r);

    for (i = 0; sharing[i]; i++) {
        while ((h = ngx_mcp_header_find(headers, sharing[i], NULL)) != NULL) {
            h->hash = 0;
        }
    }

    return ngx_mcp_header_add(headers, &own.key, &own.value) ? NGX_OK
                                                             : NGX_ERROR;
}

ngx_flag_t
ngx_mcp_tools_may_pass(ngx_mcp_ctx_t *ctx, ngx_uint_t status,
                       const ngx_str_t *body)
{
    /* a success that is not JSON may be a compressed stream */

    if (ngx_mcp_tool_list_suspect(body)
        || (status / 100 == 2 && body->len && !ngx_mcp_json_framed(body)))
    {
        log_unreadable(ctx);
        return 0;
    }

    return 1;
}

ngx_int_t
ngx_mcp_tools_redirect_handler(ngx_http_request_t *r)
{
    ngx_mcp_ctx_t      *ctx;
    ngx_mcp_loc_conf_t *conf;

    ctx = r == r->main ? ngx_mcp_ctx_find(r) : NULL;

    if (ctx == NULL || ctx->policy == NULL || !ctx->policy->lists
        || r->post_action) {
        return NGX_DECLINED;
    }

    /* the filter goes on in the first; the others only word an error */

    conf = ngx_http_get_module_loc_conf(r, ngx_http_mcp_module);

    if (conf->upstream || conf->error_message.len
        || (r->err_status && r->content_handler == NULL))
    {
        return NGX_DECLINED;
    }

    ngx_mcp_log(NGX_LOG_ERR, ctx,
                "mcp cannot filter tools after a redirect of \"%V\" to a "
                "location without \"mcp\"",
                &ctx->method);

    ngx_http_clean_header(r);
    ngx_http_finalize_request(r,
                              ngx_mcp_send_error(ctx, NGX_MCP_SERVER_FAILED));

    return NGX_DONE;
}
