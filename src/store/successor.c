/* What an exiting worker can tell of the configuration that replaces its own.
 */

#include "store/private.h"

#define UPGRADE_PERIOD 1000

/* Equal for two upstreams that keep their sessions in one place; never 0. */
static uint32_t
store_name(ngx_mcp_upstream_t *up)
{
    uint32_t              crc;
    ngx_mcp_redis_url_t  *url;
    ngx_mcp_redis_conf_t *redis = up->conf->redis;

    ngx_crc32_init(crc);
    ngx_crc32_update(&crc, up->space.data, up->space.len);

    if (redis == NULL) {
        return (crc ^ up->zone->instance) | 1;
    }

    ngx_crc32_update(&crc, (u_char *) &redis->db, sizeof(redis->db));
    ngx_crc32_update(&crc, redis->sentinel.data, redis->sentinel.len);

    ngx_mcp_each_in(url, &redis->urls) {
        ngx_crc32_update(&crc, url->host.data, url->host.len);
        ngx_crc32_update(&crc, url->path.data, url->path.len);
        ngx_crc32_update(&crc, (u_char *) &url->port, sizeof(url->port));
    }

    return crc | 1;
}

static void
publish(ngx_mcp_newest_t *newest, ngx_mcp_upstream_t *up)
{
    ngx_uint_t     i, side = !newest->side;
    ngx_mcp_key_t *keys = newest->keys[side];

    for (i = 0; i < ngx_min(up->keyring.count, NGX_MCP_NEWEST_KEYS); i++) {
        ngx_memcpy(keys[i].id, up->keyring.keys[i].id, NGX_MCP_KEY_ID_LEN);
    }

    newest->rings[side] = (ngx_mcp_keyring_t){keys, i};
    ngx_memory_barrier();

    newest->side = side;
    newest->store = up->store->name;
}

void
ngx_mcp_store_succeed(ngx_array_t *upstreams, ngx_array_t *earlier)
{
    ngx_uint_t           i, k, n = upstreams->nelts;
    ngx_mcp_upstream_t **ups = upstreams->elts, **old = earlier->elts;

    for (k = 0; k < n; k++) {
        ups[k]->store->name = store_name(ups[k]);
        publish(ups[k]->store->newest, ups[k]);
    }

    /* through Redis, a zone that was replaced still serves its workers */

    for (i = 0; i < earlier->nelts; i++) {
        for (k = 0; k < n; k++) {
            if (ups[k]->zone == old[i]->zone
                || ups[k]->store->name == old[i]->store->name) {
                break;
            }
        }

        if (k == n) {
            old[i]->store->newest->store = 0;

        } else if (ups[k]->zone != old[i]->zone) {
            publish(old[i]->store->newest, ups[k]);
        }
    }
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
    ngx_mcp_newest_t *newest = up->store->newest;

    return newest->store != up->store->name
           || (up->conf->redis == NULL && master_is_replaced())
           || (ngx_mcp_id_key_known(&up->keyring, id)
               && !ngx_mcp_id_key_known(&newest->rings[newest->side], id));
}

ngx_mcp_successor_t
ngx_mcp_store_successor(ngx_mcp_upstream_t *up, const ngx_str_t *server)
{
    ngx_queue_t        *h, *holders = &up->zone->holders;
    ngx_mcp_lease_t    *lease;
    ngx_mcp_holder_t   *holder;
    ngx_mcp_successor_t newer = {0};

    ngx_mcp_zone_lock(up->zone);

    /* the newest worker has a lease for calls on each server that it lists */

    for (h = ngx_queue_last(holders); h != holders && !newer.exists;
         h = h->prev) {
        holder = ngx_queue_data(h, ngx_mcp_holder_t, queue);

        ngx_mcp_each_of(lease, &holder->leases, of_holder) {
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
