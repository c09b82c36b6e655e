/* Reads records, from Redis or else from the zone. */

#include "store/private.h"

static ngx_mcp_result_e
on_get(ngx_mcp_op_t *op, ngx_mcp_redis_reply_t *reply)
{
    ngx_int_t               rc = NGX_DECLINED;
    ngx_mcp_query_t        *q = op->query;
    ngx_mcp_cached_e        found;
    ngx_mcp_record_header_t cached;
    ngx_mcp_zone_t         *zone = op->up->zone;
    ngx_mcp_entry_t        *entry;

    if (reply) {
        rc = ngx_mcp_reply_record(op, &reply->values[1], &op->record);
    }

    if (rc == NGX_OK) {
        ngx_mcp_zone_lock(zone);

        ngx_mcp_store_learn(op->up, &op->record, ngx_mcp_reply_number(reply, 0),
                            op->arg & NGX_MCP_LOAD_CALL);
        entry = ngx_mcp_entry_find(zone, &op->record.key);

        /* so that what is written back can still be replayed */

        if (reply->values[2].len && entry
            && ngx_mcp_hash_equal(&entry->header.body, &op->record.header.body))
        {
            ngx_mcp_entry_fill_body(zone, entry, &reply->values[2]);
        }

        ngx_mcp_zone_unlock(zone);

    } else if (reply && rc == NGX_DECLINED
               && ngx_mcp_reply_number(reply, 3) == 0) {
        ngx_mcp_debug_key(op->up->log, &op->record.key,
                          "redis may have evicted the record");
        ngx_mcp_write_back(op->up, &op->record.key);
    }

    if (q == NULL) {
        return NGX_MCP_RESULT_OK;
    }

    if (reply) {
        q->lossless = ngx_mcp_reply_number(reply, 3);
        q->trust = ngx_mcp_reply_number(reply, 4) || rc == NGX_ERROR
                           || (rc != NGX_OK && zone->sync.behind)
                       ? NGX_MCP_READ_MAYBE_STALE
                       : NGX_MCP_READ_AUTHORITATIVE;

        if ((op->arg & NGX_MCP_LOAD_BODY)
            && ngx_mcp_str_copy(q->pool, &q->body, &reply->values[2]) != NGX_OK)
        {
            return NGX_MCP_RESULT_ERROR;
        }
    }

    if (rc == NGX_OK
        && (ngx_mcp_cache_peek(op->up, &op->record.key, &cached)
                == NGX_MCP_CACHE_MISS
            || ngx_mcp_record_compare(&cached, &op->record.header)
                   < (ngx_mcp_record_is_shed(&cached) ? 1 : 0)))
    {
        return ngx_mcp_query_keep(q, &op->record, NGX_MCP_RESULT_OK);
    }

    if (reply && rc != NGX_OK && q->trust == NGX_MCP_READ_AUTHORITATIVE
        && q->lossless && !zone->sync.scanning
        && ngx_mcp_cache_peek(op->up, &op->record.key, &cached)
               == NGX_MCP_CACHE_STALE)
    {
        /* what replaced the cached record has expired */
        return NGX_MCP_RESULT_NONE;
    }

    found = ngx_mcp_cache_read(q->up, q->pool, &q->record,
                               op->arg & NGX_MCP_LOAD_BODY ? &q->body : NULL);

    if (found == NGX_MCP_CACHE_ERROR) {
        return NGX_MCP_RESULT_ERROR;
    }

    return found == NGX_MCP_CACHE_MISS ? NGX_MCP_RESULT_NONE
                                       : NGX_MCP_RESULT_OK;
}

void
ngx_mcp_store_fetch(ngx_mcp_upstream_t *up, ngx_mcp_query_t *q,
                    const ngx_mcp_hash_t *key, ngx_uint_t flags)
{
    u_char           letters[5];
    ngx_flag_t       lacks = 0;
    ngx_mcp_entry_t *entry;
    ngx_mcp_op_t     op = {up,         NGX_MCP_SCRIPT_GET, q,           on_get,
                           .least = 5, .record.key = *key, .arg = flags};

    if (up->conf->recover) {
        ngx_mcp_zone_lock(up->zone);
        entry = ngx_mcp_entry_find(up->zone, key);
        lacks = ngx_mcp_lacks_body(entry);
        ngx_mcp_zone_unlock(up->zone);
    }

    ngx_sprintf(letters, "%s%s%s%s%Z", flags & NGX_MCP_LOAD_CALL ? "c" : "",
                flags & NGX_MCP_LOAD_BODY ? "b" : "", lacks ? "k" : "",
                ngx_mcp_store_evicts(up) && !(flags & NGX_MCP_LOAD_QUIET) ? "e"
                                                                          : "");
    ngx_mcp_op_run(&op, "ks", key, letters);
}

void
ngx_mcp_store_load(ngx_mcp_query_t *q, ngx_uint_t flags)
{
    q->trust = q->up->conf->redis ? NGX_MCP_READ_UNAVAILABLE
                                  : NGX_MCP_READ_AUTHORITATIVE;
    q->lossless = ngx_max(ngx_mcp_since(q->up->zone->created), 1);
    ngx_str_null(&q->body);

    ngx_mcp_store_fetch(q->up, q, &q->record.key, flags);
}

void
ngx_mcp_store_find(ngx_mcp_query_t *q)
{
    if (ngx_mcp_cache_read(q->up, q->pool, &q->record, NULL)
        == NGX_MCP_CACHE_HIT) {
        q->trust = NGX_MCP_READ_AUTHORITATIVE;
        ngx_mcp_query_done(q, NGX_MCP_RESULT_OK);

    } else {
        ngx_mcp_store_load(q, NGX_MCP_LOAD_QUIET);
    }
}
