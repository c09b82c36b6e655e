/* The count of parked streams, and its limit. */

#include "stream/stream.h"

static const ngx_str_t parking = ngx_string(NGX_MCP_PARKING);

/* This worker's, of all upstreams. */
static ngx_uint_t parked_streams;

void
ngx_mcp_stream_set_parked(ngx_mcp_stream_t *stream, ngx_flag_t parked)
{
    if (parked != stream->parked) {
        ngx_mcp_debug(stream->ctx, "stream is parked: %i", parked);
    }

    parked_streams += parked - stream->parked;
    stream->parked = parked != 0;

    if (!parked) {
        ngx_mcp_slot_release(&stream->parked_slot);
        return;
    }

    stream->gap.open = 1;
    ngx_mcp_set_outcome(stream->ctx, NGX_MCP_STREAM_PARKED);

    if (stream->parked_slot.state != NGX_MCP_SLOT_HELD) {
        (void) ngx_mcp_slot_take(stream->ctx->up, &stream->parked_slot,
                                 &parking);
    }
}

ngx_int_t
ngx_mcp_stream_may_park(ngx_mcp_stream_t *stream)
{
    ngx_mcp_upstream_t *up = stream->ctx->up;

    if (up->conf->parked == NGX_MCP_UNLIMITED) {
        return stream->parked || parked_streams < ngx_cycle->connection_n / 2
                   ? NGX_OK
                   : NGX_DECLINED;
    }

    if (stream->parked_slot.state == NGX_MCP_SLOT_NONE
        && ngx_mcp_slot_ask(up, &stream->parked_slot, &parking, 0) != NGX_OK)
    {
        return NGX_DECLINED;
    }

    return stream->parked_slot.state == NGX_MCP_SLOT_HELD    ? NGX_OK
           : stream->parked_slot.state == NGX_MCP_SLOT_ASKED ? NGX_AGAIN
                                                             : NGX_DECLINED;
}
