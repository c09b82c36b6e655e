#include "http/internals.h"

#define put(writer, literal)                                                   \
    ngx_mcp_writer_bytes(writer, (const u_char *) (literal),                   \
                         sizeof(literal) - 1)

#define LIST_CHANGED(list)                                                     \
    ngx_string("{\"jsonrpc\":\"2.0\",\"method\":\"notifications/" list         \
               "/list_changed\"}")

/* Clients of every revision ignore it, since none has such a request. */
#define NO_NEWS                                                                \
    "{\"jsonrpc\":\"2.0\",\"method\":\"notifications/cancelled\","             \
    "\"params\":{\"requestId\":\"ngx-mcp-none\"}}"

/* The moments in each period at which heartbeats are sent. */
#define HEARTBEAT_SLOTS 64

ngx_http_output_body_filter_pt ngx_mcp_next_body_filter;

static ngx_int_t
send_body(ngx_http_request_t *r, ngx_chain_t *in)
{
    ngx_int_t rc = ngx_mcp_next_body_filter(r, in);

    if (rc == NGX_ERROR) {
        r->connection->error = 1;
    }

    return rc;
}

void
ngx_mcp_writer_bytes(ngx_mcp_writer_t *writer, const u_char *data, size_t len)
{
    if (ngx_mcp_buffer_append(&writer->filling, data, len) != NGX_OK) {
        writer->failed = 1;
    }
}

/*
 * A client cannot dispatch an event that ends in CR before it sees the next
 * byte, so the LF that may follow is sent ahead of its arrival.
 */
void
ngx_mcp_writer_event(ngx_mcp_writer_t *writer, const ngx_mcp_sse_event_t *event)
{
    size_t skip = writer->after_cr && event->bytes.data[0] == LF;

    ngx_mcp_writer_bytes(writer, event->bytes.data + skip,
                         event->bytes.len - skip);

    if (event->fields.id.len) {
        writer->has_id = 1;
    }

    writer->mid_event = event->more != 0;
    writer->after_cr =
        !event->more && event->bytes.data[event->bytes.len - 1] == CR;

    if (writer->after_cr) {
        put(writer, "\n");
    }
}

void
ngx_mcp_writer_message(ngx_mcp_writer_t *writer, const ngx_str_t *json)
{
    if (writer->mid_event) {
        writer->mid_event = 0;
        put(writer, "\n\n");
    }

    put(writer, "event: message\ndata: ");
    ngx_mcp_writer_bytes(writer, json->data, json->len);
    put(writer, "\n\n");
}

void
ngx_mcp_writer_retry(ngx_mcp_writer_t *writer, ngx_msec_t delay)
{
    u_char     line[sizeof("retry: \n") + NGX_INT_T_LEN];
    ngx_uint_t quirks = ngx_mcp_client_quirks(writer->r);

    if (writer->mid_event) {
        return;
    }

    if (!(quirks & NGX_MCP_QUIRK_NO_RETRY)) {
        ngx_mcp_writer_bytes(writer, line,
                             ngx_sprintf(line, "retry: %M\n", delay) - line);
    }

    /* an event that is left unfinished sets the delay, and is not parsed */

    if (quirks & NGX_MCP_QUIRK_NEEDS_DATA) {
        put(writer, "event: message\ndata: " NO_NEWS "\n\n");

    } else if (!(quirks & NGX_MCP_QUIRK_OLD)) {
        put(writer, "\n");
    }
}

void
ngx_mcp_writer_lists(ngx_mcp_writer_t *writer, ngx_uint_t lists)
{
    static const ngx_str_t messages[] = {LIST_CHANGED("tools"),
                                         LIST_CHANGED("prompts"),
                                         LIST_CHANGED("resources")};
    ngx_uint_t             i;

    for (i = 0; i < sizeof(messages) / sizeof(messages[0]); i++) {
        if (lists & NGX_MCP_LIST_TOOLS << i) {
            ngx_mcp_writer_message(writer, &messages[i]);
        }
    }
}

/* Heartbeats come a little early, so that one wake-up serves many streams. */
static void
time_heartbeat(ngx_mcp_writer_t *writer)
{
    ngx_msec_t due = ngx_current_msec + writer->period;

    ngx_add_timer(&writer->heartbeat,
                  writer->period
                      - due % (writer->period / HEARTBEAT_SLOTS + 1));
}

static void
on_heartbeat(ngx_event_t *ev)
{
    ngx_mcp_writer_t   *writer = ev->data;
    ngx_http_request_t *r = writer->r;
    ngx_connection_t   *c = r->connection;

    time_heartbeat(writer);

    if (writer->mid_event || writer->filling.bytes.len
        || ngx_mcp_writer_blocked(writer))
    {
        return;
    }

    put(writer, ": ping\n");

    /* once it has an id, Python's parser makes an event of each blank line */

    if (!writer->has_id || !(ngx_mcp_client_quirks(r) & NGX_MCP_QUIRK_OLD)) {
        put(writer, "\n");
    }

    if (ngx_mcp_writer_flush(writer) == NGX_ERROR) {
        ngx_mcp_terminate(r);
        ngx_http_run_posted_requests(c);
    }
}

void
ngx_mcp_writer_stream(ngx_mcp_writer_t *writer, ngx_msec_t heartbeat)
{
    ngx_http_request_t *r = writer->r;

    ngx_http_clear_content_length(r);
    ngx_mcp_response_unthrottle(r);

    writer->period = heartbeat;
    ngx_mcp_event_init(&writer->heartbeat, on_heartbeat, writer,
                       r->connection->log);
}

static ngx_int_t
send_buffer(ngx_mcp_writer_t *writer, ngx_buf_t *b, ngx_str_t *bytes,
            ngx_flag_t last)
{
    ngx_chain_t out = {b, NULL};

    ngx_memzero(b, sizeof(ngx_buf_t));

    if (bytes->len) {
        b->start = b->pos = bytes->data;
        b->end = b->last = bytes->data + bytes->len;
        b->temporary = 1;
    }

    b->flush = !last;
    b->last_buf = last != 0;
    b->last_in_chain = last != 0;

    writer->flushed = 1;

    return send_body(writer->r, &out);
}

ngx_int_t
ngx_mcp_writer_flush(ngx_mcp_writer_t *writer)
{
    ngx_connection_t         *c = writer->r->connection;
    ngx_http_core_loc_conf_t *clcf;

    if (writer->failed
        || (ngx_mcp_writer_blocked(writer)
            && send_body(writer->r, NULL) == NGX_ERROR))
    {
        return NGX_ERROR;
    }

    if (!ngx_mcp_writer_blocked(writer)
        && (writer->filling.bytes.len || !writer->flushed))
    {
        ngx_mcp_buffer_free(&writer->sending);
        writer->sending = writer->filling;
        ngx_memzero(&writer->filling, sizeof(ngx_mcp_buffer_t));

        if (send_buffer(writer, &writer->buf, &writer->sending.bytes, 0)
            == NGX_ERROR) {
            return NGX_ERROR;
        }

        if (writer->period) {
            time_heartbeat(writer);
        }
    }

    if (!ngx_mcp_writer_blocked(writer)) {
        ngx_mcp_buffer_free(&writer->sending);

        if (c->write->timer_set && !c->write->delayed) {
            ngx_del_timer(c->write);
        }

        return NGX_OK;
    }

    /* send_timeout runs for as long as the client takes nothing */

    clcf = ngx_http_get_module_loc_conf(writer->r, ngx_http_core_module);

    if (!c->write->delayed && (!c->write->timer_set || c->sent != writer->sent))
    {
        ngx_add_timer(c->write, clcf->send_timeout);
    }

    writer->sent = c->sent;

    return ngx_handle_write_event(c->write, clcf->send_lowat);
}

ngx_int_t
ngx_mcp_writer_finish(ngx_mcp_writer_t *writer, ngx_flag_t last)
{
    ngx_buf_t *b =
        writer->flushed ? ngx_alloc_buf(writer->r->pool) : &writer->buf;

    ngx_mcp_event_cancel(&writer->heartbeat);

    if (b == NULL || writer->failed) {
        return NGX_ERROR;
    }

    return send_buffer(writer, b, &writer->filling.bytes, last);
}

void
ngx_mcp_writer_free(ngx_mcp_writer_t *writer)
{
    ngx_mcp_buffer_free(&writer->filling);
    ngx_mcp_buffer_free(&writer->sending);
}
