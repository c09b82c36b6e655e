#include "proxy/private.h"

/* Between two looks for the record of a session that has just been opened. */
#define FIRST_WRITE_POLL 10

ngx_flag_t
ngx_mcp_session_stays(ngx_mcp_ctx_t *ctx)
{
    ngx_mcp_backend_t *backend;

    if (ctx->up->conf->recover != NGX_MCP_RECOVER_NOTIFY
        || !ngx_mcp_in_session(ctx) || ctx->r->method == NGX_HTTP_DELETE
        || (ctx->record.backend_id.len == 0
            && ctx->up->mode != NGX_MCP_MODE_SHARED)
        || ngx_mcp_belief_read(&ctx->record).calls == NGX_MCP_CALLS_NONE)
    {
        return 0;
    }

    backend = ngx_mcp_backend_find(ctx->up, &ctx->record.server);

    return backend && ngx_mcp_health_is_busy(ctx->up, backend);
}

/* Sets "busy" if the session stays on a server that takes no call now. */
static ngx_mcp_failover_e
find_failover(ngx_mcp_ctx_t *ctx, ngx_flag_t *busy)
{
    ngx_str_t  id;
    ngx_flag_t leaves;

    if (ctx->record.header.state == NGX_MCP_RECORD_DORMANT) {
        return NGX_MCP_FAILOVER_DORMANT;
    }

    switch (ngx_mcp_server_listing(ctx->up, &ctx->record.server)) {

    case NGX_MCP_LISTING_DOWN:
        return NGX_MCP_FAILOVER_GONE;

    case NGX_MCP_LISTING_MISSING:
        return NGX_MCP_FAILOVER_MISSING;

    case NGX_MCP_LISTING_LEAVING:
        leaves = ngx_mcp_server_available(ctx->up, NGX_MCP_WORK_SHARED, NULL);
        break;

    default:
        if (ngx_mcp_server_is_unhealthy(ctx->up, &ctx->record.server)
            && ngx_mcp_may_move(ctx)
            && ngx_mcp_server_available(ctx->up, NGX_MCP_WORK_NEW, NULL))
        {
            if (!ngx_mcp_session_stays(ctx)) {
                return NGX_MCP_FAILOVER_UNREACHABLE;
            }

            *busy = 1;
        }

        leaves =
            ctx->use.moving && ctx->use.alone && ctx->kind == NGX_MCP_KIND_CALL;
    }

    /* a reply or a cancellation belongs to a call on the old server */

    if (leaves && ctx->attempt.failovers == 0 && ngx_mcp_may_move(ctx)
        && (ctx->kind == NGX_MCP_KIND_GET
            || ngx_mcp_rpc_id(ngx_mcp_request_body(ctx), &id) == NGX_OK))
    {
        return NGX_MCP_FAILOVER_DRAINING;
    }

    return NGX_MCP_FAILOVER_NONE;
}

void
ngx_mcp_route_record(ngx_mcp_ctx_t *ctx)
{
    ngx_mcp_record_header_t *header = &ctx->record.header;
    ngx_mcp_failover_e       failover;
    ngx_flag_t               busy = 0;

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

    failover = find_failover(ctx, &busy);

    if (failover == NGX_MCP_FAILOVER_DORMANT && ctx->use.passive
        && header->reason != NGX_MCP_REASON_DRAINED)
    {
        ctx->ops->wait(ctx);

    } else if (failover) {
        ctx->attempt.failover = failover;
        ngx_mcp_go_on(ctx, NGX_MCP_AFTER_ROUTING, 0);

    } else if (busy && ctx->kind == NGX_MCP_KIND_CALL) {
        /* sent there, it would be one more call for the others to wait for */
        ngx_mcp_debug(ctx, "waits for its busy server");
        ctx->ops->wait(ctx);

    } else if (ctx->up->mode == NGX_MCP_MODE_SHARED && !ctx->legacy) {
        ngx_mcp_shared_route(ctx, ngx_mcp_go_on);

    } else {
        ngx_mcp_pin_forward(ctx, &ctx->record.backend_id);
    }
}

ngx_mcp_outcome_e
ngx_mcp_verify_id(ngx_mcp_ctx_t *ctx, ngx_mcp_id_t *id)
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

/* Rebuilds the record from the id, and lets the backend decide. */
ngx_int_t
ngx_mcp_adopt(ngx_mcp_ctx_t *ctx, const ngx_mcp_id_t *id)
{
    ngx_int_t         rc = NGX_OK;
    ngx_mcp_record_t *record = &ctx->record;
    ngx_mcp_walk_t    walk = {.up = ctx->up};

    ngx_mcp_session_describe(ctx, record);

    record->header.created = (uint32_t) (id->issued / 1000);
    record->backend_id = id->backend_id;
    ngx_str_set(&record->server, "");

    while (ngx_mcp_walk_next(&walk)) {
        if (ngx_mcp_id_names(id, &walk.peer->name)
            && ngx_mcp_id_allows_host(id, ngx_mcp_host_tag()))
        {
            rc = ngx_mcp_str_copy(ctx->pool, &record->server, &walk.peer->name);
            ngx_mcp_walk_stop(&walk);
            break;
        }
    }

    ngx_mcp_debug(ctx, "rebuilds the record from the id");
    ctx->adopted = 1;

    return rc == NGX_OK ? ngx_mcp_record_copy(ctx->pool, record, record) : rc;
}

static void
on_session(ngx_mcp_ctx_t *ctx, ngx_mcp_query_t *q)
{
    ngx_mcp_id_t      id;
    ngx_mcp_outcome_e refusal;

    if (q->result == NGX_MCP_RESULT_OK) {
        ctx->record = q->record;

    } else {
        refusal = ngx_mcp_verify_id(ctx, &id);

        /* what a rebuilt record is told is lost when the real one comes */

        if (!refusal && ngx_mcp_store_expects(q, id.issued)) {
            ngx_mcp_debug(ctx, "waits for its session's first write");
            ngx_mcp_ctx_continue(ctx, ngx_mcp_route_session, FIRST_WRITE_POLL);
            return;
        }

        if (!refusal && ngx_mcp_store_has_ended(q, id.issued)) {
            refusal = NGX_MCP_SESSION_UNKNOWN;
        }

        if (refusal || ngx_mcp_adopt(ctx, &id) != NGX_OK) {
            ngx_mcp_fail(ctx, refusal ? refusal : NGX_MCP_EDGE_FAILED);
            return;
        }
    }

    (void) ngx_mcp_use_renew(ctx->up, &ctx->use);
    ngx_mcp_route_record(ctx);
}

static const ngx_mcp_pin_t session_pin = {
    .handler = on_session, .load = NGX_MCP_LOAD_CALL, .closes = 1};

/* For a stream that does not keep its session alive. */
static const ngx_mcp_pin_t passive_pin = {.handler = on_session, .closes = 1};

void
ngx_mcp_route_session(ngx_mcp_ctx_t *ctx)
{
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
        refusal = ngx_mcp_verify(ctx);

    } else if (cached == NGX_MCP_CACHE_FOREIGN) {
        refusal = NGX_MCP_FORGED_ID;

    } else if (cached == NGX_MCP_CACHE_ERROR) {
        refusal = NGX_MCP_EDGE_FAILED;
    }

    if (refusal) {
        ngx_mcp_fail(ctx, refusal);

    } else if (cached == NGX_MCP_CACHE_HIT && !ngx_mcp_pin_closed(ctx)) {
        ngx_mcp_route_record(ctx);

    } else {
        ngx_mcp_pin_find(ctx, ctx->use.passive ? &passive_pin : &session_pin);
    }
}

static void
open_session(ngx_mcp_ctx_t *ctx)
{
    if (ctx->up->mode == NGX_MCP_MODE_SHARED && !ctx->legacy) {
        ngx_mcp_shared_route(ctx, ngx_mcp_go_on);
        return;
    }

    if (ngx_mcp_take_wanted(ctx)) {
        ctx->route.pinned = 1;
        ctx->route.preferred = 1;
    }

    ctx->ops->send(ctx, NULL);
}

static void
on_admission(ngx_mcp_admission_t *admission, ngx_mcp_outcome_e refusal)
{
    ngx_mcp_ctx_t *ctx = admission->data;

    if (refusal) {
        ngx_mcp_fail(ctx, refusal);

    } else {
        ngx_mcp_place_session(ctx, open_session);
    }
}

ngx_int_t
ngx_mcp_route_admit(ngx_mcp_ctx_t *ctx, ngx_flag_t opens,
                    ngx_mcp_admitted_pt handler)
{
    ngx_mcp_admission_t *a = ctx->admission;

    if (a == NULL) {
        a = ctx->admission = ngx_pcalloc(ctx->r->pool, sizeof(*a));
        if (a == NULL) {
            return NGX_ERROR;
        }
    }

    ngx_mcp_admission_cancel(a);

    /* a new session's retries share one bound on evictions */

    *a = (ngx_mcp_admission_t){.route = &ctx->route,
                               .connection = ctx->r->connection,
                               .opens = opens,
                               .handler = handler,
                               .data = ctx,
                               .evictions = opens ? a->evictions : 0};

    if (opens) {
        ctx->route.placing = 1;
        ngx_mcp_client_hash(ctx, &a->client);
    }

    ngx_mcp_ctx_await(ctx, NGX_MCP_REQUEST_ADMITTING, ngx_mcp_admission_cancel,
                      a);
    ngx_mcp_admit(a, opens ? NULL : &ctx->record.header);

    return NGX_OK;
}

void
ngx_mcp_route(ngx_mcp_ctx_t *ctx)
{
    switch (ctx->kind) {

    case NGX_MCP_KIND_INITIALIZE:
    case NGX_MCP_KIND_LEGACY_GET:
        if (ngx_mcp_pin_closed(ctx)) {
            ngx_mcp_fail(ctx, NGX_MCP_STORE_UNAVAILABLE);

        } else if (ngx_mcp_route_admit(ctx, 1, on_admission) != NGX_OK) {
            ngx_mcp_fail(ctx, NGX_MCP_EDGE_FAILED);
        }

        break;

    case NGX_MCP_KIND_CALL:
        ngx_mcp_set_outcome(ctx, NGX_MCP_ROUTED);
        ngx_mcp_session_note_token(ctx);

        /* fall through */

    case NGX_MCP_KIND_GET:
        ngx_mcp_route_session(ctx);
        break;

    default:
        ngx_mcp_route_sessionless(ctx);
    }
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

    return ngx_mcp_pin_closed(ctx) ? NGX_MCP_STORE_UNAVAILABLE : 0;
}
