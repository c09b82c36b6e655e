/* A client's queue of commands, and what each reply means for it. */

#include "redis/private.h"

#include <ngx_sha1.h>

#define NGX_MCP_REDIS_MAX_COMMANDS 16384
#define NGX_MCP_REDIS_MAX_QUEUED ((size_t) 32 * 1024 * 1024)

#define NGX_MCP_REDIS_RETRY_MIGRATING 10

/* With the timeout, the step in which an exiting worker waits for replies. */
#define NGX_MCP_REDIS_HOLD 1000

/* One allocation: this, then "args", then their bytes. */
typedef struct {
    ngx_queue_t              queue;   /* in one of its carrier's three queues */
    ngx_mcp_redis_t         *owner;   /* whose keys it has */
    ngx_mcp_redis_script_t  *script;  /* what to run */
    ngx_mcp_redis_handler_pt handler; /* who hears of the result */
    void                    *data;    /* the handler's argument */
    size_t                   size;    /* of the allocation */
    ngx_flag_t               by_sha;  /* last sent as EVALSHA */
    ngx_uint_t               nargs;   /* number of "args" */
    ngx_str_t               *args;    /* the whole Redis command */
} ngx_mcp_redis_command_t;

#define ngx_mcp_redis_first(q)                                                 \
    (ngx_queue_data(ngx_queue_head(q), ngx_mcp_redis_command_t, queue))

#define carrier_of(redis) ((redis)->first->alone ? (redis) : (redis)->first)

/* Errors that every other command would get too. */
static const char *outages[] = {
    "READONLY", "LOADING", "MASTERDOWN", "CLUSTERDOWN", "BUSY",
    "NOAUTH",   "MOVED",   "ASK",        "TRYAGAIN",    NULL};

/* Handlers that always run something more must not keep a worker for ever. */
static void
hold_expired(ngx_event_t *ev)
{
    ngx_mcp_redis_t *redis = ev->data;

    if (!ngx_exiting || ++redis->held < 2) {
        ngx_mcp_redis_event_after(ev,
                                  redis->conf->timeout + NGX_MCP_REDIS_HOLD);
    }
}

static void
client_hold(ngx_mcp_redis_t *redis)
{
    if (ngx_queue_empty(&redis->sent) && ngx_queue_empty(&redis->returned)
        && ngx_queue_empty(&redis->waiting))
    {
        ngx_mcp_event_cancel(&redis->hold);
        redis->held = 0;

    } else if (!redis->hold.timer_set && redis->held == 0) {
        ngx_mcp_redis_event_after(&redis->hold,
                                  redis->conf->timeout + NGX_MCP_REDIS_HOLD);
    }
}

static void
finish(ngx_mcp_redis_command_t *command, ngx_mcp_redis_reply_t *result)
{
    ngx_queue_remove(&command->queue);
    command->owner->commands--;
    command->owner->bytes -= command->size;

    command->handler(command->data, result);
    ngx_free(command);
}

static void
fail_all(ngx_mcp_redis_t *redis, ngx_queue_t *queue, ngx_str_t *error)
{
    while (!ngx_queue_empty(queue)) {
        /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): finish() unlinks it */
        finish(ngx_mcp_redis_first(queue),
               &(ngx_mcp_redis_reply_t){.error = *error});
    }

    client_hold(redis);
}

static void
enter(ngx_mcp_redis_t *redis, ngx_mcp_redis_state_e state)
{
    ngx_queue_t *q;

    redis->state = state;
    redis->pause = NGX_MCP_REDIS_RESEND;
    ngx_mcp_event_cancel(&redis->resume);

    /* what was turned away is older than what waits */
    while (!ngx_queue_empty(&redis->returned)) {
        q = ngx_queue_last(&redis->returned);
        ngx_queue_remove(q);
        ngx_queue_insert_head(&redis->waiting, q);
    }
}

/*
 * A script goes out whole the first time on each connection: trying its hash
 * first would let the commands behind it overtake it.
 */
static void
send_waiting(ngx_mcp_redis_t *redis)
{
    u_char                   digest[20];
    ngx_sha1_t               sha1;
    ngx_mcp_redis_script_t  *script;
    ngx_mcp_redis_command_t *command;

    while (!ngx_queue_empty(&redis->waiting)) {
        command = ngx_mcp_redis_first(&redis->waiting);

        ngx_queue_remove(&command->queue);
        ngx_queue_insert_tail(&redis->sent, &command->queue);

        script = command->script;
        command->by_sha = (redis->scripts >> script->number & 1) != 0;
        redis->scripts |= (uint64_t) 1 << script->number;

        if (script->sha[0] == '\0') {
            ngx_sha1_init(&sha1);
            ngx_sha1_update(&sha1, script->source.data, script->source.len);
            ngx_sha1_final(digest, &sha1);
            (void) ngx_hex_dump(script->sha, digest, sizeof(digest));
        }

        if (command->by_sha) {
            ngx_str_set(&command->args[0], "EVALSHA");
            command->args[1] = (ngx_str_t){sizeof(script->sha), script->sha};

        } else {
            ngx_str_set(&command->args[0], "EVAL");
            command->args[1] = script->source;
        }

        ngx_mcp_redis_conn_send(&redis->data, command->args, command->nargs);
    }
}

static void
start_sending(ngx_mcp_redis_t *redis)
{
    redis->scripts = 0;
    enter(redis, NGX_MCP_REDIS_UP);
    send_waiting(redis);
}

static void
client_resume(ngx_event_t *ev)
{
    ngx_mcp_redis_t *redis = ev->data;

    if (redis->pause == NGX_MCP_REDIS_MOVED) {
        enter(redis, NGX_MCP_REDIS_DISCOVERING);
        ngx_mcp_redis_greet(redis, &redis->discover.primary);

    } else {
        start_sending(redis);
    }
}

/* A pause lasts until it is known which of the commands in flight have run. */
static void
settle(ngx_mcp_redis_t *redis)
{
    if (redis->state == NGX_MCP_REDIS_PAUSED && ngx_queue_empty(&redis->sent)) {
        ngx_mcp_redis_event_after(&redis->resume,
                                  redis->pause == NGX_MCP_REDIS_MIGRATING
                                      ? NGX_MCP_REDIS_RETRY_MIGRATING
                                      : 0);
    }
}

/* NGX_OK if the command did not run and is to be sent again. */
static ngx_int_t
take_back(ngx_mcp_redis_t *redis, ngx_mcp_redis_command_t *command,
          redisReply *reply)
{
    if (!(command->by_sha && ngx_mcp_redis_is_error(reply, "NOSCRIPT"))) {
        if (redis->stuck && redis->state == NGX_MCP_REDIS_UP
            && ngx_current_msec - redis->stuck_since >= redis->conf->timeout)
        {
            return NGX_DECLINED;
        }

        if (ngx_mcp_redis_cluster_migrating(reply)) {
            redis->pause = ngx_max(redis->pause, NGX_MCP_REDIS_MIGRATING);

        } else if (ngx_mcp_redis_cluster_moved(redis, reply) == NGX_OK) {
            redis->pause = NGX_MCP_REDIS_MOVED;

        } else {
            return NGX_DECLINED;
        }

        redis->stuck_since =
            redis->stuck ? redis->stuck_since : ngx_current_msec;
        redis->stuck = 1;
    }

    ngx_queue_remove(&command->queue);
    ngx_queue_insert_tail(&redis->returned, &command->queue);
    redis->state = NGX_MCP_REDIS_PAUSED;

    return NGX_OK;
}

/* Returns NULL, or why there are no values. Lua's false becomes "". */
static const char *
flatten(redisReply *reply, ngx_mcp_redis_reply_t *result)
{
    u_char      *digits;
    ngx_str_t   *value;
    ngx_uint_t   i;
    redisReply **items = &reply;

    if (reply->type == REDIS_REPLY_ARRAY) {
        items = reply->element;
        result->count = reply->elements;

    } else if (reply->type != REDIS_REPLY_NIL) {
        result->count = 1;
    }

    result->values =
        ngx_alloc(result->count * (sizeof(ngx_str_t) + NGX_INT64_LEN) + 1,
                  ngx_cycle->log);
    if (result->values == NULL) {
        return "no memory for a reply";
    }

    digits = (u_char *) (result->values + result->count);

    for (i = 0; i < result->count; i++) {
        value = &result->values[i];
        value->data = digits;

        switch (items[i]->type) {

        case REDIS_REPLY_STRING:
        case REDIS_REPLY_STATUS:
            *value = ngx_mcp_redis_text(items[i]);
            break;

        case REDIS_REPLY_INTEGER:
            digits = ngx_sprintf(digits, "%L", (int64_t) items[i]->integer);
            value->len = digits - value->data;
            break;

        case REDIS_REPLY_NIL:
            value->len = 0;
            break;

        case REDIS_REPLY_ERROR:
            return items[i]->str;

        default:
            return "a script's result is not a flat array";
        }
    }

    return NULL;
}

static void
replied(ngx_mcp_redis_t *redis, redisReply *reply)
{
    const char             **code, *refusal;
    ngx_mcp_redis_reply_t    result = {.connects = redis->connects};
    ngx_flag_t               error = reply->type == REDIS_REPLY_ERROR;
    ngx_mcp_redis_command_t *command = ngx_mcp_redis_first(&redis->sent);

    if (error && take_back(redis, command, reply) == NGX_OK) {
        settle(redis);
        return;
    }

    for (code = outages; error && *code; code++) {
        if (ngx_mcp_redis_is_error(reply, *code)) {
            ngx_mcp_redis_conn_blame(&redis->data, "%s", reply->str);
            ngx_mcp_redis_conn_close(&redis->data);
            ngx_mcp_redis_discover_later(redis, &redis->data.error);
            return;
        }
    }

    redis->stuck = 0;
    redis->discover.rounds = 0;

    refusal = flatten(reply, &result);

    if (refusal) {
        ngx_mcp_redis_conn_blame(&redis->data, "%s", refusal);
        result.error = redis->data.error;
        result.count = 0;
        result.refused = 1;
    }

    finish(command, &result);
    ngx_free(result.values);

    client_hold(redis);
    settle(redis);
}

static void
lost(ngx_mcp_redis_t *redis)
{
    if (redis->data.timed_out) {
        ngx_mcp_redis_discover_later(redis, &redis->data.error);
        return;
    }

    /* this need not be an outage, but what was sent may have run */
    enter(redis, NGX_MCP_REDIS_DISCOVERING);
    ngx_mcp_redis_discover_start(redis);
    fail_all(redis, &redis->sent, &redis->data.error);
}

void
ngx_mcp_redis_client_up(ngx_mcp_redis_t *redis)
{
    static ngx_uint_t connects; /* of all clients, whose carrier may change */

    redis->connects = ++connects;
    redis->data.on_reply = replied;
    redis->data.on_failure = lost;

    start_sending(redis);
}

void
ngx_mcp_redis_client_move(ngx_mcp_redis_t *redis)
{
    redis->state = NGX_MCP_REDIS_PAUSED;
    redis->pause = NGX_MCP_REDIS_MOVED;

    settle(redis);
}

void
ngx_mcp_redis_client_stop(ngx_mcp_redis_t *redis, ngx_mcp_redis_state_e state,
                          ngx_str_t *error)
{
    ngx_memcpy(redis->error_text, error->data, error->len);
    redis->error.len = error->len;
    redis->stuck = 0;

    enter(redis, state);
    fail_all(redis, &redis->sent, &redis->error);
    fail_all(redis, &redis->waiting, &redis->error);
}

static void
enqueue(ngx_mcp_redis_t *redis, ngx_mcp_redis_command_t *command)
{
    redis->used = ngx_current_msec;

    ngx_queue_insert_tail(&redis->waiting, &command->queue);
    client_hold(redis);

    if (redis->state == NGX_MCP_REDIS_UP) {
        send_waiting(redis);

    } else if (redis->state == NGX_MCP_REDIS_UNUSED) {
        enter(redis, NGX_MCP_REDIS_DISCOVERING);
        ngx_mcp_redis_discover_start(redis);
    }
}

void
ngx_mcp_redis_client_part(ngx_mcp_redis_t *redis)
{
    ngx_mcp_redis_command_t *command;

    ngx_mcp_debug_log(ngx_cycle->log, "redis connection is for one namespace");
    redis->alone = 1;

    ngx_mcp_each_of(command, &redis->waiting, queue) {
        if (command->owner != redis) {
            ngx_queue_remove(&command->queue);
            enqueue(command->owner, command);
        }
    }

    client_hold(redis);
}

ngx_str_t *
ngx_mcp_redis_run(ngx_mcp_redis_t *redis, ngx_mcp_redis_script_t *script,
                  ngx_str_t *args, ngx_uint_t nargs,
                  ngx_mcp_redis_handler_pt handler, void *data)
{
    size_t     size;
    u_char    *p, *last = redis->error_text + sizeof(redis->error_text);
    ngx_uint_t i;
    ngx_mcp_redis_command_t *command = NULL;
    ngx_mcp_redis_t         *carrier = carrier_of(redis);

    if (carrier->state == NGX_MCP_REDIS_DOWN
        || carrier->state == NGX_MCP_REDIS_CLOSED)
    {
        return &carrier->error;
    }

    size = sizeof(*command) + (redis->neval + nargs) * sizeof(ngx_str_t);

    for (i = 0; i < nargs; i++) {
        size += args[i].len;
    }

    if (redis->commands < NGX_MCP_REDIS_MAX_COMMANDS
        && size <= NGX_MCP_REDIS_MAX_QUEUED - redis->bytes)
    {
        command = ngx_alloc(size, ngx_cycle->log);
    }

    if (command == NULL) {
        p = ngx_mcp_redis_node_name(carrier->connects
                                        ? &carrier->discover.primary
                                        : carrier->discover.nodes,
                                    redis->error_text, last);
        p = ngx_slprintf(p, last,
                         ": the queue is full (%ui commands, %uz bytes)",
                         redis->commands, redis->bytes);

        redis->error.len = p - redis->error_text;
        return &redis->error;
    }

    command->owner = redis;
    command->script = script;
    command->handler = handler;
    command->data = data;
    command->size = size;
    command->nargs = redis->neval + nargs;
    command->args = (ngx_str_t *) (command + 1);

    ngx_memcpy(command->args, redis->eval, redis->neval * sizeof(ngx_str_t));
    p = (u_char *) (command->args + command->nargs);

    for (i = 0; i < nargs; i++) {
        command->args[redis->neval + i] = (ngx_str_t){args[i].len, p};
        p = ngx_mcp_str_append(p, &args[i]);
    }

    redis->commands++;
    redis->bytes += size;

    enqueue(carrier, command);

    return NULL;
}

ngx_flag_t
ngx_mcp_redis_is_used(ngx_mcp_redis_t *redis, ngx_uint_t connects,
                      ngx_msec_t time)
{
    ngx_mcp_redis_t *carrier = carrier_of(redis);

    return carrier->state == NGX_MCP_REDIS_UP && carrier->connects == connects
           && ngx_current_msec - carrier->used < time;
}

static void
release(ngx_mcp_redis_t *redis)
{
    ngx_str_t error = ngx_string("the worker is exiting");

    if (--redis->refs) {
        return;
    }

    /* the last commands get their chance, though nobody hears the result */
    (void) ngx_mcp_redis_conn_write(&redis->data);

    ngx_mcp_redis_conn_close(&redis->data);
    ngx_mcp_redis_conn_close(&redis->control);
    ngx_mcp_event_cancel(&redis->discover.timer);

    ngx_mcp_redis_client_stop(redis, NGX_MCP_REDIS_CLOSED, &error);
}

void
ngx_mcp_redis_close(ngx_mcp_redis_t *redis)
{
    release(redis);

    if (redis->first != redis) {
        release(redis->first);
    }
}

void
ngx_mcp_redis_share(ngx_mcp_redis_t *redis, ngx_mcp_redis_t *other)
{
    redis->first = other->first;
    redis->first->refs++;
}

ngx_mcp_redis_t *
ngx_mcp_redis_create(ngx_conf_t *cf, ngx_mcp_redis_conf_t *conf,
                     ngx_mcp_redis_ssl_conf_t *ssl, ngx_str_t *keys,
                     ngx_uint_t nkeys)
{
    ngx_str_t           *eval;
    ngx_uint_t           i, nseeds = conf->urls.nelts;
    ngx_mcp_redis_t     *redis = ngx_pcalloc(cf->pool, sizeof(ngx_mcp_redis_t));
    ngx_mcp_redis_url_t *urls = conf->urls.elts;
    ngx_mcp_redis_node_t     *nodes;
    ngx_http_core_loc_conf_t *clcf;

    eval =
        ngx_palloc(cf->pool, (NGX_MCP_REDIS_EVAL_ARGS + nkeys) * sizeof(*eval));
    nodes = ngx_pcalloc(cf->pool,
                        (nseeds + NGX_MCP_REDIS_MAX_LEARNED) * sizeof(*nodes));

    if (redis == NULL || eval == NULL || nodes == NULL
        || ngx_mcp_str_print(cf->pool, &eval[2], "%ui", nkeys) != NGX_OK)
    {
        return NULL;
    }

    clcf = ngx_http_conf_get_module_loc_conf(cf, ngx_http_core_module);

    /* without the directive, nginx puts in one that has no servers */
    if (clcf->resolver && clcf->resolver->connections.nelts) {
        redis->resolver = clcf->resolver;
    }

    redis->ssl_conf = *ssl;

    if (conf->tls && ngx_mcp_redis_tls_create(cf, redis) != NGX_OK) {
        return NULL;
    }

    for (i = 0; i < nseeds; i++) {
        if (ngx_mcp_redis_node_configure(cf, &nodes[i], &urls[i],
                                         redis->resolver)
            != NGX_OK)
        {
            return NULL;
        }
    }

    ngx_str_set(&eval[0], "EVAL");
    ngx_str_set(&eval[1], "return 1");
    ngx_memcpy(&eval[NGX_MCP_REDIS_EVAL_ARGS], keys, nkeys * sizeof(*keys));

    redis->conf = conf;
    redis->first = redis;
    redis->refs = 1;
    redis->eval = eval;
    redis->neval = NGX_MCP_REDIS_EVAL_ARGS + nkeys;
    redis->discover.nodes = nodes;
    redis->discover.nseeds = nseeds;
    redis->discover.nnodes = nseeds;
    redis->data.redis = redis;
    redis->control.redis = redis;
    redis->error.data = redis->error_text;

    ngx_queue_init(&redis->sent);
    ngx_queue_init(&redis->returned);
    ngx_queue_init(&redis->waiting);

    ngx_mcp_event_init(&redis->hold, hold_expired, redis, NULL);
    ngx_mcp_event_init(&redis->resume, client_resume, redis, NULL);
    ngx_mcp_event_init(&redis->discover.timer, ngx_mcp_redis_discover_step,
                       redis, NULL);
    redis->resume.cancelable = 1;
    redis->discover.timer.cancelable = 1;

    return redis;
}
