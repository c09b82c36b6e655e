#include "store/waiting.h"

ngx_int_t
ngx_mcp_waiting_join(ngx_mcp_upstream_t *up, const ngx_mcp_hash_t *key,
                     ngx_mcp_lease_t **lease)
{
    ngx_int_t rc = NGX_BUSY;

    ngx_mcp_zone_lock(up->zone);

    if (up->zone->waiting < up->conf->queue) {
        *lease = ngx_mcp_lease_client(up, NGX_MCP_LEASE_WAITER, key);
        rc = *lease ? NGX_OK : NGX_ERROR;
    }

    ngx_mcp_zone_unlock(up->zone);

    return rc;
}

ngx_flag_t
ngx_mcp_waiting_ahead(ngx_mcp_upstream_t *up, const ngx_mcp_hash_t *key,
                      ngx_mcp_lease_t *lease)
{
    ngx_flag_t ahead;

    ngx_mcp_zone_lock(up->zone);

    if (lease) {
        ahead = ngx_queue_head(&lease->client->leases) != &lease->of_subject;

    } else {
        ahead = ngx_mcp_node_find(up->zone, NGX_MCP_NODE_CLIENT, key) != NULL;
    }

    ngx_mcp_zone_unlock(up->zone);

    return ahead;
}
