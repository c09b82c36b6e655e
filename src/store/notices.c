/* Notices that say something in their key, for any worker of any edge. */

#include "store/private.h"

void
ngx_mcp_store_notify(ngx_mcp_upstream_t *up, const ngx_mcp_hash_t *key)
{
    ngx_mcp_zone_lock(up->zone);
    ngx_mcp_zone_notify(up->zone, key);
    ngx_mcp_zone_unlock(up->zone);

    ngx_mcp_op_run(&(ngx_mcp_op_t){.up = up, .script = NGX_MCP_SCRIPT_NOTICE},
                   "k", key);
}

ngx_flag_t
ngx_mcp_store_next_notice(ngx_mcp_upstream_t *up, ngx_uint_t *cursor,
                          ngx_mcp_hash_t *key)
{
    ngx_flag_t      found = 0;
    ngx_mcp_hash_t *notice;
    ngx_mcp_zone_t *zone = up->zone;

    if (*cursor == zone->noticed) {
        return 0;
    }

    ngx_mcp_zone_lock(zone);

    if (zone->noticed - *cursor > NGX_MCP_NOTICES) {
        *cursor = zone->noticed - NGX_MCP_NOTICES;
    }

    while (!found && *cursor != zone->noticed) {
        notice = &zone->notices[(*cursor)++ % NGX_MCP_NOTICES];

        if (ngx_memcmp(notice, key, NGX_MCP_HASH_LEN / 2) == 0) {
            *key = *notice;
            found = 1;
        }
    }

    ngx_mcp_zone_unlock(zone);

    return found;
}
