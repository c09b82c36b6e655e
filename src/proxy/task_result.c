/* The filter that finds the tasks that results begin. */

#include "proxy/private.h"

#define LONGEST_TTL ((uint32_t) 24 * 3600 * 1000)
#define SHORTEST_TTL 1000

static ngx_uint_t
task_needs(ngx_mcp_ctx_t *ctx)
{
    /* the task of a poll is pinned already */
    if (ctx->kind == NGX_MCP_KIND_TASK) {
        return NGX_MCP_NEED_HEAD;
    }

    if (!ctx->up->conf->tasks) {
        return 0;
    }

    /* in a session, a task goes where the session goes; its record guards it */

    if (ctx->owner.len
        && (ctx->stream ? ctx->has_key
                        : ctx->kind == NGX_MCP_KIND_CALL
                              && ngx_mcp_str_is(&ctx->method, "tools/call")))
    {
        return NGX_MCP_NEED_PINS;
    }

    return ngx_mcp_state_applies(ctx) ? NGX_MCP_NEED_PINS : 0;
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

static void
on_stored(ngx_mcp_query_t *q)
{
    ngx_mcp_ctx_t *ctx = q->data;

    if (q->result == NGX_MCP_RESULT_FULL
        && ngx_mcp_worker_warns(&ctx->up->worker->tasks_warned))
    {
        ngx_log_error(NGX_LOG_WARN, ctx->r->connection->log, 0,
                      "mcp task is not pinned: its client has %d already, or "
                      "the zone is full",
                      NGX_MCP_MAX_TASKS);
    }

    ctx->response.storing = 0;
    ngx_mcp_ctx_continue(ctx, ctx->response.resume, 0);
}

/* A call's response waits for the store; a listening stream does not. */
static void
pin(ngx_mcp_ctx_t *ctx, const ngx_str_t *result)
{
    ngx_str_t        value, id;
    ngx_mcp_query_t *q;
    ngx_mcp_record_t record;

    (void) ngx_mcp_json_find(result, "resultType", &value);

    /* revision 2025-11-25 puts a new task into a member of the result */

    (void) ngx_mcp_json_find(
        result, ngx_mcp_json_is(&value, "task") ? "taskId" : "task.taskId",
        &value);

    if (ctx->route.server.len == 0
        || ngx_mcp_json_string(ctx->pool, &value, &id) != NGX_OK)
    {
        return;
    }

    ngx_mcp_session_describe(ctx, &record);

    record.header.state = NGX_MCP_RECORD_PIN;
    record.header.flags &= NGX_MCP_FLAG_OWNED;
    record.header.revision = NGX_MCP_FIRST_REVISION;
    record.header.ttl = read_ttl(result, LONGEST_TTL);
    record.server = ctx->route.server;

    /*
     * A server may number each session's tasks from 1, so that the id alone is
     * another owner's. A session's task is therefore also stored under its id.
     */

    if (ctx->has_key) {
        ngx_mcp_hash(&record.key, NGX_MCP_HASH_TASK, &id, &ctx->id);
        (void) ngx_mcp_store_put(ctx->up, &record, NULL, NULL);
    }

    ngx_mcp_hash(&record.key, NGX_MCP_HASH_TASK, &id, NULL);

    ngx_mcp_debug(ctx, "task %*xs begins on \"%V\"", NGX_MCP_LABEL_LEN,
                  record.key.bytes, &record.server);

    if (ctx->stream) {
        (void) ngx_mcp_store_put(ctx->up, &record, NULL, NULL);
        return;
    }

    q = ngx_mcp_ctx_query(ctx, on_stored);

    if (q) {
        q->record = record;
        ctx->response.storing = 1;
        ngx_mcp_store_publish(q);
    }
}

static ngx_int_t
task_read(ngx_mcp_ctx_t *ctx, ngx_mcp_message_t *message)
{
    uint32_t                 ttl;
    ngx_mcp_record_header_t *header = &ctx->record.header;

    if (message->kind != NGX_MCP_RPC_RESULT || ctx->response.creating
        || !ngx_mcp_is_success(ctx->r))
    {
        return NGX_OK;
    }

    if (ctx->kind == NGX_MCP_KIND_TASK) {
        /* a server may give a task more time in its response to a poll */
        ttl = read_ttl(&message->value, header->ttl);

        if (ttl > header->ttl) {
            header->ttl = ttl;
            header->revision++;
            (void) ngx_mcp_store_put(ctx->up, &ctx->record, NULL, NULL);
        }

    } else if (!ctx->response.storing) {
        pin(ctx, &message->value);
    }

    return NGX_OK;
}

const ngx_mcp_filter_t ngx_mcp_task_filter = {task_needs, task_read};
