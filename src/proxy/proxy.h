/* A call's way through, as far as the module file and the streams need it. */

#ifndef NGX_MCP_PROXY_PROXY_H
#define NGX_MCP_PROXY_PROXY_H

#include "http/request.h"
#include "shm/calls.h"

/* too_large.c: a call that is over client_max_body_size. */

/* Has nginx enter the module's locations without their size limit. */
ngx_int_t ngx_mcp_too_large_init(ngx_conf_t *cf);

/* First in the rewrite phase, this puts that limit back, and applies it. */
ngx_int_t ngx_mcp_too_large_handler(ngx_http_request_t *r);

/* classify.c: what a request is. It is refused where a guard is unsure. */

/* mcp_tasks where it is not written: on, with a regard for other APIs. */
#define NGX_MCP_TASKS_IMPLIED 2

/*
 * Sets ctx->kind, method, id, legacy and tasks from a request whose body has
 * arrived. Returns 0, or why the request is refused.
 */
ngx_mcp_outcome_e ngx_mcp_classify(ngx_mcp_ctx_t *ctx);

/*
 * In the rewrite phase, notes the request's upstream for its outcome. Under
 * mcp_inspect, it passes one valid message that every server reads alike, and
 * whose headers agree with it.
 */
ngx_int_t ngx_mcp_inspect_handler(ngx_http_request_t *r);

/* route.c: from a session id, or from none, to a server. */

/* Returns why ctx->id is refused, or 0. */
ngx_mcp_outcome_e ngx_mcp_verify_id(ngx_mcp_ctx_t *ctx, ngx_mcp_id_t *id);

#define ngx_mcp_verify(ctx) ngx_mcp_verify_id(ctx, &(ngx_mcp_id_t){0})

/* Whether the session stays on its unhealthy server, for its tools' state. */
ngx_flag_t ngx_mcp_session_stays(ngx_mcp_ctx_t *ctx);

/* Why a session that a batch, say, has opened must first be admitted, or 0. */
ngx_mcp_outcome_e ngx_mcp_check_unadmitted(ngx_mcp_ctx_t *ctx);

/*
 * Takes a request of any kind over: it ends in one of the request's operations,
 * "send", "wait" or "fail", or in a local response.
 */
void ngx_mcp_route(ngx_mcp_ctx_t *ctx);

/* revision.c: a request goes to a server that serves its revision. */

/* Whether this response is a refusal, and the request is to be routed again. */
ngx_flag_t ngx_mcp_revision_retries(ngx_mcp_ctx_t *ctx, ngx_uint_t status,
                                    const ngx_str_t *body);

/* The server has served a request that has a route.revision. */
void ngx_mcp_revision_settle(ngx_mcp_ctx_t *ctx);

/* sessionless.c and task.c: requests that go by a task, a state or a key. */

/* Reads a request's state and key into ctx->affinity. Returns 0, or why not. */
ngx_mcp_outcome_e ngx_mcp_sessionless_read(ngx_mcp_ctx_t *ctx);

/* Makes attempt.wanted the route's server, if that takes the session. */
ngx_flag_t ngx_mcp_take_wanted(ngx_mcp_ctx_t *ctx);

/* Whether the key of a listening stream has left the stream's server. */
ngx_flag_t ngx_mcp_key_has_moved(ngx_mcp_ctx_t *ctx);

/* Fails a request if one of ctx->tasks is foreign, or else calls "done". */
void ngx_mcp_task_look_up(ngx_mcp_ctx_t *ctx);

/* legacy.c: HTTP+SSE (2024-11-05), whose POSTs carry a route in the URL. */

/* Masks a route in the request line, before any phase can refuse it. */
ngx_int_t ngx_mcp_legacy_mask_handler(ngx_http_request_t *r);

/* Opens the stream's session, and writes its "endpoint" event with a route. */
ngx_mcp_outcome_e ngx_mcp_legacy_open(ngx_mcp_ctx_t             *ctx,
                                      const ngx_mcp_sse_event_t *event);

/* Any request but a listening stream: the location's own handler passes it. */
extern const ngx_mcp_ops_t ngx_mcp_call_ops;

/* Routes such a request, and keeps a call in view from then on. */
void ngx_mcp_call_start(ngx_mcp_ctx_t *ctx);

/* Has the calls that are still open watch for silence and cancellations. */
void ngx_mcp_call_tick(ngx_mcp_upstream_t *up);

/* The handler of worker->on_room. */
void ngx_mcp_queue_serve(ngx_event_t *ev);

/* next.c decides what follows a failed attempt, and attempt.c does it. */

typedef enum {
    NGX_MCP_AFTER_SEND = 0,  /* a server has failed the request */
    NGX_MCP_AFTER_HANDSHAKE, /* or the opening of its shared session */
    NGX_MCP_AFTER_ROUTING,   /* its session is not where it was */
    NGX_MCP_AFTER_READ,      /* and the store has no newer record */
    NGX_MCP_AFTER_MOVE,      /* no other server has room for the session */
    NGX_MCP_AFTER_RECOVERY,  /* anything else has kept it from one */
    NGX_MCP_AFTER_ALL        /* nothing is left to try now */
} ngx_mcp_after_e;

typedef enum {
    NGX_MCP_NEXT_FAIL = 0,
    NGX_MCP_NEXT_END,    /* fail, and end the session as lost */
    NGX_MCP_NEXT_DENY,   /* fail, since its credentials are not the session's */
    NGX_MCP_NEXT_DELETE, /* answer a DELETE in the server's place */
    NGX_MCP_NEXT_STAY,   /* go to the draining server after all */
    NGX_MCP_NEXT_RETRY,  /* be routed anew */
    NGX_MCP_NEXT_OTHER,  /* the same, without the server that has failed */
    NGX_MCP_NEXT_READ,   /* ask the store whether the session has moved */
    NGX_MCP_NEXT_MOVE,   /* give it another server, with no handshake */
    NGX_MCP_NEXT_REPLAY, /* give it a new backend session */
    NGX_MCP_NEXT_WAIT    /* for a write-back, a rival's move or a server */
} ngx_mcp_next_e;

/* What the decision needs beyond the request's context. */
typedef struct {
    ngx_mcp_after_e        after;   /* what has just happened */
    ngx_mcp_outcome_e      failure; /* how; afterwards, what to fail with */
    const ngx_mcp_query_t *read;    /* for AFTER_READ */

    unsigned trusted:1;    /* its credentials are the session's */
    unsigned remote:1;     /* the session's server is another host's */
    unsigned stranded:1;   /* it is a stream in a worker that is exiting */
    unsigned repeatable:1; /* an initialize that another server could take */
    unsigned overdue:1;    /* it has waited long enough for a write-back */
    unsigned listening:1;  /* a stream whose client counts on it by now */
} ngx_mcp_facts_t;

/* Writes only facts->failure and ctx->attempt, and calls nothing of nginx's. */
ngx_mcp_next_e ngx_mcp_next(ngx_mcp_ctx_t *ctx, ngx_mcp_facts_t *facts);

/*
 * Takes over a request whose client has been sent nothing, so that it can be
 * answered or sent anew. AFTER_ROUTING has its cause in ctx->attempt.failover.
 */
void ngx_mcp_go_on(ngx_mcp_ctx_t *ctx, ngx_mcp_after_e after,
                   ngx_mcp_outcome_e failure);

/* response.c and filters.c: a server's response, and its messages. */

/* "stream_starter" takes over a GET that turns out to be a legacy stream. */
void ngx_mcp_filter_init(ngx_mcp_step_pt stream_starter);

/*
 * Makes "message" of an event, and points event->bytes at what is to pass. It
 * returns as ngx_mcp_chain_run(), and the caller frees "message".
 */
ngx_int_t ngx_mcp_filters_event(ngx_mcp_ctx_t *ctx, ngx_mcp_sse_event_t *event,
                                ngx_mcp_message_t *message);

/* meter.c: how each call went, and how long it took. */

typedef struct ngx_mcp_meter_s {
    ngx_mcp_ctx_t *ctx;     /* the request */
    ngx_mcp_call_t call;    /* what it is counted as */
    ngx_flag_t     settled; /* the request has no more to do with it */
    ngx_flag_t     left;    /* a stream is to count it */
    ngx_mcp_result_scanner_t scanner; /* of the server's latest message */
} ngx_mcp_meter_t;

/* Sets ctx->meter, if the request is a call. */
void ngx_mcp_meter_start(ngx_mcp_ctx_t *ctx);

#endif
