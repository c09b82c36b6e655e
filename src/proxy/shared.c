#include "proxy/private.h"
#include "format/kvlist.h"

#define INITIALIZE                                                             \
    "{\"jsonrpc\":\"2.0\",\"id\":0,\"method\":\"initialize\",\"params\":{"     \
    "\"protocolVersion\":%V,\"capabilities\":{},\"clientInfo\":{"              \
    "\"name\":\"ngx_http_mcp_module\",\"version\":\"1\"}}}"

#define RESULT "{\"jsonrpc\":\"2.0\",\"id\":%V,\"result\":%V}"

/* A call renews the shared session's record once in this many seconds. */
#define RENEWAL_PERIOD 3600

static void find_session(ngx_mcp_ctx_t *ctx);

static void
on_handshake(ngx_mcp_ctx_t *ctx, ngx_mcp_outcome_e failure)
{
    if (failure) {
        ctx->shared->failed(ctx, NGX_MCP_AFTER_HANDSHAKE, failure);
        return;
    }

    /* the timer saves the daemon's session, which a kill would lose */
    ngx_mcp_worker_wake(ctx->up);

    if (ctx->attempt.failover == NGX_MCP_FAILOVER_LOST) {
        ngx_mcp_set_outcome(ctx, NGX_MCP_RECOVERED);
    }

    find_session(ctx);
}

void
ngx_mcp_shared_handshake(ngx_mcp_ctx_t *ctx, const ngx_mcp_record_header_t *old)
{
    ngx_str_t        body, quoted, version;
    ngx_mcp_record_t record = {.key = ctx->use.key};

    if (ctx->attempt.recovered) {
        ngx_mcp_fail(ctx, NGX_MCP_RECOVERY_FAILED);
        return;
    }

    if (ctx->kind == NGX_MCP_KIND_INITIALIZE) {
        version = ngx_mcp_request_string(ctx, "params.protocolVersion");

    } else {
        (void) ngx_mcp_cache_read(ctx->up, ctx->pool, &record, NULL);
        version = ngx_mcp_kvlist_get(&record.origin, "version");
    }

    if (version.len == 0) {
        ngx_str_set(&version, "2025-03-26");
    }

    if (ngx_mcp_json_quote(ctx->pool, &version, &quoted) != NGX_OK
        || ngx_mcp_str_print(ctx->pool, &body, INITIALIZE, &quoted) != NGX_OK)
    {
        ngx_mcp_fail(ctx, NGX_MCP_EDGE_FAILED);
        return;
    }

    ngx_mcp_replay_shared(ctx, &ctx->shared->key, old, &body, on_handshake);
}

static void
answer_initialize(ngx_mcp_ctx_t *ctx, const ngx_str_t *stored)
{
    static const ngx_str_t name = ngx_string(NGX_MCP_SESSION_HEADER);
    static const ngx_str_t none = ngx_string("");

    ngx_str_t         result, body;
    ngx_mcp_outcome_e refusal = NGX_MCP_EDGE_FAILED;

    if (ngx_mcp_json_find(stored, "result", &result) == NGX_OK
        && ngx_mcp_str_print(ctx->pool, &body, RESULT, &ctx->shared->id.span,
                             &result)
               == NGX_OK)
    {
        refusal = ngx_mcp_session_create(ctx, &none, stored,
                                         ctx->shared->header.generation);
    }

    if (refusal
        || !ngx_mcp_header_add(&ctx->r->headers_out.headers, &name, &ctx->id))
    {
        ngx_mcp_fail(ctx, refusal ? refusal : NGX_MCP_EDGE_FAILED);
        return;
    }

    if (ctx->meter) {
        ngx_mcp_meter_message(ctx->meter, &body);
    }

    ngx_mcp_finalize_response(ctx, NGX_HTTP_OK, &body);
}

static ngx_int_t
edit_generation(ngx_mcp_update_t *update, ngx_mcp_record_t *record)
{
    if (record->header.shared_generation
        == update->values.header.shared_generation) {
        return NGX_DECLINED;
    }

    record->header.shared_generation = update->values.header.shared_generation;

    return NGX_OK;
}

/* A client that meets a restarted daemon is owed its list_changed. */
static void
note_generation(ngx_mcp_ctx_t *ctx)
{
    ngx_mcp_record_header_t *header = &ctx->record.header;
    ngx_mcp_update_t        *update;

    if (header->shared_generation == ctx->shared->header.generation) {
        return;
    }

    header->shared_generation = ctx->shared->header.generation;
    header->flags |= NGX_MCP_FLAG_ANNOUNCE;

    update = ngx_mcp_update_create(ctx->up, &ctx->use.key, edit_generation);

    if (update) {
        update->values.header.shared_generation = header->shared_generation;
        update->set = NGX_MCP_FLAG_ANNOUNCE;
        ngx_mcp_update_run(update);
    }
}

static void
name_shared(ngx_mcp_ctx_t *ctx, ngx_mcp_hash_t *key)
{
    ngx_mcp_hash(key, NGX_MCP_HASH_SHARED, &ctx->route.server,
                 ctx->shared->hosted ? ngx_mcp_host_tag() : NULL);
}

static void
on_shared(ngx_mcp_ctx_t *ctx, ngx_mcp_query_t *q)
{
    ngx_mcp_shared_t *shared = ctx->shared;
    ngx_mcp_record_t *record = &q->record;
    ngx_flag_t        found = q->result == NGX_MCP_RESULT_OK;

    /* of hosts with a daemon at one address, the first has the plain key */

    if (!shared->hosted && ngx_mcp_host_suffix(&ctx->route.server)->len
        && (!found || ngx_mcp_server_is_remote(&record->server)))
    {
        shared->taken = found;
        shared->hosted = 1;
        ngx_mcp_pin_find(ctx, ctx->pin);
        return;
    }

    if (!found) {
        shared->hosted = shared->taken;
        name_shared(ctx, &shared->key);
        ngx_mcp_shared_handshake(ctx, NULL);
        return;
    }

    shared->key = record->key;
    shared->header = record->header;

    if (ngx_time() - record->header.created > RENEWAL_PERIOD) {
        record->header.created = (uint32_t) ngx_time();
        record->header.revision++;

        (void) ngx_mcp_store_put(ctx->up, record, NULL, NULL);
    }

    if (ctx->kind == NGX_MCP_KIND_INITIALIZE) {
        answer_initialize(ctx, &record->result);

    } else {
        note_generation(ctx);
        ngx_mcp_pin_forward(ctx, &record->backend_id);
    }
}

static const ngx_mcp_pin_t shared_pin = {
    .name = name_shared, .handler = on_shared, .cached = 1};

static void
find_session(ngx_mcp_ctx_t *ctx)
{
    ctx->shared->taken = 0;
    ctx->shared->hosted = 0;

    ngx_mcp_pin_find(ctx, &shared_pin);
}

void
ngx_mcp_shared_route(ngx_mcp_ctx_t *ctx, ngx_mcp_go_on_pt failed)
{
    ngx_mcp_outcome_e refusal = 0;

    if (ctx->shared == NULL) {
        ctx->shared = ngx_pcalloc(ctx->pool, sizeof(ngx_mcp_shared_t));

        if (ctx->shared == NULL || ngx_mcp_shared_remap_ids(ctx) != NGX_OK) {
            ngx_mcp_fail(ctx, NGX_MCP_EDGE_FAILED);
            return;
        }

        ctx->shared->failed = failed;
    }

    if (ctx->kind == NGX_MCP_KIND_INITIALIZE && ctx->shared->id.span.len == 0) {
        refusal = NGX_MCP_UNCLASSIFIABLE;

    } else if (ctx->kind == NGX_MCP_KIND_INITIALIZE
               && !ngx_mcp_take_wanted(ctx)) {
        refusal = ngx_mcp_route_choose(&ctx->route, 0);
    }

    if (refusal) {
        ngx_mcp_fail(ctx, refusal);

    } else if (ngx_mcp_str_is(&ctx->method, "notifications/initialized")
               || ngx_mcp_is_cancellation(ctx))
    {
        ngx_mcp_finalize_response(ctx, NGX_HTTP_ACCEPTED, NULL);

    } else {
        find_session(ctx);
    }
}
