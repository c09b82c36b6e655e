#include "session/session.h"
#include "session/roots.h"
#include "format/kvlist.h"
#include "protocol/protocol.h"
#include "shm/worker.h"
#include "upstream/line.h"
#include "upstream/revisions.h"

/* After this long, an initialize is tried on another server, if any. */
#define INITIALIZE_TIME 10000

#define LOCK_POLL 40

/* Requests that find no server within this long each try for themselves. */
#define NO_SERVER_TIME 1000

/* A shared session is forgotten after this long without a call. */
#define SHARED_TTL ((uint32_t) NGX_MCP_LONGEST_IDLE)

#define MAX_ATTEMPTS 3

/* How long a request waits for a connection without mcp_queue. */
#define BUSY_TIME 1000

#define TICK 1000
#define DEADLINE 50000

typedef enum {
    NGX_MCP_REPLAY_NEW = 0,     /* wants a turn */
    NGX_MCP_REPLAY_QUEUED,      /* until one is free */
    NGX_MCP_REPLAY_TURN,        /* has just got it */
    NGX_MCP_REPLAY_LOCKING,     /* the store is asked for the lock */
    NGX_MCP_REPLAY_LOADING,     /* and for the record */
    NGX_MCP_REPLAY_ADMITTING,   /* room is sought */
    NGX_MCP_REPLAY_INITIALIZE,  /* that request is under way */
    NGX_MCP_REPLAY_INITIALIZED, /* the notification is */
    NGX_MCP_REPLAY_ROOTS,       /* or the same, with the client's roots */
    NGX_MCP_REPLAY_RESTORING,   /* a level or a subscription is */
    NGX_MCP_REPLAY_COMMITTING   /* the record is being written */
} ngx_mcp_replay_e;

typedef struct ngx_mcp_replay_s {
    ngx_pool_t         *pool;       /* holds this */
    ngx_mcp_upstream_t *up;         /* the upstream */
    ngx_mcp_ctx_t      *waiter;     /* NULL once it has left */
    ngx_mcp_replayed_pt handler;    /* takes the waiter over at the end */
    ngx_mcp_replay_e    state;      /* what it waits for */
    ngx_flag_t          ready;      /* that has come */
    ngx_event_t         event;      /* advances it */
    ngx_queue_t         queue;      /* while it is queued */
    ngx_msec_t          started;    /* for the deadline */
    ngx_msec_t          sent;       /* when the initialize was */
    ngx_flag_t          for_stream; /* it gives way to those of calls */
    ngx_str_t           preferred;  /* the server to try first, or empty */
    ngx_msec_t          locked;     /* when it last took the lock, or 0 */
    ngx_mcp_hash_t      token;      /* names it in the lock */
    ngx_mcp_query_t     query;      /* holds the record and the body */
    ngx_mcp_query_t     renewal;    /* keeps the lock */
    ngx_mcp_update_t   *update;     /* the commit, while it is under way */
    ngx_mcp_admission_t admission;  /* for the new backend session */
    ngx_mcp_outcome_e   refusal;    /* what that came to */
    ngx_flag_t          no_server;  /* it has failed because none was up */

    ngx_mcp_failover_e failover;   /* why it is needed */
    ngx_flag_t         shared;     /* it is for a server's shared session */
    ngx_flag_t         absent;     /* of which there is no record yet */
    uint32_t           generation; /* the one to be replaced */

    ngx_mcp_snapshot_t *snapshot; /* the waiter's headers and credentials */
    ngx_mcp_route_t     route;    /* to the new server */
    ngx_mcp_detached_t  detached; /* the request under way */
    ngx_str_t           message;  /* its body */
    ngx_mcp_turn_t      turn;     /* while it waits for a connection */
    ngx_msec_t          posted;   /* when it first wanted one */
    ngx_uint_t          attempts; /* at the initialize */
    ngx_str_t           body;     /* of the initialize */
    ngx_str_t           version;  /* the protocol's, as negotiated */
    ngx_str_t           issued;   /* the new backend id, until it is stored */
    ngx_str_t           result;   /* the response to the initialize */
    ngx_str_t           rest;     /* what is still to be restored */
    ngx_mcp_roots_t    *roots;    /* if the client has given any */
} ngx_mcp_replay_t;

static void end(ngx_mcp_replay_t *replay, ngx_mcp_outcome_e failure,
                const char *reason);

#if (NGX_DEBUG)
static const char *const state_names[] = {
    "new",        "queued",      "turn",  "locking",   "loading",   "admitting",
    "initialize", "initialized", "roots", "restoring", "committing"};
#endif

static void
set_state(ngx_mcp_replay_t *replay, ngx_mcp_replay_e state)
{
    ngx_mcp_debug_key(replay->up->log, &replay->query.record.key,
                      "replay state: %s", state_names[state]);

    replay->state = state;
}

/* What it waited for has come. */
static void
wake(ngx_mcp_replay_t *replay)
{
    replay->ready = 1;
    ngx_post_event(&replay->event, &ngx_posted_events);
}

/* Whether the session has been replaced, or has ended. */
static ngx_flag_t
is_needless(ngx_mcp_replay_t *replay, const ngx_mcp_record_header_t *header)
{
    return replay->absent || header->state == NGX_MCP_RECORD_ENDED
           || header->generation != replay->generation;
}

void
ngx_mcp_replay_tick(ngx_mcp_upstream_t *up)
{
    ngx_queue_t      *list;
    ngx_mcp_replay_t *next;

    for (;;) {
        list = ngx_queue_empty(&up->worker->replays)
                   ? &up->worker->stream_replays
                   : &up->worker->replays;

        if (ngx_queue_empty(list) || ngx_mcp_handshake_room(up) <= 0) {
            return;
        }

        next = ngx_queue_data(ngx_queue_head(list), ngx_mcp_replay_t, queue);
        ngx_queue_remove(&next->queue);
        up->worker->replaying++;

        /* no client waits for a stream's, however long the queue is */

        if (next->for_stream) {
            next->started = ngx_current_msec;
        }

        set_state(next, NGX_MCP_REPLAY_TURN);
        wake(next);
    }
}

/* Leaves the replay NEW, with no request under way; the lock is not touched. */
static void
give_turn_back(ngx_mcp_replay_t *replay)
{
    ngx_mcp_replay_e state = replay->state;

    set_state(replay, NGX_MCP_REPLAY_NEW);

    if (state == NGX_MCP_REPLAY_QUEUED) {
        ngx_queue_remove(&replay->queue);

    } else if (state != NGX_MCP_REPLAY_NEW) {
        ngx_mcp_detached_stop(&replay->detached);
        replay->up->worker->replaying--;
        ngx_mcp_replay_tick(replay->up);
    }
}

static void
after_lock(ngx_mcp_replay_t *replay)
{
    ngx_mcp_query_t *q = &replay->query;

    if (q->result == NGX_MCP_RESULT_OK) {
        set_state(replay, NGX_MCP_REPLAY_LOADING);
        ngx_mcp_store_load(q, replay->shared ? 0 : NGX_MCP_LOAD_BODY);
        return;
    }

    replay->locked = 0;

    if (q->result != NGX_MCP_RESULT_CONFLICT) {
        end(replay,
            q->result == NGX_MCP_RESULT_DOWN ? NGX_MCP_STORE_UNAVAILABLE
                                             : NGX_MCP_EDGE_FAILED,
            NULL);

    } else if (q->failure) {
        end(replay, q->failure, NULL);

    } else {
        give_turn_back(replay);
        ngx_mcp_set_timer(&replay->event, LOCK_POLL);
    }
}

static void
on_commit(ngx_mcp_update_t *update)
{
    ngx_mcp_replay_t *replay = update->data;

    replay->update = NULL;
    replay->query.result = update->query.result;

    wake(replay);
}

static void
commit(ngx_mcp_replay_t *replay)
{
    ngx_mcp_update_t *update;
    ngx_mcp_record_t *record = &replay->query.record;
    uint32_t          revision = record->header.revision + 1;

    set_state(replay, NGX_MCP_REPLAY_COMMITTING);
    replay->ready = 0;

    if (replay->shared) {
        /* the clock keeps generations rising even where the record was lost */

        *record = (ngx_mcp_record_t){
            .key = record->key,
            .header = {.state = NGX_MCP_RECORD_PIN,
                       .generation = ngx_max(replay->generation + 1,
                                             (uint32_t) ngx_time()),
                       .revision = ngx_max(revision, NGX_MCP_FIRST_REVISION),
                       .ttl = SHARED_TTL,
                       .created = (uint32_t) ngx_time(),
                       .lists = ngx_mcp_initialize_lists(&replay->result)},
            .server = replay->route.server,
            .backend_id = replay->issued,
            .result = replay->result};

        ngx_mcp_store_publish(&replay->query);
        return;
    }

    update = ngx_mcp_update_create(replay->up, &record->key, ngx_mcp_edit_move);
    if (update == NULL) {
        end(replay, NGX_MCP_EDGE_FAILED, "no memory is left");
        return;
    }

    update->values.header.generation = replay->generation;
    update->values.header.lists = ngx_mcp_initialize_lists(&replay->result);
    update->values.server = replay->route.server;
    update->values.backend_id = replay->issued;
    update->set =
        NGX_MCP_FLAG_ANNOUNCE
        | (replay->failover == NGX_MCP_FAILOVER_LOST ? 0
                                                     : NGX_MCP_FLAG_ABANDON);
    update->strict = 1;
    update->handler = on_commit;
    update->data = replay;

    replay->update = update;
    ngx_mcp_update_run(update);
}

static void
after_commit(ngx_mcp_replay_t *replay)
{
    ngx_mcp_result_e result = replay->query.result;

    if (result == NGX_MCP_RESULT_NONE) {
        end(replay, 0, NULL);
        return;
    }

    if (result != NGX_MCP_RESULT_OK) {
        end(replay, NGX_MCP_STORE_UNAVAILABLE,
            "the new session could not be stored");
        return;
    }

    replay->issued.len = 0;
    replay->detached.issued.len = 0;

    if (!replay->absent) {
        ngx_mcp_store_count(replay->up, recoveries, 1);
        ngx_log_error(NGX_LOG_NOTICE, replay->up->log, 0,
                      "mcp recovered a session on \"%V\", session: %*xs",
                      &replay->route.server, NGX_MCP_LABEL_LEN,
                      replay->query.record.key.bytes);
    }

    end(replay, 0, NULL);
}

static void
on_turn(ngx_mcp_turn_t *turn)
{
    ngx_mcp_replay_t       *replay = turn->data;
    ngx_mcp_detached_args_t message = {.method = NGX_HTTP_POST,
                                       .body = replay->message};

    if (replay->state == NGX_MCP_REPLAY_INITIALIZE) {
        replay->sent = ngx_current_msec;

    } else {
        message.backend_id = replay->issued;
        message.version = replay->version;
    }

    ngx_mcp_detached_start(&replay->detached, replay->snapshot, &message);
}

/* It has its client's ticket, so it neither passes that client nor starves. */
static void
send_in_turn(ngx_mcp_replay_t *replay)
{
    ngx_mcp_route_t *route = &replay->route;

    replay->ready = 0;
    ngx_mcp_detached_stop(&replay->detached);

    if (!ngx_mcp_line_must_wait(route)) {
        on_turn(&replay->turn);
        return;
    }

    ngx_mcp_debug_key(replay->up->log, &replay->query.record.key,
                      "replay waits for a connection");

    ngx_mcp_line_choose(&replay->turn, route->pinned ? ngx_mcp_backend_find(
                                           replay->up, &route->server)
                                                     : NULL);
    ngx_mcp_line_join(&replay->turn);
}

static void
post(ngx_mcp_replay_t *replay, ngx_mcp_replay_e state, const ngx_str_t *body)
{
    if (state == NGX_MCP_REPLAY_INITIALIZE) {
        replay->attempts++;
    }

    replay->message = *body;
    replay->posted = ngx_current_msec;

    set_state(replay, state);
    send_in_turn(replay);
}

/* Under mcp_queue a call then waits, which is no failure yet. */
static void
end_unserved(ngx_mcp_replay_t *replay, ngx_mcp_outcome_e cause)
{
    ngx_flag_t unserved =
        replay->detached.status == 0
        && (cause == NGX_MCP_SERVER_UNREACHABLE || cause == NGX_MCP_SERVER_BUSY
            || cause == NGX_MCP_SERVER_FAILED || cause == NGX_MCP_SERVERS_DOWN);

    replay->no_server =
        cause == NGX_MCP_SERVER_UNREACHABLE || cause == NGX_MCP_SERVERS_DOWN;

    if (replay->waiter) {
        replay->waiter->attempt.unserved = unserved != 0;
    }

    end(replay,
        replay->shared && cause == NGX_MCP_SERVER_UNREACHABLE
            ? cause
            : NGX_MCP_RECOVERY_FAILED,
        unserved && replay->up->conf->queue
            ? NULL
            : (const char *) ngx_mcp_outcomes[cause].name.data);
}

/* The client gets itself a new token, or comes again at another URL. */
static ngx_flag_t
is_for_client(ngx_uint_t status)
{
    return status == NGX_HTTP_UNAUTHORIZED
           || status == NGX_HTTP_TEMPORARY_REDIRECT
           || status == NGX_HTTP_PERMANENT_REDIRECT;
}

/* Why the response to the initialize will not do, or NULL. */
static const char *
take_result(ngx_mcp_replay_t *replay, const ngx_str_t *response)
{
    ngx_str_t version;

    if (ngx_mcp_rpc_kind(response) != NGX_MCP_RPC_RESULT) {
        return "the server refused the initialize";
    }

    if (replay->detached.issued.len
        && !ngx_mcp_backend_id_valid(&replay->detached.issued))
    {
        return "the server's session id is too long or not visible ASCII";
    }

    if ((replay->shared && response->len > NGX_MCP_MAX_STORED_BODY)
        || ngx_mcp_str_copy(replay->pool, &replay->result, response) != NGX_OK)
    {
        return "the server's result is too large to store";
    }

    version = ngx_mcp_initialize_version(replay->pool, &replay->result);

    if (replay->version.len && !ngx_mcp_str_equal(&version, &replay->version)) {
        return "the server negotiated another protocol version";
    }

    replay->version = version;
    replay->issued = replay->detached.issued;
    replay->route.pinned = 1;

    return NULL;
}

static void
restore_next(ngx_mcp_replay_t *replay)
{
    ngx_str_t request;
    ngx_int_t rc = ngx_mcp_restore_next(replay->pool, &replay->rest, &request);

    if (rc == NGX_OK) {
        post(replay, NGX_MCP_REPLAY_RESTORING, &request);

    } else if (rc == NGX_DONE) {
        ngx_mcp_detached_stop(&replay->detached);
        commit(replay);

    } else {
        end(replay, NGX_MCP_EDGE_FAILED, "no memory is left");
    }
}

static void
send_initialized(ngx_mcp_replay_t *replay)
{
    static const ngx_str_t initialized = ngx_string(
        "{\"jsonrpc\":\"2.0\",\"method\":\"notifications/initialized\"}");

    ngx_int_t rc = NGX_DECLINED;

    if (!replay->shared) {
        rc = ngx_mcp_roots_begin(&replay->roots, &replay->query.record,
                                 &replay->detached, replay->snapshot,
                                 &replay->version);
    }

    if (rc == NGX_DECLINED) {
        post(replay, NGX_MCP_REPLAY_INITIALIZED, &initialized);

    } else if (rc == NGX_OK) {
        set_state(replay, NGX_MCP_REPLAY_ROOTS);

    } else {
        end(replay, NGX_MCP_EDGE_FAILED, "no memory is left");
    }
}

static void
give_roots(ngx_mcp_replay_t *replay)
{
    const char *reason = NULL;
    ngx_int_t   rc = ngx_mcp_roots_advance(replay->roots, &reason);

    if (rc == NGX_OK) {
        restore_next(replay);

    } else if (rc != NGX_AGAIN) {
        end(replay,
            rc == NGX_DECLINED ? NGX_MCP_NOT_RECOVERABLE
                               : NGX_MCP_RECOVERY_FAILED,
            reason);
    }
}

/* The one transport of a shared server would not survive a DELETE. */
static void
abandon_issued(ngx_mcp_replay_t *replay)
{
    ngx_mcp_record_t record = replay->query.record;

    if (replay->issued.len == 0) {
        replay->issued = replay->detached.issued;
    }

    if (replay->issued.len && !replay->shared
        && ngx_mcp_backend_id_valid(&replay->issued))
    {
        record.server = replay->route.server;
        record.backend_id = replay->issued;
        record.restore.len = 0;

        ngx_mcp_store_abandon(replay->up, &record);
    }
}

static void
leave_silent_server(ngx_mcp_replay_t *replay)
{
    ngx_mcp_route_t *route = &replay->route;

    ngx_log_error(NGX_LOG_WARN, replay->up->log, 0,
                  "mcp server \"%V\" has not answered a replay, so another is "
                  "tried, session: %*xs",
                  &route->server, NGX_MCP_LABEL_LEN,
                  replay->query.record.key.bytes);

    if (route->backend) {
        ngx_mcp_backend_failed(route->backend, 0);
    }

    abandon_issued(replay);
    replay->issued.len = 0;

    ngx_mcp_route_avoid(route, &route->server);
    route->pinned = 0;
    post(replay, NGX_MCP_REPLAY_INITIALIZE, &replay->body);
}

/* Whether the request has yet to get a connection, which is no failure. */
static ngx_flag_t
awaits_connection(ngx_mcp_replay_t *replay)
{
    ngx_mcp_srv_conf_t *conf = replay->up->conf;
    ngx_msec_t patience = conf->queue ? conf->queue_timeout : BUSY_TIME;

    if (!replay->turn.waiting
        && !(replay->route.failure == NGX_MCP_SERVER_BUSY
             && replay->detached.status == 0
             && ngx_mcp_detached_over(&replay->detached)))
    {
        return 0;
    }

    if (ngx_mcp_since(replay->posted) >= (ngx_msec_int_t) patience) {
        end_unserved(replay, NGX_MCP_SERVER_BUSY);

    } else if (!replay->turn.waiting
               && (replay->ready || ngx_mcp_line_must_wait(&replay->route)))
    {
        send_in_turn(replay);

    } else if (!replay->turn.waiting) {
        /* it was a socket's backlog, for which there is no line */
        replay->ready = 1;
        ngx_mcp_set_timer(&replay->event, LOCK_POLL);
    }

    return 1;
}

/* Says whether another server is asked, since this one lacks the revision. */
static ngx_flag_t
leave_other_revision(ngx_mcp_replay_t *replay, const ngx_str_t *response)
{
    ngx_str_t        version;
    ngx_flag_t       refused;
    ngx_mcp_route_t *route = &replay->route;

    refused = ngx_mcp_revision_is_refused(route->revision,
                                          replay->detached.status, response);

    if (!refused) {
        if (ngx_mcp_rpc_kind(response) != NGX_MCP_RPC_RESULT) {
            return 0;
        }

        version = ngx_mcp_initialize_version(replay->pool, response);

        if (replay->version.len == 0
            || ngx_mcp_str_equal(&version, &replay->version)) {
            ngx_mcp_revision_served(route);
            return 0;
        }
    }

    /* one that chooses another version still takes new clients' initializes */

    if (!ngx_mcp_revision_refused(
            route,
            refused && ngx_mcp_revision_fits(route->revision, &replay->body)))
    {
        return 0;
    }

    abandon_issued(replay);
    replay->issued.len = 0;
    replay->attempts--;
    route->pinned = 0;

    post(replay, NGX_MCP_REPLAY_INITIALIZE, &replay->body);

    return 1;
}

static void
read_response(ngx_mcp_replay_t *replay)
{
    ngx_str_t           response;
    const char         *fault;
    ngx_mcp_route_t    *route = &replay->route;
    ngx_mcp_detached_t *detached = &replay->detached;
    ngx_int_t           rc = ngx_mcp_detached_response(detached, &response);
    ngx_uint_t          status = detached->status;

    ngx_flag_t ok = status / 100 == 2;
    ngx_flag_t first = replay->state == NGX_MCP_REPLAY_INITIALIZE;
    ngx_flag_t retries =
        first && !replay->shared && replay->attempts < MAX_ATTEMPTS;

    /* a server that is failing has not refused */
    ngx_flag_t refused = status >= NGX_HTTP_SPECIAL_RESPONSE
                         && status < NGX_HTTP_INTERNAL_SERVER_ERROR
                         && status != NGX_HTTP_TOO_MANY_REQUESTS
                         && !is_for_client(status);

    if (first && rc != NGX_AGAIN && route->revision
        && leave_other_revision(replay, &response))
    {
        return;
    }

    if (rc == NGX_AGAIN) {
        /* a server that hangs must not keep a session that others could take */

        if (retries
            && (ngx_mcp_since(replay->sent) >= INITIALIZE_TIME
                || ngx_mcp_server_is_unhealthy(replay->up, &route->server))
            && ngx_mcp_route_has_choice(route))
        {
            leave_silent_server(replay);
        }

    } else if (replay->state == NGX_MCP_REPLAY_RESTORING
               && (ok ? rc == NGX_OK
                      : refused && !ngx_mcp_detached_lost(detached)))
    {
        /* one setting that is refused must not cost the whole session */

        if (!ok || ngx_mcp_rpc_kind(&response) != NGX_MCP_RPC_RESULT) {
            ngx_log_error(NGX_LOG_WARN, replay->up->log, 0,
                          "mcp server \"%V\" refused a log level or a "
                          "subscription in a recovery, session: %*xs",
                          &route->server, NGX_MCP_LABEL_LEN,
                          replay->query.record.key.bytes);
        }

        restore_next(replay);

    } else if (replay->state == NGX_MCP_REPLAY_INITIALIZED
               && (ok || replay->shared))
    {
        /* a shared server takes no second initialize, so this one must do */
        restore_next(replay);

    } else if (first && refused) {
        end(replay, NGX_MCP_RECOVERY_REFUSED,
            "the server refused the initialize");

    } else if (status && !ok) {
        end(replay, NGX_MCP_RECOVERY_FAILED,
            status / 100 == 3 && is_for_client(status)
                ? NULL
                : "the server did not take the replay");

    } else if (rc == NGX_OK) {
        fault = take_result(replay, &response);

        if (fault) {
            end(replay, NGX_MCP_RECOVERY_REFUSED, fault);

        } else {
            send_initialized(replay);
        }

    } else if (retries && status == 0
               && (route->failure == NGX_MCP_SERVER_UNREACHABLE
                   || route->failure == NGX_MCP_SERVER_FAILED
                   || (route->failure == NGX_MCP_SERVER_TIMEOUT
                       && ngx_mcp_route_has_choice(route))))
    {
        /* proxy_next_upstream may be off, and never resends a POST */
        route->pinned = 0;
        post(replay, NGX_MCP_REPLAY_INITIALIZE, &replay->body);

    } else {
        end_unserved(replay, route->failure);
    }
}

static void
on_admitted(ngx_mcp_admission_t *admission, ngx_mcp_outcome_e refusal)
{
    ngx_mcp_replay_t *replay = admission->data;

    replay->refusal = refusal;
    wake(replay);
}

static void
after_load(ngx_mcp_replay_t *replay)
{
    ngx_mcp_query_t  *q = &replay->query;
    ngx_flag_t        found = q->result == NGX_MCP_RESULT_OK;
    ngx_mcp_record_t *record = &q->record;

    if (q->trust == NGX_MCP_READ_UNAVAILABLE
        || q->result == NGX_MCP_RESULT_ERROR) {
        end(replay, NGX_MCP_STORE_UNAVAILABLE, NULL);
        return;
    }

    if (found && is_needless(replay, &record->header)) {
        end(replay, 0, NULL);
        return;
    }

    if (!replay->shared && (!found || q->body.len == 0)) {
        /* after a loss, another edge may yet write it back */

        end(replay,
            q->trust == NGX_MCP_READ_MAYBE_STALE ? NGX_MCP_STORE_UNAVAILABLE
                                                 : NGX_MCP_NOT_RECOVERABLE,
            "its initialize body is no longer stored");
        return;
    }

    replay->snapshot = ngx_mcp_snapshot_take(replay->pool, replay->waiter, 0);
    replay->waiter->attempt.recovered = 1;

    set_state(replay, NGX_MCP_REPLAY_ADMITTING);

    if (replay->shared) {
        wake(replay);
        return;
    }

    replay->body = q->body;
    replay->rest = record->restore;
    replay->version = ngx_mcp_kvlist_get(&record->origin, "version");
    replay->route.placing = 1;
    replay->route.revision = ngx_mcp_revision_of_initialize(&q->body);

    if (replay->failover == NGX_MCP_FAILOVER_UNREACHABLE) {
        ngx_mcp_route_avoid(&replay->route, &record->server);
    }

    /* under a cap, a session that its server has lost keeps its place there */

    if (replay->failover == NGX_MCP_FAILOVER_LOST
        && record->header.state == NGX_MCP_RECORD_LIVE
        && replay->up->conf->sessions_per_server != NGX_MCP_UNLIMITED
        && !ngx_mcp_route_avoids(&replay->route, &record->server)
        && ngx_mcp_server_available(replay->up, NGX_MCP_WORK_NEW,
                                    &record->server))
    {
        replay->route.server = record->server;
        replay->route.pinned = 1;
        wake(replay);
        return;
    }

    replay->admission.route = &replay->route;
    replay->admission.handler = on_admitted;
    replay->admission.data = replay;

    ngx_mcp_admit(&replay->admission, &record->header);
}

static void
after_admission(ngx_mcp_replay_t *replay)
{
    ngx_mcp_route_t   *route = &replay->route;
    ngx_mcp_backend_t *backend;

    if (replay->refusal) {
        end_unserved(replay, replay->refusal);
        return;
    }

    if (!route->pinned && replay->preferred.len
        && (replay->waiter->attempt.wanted.len
            || !ngx_mcp_server_is_slow(route, &replay->preferred))
        && ngx_mcp_server_available(replay->up, NGX_MCP_WORK_NEW,
                                    &replay->preferred))
    {
        route->pinned = ngx_mcp_route_accept(route, &replay->preferred) == 0;
    }

    backend =
        route->pinned ? ngx_mcp_backend_find(replay->up, &route->server) : NULL;

    if (backend
        && backend->running[NGX_MCP_PURPOSE_HANDSHAKE] >= NGX_MCP_MAX_AT_ONCE)
    {
        replay->ready = 1;
        ngx_mcp_set_timer(&replay->event, LOCK_POLL);
    } else {
        post(replay, NGX_MCP_REPLAY_INITIALIZE, &replay->body);
    }
}

static void
on_query(ngx_mcp_query_t *q)
{
    wake(q->data);
}

static void
on_renewal(ngx_mcp_query_t *q)
{
    /* a lock that was lost shows at the commit */
}

static void
release(ngx_mcp_replay_t *replay, ngx_mcp_outcome_e failure)
{
    if (replay->update) {
        replay->update->handler = NULL;
    } else {
        abandon_issued(replay);
    }

    ngx_mcp_line_leave(&replay->turn);
    give_turn_back(replay);

    if (replay->locked) {
        ngx_mcp_store_unlock(replay->up, &replay->query.record.key,
                             &replay->token, failure);
    }

    ngx_mcp_store_cancel(&replay->query);
    ngx_mcp_store_cancel(&replay->renewal);
    ngx_mcp_admission_cancel(&replay->admission);
    ngx_mcp_reservation_free(replay->up, &replay->route.reservation);
    ngx_mcp_detached_stop(&replay->detached);
    ngx_mcp_roots_stop(replay->roots);
    ngx_mcp_event_cancel(&replay->event);

    ngx_destroy_pool(replay->pool);
}

/* Ends the replay, which must not be used afterwards. */
static void
end(ngx_mcp_replay_t *replay, ngx_mcp_outcome_e failure, const char *reason)
{
    ngx_str_t           body;
    ngx_mcp_ctx_t      *ctx = replay->waiter;
    ngx_connection_t   *c = ctx ? ctx->r->connection : NULL;
    ngx_mcp_replayed_pt handler = replay->handler;
    ngx_uint_t          status = replay->detached.status;
    ngx_flag_t          relayed = 0, holds_up;

    if (ctx && is_for_client(status) && !replay->for_stream) {
        body = ngx_mcp_reader_rest(&replay->detached.reader);
        relayed = ngx_mcp_str_copy(ctx->r->pool, &body, &body) == NGX_OK
                  && ngx_mcp_detached_relay_headers(&replay->detached, ctx->r)
                         == NGX_OK;
    }

    /*
     * A 401 is about one caller's token, and the next may bring a fresh one. A
     * stream that found no server backs off by itself, and holds up no call.
     * Nor does a call that found none quickly: one may be back at any moment.
     */
    holds_up = reason && status != NGX_HTTP_UNAUTHORIZED
               && !(status == 0 && ctx && replay->for_stream)
               && !(replay->no_server
                    && ngx_mcp_since(replay->started) < NO_SERVER_TIME);

    ngx_mcp_debug_key(replay->up->log, &replay->query.record.key,
                      "replay ends: %V, holds up others: %i",
                      &ngx_mcp_outcomes[failure].name, holds_up);

    if (reason) {
        ngx_mcp_store_count(replay->up, failed_recoveries, 1);
        ngx_log_error(NGX_LOG_ERR, replay->up->log, 0,
                      "mcp recovery failed: %s, server: \"%V\", status: %ui, "
                      "session: %*xs",
                      reason, &replay->route.server, replay->detached.status,
                      NGX_MCP_LABEL_LEN, replay->query.record.key.bytes);
    }

    release(replay, holds_up ? failure : 0);

    if (ctx == NULL) {
        return;
    }

    ctx->wait.cleanup = NULL;

    if (relayed) {
        ngx_mcp_finalize_response(ctx, status, &body);

    } else {
        handler(ctx, failure);
    }

    ngx_http_run_posted_requests(c);
}

static void
on_replay_event(ngx_event_t *ev)
{
    ngx_queue_t            *list;
    ngx_mcp_record_header_t header;
    ngx_mcp_replay_t       *replay = ev->data;
    ngx_mcp_upstream_t     *up = replay->up;

    if (ngx_mcp_since(replay->started) > DEADLINE
        && replay->state != NGX_MCP_REPLAY_COMMITTING
        && !(replay->for_stream && replay->state == NGX_MCP_REPLAY_QUEUED))
    {
        end(replay, NGX_MCP_RECOVERY_FAILED, "it took too long");
        return;
    }

    ngx_add_timer(ev, TICK);

    if (replay->state > NGX_MCP_REPLAY_LOCKING && replay->renewal.op == NULL
        && ngx_mcp_since(replay->locked) > NGX_MCP_LOCK_TIME / 3)
    {
        replay->locked = ngx_current_msec;
        ngx_mcp_store_lock(&replay->renewal, &replay->token);
    }

    if (replay->state == NGX_MCP_REPLAY_ROOTS) {
        give_roots(replay);
        return;
    }

    if (replay->state >= NGX_MCP_REPLAY_INITIALIZE
        && replay->state <= NGX_MCP_REPLAY_RESTORING)
    {
        if (!awaits_connection(replay)) {
            read_response(replay);
        }

        return;
    }

    if (!replay->ready && replay->state != NGX_MCP_REPLAY_NEW) {
        return;
    }

    replay->ready = 0;

    switch (replay->state) {

    case NGX_MCP_REPLAY_NEW:
        set_state(replay, NGX_MCP_REPLAY_QUEUED);
        list = replay->for_stream ? &up->worker->stream_replays
                                  : &up->worker->replays;
        ngx_queue_insert_tail(list, &replay->queue);
        ngx_mcp_replay_tick(up);
        break;

    case NGX_MCP_REPLAY_TURN:
        if (ngx_mcp_cache_peek(up, &replay->query.record.key, &header)
                == NGX_MCP_CACHE_HIT
            && is_needless(replay, &header))
        {
            end(replay, 0, NULL);
            break;
        }

        set_state(replay, NGX_MCP_REPLAY_LOCKING);
        replay->locked = ngx_current_msec;
        ngx_mcp_store_lock(&replay->query, &replay->token);
        break;

    case NGX_MCP_REPLAY_LOCKING:
        after_lock(replay);
        break;

    case NGX_MCP_REPLAY_LOADING:
        after_load(replay);
        break;

    case NGX_MCP_REPLAY_ADMITTING:
        after_admission(replay);
        break;

    case NGX_MCP_REPLAY_COMMITTING:
        after_commit(replay);
        break;

    default:
        break;
    }
}

static void
leave(void *data)
{
    ngx_mcp_replay_t *replay = data;

    replay->waiter = NULL;

    if (replay->state < NGX_MCP_REPLAY_INITIALIZE) {
        release(replay, 0);
    }
}

static ngx_mcp_replay_t *
create_replay(ngx_mcp_ctx_t *ctx, const ngx_mcp_hash_t *key,
              ngx_mcp_replayed_pt handler)
{
    ngx_pool_t       *pool = ngx_create_pool(4096, ctx->up->log);
    ngx_mcp_replay_t *replay = pool ? ngx_pcalloc(pool, sizeof(*replay)) : NULL;

    if (replay == NULL) {
        if (pool) {
            ngx_destroy_pool(pool);
        }

        handler(ctx, NGX_MCP_EDGE_FAILED);
        return NULL;
    }

    replay->pool = pool;
    replay->up = ctx->up;
    replay->waiter = ctx;
    replay->handler = handler;
    replay->failover = ctx->attempt.failover;
    replay->started = ngx_current_msec;
    replay->route = (ngx_mcp_route_t){
        .up = ctx->up, .pool = pool, .purpose = NGX_MCP_PURPOSE_HANDSHAKE};
    replay->for_stream = ctx->ops->retries;
    replay->detached = (ngx_mcp_detached_t){
        .route = &replay->route, .pool = pool, .event = &replay->event};
    replay->query = (ngx_mcp_query_t){.up = ctx->up,
                                      .pool = pool,
                                      .handler = on_query,
                                      .data = replay,
                                      .record.key = *key};
    replay->turn = (ngx_mcp_turn_t){.route = &replay->route,
                                    .handler = on_turn,
                                    .data = replay,
                                    .movable = 1};
    replay->renewal = replay->query;
    replay->renewal.handler = on_renewal;

    if (!replay->for_stream) {
        ngx_mcp_line_ticket(&ctx->route);
        replay->route.ticket = ctx->route.ticket;
    }

    ngx_mcp_worker_token(ctx->up, &replay->token);
    ngx_mcp_event_init(&replay->event, on_replay_event, replay, ctx->up->log);
    ngx_post_event(&replay->event, &ngx_posted_events);

    ngx_mcp_ctx_await(ctx, NGX_MCP_REQUEST_RECOVERING, leave, replay);

    return replay;
}

void
ngx_mcp_replay_session(ngx_mcp_ctx_t *ctx, const ngx_str_t *server,
                       ngx_mcp_replayed_pt handler)
{
    ngx_mcp_replay_t *replay = create_replay(ctx, &ctx->use.key, handler);

    if (replay) {
        replay->generation = ctx->record.header.generation;
        (void) ngx_mcp_str_copy(replay->pool, &replay->preferred, server);

        /* the waiting request may bring roots that the old server never got */
        ngx_mcp_roots_note(ctx);
    }
}

void
ngx_mcp_replay_shared(ngx_mcp_ctx_t *ctx, const ngx_mcp_hash_t *key,
                      const ngx_mcp_record_header_t *old, const ngx_str_t *body,
                      ngx_mcp_replayed_pt handler)
{
    ngx_mcp_replay_t *replay = create_replay(ctx, key, handler);

    if (replay == NULL) {
        return;
    }

    replay->shared = 1;
    replay->absent = old == NULL;
    replay->generation = old ? old->generation : 0;
    replay->route.pinned = 1;

    if (ngx_mcp_str_copy(replay->pool, &replay->body, body) != NGX_OK
        || ngx_mcp_str_copy(replay->pool, &replay->route.server,
                            &ctx->route.server)
               != NGX_OK)
    {
        replay->refusal = NGX_MCP_EDGE_FAILED;
    }
}
