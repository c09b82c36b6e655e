/*
 * A DELETE that its server has refused waits for new credentials of the
 * session's owner. These are the ones that the zone holds; for those in Redis,
 * see deletes.lua and put.lua.
 */

#include "store/private.h"

/* In one zone. This bounds the search for an owner's. */
#define MAX_REFUSED 10000

/* Those that one request makes due again take this share of the capacity. */
#define RETRY_SHARE 16

void
ngx_mcp_refused_keep(ngx_mcp_upstream_t *up, ngx_mcp_entry_t *entry)
{
    ngx_mcp_zone_t  *zone = up->zone;
    ngx_mcp_entry_t *kept = NULL;
    ngx_mcp_record_t record;

    ngx_mcp_entry_view(entry, &record);
    record.header.state = NGX_MCP_RECORD_REFUSED;
    record.restore.len = 0;

    if (zone->counts[NGX_MCP_RECORD_REFUSED] < MAX_REFUSED
        && entry->client->counts[NGX_MCP_RECORD_REFUSED] < NGX_MCP_MAX_REFUSED)
    {
        kept = ngx_mcp_entry_write(zone, &record, 0);
    }

    if (kept == NULL) {
        ngx_mcp_give_up(up, entry);
        return;
    }

    if (!ngx_mcp_hash_equal(&kept->header.remembered, &kept->client->offered)) {
        ngx_memzero(&kept->client->offered, sizeof(ngx_mcp_hash_t));
    }

    /* its day runs from when it was first due */

    kept->active -= (ngx_msec_t) (ngx_time() - kept->header.created) * 1000;
}

ngx_flag_t
ngx_mcp_store_has_refused(ngx_mcp_upstream_t *up, const ngx_mcp_hash_t *owner)
{
    ngx_flag_t        has;
    ngx_mcp_client_t *client;

    if (up->zone->counts[NGX_MCP_RECORD_REFUSED] == 0) {
        return 0;
    }

    ngx_mcp_zone_lock(up->zone);
    client = ngx_mcp_node_find(up->zone, NGX_MCP_NODE_CLIENT, owner);
    has = client && client->counts[NGX_MCP_RECORD_REFUSED];
    ngx_mcp_zone_unlock(up->zone);

    return has;
}

/* Each set of headers gets one attempt, however many calls bring it. */
void
ngx_mcp_store_retry_refused(ngx_mcp_upstream_t *up, ngx_pool_t *pool,
                            const ngx_mcp_hash_t *owner,
                            const ngx_str_t      *fields)
{
    ngx_str_t         sealed;
    ngx_mcp_hash_t    hash;
    ngx_mcp_zone_t   *zone = up->zone;
    ngx_mcp_entry_t  *entry;
    ngx_mcp_client_t *client;
    ngx_mcp_record_t  record;

    ngx_mcp_hash(
        &hash, NGX_MCP_HASH_REMEMBERED,
        &(ngx_str_t){sizeof(up->keyring.keys->route), up->keyring.keys->route},
        fields);

    ngx_mcp_zone_lock(zone);

    client = ngx_mcp_node_find(zone, NGX_MCP_NODE_CLIENT, owner);

    if (client == NULL || ngx_mcp_hash_equal(&client->offered, &hash)
        || ngx_mcp_remembered_seal(pool, &up->keyring, fields, &sealed)
               != NGX_OK)
    {
        ngx_mcp_zone_unlock(zone);
        return;
    }

    client->offered = hash;

    ngx_mcp_each_of(entry, &zone->entries[NGX_MCP_RECORD_REFUSED], queue) {
        if (entry->client != client
            || ngx_mcp_hash_equal(&entry->header.remembered, &hash))
        {
            continue;
        }

        ngx_mcp_debug_key(up->log, &entry->node.key,
                          "tries a DELETE again with its owner's credentials");

        ngx_mcp_entry_view(entry, &record);
        record.header.state = NGX_MCP_RECORD_PENDING;
        record.header.remembered = hash;
        record.offered = sealed;

        if (zone->pending >= zone->capacity / RETRY_SHARE
            || ngx_mcp_entry_write(zone, &record, 0) == NULL)
        {
            /* the owner's next request goes on */
            ngx_memzero(&client->offered, sizeof(ngx_mcp_hash_t));
            break;
        }
    }

    ngx_mcp_zone_unlock(zone);

    ngx_mcp_worker_wake(up);
}
