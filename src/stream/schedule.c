/*
 * When a stream takes its next step. One that only an event can advance rests:
 * its slot, its session's notices and its client wake it.
 */

#include "stream/stream.h"

#define TICK NGX_MCP_STREAM_TICK

/* Ticks fall on multiples of this, so that one wake-up serves many streams. */
#define TICK_GRID 50

/* A stream that rests still needs a timer, or its worker could exit under it.
 */
#define LONGEST_REST 60000

#define on_grid(delay)                                                         \
    ((ngx_msec_t) (delay) - (ngx_current_msec + (delay)) % TICK_GRID)

static ngx_flag_t
has_deadline(ngx_mcp_stream_t *stream)
{
    ngx_mcp_slot_t *slot = &stream->slot;

    if (ngx_exiting || stream->gap.owes_resources
        || (stream->expires
            && stream->expires <= ngx_time() + LONGEST_REST / 1000 + 1))
    {
        return 1;
    }

    /* a full zone has left it uncounted */

    if (stream->parked_slot.state != NGX_MCP_SLOT_HELD
        || (stream->lease == NULL
            && stream->ctx->up->conf->streams_per_client != NGX_MCP_UNLIMITED))
    {
        return 1;
    }

    if (stream->state == NGX_MCP_STREAM_IS_IDLE) {
        return stream->resumes;
    }

    return stream->state != NGX_MCP_STREAM_IS_QUEUED
           || slot->state != NGX_MCP_SLOT_WAITING || slot->urgent
           || (slot->movable && ngx_mcp_slot_first_movable(slot));
}

/* What an event has begun may take another step, so a tick must come first. */
static ngx_flag_t
may_rest(ngx_mcp_stream_t *stream)
{
    ngx_mcp_session_watch_t *session = &stream->session;

    if (!stream->parked || !stream->event.timedout
        || ngx_mcp_since(stream->since) < 2 * TICK || has_deadline(stream))
    {
        return 0;
    }

    return !session->known
           || (session->cached && session->reviewed == ngx_current_msec
               && session->update == NULL);
}

void
ngx_mcp_stream_unschedule(ngx_mcp_stream_t *stream)
{
    if (stream->rest.next) {
        ngx_queue_remove(&stream->rest);
        stream->rest.next = NULL;
    }

    if (stream->event.timer_set) {
        ngx_del_timer(&stream->event);
    }
}

void
ngx_mcp_stream_schedule(ngx_mcp_stream_t *stream)
{
    ngx_msec_t delay = on_grid(TICK);

    ngx_mcp_stream_unschedule(stream);

    /* in any state: parked means a 200 for the client, and no upstream */

    if (stream->opened || stream->upstream) {
        ngx_mcp_stream_set_parked(stream, stream->upstream == NULL);
    }

    if (stream->state == NGX_MCP_STREAM_IS_BACKING_OFF && stream->opened) {
        delay = ngx_max(ngx_min(-ngx_mcp_since(stream->until), TICK), 1);

    } else if (!stream->opened || stream->catch_up
               || (stream->session.idle_since && stream->upstream))
    {
        delay = TICK / 4;

    } else if (may_rest(stream)) {
        ngx_mcp_debug(stream->ctx, "stream rests");
        ngx_queue_insert_tail(&stream->ctx->up->worker->resting, &stream->rest);
        delay = on_grid(LONGEST_REST);
    }

    stream->event.timedout = 0;
    ngx_add_timer(&stream->event, delay);
}

void
ngx_mcp_stream_tick(ngx_mcp_upstream_t *up)
{
    ngx_msec_t        delay;
    ngx_mcp_stream_t *stream;
    ngx_mcp_worker_t *worker = up->worker;

    if (!ngx_exiting) {
        worker->served = ngx_current_msec;
    }

    if (!ngx_exiting && !worker->missed
        && worker->losses == ngx_mcp_store_losses(up))
    {
        return;
    }

    worker->missed = 0;
    worker->losses = ngx_mcp_store_losses(up);

    /* not all at once, as each may have Redis asked, or its client come back */

    ngx_mcp_each_of(stream, &worker->resting, rest) {
        ngx_mcp_debug(stream->ctx, "stream ends its rest");
        delay = TICK_GRID + ngx_random() % (TICK - 3 * TICK_GRID);

        ngx_mcp_stream_unschedule(stream);
        ngx_add_timer(&stream->event, on_grid(delay));
    }
}
