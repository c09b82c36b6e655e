/*
 * notifications/cancelled. The cancellation and its call may be with different
 * workers or edges, so the cancellation gives a notice: one as it arrives, and
 * one when its server has accepted it. A call looks for those before it is
 * sent, and watches for them once it has lasted a while.
 */

#include "proxy/private.h"
#include "http/detached.h"

#define CANCELLED                                                              \
    "{\"jsonrpc\":\"2.0\",\"method\":\"notifications/cancelled\",\"params\":{" \
    "\"requestId\":%V,\"reason\":\"%s\"}}"

/* For a server that answers a cancelled call to do so. */
#define GRACE_TIME 1000

/* How far the clocks of two edges may differ. */
#define CLOCK_SKEW 50

/* For the module's own cancellation; and for a client that has left to ask. */
#define SEND_TIME 5000

typedef enum {
    NOT_CANCELLED = 0,
    ASKED,   /* the cancellation has reached an edge */
    ACCEPTED /* and its server */
} stage_e;

/* A notice's key. Watches go by its first half. */
typedef union {
    ngx_mcp_hash_t key;

    struct {
        u_char   session[NGX_MCP_HASH_LEN / 2]; /* not quite that one's key */
        u_char   call[4]; /* of the hash of its JSON-RPC id */
        uint32_t time;    /* the store's, big-endian; it is odd if accepted */
    };
} notice_t;

typedef struct ngx_mcp_cancel_s {
    ngx_mcp_watch_t watch; /* for its session's notices */
    ngx_event_t     event; /* reads those, and ends the grace */
    stage_e         stage; /* how far its cancellation has come */
    ngx_mcp_step_pt end;   /* ends the call */
} ngx_mcp_cancel_t;

/* The module's own cancellation. */
typedef struct {
    ngx_mcp_oneshot_t       shot;     /* the request */
    ngx_mcp_snapshot_t     *snapshot; /* the call's headers */
    ngx_mcp_detached_args_t message;  /* what it sends */

    /* while it waits to hear that the client wants it */
    ngx_mcp_watch_t watch;   /* for the session's notices */
    ngx_event_t     event;   /* reads those */
    notice_t        name;    /* of the call */
    ngx_uint_t      noticed; /* how far they have been read */
} sender_t;

static notice_t
name_session(ngx_mcp_ctx_t *ctx)
{
    notice_t name = {.key = ctx->use.key};

    /* or the session's streams would wake */
    name.session[0] ^= 0xff;

    return name;
}

static notice_t
name_call(ngx_mcp_ctx_t *ctx, const ngx_str_t *id)
{
    ngx_mcp_hash_t hash;
    notice_t       name = name_session(ctx);

    ngx_mcp_hash(&hash, NGX_MCP_HASH_CALL,
                 &(ngx_str_t){NGX_MCP_HASH_LEN, ctx->use.key.bytes}, id);
    ngx_memcpy(name.call, hash.bytes, sizeof(name.call));
    name.time = htonl(
        (uint32_t) (ngx_mcp_store_time(ctx->up) - ngx_mcp_since(ctx->began))
        & ~1U);

    return name;
}

/* A client that uses an id again has not cancelled the later call. */
static stage_e
stage_of(const notice_t *notice, const notice_t *name)
{
    uint32_t time = ntohl(notice->time);

    if (ngx_memcmp(notice->call, name->call, sizeof(name->call)) != 0
        || (int32_t) (ntohl(name->time) - time) > CLOCK_SKEW)
    {
        return NOT_CANCELLED;
    }

    return time & 1 ? ACCEPTED : ASKED;
}

void
ngx_mcp_cancel_announce(ngx_mcp_ctx_t *ctx, ngx_flag_t accepted)
{
    ngx_str_t id;
    notice_t  notice;

    if (ngx_mcp_json_find(ngx_mcp_request_body(ctx), "params.requestId", &id)
        != NGX_OK)
    {
        return;
    }

    ngx_mcp_debug(ctx, "announces a cancellation, accepted: %i", accepted);

    notice = name_call(ctx, &id);
    notice.time |= htonl(accepted != 0);
    ngx_mcp_store_notify(ctx->up, &notice.key);
}

static void
unwatch_sender(void *data)
{
    sender_t *sender = data;

    ngx_mcp_unwatch(sender->shot.route.up, &sender->watch);
    ngx_mcp_event_cancel(&sender->event);
}

static void
on_sent(ngx_mcp_oneshot_t *shot)
{
    ngx_mcp_debug_log(shot->route.up->log, "cancellation got %ui from \"%V\"",
                      shot->detached.status, &shot->route.server);
}

/* NULL unless the call is one that its server could be told of. */
static sender_t *
create_sender(ngx_mcp_ctx_t *ctx, const char *reason)
{
    u_char     *p;
    ngx_str_t   id, version;
    sender_t   *sender;
    ngx_pool_t *pool;

    if (ctx->kind != NGX_MCP_KIND_CALL
        || (ctx->sent_id.len == 0 && ctx->shared == NULL)
        || ngx_mcp_rpc_id(ngx_mcp_request_body(ctx), &id) != NGX_OK)
    {
        return NULL;
    }

    /* it waits for a connection as a DELETE does */
    sender = ngx_mcp_oneshot_create(ctx->up, &ctx->route.server,
                                    NGX_MCP_PURPOSE_DELETE, SEND_TIME, on_sent,
                                    sizeof(sender_t));
    if (sender == NULL) {
        return NULL;
    }

    pool = sender->shot.route.pool;
    version = ngx_mcp_header_value(ctx->r, "MCP-Protocol-Version");
    sender->name = name_call(ctx, &id);
    sender->snapshot = ngx_mcp_snapshot_take(pool, ctx, 0);
    sender->message.method = NGX_HTTP_POST;

    if (ctx->shared) {
        id = ctx->shared->id.with;
    }

    p = ngx_pnalloc(pool, sizeof(CANCELLED) + id.len + ngx_strlen(reason));

    if (p == NULL
        || ngx_mcp_str_copy(pool, &sender->message.version, &version) != NGX_OK
        || ngx_mcp_str_copy(pool, &sender->message.backend_id, &ctx->sent_id)
               != NGX_OK)
    {
        ngx_mcp_oneshot_free(&sender->shot);
        return NULL;
    }

    sender->message.body =
        (ngx_str_t){ngx_sprintf(p, CANCELLED, &id, reason) - p, p};

    return sender;
}

void
ngx_mcp_cancel_on_server(ngx_mcp_ctx_t *ctx, const char *reason)
{
    sender_t *sender = create_sender(ctx, reason);

    if (sender) {
        ngx_mcp_debug(ctx, "cancels the call on \"%V\"", &ctx->route.server);
        ngx_mcp_oneshot_send(&sender->shot, sender->snapshot, &sender->message);
    }
}

static void
on_sender_notice(ngx_event_t *ev)
{
    sender_t           *sender = ev->data;
    notice_t            notice = sender->name;
    ngx_mcp_upstream_t *up = sender->shot.route.up;

    while (ngx_mcp_store_next_notice(up, &sender->noticed, &notice.key)) {
        if (stage_of(&notice, &sender->name)) {
            unwatch_sender(sender);

            ngx_mcp_set_timer(&sender->shot.event, SEND_TIME);
            ngx_mcp_oneshot_send(&sender->shot, sender->snapshot,
                                 &sender->message);
            return;
        }
    }
}

/*
 * In a shared session, only this request knows the call's id on the server.
 * Some clients close a call's connection first, and then cancel it.
 */
static void
linger(ngx_mcp_ctx_t *ctx)
{
    sender_t           *sender = create_sender(ctx, NGX_MCP_BY_CLIENT);
    ngx_pool_cleanup_t *cln =
        sender ? ngx_pool_cleanup_add(sender->shot.route.pool, 0) : NULL;

    if (cln == NULL) {
        return;
    }

    cln->handler = unwatch_sender;
    cln->data = sender;

    sender->noticed = ctx->noticed;
    ngx_mcp_event_init(&sender->event, on_sender_notice, sender, ctx->up->log);
    ngx_mcp_watch(ctx->up, &sender->watch, &sender->name.key, &sender->event);
    ngx_post_event(&sender->event, &ngx_posted_events);
}

/* The furthest stage among the notices that the call has yet to read. */
static stage_e
read_notices(ngx_mcp_ctx_t *ctx)
{
    ngx_str_t id;
    stage_e   stage = NOT_CANCELLED;
    notice_t  name, notice = name_session(ctx);

    /* the body, which may be large, is searched only if there is one */

    if (!ngx_mcp_store_next_notice(ctx->up, &ctx->noticed, &notice.key)
        || ngx_mcp_rpc_id(ngx_mcp_request_body(ctx), &id) != NGX_OK)
    {
        return NOT_CANCELLED;
    }

    name = name_call(ctx, &id);

    do {
        stage = ngx_max(stage, stage_of(&notice, &name));
    } while (ngx_mcp_store_next_notice(ctx->up, &ctx->noticed, &notice.key));

    return stage;
}

ngx_flag_t
ngx_mcp_cancel_is_asked(ngx_mcp_ctx_t *ctx)
{
    return (ctx->cancel && ctx->cancel->stage)
           || (ctx->kind == NGX_MCP_KIND_CALL && read_notices(ctx));
}

static void
on_call_notice(ngx_event_t *ev)
{
    ngx_mcp_ctx_t       *ctx = ev->data;
    ngx_mcp_cancel_t    *cancel = ctx->cancel;
    ngx_connection_t    *c = ctx->r->connection;
    ngx_http_upstream_t *u = ctx->r->upstream;
    stage_e              stage = read_notices(ctx);
    ngx_flag_t           over = ev->timedout;

    ev->timedout = 0;

    if (stage <= cancel->stage && !over) {
        return;
    }

    ngx_http_set_log_request(c->log, ctx->r);
    cancel->stage = ngx_max(stage, cancel->stage);

    if (over || ctx->state < NGX_MCP_REQUEST_FORWARDED
        || (u && !u->request_sent)) {
        cancel->end(ctx);

    } else if (ctx->shared || cancel->stage == ACCEPTED) {
        ngx_add_timer(ev, GRACE_TIME);

        if (ctx->shared) {
            cancel->stage = ACCEPTED;
            ngx_mcp_cancel_on_server(ctx, NGX_MCP_BY_CLIENT);
        }
    }

    ngx_http_run_posted_requests(c);
}

void
ngx_mcp_cancel_watch(ngx_mcp_ctx_t *ctx, ngx_mcp_step_pt end)
{
    notice_t          name = name_session(ctx);
    ngx_mcp_cancel_t *cancel;

    cancel = ctx->cancel = ngx_pcalloc(ctx->r->pool, sizeof(ngx_mcp_cancel_t));
    if (cancel == NULL) {
        return;
    }

    cancel->end = end;
    ngx_mcp_event_init(&cancel->event, on_call_notice, ctx,
                       ctx->r->connection->log);
    ngx_mcp_watch(ctx->up, &cancel->watch, &name.key, &cancel->event);
    ngx_post_event(&cancel->event, &ngx_posted_events);
}

void
ngx_mcp_cancel_stop(ngx_mcp_ctx_t *ctx, ngx_flag_t unanswered)
{
    ngx_mcp_cancel_t *cancel = ctx->cancel;

    if (cancel) {
        ngx_mcp_unwatch(ctx->up, &cancel->watch);
        ngx_mcp_event_cancel(&cancel->event);
    }

    if (ctx->shared && unanswered && !(cancel && cancel->stage)) {
        linger(ctx);
    }
}

ngx_flag_t
ngx_mcp_cancel_has_reached(ngx_mcp_ctx_t *ctx)
{
    return ctx->cancel && ctx->cancel->stage;
}
