#include "proxy/task.h"
#include "protocol/message.h"
#include "protocol/rpc.h"
#include "session/lifecycle.h"

/* After an outage, another edge gets this long to write a task back. */
#define LOOKUP_PAUSE 250
#define MAX_PAUSES 8

#define last_task(ctx)                                                         \
    ((ngx_str_t *) (ctx)->tasks->ids.elts + (ctx)->tasks->ids.nelts - 1)

/* Where tasks have no owners, a listen loses no more than its route. */
#define needs_store(ctx)                                                       \
    ((ctx)->kind != NGX_MCP_KIND_LISTEN || (ctx)->up->owned)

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
