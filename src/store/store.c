/* Sets the store up, and gives it its share of the timer. */

#include "store/private.h"

#define BEAT_RETRY 100

/* Redis is reachable, and a script that it has refused costs money too. */
#define REFUSED_RETRY 500

#define CHECK_PERIOD 2000

/* How long a zone's last worker waits to give Redis what it may lack. */
#define LINGER_TIME 5000

/* Uses that are renewed before other events get their turn. */
#define MAX_RENEWED 2000

/* Upstreams that inherit one mcp_redis need only one connection. */
static void
share_connection(ngx_conf_t *cf, ngx_mcp_upstream_t *up)
{
    ngx_mcp_upstream_t **other;
    ngx_mcp_main_conf_t *mcf =
        ngx_http_conf_get_module_main_conf(cf, ngx_http_mcp_module);

    ngx_mcp_each_in(other, &mcf->upstreams) {
        if (*other != up && (*other)->store
            && (*other)->conf->redis == up->conf->redis
            && ngx_memcmp(&(*other)->conf->redis_ssl, &up->conf->redis_ssl,
                          sizeof(ngx_mcp_redis_ssl_conf_t))
                   == 0)
        {
            ngx_mcp_redis_share(up->store->redis, (*other)->store->redis);
            return;
        }
    }
}

ngx_int_t
ngx_mcp_store_configure(ngx_conf_t *cf, ngx_mcp_upstream_t *up)
{
    ngx_str_t          keys[2];
    ngx_mcp_keyring_t *ring = &up->keyring;

    ring->count = up->conf->secrets ? up->conf->secrets->nelts : 1;
    ring->keys = ngx_pcalloc(cf->pool, ring->count * sizeof(ngx_mcp_key_t));
    up->store = ngx_pcalloc(cf->pool, sizeof(ngx_mcp_store_t));

    if (ring->keys == NULL || up->store == NULL) {
        return NGX_ERROR;
    }

    ngx_queue_init(&up->store->wait_queues);
    up->shm->init = ngx_mcp_zone_init;

    if (up->conf->redis == NULL) {
        return NGX_OK;
    }

    ngx_mcp_hash(&up->store->edge, NGX_MCP_HASH_EDGE, &cf->cycle->hostname,
                 &cf->cycle->conf_file);

    /*
     * The second key never exists. While their slot migrates, Redis Cluster
     * thus refuses a script before it runs, and not halfway through.
     */

    if (ngx_mcp_str_print(cf->pool, &keys[0], "mcp:1:{%V}:meta", &up->space)
            == NGX_OK
        && ngx_mcp_str_print(cf->pool, &keys[1], "mcp:1:{%V}:none", &up->space)
               == NGX_OK)
    {
        up->store->redis = ngx_mcp_redis_create(cf, up->conf->redis,
                                                &up->conf->redis_ssl, keys, 2);
    }

    if (up->store->redis == NULL) {
        return NGX_ERROR;
    }

    share_connection(cf, up);

    return NGX_OK;
}

void
ngx_mcp_store_close(ngx_mcp_upstream_t *up)
{
    if (up->store->redis) {
        ngx_mcp_put_flush(up);
        ngx_mcp_sync_quit(up);

        up->store->closed = 1;
        ngx_mcp_redis_close(up->store->redis);
    }
}

static ngx_mcp_result_e
on_beat(ngx_mcp_op_t *op, ngx_mcp_redis_reply_t *reply)
{
    op->up->store->beating = 0;

    if (reply) {
        op->up->worker->holder->failed = 0;
    }

    return NGX_MCP_RESULT_OK;
}

/* Without a cap on clients, any other script does the work of a beat. */
static ngx_flag_t
needs_beat(ngx_mcp_upstream_t *up)
{
    ngx_mcp_store_t *store = up->store;

    if (up->zone->sync.resting) {
        return 0;
    }

    return up->worker->holder->failed
           || up->conf->sessions_per_client != NGX_MCP_UNLIMITED
           || up->conf->streams_per_client != NGX_MCP_UNLIMITED
           || !ngx_mcp_redis_is_used(store->redis, store->connects,
                                     NGX_MCP_BEAT_PERIOD);
}

static void
beat(ngx_mcp_upstream_t *up)
{
    u_char            worker[NGX_MCP_HASH_LEN];
    ngx_mcp_op_t      op = {up, NGX_MCP_SCRIPT_BEAT, .handler = on_beat};
    ngx_mcp_store_t  *store = up->store;
    ngx_mcp_holder_t *holder = up->worker->holder;
    ngx_msec_t        refused = up->zone->report.refused;
    ngx_msec_int_t period = holder->failed ? BEAT_RETRY : NGX_MCP_BEAT_PERIOD;

    if (store->beating
        || (store->beaten
            && (ngx_mcp_since(store->beaten) < period || !needs_beat(up)))
        || (refused && ngx_mcp_since(refused) < REFUSED_RETRY))
    {
        return;
    }

    store->beaten = ngx_mcp_tick_before(ngx_current_msec);

    ngx_hex_dump(worker, holder->id.bytes + NGX_MCP_HASH_LEN / 2,
                 NGX_MCP_HASH_LEN / 2);

    store->beating = 1;
    ngx_mcp_op_run(&op, "V", &(ngx_str_t){sizeof(worker), worker});
}

/* Returns whether there are more. */
static ngx_flag_t
renew_uses(ngx_mcp_upstream_t *up, ngx_flag_t ahead)
{
    ngx_uint_t     n;
    ngx_queue_t   *uses = &up->worker->uses[ahead];
    ngx_mcp_use_t *use;
    ngx_msec_int_t age,
        period = ngx_min(ngx_mcp_idle_timeout(up) / 3, NGX_MCP_RENEW_PERIOD);

    for (n = 0; n < MAX_RENEWED; n++) {
        if (ngx_queue_empty(uses)) {
            return 0;
        }

        use = ngx_queue_data(ngx_queue_head(uses), ngx_mcp_use_t, queue);

        age = ngx_mcp_since(use->renewed);

        /* what was counted before a worker's death must soon be counted again
         */

        if (ahead
            && ngx_mcp_since(up->zone->refs_reset) - age > NGX_MCP_RECOUNT_TIME)
        {
            age -= ngx_mcp_use_ahead(up);
        }

        if (age < period) {
            return 0;
        }

        if (ngx_mcp_use_renew(up, use)) {
            ngx_mcp_store_postpone(up, &use->key, use->generation);
        }

        /* a session that is in use and not cached is loaded, as for a call */

        if (use->refs_id == 0 && up->conf->redis && !ngx_mcp_store_down(up)
            && ngx_mcp_cache_peek(up, &use->key, NULL) == NGX_MCP_CACHE_MISS)
        {
            ngx_mcp_store_fetch(up, NULL, &use->key, NGX_MCP_LOAD_CALL);
        }
    }

    return 1;
}

static ngx_flag_t
must_linger(ngx_mcp_upstream_t *up)
{
    ngx_uint_t      i;
    ngx_flag_t      must = 0;
    ngx_mcp_zone_t *zone = up->zone;

    if (!ngx_exiting) {
        return 1; /* until a tick has looked */
    }

    if (!(zone->sync.down || zone->sync.behind || zone->sync.scanning)
        || ngx_mcp_since(up->store->stopping) > LINGER_TIME)
    {
        return 0;
    }

    ngx_mcp_zone_lock(zone);

    for (i = 0; i < NGX_MCP_RECORD_STATES; i++) {
        must |= zone->counts[i] != 0;
    }

    must = must && !ngx_mcp_holder_stays(zone);

    ngx_mcp_zone_unlock(zone);

    return must;
}

ngx_flag_t
ngx_mcp_store_is_busy(ngx_mcp_upstream_t *up)
{
    return up->store->redis ? up->zone->sync.down : up->store->inherits;
}

ngx_flag_t
ngx_mcp_store_tick(ngx_mcp_upstream_t *up)
{
    ngx_flag_t        more = renew_uses(up, 0) | renew_uses(up, 1);
    ngx_mcp_report_t *report = &up->zone->report;

    if (ngx_exiting && up->store->stopping == 0) {
        up->store->stopping = ngx_current_msec;
    }

    if (ngx_exiting) {
        up->worker->holder->failed = 0;
        up->worker->holder->exiting = 1;
    }

    more |= ngx_mcp_worker_tick(up);
    ngx_mcp_lock_sweep(up);
    ngx_mcp_report_dropped(up);

    if (up->store->redis) {
        /* after a new connection or an error, until Redis works again */
        if (!report->checked && !ngx_exiting
            && (report->checking == 0
                || ngx_mcp_since(report->checking) >= CHECK_PERIOD))
        {
            report->checking = ngx_current_msec;
            ngx_mcp_op_run(&(ngx_mcp_op_t){up, NGX_MCP_SCRIPT_CHECK,
                                           .handler = ngx_mcp_report_check,
                                           .least = 3},
                           "");
        }

        beat(up);
        ngx_mcp_sync_tick(up);
        ngx_mcp_reconcile_tick(up);
        ngx_mcp_preload_tick(up);
        up->worker->lingers = must_linger(up);
    }

    return more;
}
