#include "http/relay.h"

static void
drop_handed_out(ngx_mcp_reader_t *reader)
{
    ngx_str_t *bytes = &reader->taken.bytes;

    if (reader->start == 0) {
        return;
    }

    bytes->len -= reader->start;
    reader->scanned -= reader->start;

    if (bytes->len) {
        ngx_memmove(bytes->data, bytes->data + reader->start, bytes->len);

    } else {
        ngx_mcp_buffer_free(&reader->taken);
        ngx_mcp_buffer_free(&reader->joined);
    }

    reader->start = 0;
}

ngx_int_t
ngx_mcp_reader_take(ngx_mcp_reader_t *reader, ngx_pool_t *pool)
{
    ngx_buf_t   *b;
    ngx_chain_t *cl;

    while (reader->queue) {
        cl = reader->queue;
        b = cl->buf;

        if (ngx_buf_in_memory(b)
            && ngx_mcp_buffer_append(&reader->taken, b->pos, b->last - b->pos)
                   != NGX_OK)
        {
            return NGX_ERROR;
        }

        b->pos = b->last;
        b->file_pos = b->file_last;

        reader->queue = cl->next;
        ngx_free_chain(pool, cl);
    }

    return NGX_OK;
}

ngx_str_t
ngx_mcp_reader_rest(ngx_mcp_reader_t *reader)
{
    ngx_str_t rest = ngx_string("");

    if (reader->taken.bytes.len) {
        rest.data = reader->taken.bytes.data + reader->start;
        rest.len = reader->taken.bytes.len - reader->start;
    }

    return rest;
}

static ngx_int_t
read_fields(ngx_mcp_reader_t *reader, ngx_mcp_sse_event_t *event)
{
    ngx_str_t *data = &event->fields.data;

    ngx_mcp_sse_parse(&event->bytes, &event->fields);

    if (event->fields.data_lines <= 1) {
        return NGX_OK;
    }

    if (ngx_mcp_buffer_reserve(&reader->joined, event->bytes.len) != NGX_OK) {
        return NGX_ERROR;
    }

    data->data = reader->joined.bytes.data;
    data->len = ngx_mcp_sse_join(&event->bytes, data->data);

    return NGX_OK;
}

ngx_int_t
ngx_mcp_reader_next(ngx_mcp_reader_t *reader, ngx_mcp_sse_event_t *event)
{
    u_char    *p, *end = NULL;
    ngx_str_t *bytes = &reader->taken.bytes;

    if (reader->scanned < bytes->len) {
        end = ngx_mcp_sse_scan(&reader->scanner, bytes->data + reader->scanned,
                               bytes->data + bytes->len);
        reader->scanned = end ? (size_t) (end - bytes->data) : bytes->len;
    }

    ngx_memzero(event, sizeof(ngx_mcp_sse_event_t));

    event->bytes.len = reader->scanned - reader->start;
    event->piece = reader->oversize || event->bytes.len > reader->limit;

    if (event->bytes.len == 0 || (end == NULL && !event->piece)) {
        drop_handed_out(reader);
        return NGX_AGAIN;
    }

    event->bytes.data = bytes->data + reader->start;
    event->first = event->piece && !reader->oversize;
    event->more = end == NULL;

    reader->oversize = event->more;
    reader->start = reader->scanned;

    if (!event->piece) {
        return read_fields(reader, event);
    }

    if (event->first) {
        ngx_mcp_sse_parse(&event->bytes, &event->head);
    }

    for (p = bytes->data + reader->start; p > event->bytes.data; p--) {
        if (p[-1] > ' ') {
            reader->tail = p[-1];
            break;
        }
    }

    return NGX_OK;
}

void
ngx_mcp_reader_put_back(ngx_mcp_reader_t *reader, ngx_mcp_sse_event_t *event)
{
    reader->start -= event->bytes.len;
    reader->scanned = reader->start;
    reader->oversize = 0;
    ngx_memzero(&reader->scanner, sizeof(ngx_mcp_sse_scanner_t));
}

ngx_int_t
ngx_mcp_reader_end(ngx_mcp_reader_t *reader)
{
    ngx_mcp_sse_event_t event = {.bytes = ngx_mcp_reader_rest(reader)};

    if (read_fields(reader, &event) != NGX_OK) {
        return NGX_ERROR;
    }

    /* an event in pieces has left, so its last byte is all there is to go by */

    if (reader->oversize ? reader->tail != '}'
                         : !ngx_mcp_json_framed(&event.fields.data))
    {
        return NGX_DECLINED;
    }

    return ngx_mcp_buffer_append(
        &reader->taken, (u_char *) "\n\n",
        reader->scanner.in_line || reader->scanner.after_cr ? 2 : 1);
}

void
ngx_mcp_reader_free(ngx_mcp_reader_t *reader)
{
    ngx_mcp_buffer_free(&reader->taken);
    ngx_mcp_buffer_free(&reader->joined);
    ngx_memzero(reader, sizeof(ngx_mcp_reader_t));
}
