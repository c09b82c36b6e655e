/* What an operator asks of the store: lists, labels and drain marks. */

#include "store/private.h"

#define MAX_BUCKETS 16384

static void
list_zone(ngx_mcp_query_t *q, uint64_t cursor, const ngx_mcp_hash_t *client,
          ngx_uint_t size, ngx_flag_t ended)
{
    uint64_t         stop = cursor + MAX_BUCKETS;
    ngx_mcp_zone_t  *zone = q->up->zone;
    ngx_mcp_entry_t *entry;
    ngx_mcp_record_t view;

    while (!(cursor >> zone->bits) && cursor < stop && q->items->nelts < size) {
        ngx_mcp_each_entry(entry, zone, cursor++) {
            if ((ended ? entry->header.state == NGX_MCP_RECORD_ENDED
                       : entry->header.state <= NGX_MCP_RECORD_DORMANT)
                && (!client
                    || ngx_mcp_hash_equal(&entry->header.client, client)))
            {
                ngx_mcp_entry_view(entry, &view);
                ngx_mcp_query_add(q, &view,
                                  ngx_max(ngx_mcp_since(entry->active), 0));
            }
        }
    }

    q->cursor = cursor >> zone->bits ? 0 : cursor;
}

static ngx_mcp_result_e
on_list(ngx_mcp_op_t *op, ngx_mcp_redis_reply_t *reply)
{
    if (op->query && reply) {
        op->query->cursor = ngx_mcp_reply_number(reply, 0);
        ngx_mcp_reply_items(op, reply, 1);
    }

    return reply ? NGX_MCP_RESULT_OK : NGX_MCP_RESULT_DOWN;
}

void
ngx_mcp_store_list(ngx_mcp_query_t *q, uint64_t cursor,
                   const ngx_mcp_hash_t *client, ngx_uint_t size,
                   ngx_flag_t ended)
{
    ngx_mcp_op_t op = {ngx_mcp_op_for(q, LIST), on_list, .least = 1};

    q->items = ngx_array_create(q->pool, size + 1, sizeof(ngx_mcp_item_t));
    if (q->items == NULL) {
        ngx_mcp_query_done(q, NGX_MCP_RESULT_ERROR);
        return;
    }

    if (q->up->conf->redis == NULL) {
        ngx_mcp_zone_lock(q->up->zone);
        list_zone(q, cursor, client, size, ended);
        ngx_mcp_zone_unlock(q->up->zone);

        ngx_mcp_query_done(q, NGX_MCP_RESULT_OK);
        return;
    }

    if (ended) {
        op.script = NGX_MCP_SCRIPT_ENDINGS;
        ngx_mcp_op_run(&op, "k", client);

    } else {
        /* Lua holds whole numbers of up to 53 bits */
        ngx_mcp_op_run(&op, "Lkn", cursor & 0xffffffffffff, client, size);
    }
}

static ngx_mcp_result_e
on_label(ngx_mcp_op_t *op, ngx_mcp_redis_reply_t *reply)
{
    uint64_t         cursor;
    ngx_mcp_query_t *q = op->query;

    if (q == NULL || reply == NULL) {
        return op->up->conf->redis ? NGX_MCP_RESULT_DOWN : NGX_MCP_RESULT_NONE;
    }

    cursor = ngx_mcp_reply_number(reply, 0);
    q->cursor = cursor + ((uint64_t) 1 << q->up->zone->bits);

    if (reply->values[1].len == 0) {
        return cursor ? NGX_MCP_RESULT_CONFLICT : NGX_MCP_RESULT_NONE;
    }

    return ngx_mcp_log_key(&reply->values[1], &q->record.key) == NGX_OK
               ? NGX_MCP_RESULT_OK
               : NGX_MCP_RESULT_FULL;
}

/* The cursor goes through the zone's buckets, and from there on is Redis's. */
void
ngx_mcp_store_find_label(ngx_mcp_query_t *q)
{
    u_char           hex[2 * NGX_MCP_LABEL_LEN];
    uint64_t         stop = q->cursor + MAX_BUCKETS;
    ngx_flag_t       found = 0;
    ngx_mcp_entry_t *entry;
    ngx_mcp_op_t     op = {ngx_mcp_op_for(q, LABEL), on_label, .least = 2};
    ngx_mcp_zone_t  *zone = q->up->zone;

    if (!(q->cursor >> zone->bits)) {
        ngx_mcp_zone_lock(zone);

        while (!found && !(q->cursor >> zone->bits) && q->cursor < stop) {
            ngx_mcp_each_entry(entry, zone, q->cursor++) {
                if (ngx_memcmp(&entry->node.key, &q->record.key,
                               NGX_MCP_LABEL_LEN)
                        == 0
                    && entry->header.state <= NGX_MCP_RECORD_ENDED)
                {
                    q->record.key = entry->node.key;
                    found = 1;
                    break;
                }
            }
        }

        ngx_mcp_zone_unlock(zone);

        ngx_mcp_query_done(q,
                           found ? NGX_MCP_RESULT_OK : NGX_MCP_RESULT_CONFLICT);
        return;
    }

    ngx_hex_dump(hex, q->record.key.bytes, NGX_MCP_LABEL_LEN);

    ngx_mcp_op_run(&op, "LV", q->cursor - ((uint64_t) 1 << zone->bits),
                   &(ngx_str_t){sizeof(hex), hex});
}

static ngx_mcp_result_e
mark(ngx_mcp_upstream_t *up, const ngx_str_t *name, ngx_uint_t drain)
{
    ngx_mcp_server_t *server;

    ngx_mcp_zone_lock(up->zone);

    server = ngx_mcp_server_get(up->zone, name);

    if (server) {
        ngx_mcp_server_mark(server, drain);
    }

    ngx_mcp_zone_unlock(up->zone);

    return server ? NGX_MCP_RESULT_OK : NGX_MCP_RESULT_ERROR;
}

static ngx_mcp_result_e
on_drain(ngx_mcp_op_t *op, ngx_mcp_redis_reply_t *reply)
{
    return reply || op->up->conf->redis == NULL
               ? mark(op->up, &op->record.server, op->arg)
               : NGX_MCP_RESULT_DOWN;
}

void
ngx_mcp_store_drain(ngx_mcp_query_t *q, const ngx_str_t *server,
                    ngx_mcp_drain_e drain)
{
    ngx_mcp_op_t op = {ngx_mcp_op_for(q, DRAIN), on_drain,
                       .record.server = *server, .arg = drain};

    if (ngx_mcp_op_pool(&op)
        && ngx_mcp_str_copy(op.pool, &op.record.server, server) != NGX_OK)
    {
        op.failed = 1;
    }

    ngx_mcp_op_run(&op, "Sn", server, op.arg);
}

void
ngx_mcp_store_undrain(ngx_mcp_upstream_t *up, const ngx_str_t *server)
{
    ngx_mcp_op_t op = {up, .script = NGX_MCP_SCRIPT_DRAIN};

    ngx_log_error(NGX_LOG_NOTICE, up->log, 0,
                  "mcp undrains server \"%V\" of \"%V\", which has left DNS",
                  server, &up->name);

    (void) mark(up, server, NGX_MCP_DRAIN_OFF);

    ngx_mcp_op_run(&op, "Ss", server, "0");
}
