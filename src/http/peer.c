#include "http/detached.h"
#include "shm/worker.h"
#include "upstream/line.h"

typedef struct {
    ngx_http_request_t *r;     /* the request */
    ngx_mcp_route_t    *route; /* where it is to go */
    ngx_flag_t          tried; /* a server was given out before */
    ngx_flag_t          own;   /* the last one did not come from the balancer */
    ngx_flag_t unlisted;       /* nor from the upstream, which it is leaving */
    ngx_str_t  name; /* of that server, since the log may outlast its backend */
    ngx_flag_t urgent;    /* max_conns does not refuse it */
    ngx_mcp_ctx_t *paged; /* its context, if error_page applies to it */
    void *sifted; /* the list whose unfit servers the balancer has heard of */

    /* the balancer's; every stock one's data begins with round robin's */
    ngx_http_upstream_rr_peer_data_t *rrp;
    ngx_event_get_peer_pt             get;
    ngx_event_free_peer_pt            free;
    ngx_event_notify_peer_pt          notify;
    ngx_event_set_peer_session_pt     set_session;
    ngx_event_save_peer_session_pt    save_session;
} peer_data_t;

/*
 * error_page applies to a server's response at once. After a failure it waits
 * until the module has tried what it can.
 */
static void
allow_error_page(peer_data_t *pd, ngx_flag_t allowed)
{
    if (pd->paged) {
        pd->r->loc_conf =
            allowed ? pd->paged->loc_conf : pd->paged->conf->without_error_page;
    }
}

/* "backend" is NULL if the caller has found none. */
static ngx_int_t
begin_attempt(peer_data_t *pd, ngx_mcp_backend_t *backend)
{
    ngx_mcp_route_t *route = pd->route;

    allow_error_page(pd, 1);
    route->failure = NGX_MCP_EDGE_FAILED;
    route->backend =
        backend ? backend : ngx_mcp_backend_get(route->up, &route->server);

    if (route->backend) {
        ngx_mcp_backend_count(route->backend, route->purpose, 1);
    }

    return NGX_OK;
}

/* Takes route->server as round robin would, had it chosen that one. */
static ngx_int_t
get_named(ngx_peer_connection_t *pc, peer_data_t *pd)
{
    ngx_uint_t         conditions;
    ngx_mcp_work_e     work = NGX_MCP_WORK_PINNED;
    ngx_mcp_route_t   *route = pd->route;
    ngx_mcp_backend_t *backend =
        ngx_mcp_backend_find(route->up, &route->server);
    ngx_http_upstream_rr_peer_t  *peer;
    ngx_http_upstream_rr_peers_t *peers = route->up->uscf->peer.data;

    if (route->purpose == NGX_MCP_PURPOSE_DELETE) {
        work = NGX_MCP_WORK_DELETE;

    } else if (route->purpose == NGX_MCP_PURPOSE_PROBE) {
        work = NGX_MCP_WORK_PROBE;
    }

    pd->own = 1;
    pc->cached = 0;
    pc->connection = NULL;
    pc->name = peers->name;

    peer = ngx_mcp_peer_lock(route->up, &route->server, backend, 1, &peers);

    if (peer) {
        conditions = ngx_mcp_peer_conditions(peer);

        if (pd->urgent && (conditions & NGX_MCP_PEER_BUSY)) {
            ngx_mcp_debug_log(pc->log, "goes beyond the max_conns of \"%V\"",
                              &route->server);
            conditions &= ~NGX_MCP_PEER_BUSY;
        }

        route->failure = ngx_mcp_server_check(work, conditions);
        route->crowded = route->failure == NGX_MCP_SERVER_BUSY;

        if (!route->failure) {
            pd->rrp->peers = peers;
            pd->rrp->current = peer;
            peer->conns++;

#ifdef ngx_http_upstream_rr_peer_ref
            ngx_http_upstream_rr_peer_ref(peers, peer);
#endif

            pc->sockaddr = peer->sockaddr;
            pc->socklen = peer->socklen;
            pc->name = &peer->name;
        }

        ngx_http_upstream_rr_peers_unlock(peers);

    } else if (!route->pinned || !ngx_mcp_backend_lingers(backend)) {
        route->failure = NGX_MCP_SERVER_GONE;

    } else if (ngx_mcp_str_copy(pd->r->pool, &pd->name, &backend->name)
               != NGX_OK) {
        route->failure = NGX_MCP_EDGE_FAILED;

    } else {
        ngx_mcp_debug_log(pc->log,
                          "server \"%V\" has left DNS, and is still used",
                          &pd->name);

        pc->sockaddr = &backend->address.sockaddr;
        pc->socklen = backend->socklen;
        pc->name = &pd->name;
        pd->unlisted = 1;
        route->failure = 0;
    }

    return route->failure ? NGX_BUSY : begin_attempt(pd, backend);
}

static ngx_int_t
get_pinned(ngx_peer_connection_t *pc, void *data)
{
    peer_data_t *pd = data;

    /* nginx retries after a cached connection fails; the POST may have run */

    if (pd->tried && pd->r->method == NGX_HTTP_POST
        && pd->r->upstream->request_sent)
    {
        return NGX_BUSY;
    }

    pd->tried = 1;

    return get_named(pc, pd);
}

/* Any other request gets as many tries as nginx gives it. */
#define is_mcp(route)                                                          \
    ((route)->placing || (route)->insists                                      \
     || (route)->purpose != NGX_MCP_PURPOSE_CALL)

/* NGX_DECLINED if the module is to choose in its place. */
static ngx_int_t
ask_balancer(ngx_peer_connection_t *pc, peer_data_t *pd)
{
    ngx_int_t        rc;
    ngx_flag_t       early;
    ngx_uint_t       tries = pc->tries;
    ngx_mcp_route_t *route = pd->route;

    while ((rc = pd->get(pc, pd->rrp)) == NGX_OK) {

        early = route->placing && ngx_mcp_server_is_early(route->up, pc->name);

        if (!early && !ngx_mcp_server_is_slow(route, pc->name)
            && ngx_mcp_route_accept(route, pc->name) == 0)
        {
            return begin_attempt(pd, NULL);
        }

        pd->free(pc, pd->rrp, 0);
        pc->sockaddr = NULL;
        pc->tries = tries;

        if (early || pd->rrp->peers->single) {
            return NGX_DECLINED;
        }

        /* each question costs the balancer a pass over its list */

        if (pd->sifted != pd->rrp->peers) {
            pd->sifted = pd->rrp->peers;
            ngx_mcp_route_rule_out(route, pd->rrp);
        }
    }

    return rc;
}

static ngx_int_t
get_balanced(ngx_peer_connection_t *pc, void *data)
{
    ngx_int_t         rc;
    peer_data_t      *pd = data;
    ngx_mcp_route_t  *route = pd->route;
    ngx_mcp_outcome_e refusal;

    pd->own = 0;

    if (ngx_mcp_route_tries(route) < NGX_MCP_BALANCED_TRIES || !is_mcp(route)) {
        rc = ask_balancer(pc, pd);

        /* servers that failed a moment ago are better than a refusal */

        if (rc != NGX_DECLINED
            && (rc != NGX_BUSY || !(route->placing || route->insists)))
        {
            return rc;
        }
    }

    refusal = ngx_mcp_route_choose(route, 0);

    if (refusal) {
        route->failure = refusal;
        pc->name = pd->rrp->peers->name;
        return NGX_BUSY;
    }

    return get_named(pc, pd);
}

static ngx_mcp_outcome_e
classify_failure(ngx_peer_connection_t *pc, ngx_http_upstream_t *u,
                 ngx_uint_t state)
{
    ngx_connection_t *c = pc->connection;

    if (c && (u->request_sent || pc->cached)) {
        return c->read->timedout || c->write->timedout ? NGX_MCP_SERVER_TIMEOUT
                                                       : NGX_MCP_SERVER_FAILED;
    }

    /* keepalive takes the connection of a response that came to its end */
    if (!(state & NGX_PEER_FAILED)) {
        return u->header_sent ? NGX_MCP_SERVER_FAILED : NGX_MCP_EDGE_FAILED;
    }

    /* a unix socket's backlog is full, or this host has no port left */

    if (c == NULL
        && (ngx_socket_errno == NGX_EAGAIN
            || ngx_socket_errno == EADDRNOTAVAIL))
    {
        return NGX_MCP_SERVER_BUSY;
    }

    return NGX_MCP_SERVER_UNREACHABLE;
}

/*
 * A server's FIN acknowledges all that it has received. So a request that is
 * still unacknowledged came after that. The reset that it drew shows that the
 * server had closed the connection, and not only stopped writing to it.
 */
static ngx_flag_t
came_too_late(ngx_peer_connection_t *pc)
{
#if (NGX_LINUX)
    int               unacknowledged = 0;
    struct tcp_info   info;
    socklen_t         len = sizeof(info);
    ngx_connection_t *c = pc->connection;

    return pc->cached && c && c->read->eof && !c->read->error
           && getsockopt(c->fd, IPPROTO_TCP, TCP_INFO, &info, &len) == 0
           && info.tcpi_state == TCP_CLOSE
           && ioctl(c->fd, TIOCOUTQ, &unacknowledged) == 0 && unacknowledged > 0
           && (off_t) unacknowledged >= c->sent;
#else
    return 0;
#endif
}

static void
free_peer(ngx_peer_connection_t *pc, void *data, ngx_uint_t state)
{
    peer_data_t         *pd = data;
    ngx_mcp_route_t     *route = pd->route;
    ngx_http_upstream_t *u = pd->r->upstream;
    ngx_mcp_outcome_e    failure = classify_failure(pc, u, state);
    ngx_flag_t           answered = u->headers_in.status_n != 0;

    route->failure = failure;

    if (answered || (u->request_sent && !came_too_late(pc))) {
        route->sent = 1;
    }

    allow_error_page(pd, answered);

    if (route->backend) {

        /* a kept connection may have been closed for being idle */
        if (!answered && (state & NGX_PEER_FAILED)
            && failure != NGX_MCP_SERVER_BUSY
            && !(pc->cached && failure == NGX_MCP_SERVER_FAILED))
        {
            ngx_mcp_backend_failed(route->backend,
                                   failure == NGX_MCP_SERVER_UNREACHABLE);

            /* a host that is gone is unreachable only after a wait */
            if (ngx_mcp_since(u->start_time) >= 1000) {
                route->backend->health->revisions.stalled = 1;
            }
        }

        ngx_mcp_backend_count(route->backend, route->purpose, -1);
        ngx_mcp_line_freed(route->up, route->backend);

        if (route->backend->on_room) {
            ngx_post_event(route->backend->on_room, &ngx_posted_events);
        }

        route->backend = NULL;
    }

    if (route->pinned && failure != NGX_MCP_SERVER_UNREACHABLE) {
        state = 0;
    }

    if (!route->pinned && state
        && (!pc->cached || failure == NGX_MCP_SERVER_TIMEOUT))
    {
        ngx_mcp_route_avoid(route, &route->server);
    }

    if (pd->unlisted) {
        pd->unlisted = 0;
        pc->tries = 0;

    } else if (pd->own) {
        ngx_http_upstream_free_round_robin_peer(pc, pd->rrp, state);

    } else {
        pd->free(pc, pd->rrp, state);
    }

    if (ngx_mcp_route_tries(route) == NGX_MCP_MAX_TRIES && is_mcp(route)) {
        pc->tries = 0;
    }
}

static void
notify(ngx_peer_connection_t *pc, void *data, ngx_uint_t type)
{
    peer_data_t *pd = data;

    if (!pd->own) {
        pd->notify(pc, pd->rrp, type);
    }
}

static ngx_int_t
set_session(ngx_peer_connection_t *pc, void *data)
{
    peer_data_t *pd = data;

    return pd->unlisted ? NGX_OK : pd->set_session(pc, pd->rrp);
}

static void
save_session(ngx_peer_connection_t *pc, void *data)
{
    peer_data_t *pd = data;

    if (!pd->unlisted) {
        pd->save_session(pc, pd->rrp);
    }
}

static void
interpose(ngx_peer_connection_t *pc, peer_data_t *pd)
{
    pd->rrp = pc->data;
    pd->get = pc->get;
    pd->free = pc->free;
    pd->notify = pc->notify;
    pd->set_session = pc->set_session;
    pd->save_session = pc->save_session;

    pc->data = pd;
    pc->get = pd->route->pinned ? get_pinned : get_balanced;
    pc->free = free_peer;
    pc->notify = pd->notify ? notify : NULL;
    pc->set_session = set_session;
    pc->save_session = save_session;

    if (pd->route->pinned) {
        pc->tries = 1;
    }
}

static ngx_int_t
init_peer(ngx_http_request_t *r, ngx_http_upstream_srv_conf_t *us)
{
    peer_data_t        *pd;
    ngx_mcp_ctx_t      *ctx = ngx_http_get_module_ctx(r, ngx_http_mcp_module);
    ngx_mcp_srv_conf_t *conf;

    conf = ngx_http_conf_upstream_srv_conf(us, ngx_http_mcp_module);

    /* it would carry the backend's id there */
    if (ctx && ctx->has_key && ctx->up != conf->upstream) {
        return NGX_ERROR;
    }

    if (ctx == NULL || ctx->up != conf->upstream
        || (ctx->state != NGX_MCP_REQUEST_FORWARDED
            && ctx->state != NGX_MCP_REQUEST_DETACHED))
    {
        return conf->upstream->init_peer(r, us);
    }

    pd = ngx_pcalloc(r->pool, sizeof(peer_data_t));
    if (pd == NULL) {
        return NGX_ERROR;
    }

    pd->r = r;
    pd->route = ctx->detached ? ctx->detached->route : &ctx->route;
    pd->route->failure = NGX_MCP_EDGE_FAILED;
    pd->urgent = ctx->detached && ctx->detached->urgent;
    pd->paged = ctx->loc_conf ? ctx : NULL;

    allow_error_page(pd, 0);

    if ((pd->route->pinned ? ngx_http_upstream_init_round_robin_peer(r, us)
                           : conf->upstream->init_peer(r, us))
        != NGX_OK)
    {
        return NGX_ERROR;
    }

    interpose(&r->upstream->peer, pd);

    return NGX_OK;
}

/* A balancer works on r->upstream, so the request is lent one. */
ngx_mcp_outcome_e
ngx_mcp_peer_place(ngx_http_request_t *r, ngx_mcp_route_t *route)
{
    peer_data_t          pd = {.r = r, .route = route};
    ngx_int_t            rc;
    ngx_http_upstream_t *own = r->upstream;

    struct {
        ngx_http_upstream_t       u;
        ngx_http_upstream_conf_t  conf;
        ngx_http_upstream_state_t state;
    } *lent = ngx_pcalloc(r->pool, sizeof(*lent));

    if (lent == NULL) {
        return NGX_MCP_EDGE_FAILED;
    }

    lent->u.conf = &lent->conf;
    lent->u.state = &lent->state;
    lent->u.upstream = route->up->uscf;
    lent->u.peer.log = r->connection->log;
    lent->u.peer.start_time = ngx_current_msec;

    /* as of a request with no response, which least_time does not measure */
    lent->state.header_time = (ngx_msec_t) -1;

    r->upstream = &lent->u;
    route->failure = NGX_MCP_EDGE_FAILED;
    rc = route->up->init_peer(r, route->up->uscf);

    if (rc == NGX_OK) {
        interpose(&lent->u.peer, &pd);
        rc = get_balanced(&lent->u.peer, &pd);
    }

    if (rc == NGX_OK) {
        free_peer(&lent->u.peer, &pd, 0);
    }

    r->upstream = own;

    return rc == NGX_OK ? 0 : route->failure;
}

ngx_int_t
ngx_mcp_peer_init_upstream(ngx_conf_t *cf, ngx_http_upstream_srv_conf_t *us)
{
    ngx_mcp_srv_conf_t *conf;

    conf = ngx_http_conf_upstream_srv_conf(us, ngx_http_mcp_module);

    if (conf->upstream->init_upstream(cf, us) != NGX_OK) {
        return NGX_ERROR;
    }

    conf->upstream->init_peer = us->peer.init;
    us->peer.init = init_peer;

    return NGX_OK;
}
