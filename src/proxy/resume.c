/*
 * A tag is the prefix, "c" for a call or "g" for a listener, the low byte of
 * the session's generation in hex, the call's id escaped as in a URI, and ":".
 * It is padded to the length of the module's other ids, which is what an edge
 * that knows no tags takes off.
 */

#include "proxy/resume.h"
#include "protocol/protocol.h"

#define LETTER_AT (sizeof(NGX_MCP_EVENT_PREFIX) - 1)
#define GENERATION_AT (LETTER_AT + 1)
#define ID_AT (GENERATION_AT + 2)
#define PADDED (ID_AT + 5)

#define MAX_ID 256

#define REQUEST "{\"method\":\"\",\"id\":%*s}"

/* A batch, or a call with a longer id, gets a tag without one. */
static ngx_int_t
make_tag(ngx_mcp_ctx_t *ctx)
{
    u_char   *p;
    ngx_str_t id, *tag = &ctx->response.tag;
    uint32_t  generation = ctx->record.header.generation;

    if (ctx->stream || ngx_mcp_rpc_id(ngx_mcp_request_body(ctx), &id) != NGX_OK
        || id.len > MAX_ID)
    {
        ngx_str_set(&id, "");
    }

    /* the call runs in the session whose id has come with its response */

    if (ctx->response.renamed) {
        generation++;
    }

    tag->data = ngx_pnalloc(ctx->r->pool, PADDED + 3 * id.len + 1);
    if (tag->data == NULL) {
        return NGX_ERROR;
    }

    p = ngx_sprintf(tag->data, NGX_MCP_EVENT_PREFIX "%c%02xD",
                    ctx->stream ? 'g' : 'c', generation & 0xff);
    p = (u_char *) ngx_escape_uri(p, id.data, id.len, NGX_ESCAPE_URI_COMPONENT);

    while (p < tag->data + PADDED) {
        *p++ = '+';
    }

    *p++ = ':';
    tag->len = p - tag->data;

    return NGX_OK;
}

ngx_int_t
ngx_mcp_resume_write(ngx_mcp_ctx_t *ctx, const ngx_mcp_sse_event_t *event)
{
    ngx_mcp_sse_event_t part = *event;
    const ngx_str_t    *id = event->first ? &event->head.id : &event->fields.id;
    u_char             *last = event->bytes.data + event->bytes.len;

    /* the fields of an event that a filter has rewritten lie elsewhere */

    if (id->len == 0 || id->data <= event->bytes.data || id->data >= last) {
        ngx_mcp_writer_event(ctx->writer, event);
        return NGX_OK;
    }

    if (ctx->response.tag.len == 0 && make_tag(ctx) != NGX_OK) {
        return NGX_ERROR;
    }

    part.bytes.len = id->data - event->bytes.data;
    part.more = 1;
    ngx_mcp_writer_event(ctx->writer, &part);

    ngx_mcp_writer_bytes(ctx->writer, ctx->response.tag.data,
                         ctx->response.tag.len);

    part.bytes = (ngx_str_t){last - id->data, id->data};
    part.more = event->more;
    ngx_mcp_writer_event(ctx->writer, &part);

    return NGX_OK;
}

void
ngx_mcp_resume_read(ngx_mcp_ctx_t *ctx, ngx_str_t *id)
{
    u_char *end;

    if (id->len <= PADDED
        || ngx_strncmp(id->data, NGX_MCP_EVENT_PREFIX, LETTER_AT) != 0
        || (id->data[LETTER_AT] != 'c' && id->data[LETTER_AT] != 'g')
        || ngx_hextoi(id->data + GENERATION_AT, 2) == NGX_ERROR)
    {
        return;
    }

    end = ngx_strlchr(id->data + PADDED, id->data + id->len, ':');
    if (end == NULL || (size_t) (end - id->data) > ID_AT + 3 * MAX_ID) {
        return;
    }

    ngx_mcp_debug(ctx, "stream's event id has the tag \"%c\"",
                  id->data[LETTER_AT]);

    ctx->response.tag = (ngx_str_t){end + 1 - id->data, id->data};
    id->data += ctx->response.tag.len;
    id->len -= ctx->response.tag.len;
}

ngx_flag_t
ngx_mcp_resume_is_lost(ngx_mcp_ctx_t *ctx)
{
    u_char moves =
        (u_char) (ctx->record.header.generation
                  - ngx_hextoi(ctx->response.tag.data + GENERATION_AT, 2));

    /* the upper half is a record that has yet to catch up with the tag */
    return moves > 0 && moves < 0x80;
}

ngx_int_t
ngx_mcp_resume_error(ngx_mcp_ctx_t *ctx, ngx_mcp_outcome_e outcome,
                     ngx_str_t *body)
{
    u_char  id[3 * MAX_ID], text[sizeof(REQUEST) + sizeof(id)], *p = id;
    u_char *from = ctx->response.tag.data + ID_AT;
    size_t  len = ctx->response.tag.len - ID_AT - 1;

    const ngx_mcp_outcome_t *o = &ngx_mcp_outcomes[outcome];
    ngx_mcp_rpc_error_t      error = {o->code, o->message, o->name};
    ngx_str_t                request = {0, text};

    while (len && from[len - 1] == '+') {
        len--;
    }

    ngx_unescape_uri(&p, &from, len, 0);
    request.len = ngx_sprintf(text, REQUEST, (size_t) (p - id), id) - text;

    return ngx_mcp_rpc_error(ctx->r->pool, &request, &error, body);
}
