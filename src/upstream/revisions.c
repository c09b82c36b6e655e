/*
 * A server is marked once another has served the very request that it refused.
 * Until then it is only doubted, which orders retries and nothing else.
 */

#include "upstream/revisions.h"

/* Servers that a request asks; beyond the first few, none that has refused. */
#define FEW_TRIES 3
#define MAX_TRIES 8

#define DATE_FORMAT "%04uD-%02uD-%02uD"
#define date_parts(revision)                                                   \
    ngx_mcp_revision_date(revision) / 10000,                                   \
        ngx_mcp_revision_date(revision) / 100 % 100,                           \
        ngx_mcp_revision_date(revision) % 100

typedef enum {
    RANK_SERVES = 0, /* or may, on a first try */
    RANK_UNKNOWN,
    RANK_DOUBTED,
    RANK_MARKED,
    RANK_REFUSER, /* of this request; asked again, it has the last word */
    RANK_COSTLY   /* the client is better off with that word */
} rank_e;

static ngx_mcp_verdict_t *
find_verdict(ngx_mcp_revisions_t *known, uint32_t revision)
{
    ngx_uint_t i;

    for (i = 0; i < NGX_MCP_VERDICTS; i++) {
        if (known->verdicts[i].revision == revision) {
            return &known->verdicts[i];
        }
    }

    return NULL;
}

static void
set_verdict(ngx_mcp_route_t *route, ngx_mcp_backend_t *backend,
            uint32_t refused)
{
    ngx_mcp_zone_t      *zone = route->up->zone;
    ngx_mcp_verdict_t   *verdict;
    ngx_mcp_revisions_t *known = &backend->health->revisions;

    ngx_mcp_debug_log(route->pool->log, "server \"%V\" %s " DATE_FORMAT,
                      &backend->name, refused ? "is marked for" : "serves",
                      date_parts(route->revision));

    ngx_mcp_zone_lock(zone);

    verdict = find_verdict(known, route->revision);
    if (verdict == NULL) {
        verdict = find_verdict(known, 0);
    }

    if (verdict == NULL) {
        verdict = &known->verdicts[ngx_random() % NGX_MCP_VERDICTS];
    }

    *verdict = (ngx_mcp_verdict_t){route->revision, refused};
    zone->refused = ngx_max(zone->refused, refused);

    ngx_mcp_zone_unlock(zone);
}

ngx_flag_t
ngx_mcp_revision_refused_by(ngx_mcp_route_t *route, const ngx_str_t *name)
{
    ngx_uint_t i;

    for (i = 0; route->refusers && i < route->refusers->nelts; i++) {
        if (ngx_mcp_str_equal((ngx_str_t *) route->refusers->elts + i, name)) {
            return 1;
        }
    }

    return 0;
}

ngx_uint_t
ngx_mcp_revision_rank(ngx_mcp_route_t *route, ngx_mcp_backend_t *backend,
                      ngx_uint_t conditions)
{
    ngx_mcp_health_t  *health;
    ngx_mcp_verdict_t *verdict, *doubt;

    if (backend == NULL) {
        return route->refusers ? RANK_UNKNOWN : RANK_SERVES;
    }

    if (ngx_mcp_revision_refused_by(route, &backend->name)) {
        return RANK_REFUSER;
    }

    health = backend->health;
    doubt = &health->revisions.doubt;
    verdict = find_verdict(&health->revisions, route->revision);

    if (verdict && !verdict->refused) {
        return RANK_SERVES;
    }

    if (route->refusers && (conditions & NGX_MCP_PEER_BUSY)) {
        return RANK_COSTLY;
    }

    if (verdict && ngx_mcp_refusal_holds(verdict->refused)) {
        return RANK_MARKED;
    }

    if (route->refusers == NULL) {
        return RANK_SERVES;
    }

    /* one that refuses connections costs no time, and may be back as new */

    if (health->failed && health->revisions.stalled) {
        return route->probing ? RANK_COSTLY : RANK_MARKED;
    }

    if (doubt->revision == route->revision
        && ngx_mcp_refusal_holds(doubt->refused)) {
        return RANK_DOUBTED;
    }

    return RANK_UNKNOWN;
}

static ngx_uint_t
best_rank(ngx_mcp_route_t *route)
{
    ngx_uint_t     rank, best = RANK_COSTLY;
    ngx_mcp_walk_t walk = {.up = route->up};

    while (ngx_mcp_walk_next(&walk)) {
        rank = ngx_mcp_revision_rank(route, walk.backend, walk.conditions);

        if (rank < best
            && !ngx_mcp_server_check(NGX_MCP_WORK_NEW, walk.conditions)
            && !ngx_mcp_route_avoids(route, &walk.peer->name))
        {
            best = rank;
        }
    }

    return best;
}

ngx_flag_t
ngx_mcp_revision_refused(ngx_mcp_route_t *route, ngx_flag_t sound)
{
    ngx_str_t            name, *slot;
    ngx_uint_t           best, tries;
    ngx_mcp_verdict_t   *verdict;
    ngx_mcp_revisions_t *known;
    ngx_mcp_backend_t   *backend;

    backend = ngx_mcp_backend_find(route->up, &route->server);

    if (backend == NULL || ngx_mcp_revision_refused_by(route, &route->server)) {
        return 0;
    }

    if (route->refusers == NULL) {
        route->unsound = 0;
        route->refusers =
            ngx_array_create(route->pool, MAX_TRIES, sizeof(ngx_str_t));
    }

    if (route->refusers == NULL
        || ngx_mcp_str_copy(route->pool, &name, &route->server) != NGX_OK)
    {
        return 0;
    }

    slot = ngx_array_push(route->refusers);
    if (slot == NULL) {
        return 0;
    }

    *slot = name;

    if (sound) {
        known = &backend->health->revisions;
        known->doubt = (ngx_mcp_verdict_t){route->revision, ngx_time()};

        verdict = find_verdict(known, route->revision);
        if (verdict && !verdict->refused) {
            verdict->revision = 0;
        }

    } else {
        route->unsound = 1;
    }

    tries = route->refusers->nelts;
    best = tries < MAX_TRIES ? best_rank(route) : RANK_COSTLY;

    ngx_mcp_debug_log(route->pool->log,
                      "server \"%V\" refuses " DATE_FORMAT
                      ", sound: %i, the next one's rank: %ui",
                      &name, date_parts(route->revision), sound, best);

    return best <= (tries < FEW_TRIES ? RANK_MARKED : RANK_UNKNOWN);
}

void
ngx_mcp_revision_served(ngx_mcp_route_t *route)
{
    ngx_uint_t         i;
    ngx_mcp_verdict_t *verdict, doubt;
    ngx_mcp_backend_t *other, *backend = route->backend;

    if (backend == NULL) {
        backend = ngx_mcp_backend_find(route->up, &route->server);
    }

    if (backend == NULL) {
        return;
    }

    verdict = find_verdict(&backend->health->revisions, route->revision);

    if (verdict == NULL || verdict->refused) {
        set_verdict(route, backend, 0);
    }

    if (route->refusers == NULL || route->unsound) {
        return;
    }

    for (i = 0; i < route->refusers->nelts; i++) {
        other = ngx_mcp_backend_find(route->up,
                                     (ngx_str_t *) route->refusers->elts + i);
        if (other == NULL || other == backend) {
            continue;
        }

        /* its doubt is gone if it may have been replaced meanwhile */

        doubt = other->health->revisions.doubt;

        if (doubt.revision == route->revision) {
            set_verdict(route, other, doubt.refused);
        }
    }
}
