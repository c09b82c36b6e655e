/*
 * A listening stream. The client's request owns the response. A detached
 * request to the backend, which may come and go, brings the events.
 */

#ifndef NGX_MCP_STREAM_STREAM_H
#define NGX_MCP_STREAM_STREAM_H

#include "http/detached.h"
#include "http/request.h"
#include "proxy/proxy.h"
#include "proxy/resume.h"
#include "session/session.h"
#include "shm/worker.h"
#include "store/slots.h"

typedef struct ngx_mcp_stream_s ngx_mcp_stream_t;

/* Takes over a request of the kind LISTEN, or of one of the kinds of GET. */
void ngx_mcp_stream_start(ngx_mcp_ctx_t *ctx);

/* Has the streams that rest take a step, if they may have missed something. */
void ngx_mcp_stream_tick(ngx_mcp_upstream_t *up);

/* What a client is told to wait before it reconnects. */
#define NGX_MCP_RETRY_SOON 500
#define NGX_MCP_RETRY_CALL 5000 /* the most, while a call may wait for it */
#define NGX_MCP_RETRY_LATE 300000

/* Whether it is a GET of the Streamable HTTP transport. */
#define ngx_mcp_stream_is_get(stream)                                          \
    ((stream)->ctx->kind == NGX_MCP_KIND_GET                                   \
     || (stream)->ctx->kind == NGX_MCP_KIND_SESSIONLESS_GET)

/* Whether its client is known to wait on it for a call's response. */
#define ngx_mcp_stream_has_call(stream) ngx_mcp_resume_is_call((stream)->ctx)

/* Between two steps of a stream that does not rest. */
#define NGX_MCP_STREAM_TICK 1000

/* The bounds of a stream's back-off. */
#define NGX_MCP_FIRST_BACKOFF 250
#define NGX_MCP_LONGEST_BACKOFF 30000

typedef enum {
    NGX_MCP_STREAM_IS_ROUTING = 0, /* its server is being found */
    NGX_MCP_STREAM_IS_FAILING,     /* that has failed, with "failure" */
    NGX_MCP_STREAM_IS_QUEUED,      /* for a slot */
    NGX_MCP_STREAM_IS_ATTACHING,   /* the backend has yet to take it */
    NGX_MCP_STREAM_IS_CONFIRMING,  /* a ping asks what its refusal has meant */
    NGX_MCP_STREAM_IS_RELAYING,    /* the backend's events go to the client */
    NGX_MCP_STREAM_IS_BACKING_OFF, /* until "until" */
    NGX_MCP_STREAM_IS_IDLE,        /* until its session's next call */
    NGX_MCP_STREAM_IS_CLOSED       /* the request is no longer the stream's */
} ngx_mcp_stream_e;

/* Which of its session's older GETs a GET has replaced. */
typedef enum {
    NGX_MCP_CLAIM_NONE = 0,
    NGX_MCP_CLAIM_PLAIN, /* those that sent no Last-Event-ID */
    NGX_MCP_CLAIM_ALL    /* after a 409, those that resume too */
} ngx_mcp_claim_e;

/* How a listener makes up for a gap. Some servers never send after an id. */
typedef enum {
    NGX_MCP_CATCH_UP_NONE = 0,
    NGX_MCP_CATCH_UP_ASKED,   /* it has sent Last-Event-ID, and heard nothing */
    NGX_MCP_CATCH_UP_OVER,    /* it is to attach without that */
    NGX_MCP_CATCH_UP_SKIPPING /* it has, and the server may repeat old events */
} ngx_mcp_catch_up_e;

/* What a session's GET knows of its session. */
typedef struct {
    ngx_mcp_watch_t         watch;  /* fires when the record changes */
    ngx_mcp_update_t       *update; /* one whose result it needs, or NULL */
    ngx_pool_t             *pool;   /* set while the record is being read */
    ngx_mcp_record_header_t loaded; /* what that gave, until it is acted on */
    ngx_uint_t              conflicts;  /* 409s so far */
    ngx_msec_t              reviewed;   /* when it was last looked at */
    ngx_msec_t              missed;     /* when it was last not cached, or 0 */
    ngx_msec_t              idle_since; /* when the record was marked, or 0 */
    uint32_t                idle_revision; /* the revision that has that mark */
    uint32_t        generation; /* of the backend session that it follows */
    uint32_t        announced;  /* 1 + the one whose lists it has announced */
    uint32_t        number;     /* its place among the session's GETs */
    uint32_t        refreshed;  /* the one that it has had ask for the roots */
    ngx_mcp_claim_e claim;      /* the widest that it has made */
    unsigned        known:1;    /* the above have been set */
    unsigned        cached:1;   /* the zone had it then, and tells of changes */
    unsigned        trusted:1;  /* its credentials were the session's */
    unsigned        succeeds:1; /* the session has had a GET before */
    unsigned        offline:1;  /* Redis had no part in "number" */
    unsigned        rebuilt:1;  /* nor had the real record */
} ngx_mcp_session_watch_t;

/* What the client may have missed, and is to be told to fetch again. */
typedef struct {
    ngx_mcp_buffer_t
               filter; /* a listen's: the acknowledgement that its client has */
    ngx_msec_t told;   /* when the client was last told, or 0 */
    ngx_msec_t pause;  /* after that, before it is told again */
    unsigned   open:1; /* it has been parked, and hears nothing yet */
    unsigned   announced:1;      /* a recovery has just told of the lists */
    unsigned   owes_lists:1;     /* the gap is over, and these are to be told */
    unsigned   owes_resources:1; /* and these */
} ngx_mcp_gap_t;

struct ngx_mcp_stream_s {
    ngx_mcp_ctx_t   *ctx;   /* the client's request */
    ngx_mcp_stream_e state; /* what it waits for */
    ngx_event_t      event; /* the one thing that advances it */
    ngx_msec_t       began; /* when the request came */
    ngx_msec_t       since; /* when it entered its state */
    ngx_msec_t  until;   /* when its back-off, or a refusal's time, is over */
    ngx_msec_t  heard;   /* the server's last message */
    ngx_msec_t  backoff; /* its last delay after a failure, or 0 */
    ngx_queue_t rest;    /* in worker->resting, while it is */
    ngx_mcp_outcome_e failure; /* for FAILING */
    ngx_int_t         verdict; /* for CLOSED: to finalize the request with */
    ngx_pool_t       *pool;    /* ctx->pool, renewed at each search */

    ngx_mcp_slot_t   slot;        /* on its server */
    ngx_mcp_slot_t   rebalance;   /* on another server, for a listen stream */
    ngx_uint_t       next_server; /* how many servers that has gone through */
    ngx_mcp_slot_t   parked_slot; /* among the parked streams */
    ngx_mcp_lease_t *lease;       /* among its client's streams */
    ngx_mcp_watch_t  revoked;     /* fires when it is one too many of those */
    ngx_uint_t       losses;      /* the store's, when it took that lease */
    ngx_mcp_detached_t *upstream; /* in ctx->pool, while there is one */
    ngx_mcp_detached_t *refusal;  /* for CONFIRMING: the one that was refused */
    ngx_mcp_buffer_t    last_id;  /* of the last event that the client has */
    ngx_mcp_catch_up_e  catch_up; /* how far that has been used */
    ngx_mcp_buffer_t    skip_to;  /* for SKIPPING: "last_id" as it was */
    size_t              skip_from; /* and where the writer's bytes ended */

    ngx_mcp_session_watch_t session; /* its view of its session */
    ngx_mcp_watch_t         owner;   /* without a session: fires at end_owner */
    time_t                  expires; /* when its token does, or 0 */
    ngx_mcp_gap_t           gap;     /* see above */

    unsigned opened:1;   /* the client has its 200 */
    unsigned parked:1;   /* it is opened, and has no upstream */
    unsigned resumes:1;  /* the client sent a server's event id */
    unsigned reopened:1; /* the module had ended its last GET */
    unsigned urgent:1;   /* it takes a quiet stream's slot rather than wait */
    unsigned accepted:1; /* a backend has taken it at least once */
    unsigned answered:1; /* it has carried a call's response */
    unsigned lost:1;     /* the server no longer has the call that it resumes */
    unsigned deferred:1; /* its session is replayed once it has its slot */
    unsigned confirmed:1; /* a ping has found its session despite the refusal */
    unsigned kept:1;      /* it stays with a worker that is exiting */
};

/* parking.c: the streams that have a 200 and no upstream. */

void ngx_mcp_stream_set_parked(ngx_mcp_stream_t *stream, ngx_flag_t parked);

/* NGX_OK if a new stream may be parked, NGX_AGAIN or NGX_DECLINED. */
ngx_int_t ngx_mcp_stream_may_park(ngx_mcp_stream_t *stream);

/* schedule.c: when it takes its next step, unless an event comes first. */

void ngx_mcp_stream_schedule(ngx_mcp_stream_t *stream);
void ngx_mcp_stream_unschedule(ngx_mcp_stream_t *stream);

/* state.c: its state, and what it holds. */

void ngx_mcp_stream_set_state(ngx_mcp_stream_t *stream, ngx_mcp_stream_e state);

/* Lets go of its upstream request and the slot. */
void ngx_mcp_stream_detach(ngx_mcp_stream_t *stream);

/* The same, but for the slot. */
void ngx_mcp_stream_hang_up(ngx_mcp_stream_t *stream);

/* Detaches, and looks for its server anew. */
void ngx_mcp_stream_route(ngx_mcp_stream_t *stream);

/* An operation: its request is over. */
void ngx_mcp_stream_stop(ngx_mcp_ctx_t *ctx);

/* Has the call that it resumes failed. */
void ngx_mcp_stream_lose_call(ngx_mcp_stream_t *stream);

/* wait.c: how it begins to wait. */

/* An operation: it queues for a slot. */
void ngx_mcp_stream_enqueue(ngx_mcp_ctx_t *ctx, const ngx_str_t *id);

/* Detaches, and is routed after "delay" or, with 0, a growing back-off. */
void ngx_mcp_stream_back_off(ngx_mcp_stream_t *stream, ngx_msec_t delay);

/* downstream.c: what the client gets. Any of these may leave it CLOSED. */

/* Sends 200, with the server's headers if it has any, unless that is done. */
void ngx_mcp_stream_open(ngx_mcp_stream_t *stream);

/* Ends it cleanly; "retry" may be 0. */
void ngx_mcp_stream_close(ngx_mcp_stream_t *stream, ngx_mcp_outcome_e outcome,
                          ngx_msec_t retry);

/* Ends it with the module's error, in whatever form is still possible. */
void ngx_mcp_stream_send_error(ngx_mcp_stream_t *stream,
                               ngx_mcp_outcome_e outcome);

/* Gives a client that has had nothing yet the server's whole response. */
void ngx_mcp_stream_send_response(ngx_mcp_stream_t *stream);

void ngx_mcp_stream_finalize(ngx_mcp_stream_t *stream, ngx_int_t rc);

/* limits.c: the limits on its server and its client. */

/* Attaches a queued stream once it has its slot; or parks or refuses it. */
void ngx_mcp_stream_wait_for_slot(ngx_mcp_stream_t *stream);

/* An operation: under a cap, a stream needs a slot before a replay. */
ngx_flag_t ngx_mcp_stream_defer(ngx_mcp_ctx_t *ctx, ngx_str_t *server);

void ngx_mcp_stream_limit_client(ngx_mcp_stream_t *stream);

/* upstream.c: its request to the server, and the events that follow. */

void ngx_mcp_stream_attach(ngx_mcp_stream_t *stream);
void ngx_mcp_stream_relay(ngx_mcp_stream_t *stream);

/* event_id.c: where a GET goes on after a gap. */

/* Reads the client's Last-Event-ID. NGX_DONE if nothing follows that. */
ngx_int_t ngx_mcp_stream_read_id(ngx_mcp_stream_t *stream);

/* Gives the client the id with which it is to come back. */
void ngx_mcp_stream_write_id(ngx_mcp_stream_t *stream);

/* Gives the next event an id that nothing follows. */
void ngx_mcp_stream_write_last_id(ngx_mcp_stream_t *stream);

/* The Last-Event-ID for an attachment that begins. */
ngx_str_t ngx_mcp_stream_ask_id(ngx_mcp_stream_t *stream);

/* Notes a server's event. False if the client has had it. */
ngx_flag_t ngx_mcp_stream_note_id(ngx_mcp_stream_t          *stream,
                                  const ngx_mcp_sse_event_t *event);

/* Advances "catch_up". True if the attachment is to be given up. */
ngx_flag_t ngx_mcp_stream_catch_up(ngx_mcp_stream_t *stream);

/* gap.c: what the client is told after a gap. */

/* A server has acknowledged a listen, for the first time or again. */
void ngx_mcp_stream_acknowledged(ngx_mcp_stream_t *stream,
                                 const ngx_str_t  *message);

/* Sends the notifications that are due. */
void ngx_mcp_stream_check_gap(ngx_mcp_stream_t *stream);

/* events.c: the streams that are never parked. */

#define ngx_mcp_stream_is_events(ctx)                                          \
    ((ctx)->kind == NGX_MCP_KIND_LISTEN                                        \
     && ngx_mcp_str_is(&(ctx)->method, "events/stream"))

/* Gives an events/stream that is over a limit the extension's own error. */
void ngx_mcp_stream_refuse_events(ngx_mcp_stream_t *stream);

/* Ends such a stream once it has lost its upstream. */
void ngx_mcp_stream_end_detached(ngx_mcp_stream_t *stream);

/* reload.c: a stream whose worker is exiting. */

/* Ends it, unless it is to stay with the worker. */
void ngx_mcp_stream_check_exit(ngx_mcp_stream_t *stream);

/* Whether, after a failure, it would wait in vain in this worker. */
ngx_flag_t ngx_mcp_stream_is_stranded(ngx_mcp_stream_t *stream);

/* Ends it as a reload does. */
void ngx_mcp_stream_send_away(ngx_mcp_stream_t *stream);

/* user.c: a stream whose user may no longer listen. */

void ngx_mcp_stream_watch_user(ngx_mcp_stream_t *stream);
void ngx_mcp_stream_check_user(ngx_mcp_stream_t *stream);

/* session_watch.c: a stream's session. */

/* Takes note of ctx->record, once the stream's server is found. */
void ngx_mcp_stream_watch(ngx_mcp_stream_t *stream);

/* Acts on whatever has become of the session. */
void ngx_mcp_stream_check_session(ngx_mcp_stream_t *stream);

/* Replaces the session's older GETs; after a 409, those that resume too. */
void ngx_mcp_stream_claim(ngx_mcp_stream_t *stream, ngx_flag_t conflict);

/* Does so for a trusted GET that is not to wait for its server's response. */
void ngx_mcp_stream_claim_early(ngx_mcp_stream_t *stream);

/* Opens it once it has its number: its client's next GET must get a higher. */
void ngx_mcp_stream_open_in_order(ngx_mcp_stream_t *stream);

/* Returns whether the session's next call will wake the stream from now on. */
ngx_flag_t ngx_mcp_stream_mark_idle(ngx_mcp_stream_t *stream);

#endif
