#include "store/leaving.h"
#include "format/kvlist.h"
#include "store/private.h"

/* Its value is a server. */
#define FIELD "to"

static const ngx_str_t field = ngx_string(FIELD);

ngx_int_t
ngx_mcp_leaving_forget(ngx_pool_t *pool, ngx_mcp_record_t *record)
{
    return ngx_mcp_kvlist_remove(pool, &record->origin, &field, NULL);
}

ngx_int_t
ngx_mcp_edit_leave(ngx_mcp_update_t *update, ngx_mcp_record_t *record)
{
    if (record->header.state != NGX_MCP_RECORD_LIVE
        || record->header.generation != update->values.header.generation)
    {
        return NGX_DECLINED;
    }

    record->header.reason = NGX_MCP_REASON_DRAINED;

    return ngx_mcp_leaving_forget(update->query.pool, record) == NGX_OK
               ? ngx_mcp_kvlist_add(update->query.pool, &record->origin, &field,
                                    &update->values.server)
               : NGX_ERROR;
}

ngx_int_t
ngx_mcp_edit_stay(ngx_mcp_update_t *update, ngx_mcp_record_t *record)
{
    if (record->header.state != NGX_MCP_RECORD_LIVE
        || record->header.reason != NGX_MCP_REASON_DRAINED)
    {
        return NGX_DECLINED;
    }

    record->header.reason = NGX_MCP_REASON_NONE;

    return ngx_mcp_leaving_forget(update->query.pool, record);
}

ngx_str_t
ngx_mcp_leaving_for(const ngx_mcp_record_t *record)
{
    if (record->header.reason != NGX_MCP_REASON_DRAINED) {
        return (ngx_str_t) ngx_null_string;
    }

    return ngx_mcp_kvlist_get(&record->origin, FIELD);
}

void
ngx_mcp_leaving_release(ngx_mcp_upstream_t *up, const ngx_mcp_hash_t *key,
                        ngx_flag_t wanted)
{
    ngx_mcp_op_t     op = {up, .script = NGX_MCP_SCRIPT_RELEASE};
    ngx_mcp_entry_t *entry;

    if (up->conf->redis) {
        ngx_mcp_op_run(&op, "ki", key, wanted);

    } else if (wanted) {
        ngx_mcp_zone_lock(up->zone);

        entry = ngx_mcp_entry_find(up->zone, key);

        if (entry) {
            (void) ngx_mcp_retire_drained(up, entry);
        }

        ngx_mcp_zone_unlock(up->zone);
        ngx_mcp_worker_wake(up);
    }
}
