/* What becomes of a stream when its worker is told to exit. */

#include "stream/stream.h"
#include "format/id.h"
#include "http/quirks.h"
#include "redis/conf.h"
#include "redis/url.h"
#include "shm/lease.h"

#define UPGRADE_PERIOD 1000

#define core_conf()                                                            \
    ((ngx_core_conf_t *) ngx_get_conf(ngx_cycle->conf_ctx, ngx_core_module))

/* Equal for two upstreams that keep their sessions in one place; never 0. */
static uint32_t
store_name(ngx_mcp_upstream_t *up)
{
    uint32_t              crc;
    ngx_uint_t            i;
    ngx_mcp_redis_url_t  *url;
    ngx_mcp_redis_conf_t *redis = up->conf->redis;

    ngx_crc32_init(crc);
    ngx_crc32_update(&crc, up->space.data, up->space.len);

    if (redis == NULL) {
        return (crc ^ up->zone->instance) | 1;
    }

    ngx_crc32_update(&crc, (u_char *) &redis->db, sizeof(redis->db));
    ngx_crc32_update(&crc, redis->sentinel.data, redis->sentinel.len);

    for (i = 0, url = redis->urls.elts; i < redis->urls.nelts; i++, url++) {
        ngx_crc32_update(&crc, url->host.data, url->host.len);
        ngx_crc32_update(&crc, url->path.data, url->path.len);
        ngx_crc32_update(&crc, (u_char *) &url->port, sizeof(url->port));
    }

    return crc | 1;
}

static ngx_atomic_uint_t
key_name(const ngx_mcp_key_t *key)
{
    return 1 << 24 | key->id[0] << 16 | key->id[1] << 8 | key->id[2];
}

static ngx_atomic_t *
find_key(ngx_mcp_newest_t *newest, ngx_atomic_uint_t name)
{
    ngx_uint_t i;

    for (i = 0; i < NGX_MCP_NEWEST_KEYS; i++) {
        if (newest->keys[i] == name) {
            return &newest->keys[i];
        }
    }

    return NULL;
}

/* The master takes no lock, so a key that stays must not change its place. */
static void
publish(ngx_mcp_newest_t *newest, ngx_mcp_upstream_t *up)
{
    ngx_uint_t         i, k;
    ngx_atomic_t      *place;
    ngx_mcp_keyring_t *ring = &up->keyring;

    newest->store = store_name(up);

    for (i = 0; i < NGX_MCP_NEWEST_KEYS; i++) {
        for (k = 0; k < ring->count; k++) {
            if (newest->keys[i] == key_name(&ring->keys[k])) {
                break;
            }
        }

        if (k == ring->count) {
            newest->keys[i] = 0;
        }
    }

    for (k = 0; k < ring->count; k++) {
        place = find_key(newest, 0);

        if (place && find_key(newest, key_name(&ring->keys[k])) == NULL) {
            *place = key_name(&ring->keys[k]);
        }
    }
}

static ngx_uint_t
list_upstreams(ngx_cycle_t *cycle, ngx_mcp_upstream_t ***ups)
{
    ngx_mcp_main_conf_t *mcf = NULL;
    ngx_uint_t           i;

    /* an earlier cycle may not have loaded the module */

    for (i = 0; cycle->conf_ctx && i < cycle->modules_n; i++) {
        if (cycle->modules[i] == &ngx_http_mcp_module) {
            mcf =
                ngx_http_cycle_get_module_main_conf(cycle, ngx_http_mcp_module);
        }
    }

    *ups = mcf ? mcf->upstreams.elts : NULL;

    return mcf ? mcf->upstreams.nelts : 0;
}

ngx_int_t
ngx_mcp_stream_init_module(ngx_cycle_t *cycle)
{
    ngx_mcp_upstream_t **ups, **old;
    ngx_uint_t           i, k, n = list_upstreams(cycle, &ups);
    ngx_uint_t           n_old = list_upstreams(cycle->old_cycle, &old);

    for (k = 0; k < n; k++) {
        publish(&ups[k]->zone->newest, ups[k]);
    }

    /* through Redis, a zone that was replaced still serves its workers */

    for (i = 0; i < n_old; i++) {
        for (k = 0; k < n; k++) {
            if (ups[k]->zone == old[i]->zone
                || store_name(ups[k]) == store_name(old[i])) {
                break;
            }
        }

        if (k < n) {
            publish(&old[i]->zone->newest, ups[k]);
        } else {
            old[i]->zone->newest.store = 0;
        }
    }

    return NGX_OK;
}

/* Only the renamed pid file tells a binary upgrade from a graceful stop. */
static ngx_flag_t
master_is_replaced(void)
{
    static ngx_msec_t checked;
    static ngx_flag_t replaced;

    u_char   pid[NGX_INT64_LEN + 2];
    ssize_t  n;
    ngx_fd_t fd;

    if (checked && ngx_mcp_since(checked) < UPGRADE_PERIOD) {
        return replaced;
    }

    checked = ngx_current_msec;
    replaced = 0;

    fd = ngx_open_file(core_conf()->oldpid.data, NGX_FILE_RDONLY, NGX_FILE_OPEN,
                       0);

    if (fd != NGX_INVALID_FILE) {
        n = ngx_read_fd(fd, pid, sizeof(pid));
        replaced = n > 1 && ngx_atoi(pid, n - 1) == ngx_parent;
        (void) ngx_close_file(fd);
    }

    return replaced;
}

/* Whether its session's other requests go where this worker cannot see them. */
static ngx_flag_t
is_cut_off(ngx_mcp_ctx_t *ctx)
{
    ngx_uint_t          i;
    ngx_mcp_upstream_t *up = ctx->up;
    ngx_mcp_keyring_t   one = {.count = 1};

    if (up->zone->newest.store != store_name(up)
        || (up->conf->redis == NULL && master_is_replaced()))
    {
        return 1;
    }

    for (i = 0; i < up->keyring.count; i++) {
        one.keys = &up->keyring.keys[i];

        if (ngx_mcp_id_key_known(&one, &ctx->id)) {
            return find_key(&up->zone->newest, key_name(one.keys)) == NULL;
        }
    }

    return 0;
}

ngx_flag_t
ngx_mcp_stream_is_stranded(ngx_mcp_stream_t *stream)
{
    ngx_queue_t        *h, *q;
    ngx_flag_t          stays = 0, listed = 0, others = 0;
    ngx_mcp_lease_t    *lease;
    ngx_mcp_holder_t   *holder;
    ngx_mcp_ctx_t      *ctx = stream->ctx;
    ngx_mcp_upstream_t *up = ctx->up;
    ngx_queue_t        *holders = &up->zone->holders;

    if (!ngx_exiting) {
        return 0;
    }

    /* newer workers may have a password for Redis that this one lacks */

    if (stream->failure == NGX_MCP_STORE_UNAVAILABLE) {
        return stream->backoff == NGX_MCP_LONGEST_BACKOFF
               && !ngx_mcp_store_down(up);
    }

    ngx_mcp_zone_lock(up->zone);

    /* the newest worker has a lease for calls on each server that it lists */

    for (h = ngx_queue_last(holders); h != holders && !stays; h = h->prev) {
        holder = ngx_queue_data(h, ngx_mcp_holder_t, queue);

        ngx_mcp_each(q, &holder->leases) {
            lease = ngx_queue_data(q, ngx_mcp_lease_t, of_holder);

            if (holder->exiting || lease->kind != NGX_MCP_LEASE_CALLS) {
                continue;
            }

            stays = 1;

            if (ngx_mcp_str_equal(&lease->server->name, &ctx->record.server)) {
                listed = 1;
            }

            if (ngx_mcp_backend_find(up, &lease->server->name) == NULL) {
                others = 1;
            }
        }
    }

    ngx_mcp_zone_unlock(up->zone);

    if (ctx->kind != NGX_MCP_KIND_GET) {
        return others || !stays;
    }

    return !listed
           || (others && (up->conf->recover || !ctx->record.backend_id.len));
}

/* Whether its client would open another GET, and its server take that. */
static ngx_flag_t
is_reopened(ngx_mcp_stream_t *stream)
{
    ngx_uint_t quirks = ngx_mcp_client_quirks(stream->ctx->r);

    if ((quirks & NGX_MCP_QUIRK_ONE_GET)
        || (stream->upstream
            && ngx_mcp_server_takes_one_get(stream->upstream->r)))
    {
        return 0;
    }

    /* older clients come back after a reset, but not after a clean end */

    return (quirks & NGX_MCP_QUIRK_REOPENS) || stream->reopened
           || (stream->session.succeeds && !(quirks & NGX_MCP_QUIRK_OLD));
}

void
ngx_mcp_stream_send_away(ngx_mcp_stream_t *stream)
{
    ngx_mcp_stream_close(stream, NGX_MCP_STREAM_SHUTDOWN,
                         ngx_mcp_stream_is_get(stream) ? NGX_MCP_RETRY_SOON
                                                       : 0);
}

void
ngx_mcp_stream_check_exit(ngx_mcp_stream_t *stream)
{
    ngx_mcp_ctx_t *ctx = stream->ctx;
    ngx_uint_t     keep = ctx->conf->keep_streams;

    if (!ngx_exiting) {
        stream->served = ngx_current_msec;
        return;
    }

    ctx->up->worker->holder->exiting = 1;

    if (!stream->session.known && !stream->opened) {
        return;
    }

    if (ngx_mcp_stream_is_get(stream) && keep != NGX_MCP_KEEP_ON
        && (keep == NGX_MCP_KEEP_OFF || is_reopened(stream)))
    {
        ngx_mcp_debug(ctx, "stream is to be reopened at a newer worker");
        ngx_mcp_stream_send_away(stream);

    } else if (ctx->kind == NGX_MCP_KIND_GET && keep != NGX_MCP_KEEP_ON
               && is_cut_off(ctx))
    {
        ngx_mcp_debug(ctx, "stream's store or secret has been replaced");
        ngx_mcp_stream_send_away(stream);

    } else if (!stream->kept) {
        ngx_mcp_debug(ctx, "stream stays with the exiting worker");
        stream->kept = 1;
    }
}

ngx_flag_t
ngx_mcp_stream_is_cut(ngx_mcp_stream_t *stream)
{
    ngx_http_request_t *r = stream->ctx->r;
    ngx_msec_int_t timeout = (ngx_msec_int_t) core_conf()->shutdown_timeout;

    if (!ngx_exiting || timeout == 0) {
        return 0;
    }

    /* HTTP/2 and HTTP/3 report the cut as they do a client that has left */

    return r->connection->close
           || (r->http_version >= NGX_HTTP_VERSION_20 && r->connection->error
               && ngx_mcp_since(stream->served) >= timeout);
}
