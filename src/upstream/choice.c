/* Which server a route gets, among those that may take it. */

#include "upstream/revisions.h"

/* For how long a server that has failed is the last choice for new work. */
#define SLOW_TIME 10000

static ngx_flag_t
is_slow(ngx_mcp_route_t *route, ngx_mcp_backend_t *backend)
{
    ngx_mcp_health_t *health;

    if (backend == NULL) {
        return 0;
    }

    if (ngx_mcp_revision_matters(route)
        && ngx_mcp_revision_rank(route, backend, 0)) {
        return 1;
    }

    health = backend->health;

    /* one that refuses costs no time, and is back the sooner for being tried */
    return (route->placing && health->failed && !health->refusing
            && ngx_mcp_since(health->failed) < SLOW_TIME)
           || (route->purpose == NGX_MCP_PURPOSE_HANDSHAKE
               && backend->running[route->purpose] >= NGX_MCP_MAX_AT_ONCE);
}

ngx_flag_t
ngx_mcp_server_is_slow(ngx_mcp_route_t *route, const ngx_str_t *name)
{
    return (route->placing || route->purpose == NGX_MCP_PURPOSE_HANDSHAKE
            || ngx_mcp_revision_matters(route))
           && is_slow(route, ngx_mcp_backend_find(route->up, name));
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

    if (ngx_mcp_route_tries(route) == NGX_MCP_MAX_TRIES) {
        return;
    }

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

static ngx_uint_t
sessions_of(const ngx_mcp_server_t *server)
{
    return server ? server->sessions + server->elsewhere + server->reserved : 0;
}

/* A backend keeps its server in the zone. Without one, the zone is locked. */
#define server_of(up, backend, name)                                           \
    ((backend) ? (backend)->lease->server                                      \
               : ngx_mcp_server_find((up)->zone, name))

/* Why a server cannot have a route's new work, or 0. "server" may be NULL. */
static ngx_mcp_outcome_e
check_server(ngx_mcp_route_t *route, ngx_mcp_server_t *server,
             ngx_uint_t conditions, ngx_flag_t capped)
{
    if (server) {
        conditions |= ngx_mcp_own_conditions(route->up, server);
    }

    if (capped && sessions_of(server) >= route->up->conf->sessions_per_server) {
        conditions |= NGX_MCP_PEER_FULL;
    }

    return ngx_mcp_server_check(NGX_MCP_WORK_NEW, conditions);
}

#define is_capped(route)                                                       \
    ((route)->placing                                                          \
     && (route)->up->conf->sessions_per_server != NGX_MCP_UNLIMITED)

ngx_flag_t
ngx_mcp_route_has_taker(ngx_mcp_route_t *route, const ngx_str_t *except,
                        ngx_flag_t capped)
{
    ngx_flag_t          found = 0;
    ngx_str_t          *name;
    ngx_mcp_upstream_t *up = route->up;
    ngx_mcp_walk_t      walk = {.up = up};

    ngx_mcp_zone_lock(up->zone);

    while (ngx_mcp_route_tries(route) < NGX_MCP_MAX_TRIES
           && ngx_mcp_walk_next(&walk))
    {
        name = &walk.peer->name;

        if (!check_server(route, server_of(up, walk.backend, name),
                          walk.conditions, capped)
            && !ngx_mcp_route_avoids(route, name)
            && !(except && ngx_mcp_str_equal(name, except)))
        {
            ngx_mcp_walk_stop(&walk);
            found = 1;
            break;
        }
    }

    ngx_mcp_zone_unlock(up->zone);

    return found;
}

/* Every stock balancer passes over the servers that round robin's map has. */
void
ngx_mcp_route_rule_out(ngx_mcp_route_t                  *route,
                       ngx_http_upstream_rr_peer_data_t *rrp)
{
    const ngx_uint_t bits = 8 * sizeof(uintptr_t);
    ngx_mcp_walk_t   walk = {.up = route->up};

    while (ngx_mcp_walk_next(&walk)) {

#if (NGX_MCP_RESOLVE)
        /* the map was sized for other lists, and the balancer gives up */
        if (walk.peers->config && *walk.peers->config != rrp->config) {
            continue;
        }
#endif

        if (walk.peers == rrp->peers && walk.backend
            && (is_slow(route, walk.backend)
                || check_server(route, walk.backend->lease->server, 0,
                                is_capped(route))))
        {
            rrp->tried[walk.index / bits] |= (uintptr_t) 1 << walk.index % bits;
        }
    }
}

/* The caller holds the zone's lock, if the route is capped. */
static ngx_mcp_outcome_e
take_server(ngx_mcp_route_t *route, const ngx_str_t *name)
{
    if (is_capped(route)) {
        route->reservation.server =
            ngx_mcp_lease_server(route->up, NGX_MCP_LEASE_SERVER, name);

        if (route->reservation.server == NULL) {
            return NGX_MCP_EDGE_FAILED;
        }
    }

    return ngx_mcp_str_copy(route->pool, &route->server, name) == NGX_OK
               ? 0
               : NGX_MCP_EDGE_FAILED;
}

ngx_mcp_outcome_e
ngx_mcp_route_accept(ngx_mcp_route_t *route, const ngx_str_t *name)
{
    ngx_mcp_outcome_e   refusal;
    ngx_mcp_upstream_t *up = route->up;
    ngx_mcp_backend_t  *backend = ngx_mcp_backend_find(up, name);
    ngx_flag_t          capped = is_capped(route);
    ngx_flag_t locks = backend == NULL || capped || route->reservation.server;

    if (locks) {
        ngx_mcp_zone_lock(up->zone);
        ngx_mcp_lease_free(up->zone, &route->reservation.server);
    }

    refusal = check_server(route, server_of(up, backend, name),
                           avoided(route, name), capped);

    if (!refusal) {
        refusal = take_server(route, name);
    }

    if (locks) {
        ngx_mcp_zone_unlock(up->zone);
    }

    ngx_mcp_debug_log(route->pool->log, "considers server \"%V\": %V", name,
                      &ngx_mcp_outcomes[refusal].name);

    return refusal;
}

/* Lower is better: servers that can answer, then primaries, then the load. */
static uint64_t
rank(ngx_mcp_route_t *route, ngx_mcp_walk_t *walk, ngx_mcp_server_t *server,
     ngx_flag_t by_streams)
{
    uint64_t   load = sessions_of(server), order = 0;
    ngx_uint_t is = walk->conditions;
    ngx_flag_t refusing = server && (is & NGX_MCP_PEER_REFUSING);

    if (by_streams && server) {
        load = ngx_mcp_lease_load(server).streams + server->streams_elsewhere;
    }

    if ((is & NGX_MCP_PEER_BUSY)
        || (refusing && ngx_mcp_since(server->health.failed) < SLOW_TIME))
    {
        order |= 32;
    }

    if (is & NGX_MCP_PEER_UNSHARED) {
        order |= 16;
    }

    order |= (is_slow(route, walk->backend) ? 8 : 0)
             | (is & NGX_MCP_PEER_FAILING ? 4 : 0)
             | (is & NGX_MCP_PEER_BACKUP ? 1 : 0);

    if (ngx_mcp_revision_matters(route)) {
        order |= ngx_mcp_revision_rank(route, walk->backend, is) << 5;
    }

    if (ngx_mcp_route_tries(route) < NGX_MCP_BALANCED_TRIES) {
        return order << 56 | load * 1024 / ngx_max(walk->peer->weight, 1);
    }

    /* few tries are left: those that refuse come last, and each in its turn */

    if (refusing) {
        return UINT64_MAX - ngx_max(ngx_mcp_since(server->health.failed), 0);
    }

    if (!by_streams) {
        /* dead servers look idle, and stand next to each other in the list */
        load = (uint32_t) ngx_random();
        order |= server && server->health.heard ? 0 : 2;
    }

    return order << 56 | load;
}

ngx_mcp_outcome_e
ngx_mcp_route_choose(ngx_mcp_route_t *route, ngx_flag_t by_streams)
{
    u_char              text[NGX_MCP_MAX_SERVER_NAME];
    uint64_t            least = 0, r;
    ngx_str_t          *name, best = {0, text};
    ngx_mcp_server_t   *server;
    ngx_mcp_outcome_e   refusal, result = NGX_MCP_SERVERS_DOWN;
    ngx_mcp_upstream_t *up = route->up;
    ngx_mcp_walk_t      walk = {.up = up};

    /* held until the reservation is made, so that no worker takes the room */

    ngx_mcp_zone_lock(up->zone);
    ngx_mcp_lease_free(up->zone, &route->reservation.server);

    while (ngx_mcp_route_tries(route) < NGX_MCP_MAX_TRIES
           && ngx_mcp_walk_next(&walk))
    {
        name = &walk.peer->name;
        server = server_of(up, walk.backend, name);
        refusal =
            check_server(route, server, walk.conditions, is_capped(route));

        if (refusal) {
            if (refusal != result && refusal == NGX_MCP_SERVERS_FULL
                && !ngx_mcp_route_avoids(route, name))
            {
                result = refusal;
            }

            continue;
        }

        r = rank(route, &walk, server, by_streams);

        if ((best.len == 0 || r < least) && name->len <= sizeof(text)
            && !ngx_mcp_route_avoids(route, name))
        {
            least = r;
            best.len = ngx_cpymem(text, name->data, name->len) - text;
        }
    }

    if (best.len) {
        result = take_server(route, &best);
    }

    ngx_mcp_zone_unlock(up->zone);

    ngx_mcp_debug_log(route->pool->log, "chooses server \"%V\" after %ui: %V",
                      &best, ngx_mcp_route_tries(route),
                      &ngx_mcp_outcomes[result].name);

    return result;
}
