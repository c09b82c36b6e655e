#include "http/detached.h"

static void
on_progress(ngx_event_t *ev)
{
    ngx_mcp_oneshot_t  *shot = ev->data;
    ngx_mcp_oneshot_pt  handler = shot->handler;
    ngx_mcp_detached_t *dr = &shot->detached;

    if (ev->timedout) {
        shot->route.failure = NGX_MCP_SERVER_TIMEOUT;
    }

    if (handler
        && (ev->timedout || ngx_mcp_detached_over(dr)
            || (shot->early && dr->status)))
    {
        shot->handler = NULL;
        handler(shot);
    }

    /* the rest is read, so that the connection can be kept */
    if (shot->handler == NULL && (ev->timedout || ngx_mcp_detached_over(dr))) {
        ngx_mcp_oneshot_free(shot);
    }
}

void *
ngx_mcp_oneshot_create(ngx_mcp_upstream_t *up, const ngx_str_t *server,
                       ngx_mcp_purpose_e purpose, ngx_msec_t timeout,
                       ngx_mcp_oneshot_pt handler, size_t size)
{
    ngx_str_t          name;
    ngx_pool_t        *pool = ngx_create_pool(4096, up->log);
    ngx_mcp_oneshot_t *shot = pool ? ngx_pcalloc(pool, size) : NULL;

    if (shot == NULL || ngx_mcp_str_copy(pool, &name, server) != NGX_OK) {
        if (pool) {
            ngx_destroy_pool(pool);
        }

        return NULL;
    }

    shot->route = (ngx_mcp_route_t){.up = up,
                                    .pool = pool,
                                    .server = name,
                                    .purpose = purpose,
                                    .pinned = 1};
    shot->detached = (ngx_mcp_detached_t){
        .route = &shot->route, .pool = pool, .event = &shot->event};
    shot->handler = handler;
    shot->backend = ngx_mcp_backend_find(up, server);

    if (shot->backend) {
        shot->backend->refs++;
    }

    ngx_mcp_event_init(&shot->event, on_progress, shot, up->log);
    ngx_add_timer(&shot->event, timeout);

    return shot;
}

static void
on_connect(ngx_event_t *ev)
{
    ngx_connection_t  *c = ev->data;
    ngx_mcp_oneshot_t *shot = c->data;
    ngx_sockaddr_t     address;
    socklen_t          len = sizeof(address);

    if (getpeername(c->fd, &address.sockaddr, &len) == 0) {
        shot->route.failure = 0;
    }

    on_progress(&shot->event);
}

void
ngx_mcp_oneshot_connect(ngx_mcp_oneshot_t *shot)
{
    ngx_int_t             rc = NGX_ERROR;
    ngx_peer_connection_t pc = {
        .sockaddr = &shot->backend->address.sockaddr,
        .socklen = shot->backend->socklen,
        .name = &shot->route.server,
        .get = ngx_event_get_peer,
        .log = ngx_palloc(shot->route.pool, sizeof(ngx_log_t))};

    /* a log that keeps quiet about refusals */
    if (pc.log) {
        *pc.log = *shot->route.up->log;
        pc.log->log_level = NGX_LOG_ALERT;
        rc = ngx_event_connect_peer(&pc);
    }

    shot->connection = pc.connection;
    shot->route.failure = rc == NGX_OK ? 0 : NGX_MCP_SERVER_UNREACHABLE;

    if (pc.connection) {
        pc.connection->data = shot;
        pc.connection->read->handler = on_connect;
        pc.connection->write->handler = on_connect;
    }

    if (rc != NGX_AGAIN) {
        ngx_post_event(&shot->event, &ngx_posted_events);
    }
}

void
ngx_mcp_oneshot_free(ngx_mcp_oneshot_t *shot)
{
    ngx_mcp_detached_stop(&shot->detached);
    ngx_mcp_event_cancel(&shot->event);

    if (shot->connection) {
        ngx_close_connection(shot->connection);
    }

    if (shot->backend) {
        shot->backend->refs--;
    }

    if (shot->round) {
        shot->round->running--;
    }

    ngx_destroy_pool(shot->route.pool);
}
