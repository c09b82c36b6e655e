#include "store/private.h"
#include "ngx_mcp_lua.h"

/* Those of common.lua, which ngx_mcp_op_pool() adds. */
#define COMMON_ARGS 2

#define SCRIPT(id)                                                             \
    {#id, NGX_MCP_SCRIPT_##id,                                                 \
     ngx_string(NGX_MCP_LUA_COMMON NGX_MCP_LUA_##id), ""},

static ngx_mcp_redis_script_t scripts[] = {
    {"CHECK", NGX_MCP_SCRIPT_CHECK, ngx_string(NGX_MCP_LUA_CHECK), ""},
    NGX_MCP_SCRIPTS(SCRIPT)};

const ngx_uint_t ngx_mcp_latency_bounds[NGX_MCP_LATENCY_BUCKETS] = {
    250, 500, 1000, 2500, 10000, 25000, 100000, 250000};

/* Under the lock, or a sync that is just clearing the mark would swallow it. */
static void
note_dropped(ngx_mcp_zone_t *zone)
{
    ngx_mcp_zone_lock(zone);
    zone->sync.behind = 1;
    ngx_mcp_zone_unlock(zone);
}

static void
fail(ngx_mcp_op_t *op, const ngx_str_t *why, ngx_flag_t refused)
{
    ngx_mcp_upstream_t *up = op->up;
    ngx_mcp_zone_t     *zone = up->zone;

    /* the reload may have been to correct this worker's idea of Redis */

    if (ngx_exiting) {
        if (op->script == NGX_MCP_SCRIPT_PUT) {
            note_dropped(zone);
        }

        return;
    }

    ngx_mcp_zone_lock(zone);

    zone->sync.down = 1;
    zone->sync.resting = 0;
    zone->sync.next_sync = 0;
    zone->sync.behind = 1;
    up->worker->holder->failed = 1;

    ngx_mcp_zone_unlock(zone);

    ngx_atomic_fetch_add(&zone->stats.store_errors, 1);

    ngx_mcp_report_down(up, why, refused);
}

static uint64_t
microseconds(void)
{
    struct timeval tv;

    ngx_gettimeofday(&tv);

    return (uint64_t) tv.tv_sec * 1000000 + tv.tv_usec;
}

static void
succeed(ngx_mcp_op_t *op, ngx_uint_t connects)
{
    uint64_t         now = microseconds();
    ngx_uint_t       i = 0, took = now > op->started ? now - op->started : 0;
    ngx_mcp_zone_t  *zone = op->up->zone;
    ngx_mcp_store_t *store = op->up->store;

    while (i < NGX_MCP_LATENCY_BUCKETS && took > ngx_mcp_latency_bounds[i]) {
        i++;
    }

    ngx_atomic_fetch_add(&zone->stats.latency[i], 1);
    ngx_atomic_fetch_add(&zone->stats.latency_sum, took);

    if (store->connects && store->connects != connects) {
        ngx_mcp_zone_lock(zone);
        zone->sync.behind = 1;
        zone->sync.next_sync = 0;
        zone->report.checked = 0;
        ngx_mcp_zone_unlock(zone);
    }

    store->connects = connects;
}

static void
on_reply(void *data, ngx_mcp_redis_reply_t *reply)
{
    ngx_mcp_op_t     *op = data;
    ngx_connection_t *c = op->query ? op->query->connection : NULL;

    static const ngx_str_t unsound =
        ngx_string("a script's reply is too short");

    if (op->query) {
        op->query->op = NULL;
    }

    if (op->up->store->closed) {
        ngx_destroy_pool(op->pool);
        return;
    }

    ngx_mcp_debug_key(op->up->log, &op->record.key,
                      "redis script %s returned %ui values, error: \"%V\"",
                      scripts[op->script].name, reply->count, &reply->error);

    if (reply->error.len || reply->count < op->least) {
        fail(op, reply->error.len ? &reply->error : &unsound, reply->refused);
        reply = NULL;

    } else {
        succeed(op, reply->connects);
    }

    if (op->handler) {
        ngx_mcp_query_done(op->query, op->handler(op, reply));
    }

    ngx_destroy_pool(op->pool);

    if (c) {
        ngx_http_run_posted_requests(c);
    }
}

ngx_pool_t *
ngx_mcp_op_pool(ngx_mcp_op_t *op)
{
    u_char              text[2 * NGX_INT64_LEN + NGX_MCP_MAX_SERVER_NAME];
    ngx_str_t           common = {0, text};
    ngx_mcp_upstream_t *up = op->up;

    if (op->pool || op->failed || up->store->redis == NULL) {
        return op->pool;
    }

    op->pool = ngx_create_pool(2048, up->log);

    if (op->pool == NULL
        || ngx_array_init(&op->args, op->pool, 12, sizeof(ngx_str_t)) != NGX_OK)
    {
        op->failed = 1;
        return NULL;
    }

    common.len =
        ngx_sprintf(text, "%M %uL%V", up->conf->recover ? up->conf->keep : 0,
                    up->zone->sync.data_set ? ngx_mcp_store_time(up) : 0,
                    ngx_mcp_host_tag())
        - text;
    ngx_mcp_op_add(op, "nV", ngx_mcp_idle_timeout(up), &common);

    return op->pool;
}

void
ngx_mcp_op_key(ngx_mcp_op_t *op, ngx_uint_t i, ngx_mcp_hash_t *key)
{
    ngx_str_t *arg = (ngx_str_t *) op->args.elts + COMMON_ARGS + i;

    (void) ngx_mcp_log_key(&(ngx_str_t){NGX_MCP_HEX_LEN, arg->data}, key);
}

static void
add_arguments(ngx_mcp_op_t *op, const char *format, va_list args)
{
    u_char           text[NGX_MCP_MAX_SERVER_NAME + NGX_MCP_HEX_LEN], *last;
    ngx_str_t        value, *arg;
    const ngx_str_t *given;
    const ngx_mcp_hash_t *key;

    for (/* void */; *format && ngx_mcp_op_pool(op) && !op->failed; format++) {
        value = (ngx_str_t){0, text};
        last = text;

        switch (*format) {

        case 'n':
            last = ngx_sprintf(text, "%ui", va_arg(args, ngx_uint_t));
            break;

        case 'i':
            last = ngx_sprintf(text, "%i", va_arg(args, ngx_int_t));
            break;

        case 'L':
            last = ngx_sprintf(text, "%uL", va_arg(args, uint64_t));
            break;

        case 'k':
            key = va_arg(args, const ngx_mcp_hash_t *);
            last = key ? ngx_hex_dump(text, (u_char *) key->bytes,
                                      NGX_MCP_HASH_LEN)
                       : text;
            break;

        case 's':
            value.data = va_arg(args, u_char *);
            value.len = ngx_strlen(value.data);
            break;

        case 'S':
            given = va_arg(args, const ngx_str_t *);
            last = ngx_snprintf(text, sizeof(text), "%V%V", given,
                                ngx_mcp_host_suffix(given));
            break;

        default:
            given = va_arg(args, const ngx_str_t *);
            value = given ? *given : value;
        }

        value.len += last - text;
        arg = ngx_array_push(&op->args);

        if (arg == NULL || ngx_mcp_str_copy(op->pool, arg, &value) != NGX_OK) {
            op->failed = 1;
        }
    }
}

void
ngx_mcp_op_add(ngx_mcp_op_t *op, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    add_arguments(op, format, args);
    va_end(args);
}

static ngx_int_t
send_op(ngx_mcp_op_t *op)
{
    ngx_str_t          *why;
    ngx_mcp_op_t       *copy;
    ngx_mcp_upstream_t *up = op->up;

    /* an edge runs these by itself, whether or not it has any work */
    ngx_flag_t routine = op->script == NGX_MCP_SCRIPT_SYNC
                         || op->script == NGX_MCP_SCRIPT_BEAT
                         || op->script == NGX_MCP_SCRIPT_CHECK;

    ngx_mcp_put_flush(up);

    if (!routine && op->script != NGX_MCP_SCRIPT_COMPARE) {
        ngx_mcp_sync_wake(up);
    }

    ngx_mcp_debug_key(up->log, &op->record.key, "redis script %s",
                      scripts[op->script].name);

    copy =
        ngx_mcp_op_pool(op) ? ngx_palloc(op->pool, sizeof(ngx_mcp_op_t)) : NULL;

    /* until a sync has moved the epoch, Redis's answers could mislead */

    if (copy == NULL || op->failed || up->store->closed
        || (ngx_mcp_store_down(up) && !routine))
    {
        note_dropped(up->zone);
        return NGX_DECLINED;
    }

    *copy = *op;
    copy->started = microseconds();

    why = ngx_mcp_redis_run(up->store->redis, &scripts[op->script],
                            op->args.elts, op->args.nelts, on_reply, copy);
    if (why) {
        fail(op, why, 0);
        return NGX_DECLINED;
    }

    if (op->query) {
        op->query->op = copy;
    }

    return NGX_OK;
}

void
ngx_mcp_op_run(ngx_mcp_op_t *op, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    add_arguments(op, format, args);
    va_end(args);

    if (op->up->store->redis && send_op(op) == NGX_OK) {
        return;
    }

    if (op->handler) {
        ngx_mcp_query_done(op->query, op->handler(op, NULL));
    }

    if (op->pool) {
        ngx_destroy_pool(op->pool);
    }
}

void
ngx_mcp_store_cancel(ngx_mcp_query_t *q)
{
    if (q->op) {
        q->op->query = NULL;
        q->op = NULL;
    }
}

void
ngx_mcp_query_done(ngx_mcp_query_t *q, ngx_mcp_result_e result)
{
    if (q) {
        q->result = result;
        q->handler(q);
    }
}

uint64_t
ngx_mcp_reply_number(ngx_mcp_redis_reply_t *reply, ngx_uint_t i)
{
    off_t n = ngx_atoof(reply->values[i].data, reply->values[i].len);

    return n == NGX_ERROR ? 0 : (uint64_t) n;
}

ngx_int_t
ngx_mcp_reply_record(ngx_mcp_op_t *op, const ngx_str_t *value,
                     ngx_mcp_record_t *record)
{
    ngx_mcp_record_t decoded = {.key = record->key};

    if (value->len == 0) {
        return NGX_DECLINED;
    }

    if (ngx_mcp_record_import(op->pool, value, &decoded) != NGX_OK) {
        ngx_log_error(NGX_LOG_ERR, op->up->log, 0,
                      "mcp store \"%V\" holds a record that is corrupt or of a "
                      "newer format, session: %*xs",
                      &op->up->space, NGX_MCP_LABEL_LEN, record->key.bytes);
        return NGX_ERROR;
    }

    *record = decoded;

    return NGX_OK;
}

void
ngx_mcp_query_add(ngx_mcp_query_t *q, const ngx_mcp_record_t *record,
                  ngx_uint_t number)
{
    ngx_mcp_item_t *item = ngx_array_push(q->items);

    if (item == NULL) {
        return;
    }

    item->idle = number;

    if (ngx_mcp_record_copy(q->pool, &item->record, record) != NGX_OK) {
        q->items->nelts--;
    }
}

void
ngx_mcp_reply_items(ngx_mcp_op_t *op, ngx_mcp_redis_reply_t *reply,
                    ngx_uint_t first)
{
    ngx_uint_t       i;
    ngx_mcp_record_t record;

    for (i = first; i + 2 < reply->count; i += 3) {
        if (ngx_mcp_log_key(&reply->values[i], &record.key) == NGX_OK
            && ngx_mcp_reply_record(op, &reply->values[i + 2], &record)
                   == NGX_OK)
        {
            ngx_mcp_query_add(op->query, &record,
                              ngx_mcp_reply_number(reply, i + 1));
        }
    }
}

ngx_mcp_result_e
ngx_mcp_query_keep(ngx_mcp_query_t *q, const ngx_mcp_record_t *record,
                   ngx_mcp_result_e result)
{
    return ngx_mcp_record_copy(q->pool, &q->record, record) == NGX_OK
               ? result
               : NGX_MCP_RESULT_ERROR;
}

void
ngx_mcp_put_flush(ngx_mcp_upstream_t *up)
{
    ngx_mcp_op_t op = up->store->batch;

    if (op.arg) {
        up->store->batch.arg = 0;
        ngx_mcp_event_cancel(&up->store->flush);
        ngx_mcp_op_run(&op, "");
    }
}
