/* What an exiting worker can tell of the configuration that replaces its own.
 */

#include "store/private.h"
#include "format/id.h"
#include "redis/redis.h"

#define UPGRADE_PERIOD 1000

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
ngx_mcp_store_succeed(ngx_cycle_t *cycle)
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

    fd = ngx_open_file(ngx_mcp_core_conf()->oldpid.data, NGX_FILE_RDONLY,
                       NGX_FILE_OPEN, 0);

    if (fd != NGX_INVALID_FILE) {
        n = ngx_read_fd(fd, pid, sizeof(pid));
        replaced = n > 1 && ngx_atoi(pid, n - 1) == ngx_parent;
        (void) ngx_close_file(fd);
    }

    return replaced;
}

ngx_flag_t
ngx_mcp_store_is_replaced(ngx_mcp_upstream_t *up, const ngx_str_t *id)
{
    ngx_uint_t        i;
    ngx_mcp_keyring_t one = {.count = 1};

    if (up->zone->newest.store != store_name(up)
        || (up->conf->redis == NULL && master_is_replaced()))
    {
        return 1;
    }

    for (i = 0; i < up->keyring.count; i++) {
        one.keys = &up->keyring.keys[i];

        if (ngx_mcp_id_key_known(&one, id)) {
            return find_key(&up->zone->newest, key_name(one.keys)) == NULL;
        }
    }

    return 0;
}

ngx_mcp_successor_t
ngx_mcp_store_successor(ngx_mcp_upstream_t *up, const ngx_str_t *server)
{
    ngx_queue_t        *h, *q, *holders = &up->zone->holders;
    ngx_mcp_lease_t    *lease;
    ngx_mcp_holder_t   *holder;
    ngx_mcp_successor_t newer = {0};

    ngx_mcp_zone_lock(up->zone);

    /* the newest worker has a lease for calls on each server that it lists */

    for (h = ngx_queue_last(holders); h != holders && !newer.exists;
         h = h->prev) {
        holder = ngx_queue_data(h, ngx_mcp_holder_t, queue);

        ngx_mcp_each(q, &holder->leases) {
            lease = ngx_queue_data(q, ngx_mcp_lease_t, of_holder);

            if (holder->exiting || holder == up->worker->holder
                || lease->kind != NGX_MCP_LEASE_CALLS)
            {
                continue;
            }

            newer.exists = 1;

            if (ngx_mcp_str_equal(&lease->server->name, server)) {
                newer.listed = 1;
            }

            if (ngx_mcp_backend_find(up, &lease->server->name) == NULL) {
                newer.others = 1;
            }
        }
    }

    ngx_mcp_zone_unlock(up->zone);

    return newer;
}
