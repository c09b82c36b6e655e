#include "proxy/private.h"

/* For another request's move of the same session to be stored. */
#define RIVAL_TIME 100

/* For another edge to write back what Redis has lost. */
#define WRITE_BACK_TIME 2500

static void reread(ngx_mcp_ctx_t *ctx);

#if (NGX_DEBUG)
static const char *const cause_names[] = {
    "failed", "lost", "unreachable", "gone", "missing", "dormant", "draining"};

static const char *const next_names[] = {"fail", "end",    "deny",  "delete",
                                         "stay", "retry",  "other", "read",
                                         "move", "replay", "wait"};
#endif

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
on_room_to_move(ngx_mcp_admission_t *admission, ngx_mcp_outcome_e refusal)
{
    ngx_mcp_ctx_t *ctx = admission->data;

    if (!refusal) {
        ctx->route.placing = 1;
        refusal =
            ngx_mcp_take_wanted(ctx) ? 0 : ngx_mcp_route_choose(&ctx->route, 0);
        ctx->route.placing = 0;
    }

    if (refusal) {
        ngx_mcp_reservation_free(ctx->up, &ctx->route.reservation);
        ngx_mcp_go_on(ctx, NGX_MCP_AFTER_MOVE, refusal);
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

static void
on_replay(ngx_mcp_ctx_t *ctx, ngx_mcp_outcome_e failure)
{
    if (failure) {
        ngx_mcp_go_on(ctx, NGX_MCP_AFTER_RECOVERY, failure);
        return;
    }

    ngx_mcp_set_outcome(ctx, NGX_MCP_RECOVERED);
    ngx_mcp_route_session(ctx);
}

static void
begin_move(ngx_mcp_ctx_t *ctx)
{
    if (ngx_mcp_route_admit(ctx, 0, on_room_to_move) != NGX_OK) {
        ngx_mcp_go_on(ctx, NGX_MCP_AFTER_RECOVERY, NGX_MCP_EDGE_FAILED);
    }
}

static void
begin_replay(ngx_mcp_ctx_t *ctx)
{
    ngx_str_t server = ctx->attempt.wanted;

    if (ctx->ops->defer == NULL || !ctx->ops->defer(ctx, &server)) {
        ngx_mcp_replay_session(ctx, &server, on_replay);
    }
}

static void
on_reread(ngx_mcp_query_t *q)
{
    ngx_flag_t        changed = 0;
    ngx_mcp_id_t      id;
    ngx_mcp_ctx_t    *ctx = q->data;
    ngx_mcp_record_t *record = &ctx->record;
    ngx_mcp_outcome_e verdict = NGX_MCP_SERVER_GONE;
    ngx_flag_t missing = ctx->attempt.failover == NGX_MCP_FAILOVER_MISSING;

    /* an id that named no server may name one that DNS has brought since */

    if (q->result == NGX_MCP_RESULT_ERROR
        || (ctx->adopted && record->server.len == 0
            && (ngx_mcp_verify_id(ctx, &id)
                || ngx_mcp_adopt(ctx, &id) != NGX_OK)))
    {
        ngx_mcp_go_on(ctx, NGX_MCP_AFTER_RECOVERY, NGX_MCP_EDGE_FAILED);
        return;
    }

    if (q->result == NGX_MCP_RESULT_OK) {
        changed =
            record->header.state != q->record.header.state
            || record->header.generation != q->record.header.generation
            || !ngx_mcp_str_equal(&record->server, &q->record.server)
            || !ngx_mcp_str_equal(&record->backend_id, &q->record.backend_id);

        *record = q->record;
        ctx->adopted = 0;
    }

    if (changed || (missing && !ngx_mcp_pin_is_missing(ctx, &record->server))) {
        (void) ngx_mcp_use_renew(ctx->up, &ctx->use);
        ngx_mcp_route_record(ctx);
        return;
    }

    if (missing) {
        verdict = ngx_mcp_pin_has_left(ctx, &record->server, q->trust, reread);
    }

    if (verdict == NGX_MCP_SERVER_GONE) {
        ngx_mcp_go_on(ctx, NGX_MCP_AFTER_READ, 0);

    } else if (verdict) {
        ngx_mcp_fail(ctx, verdict);
    }
}

static void
reread(ngx_mcp_ctx_t *ctx)
{
    ngx_mcp_query_t *q = ngx_mcp_ctx_query(ctx, on_reread);

    if (q) {
        ngx_mcp_store_load(q, ctx->up->conf->recover ? NGX_MCP_LOAD_BODY : 0);

    } else {
        ngx_mcp_go_on(ctx, NGX_MCP_AFTER_RECOVERY, NGX_MCP_EDGE_FAILED);
    }
}

static void
gather_facts(ngx_mcp_ctx_t *ctx, ngx_mcp_facts_t *f)
{
    ngx_connection_t *c = ctx->r->connection;

    if (ngx_mcp_in_session(ctx)) {
        f->trusted = ngx_mcp_session_trusted(ctx) != 0;
        f->remote = ngx_mcp_server_is_remote(&ctx->record.server) != 0;
        f->stranded = ngx_exiting && ctx->stream;
        f->overdue = ngx_mcp_waited(ctx) >= WRITE_BACK_TIME;

    } else if (ctx->kind == NGX_MCP_KIND_INITIALIZE) {
        f->repeatable = f->failure == NGX_MCP_SERVER_TIMEOUT
                        && ngx_mcp_route_has_choice(&ctx->route) && !c->error
                        && !c->read->pending_eof && ngx_mcp_is_unambiguous(ctx);
    }
}

void
ngx_mcp_go_on(ngx_mcp_ctx_t *ctx, ngx_mcp_after_e after,
              ngx_mcp_outcome_e failure)
{
    ngx_mcp_next_e  next;
    ngx_mcp_facts_t f = {
        .after = after, .failure = failure, .read = ctx->query};

    gather_facts(ctx, &f);
    next = ngx_mcp_next(ctx, &f);

    ngx_mcp_debug(ctx, "fails over from \"%V\": %s, next: %s",
                  &ctx->route.server, cause_names[ctx->attempt.failover],
                  next_names[next]);

    switch (next) {

    case NGX_MCP_NEXT_END:
        ngx_mcp_session_end(ctx, NGX_MCP_REASON_LOST, 0);

        /* fall through */

    case NGX_MCP_NEXT_FAIL:
        ngx_mcp_fail(ctx, f.failure);
        break;

    case NGX_MCP_NEXT_DENY:
        ngx_mcp_session_deny(ctx);
        break;

    case NGX_MCP_NEXT_DELETE:
        ngx_mcp_session_delete(ctx);
        break;

    case NGX_MCP_NEXT_STAY:
        ngx_mcp_route_record(ctx);
        break;

    case NGX_MCP_NEXT_RETRY:
        /* nothing comes of an initialize that is not followed up */

        if (failure == NGX_MCP_SERVER_TIMEOUT) {
            ctx->route.sent = 0;
        }

        ngx_mcp_route(ctx);
        break;

    case NGX_MCP_NEXT_OTHER:
        ngx_mcp_route_avoid(&ctx->route, &ctx->route.server);

        if (after == NGX_MCP_AFTER_HANDSHAKE) {
            ngx_mcp_shared_route(ctx, ngx_mcp_go_on);

        } else {
            ngx_mcp_route(ctx);
        }

        break;

    case NGX_MCP_NEXT_READ:
        reread(ctx);
        break;

    case NGX_MCP_NEXT_MOVE:
        if (ctx->attempt.failover == NGX_MCP_FAILOVER_UNREACHABLE) {
            ngx_mcp_route_avoid(&ctx->route, &ctx->record.server);
        }

        ngx_mcp_place_session(ctx, begin_move);

        break;

    case NGX_MCP_NEXT_REPLAY:
        if (after != NGX_MCP_AFTER_READ) {
            ngx_mcp_shared_handshake(ctx, &ctx->shared->header);

        } else {
            ngx_mcp_place_session(ctx, begin_replay);
        }

        break;

    case NGX_MCP_NEXT_WAIT:
        if (after == NGX_MCP_AFTER_READ) {
            ngx_mcp_ctx_poll(ctx, reread, NGX_MCP_PIN_POLL);

        } else {
            ngx_mcp_ctx_continue(ctx, ngx_mcp_route_session, RIVAL_TIME);
        }
    }
}
