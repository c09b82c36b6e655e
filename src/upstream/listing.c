#include "shm/worker.h"
#include "upstream/host.h"
#include "upstream/servers.h"

#define LIST_PERIOD 1000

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

#if (NGX_MCP_RESOLVE)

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
    return ngx_mcp_server_figures(up, name, NULL).listed
           || ngx_mcp_servers_await_dns(up);
}

ngx_flag_t
ngx_mcp_server_out_of_reach(ngx_mcp_upstream_t *up, const ngx_str_t *name)
{
    return ngx_mcp_server_is_remote(name)
           && ngx_mcp_server_figures(up, name, NULL).listed;
}
