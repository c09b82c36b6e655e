#include "proxy/shared.h"
#include "format/kvlist.h"
#include "http/local_response.h"
#include "protocol/rpc.h"
#include "protocol/splice.h"
#include "proxy/failover.h"
#include "proxy/meter.h"
#include "proxy/route.h"
#include "session/lifecycle.h"
#include "session/replay.h"
#include "shm/worker.h"
#include "store/update.h"
#include "upstream/host.h"

#define INITIALIZE                                                             \
    "{\"jsonrpc\":\"2.0\",\"id\":0,\"method\":\"initialize\",\"params\":{"     \
    "\"protocolVersion\":%V,\"capabilities\":{},\"clientInfo\":{"              \
    "\"name\":\"ngx_http_mcp_module\",\"version\":\"1\"}}}"

#define RESULT "{\"jsonrpc\":\"2.0\",\"id\":%V,\"result\":%V}"

/* A call renews the shared session's record once in this many seconds. */
#define RENEWAL_PERIOD 3600

static void find_session(ngx_mcp_ctx_t *ctx);
static void look_up(ngx_mcp_ctx_t *ctx, ngx_flag_t hosted);

static ngx_str_t
wanted_version(ngx_mcp_ctx_t *ctx)
{
    ngx_str_t        version = ngx_string("2025-03-26"), found;
    ngx_mcp_record_t record = {.key = ctx->use.key};

    if (ctx->kind == NGX_MCP_KIND_INITIALIZE) {
        found = ngx_mcp_request_string(ctx, "params.protocolVersion");

    } else {
        (void) ngx_mcp_cache_read(ctx->up, ctx->pool, &record, NULL);
        found = ngx_mcp_kvlist_get(&record.origin, "version");
    }

    return found.len ? found : version;
}

static void
on_handshake(ngx_mcp_ctx_t *ctx, ngx_mcp_outcome_e failure)
{
    if (!failure) {
        /* the timer saves the daemon's session, which a kill would lose */
        ngx_mcp_worker_wake(ctx->up);

        if (ctx->failover == NGX_MCP_FAILOVER_LOST) {
            ngx_mcp_set_outcome(ctx, NGX_MCP_RECOVERED);
        }

        find_session(ctx);

    } else if (ctx->kind != NGX_MCP_KIND_INITIALIZE) {
        ctx->recovered = 0;
        ngx_mcp_failover_or_fail(ctx, failure == NGX_MCP_RECOVERY_REFUSED
                                          ? NGX_MCP_RECOVERY_FAILED
                                          : failure);

    } else if (failure == NGX_MCP_STORE_UNAVAILABLE) {
        ngx_mcp_fail(ctx, failure);

    } else {
        ctx->recovered = 0;
        ngx_mcp_route_avoid(&ctx->route, &ctx->route.server);
        ngx_mcp_shared_open(ctx);
    }
}

static void
handshake(ngx_mcp_ctx_t *ctx, const ngx_mcp_record_header_t *old)
{
    ngx_str_t body, quoted, version = wanted_version(ctx);

    if (ctx->recovered) {
        ngx_mcp_fail(ctx, NGX_MCP_RECOVERY_FAILED);
        return;
    }

    body.data = ngx_mcp_json_quote(ctx->pool, &version, &quoted) == NGX_OK
                    ? ngx_pnalloc(ctx->pool, sizeof(INITIALIZE) + quoted.len)
                    : NULL;

    if (body.data == NULL) {
        ngx_mcp_fail(ctx, NGX_MCP_EDGE_FAILED);
        return;
    }

    body.len = ngx_sprintf(body.data, INITIALIZE, &quoted) - body.data;

    ngx_mcp_replay_shared(ctx, &ctx->shared->key, old, &body, on_handshake);
}

void
ngx_mcp_shared_lost(ngx_mcp_ctx_t *ctx)
{
    handshake(ctx, &ctx->shared->header);
}

static void
answer_initialize(ngx_mcp_ctx_t *ctx, const ngx_str_t *stored)
{
    static const ngx_str_t name = ngx_string(NGX_MCP_SESSION_HEADER);
    static const ngx_str_t none = ngx_string("");

    ngx_str_t         result, body;
    ngx_mcp_outcome_e refusal = NGX_MCP_EDGE_FAILED;

    body.data = ngx_pnalloc(ctx->pool,
                            sizeof(RESULT) + ctx->shared->id.len + stored->len);

    if (body.data && ngx_mcp_json_find(stored, "result", &result) == NGX_OK) {
        refusal = ngx_mcp_session_create(ctx, &none, stored,
                                         ctx->shared->header.generation);
    }

    if (refusal
        || !ngx_mcp_header_add(&ctx->r->headers_out.headers, &name, &ctx->id))
    {
        ngx_mcp_fail(ctx, refusal ? refusal : NGX_MCP_EDGE_FAILED);
        return;
    }

    body.len =
        ngx_sprintf(body.data, RESULT, &ctx->shared->id, &result) - body.data;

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
renew(ngx_mcp_ctx_t *ctx, ngx_mcp_record_t *record)
{
    if (ngx_time() - record->header.created > RENEWAL_PERIOD) {
        record->header.created = (uint32_t) ngx_time();
        record->header.revision++;

        (void) ngx_mcp_store_put(ctx->up, record, NULL, NULL);
    }
}

static void
set_key(ngx_mcp_ctx_t *ctx, ngx_flag_t hosted)
{
    ctx->shared->hosted = hosted;
    ngx_mcp_hash(&ctx->shared->key, NGX_MCP_HASH_SHARED, &ctx->route.server,
                 hosted ? ngx_mcp_host_tag() : NULL);
}

static void
on_find(ngx_mcp_query_t *q)
{
    ngx_mcp_ctx_t *ctx = q->data;

    if (q->result == NGX_MCP_RESULT_ERROR) {
        ngx_mcp_fail(ctx, NGX_MCP_EDGE_FAILED);
        return;
    }

    /* of hosts with a daemon at one local address, the first has the plain key
     */

    if (!ctx->shared->hosted && ngx_mcp_host_suffix(&ctx->route.server)->len
        && (q->result != NGX_MCP_RESULT_OK
            || ngx_mcp_server_is_remote(&q->record.server)))
    {
        ctx->shared->taken = q->result == NGX_MCP_RESULT_OK;
        look_up(ctx, 1);
        return;
    }

    if (q->result != NGX_MCP_RESULT_OK) {
        set_key(ctx, ctx->shared->taken);
        handshake(ctx, NULL);
        return;
    }

    ctx->shared->header = q->record.header;
    renew(ctx, &q->record);

    if (ctx->kind == NGX_MCP_KIND_INITIALIZE) {
        answer_initialize(ctx, &q->record.result);

    } else {
        note_generation(ctx);
        ngx_mcp_forward_to(ctx, &q->record.backend_id);
    }
}

static void
look_up(ngx_mcp_ctx_t *ctx, ngx_flag_t hosted)
{
    ngx_mcp_query_t *q = ngx_mcp_ctx_query(ctx, on_find);

    if (q == NULL) {
        ngx_mcp_fail(ctx, NGX_MCP_EDGE_FAILED);
        return;
    }

    set_key(ctx, hosted);
    q->record.key = ctx->shared->key;
    ngx_mcp_store_find(q);
}

static void
find_session(ngx_mcp_ctx_t *ctx)
{
    ctx->shared->taken = 0;
    look_up(ctx, 0);
}

static ngx_mcp_outcome_e
prepare(ngx_mcp_ctx_t *ctx)
{
    if (ctx->shared) {
        return 0;
    }

    ctx->shared = ngx_pcalloc(ctx->pool, sizeof(ngx_mcp_shared_t));

    if (ctx->shared == NULL || ngx_mcp_shared_remap_ids(ctx) != NGX_OK) {
        return NGX_MCP_EDGE_FAILED;
    }

    return ctx->kind == NGX_MCP_KIND_INITIALIZE && ctx->shared->id.len == 0
               ? NGX_MCP_UNCLASSIFIABLE
               : 0;
}

void
ngx_mcp_shared_open(ngx_mcp_ctx_t *ctx)
{
    ngx_mcp_outcome_e refusal = prepare(ctx);

    if (!refusal) {
        refusal = ngx_mcp_route_choose(&ctx->route, 0);
    }

    if (refusal) {
        ngx_mcp_fail(ctx, refusal);

    } else {
        find_session(ctx);
    }
}

void
ngx_mcp_shared_call(ngx_mcp_ctx_t *ctx)
{
    ngx_mcp_outcome_e refusal = prepare(ctx);

    if (refusal) {
        ngx_mcp_fail(ctx, refusal);

    } else if (ngx_mcp_str_is(&ctx->method, "notifications/initialized")) {
        ngx_mcp_finalize_response(ctx, NGX_HTTP_ACCEPTED, NULL);

    } else {
        find_session(ctx);
    }
}
