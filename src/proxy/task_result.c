#include "proxy/task_result.h"
#include "proxy/request_state.h"
#include "proxy/response.h"
#include "protocol/rpc.h"
#include "session/lifecycle.h"

#define LONGEST_TTL ((uint32_t) 24 * 3600 * 1000)
#define SHORTEST_TTL 1000

/* In a session, a task goes where the session goes; its record is a guard. */
#define guards_session(ctx) ((ctx)->up->conf->tasks && (ctx)->owner.len)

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
