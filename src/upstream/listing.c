/* Which servers the upstream lists, while DNS brings and takes them. */

#include "upstream/host.h"
#include "upstream/servers.h"

#define LIST_PERIOD 1000

/* After a start, a name that does not exist may yet appear. */
#define DNS_PATIENCE 30000

ngx_mcp_listing_e
ngx_mcp_server_listing(ngx_mcp_upstream_t *up, const ngx_str_t *name)
{
    ngx_flag_t                    down;
    ngx_http_upstream_rr_peer_t  *peer;
    ngx_http_upstream_rr_peers_t *peers;
    ngx_mcp_backend_t            *backend = ngx_mcp_backend_find(up, name);

    peer = ngx_mcp_peer_lock(up, name, backend, 0, &peers);
    if (peer == NULL) {
        return ngx_mcp_backend_lingers(backend) ? NGX_MCP_LISTING_LEAVING
                                                : NGX_MCP_LISTING_MISSING;
    }

    down = ngx_mcp_peer_is_down(peer) != 0;
    ngx_http_upstream_rr_peers_unlock(peers);

    return down ? NGX_MCP_LISTING_DOWN : NGX_MCP_LISTING_UP;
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

/* From these, an old worker learns which servers a reload has kept. */
static void
note_cycle(ngx_mcp_upstream_t *up, ngx_msec_t *newest)
{
    ngx_msec_t cycle = up->worker->holder->cycle;

    if (*newest == 0 || (ngx_msec_int_t) (cycle - *newest) > 0) {
        *newest = cycle;
    }
}

ngx_flag_t
ngx_mcp_server_is_early(ngx_mcp_upstream_t *up, const ngx_str_t *name)
{
#if (NGX_MCP_RESOLVE)
    ngx_flag_t                    resolved;
    ngx_mcp_backend_t            *backend;
    ngx_http_upstream_rr_peer_t  *peer;
    ngx_http_upstream_rr_peers_t *peers;

    if (up->conf->redis == NULL) {
        return 0;
    }

    backend = ngx_mcp_backend_find(up, name);

    if (backend && backend->lease->server->survey.shared) {
        return 0;
    }

    peer = ngx_mcp_peer_lock(up, name, backend, 0, &peers);
    if (peer == NULL) {
        return 0;
    }

    resolved = peer->host != NULL;
    ngx_http_upstream_rr_peers_unlock(peers);

    if (resolved && ngx_mcp_server_available(up, NGX_MCP_WORK_SHARED, NULL)) {
        ngx_mcp_debug_log(up->log, "address \"%V\" is not on every edge yet",
                          name);
        return 1;
    }
#endif

    return 0;
}

/* An address that comes back to DNS may well be a new server's. */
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
    backend->line.up = !(peer->conditions & NGX_MCP_PEER_DOWN);

    if (backend->line.up) {
        note_cycle(up, &server->cycle);
    }

    if (peer->resolved) {
        backend->resolved =
            ngx_mcp_server_listing(up, &peer->name) == NGX_MCP_LISTING_UP
                ? ngx_current_msec | 1
                : 0;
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

    up->worker->listed = ngx_mcp_tick_before(ngx_current_msec);

    pool = ngx_create_pool(1024, up->log);
    if (pool == NULL) {
        return;
    }

    peers = ngx_mcp_servers_describe(up, pool);
    if (peers == NULL) {
        ngx_destroy_pool(pool);
        return;
    }

    ngx_mcp_each(q, &up->worker->backends) {
        backend = ngx_mcp_backend_of(q);
        backend->listed = 0;
        backend->line.up = 0;
    }

    for (i = 0; i < peers->nelts; i++) {
        note_listed(up, (ngx_mcp_peer_t *) peers->elts + i, undrain);
    }

    note_cycle(up, &up->zone->cycle);
    ngx_destroy_pool(pool);

    ngx_mcp_each(q, &up->worker->backends) {
        backend = ngx_mcp_backend_of(q);

        if (backend->listed || !backend->resolved) {
            continue;
        }

        backend->lease->server->departed = 1;
        backend->listed = ngx_mcp_backend_lingers(backend);

        if (!backend->listed) {
            ngx_mcp_debug_log(up->log, "server \"%V\" has left",
                              &backend->name);
            backend->resolved = 0;

            if (backend->lease->server->drain) {
                undrain(up, &backend->name);
            }
        }
    }

    ngx_mcp_backend_sweep(up, 0);
}

/* After a start, a "server ... resolve" has no address until DNS answers. */
ngx_flag_t
ngx_mcp_servers_await_dns(ngx_mcp_upstream_t *up)
{
    ngx_flag_t awaits = 0;

#if (NGX_MCP_RESOLVE)
    ngx_flag_t young = ngx_mcp_since(up->zone->created) < DNS_PATIENCE;
    ngx_http_upstream_rr_peer_t  *name, *peer;
    ngx_http_upstream_rr_peers_t *peers;

    for (peers = up->uscf->peer.data; peers; peers = peers->next) {
        ngx_http_upstream_rr_peers_rlock(peers);

        for (name = peers->resolve; name; name = name->next) {

            /* "valid" is 0 until DNS has given addresses or "no such name" */
            if (!young && name->host->valid) {
                continue;
            }

            peer = peers->peer;

            while (peer && peer->host != name->host) {
                peer = peer->next;
            }

            if (peer == NULL) {
                awaits = 1;
            }
        }

        ngx_http_upstream_rr_peers_unlock(peers);
    }
#endif

    return awaits;
}

ngx_flag_t
ngx_mcp_server_listed_elsewhere(ngx_mcp_upstream_t *up, const ngx_str_t *name)
{
    return ngx_mcp_server_figures(up, name, NULL).listed
           || ngx_mcp_servers_await_dns(up);
}

ngx_flag_t
ngx_mcp_server_out_of_reach(ngx_mcp_upstream_t *up, const ngx_str_t *name)
{
    return ngx_mcp_server_is_remote(name)
           && ngx_mcp_server_figures(up, name, NULL).listed;
}
