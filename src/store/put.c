#include "store/put.h"

/* Keeps one script to about a millisecond of Redis's time. */
#define MAX_BATCH 16

void
ngx_mcp_put_add(ngx_mcp_op_t *op, const ngx_mcp_put_t *put,
                ngx_mcp_record_t *copy)
{
    ngx_str_t value, body = ngx_null_string;

    copy->key = put->record->key;

    if (ngx_mcp_record_encode(op->pool, put->record, &value) != NGX_OK
        || ngx_mcp_record_decode(&value, copy) != NGX_OK
        || (put->body
            && ngx_mcp_str_copy(op->pool, &body, put->body) != NGX_OK))
    {
        op->failed = 1;
        return;
    }

    ngx_mcp_op_key(op, &copy->key);
    ngx_mcp_op_bytes(op, value.data, value.len);
    ngx_mcp_op_text(op, put->swap ? "swap" : "merge");
    ngx_mcp_op_number(op, put->offset);
    ngx_mcp_op_bytes(op, body.data, body.len);
    ngx_mcp_op_key(op, put->reservation);
    ngx_mcp_op_number(op, NGX_MCP_MAX_TASKS);
}

void
ngx_mcp_put_merged(ngx_mcp_upstream_t *up, ngx_mcp_record_t *copy,
                   ngx_mcp_redis_reply_t *reply)
{
    if (ngx_mcp_reply_record(up, &reply->values[2], copy) != NGX_OK) {
        return;
    }

    /* Redis's record stands even against a rival with more revisions */

    if (ngx_mcp_reply_number(reply, 1) == NGX_MCP_PUT_KEPT) {
        ngx_mcp_cache_doubt(up, copy);
    }

    ngx_mcp_store_learn(up, copy, reply, 0);
}

static void
on_batch(ngx_mcp_op_t *op, ngx_mcp_redis_reply_t *reply)
{
    ngx_uint_t            i;
    ngx_array_t          *copies = op->data;
    ngx_mcp_redis_reply_t part = {.count = NGX_MCP_PUT_VALUES};

    for (i = 0; reply && i < copies->nelts; i++) {
        part.values = reply->values + i * NGX_MCP_PUT_VALUES;
        ngx_mcp_put_merged(op->up, (ngx_mcp_record_t *) copies->elts + i,
                           &part);
    }
}

void
ngx_mcp_put_flush(ngx_mcp_upstream_t *up)
{
    ngx_mcp_op_t *op = up->store->batch;

    if (op) {
        up->store->batch = NULL;
        ngx_mcp_event_cancel(&up->store->flush);
        (void) ngx_mcp_op_run(op, NGX_MCP_SCRIPT_PUT);
    }
}

static void
on_flush(ngx_event_t *ev)
{
    ngx_mcp_put_flush(ev->data);
}

static ngx_mcp_op_t *
open_batch(ngx_mcp_upstream_t *up)
{
    ngx_mcp_store_t *store = up->store;
    ngx_mcp_op_t    *op = ngx_mcp_op_create(up, NULL, on_batch, 0);

    if (op == NULL) {
        return NULL;
    }

    op->data = ngx_array_create(op->pool, 2, sizeof(ngx_mcp_record_t));

    store->batch = op;

    ngx_mcp_event_init(&store->flush, on_flush, up, up->log);
    ngx_post_event(&store->flush, &ngx_posted_events);

    return op;
}

void
ngx_mcp_put_queue(ngx_mcp_upstream_t *up, const ngx_mcp_put_t *put)
{
    ngx_array_t      *copies;
    ngx_mcp_record_t *copy;
    ngx_mcp_op_t     *op = up->store->batch ? up->store->batch : open_batch(up);

    if (op == NULL) {
        return;
    }

    copies = op->data;
    copy = copies ? ngx_array_push(copies) : NULL;

    if (copy) {
        ngx_mcp_put_add(op, put, copy);
        op->least += NGX_MCP_PUT_VALUES;

    } else {
        op->failed = 1;
    }

    if (copy == NULL || op->failed || copies->nelts == MAX_BATCH) {
        ngx_mcp_put_flush(up);
    }
}
