#include "session/roots.h"
#include "format/kvlist.h"
#include "http/internals.h"
#include "protocol/protocol.h"

#define MAX_ROOTS ((size_t) 16 * 1024)

/* Of a body, this much is searched for roots. */
#define MAX_SEARCHED (4 * MAX_ROOTS)

/* Some servers hold a stream's header back until they have an event. */
#define HEADER_TIME 2000

/* Between two pings, for the server to ask. */
#define ASK_TIME 1000

/*
 * Nothing says when a server has applied its roots: it may first look each one
 * up on disk. Pings, unlike a timer, also wait for a server that is stalled.
 */
#define SETTLE_PINGS 5
#define SETTLE_PAUSE 50

#define MAX_ANSWERS 8

#define REFRESH_TIME 5000

#define CHANGED "notifications/roots/list_changed"

#define NOTIFICATION(method) "{\"jsonrpc\":\"2.0\",\"method\":\"" method "\"}"
#define PING                                                                   \
    "{\"jsonrpc\":\"2.0\",\"id\":\"ngx-mcp-roots-%ui\",\"method\":\"ping\"}"
#define ANSWER "{\"jsonrpc\":\"2.0\",\"id\":%V,\"result\":%V}"

typedef struct {
    ngx_mcp_route_t    route;    /* to the new server */
    ngx_mcp_detached_t detached; /* the request */
    ngx_flag_t         awaited;  /* it is sent, and is not done with */
} ngx_mcp_roots_request_t;

struct ngx_mcp_roots_s {
    ngx_mcp_snapshot_t     *snapshot; /* the replay's */
    ngx_mcp_detached_args_t message;  /* what its requests have in common */
    ngx_str_t               result;   /* the client's, to roots/list */
    ngx_mcp_roots_request_t stream;   /* the GET on which a server asks */
    ngx_mcp_roots_request_t post;     /* the notification; then each ping */
    ngx_mcp_roots_request_t answer;   /* a ping may wait for it */
    ngx_uint_t              posts;    /* so far */
    ngx_uint_t              answers;  /* so far */
    ngx_uint_t              pings;    /* still to be sent */
    ngx_msec_t              due;      /* when the next post is */
    const char             *fault;    /* why it has failed, or NULL */
};

/* Fields of a record's "restore": the result, and that the roots can change. */
static const ngx_str_t given = ngx_string("roots"),
                       changing = ngx_string("changing");

/* Stands for a result that cannot be kept. */
static const ngx_str_t unknown = ngx_string("?");

static void store_field(ngx_mcp_upstream_t *up, const ngx_mcp_hash_t *key,
                        const ngx_str_t *name, const ngx_str_t *value);

static ngx_int_t
edit_field(ngx_mcp_update_t *update, ngx_mcp_record_t *record)
{
    const ngx_str_t *name = update->data;
    ngx_pool_t      *pool = update->query.pool;
    ngx_str_t old = ngx_mcp_kvlist_get(&record->restore, (char *) name->data);

    if (ngx_mcp_str_equal(&old, &update->values.restore)) {
        return NGX_DECLINED;
    }

    if (ngx_mcp_kvlist_remove(pool, &record->restore, name, NULL) != NGX_OK) {
        return NGX_ERROR;
    }

    return ngx_mcp_kvlist_add(pool, &record->restore, name,
                              &update->values.restore);
}

static void
on_field_stored(ngx_mcp_update_t *update)
{
    ngx_mcp_query_t *q = &update->query;

    if (q->result != NGX_MCP_RESULT_OK && q->result != NGX_MCP_RESULT_NONE
        && update->values.restore.len > unknown.len)
    {
        store_field(q->up, &q->record.key, update->data, &unknown);
    }
}

static void
store_field(ngx_mcp_upstream_t *up, const ngx_mcp_hash_t *key,
            const ngx_str_t *name, const ngx_str_t *value)
{
    ngx_mcp_update_t *update = ngx_mcp_update_create(up, key, edit_field);

    if (update) {
        update->values.restore = *value;
        update->fresh = 1;
        update->handler = on_field_stored;
        update->data = (void *) name;
        ngx_mcp_update_run(update);
    }
}

/* No other result of a client has a member "roots". */
static void
note_message(ngx_mcp_ctx_t *ctx, const ngx_str_t *message)
{
    static const char *const names[] = {"roots", NULL};

    ngx_str_t value, rest;

    if (ngx_mcp_rpc_read(message, &value) != NGX_MCP_RPC_RESULT
        || ngx_mcp_json_seek(&value, names, &rest) == NGX_DECLINED)
    {
        return;
    }

    /* it will stand in a message that no guard reads */

    if (ngx_mcp_json_member(message, "result", &value) != NGX_OK
        || value.len > MAX_ROOTS || !ngx_mcp_json_strict(&value))
    {
        ngx_mcp_log(NGX_LOG_WARN, ctx,
                    "mcp session's roots are over %uz KiB or not valid JSON; "
                    "it cannot be recovered on a server that asks for them",
                    MAX_ROOTS / 1024);
        value = unknown;
    }

    ngx_mcp_debug(ctx, "keeps the client's roots");
    store_field(ctx->up, &ctx->use.key, &given, &value);
}

void
ngx_mcp_roots_note(ngx_mcp_ctx_t *ctx)
{
    static const ngx_str_t yes = ngx_string("1");

    ngx_str_t body, head, found, one = ngx_null_string;

    if ((ctx->method.len && !ngx_mcp_str_is(&ctx->method, CHANGED))
        || ctx->r->method != NGX_HTTP_POST || !ctx->up->conf->recover
        || ngx_mcp_hash_empty(&ctx->record.header.body))
    {
        return;
    }

    if (ctx->method.len) {
        ngx_mcp_debug(ctx, "notes that the client's roots change");
        store_field(ctx->up, &ctx->use.key, &changing, &yes);
        return;
    }

    head = *ngx_mcp_request_body(ctx);
    head.len = ngx_min(head.len, MAX_SEARCHED);
    body = head;

    /* a batch costs one update, for its last roots */

    while (ngx_mcp_json_next(&head, &one) == NGX_OK) {
        if (ngx_mcp_json_find(&one, "result.roots", &found) == NGX_OK) {
            body = one;
        }
    }

    note_message(ctx, &body);
}

/* A GET, if there is no body. */
static void
send_to_server(ngx_mcp_roots_t *roots, ngx_mcp_roots_request_t *request,
               const ngx_str_t *body)
{
    ngx_mcp_detached_args_t message = roots->message;

    message.method = NGX_HTTP_GET;
    message.listens = body == NULL;

    if (body) {
        message.method = NGX_HTTP_POST;
        message.body = *body;
    }

    request->awaited = 1;
    ngx_mcp_detached_start(&request->detached, roots->snapshot, &message);
}

ngx_int_t
ngx_mcp_roots_begin(ngx_mcp_roots_t **result, const ngx_mcp_record_t *record,
                    ngx_mcp_detached_t *initialize,
                    ngx_mcp_snapshot_t *snapshot, const ngx_str_t *version)
{
    ngx_flag_t          listens;
    ngx_mcp_roots_t    *roots;
    ngx_mcp_upstream_t *up = initialize->route->up;
    ngx_str_t           kept = ngx_mcp_kvlist_get(&record->restore, "roots");

    if (kept.len == 0) {
        return NGX_DECLINED;
    }

    roots = *result = ngx_pcalloc(initialize->pool, sizeof(ngx_mcp_roots_t));
    if (roots == NULL) {
        return NGX_ERROR;
    }

    roots->snapshot = snapshot;
    roots->message.backend_id = initialize->issued;
    roots->message.version = *version;
    roots->result = kept;
    roots->pings = 2;
    roots->due = ngx_current_msec;

    roots->post.route = (ngx_mcp_route_t){.up = up,
                                          .pool = initialize->pool,
                                          .server = initialize->route->server,
                                          .purpose = NGX_MCP_PURPOSE_HANDSHAKE,
                                          .pinned = 1};

    /* each may need another to end, so none can wait for a connection */
    roots->post.detached = (ngx_mcp_detached_t){
        .pool = initialize->pool, .event = initialize->event, .urgent = 1};
    roots->answer = roots->post;
    roots->stream = roots->post;
    roots->stream.route.purpose = NGX_MCP_PURPOSE_STREAM;

    roots->post.detached.route = &roots->post.route;
    roots->answer.detached.route = &roots->answer.route;
    roots->stream.detached.route = &roots->stream.route;

    /* where a session has only one GET, that is its client's */
    listens = !initialize->one_get && up->conf->streams_per_server != 0;

    ngx_mcp_debug_key(up->log, &record->key,
                      "replay has roots to give, listens: %i", listens);

    ngx_mcp_detached_stop(initialize);
    ngx_post_event(initialize->event, &ngx_posted_events);

    /* first, since a server drops a question for which it has no stream */

    if (listens) {
        roots->due += HEADER_TIME;
        send_to_server(roots, &roots->stream, NULL);
    }

    return NGX_OK;
}

static void
answer_question(ngx_mcp_roots_t *roots, const ngx_str_t *id)
{
    ngx_str_t body;

    if (ngx_mcp_str_equal(&roots->result, &unknown)) {
        roots->result.len = 0;
        roots->fault = "the client's roots are not stored";
        return;
    }

    if (++roots->answers > MAX_ANSWERS || id->len > MAX_ROOTS) {
        roots->fault = "the server asks too much about roots";
        return;
    }

    body.data = ngx_pnalloc(roots->answer.route.pool,
                            sizeof(ANSWER) + id->len + roots->result.len);
    if (body.data == NULL) {
        roots->fault = "no memory is left";
        return;
    }

    body.len = ngx_sprintf(body.data, ANSWER, id, &roots->result) - body.data;

    ngx_mcp_debug_key(roots->answer.route.up->log, &roots->snapshot->key,
                      "replay answers roots/list");

    send_to_server(roots, &roots->answer, &body);
}

/* A bridge puts a question on whichever stream is open, a ping's too. */
static void
read_server(ngx_mcp_roots_t *roots, ngx_mcp_roots_request_t *request)
{
    ngx_str_t           method, id;
    ngx_mcp_sse_event_t event;
    ngx_mcp_detached_t *dr = &request->detached;

    if (!request->awaited) {
        return;
    }

    while (dr->events && !roots->fault && !roots->answer.awaited
           && ngx_mcp_detached_next(dr, &event) == NGX_OK)
    {
        if (event.fields.data.len == 0) {
            continue;
        }

        if (request == &roots->post
            && ngx_mcp_rpc_kind(&event.fields.data) > NGX_MCP_RPC_METHOD)
        {
            request->awaited = 0;
            return;
        }

        if (ngx_mcp_json_find(&event.fields.data, "method", &method) == NGX_OK
            && ngx_mcp_json_is(&method, "roots/list")
            && ngx_mcp_rpc_id(&event.fields.data, &id) == NGX_OK)
        {
            answer_question(roots, &id);
        }
    }

    if (!ngx_mcp_detached_over(dr) || roots->answer.awaited || roots->fault) {
        return;
    }

    request->awaited = 0;

    /* a server need not take a GET or a ping, but a failure may hide a question
     */

    if (!dr->complete || dr->status == NGX_HTTP_UNAUTHORIZED
        || dr->status == NGX_HTTP_TOO_MANY_REQUESTS
        || (dr->status >= NGX_HTTP_INTERNAL_SERVER_ERROR
            && dr->status != NGX_HTTP_NOT_IMPLEMENTED)
        || (request == &roots->post
            && (roots->posts == 1 ? dr->status / 100 != 2
                                  : ngx_mcp_detached_lost(dr))))
    {
        roots->fault = "the server failed before it had the roots";
    }
}

static void
post_next(ngx_mcp_roots_t *roots)
{
    ngx_str_t body = ngx_string(NOTIFICATION("notifications/initialized"));

    if (roots->posts++) {
        roots->pings--;

        body.data =
            ngx_pnalloc(roots->post.route.pool, sizeof(PING) + NGX_INT_T_LEN);
        if (body.data == NULL) {
            roots->fault = "no memory is left";
            return;
        }

        body.len = ngx_sprintf(body.data, PING, roots->posts) - body.data;
    }

    send_to_server(roots, &roots->post, &body);
}

ngx_int_t
ngx_mcp_roots_advance(ngx_mcp_roots_t *roots, const char **reason)
{
    ngx_flag_t          posting = roots->post.awaited;
    ngx_mcp_detached_t *answer = &roots->answer.detached;

    if (roots->answer.awaited && answer->status / 100 == 2) {
        roots->answer.awaited = 0;
        roots->pings = SETTLE_PINGS;
        roots->due = ngx_current_msec;

    } else if (roots->answer.awaited
               && (answer->status || ngx_mcp_detached_over(answer)))
    {
        roots->fault = "the server did not take the roots";
    }

    read_server(roots, &roots->stream);
    read_server(roots, &roots->post);

    if (roots->stream.detached.r) {
        ngx_mcp_clear_read_timeout(roots->stream.detached.r);
    }

    if (roots->posts == 0 && roots->stream.detached.status) {
        roots->due = ngx_current_msec;

    } else if (posting && !roots->post.awaited && roots->posts > 1) {
        roots->due =
            ngx_current_msec + (roots->answers ? SETTLE_PAUSE : ASK_TIME);
    }

    if (!roots->fault && !roots->post.awaited && !roots->answer.awaited) {
        if (roots->pings == 0) {
            ngx_mcp_roots_stop(roots);
            return NGX_OK;
        }

        if (ngx_mcp_since(roots->due) < 0) {
            ngx_mcp_set_timer(answer->event, -ngx_mcp_since(roots->due));

        } else {
            post_next(roots);
        }
    }

    if (roots->fault == NULL) {
        return NGX_AGAIN;
    }

    *reason = roots->fault;

    return roots->result.len ? NGX_ERROR : NGX_DECLINED;
}

void
ngx_mcp_roots_stop(ngx_mcp_roots_t *roots)
{
    if (roots) {
        ngx_mcp_detached_stop(&roots->stream.detached);
        ngx_mcp_detached_stop(&roots->post.detached);
        ngx_mcp_detached_stop(&roots->answer.detached);
    }
}

static void
on_refreshed(ngx_mcp_oneshot_t *shot)
{
    /* the server keeps the roots that the replay gave it */
}

void
ngx_mcp_roots_refresh(ngx_mcp_ctx_t *ctx)
{
    ngx_mcp_oneshot_t      *shot;
    ngx_mcp_record_t        record = {.key = ctx->use.key};
    ngx_mcp_detached_args_t message = {
        .method = NGX_HTTP_POST,
        .backend_id = ctx->record.backend_id,
        .version = ngx_mcp_header_value(ctx->r, "MCP-Protocol-Version"),
        .body = ngx_string(NOTIFICATION(CHANGED))};

    /* a request's own copy of the record has only what routes it */
    (void) ngx_mcp_cache_read(ctx->up, ctx->pool, &record, NULL);

    if (ngx_mcp_kvlist_get(&record.restore, "changing").len == 0) {
        return;
    }

    shot = ngx_mcp_oneshot_create(ctx->up, &ctx->record.server,
                                  NGX_MCP_PURPOSE_CALL, REFRESH_TIME,
                                  on_refreshed, sizeof(ngx_mcp_oneshot_t));
    if (shot) {
        ngx_mcp_debug(ctx, "has the server ask for the client's roots");
        ngx_mcp_detached_start(&shot->detached,
                               ngx_mcp_snapshot_take(shot->route.pool, ctx, 0),
                               &message);
    }
}
