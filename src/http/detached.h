/*
 * A detached request: one of the module's own, on a connection that has no
 * client, through a location's own proxy_pass or fastcgi_pass.
 */

#ifndef NGX_MCP_HTTP_DETACHED_H
#define NGX_MCP_HTTP_DETACHED_H

#include "http/request.h"

typedef struct {
    ngx_uint_t index; /* of the variable */
    ngx_str_t  value; /* what it is to be */
} ngx_mcp_preset_t;

/* All that a detached request takes from a client's, or from a record. */
typedef struct {
    ngx_mcp_location_t *location; /* the location to pass through */
    ngx_mcp_hash_t      key;      /* the session, for logs */
    ngx_str_t           host;     /* the Host header */
    ngx_str_t           name;     /* $host */
    ngx_str_t           uri;      /* after rewrites */
    ngx_str_t           path;     /* as the client sent it, without the query */
    ngx_str_t           args;     /* the query */
    ngx_flag_t          raw;      /* "path" is what the backend gets */
    ngx_flag_t          located;  /* "uri" still begins with the location */
    ngx_array_t         headers;  /* ngx_keyval_t */
    ngx_array_t         presets;  /* ngx_mcp_preset_t */
    ngx_sockaddr_t      client;   /* the client's address */
    socklen_t           client_len; /* its length */
    ngx_sockaddr_t      local;      /* the address that it came to */
    socklen_t           local_len;  /* its length */
} ngx_mcp_snapshot_t;

/*
 * Copies a client's request into "pool". With "same_message", the headers that
 * describe its JSON-RPC message come along. NULL if memory is short.
 */
ngx_mcp_snapshot_t *ngx_mcp_snapshot_take(ngx_pool_t *pool, ngx_mcp_ctx_t *ctx,
                                          ngx_flag_t same_message);

/* An empty one, from the loopback address; and two ways to add to it. */
ngx_mcp_snapshot_t *ngx_mcp_snapshot_create(ngx_pool_t *pool);
#define ngx_mcp_snapshot_header(t, name, value)                                \
    ngx_mcp_headers_push(&(t)->headers, name, value)
ngx_int_t ngx_mcp_snapshot_preset(ngx_mcp_snapshot_t *t, ngx_uint_t index,
                                  const ngx_str_t *value);

/* These copy into an array of ngx_keyval_t. "except" has patterns, or is NULL.
 */
ngx_int_t ngx_mcp_headers_push(ngx_array_t *to, const ngx_str_t *name,
                               const ngx_str_t *value);
ngx_int_t ngx_mcp_headers_copy(ngx_array_t *to, ngx_list_t *from,
                               const char *const *except);

/* What to send. Each string may be empty. */
typedef struct {
    ngx_uint_t method;     /* NGX_HTTP_GET, NGX_HTTP_POST or NGX_HTTP_DELETE */
    ngx_str_t  backend_id; /* Mcp-Session-Id */
    ngx_str_t  version;    /* MCP-Protocol-Version */
    ngx_str_t  last_event_id; /* Last-Event-ID */
    ngx_str_t  body;          /* JSON; must stay until the request is over */
    ngx_flag_t listens;       /* it is a GET that asks for an event stream */
} ngx_mcp_detached_args_t;

/* The owner sets the first four fields, and never runs inside the request. */
typedef struct ngx_mcp_detached_s {
    ngx_mcp_route_t *route;  /* where to send it; says how it failed */
    ngx_pool_t      *pool;   /* for the response's headers */
    ngx_event_t     *event;  /* posted whenever it advances */
    ngx_flag_t       urgent; /* it counts against max_conns, but goes beyond */

    ngx_http_request_t *r;            /* NULL once it is over */
    ngx_uint_t          status;       /* the backend's, or 0 */
    ngx_array_t        *headers;      /* ngx_keyval_t, but for the session's */
    ngx_str_t           content_type; /* of the response */
    ngx_str_t           issued;       /* the response's Mcp-Session-Id */
    ngx_mcp_reader_t    reader;       /* the response's body */
    unsigned            deleting:1;   /* it is a DELETE */
    unsigned            events:1;     /* that is an event stream */
    unsigned            complete:1;   /* it has come to its proper end */
    unsigned            one_get:1;    /* its server allows a session one GET */
} ngx_mcp_detached_t;

#define ngx_mcp_detached_over(dr) ((dr)->r == NULL)

/* If it cannot be sent, it is over at once, with route->failure set. */
void ngx_mcp_detached_start(ngx_mcp_detached_t *dr, const ngx_mcp_snapshot_t *t,
                            const ngx_mcp_detached_args_t *message);

/* Cuts the request off if it still runs, and frees what was read. */
void ngx_mcp_detached_stop(ngx_mcp_detached_t *dr);

/* Like ngx_mcp_reader_next(); the backend is read only as fast as this is. */
ngx_int_t ngx_mcp_detached_next(ngx_mcp_detached_t  *dr,
                                ngx_mcp_sse_event_t *event);

/*
 * The JSON-RPC response in a JSON or SSE body: NGX_OK, NGX_AGAIN, or
 * NGX_DECLINED if the request is over without one.
 */
ngx_int_t ngx_mcp_detached_response(ngx_mcp_detached_t *dr, ngx_str_t *message);

/* Whether the response says that the session is lost. */
ngx_flag_t ngx_mcp_detached_lost(ngx_mcp_detached_t *dr);

/* Gives a client's response the backend's headers. */
ngx_int_t ngx_mcp_detached_relay_headers(ngx_mcp_detached_t *dr,
                                         ngx_http_request_t *r);

/* For the module's filters. */
ngx_int_t ngx_mcp_detached_header(ngx_mcp_detached_t *dr);
ngx_int_t ngx_mcp_detached_body(ngx_mcp_detached_t *dr, ngx_chain_t *in);

/* A request to one server, with its own pool, a deadline and one handler. */
typedef struct ngx_mcp_oneshot_s ngx_mcp_oneshot_t;

/*
 * Runs once, from an event. It may start "detached" again, within the same
 * deadline, and set a handler for that. When nothing is left, all is freed.
 */
typedef void (*ngx_mcp_oneshot_pt)(ngx_mcp_oneshot_t *shot);

/* The first field of its owner's struct. */
struct ngx_mcp_oneshot_s {
    ngx_mcp_route_t    route;      /* to the server; its pool holds all this */
    ngx_mcp_backend_t *backend;    /* which it keeps; or NULL */
    ngx_mcp_detached_t detached;   /* the request, and its response */
    ngx_connection_t  *connection; /* if it only connects */
    ngx_event_t        event;      /* its progress, or its deadline */
    ngx_mcp_oneshot_pt handler;    /* NULL once it has run */
    ngx_mcp_round_t   *round;      /* which counts it as running; or NULL */
    ngx_msec_t         sent;       /* when it had a connection to go on */
    ngx_flag_t         early;      /* that wants only the response's header */
};

/*
 * A zeroed struct of "size" bytes; NULL if memory is short. Its owner goes on
 * with one of the three below.
 */
void *ngx_mcp_oneshot_create(ngx_mcp_upstream_t *up, const ngx_str_t *server,
                             ngx_mcp_purpose_e purpose, ngx_msec_t timeout,
                             ngx_mcp_oneshot_pt handler, size_t size);

/*
 * Starts "detached" once max_conns and the clients leave it a connection. If
 * they leave it none in time, the handler finds route.crowded set.
 */
void ngx_mcp_oneshot_send(ngx_mcp_oneshot_t *shot, const ngx_mcp_snapshot_t *t,
                          const ngx_mcp_detached_args_t *message);

/* Only connects to a listed backend; route.failure is 0 if that succeeds. */
void ngx_mcp_oneshot_connect(ngx_mcp_oneshot_t *shot);

/* Gives it up, before its handler has run. */
void ngx_mcp_oneshot_free(ngx_mcp_oneshot_t *shot);

/* mcp_health_check: probes each server through the location's own pass. */

/* Begins the probes that are due, unless another worker has. */
void ngx_mcp_health_tick(ngx_mcp_upstream_t *up);

/* Connects to a few servers that refuse, unless some worker just has. */
void ngx_mcp_dial(ngx_mcp_upstream_t *up);

/* At a response's header: has the probes go where this client was served. */
void ngx_mcp_health_note_endpoint(ngx_mcp_ctx_t *ctx);

#endif
