#include "proxy/private.h"
#include "http/request.h"
#include "shm/worker.h"

static void on_key_stored(ngx_mcp_query_t *q);

ngx_mcp_outcome_e
ngx_mcp_sessionless_read(ngx_mcp_ctx_t *ctx)
{
    ngx_str_t         value;
    ngx_mcp_outcome_e refusal = 0;

    /* after a redirect, the body has its server's own state already */

    if (!ngx_mcp_in_session(ctx) && ngx_mcp_state_applies(ctx)
        && ctx->affinity == NULL)
    {
        refusal = ngx_mcp_state_unwrap(ctx);
    }

    if (refusal || ctx->conf->key == NULL || !ngx_mcp_is_watched(ctx)) {
        return refusal;
    }

    if (ngx_http_complex_value(ctx->r, ctx->conf->key, &value) != NGX_OK
        || (value.len && ngx_mcp_ctx_affinity(ctx) == NULL))
    {
        return NGX_MCP_EDGE_FAILED;
    }

    if (value.len) {
        ngx_mcp_hash(&ctx->affinity->key, NGX_MCP_HASH_KEY, &ctx->owner,
                     &value);
    }

    /* a key lasts as long as its sessions are used */
    if (value.len && ctx->kind == NGX_MCP_KIND_CALL) {
        ngx_mcp_cache_touch(ctx->up, &ctx->affinity->key);
    }

    return 0;
}

/* With no server, it goes to any. */
static void
send_to(ngx_mcp_ctx_t *ctx, const ngx_str_t *server, ngx_mcp_outcome_e outcome)
{
    if (ctx->affinity->placed) {
        if (server) {
            ngx_mcp_debug(ctx, "wants its key's server \"%V\"", server);
            ctx->attempt.wanted = *server;
        }

        ctx->affinity->placed(ctx);
        return;
    }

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

/* Goes to a server, and returns as ngx_mcp_pin_has_left() does. */
static ngx_mcp_outcome_e
follow(ngx_mcp_ctx_t *ctx, const ngx_str_t *server, ngx_mcp_outcome_e outcome)
{
    ngx_mcp_upstream_t *up = ctx->up;
    ngx_mcp_listing_e   listing;
    ngx_flag_t          others, keyed = outcome == NGX_MCP_KEY_ROUTED;

    if (ngx_mcp_route_avoids(&ctx->route, server)) {
        return NGX_MCP_SERVER_GONE;
    }

    if (!ngx_mcp_server_available(
            up, keyed ? NGX_MCP_WORK_KEY : NGX_MCP_WORK_PREFERRED, server))
    {
        listing = ngx_mcp_server_listing(up, server);

        if (listing == NGX_MCP_LISTING_MISSING) {
            return ngx_mcp_pin_has_left(ctx, server,
                                        ngx_mcp_store_down(up)
                                            ? NGX_MCP_READ_UNAVAILABLE
                                            : NGX_MCP_READ_AUTHORITATIVE,
                                        ngx_mcp_route_sessionless);
        }

        others = ngx_mcp_server_available(up,
                                          listing == NGX_MCP_LISTING_LEAVING
                                              ? NGX_MCP_WORK_SHARED
                                              : NGX_MCP_WORK_NEW,
                                          NULL);

        /* under mcp_queue a key waits, so that a lone server can be emptied */

        if (listing == NGX_MCP_LISTING_DOWN
            || (listing == NGX_MCP_LISTING_LEAVING
                    ? keyed && others
                    : others || (keyed && up->conf->queue)))
        {
            return NGX_MCP_SERVER_GONE;
        }
    }

    send_to(ctx, server, outcome);

    return 0;
}

/* Has the balancer choose, by preference what every edge can follow. */
static ngx_mcp_outcome_e
choose_for_key(ngx_mcp_ctx_t *ctx)
{
    ngx_mcp_outcome_e refusal;
    ngx_mcp_route_t  *route = &ctx->route;

    /* the balancer allocates in r->pool, and a stream may try for days */
    if (ctx->r->header_sent) {
        return ngx_mcp_route_choose(route, ctx->affinity->placed == NULL);
    }

    refusal = ngx_mcp_peer_place(ctx->r, route);

    return !refusal && ngx_mcp_server_is_early(ctx->up, &route->server)
               ? ngx_mcp_route_choose(route, 0)
               : refusal;
}

/* Of the requests that do this at once, the first to write wins. */
static void
place_key(ngx_mcp_ctx_t *ctx, const ngx_mcp_record_header_t *old)
{
    ngx_mcp_hash_t    client;
    ngx_mcp_query_t  *q;
    ngx_mcp_outcome_e refusal = choose_for_key(ctx);

    /* a session finds that out for itself, and may wait or make room */
    if (refusal && ctx->affinity->placed) {
        send_to(ctx, NULL, NGX_MCP_PASSED);
        return;
    }

    if (refusal == NGX_MCP_SERVER_GONE || refusal == NGX_MCP_SERVERS_DOWN) {
        refusal = NGX_MCP_SERVER_UNREACHABLE;
    }

    q = refusal ? NULL : ngx_mcp_ctx_query(ctx, on_key_stored);
    if (q == NULL) {
        ngx_mcp_fail(ctx, refusal ? refusal : NGX_MCP_EDGE_FAILED);
        return;
    }

    q->record = (ngx_mcp_record_t){
        .key = ctx->affinity->key,
        .header = {.state = NGX_MCP_RECORD_PIN,
                   .flags = NGX_MCP_FLAG_KEY,
                   .revision = NGX_MCP_FIRST_REVISION,
                   .created = (uint32_t) ngx_time(),
                   .ttl = (uint32_t) ngx_mcp_idle_timeout(ctx->up)},
        .server = ctx->route.server};

    if (old) {
        q->record.header.client = old->client;
        q->record.header.generation = old->generation + 1;
        q->record.header.revision = old->revision + 1;

    } else {
        /* a client's keys are bounded apart from its tasks */
        ngx_mcp_client_hash(ctx, &client);
        ngx_mcp_hash(&q->record.header.client, NGX_MCP_HASH_KEYS,
                     &(ngx_str_t){NGX_MCP_HASH_LEN, client.bytes}, NULL);
    }

    ngx_mcp_debug(ctx, "%s key %*xs on \"%V\"", old ? "replaces" : "places",
                  NGX_MCP_LABEL_LEN, q->record.key.bytes, &q->record.server);

    ngx_mcp_store_swap(q, 0);
}

/* A key leaves a server that takes no new session, so that they stay together.
 */
static void
follow_for_session(ngx_mcp_ctx_t *ctx, ngx_mcp_record_t *record)
{
    ngx_str_t         *server = &record->server;
    ngx_mcp_backend_t *backend = ngx_mcp_backend_find(ctx->up, server);

    if (!ngx_mcp_route_avoids(&ctx->route, server)
        && !(backend && backend->health->refusing)
        && ngx_mcp_server_available(ctx->up, NGX_MCP_WORK_NEW, server))
    {
        send_to(ctx, server, NGX_MCP_KEY_ROUTED);

    } else if (ngx_mcp_server_listing(ctx->up, server)
                   == NGX_MCP_LISTING_MISSING
               && ngx_mcp_server_listed_elsewhere(ctx->up, server))
    {
        send_to(ctx, NULL, NGX_MCP_PASSED);

    } else {
        place_key(ctx, &record->header);
    }
}

static void
follow_key(ngx_mcp_ctx_t *ctx, ngx_mcp_record_t record)
{
    ngx_mcp_outcome_e verdict;

    if (ctx->affinity->placed) {
        follow_for_session(ctx, &record);
        return;
    }

    verdict = follow(ctx, &record.server, NGX_MCP_KEY_ROUTED);

    if (verdict == 0) {
        return;
    }

    /* the key stays with a server that other edges have */

    if (verdict != NGX_MCP_SERVER_UNLISTED
        && ctx->attempt.failovers++ < NGX_MCP_MAX_ATTEMPTS)
    {
        place_key(ctx, &record.header);

    } else {
        send_to(ctx, NULL, NGX_MCP_PASSED);
    }
}

static void
on_key_stored(ngx_mcp_query_t *q)
{
    ngx_mcp_ctx_t *ctx = q->data;

    if (q->result == NGX_MCP_RESULT_ERROR) {
        ngx_mcp_fail(ctx, NGX_MCP_EDGE_FAILED);

    } else if (q->result == NGX_MCP_RESULT_FULL) {
        if (ngx_mcp_worker_warns(&ctx->up->worker->keys_warned)) {
            ngx_log_error(NGX_LOG_WARN, ctx->r->connection->log, 0,
                          "mcp key is not kept: its client has %d already, or "
                          "the zone is full",
                          NGX_MCP_MAX_TASKS);
        }

        send_to(ctx, &q->record.server, NGX_MCP_PASSED);

    } else if (ctx->affinity->placed
               && (q->result != NGX_MCP_RESULT_CONFLICT
                   || ++ctx->affinity->conflicts > NGX_MCP_MAX_ATTEMPTS))
    {
        send_to(ctx, &q->record.server, NGX_MCP_KEY_ROUTED);

    } else {
        follow_key(ctx, q->record);
    }
}

static void
name_key(ngx_mcp_ctx_t *ctx, ngx_mcp_hash_t *key)
{
    *key = ctx->affinity->key;
}

static void
on_key(ngx_mcp_ctx_t *ctx, ngx_mcp_query_t *q)
{
    if (q->result == NGX_MCP_RESULT_OK) {
        ngx_mcp_cache_touch(ctx->up, &q->record.key);
        follow_key(ctx, q->record);

    } else {
        place_key(ctx, NULL);
    }
}

static const ngx_mcp_pin_t key_pin = {.name = name_key,
                                      .handler = on_key,
                                      .load = NGX_MCP_LOAD_CALL
                                              | NGX_MCP_LOAD_QUIET,
                                      .closes = 1};

void
ngx_mcp_route_by_key(ngx_mcp_ctx_t *ctx)
{
    ngx_mcp_record_t record = {.key = ctx->affinity->key};

    if (!ngx_mcp_pin_closed(ctx)
        && ngx_mcp_cache_use_key(ctx->up, ctx->pool, &record, !ctx->use.passive)
               == NGX_MCP_CACHE_HIT)
    {
        follow_key(ctx, record);

    } else {
        ngx_mcp_pin_find(ctx, &key_pin);
    }
}

void
ngx_mcp_route_sessionless(ngx_mcp_ctx_t *ctx)
{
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

    /* the server of its state or key does not serve its revision */

    if (ctx->route.refusers) {
        send_to(ctx, NULL, NGX_MCP_PASSED);
        return;
    }

    ctx->route.pinned = 0;
    ctx->route.preferred = 0;

    if (affinity->server.len && !affinity->scattered
        && follow(ctx, &affinity->server, affinity->outcome) == 0)
    {
        return;
    }

    if (ngx_mcp_has_key(ctx)) {
        ngx_mcp_route_by_key(ctx);

    } else {
        send_to(ctx, NULL, NGX_MCP_PASSED);
    }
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
