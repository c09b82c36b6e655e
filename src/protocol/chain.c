#include "protocol/protocol.h"

ngx_uint_t
ngx_mcp_chain_needs(const ngx_mcp_filter_t *const *chain, ngx_mcp_ctx_t *ctx)
{
    ngx_uint_t needs = 0;

    for (/* void */; *chain; chain++) {
        needs |= (*chain)->needs(ctx);
    }

    return needs;
}

ngx_int_t
ngx_mcp_chain_run(const ngx_mcp_filter_t *const *chain, ngx_mcp_ctx_t *ctx,
                  ngx_mcp_message_t *message)
{
    static const ngx_uint_t takers[] = {
        [NGX_MCP_PART_WHOLE] = ~(ngx_uint_t) 0,
        [NGX_MCP_PART_HEAD] = NGX_MCP_NEED_PARTS | NGX_MCP_NEED_HEAD,
        [NGX_MCP_PART_MORE] = NGX_MCP_NEED_PARTS};

    ngx_int_t rc = NGX_OK;

    if (message->part != NGX_MCP_PART_WHOLE
        && (ngx_mcp_chain_needs(chain, ctx) & NGX_MCP_NEED_ALL))
    {
        return NGX_ABORT;
    }

    if (message->part != NGX_MCP_PART_MORE) {
        message->kind = ngx_mcp_rpc_read(&message->text, &message->value);
    }

    for (/* void */; *chain && rc == NGX_OK; chain++) {
        if ((*chain)->needs(ctx) & takers[message->part]) {
            rc = (*chain)->read(ctx, message);
        }
    }

    return rc;
}

ngx_pool_t *
ngx_mcp_message_pool(ngx_mcp_message_t *message)
{
    if (message->pool == NULL) {
        message->pool = ngx_create_pool(1024, message->log);
    }

    return message->pool;
}

void
ngx_mcp_message_free(ngx_mcp_message_t *message)
{
    if (message->pool) {
        ngx_destroy_pool(message->pool);
    }
}

ngx_int_t
ngx_mcp_message_edit(ngx_mcp_message_t *message, ngx_mcp_json_edit_t *edits,
                     ngx_uint_t n)
{
    ngx_str_t text;

    if (message->part != NGX_MCP_PART_WHOLE || !ngx_mcp_message_pool(message)
        || ngx_mcp_json_splice(message->pool, &message->text, edits, n, &text)
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    message->text = text;
    message->kind = ngx_mcp_rpc_read(&text, &message->value);
    message->edited = 1;

    return NGX_OK;
}
