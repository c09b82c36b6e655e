/* A request that a server refuses for its revision goes to another. */

#include "proxy/private.h"
#include "upstream/revisions.h"

#define DATA "data: "

/* Of an event stream, the bytes in which a refusal would begin. */
#define PEEK_LEN 64

static ngx_flag_t
is_sound(ngx_mcp_ctx_t *ctx)
{
    uint32_t         revision = ctx->route.revision;
    ngx_uint_t       n;
    ngx_table_elt_t *h;

    h = ngx_mcp_request_header(ctx->r, "MCP-Protocol-Version", &n);

    if (n > 1
        || (h
            && ngx_mcp_revision_parse(&h->value)
                   != ngx_mcp_revision_date(revision)))
    {
        return 0;
    }

    return ctx->method.len && ngx_mcp_is_unambiguous(ctx)
           && ngx_mcp_revision_fits(revision, &ctx->body);
}

ngx_flag_t
ngx_mcp_revision_retries(ngx_mcp_ctx_t *ctx, ngx_uint_t status,
                         const ngx_str_t *body)
{
    ngx_mcp_route_t *route = &ctx->route;

    if (!ngx_mcp_may_be_refused(ctx)
        || !ngx_mcp_revision_is_refused(route->revision, status, body))
    {
        return 0;
    }

    route->probing = ngx_mcp_str_is(&ctx->method, "server/discover");

    if (!ngx_mcp_revision_refused(route, route->refusers ? !route->unsound
                                                         : is_sound(ctx)))
    {
        return 0;
    }

    route->sent = 0;

    if (ctx->outcome == NGX_MCP_BACKEND_404) {
        ngx_mcp_set_outcome(ctx, NGX_MCP_PASSED);
    }

    return 1;
}

static ngx_int_t
edit_key(ngx_mcp_update_t *update, ngx_mcp_record_t *record)
{
    if (record->header.generation != update->values.header.generation) {
        return NGX_DECLINED;
    }

    record->header.generation++;
    record->server = update->values.server;

    return NGX_OK;
}

/* A key moves only now, so that a request which nobody serves leaves it be. */
void
ngx_mcp_revision_settle(ngx_mcp_ctx_t *ctx)
{
    ngx_mcp_route_t  *route = &ctx->route;
    ngx_mcp_record_t  record;
    ngx_mcp_update_t *update;

    ngx_mcp_revision_served(route);

    if (route->refusers == NULL || route->probing || ctx->affinity == NULL
        || ngx_mcp_hash_empty(&ctx->affinity->key))
    {
        return;
    }

    record = (ngx_mcp_record_t){.key = ctx->affinity->key};

    if (ngx_mcp_cache_use_key(ctx->up, ctx->pool, &record, 0)
            != NGX_MCP_CACHE_HIT
        || !ngx_mcp_revision_refused_by(route, &record.server))
    {
        return;
    }

    update = ngx_mcp_update_create(ctx->up, &record.key, edit_key);

    if (update) {
        ngx_mcp_debug(ctx, "takes its key along to \"%V\"", &route->server);

        update->values.header.generation = record.header.generation;
        update->values.server = route->server;
        ngx_mcp_update_run(update);
    }
}

/*
 * Go's SDK refuses an older call in an event stream, which comes whole with its
 * header. So no header has to wait for a first event.
 */
ngx_flag_t
ngx_mcp_revision_read_success(ngx_mcp_ctx_t *ctx, ngx_flag_t events)
{
    u_char    *p;
    ngx_str_t  message;
    ngx_buf_t *b = &ctx->r->upstream->buffer;

    if (events && ctx->route.revision < NGX_MCP_REVISION_SESSIONLESS) {
        p = ngx_strnstr(b->pos, DATA, ngx_min(b->last - b->pos, PEEK_LEN));

        message.data = p ? p + sizeof(DATA) - 1 : b->last;
        message.len = b->last - message.data;

        if (ngx_mcp_revision_is_refused(ctx->route.revision, NGX_HTTP_OK,
                                        &message)) {
            return ngx_mcp_revision_retries(ctx, NGX_HTTP_OK, &message);
        }
    }

    ngx_mcp_revision_settle(ctx);

    return 0;
}
