#include "store/leaving.h"
#include "store/private.h"

/* Of the changes that collide, one succeeds in each round. */
#define MAX_ATTEMPTS 100

static void
finish(ngx_mcp_update_t *update, ngx_mcp_result_e result)
{
    ngx_mcp_query_t *q = &update->query;

    if (result != NGX_MCP_RESULT_OK && result != NGX_MCP_RESULT_NONE
        && !update->strict)
    {
        ngx_log_error(NGX_LOG_WARN, q->up->log, 0,
                      "mcp could not store a change: %s, session: %*xs",
                      result == NGX_MCP_RESULT_CONFLICT
                          ? "too many others came first"
                          : "no memory is left",
                      NGX_MCP_LABEL_LEN, q->record.key.bytes);
    }

    q->result = result;

    if (update->handler) {
        update->handler(update);
    }

    ngx_destroy_pool(q->pool);
}

/* Edits and writes the record that was found, or the one that came first. */
static void
on_answer(ngx_mcp_query_t *q)
{
    ngx_int_t                rc = NGX_DECLINED;
    ngx_mcp_update_t        *update = q->data;
    ngx_mcp_record_header_t *header = &q->record.header;

    if (q->result
            != (update->attempts ? NGX_MCP_RESULT_CONFLICT : NGX_MCP_RESULT_OK)
        || update->attempts++ == MAX_ATTEMPTS)
    {
        finish(update, q->result);
        return;
    }

    if (header->state != NGX_MCP_RECORD_ENDED) {
        rc = update->edit(update, &q->record);
    }

    if (rc != NGX_OK) {
        finish(update,
               rc == NGX_DECLINED ? NGX_MCP_RESULT_NONE : NGX_MCP_RESULT_ERROR);
        return;
    }

    header->flags = (header->flags & ~update->clear) | update->set;
    header->revision++;

    ngx_mcp_store_swap(q, update->strict);
}

ngx_mcp_update_t *
ngx_mcp_update_create(ngx_mcp_upstream_t *up, const ngx_mcp_hash_t *key,
                      ngx_mcp_edit_pt edit)
{
    ngx_pool_t       *pool = ngx_create_pool(2048, up->log);
    ngx_mcp_update_t *update;

    update = pool ? ngx_pcalloc(pool, sizeof(ngx_mcp_update_t)) : NULL;

    if (update) {
        update->edit = edit;
        update->query.up = up;
        update->query.pool = pool;
        update->query.handler = on_answer;
        update->query.data = update;
        update->query.record.key = *key;

    } else if (pool) {
        ngx_destroy_pool(pool);
    }

    return update;
}

void
ngx_mcp_update_run(ngx_mcp_update_t *update)
{
    ngx_mcp_query_t *q = &update->query;

    if (ngx_mcp_record_copy(q->pool, &update->values, &update->values)
        != NGX_OK) {
        finish(update, NGX_MCP_RESULT_ERROR);

    } else if (update->fresh) {
        ngx_mcp_store_load(q, 0);

    } else {
        ngx_mcp_store_find(q);
    }
}

static ngx_int_t
edit_flags(ngx_mcp_update_t *update, ngx_mcp_record_t *record)
{
    u_char flags = record->header.flags;

    return ((flags & ~update->clear) | update->set) == flags ? NGX_DECLINED
                                                             : NGX_OK;
}

ngx_int_t
ngx_mcp_edit_move(ngx_mcp_update_t *update, ngx_mcp_record_t *record)
{
    if (record->header.generation != update->values.header.generation) {
        return NGX_DECLINED;
    }

    record->header.generation++;
    record->header.state = NGX_MCP_RECORD_LIVE;
    record->header.reason = NGX_MCP_REASON_NONE;
    record->header.flags &= ~NGX_MCP_FLAG_ABANDON;
    record->header.lists |= update->values.header.lists;

    record->server = update->values.server;
    record->backend_id = update->values.backend_id;

    return ngx_mcp_leaving_forget(update->query.pool, record);
}

void
ngx_mcp_update_flags(ngx_mcp_upstream_t *up, const ngx_mcp_hash_t *key,
                     u_char set, u_char clear)
{
    ngx_mcp_update_t *update = ngx_mcp_update_create(up, key, edit_flags);

    if (update) {
        update->set = set;
        update->clear = clear;
        ngx_mcp_update_run(update);
    }
}
