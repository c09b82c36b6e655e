#include "http/internals.h"

#define FASTCGI_FLAGS_AT 10

/*
 * Whether nginx has stub_status is not part of a module's signature, so the
 * nginx that loads the module may differ in this from the one it was built for.
 */
#pragma weak ngx_stat_active
#pragma weak ngx_stat_reading
#pragma weak ngx_stat_requests

#if !(NGX_STAT_STUB)
extern ngx_atomic_t *ngx_stat_active, *ngx_stat_reading, *ngx_stat_requests;
#endif

/* Every such connection claims this descriptor; nothing is ever sent on it. */
static ngx_fd_t nowhere = NGX_INVALID_FILE;

ngx_int_t
ngx_mcp_fake_init_worker(ngx_cycle_t *cycle)
{
    if (nowhere == NGX_INVALID_FILE) {
        nowhere = ngx_open_file("/dev/null", NGX_FILE_RDWR, NGX_FILE_OPEN, 0);
    }

    if (nowhere == NGX_INVALID_FILE) {
        ngx_log_error(NGX_LOG_EMERG, cycle->log, ngx_errno,
                      "cannot open \"/dev/null\"");
        return NGX_ERROR;
    }

    return NGX_OK;
}

static void
on_connection_event(ngx_event_t *ev)
{
    ngx_connection_t   *c = ev->data;
    ngx_http_request_t *r = c->data;

    /* worker_shutdown_timeout has run out */

    if (c->close) {
        ngx_mcp_terminate(r);

    } else if (ev->write) {
        r->write_event_handler(r);
    }

    ngx_http_run_posted_requests(c);
}

static ngx_chain_t *
send_nothing(ngx_connection_t *c, ngx_chain_t *in, off_t limit)
{
    return NGX_CHAIN_ERROR;
}

static u_char *
log_context(ngx_log_t *log, u_char *buf, size_t len)
{
    u_char             *last = buf + len;
    ngx_http_request_t *r = ((ngx_http_log_ctx_t *) log->data)->request;
    ngx_mcp_ctx_t      *ctx;

    if (log->action) {
        buf = ngx_slprintf(buf, last, " while %s", log->action);
    }

    ctx = r ? ngx_http_get_module_ctx(r, ngx_http_mcp_module) : NULL;

    if (ctx == NULL) {
        return buf;
    }

    return ngx_slprintf(
        buf, last, ", mcp request: \"%V\", session: %*xs, upstream: \"%V\"",
        &r->method_name, ctx->has_key ? NGX_MCP_LABEL_LEN : 0,
        ctx->use.key.bytes, &ctx->detached->route->server);
}

/* What a connection points to, in one allocation. */
typedef struct {
    ngx_log_t             log;     /* c->log */
    ngx_http_log_ctx_t    log_ctx; /* its data */
    ngx_http_connection_t http;    /* gives the request its configuration */
    ngx_buf_t             buffer;  /* an empty r->header_in */
    ngx_sockaddr_t        client;  /* c->sockaddr */
    ngx_sockaddr_t        local;   /* c->local_sockaddr */
    u_char                text[NGX_SOCKADDR_STRLEN]; /* c->addr_text */
} parts_t;

static void
assemble(ngx_connection_t *c, parts_t *parts, const ngx_mcp_snapshot_t *t)
{
    c->number = ngx_atomic_fetch_add(ngx_connection_counter, 1);
    c->start_time = ngx_current_msec;

    parts->log = *c->log;
    parts->log.connection = c->number;
    parts->log.handler = log_context;
    parts->log.data = &parts->log_ctx;
    parts->log_ctx.connection = c;
    parts->http.conf_ctx = &t->location->conf;
    parts->client = t->client;
    parts->local = t->local;

    c->log = c->read->log = c->write->log = c->pool->log = &parts->log;
    c->data = &parts->http;
    c->buffer = &parts->buffer;
    c->sockaddr = &parts->client.sockaddr;
    c->socklen = t->client_len;
    c->local_sockaddr = &parts->local.sockaddr;
    c->local_socklen = t->local_len;
    c->addr_text.data = parts->text;
    c->addr_text.len = ngx_sock_ntop(c->sockaddr, c->socklen, parts->text,
                                     sizeof(parts->text), 0);

    c->send_chain = send_nothing;
    c->tcp_nodelay = NGX_TCP_NODELAY_DISABLED;
    c->tcp_nopush = NGX_TCP_NOPUSH_DISABLED;

    /* in these states nginx neither polls the descriptor nor lingers on it */

    c->read->ready = 1;
    c->read->eof = 1;
    c->write->ready = 1;
    c->write->active = (ngx_event_flags & NGX_USE_CLEAR_EVENT) != 0;

    c->read->handler = on_connection_event;
    c->write->handler = on_connection_event;
}

/* nginx counts the connection out as it closes it, and never counted it in. */
static void
correct_active(void *data)
{
    if (&ngx_stat_active) {
        ngx_atomic_fetch_add(ngx_stat_active, 1);
    }
}

ngx_http_request_t *
ngx_mcp_fake_request(const ngx_mcp_snapshot_t *t, ngx_log_t *log)
{
    parts_t            *parts;
    ngx_pool_cleanup_t *cln;
    ngx_http_request_t *r;
    ngx_connection_t   *c = ngx_get_connection(nowhere, log);

    if (c == NULL) {
        return NULL;
    }

    c->shared = 1;
    c->log = c->read->log = c->write->log = log;
    c->pool = ngx_create_pool(1024, log);

    cln = c->pool ? ngx_pool_cleanup_add(c->pool, sizeof(parts_t)) : NULL;

    if (cln == NULL) {
        if (c->pool) {
            ngx_destroy_pool(c->pool);
        }

        ngx_close_connection(c);
        return NULL;
    }

    cln->handler = correct_active;
    parts = cln->data;

    ngx_memzero(parts, sizeof(parts_t));
    assemble(c, parts, t);

    r = ngx_http_create_request(c);

    if (r == NULL) {
        ngx_http_close_connection(c);
        return NULL;
    }

    /* stub_status is about clients */
    if (r->stat_reading) {
        r->stat_reading = 0;
        ngx_atomic_fetch_add(ngx_stat_reading, -1);
        ngx_atomic_fetch_add(ngx_stat_requests, -1);
    }

    c->data = r;

    r->logged = 1;
    r->uri_changes = 1; /* a redirect would lose the module's context */
    r->write_event_handler = ngx_http_request_empty_handler;

    return r;
}

/* nginx's own handlers fill in r->headers_in, which differs by version. */
ngx_int_t
ngx_mcp_fake_header(ngx_http_request_t *r, const ngx_str_t *name,
                    const ngx_str_t *value)
{
    ngx_keyval_t               copy;
    ngx_table_elt_t           *h;
    ngx_http_header_t         *known;
    ngx_http_core_main_conf_t *cmcf;

    if (ngx_mcp_str_copy(r->pool, &copy.key, name) != NGX_OK
        || ngx_mcp_str_copy(r->pool, &copy.value, value) != NGX_OK)
    {
        return NGX_ERROR;
    }

    h = ngx_mcp_header_add(&r->headers_in.headers, &copy.key, &copy.value);
    if (h == NULL) {
        return NGX_ERROR;
    }

    cmcf = ngx_http_get_module_main_conf(r, ngx_http_core_module);
    known = ngx_hash_find(&cmcf->headers_in_hash, h->hash, h->lowcase_key,
                          h->key.len);

    if (known == NULL) {
        return NGX_OK;
    }

    /* the handler of Host would choose a virtual server anew */

    if (known->offset == offsetof(ngx_http_headers_in_t, host)) {
        r->headers_in.host = h;
        return NGX_OK;
    }

    return known->handler(r, h, known->offset);
}

void
ngx_mcp_upstream_drop(ngx_http_request_t *r)
{
    /* a live upstream gives up its reference, and the caller takes its place */
    if (!ngx_mcp_upstream_over(r)) {
        r->main->count++;
        (*r->upstream->cleanup)(r);
    }
}

void
ngx_mcp_terminate(ngx_http_request_t *r)
{
    ngx_mcp_upstream_drop(r);
    ngx_http_finalize_request(r, NGX_ERROR);
}

void
ngx_mcp_response_unthrottle(ngx_http_request_t *r)
{
    r->limit_rate = 0;
    r->limit_rate_set = 1;

#if (NGX_HTTP_GZIP)
    /* a compressor would take 256 KiB for each idle stream */
    r->gzip_tested = 1;
    r->gzip_ok = 0;
#endif
}

void
ngx_mcp_clear_read_timeout(ngx_http_request_t *r)
{
    ngx_http_upstream_t *u = r ? r->upstream : NULL;

    if (u && u->request_sent && u->peer.connection
        && u->peer.connection->read->timer_set)
    {
        ngx_del_timer(u->peer.connection->read);
    }
}

/* Takes the place of FastCGI's finalize_request, which does nothing. */
static void
drop_connection(ngx_http_request_t *r, ngx_int_t rc)
{
    r->upstream->keepalive = 0;
}

/*
 * Unbuffered, nginx keeps a FastCGI connection even where it has told the
 * server, in the flags of its first record, to close it.
 */
void
ngx_mcp_response_unbuffer(ngx_http_request_t *r)
{
    ngx_http_upstream_t *u = r->upstream;

    if (ngx_mcp_str_is(&u->schema, "fastcgi://")
        && u->request_bufs->buf->start[FASTCGI_FLAGS_AT] == 0)
    {
        u->finalize_request = drop_connection;
    }

    u->buffering = 0;
}

void **
ngx_mcp_copy_loc_conf(ngx_conf_t *cf, void **loc_conf,
                      ngx_http_core_loc_conf_t **core)
{
    void **confs = ngx_palloc(cf->pool, sizeof(void *) * ngx_http_max_module);

    *core = ngx_palloc(cf->pool, sizeof(ngx_http_core_loc_conf_t));

    if (confs == NULL || *core == NULL) {
        return NULL;
    }

    **core =
        *(ngx_http_core_loc_conf_t *) loc_conf[ngx_http_core_module.ctx_index];
    ngx_memcpy(confs, loc_conf, sizeof(void *) * ngx_http_max_module);
    confs[ngx_http_core_module.ctx_index] = *core;

    return confs;
}

ngx_int_t
ngx_mcp_read_body_in_phase(ngx_http_request_t             *r,
                           ngx_http_client_body_handler_pt handler)
{
    ngx_int_t rc;

    r->write_event_handler = ngx_http_request_empty_handler;

    rc = ngx_http_read_client_request_body(r, handler);
    if (rc >= NGX_HTTP_SPECIAL_RESPONSE) {
        return rc;
    }

    ngx_http_finalize_request(r, NGX_DONE);

    return NGX_DONE;
}

/* A phase runs its handlers backwards. */
void
ngx_mcp_run_last(ngx_conf_t *cf, ngx_http_phases phase)
{
    ngx_uint_t                 n;
    ngx_http_handler_pt       *handlers, ours;
    ngx_http_core_main_conf_t *cmcf;

    cmcf = ngx_http_conf_get_module_main_conf(cf, ngx_http_core_module);
    handlers = cmcf->phases[phase].handlers.elts;
    n = cmcf->phases[phase].handlers.nelts - 1;

    ours = handlers[n];
    ngx_memmove(handlers + 1, handlers, n * sizeof(ngx_http_handler_pt));
    handlers[0] = ours;
}

/*
 * nginx does not export these functions, and a pass with variables leaves no
 * other public trace. So the directive is run on a block that is thrown away,
 * to see which one it installs.
 */
ngx_mcp_installed_t
ngx_mcp_try_directive(ngx_conf_t *cf, ngx_module_t *module,
                      const ngx_str_t *words, ngx_uint_t count)
{
    ngx_conf_t               scratch = *cf;
    ngx_array_t              args = {.elts = (void *) words, .nelts = count};
    ngx_command_t           *cmd = module ? module->commands : NULL;
    ngx_http_module_t       *http;
    ngx_http_conf_ctx_t      ctx = *(ngx_http_conf_ctx_t *) cf->ctx;
    ngx_http_core_loc_conf_t clcf = {.name = ngx_string("/")};
    ngx_http_upstream_srv_conf_t uscf = {0};
    ngx_mcp_installed_t          none = {0};
    void                        *conf,
        **confs = ngx_pcalloc(cf->pool, ngx_http_max_module * sizeof(void *));

    while (cmd && cmd->name.len && !ngx_mcp_str_equal(&cmd->name, &words[0])) {
        cmd++;
    }

    if (cmd == NULL || cmd->name.len == 0 || confs == NULL) {
        return none;
    }

    http = module->ctx;

    if (cmd->type & NGX_HTTP_LOC_CONF) {
        conf = http->create_loc_conf(cf);
        confs[ngx_http_core_module.ctx_index] = &clcf;
        ctx.loc_conf = confs;

    } else {
        conf = http->create_srv_conf ? http->create_srv_conf(cf) : &uscf;
        confs[ngx_http_upstream_module.ctx_index] = &uscf;
        ctx.srv_conf = uscf.srv_conf = confs;
    }

    confs[module->ctx_index] = conf;
    scratch.ctx = &ctx;
    scratch.args = &args;

    if (conf == NULL || cmd->set(&scratch, cmd, conf) != NGX_CONF_OK) {
        return none;
    }

    return (ngx_mcp_installed_t){clcf.handler, uscf.peer.init_upstream};
}

ngx_http_upstream_init_pt
ngx_mcp_last_balancer(ngx_conf_t *cf, ngx_http_upstream_srv_conf_t *uscf,
                      ngx_module_t *keepalive)
{
    static const ngx_str_t words[] = {ngx_string("keepalive"), ngx_string("1")};

    /* its settings before 1.29.7, since when it leaves init_upstream alone */
    struct {
        ngx_uint_t                max_cached, requests;
        ngx_msec_t                time, timeout;
        ngx_queue_t               cache, free;
        ngx_http_upstream_init_pt original_init_upstream;
    } * kcf;

    if (keepalive == NULL
        || uscf->peer.init_upstream
               != ngx_mcp_try_directive(cf, keepalive, words, 2).init_upstream)
    {
        return uscf->peer.init_upstream;
    }

    kcf = uscf->srv_conf[keepalive->ctx_index];

    return kcf->original_init_upstream;
}

void
ngx_mcp_log_access(ngx_mcp_ctx_t *ctx, ngx_msec_t duration)
{
    off_t                      sent = ctx->r->connection->sent;
    size_t                     modules, values;
    uint64_t                   began;
    ngx_http_request_t         r = *ctx->r;
    ngx_http_handler_pt       *handlers;
    ngx_http_core_main_conf_t *cmcf;

    cmcf = ngx_http_get_module_main_conf(ctx->r, ngx_http_core_module);
    modules = ngx_http_max_module * sizeof(void *);
    values = cmcf->variables.nelts * sizeof(ngx_http_variable_value_t);

    /* variables keep what they find in the request, so they get a copy of it */

    r.ctx = ngx_palloc(ctx->pool, modules);
    r.variables = ngx_palloc(ctx->pool, values);

    if (r.ctx == NULL || r.variables == NULL) {
        return;
    }

    ngx_memcpy(r.ctx, ctx->r->ctx, modules);
    ngx_memcpy(r.variables, ctx->r->variables, values);

    r.ctx[ngx_http_mcp_module.ctx_index] = ctx;
    r.main = &r;
    r.pool = ctx->pool;
#if (NGX_PCRE)
    r.captures = NULL;
    r.ncaptures = 0;
#endif

    began = (uint64_t) ngx_time() * 1000 + (ngx_timeofday())->msec - duration;
    r.start_sec = (time_t) (began / 1000);
    r.start_msec = began % 1000;

    /* the bytes are those of the request's own line */
    r.request_length = 0;
    r.header_size = 0;
    r.connection->sent = 0;

    /* the first is nginx's own; the others may take the request for ended */

    handlers = cmcf->phases[NGX_HTTP_LOG_PHASE].handlers.elts;
    ctx->r = &r;
    (void) handlers[0](&r);
    ctx->r = NULL;

    r.connection->sent = sent;
}
