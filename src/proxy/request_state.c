/*
 * mcp_request_state: a client gets a server's requestState sealed together with
 * that server's name, and so brings its route to any edge.
 *
 * The wrapped state is PREFIX and, sealed and in base64url: the length of the
 * server's name (one byte), the name, and the state as the server wrote it in
 * JSON. It is encrypted, so that no other owner can take the state out of it.
 *
 * With no secret file and no owners, other edges may exist that cannot unseal
 * it. So the state is left out, and follows in base64url behind a ".".
 */

#include "proxy/private.h"

#define PREFIX "ngx-mcp."

#define MEMBER "requestState"

ngx_flag_t
ngx_mcp_state_applies(ngx_mcp_ctx_t *ctx)
{
    return ngx_mcp_is_sessionless(ctx)
           && (ngx_mcp_str_is(&ctx->method, "tools/call")
               || ngx_mcp_str_is(&ctx->method, "prompts/get")
               || ngx_mcp_str_is(&ctx->method, "resources/read"));
}

/* False if the message has no state. It is much quicker than a search. */
static ngx_flag_t
is_mentioned(const ngx_str_t *message)
{
    return memmem(message->data, message->len, MEMBER, sizeof(MEMBER) - 1)
           != NULL;
}

/* What the seal is bound to. It points into "hash". */
static ngx_str_t
context_of(ngx_mcp_ctx_t *ctx, ngx_mcp_hash_t *hash)
{
    ngx_mcp_hash(hash, NGX_MCP_HASH_STATE, &ctx->owner, NULL);

    return (ngx_str_t){NGX_MCP_HASH_LEN, hash->bytes};
}

static ngx_int_t
seal(ngx_mcp_ctx_t *ctx, ngx_pool_t *pool, const ngx_str_t *state,
     ngx_str_t *value)
{
    ngx_mcp_hash_t hash;
    ngx_str_t      text, sealed, context = context_of(ctx, &hash);
    ngx_str_t      server = ctx->route.server;
    ngx_str_t      hidden = *state, shown = *state;

    if (ngx_mcp_host_qualify(ctx->up, pool, &server) != NGX_OK) {
        return NGX_ERROR;
    }

    if (ctx->up->conf->secrets || ctx->up->owned) {
        shown.len = 0;
    } else {
        hidden.len = 0;
    }

    if (ngx_mcp_str_print(pool, &text, "%c%V%V", (int) server.len, &server,
                          &hidden)
            != NGX_OK
        || ngx_mcp_seal(pool, &ctx->up->keyring, &context, &text, &sealed)
               != NGX_OK
        || ngx_mcp_str_encode(pool, &sealed, sealed) != NGX_OK
        || ngx_mcp_str_encode(pool, &shown, shown) != NGX_OK)
    {
        return NGX_ERROR;
    }

    return ngx_mcp_str_print(pool, value, "\"" PREFIX "%V%s%V\"", &sealed,
                             shown.len ? "." : "", &shown);
}

/* The setting is about results only: a wrapped state is always unwrapped. */
static ngx_uint_t
state_needs(ngx_mcp_ctx_t *ctx)
{
    return ctx->up->conf->request_state && ngx_mcp_state_applies(ctx)
               ? NGX_MCP_NEED_PINS
               : 0;
}

static ngx_int_t
state_read(ngx_mcp_ctx_t *ctx, ngx_mcp_message_t *message)
{
    ngx_str_t           type, *result = &message->value;
    ngx_mcp_json_edit_t edit;

    /* the retry of a call that opens a session has one, and is not unwrapped */

    if (message->kind != NGX_MCP_RPC_RESULT || ctx->response.creating
        || !is_mentioned(result)
        || ngx_mcp_json_find(result, "resultType", &type) != NGX_OK
        || !ngx_mcp_json_is(&type, "input_required")
        || ngx_mcp_json_find(result, MEMBER, &edit.span) != NGX_OK
        || edit.span.data[0] != '"' || ctx->route.server.len == 0
        || ctx->route.server.len > NGX_MCP_MAX_SERVER_NAME)
    {
        return NGX_OK;
    }

    ngx_mcp_debug(ctx, "wraps a request state of \"%V\"", &ctx->route.server);

    if (ngx_mcp_message_pool(message) == NULL
        || seal(ctx, message->pool, &edit.span, &edit.with) != NGX_OK)
    {
        return NGX_ERROR;
    }

    return ngx_mcp_message_edit(message, &edit, 1);
}

const ngx_mcp_filter_t ngx_mcp_state_filter = {state_needs, state_read};

/*
 * NGX_DECLINED if it was altered, or is another owner's or another secret's.
 * "server" is empty if only the state can be read.
 */
static ngx_int_t
unseal(ngx_mcp_ctx_t *ctx, ngx_pool_t *pool, ngx_str_t encoded,
       ngx_str_t *server, ngx_str_t *state)
{
    ngx_int_t      rc;
    ngx_mcp_hash_t hash;
    ngx_str_t      text, sealed, context = context_of(ctx, &hash);
    u_char        *last = encoded.data + encoded.len;
    u_char        *dot = memchr(encoded.data, '.', encoded.len);

    ngx_str_set(server, "");
    encoded.len = (dot ? dot : last) - encoded.data;

    rc = ngx_mcp_str_decode(pool, &sealed, encoded);

    if (rc == NGX_OK) {
        rc = ngx_mcp_unseal(pool, &ctx->up->keyring, &context, &sealed, &text);
    }

    if (rc == NGX_OK) {
        *server = (ngx_str_t){text.data[0], text.data + 1};
        *state =
            (ngx_str_t){text.len - 1 - server->len, server->data + server->len};
    }

    if (dot == NULL || rc == NGX_ERROR) {
        return rc;
    }

    rc = ngx_mcp_str_decode(pool, state, (ngx_str_t){last - dot - 1, dot + 1});

    /* anything but one string would alter a body that the guards have read */

    if (rc == NGX_OK && (!ngx_mcp_json_scalar(state) || *state->data != '"')) {
        return NGX_DECLINED;
    }

    return rc;
}

/* "edit" has the span of the state. */
static ngx_mcp_outcome_e
unwrap(ngx_mcp_ctx_t *ctx, ngx_pool_t *pool, ngx_mcp_json_edit_t *edit)
{
    ngx_int_t rc;
    ngx_str_t text, server;

    /* a state that is not wrapped passes as it is */

    if (ngx_mcp_json_string(pool, &edit->span, &text) != NGX_OK
        || !ngx_mcp_str_cut(&text, PREFIX))
    {
        return 0;
    }

    rc = unseal(ctx, pool, text, &server, &edit->with);

    if (rc == NGX_DECLINED) {
        return NGX_MCP_STATE_FOREIGN;
    }

    if (rc != NGX_OK || ngx_mcp_ctx_affinity(ctx) == NULL
        || ngx_mcp_str_copy(ctx->pool, &server, &server) != NGX_OK
        || ngx_mcp_request_keep(ctx->r, &edit->with) != NGX_OK
        || ngx_mcp_request_set_body(ctx->r, &ctx->body, edit, 1) != NGX_OK)
    {
        return NGX_MCP_EDGE_FAILED;
    }

    ngx_mcp_debug(ctx, "has a request state of \"%V\"", &server);

    ngx_mcp_host_localize(&server);
    ctx->affinity->server = server;
    ctx->affinity->outcome = NGX_MCP_STATE_ROUTED;

    return 0;
}

ngx_mcp_outcome_e
ngx_mcp_state_unwrap(ngx_mcp_ctx_t *ctx)
{
    ngx_str_t          *body = ngx_mcp_request_body(ctx);
    ngx_pool_t         *pool;
    ngx_mcp_outcome_e   refusal;
    ngx_mcp_json_edit_t edit;

    if (!is_mentioned(body)
        || ngx_mcp_json_find(body, "params." MEMBER, &edit.span) != NGX_OK)
    {
        return 0;
    }

    /* the request may wait long, and a state be as large as a body */

    pool = ngx_create_pool(1024, ctx->r->connection->log);
    if (pool == NULL) {
        return NGX_MCP_EDGE_FAILED;
    }

    refusal = unwrap(ctx, pool, &edit);
    ngx_destroy_pool(pool);

    return refusal;
}
