#include "upstream/servers.h"

#include "shm/worker.h"
#include "upstream/host.h"

#define LIST_PERIOD 1000

/* For how long a server that has failed is the last choice for new work. */
#define SLOW_TIME 10000

#ifndef NGX_HTTP_UPSTREAM_DRAINING
#define NGX_HTTP_UPSTREAM_DRAINING 0
#endif

#if (NGX_HTTP_UPSTREAM_ZONE && defined ngx_http_upstream_rr_peer_ref)
#define HAS_RESOLVE 1
#define is_resolved(peer) ((peer)->host != NULL)
#else
#define HAS_RESOLVE 0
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
static ngx_uint_t
own_conditions(ngx_mcp_upstream_t *up, ngx_mcp_server_t *server)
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

ngx_mcp_listing_e
ngx_mcp_server_listing(ngx_mcp_upstream_t *up, const ngx_str_t *name)
{
    ngx_mcp_listing_e             listing = NGX_MCP_LISTING_MISSING;
    ngx_http_upstream_rr_peer_t  *peer;
    ngx_http_upstream_rr_peers_t *peers = up->uscf->peer.data;

    for (/* void */; peers && listing != NGX_MCP_LISTING_UP;
         peers = peers->next) {
        ngx_http_upstream_rr_peers_rlock(peers);

        peer = ngx_mcp_peer_find(peers, name);

        if (peer) {
            listing = ngx_mcp_server_check(NGX_MCP_WORK_PINNED,
                                           ngx_mcp_peer_conditions(peer))
                              == NGX_MCP_SERVER_GONE
                          ? NGX_MCP_LISTING_DOWN
                          : NGX_MCP_LISTING_UP;
        }

        ngx_http_upstream_rr_peers_unlock(peers);
    }

    return listing == NGX_MCP_LISTING_MISSING
                   && ngx_mcp_backend_lingers(ngx_mcp_backend_find(up, name))
               ? NGX_MCP_LISTING_LEAVING
               : listing;
}

ngx_flag_t
ngx_mcp_servers_leaving(ngx_mcp_upstream_t *up)
{
    ngx_queue_t       *q;
    ngx_mcp_backend_t *backend;

    ngx_mcp_each(q, &up->worker->backends) {
        backend = ngx_mcp_backend_of(q);

        if (backend->resolved
            && ngx_mcp_server_listing(up, &backend->name)
                   == NGX_MCP_LISTING_LEAVING)
        {
            return 1;
        }
    }

    return 0;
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
                              | own_conditions(up, server_of(backend)))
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

ngx_flag_t
ngx_mcp_server_is_slow(ngx_mcp_route_t *route, const ngx_str_t *name)
{
    ngx_mcp_health_t  *health;
    ngx_mcp_backend_t *backend;

    if (!route->placing && route->purpose != NGX_MCP_PURPOSE_HANDSHAKE) {
        return 0;
    }

    backend = ngx_mcp_backend_find(route->up, name);
    if (backend == NULL) {
        return 0;
    }

    health = backend->health;

    /* one that refuses costs no time, and is back the sooner for being tried */
    return (route->placing && health->failed && !health->refusing
            && ngx_mcp_since(health->failed) < SLOW_TIME)
           || (route->purpose == NGX_MCP_PURPOSE_HANDSHAKE
               && backend->running[route->purpose] >= NGX_MCP_MAX_AT_ONCE);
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
                           | own_conditions(up, server_of(backend))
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

/* An address that comes back to DNS is a new server's, for all that is known.
 */
static void
note_listed(ngx_mcp_upstream_t *up, ngx_mcp_peer_t *peer,
            ngx_mcp_undrain_pt undrain)
{
    ngx_mcp_server_t  *server;
    ngx_mcp_backend_t *backend = ngx_mcp_backend_get(up, &peer->name);

    if (backend == NULL) {
        return;
    }

    server = backend->lease->server;
    backend->listed = 1;

    if (peer->resolved) {
        backend->socklen =
            ngx_mcp_server_address(up, &peer->name, &backend->address);
        backend->resolved = backend->socklen ? ngx_current_msec | 1 : 0;
    }

    if (server->departed && ngx_atomic_cmp_set(&server->departed, 1, 0)) {
        ngx_mcp_debug_log(up->log, "address \"%V\" is back in DNS",
                          &peer->name);
        ngx_memzero(&server->health, sizeof(ngx_mcp_health_t));

        if (server->drain) {
            undrain(up, &peer->name);
        }
    }
}

static void
note_departed(ngx_mcp_upstream_t *up, ngx_mcp_backend_t *backend,
              ngx_mcp_undrain_pt undrain)
{
    backend->lease->server->departed = 1;
    backend->listed = ngx_mcp_backend_lingers(backend);

    if (backend->listed) {
        return;
    }

    ngx_mcp_debug_log(up->log, "server \"%V\" has left", &backend->name);
    backend->resolved = 0;

    if (backend->lease->server->drain) {
        undrain(up, &backend->name);
    }
}

void
ngx_mcp_servers_tick(ngx_mcp_upstream_t *up, ngx_mcp_undrain_pt undrain)
{
    ngx_uint_t         i;
    ngx_pool_t        *pool;
    ngx_queue_t       *q;
    ngx_array_t       *peers;
    ngx_mcp_backend_t *backend;

    if (up->worker->listed && ngx_mcp_since(up->worker->listed) < LIST_PERIOD) {
        return;
    }

    up->worker->listed = ngx_current_msec;

    pool = ngx_create_pool(1024, up->log);
    peers = pool ? ngx_mcp_servers_describe(up, pool) : NULL;

    if (peers) {
        ngx_mcp_each(q, &up->worker->backends) {
            (ngx_mcp_backend_of(q))->listed = 0;
        }

        for (i = 0; i < peers->nelts; i++) {
            note_listed(up, (ngx_mcp_peer_t *) peers->elts + i, undrain);
        }

        ngx_mcp_each(q, &up->worker->backends) {
            backend = ngx_mcp_backend_of(q);

            if (backend->resolved && !backend->listed) {
                note_departed(up, backend, undrain);
            }
        }

        ngx_mcp_backend_sweep(up);
    }

    if (pool) {
        ngx_destroy_pool(pool);
    }
}

ngx_flag_t
ngx_mcp_route_avoids(ngx_mcp_route_t *route, const ngx_str_t *name)
{
    ngx_uint_t i;

    for (i = 0; route->avoid && i < route->avoid->nelts; i++) {
        if (ngx_mcp_str_equal((ngx_str_t *) route->avoid->elts + i, name)) {
            return 1;
        }
    }

    return 0;
}

#define avoided(route, name)                                                   \
    (ngx_mcp_route_avoids(route, name) ? NGX_MCP_PEER_AVOIDED : 0)

void
ngx_mcp_route_avoid(ngx_mcp_route_t *route, const ngx_str_t *name)
{
    ngx_str_t copy, *slot;

    if (route->avoid == NULL) {
        route->avoid = ngx_array_create(route->pool, 2, sizeof(ngx_str_t));
    }

    if (route->avoid && ngx_mcp_str_copy(route->pool, &copy, name) == NGX_OK) {
        slot = ngx_array_push(route->avoid);

        if (slot) {
            *slot = copy;
        }
    }
}

ngx_flag_t
ngx_mcp_server_takes(ngx_mcp_route_t *route, ngx_mcp_work_e work,
                     ngx_mcp_peer_t *peer)
{
    ngx_uint_t conditions = peer->conditions | avoided(route, &peer->name);

    if (ngx_mcp_server_drain(route->up, &peer->name)) {
        conditions |= NGX_MCP_PEER_MARKED;
    }

    return ngx_mcp_server_check(work, conditions) == 0;
}

ngx_array_t *
ngx_mcp_servers_list(ngx_mcp_upstream_t *up, ngx_pool_t *pool,
                     ngx_mcp_route_t *route)
{
    ngx_uint_t      i;
    ngx_array_t    *names, *all = ngx_mcp_servers_describe(up, pool);
    ngx_mcp_peer_t *peers;

    names =
        all ? ngx_array_create(pool, all->nelts + 1, sizeof(ngx_str_t)) : NULL;
    if (names == NULL) {
        return NULL;
    }

    for (i = 0, peers = all->elts; i < all->nelts; i++) {
        if (route == NULL
            || ngx_mcp_server_takes(route, NGX_MCP_WORK_NEW, &peers[i])) {
            ((ngx_str_t *) names->elts)[names->nelts++] = peers[i].name;
        }
    }

    return names;
}

ngx_flag_t
ngx_mcp_route_has_choice(ngx_mcp_route_t *route)
{
    ngx_uint_t   i;
    ngx_array_t *names = ngx_mcp_servers_list(route->up, route->pool, route);

    for (i = 0; names && i < names->nelts; i++) {
        if (!ngx_mcp_str_equal((ngx_str_t *) names->elts + i, &route->server)) {
            return 1;
        }
    }

    return 0;
}

/* A copy of the zone's figures; all zeros for a server that it lacks. */
static ngx_mcp_server_t
figures(ngx_mcp_upstream_t *up, const ngx_str_t *name, ngx_uint_t *streams)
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

static ngx_uint_t
sessions_of(const ngx_mcp_server_t *server)
{
    return server->sessions + server->elsewhere + server->reserved;
}

ngx_mcp_drain_e
ngx_mcp_server_drain(ngx_mcp_upstream_t *up, const ngx_str_t *name)
{
    return figures(up, name, NULL).drain;
}

#if (HAS_RESOLVE)

/* After a start, a name that does not exist may yet appear. */
#define DNS_PATIENCE 30000

static ngx_flag_t
has_address(ngx_http_upstream_rr_peers_t *peers, ngx_http_upstream_host_t *host)
{
    ngx_http_upstream_rr_peer_t *peer = peers->peer;

    while (peer && peer->host != host) {
        peer = peer->next;
    }

    return peer != NULL;
}

/* After a start, a "server ... resolve" has no address until DNS answers. */
ngx_flag_t
ngx_mcp_servers_await_dns(ngx_mcp_upstream_t *up)
{
    ngx_flag_t awaits = 0;
    ngx_flag_t young = ngx_mcp_since(up->zone->created) < DNS_PATIENCE;
    ngx_http_upstream_rr_peer_t  *name;
    ngx_http_upstream_rr_peers_t *peers;

    for (peers = up->uscf->peer.data; peers; peers = peers->next) {
        ngx_http_upstream_rr_peers_rlock(peers);

        /* "valid" is 0 until DNS has given addresses or "no such name" */

        for (name = peers->resolve; name; name = name->next) {
            awaits |= (young || name->host->valid == 0)
                      && !has_address(peers, name->host);
        }

        ngx_http_upstream_rr_peers_unlock(peers);
    }

    return awaits;
}

#else

ngx_flag_t
ngx_mcp_servers_await_dns(ngx_mcp_upstream_t *up)
{
    return 0;
}

#endif

ngx_flag_t
ngx_mcp_server_listed_elsewhere(ngx_mcp_upstream_t *up, const ngx_str_t *name)
{
    return figures(up, name, NULL).listed || ngx_mcp_servers_await_dns(up);
}

ngx_flag_t
ngx_mcp_server_out_of_reach(ngx_mcp_upstream_t *up, const ngx_str_t *name)
{
    return ngx_mcp_server_is_remote(name) && figures(up, name, NULL).listed;
}

ngx_flag_t
ngx_mcp_server_full(ngx_mcp_upstream_t *up, const ngx_str_t *name)
{
    ngx_mcp_server_t server = figures(up, name, NULL);

    return sessions_of(&server) >= up->conf->sessions_per_server;
}

/* Gives up the route's last reservation, and makes one where caps apply. */
static ngx_mcp_outcome_e
reserve(ngx_mcp_route_t *route, const ngx_str_t *name)
{
    ngx_mcp_upstream_t *up = route->up;
    ngx_uint_t          conditions = avoided(route, name),
               limit = up->conf->sessions_per_server;
    ngx_flag_t        capped = route->placing && limit != NGX_MCP_UNLIMITED;
    ngx_mcp_server_t *server;
    ngx_mcp_outcome_e refusal;

    ngx_mcp_zone_lock(up->zone);

    server = ngx_mcp_server_find(up->zone, name);
    ngx_mcp_lease_free(up->zone, &route->reservation.server);

    conditions |= own_conditions(up, server);

    if (capped && (server ? sessions_of(server) : 0) >= limit) {
        conditions |= NGX_MCP_PEER_FULL;
    }

    refusal = ngx_mcp_server_check(NGX_MCP_WORK_NEW, conditions);

    if (!refusal && capped) {
        route->reservation.server =
            ngx_mcp_lease_server(up, NGX_MCP_LEASE_SERVER, name);
        refusal = route->reservation.server ? 0 : NGX_MCP_EDGE_FAILED;
    }

    ngx_mcp_zone_unlock(up->zone);

    return refusal;
}

ngx_mcp_outcome_e
ngx_mcp_route_accept(ngx_mcp_route_t *route, const ngx_str_t *name)
{
    ngx_mcp_outcome_e  refusal;
    ngx_mcp_backend_t *backend = (route->placing || route->reservation.server)
                                     ? NULL
                                     : ngx_mcp_backend_find(route->up, name);

    /* a backend keeps its server in the zone, so that needs no lock */

    if (backend) {
        refusal = ngx_mcp_server_check(
            NGX_MCP_WORK_NEW,
            avoided(route, name)
                | own_conditions(route->up, backend->lease->server));

    } else {
        refusal = reserve(route, name);
    }

    ngx_mcp_debug_log(route->pool->log, "considers server \"%V\": %V", name,
                      &ngx_mcp_outcomes[refusal].name);

    if (!refusal
        && ngx_mcp_str_copy(route->pool, &route->server, name) != NGX_OK) {
        return NGX_MCP_EDGE_FAILED;
    }

    return refusal;
}

/* Lower is better: servers that can answer, then primaries, then the load. */
static uint64_t
rank(ngx_mcp_route_t *route, ngx_mcp_peer_t *peer, ngx_flag_t by_streams)
{
    ngx_uint_t       load, is = peer->conditions;
    ngx_mcp_server_t server = figures(route->up, &peer->name, &load);

    ngx_flag_t refusing = (is & NGX_MCP_PEER_REFUSING)
                          && ngx_mcp_since(server.health.failed) < SLOW_TIME;

    uint64_t order = ((is & NGX_MCP_PEER_BUSY) || refusing ? 8 : 0)
                     | (ngx_mcp_server_is_slow(route, &peer->name) ? 4 : 0)
                     | (is & NGX_MCP_PEER_FAILING ? 2 : 0)
                     | (is & NGX_MCP_PEER_BACKUP ? 1 : 0);

    load = by_streams ? load + server.streams_elsewhere : sessions_of(&server);

    return order << 60 | (uint64_t) load * 1024 / peer->weight;
}

ngx_mcp_outcome_e
ngx_mcp_route_choose(ngx_mcp_route_t *route, ngx_flag_t by_streams)
{
    uint64_t          least = 0, r;
    ngx_uint_t        i;
    ngx_mcp_peer_t   *peers, *best;
    ngx_mcp_outcome_e refusal, worst = NGX_MCP_SERVERS_DOWN;
    ngx_array_t      *all = ngx_mcp_servers_describe(route->up, route->pool);

    while (all) {
        best = NULL;

        for (i = 0, peers = all->elts; i < all->nelts; i++) {
            if (ngx_mcp_server_takes(route, NGX_MCP_WORK_NEW, &peers[i])) {
                r = rank(route, &peers[i], by_streams);

                if (best == NULL || r < least) {
                    best = &peers[i];
                    least = r;
                }
            }
        }

        refusal = best ? ngx_mcp_route_accept(route, &best->name) : worst;

        if (best == NULL || !refusal) {
            return refusal;
        }

        best->conditions |= NGX_MCP_PEER_AVOIDED;
        worst = refusal == NGX_MCP_SERVERS_DOWN ? worst : refusal;
    }

    return NGX_MCP_EDGE_FAILED;
}
