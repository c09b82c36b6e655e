/* mcp_tasks: a task stays with its server, and with its owner. */

#include "proxy/private.h"

static void
name_task(ngx_mcp_ctx_t *ctx, ngx_mcp_hash_t *key)
{
    ngx_mcp_tasks_t *tasks = ctx->tasks;

    ngx_mcp_hash(key, NGX_MCP_HASH_TASK,
                 (ngx_str_t *) tasks->ids.elts + tasks->ids.nelts - 1,
                 tasks->scoped ? &ctx->id : NULL);
}

static void
take_own(ngx_mcp_ctx_t *ctx, ngx_mcp_record_t *record)
{
    ngx_mcp_affinity_t *affinity;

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

    } else if (ctx->kind == NGX_MCP_KIND_LISTEN && ngx_mcp_ctx_affinity(ctx)) {
        affinity = ctx->affinity;

        /* a listen goes to the server of its tasks, if they have but one */

        if (affinity->server.len
            && !ngx_mcp_str_equal(&affinity->server, &record->server))
        {
            affinity->scattered = 1;
        }

        affinity->server = record->server;
        affinity->outcome = NGX_MCP_TASK_ROUTED;
    }
}

static void
on_task(ngx_mcp_ctx_t *ctx, ngx_mcp_query_t *q)
{
    ngx_mcp_tasks_t *tasks = ctx->tasks;
    ngx_flag_t       found = q->result == NGX_MCP_RESULT_OK;
    ngx_flag_t       foreign =
        found && !ngx_mcp_owned_by(&q->record.header, &ctx->owner_hash);

    if (foreign && !tasks->scoped && ngx_mcp_in_session(ctx)) {
        tasks->scoped = 1;
        ngx_mcp_task_look_up(ctx);
        return;
    }

    if (foreign || (tasks->scoped && !found)) {
        ngx_mcp_fail(ctx, NGX_MCP_TASK_FOREIGN);
        return;
    }

    tasks->scoped = 0;

    if (found) {
        take_own(ctx, &q->record);
    }

    if (--tasks->ids.nelts) {
        ngx_mcp_task_look_up(ctx);

    } else {
        ngx_mcp_attempt_reset(ctx);
        tasks->done(ctx);
    }
}

static const ngx_mcp_pin_t task_pin = {.name = name_task,
                                       .handler = on_task,
                                       .cached = 1,
                                       .closes = 1,
                                       .guards = 1,
                                       .awaits = 1};

/* Where tasks have no owners, a listen loses no more than its route. */
static const ngx_mcp_pin_t listen_pin = {
    .name = name_task, .handler = on_task, .cached = 1, .awaits = 1};

void
ngx_mcp_task_look_up(ngx_mcp_ctx_t *ctx)
{
    ngx_mcp_pin_find(ctx, ctx->kind == NGX_MCP_KIND_LISTEN && !ctx->up->owned
                              ? &listen_pin
                              : &task_pin);
}
