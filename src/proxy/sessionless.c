#include "proxy/sessionless.h"
#include "http/peer.h"
#include "proxy/request_state.h"
#include "proxy/route.h"
#include "session/lifecycle.h"
#include "shm/worker.h"
#include "upstream/host.h"

/* Servers that one request tries, and rival moves of its key that it meets. */
#define MAX_ATTEMPTS 16

#define WARNING_PERIOD 60000

typedef enum {
    VERDICT_USE = 0,
    VERDICT_LEAVE,  /* the server is gone, or is to be emptied */
    VERDICT_WAIT,   /* this edge may be about to list it */
    VERDICT_REMOTE, /* only another host can reach it */
    VERDICT_BYPASS  /* other edges have it, and this one does not */
} verdict_e;

static void on_key_stored(ngx_mcp_query_t *q);

static ngx_mcp_outcome_e
read_key(ngx_mcp_ctx_t *ctx)
{
    ngx_str_t value;

    if (ngx_http_complex_value(ctx->r, ctx->conf->key, &value) != NGX_OK
        || (value.len && ngx_mcp_ctx_affinity(ctx) == NULL))
    {
        return NGX_MCP_EDGE_FAILED;
    }

    if (value.len) {
        ngx_mcp_hash(&ctx->affinity->key, NGX_MCP_HASH_KEY, &ctx->owner,
                     &value);
    }

    return 0;
}

ngx_mcp_outcome_e
ngx_mcp_sessionless_read(ngx_mcp_ctx_t *ctx)
{
    /* after a redirect, the body has its server's own state already */

    ngx_mcp_outcome_e refusal =
        ngx_mcp_state_applies(ctx) && ctx->affinity == NULL
            ? ngx_mcp_state_unwrap(ctx)
            : 0;

    if (!refusal && ctx->conf->key
        && (ctx->rpc || ctx->kind == NGX_MCP_KIND_LISTEN
            || ctx->kind == NGX_MCP_KIND_SESSIONLESS_GET))
    {
        refusal = read_key(ctx);
    }

    return refusal;
}

static verdict_e
judge_missing(ngx_mcp_ctx_t *ctx, const ngx_str_t *server)
{
    if (ngx_mcp_server_out_of_reach(ctx->up, server)) {
        return VERDICT_REMOTE;
    }

    if (ctx->missing_since == 0) {
        ctx->missing_since = ngx_current_msec;
    }

    if (ngx_mcp_store_down(ctx->up)
        || (ngx_mcp_store_surveyed(ctx->up,
                                   ctx->missing_since + NGX_MCP_LISTING_DELAY)
            && !ngx_mcp_server_listed_elsewhere(ctx->up, server)))
    {
        return VERDICT_LEAVE;
    }

    return ngx_mcp_since(ctx->missing_since) > NGX_MCP_LISTING_TIME
               ? VERDICT_BYPASS
               : VERDICT_WAIT;
}

static verdict_e
judge(ngx_mcp_ctx_t *ctx, ngx_mcp_work_e work, const ngx_str_t *server)
{
    if (ngx_mcp_route_avoids(&ctx->route, server)) {
        return VERDICT_LEAVE;
    }

    if (ngx_mcp_server_available(ctx->up, work, server)) {
        return VERDICT_USE;
    }

    switch (ngx_mcp_server_listing(ctx->up, server)) {

    case NGX_MCP_LISTING_MISSING:
        return judge_missing(ctx, server);

    case NGX_MCP_LISTING_DOWN:
        return VERDICT_LEAVE;

    case NGX_MCP_LISTING_LEAVING:
        return work == NGX_MCP_WORK_KEY
                       && ngx_mcp_server_available(ctx->up, NGX_MCP_WORK_NEW,
                                                   NULL)
                   ? VERDICT_LEAVE
                   : VERDICT_USE;

    default:
        /* under mcp_queue it waits, so that even a lone server can be emptied
         */
        return ngx_mcp_server_available(ctx->up, NGX_MCP_WORK_NEW, NULL)
                       || (ctx->up->conf->queue && work == NGX_MCP_WORK_KEY)
                   ? VERDICT_LEAVE
                   : VERDICT_USE;
    }
}

/* With no server, it goes to any. */
static void
send_to(ngx_mcp_ctx_t *ctx, const ngx_str_t *server, ngx_mcp_outcome_e outcome)
{
    if (server) {
        ngx_mcp_debug(ctx, "routes to \"%V\"", server);
        ctx->route.server = *server;
    }

    ctx->route.pinned = server != NULL;
    ctx->route.preferred = server != NULL;
    ctx->affinity->keyed = outcome == NGX_MCP_KEY_ROUTED;

    ngx_mcp_set_outcome(ctx, outcome);
    ctx->ops->send(ctx, NULL);
}

static void
wait_for_listing(ngx_mcp_ctx_t *ctx)
{
    ngx_mcp_debug(ctx, "waits for its server to be listed");
    ngx_mcp_ctx_continue(ctx, ngx_mcp_route_sessionless, NGX_MCP_LISTING_POLL);
}

static void
fail(ngx_mcp_ctx_t *ctx, ngx_mcp_outcome_e failure)
{
    ngx_mcp_fail(ctx, failure == NGX_MCP_SERVER_GONE
                              || failure == NGX_MCP_SERVERS_DOWN
                          ? NGX_MCP_SERVER_UNREACHABLE
                          : failure);
}

/* A client's keys are bounded apart from its tasks. */
static void
describe_key(ngx_mcp_ctx_t *ctx, ngx_mcp_record_t *record)
{
    ngx_mcp_hash_t client;

    ngx_mcp_client_hash(ctx, &client);

    ngx_memzero(record, sizeof(ngx_mcp_record_t));
    ngx_mcp_hash(&record->header.client, NGX_MCP_HASH_KEYS,
                 &(ngx_str_t){NGX_MCP_HASH_LEN, client.bytes}, NULL);

    record->key = ctx->affinity->key;
    record->header.state = NGX_MCP_RECORD_PIN;
    record->header.flags = NGX_MCP_FLAG_KEY;
    record->header.revision = NGX_MCP_FIRST_REVISION;
    record->header.created = (uint32_t) ngx_time();
    record->header.ttl = (uint32_t) ngx_mcp_idle_timeout(ctx->up);
    record->server = ctx->route.server;
}

/* Of the requests that do this at once, the first to write wins. "old" may be
 * NULL. */
static void
place_key(ngx_mcp_ctx_t *ctx, const ngx_mcp_record_header_t *old)
{
    ngx_mcp_query_t  *q;
    ngx_mcp_outcome_e refusal;

    /* the balancer allocates in the request's pool, and a stream may try for
     * days */
    refusal = ctx->r->header_sent ? ngx_mcp_route_choose(&ctx->route, 1)
                                  : ngx_mcp_peer_place(ctx->r, &ctx->route);

    q = refusal ? NULL : ngx_mcp_ctx_query(ctx, on_key_stored);
    if (q == NULL) {
        fail(ctx, refusal ? refusal : NGX_MCP_EDGE_FAILED);
        return;
    }

    describe_key(ctx, &q->record);

    if (old) {
        q->record.header.client = old->client;
        q->record.header.generation = old->generation + 1;
        q->record.header.revision = old->revision + 1;
    }

    ngx_mcp_debug(ctx, "%s key %*xs on \"%V\"", old ? "replaces" : "places",
                  NGX_MCP_LABEL_LEN, q->record.key.bytes, &q->record.server);

    ngx_mcp_store_swap(q, 0);
}

static void
follow_key(ngx_mcp_ctx_t *ctx, ngx_mcp_record_t record)
{
    switch (judge(ctx, NGX_MCP_WORK_KEY, &record.server)) {

    case VERDICT_USE:
        send_to(ctx, &record.server, NGX_MCP_KEY_ROUTED);
        break;

    case VERDICT_WAIT:
        wait_for_listing(ctx);
        break;

    case VERDICT_REMOTE:
        ngx_mcp_fail(ctx, NGX_MCP_SERVER_REMOTE);
        break;

    case VERDICT_LEAVE:
        if (ctx->failovers++ < MAX_ATTEMPTS) {
            place_key(ctx, &record.header);
            break;
        }

        /* fall through */

    default:
        send_to(ctx, NULL, NGX_MCP_PASSED);
    }
}

static void
warn_of_bound(ngx_mcp_ctx_t *ctx)
{
    ngx_msec_t *warned = &ctx->up->worker->keys_warned;

    if (*warned == 0 || ngx_mcp_since(*warned) > WARNING_PERIOD) {
        *warned = ngx_current_msec;

        ngx_log_error(NGX_LOG_WARN, ctx->r->connection->log, 0,
                      "mcp key is not kept: its client has %d already, or the "
                      "zone is full",
                      NGX_MCP_MAX_TASKS);
    }
}

static void
on_key_stored(ngx_mcp_query_t *q)
{
    ngx_mcp_ctx_t *ctx = q->data;

    if (q->result == NGX_MCP_RESULT_ERROR) {
        ngx_mcp_fail(ctx, NGX_MCP_EDGE_FAILED);

    } else if (q->result == NGX_MCP_RESULT_FULL) {
        warn_of_bound(ctx);
        send_to(ctx, &q->record.server, NGX_MCP_PASSED);

    } else {
        follow_key(ctx, q->record);
    }
}

static void
on_key_loaded(ngx_mcp_query_t *q)
{
    ngx_mcp_ctx_t *ctx = q->data;

    if (q->result == NGX_MCP_RESULT_ERROR) {
        ngx_mcp_fail(ctx, NGX_MCP_EDGE_FAILED);

    } else if (q->trust == NGX_MCP_READ_UNAVAILABLE
               && ctx->up->conf->fail_closed) {
        ngx_mcp_fail(ctx, NGX_MCP_STORE_UNAVAILABLE);

    } else if (q->result == NGX_MCP_RESULT_OK) {
        ngx_mcp_cache_touch(ctx->up, &q->record.key);
        follow_key(ctx, q->record);

    } else {
        place_key(ctx, NULL);
    }
}

static void
find_key(ngx_mcp_ctx_t *ctx)
{
    ngx_mcp_query_t *q;
    ngx_mcp_record_t record = {.key = ctx->affinity->key};

    if (ctx->up->conf->fail_closed && ngx_mcp_store_down(ctx->up)) {
        ngx_mcp_fail(ctx, NGX_MCP_STORE_UNAVAILABLE);
        return;
    }

    if (ngx_mcp_cache_use_key(ctx->up, ctx->pool, &record, !ctx->use.passive)
        == NGX_MCP_CACHE_HIT)
    {
        follow_key(ctx, record);
        return;
    }

    q = ngx_mcp_ctx_query(ctx, on_key_loaded);
    if (q == NULL) {
        ngx_mcp_fail(ctx, NGX_MCP_EDGE_FAILED);
        return;
    }

    q->record.key = record.key;
    ngx_mcp_store_load(q, NGX_MCP_LOAD_CALL | NGX_MCP_LOAD_QUIET);
}

void
ngx_mcp_route_sessionless(ngx_mcp_ctx_t *ctx)
{
    verdict_e           verdict = VERDICT_LEAVE;
    ngx_mcp_affinity_t *affinity = ctx->affinity;

    if (ctx->kind == NGX_MCP_KIND_TASK
        && ngx_mcp_server_is_remote(&ctx->route.server))
    {
        ngx_mcp_fail(ctx, NGX_MCP_SERVER_REMOTE);
        return;
    }

    if (affinity == NULL || ctx->kind == NGX_MCP_KIND_TASK) {
        ctx->ops->send(ctx, NULL);
        return;
    }

    ctx->route.pinned = 0;
    ctx->route.preferred = 0;

    if (affinity->server.len && !affinity->scattered) {
        verdict = judge(ctx, NGX_MCP_WORK_PREFERRED, &affinity->server);
    }

    if (verdict == VERDICT_USE) {
        send_to(ctx, &affinity->server, affinity->outcome);

    } else if (verdict == VERDICT_REMOTE) {
        ngx_mcp_fail(ctx, NGX_MCP_SERVER_REMOTE);

    } else if (verdict == VERDICT_WAIT) {
        wait_for_listing(ctx);

    } else if (ngx_mcp_hash_empty(&affinity->key)) {
        send_to(ctx, NULL, NGX_MCP_PASSED);

    } else {
        find_key(ctx);
    }
}

void
ngx_mcp_sessionless_failed(ngx_mcp_ctx_t *ctx, ngx_mcp_outcome_e failure)
{
    ngx_mcp_route_t *route = &ctx->route;

    if (!route->preferred || (route->sent && !ctx->ops->retries)
        || (failure != NGX_MCP_SERVER_UNREACHABLE
            && failure != NGX_MCP_SERVER_GONE)
        || ctx->failovers++ >= MAX_ATTEMPTS)
    {
        fail(ctx, failure);
        return;
    }

    ngx_mcp_debug(ctx, "does without \"%V\"", &route->server);
    ngx_mcp_route_avoid(route, &route->server);
    ngx_mcp_route_sessionless(ctx);
}

ngx_flag_t
ngx_mcp_key_has_moved(ngx_mcp_ctx_t *ctx)
{
    ngx_mcp_cached_e cached;
    ngx_mcp_record_t record = {.key = ctx->affinity->key};
    ngx_flag_t       moved;
    ngx_pool_t      *pool = ngx_create_pool(512, ctx->r->connection->log);

    if (pool == NULL) {
        return 0;
    }

    cached = ngx_mcp_cache_use_key(ctx->up, pool, &record, !ctx->use.passive);
    moved = cached == NGX_MCP_CACHE_HIT
                ? !ngx_mcp_str_equal(&record.server, &ctx->route.server)
                : cached == NGX_MCP_CACHE_STALE && !ngx_mcp_store_down(ctx->up);

    ngx_destroy_pool(pool);

    return moved;
}
