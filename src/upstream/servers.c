#include "upstream/servers.h"

#include "shm/worker.h"

#ifndef NGX_HTTP_UPSTREAM_DRAINING
#define NGX_HTTP_UPSTREAM_DRAINING 0
#endif

#if (NGX_MCP_RESOLVE)
#define is_resolved(peer) ((peer)->host != NULL)
#else
#define is_resolved(peer) 0
#endif

#define is_down(peer) ((peer)->down & ~NGX_HTTP_UPSTREAM_DRAINING)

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
    [NGX_MCP_WORK_REBALANCE] =
        CLOSED | NGX_MCP_PEER_FAILING | NGX_MCP_PEER_BACKUP,
    [NGX_MCP_WORK_PROBE] = NGX_MCP_PEER_DOWN,
    [NGX_MCP_WORK_QUEUED] = AWAY,
    [NGX_MCP_WORK_QUEUED_NEW] =
        CLOSED | NGX_MCP_PEER_BUSY | NGX_MCP_PEER_REFUSING,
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
        conditions = is_down(peer) ? NGX_MCP_PEER_DOWN : NGX_MCP_PEER_DRAIN;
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

/* Those that the module itself keeps. "server" may be NULL. */
ngx_uint_t
ngx_mcp_own_conditions(ngx_mcp_upstream_t *up, ngx_mcp_server_t *server)
{
    if (server == NULL) {
        return 0;
    }

    return (server->drain ? NGX_MCP_PEER_MARKED : 0)
           | (server->drain == NGX_MCP_DRAIN_MOVE ? NGX_MCP_PEER_MOVING : 0)
           | (up->health && server->health.unhealthy ? NGX_MCP_PEER_UNHEALTHY
                                                     : 0)
           | (server->health.refusing ? NGX_MCP_PEER_REFUSING : 0)
           | (server->health.failed ? NGX_MCP_PEER_FAILED : 0);
}

#define server_of(backend) ((backend) ? (backend)->lease->server : NULL)

ngx_http_upstream_rr_peer_t *
ngx_mcp_peer_find(ngx_http_upstream_rr_peers_t *peers, const ngx_str_t *name)
{
    ngx_http_upstream_rr_peer_t *peer, *found = NULL;

    for (peer = peers->peer; peer; peer = peer->next) {
        if (ngx_mcp_str_equal(&peer->name, name)) {
            found = peer;

            if (!is_down(peer)) {
                break;
            }
        }
    }

    return found;
}

ngx_flag_t
ngx_mcp_server_is_unhealthy(ngx_mcp_upstream_t *up, const ngx_str_t *name)
{
    ngx_mcp_backend_t *backend =
        up->health ? ngx_mcp_backend_find(up, name) : NULL;

    return backend && backend->health->unhealthy;
}

/* How many of the servers named, or of all, would take such work. */
static ngx_uint_t
count_takers(ngx_mcp_upstream_t *up, ngx_mcp_work_e work, const ngx_str_t *name,
             ngx_uint_t *handshakes)
{
    ngx_uint_t                    n = 0;
    ngx_mcp_backend_t            *backend;
    ngx_http_upstream_rr_peer_t  *peer;
    ngx_http_upstream_rr_peers_t *peers;

    for (peers = up->uscf->peer.data; peers; peers = peers->next) {
        ngx_http_upstream_rr_peers_rlock(peers);

        for (peer = peers->peer; peer; peer = peer->next) {
            if (name && !ngx_mcp_str_equal(&peer->name, name)) {
                continue;
            }

            backend = ngx_mcp_backend_find(up, &peer->name);

            if (ngx_mcp_server_check(
                    work, ngx_mcp_peer_conditions(peer)
                              | ngx_mcp_own_conditions(up, server_of(backend)))
                == 0)
            {
                n++;
                *handshakes +=
                    backend
                        ? ngx_min(backend->running[NGX_MCP_PURPOSE_HANDSHAKE],
                                  NGX_MCP_MAX_AT_ONCE)
                        : 0;
            }
        }

        ngx_http_upstream_rr_peers_unlock(peers);
    }

    return n;
}

ngx_flag_t
ngx_mcp_server_available(ngx_mcp_upstream_t *up, ngx_mcp_work_e work,
                         const ngx_str_t *name)
{
    ngx_uint_t handshakes = 0;

    return count_takers(up, work, name, &handshakes) != 0;
}

/* With no server there is room all the same, so that replays fail at once. */
ngx_int_t
ngx_mcp_handshake_room(ngx_mcp_upstream_t *up)
{
    ngx_queue_t *q;
    ngx_uint_t   taken = 0, unplaced = up->worker->replaying;
    ngx_uint_t   n = count_takers(up, NGX_MCP_WORK_QUEUED_NEW, NULL, &taken);

    ngx_mcp_each(q, &up->worker->backends) {
        unplaced -= (ngx_mcp_backend_of(q))->running[NGX_MCP_PURPOSE_HANDSHAKE];
    }

    return (ngx_int_t) (ngx_max(n, 1) * NGX_MCP_MAX_AT_ONCE - taken - unplaced);
}

socklen_t
ngx_mcp_server_address(ngx_mcp_upstream_t *up, const ngx_str_t *name,
                       ngx_sockaddr_t *address)
{
    socklen_t                     len = 0;
    ngx_http_upstream_rr_peer_t  *peer;
    ngx_http_upstream_rr_peers_t *peers;

    for (peers = up->uscf->peer.data; peers && len == 0; peers = peers->next) {
        ngx_http_upstream_rr_peers_rlock(peers);

        peer = ngx_mcp_peer_find(peers, name);
        if (peer && !is_down(peer)) {
            len = ngx_min(peer->socklen, sizeof(ngx_sockaddr_t));
            ngx_memcpy(address, peer->sockaddr, len);
        }

        ngx_http_upstream_rr_peers_unlock(peers);
    }

    return len;
}

static ngx_int_t
describe(ngx_mcp_upstream_t *up, ngx_array_t *all,
         ngx_http_upstream_rr_peers_t *peers, ngx_flag_t backup)
{
    ngx_mcp_backend_t           *backend;
    ngx_mcp_peer_t              *info;
    ngx_http_upstream_rr_peer_t *peer;

    for (peer = peers->peer; peer; peer = peer->next) {
        info = ngx_array_push(all);

        if (info == NULL
            || ngx_mcp_str_copy(all->pool, &info->name, &peer->name) != NGX_OK)
        {
            return NGX_ERROR;
        }

        info->weight = ngx_max(peer->weight, 1);
        info->resolved = is_resolved(peer);
        backend = ngx_mcp_backend_find(up, &peer->name);
        info->conditions = ngx_mcp_peer_conditions(peer)
                           | ngx_mcp_own_conditions(up, server_of(backend))
                           | (backup ? NGX_MCP_PEER_BACKUP : 0);
    }

    return NGX_OK;
}

ngx_array_t *
ngx_mcp_servers_describe(ngx_mcp_upstream_t *up, ngx_pool_t *pool)
{
    ngx_int_t    rc = NGX_OK;
    ngx_array_t *all = ngx_array_create(pool, 4, sizeof(ngx_mcp_peer_t));

    ngx_http_upstream_rr_peers_t *peers = up->uscf->peer.data;

    for (/* void */; all && peers && rc == NGX_OK; peers = peers->next) {
        ngx_http_upstream_rr_peers_rlock(peers);
        rc = describe(up, all, peers, peers != up->uscf->peer.data);
        ngx_http_upstream_rr_peers_unlock(peers);
    }

    return rc == NGX_OK ? all : NULL;
}

/* A copy of the zone's figures; all zeros for a server that it lacks. */
ngx_mcp_server_t
ngx_mcp_server_figures(ngx_mcp_upstream_t *up, const ngx_str_t *name,
                       ngx_uint_t *streams)
{
    ngx_mcp_server_t *server, copy = {.refs = 0};

    ngx_mcp_zone_lock(up->zone);

    server = ngx_mcp_server_find(up->zone, name);

    if (server) {
        copy = *server;
    }

    if (streams) {
        *streams = server ? ngx_mcp_lease_load(server).streams : 0;
    }

    ngx_mcp_zone_unlock(up->zone);

    return copy;
}

ngx_mcp_drain_e
ngx_mcp_server_drain(ngx_mcp_upstream_t *up, const ngx_str_t *name)
{
    return ngx_mcp_server_figures(up, name, NULL).drain;
}
