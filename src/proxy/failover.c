#include "proxy/failover.h"
#include "http/local_response.h"
#include "proxy/route.h"
#include "proxy/shared.h"
#include "session/lifecycle.h"
#include "session/replay.h"
#include "store/admission.h"
#include "store/update.h"
#include "upstream/host.h"

/* For another request's move of the same session to be stored. */
#define RIVAL_TIME 100

/* Others may move the session while a request is on its way to it. */
#define MAX_FAILOVERS 8

/* For another edge to write back what Redis has lost. */
#define WRITE_BACK_TIME 2500

static void fail_unless_draining(ngx_mcp_ctx_t *ctx, ngx_mcp_outcome_e outcome);
static void reread(ngx_mcp_ctx_t *ctx);

#if (NGX_DEBUG)
static const char *const causes[] = {
    "", "lost", "unreachable", "gone", "missing", "dormant", "draining"};
#endif

static void
move_failed(ngx_mcp_ctx_t *ctx, ngx_mcp_outcome_e refusal)
{
    ngx_mcp_reservation_free(ctx->up, &ctx->route.reservation);

    if (refusal == NGX_MCP_SERVERS_DOWN) {
        ctx->unserved = 1;
        fail_unless_draining(ctx, NGX_MCP_SERVER_UNREACHABLE);

    } else if (ctx->failovers == 1) {
        ngx_mcp_ctx_continue(ctx, ngx_mcp_route_session, RIVAL_TIME);

    } else {
        fail_unless_draining(ctx, NGX_MCP_RECOVERY_FAILED);
    }
}

static void
on_moved(ngx_mcp_update_t *update)
{
    ngx_mcp_reservation_free(update->query.up, update->data);
}

/* The reservation keeps the session's room until the store counts it there. */
static void
store_move(ngx_mcp_ctx_t *ctx)
{
    ngx_mcp_update_t      *update;
    ngx_mcp_reservation_t *reservation;

    update = ngx_mcp_update_create(ctx->up, &ctx->use.key, ngx_mcp_edit_move);
    if (update == NULL) {
        return;
    }

    reservation = ngx_palloc(update->query.pool, sizeof(ngx_mcp_reservation_t));

    if (reservation) {
        *reservation = ctx->route.reservation;
        ngx_memzero(&ctx->route.reservation, sizeof(ngx_mcp_reservation_t));

        update->handler = on_moved;
        update->data = reservation;
    }

    update->values = ctx->record;
    ngx_mcp_update_run(update);
}

static void
on_admitted(ngx_mcp_admission_t *admission, ngx_mcp_outcome_e refusal)
{
    ngx_mcp_ctx_t *ctx = admission->data;

    if (!refusal) {
        ctx->route.placing = 1;
        refusal = ngx_mcp_route_choose(&ctx->route, 0);
        ctx->route.placing = 0;
    }

    if (refusal) {
        move_failed(ctx, refusal);
        return;
    }

    ngx_mcp_debug(ctx, "moves to \"%V\"", &ctx->route.server);

    ctx->record.server = ctx->route.server;
    ctx->record.header.state = NGX_MCP_RECORD_LIVE;

    store_move(ctx);
    ctx->record.header.generation++;

    (void) ngx_mcp_use_renew(ctx->up, &ctx->use);
    ngx_mcp_route_record(ctx);
}

/* Takes the request over, because of ctx->failover. */
static void
move_session(ngx_mcp_ctx_t *ctx)
{
    ngx_mcp_record_header_t *header = &ctx->record.header;

    if (ctx->admission) {
        ngx_mcp_admission_cancel(ctx->admission);

    } else {
        ctx->admission = ngx_palloc(ctx->r->pool, sizeof(ngx_mcp_admission_t));
        if (ctx->admission == NULL) {
            fail_unless_draining(ctx, NGX_MCP_EDGE_FAILED);
            return;
        }
    }

    if (ctx->failover == NGX_MCP_FAILOVER_UNREACHABLE) {
        ngx_mcp_route_avoid(&ctx->route, &ctx->record.server);
    }

    *ctx->admission = (ngx_mcp_admission_t){.route = &ctx->route,
                                            .connection = ctx->r->connection,
                                            .handler = on_admitted,
                                            .data = ctx};

    ngx_mcp_set_state(ctx, NGX_MCP_REQUEST_ADMITTING);
    ngx_mcp_admit(ctx->admission, header->state == NGX_MCP_RECORD_DORMANT
                                      ? &header->client
                                      : NULL);
}

/* The outcome for a session that stays as it is. */
static ngx_mcp_outcome_e
outcome_of_failover(ngx_mcp_ctx_t *ctx)
{
    switch (ctx->failover) {

    case NGX_MCP_FAILOVER_LOST:
        return NGX_MCP_SESSION_LOST;

    case NGX_MCP_FAILOVER_UNREACHABLE:
        return NGX_MCP_SERVER_UNREACHABLE;

    case NGX_MCP_FAILOVER_DORMANT:
        return ngx_mcp_outcome_of(ctx->record.header.reason);

    default:
        return NGX_MCP_SERVER_GONE;
    }
}

/* Fails a request that cannot move, unless its server is only draining. */
static void
fail_unless_draining(ngx_mcp_ctx_t *ctx, ngx_mcp_outcome_e outcome)
{
    /* under mcp_queue it waits, so that even a lone server can be emptied */
    if (ctx->failover == NGX_MCP_FAILOVER_DRAINING
        && !(ctx->unserved && ctx->up->conf->queue))
    {
        ngx_mcp_route_record(ctx);
    } else {
        ngx_mcp_fail(ctx, outcome);
    }
}

static void
on_replay(ngx_mcp_ctx_t *ctx, ngx_mcp_outcome_e failure)
{
    if (failure) {
        fail_unless_draining(ctx, failure);
        return;
    }

    ngx_mcp_set_outcome(ctx, NGX_MCP_RECOVERED);
    ngx_mcp_route_session(ctx);
}

static void
give_up(ngx_mcp_ctx_t *ctx, ngx_flag_t recovers)
{
    ngx_mcp_outcome_e outcome = outcome_of_failover(ctx);

    if (ctx->failover == NGX_MCP_FAILOVER_LOST && !ctx->adopted) {
        ngx_mcp_session_end(ctx, NGX_MCP_REASON_LOST, 0);
    }

    if (recovers && outcome != NGX_MCP_SERVER_UNREACHABLE) {
        outcome = NGX_MCP_NOT_RECOVERABLE;
    }

    fail_unless_draining(ctx, outcome);
}

/* The session may have moved, or another edge be about to write it back. */
static ngx_flag_t
is_in_doubt(ngx_mcp_ctx_t *ctx, ngx_mcp_query_t *q, ngx_flag_t deletes)
{
    ngx_flag_t rebuilt = ngx_mcp_record_rebuilt(&ctx->record.header);
    ngx_flag_t bodiless = !deletes && q->body.len == 0
                          && !ngx_mcp_hash_empty(&ctx->record.header.body);

    if (q->trust == NGX_MCP_READ_UNAVAILABLE) {
        return rebuilt || !deletes;
    }

    return q->trust == NGX_MCP_READ_MAYBE_STALE && (rebuilt || bodiless);
}

static void
await_write_back(ngx_mcp_ctx_t *ctx, ngx_mcp_query_t *q)
{
    if (ctx->missing_since == 0) {
        ctx->missing_since = ngx_current_msec;
    }

    if (q->trust == NGX_MCP_READ_MAYBE_STALE
        && ctx->failover != NGX_MCP_FAILOVER_DRAINING
        && ngx_mcp_since(ctx->missing_since) < WRITE_BACK_TIME)
    {
        ngx_mcp_debug(ctx, "waits for its record to be written back");
        ngx_mcp_ctx_continue(ctx, reread, NGX_MCP_LISTING_POLL);

    } else {
        fail_unless_draining(ctx, NGX_MCP_STORE_UNAVAILABLE);
    }
}

static void
decide(ngx_mcp_ctx_t *ctx, ngx_mcp_query_t *q)
{
    ngx_str_t  server = ngx_null_string;
    ngx_flag_t recovers = ctx->up->conf->recover && !ctx->legacy;
    ngx_flag_t deletes = ctx->r->method == NGX_HTTP_DELETE && !ctx->legacy;

    /* a copy of an evicted record may be older than another edge's */

    if ((recovers && is_in_doubt(ctx, q, deletes))
        || (q->trust == NGX_MCP_READ_MAYBE_STALE && q->lossless == 0
            && (recovers || ctx->failover == NGX_MCP_FAILOVER_LOST)))
    {
        await_write_back(ctx, q);

    } else if (ctx->adopted
               || (!recovers && !deletes
                   && ctx->failover != NGX_MCP_FAILOVER_LOST))
    {
        fail_unless_draining(ctx, outcome_of_failover(ctx));

    } else if (!ngx_mcp_session_trusted(ctx)) {
        if (ctx->failover == NGX_MCP_FAILOVER_DRAINING) {
            ngx_mcp_route_record(ctx);

        } else {
            ngx_mcp_session_deny(ctx);
        }

    } else if (deletes && (recovers || ctx->failover != NGX_MCP_FAILOVER_LOST))
    {
        ngx_mcp_session_delete(ctx);

    } else if (!recovers || q->body.len == 0) {
        give_up(ctx, recovers);

    } else if (ctx->recovered) {
        ctx->unserved = ctx->failover == NGX_MCP_FAILOVER_UNREACHABLE;
        fail_unless_draining(ctx, NGX_MCP_RECOVERY_FAILED);

    } else if (ctx->ops->defer == NULL || !ctx->ops->defer(ctx, &server)) {
        ngx_mcp_replay_session(ctx, &server, on_replay);
    }
}

static ngx_flag_t
is_missing(ngx_mcp_ctx_t *ctx)
{
    return ngx_mcp_server_listing(ctx->up, &ctx->record.server)
           == NGX_MCP_LISTING_MISSING;
}

/*
 * Whether it is settled that no live edge lists the server. If not, the request
 * waits or has failed.
 */
static ngx_flag_t
has_left(ngx_mcp_ctx_t *ctx, ngx_mcp_query_t *q)
{
    ngx_flag_t known;

    if (ctx->missing_since == 0) {
        ctx->missing_since = ngx_current_msec;
    }

    if (ngx_mcp_server_out_of_reach(ctx->up, &ctx->record.server)) {
        ngx_mcp_fail(ctx, NGX_MCP_SERVER_REMOTE);
        return 0;
    }

    if (q->trust == NGX_MCP_READ_UNAVAILABLE) {
        ngx_mcp_fail(ctx, NGX_MCP_STORE_UNAVAILABLE);
        return 0;
    }

    known = ngx_mcp_store_surveyed(ctx->up,
                                   ctx->missing_since + NGX_MCP_LISTING_DELAY);

    /* is_missing() comes last: another worker may just have heard from DNS */

    if (known && !(ctx->adopted && q->trust == NGX_MCP_READ_MAYBE_STALE)
        && !ngx_mcp_server_listed_elsewhere(ctx->up, &ctx->record.server)
        && is_missing(ctx))
    {
        return 1;
    }

    if (ngx_mcp_since(ctx->missing_since) > NGX_MCP_LISTING_TIME) {
        ngx_mcp_fail(ctx, NGX_MCP_SERVER_UNLISTED);

    } else {
        ngx_mcp_ctx_continue(ctx, reread, NGX_MCP_LISTING_POLL);
    }

    return 0;
}

static ngx_flag_t
has_changed(const ngx_mcp_record_t *was, const ngx_mcp_record_t *is)
{
    return was->header.state != is->header.state
           || was->header.generation != is->header.generation
           || !ngx_mcp_str_equal(&was->server, &is->server)
           || !ngx_mcp_str_equal(&was->backend_id, &is->backend_id);
}

static void
on_reread(ngx_mcp_query_t *q)
{
    ngx_flag_t     changed = 0;
    ngx_mcp_ctx_t *ctx = q->data;

    /* an id that named no server may name one that DNS has brought since */

    if (q->result == NGX_MCP_RESULT_ERROR
        || (ctx->adopted && ctx->record.server.len == 0
            && ngx_mcp_adopt(ctx) != NGX_OK))
    {
        fail_unless_draining(ctx, NGX_MCP_EDGE_FAILED);
        return;
    }

    if (q->result == NGX_MCP_RESULT_OK) {
        changed = has_changed(&ctx->record, &q->record);
        ctx->record = q->record;
        ctx->adopted = 0;
    }

    if (changed
        || (ctx->failover == NGX_MCP_FAILOVER_MISSING && !is_missing(ctx))) {
        (void) ngx_mcp_use_renew(ctx->up, &ctx->use);
        ngx_mcp_route_record(ctx);

        return;
    }

    if (ctx->failover == NGX_MCP_FAILOVER_MISSING && !has_left(ctx, q)) {
        return;
    }

    if (ctx->record.backend_id.len || ctx->legacy) {
        decide(ctx, q);

    } else {
        move_session(ctx);
    }
}

static void
reread(ngx_mcp_ctx_t *ctx)
{
    ngx_mcp_query_t *q = ngx_mcp_ctx_query(ctx, on_reread);

    if (q) {
        ngx_mcp_store_load(q, ctx->up->conf->recover ? NGX_MCP_LOAD_BODY : 0);

    } else {
        fail_unless_draining(ctx, NGX_MCP_EDGE_FAILED);
    }
}

void
ngx_mcp_failover(ngx_mcp_ctx_t *ctx, ngx_mcp_failover_e failover)
{
    ngx_mcp_debug(ctx, "fails over from \"%V\": %s", &ctx->record.server,
                  causes[failover]);

    ctx->failover = failover;

    /* a newer configuration may have the server, and must keep the session */

    if (ngx_exiting && ctx->stream
        && (failover == NGX_MCP_FAILOVER_MISSING
            || failover == NGX_MCP_FAILOVER_GONE))
    {
        ngx_mcp_fail(ctx, NGX_MCP_STREAM_SHUTDOWN);

    } else if (++ctx->failovers > MAX_FAILOVERS) {
        ngx_mcp_fail(ctx, failover == NGX_MCP_FAILOVER_UNREACHABLE
                              ? NGX_MCP_SERVER_UNREACHABLE
                              : NGX_MCP_RECOVERY_FAILED);

    } else if (ctx->shared && failover == NGX_MCP_FAILOVER_LOST) {
        ngx_mcp_shared_lost(ctx);

    } else if (ctx->record.backend_id.len || ctx->legacy) {
        reread(ctx);

    } else if (failover == NGX_MCP_FAILOVER_DORMANT
               && !ngx_mcp_session_trusted(ctx))
    {
        ngx_mcp_session_deny(ctx);

    } else if (failover == NGX_MCP_FAILOVER_MISSING
               && ctx->up->mode == NGX_MCP_MODE_SHARED
               && ngx_mcp_server_is_remote(&ctx->record.server))
    {
        reread(ctx);

    } else {
        move_session(ctx);
    }
}

void
ngx_mcp_failover_or_fail(ngx_mcp_ctx_t *ctx, ngx_mcp_outcome_e failure)
{
    if (failure == NGX_MCP_SERVER_UNREACHABLE) {
        ngx_mcp_failover(ctx, NGX_MCP_FAILOVER_UNREACHABLE);

    } else if (failure == NGX_MCP_SERVER_GONE) {
        ngx_mcp_failover(ctx, NGX_MCP_FAILOVER_MISSING);

    } else {
        ngx_mcp_fail(ctx, failure);
    }
}
