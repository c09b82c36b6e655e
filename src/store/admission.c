/* Finds room for a session: in the zone, with its client, on a server. */

#include "store/private.h"

/* A claimed session may turn out to be in use, or its room be taken. */
#define MAX_EVICTIONS 8

#define EVICTION_POLL 20
#define EVICTION_TIME 2000

static void check_client(ngx_mcp_admission_t *a);

static void
advance(ngx_mcp_admission_t *a, void (*step)(ngx_mcp_admission_t *a))
{
    a->step = step;
    a->since = ngx_current_msec;

    ngx_add_timer(&a->timer, 1);
}

static void
await_counts(ngx_mcp_admission_t *a)
{
    if (a->servers && !ngx_mcp_store_surveyed(a->query.up, a->since)
        && ngx_mcp_since(a->since) < EVICTION_TIME)
    {
        ngx_add_timer(&a->timer, EVICTION_POLL);

    } else {
        check_client(a);
    }
}

static void
on_evicting(ngx_mcp_query_t *q)
{
    ngx_mcp_admission_t *a = q->data;

    if (q->result != NGX_MCP_RESULT_CONFLICT) {
        advance(a, await_counts);

    } else if (ngx_mcp_since(a->since) > EVICTION_TIME) {
        a->evictions = MAX_EVICTIONS;
        advance(a, await_counts);

    } else {
        ngx_add_timer(&a->timer, EVICTION_POLL);
    }
}

static void
await_victim(ngx_mcp_admission_t *a)
{
    a->query.handler = on_evicting;
    ngx_mcp_store_evicting(&a->query);
}

static void
on_evict(ngx_mcp_query_t *q)
{
    ngx_mcp_admission_t *a = q->data;

    if (q->result == NGX_MCP_RESULT_OK) {
        advance(a, await_victim);

    } else if (q->result == NGX_MCP_RESULT_CONFLICT
               && ngx_mcp_since(a->since) < EVICTION_TIME)
    {
        ngx_add_timer(&a->timer, 1);

    } else {
        /* another request's eviction may have made room meanwhile */
        a->evictions = MAX_EVICTIONS;
        check_client(a);
    }
}

static void
seek_victim(ngx_mcp_admission_t *a)
{
    a->query.handler = on_evict;
    ngx_mcp_store_evict(&a->query, a->servers ? NULL : &a->client, a->servers);
}

static void
on_timer(ngx_event_t *ev)
{
    ngx_mcp_admission_t *a = ev->data;
    ngx_connection_t    *c = a->connection;

    a->step(a);

    if (c) {
        ngx_http_run_posted_requests(c);
    }
}

static void
make_room(ngx_mcp_admission_t *a, ngx_mcp_outcome_e refusal,
          ngx_array_t *servers)
{
    if (!a->query.up->conf->evict || a->evictions++ >= MAX_EVICTIONS) {
        a->handler(a, refusal);
        return;
    }

    a->servers = servers;
    a->step = seek_victim;
    a->since = ngx_current_msec;
    a->query.cursor = 0;

    seek_victim(a);
}

static void
check_servers(ngx_mcp_admission_t *a)
{
    ngx_array_t        *servers;
    ngx_mcp_upstream_t *up = a->query.up;

    /* without eviction, the choice of a server is check enough */

    if (up->conf->sessions_per_server == NGX_MCP_UNLIMITED || !up->conf->evict
        || ngx_mcp_route_has_taker(a->route, NULL, 1))
    {
        a->handler(a, 0);
        return;
    }

    servers = ngx_mcp_servers_list(up, a->route->pool, a->route);

    if (servers == NULL || servers->nelts == 0) {
        a->handler(a, servers ? NGX_MCP_SERVERS_DOWN : NGX_MCP_EDGE_FAILED);
        return;
    }

    make_room(a, NGX_MCP_SERVERS_FULL, servers);
}

static void
on_reserve(ngx_mcp_query_t *q)
{
    ngx_mcp_admission_t *a = q->data;

    if (q->result == NGX_MCP_RESULT_OK) {
        check_servers(a);

    } else if (q->result == NGX_MCP_RESULT_FULL) {
        make_room(a, NGX_MCP_CLIENT_LIMIT, NULL);

    } else {
        a->handler(a, NGX_MCP_ZONE_FULL);
    }
}

static void
check_client(ngx_mcp_admission_t *a)
{
    if (a->query.up->conf->sessions_per_client == NGX_MCP_UNLIMITED
        || ngx_mcp_hash_empty(&a->client) || a->route->reservation.client)
    {
        check_servers(a);
        return;
    }

    a->query.handler = on_reserve;

    ngx_mcp_store_reserve(&a->query, &a->client, &a->route->reservation.client);
}

void
ngx_mcp_admit(ngx_mcp_admission_t *a, const ngx_mcp_record_header_t *moving)
{
    ngx_int_t           rc = NGX_OK;
    ngx_mcp_upstream_t *up = a->route->up;

    /* a live session counts for its client already */

    if (moving && moving->state == NGX_MCP_RECORD_DORMANT) {
        a->client = moving->client;
    }

    a->query.up = up;
    a->query.pool = a->route->pool;
    a->query.connection = a->connection;
    a->query.data = a;

    ngx_mcp_event_init(&a->timer, on_timer, a, up->log);

    if (up->conf->redis == NULL && a->opens) {
        ngx_mcp_zone_lock(up->zone);
        rc = ngx_mcp_zone_evict(up, 0, &a->client);
        ngx_mcp_zone_unlock(up->zone);
    }

    if (rc == NGX_OK) {
        check_client(a);

    } else {
        a->handler(a, NGX_MCP_ZONE_FULL);
    }
}

void
ngx_mcp_admission_cancel(void *admission)
{
    ngx_mcp_admission_t *a = admission;

    ngx_mcp_store_cancel(&a->query);
    ngx_mcp_event_cancel(&a->timer);
}

void
ngx_mcp_reservation_free(ngx_mcp_upstream_t    *up,
                         ngx_mcp_reservation_t *reservation)
{
    ngx_mcp_store_leave(up, &reservation->client);
    ngx_mcp_lease_release(up, &reservation->server);
}
