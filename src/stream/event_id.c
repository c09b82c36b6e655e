/*
 * Where a GET goes on after a gap. Some clients give up after a few GETs that
 * brought no new event id, so the module ends a GET with an id of its own:
 * PREFIX, a letter for the kind of GET, a random number and the server's id.
 */

#include "stream/stream.h"

#define PREFIX NGX_MCP_EVENT_PREFIX
#define HEAD_LEN (sizeof(PREFIX "l01234567") - 1)

#define LISTENS 'l'
#define RESUMES 'r'

/* The TypeScript client resumes a call again after its error. */
#define LAST_ID PREFIX "e00000000"

#define MAX_EVENT_ID 4096

/* For a server to send what was missed; and to repeat what was not. */
#define REPLAY_TIME 1000
#define REPEAT_TIME 200

ngx_int_t
ngx_mcp_stream_read_id(ngx_mcp_stream_t *stream)
{
    ngx_str_t  id = ngx_mcp_header_value(stream->ctx->r, "Last-Event-ID");
    ngx_flag_t listens = stream->ctx->kind != NGX_MCP_KIND_GET;

    if (ngx_mcp_str_is(&id, LAST_ID)) {
        return NGX_DONE;
    }

    if (id.len >= HEAD_LEN
        && ngx_strncmp(id.data, PREFIX, sizeof(PREFIX) - 1) == 0
        && (id.data[sizeof(PREFIX) - 1] == LISTENS
            || id.data[sizeof(PREFIX) - 1] == RESUMES))
    {
        ngx_mcp_debug(stream->ctx, "stream is reopened with the module's id");

        stream->reopened = 1;
        listens |= id.data[sizeof(PREFIX) - 1] == LISTENS;
        id.data += HEAD_LEN;
        id.len -= HEAD_LEN;
    }

    if (stream->ctx->kind == NGX_MCP_KIND_GET) {
        ngx_mcp_resume_read(stream->ctx, &id);
    }

    if (stream->ctx->response.tag.len) {
        listens = !ngx_mcp_stream_has_call(stream);
    }

    stream->resumes = id.len && !listens;

    return ngx_mcp_buffer_append(&stream->last_id, id.data, id.len);
}

/* Clients see no id in an event that has no data field. */
void
ngx_mcp_stream_write_id(ngx_mcp_stream_t *stream)
{
    u_char            head[sizeof("id: ") + HEAD_LEN], *p;
    ngx_str_t        *id = &stream->last_id.bytes;
    ngx_str_t        *tag = &stream->ctx->response.tag;
    ngx_mcp_writer_t *writer = stream->ctx->writer;
    ngx_uint_t        quirks = ngx_mcp_client_quirks(stream->ctx->r);

    if ((quirks & NGX_MCP_QUIRK_OLD) && !(quirks & NGX_MCP_QUIRK_NEEDS_DATA)) {
        return;
    }

    p = ngx_sprintf(head, "id: " PREFIX "%c%08xD",
                    stream->resumes ? RESUMES : LISTENS,
                    (uint32_t) ngx_random());

    ngx_mcp_writer_bytes(writer, head, p - head);
    ngx_mcp_writer_bytes(writer, tag->data, tag->len);
    ngx_mcp_writer_bytes(writer, id->data, id->len);
    ngx_mcp_writer_bytes(writer, (u_char *) "\n", 1);

    if (!(quirks & NGX_MCP_QUIRK_OLD)) {
        ngx_mcp_writer_bytes(writer, (u_char *) "data:\n", 6);
    }
}

void
ngx_mcp_stream_write_last_id(ngx_mcp_stream_t *stream)
{
    static const ngx_str_t line = ngx_string("id: " LAST_ID "\n");

    if (!stream->ctx->writer->mid_event) {
        ngx_mcp_writer_bytes(stream->ctx->writer, line.data, line.len);
    }
}

ngx_str_t
ngx_mcp_stream_ask_id(ngx_mcp_stream_t *stream)
{
    ngx_str_t none = ngx_null_string, id = stream->last_id.bytes;

    ngx_mcp_buffer_free(&stream->skip_to);

    if (stream->catch_up == NGX_MCP_CATCH_UP_OVER
        && ngx_mcp_buffer_append(&stream->skip_to, id.data, id.len) == NGX_OK)
    {
        return none;
    }

    stream->catch_up =
        id.len && !stream->resumes && ngx_mcp_stream_is_get(stream)
            ? NGX_MCP_CATCH_UP_ASKED
            : NGX_MCP_CATCH_UP_NONE;

    return id;
}

ngx_flag_t
ngx_mcp_stream_note_id(ngx_mcp_stream_t          *stream,
                       const ngx_mcp_sse_event_t *event)
{
    const ngx_str_t *id = &event->fields.id;

    if (id->data) {
        stream->last_id.bytes.len = 0;

        if (id->len <= MAX_EVENT_ID) {
            (void) ngx_mcp_buffer_append(&stream->last_id, id->data, id->len);
        }
    }

    if (stream->catch_up == NGX_MCP_CATCH_UP_ASKED
        && (event->fields.data.len || event->piece))
    {
        stream->catch_up = NGX_MCP_CATCH_UP_NONE;
        stream->gap.open = 0;
    }

    if (stream->catch_up != NGX_MCP_CATCH_UP_SKIPPING || id->data == NULL
        || id->len == 0 || event->fields.data.len == 0
        || !ngx_mcp_str_equal(id, &stream->skip_to.bytes))
    {
        return 1;
    }

    ngx_mcp_debug(stream->ctx, "stream skips the events that were repeated");

    stream->ctx->writer->filling.bytes.len = stream->skip_from;
    stream->catch_up = NGX_MCP_CATCH_UP_NONE;
    stream->gap.open = 0;

    return 0;
}

ngx_flag_t
ngx_mcp_stream_catch_up(ngx_mcp_stream_t *stream)
{
    ngx_msec_int_t age = ngx_mcp_since(stream->since);
    size_t         held = stream->ctx->writer->filling.bytes.len;
    ngx_flag_t     relaying = stream->state == NGX_MCP_STREAM_IS_RELAYING;

    if (stream->catch_up == NGX_MCP_CATCH_UP_ASKED
        && age >= (relaying ? REPLAY_TIME : 2 * REPLAY_TIME)
        && !ngx_mcp_writer_blocked(stream->ctx->writer))
    {
        ngx_mcp_debug(stream->ctx, "stream has heard nothing after its id");
        stream->catch_up = NGX_MCP_CATCH_UP_OVER;
        return 1;
    }

    if (stream->catch_up == NGX_MCP_CATCH_UP_SKIPPING
        && (!relaying || age >= REPEAT_TIME || held > NGX_MCP_MAX_MESSAGE))
    {
        stream->catch_up = NGX_MCP_CATCH_UP_NONE;
    }

    return 0;
}
