#include "proxy/private.h"
#include "http/auth.h"
#include "protocol/protocol.h"
#include "protocol/revision.h"

#define MAX_PREAMBLE 1024

#define is_post(ctx) ((ctx)->r->method == NGX_HTTP_POST)
#define is_shared(ctx)                                                         \
    ((ctx)->up->mode == NGX_MCP_MODE_SHARED && !(ctx)->legacy)

/* Tasks have owners, so no request may name one unseen. */
#define guards_tasks(ctx) ((ctx)->up->conf->tasks && (ctx)->up->owned)

#if (NGX_DEBUG)
static const char *const kind_names[] = {
    "plain", "initialize", "call",       "task",
    "get",   "listen",     "legacy get", "sessionless get"};
#endif

static ngx_mcp_outcome_e
unclassifiable(ngx_mcp_ctx_t *ctx, const char *message)
{
    ngx_mcp_debug(ctx, "cannot classify the request: \"%s\"", message);

    ctx->refusal = message;

    return NGX_MCP_UNCLASSIFIABLE;
}

static ngx_flag_t
is_encoded(ngx_http_request_t *r)
{
    ngx_uint_t       n;
    ngx_table_elt_t *h = ngx_mcp_request_header(r, "Content-Encoding", &n);

    return n > 1
           || (h && h->value.len && !ngx_mcp_str_spells(&h->value, "identity"));
}

/* In UTF-8, 16 or 32, behind a comment, or in the base64 of UTF-7. */
static ngx_flag_t
begins_like_json(const ngx_str_t *body)
{
    size_t i;

    for (i = 0; i < ngx_min(body->len, MAX_PREAMBLE); i++) {
        if (body->data[i] > ' ' && body->data[i] < 0x80) {
            return ngx_strchr("{[/+", body->data[i]) != NULL;
        }
    }

    return 1;
}

/* Forms and uploads, which may share a location with MCP, are not. */
static ngx_flag_t
may_be_json(ngx_mcp_ctx_t *ctx)
{
    ngx_str_t       *body;
    ngx_uint_t       n;
    ngx_table_elt_t *type;

    if (ctx->r->headers_in.content_length_n <= 0) {
        return 0;
    }

    body = ngx_mcp_request_body(ctx);
    type = ngx_mcp_request_header(ctx->r, "Content-Type", &n);

    return n > 1 || begins_like_json(body) || is_encoded(ctx->r)
           || ngx_mcp_header_mentions(type, "json")
           || (ngx_mcp_header_mentions(type, "text/plain")
               && !ngx_mcp_message_is_utf8(&type->value, body));
}

static ngx_mcp_outcome_e
read_body(ngx_mcp_ctx_t *ctx, ngx_mcp_reading_t *reading)
{
    ngx_int_t        rc;
    ngx_uint_t       n;
    ngx_str_t       *body = ngx_mcp_request_body(ctx);
    ngx_table_elt_t *type = ngx_mcp_request_header(ctx->r, "Content-Type", &n);

    if (n > 1 || is_encoded(ctx->r)
        || (type && !ngx_mcp_message_is_utf8(&type->value, body)))
    {
        return unclassifiable(ctx, "Bad Request: the body must be sent as "
                                   "application/json, in UTF-8, with no "
                                   "Content-Encoding");
    }

    reading->pool = ctx->r->pool;
    rc = ngx_mcp_message_read(body, reading);

    if (rc == NGX_DECLINED) {
        return unclassifiable(
            ctx, "Bad Request: the body must be JSON of at most 64 MiB that "
                 "names at most 256 tasks. Its method, params and what they "
                 "name must each stand once, with the spelling and the type "
                 "that MCP gives them");
    }

    return rc == NGX_OK ? 0 : NGX_MCP_EDGE_FAILED;
}

/* Whether some server could find a JSON-RPC message in the body. */
static ngx_flag_t
may_be_message(ngx_mcp_ctx_t *ctx)
{
    ngx_mcp_reading_t reading = {0};

    return may_be_json(ctx)
           && (ngx_mcp_rpc_kind(&ctx->body) != NGX_MCP_RPC_OTHER
               || read_body(ctx, &reading));
}

static ngx_flag_t
disagrees(ngx_http_request_t *r, const char *name, const ngx_str_t *expected)
{
    ngx_str_t        text;
    ngx_uint_t       n;
    ngx_table_elt_t *h = ngx_mcp_request_header(r, name, &n);

    return h
           && (n > 1 || ngx_mcp_rpc_header(r->pool, &h->value, &text) != NGX_OK
               || !ngx_mcp_str_equal(&text, expected));
}

static ngx_mcp_outcome_e
check_mirrors(ngx_mcp_ctx_t *ctx, ngx_mcp_reading_t *reading)
{
    if (disagrees(ctx->r, "Mcp-Method", &reading->method)) {
        return NGX_MCP_HEADER_MISMATCH;
    }

    /* an extension may mirror any member of its own methods */

    if (reading->method.len && !ngx_mcp_message_subject(&reading->method)) {
        return 0;
    }

    return disagrees(ctx->r, "Mcp-Name", &reading->name)
               ? NGX_MCP_HEADER_MISMATCH
               : 0;
}

static ngx_mcp_outcome_e
check_strictly(ngx_mcp_ctx_t *ctx, ngx_mcp_reading_t *reading)
{
    ngx_str_t         *body = ngx_mcp_request_body(ctx);
    ngx_mcp_outcome_e  refusal;
    ngx_mcp_rpc_kind_e kind;

    if (body->len > NGX_MCP_MAX_MESSAGE) {
        return NGX_MCP_UNCLASSIFIABLE;
    }

    refusal = read_body(ctx, reading);
    if (refusal) {
        return refusal;
    }

    kind = ngx_mcp_rpc_kind(body);

    if ((!ctx->checked && !ngx_mcp_json_strict(body))
        || (reading->method.len == 0 && kind != NGX_MCP_RPC_RESULT
            && kind != NGX_MCP_RPC_ERROR))
    {
        return NGX_MCP_UNCLASSIFIABLE;
    }

    ctx->method = reading->method;

    refusal = check_mirrors(ctx, reading);
    ctx->checked = !refusal;

    return refusal;
}

/* A server may go by the header. */
static ngx_flag_t
is_about_task(ngx_mcp_ctx_t *ctx)
{
    ngx_str_t        method = ngx_null_string;
    ngx_uint_t       n;
    ngx_table_elt_t *h = ngx_mcp_request_header(ctx->r, "Mcp-Method", &n);

    if (h) {
        (void) ngx_mcp_rpc_header(ctx->r->pool, &h->value, &method);
    }

    return n > 1 || ngx_mcp_message_is_task(&method)
           || ngx_mcp_message_is_task(&ctx->method);
}

/* Whether the guard of tasks reads it. It spares what is another API's. */
static ngx_flag_t
may_name_task(ngx_mcp_ctx_t *ctx)
{
    ngx_http_request_t *r = ctx->r;

    return may_be_json(ctx)
           && (ctx->up->conf->tasks != NGX_MCP_TASKS_IMPLIED
               || ngx_mcp_in_session(ctx)
               || ngx_mcp_request_header(r, "MCP-Protocol-Version", NULL)
               || ngx_mcp_request_header(r, "Mcp-Method", NULL)
               || ngx_mcp_header_mentions(
                   ngx_mcp_request_header(r, "Accept", NULL),
                   "text/event-stream")
               || ngx_mcp_json_mentions(&ctx->body, "taskid")
               || ngx_mcp_json_mentions(&ctx->body, "tasks/"));
}

/*
 * A request that can be read in two ways is refused only where a guard depends
 * on it. Otherwise it is the server's to judge, and is sent only once.
 */
static ngx_mcp_outcome_e
check_reading(ngx_mcp_ctx_t *ctx, ngx_mcp_reading_t *reading)
{
    ngx_flag_t guarded = reading->tasks && guards_tasks(ctx);
    ngx_flag_t admitted =
        ctx->kind == NGX_MCP_KIND_INITIALIZE && ctx->conf->require_session;
    ngx_mcp_outcome_e refusal;

    /* the module may send these again, because of their method */
    ngx_flag_t repeatable =
        ctx->kind == NGX_MCP_KIND_LISTEN
        || (ctx->kind == NGX_MCP_KIND_INITIALIZE && ctx->up->conf->recover
            && ctx->r->headers_in.content_length_n
                   <= (off_t) NGX_MCP_MAX_STORED_BODY);

    if (!reading->tasks && !admitted && !repeatable) {
        return 0;
    }

    refusal = read_body(ctx, reading);

    if (refusal == NGX_MCP_EDGE_FAILED || (refusal && (guarded || admitted))) {
        return refusal;
    }

    if (refusal) {
        ctx->refusal = NULL;
        ctx->ambiguous = 1;

    } else {
        ctx->method = reading->method;

        if (admitted || (guarded && is_about_task(ctx))) {
            return check_mirrors(ctx, reading);
        }
    }

    /* a replay has no mirrored headers, but a listen is sent again with them */

    if (ctx->kind == NGX_MCP_KIND_LISTEN
        && (refusal || check_mirrors(ctx, reading)))
    {
        ngx_mcp_debug(ctx, "takes an ambiguous listen for a call");
        ctx->kind = NGX_MCP_KIND_PLAIN;
        ctx->rpc = 1;
    }

    return 0;
}

static ngx_mcp_outcome_e
check_post(ngx_mcp_ctx_t *ctx)
{
    ngx_flag_t        looks_up;
    ngx_mcp_outcome_e refusal;
    ngx_mcp_tasks_t  *tasks = NULL;
    ngx_mcp_reading_t reading = {0};

    if (guards_tasks(ctx)) {
        looks_up = may_name_task(ctx) || is_about_task(ctx);

    } else {
        looks_up = ctx->up->conf->tasks
                   && (ctx->kind == NGX_MCP_KIND_LISTEN
                       || (ctx->kind == NGX_MCP_KIND_PLAIN
                           && ngx_mcp_message_is_task(&ctx->method)));
    }

    if (looks_up) {
        tasks = ngx_pcalloc(ctx->r->pool, sizeof(ngx_mcp_tasks_t));

        if (tasks == NULL
            || ngx_array_init(&tasks->ids, ctx->r->pool, 1, sizeof(ngx_str_t))
                   != NGX_OK)
        {
            return NGX_MCP_EDGE_FAILED;
        }

        reading.tasks = &tasks->ids;
    }

    if (is_shared(ctx) && ctx->kind != NGX_MCP_KIND_PLAIN) {
        reading.remapped = 1;
        refusal = check_strictly(ctx, &reading);

    } else {
        refusal = check_reading(ctx, &reading);
    }

    if (tasks && tasks->ids.nelts && !ctx->ambiguous) {
        ctx->tasks = tasks;
    }

    return refusal;
}

ngx_flag_t
ngx_mcp_is_unambiguous(ngx_mcp_ctx_t *ctx)
{
    const char       *refusal = ctx->refusal;
    ngx_mcp_reading_t reading = {0};
    ngx_flag_t        clear =
        !read_body(ctx, &reading) && !check_mirrors(ctx, &reading);

    ctx->refusal = refusal;

    return clear;
}

static ngx_mcp_outcome_e
without_session(ngx_mcp_ctx_t *ctx)
{
    ngx_str_t  version;
    ngx_flag_t listens = ctx->r->method == NGX_HTTP_GET
                         && ngx_mcp_header_mentions(
                             ngx_mcp_request_header(ctx->r, "Accept", NULL),
                             "text/event-stream");

    /* a guess, which only an "endpoint" event settles */

    if (listens) {
        version = ngx_mcp_header_value(ctx->r, "MCP-Protocol-Version");

        if (version.len == 0 || ngx_mcp_str_is(&version, "2024-11-05")) {
            ctx->kind = NGX_MCP_KIND_LEGACY_GET;
            ctx->legacy = 1;
            return 0;
        }
    }

    /* a daemon would take such a request for one of its only session */

    if ((ctx->conf->require_session && ctx->r->method != NGX_HTTP_OPTIONS)
        || (is_shared(ctx)
            && (ctx->r->method == NGX_HTTP_DELETE || may_be_message(ctx))))
    {
        return NGX_MCP_SESSION_REQUIRED;
    }

    if (listens) {
        ctx->kind = NGX_MCP_KIND_SESSIONLESS_GET;
    } else if (ngx_mcp_str_is(&ctx->method, "subscriptions/listen")
               || ngx_mcp_str_is(&ctx->method, "events/stream"))
    {
        ctx->kind = NGX_MCP_KIND_LISTEN;
    }

    return 0;
}

static void
drop_id(ngx_mcp_ctx_t *ctx)
{
    ctx->id.len = 0;
    ngx_memzero(&ctx->use.key, sizeof(ngx_mcp_hash_t));
}

/* Another API in the same location may have a member "method" too. */
static ngx_flag_t
is_rpc(ngx_mcp_ctx_t *ctx, ngx_table_elt_t *revision)
{
    static const char *const version[] = {"jsonrpc", NULL};

    ngx_str_t *body, rest, first = ngx_null_string;

    if (ctx->method.len && revision) {
        return 1;
    }

    body = ngx_mcp_request_body(ctx);

    return ngx_mcp_json_seek(ngx_mcp_json_next(body, &first) == NGX_OK ? &first
                                                                       : body,
                             version, &rest)
           != NGX_DECLINED;
}

/* Sets ctx->rpc, and the revision by which a server is chosen. */
static void
find_revision(ngx_mcp_ctx_t *ctx)
{
    ngx_table_elt_t *h;

    ctx->rpc = 0;
    ctx->route.revision = 0;

    if (ctx->kind == NGX_MCP_KIND_INITIALIZE && !is_shared(ctx)) {
        ctx->route.revision =
            ngx_mcp_revision_of_initialize(ngx_mcp_request_body(ctx));

    } else if (is_post(ctx)
               && (ctx->kind == NGX_MCP_KIND_PLAIN
                   || ctx->kind == NGX_MCP_KIND_LISTEN))
    {
        h = ngx_mcp_request_header(ctx->r, "MCP-Protocol-Version", NULL);
        ctx->rpc = ctx->kind == NGX_MCP_KIND_PLAIN && is_rpc(ctx, h);

        if (ngx_mcp_is_watched(ctx)) {
            ctx->route.revision = h ? ngx_mcp_revision_parse(&h->value)
                                    : NGX_MCP_REVISION_DEFAULT;
        }
    }
}

static ngx_mcp_outcome_e
find_kind(ngx_mcp_ctx_t *ctx)
{
    static const ngx_str_t nobody = ngx_string("");

    ngx_mcp_id_t id;
    ngx_flag_t   has_route = ngx_mcp_legacy_has_route(ctx->r);

    if (is_post(ctx)) {
        ngx_mcp_request_method(
            ctx, ctx->r->headers_in.content_length_n
                         <= (off_t) NGX_MCP_MAX_STORED_BODY
                     || !ngx_mcp_id_key_known(&ctx->up->keyring, &ctx->id));
    }

    if (!has_route && ngx_mcp_str_is(&ctx->method, "initialize")) {
        ctx->kind = NGX_MCP_KIND_INITIALIZE;
        drop_id(ctx);
        return 0;
    }

    if (ctx->two_ids) {
        return NGX_MCP_DUPLICATE_HEADER;
    }

    /* no edge can have issued such an id */

    if (ctx->up->conf->ignore_foreign && ctx->id.len
        && !ngx_mcp_id_key_known(&ctx->up->keyring, &ctx->id)
        && ngx_mcp_id_verify(ctx->pool, &ctx->up->keyring, &ctx->id, &nobody,
                             &id)
               == NGX_MCP_ID_MALFORMED)
    {
        drop_id(ctx);
        ngx_mcp_debug(ctx, "ignores a foreign session id");
    }

    if (has_route && ctx->id.len) {
        ctx->refusal = "Bad Request: both Mcp-Session-Id and mcp_route";
        return NGX_MCP_DUPLICATE_HEADER;
    }

    if (ctx->id.len) {
        ctx->kind = ctx->r->method == NGX_HTTP_GET ? NGX_MCP_KIND_GET
                                                   : NGX_MCP_KIND_CALL;
        return 0;
    }

    return has_route ? ngx_mcp_legacy_read_route(ctx) : without_session(ctx);
}

ngx_mcp_outcome_e
ngx_mcp_classify(ngx_mcp_ctx_t *ctx)
{
    ngx_mcp_outcome_e refusal = find_kind(ctx);

    ctx->tasks = NULL;
    ctx->ambiguous = 0;

    find_revision(ctx);

    /* the retries of listening streams keep a restarted server marked */
    ctx->route.insists = ngx_mcp_is_watched(ctx);

    if (!refusal && is_post(ctx)) {
        refusal = check_post(ctx);

    } else if (!refusal
               && (ctx->conf->inspect || ctx->conf->tools || is_shared(ctx)
                   || (guards_tasks(ctx) && may_name_task(ctx)))
               && may_be_message(ctx))
    {
        /* a script may act on a body whatever the request's method is */
        refusal = unclassifiable(
            ctx, "Bad Request: a JSON-RPC message must be sent with POST");
    }

    ngx_mcp_debug(ctx, "request is \"%s\", with %ui tasks",
                  kind_names[ctx->kind],
                  ctx->tasks ? ctx->tasks->ids.nelts : 0);

    return refusal;
}

/* A client learns where to log in from a 401, whatever its body was. */
static void
refuse_inspected(ngx_mcp_ctx_t *ctx, ngx_mcp_outcome_e refusal)
{
    ngx_int_t rc = ngx_mcp_auth_check(ctx->r);

    if (rc == NGX_DECLINED) {
        ngx_mcp_finalize_error(ctx, refusal);
        return;
    }

    ngx_mcp_debug(ctx, "leaves a refused body to the check of its token");
    ctx->refusal = NULL;

    if (rc != NGX_DONE) {
        ngx_http_finalize_request(ctx->r, rc);
    }
}

static void
on_inspected_body(ngx_http_request_t *r)
{
    ngx_mcp_ctx_t    *ctx = ngx_mcp_ctx_find(r);
    ngx_mcp_outcome_e refusal;
    ngx_mcp_reading_t reading = {0};

    ctx->read = 1;
    refusal = check_strictly(ctx, &reading);

    if (refusal) {
        refuse_inspected(ctx, refusal);
        return;
    }

    r->preserve_body = 1;
    r->write_event_handler = ngx_http_core_run_phases;

    ngx_http_core_run_phases(r);
}

ngx_int_t
ngx_mcp_inspect_handler(ngx_http_request_t *r)
{
    ngx_flag_t          inspects;
    ngx_mcp_ctx_t      *ctx;
    ngx_mcp_loc_conf_t *conf;

    conf = ngx_http_get_module_loc_conf(r, ngx_http_mcp_module);

    if (r != r->main
        || ((r->error_page || r->post_action) && conf->upstream == NULL))
    {
        return NGX_DECLINED;
    }

    inspects = (conf->inspect || (conf->tools && conf->upstream))
               && r->method == NGX_HTTP_POST;

    if (conf->upstream == NULL && !inspects) {
        ctx = ngx_mcp_ctx_find(r);

        /* "rewrite" or try_files has led it out of the module */

        if (ctx && ctx->state == NGX_MCP_REQUEST_NEW && r->err_status == 0) {
            ctx->up = NULL;
        }

        return NGX_DECLINED;
    }

    ctx = ngx_mcp_ctx_get(r);
    if (ctx == NULL) {
        return NGX_HTTP_INTERNAL_SERVER_ERROR;
    }

    if (ctx->state == NGX_MCP_REQUEST_NEW) {
        ctx->conf = conf;
        ctx->up = conf->upstream;
    }

    if (!inspects || ctx->checked) {
        return NGX_DECLINED;
    }

    return ngx_mcp_read_body_in_phase(r, on_inspected_body);
}
