/*
 * A slow call gets its header early, as an event stream, and then heartbeats.
 * These filters follow the module's others. They take whatever response comes
 * later, the server's or the module's own, and send it as events.
 */

#include "proxy/private.h"

#define PING ": ping\n\n"
#define BEGIN "event: message\ndata: "
#define END "\n\n"
#define BOM "\xef\xbb\xbf"

#define ERROR_RESPONSE "{\"jsonrpc\":\"2.0\",\"id\":%V,\"error\":%V}"

#define text_of(literal) (&(ngx_str_t) ngx_string(literal))

typedef enum {
    SLOW_SILENT = 0, /* nothing has been sent */
    SLOW_OPEN,       /* the early header has, and no other has come */
    SLOW_JSON,       /* a message is to come */
    SLOW_MESSAGE,    /* its event has begun */
    SLOW_ERROR,      /* a body is collected, in case it holds an error */
    SLOW_EVENTS,     /* the response is an event stream itself */
    SLOW_OVER
} slow_e;

typedef struct ngx_mcp_slow_s {
    slow_e      state;    /* see above */
    ngx_event_t timer;    /* for the header, and then for each heartbeat */
    ngx_buf_t   ping;     /* the last of those */
    ngx_uint_t  status;   /* of the late response */
    ngx_str_t   error;    /* its body so far, in SLOW_ERROR */
    void      **contexts; /* that other filters made for the early header */
} ngx_mcp_slow_t;

static ngx_http_output_header_filter_pt next_header_filter;
static ngx_http_output_body_filter_pt   next_body_filter;

/* "b" may be NULL, for a new one. */
static ngx_int_t
send_text(ngx_http_request_t *r, ngx_buf_t *b, ngx_str_t *text, ngx_flag_t last)
{
    ngx_chain_t out = {b ? b : ngx_alloc_buf(r->pool), NULL};

    if (out.buf == NULL) {
        return NGX_ERROR;
    }

    *out.buf = (ngx_buf_t){.pos = text->data,
                           .last = text->data + text->len,
                           .memory = 1,
                           .flush = !last,
                           .last_buf = last != 0};

    return next_body_filter(r, &out);
}

/* A redirect clears them, and the filter that makes chunks would crash. */
static void
restore_contexts(ngx_http_request_t *r, ngx_mcp_slow_t *slow)
{
    ngx_uint_t i;

    for (i = 0; i < ngx_http_max_module; i++) {
        if (slow->contexts[i]) {
            r->ctx[i] = slow->contexts[i];
        }
    }
}

static ngx_flag_t
header_has(ngx_http_request_t *r, const char *name, const char *word)
{
    return ngx_mcp_header_mentions(ngx_mcp_request_header(r, name, NULL), word);
}

static ngx_flag_t
may_open(ngx_mcp_ctx_t *ctx)
{
    ngx_str_t           id;
    ngx_http_request_t *r = ctx->r;
    ngx_table_elt_t    *encoding =
        ngx_mcp_header_find(&r->headers_in.headers, "Accept-Encoding", NULL);

    if (r->header_sent || !header_has(r, "Accept", "text/event-stream")) {
        return 0;
    }

    /* a page of another origin may read only what has the server's CORS headers
     */

    if (header_has(r, "Sec-Fetch-Site", "-site")) {
        return 0;
    }

    if (ctx->state >= NGX_MCP_REQUEST_FORWARDED && encoding
        && !ngx_mcp_str_is(&encoding->value, "identity"))
    {
        return 0;
    }

    ngx_mcp_request_method(ctx, 1);

    return !ngx_mcp_str_is(&ctx->method, "server/discover")
           && ngx_mcp_rpc_id(ngx_mcp_request_body(ctx), &id) == NGX_OK;
}

/* The server's header may have come, and be waiting in r->headers_out. */
static ngx_int_t
send_header(ngx_mcp_ctx_t *ctx)
{
    ngx_int_t              rc = NGX_ERROR;
    ngx_http_request_t    *r = ctx->r;
    ngx_uint_t             err_status = r->err_status;
    ngx_http_headers_out_t waiting = r->headers_out;
    ngx_uint_t             i;
    void                 **contexts = ctx->slow->contexts;

    ngx_memcpy(contexts, r->ctx, ngx_http_max_module * sizeof(void *));

    r->err_status = 0;
    r->headers_out = (ngx_http_headers_out_t){.status = NGX_HTTP_OK,
                                              .content_length_n = -1,
                                              .last_modified_time = -1};
    ngx_mcp_response_unthrottle(r);

    if (ngx_list_init(&r->headers_out.headers, r->pool, 8,
                      sizeof(ngx_table_elt_t))
            == NGX_OK
        && ngx_list_init(&r->headers_out.trailers, r->pool, 1,
                         sizeof(ngx_table_elt_t))
               == NGX_OK
        && ngx_mcp_response_make_events(r, 1) == NGX_OK
        && ngx_mcp_request_uncompressed(r) == NGX_OK)
    {
        ngx_mcp_hide_id_variables(r, 1);
        rc = next_header_filter(r);
        ngx_mcp_hide_id_variables(r, 0);
    }

    for (i = 0; i < ngx_http_max_module; i++) {
        contexts[i] = contexts[i] == r->ctx[i] ? NULL : r->ctx[i];
    }

    r->headers_out = waiting;
    r->err_status = err_status;
    r->filter_need_in_memory = 1;

    /* or nginx would refuse the later one before it reached a filter */
    r->header_sent = 0;

    return rc == NGX_ERROR || rc > NGX_OK ? NGX_ERROR : NGX_OK;
}

static void
on_silence(ngx_event_t *ev)
{
    ngx_int_t           rc = NGX_OK;
    ngx_mcp_ctx_t      *ctx = ev->data;
    ngx_mcp_slow_t     *slow = ctx->slow;
    ngx_http_request_t *r = ctx->r;
    ngx_connection_t   *c = r->connection;

    ngx_http_set_log_request(c->log, r);

    if (slow->state == SLOW_SILENT) {
        slow->contexts =
            may_open(ctx)
                ? ngx_palloc(r->pool, ngx_http_max_module * sizeof(void *))
                : NULL;
        if (slow->contexts == NULL) {
            return;
        }

        ngx_mcp_debug(ctx, "is slow, and gets its header now");

        slow->state = SLOW_OPEN;
        ctx->early = 1;
        rc = send_header(ctx);

        /* without chunks, the response ends with its connection */
        if (!r->chunked) {
            ctx->response.keepalive = 0;
        }
    }

    ngx_add_timer(ev, ctx->conf->heartbeat);
    restore_contexts(r, slow);

    if (rc == NGX_OK) {
        rc = slow->ping.pos == slow->ping.last && !c->buffered
                 ? send_text(r, &slow->ping, text_of(PING), 0)
                 : next_body_filter(r, NULL);
    }

    if (rc != NGX_ERROR) {
        return;
    }

    c->error = 1;

    if (!ngx_mcp_upstream_over(r) && r->upstream->conf->ignore_client_abort) {
        ngx_mcp_debug(ctx, "has lost its client, and goes on");
        ngx_mcp_slow_stop(ctx);
        return;
    }

    ngx_mcp_terminate(r);
    ngx_http_run_posted_requests(c);
}

void
ngx_mcp_slow_watch(ngx_mcp_ctx_t *ctx)
{
    ngx_msec_int_t left =
        (ngx_msec_int_t) ctx->conf->heartbeat - ngx_mcp_since(ctx->began);

    if (ctx->slow == NULL) {
        ctx->slow = ngx_pcalloc(ctx->r->pool, sizeof(ngx_mcp_slow_t));
        if (ctx->slow == NULL) {
            return;
        }
    }

    ngx_mcp_event_init(&ctx->slow->timer, on_silence, ctx,
                       ctx->r->connection->log);
    ngx_mcp_set_timer(&ctx->slow->timer, ngx_max(left, 1));
}

void
ngx_mcp_slow_stop(ngx_mcp_ctx_t *ctx)
{
    if (ctx->slow) {
        ngx_mcp_event_cancel(&ctx->slow->timer);
    }
}

/* Also after a redirect, whose response must not begin anew. */
static ngx_mcp_ctx_t *
find_early(ngx_http_request_t *r)
{
    ngx_mcp_ctx_t *ctx = r == r->main ? ngx_mcp_ctx_find(r) : NULL;

    return ctx && ctx->early ? ctx : NULL;
}

static ngx_int_t
slow_header_filter(ngx_http_request_t *r)
{
    ngx_mcp_slow_t *slow;
    ngx_mcp_ctx_t  *ctx = find_early(r);
    ngx_table_elt_t type = {.value = r->headers_out.content_type};

    if (ctx == NULL) {
        return next_header_filter(r);
    }

    slow = ctx->slow;
    slow->status = r->headers_out.status;

    if (slow->state != SLOW_OPEN || slow->status < NGX_HTTP_OK) {
        return NGX_ERROR;
    }

    restore_contexts(r, slow);
    slow->state = SLOW_ERROR;

    if (slow->status == NGX_HTTP_OK && !ngx_mcp_response_is_compressed(r)) {
        if (ngx_mcp_header_mentions(&type, "text/event-stream")) {
            slow->state = SLOW_EVENTS;
            ngx_mcp_slow_stop(ctx);

        } else if (ngx_mcp_header_mentions(&type, "json")) {
            slow->state = SLOW_JSON;
        }
    }

    ngx_mcp_debug(ctx, "sends a late response of status %ui as events",
                  slow->status);

    /* for the log, which shows what the client got */
    r->headers_out.status = NGX_HTTP_OK;
    r->err_status = 0;
    r->header_sent = 1;

    return NGX_OK;
}

/* Outside its strings, JSON's line ends are only white space. */
static ngx_int_t
make_one_line(ngx_http_request_t *r, ngx_buf_t *b)
{
    u_char   *p;
    ngx_str_t text = {b->last - b->pos, b->pos};

    if (memchr(b->pos, LF, text.len) == NULL
        && memchr(b->pos, CR, text.len) == NULL)
    {
        return NGX_OK;
    }

    /* after a redirect, it may be text of the configuration */

    if (!b->temporary && r->internal
        && !(r->upstream && b->tag == r->upstream->output.tag))
    {
        if (ngx_mcp_str_copy(r->pool, &text, &text) != NGX_OK) {
            return NGX_ERROR;
        }

        b->start = b->pos = text.data;
        b->end = b->last = text.data + text.len;
    }

    for (p = b->pos; p < b->last; p++) {
        if (*p == LF || *p == CR) {
            *p = ' ';
        }
    }

    return NGX_OK;
}

static ngx_int_t
collect(ngx_mcp_ctx_t *ctx, ngx_buf_t *b)
{
    ngx_str_t *error = &ctx->slow->error;
    size_t     len = ngx_min((size_t) (b->last - b->pos),
                             NGX_MCP_MAX_ERROR_BODY - error->len);

    if (error->data == NULL) {
        error->data = ngx_pnalloc(ctx->r->pool, NGX_MCP_MAX_ERROR_BODY);
        if (error->data == NULL) {
            return NGX_ERROR;
        }
    }

    ngx_memcpy(error->data + error->len, b->pos, len);
    error->len += len;

    return NGX_OK;
}

/* A server that refuses a request unread cannot put its id into the error. */
static ngx_int_t
make_error(ngx_mcp_ctx_t *ctx, ngx_str_t *response)
{
    ngx_str_t       id, error, member;
    ngx_mcp_slow_t *slow = ctx->slow;

    if (!ngx_mcp_json_strict(&slow->error)
        || ngx_mcp_json_find(&slow->error, "error", &error) != NGX_OK
        || ngx_mcp_json_find(&error, "code", &member) != NGX_OK
        || ngx_mcp_json_find(&error, "message", &member) != NGX_OK)
    {
        ngx_mcp_log(NGX_LOG_ERR, ctx,
                    "mcp slow call got no JSON-RPC response from server "
                    "\"%V\", status: %ui",
                    &ctx->route.server, slow->status);
        ngx_mcp_set_outcome(ctx, NGX_MCP_SERVER_FAILED);

        return ngx_mcp_error_body(ctx, NGX_MCP_SERVER_FAILED, response);
    }

    (void) ngx_mcp_rpc_id(&ctx->body, &id);

    response->data =
        ngx_pnalloc(ctx->r->pool, sizeof(ERROR_RESPONSE) + id.len + error.len);
    if (response->data == NULL) {
        return NGX_ERROR;
    }

    response->len = ngx_sprintf(response->data, ERROR_RESPONSE, &id, &error)
                    - response->data;

    return make_one_line(ctx->r,
                         &(ngx_buf_t){.pos = response->data,
                                      .last = response->data + response->len,
                                      .temporary = 1});
}

static ngx_int_t
end_response(ngx_mcp_ctx_t *ctx, ngx_flag_t whole)
{
    ngx_str_t           error;
    ngx_http_request_t *r = ctx->r;
    ngx_flag_t          begun = ctx->slow->state == SLOW_MESSAGE;

    ctx->slow->state = SLOW_OVER;
    ngx_mcp_slow_stop(ctx);

    if (begun && whole) {
        return send_text(r, NULL, text_of(END), 1);
    }

    if (make_error(ctx, &error) != NGX_OK
        || send_text(r, NULL, begun ? text_of(END BEGIN) : text_of(BEGIN), 0)
               == NGX_ERROR
        || send_text(r, NULL, &error, 0) == NGX_ERROR)
    {
        return NGX_ERROR;
    }

    return send_text(r, NULL, text_of(END), 1);
}

static ngx_int_t
slow_body_filter(ngx_http_request_t *r, ngx_chain_t *in)
{
    ngx_int_t       rc = NGX_OK;
    ngx_buf_t      *b;
    ngx_flag_t      last = 0, broken = 0;
    ngx_chain_t    *cl, *message = NULL;
    ngx_mcp_ctx_t  *ctx = in ? find_early(r) : NULL;
    ngx_mcp_slow_t *slow = ctx ? ctx->slow : NULL;

    if (slow == NULL || slow->state == SLOW_EVENTS) {
        return next_body_filter(r, in);
    }

    for (cl = in; cl && rc != NGX_ERROR; cl = cl->next) {
        b = cl->buf;

        /* the upstream's last words are a last buffer or, on a failure, a flush
         */

        if (b->last_buf) {
            last = 1;
            b->last_buf = 0;
            b->flush = 1;

        } else if (b->flush && ngx_buf_special(b) && ngx_mcp_upstream_over(r)) {
            broken = 1;
        }

        if (slow->state == SLOW_JSON && b->last - b->pos > 3
            && ngx_memcmp(b->pos, BOM, 3) == 0)
        {
            b->pos += 3;
        }

        if (slow->state == SLOW_JSON && b->pos != b->last) {
            slow->state = SLOW_MESSAGE;
            ngx_mcp_slow_stop(ctx);
            rc = send_text(r, NULL, text_of(BEGIN), 0);
        }

        if (slow->state == SLOW_MESSAGE) {
            message = message ? message : cl;
            b->in_file = 0; /* or sendfile would send it as it was */

            if (b->pos != b->last && make_one_line(r, b) != NGX_OK) {
                rc = NGX_ERROR;
            }

        } else {
            if (slow->state == SLOW_ERROR && b->pos != b->last) {
                rc = collect(ctx, b);
            }

            b->pos = b->last;
            b->file_pos = b->file_last;
        }
    }

    if (rc != NGX_ERROR && message) {
        rc = next_body_filter(r, message);
    }

    return rc != NGX_ERROR && (last || broken) && slow->state != SLOW_OVER
               ? end_response(ctx, last)
               : rc;
}

void
ngx_mcp_slow_init(void)
{
    next_header_filter = ngx_http_top_header_filter;
    ngx_http_top_header_filter = slow_header_filter;

    next_body_filter = ngx_http_top_body_filter;
    ngx_http_top_body_filter = slow_body_filter;
}
