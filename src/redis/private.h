/*
 * The inside of a client. client.c keeps the queue and runs it on the primary;
 * discover.c finds that primary.
 */

#ifndef NGX_MCP_REDIS_CLIENT_H
#define NGX_MCP_REDIS_CLIENT_H

#include "redis/conn.h"

#define NGX_MCP_REDIS_MAX_SCRIPTS 64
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

/* The commands of a greeting, in the order in which they are sent. */
typedef enum {
    NGX_MCP_REDIS_AUTH = 0,
    NGX_MCP_REDIS_SELECT,
    NGX_MCP_REDIS_HELLO,
    NGX_MCP_REDIS_PROBE
} ngx_mcp_redis_greeting_e;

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

    ngx_mcp_redis_greeting_e greeting; /* whose reply is next */
    ngx_flag_t               replica;  /* the node said that it is one */
    ngx_flag_t               cluster;  /* the node said that it is in one */
} ngx_mcp_redis_discover_t;

struct ngx_mcp_redis_s {
    ngx_mcp_redis_connector_t connector; /* the configuration */
    ngx_str_t                *eval;     /* the probe: EVAL, text, count, keys */
    ngx_uint_t                neval;    /* its length */
    ngx_mcp_redis_state_e     state;    /* what happens to a new command */
    ngx_mcp_redis_discover_t  discover; /* where the primary is */
    ngx_mcp_redis_conn_t      data;     /* to the primary */
    ngx_mcp_redis_conn_t control;  /* to a sentinel, or for a cluster's map */
    ngx_uint_t           connects; /* primaries reached so far */

    ngx_queue_t sent;     /* commands that await their reply */
    ngx_queue_t returned; /* those turned away before they ran */
    ngx_queue_t waiting;  /* those not sent yet */
    ngx_uint_t  commands; /* how many there are in the three queues */
    size_t      bytes;    /* and their size */

    ngx_event_t           resume; /* ends a pause */
    ngx_mcp_redis_pause_e pause;  /* what it does then */

    ngx_flag_t stuck;       /* no script has run since one was turned away */
    ngx_msec_t stuck_since; /* when that was */

    ngx_event_t hold; /* keeps the worker alive while commands are pending */
    ngx_uint_t  held; /* times it has expired in an exiting worker */

    ngx_mcp_redis_script_t *scripts[NGX_MCP_REDIS_MAX_SCRIPTS]; /* sent whole */
    ngx_uint_t              nscripts; /* on this connection */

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
void ngx_mcp_redis_client_down(ngx_mcp_redis_t *redis, ngx_str_t *error);

/* Goes over to "discover.primary" once the replies in flight are in. */
void ngx_mcp_redis_client_move(ngx_mcp_redis_t *redis);

/* discover.c */
void ngx_mcp_redis_discover_init(ngx_mcp_redis_t *redis);
void ngx_mcp_redis_discover_start(ngx_mcp_redis_t *redis);

/* Takes the client down and starts a new round after a pause. */
void ngx_mcp_redis_discover_later(ngx_mcp_redis_t *redis, ngx_str_t *error);

/* Connects to "discover.primary". */
void ngx_mcp_redis_discover_follow(ngx_mcp_redis_t *redis);

/* Sets "discover.primary" from a MOVED error; else NGX_DECLINED. */
ngx_int_t ngx_mcp_redis_cluster_moved(ngx_mcp_redis_t *redis,
                                      redisReply      *reply);

ngx_flag_t ngx_mcp_redis_cluster_migrating(redisReply *reply);

#endif
