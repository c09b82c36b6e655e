/* A response whose body is one message, and is read before it is sent. */

#include "proxy/private.h"

/* Of a larger result, this much shows whether it has a task or a state. */
#define HEAD_LEN 4096

size_t
ngx_mcp_body_limit(ngx_mcp_ctx_t *ctx)
{
    ngx_http_request_t *r = ctx->r;
    ngx_buf_t          *b = &r->upstream->buffer;
    ngx_str_t           body = {b->last - b->pos, b->pos};
    off_t               length = r->headers_out.content_length_n;
    ngx_uint_t          needs = ctx->response.needs;
    ngx_flag_t          success = ngx_mcp_is_success(r);
    ngx_flag_t pinning = needs & (NGX_MCP_NEED_HEAD | NGX_MCP_NEED_PINS);
    ngx_flag_t large = length > (off_t) NGX_MCP_MAX_BUFFERED;

    if ((needs & NGX_MCP_NEED_ALL) || ctx->response.creating
        || (success && (needs & NGX_MCP_NEED_WHOLE)))
    {
        return NGX_MCP_MAX_MESSAGE;
    }

    if (ngx_mcp_response_may_be_lost(ctx)) {
        return success ? NGX_MCP_MAX_BUFFERED : NGX_MCP_MAX_ERROR_BODY;
    }

    if (!success
        || (!pinning
            && (large || !ngx_mcp_is_watched(ctx) || r->method != NGX_HTTP_POST
                || r->headers_out.status != NGX_HTTP_OK)))
    {
        return 0;
    }

    /*
     * The usual body has come with its header, and is spared the copy.
     * FastCGI's records may cut a name in two.
     */

    if (!large && length >= 0 && length <= (off_t) body.len
        && (!pinning
            || (r->upstream->schema.data[0] != 'f'
                && !ngx_mcp_message_pins(&body))))
    {
        return 0;
    }

    /* compressed data cannot be read, and bears no buffering */

    if (ngx_mcp_response_is_compressed(r)) {
        return 0;
    }

    return large ? HEAD_LEN : NGX_MCP_MAX_BUFFERED;
}

void
ngx_mcp_body_examine(ngx_mcp_ctx_t *ctx, ngx_mcp_part_e part)
{
    ngx_int_t         rc;
    ngx_str_t         body = ngx_mcp_reader_rest(ctx->reader);
    ngx_mcp_buffer_t *taken = &ctx->reader->taken;
    ngx_mcp_message_t message = {.text = body, .part = part};

    ctx->response.examined = 1;

    if (ngx_mcp_response_may_be_lost(ctx) && ngx_mcp_response_lost(ctx, &body))
    {
        return;
    }

    if (body.len > NGX_MCP_MAX_MESSAGE) {
        message.part = NGX_MCP_PART_HEAD;
    }

    if (body.len == 0) {
        rc = NGX_OK;

    } else if ((ctx->response.needs & NGX_MCP_NEED_ALL)
               && ngx_mcp_is_success(ctx->r)
               && ngx_mcp_response_is_compressed(ctx->r))
    {
        ngx_mcp_debug(ctx, "cannot read a compressed response");
        rc = NGX_DONE;

    } else {
        rc = ngx_mcp_filters_run(ctx, &message);
    }

    if (rc == NGX_OK && ctx->response.creating) {
        ngx_mcp_response_create_session(ctx, part == NGX_MCP_PART_WHOLE ? &body
                                                                        : NULL);
    }

    if (rc == NGX_OK && message.edited) {
        taken->bytes.len = 0;
        rc = ngx_mcp_buffer_append(taken, message.text.data, message.text.len);
    }

    ngx_mcp_message_free(&message);

    if (rc == NGX_ABORT) {
        ngx_mcp_response_refuse(ctx, NGX_MCP_TOO_LARGE);

    } else if (rc == NGX_DONE) {
        ngx_mcp_response_refuse(ctx, NGX_MCP_SERVER_FAILED);

    } else if (rc != NGX_OK) {
        ngx_mcp_response_refuse(ctx, NGX_MCP_EDGE_FAILED);
    }
}

ngx_int_t
ngx_mcp_body_send(ngx_mcp_ctx_t *ctx, ngx_flag_t last)
{
    ngx_mcp_reader_t *reader = ctx->reader;

    ngx_mcp_set_state(ctx, NGX_MCP_REQUEST_PASSING);
    ctx->writer->filling = reader->taken;
    ngx_memzero(&reader->taken, sizeof(ngx_mcp_buffer_t));

    if (last && ctx->r->headers_out.status != NGX_HTTP_NO_CONTENT) {
        ngx_http_clear_content_length(ctx->r);
        ctx->r->headers_out.content_length_n =
            (off_t) ctx->writer->filling.bytes.len;
    }

    if (ngx_mcp_response_send_header(ctx, 1) != NGX_OK) {
        return NGX_ERROR;
    }

    return ctx->r->header_only ? NGX_OK
                               : ngx_mcp_writer_finish(ctx->writer, last);
}
