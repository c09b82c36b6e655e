/* From a node to a connection that is ready for commands. */

#include "redis/conn.h"

#include <ngx_event_connect.h>

static void
ngx_mcp_redis_resolved(ngx_resolver_ctx_t *query)
{
    ngx_uint_t            i;
    ngx_mcp_redis_conn_t *conn = query->data;

    /* on failure the last known addresses stand: they may be /etc/hosts's */
    if (query->state == NGX_OK) {
        conn->node->naddrs = 0;

        for (i = 0; i < query->naddrs; i++) {
            ngx_mcp_redis_node_add(conn->node, query->addrs[i].sockaddr,
                                   query->addrs[i].socklen);
        }

    } else {
        ngx_log_error(NGX_LOG_ERR, &conn->log, 0, "cannot be resolved (%s)",
                      ngx_resolver_strerror(query->state));
    }

    ngx_resolve_name_done(query);
    conn->query = NULL;

    /* the resolver is walking its waiters, so none may be cancelled here */
    conn->state = NGX_MCP_REDIS_CONN_RESOLVED;
    ngx_mcp_redis_conn_wake(conn);
}

void
ngx_mcp_redis_resolve(ngx_mcp_redis_conn_t *conn)
{
    ngx_resolver_ctx_t *query;

    if (!conn->node->named || conn->dialer->resolver == NULL) {
        /* this stays the cause only if there is no address to try */
        ngx_log_error(NGX_LOG_ERR, &conn->log, 0,
                      "cannot be resolved without \"resolver\" in the http "
                      "block");
        ngx_mcp_redis_dial(conn);
        return;
    }

    query = ngx_resolve_start(conn->dialer->resolver, NULL);

    if (query) {
        query->name.data = conn->node->host;
        query->name.len = ngx_strlen(conn->node->host);
        query->handler = ngx_mcp_redis_resolved;
        query->data = conn;
        query->cancelable = 1;

        /* a late answer still fills the cache for the next attempt */
        query->timeout = conn->dialer->conf->timeout / 2 + 1;

        conn->query = query;
        conn->state = NGX_MCP_REDIS_CONN_RESOLVING;

        if (ngx_resolve_name(query) == NGX_OK) {
            return;
        }

        conn->query = NULL;
    }

    ngx_log_error(NGX_LOG_ERR, &conn->log, 0, "the resolver cannot be asked");
    ngx_mcp_redis_dial(conn);
}

static void
ngx_mcp_redis_secured(ngx_connection_t *c)
{
    const char           *refusal;
    ngx_mcp_redis_conn_t *conn = c->data;

    if (!c->ssl->handshaked) {
        ngx_mcp_redis_conn_broken(conn);
        return;
    }

    refusal = ngx_mcp_redis_tls_check(conn->dialer->tls, c);

    if (refusal) {
        ngx_mcp_redis_conn_blame(conn, "certificate refused (%s)", refusal);
        ngx_mcp_redis_conn_fail(conn);
        return;
    }

    ngx_mcp_redis_conn_ready(conn);
}

static void
ngx_mcp_redis_secure(ngx_mcp_redis_conn_t *conn)
{
    ngx_connection_t *c = conn->connection;

    conn->state = NGX_MCP_REDIS_CONN_SECURING;
    c->pool = ngx_create_pool(512, &conn->log);

    if (c->pool == NULL
        || ngx_mcp_redis_tls_start(conn->dialer->tls, c, conn->node) != NGX_OK)
    {
        ngx_mcp_redis_conn_broken(conn);
        return;
    }

    if (ngx_ssl_handshake(c) == NGX_AGAIN) {
        c->ssl->handler = ngx_mcp_redis_secured;
        return;
    }

    ngx_mcp_redis_secured(c);
}

static void
ngx_mcp_redis_connected(ngx_event_t *ev)
{
    int                   err = 0;
    socklen_t             len = sizeof(err);
    ngx_connection_t     *c = ev->data;
    ngx_mcp_redis_conn_t *conn = c->data;

    if (getsockopt(c->fd, SOL_SOCKET, SO_ERROR, &err, &len) == -1) {
        err = ngx_socket_errno;
    }

    if (err || ngx_tcp_nodelay(c) != NGX_OK) {
        ngx_log_error(NGX_LOG_ERR, &conn->log, err, "connect() failed");
        ngx_mcp_redis_hang_up(conn);
        ngx_mcp_redis_dial(conn);
        return;
    }

    conn->progress = 1;

    if (conn->dialer->tls) {
        ngx_mcp_redis_secure(conn);
        return;
    }

    ngx_mcp_redis_conn_ready(conn);
}

static ngx_int_t
ngx_mcp_redis_connect(ngx_mcp_redis_conn_t *conn, ngx_mcp_redis_addr_t *addr)
{
    ngx_int_t             rc;
    ngx_str_t             name = {ngx_strlen(conn->name), conn->name};
    ngx_peer_connection_t peer;

    ngx_memzero(&peer, sizeof(ngx_peer_connection_t));
    peer.sockaddr = &addr->sockaddr.sockaddr;
    peer.socklen = addr->socklen;
    peer.name = &name;
    peer.get = ngx_event_get_peer;
    peer.log = &conn->log;
    peer.so_keepalive = 1;

    rc = ngx_event_connect_peer(&peer);
    if (rc != NGX_OK && rc != NGX_AGAIN) {
        return NGX_ERROR;
    }

    conn->state = NGX_MCP_REDIS_CONN_CONNECTING;
    conn->connection = peer.connection;
    conn->connection->data = conn;
    conn->connection->read->handler = ngx_mcp_redis_connected;
    conn->connection->write->handler = ngx_mcp_redis_connected;

    if (rc == NGX_OK) {
        ngx_mcp_redis_connected(conn->connection->write);
    }

    return NGX_OK;
}

void
ngx_mcp_redis_dial(ngx_mcp_redis_conn_t *conn)
{
    ngx_mcp_redis_node_t *node = conn->node;

    while (conn->tried < node->naddrs) {
        conn->tried++;

        if (ngx_mcp_redis_connect(conn,
                                  &node->addrs[node->next++ % node->naddrs])
            == NGX_OK)
        {
            return;
        }
    }

    ngx_mcp_redis_conn_broken(conn);
}

void
ngx_mcp_redis_hang_up(ngx_mcp_redis_conn_t *conn)
{
    ngx_pool_t       *pool;
    ngx_connection_t *c = conn->connection;

    if (conn->query) {
        ngx_resolve_name_done(conn->query);
        conn->query = NULL;
    }

    if (c == NULL) {
        return;
    }

    if (c->ssl) {
        c->ssl->no_wait_shutdown = 1;
        c->ssl->no_send_shutdown = 1;
        (void) ngx_ssl_shutdown(c);
    }

    pool = c->pool;
    ngx_close_connection(c);
    conn->connection = NULL;

    if (pool) {
        ngx_destroy_pool(pool);
    }
}
