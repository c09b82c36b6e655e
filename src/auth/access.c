/*
 * A request's token is checked before the location's rewrites, so that those
 * and limit_req have its variables. It is refused in the access phase, so that
 * limit_req counts bad requests too.
 */

#include "auth/private.h"

/* How long a request waits for keys, and how often it looks. */
#define WAIT_TIME 5000
#define POLL 20

/* Bytes of a token's value that a log line shows. */
#define MAX_SHOWN 200

#define CAUSE_ROW(id, label, status, message) {label, status, message},

const ngx_mcp_cause_t ngx_mcp_causes[] = {NGX_MCP_CAUSES(CAUSE_ROW)};

typedef struct {
    ngx_mcp_policy_t *policy;  /* that the verdict is for; NULL before it */
    ngx_mcp_source_t *source;  /* and the keys */
    ngx_mcp_cause_e   cause;   /* the verdict */
    ngx_mcp_token_t  *token;   /* if it is valid */
    char             *culprit; /* the value that failed, as JSON; or NULL */
    ngx_uint_t        fetch;   /* the one that it waits for, or 0 */
    ngx_msec_t        asked;   /* since when */
    ngx_uint_t        version; /* of the keys that it has tried */
    ngx_mcp_cause_e   refused; /* the verdict that was logged and counted */
} auth_ctx_t;

static void
free_ctx(void *data)
{
    auth_ctx_t *ctx = data;

    ngx_mcp_token_release(ctx->token);
    ngx_free(ctx->culprit);

    ctx->token = NULL;
    ctx->culprit = NULL;
}

/* An internal redirect clears a module's context, but not the pool. */
static auth_ctx_t *
find_ctx(ngx_http_request_t *r)
{
    ngx_pool_cleanup_t *cln;
    auth_ctx_t *ctx = ngx_http_get_module_ctx(r, ngx_http_mcp_auth_module);

    for (cln = r->pool->cleanup; cln && ctx == NULL; cln = cln->next) {
        if (cln->handler == free_ctx) {
            ctx = cln->data;
        }
    }

    return ctx;
}

const ngx_mcp_token_t *
ngx_mcp_token_of(ngx_http_request_t *r)
{
    auth_ctx_t *ctx = find_ctx(r);

    return ctx ? ctx->token : NULL;
}

const ngx_mcp_cause_t *
ngx_mcp_refusal_of(ngx_http_request_t *r)
{
    auth_ctx_t *ctx = find_ctx(r);

    return ctx && ctx->refused ? &ngx_mcp_causes[ctx->refused] : NULL;
}

/*
 * A browser's has no credential and no session. With a body, it could be a call
 * to a script that ignores the method.
 */
static ngx_flag_t
is_preflight(ngx_http_request_t *r)
{
    ngx_str_t        name;
    ngx_uint_t       i;
    ngx_flag_t       asks = 0;
    ngx_list_part_t *part;
    ngx_table_elt_t *h;

    if (r->method != NGX_HTTP_OPTIONS || r->headers_in.content_length_n > 0
        || r->headers_in.chunked || r->headers_in.authorization)
    {
        return 0;
    }

    for (part = &r->headers_in.headers.part; part; part = part->next) {
        for (i = 0, h = part->elts; i < part->nelts; i++, h++) {
            name = (ngx_str_t){h->key.len, h->lowcase_key};

            if (ngx_mcp_str_is(&name, "mcp-session-id")) {
                return 0;
            }

            if (ngx_mcp_str_is(&name, "access-control-request-method")) {
                asks = 1;
            }
        }
    }

    return asks;
}

static ngx_str_t
bearer_token(ngx_http_request_t *r)
{
    ngx_str_t        text = ngx_null_string;
    ngx_table_elt_t *h = r->headers_in.authorization;

    if (h && h->value.len > 7
        && ngx_strncasecmp(h->value.data, (u_char *) "bearer ", 7) == 0)
    {
        text = (ngx_str_t){h->value.len - 7, h->value.data + 7};
    }

    while (text.len && text.data[0] == ' ') {
        (void) ngx_mcp_str_take(&text, 1);
    }

    return text;
}

static ngx_int_t
judge(ngx_http_request_t *r, auth_ctx_t *ctx, ngx_mcp_auth_loc_conf_t *conf)
{
    ngx_str_t     text = bearer_token(r);
    ngx_mcp_jwt_t jwt = {.header = NULL};

    free_ctx(ctx);

    if (text.len == 0) {
        ctx->cause = NGX_MCP_CAUSE_MISSING;
        return NGX_OK;
    }

    ngx_mcp_source_update(conf->source, r->connection->log);

    ctx->cause = NGX_MCP_CAUSE_NONE;
    ctx->token = ngx_mcp_token_find(conf, &text);

    if (ctx->token == NULL) {
        ngx_mcp_debug_log(r->connection->log, "auth verifies a token");

        ctx->cause =
            ngx_mcp_jwt_check(&jwt, &text, &conf->policy->expected, ngx_time());

        if (!ctx->cause) {
            ctx->cause = ngx_mcp_jwt_verify(&jwt, &conf->source->set);
        }

        if (!ctx->cause) {
            ctx->token = ngx_mcp_token_add(conf, &jwt);

        } else if (jwt.culprit) {
            ctx->culprit =
                json_dumps(jwt.culprit,
                           JSON_ENCODE_ANY | JSON_ENSURE_ASCII | JSON_COMPACT);
        }

        ngx_mcp_jwt_free(&jwt);
    }

    if (ctx->token
        && !ngx_mcp_claims_grant(ctx->token->claims, conf->policy->scope))
    {
        ctx->cause = NGX_MCP_CAUSE_SCOPE;
    }

    return ctx->token || ctx->cause ? NGX_OK : NGX_ERROR;
}

static ngx_flag_t
may_wait(auth_ctx_t *ctx, ngx_mcp_source_t *source)
{
    return source->state->ended < ctx->fetch
           && ngx_current_msec - ctx->asked < WAIT_TIME;
}

static void
pause_request(ngx_http_request_t *r)
{
    r->connection->write->delayed = 1;
    ngx_add_timer(r->connection->write, POLL);
}

static void
on_poll(ngx_http_request_t *r)
{
    auth_ctx_t              *ctx = find_ctx(r);
    ngx_event_t             *wev = r->connection->write;
    ngx_mcp_auth_loc_conf_t *conf;

    conf = ngx_http_get_module_loc_conf(r, ngx_http_mcp_auth_module);

    if (ngx_handle_write_event(wev, 0) != NGX_OK) {
        ngx_http_finalize_request(r, NGX_HTTP_INTERNAL_SERVER_ERROR);
        return;
    }

    if (wev->delayed) {
        return;
    }

    if (may_wait(ctx, conf->source)
        && ctx->version == conf->source->state->version) {
        pause_request(r);
        return;
    }

    if (ngx_handle_read_event(r->connection->read, 0) != NGX_OK) {
        ngx_http_finalize_request(r, NGX_HTTP_INTERNAL_SERVER_ERROR);
        return;
    }

    r->read_event_handler = ngx_http_block_reading;
    r->write_event_handler = ngx_http_core_run_phases;

    ngx_http_core_run_phases(r);
}

/* Returns whether the request now waits for a fetch of the keys. */
static ngx_flag_t
wait_for_keys(ngx_http_request_t *r, auth_ctx_t *ctx, ngx_mcp_source_t *source,
              ngx_uint_t ended)
{
    if (!source->fetched
        || (ctx->cause != NGX_MCP_CAUSE_UNKNOWN_KEY
            && ctx->cause != NGX_MCP_CAUSE_NO_KEYS))
    {
        return 0;
    }

    if (ctx->fetch == 0) {
        ctx->fetch = ngx_mcp_fetch_ask(source);
        ctx->asked = ngx_current_msec;

    } else if (ended >= ctx->fetch
               || ngx_current_msec - ctx->asked >= WAIT_TIME) {
        return 0;
    }

    ngx_mcp_debug_log(r->connection->log, "auth waits for keys");

    ctx->version = source->version;

    r->read_event_handler = ngx_http_test_reading;
    r->write_event_handler = on_poll;
    pause_request(r);

    return 1;
}

ngx_int_t
ngx_mcp_auth_check_handler(ngx_http_request_t *r)
{
    auth_ctx_t              *ctx;
    ngx_uint_t               ended;
    ngx_pool_cleanup_t      *cln;
    ngx_mcp_auth_loc_conf_t *conf;

    conf = ngx_http_get_module_loc_conf(r, ngx_http_mcp_auth_module);

    if (conf->policy == NULL || r != r->main) {
        return NGX_DECLINED;
    }

    ctx = find_ctx(r);

    if (ctx == NULL) {
        cln = ngx_pool_cleanup_add(r->pool, sizeof(auth_ctx_t));
        if (cln == NULL) {
            return NGX_HTTP_INTERNAL_SERVER_ERROR;
        }

        cln->handler = free_ctx;
        ctx = cln->data;
        ngx_memzero(ctx, sizeof(auth_ctx_t));
    }

    ngx_http_set_ctx(r, ctx, ngx_http_mcp_auth_module);

    if (ctx->policy == conf->policy && ctx->source == conf->source) {
        return NGX_DECLINED;
    }

    /* read first, so that the keys are at least those of that fetch */
    ended = conf->source->state->ended;
    ctx->policy = NULL;

    if (judge(r, ctx, conf) != NGX_OK) {
        return NGX_HTTP_INTERNAL_SERVER_ERROR;
    }

    if (wait_for_keys(r, ctx, conf->source, ended)) {
        return NGX_DONE;
    }

    ctx->policy = conf->policy;
    ctx->source = conf->source;
    ctx->fetch = 0;

    return NGX_DECLINED;
}

ngx_table_elt_t *
ngx_mcp_auth_header(ngx_http_request_t *r, const char *name, const char *value)
{
    ngx_table_elt_t *h = ngx_list_push(&r->headers_out.headers);

    if (h) {
        *h = (ngx_table_elt_t){.hash = 1,
                               .key = {ngx_strlen(name), (u_char *) name},
                               .value = {ngx_strlen(value), (u_char *) value}};
    }

    return h;
}

/* RFC 6750: a request without a token gets no error code. */
static ngx_int_t
challenge(ngx_http_request_t *r, auth_ctx_t *ctx)
{
    u_char           *text, *p;
    ngx_table_elt_t  *h;
    ngx_mcp_policy_t *policy = ctx->policy;
    const char       *message = ngx_mcp_causes[ctx->cause].message;

    text = ngx_pnalloc(r->pool, 128 + ngx_strlen(message) + policy->scope.len
                                    + policy->url.len);
    if (text == NULL) {
        return NGX_ERROR;
    }

    p = ngx_sprintf(text, "Bearer ");

    if (ctx->cause != NGX_MCP_CAUSE_MISSING) {
        p = ngx_sprintf(p, "error=\"%s\", error_description=\"%s\", ",
                        ctx->cause == NGX_MCP_CAUSE_SCOPE ? "insufficient_scope"
                                                          : "invalid_token",
                        message);
    }

    if (policy->scope.len) {
        p = ngx_sprintf(p, "scope=\"%V\", ", &policy->scope);
    }

    (void) ngx_sprintf(p, "resource_metadata=\"%V\"%Z", &policy->url);

    h = ngx_mcp_auth_header(r, "WWW-Authenticate", (char *) text);

    /* "satisfy any" takes it back through this */
    if (r->headers_out.www_authenticate == NULL) {
        r->headers_out.www_authenticate = h;
    }

    return h ? NGX_OK : NGX_ERROR;
}

static void
report(ngx_http_request_t *r, auth_ctx_t *ctx)
{
    ngx_uint_t level = NGX_LOG_ERR;
    size_t     len = ctx->culprit ? ngx_strlen(ctx->culprit) : 0;

    /* every client begins with the one, and comes to the other */

    if (ctx->cause == NGX_MCP_CAUSE_MISSING
        || ctx->cause == NGX_MCP_CAUSE_EXPIRED) {
        level = NGX_LOG_INFO;
    }

    ngx_log_error(level, r->connection->log, 0,
                  "mcp auth refused a request: %s%s%*s",
                  ngx_mcp_causes[ctx->cause].message, len ? ", it has: " : "",
                  ngx_min(len, MAX_SHOWN), len ? ctx->culprit : "");

    (void) ngx_atomic_fetch_add(&ctx->source->state->refusals[ctx->cause], 1);
}

static ngx_int_t
give_verdict(ngx_http_request_t *r)
{
    auth_ctx_t              *ctx;
    ngx_mcp_auth_loc_conf_t *conf;

    conf = ngx_http_get_module_loc_conf(r, ngx_http_mcp_auth_module);

    if (conf->policy == NULL || is_preflight(r)) {
        return NGX_DECLINED;
    }

    ctx = find_ctx(r);

    if (ctx == NULL || ctx->policy != conf->policy
        || ctx->source != conf->source) {
        ngx_log_error(NGX_LOG_ERR, r->connection->log, 0,
                      "mcp auth refused a request that has skipped the "
                      "rewrite phase of its location");
        return NGX_HTTP_INTERNAL_SERVER_ERROR;
    }

    if (ctx->cause == NGX_MCP_CAUSE_NONE) {
        return NGX_OK;
    }

    /* error_page may bring it here again */

    if (!ctx->refused) {
        ctx->refused = ctx->cause;
        report(r, ctx);

        if (ctx->cause == NGX_MCP_CAUSE_NO_KEYS
                ? ngx_mcp_auth_header(r, "Retry-After", "2") == NULL
                : challenge(r, ctx) != NGX_OK)
        {
            return NGX_HTTP_INTERNAL_SERVER_ERROR;
        }
    }

    return (ngx_int_t) ngx_mcp_causes[ctx->cause].status;
}

static ngx_flag_t
any_satisfies(ngx_http_request_t *r)
{
    ngx_http_core_loc_conf_t *clcf;

    clcf = ngx_http_get_module_loc_conf(r, ngx_http_core_module);

    return clcf->satisfy == NGX_HTTP_SATISFY_ANY;
}

/* Under "satisfy any", a refusal waits until no other module has admitted. */
ngx_int_t
ngx_mcp_auth_access_handler(ngx_http_request_t *r)
{
    auth_ctx_t *ctx = ngx_http_get_module_ctx(r, ngx_http_mcp_auth_module);

    return ctx && ctx->cause && any_satisfies(r) ? NGX_DECLINED
                                                 : give_verdict(r);
}

ngx_int_t
ngx_mcp_auth_last_access_handler(ngx_http_request_t *r)
{
    return any_satisfies(r) ? give_verdict(r) : NGX_DECLINED;
}

ngx_int_t
ngx_mcp_auth_check_early(ngx_http_request_t *r)
{
    ngx_int_t rc;

    if (any_satisfies(r)) {
        return NGX_DECLINED;
    }

    rc = ngx_mcp_auth_check_handler(r);

    if (rc == NGX_DECLINED) {
        rc = give_verdict(r);
    }

    return rc == NGX_OK ? NGX_DECLINED : rc;
}
