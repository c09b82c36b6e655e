#include "proxy/private.h"

#include "protocol/tool_list.h"

extern const ngx_mcp_filter_t ngx_mcp_restore_filter, ngx_mcp_task_filter,
    ngx_mcp_meter_filter, ngx_mcp_state_filter, ngx_mcp_shared_filter;
extern const ngx_mcp_filter_t ngx_mcp_tools_filter;

/* After the guard come those that only read, and so see the server's ids. */
static const ngx_mcp_filter_t *const chain[] = {
    &ngx_mcp_tools_filter,   /* proxy/tools.c */
    &ngx_mcp_restore_filter, /* session/restore.c */
    &ngx_mcp_task_filter,    /* proxy/task_result.c */
    &ngx_mcp_meter_filter,   /* proxy/meter.c */
    &ngx_mcp_state_filter,   /* proxy/request_state.c */
    &ngx_mcp_shared_filter,  /* proxy/shared_ids.c */
    NULL};

#if (NGX_DEBUG)
static const char *const kind_names[] = {"no message", "a method", "a result",
                                         "an error", "a batch"};
#endif

ngx_uint_t
ngx_mcp_filters_needs(ngx_mcp_ctx_t *ctx)
{
    return ngx_mcp_chain_needs(chain, ctx);
}

ngx_int_t
ngx_mcp_filters_run(ngx_mcp_ctx_t *ctx, ngx_mcp_message_t *message)
{
    ngx_int_t rc;

    message->log = ctx->r->connection->log;

    rc = ngx_mcp_chain_run(chain, ctx, message);

    if (message->kind || rc != NGX_OK) {
        ngx_mcp_debug(ctx, "server sent %s, which %s",
                      kind_names[message->kind],
                      rc == NGX_OK ? "passes" : "does not pass");
    }

    return rc;
}

ngx_int_t
ngx_mcp_filters_event(ngx_mcp_ctx_t *ctx, ngx_mcp_sse_event_t *event,
                      ngx_mcp_message_t *message)
{
    ngx_int_t rc;
    ngx_str_t bytes = event->bytes;

    ngx_memzero(message, sizeof(ngx_mcp_message_t));

    if (event->piece) {
        message->event = bytes;
    }

    if (event->first) {
        message->part = NGX_MCP_PART_HEAD;
        message->text = event->head.data;

    } else if (event->piece) {
        message->part = NGX_MCP_PART_MORE;
        message->text = bytes;

    } else if (event->fields.data.len) {
        message->text = event->fields.data;

    } else {
        /* JSON that is sent as an event stream has no field "data" */
        return ctx->policy && ngx_mcp_tool_list_suspect(&bytes) ? NGX_DONE
                                                                : NGX_OK;
    }

    rc = ngx_mcp_filters_run(ctx, message);

    if (rc == NGX_ABORT && event->first) {
        ngx_mcp_log(NGX_LOG_ERR, ctx,
                    "mcp server \"%V\" sent an event that is too large to be "
                    "filtered",
                    &ctx->route.server);
    }

    if (rc != NGX_OK || !message->edited) {
        return rc;
    }

    return ngx_mcp_sse_replace(message->pool, &bytes, &message->text,
                               &event->bytes);
}

ngx_flag_t
ngx_mcp_message_pins(const ngx_str_t *head)
{
    static const char *const names[] = {"taskId", "task", "requestState",
                                        "inputRequests", NULL};

    ngx_str_t result, rest;

    return ngx_mcp_rpc_read(head, &result) == NGX_MCP_RPC_RESULT
           && ngx_mcp_json_seek(&result, names, &rest) != NGX_DECLINED;
}

ngx_flag_t
ngx_mcp_filters_hold(ngx_mcp_ctx_t *ctx, const ngx_str_t *head)
{
    if (ctx->reader->limit == NGX_MCP_MAX_MESSAGE
        || !(ctx->response.needs & NGX_MCP_NEED_PINS)
        || !ngx_mcp_is_success(ctx->r) || (head && !ngx_mcp_message_pins(head)))
    {
        return 0;
    }

    ngx_mcp_debug(ctx, "holds a large result, for its task or state");
    ctx->reader->limit = NGX_MCP_MAX_MESSAGE;

    return 1;
}
