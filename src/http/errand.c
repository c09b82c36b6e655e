/*
 * An errand is a DELETE, a cancellation or a probe, at a server that has
 * max_conns. It takes only connections that the clients can spare. If they
 * spare none for a while, it claims the next: nginx counts the claim as a
 * connection, so that no worker gives that one to a client.
 */

#include "http/detached.h"
#include "store/store.h"

/* Nothing tells of a connection that another worker frees. */
#define POLL 25

/* For how long errands give way before they claim. */
#define YIELD_TIME 500

/* After a claimed connection, the clients of every worker have their turn. */
#define CLAIM_PAUSE (2 * POLL)

/* A server has one claim at a time. That of a dead worker ends after this. */
#define CLAIM_TIME (NGX_MCP_ERRAND_WAIT + 1000)

typedef struct {
    ngx_queue_t               queue;    /* in backend->errands, until it goes */
    ngx_event_t               event;    /* runs only while it is first there */
    ngx_mcp_oneshot_t        *shot;     /* the request */
    const ngx_mcp_snapshot_t *snapshot; /* what that is made from */
    ngx_mcp_detached_args_t   message;  /* and what it says */
    ngx_msec_t                since;    /* when it began to wait */
    ngx_msec_t                timeout;  /* what the request had then */
    ngx_msec_t                claimed;  /* its health->claimed, or 0 */
    ngx_mcp_place_t           claim;    /* the peer that counts it, if any */
} errand_t;

/* The caller holds the lock of the peers. */
static ngx_flag_t
may_take(errand_t *errand, ngx_http_upstream_rr_peers_t *peers,
         ngx_http_upstream_rr_peer_t *peer)
{
    ngx_mcp_route_t   *route = &errand->shot->route;
    ngx_mcp_backend_t *backend = errand->shot->backend;
    ngx_uint_t         own = backend->running[route->purpose];
    ngx_uint_t spare = peer->max_conns - ngx_min(peer->conns, peer->max_conns);

    if (errand->claim.peer) {
        return peer != errand->claim.peer || peer->conns <= peer->max_conns;
    }

    /* about half of what is free, and never the last of several */

    if (peer->max_conns == 0
        || (ngx_mcp_waiting_any(route->up)
                ? own == 0 && spare > 1
                : own + 1 < spare || peer->conns == 0))
    {
        backend->yielding = 0;
        return 1;
    }

    if (backend->yielding == 0) {
        backend->yielding = ngx_current_msec | 1;
    }

    /* a time that is past makes the difference huge */

    if (own || ngx_mcp_since(backend->yielding) < YIELD_TIME
        || backend->health->claimed - ngx_current_msec < 2 * CLAIM_TIME)
    {
        return 0;
    }

    ngx_mcp_debug_log(route->up->log, "claims the next connection to \"%V\"",
                      &backend->name);

    errand->claimed = (ngx_current_msec + CLAIM_TIME) | 1;
    errand->claim = (ngx_mcp_place_t){.peers = peers, .peer = peer};
    backend->health->claimed = errand->claimed;

#if (NGX_MCP_RESOLVE)
    ngx_http_upstream_rr_peer_ref(peers, peer);
#endif

    return ++peer->conns <= peer->max_conns;
}

static void
drop_claim(ngx_mcp_place_t *claim)
{
    ngx_http_upstream_rr_peers_wlock(claim->peers);

    claim->peer->conns--;

#if (NGX_MCP_RESOLVE)
    (void) ngx_http_upstream_rr_peer_unref(claim->peers, claim->peer);
#endif

    ngx_http_upstream_rr_peers_unlock(claim->peers);
}

static void
wake_first(ngx_mcp_backend_t *backend)
{
    errand_t *first;

    backend->on_room = NULL;

    if (!ngx_queue_empty(&backend->errands)) {
        first =
            ngx_queue_data(ngx_queue_head(&backend->errands), errand_t, queue);
        backend->on_room = &first->event;
        ngx_post_event(backend->on_room, &ngx_posted_events);
    }
}

static void
on_errand_turn(ngx_event_t *ev)
{
    errand_t                     *errand = ev->data;
    ngx_mcp_oneshot_t            *shot = errand->shot;
    ngx_mcp_backend_t            *backend = shot->backend;
    ngx_msec_t                    waited = ngx_current_msec - errand->since;
    ngx_flag_t                    goes = 1;
    ngx_http_upstream_rr_peer_t  *peer;
    ngx_http_upstream_rr_peers_t *peers;

    peer =
        ngx_mcp_peer_lock(shot->route.up, &backend->name, backend, 1, &peers);

    if (peer) {
        goes = may_take(errand, peers, peer);
        ngx_http_upstream_rr_peers_unlock(peers);
    }

    if (!goes && waited < NGX_MCP_ERRAND_WAIT && !ngx_exiting) {
        ngx_mcp_set_timer(ev, POLL);
        return;
    }

    ngx_mcp_event_cancel(ev);
    ngx_queue_remove(&errand->queue);
    wake_first(backend);

    if (errand->claim.peer) {
        drop_claim(&errand->claim);
    }

    if (!goes) {
        ngx_mcp_debug_log(ev->log, "gets no connection to \"%V\"",
                          &backend->name);
        shot->route.failure = NGX_MCP_SERVER_BUSY;
        shot->route.crowded = 1;
        ngx_post_event(&shot->event, &ngx_posted_events);
        return;
    }

    if (backend->on_room == NULL) {
        backend->yielding = 0;
    }

    /* a DELETE must end within its lease; a probe's time is its server's */

    if (shot->route.purpose == NGX_MCP_PURPOSE_DELETE) {
        errand->timeout -= ngx_min(waited, errand->timeout - 1);
    }

    ngx_add_timer(&shot->event, errand->timeout);
    shot->sent = ngx_current_msec;

    ngx_mcp_detached_start(&shot->detached, errand->snapshot, &errand->message);
}

/* From the request's pool, which has only just let go of the backend. */
static void
end_errand(void *data)
{
    errand_t         *errand = data;
    ngx_mcp_health_t *health = errand->shot->backend->health;

    if (errand->claimed && health->claimed == errand->claimed) {
        health->claimed = ngx_current_msec + CLAIM_PAUSE;
    }
}

void
ngx_mcp_oneshot_send(ngx_mcp_oneshot_t *shot, const ngx_mcp_snapshot_t *t,
                     const ngx_mcp_detached_args_t *message)
{
    errand_t           *errand;
    ngx_mcp_backend_t  *backend = shot->backend;
    ngx_pool_cleanup_t *cln =
        backend && t ? ngx_pool_cleanup_add(shot->route.pool, sizeof(errand_t))
                     : NULL;

    if (cln == NULL) {
        shot->sent = ngx_current_msec;
        ngx_mcp_detached_start(&shot->detached, t, message);
        return;
    }

    cln->handler = end_errand;
    errand = cln->data;

    *errand = (errand_t){.shot = shot,
                         .snapshot = t,
                         .message = *message,
                         .since = ngx_current_msec,
                         .timeout = shot->event.timer.key - ngx_current_msec};

    /* until it goes, nothing but its own event can end the request */
    ngx_del_timer(&shot->event);

    ngx_mcp_event_init(&errand->event, on_errand_turn, errand,
                       shot->route.up->log);
    ngx_queue_insert_tail(&backend->errands, &errand->queue);
    wake_first(backend);
}
