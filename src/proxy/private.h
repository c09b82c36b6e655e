/* What the files of this folder share. */

#ifndef NGX_MCP_PROXY_PRIVATE_H
#define NGX_MCP_PROXY_PRIVATE_H

#include "proxy/proxy.h"
#include "http/internals.h"
#include "session/session.h"
#include "upstream/host.h"

/* Whether every server reads in its body the method that the module does. */
ngx_flag_t ngx_mcp_is_unambiguous(ngx_mcp_ctx_t *ctx);

/* Whether another server could take the request in its own one's place. */
ngx_flag_t ngx_mcp_may_move(const ngx_mcp_ctx_t *ctx);

/* route.c */

/* Rebuilds ctx->record from its id; its server is "" if none is listed. */
ngx_int_t ngx_mcp_adopt(ngx_mcp_ctx_t *ctx, const ngx_mcp_id_t *id);

/* Seeks room for a new session, or for ctx->record's on another server. */
ngx_int_t ngx_mcp_route_admit(ngx_mcp_ctx_t *ctx, ngx_flag_t opens,
                              ngx_mcp_admitted_pt handler);

/* Finds the session that ctx->id names, and goes on as ngx_mcp_route(). */
void ngx_mcp_route_session(ngx_mcp_ctx_t *ctx);

/* The same, from ctx->record on. */
void ngx_mcp_route_record(ngx_mcp_ctx_t *ctx);

/* call.c: has a call routed from its session again, after a delay. */
void ngx_mcp_route_later(ngx_mcp_ctx_t *ctx, ngx_msec_t delay);

/* notice.c: tells the model that a session's state is gone. */

/* Takes over a session's tool call that cannot be sent just like that. */
ngx_flag_t ngx_mcp_notice_holds(ngx_mcp_ctx_t *ctx, const ngx_str_t *id);

/* A call is ending. */
void ngx_mcp_notice_stop(ngx_mcp_ctx_t *ctx);

/*
 * pin.c: a pin keeps requests on one server: a session, a task, a key or a
 * shared session. A legacy route names a session, and a request state its
 * server.
 */

/* Between two looks at a record or a server that may be about to come. */
#define NGX_MCP_PIN_POLL 100

/* A kind of pin. */
typedef struct ngx_mcp_pin_s {
    /* The key of its record; NULL for the request's session. */
    void (*name)(ngx_mcp_ctx_t *ctx, ngx_mcp_hash_t *key);

    /* Takes the request over. q->result is OK or NONE. */
    void (*handler)(ngx_mcp_ctx_t *ctx, ngx_mcp_query_t *q);

    ngx_uint_t load;     /* flags of ngx_mcp_store_load() */
    unsigned   cached:1; /* the zone's copy will do, in place of that */
    unsigned   closes:1; /* fail_closed applies */
    unsigned   guards:1; /* it is absent only if the store has said so */
    unsigned   awaits:1; /* it waits for another edge to write it back */
} ngx_mcp_pin_t;

#define ngx_mcp_pin_closed(ctx)                                                \
    ((ctx)->up->conf->fail_closed && ngx_mcp_store_down((ctx)->up))

#define ngx_mcp_pin_is_missing(ctx, server)                                    \
    (ngx_mcp_server_listing((ctx)->up, server) == NGX_MCP_LISTING_MISSING)

/* Looks a pin up, and calls its handler or fails the request. */
void ngx_mcp_pin_find(ngx_mcp_ctx_t *ctx, const ngx_mcp_pin_t *pin);

/*
 * For a server that this edge does not list: SERVER_GONE if no live edge does,
 * or STORE_UNAVAILABLE or SERVER_UNLISTED if that cannot be settled. With 0 the
 * request is taken over: it has failed, or will take the step "again".
 */
ngx_mcp_outcome_e ngx_mcp_pin_has_left(ngx_mcp_ctx_t   *ctx,
                                       const ngx_str_t *server,
                                       ngx_mcp_read_e   trust,
                                       ngx_mcp_step_pt  again);

/* Sends the request to ctx->record's server, with this backend id. */
void ngx_mcp_pin_forward(ngx_mcp_ctx_t *ctx, const ngx_str_t *backend_id);

/* sessionless.c and request_state.c */

/*
 * Takes the request over, and ends in its operation "send" or "fail". It goes
 * to the server of its tasks or state, else to that of its key, else to any.
 */
void ngx_mcp_route_sessionless(ngx_mcp_ctx_t *ctx);

/* The same for a request with a key; with affinity->placed, it ends in that. */
void ngx_mcp_route_by_key(ngx_mcp_ctx_t *ctx);

/*
 * Takes the request over. It sets attempt.wanted, from a rebalance or mcp_key,
 * and goes on with "placed".
 */
void ngx_mcp_place_session(ngx_mcp_ctx_t *ctx, ngx_mcp_step_pt placed);

/* Whether the request may carry a state, and its result may issue one. */
ngx_flag_t ngx_mcp_state_applies(ngx_mcp_ctx_t *ctx);

/* Gives the server its own state back, and notes it in ctx->affinity. Returns
 * 0, or why not. */
ngx_mcp_outcome_e ngx_mcp_state_unwrap(ngx_mcp_ctx_t *ctx);

/* shared.c: all clients of a server use one backend session. */

typedef void (*ngx_mcp_go_on_pt)(ngx_mcp_ctx_t *ctx, ngx_mcp_after_e after,
                                 ngx_mcp_outcome_e failure);

typedef struct ngx_mcp_shared_s {
    ngx_mcp_hash_t          key;      /* of the server's shared session */
    ngx_mcp_record_header_t header;   /* of that session, as last seen */
    ngx_mcp_go_on_pt        failed;   /* takes it over if a handshake fails */
    ngx_mcp_json_edit_t     id;       /* the client's id, and the backend's */
    ngx_mcp_json_edit_t     token;    /* likewise the progress token */
    unsigned                hosted:1; /* "key" names this host too */
    unsigned taken:1; /* another host has the key that does not */
} ngx_mcp_shared_t;

/* Each of these two takes the request over. */
void ngx_mcp_shared_route(ngx_mcp_ctx_t *ctx, ngx_mcp_go_on_pt failed);
void ngx_mcp_shared_handshake(ngx_mcp_ctx_t                 *ctx,
                              const ngx_mcp_record_header_t *old);

ngx_int_t ngx_mcp_shared_remap_ids(ngx_mcp_ctx_t *ctx);

/* revision.c */

/* Whether another server may get the request if its revision is refused. */
#define ngx_mcp_may_be_refused(ctx)                                            \
    ((ctx)->route.revision && (ctx)->kind != NGX_MCP_KIND_TASK                 \
     && (ctx)->route.server.len)

/* Reads the header of a 200, and returns as ngx_mcp_revision_retries() does. */
ngx_flag_t ngx_mcp_revision_read_success(ngx_mcp_ctx_t *ctx, ngx_flag_t events);

/* legacy.c */

ngx_flag_t ngx_mcp_legacy_has_route(ngx_http_request_t *r);

/* Sets ctx->id and kind from the route; returns 0, or why it could not. */
ngx_mcp_outcome_e ngx_mcp_legacy_read_route(ngx_mcp_ctx_t *ctx);

/* Puts the query that the backend gave out in the route's place. */
ngx_int_t ngx_mcp_legacy_restore_query(ngx_mcp_ctx_t *ctx);

/* Puts the route back into the Location with which a message is answered. */
ngx_int_t ngx_mcp_legacy_redirect(ngx_mcp_ctx_t *ctx);

/* queue.c: requests that no server has had wait until one can take them. */

/* Queues a request instead of failing it, where waiting can help. */
void ngx_mcp_queue_or_fail(ngx_mcp_ctx_t *ctx, ngx_mcp_outcome_e failure);

/* Takes over a request that is about to be sent, if it must wait its turn. */
ngx_flag_t ngx_mcp_queue_holds(ngx_mcp_ctx_t *ctx, const ngx_str_t *id);

/* Whether it sends a request that has passed every other check before. */
ngx_flag_t ngx_mcp_queue_has_routed(ngx_mcp_ctx_t *ctx);

/* The request has its response, or is ending; those behind it may go. */
void ngx_mcp_queue_leave(ngx_mcp_ctx_t *ctx);

/* slow.c: a call that has no header in time gets one of the module's. */

void ngx_mcp_slow_init(void);
void ngx_mcp_slow_watch(ngx_mcp_ctx_t *ctx);
void ngx_mcp_slow_stop(ngx_mcp_ctx_t *ctx);

/* cancel.c */

#define ngx_mcp_is_cancellation(ctx)                                           \
    ((ctx)->kind == NGX_MCP_KIND_CALL                                          \
     && ngx_mcp_str_is(&(ctx)->method, "notifications/cancelled"))

/* Tells the call that this request cancels, wherever that is. */
void ngx_mcp_cancel_announce(ngx_mcp_ctx_t *ctx, ngx_flag_t accepted);

/* Whether a call that is about to be sent has been cancelled. */
ngx_flag_t ngx_mcp_cancel_is_asked(ngx_mcp_ctx_t *ctx);

/* Whether one that watches has heard so. */
ngx_flag_t ngx_mcp_cancel_has_reached(ngx_mcp_ctx_t *ctx);

void ngx_mcp_cancel_watch(ngx_mcp_ctx_t *ctx, ngx_mcp_step_pt end);

/* "unanswered" if its server may still be running it. */
void ngx_mcp_cancel_stop(ngx_mcp_ctx_t *ctx, ngx_flag_t unanswered);

/* Sends a session's server the module's own cancellation of this call. */
void ngx_mcp_cancel_on_server(ngx_mcp_ctx_t *ctx, const char *reason);

#define NGX_MCP_BY_CLIENT "The client cancelled the request"
#define NGX_MCP_BY_TIMEOUT "The proxy has stopped waiting for the response"

/* audit.c: logs a result on a stream. "call" is NULL if this edge lacks it. */
void ngx_mcp_audit_result(ngx_mcp_ctx_t *stream, const ngx_mcp_call_t *call,
                          ngx_mcp_message_t *message);

/* meter.c */

/* Its result is to come on a stream, which counts it. */
void ngx_mcp_meter_leave(ngx_mcp_meter_t *meter);

/* The first bytes of a message for the client, or all of them. */
void ngx_mcp_meter_message(ngx_mcp_meter_t *meter, const ngx_str_t *head);

/* The request is over. */
void ngx_mcp_meter_stop(ngx_mcp_meter_t *meter);

/* filters.c: what a server's messages pass, in calls and listening streams. */

/* The NGX_MCP_NEED_* of this request's response. */
ngx_uint_t ngx_mcp_filters_needs(ngx_mcp_ctx_t *ctx);

/* Returns as ngx_mcp_chain_run(). The caller frees "message". */
ngx_int_t ngx_mcp_filters_run(ngx_mcp_ctx_t *ctx, ngx_mcp_message_t *message);

/* Whether a message, or its head, is a result with a task or a state. */
ngx_flag_t ngx_mcp_message_pins(const ngx_str_t *head);

/*
 * Raises the limit of the call's reader, and says so, if a message that is over
 * it is needed whole. "head" is NULL if it tells nothing.
 */
ngx_flag_t ngx_mcp_filters_hold(ngx_mcp_ctx_t *ctx, const ngx_str_t *head);

/* Up to this size, a backend that dies in mid-response leaves a clean error. */
#define NGX_MCP_MAX_BUFFERED ((size_t) 256 * 1024)

/* Whether the client is to get nothing for now. */
#define ngx_mcp_response_delayed(ctx)                                          \
    (!(ctx)->response.header_sent || (ctx)->response.storing)

/* response_header.c: the header waits until the session's fate is known. */

extern ngx_http_output_header_filter_pt ngx_mcp_next_header_filter;

/* Hides the backend's session id, and notes what it means. */
void ngx_mcp_response_read_id(ngx_mcp_ctx_t *ctx);

/* Whether its body may say that the session is lost. */
ngx_flag_t ngx_mcp_response_may_be_lost(ngx_mcp_ctx_t *ctx);

/* Discards it if this body says so. NULL stands for one that is not awaited. */
ngx_flag_t ngx_mcp_response_lost(ngx_mcp_ctx_t *ctx, const ngx_str_t *body);

/* "message" is the response to the initialize, or NULL if that is not known. */
void ngx_mcp_response_create_session(ngx_mcp_ctx_t   *ctx,
                                     const ngx_str_t *message);

/* From here on, the rest of the response is of no use. */
void ngx_mcp_response_refuse(ngx_mcp_ctx_t *ctx, ngx_mcp_outcome_e outcome);

/* Closes the upstream, and ends the request with "outcome" if it has no
 * response. */
void ngx_mcp_response_abandon(ngx_mcp_ctx_t *ctx, ngx_mcp_outcome_e outcome);

/* Sends any header on, and returns as a header filter does. */
ngx_int_t ngx_mcp_response_pass_header(ngx_mcp_ctx_t *ctx);

/* The same for the server's. Once "late", it returns NGX_OK or NGX_ERROR. */
ngx_int_t ngx_mcp_response_send_header(ngx_mcp_ctx_t *ctx, ngx_flag_t late);

/* response_body.c: a body that is one message. */

/* How much of it is to be buffered; with 0, it passes. */
size_t ngx_mcp_body_limit(ngx_mcp_ctx_t *ctx);

/* Reads what has been buffered: all of the body, or as much as the limit. */
void ngx_mcp_body_examine(ngx_mcp_ctx_t *ctx, ngx_mcp_part_e part);

/* Sends the header, and hands the buffered bytes to the writer. */
ngx_int_t ngx_mcp_body_send(ngx_mcp_ctx_t *ctx, ngx_flag_t last);

/* response_events.c: an event stream. */

extern ngx_mcp_step_pt ngx_mcp_stream_starter;

/* These two return as a header filter and a body filter do. */
ngx_int_t ngx_mcp_events_begin(ngx_mcp_ctx_t *ctx);
ngx_int_t ngx_mcp_events_relay(ngx_mcp_ctx_t *ctx);

/* After the upstream's end: sends a header that has waited, if it can. */
ngx_int_t ngx_mcp_events_settle(ngx_mcp_ctx_t *ctx);

/* Ends one whose header has been sent. */
ngx_int_t ngx_mcp_events_end(ngx_mcp_ctx_t *ctx);

#endif
