#include "http/internals.h"

/* Bytes of an event stream that are read ahead of the owner. */
#define READ_AHEAD ((size_t) 32 * 1024)

static ngx_int_t
set_headers(ngx_http_request_t *r, const ngx_mcp_snapshot_t *t,
            const ngx_mcp_detached_args_t *m)
{
    static const ngx_str_t host = ngx_string("Host"), none = ngx_string("");
    static const ngx_str_t json = ngx_string("application/json");
    static const ngx_str_t zero = ngx_string("0");
    static const ngx_str_t events = ngx_string("text/event-stream");
    static const ngx_str_t both =
        ngx_string("application/json, text/event-stream");

    /* each is added unless it is empty or the client gave it */
    const ngx_keyval_t own[] = {
        {ngx_string(NGX_MCP_SESSION_HEADER), m->backend_id},
        {ngx_string("MCP-Protocol-Version"), m->version},
        {ngx_string("Last-Event-ID"), m->last_event_id},
        {ngx_string("Accept"), m->method == NGX_HTTP_GET ? none : both},
        {ngx_string("Accept"), m->listens ? events : none},
        {ngx_string("Content-Type"), m->body.len ? json : none},
        {ngx_string("Content-Length"), m->body.len ? zero : none}};

    ngx_uint_t          i;
    ngx_list_t         *list = &r->headers_in.headers;
    const ngx_keyval_t *h;

    if (ngx_list_init(list, r->pool, t->headers.nelts + 7,
                      sizeof(ngx_table_elt_t))
            != NGX_OK
        || ngx_mcp_str_copy(r->pool, &r->headers_in.server, &t->name) != NGX_OK
        || (t->host.len && ngx_mcp_fake_header(r, &host, &t->host) != NGX_OK))
    {
        return NGX_ERROR;
    }

    ngx_mcp_each_in(h, &t->headers) {
        if (ngx_mcp_fake_header(r, &h->key, &h->value) != NGX_OK) {
            return NGX_ERROR;
        }
    }

    for (i = 0, h = own; i < sizeof(own) / sizeof(own[0]); i++, h++) {
        if (h->value.len
            && !ngx_mcp_header_find(list, (const char *) h->key.data, NULL)
            && ngx_mcp_fake_header(r, &h->key, &h->value) != NGX_OK)
        {
            return NGX_ERROR;
        }
    }

    return m->body.len ? ngx_mcp_request_set_body(r, &m->body, NULL, 0)
                       : NGX_OK;
}

static ngx_int_t
set_request_line(ngx_http_request_t *r, const ngx_mcp_snapshot_t *t,
                 ngx_uint_t method)
{
    static const ngx_str_t get = ngx_string("GET"), post = ngx_string("POST");
    static const ngx_str_t delete = ngx_string("DELETE");

    if (ngx_mcp_str_print(r->pool, &r->unparsed_uri,
                          t->args.len ? "%V?%V" : "%V", &t->path, &t->args)
            != NGX_OK
        || ngx_mcp_str_copy(r->pool, &r->uri, &t->uri) != NGX_OK
        || ngx_mcp_str_copy(r->pool, &r->args, &t->args) != NGX_OK)
    {
        return NGX_ERROR;
    }

    r->method = method;
    r->method_name = method == NGX_HTTP_GET    ? get
                     : method == NGX_HTTP_POST ? post
                                               : delete;

    r->http_version = NGX_HTTP_VERSION_11;
    ngx_str_set(&r->http_protocol, "HTTP/1.1");

    r->valid_unparsed_uri = t->raw != 0;
    r->quoted_uri = 1;

    ngx_http_set_exten(r);

    return ngx_mcp_str_print(r->pool, &r->request_line, "%V %V %V",
                             &r->method_name, &r->unparsed_uri,
                             &r->http_protocol);
}

static ngx_int_t
enter_location(ngx_http_request_t *r, const ngx_mcp_snapshot_t *t)
{
    ngx_str_t                 value;
    ngx_mcp_preset_t         *preset;
    ngx_http_core_loc_conf_t *clcf;

    clcf = ngx_http_get_module_loc_conf(r, ngx_http_core_module);

    /* proxy_pass cuts the location's length off the URI */
    r->valid_location = t->located && r->uri.len >= clcf->name.len;

#if (NGX_PCRE)
    if (clcf->regex
        && ngx_http_regex_exec(r, clcf->regex, &r->uri) == NGX_ERROR) {
        return NGX_ERROR;
    }
#endif

    ngx_mcp_each_in(preset, &t->presets) {
        if (ngx_mcp_str_copy(r->pool, &value, &preset->value) != NGX_OK) {
            return NGX_ERROR;
        }

        r->variables[preset->index] = (ngx_http_variable_value_t){
            .len = value.len, .valid = 1, .data = value.data};
    }

    return NGX_OK;
}

static void
on_end(void *data)
{
    ngx_mcp_detached_t *dr = data;

    dr->r = NULL;
    dr->reader.queue = NULL;

    ngx_post_event(dr->event, &ngx_posted_events);
}

static ngx_int_t
take_charge(ngx_mcp_detached_t *dr, ngx_http_request_t *r,
            const ngx_mcp_snapshot_t *t)
{
    ngx_mcp_ctx_t      *ctx = ngx_pcalloc(r->pool, sizeof(ngx_mcp_ctx_t));
    ngx_pool_cleanup_t *cln = ngx_pool_cleanup_add(r->pool, 0);

    if (ctx == NULL || cln == NULL) {
        return NGX_ERROR;
    }

    cln->handler = on_end;
    cln->data = dr;
    dr->r = r;

    ctx->r = r;
    ctx->pool = r->pool;
    ctx->up = dr->route->up;
    ctx->detached = dr;
    ctx->use.key = t->key;
    ctx->has_key = !ngx_mcp_hash_empty(&t->key);

    ngx_mcp_set_state(ctx, NGX_MCP_REQUEST_DETACHED);
    ngx_http_set_ctx(r, ctx, ngx_http_mcp_module);

    return NGX_OK;
}

void
ngx_mcp_detached_start(ngx_mcp_detached_t *dr, const ngx_mcp_snapshot_t *t,
                       const ngx_mcp_detached_args_t *message)
{
    ngx_connection_t   *c;
    ngx_http_request_t *r;

    ngx_mcp_detached_stop(dr);

    dr->reader.limit = NGX_MCP_MAX_MESSAGE;
    dr->deleting = message->method == NGX_HTTP_DELETE;
    dr->route->failure = NGX_MCP_EDGE_FAILED;

    ngx_post_event(dr->event, &ngx_posted_events);

    r = t ? ngx_mcp_fake_request(t, dr->route->up->log) : NULL;
    if (r == NULL) {
        return;
    }

    c = r->connection;

    if (take_charge(dr, r, t) == NGX_OK
        && set_request_line(r, t, message->method) == NGX_OK
        && set_headers(r, t, message) == NGX_OK
        && enter_location(r, t) == NGX_OK)
    {
        ngx_mcp_debug_key(c->log, &t->key, "detached request: %V",
                          &r->method_name);
        dr->route->failure = NGX_MCP_WRONG_UPSTREAM;
        ngx_http_finalize_request(r, t->location->handler(r));

    } else if (!c->destroyed) { /* as a header's handler may have done */
        ngx_http_finalize_request(r, NGX_ERROR);
    }

    ngx_http_run_posted_requests(c);
}

void
ngx_mcp_detached_stop(ngx_mcp_detached_t *dr)
{
    ngx_connection_t *c = dr->r ? dr->r->connection : NULL;

    if (c) {
        ngx_mcp_terminate(dr->r);
        ngx_http_run_posted_requests(c);
    }

    ngx_mcp_reader_free(&dr->reader);

    dr->status = 0;
    dr->issued.len = 0;
    dr->events = 0;
    dr->complete = 0;
}

ngx_int_t
ngx_mcp_detached_header(ngx_mcp_detached_t *dr)
{
    ngx_str_t           id;
    ngx_http_request_t *r = dr->r;

    if (ngx_mcp_upstream_over(r) || r->upstream->upgrade) {
        return NGX_ERROR;
    }

    ngx_mcp_response_unbuffer(r);

    id = ngx_mcp_response_take_id(r);
    ngx_http_clear_content_length(r);

    dr->headers = ngx_array_create(dr->pool, 4, sizeof(ngx_keyval_t));

    if (dr->headers == NULL
        || ngx_mcp_str_copy(dr->pool, &dr->issued, &id) != NGX_OK
        || ngx_mcp_str_copy(dr->pool, &dr->content_type,
                            &r->headers_out.content_type)
               != NGX_OK
        || ngx_mcp_headers_copy(dr->headers, &r->headers_out.headers, NULL)
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    ngx_mcp_debug_key(r->connection->log, &ngx_mcp_ctx_find(r)->use.key,
                      "detached request got %ui from \"%V\"",
                      r->headers_out.status, &dr->route->server);

    dr->status = r->headers_out.status;
    dr->one_get = ngx_mcp_server_takes_one_get(r) != 0;
    ngx_mcp_route_answered(dr->route);
    dr->events = dr->status == NGX_HTTP_OK && ngx_mcp_response_is_events(r);

    ngx_post_event(dr->event, &ngx_posted_events);

    return NGX_OK;
}

ngx_int_t
ngx_mcp_detached_body(ngx_mcp_detached_t *dr, ngx_chain_t *in)
{
    ngx_chain_t        *cl;
    ngx_http_request_t *r = dr->r;

    for (cl = in; cl; cl = cl->next) {
        dr->complete |= cl->buf->last_buf;
    }

    ngx_post_event(dr->event, &ngx_posted_events);

    if (in) {
        ngx_mcp_route_answered(dr->route);
    }

    if (ngx_mcp_reader_queue(&dr->reader, r->pool, in) != NGX_OK) {
        return NGX_ERROR;
    }

    if (dr->events && !ngx_mcp_upstream_over(r)
        && dr->reader.taken.bytes.len - dr->reader.scanned >= READ_AHEAD)
    {
        return NGX_AGAIN;
    }

    if (ngx_mcp_reader_take(&dr->reader, r->pool) != NGX_OK
        || (!dr->events && dr->reader.taken.bytes.len > NGX_MCP_MAX_MESSAGE))
    {
        return NGX_ERROR;
    }

    return NGX_OK;
}

ngx_int_t
ngx_mcp_detached_next(ngx_mcp_detached_t *dr, ngx_mcp_sse_event_t *event)
{
    ngx_int_t rc = ngx_mcp_reader_next(&dr->reader, event);

    if (rc == NGX_AGAIN && dr->complete && dr->reader.queue == NULL
        && ngx_mcp_reader_end(&dr->reader) == NGX_OK)
    {
        ngx_mcp_debug_log(dr->route->up->log, "ends the stream's last event");
        rc = ngx_mcp_reader_next(&dr->reader, event);
    }

    /* in the next turn of the event loop, so that a flood cannot hold it up */

    if (rc == NGX_AGAIN && dr->reader.queue) {
        ngx_post_event(dr->r->connection->write, &ngx_posted_next_events);
    }

    return rc;
}

ngx_int_t
ngx_mcp_detached_response(ngx_mcp_detached_t *dr, ngx_str_t *message)
{
    ngx_mcp_sse_event_t event;

    while (dr->events && ngx_mcp_detached_next(dr, &event) == NGX_OK) {
        *message = event.fields.data;

        if (message->len && ngx_mcp_rpc_kind(message) > NGX_MCP_RPC_METHOD) {
            return NGX_OK;
        }
    }

    if (!ngx_mcp_detached_over(dr)) {
        return NGX_AGAIN;
    }

    *message = ngx_mcp_reader_rest(&dr->reader);

    return dr->complete && !dr->events
                   && ngx_mcp_rpc_kind(message) > NGX_MCP_RPC_METHOD
               ? NGX_OK
               : NGX_DECLINED;
}

ngx_flag_t
ngx_mcp_detached_lost(ngx_mcp_detached_t *dr)
{
    ngx_str_t body = ngx_mcp_reader_rest(&dr->reader);

    return dr->complete
           && ngx_mcp_session_is_lost(dr->status, dr->deleting, &body,
                                      dr->route->up->conf->lost);
}

ngx_int_t
ngx_mcp_detached_relay_headers(ngx_mcp_detached_t *dr, ngx_http_request_t *r)
{
    ngx_keyval_t *h, copy;

    ngx_mcp_each_in(h, dr->headers) {
        if (ngx_mcp_str_copy(r->pool, &copy.key, &h->key) != NGX_OK
            || ngx_mcp_str_copy(r->pool, &copy.value, &h->value) != NGX_OK
            || !ngx_mcp_header_add(&r->headers_out.headers, &copy.key,
                                   &copy.value))
        {
            return NGX_ERROR;
        }
    }

    r->headers_out.content_type_len = dr->content_type.len;

    return ngx_mcp_str_copy(r->pool, &r->headers_out.content_type,
                            &dr->content_type);
}
