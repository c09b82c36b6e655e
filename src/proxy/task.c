#include "proxy/task.h"
#include "proxy/request_state.h"
#include "proxy/response.h"
#include "protocol/message.h"
#include "protocol/rpc.h"
#include "session/lifecycle.h"

#define LONGEST_TTL ((uint32_t) 24 * 3600 * 1000)
#define SHORTEST_TTL 1000

/* After an outage, another edge gets this long to write a task back. */
#define LOOKUP_PAUSE 250
#define MAX_PAUSES 8

#define last_task(ctx)                                                         \
    ((ngx_str_t *) (ctx)->tasks->ids.elts + (ctx)->tasks->ids.nelts - 1)

/* Where tasks have no owners, a listen loses no more than its route. */
#define needs_store(ctx)                                                       \
    ((ctx)->kind != NGX_MCP_KIND_LISTEN || (ctx)->up->owned)

/* In a session, a task goes where the session goes; its record is a guard. */
#define guards_session(ctx) ((ctx)->up->conf->tasks && (ctx)->owner.len)

/* A listen goes to the server of its tasks, if they have but one. */
static void
prefer(ngx_mcp_ctx_t *ctx, const ngx_str_t *server)
{
    ngx_mcp_affinity_t *affinity = ngx_mcp_ctx_affinity(ctx);

    if (affinity) {
        affinity->scattered |= affinity->server.len
                               && !ngx_mcp_str_equal(&affinity->server, server);
        affinity->server = *server;
        affinity->outcome = NGX_MCP_TASK_ROUTED;
    }
}

static void
take_own(ngx_mcp_ctx_t *ctx, ngx_mcp_record_t *record)
{
    /* a poll renews it */
    (void) ngx_mcp_store_put(ctx->up, record, NULL, NULL);

    /* the task that a method is about is the first, and is looked up last */

    if (ctx->kind == NGX_MCP_KIND_PLAIN && ctx->tasks->ids.nelts == 1
        && ngx_mcp_message_is_task(&ctx->method))
    {
        ctx->kind = NGX_MCP_KIND_TASK;
        ctx->record = *record;
        ngx_mcp_set_outcome(ctx, NGX_MCP_TASK_ROUTED);
        ctx->route.server = record->server;
        ctx->route.pinned = 1;

    } else if (ctx->kind == NGX_MCP_KIND_LISTEN) {
        prefer(ctx, &record->server);
    }
}

static void
on_find(ngx_mcp_query_t *q)
{
    ngx_mcp_ctx_t *ctx = q->data;
    ngx_flag_t     found = q->result == NGX_MCP_RESULT_OK;
    ngx_flag_t     foreign =
        found && !ngx_mcp_owned_by(&q->record.header, &ctx->owner_hash);

    ngx_mcp_debug(ctx, "task %*xs is known: %i", NGX_MCP_LABEL_LEN,
                  q->record.key.bytes, found);

    if (q->result == NGX_MCP_RESULT_ERROR) {
        ngx_mcp_fail(ctx, NGX_MCP_EDGE_FAILED);

    } else if (!found && q->trust == NGX_MCP_READ_UNAVAILABLE
               && needs_store(ctx)) {
        ngx_mcp_fail(ctx, NGX_MCP_STORE_UNAVAILABLE);

    } else if (!found && q->trust == NGX_MCP_READ_MAYBE_STALE
               && ctx->tasks->pauses++ < MAX_PAUSES)
    {
        ngx_mcp_ctx_continue(ctx, ngx_mcp_task_look_up, LOOKUP_PAUSE);

    } else if (foreign && !ctx->tasks->scoped && ngx_mcp_in_session(ctx)) {
        ctx->tasks->scoped = 1;
        ngx_mcp_task_look_up(ctx);

    } else if (foreign || (ctx->tasks->scoped && !found)) {
        ngx_mcp_fail(ctx, NGX_MCP_TASK_FOREIGN);

    } else {
        ctx->tasks->scoped = 0;

        if (found) {
            take_own(ctx, &q->record);
        }

        if (--ctx->tasks->ids.nelts) {
            ngx_mcp_task_look_up(ctx);

        } else {
            ctx->tasks->done(ctx);
        }
    }
}

void
ngx_mcp_task_look_up(ngx_mcp_ctx_t *ctx)
{
    ngx_mcp_query_t *q;

    if (ctx->up->conf->fail_closed && ngx_mcp_store_down(ctx->up)
        && needs_store(ctx))
    {
        ngx_mcp_fail(ctx, NGX_MCP_STORE_UNAVAILABLE);
        return;
    }

    q = ngx_mcp_ctx_query(ctx, on_find);
    if (q == NULL) {
        ngx_mcp_fail(ctx, NGX_MCP_EDGE_FAILED);
        return;
    }

    ngx_mcp_hash(&q->record.key, NGX_MCP_HASH_TASK, last_task(ctx),
                 ctx->tasks->scoped ? &ctx->id : NULL);
    ngx_mcp_store_find(q);
}

ngx_flag_t
ngx_mcp_task_may_begin(ngx_mcp_ctx_t *ctx)
{
    if (ctx->kind == NGX_MCP_KIND_CALL) {
        return guards_session(ctx)
               && ngx_mcp_str_is(&ctx->method, "tools/call");
    }

    return ctx->kind == NGX_MCP_KIND_TASK
           || (ctx->up->conf->tasks && ngx_mcp_state_applies(ctx));
}

/* Null, or whatever else is not a count of milliseconds, means no limit. */
static uint32_t
read_ttl(const ngx_str_t *result, uint32_t absent)
{
    off_t     ttl;
    ngx_str_t value;

    if (ngx_mcp_json_find(result, "ttlMs", &value) != NGX_OK
        && ngx_mcp_json_find(result, "task.ttl", &value) != NGX_OK)
    {
        return absent;
    }

    ttl = ngx_atoof(value.data, value.len);

    if (ttl == NGX_ERROR || ttl > LONGEST_TTL) {
        return LONGEST_TTL;
    }

    return (uint32_t) ngx_max(ttl, SHORTEST_TTL);
}

/* A server may give a task more time in its response to a poll. */
static void
extend(ngx_mcp_ctx_t *ctx, const ngx_str_t *result)
{
    ngx_mcp_record_header_t *header = &ctx->record.header;
    uint32_t                 ttl = read_ttl(result, header->ttl);

    if (ttl > header->ttl) {
        header->ttl = ttl;
        header->revision++;

        (void) ngx_mcp_store_put(ctx->up, &ctx->record, NULL, NULL);
    }
}

static void
on_stored(ngx_mcp_query_t *q)
{
    ngx_mcp_ctx_t *ctx = q->data;

    if (q->result == NGX_MCP_RESULT_FULL) {
        ngx_log_error(NGX_LOG_WARN, ctx->r->connection->log, 0,
                      "mcp task is not pinned: its client has %d already, or "
                      "the zone is full",
                      NGX_MCP_MAX_TASKS);
    }

    ctx->response.storing = 0;
    ngx_mcp_ctx_continue(ctx, ngx_mcp_filter_resume, 0);
}

/* Revision 2025-11-25 puts a new task into a member of the result. */
static ngx_int_t
find_new_id(const ngx_str_t *result, ngx_str_t *id)
{
    ngx_str_t type;

    if (ngx_mcp_json_find(result, "resultType", &type) == NGX_OK
        && ngx_mcp_json_is(&type, "task"))
    {
        return ngx_mcp_json_find(result, "taskId", id);
    }

    return ngx_mcp_json_find(result, "task.taskId", id);
}

/*
 * Whether the result begins a task; "record" then describes it. A server may
 * number each session's tasks from 1, so that the id alone is another owner's:
 * a session's task is therefore also stored under the id of the session.
 */
static ngx_flag_t
begin(ngx_mcp_ctx_t *ctx, const ngx_str_t *result, ngx_mcp_record_t *record)
{
    ngx_str_t value, id;

    if (ctx->route.server.len == 0 || find_new_id(result, &value) != NGX_OK
        || ngx_mcp_json_string(ctx->pool, &value, &id) != NGX_OK)
    {
        return 0;
    }

    ngx_mcp_session_describe(ctx, record);

    record->header.state = NGX_MCP_RECORD_PIN;
    record->header.flags &= NGX_MCP_FLAG_OWNED;
    record->header.revision = NGX_MCP_FIRST_REVISION;
    record->header.ttl = read_ttl(result, LONGEST_TTL);
    record->server = ctx->route.server;

    if (ctx->has_key) {
        ngx_mcp_hash(&record->key, NGX_MCP_HASH_TASK, &id, &ctx->id);
        (void) ngx_mcp_store_put(ctx->up, record, NULL, NULL);
    }

    ngx_mcp_hash(&record->key, NGX_MCP_HASH_TASK, &id, NULL);

    ngx_mcp_debug(ctx, "task %*xs begins on \"%V\"", NGX_MCP_LABEL_LEN,
                  record->key.bytes, &record->server);

    return 1;
}

static void
pin(ngx_mcp_ctx_t *ctx, const ngx_str_t *result)
{
    ngx_mcp_query_t *q;
    ngx_mcp_record_t record;

    if (ctx->response.storing || !begin(ctx, result, &record)) {
        return;
    }

    q = ngx_mcp_ctx_query(ctx, on_stored);

    if (q) {
        q->record = record;
        ctx->response.storing = 1;
        ngx_mcp_store_publish(q);
    }
}

void
ngx_mcp_task_on_stream(ngx_mcp_ctx_t *ctx, const ngx_str_t *message)
{
    ngx_str_t        result;
    ngx_mcp_record_t record;

    if (ctx->has_key && guards_session(ctx)
        && ngx_mcp_json_find(message, "result", &result) == NGX_OK
        && begin(ctx, &result, &record))
    {
        (void) ngx_mcp_store_put(ctx->up, &record, NULL, NULL);
    }
}

void
ngx_mcp_task_on_call(ngx_mcp_ctx_t *ctx, const ngx_str_t *response)
{
    static const char *const name[] = {"result", NULL};

    ngx_str_t result;

    /* of a poll's large result, only the head is here */

    if (ctx->kind == NGX_MCP_KIND_TASK) {
        (void) ngx_mcp_json_seek(response, name, &result);
        extend(ctx, &result);

    } else if (ngx_mcp_json_find(response, "result", &result) == NGX_OK) {
        pin(ctx, &result);
    }
}
