/*
 * "mcp_recover notify": a tool call does not run where the state of earlier
 * ones is gone. It is answered with a notice for the model instead.
 *
 * The record says where the model believes its state to be. No move has to
 * write that: a call compares it with where the session is now.
 */

#include "proxy/private.h"

/*
 * A notice waits this long. The calls that were made together with its own
 * arrive meanwhile, and no edge still sends any to the old backend session.
 */
#define HOLD NGX_MCP_SPREAD_TIME

/* By how much two edges may disagree on the time. */
#define SKEW NGX_MCP_SYNC_PERIOD

/* A shorter call ends before any notice of a move that it has missed. */
#define BRIEF (HOLD - 2 * NGX_MCP_SYNC_PERIOD)

/* Where no session ever is. */
#define NOWHERE UINT64_MAX

#define RESULT                                                                 \
    "{\"jsonrpc\":\"2.0\",\"id\":%V,\"result\":{\"content\":[{\"type\":"       \
    "\"text\",\"text\":\"%V\"}],\"isError\":true}}"

typedef enum {
    NGX_MCP_VERDICT_SEND = 0,
    NGX_MCP_VERDICT_TELL,
    NGX_MCP_VERDICT_HOLD,
    NGX_MCP_VERDICT_ROUTE /* the session has moved on, or ended */
} ngx_mcp_verdict_e;

typedef struct ngx_mcp_notice_s {
    ngx_mcp_verdict_e verdict;   /* what the record has shown */
    ngx_str_t         id;        /* the backend's, to send the call with */
    uint64_t          place;     /* where the call is about to go */
    uint64_t          held;      /* the place for which it has waited */
    uint64_t          claimed;   /* where it is the session's first call */
    unsigned          due:1;     /* it has seen that a notice was owed */
    unsigned          telling:1; /* the record may say that it gives that */
    unsigned          alone:1;   /* Redis has not taken its change */
    unsigned          cleared:1; /* it is being sent */
} ngx_mcp_notice_t;

/* Names the backend session that a call is about to go to. */
static uint64_t
place_of(ngx_mcp_ctx_t *ctx)
{
    if (ctx->shared) {
        return ngx_mcp_number_read(ctx->shared->key.bytes, 4) << 32
               | ctx->shared->header.generation;
    }

    return ctx->record.header.generation;
}

/* In the store's time. It counts from the request's first byte. */
static uint64_t
arrival_of(ngx_mcp_ctx_t *ctx)
{
    ngx_time_t    *now = ngx_timeofday();
    ngx_msec_int_t age = (ngx_msec_int_t) (now->sec - ctx->r->start_sec) * 1000
                         + (ngx_msec_int_t) (now->msec - ctx->r->start_msec);

    return ngx_mcp_store_time(ctx->up) - ngx_max(age, 0);
}

static ngx_flag_t
came_before(ngx_mcp_ctx_t *ctx, uint64_t time, ngx_msec_t margin)
{
    uint64_t now = ngx_mcp_store_time(ctx->up);

    /* a time far ahead is from before a step of the clock */
    return time && time < now + NGX_MCP_SILENT_TIME
           && arrival_of(ctx) + margin < ngx_min(time, now);
}

static ngx_flag_t
is_tool_call(const ngx_str_t *message)
{
    ngx_str_t method;

    return ngx_mcp_json_member(message, "method", &method) == NGX_OK
           && ngx_mcp_json_is(&method, "tools/call");
}

static ngx_flag_t
calls_tool(ngx_mcp_ctx_t *ctx)
{
    ngx_str_t *body, element = ngx_null_string;

    ngx_mcp_request_method(ctx, 1);

    if (ctx->method.len) {
        return ngx_mcp_str_is(&ctx->method, "tools/call");
    }

    body = ngx_mcp_request_body(ctx);

    while (ngx_mcp_json_next(body, &element) == NGX_OK) {
        if (is_tool_call(&element)) {
            return 1;
        }
    }

    /* only the server can read a body that is compressed or enormous */
    return ngx_mcp_rpc_kind(body) == NGX_MCP_RPC_OTHER
           && ctx->r->headers_in.content_length_n > 0
           && (body->len == 0
               || ngx_mcp_request_header(ctx->r, "Content-Encoding", NULL));
}

/* No model reads the answer to a tool call that has no id. */
static ngx_flag_t
may_take_notice(const ngx_str_t *body)
{
    ngx_str_t id, element = ngx_null_string;

    while (ngx_mcp_json_next(body, &element) == NGX_OK) {
        if (is_tool_call(&element) && ngx_mcp_rpc_id(&element, &id) == NGX_OK) {
            return 1;
        }
    }

    return ngx_mcp_rpc_kind(body) == NGX_MCP_RPC_OTHER
           || ngx_mcp_rpc_id(body, &id) == NGX_OK;
}

/* A call that asks for a task takes no tool result, and nor does the rest. */
static ngx_int_t
respond(ngx_pool_t *pool, const ngx_str_t *request, ngx_str_t *response)
{
    const ngx_mcp_outcome_t *o = &ngx_mcp_outcomes[NGX_MCP_NOTIFIED];

    ngx_str_t           id, task;
    ngx_mcp_rpc_error_t error = {o->code, o->message, o->name};

    if (ngx_mcp_rpc_id(request, &id) != NGX_OK) {
        return NGX_DECLINED;
    }

    if (!is_tool_call(request)
        || (ngx_mcp_json_find(request, "params.task", &task) == NGX_OK
            && *task.data == '{'))
    {
        return ngx_mcp_rpc_error(pool, request, &error, response);
    }

    response->data =
        ngx_pnalloc(pool, sizeof(RESULT) + id.len + o->message.len);
    if (response->data == NULL) {
        return NGX_ERROR;
    }

    response->len =
        ngx_sprintf(response->data, RESULT, &id, &o->message) - response->data;

    return NGX_OK;
}

static ngx_int_t
respond_to_batch(ngx_pool_t *pool, const ngx_str_t *batch, ngx_str_t *response)
{
    u_char    *p;
    size_t     size = 1;
    ngx_int_t  rc;
    ngx_str_t  element = ngx_null_string, parts[NGX_MCP_RPC_MAX_BATCH];
    ngx_uint_t i, n = 0;

    while (n < NGX_MCP_RPC_MAX_BATCH
           && ngx_mcp_json_next(batch, &element) == NGX_OK)
    {
        rc = respond(pool, &element, &parts[n]);
        if (rc == NGX_ERROR) {
            return rc;
        }

        if (rc == NGX_OK) {
            size += 1 + parts[n++].len;
        }
    }

    if (n == 0) {
        return NGX_DECLINED;
    }

    p = ngx_pnalloc(pool, size);
    if (p == NULL) {
        return NGX_ERROR;
    }

    *response = (ngx_str_t){size, p};

    for (i = 0; i < n; i++) {
        *p++ = i ? ',' : '[';
        p = ngx_mcp_str_append(p, &parts[i]);
    }

    *p = ']';

    return NGX_OK;
}

static void
tell(ngx_mcp_ctx_t *ctx)
{
    ngx_str_t *body = ngx_mcp_request_body(ctx), response;
    ngx_int_t  rc = ngx_mcp_json_first(body) == '['
                        ? respond_to_batch(ctx->r->pool, body, &response)
                        : respond(ctx->r->pool, body, &response);

    /* the tool has not failed, so its figures leave this call out */
    if (ctx->meter) {
        ctx->meter->settled = 1;
    }

    if (rc == NGX_OK) {
        ngx_mcp_set_outcome(ctx, NGX_MCP_NOTIFIED);
        ngx_mcp_finalize_response(ctx, NGX_HTTP_OK, &response);
        return;
    }

    ngx_mcp_finalize_error(ctx, rc == NGX_ERROR ? NGX_MCP_EDGE_FAILED
                                                : NGX_MCP_NOTIFIED);
}

/* Whether the store would know of any call since the record said "none". */
static ngx_flag_t
is_certain(ngx_mcp_ctx_t *ctx, ngx_mcp_query_t *q, uint64_t since)
{
    int64_t      age;
    ngx_mcp_id_t id;

    if (since == 0) {
        if (ngx_mcp_verify_id(ctx, &id)) {
            return 0;
        }

        since = id.issued;
    }

    age = (int64_t) (ngx_mcp_store_time(ctx->up) - since);

    return ngx_mcp_store_has_ended(q, since)
           || (q->trust == NGX_MCP_READ_AUTHORITATIVE
               && age < (int64_t) q->lossless
               && age <= ngx_mcp_store_uptime(ctx->up));
}

/* Gives the verdict. The store repeats this if another change comes first. */
static ngx_int_t
edit_for_call(ngx_mcp_update_t *update, ngx_mcp_record_t *record)
{
    ngx_flag_t        unused, lost;
    ngx_mcp_ctx_t    *ctx = update->data;
    ngx_mcp_notice_t *notice;
    ngx_mcp_belief_t  belief = ngx_mcp_belief_read(record);

    if (ctx == NULL) {
        return NGX_DECLINED;
    }

    notice = ctx->notice;
    notice->verdict = NGX_MCP_VERDICT_ROUTE;

    if (record->header.generation > ctx->record.header.generation) {
        return NGX_DECLINED;
    }

    /* a first call that is routed again has not run */
    unused = belief.calls == NGX_MCP_CALLS_NONE
             || (belief.calls == NGX_MCP_CALLS_FIRST
                 && belief.place == notice->claimed);

    lost = belief.place != notice->place
           && !(unused && is_certain(ctx, &update->query, belief.told));

    if (lost && !unused) {
        notice->due = 1;
    }

    notice->verdict = NGX_MCP_VERDICT_TELL;

    if (came_before(ctx, belief.told, lost ? 0 : SKEW)
        || (notice->due && !lost)) {
        return NGX_DECLINED;
    }

    if (lost && !may_take_notice(ngx_mcp_request_body(ctx))) {
        ngx_mcp_debug(ctx, "leaves the notice to a call that has an id");
        return NGX_DECLINED;
    }

    if (lost && notice->held != notice->place) {
        notice->verdict = NGX_MCP_VERDICT_HOLD;
        return NGX_DECLINED;
    }

    if (lost) {
        notice->telling = 1;
        belief.told = ngx_mcp_store_time(ctx->up);
        belief.calls = ngx_mcp_store_down(ctx->up) ? NGX_MCP_CALLS_SOME
                                                   : NGX_MCP_CALLS_NONE;

    } else {
        notice->verdict = NGX_MCP_VERDICT_SEND;

        if (belief.calls == NGX_MCP_CALLS_SOME) {
            return NGX_DECLINED;
        }

        belief.calls = unused ? NGX_MCP_CALLS_FIRST : NGX_MCP_CALLS_SOME;
    }

    belief.place = notice->place;
    update->strict = !lost && !notice->alone;

    return ngx_mcp_belief_write(update->query.pool, record, &belief);
}

static void
send_call(ngx_mcp_ctx_t *ctx)
{
    ctx->notice->cleared = 1;
    ctx->ops->send(ctx, &ctx->notice->id);
}

static void
fail_call(ngx_mcp_ctx_t *ctx)
{
    ngx_mcp_fail(ctx, NGX_MCP_EDGE_FAILED);
}

static void
on_verdict(ngx_mcp_update_t *update)
{
    ngx_mcp_ctx_t    *ctx = update->data;
    ngx_mcp_notice_t *notice = ctx->notice;
    ngx_mcp_result_e  result = update->query.result;

    ctx->wait.cleanup = NULL;

    if (update->query.record.header.state == NGX_MCP_RECORD_ENDED) {
        notice->verdict = NGX_MCP_VERDICT_ROUTE;
    }

    ngx_mcp_debug(ctx, "tool call has verdict %ui, the store's result is %ui",
                  (ngx_uint_t) notice->verdict, (ngx_uint_t) result);

    if (notice->verdict == NGX_MCP_VERDICT_TELL) {
        ngx_mcp_ctx_continue(ctx, tell, 0);

    } else if (notice->verdict == NGX_MCP_VERDICT_HOLD) {
        notice->held = notice->place;
        ngx_mcp_route_later(ctx, HOLD);

    } else if (notice->verdict == NGX_MCP_VERDICT_ROUTE) {
        ngx_mcp_route_later(ctx, NGX_MCP_PIN_POLL);

    } else if (result == NGX_MCP_RESULT_DOWN && !notice->alone) {
        /* until the other edges can see that this one may know more */
        notice->alone = 1;
        ngx_mcp_route_later(ctx, NGX_MCP_SILENT_TIME);

    } else if (result != NGX_MCP_RESULT_OK && result != NGX_MCP_RESULT_NONE) {
        ngx_mcp_ctx_continue(ctx, fail_call, 0);

    } else {
        if (result == NGX_MCP_RESULT_OK) {
            notice->claimed = notice->place;
        }

        ngx_mcp_ctx_continue(ctx, send_call, 0);
    }
}

static void
leave_update(void *data)
{
    ngx_mcp_update_t *update = data;

    update->handler = NULL;
    update->data = NULL;
}

/* "data" is the place of the first call, which is over. */
static ngx_int_t
edit_after_first(ngx_mcp_update_t *update, ngx_mcp_record_t *record)
{
    ngx_mcp_belief_t  belief = ngx_mcp_belief_read(record);
    ngx_mcp_belief_t *after = update->data;

    if (belief.calls != NGX_MCP_CALLS_FIRST || belief.place != after->place) {
        return NGX_DECLINED;
    }

    belief.calls = after->calls;

    return ngx_mcp_belief_write(update->query.pool, record, &belief);
}

/*
 * A client has given up a call, whose notice the model then never reads. One
 * that is still to come will not count, and one that has gone out is owed
 * again.
 */
static ngx_int_t
edit_unread(ngx_mcp_update_t *update, ngx_mcp_record_t *record)
{
    ngx_mcp_belief_t  belief = ngx_mcp_belief_read(record);
    ngx_mcp_belief_t *unread = update->data;

    if (belief.place != unread->place && belief.calls == NGX_MCP_CALLS_SOME) {
        belief.told = ngx_mcp_store_time(update->query.up);

    } else if (belief.calls == NGX_MCP_CALLS_NONE && belief.told > unread->told)
    {
        belief.place = NOWHERE;
        belief.calls = NGX_MCP_CALLS_SOME;

    } else {
        return NGX_DECLINED;
    }

    return ngx_mcp_belief_write(update->query.pool, record, &belief);
}

/*
 * "data" is the place of a call that has been answered there after its session
 * left. The model may have read the notice first, and counts on that call.
 */
static ngx_int_t
edit_outlived(ngx_mcp_update_t *update, ngx_mcp_record_t *record)
{
    ngx_mcp_belief_t  belief = ngx_mcp_belief_read(record);
    ngx_mcp_belief_t *ran = update->data;

    if (belief.place == ran->place || belief.place == NOWHERE) {
        return NGX_DECLINED;
    }

    belief.place = NOWHERE;
    belief.calls = NGX_MCP_CALLS_SOME;

    return ngx_mcp_belief_write(update->query.pool, record, &belief);
}

/* Runs an edit that no request waits for. */
static void
amend(ngx_mcp_ctx_t *ctx, ngx_mcp_edit_pt edit, ngx_mcp_belief_t values)
{
    ngx_mcp_update_t *update;

    update = ngx_mcp_update_create(ctx->up, &ctx->use.key, edit);
    if (update == NULL) {
        return;
    }

    update->data = ngx_palloc(update->query.pool, sizeof(values));
    if (update->data == NULL) {
        ngx_destroy_pool(update->query.pool);
        return;
    }

    *(ngx_mcp_belief_t *) update->data = values;
    update->fresh = edit != edit_after_first;

    ngx_mcp_update_run(update);
}

ngx_flag_t
ngx_mcp_notice_holds(ngx_mcp_ctx_t *ctx, const ngx_str_t *id)
{
    uint64_t          place = place_of(ctx);
    ngx_mcp_update_t *update;
    ngx_mcp_notice_t *notice = ctx->notice;
    ngx_mcp_belief_t  belief = ngx_mcp_belief_read(&ctx->record);

    if (notice && notice->cleared) {
        notice->cleared = 0;
        return 0;
    }

    if ((notice == NULL && belief.calls == NGX_MCP_CALLS_SOME
         && belief.place == place && !came_before(ctx, belief.told, SKEW))
        || ctx->r->method != NGX_HTTP_POST || id == NULL)
    {
        return 0;
    }

    /* one with a stored initialize has had a backend session, and lost it */

    if (id->len == 0 && ngx_mcp_hash_empty(&ctx->record.header.body)) {
        return 0;
    }

    /* a reload may bring "notify" back, so the record must stay true */

    if (ctx->up->conf->recover != NGX_MCP_RECOVER_NOTIFY) {
        if (belief.calls != NGX_MCP_CALLS_SOME && calls_tool(ctx)) {
            ngx_mcp_update_flags(ctx->up, &ctx->use.key, 0,
                                 NGX_MCP_FLAG_UNUSED);
        }

        return 0;
    }

    if (!calls_tool(ctx)) {
        if (ngx_mcp_str_is(&ctx->method, "notifications/cancelled")) {
            amend(ctx, edit_unread,
                  (ngx_mcp_belief_t){.place = place, .told = arrival_of(ctx)});
        }

        return 0;
    }

    /* a shared daemon does not judge its clients, and the notice needs a record
     */

    if (ctx->adopted && ctx->shared) {
        ngx_mcp_session_accepted(ctx);
        ctx->adopted = 0;
    }

    if (notice == NULL) {
        notice = ngx_palloc(ctx->r->pool, sizeof(ngx_mcp_notice_t));
        if (notice == NULL) {
            fail_call(ctx);
            return 1;
        }

        *notice = (ngx_mcp_notice_t){.held = NOWHERE, .claimed = NOWHERE};
        ctx->notice = notice;
    }

    update = ngx_mcp_update_create(ctx->up, &ctx->use.key, edit_for_call);
    if (update == NULL) {
        fail_call(ctx);
        return 1;
    }

    notice->id = *id;
    notice->place = place;

    /* this stands if the record has gone */
    notice->verdict = belief.place == place && !notice->due
                          ? NGX_MCP_VERDICT_SEND
                          : NGX_MCP_VERDICT_TELL;

    update->fresh = belief.place != place;
    update->handler = on_verdict;
    update->data = ctx;

    ngx_mcp_ctx_await(ctx, NGX_MCP_REQUEST_ROUTING, leave_update, update);
    ngx_mcp_update_run(update);

    return 1;
}

/* Whether it is an answered tool call, whose session may have left. */
static ngx_flag_t
may_have_outlived(ngx_mcp_ctx_t *ctx)
{
    ngx_mcp_record_header_t header;

    return ctx->kind == NGX_MCP_KIND_CALL && ctx->route.sent
           && ctx->up->conf->recover == NGX_MCP_RECOVER_NOTIFY
           && ctx->sent_id.len && ctx->outcome <= NGX_MCP_RECOVERED
           && ngx_mcp_since(ctx->began) >= BRIEF
           && (ngx_mcp_cache_peek(ctx->up, &ctx->use.key, &header)
                   != NGX_MCP_CACHE_HIT
               || header.generation != ctx->record.header.generation)
           && calls_tool(ctx);
}

void
ngx_mcp_notice_stop(ngx_mcp_ctx_t *ctx)
{
    ngx_mcp_notice_t *notice = ctx->notice;
    ngx_mcp_belief_t  values;

    if (may_have_outlived(ctx)) {
        ngx_mcp_debug(ctx, "tool call may have outlived its backend session");
        amend(ctx, edit_outlived, (ngx_mcp_belief_t){.place = place_of(ctx)});
    }

    if (notice == NULL) {
        return;
    }

    ctx->notice = NULL;
    values = (ngx_mcp_belief_t){.place = notice->place};

    if (notice->telling) {
        if (ctx->outcome != NGX_MCP_NOTIFIED || ctx->r->connection->error) {
            ngx_mcp_debug(ctx, "notice was not delivered");
            amend(ctx, edit_unread, values);
        }

    } else if (notice->claimed != NOWHERE) {
        values.place = notice->claimed;

        /* an attempt that is still running has not said whether it was sent */
        if (!ctx->route.sent && ctx->route.backend == NULL) {
            values.calls = NGX_MCP_CALLS_NONE;
        }

        amend(ctx, edit_after_first, values);
    }
}
