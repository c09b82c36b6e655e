/* One connection to one node: how it is opened, and what passes on it. */

#include "redis/private.h"
#include <ngx_event_connect.h>

/*
 * The timeout is counted in ticks, not read off the clock, so that a stall of
 * the worker itself, however long, uses up only one of them.
 */
#define NGX_MCP_REDIS_TICKS 4

#define NGX_MCP_REDIS_READ_SIZE 16384

/* An output buffer above this size is released once it is empty. */
#define NGX_MCP_REDIS_KEEP_OUTPUT ((size_t) 64 * 1024)

static void resolve(ngx_mcp_redis_conn_t *conn);
static void start_connecting(ngx_mcp_redis_conn_t *conn);

void
ngx_mcp_redis_event_after(ngx_event_t *ev, ngx_msec_t delay)
{
    ev->log = ngx_cycle->log;
    ngx_mcp_set_timer(ev, delay);
}

static void
conn_wake(ngx_mcp_redis_conn_t *conn)
{
    ngx_event_t *ev = &conn->wake;

    if (ev->posted) {
        return;
    }

    /* an event posted outside the loop, as at start or exit, would stall */
    ngx_mcp_redis_event_after(ev, 1);
    ngx_post_event(ev, &ngx_posted_events);
}

static void
disconnect(ngx_mcp_redis_conn_t *conn)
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

void
ngx_mcp_redis_conn_blame(ngx_mcp_redis_conn_t *conn, const char *fmt, ...)
{
    u_char *p, *echo, *text = conn->error_text;
    u_char *last = text + NGX_MCP_REDIS_MAX_ERROR;
    va_list args;

    p = ngx_slprintf(text, last, "%s: ", conn->name);

    va_start(args, fmt);
    p = ngx_vslprintf(p, last, fmt, args);
    va_end(args);

    /* Redis quotes the arguments of a command it does not know, even AUTH's */
    echo = ngx_strnstr(text, ", with args", p - text);

    conn->error.data = text;
    conn->error.len = (echo ? echo : p) - text;

    while (p-- > text) {
        *p = *p < ' ' || *p > '~' ? '?' : *p;
    }
}

void
ngx_mcp_redis_conn_drop(ngx_mcp_redis_conn_t *conn)
{
    ngx_log_error(NGX_LOG_INFO, ngx_cycle->log, 0,
                  "mcp redis connection failed: %V", &conn->error);

    ngx_mcp_redis_conn_close(conn);

    if (conn->on_failure) {
        conn->on_failure(conn->redis);
    }
}

static void
broken(ngx_mcp_redis_conn_t *conn)
{
    ngx_mcp_redis_conn_fail(conn, "%s",
                            *conn->cause ? (char *) conn->cause
                                         : "connection closed by the server");
}

/* Gets "TIME [LEVEL] PID#TID: MESSAGE\n". */
static void
conn_log(ngx_log_t *log, ngx_uint_t level, u_char *line, size_t len)
{
    u_char               *p = ngx_strnstr(line, ": ", len);
    ngx_mcp_redis_conn_t *conn = log->wdata;

    p = p ? p + 2 : line;

    (void) ngx_cpystrn(conn->cause, p,
                       ngx_min((size_t) (line + len - p), sizeof(conn->cause)));
}

static void
readable(ngx_event_t *rev)
{
    u_char                buf[NGX_MCP_REDIS_READ_SIZE];
    ssize_t               n;
    const char           *error;
    redisReply           *reply;
    ngx_connection_t     *c = rev->data;
    ngx_mcp_redis_conn_t *conn = c->data;

    while (rev->ready) {
        n = c->recv(c, buf, sizeof(buf));

        if (n == NGX_AGAIN) {
            break;
        }

        if (n <= 0 || ngx_mcp_redis_feed(&conn->in, buf, n) != NGX_OK) {
            broken(conn);
            return;
        }

        conn->progress = 1;

        while ((error = ngx_mcp_redis_decode(&conn->in, &reply)) || reply) {
            if (error || conn->expected == 0) {
                ngx_mcp_redis_conn_fail(
                    conn, "%s", error ? error : "a reply to no command");

            } else {
                conn->expected--;
                conn->on_reply(conn->redis, reply);
            }

            if (reply) {
                freeReplyObject(reply);
            }

            /* a handler may have closed it */
            if (conn->connection == NULL) {
                return;
            }
        }
    }

    if (ngx_handle_read_event(rev, 0) != NGX_OK) {
        broken(conn);
    }
}

ngx_int_t
ngx_mcp_redis_conn_write(ngx_mcp_redis_conn_t *conn)
{
    ssize_t           n;
    ngx_connection_t *c = conn->connection;
    ngx_str_t        *out = &conn->out.bytes;

    if (conn->state != NGX_MCP_REDIS_CONN_READY) {
        return NGX_OK;
    }

    while (conn->written < out->len && c->write->ready) {
        n = c->send(c, out->data + conn->written, out->len - conn->written);

        if (n == NGX_ERROR) {
            return NGX_ERROR;
        }

        if (n <= 0) {
            break;
        }

        /* the kernel takes output for a frozen server too, until it is full */
        conn->progress |= conn->blocked;
        conn->written += n;
    }

    /* the rest moves to the front only once it is the smaller part */
    if (conn->written > out->len / 2) {
        out->len -= conn->written;
        ngx_memmove(out->data, out->data + conn->written, out->len);
        conn->written = 0;
    }

    if (out->len == 0 && conn->out.size > NGX_MCP_REDIS_KEEP_OUTPUT) {
        ngx_mcp_buffer_free(&conn->out);
    }

    conn->blocked = out->len != 0;

    return ngx_handle_write_event(c->write, 0);
}

static void
writable(ngx_event_t *wev)
{
    ngx_connection_t     *c = wev->data;
    ngx_mcp_redis_conn_t *conn = c->data;

    if (ngx_mcp_redis_conn_write(conn) != NGX_OK) {
        broken(conn);
    }
}

static void
conn_ready(ngx_mcp_redis_conn_t *conn)
{
    ngx_connection_t *c = conn->connection;

    conn->state = NGX_MCP_REDIS_CONN_READY;
    conn->progress = 1;
    conn->cause[0] = '\0';

    c->read->handler = readable;
    c->write->handler = writable;
    c->write->ready = 1;

    conn_wake(conn);

    /* the event that led here may have been the last one for this input */
    readable(c->read);
}

static void
step(ngx_event_t *ev)
{
    ngx_mcp_redis_conn_t *conn = ev->data;

    ngx_mcp_event_cancel(ev);

    switch (conn->state) {

    case NGX_MCP_REDIS_CONN_OPENING:
        resolve(conn);
        break;

    case NGX_MCP_REDIS_CONN_RESOLVED:
        conn->progress = 1;
        start_connecting(conn);
        break;

    case NGX_MCP_REDIS_CONN_READY:
        writable(conn->connection->write);
        break;

    case NGX_MCP_REDIS_CONN_NO_MEMORY:
        ngx_mcp_redis_conn_fail(conn, "no memory for a command");
        break;

    default:
        break;
    }
}

static void
next_tick(ngx_mcp_redis_conn_t *conn)
{
    ngx_msec_t timeout = conn->redis->conf->timeout;

    conn->progress = 0;
    ngx_mcp_redis_event_after(&conn->tick,
                              (timeout - 1) / NGX_MCP_REDIS_TICKS + 1);
}

static void
conn_tick(ngx_event_t *ev)
{
    ngx_event_t          *rev;
    ngx_mcp_redis_conn_t *conn = ev->data;

    /* the reply may be there although a busy worker has not been told yet */
    if (conn->state == NGX_MCP_REDIS_CONN_READY && conn->expected
        && !conn->progress)
    {
        rev = conn->connection->read;
        rev->ready = 1;
        rev->available = -1;
        readable(rev);
    }

    if (conn->expected == 0 || ev->timer_set) {
        return;
    }

    conn->silent = conn->progress ? 0 : conn->silent + 1;

    if (conn->silent < NGX_MCP_REDIS_TICKS) {
        next_tick(conn);
        return;
    }

    conn->timed_out = 1;
    ngx_mcp_redis_conn_fail(
        conn, "timed out after %Mms while %s", conn->redis->conf->timeout,
        conn->state == NGX_MCP_REDIS_CONN_READY ? "waiting for a reply"
                                                : "connecting");
}

void
ngx_mcp_redis_conn_open(ngx_mcp_redis_conn_t *conn, ngx_mcp_redis_node_t *node,
                        ngx_mcp_redis_reply_pt   on_reply,
                        ngx_mcp_redis_failure_pt on_failure)
{
    ngx_mcp_redis_conn_close(conn);

    conn->state = NGX_MCP_REDIS_CONN_OPENING;
    conn->node = node;
    conn->on_reply = on_reply;
    conn->on_failure = on_failure;
    conn->tried = 0;
    conn->timed_out = 0;

    conn->log.log_level = NGX_LOG_INFO;
    conn->log.writer = conn_log;
    conn->log.wdata = conn;

    ngx_mcp_event_init(&conn->wake, step, conn, NULL);
    ngx_mcp_event_init(&conn->tick, conn_tick, conn, NULL);
    conn->wake.cancelable = 1;
    conn->tick.cancelable = 1;

    *ngx_mcp_redis_node_name(node, conn->name,
                             conn->name + sizeof(conn->name) - 1) = '\0';

    conn_wake(conn);
}

void
ngx_mcp_redis_conn_send(ngx_mcp_redis_conn_t *conn, ngx_str_t *args,
                        ngx_uint_t nargs)
{
    if (ngx_mcp_redis_encode(&conn->out, args, nargs) != NGX_OK) {
        disconnect(conn);
        conn->state = NGX_MCP_REDIS_CONN_NO_MEMORY;
    }

    if (conn->expected++ == 0) {
        conn->silent = 0;
        conn->progress = 1;

        if (!conn->tick.timer_set) {
            next_tick(conn);
        }
    }

    conn_wake(conn);
}

void
ngx_mcp_redis_conn_auth(ngx_mcp_redis_conn_t *conn, ngx_str_t *user,
                        ngx_str_t *password)
{
    ngx_str_t  args[3] = {ngx_string("AUTH"), *user};
    ngx_uint_t n = user->len ? 2 : 1;

    if (password->len) {
        args[n] = *password;
        ngx_mcp_redis_conn_send(conn, args, n + 1);
    }
}

void
ngx_mcp_redis_conn_close(ngx_mcp_redis_conn_t *conn)
{
    disconnect(conn);
    ngx_mcp_event_cancel(&conn->wake);
    ngx_mcp_event_cancel(&conn->tick);
    ngx_mcp_buffer_free(&conn->out);

    if (conn->in.reader) {
        redisReaderFree(conn->in.reader);
    }

    conn->in = (ngx_mcp_redis_input_t){0};
    conn->state = NGX_MCP_REDIS_CONN_CLOSED;
    conn->expected = 0;
    conn->written = 0;
    conn->blocked = 0;
}

static void
resolved(ngx_resolver_ctx_t *query)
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
    conn_wake(conn);
}

static void
resolve(ngx_mcp_redis_conn_t *conn)
{
    ngx_resolver_ctx_t *query;

    if (!conn->node->named || conn->redis->resolver == NULL) {
        /* this stays the cause only if there is no address to try */
        ngx_log_error(NGX_LOG_ERR, &conn->log, 0,
                      "cannot be resolved without \"resolver\" in the http "
                      "block");
        start_connecting(conn);
        return;
    }

    query = ngx_resolve_start(conn->redis->resolver, NULL);

    if (query) {
        query->name.data = conn->node->host;
        query->name.len = ngx_strlen(conn->node->host);
        query->handler = resolved;
        query->data = conn;
        query->cancelable = 1;

        /* a late answer still fills the cache for the next attempt */
        query->timeout = conn->redis->conf->timeout / 2 + 1;

        conn->query = query;
        conn->state = NGX_MCP_REDIS_CONN_CONNECTING;

        if (ngx_resolve_name(query) == NGX_OK) {
            return;
        }

        conn->query = NULL;
    }

    ngx_log_error(NGX_LOG_ERR, &conn->log, 0, "the resolver cannot be asked");
    start_connecting(conn);
}

static void
secured(ngx_connection_t *c)
{
    SSL                  *ssl = c->ssl->connection;
    long                  rc = SSL_get_verify_result(ssl);
    ngx_mcp_redis_conn_t *conn = c->data;

    /* an anonymous cipher suite leaves the result at X509_V_OK */
    ngx_flag_t sent = SSL_get_peer_cert_chain(ssl) != NULL;

    if (!c->ssl->handshaked) {
        broken(conn);

    } else if (conn->redis->ssl_conf.verify && (!sent || rc != X509_V_OK)) {
        ngx_mcp_redis_conn_fail(conn, "certificate refused (%s)",
                                sent ? X509_verify_cert_error_string(rc)
                                     : "none was sent");

    } else {
        conn_ready(conn);
    }
}

static void
on_connect(ngx_event_t *ev)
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
        disconnect(conn);
        start_connecting(conn);
        return;
    }

    conn->progress = 1;

    if (!conn->redis->conf->tls) {
        conn_ready(conn);
        return;
    }

    c->pool = ngx_create_pool(512, &conn->log);

    if (c->pool == NULL
        || ngx_mcp_redis_tls_start(conn->redis, c, conn->node) != NGX_OK)
    {
        broken(conn);
        return;
    }

    if (ngx_ssl_handshake(c) == NGX_AGAIN) {
        c->ssl->handler = secured;
        return;
    }

    secured(c);
}

static void
start_connecting(ngx_mcp_redis_conn_t *conn)
{
    ngx_int_t             rc = NGX_ERROR;
    ngx_str_t             name = {ngx_strlen(conn->name), conn->name};
    ngx_mcp_redis_addr_t *addr;
    ngx_mcp_redis_node_t *node = conn->node;
    ngx_peer_connection_t peer;

    while (rc != NGX_OK && rc != NGX_AGAIN) {
        if (conn->tried >= node->naddrs) {
            broken(conn);
            return;
        }

        conn->tried++;
        addr = &node->addrs[node->next++ % node->naddrs];

        ngx_memzero(&peer, sizeof(ngx_peer_connection_t));
        peer.sockaddr = &addr->sockaddr.sockaddr;
        peer.socklen = addr->socklen;
        peer.name = &name;
        peer.get = ngx_event_get_peer;
        peer.log = &conn->log;
        peer.so_keepalive = 1;

        rc = ngx_event_connect_peer(&peer);
    }

    conn->state = NGX_MCP_REDIS_CONN_CONNECTING;
    conn->connection = peer.connection;
    conn->connection->data = conn;
    conn->connection->read->handler = on_connect;
    conn->connection->write->handler = on_connect;

    if (rc == NGX_OK) {
        on_connect(conn->connection->write);
    }
}
