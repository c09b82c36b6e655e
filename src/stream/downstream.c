/* What the client of a listening stream gets. */

#include "stream/stream.h"

#include "proxy/tools.h"

void
ngx_mcp_stream_finalize(ngx_mcp_stream_t *stream, ngx_int_t rc)
{
    ngx_mcp_stream_stop(stream->ctx);

    stream->verdict = rc;
    stream->ctx->r->write_event_handler = ngx_http_request_empty_handler;
}

void
ngx_mcp_stream_open(ngx_mcp_stream_t *stream)
{
    ngx_int_t           rc;
    ngx_http_request_t *r = stream->ctx->r;
    ngx_flag_t          relayed = stream->upstream && stream->upstream->events;

    if (stream->opened || stream->state == NGX_MCP_STREAM_IS_CLOSED) {
        return;
    }

    stream->opened = 1;

    if ((relayed
         && ngx_mcp_detached_relay_headers(stream->upstream, r) != NGX_OK)
        || ngx_mcp_response_make_events(r, !relayed) != NGX_OK)
    {
        ngx_mcp_stream_finalize(stream, NGX_ERROR);
        return;
    }

    r->headers_out.status = NGX_HTTP_OK;
    r->disable_not_modified = 1;

    ngx_mcp_writer_stream(stream->ctx->writer, stream->ctx->conf->heartbeat);
    rc = ngx_http_send_header(r);

    if (rc == NGX_ERROR || rc > NGX_OK) {
        ngx_mcp_stream_finalize(stream, NGX_ERROR);
    }
}

void
ngx_mcp_stream_close(ngx_mcp_stream_t *stream, ngx_mcp_outcome_e outcome,
                     ngx_msec_t retry)
{
    ngx_mcp_ctx_t *ctx = stream->ctx;

    ngx_mcp_stream_open(stream);

    if (stream->state == NGX_MCP_STREAM_IS_CLOSED) {
        return;
    }

    if (ngx_mcp_stream_is_get(stream) && retry && !ctx->writer->mid_event) {
        ngx_mcp_stream_write_id(stream);
    }

    if (stream->resumes && !stream->answered && retry > NGX_MCP_RETRY_CALL) {
        retry = NGX_MCP_RETRY_CALL;
    }

    if (retry) {
        ngx_mcp_writer_retry(
            ctx->writer,
            retry + (retry == NGX_MCP_RETRY_SOON ? ngx_random() % retry : 0));
    }

    ngx_mcp_set_outcome(ctx, outcome);

    ngx_mcp_stream_finalize(stream, ngx_mcp_writer_finish(ctx->writer, 1));
}

void
ngx_mcp_stream_send_error(ngx_mcp_stream_t *stream, ngx_mcp_outcome_e outcome)
{
    ngx_str_t      error;
    ngx_mcp_ctx_t *ctx = stream->ctx;

    /* no client fails a call because of the status of its GET */

    if (ngx_mcp_stream_has_call(stream)) {
        ngx_mcp_stream_open(stream);

        if (stream->state != NGX_MCP_STREAM_IS_CLOSED
            && ngx_mcp_resume_error(ctx, outcome, &error) != NGX_ERROR)
        {
            ngx_mcp_stream_write_last_id(stream);
            ngx_mcp_writer_message(ctx->writer, &error);
        }

    } else if (!stream->opened) {
        ngx_mcp_stream_finalize(stream, ngx_mcp_send_error(ctx, outcome));
        return;

    } else if (ngx_mcp_error_body(ctx, outcome, &error) == NGX_OK) {
        ngx_mcp_writer_message(ctx->writer, &error);
    }

    ngx_mcp_stream_close(stream, outcome, 0);
}

void
ngx_mcp_stream_send_response(ngx_mcp_stream_t *stream)
{
    ngx_int_t           rc = NGX_ERROR;
    ngx_mcp_detached_t *upstream = stream->upstream;
    ngx_http_request_t *r = stream->ctx->r;
    ngx_str_t           body = ngx_mcp_reader_rest(&upstream->reader);

    if (stream->ctx->policy
        && !ngx_mcp_tools_may_pass(stream->ctx, upstream->status, &body))
    {
        ngx_mcp_stream_send_error(stream, NGX_MCP_SERVER_FAILED);
        return;
    }

    if (ngx_mcp_str_copy(r->pool, &body, &body) == NGX_OK
        && ngx_mcp_detached_relay_headers(upstream, r) == NGX_OK)
    {
        rc = ngx_mcp_send_response(r, upstream->status, &body);
    }

    ngx_mcp_stream_finalize(stream, rc);
}
