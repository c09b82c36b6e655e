/* Keeps the JSON-RPC ids of a shared session's clients apart. */

#include "proxy/private.h"

/* The places in a client's message that are remapped. */
enum {
    CALL_ID = 0,
    PROGRESS_TOKEN,
    PLACES
};

static const char *const paths[PLACES] = {"id", "params._meta.progressToken"};

/* Maps the request's ids and tokens to values that no other request's have. */
ngx_int_t
ngx_mcp_shared_remap_ids(ngx_mcp_ctx_t *ctx)
{
    ngx_str_t *body = ngx_mcp_request_body(ctx);

    ngx_uint_t          i, n = 0;
    ngx_mcp_hash_t      hash;
    ngx_mcp_json_edit_t found[PLACES] = {0}, edits[PLACES];

    /* the id of a client's response is the server's own */

    for (i = 0; ctx->method.len && i < PLACES; i++) {

        if (ngx_mcp_json_find(body, paths[i], &found[i].span) != NGX_OK
            || (i != CALL_ID && ngx_mcp_str_is(&found[i].span, "null")))
        {
            continue;
        }

        /* a client may use one id for two calls at once */
        ngx_mcp_worker_token(ctx->up, &hash);

        if (ngx_mcp_str_print(ctx->pool, &found[i].with, "\"%*xs\"",
                              (size_t) NGX_MCP_HASH_LEN, hash.bytes)
            != NGX_OK)
        {
            return NGX_ERROR;
        }

        edits[n++] = found[i];
    }

    ctx->shared->id = found[CALL_ID];
    ctx->shared->token = found[PROGRESS_TOKEN];

    if (n == 0 || ctx->kind == NGX_MCP_KIND_INITIALIZE) {
        return NGX_OK;
    }

    return ngx_mcp_request_set_body(ctx->r, body, edits, n);
}

static ngx_uint_t
shared_needs(ngx_mcp_ctx_t *ctx)
{
    return ctx->shared ? NGX_MCP_NEED_ALL : 0;
}

/* Gives the client its own id or token back. */
static ngx_int_t
shared_read(ngx_mcp_ctx_t *ctx, ngx_mcp_message_t *message)
{
    ngx_str_t          *text = &message->text;
    ngx_mcp_shared_t   *shared = ctx->shared;
    ngx_mcp_json_edit_t edit;

    if (shared->id.with.len
        && ngx_mcp_json_find(text, "id", &edit.span) == NGX_OK
        && ngx_mcp_str_equal(&edit.span, &shared->id.with))
    {
        edit.with = shared->id.span;

    } else if (shared->token.with.len
               && ngx_mcp_json_find(text, "params.progressToken", &edit.span)
                      == NGX_OK
               && ngx_mcp_str_equal(&edit.span, &shared->token.with))
    {
        edit.with = shared->token.span;

    } else {
        return NGX_OK;
    }

    return ngx_mcp_message_edit(message, &edit, 1);
}

const ngx_mcp_filter_t ngx_mcp_shared_filter = {shared_needs, shared_read};
