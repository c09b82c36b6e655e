#include "upstream/servers.h"

/* The grace period that Kubernetes gives a pod by default. */
#define LEAVE_TIME 30000

ngx_mcp_backend_t *
ngx_mcp_backend_find(ngx_mcp_upstream_t *up, const ngx_str_t *name)
{
    /* addresses are short, so comparing them costs less than a hash */
    return (ngx_mcp_backend_t *) ngx_str_rbtree_lookup(&up->worker->names,
                                                       (ngx_str_t *) name, 0);
}

ngx_mcp_backend_t *
ngx_mcp_backend_get(ngx_mcp_upstream_t *up, const ngx_str_t *name)
{
    ngx_mcp_backend_t *backend = ngx_mcp_backend_find(up, name);

    if (backend) {
        return backend;
    }

    backend = ngx_calloc(sizeof(ngx_mcp_backend_t) + name->len, up->log);
    if (backend == NULL) {
        return NULL;
    }

    ngx_mcp_zone_lock(up->zone);
    backend->lease = ngx_mcp_lease_server(up, NGX_MCP_LEASE_CALLS, name);
    ngx_mcp_zone_unlock(up->zone);

    if (backend->lease == NULL) {
        ngx_free(backend);
        return NULL;
    }

    backend->health = &backend->lease->server->health;
    backend->name.data = (u_char *) (backend + 1);
    backend->name.len = name->len;
    ngx_memcpy(backend->name.data, name->data, name->len);
    ngx_rbtree_init(&backend->line.turns, &up->worker->nameless,
                    ngx_rbtree_insert_timer_value);
    ngx_queue_init(&backend->errands);
    ngx_queue_insert_tail(&up->worker->backends, &backend->queue);
    ngx_rbtree_insert(&up->worker->names, &backend->node);

    return backend;
}

/* nginx counts each peer that DNS brings or takes, under the lock of its list.
 */
static ngx_uint_t
lists_version(ngx_mcp_upstream_t *up)
{
#if (NGX_MCP_RESOLVE)
    ngx_http_upstream_rr_peers_t *peers = up->uscf->peer.data;

    if (peers->config) {
        return *peers->config + 1;
    }
#endif

    return 1;
}

static void
search_lists(ngx_mcp_upstream_t *up, const ngx_str_t *name,
             ngx_mcp_place_t *place)
{
    ngx_flag_t                    usable = 0;
    ngx_http_upstream_rr_peer_t  *peer;
    ngx_http_upstream_rr_peers_t *peers;

    /* read first, so that a change during the search outdates its result */
    place->version = lists_version(up);
    place->peer = NULL;

    for (peers = up->uscf->peer.data; peers && !usable; peers = peers->next) {
        ngx_http_upstream_rr_peers_rlock(peers);

        for (peer = peers->peer; peer && !usable; peer = peer->next) {
            if (ngx_mcp_str_equal(&peer->name, name)) {
                place->peers = peers;
                place->peer = peer;
                usable = !ngx_mcp_peer_is_down(peer);
            }
        }

        ngx_http_upstream_rr_peers_unlock(peers);
    }
}

ngx_mcp_backend_t *
ngx_mcp_backend_at(ngx_mcp_walk_t *walk)
{
    ngx_queue_t *all = &walk->up->worker->backends;
    ngx_queue_t *q = walk->backend ? walk->backend->queue.next : all->next;
    ngx_mcp_backend_t *backend = q == all ? NULL : ngx_mcp_backend_of(q);
    ngx_uint_t         version = lists_version(walk->up);

    /* backends are made in the order of the lists, so the next one is likely */

    if (backend == NULL
        || !ngx_mcp_str_equal(&backend->name, &walk->peer->name)) {
        backend = ngx_mcp_backend_find(walk->up, &walk->peer->name);
    }

    /* or each backend would search the lists, whenever DNS changes them */

    if (backend && backend->place.version != version
        && !ngx_mcp_peer_is_down(walk->peer))
    {
        backend->place = (ngx_mcp_place_t){walk->peers, walk->peer, version};
    }

    return backend;
}

ngx_http_upstream_rr_peer_t *
ngx_mcp_peer_lock(ngx_mcp_upstream_t *up, const ngx_str_t *name,
                  ngx_mcp_backend_t *backend, ngx_flag_t write,
                  ngx_http_upstream_rr_peers_t **peers)
{
    ngx_mcp_place_t  unknown = {0};
    ngx_mcp_place_t *place = backend ? &backend->place : &unknown;

    for (;;) {
        if (place->version != lists_version(up)) {
            search_lists(up, name, place);
        }

        if (place->peer == NULL) {
            return NULL;
        }

        if (write) {
            ngx_http_upstream_rr_peers_wlock(place->peers);
        } else {
            ngx_http_upstream_rr_peers_rlock(place->peers);
        }

        /* until the lock was taken, another worker could free the peer */
        if (place->version == lists_version(up)) {
            break;
        }

        ngx_http_upstream_rr_peers_unlock(place->peers);
    }

    if (backend && backend->socklen == 0) {
        backend->socklen =
            ngx_min(place->peer->socklen, sizeof(ngx_sockaddr_t));
        ngx_memcpy(&backend->address, place->peer->sockaddr, backend->socklen);
    }

    *peers = place->peers;

    return place->peer;
}

ngx_mcp_server_t
ngx_mcp_server_figures(ngx_mcp_upstream_t *up, const ngx_str_t *name,
                       ngx_uint_t *streams)
{
    ngx_mcp_server_t  *server, copy = {.refs = 0};
    ngx_mcp_backend_t *backend = ngx_mcp_backend_find(up, name);

    ngx_mcp_zone_lock(up->zone);

    server =
        backend ? backend->lease->server : ngx_mcp_server_find(up->zone, name);

    if (server) {
        copy = *server;
    }

    if (streams) {
        *streams = server ? ngx_mcp_lease_load(server).streams : 0;
    }

    ngx_mcp_zone_unlock(up->zone);

    return copy;
}

ngx_flag_t
ngx_mcp_backend_lingers(ngx_mcp_backend_t *backend)
{
    return backend && backend->resolved
           && ngx_mcp_since(backend->resolved) < LEAVE_TIME
           && !backend->health->failed && !backend->health->unhealthy;
}

void
ngx_mcp_backend_sweep(ngx_mcp_upstream_t *up, ngx_flag_t listed_too)
{
    ngx_queue_t       *q, *next;
    ngx_mcp_backend_t *backend;

    ngx_mcp_each_safe(q, next, &up->worker->backends) {
        backend = ngx_mcp_backend_of(q);

        if ((listed_too || !backend->listed) && backend->refs == 0) {
            ngx_queue_remove(q);
            ngx_rbtree_delete(&up->worker->names, &backend->node);
            ngx_mcp_lease_release(up, &backend->lease);
            ngx_free(backend);
        }
    }
}

void
ngx_mcp_backend_count(ngx_mcp_backend_t *backend, ngx_mcp_purpose_e purpose,
                      ngx_int_t step)
{
    backend->refs += step;
    backend->running[purpose] += step;
    backend->lease->calls = backend->running[NGX_MCP_PURPOSE_CALL]
                            + backend->running[NGX_MCP_PURPOSE_HANDSHAKE];
}

/* Workers share this cache line, so it is written only when it changes. */
void
ngx_mcp_backend_answered(ngx_mcp_backend_t *backend, ngx_mcp_purpose_e purpose)
{
    ngx_mcp_health_t *health = backend->health;

    if (purpose != NGX_MCP_PURPOSE_PROBE && health->heard != ngx_current_msec) {
        health->heard = ngx_current_msec;
    }

    if (health->answered != ngx_time()) {
        health->answered = ngx_time();
    }

    if (health->failed) {
        ngx_mcp_debug_log(ngx_cycle->log, "server \"%V\" answers again",
                          &backend->name);
        health->failed = 0;
        health->refusing = 0;
    }
}

void
ngx_mcp_backend_failed(ngx_mcp_backend_t *backend, ngx_flag_t refusing)
{
    ngx_mcp_debug_log(ngx_cycle->log, "server \"%V\" has failed, refusing: %i",
                      &backend->name, refusing);

    backend->health->failed = ngx_current_msec | 1;
    backend->health->refusing = refusing;

    /* what comes back at its address may be another program */
    ngx_mcp_forget_revisions(backend->health);
    backend->health->revisions.stalled = !refusing;
}
