/*
 * A stream hears nothing while it is parked. Once it hears again, its client is
 * told that whatever it follows has changed.
 */

#include "stream/stream.h"
#include "format/kvlist.h"

/* Between two tellings: at first, and at most. */
#define FIRST_PAUSE 5000
#define LONGEST_PAUSE 60000

#define SUBSCRIPTION_ID "io.modelcontextprotocol/subscriptionId"

#define put(writer, text)                                                      \
    ngx_mcp_writer_bytes(writer, (const u_char *) (text), ngx_strlen(text))

static const struct {
    const char *member; /* of a listen's filter */
    const char *method; /* behind "notifications/" */
} lists[] = {{"toolsListChanged", "tools/list_changed"},
             {"promptsListChanged", "prompts/list_changed"},
             {"resourcesListChanged", "resources/list_changed"},
             {"eventsListChanged", "events/list_changed"}};

/* "uri" and "id" are JSON scalars, or NULL. */
static void
notify(ngx_mcp_writer_t *writer, const char *method, const ngx_str_t *uri,
       const ngx_str_t *id)
{
    put(writer, "event: message\ndata: "
                "{\"jsonrpc\":\"2.0\",\"method\":\"notifications/");
    put(writer, method);
    put(writer, "\",\"params\":{");

    if (uri) {
        put(writer, "\"uri\":");
        ngx_mcp_writer_bytes(writer, uri->data, uri->len);
    }

    if (id) {
        put(writer, uri ? "," : "");
        put(writer, "\"_meta\":{\"" SUBSCRIPTION_ID "\":");
        ngx_mcp_writer_bytes(writer, id->data, id->len);
        put(writer, "}");
    }

    put(writer, "}}\n\n");
}

static void
tell_listener(ngx_mcp_stream_t *stream)
{
    ngx_uint_t        i;
    ngx_str_t         filter, meta, id, value, uri = ngx_null_string;
    ngx_mcp_writer_t *writer = stream->ctx->writer;

    if (ngx_mcp_json_find(&stream->gap.filter.bytes, "notifications", &filter)
        != NGX_OK)
    {
        return;
    }

    if (ngx_mcp_json_find(&stream->gap.filter.bytes, "_meta", &meta) != NGX_OK
        || ngx_mcp_json_member(&meta, SUBSCRIPTION_ID, &id) != NGX_OK)
    {
        (void) ngx_mcp_json_find(ngx_mcp_request_body(stream->ctx), "id", &id);
    }

    if (id.len == 0 || !ngx_mcp_json_scalar(&id)) {
        return;
    }

    for (i = 0; i < sizeof(lists) / sizeof(lists[0]); i++) {
        if (ngx_mcp_json_member(&filter, lists[i].member, &value) == NGX_OK
            && ngx_mcp_str_is(&value, "true"))
        {
            notify(writer, lists[i].method, NULL, &id);
        }
    }

    (void) ngx_mcp_json_member(&filter, "resourceSubscriptions", &value);

    while (ngx_mcp_json_next(&value, &uri) == NGX_OK) {
        if (ngx_mcp_json_scalar(&uri)) {
            notify(writer, "resources/updated", &uri, &id);
        }
    }
}

static void
tell_session(ngx_mcp_stream_t *stream)
{
    ngx_str_t        uri;
    ngx_keyval_t     field;
    ngx_mcp_ctx_t   *ctx = stream->ctx;
    ngx_mcp_record_t record = {.key = ctx->use.key};
    ngx_pool_t      *pool = ngx_create_pool(1024, ctx->r->connection->log);

    if (pool == NULL) {
        return;
    }

    (void) ngx_mcp_cache_read(ctx->up, pool, &record, NULL);

    if (stream->gap.owes_lists) {
        ngx_mcp_writer_lists(ctx->writer,
                             record.header.lists | ctx->record.header.lists);
    }

    while (ngx_mcp_kvlist_next(&record.restore, &field) == NGX_OK) {
        if (ngx_mcp_str_is(&field.key, "uri")
            && ngx_mcp_json_quote(pool, &field.value, &uri) == NGX_OK)
        {
            notify(ctx->writer, "resources/updated", &uri, NULL);
        }
    }

    ngx_destroy_pool(pool);
}

static void
end_gap(ngx_mcp_gap_t *gap)
{
    gap->owes_lists |= gap->open && !gap->announced;
    gap->owes_resources |= gap->open;
    gap->open = 0;
}

void
ngx_mcp_stream_acknowledged(ngx_mcp_stream_t *stream, const ngx_str_t *message)
{
    ngx_str_t params;

    if (stream->gap.filter.bytes.len) {
        end_gap(&stream->gap);

    } else if (ngx_mcp_json_find(message, "params", &params) == NGX_OK) {
        (void) ngx_mcp_buffer_append(&stream->gap.filter, params.data,
                                     params.len);
        stream->gap.open = 0;
    }
}

void
ngx_mcp_stream_check_gap(ngx_mcp_stream_t *stream)
{
    ngx_mcp_ctx_t *ctx = stream->ctx;
    ngx_mcp_gap_t *gap = &stream->gap;
    ngx_msec_int_t since = ngx_mcp_since(gap->told);

    if (stream->slot.state == NGX_MCP_SLOT_WAITING
        || stream->state > NGX_MCP_STREAM_IS_RELAYING)
    {
        gap->announced = 0;
    }

    if (stream->catch_up) {
        return;
    }

    /* the server of a resumed stream replays what followed the client's id */

    if (ctx->kind == NGX_MCP_KIND_GET
        && stream->state == NGX_MCP_STREAM_IS_RELAYING)
    {
        gap->open &= !(stream->resumes && stream->last_id.bytes.len);
        end_gap(gap);
        gap->announced = 0;
    }

    if (!gap->owes_resources || ctx->writer->mid_event
        || ngx_mcp_writer_blocked(ctx->writer)
        || (gap->told && since < (ngx_msec_int_t) gap->pause))
    {
        return;
    }

    ngx_mcp_debug(ctx, "stream tells its client of a gap");

    if (ctx->kind == NGX_MCP_KIND_LISTEN) {
        tell_listener(stream);
    } else {
        tell_session(stream);
    }

    gap->pause = gap->told && since < (ngx_msec_int_t) 2 * LONGEST_PAUSE
                     ? ngx_min(2 * gap->pause, LONGEST_PAUSE)
                     : FIRST_PAUSE;
    gap->told = ngx_current_msec;
    gap->owes_lists = 0;
    gap->owes_resources = 0;
}
