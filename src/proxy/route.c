#include "proxy/route.h"
#include "http/local_response.h"
#include "protocol/rpc.h"
#include "proxy/failover.h"
#include "proxy/legacy.h"
#include "proxy/shared.h"
#include "session/lifecycle.h"
#include "store/admission.h"
#include "store/update.h"
#include "upstream/host.h"
#include "store/state.h"

/* A client may be this much quicker than the write of its record. */
#define YOUNG_ID 5000

/* Within this time, an edge that saw an outage has moved the epoch. */
#define YOUNG_ZONE 30000

void
ngx_mcp_forward_to(ngx_mcp_ctx_t *ctx, const ngx_str_t *backend_id)
{
    ngx_mcp_debug(ctx, "routes to \"%V\"", &ctx->record.server);

    ctx->route.server = ctx->record.server;
    ctx->route.pinned = 1;
    ctx->use.generation = ctx->record.header.generation;

    if (ctx->legacy && ngx_mcp_legacy_restore_query(ctx) != NGX_OK) {
        ngx_mcp_fail(ctx, NGX_MCP_EDGE_FAILED);

    } else {
        ctx->ops->send(ctx, ctx->legacy ? NULL : backend_id);
    }
}

static ngx_flag_t
may_move(ngx_mcp_ctx_t *ctx)
{
    return !ctx->legacy
           && (ctx->up->conf->recover || ctx->record.backend_id.len == 0);
}

/* A reply or a cancellation belongs to a call that runs on the old server. */
static ngx_flag_t
moves_now(ngx_mcp_ctx_t *ctx)
{
    ngx_str_t id;

    return ctx->failovers == 0 && may_move(ctx)
           && (ctx->kind == NGX_MCP_KIND_GET
               || ngx_mcp_rpc_id(ngx_mcp_request_body(ctx), &id) == NGX_OK);
}

static ngx_mcp_failover_e
find_failover(ngx_mcp_ctx_t *ctx)
{
    if (ctx->record.header.state == NGX_MCP_RECORD_DORMANT) {
        return NGX_MCP_FAILOVER_DORMANT;
    }

    switch (ngx_mcp_server_listing(ctx->up, &ctx->record.server)) {

    case NGX_MCP_LISTING_DOWN:
        return NGX_MCP_FAILOVER_GONE;

    case NGX_MCP_LISTING_MISSING:
        return NGX_MCP_FAILOVER_MISSING;

    case NGX_MCP_LISTING_LEAVING:
        return moves_now(ctx)
                       && ngx_mcp_server_available(ctx->up, NGX_MCP_WORK_NEW,
                                                   NULL)
                   ? NGX_MCP_FAILOVER_DRAINING
                   : NGX_MCP_FAILOVER_NONE;

    default:
        if (ngx_mcp_server_is_unhealthy(ctx->up, &ctx->record.server)
            && may_move(ctx)
            && ngx_mcp_server_available(ctx->up, NGX_MCP_WORK_NEW, NULL))
        {
            return NGX_MCP_FAILOVER_UNREACHABLE;
        }

        return ctx->use.moving && ctx->use.alone
                       && ctx->kind == NGX_MCP_KIND_CALL && moves_now(ctx)
                   ? NGX_MCP_FAILOVER_DRAINING
                   : NGX_MCP_FAILOVER_NONE;
    }
}

void
ngx_mcp_route_record(ngx_mcp_ctx_t *ctx)
{
    ngx_mcp_record_header_t *header = &ctx->record.header;
    ngx_mcp_failover_e       failover;

    ctx->route.server = ctx->record.server;

    if (header->state == NGX_MCP_RECORD_ENDED) {
        ngx_mcp_fail(ctx, ngx_mcp_outcome_of(header->reason));
        return;
    }

    if (ctx->r->method == NGX_HTTP_DELETE && !ctx->legacy
        && !ngx_mcp_record_on_backend(&ctx->record))
    {
        ngx_mcp_session_delete(ctx);
        return;
    }

    if (ctx->kind == NGX_MCP_KIND_GET && ctx->up->mode == NGX_MCP_MODE_SHARED) {
        ngx_mcp_fail(ctx, NGX_MCP_STREAM_REFUSED);
        return;
    }

    if ((header->flags & NGX_MCP_FLAG_IDLE) && ctx->kind == NGX_MCP_KIND_CALL) {
        ngx_mcp_update_flags(ctx->up, &ctx->use.key, 0, NGX_MCP_FLAG_IDLE);
    }

    failover = find_failover(ctx);

    if (failover == NGX_MCP_FAILOVER_DORMANT && ctx->use.passive
        && header->reason != NGX_MCP_REASON_DRAINED)
    {
        ctx->ops->wait(ctx);

    } else if (failover) {
        ngx_mcp_failover(ctx, failover);

    } else if (ctx->up->mode == NGX_MCP_MODE_SHARED && !ctx->legacy) {
        ngx_mcp_shared_call(ctx);

    } else {
        ngx_mcp_forward_to(ctx, &ctx->record.backend_id);
    }
}

static ngx_mcp_outcome_e
verify(ngx_mcp_ctx_t *ctx, ngx_mcp_id_t *id)
{
    static const ngx_mcp_outcome_e outcomes[] = {
        [NGX_MCP_ID_MALFORMED] = NGX_MCP_MALFORMED_ID,
        [NGX_MCP_ID_UNKNOWN_KEY] = NGX_MCP_UNKNOWN_KEY,
        [NGX_MCP_ID_FORGED] = NGX_MCP_FORGED_ID,
        [NGX_MCP_ID_NO_MEMORY] = NGX_MCP_EDGE_FAILED,
    };

    return outcomes[ngx_mcp_id_verify(ctx->pool, &ctx->up->keyring, &ctx->id,
                                      &ctx->owner, id)];
}

ngx_mcp_outcome_e
ngx_mcp_verify(ngx_mcp_ctx_t *ctx)
{
    ngx_mcp_id_t id;

    return verify(ctx, &id);
}

/* Rebuilds the record from the id, and lets the backend decide. */
static ngx_int_t
adopt(ngx_mcp_ctx_t *ctx, const ngx_mcp_id_t *id)
{
    ngx_str_t        *names;
    ngx_uint_t        i;
    ngx_mcp_record_t *record = &ctx->record;
    ngx_array_t      *servers = ngx_mcp_servers_list(ctx->up, ctx->pool, NULL);

    if (servers == NULL) {
        return NGX_ERROR;
    }

    ngx_mcp_session_describe(ctx, record);

    record->header.created = (uint32_t) (id->issued / 1000);
    record->backend_id = id->backend_id;
    ngx_str_set(&record->server, "");

    for (i = 0, names = servers->elts; i < servers->nelts; i++) {
        if (ngx_mcp_id_names(id, &names[i])
            && ngx_mcp_id_allows_host(id, ngx_mcp_host_tag()))
        {
            record->server = names[i];
            break;
        }
    }

    ngx_mcp_debug(ctx, "rebuilds the record from the id");
    ctx->adopted = 1;

    return ngx_mcp_record_copy(ctx->pool, record, record);
}

ngx_int_t
ngx_mcp_adopt(ngx_mcp_ctx_t *ctx)
{
    ngx_mcp_id_t id;

    return verify(ctx, &id) ? NGX_ERROR : adopt(ctx, &id);
}

/* Its write may be on its way, or have been lost with this edge's last run. */
static ngx_flag_t
may_be_unwritten(ngx_mcp_upstream_t *up, int64_t age)
{
    ngx_msec_int_t uptime = ngx_mcp_since(up->zone->created);

    return up->conf->redis
           && (age < YOUNG_ID || (age > uptime && uptime < YOUNG_ZONE));
}

static ngx_mcp_outcome_e
do_without_record(ngx_mcp_ctx_t *ctx, ngx_mcp_query_t *q)
{
    int64_t           age;
    ngx_mcp_id_t      id;
    ngx_mcp_outcome_e refusal = verify(ctx, &id);

    if (refusal) {
        return refusal;
    }

    age = (int64_t) (ngx_mcp_store_time(ctx->up) - id.issued);

    if (q->trust == NGX_MCP_READ_AUTHORITATIVE && age > -YOUNG_ID
        && ngx_mcp_state_complete(ctx->up, id.issued,
                                  age < (int64_t) q->lossless)
        && !may_be_unwritten(ctx->up, age))
    {
        return NGX_MCP_SESSION_UNKNOWN;
    }

    return adopt(ctx, &id) == NGX_OK ? 0 : NGX_MCP_EDGE_FAILED;
}

static void
on_load(ngx_mcp_query_t *q)
{
    ngx_mcp_ctx_t    *ctx = q->data;
    ngx_mcp_outcome_e refusal = 0;

    ngx_mcp_debug(ctx, "store lookup: %s, %s",
                  q->result == NGX_MCP_RESULT_OK ? "found" : "not found",
                  q->trust == NGX_MCP_READ_AUTHORITATIVE ? "authoritative"
                  : q->trust == NGX_MCP_READ_MAYBE_STALE ? "maybe stale"
                                                         : "unavailable");

    if (q->trust == NGX_MCP_READ_UNAVAILABLE && ctx->up->conf->fail_closed) {
        refusal = NGX_MCP_STORE_UNAVAILABLE;

    } else if (q->result == NGX_MCP_RESULT_OK) {
        ctx->record = q->record;

    } else if (q->result == NGX_MCP_RESULT_NONE) {
        refusal = do_without_record(ctx, q);

    } else {
        refusal = NGX_MCP_EDGE_FAILED;
    }

    if (refusal) {
        ngx_mcp_fail(ctx, refusal);
        return;
    }

    (void) ngx_mcp_use_renew(ctx->up, &ctx->use);
    ngx_mcp_route_record(ctx);
}

void
ngx_mcp_route_session(ngx_mcp_ctx_t *ctx)
{
    ngx_mcp_id_t      id;
    ngx_mcp_query_t  *q;
    ngx_mcp_outcome_e refusal = 0;
    ngx_mcp_cached_e  cached = NGX_MCP_CACHE_MISS;

    ngx_mcp_set_state(ctx, NGX_MCP_REQUEST_ROUTING);
    ctx->adopted = 0;

    /* a secret that was taken away takes its cached sessions with it */

    if (ngx_mcp_id_key_known(&ctx->up->keyring, &ctx->id)) {
        cached = ngx_mcp_cache_use(ctx->up, &ctx->use, &ctx->owner_hash,
                                   ctx->pool, &ctx->record);
    }

    ngx_mcp_debug(ctx, "zone lookup: %s",
                  cached == NGX_MCP_CACHE_HIT     ? "hit"
                  : cached == NGX_MCP_CACHE_STALE ? "stale"
                                                  : "miss");

    if (cached == NGX_MCP_CACHE_MISS) {
        refusal = verify(ctx, &id);

    } else if (cached == NGX_MCP_CACHE_FOREIGN) {
        refusal = NGX_MCP_FORGED_ID;

    } else if (cached == NGX_MCP_CACHE_ERROR) {
        refusal = NGX_MCP_EDGE_FAILED;
    }

    if (!refusal && ctx->up->conf->fail_closed && ngx_mcp_store_down(ctx->up)) {
        refusal = NGX_MCP_STORE_UNAVAILABLE;
    }

    if (!refusal && cached == NGX_MCP_CACHE_HIT) {
        ngx_mcp_route_record(ctx);
        return;
    }

    q = refusal ? NULL : ngx_mcp_ctx_query(ctx, on_load);

    if (q) {
        ngx_mcp_store_load(q, ctx->use.passive ? 0 : NGX_MCP_LOAD_CALL);

    } else {
        ngx_mcp_fail(ctx, refusal ? refusal : NGX_MCP_EDGE_FAILED);
    }
}

static void
on_admission(ngx_mcp_admission_t *admission, ngx_mcp_outcome_e refusal)
{
    ngx_mcp_ctx_t *ctx = admission->data;

    if (refusal) {
        ngx_mcp_fail(ctx, refusal);

    } else if (ctx->up->mode == NGX_MCP_MODE_SHARED && !ctx->legacy) {
        ngx_mcp_shared_open(ctx);

    } else {
        ctx->ops->send(ctx, NULL);
    }
}

void
ngx_mcp_route_new_session(ngx_mcp_ctx_t *ctx)
{
    ngx_mcp_hash_t client;

    if (ctx->up->conf->fail_closed && ngx_mcp_store_down(ctx->up)) {
        ngx_mcp_fail(ctx, NGX_MCP_STORE_UNAVAILABLE);
        return;
    }

    if (ctx->admission == NULL) {
        ctx->admission = ngx_pcalloc(ctx->r->pool, sizeof(ngx_mcp_admission_t));
        if (ctx->admission == NULL) {
            ngx_mcp_fail(ctx, NGX_MCP_EDGE_FAILED);
            return;
        }
    }

    ctx->route.placing = 1;

    ctx->admission->route = &ctx->route;
    ctx->admission->connection = ctx->r->connection;
    ctx->admission->opens = 1;
    ctx->admission->handler = on_admission;
    ctx->admission->data = ctx;

    ngx_mcp_set_state(ctx, NGX_MCP_REQUEST_ADMITTING);
    ngx_mcp_client_hash(ctx, &client);
    ngx_mcp_admit(ctx->admission, &client);
}

ngx_mcp_outcome_e
ngx_mcp_check_unadmitted(ngx_mcp_ctx_t *ctx)
{
    ngx_mcp_srv_conf_t *conf = ctx->up->conf;

    if (conf->sessions_per_server != NGX_MCP_UNLIMITED
        || conf->sessions_per_client != NGX_MCP_UNLIMITED)
    {
        return NGX_MCP_UNCLASSIFIABLE;
    }

    return conf->fail_closed && ngx_mcp_store_down(ctx->up)
               ? NGX_MCP_STORE_UNAVAILABLE
               : 0;
}
