#include "session/task.h"
#include "http/answer.h"
#include "http/filter.h"
#include "http/handler.h"
#include "http/request.h"
#include "protocol/rpc.h"
#include "session/lifecycle.h"

#define LONGEST_TTL ((uint32_t) 24 * 3600 * 1000)
#define SHORTEST_TTL 1000

/* After an outage, another edge gets this long to write a task back. */
#define LOOKUP_PAUSE 250
#define MAX_PAUSES 8

static ngx_flag_t
names_task(const ngx_str_t *method)
{
    return ngx_mcp_str_is(method, "tasks/get")
           || ngx_mcp_str_is(method, "tasks/update")
           || ngx_mcp_str_is(method, "tasks/cancel");
}

ngx_flag_t
ngx_mcp_task_is_named(ngx_mcp_ctx_t *ctx)
{
    ngx_str_t mirrored;

    if (!ctx->up->conf->tasks) {
        return 0;
    }

    /* of a body with two "method" keys, the backend may read the other */
    mirrored = ngx_mcp_header_value(ctx->r, "Mcp-Method");

    return names_task(&ctx->method) || names_task(&mirrored);
}

static void
on_find(ngx_mcp_query_t *q)
{
    ngx_mcp_ctx_t *ctx = q->data;

    if (q->result == NGX_MCP_STORE_ERROR) {
        ngx_mcp_fail(ctx, NGX_MCP_EDGE_FAILED);

    } else if (q->result != NGX_MCP_STORE_OK && q->trust == NGX_MCP_UNHEARD) {
        ngx_mcp_fail(ctx, NGX_MCP_STORE_UNAVAILABLE);

    } else if (q->result != NGX_MCP_STORE_OK && q->trust == NGX_MCP_UNSURE
               && ctx->troubles++ < MAX_PAUSES)
    {
        ngx_mcp_ctx_continue(ctx, ngx_mcp_task_route, LOOKUP_PAUSE);

    } else if (q->result != NGX_MCP_STORE_OK) {
        ngx_mcp_forward(ctx);

    } else if (!ngx_mcp_owned_by(&q->record.facts, &ctx->owner_hash)) {
        ngx_mcp_fail(ctx, NGX_MCP_TASK_FOREIGN);

    } else {
        /* a poll renews it */
        (void) ngx_mcp_store_put(ctx->up, &q->record, NULL, NULL);

        ctx->kind = NGX_MCP_TASK;
        ctx->record = q->record;
        ctx->outcome = NGX_MCP_TASK_ROUTED;
        ctx->route.server = q->record.server;
        ctx->route.pinned = 1;

        ngx_mcp_forward(ctx);
    }
}

void
ngx_mcp_task_route(ngx_mcp_ctx_t *ctx)
{
    ngx_str_t         name;
    ngx_mcp_query_t  *q;
    ngx_mcp_outcome_e refusal;

    /* the owner is checked for the task that the backend will act on */

    refusal = ngx_mcp_inspect_check(ctx);

    if (refusal) {
        ngx_mcp_fail(ctx, refusal);
        return;
    }

    if (ctx->up->conf->fail_closed && ngx_mcp_store_down(ctx->up)) {
        ngx_mcp_fail(ctx, NGX_MCP_STORE_UNAVAILABLE);
        return;
    }

    q = ngx_mcp_ctx_query(ctx, on_find);
    if (q == NULL) {
        ngx_mcp_fail(ctx, NGX_MCP_EDGE_FAILED);
        return;
    }

    name = ngx_mcp_request_name(ctx);

    ngx_mcp_hash(&q->record.key, NGX_MCP_HASH_TASK, &name, NULL);
    ngx_mcp_store_find(q);
}

/* Null, or whatever else is not a count of milliseconds, means no limit. */
static uint32_t
read_ttl(const ngx_str_t *result, uint32_t absent)
{
    off_t     ttl;
    ngx_str_t value;

    if (ngx_mcp_json_find(result, "ttlMs", &value) != NGX_OK) {
        return absent;
    }

    ttl = ngx_atoof(value.data, value.len);

    if (ttl == NGX_ERROR || ttl > LONGEST_TTL) {
        return LONGEST_TTL;
    }

    return (uint32_t) ngx_max(ttl, SHORTEST_TTL);
}

/* A server may give a task more time in its answer to a poll. */
static void
extend(ngx_mcp_ctx_t *ctx, const ngx_str_t *result)
{
    ngx_mcp_facts_t *facts = &ctx->record.facts;
    uint32_t         ttl = read_ttl(result, facts->ttl);

    if (ttl > facts->ttl) {
        facts->ttl = ttl;
        facts->revision++;

        (void) ngx_mcp_store_put(ctx->up, &ctx->record, NULL, NULL);
    }
}

static void
on_stored(ngx_mcp_query_t *q)
{
    ngx_mcp_ctx_t *ctx = q->data;

    if (q->result == NGX_MCP_STORE_FULL) {
        ngx_log_error(NGX_LOG_WARN, ctx->r->connection->log, 0,
                      "mcp task is not pinned: its client has %d already, or "
                      "the zone is full",
                      NGX_MCP_MAX_TASKS);
    }

    ctx->response.storing = 0;
    ngx_mcp_ctx_continue(ctx, ngx_mcp_filter_resume, 0);
}

static void
pin(ngx_mcp_ctx_t *ctx, const ngx_str_t *result)
{
    ngx_str_t        value, type, id;
    ngx_mcp_query_t *q;

    if (ctx->route.server.len == 0 || ctx->response.storing
        || ngx_mcp_json_find(result, "resultType", &value) != NGX_OK
        || ngx_mcp_json_string(ctx->pool, &value, &type) != NGX_OK
        || !ngx_mcp_str_is(&type, "task")
        || ngx_mcp_json_find(result, "taskId", &value) != NGX_OK
        || ngx_mcp_json_string(ctx->pool, &value, &id) != NGX_OK)
    {
        return;
    }

    q = ngx_mcp_ctx_query(ctx, on_stored);
    if (q == NULL) {
        return;
    }

    ngx_mcp_session_describe(ctx, &q->record);
    ngx_mcp_hash(&q->record.key, NGX_MCP_HASH_TASK, &id, NULL);

    q->record.facts.state = NGX_MCP_PIN;
    q->record.facts.revision = NGX_MCP_FIRST_REVISION;
    q->record.facts.ttl = read_ttl(result, LONGEST_TTL);
    q->record.server = ctx->route.server;

    ctx->response.storing = 1;
    ngx_mcp_store_publish(q);
}

void
ngx_mcp_task_learn(ngx_mcp_ctx_t *ctx, const ngx_str_t *response)
{
    ngx_str_t result;

    if (ngx_mcp_json_find(response, "result", &result) != NGX_OK) {
        return;
    }

    if (ctx->kind == NGX_MCP_TASK) {
        extend(ctx, &result);

    } else {
        pin(ctx, &result);
    }
}
