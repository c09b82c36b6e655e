/* A replay's turn, its lock and its place. */

#include "recovery/replay.h"
#include "http/answer.h"
#include "session/fields.h"
#include "session/lifecycle.h"
#include "session/worker.h"

/* For each worker and upstream. */
#define MAX_REPLAYING 16

#define LOCK_POLL 40
#define TICK 1000
#define DEADLINE 50000

void
ngx_mcp_replay_wake(ngx_mcp_replay_t *replay)
{
    replay->ready = 1;
    ngx_post_event(&replay->event, &ngx_posted_events);
}

static void
on_answer(ngx_mcp_query_t *q)
{
    ngx_mcp_replay_wake(q->data);
}

static void
on_renewal(ngx_mcp_query_t *q)
{
    /* a lock that was lost shows at the commit */
}

static void
give_turn_back(ngx_mcp_replay_t *replay)
{
    ngx_mcp_replay_t   *next;
    ngx_mcp_sessions_t *sessions = replay->up->sessions;
    ngx_mcp_replay_e    state = replay->state;

    replay->state = NGX_MCP_REPLAY_NEW;

    if (state == NGX_MCP_REPLAY_QUEUED) {
        ngx_queue_remove(&replay->queue);

    } else if (state == NGX_MCP_REPLAY_NEW) {
        return;

    } else if (ngx_queue_empty(&sessions->replays)) {
        sessions->replaying--;

    } else {
        next = ngx_queue_data(ngx_queue_head(&sessions->replays),
                              ngx_mcp_replay_t, queue);
        ngx_queue_remove(&next->queue);

        next->state = NGX_MCP_REPLAY_TURN;
        ngx_mcp_replay_wake(next);
    }
}

/* The one transport of a shared server would not survive a DELETE. */
static void
abandon_issued(ngx_mcp_replay_t *replay)
{
    ngx_mcp_record_t record = replay->query.record;

    if (replay->issued.len == 0) {
        replay->issued = replay->fetch.issued;
    }

    if (replay->issued.len && !replay->shared
        && ngx_mcp_backend_id_valid(&replay->issued))
    {
        record.server = replay->route.server;
        record.backend_id = replay->issued;
        record.restore.len = 0;

        ngx_mcp_store_abandon(replay->up, &record);
    }
}

static void
release(ngx_mcp_replay_t *replay, ngx_mcp_outcome_e failure)
{
    give_turn_back(replay);

    if (replay->change) {
        replay->change->handler = NULL;

    } else {
        abandon_issued(replay);
    }

    if (replay->locked) {
        ngx_mcp_store_unlock(replay->up, &replay->query.record.key,
                             &replay->token, failure);
    }

    ngx_mcp_store_cancel(&replay->query);
    ngx_mcp_store_cancel(&replay->renewal);
    ngx_mcp_admission_cancel(&replay->admission);
    ngx_mcp_ticket_return(replay->up, &replay->route.ticket);
    ngx_mcp_fetch_stop(&replay->fetch);
    ngx_mcp_event_cancel(&replay->event);

    ngx_destroy_pool(replay->pool);
}

/* A client that is told 401 gets itself a new token, and keeps its session. */
static ngx_int_t
copy_challenge(ngx_mcp_replay_t *replay, ngx_mcp_ctx_t *ctx, ngx_str_t *body)
{
    ngx_str_t rest = ngx_mcp_reader_rest(&replay->fetch.reader);

    if (replay->fetch.status != NGX_HTTP_UNAUTHORIZED || ctx->stream
        || ngx_mcp_str_copy(ctx->r->pool, body, &rest) != NGX_OK)
    {
        return NGX_DECLINED;
    }

    return ngx_mcp_fetch_relay_headers(&replay->fetch, ctx->r);
}

void
ngx_mcp_replay_end(ngx_mcp_replay_t *replay, ngx_mcp_outcome_e failure,
                   const char *reason)
{
    ngx_str_t           body;
    ngx_mcp_ctx_t      *ctx = replay->waiter;
    ngx_connection_t   *c = ctx ? ctx->r->connection : NULL;
    ngx_mcp_replayed_pt handler = replay->handler;
    ngx_flag_t challenge = ctx && copy_challenge(replay, ctx, &body) == NGX_OK;

    if (reason) {
        ngx_atomic_fetch_add(&ngx_mcp_zone(replay->up)->stats.failed_recoveries,
                             1);
        ngx_log_error(NGX_LOG_ERR, replay->up->log, 0,
                      "mcp recovery failed: %s, server: \"%V\", status: %ui, "
                      "session: %*xs",
                      reason, &replay->route.server, replay->fetch.status,
                      NGX_MCP_LABEL_LEN, replay->query.record.key.bytes);
    }

    /*
     * A 401 is about one caller's token, and the next may bring a fresh one.
     * A stream that found no server backs off by itself, and holds up no call.
     */

    release(replay, reason && !(ctx && ctx->stream && replay->fetch.status == 0)
                            && replay->fetch.status != NGX_HTTP_UNAUTHORIZED
                        ? failure
                        : 0);

    if (ctx == NULL) {
        return;
    }

    ctx->replay = NULL;

    if (challenge) {
        ngx_mcp_answer(ctx, NGX_HTTP_UNAUTHORIZED, &body);

    } else {
        handler(ctx, failure);
    }

    ngx_http_run_posted_requests(c);
}

static ngx_flag_t
is_replaced(ngx_mcp_replay_t *replay, const ngx_mcp_facts_t *facts)
{
    return replay->absent || facts->state == NGX_MCP_ENDED
           || facts->generation != replay->generation;
}

static void
take_lock(ngx_mcp_replay_t *replay)
{
    ngx_mcp_facts_t facts;

    if (ngx_mcp_cache_peek(replay->up, &replay->query.record.key, &facts)
            == NGX_MCP_CACHE_HIT
        && is_replaced(replay, &facts))
    {
        ngx_mcp_replay_end(replay, 0, NULL);
        return;
    }

    replay->state = NGX_MCP_REPLAY_LOCKING;
    replay->locked = ngx_current_msec;

    ngx_mcp_store_lock(&replay->query, &replay->token);
}

static void
ask_turn(ngx_mcp_replay_t *replay)
{
    ngx_mcp_sessions_t *sessions = replay->up->sessions;

    if (sessions->replaying == MAX_REPLAYING) {
        replay->state = NGX_MCP_REPLAY_QUEUED;
        ngx_queue_insert_tail(&sessions->replays, &replay->queue);
        return;
    }

    sessions->replaying++;
    replay->state = NGX_MCP_REPLAY_TURN;

    take_lock(replay);
}

static void
after_lock(ngx_mcp_replay_t *replay)
{
    ngx_mcp_query_t *q = &replay->query;

    if (q->result == NGX_MCP_STORE_OK) {
        replay->state = NGX_MCP_REPLAY_LOADING;
        ngx_mcp_store_load(q, replay->shared ? 0 : NGX_MCP_LOAD_BODY);
        return;
    }

    replay->locked = 0;

    if (q->result != NGX_MCP_STORE_CONFLICT) {
        ngx_mcp_replay_end(replay,
                           q->result == NGX_MCP_STORE_DOWN
                               ? NGX_MCP_STORE_UNAVAILABLE
                               : NGX_MCP_EDGE_FAILED,
                           NULL);

    } else if (q->number) {
        ngx_mcp_replay_end(replay, (ngx_mcp_outcome_e) q->number, NULL);

    } else {
        give_turn_back(replay);
        ngx_mcp_set_timer(&replay->event, LOCK_POLL);
    }
}

static void
on_admission(ngx_mcp_admission_t *admission, ngx_mcp_outcome_e refusal)
{
    ngx_mcp_replay_t *replay = admission->data;

    replay->refusal = refusal;
    ngx_mcp_replay_wake(replay);
}

/* Under a cap, a session that its server has lost still has its place there. */
static ngx_flag_t
keeps_place(ngx_mcp_replay_t *replay)
{
    ngx_uint_t        i;
    ngx_array_t      *open;
    ngx_mcp_record_t *record = &replay->query.record;

    if (replay->trouble != NGX_MCP_TROUBLE_LOST
        || record->facts.state != NGX_MCP_LIVE
        || replay->up->conf->sessions_per_server == NGX_MCP_UNLIMITED)
    {
        return 0;
    }

    open = ngx_mcp_servers_list(replay->up, replay->pool, &replay->route);

    for (i = 0; open && i < open->nelts; i++) {
        if (ngx_mcp_str_equal((ngx_str_t *) open->elts + i, &record->server)) {
            return 1;
        }
    }

    return 0;
}

static void
admit(ngx_mcp_replay_t *replay)
{
    ngx_mcp_record_t *record = &replay->query.record;

    replay->state = NGX_MCP_REPLAY_ADMITTING;

    if (replay->shared) {
        ngx_mcp_replay_wake(replay);
        return;
    }

    replay->body = replay->query.body;
    replay->rest = record->restore;
    replay->version = ngx_mcp_fields_get(&record->origin, "version");
    replay->route.placing = 1;

    if (replay->trouble == NGX_MCP_TROUBLE_UNREACHABLE) {
        ngx_mcp_route_avoid(&replay->route, &record->server);
    }

    if (keeps_place(replay)) {
        replay->route.server = record->server;
        replay->route.pinned = 1;
        ngx_mcp_replay_wake(replay);
        return;
    }

    replay->admission.route = &replay->route;
    replay->admission.handler = on_admission;
    replay->admission.data = replay;

    ngx_mcp_admit(&replay->admission, record->facts.state == NGX_MCP_DORMANT
                                          ? &record->facts.client
                                          : NULL);
}

static void
after_load(ngx_mcp_replay_t *replay)
{
    ngx_mcp_query_t *q = &replay->query;
    ngx_flag_t       found = q->result == NGX_MCP_STORE_OK;

    if (q->trust == NGX_MCP_UNHEARD || q->result == NGX_MCP_STORE_ERROR) {
        ngx_mcp_replay_end(replay, NGX_MCP_STORE_UNAVAILABLE, NULL);
        return;
    }

    if (found && is_replaced(replay, &q->record.facts)) {
        ngx_mcp_replay_end(replay, 0, NULL);
        return;
    }

    if (!replay->shared && (!found || q->body.len == 0)) {
        ngx_mcp_replay_end(replay, NGX_MCP_NOT_RECOVERABLE,
                           "its initialize body is no longer stored");
        return;
    }

    replay->caller = ngx_mcp_template_copy(replay->pool, replay->waiter, 0);
    replay->waiter->recovered = 1;

    admit(replay);
}

static void
advance(ngx_mcp_replay_t *replay)
{
    ngx_flag_t ready = replay->ready;

    replay->ready = 0;

    if (replay->state == NGX_MCP_REPLAY_NEW) {
        ask_turn(replay);

    } else if (replay->state >= NGX_MCP_REPLAY_INITIALIZE
               && replay->state <= NGX_MCP_REPLAY_RESTORING)
    {
        ngx_mcp_handshake_advance(replay);

    } else if (!ready) {
        return;

    } else if (replay->state == NGX_MCP_REPLAY_TURN) {
        take_lock(replay);

    } else if (replay->state == NGX_MCP_REPLAY_LOCKING) {
        after_lock(replay);

    } else if (replay->state == NGX_MCP_REPLAY_LOADING) {
        after_load(replay);

    } else if (replay->state == NGX_MCP_REPLAY_COMMITTING) {
        ngx_mcp_commit_advance(replay);

    } else if (replay->refusal) {
        ngx_mcp_replay_end(
            replay, NGX_MCP_RECOVERY_FAILED,
            (const char *) ngx_mcp_outcomes[replay->refusal].name.data);

    } else {
        ngx_mcp_handshake_begin(replay);
    }
}

static void
on_event(ngx_event_t *ev)
{
    ngx_mcp_replay_t *replay = ev->data;

    if (ngx_mcp_since(replay->started) > DEADLINE
        && replay->state != NGX_MCP_REPLAY_COMMITTING)
    {
        ngx_mcp_replay_end(replay, NGX_MCP_RECOVERY_FAILED, "it took too long");
        return;
    }

    ngx_add_timer(ev, TICK);

    if (replay->state > NGX_MCP_REPLAY_LOCKING && replay->renewal.op == NULL
        && ngx_mcp_since(replay->locked) > NGX_MCP_LOCK_TIME / 3)
    {
        replay->locked = ngx_current_msec;
        ngx_mcp_store_lock(&replay->renewal, &replay->token);
    }

    advance(replay);
}

static ngx_mcp_replay_t *
create_replay(ngx_mcp_ctx_t *ctx, const ngx_mcp_hash_t *key,
              ngx_mcp_replayed_pt handler)
{
    ngx_pool_t       *pool = ngx_create_pool(4096, ctx->up->log);
    ngx_mcp_replay_t *replay = pool ? ngx_pcalloc(pool, sizeof(*replay)) : NULL;

    if (replay == NULL) {
        if (pool) {
            ngx_destroy_pool(pool);
        }

        handler(ctx, NGX_MCP_EDGE_FAILED);
        return NULL;
    }

    replay->pool = pool;
    replay->up = ctx->up;
    replay->waiter = ctx;
    replay->handler = handler;
    replay->trouble = ctx->trouble;
    replay->started = ngx_current_msec;
    replay->route = (ngx_mcp_route_t){.up = ctx->up, .pool = pool};
    replay->fetch = (ngx_mcp_fetch_t){
        .route = &replay->route, .pool = pool, .event = &replay->event};
    replay->query = (ngx_mcp_query_t){.up = ctx->up,
                                      .pool = pool,
                                      .handler = on_answer,
                                      .data = replay,
                                      .record.key = *key};
    replay->renewal = replay->query;
    replay->renewal.handler = on_renewal;

    ngx_mcp_worker_token(ctx->up, &replay->token);
    ngx_mcp_event_init(&replay->event, on_event, replay, ctx->up->log);
    ngx_post_event(&replay->event, &ngx_posted_events);

    ctx->replay = replay;

    return replay;
}

void
ngx_mcp_replay_session(ngx_mcp_ctx_t *ctx, ngx_mcp_replayed_pt handler)
{
    ngx_mcp_replay_t *replay = create_replay(ctx, &ctx->use.key, handler);

    if (replay) {
        replay->generation = ctx->record.facts.generation;
    }
}

void
ngx_mcp_replay_shared(ngx_mcp_ctx_t *ctx, const ngx_mcp_hash_t *key,
                      const ngx_mcp_facts_t *old, const ngx_str_t *body,
                      ngx_mcp_replayed_pt handler)
{
    ngx_mcp_replay_t *replay = create_replay(ctx, key, handler);

    if (replay == NULL) {
        return;
    }

    replay->shared = 1;
    replay->absent = old == NULL;
    replay->generation = old ? old->generation : 0;
    replay->route.pinned = 1;

    if (ngx_mcp_str_copy(replay->pool, &replay->body, body) != NGX_OK
        || ngx_mcp_str_copy(replay->pool, &replay->route.server,
                            &ctx->route.server)
               != NGX_OK)
    {
        replay->refusal = NGX_MCP_EDGE_FAILED;
    }
}

void
ngx_mcp_replay_leave(ngx_mcp_ctx_t *ctx)
{
    ngx_mcp_replay_t *replay = ctx->replay;

    ctx->replay = NULL;
    replay->waiter = NULL;

    if (replay->state < NGX_MCP_REPLAY_INITIALIZE) {
        release(replay, 0);
    }
}
