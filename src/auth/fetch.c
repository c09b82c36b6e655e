/*
 * mcp_auth_key_request. One worker at a time fetches the keys for all. The
 * request has no client, so that none can shape it or break it off.
 */

#include "auth/private.h"

#define TICK 500

/* From the start of one fetch to that of the next. */
#define SHORTEST_PAUSE 2000
#define FAILURE_PAUSE 10000
#define USUAL_PAUSE 300000

#define FETCH_TIME 10000

/* After this, the worker that was fetching has died. */
#define ABANDONED (FETCH_TIME + 4 * TICK)

#define since(time) ((ngx_msec_int_t) (ngx_current_msec - (time)))

static void
publish(ngx_mcp_source_t *source, const ngx_str_t *text, ngx_uint_t count,
        ngx_log_t *log)
{
    ngx_flag_t              changed;
    ngx_mcp_source_state_t *state = source->state;

    ngx_shmtx_lock(&source->slab->mutex);

    changed =
        state->begun == source->number
        && !ngx_mcp_str_equal(text, &(ngx_str_t){state->len, state->text});

    if (changed) {
        ngx_memcpy(state->text, text->data, text->len);
        state->len = text->len;
        state->version++;
    }

    ngx_shmtx_unlock(&source->slab->mutex);

    if (changed) {
        ngx_log_error((count ? NGX_LOG_NOTICE : NGX_LOG_ERR), log, 0,
                      "mcp auth has %ui usable keys of \"%V\"", count,
                      &source->issuer);
    }
}

static ngx_int_t
on_response(ngx_http_request_t *sr, void *data, ngx_int_t rc)
{
    ngx_mcp_source_t *source = data;
    ngx_mcp_jwks_t    set = {.count = 0};
    ngx_buf_t        *b = sr->out->buf;
    ngx_str_t         text = {b->last - b->pos, b->pos};

    source->status = rc >= NGX_HTTP_SPECIAL_RESPONSE ? (ngx_uint_t) rc
                                                     : sr->headers_out.status;

    if (!source->good && source->status == NGX_HTTP_OK
        && ngx_mcp_jwks_read(&set, &text) == NGX_OK)
    {
        source->good = 1;
        publish(source, &text, set.count, source->timer.log);
        ngx_mcp_jwks_free(&set);
    }

    return rc;
}

static void
on_end(void *data)
{
    ngx_mcp_source_t       *source = data;
    ngx_mcp_source_state_t *state = source->state;

    source->request = NULL;
    ngx_mcp_source_update(source, source->timer.log);

    ngx_shmtx_lock(&source->slab->mutex);

    state->fetches[!source->good]++;

    if (state->begun == source->number) {
        state->ended = source->number;

        if (!source->good || source->set.count == 0) {
            state->pause = ngx_min(state->pause, FAILURE_PAUSE);
        }
    }

    ngx_shmtx_unlock(&source->slab->mutex);

    if (!source->good && !ngx_exiting) {
        ngx_log_error(NGX_LOG_ERR, source->timer.log, 0,
                      "mcp auth got no JWKS of \"%V\" from \"%V\", and keeps "
                      "%ui keys, status: %ui",
                      &source->issuer, &source->name, source->set.count,
                      source->status);
    }
}

static void
on_subrequest_done(ngx_http_request_t *r)
{
    ngx_http_finalize_request(r, NGX_DONE);
}

/* It starts in the location, so that the server's own rewrites do not apply. */
static ngx_int_t
send_request(ngx_mcp_source_t *source, ngx_http_request_t *r)
{
    ngx_chain_t                *out = ngx_pcalloc(r->pool, sizeof(ngx_chain_t));
    ngx_http_request_t         *sr;
    ngx_http_core_main_conf_t  *cmcf;
    ngx_http_post_subrequest_t *done = ngx_palloc(r->pool, sizeof(*done));

    if (out == NULL || done == NULL
        || ngx_list_init(&r->headers_in.headers, r->pool, 1,
                         sizeof(ngx_table_elt_t))
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    cmcf = ngx_http_get_module_main_conf(r, ngx_http_core_module);
    *done = (ngx_http_post_subrequest_t){on_response, source};
    out->buf = ngx_create_temp_buf(r->pool, NGX_MCP_MAX_JWKS);

    r->method = NGX_HTTP_GET;
    ngx_str_set(&r->method_name, "GET");
    r->http_version = NGX_HTTP_VERSION_11;
    ngx_str_set(&r->http_protocol, "HTTP/1.1");
    r->uri = r->unparsed_uri = source->name;
    r->loc_conf = source->location->loc_conf;
    r->valid_location = 1;
    r->phase_handler = (ngx_int_t) cmcf->phase_engine.location_rewrite_index;
    r->write_event_handler = on_subrequest_done;

    if (out->buf == NULL
        || ngx_http_subrequest(r, &source->name, NULL, &sr, done,
                               NGX_HTTP_SUBREQUEST_CLONE
                                   | NGX_HTTP_SUBREQUEST_IN_MEMORY)
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    /* nginx's own buffer would be of subrequest_output_buffer_size, or 4k */
    sr->out = out;
    sr->error_page = 1;

    return NGX_OK;
}

static void
fetch_if_due(ngx_mcp_source_t *source)
{
    ngx_flag_t              due;
    ngx_connection_t       *c;
    ngx_pool_cleanup_t     *cln;
    ngx_http_request_t     *r;
    ngx_mcp_source_state_t *state = source->state;

    ngx_shmtx_lock(&source->slab->mutex);

    due = state->begun == 0
          || since(state->began) >= (state->begun == state->ended
                                         ? (ngx_msec_int_t) state->pause
                                         : ABANDONED);
    if (due) {
        source->number = ++state->begun;
        state->began = source->began = ngx_current_msec;
        state->pause = USUAL_PAUSE;
    }

    ngx_shmtx_unlock(&source->slab->mutex);

    if (!due) {
        return;
    }

    ngx_mcp_debug_log(source->timer.log, "auth fetches \"%V\"", &source->name);

    source->good = 0;
    source->status = 0;

    r = ngx_http_mcp_module_request(source->server, source->timer.log);

    if (r == NULL) {
        on_end(source);
        return;
    }

    c = r->connection;
    cln = ngx_pool_cleanup_add(r->pool, 0);

    if (cln) {
        cln->handler = on_end;
        cln->data = source;
        source->request = r;

    } else {
        on_end(source);
    }

    if (cln == NULL || send_request(source, r) != NGX_OK) {
        ngx_http_finalize_request(r, NGX_ERROR);
    }

    ngx_http_run_posted_requests(c);
}

static void
on_fetch_timer(ngx_event_t *ev)
{
    ngx_connection_t *c;
    ngx_mcp_source_t *source = ev->data;

    if (source->request == NULL) {
        if (!ngx_exiting) {
            fetch_if_due(source);
        }

    } else if (since(source->began) >= FETCH_TIME || ngx_exiting) {
        ngx_mcp_debug_log(ev->log, "auth gives up \"%V\"", &source->name);

        /* as worker_shutdown_timeout does */
        c = source->request->connection;
        c->close = 1;
        c->error = 1;
        c->read->handler(c->read);
    }

    ngx_mcp_set_timer(ev, TICK);
}

ngx_uint_t
ngx_mcp_fetch_ask(ngx_mcp_source_t *source)
{
    ngx_uint_t number;

    ngx_shmtx_lock(&source->slab->mutex);

    number = source->state->begun + 1;
    source->state->pause = SHORTEST_PAUSE;

    ngx_shmtx_unlock(&source->slab->mutex);

    ngx_post_event(&source->timer, &ngx_posted_events);

    return number;
}

/* A reload may have changed the location, so a new worker asks at once. */
void
ngx_mcp_fetch_start(ngx_mcp_source_t *source, ngx_log_t *log)
{
    ngx_mcp_event_init(&source->timer, on_fetch_timer, source, log);
    source->timer.cancelable = 1;

    if (source->state->ended) {
        (void) ngx_mcp_fetch_ask(source);
    }

    ngx_add_timer(&source->timer, 1);
}
