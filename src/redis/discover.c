/*
 * Finds the primary. A round asks each known node once; a node is the primary
 * if it says so and runs a script on the client's keys.
 */

#include "redis/private.h"

#define NGX_MCP_REDIS_MAX_HOPS 4
#define NGX_MCP_REDIS_MIN_BACKOFF 50
#define NGX_MCP_REDIS_MAX_BACKOFF 1000

#define NGX_MCP_REDIS_SENTINEL_POLL 500

#define NGX_MCP_REDIS_SURVEY_EVERY 30000

/* In a range of CLUSTER SLOTS, the nodes follow the first and last slot. */
#define NGX_MCP_REDIS_FIRST_NODE 2

void
ngx_mcp_redis_discover_later(ngx_mcp_redis_t *redis, ngx_str_t *error)
{
    ngx_msec_t                delay;
    ngx_mcp_redis_discover_t *discover = &redis->discover;

    delay = NGX_MCP_REDIS_MIN_BACKOFF << ngx_min(discover->rounds, 5);
    delay = ngx_min(delay, NGX_MCP_REDIS_MAX_BACKOFF);

    discover->rounds++;
    discover->failed = 0;

    ngx_mcp_redis_conn_close(&redis->control);
    ngx_mcp_redis_event_after(&discover->timer,
                              delay - ngx_random() % (delay / 2));

    ngx_mcp_redis_client_stop(redis, NGX_MCP_REDIS_DOWN, error);
}

/* The node at the cursor was of no use: goes on to the next. */
static void
next(ngx_mcp_redis_t *redis, ngx_mcp_redis_conn_t *failed)
{
    ngx_mcp_redis_discover_t *discover = &redis->discover;

    discover->cursor = (discover->cursor + 1) % discover->nnodes;

    /* the other nodes would only point to the same dead primary */
    if (++discover->failed >= discover->nnodes
        || failed->node == &discover->primary)
    {
        ngx_mcp_redis_discover_later(redis, &failed->error);
        return;
    }

    ngx_mcp_redis_event_after(&discover->timer, 0);

    if (failed->timed_out) {
        ngx_mcp_redis_client_stop(redis, NGX_MCP_REDIS_DOWN, &failed->error);
    }
}

static void
greeting_failed(ngx_mcp_redis_t *redis)
{
    next(redis, &redis->data);
}

static ngx_flag_t
hello_says(redisReply *hello, char *name, char *value)
{
    size_t      i;
    redisReply *n, *v;

    for (i = 0; i < hello->elements; i += 2) {
        n = ngx_mcp_redis_element(hello, i, REDIS_REPLY_STRING);
        v = ngx_mcp_redis_element(hello, i + 1, REDIS_REPLY_STRING);

        if (n && v && ngx_strcmp(n->str, name) == 0) {
            return ngx_strcmp(v->str, value) == 0;
        }
    }

    return 0;
}

/* The last two replies of a greeting are those of HELLO and of the probe. */
static void
greeted(ngx_mcp_redis_t *redis, redisReply *reply)
{
    ngx_flag_t                error = reply->type == REDIS_REPLY_ERROR;
    ngx_mcp_redis_conn_t     *conn = &redis->data;
    ngx_mcp_redis_discover_t *discover = &redis->discover;

    if (conn->expected > 1) {
        if (error) {
            ngx_mcp_redis_conn_fail(conn, "%s", reply->str);
        }

        return;
    }

    /* an error of HELLO is left to the probe, whose wording is clearer */
    if (conn->expected == 1) {
        discover->replica = hello_says(reply, "role", "replica");
        discover->cluster = hello_says(reply, "mode", "cluster");

        if (hello_says(reply, "mode", "sentinel")) {
            ngx_mcp_redis_conn_fail(
                conn, "is a sentinel; add \"sentinel=NAME\" to \"mcp_redis\"");
        }

        return;
    }

    /* another namespace may be on another shard, or allowed where this is not
     */

    if (discover->cluster || ngx_mcp_redis_is_error(reply, "NOPERM")) {
        ngx_mcp_redis_client_part(redis);
    }

    if (discover->hops < NGX_MCP_REDIS_MAX_HOPS
        && ngx_mcp_redis_cluster_moved(redis, reply) == NGX_OK)
    {
        discover->hops++;
        ngx_mcp_redis_greet(redis, &discover->primary);
        return;
    }

    /* queued commands may outwait a migration; one that is down stays so */
    if (error
        && !(redis->state == NGX_MCP_REDIS_DISCOVERING
             && ngx_mcp_redis_cluster_migrating(reply)))
    {
        ngx_mcp_redis_conn_fail(conn, "%s", reply->str);
        return;
    }

    if (discover->replica) {
        ngx_mcp_redis_conn_fail(conn, "is a read-only replica");
        return;
    }

    if (conn->node != &discover->primary) {
        discover->primary = *conn->node;
    }

    discover->found = ngx_current_msec;
    discover->failed = 0;
    discover->hops = 0;

    ngx_mcp_redis_event_after(&discover->timer, 0);
    ngx_mcp_redis_client_up(redis);
}

/* HELLO tells the role as ROLE does, but no ACL can withhold it. */
void
ngx_mcp_redis_greet(ngx_mcp_redis_t *redis, ngx_mcp_redis_node_t *node)
{
    u_char                db[NGX_INT_T_LEN];
    ngx_str_t             hello[] = {ngx_string("HELLO"), ngx_string("2")};
    ngx_str_t             select[] = {ngx_string("SELECT"), {0, db}};
    ngx_mcp_redis_conf_t *conf = redis->conf;
    ngx_mcp_redis_conn_t *conn = &redis->data;

    ngx_mcp_event_cancel(&redis->discover.timer);
    ngx_mcp_redis_conn_open(conn, node, greeted, greeting_failed);
    ngx_mcp_redis_conn_auth(conn, &conf->user, &conf->password);

    if (conf->db) {
        select[1].len = ngx_sprintf(db, "%ui", conf->db) - db;
        ngx_mcp_redis_conn_send(conn, select, 2);
    }

    ngx_mcp_redis_conn_send(conn, hello, 2);
    ngx_mcp_redis_conn_send(conn, redis->eval, redis->neval);
}

void
ngx_mcp_redis_discover_start(ngx_mcp_redis_t *redis)
{
    ngx_mcp_redis_discover_t *discover = &redis->discover;

    ngx_mcp_redis_conn_close(&redis->control);

    /* a server that hangs up after each greeting must not cause a spin */
    ngx_mcp_redis_event_after(&discover->timer,
                              ngx_current_msec - discover->found
                                      < NGX_MCP_REDIS_MIN_BACKOFF
                                  ? NGX_MCP_REDIS_MIN_BACKOFF
                                  : 0);
}

/* Sets "node" to an address that a server gave. */
static ngx_int_t
discover_name(ngx_mcp_redis_t *redis, ngx_mcp_redis_node_t *node,
              ngx_str_t *host, ngx_int_t port)
{
    ngx_uint_t            i, j;
    ngx_mcp_redis_node_t *seed;

    if (ngx_mcp_redis_node_set(node, host, port) != NGX_OK) {
        return NGX_ERROR;
    }

    /* a name that the URLs have too needs no "resolver" */
    for (i = 0; i < redis->discover.nseeds && node->naddrs == 0; i++) {
        seed = &redis->discover.nodes[i];

        if (!ngx_mcp_redis_node_is(seed, host, seed->port)) {
            continue;
        }

        for (j = 0; j < seed->naddrs; j++) {
            ngx_mcp_redis_node_add(node, &seed->addrs[j].sockaddr.sockaddr,
                                   seed->addrs[j].socklen);
        }
    }

    return NGX_OK;
}

static void
sentinel_query(ngx_mcp_redis_t *redis)
{
    ngx_str_t args[] = {ngx_string("SENTINEL"),
                        ngx_string("GET-MASTER-ADDR-BY-NAME"),
                        redis->conf->sentinel};

    ngx_mcp_redis_conn_send(&redis->control, args, 3);
}

static void
sentinel_failed(ngx_mcp_redis_t *redis)
{
    ngx_mcp_redis_discover_t *discover = &redis->discover;

    if (redis->data.state == NGX_MCP_REDIS_CONN_CLOSED) {
        next(redis, &redis->control);
        return;
    }

    /* the primary needs no sentinel to go on serving */
    discover->cursor = (discover->cursor + 1) % discover->nnodes;
    ngx_mcp_redis_event_after(&discover->timer, NGX_MCP_REDIS_SENTINEL_POLL);
}

static ngx_int_t
sentinel_heed(ngx_mcp_redis_t *redis, redisReply *reply)
{
    ngx_int_t             port;
    ngx_str_t             host;
    redisReply           *h, *p;
    ngx_mcp_redis_node_t *primary = &redis->discover.primary;

    h = ngx_mcp_redis_element(reply, 0, REDIS_REPLY_STRING);
    p = ngx_mcp_redis_element(reply, 1, REDIS_REPLY_STRING);
    if (h == NULL || p == NULL) {
        return NGX_ERROR;
    }

    host = ngx_mcp_redis_text(h);
    port = ngx_atoi((u_char *) p->str, p->len);

    if (redis->data.state != NGX_MCP_REDIS_CONN_CLOSED
        && ngx_mcp_redis_node_is(primary, &host, port))
    {
        return NGX_OK;
    }

    if (discover_name(redis, primary, &host, port) != NGX_OK) {
        return NGX_ERROR;
    }

    if (ngx_mcp_redis_connected(redis)) {
        ngx_mcp_redis_client_move(redis);

    } else {
        ngx_mcp_redis_greet(redis, primary);
    }

    return NGX_OK;
}

static void
sentinel_replied(ngx_mcp_redis_t *redis, redisReply *reply)
{
    ngx_str_t             nobody = ngx_null_string;
    ngx_uint_t           *logins = &redis->discover.logins;
    ngx_mcp_redis_conf_t *conf = redis->conf;
    ngx_mcp_redis_conn_t *conn = &redis->control;

    if (conn->expected && reply->type == REDIS_REPLY_ERROR
        && conf->sentinel_password.len)
    {
        ngx_mcp_redis_conn_fail(
            conn, "the sentinel refuses \"sentinel_password_file=\": %s",
            reply->str);
        return;
    }

    /* otherwise AUTH's own reply adds nothing to that of the query behind it */
    if (conn->expected) {
        return;
    }

    /*
     * A sentinel with no password of its own gets the primary's if it wants
     * one: as the URL's user, then as the default user, which "requirepass"
     * sets up.
     */

    if (conf->sentinel_password.len == 0 && conf->password.len
        && *logins < (conf->user.len ? 2 : 1)
        && (ngx_mcp_redis_is_error(reply, "NOAUTH")
            || ngx_mcp_redis_is_error(reply, "NOPERM")))
    {
        ngx_mcp_redis_conn_auth(conn, (*logins)++ == 0 ? &conf->user : &nobody,
                                &conf->password);
        sentinel_query(redis);
        return;
    }

    ngx_mcp_redis_event_after(&redis->discover.timer,
                              NGX_MCP_REDIS_SENTINEL_POLL);

    if (sentinel_heed(redis, reply) == NGX_OK) {
        return;
    }

    if (reply->type == REDIS_REPLY_ERROR) {
        ngx_mcp_redis_conn_fail(conn, "refused as a sentinel: %s", reply->str);

    } else {
        ngx_mcp_redis_conn_fail(conn, "the sentinel knows no primary \"%V\"",
                                &conf->sentinel);
    }
}

/*
 * ASK is not followed. The importing node refuses a script while one of its
 * keys is missing, as one of a client's always is, and rightly so: the script's
 * data is on two nodes until the migration ends and the old one says MOVED.
 */
ngx_flag_t
ngx_mcp_redis_cluster_migrating(redisReply *reply)
{
    return ngx_mcp_redis_is_error(reply, "TRYAGAIN")
           || ngx_mcp_redis_is_error(reply, "ASK");
}

/* "MOVED SLOT HOST:PORT", where no host means the same one. */
ngx_int_t
ngx_mcp_redis_cluster_moved(ngx_mcp_redis_t *redis, redisReply *reply)
{
    char                 *space, *colon;
    ngx_int_t             port;
    ngx_str_t             host;
    ngx_mcp_redis_node_t *primary = &redis->discover.primary, *from;

    if (!ngx_mcp_redis_is_error(reply, "MOVED")) {
        return NGX_DECLINED;
    }

    space = strrchr(reply->str, ' ');
    colon = space ? strrchr(space, ':') : NULL;
    if (colon == NULL) {
        return NGX_DECLINED;
    }

    host.data = (u_char *) space + 1;
    host.len = colon - space - 1;
    port = ngx_atoi((u_char *) colon + 1, ngx_strlen(colon + 1));

    if (host.len == 0) {
        from = ngx_mcp_redis_connected(redis) ? primary : redis->data.node;
        host.data = from->host;
        host.len = ngx_strlen(from->host);
    }

    /* a survey may be using the node that is about to change */
    ngx_mcp_redis_conn_close(&redis->control);

    return discover_name(redis, primary, &host, port) == NGX_OK ? NGX_OK
                                                                : NGX_DECLINED;
}

static void
cluster_learn(ngx_mcp_redis_t *redis, redisReply *node)
{
    ngx_str_t                 host;
    ngx_uint_t                i;
    redisReply               *name, *port;
    ngx_mcp_redis_discover_t *discover = &redis->discover;

    name = ngx_mcp_redis_element(node, 0, REDIS_REPLY_STRING);
    port = ngx_mcp_redis_element(node, 1, REDIS_REPLY_INTEGER);

    if (port == NULL
        || discover->nnodes == discover->nseeds + NGX_MCP_REDIS_MAX_LEARNED)
    {
        return;
    }

    host.data =
        name && name->len ? (u_char *) name->str : discover->primary.host;
    host.len = ngx_strlen(host.data);

    for (i = 0; i < discover->nnodes; i++) {
        if (ngx_mcp_redis_node_is(&discover->nodes[i], &host, port->integer)) {
            return;
        }
    }

    if (discover_name(redis, &discover->nodes[i], &host, port->integer)
        == NGX_OK) {
        discover->nnodes++;
    }
}

static void
cluster_replied(ngx_mcp_redis_t *redis, redisReply *reply)
{
    size_t                    i, j;
    redisReply               *range;
    ngx_mcp_redis_discover_t *discover = &redis->discover;

    /* AUTH's own reply adds nothing to that of the query behind it */
    if (redis->control.expected) {
        return;
    }

    if (reply->type != REDIS_REPLY_ARRAY) {
        ngx_mcp_redis_conn_fail(&redis->control, "CLUSTER SLOTS refused: %s",
                                reply->str ? reply->str : "no list");
        return;
    }

    ngx_mcp_redis_conn_close(&redis->control);
    discover->nnodes = discover->nseeds;

    for (i = 0; i < reply->elements; i++) {
        range = reply->element[i];

        for (j = NGX_MCP_REDIS_FIRST_NODE; j < range->elements; j++) {
            cluster_learn(redis, range->element[j]);
        }
    }

    if (discover->cursor >= discover->nnodes) {
        discover->cursor = 0;
    }
}

void
ngx_mcp_redis_discover_step(ngx_event_t *ev)
{
    ngx_str_t        slots[] = {ngx_string("CLUSTER"), ngx_string("SLOTS")};
    ngx_mcp_redis_t *redis = ev->data;
    ngx_mcp_redis_conf_t     *conf = redis->conf;
    ngx_mcp_redis_conn_t     *conn = &redis->control;
    ngx_mcp_redis_discover_t *discover = &redis->discover;

    if (conf->sentinel.len && conn->state == NGX_MCP_REDIS_CONN_CLOSED) {
        discover->logins = 0;

        ngx_mcp_redis_conn_open(conn, &discover->nodes[discover->cursor],
                                sentinel_replied, sentinel_failed);
        ngx_mcp_redis_conn_auth(conn, &conf->sentinel_user,
                                &conf->sentinel_password);
        sentinel_query(redis);

    } else if (conf->sentinel.len) {
        if (conn->expected == 0) {
            sentinel_query(redis);
        }

    } else if (!ngx_mcp_redis_connected(redis)) {
        discover->hops = 0;
        ngx_mcp_redis_greet(redis, &discover->nodes[discover->cursor]);

    } else if (discover->cluster) {
        /* on failure the known nodes stay until this next survey */
        ngx_mcp_redis_event_after(ev, NGX_MCP_REDIS_SURVEY_EVERY);

        /* on a connection of its own, so that a long map holds up no script */
        if (redis->pause != NGX_MCP_REDIS_MOVED) {
            ngx_mcp_redis_conn_open(conn, &discover->primary, cluster_replied,
                                    NULL);
            ngx_mcp_redis_conn_auth(conn, &conf->user, &conf->password);
            ngx_mcp_redis_conn_send(conn, slots, 2);
        }
    }
}
