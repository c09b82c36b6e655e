/* A request: its state, headers and body, and the module's answers. */

#ifndef NGX_MCP_HTTP_REQUEST_H
#define NGX_MCP_HTTP_REQUEST_H

#include "format/id.h"
#include "store/store.h"
#include "http/relay.h"

typedef enum {
    NGX_MCP_KIND_PLAIN = 0,      /* no session; it passes as it is */
    NGX_MCP_KIND_INITIALIZE,     /* creates a session */
    NGX_MCP_KIND_CALL,           /* in a session, and not its GET */
    NGX_MCP_KIND_TASK,           /* about a task whose server is known */
    NGX_MCP_KIND_GET,            /* a session's listening stream */
    NGX_MCP_KIND_LISTEN,         /* subscriptions/listen or events/stream */
    NGX_MCP_KIND_LEGACY_GET,     /* the stream of the HTTP+SSE transport */
    NGX_MCP_KIND_SESSIONLESS_GET /* a stateless server's listening stream */
} ngx_mcp_kind_e;

typedef enum {
    NGX_MCP_REQUEST_NEW = 0,    /* before the content phase */
    NGX_MCP_REQUEST_READING,    /* its body is being read */
    NGX_MCP_REQUEST_ROUTING,    /* its session or task is being looked up */
    NGX_MCP_REQUEST_ADMITTING,  /* it waits for room for a session */
    NGX_MCP_REQUEST_RECOVERING, /* it waits for a replay */
    NGX_MCP_REQUEST_QUEUED,     /* it waits for a server, under mcp_queue */
    NGX_MCP_REQUEST_LISTENING,  /* its stream has taken over: see stream.h */
    NGX_MCP_REQUEST_FORWARDED,  /* it waits for the server's header */
    NGX_MCP_REQUEST_DISCARDING, /* the client will not get this response */
    NGX_MCP_REQUEST_BUFFERING,  /* the response is read before it is sent */
    NGX_MCP_REQUEST_RELAYING,   /* an event stream, event by event */
    NGX_MCP_REQUEST_PASSING,    /* the filters have no more to do */
    NGX_MCP_REQUEST_DETACHED,   /* a request of the module's own */
    NGX_MCP_REQUEST_FINISHED
} ngx_mcp_request_e;

/* Why a request cannot go to its session's server as things stand. */
typedef enum {
    NGX_MCP_FAILOVER_NONE = 0,
    NGX_MCP_FAILOVER_LOST,        /* the server does not know the session */
    NGX_MCP_FAILOVER_UNREACHABLE, /* it cannot be connected to */
    NGX_MCP_FAILOVER_GONE,        /* it is marked "down" */
    NGX_MCP_FAILOVER_MISSING,     /* this edge does not list it */
    NGX_MCP_FAILOVER_DORMANT,     /* the session was deleted there */
    NGX_MCP_FAILOVER_DRAINING     /* the server is being emptied */
} ngx_mcp_failover_e;

typedef void (*ngx_mcp_step_pt)(ngx_mcp_ctx_t *ctx);

/* Servers that a request with no session tries, and moves of its key. */
#define NGX_MCP_MAX_ATTEMPTS 16

/* What a request has been through since it was last routed from the start. */
typedef struct {
    ngx_mcp_failover_e failover;   /* what is being dealt with */
    ngx_uint_t         failovers;  /* how many there were */
    ngx_uint_t         admissions; /* that a rival has made void */
    ngx_msec_t         polled; /* since when it lacks its server or record */
    ngx_str_t wanted;      /* where its session should be opened, or empty */
    unsigned  recovered:1; /* it has had its one recovery */
    unsigned  unserved:1;  /* that has failed for want of a server */
} ngx_mcp_attempt_t;

/* What a request waits for, apart from the store's answer. */
typedef struct {
    ngx_event_t         event;   /* continues it outside of filters */
    ngx_mcp_step_pt     step;    /* what that does */
    ngx_pool_cleanup_pt cleanup; /* leaves a replay or an admission, or NULL */
    void               *data;    /* for that */
} ngx_mcp_wait_t;

/* The lookup of the tasks that a request names. */
typedef struct {
    ngx_array_t     ids;  /* ngx_str_t: those still to be looked up */
    ngx_mcp_step_pt done; /* routes the request afterwards */
    ngx_flag_t scoped;    /* the last one is being looked up as its session's */
} ngx_mcp_tasks_t;

/* What keeps a request with no session on one server. */
typedef struct {
    ngx_str_t         server;  /* of its tasks or request state, or empty */
    ngx_mcp_outcome_e outcome; /* if it goes there */
    ngx_mcp_hash_t    key;     /* of its mcp_key, or empty */
    ngx_mcp_step_pt   placed;  /* for a session: goes on with attempt.wanted */
    ngx_uint_t        conflicts;   /* placements of that key that it lost */
    unsigned          scattered:1; /* its tasks have several servers */
    unsigned          keyed:1;     /* its route is its key's */
} ngx_mcp_affinity_t;

/* One attempt's response, while the module has a hand in it. */
typedef struct {
    /* proxy/response.c */
    void (*resume)(ngx_mcp_ctx_t *ctx); /* the step that follows "storing" */
    unsigned needs:8;                   /* the NGX_MCP_NEED_* of its filters */
    unsigned ended:1;                   /* the upstream is done with it */
    unsigned broken:1;                  /* and that was not its proper end */

    /* proxy/response_header.c */
    ngx_str_t issued;     /* a backend id that has no session yet */
    unsigned  creating:1; /* it may open a session */
    unsigned  renamed:1;  /* "issued" is to replace the session's backend id */
    unsigned  header_sent:1; /* its header has been sent */
    unsigned  keepalive:1;   /* the connection was to be kept after it */
    unsigned  refused:1;     /* the module has found it unfit */
    unsigned  retried:1;     /* it refuses the revision; another is asked */

    /* proxy/response_body.c */
    unsigned examined:1; /* a buffered body has been looked at */

    /* proxy/response_events.c */
    unsigned doubted:1;   /* its first event may say that the session is lost */
    unsigned oversize:1;  /* the event that comes in pieces is a response */
    unsigned has_retry:1; /* an event had a "retry" field */
    unsigned answered:1;  /* a response to the call has come */
    unsigned resumable:1; /* an event had an id */
    unsigned paused:1;    /* and the rest is to come on a GET */
    struct ngx_mcp_batch_s *batch; /* what a batch still awaits, or NULL */

    /* proxy/resume.c */
    ngx_str_t tag; /* what its event ids begin with, or empty */

    /* a filter */
    unsigned storing:1; /* it waits for the store */
} ngx_mcp_response_t;

/* How a call and a listening stream differ, for the layers below them. */
typedef struct {
    /* ctx->route is set. "id" is the backend's session id, or NULL. */
    void (*send)(ngx_mcp_ctx_t *ctx, const ngx_str_t *id);
    void (*fail)(ngx_mcp_ctx_t *ctx, ngx_mcp_outcome_e outcome);

    /*
     * Its session is about to be replayed. True if it takes the request over,
     * to fail over again later; otherwise it may name a server. May be NULL.
     */
    ngx_flag_t (*defer)(ngx_mcp_ctx_t *ctx, ngx_str_t *server);

    ngx_mcp_step_pt wait;    /* its session is dormant, or its server busy */
    ngx_mcp_step_pt stop;    /* the request is ending, or is redirected */
    ngx_mcp_step_pt free;    /* its pool is being destroyed; may be NULL */
    ngx_flag_t      retries; /* it tries again by itself after a failure */
} ngx_mcp_ops_t;

struct ngx_mcp_ctx_s {
    ngx_http_request_t  *r;       /* the request */
    ngx_mcp_loc_conf_t  *conf;    /* its location's */
    ngx_mcp_upstream_t  *up;      /* NULL until the module acts on it */
    ngx_http_handler_pt  handler; /* the location's own content handler */
    const ngx_mcp_ops_t *ops;     /* NULL before the precontent phase */
    ngx_pool_t          *pool;    /* r->pool; a stream renews its own */
    ngx_mcp_request_e    state;   /* how far it has come */
    ngx_mcp_kind_e       kind;    /* what it is */
    ngx_mcp_outcome_e    outcome; /* $mcp_outcome */

    unsigned read:1;      /* its body has arrived */
    unsigned loaded:1;    /* "body" is the whole of it */
    unsigned checked:1;   /* its body has passed the strict check */
    unsigned ambiguous:1; /* a server could read its body in another way */
    unsigned swapped:1;   /* its session header is the backend's for now */
    unsigned two_ids:1;   /* it has more than one session header */
    unsigned rpc:1;       /* it has no session, and is JSON-RPC */
    unsigned has_key:1;   /* use.key names its session */
    unsigned legacy:1;    /* its session is one of HTTP+SSE */
    unsigned adopted:1;   /* "record" was rebuilt from the id */
    unsigned lost:1;      /* the response says that the session is unknown */
    unsigned early:1;     /* it is slow, and has had a header of the module's */

    ngx_mcp_reader_t *reader; /* the backend's bytes, unless they just pass */
    ngx_mcp_writer_t *writer; /* what the module sends; made with "reader" */
    ngx_mcp_query_t  *query;  /* made when the store is asked */
    struct ngx_mcp_admission_s *admission; /* while room is sought */
    const struct ngx_mcp_pin_s *pin;       /* the kind that "query" is about */
    struct ngx_mcp_stream_s    *stream;    /* for a listening stream */
    struct ngx_mcp_shared_s    *shared;    /* for a call in a shared session */
    struct ngx_mcp_detached_s  *detached;  /* the owner of a detached request */
    struct ngx_mcp_waiter_s    *waiter;    /* once it has been queued */
    struct ngx_mcp_slow_s   *slow; /* for a call, once it has lasted a while */
    struct ngx_mcp_cancel_s *cancel; /* likewise, in a session */
    struct ngx_mcp_notice_s *notice; /* for a tool call that may get one */
    struct ngx_mcp_meter_s  *meter;  /* for a call, under mcp_call_metrics */

    struct ngx_mcp_policy_s *policy; /* under rules on tools, or NULL */
    uint32_t stream_rules; /* the checksum of its legacy stream's, or 0 */

    ngx_mcp_tasks_t *tasks;   /* NULL unless it names any */
    const char      *refusal; /* a closer message than its outcome's, or NULL */
    ngx_str_t *query_sent;    /* by a legacy client, with its route; or NULL */
    struct ngx_mcp_excess_s *excess; /* for a body that is too large */
    void     **loc_conf; /* with error_page, where that is to apply; or NULL */
    ngx_uint_t page_status;       /* nginx's own for the last failure, or 0 */
    ngx_mcp_affinity_t *affinity; /* NULL if it has none */

    ngx_str_t id; /* the session id as the client knows it */
    ngx_table_elt_t
                  *id_header;  /* the request header that carries it, or NULL */
    ngx_str_t      sent_id;    /* what the backend gets in its place */
    ngx_str_t      owner;      /* the value of mcp_owner */
    ngx_mcp_hash_t owner_hash; /* empty without an owner */
    uint64_t       token;      /* fingerprint of its Authorization, or 0 */
    ngx_str_t      body;       /* once "loaded" */
    ngx_str_t      method;     /* of the JSON-RPC message */

    ngx_mcp_use_t     use;        /* its hold on the session, with the key */
    ngx_mcp_record_t  record;     /* the session, as last seen */
    ngx_mcp_route_t   route;      /* where it goes */
    ngx_mcp_attempt_t attempt;    /* what has gone wrong on the way */
    ngx_mcp_wait_t    wait;       /* what wakes it, and what it must leave */
    ngx_msec_t        queue_time; /* how long it has waited in the queue */
    ngx_mcp_outcome_e cause; /* the failure that it was queued in place of */

    ngx_queue_t fresh;   /* in the worker's list, until it has lasted a while */
    ngx_msec_t  began;   /* when a call was first routed */
    ngx_uint_t  noticed; /* how far it has read the zone's notices */

    ngx_mcp_response_t response; /* see above */
};

#define ngx_mcp_is_success(r) ((r)->headers_out.status / 100 == 2)

#define ngx_mcp_in_session(ctx)                                                \
    ((ctx)->kind == NGX_MCP_KIND_CALL || (ctx)->kind == NGX_MCP_KIND_GET)

/* Whether mcp_key has a value for it. */
#define ngx_mcp_has_key(ctx)                                                   \
    ((ctx)->affinity && !ngx_mcp_hash_empty(&(ctx)->affinity->key))

#define ngx_mcp_listens(ctx) ((ctx)->kind >= NGX_MCP_KIND_GET)

/* Whether the module may have to read or replace the response. */
#define ngx_mcp_is_watched(ctx)                                                \
    ((ctx)->kind != NGX_MCP_KIND_PLAIN || (ctx)->rpc)

/* Whether it is a JSON-RPC message that no session or task has a claim on. */
#define ngx_mcp_is_sessionless(ctx)                                            \
    ((ctx)->kind == NGX_MCP_KIND_PLAIN && (ctx)->rpc)

#define ngx_mcp_log(level, ctx, format, ...)                                   \
    ngx_log_error(level, (ctx)->r->connection->log, 0,                         \
                  format ", session: %*xs", __VA_ARGS__,                       \
                  (ctx)->has_key ? NGX_MCP_LABEL_LEN : 0,                      \
                  (ctx)->use.key.bytes)

#define ngx_mcp_debug(ctx, ...)                                                \
    ngx_mcp_debug_key((ctx)->r->connection->log, &(ctx)->use.key, __VA_ARGS__)

/* Fails the request in the way that its client survives best. */
#define ngx_mcp_fail(ctx, outcome) (ctx)->ops->fail(ctx, outcome)

void ngx_mcp_set_state(ngx_mcp_ctx_t *ctx, ngx_mcp_request_e state);
void ngx_mcp_set_outcome(ngx_mcp_ctx_t *ctx, ngx_mcp_outcome_e outcome);

/* The main request's context, also after an internal redirect, or NULL. */
ngx_mcp_ctx_t *ngx_mcp_ctx_find(ngx_http_request_t *r);

/* That context, or a new one; NULL if memory is short. */
ngx_mcp_ctx_t *ngx_mcp_ctx_get(ngx_http_request_t *r);

/* Makes the reader and the writer, if they do not exist yet. */
ngx_int_t ngx_mcp_ctx_create_io(ngx_mcp_ctx_t *ctx);

/* ctx->affinity, which is made if need be; NULL if memory is short. */
ngx_mcp_affinity_t *ngx_mcp_ctx_affinity(ngx_mcp_ctx_t *ctx);

/* A query about the request's session; NULL if memory is short. */
ngx_mcp_query_t *ngx_mcp_ctx_query(ngx_mcp_ctx_t   *ctx,
                                   ngx_mcp_query_pt handler);

/* Takes a step after "delay", or from the posted events. */
void ngx_mcp_ctx_continue(ngx_mcp_ctx_t *ctx, ngx_mcp_step_pt step,
                          ngx_msec_t delay);

/* The same, for a wait whose deadline is checked with ngx_mcp_waited(). */
void ngx_mcp_ctx_poll(ngx_mcp_ctx_t *ctx, ngx_mcp_step_pt step,
                      ngx_msec_t delay);

#define ngx_mcp_waited(ctx)                                                    \
    ((ctx)->attempt.polled ? ngx_mcp_since((ctx)->attempt.polled) : 0)

/* Enters a state that "cleanup" gets it out of, if it ends meanwhile. */
void ngx_mcp_ctx_await(ngx_mcp_ctx_t *ctx, ngx_mcp_request_e state,
                       ngx_pool_cleanup_pt cleanup, void *data);

/* Forgets every attempt, before the request is routed from the start. */
void ngx_mcp_attempt_reset(ngx_mcp_ctx_t *ctx);

/* Has a request that waits end if its client leaves. */
void ngx_mcp_request_attend(ngx_http_request_t *r);

/* Takes its next step back. */
#define ngx_mcp_ctx_discontinue(ctx) ngx_mcp_event_cancel(&(ctx)->wait.event)

/* Stops whatever the request is waiting for. */
void ngx_mcp_ctx_cancel(ngx_mcp_ctx_t *ctx);

/* In a rewrite phase, lets go of a request that nginx has redirected. */
ngx_int_t ngx_mcp_redirect_handler(ngx_http_request_t *r);

#define NGX_MCP_SESSION_HEADER "Mcp-Session-Id"

/* The first header with this name that is not hidden; "count" may be NULL. */
ngx_table_elt_t *ngx_mcp_header_find(ngx_list_t *headers, const char *name,
                                     ngx_uint_t *count);

/*
 * The same for a request header, in any spelling that FastCGI, uwsgi or a
 * server turns into this name: "Mcp_Session_Id" for "Mcp-Session-Id".
 */
ngx_table_elt_t *ngx_mcp_request_header(ngx_http_request_t *r, const char *name,
                                        ngx_uint_t *count);

/* Finds the session header in that way, and gives it its proper name. */
ngx_table_elt_t *ngx_mcp_request_id_header(ngx_http_request_t *r,
                                           ngx_uint_t         *count);

/* The value of such a request header, or an empty string. */
ngx_str_t ngx_mcp_header_value(ngx_http_request_t *r, const char *name);

/* The Host header, and the path as the client sent it. */
ngx_str_t ngx_mcp_request_host(ngx_http_request_t *r);
ngx_str_t ngx_mcp_request_path(ngx_http_request_t *r);

/* Adds a header, whose strings are not copied. NULL if memory is short. */
ngx_table_elt_t *ngx_mcp_header_add(ngx_list_t *headers, const ngx_str_t *name,
                                    const ngx_str_t *value);

/* If a response's one session header is "from", makes it "to" and says so. */
ngx_flag_t ngx_mcp_response_swap_id(ngx_http_request_t *r,
                                    const ngx_str_t *from, const ngx_str_t *to);

/* Hides a response's session headers, and returns the first one's value. */
ngx_str_t ngx_mcp_response_take_id(ngx_http_request_t *r);

/* Keeps the variables that hold a backend's id from add_header. */
void ngx_mcp_hide_id_variables(ngx_http_request_t *r, ngx_flag_t hidden);

/* Whether a header, which may be NULL, has a word anywhere, in any case. */
ngx_flag_t ngx_mcp_header_mentions(ngx_table_elt_t *h, const char *word);

ngx_flag_t ngx_mcp_response_is_compressed(ngx_http_request_t *r);

/* Keeps proxies from buffering an event stream; "own" if no server began it. */
ngx_int_t ngx_mcp_response_make_events(ngx_http_request_t *r, ngx_flag_t own);

/* Unbuffers an event stream; true if it is one and is not compressed. */
ngx_flag_t ngx_mcp_response_is_events(ngx_http_request_t *r);

/* Gives the backend this session id or, if it is empty, none. */
ngx_int_t ngx_mcp_request_set_id(ngx_mcp_ctx_t *ctx, const ngx_str_t *id);

/* Gives the request the client's id back, for all that is not the backend. */
void ngx_mcp_request_reset_id(ngx_mcp_ctx_t *ctx);

/* Forgets what variables have cached of the parts that are rewritten. */
void ngx_mcp_request_changed(ngx_http_request_t *r);

/* Asks the backend for a response that the module can read. */
ngx_int_t ngx_mcp_request_uncompressed(ngx_http_request_t *r);

/* Sets "body", which must last as long as the request, if there is one. */
void ngx_mcp_body_load(ngx_http_request_t *r, ngx_str_t *body);

/* The whole body, or an empty string if it has not arrived or is enormous. */
ngx_str_t *ngx_mcp_request_body(ngx_mcp_ctx_t *ctx);

/* Sets ctx->method. Unless "thorough", a large body's head alone is read. */
void ngx_mcp_request_method(ngx_mcp_ctx_t *ctx, ngx_flag_t thorough);

/* The string at a path in the body, or an empty string. */
ngx_str_t ngx_mcp_request_string(ngx_mcp_ctx_t *ctx, const char *path);

/* The tool, prompt, resource or task that the message is about. */
ngx_str_t ngx_mcp_request_name(ngx_mcp_ctx_t *ctx);

/* Copies a part of a new body as nginx keeps a body: in a file, if it is large.
 */
ngx_int_t ngx_mcp_request_keep(ngx_http_request_t *r, ngx_str_t *text);

/* Gives the backend a body with edits. ctx->body stays the client's. */
ngx_int_t ngx_mcp_request_set_body(ngx_http_request_t *r, const ngx_str_t *body,
                                   ngx_mcp_json_edit_t *edits, ngx_uint_t n);

/* The responses that the module makes itself. */

/* Sends the error for an outcome, and finalizes the request. */
void ngx_mcp_finalize_error(ngx_mcp_ctx_t *ctx, ngx_mcp_outcome_e outcome);

/* Sends that response, and returns what to finalize the request with. */
ngx_int_t ngx_mcp_send_error(ngx_mcp_ctx_t *ctx, ngx_mcp_outcome_e outcome);

/* The JSON-RPC error for an outcome; returns as ngx_mcp_rpc_error() does. */
ngx_int_t ngx_mcp_error_body(ngx_mcp_ctx_t *ctx, ngx_mcp_outcome_e outcome,
                             ngx_str_t *body);

/* "body" may be NULL. It is JSON, unless a content type has been set. */
void ngx_mcp_finalize_response(ngx_mcp_ctx_t *ctx, ngx_uint_t status,
                               const ngx_str_t *body);

/* Sends a whole response, and returns what to finalize the request with. */
ngx_int_t ngx_mcp_send_response(ngx_http_request_t *r, ngx_uint_t status,
                                const ngx_str_t *body);

/* The content handler of mcp_error. */
ngx_int_t ngx_mcp_error_handler(ngx_http_request_t *r);

/* What a client or a server can take, by the name and revision it gives. */

#define NGX_MCP_QUIRK_DIES 0x01     /* of an error status for its reply */
#define NGX_MCP_QUIRK_ONE_GET 0x02  /* it reopens no GET that ends cleanly */
#define NGX_MCP_QUIRK_NO_RETRY 0x04 /* it takes "retry:" for an error */
#define NGX_MCP_QUIRK_REOPENS 0x08  /* it reopens a GET that ends cleanly */

/* Its revision is older than 2025-11-25, which brought events with no data. */
#define NGX_MCP_QUIRK_OLD 0x10

/* With that: it sees "id:" and "retry:" only in an event, which it parses. */
#define NGX_MCP_QUIRK_NEEDS_DATA 0x20

ngx_uint_t ngx_mcp_client_quirks(ngx_http_request_t *r);

/* By its response to "r", which may be NULL: it allows a session one GET. */
ngx_flag_t ngx_mcp_server_takes_one_get(ngx_http_request_t *r);

/* Stands between nginx and the upstream's balancer, and follows a route. */
ngx_int_t ngx_mcp_peer_init_upstream(ngx_conf_t                   *cf,
                                     ngx_http_upstream_srv_conf_t *us);

/* Has the balancer choose route->server, sending nothing; 0, or why not. */
ngx_mcp_outcome_e ngx_mcp_peer_place(ngx_http_request_t *r,
                                     ngx_mcp_route_t    *route);

#endif
