/* Which servers may take which work. */

#include "upstream/servers.h"

#define CLOSED                                                                 \
    (NGX_MCP_PEER_DOWN | NGX_MCP_PEER_DRAIN | NGX_MCP_PEER_MARKED              \
     | NGX_MCP_PEER_UNHEALTHY)

#define AWAY                                                                   \
    (NGX_MCP_PEER_BUSY | NGX_MCP_PEER_UNHEALTHY | NGX_MCP_PEER_REFUSING)

/* FAILING bars no pinned request: one slow call must not lock everyone out. */
static const ngx_uint_t barred_by[] = {
    [NGX_MCP_WORK_PINNED] = NGX_MCP_PEER_DOWN | NGX_MCP_PEER_BUSY,
    [NGX_MCP_WORK_DELETE] = NGX_MCP_PEER_BUSY,
    [NGX_MCP_WORK_NEW] = CLOSED | NGX_MCP_PEER_AVOIDED | NGX_MCP_PEER_FULL,
    [NGX_MCP_WORK_SHARED] = CLOSED | NGX_MCP_PEER_UNSHARED,
    [NGX_MCP_WORK_REBALANCE] =
        CLOSED | NGX_MCP_PEER_FAILING | NGX_MCP_PEER_BACKUP,
    [NGX_MCP_WORK_PROBE] = NGX_MCP_PEER_DOWN | NGX_MCP_PEER_BUSY,
    [NGX_MCP_WORK_QUEUED] = AWAY,
    [NGX_MCP_WORK_QUEUED_NEW] =
        CLOSED | NGX_MCP_PEER_BUSY | NGX_MCP_PEER_REFUSING,
    [NGX_MCP_WORK_EVER] = CLOSED & ~NGX_MCP_PEER_UNHEALTHY,
    [NGX_MCP_WORK_PREFERRED] = NGX_MCP_PEER_DOWN | NGX_MCP_PEER_UNHEALTHY,
    [NGX_MCP_WORK_KEY] =
        NGX_MCP_PEER_DOWN | NGX_MCP_PEER_UNHEALTHY | NGX_MCP_PEER_MOVING};

ngx_mcp_outcome_e
ngx_mcp_server_check(ngx_mcp_work_e work, ngx_uint_t conditions)
{
    switch (conditions & barred_by[work]) {

    case 0:
        return 0;

    case NGX_MCP_PEER_BUSY:
        return NGX_MCP_SERVER_BUSY;

    case NGX_MCP_PEER_FULL:
        return NGX_MCP_SERVERS_FULL;

    default:
        return work == NGX_MCP_WORK_PINNED ? NGX_MCP_SERVER_GONE
                                           : NGX_MCP_SERVERS_DOWN;
    }
}

ngx_uint_t
ngx_mcp_peer_conditions(ngx_http_upstream_rr_peer_t *peer)
{
    ngx_uint_t conditions = 0;

    if (peer->down) {
        conditions =
            ngx_mcp_peer_is_down(peer) ? NGX_MCP_PEER_DOWN : NGX_MCP_PEER_DRAIN;
    }

    if (peer->max_fails && peer->fails >= peer->max_fails
        && ngx_time() - peer->checked <= peer->fail_timeout)
    {
        conditions |= NGX_MCP_PEER_FAILING;
    }

    if (peer->max_conns && peer->conns >= peer->max_conns) {
        conditions |= NGX_MCP_PEER_BUSY;
    }

    return conditions;
}

ngx_uint_t
ngx_mcp_own_conditions(ngx_mcp_upstream_t *up, ngx_mcp_server_t *server)
{
    return (server->drain ? NGX_MCP_PEER_MARKED : 0)
           | (server->drain == NGX_MCP_DRAIN_MOVE ? NGX_MCP_PEER_MOVING : 0)
           | (up->health && server->health.unhealthy ? NGX_MCP_PEER_UNHEALTHY
                                                     : 0)
           | (server->health.refusing ? NGX_MCP_PEER_REFUSING : 0)
           | (server->health.failed ? NGX_MCP_PEER_FAILED : 0);
}

/* The caller holds the lock of the peers. "backend" may be NULL. */
static ngx_uint_t
all_conditions(ngx_mcp_upstream_t *up, ngx_http_upstream_rr_peer_t *peer,
               ngx_mcp_backend_t *backend)
{
    ngx_uint_t conditions = ngx_mcp_peer_conditions(peer);

#if (NGX_MCP_RESOLVE)
    if (peer->host && up->conf->redis
        && !(backend && backend->lease->server->survey.shared))
    {
        conditions |= NGX_MCP_PEER_UNSHARED;
    }
#endif

    return conditions
           | (backend ? ngx_mcp_own_conditions(up, backend->lease->server) : 0);
}

ngx_flag_t
ngx_mcp_server_is_unhealthy(ngx_mcp_upstream_t *up, const ngx_str_t *name)
{
    ngx_mcp_backend_t *backend =
        up->health ? ngx_mcp_backend_find(up, name) : NULL;

    return backend && backend->health->unhealthy;
}

ngx_flag_t
ngx_mcp_walk_next(ngx_mcp_walk_t *walk)
{
    ngx_http_upstream_rr_peers_t *primary = walk->up->uscf->peer.data;

    if (walk->peer) {
        walk->peer = walk->peer->next;
        walk->index++;
    }

    while (walk->peer == NULL) {
        if (walk->peers) {
            ngx_mcp_walk_stop(walk);
        }

        walk->peers = walk->peers ? walk->peers->next : primary;
        if (walk->peers == NULL) {
            return 0;
        }

        ngx_http_upstream_rr_peers_rlock(walk->peers);
        walk->peer = walk->peers->peer;
        walk->index = 0;
    }

    walk->backend = ngx_mcp_backend_at(walk);
    walk->conditions = all_conditions(walk->up, walk->peer, walk->backend);

    if (walk->peers != primary) {
        walk->conditions |= NGX_MCP_PEER_BACKUP;
    }

    return 1;
}

/*
 * How many servers would take such work, and their handshakes. If those are not
 * asked for, the first server ends the count.
 */
static ngx_uint_t
count_takers(ngx_mcp_upstream_t *up, ngx_mcp_work_e work,
             ngx_uint_t *handshakes)
{
    ngx_uint_t     n = 0;
    ngx_mcp_walk_t walk = {.up = up};

    while (ngx_mcp_walk_next(&walk)) {
        if (walk.conditions & barred_by[work]) {
            continue;
        }

        n++;

        if (handshakes == NULL) {
            ngx_mcp_walk_stop(&walk);
            break;
        }

        if (walk.backend) {
            *handshakes +=
                ngx_min(walk.backend->running[NGX_MCP_PURPOSE_HANDSHAKE],
                        NGX_MCP_MAX_AT_ONCE);
        }
    }

    return n;
}

ngx_flag_t
ngx_mcp_server_available(ngx_mcp_upstream_t *up, ngx_mcp_work_e work,
                         const ngx_str_t *name)
{
    ngx_uint_t                    conditions;
    ngx_mcp_backend_t            *backend;
    ngx_http_upstream_rr_peer_t  *peer;
    ngx_http_upstream_rr_peers_t *peers;

    if (name == NULL) {
        return count_takers(up, work, NULL) != 0;
    }

    backend = ngx_mcp_backend_find(up, name);

    peer = ngx_mcp_peer_lock(up, name, backend, 0, &peers);
    if (peer == NULL) {
        return 0;
    }

    conditions = all_conditions(up, peer, backend);
    ngx_http_upstream_rr_peers_unlock(peers);

    return !(conditions & barred_by[work]);
}

/* With no server there is room all the same, so that replays fail at once. */
ngx_int_t
ngx_mcp_handshake_room(ngx_mcp_upstream_t *up)
{
    ngx_queue_t       *q;
    ngx_mcp_backend_t *backend;
    ngx_uint_t         taken = 0, unplaced = up->worker->replaying;
    ngx_uint_t         n = count_takers(up, NGX_MCP_WORK_QUEUED_NEW, &taken);

    ngx_mcp_each(q, &up->worker->backends) {
        backend = ngx_mcp_backend_of(q);
        unplaced -= backend->running[NGX_MCP_PURPOSE_HANDSHAKE]
                    + backend->line.waiting[NGX_MCP_PURPOSE_HANDSHAKE];
    }

    return (ngx_int_t) (ngx_max(n, 1) * NGX_MCP_MAX_AT_ONCE - taken - unplaced);
}

static void
describe_health(ngx_mcp_walk_t *walk, ngx_mcp_peer_t *info)
{
    ngx_msec_t failed = walk->backend ? walk->backend->health->failed : 0;

    info->answered = walk->backend ? walk->backend->health->answered : 0;
    info->failed = 0;

    if (failed) {
        info->failed = ngx_time() - ngx_mcp_since(failed) / 1000;

    } else if ((walk->conditions & NGX_MCP_PEER_FAILING)
               && walk->peer->accessed > info->answered)
    {
        /* nginx counts more failures, such as a status of proxy_next_upstream
         */
        info->failed = walk->peer->accessed;
    }
}

ngx_array_t *
ngx_mcp_servers_describe(ngx_mcp_upstream_t *up, ngx_pool_t *pool)
{
    ngx_mcp_peer_t *info;
    ngx_mcp_walk_t  walk = {.up = up};
    ngx_array_t    *all = ngx_array_create(pool, 4, sizeof(ngx_mcp_peer_t));

    while (all && ngx_mcp_walk_next(&walk)) {
        info = ngx_array_push(all);

        if (info == NULL
            || ngx_mcp_str_copy(pool, &info->name, &walk.peer->name) != NGX_OK)
        {
            ngx_mcp_walk_stop(&walk);
            return NULL;
        }

        info->weight = ngx_max(walk.peer->weight, 1);
        info->conditions = walk.conditions;

        describe_health(&walk, info);

#if (NGX_MCP_RESOLVE)
        info->resolved = walk.peer->host != NULL;
#else
        info->resolved = 0;
#endif
    }

    return all;
}
