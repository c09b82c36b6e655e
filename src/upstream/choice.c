/* Which server a route gets, among those that may take it. */

#include "upstream/servers.h"

/* For how long a server that has failed is the last choice for new work. */
#define SLOW_TIME 10000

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

static ngx_uint_t
sessions_of(const ngx_mcp_server_t *server)
{
    return server->sessions + server->elsewhere + server->reserved;
}

ngx_flag_t
ngx_mcp_server_full(ngx_mcp_upstream_t *up, const ngx_str_t *name)
{
    ngx_mcp_server_t server = ngx_mcp_server_figures(up, name, NULL);

    return sessions_of(&server) >= up->conf->sessions_per_server;
}

ngx_mcp_outcome_e
ngx_mcp_route_accept(ngx_mcp_route_t *route, const ngx_str_t *name)
{
    ngx_mcp_outcome_e   refusal;
    ngx_mcp_server_t   *server;
    ngx_mcp_upstream_t *up = route->up;
    ngx_mcp_backend_t  *backend = ngx_mcp_backend_find(up, name);
    ngx_uint_t          conditions = avoided(route, name);
    ngx_uint_t          limit = up->conf->sessions_per_server;
    ngx_flag_t          capped = route->placing && limit != NGX_MCP_UNLIMITED;

    /* a backend keeps its server in the zone, so reading that needs no lock */
    ngx_flag_t locks = backend == NULL || capped || route->reservation.server;

    if (locks) {
        ngx_mcp_zone_lock(up->zone);
        ngx_mcp_lease_free(up->zone, &route->reservation.server);
    }

    server =
        backend ? backend->lease->server : ngx_mcp_server_find(up->zone, name);

    if (server) {
        conditions |= ngx_mcp_own_conditions(up, server);
    }

    if (capped && (server ? sessions_of(server) : 0) >= limit) {
        conditions |= NGX_MCP_PEER_FULL;
    }

    refusal = ngx_mcp_server_check(NGX_MCP_WORK_NEW, conditions);

    if (!refusal && capped) {
        route->reservation.server =
            ngx_mcp_lease_server(up, NGX_MCP_LEASE_SERVER, name);
        refusal = route->reservation.server ? 0 : NGX_MCP_EDGE_FAILED;
    }

    if (locks) {
        ngx_mcp_zone_unlock(up->zone);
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
    ngx_mcp_server_t server =
        ngx_mcp_server_figures(route->up, &peer->name, &load);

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
