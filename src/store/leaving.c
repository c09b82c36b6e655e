#include "store/leaving.h"
#include "format/kvlist.h"
#include "store/private.h"

/* Its value is the store's time, in so many digits, and a server. */
#define FIELD "to"
#define TIME_LEN 16

static const ngx_str_t field = ngx_string(FIELD);

ngx_int_t
ngx_mcp_leaving_forget(ngx_pool_t *pool, ngx_mcp_record_t *record)
{
    return ngx_mcp_kvlist_remove(pool, &record->origin, &field, NULL);
}

ngx_int_t
ngx_mcp_edit_leave(ngx_mcp_update_t *update, ngx_mcp_record_t *record)
{
    u_char              text[TIME_LEN + NGX_MCP_MAX_SERVER_NAME];
    ngx_str_t           value = {0, text};
    ngx_mcp_upstream_t *up = update->query.up;

    if (record->header.state != NGX_MCP_RECORD_LIVE
        || record->header.generation != update->values.header.generation)
    {
        return NGX_DECLINED;
    }

    value.len =
        ngx_snprintf(text, sizeof(text), "%016uL%V",
                     up->conf->redis ? (uint64_t) ngx_mcp_store_time(up) : 0,
                     &update->values.server)
        - text;

    record->header.reason = NGX_MCP_REASON_DRAINED;

    return ngx_mcp_leaving_forget(update->query.pool, record) == NGX_OK
               ? ngx_mcp_kvlist_add(update->query.pool, &record->origin, &field,
                                    &value)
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
    ngx_str_t value = ngx_mcp_kvlist_get(&record->origin, FIELD);

    if (record->header.reason != NGX_MCP_REASON_DRAINED
        || value.len <= TIME_LEN) {
        return (ngx_str_t) ngx_null_string;
    }

    return (ngx_str_t){value.len - TIME_LEN, value.data + TIME_LEN};
}

ngx_flag_t
ngx_mcp_leaving_is_due(ngx_mcp_upstream_t *up, const ngx_str_t *origin)
{
    ngx_str_t value = ngx_mcp_kvlist_get(origin, FIELD);

    return value.len > TIME_LEN
           && ngx_mcp_store_has_spread(up,
                                       (int64_t) ngx_mcp_store_time(up)
                                           - ngx_atoof(value.data, TIME_LEN));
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
