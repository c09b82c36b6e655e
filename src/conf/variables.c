#include "conf/directives.h"
#include "format/kvlist.h"
#include "proxy/proxy.h"

/* Of a value that a client chooses. */
#define MAX_TEXT 1024

#define MAX_PRINT 32

static const ngx_str_t none = ngx_null_string;

static ngx_str_t
get_outcome(ngx_mcp_ctx_t *ctx)
{
    return !ctx->outcome && (ctx->state <= NGX_MCP_REQUEST_READING || !ctx->up)
               ? none
               : ngx_mcp_outcomes[ctx->outcome].name;
}

/* A number or a label; empty if memory is short. */
static ngx_str_t
print(ngx_http_request_t *r, const char *format, ...)
{
    va_list   args;
    ngx_str_t text = {0, ngx_pnalloc(r->pool, MAX_PRINT)};

    if (text.data) {
        va_start(args, format);
        text.len =
            ngx_vsnprintf(text.data, MAX_PRINT, format, args) - text.data;
        va_end(args);
    }

    return text;
}

static ngx_str_t
label_of_header(ngx_http_request_t *r)
{
    ngx_str_t      id = ngx_mcp_header_value(r, NGX_MCP_SESSION_HEADER);
    ngx_mcp_hash_t key;

    if (id.len == 0) {
        return id;
    }

    ngx_mcp_session_key(&key, &id);

    return print(r, "%*xs", NGX_MCP_LABEL_LEN, key.bytes);
}

static ngx_str_t
get_session(ngx_mcp_ctx_t *ctx)
{
    return ctx->has_key
               ? print(ctx->r, "%*xs", NGX_MCP_LABEL_LEN, ctx->use.key.bytes)
               : label_of_header(ctx->r);
}

static ngx_str_t
get_server(ngx_mcp_ctx_t *ctx)
{
    return ctx->route.server;
}

static ngx_str_t
get_upstream(ngx_mcp_ctx_t *ctx)
{
    return ctx->up ? ctx->up->name : none;
}

static ngx_str_t
get_queue_time(ngx_mcp_ctx_t *ctx)
{
    ngx_msec_t ms = ctx->queue_time;

    return ctx->up ? print(ctx->r, "%M.%03M", ms / 1000, ms % 1000) : none;
}

static ngx_str_t
get_method(ngx_mcp_ctx_t *ctx)
{
    if (ctx->read) {
        ngx_mcp_request_method(ctx, 1);
    }

    return ctx->method;
}

static ngx_str_t
get_name(ngx_mcp_ctx_t *ctx)
{
    (void) get_method(ctx);

    return ngx_mcp_request_name(ctx);
}

static ngx_str_t
get_call_id(ngx_mcp_ctx_t *ctx)
{
    ngx_str_t id, text;

    if (ngx_mcp_rpc_id(ngx_mcp_request_body(ctx), &id) != NGX_OK) {
        return none;
    }

    return ngx_mcp_json_string(ctx->r->pool, &id, &text) == NGX_OK ? text : id;
}

/* A string in the "_meta" of the sessionless protocol. */
static ngx_str_t
from_meta(ngx_mcp_ctx_t *ctx, const char *member, const char *path)
{
    ngx_str_t meta, value, inner, text = ngx_null_string;

    if (ngx_mcp_json_find(ngx_mcp_request_body(ctx), "params._meta", &meta)
            == NGX_OK
        && ngx_mcp_json_member(&meta, member, &value) == NGX_OK
        && (path == NULL || ngx_mcp_json_find(&value, path, &inner) == NGX_OK))
    {
        (void) ngx_mcp_json_string(ctx->r->pool, path ? &inner : &value, &text);
    }

    return text;
}

static ngx_str_t
from_origin(ngx_mcp_ctx_t *ctx, const char *name)
{
    ngx_mcp_record_t record = ctx->record;

    /* a legacy session learns its client's name after it has begun */
    if (record.header.state && (record.origin.len == 0 || ctx->legacy)) {
        (void) ngx_mcp_cache_read(ctx->up, ctx->r->pool, &record, NULL);
    }

    return ngx_mcp_kvlist_get(&record.origin, name);
}

static ngx_str_t
get_protocol_version(ngx_mcp_ctx_t *ctx)
{
    ngx_str_t version = ngx_mcp_header_value(ctx->r, "MCP-Protocol-Version");

    if (version.len == 0) {
        version = from_origin(ctx, "version");
    }

    if (version.len || ctx->kind == NGX_MCP_KIND_CALL) {
        return version;
    }

    (void) get_method(ctx);

    return ngx_mcp_str_is(&ctx->method, "initialize")
               ? ngx_mcp_request_string(ctx, "params.protocolVersion")
               : from_meta(ctx, "io.modelcontextprotocol/protocolVersion",
                           NULL);
}

static ngx_str_t
get_client_name(ngx_mcp_ctx_t *ctx)
{
    (void) get_method(ctx);

    if (ngx_mcp_str_is(&ctx->method, "initialize")) {
        return ngx_mcp_request_string(ctx, "params.clientInfo.name");
    }

    return ngx_mcp_in_session(ctx) || ctx->legacy
               ? from_origin(ctx, "client")
               : from_meta(ctx, "io.modelcontextprotocol/clientInfo", "name");
}

static ngx_str_t
get_traceparent(ngx_mcp_ctx_t *ctx)
{
    return ngx_mcp_message_traceparent(from_meta(ctx, "traceparent", NULL));
}

static ngx_str_t
get_result(ngx_mcp_ctx_t *ctx)
{
    const char *name = ctx->meter && !ctx->meter->left
                           ? ngx_mcp_call_results[ctx->meter->scanner.result]
                           : "";

    return (ngx_str_t){ngx_strlen(name), (u_char *) name};
}

static ngx_str_t
get_error_code(ngx_mcp_ctx_t *ctx)
{
    if (ctx->meter && ctx->meter->scanner.result == NGX_MCP_CALL_ERROR
        && ctx->meter->scanner.has_code)
    {
        return print(ctx->r, "%L", ctx->meter->scanner.code);
    }

    return none;
}

static const struct {
    ngx_str_t name;                       /* without the "$" */
    ngx_str_t (*get)(ngx_mcp_ctx_t *ctx); /* empty for "not found" */
} variables[] = {{ngx_string("mcp_outcome"), get_outcome},
                 {ngx_string("mcp_session"), get_session},
                 {ngx_string("mcp_upstream"), get_upstream},
                 {ngx_string("mcp_server"), get_server},
                 {ngx_string("mcp_queue_time"), get_queue_time},
                 {ngx_string("mcp_method"), get_method},
                 {ngx_string("mcp_name"), get_name},
                 {ngx_string("mcp_call_id"), get_call_id},
                 {ngx_string("mcp_protocol_version"), get_protocol_version},
                 {ngx_string("mcp_client_name"), get_client_name},
                 {ngx_string("mcp_traceparent"), get_traceparent},
                 {ngx_string("mcp_result"), get_result},
                 {ngx_string("mcp_error_code"), get_error_code}};

/* A copy in UTF-8 with no control characters, for a header or a JSON log. */
static ngx_int_t
get_variable(ngx_http_request_t *r, ngx_http_variable_value_t *v,
             uintptr_t data)
{
    size_t              i;
    ngx_str_t           text = ngx_null_string;
    ngx_mcp_ctx_t      *ctx = ngx_mcp_ctx_find(r);
    ngx_http_request_t *m = r->main;
    ngx_mcp_loc_conf_t *conf;

    conf = ngx_http_get_module_loc_conf(m, ngx_http_mcp_module);

    /* a refused request's body is never read, and to log it is no mistake */
    if ((variables[data].get == get_method || variables[data].get == get_name)
        && !(ctx && (ctx->read || ctx->state != NGX_MCP_REQUEST_NEW))
        && conf->upstream && !conf->warned && m->method == NGX_HTTP_POST
        && m->headers_out.status == 0 && m->err_status == 0
        && !m->connection->error && !m->done)
    {
        conf->warned = 1;

        ngx_log_error(NGX_LOG_WARN, m->connection->log, 0,
                      "\"$%V\" is empty, since it is used before the body is "
                      "read; set \"mcp_inspect on\" in this location",
                      &variables[data].name);
    }

    if (ctx) {
        text = variables[data].get(ctx);

    } else if (variables[data].get == get_session && conf->upstream) {
        text = label_of_header(m); /* for limit_req, which runs earlier */
    }

    text.len = ngx_min(text.len, MAX_TEXT);

    if (text.len == 0) {
        v->not_found = 1;
        return NGX_OK;
    }

    if (ngx_mcp_str_copy(r->pool, &text, &text) != NGX_OK) {
        return NGX_ERROR;
    }

    for (i = 0; i < text.len; i++) {
        if (text.data[i] < ' ' || text.data[i] == 0x7f) {
            text.data[i] = '?';
        }
    }

    (void) ngx_mcp_utf8_mend(text.data, text.len);

    *v = (ngx_http_variable_value_t){
        .len = text.len, .valid = 1, .data = text.data};

    return NGX_OK;
}

ngx_int_t
ngx_mcp_add_variables(ngx_conf_t *cf)
{
    ngx_uint_t           i;
    ngx_http_variable_t *v;

    for (i = 0; i < sizeof(variables) / sizeof(variables[0]); i++) {
        v = ngx_http_add_variable(cf, (ngx_str_t *) &variables[i].name,
                                  NGX_HTTP_VAR_NOCACHEABLE);
        if (v == NULL) {
            return NGX_ERROR;
        }

        v->get_handler = get_variable;
        v->data = i;
    }

    return NGX_OK;
}

ngx_int_t
ngx_mcp_find_copies(ngx_conf_t *cf, ngx_mcp_main_conf_t *mcf)
{
    ngx_uint_t                 i;
    ngx_flag_t                 sent;
    ngx_http_variable_t       *v;
    ngx_http_core_main_conf_t *cmcf;

    cmcf = ngx_http_conf_get_module_main_conf(cf, ngx_http_core_module);

    if (ngx_array_init(&mcf->copies, cf->pool, 4, sizeof(ngx_uint_t)) != NGX_OK
        || ngx_array_init(&mcf->ids, cf->pool, 2, sizeof(ngx_uint_t)) != NGX_OK)
    {
        return NGX_ERROR;
    }

    for (i = 0, v = cmcf->variables.elts; i < cmcf->variables.nelts; i++, v++) {
        sent = ngx_mcp_str_is(&v->name, "http_mcp_session_id");

        if ((sent || ngx_mcp_str_is(&v->name, "content_length")
             || ngx_mcp_str_is(&v->name, "request_uri"))
            && ngx_mcp_array_add(&mcf->copies, &i) != NGX_OK)
        {
            return NGX_ERROR;
        }

        if ((sent || ngx_mcp_str_is(&v->name, "upstream_http_mcp_session_id"))
            && ngx_mcp_array_add(&mcf->ids, &i) != NGX_OK)
        {
            return NGX_ERROR;
        }
    }

    return NGX_OK;
}
