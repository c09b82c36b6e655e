/* What the files of redis/ share, from the wire format up to the client. */

#ifndef NGX_MCP_REDIS_PRIVATE_H
#define NGX_MCP_REDIS_PRIVATE_H

#include "redis/redis.h"

#include <hiredis/hiredis.h>

/* resp.c: the wire format, with bounds on what a server sends. */

#define NGX_MCP_REDIS_MAX_REPLY ((size_t) 32 * 1024 * 1024)

/* Zeroed, it is ready for a connection's first byte. */
typedef struct {
    redisReader *reader; /* made on first use */
    size_t       held;   /* memory that the unfinished reply takes */
} ngx_mcp_redis_input_t;

ngx_int_t ngx_mcp_redis_encode(ngx_mcp_buffer_t *out, ngx_str_t *args,
                               ngx_uint_t nargs);

ngx_int_t ngx_mcp_redis_feed(ngx_mcp_redis_input_t *in, u_char *data,
                             size_t len);

/*
 * Returns NULL, or what is wrong with the input. "reply" is NULL until one is
 * complete, and is released with freeReplyObject().
 */
const char *ngx_mcp_redis_decode(ngx_mcp_redis_input_t *in, redisReply **reply);

/* Whether "reply" is an error whose first word is "code". */
ngx_flag_t ngx_mcp_redis_is_error(redisReply *reply, const char *code);

/* An array's element if it exists and has that type, or NULL. */
redisReply *ngx_mcp_redis_element(redisReply *array, size_t index, int type);

static ngx_inline ngx_str_t
ngx_mcp_redis_text(redisReply *reply)
{
    ngx_str_t text = {reply->len, (u_char *) reply->str};

    return text;
}

/* node.c: a server to connect to, configured or named by another one. */

#define NGX_MCP_REDIS_MAX_ADDRS 8

typedef struct {
    ngx_sockaddr_t sockaddr; /* with the port */
    socklen_t      socklen;  /* its length */
} ngx_mcp_redis_addr_t;

/* Holds no pointers, so that it can be copied. */
typedef struct {
    u_char     host[NGX_MCP_REDIS_MAX_HOST + 1]; /* empty for a unix socket */
    in_port_t  port;                             /* 0 for a unix socket */
    ngx_flag_t named;  /* the host is a name, not an address */
    ngx_uint_t next;   /* turns through "addrs" */
    ngx_uint_t naddrs; /* 0 until a name is resolved */

    ngx_mcp_redis_addr_t addrs[NGX_MCP_REDIS_MAX_ADDRS]; /* the last known */
} ngx_mcp_redis_node_t;

/* Leaves the node untouched if "host" or "port" cannot be one. */
ngx_int_t ngx_mcp_redis_node_set(ngx_mcp_redis_node_t *node, ngx_str_t *host,
                                 ngx_int_t port);

void ngx_mcp_redis_node_add(ngx_mcp_redis_node_t *node,
                            struct sockaddr *sockaddr, socklen_t socklen);

/* Blocks on DNS. A name that does not resolve is left to "resolver". */
ngx_int_t ngx_mcp_redis_node_configure(ngx_conf_t           *cf,
                                       ngx_mcp_redis_node_t *node,
                                       ngx_mcp_redis_url_t  *url,
                                       ngx_resolver_t       *resolver);

ngx_flag_t ngx_mcp_redis_node_is(ngx_mcp_redis_node_t *node, ngx_str_t *host,
                                 ngx_int_t port);

/* Writes "host:port" or "unix:PATH" and returns its end. */
u_char *ngx_mcp_redis_node_name(ngx_mcp_redis_node_t *node, u_char *p,
                                u_char *last);

/* tls.c: the context of TLS, and its start on each connection. */

ngx_int_t ngx_mcp_redis_tls_create(ngx_conf_t *cf, ngx_mcp_redis_t *redis);

/* Makes "c" ready for ngx_ssl_handshake() with "node". */
ngx_int_t ngx_mcp_redis_tls_start(ngx_mcp_redis_t *redis, ngx_connection_t *c,
                                  ngx_mcp_redis_node_t *node);

/*
 * conn.c: one connection to one node: DNS, TCP, TLS, then commands out and
 * replies in. Its handlers run only from events, never from the functions
 * below, and may close or reopen it. None of its timers keeps a worker alive.
 */

#define NGX_MCP_REDIS_MAX_ERROR 512

typedef void (*ngx_mcp_redis_reply_pt)(ngx_mcp_redis_t *redis,
                                       redisReply      *reply);
typedef void (*ngx_mcp_redis_failure_pt)(ngx_mcp_redis_t *redis);

typedef enum {
    NGX_MCP_REDIS_CONN_CLOSED = 0,
    NGX_MCP_REDIS_CONN_OPENING,    /* until its first step */
    NGX_MCP_REDIS_CONN_CONNECTING, /* it waits for DNS, TCP or TLS */
    NGX_MCP_REDIS_CONN_RESOLVED,   /* DNS has answered, or failed to */
    NGX_MCP_REDIS_CONN_READY,      /* commands are written */
    NGX_MCP_REDIS_CONN_NO_MEMORY   /* a command was lost; it will fail */
} ngx_mcp_redis_conn_state_e;

/* Starts zeroed, but for the first field. */
typedef struct {
    ngx_mcp_redis_t           *redis;      /* whose it is */
    ngx_mcp_redis_reply_pt     on_reply;   /* gets each reply in order */
    ngx_mcp_redis_failure_pt   on_failure; /* after it is closed; may be NULL */
    ngx_mcp_redis_conn_state_e state;      /* how far it has come */

    ngx_mcp_redis_node_t *node;       /* must stay the same until READY */
    ngx_uint_t            tried;      /* addresses of the node tried so far */
    ngx_resolver_ctx_t   *query;      /* while the resolver is asked */
    ngx_connection_t     *connection; /* once an address is tried */

    ngx_mcp_buffer_t      out;      /* commands, encoded */
    size_t                written;  /* how much of them is gone */
    ngx_mcp_redis_input_t in;       /* the reply being read */
    ngx_uint_t            expected; /* replies still to come */
    ngx_flag_t            blocked;  /* the socket took no more output */

    ngx_event_t wake;      /* takes the next step at the end of this turn */
    ngx_event_t tick;      /* runs while a reply is expected */
    ngx_flag_t  progress;  /* something moved since the last tick */
    ngx_uint_t  silent;    /* ticks in a row without progress */
    ngx_flag_t  timed_out; /* the failure took the whole timeout */

    ngx_log_t log;   /* keeps nginx's messages in "cause", out of the log */
    ngx_str_t error; /* address and cause of the last failure */

    u_char name[NGX_MCP_REDIS_MAX_HOST + sizeof("[]:65535")]; /* the node's */
    u_char cause[NGX_MCP_REDIS_MAX_ERROR];      /* nginx's last message */
    u_char error_text[NGX_MCP_REDIS_MAX_ERROR]; /* holds "error" */
} ngx_mcp_redis_conn_t;

/* Commands may be sent at once: they wait for the connection. */
void ngx_mcp_redis_conn_open(ngx_mcp_redis_conn_t    *conn,
                             ngx_mcp_redis_node_t    *node,
                             ngx_mcp_redis_reply_pt   on_reply,
                             ngx_mcp_redis_failure_pt on_failure);

void ngx_mcp_redis_conn_send(ngx_mcp_redis_conn_t *conn, ngx_str_t *args,
                             ngx_uint_t nargs);

/* Sends AUTH if there is a password; "user" may be empty. */
void ngx_mcp_redis_conn_auth(ngx_mcp_redis_conn_t *conn, ngx_str_t *user,
                             ngx_str_t *password);

/* Writes what the socket takes now, and calls no handler. */
ngx_int_t ngx_mcp_redis_conn_write(ngx_mcp_redis_conn_t *conn);

void ngx_mcp_redis_conn_close(ngx_mcp_redis_conn_t *conn);

/* Sets "error" to the node's name and this cause. */
void ngx_mcp_redis_conn_blame(ngx_mcp_redis_conn_t *conn, const char *fmt, ...);

/* Closes, and calls "on_failure" with "error" as it stands. */
void ngx_mcp_redis_conn_drop(ngx_mcp_redis_conn_t *conn);

#define ngx_mcp_redis_conn_fail(conn, ...)                                     \
    (ngx_mcp_redis_conn_blame(conn, __VA_ARGS__), ngx_mcp_redis_conn_drop(conn))

/* Events are made before the worker's log exists, and get it when timed. */
void ngx_mcp_redis_event_after(ngx_event_t *ev, ngx_msec_t delay);

/*
 * client.c keeps the queue and runs it on the primary; discover.c finds that
 * primary.
 */

#define NGX_MCP_REDIS_MAX_LEARNED 16

/* The arguments before a script's keys: EVAL, the script, the key count. */
#define NGX_MCP_REDIS_EVAL_ARGS 3

typedef enum {
    NGX_MCP_REDIS_UNUSED = 0,  /* nothing has been run yet */
    NGX_MCP_REDIS_DISCOVERING, /* commands wait for a primary */
    NGX_MCP_REDIS_UP,          /* commands are sent */
    NGX_MCP_REDIS_PAUSED,      /* they wait behind some that were turned away */
    NGX_MCP_REDIS_DOWN,        /* they are declined; the search goes on */
    NGX_MCP_REDIS_CLOSED       /* they are declined for good */
} ngx_mcp_redis_state_e;

/* How a pause ends. Of several causes, the one listed last decides. */
typedef enum {
    NGX_MCP_REDIS_RESEND = 0, /* at once, with the scripts sent whole */
    NGX_MCP_REDIS_MIGRATING,  /* likewise, after a slot has had time to move */
    NGX_MCP_REDIS_MOVED       /* at "discover.primary" */
} ngx_mcp_redis_pause_e;

typedef struct {
    ngx_mcp_redis_node_t *nodes;   /* the URLs', then those of a cluster */
    ngx_uint_t            nseeds;  /* how many are the URLs' */
    ngx_uint_t            nnodes;  /* how many there are in all */
    ngx_uint_t            cursor;  /* the one to ask */
    ngx_mcp_redis_node_t  primary; /* the one in use, or pointed to */

    ngx_event_t timer;  /* the next attempt; while up, the next look around */
    ngx_uint_t  failed; /* nodes that failed in this round */
    ngx_uint_t  hops;   /* redirections followed from the node at the cursor */
    ngx_uint_t  rounds; /* failed rounds since a script last ran */
    ngx_msec_t  found;  /* when the primary was reached */
    ngx_uint_t  logins; /* ways of AUTH tried on this sentinel */

    ngx_flag_t replica; /* the node said that it is one */
    ngx_flag_t cluster; /* the node said that it is in one */
} ngx_mcp_redis_discover_t;

struct ngx_mcp_redis_s {
    ngx_mcp_redis_conf_t    *conf;     /* credentials and timeout */
    ngx_ssl_t                ssl;      /* nginx's context, with conf->tls */
    ngx_mcp_redis_ssl_conf_t ssl_conf; /* a copy: nginx rewrites file names */
    ngx_resolver_t          *resolver; /* the http block's, or NULL */
    ngx_str_t               *eval;     /* the probe: EVAL, text, count, keys */
    ngx_uint_t               neval;    /* its length */
    ngx_mcp_redis_state_e    state;    /* what happens to a new command */
    ngx_mcp_redis_discover_t discover; /* where the primary is */
    ngx_mcp_redis_conn_t     data;     /* to the primary */
    ngx_mcp_redis_conn_t control;  /* to a sentinel, or for a cluster's map */
    ngx_uint_t           connects; /* names the last connection to a primary */

    ngx_mcp_redis_t *first; /* carries its commands, unless that is "alone" */
    ngx_flag_t       alone; /* its connection cannot serve other namespaces */
    ngx_uint_t       refs;  /* open clients that it may serve, itself too */

    ngx_queue_t sent;     /* commands that await their reply */
    ngx_queue_t returned; /* those turned away before they ran */
    ngx_queue_t waiting;  /* those not sent yet */
    ngx_uint_t  commands; /* its own, in whichever client's queues */
    ngx_msec_t  used;     /* when one was last queued here */
    size_t      bytes;    /* the size of its own */

    ngx_event_t           resume; /* ends a pause */
    ngx_mcp_redis_pause_e pause;  /* what it does then */

    ngx_flag_t stuck;       /* no script has run since one was turned away */
    ngx_msec_t stuck_since; /* when that was */

    ngx_event_t hold; /* keeps the worker alive while commands are pending */
    ngx_uint_t  held; /* times it has expired in an exiting worker */

    uint64_t scripts; /* a bit for each that this connection has sent whole */

    ngx_str_t error;                               /* why runs are declined */
    u_char    error_text[NGX_MCP_REDIS_MAX_ERROR]; /* holds "error" */
};

static ngx_inline ngx_flag_t
ngx_mcp_redis_connected(ngx_mcp_redis_t *redis)
{
    return redis->state == NGX_MCP_REDIS_UP
           || redis->state == NGX_MCP_REDIS_PAUSED;
}

/* client.c */
void ngx_mcp_redis_client_up(ngx_mcp_redis_t *redis);
void ngx_mcp_redis_client_stop(ngx_mcp_redis_t      *redis,
                               ngx_mcp_redis_state_e state, ngx_str_t *error);

/* During a greeting: leaves the other clients to connect for themselves. */
void ngx_mcp_redis_client_part(ngx_mcp_redis_t *redis);

/* Goes over to "discover.primary" once the replies in flight are in. */
void ngx_mcp_redis_client_move(ngx_mcp_redis_t *redis);

/* discover.c */
void ngx_mcp_redis_discover_step(ngx_event_t *ev);
void ngx_mcp_redis_discover_start(ngx_mcp_redis_t *redis);

/* Takes the client down and starts a new round after a pause. */
void ngx_mcp_redis_discover_later(ngx_mcp_redis_t *redis, ngx_str_t *error);

/* Connects to a node, which becomes the primary if it passes as one. */
void ngx_mcp_redis_greet(ngx_mcp_redis_t *redis, ngx_mcp_redis_node_t *node);

/* Sets "discover.primary" from a MOVED error; else NGX_DECLINED. */
ngx_int_t ngx_mcp_redis_cluster_moved(ngx_mcp_redis_t *redis,
                                      redisReply      *reply);

ngx_flag_t ngx_mcp_redis_cluster_migrating(redisReply *reply);

#endif
