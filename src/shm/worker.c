#include "shm/worker.h"
#include "shm/entry.h"

#define SWEEP_PERIOD 1000
#define WARNING_PERIOD 60000

#define has_uses(worker)                                                       \
    (!ngx_queue_empty(&(worker)->uses[0])                                      \
     || !ngx_queue_empty(&(worker)->uses[1]))

static ngx_rbtree_key_t
watch_key(const ngx_mcp_hash_t *key)
{
    ngx_rbtree_key_t n;

    ngx_memcpy(&n, key, sizeof(n));

    return n;
}

void
ngx_mcp_watch(ngx_mcp_upstream_t *up, ngx_mcp_watch_t *watch,
              const ngx_mcp_hash_t *key, ngx_event_t *event)
{
    ngx_mcp_unwatch(up, watch);

    watch->node.key = watch_key(key);
    watch->event = event;

    ngx_rbtree_insert(&up->worker->watches, &watch->node);
}

void
ngx_mcp_unwatch(ngx_mcp_upstream_t *up, ngx_mcp_watch_t *watch)
{
    if (watch->event) {
        ngx_rbtree_delete(&up->worker->watches, &watch->node);
        watch->event = NULL;
    }
}

static void
fire(ngx_rbtree_t *tree, ngx_rbtree_key_t key)
{
    ngx_mcp_watch_t   *watch;
    ngx_rbtree_node_t *node = tree->root, *first = NULL;

    while (node != tree->sentinel) {
        if (node->key == key) {
            first = node;
        }

        node = key <= node->key ? node->left : node->right;
    }

    for (node = first; node && node->key == key;
         node = ngx_rbtree_next(tree, node)) {
        watch = (ngx_mcp_watch_t *) node;
        watch->fired = 1;
        ngx_post_event(watch->event, &ngx_posted_events);
    }
}

/* Notices that the ring has lost are made up for by the watchers' next look. */
static void
deliver_notices(ngx_mcp_worker_t *worker, ngx_mcp_zone_t *zone)
{
    if (zone->noticed - worker->noticed > NGX_MCP_NOTICES) {
        worker->missed = 1;
        worker->noticed = zone->noticed - NGX_MCP_NOTICES;
    }

    while (worker->noticed != zone->noticed) {
        fire(&worker->watches,
             watch_key(&zone->notices[worker->noticed++ % NGX_MCP_NOTICES]));
    }
}

void
ngx_mcp_worker_deliver(ngx_mcp_upstream_t *up)
{
    if (up->worker->noticed != up->zone->noticed) {
        ngx_mcp_zone_lock(up->zone);
        deliver_notices(up->worker, up->zone);
        ngx_mcp_zone_unlock(up->zone);
    }
}

ngx_flag_t
ngx_mcp_worker_warns(ngx_msec_t *warned)
{
    if (*warned && ngx_mcp_since(*warned) < WARNING_PERIOD) {
        return 0;
    }

    *warned = ngx_current_msec;

    return 1;
}

/* Live workers count their requests again within a second. */
static void
reset_refs(ngx_mcp_zone_t *zone)
{
    zone->first_refs_id = ++zone->refs_ids;
    zone->refs_reset = ngx_current_msec;
}

static void
free_holder(ngx_mcp_zone_t *zone, ngx_mcp_holder_t *holder)
{
    ngx_mcp_lease_t *lease;

    ngx_mcp_each_of(lease, &holder->leases, of_holder) {
        ngx_mcp_lease_free(zone, &lease);
    }

    if (holder->first) {
        zone->lines--;
    }

    ngx_queue_remove(&holder->queue);
    ngx_mcp_zone_free(zone, holder, sizeof(ngx_mcp_holder_t));
}

/*
 * Releases what dead workers held. A worker that starts looks only for one that
 * had its own pid, which kill() would take for alive.
 */
static void
sweep_holders(ngx_mcp_zone_t *zone, ngx_flag_t starting)
{
    ngx_mcp_holder_t *holder;

    /* their ids are compared by their difference, which must not wrap */

    if (zone->refs_ids - zone->first_refs_id > INT32_MAX / 2) {
        reset_refs(zone);
    }

    ngx_mcp_each_of(holder, &zone->holders, queue) {
        if (starting ? holder->pid == ngx_pid
                     : kill(holder->pid, 0) == -1 && ngx_errno == NGX_ESRCH)
        {
            reset_refs(zone);
            free_holder(zone, holder);
        }
    }
}

ngx_flag_t
ngx_mcp_holder_close(ngx_mcp_zone_t *zone, ngx_mcp_holder_t *holder)
{
    ngx_queue_t *q;

    holder->closed = 1;
    sweep_holders(zone, 0);

    ngx_mcp_each(q, &zone->holders) {
        if (!(ngx_queue_data(q, ngx_mcp_holder_t, queue))->closed) {
            return 0;
        }
    }

    return 1;
}

ngx_flag_t
ngx_mcp_holder_stays(ngx_mcp_zone_t *zone)
{
    ngx_queue_t *q;

    ngx_mcp_each(q, &zone->holders) {
        if (!(ngx_queue_data(q, ngx_mcp_holder_t, queue))->exiting) {
            return 1;
        }
    }

    return 0;
}

ngx_flag_t
ngx_mcp_worker_is_busy(ngx_mcp_upstream_t *up)
{
    ngx_mcp_worker_t *worker = up->worker;

    return has_uses(worker) || worker->turns
           || worker->watches.root != worker->watches.sentinel
           || !ngx_queue_empty(&worker->replays)
           || !ngx_queue_empty(&worker->stream_replays);
}

ngx_flag_t
ngx_mcp_worker_tick(ngx_mcp_upstream_t *up)
{
    ngx_flag_t more;

    ngx_mcp_zone_lock(up->zone);

    if (up->zone->swept == 0 || ngx_mcp_since(up->zone->swept) >= SWEEP_PERIOD)
    {
        up->zone->swept = ngx_mcp_tick_before(ngx_current_msec);
        sweep_holders(up->zone, 0);
        ngx_mcp_server_sweep(up->zone);
    }

    /* an old worker's timeouts are those of the old configuration */
    more = !ngx_exiting && ngx_mcp_expire(up);

    deliver_notices(up->worker, up->zone);

    ngx_mcp_zone_unlock(up->zone);

    return more;
}

/* A reload may have taken mcp_redis away. */
static void
forget_other_edges(ngx_mcp_zone_t *zone)
{
    ngx_mcp_server_t *server;

    ngx_mcp_each_of(server, &zone->servers, queue) {
        server->elsewhere = 0;
        server->sample = 0;
        server->streams_elsewhere = 0;
        server->listed = 0;
        ngx_memzero(&server->survey, sizeof(server->survey));
    }
}

ngx_int_t
ngx_mcp_worker_start(ngx_cycle_t *cycle, ngx_mcp_upstream_t *up,
                     ngx_event_handler_pt tick, ngx_event_handler_pt on_room)
{
    ngx_mcp_zone_t   *zone = up->zone;
    ngx_mcp_hash_t    id;
    ngx_mcp_holder_t *holder = NULL;
    ngx_mcp_worker_t *worker;

    worker = ngx_pcalloc(cycle->pool, sizeof(ngx_mcp_worker_t));
    if (worker == NULL) {
        return NGX_ERROR;
    }

    ngx_mcp_zone_lock(zone);

    if (up->conf->redis == NULL) {
        forget_other_edges(zone);
    }

    sweep_holders(zone, 1);

    if (ngx_mcp_random(&id, sizeof(id)) == NGX_OK) {
        holder = ngx_mcp_zone_alloc(zone, sizeof(ngx_mcp_holder_t));
    }

    if (holder) {
        holder->id = id;
        holder->pid = ngx_pid;
        holder->cycle = ngx_mcp_wake_cycle();
        holder->worker = ngx_worker;
        ngx_queue_init(&holder->leases);
        ngx_queue_insert_tail(&zone->holders, &holder->queue);
    }

    worker->holder = holder;
    worker->noticed = zone->noticed;
    zone->swept = 0;          /* it may replace one that has died */
    zone->sync.next_sync = 0; /* its servers may be others */

    ngx_mcp_zone_unlock(zone);

    if (worker->holder == NULL) {
        ngx_log_error(NGX_LOG_EMERG, cycle->log, 0,
                      "the zone of upstream \"%V\" has no room for another "
                      "worker; raise size= in \"mcp_affinity\"",
                      &up->name);
        return NGX_ERROR;
    }

    up->worker = worker;

    ngx_queue_init(&worker->uses[0]);
    ngx_queue_init(&worker->uses[1]);
    ngx_queue_init(&worker->fresh);
    ngx_queue_init(&worker->resting);
    ngx_queue_init(&worker->replays);
    ngx_queue_init(&worker->stream_replays);
    ngx_queue_init(&worker->backends);
    ngx_rbtree_init(&worker->names, &worker->nameless,
                    ngx_str_rbtree_insert_value);
    ngx_rbtree_init(&worker->watches, &worker->sentinel,
                    ngx_rbtree_insert_value);

    ngx_rbtree_init(&worker->line, &worker->nameless,
                    ngx_rbtree_insert_timer_value);

    ngx_mcp_event_init(&worker->on_room, on_room, up, up->log);
    ngx_mcp_event_init(&worker->tick, tick, up, up->log);
    worker->tick.cancelable = 1;
    ngx_add_timer(&worker->tick, 1);

    return NGX_OK;
}

void
ngx_mcp_worker_stop(ngx_mcp_upstream_t *up)
{
    ngx_mcp_zone_t *zone = up->zone;

    /* requests that are cut short are left for the sweep to discount */

    if (!has_uses(up->worker)) {
        ngx_mcp_zone_lock(zone);
        free_holder(zone, up->worker->holder);
        ngx_mcp_zone_unlock(zone);
    }
}
