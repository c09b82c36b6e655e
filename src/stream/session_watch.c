/* How a stream follows its session: ends, moves, newer GETs and calls. */

#include "stream/stream.h"

#define REVIEW_PERIOD 900

static ngx_int_t
edit_claim(ngx_mcp_update_t *update, ngx_mcp_record_t *record)
{
    /* its stream has ended, and the GET that came first may be its successor */

    if (update->handler == NULL) {
        return NGX_DECLINED;
    }

    record->header.listener++;

    if (update->values.header.conflict) {
        record->header.conflict = record->header.listener;
    }

    return NGX_OK;
}

/* Written even if the flag is set, to learn a revision that has the mark. */
static ngx_int_t
edit_idle(ngx_mcp_update_t *update, ngx_mcp_record_t *record)
{
    return NGX_OK;
}

static void
on_update(ngx_mcp_update_t *update)
{
    ngx_mcp_stream_t        *stream = update->data;
    ngx_mcp_session_watch_t *session = &stream->session;
    ngx_mcp_record_header_t *header = &update->query.record.header;

    session->update = NULL;

    if (update->query.result != NGX_MCP_RESULT_OK) {
        if (!stream->opened) {
            ngx_post_event(&stream->event, &ngx_posted_events);
        }

        return;
    }

    if (update->edit == edit_claim) {
        session->number = header->listener;
        session->offline = ngx_mcp_store_down(stream->ctx->up) != 0;
        session->rebuilt = ngx_mcp_record_rebuilt(header);

    } else {
        session->idle_since = ngx_current_msec;
        session->idle_revision = header->revision;
    }

    session->watch.fired = 1;
    ngx_post_event(&stream->event, &ngx_posted_events);
}

static ngx_mcp_update_t *
create_update(ngx_mcp_stream_t *stream, ngx_mcp_edit_pt edit)
{
    ngx_mcp_ctx_t    *ctx = stream->ctx;
    ngx_mcp_update_t *update;

    if (stream->session.update) {
        return NULL;
    }

    update = ngx_mcp_update_create(ctx->up, &ctx->use.key, edit);

    if (update) {
        update->handler = on_update;
        update->data = stream;
        stream->session.update = update;
    }

    return update;
}

void
ngx_mcp_stream_claim(ngx_mcp_stream_t *stream, ngx_flag_t conflict)
{
    ngx_mcp_session_watch_t *session = &stream->session;
    ngx_mcp_update_t        *update;
    ngx_mcp_claim_e          claim = NGX_MCP_CLAIM_PLAIN;

    /* a plain GET's first 409 may be for the stream that it has replaced */

    if (conflict && !stream->accepted
        && (stream->resumes || session->conflicts++)) {
        claim = NGX_MCP_CLAIM_ALL;

    } else if (stream->resumes) {
        return;
    }

    if (session->claim >= claim) {
        return;
    }

    update = create_update(stream, edit_claim);

    if (update) {
        session->claim = claim;

        update->values.header.conflict = claim == NGX_MCP_CLAIM_ALL;
        update->clear = NGX_MCP_FLAG_IDLE;
        ngx_mcp_update_run(update);
    }
}

/* Otherwise the older GET stays, in case the server refuses the new one. */
void
ngx_mcp_stream_claim_early(ngx_mcp_stream_t *stream)
{
    if (stream->session.trusted
        && (stream->opened || stream->slot.state == NGX_MCP_SLOT_WAITING))
    {
        ngx_mcp_stream_claim(stream, 0);
    }
}

void
ngx_mcp_stream_open_in_order(ngx_mcp_stream_t *stream)
{
    if (stream->opened) {
        return;
    }

    if (stream->session.trusted) {
        ngx_mcp_stream_claim(stream, 0);
    }

    if (stream->session.update) {
        ngx_mcp_debug(stream->ctx, "stream opens once it has its number");
        return;
    }

    /* the record may have news that waited for the 200 */

    if (stream->session.claim) {
        stream->session.watch.fired = 1;
        ngx_post_event(&stream->event, &ngx_posted_events);
    }

    ngx_mcp_stream_open(stream);
}

ngx_flag_t
ngx_mcp_stream_mark_idle(ngx_mcp_stream_t *stream)
{
    ngx_mcp_session_watch_t *session = &stream->session;
    ngx_mcp_update_t        *update;

    if (session->idle_since) {
        return ngx_mcp_store_has_spread(stream->ctx->up,
                                        ngx_mcp_since(session->idle_since));
    }

    update = create_update(stream, edit_idle);

    if (update) {
        update->set = NGX_MCP_FLAG_IDLE;
        ngx_mcp_update_run(update);
    }

    return 0;
}

void
ngx_mcp_stream_watch(ngx_mcp_stream_t *stream)
{
    ngx_flag_t               outdated;
    ngx_mcp_ctx_t           *ctx = stream->ctx;
    ngx_mcp_record_header_t *header = &ctx->record.header;
    ngx_mcp_session_watch_t *session = &stream->session;

    if (session->known) {
        outdated = session->generation != header->generation;

    } else if (ctx->response.tag.len) {
        outdated = ngx_mcp_resume_is_lost(ctx);

    } else {
        /* only the first backend session's listeners get ids with no tag */
        outdated = header->generation && ctx->record.backend_id.len;
    }

    if (outdated && !ngx_mcp_stream_has_call(stream)) {
        /* the new backend session knows none of the old one's event ids */
        ngx_mcp_debug(ctx, "stream forgets the old session's event id");
        ngx_mcp_buffer_free(&stream->last_id);
        ctx->response.tag.len = 0;
        stream->resumes = 0;
    }

    session->generation = header->generation;
    session->idle_since = 0;
    session->watch.fired = 1;

    if (session->known) {
        return;
    }

    session->known = 1;
    session->offline = ctx->adopted || ngx_mcp_store_down(ctx->up);
    session->rebuilt = ngx_mcp_record_rebuilt(header);
    session->succeeds = header->listener != 0;
    session->number = header->listener;
    session->announced =
        header->generation + !(header->flags & NGX_MCP_FLAG_ANNOUNCE);

    ngx_mcp_watch(ctx->up, &session->watch, &ctx->use.key, &stream->event);

    if (ctx->legacy) {
        return;
    }

    stream->urgent |= (header->flags & NGX_MCP_FLAG_PROBE) != 0;

    session->trusted = !ctx->adopted && ngx_mcp_session_trusted(ctx);
}

static void
follow(ngx_mcp_stream_t *stream, const ngx_mcp_record_header_t *header)
{
    ngx_mcp_ctx_t           *ctx = stream->ctx;
    ngx_mcp_session_watch_t *session = &stream->session;

    /* one that has yet to claim may be the newer of two that came together */
    ngx_flag_t replaced =
        session->update == NULL
        && (session->claim || stream->resumes || !session->trusted)
        && (stream->resumes ? header->conflict : header->listener)
               > session->number;

    if (header->state == NGX_MCP_RECORD_ENDED) {
        ngx_mcp_stream_send_error(stream, ngx_mcp_outcome_of(header->reason));

    } else if (ctx->legacy) {
        return;

    } else if (replaced) {
        /* only a number claimed in the real record is above all older ones */
        ngx_mcp_stream_close(
            stream, NGX_MCP_STREAM_REPLACED,
            stream->resumes || !session->claim || session->offline
                    || (session->rebuilt && !ngx_mcp_record_rebuilt(header))
                ? NGX_MCP_RETRY_SOON
                : NGX_MCP_RETRY_LATE);

    } else if (header->generation > session->generation
               || (header->state == NGX_MCP_RECORD_DORMANT
                   && (stream->upstream || ngx_mcp_stream_has_call(stream)
                       || (stream->state == NGX_MCP_STREAM_IS_QUEUED
                           && !stream->deferred))))
    {
        ngx_mcp_stream_route(stream);

    } else if (session->idle_since && header->revision > session->idle_revision
               && !(header->flags & NGX_MCP_FLAG_IDLE))
    {
        session->idle_since = 0;
        stream->heard = ngx_current_msec;

        if (stream->state == NGX_MCP_STREAM_IS_IDLE) {
            ngx_mcp_stream_route(stream);
        }

    } else if (stream->opened && !ctx->writer->mid_event
               && session->announced <= header->generation)
    {
        session->announced = header->generation + 1;
        stream->gap.announced = 1;
        ngx_mcp_writer_lists(ctx->writer, header->lists);

        if (header->flags & NGX_MCP_FLAG_ANNOUNCE) {
            ngx_mcp_update_flags(ctx->up, &ctx->use.key, 0,
                                 NGX_MCP_FLAG_ANNOUNCE);
        }
    }
}

static void
on_load(ngx_mcp_query_t *q)
{
    ngx_mcp_stream_t *stream = ((ngx_mcp_ctx_t *) q->data)->stream;

    ngx_destroy_pool(stream->session.pool);
    stream->session.pool = NULL;

    if (q->result == NGX_MCP_RESULT_OK && q->trust != NGX_MCP_READ_UNAVAILABLE)
    {
        stream->session.loaded = q->record.header;
        ngx_post_event(&stream->event, &ngx_posted_events);

    } else if (q->result == NGX_MCP_RESULT_NONE
               && q->trust == NGX_MCP_READ_AUTHORITATIVE && q->lossless
               && !stream->ctx->adopted)
    {
        stream->session.loaded.state = NGX_MCP_RECORD_ENDED;
        ngx_post_event(&stream->event, &ngx_posted_events);
    }
}

void
ngx_mcp_stream_check_session(ngx_mcp_stream_t *stream)
{
    ngx_mcp_ctx_t           *ctx = stream->ctx;
    ngx_mcp_session_watch_t *session = &stream->session;
    ngx_mcp_record_header_t  header = session->loaded;
    ngx_mcp_query_t         *q;
    ngx_mcp_cached_e         rc;

    if (!session->known || session->pool
        || stream->state <= NGX_MCP_STREAM_IS_FAILING)
    {
        return;
    }

    if (header.state) {
        ngx_memzero(&session->loaded, sizeof(ngx_mcp_record_header_t));
        follow(stream, &header);
        return;
    }

    if (!session->watch.fired
        && ngx_mcp_since(session->reviewed) < REVIEW_PERIOD) {
        return;
    }

    session->watch.fired = 0;
    session->reviewed = ngx_current_msec;

    rc = ngx_mcp_cache_watch(ctx->up, &ctx->use.key, &header);
    session->cached = rc == NGX_MCP_CACHE_HIT;

    /* in a full zone, each record that is read drops another stream's */

    if (rc == NGX_MCP_CACHE_MISS) {
        if (session->missed && ngx_mcp_since(session->missed) < REVIEW_PERIOD) {
            return;
        }

        session->missed = ngx_current_msec;
    }

    if (session->cached) {
        follow(stream, &header);

    } else if (!ngx_mcp_store_down(ctx->up)) {
        q = ngx_mcp_ctx_query(ctx, on_load);
        session->pool =
            q ? ngx_create_pool(1024, ctx->r->connection->log) : NULL;

        if (session->pool) {
            q->pool = session->pool;
            ngx_mcp_store_load(q, 0);
        }
    }
}
