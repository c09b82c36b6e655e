/* Where the module meets nginx: its hooks, its phase handler and its timer. */

#include "conf/directives.h"
#include "http/internals.h"
#include "proxy/tools.h"
#include "stream/stream.h"

/* A worker looks at each upstream at least once in this many ticks. */
#define MOST_TURNS 10

static void
route_request(ngx_mcp_ctx_t *ctx)
{
    if (ngx_mcp_in_session(ctx)) {
        ctx->has_key = 1;
        ngx_mcp_set_outcome(ctx, NGX_MCP_ROUTED);
    }

    if (ngx_mcp_listens(ctx)) {
        ngx_mcp_stream_start(ctx);

    } else {
        ngx_mcp_call_start(ctx);
    }
}

static void
on_body(ngx_http_request_t *r)
{
    static const ngx_str_t none = ngx_null_string;

    ngx_mcp_outcome_e refusal;
    ngx_mcp_ctx_t    *ctx = ngx_http_get_module_ctx(r, ngx_http_mcp_module);

    r->preserve_body = 1;
    r->read_event_handler = ngx_http_test_reading;

    ctx->read = 1;

    ngx_mcp_set_state(ctx, NGX_MCP_REQUEST_ROUTING);
    refusal = ngx_mcp_classify(ctx);

    if (ctx->up->calls) {
        ngx_mcp_meter_start(ctx);
    }

    if (!refusal
        && ((ctx->conf->owner
             && ngx_http_complex_value(r, ctx->conf->owner, &ctx->owner)
                    != NGX_OK)
            || ((ctx->id.len == 0 || ctx->legacy)
                && ngx_mcp_request_set_id(ctx, &none) != NGX_OK)))
    {
        refusal = NGX_MCP_EDGE_FAILED;
    }

    if (ctx->owner.len) {
        ngx_mcp_hash(&ctx->owner_hash, NGX_MCP_HASH_OWNER, &ctx->owner, NULL);

    } else {
        ngx_str_set(&ctx->owner, "");
    }

    if (!refusal && ctx->conf->tools) {
        refusal = ngx_mcp_tools_check(ctx);
    }

    if (!refusal && (ctx->conf->key || !ngx_mcp_in_session(ctx))) {
        refusal = ngx_mcp_sessionless_read(ctx);
    }

    /* a bad id must cost no Redis command */

    if (!refusal && ctx->tasks && ngx_mcp_in_session(ctx)) {
        refusal = ngx_mcp_verify(ctx);
    }

    if (refusal) {
        ngx_mcp_fail(ctx, refusal);

    } else if (ctx->tasks) {
        ctx->tasks->done = route_request;
        ngx_mcp_task_look_up(ctx);

    } else {
        route_request(ctx);
    }
}

static ngx_int_t
content_handler(ngx_http_request_t *r)
{
    ngx_int_t      rc;
    ngx_mcp_ctx_t *ctx = ngx_http_get_module_ctx(r, ngx_http_mcp_module);

    ngx_mcp_set_state(ctx, NGX_MCP_REQUEST_READING);

    rc = ngx_http_read_client_request_body(r, on_body);

    return rc >= NGX_HTTP_SPECIAL_RESPONSE ? rc : NGX_DONE;
}

static ngx_int_t
precontent_handler(ngx_http_request_t *r)
{
    ngx_uint_t          count;
    ngx_mcp_ctx_t      *ctx;
    ngx_mcp_loc_conf_t *conf;

    conf = ngx_http_get_module_loc_conf(r, ngx_http_mcp_module);

    if (conf->upstream == NULL || r != r->main || r->content_handler == NULL
        || r->content_handler == content_handler)
    {
        return NGX_DECLINED;
    }

    ctx = ngx_mcp_ctx_get(r);
    if (ctx == NULL) {
        return NGX_HTTP_INTERNAL_SERVER_ERROR;
    }

    /* after X-Accel-Redirect, its session is in use and its route is spent */

    if (ctx->kind != NGX_MCP_KIND_PLAIN) {
        ngx_log_error(NGX_LOG_ERR, r->connection->log, 0,
                      "mcp request was redirected by its backend to another "
                      "\"mcp\" location, where it cannot be pinned");
        return NGX_HTTP_BAD_GATEWAY;
    }

    if (ctx->ops) {
        /* having no session, it has been redirected here from another "mcp" */
        ngx_mcp_set_outcome(ctx, NGX_MCP_PASSED);

        ctx->loc_conf = NULL;
        ctx->meter = NULL;
        ngx_memzero(&ctx->response, sizeof(ngx_mcp_response_t));
        ngx_mcp_attempt_reset(ctx);

        if (ctx->affinity) {
            ngx_memzero(ctx->affinity, sizeof(ngx_mcp_affinity_t));
        }
    }

    ngx_http_set_ctx(r, ctx, ngx_http_mcp_module);

    ctx->conf = conf;
    ctx->up = conf->upstream;
    ctx->ops = &ngx_mcp_call_ops;
    ctx->handler = r->content_handler;
    ctx->route.up = ctx->up;
    ctx->route.pool = r->pool;

    ctx->id_header = ngx_mcp_request_id_header(r, &count);
    ctx->two_ids = count > 1;

    if (ctx->id_header) {
        ctx->id = ctx->id_header->value;
        ngx_mcp_session_key(&ctx->use.key, &ctx->id);
    }

    r->content_handler = content_handler;

    return NGX_DECLINED;
}

/* It runs again once mcp_inspect has read the body. */
static ngx_int_t
rewrite_handler(ngx_http_request_t *r)
{
    ngx_int_t rc = ngx_mcp_too_large_handler(r);

    if (rc == NGX_DECLINED) {
        rc = ngx_mcp_redirect_handler(r);
    }

    if (rc == NGX_DECLINED && r->internal) {
        rc = ngx_mcp_tools_redirect_handler(r);
    }

    return rc == NGX_DECLINED ? ngx_mcp_inspect_handler(r) : rc;
}

static ngx_int_t
postconfigure(ngx_conf_t *cf)
{
    static const struct {
        ngx_http_phases     phase;
        ngx_http_handler_pt handler;
    } hooks[] = {{NGX_HTTP_POST_READ_PHASE, ngx_mcp_legacy_mask_handler},
                 {NGX_HTTP_POST_READ_PHASE, ngx_mcp_invalid_headers_handler},
                 {NGX_HTTP_REWRITE_PHASE, rewrite_handler},
                 {NGX_HTTP_SERVER_REWRITE_PHASE, ngx_mcp_redirect_handler},
                 {NGX_HTTP_PRECONTENT_PHASE, precontent_handler}};

    ngx_uint_t                 i;
    ngx_mcp_main_conf_t       *mcf;
    ngx_http_core_main_conf_t *cmcf;

    mcf = ngx_http_conf_get_module_main_conf(cf, ngx_http_mcp_module);
    cmcf = ngx_http_conf_get_module_main_conf(cf, ngx_http_core_module);

    for (i = 0; i < sizeof(hooks) / sizeof(hooks[0]); i++) {
        if (ngx_mcp_array_add(&cmcf->phases[hooks[i].phase].handlers,
                              &hooks[i].handler)
            != NGX_OK)
        {
            return NGX_ERROR;
        }
    }

    /* after try_files */
    ngx_mcp_run_last(cf, NGX_HTTP_PRECONTENT_PHASE);
    ngx_mcp_filter_init(ngx_mcp_stream_start);
    ngx_mcp_warn_of_unused(cf, mcf);

    if (ngx_mcp_finish_state_path(cf, &mcf->state_path) != NGX_OK
        || ngx_mcp_too_large_init(cf) != NGX_OK)
    {
        return NGX_ERROR;
    }

    return ngx_mcp_find_copies(cf, mcf);
}

/* NULL after the last, and in a process that serves no requests. */
static ngx_mcp_upstream_t *
served_upstream(ngx_cycle_t *cycle, ngx_uint_t i)
{
    ngx_mcp_main_conf_t *mcf;

    mcf = ngx_http_cycle_get_module_main_conf(cycle, ngx_http_mcp_module);

    if (mcf == NULL || i >= mcf->upstreams.nelts
        || (ngx_process != NGX_PROCESS_WORKER
            && ngx_process != NGX_PROCESS_SINGLE))
    {
        return NULL;
    }

    return ((ngx_mcp_upstream_t **) mcf->upstreams.elts)[i];
}

static void
on_tick(ngx_event_t *ev)
{
    ngx_mcp_upstream_t *up = ev->data;
    ngx_flag_t          more = ngx_mcp_store_tick(up);

    if (ngx_mcp_state_tick(up)) {
        more = 1;
    }

    ngx_mcp_servers_tick(up, ngx_mcp_store_undrain);
    ngx_mcp_health_tick(up);

    /* a server's return may end a wait in the queue, or that for a replay */

    if (ngx_mcp_waiting_any(up) || !ngx_queue_empty(&up->worker->replays)) {
        ngx_mcp_dial(up);
    }

    ngx_mcp_slots_tick(up);
    ngx_mcp_reaper_tick(up);
    ngx_mcp_replay_tick(up);

    if (more) {
        ngx_mcp_set_timer(ev, 1);
    }
}

/*
 * What is only the zone's work, the workers take in turns. A turn whose tick
 * was skipped, as under timer_resolution, is taken at the next.
 */
static ngx_flag_t
take_turn(void)
{
    static ngx_msec_t round;

    ngx_msec_t last = round;
    ngx_uint_t turns =
        ngx_min(ngx_mcp_core_conf()->worker_processes, MOST_TURNS);

    round = (ngx_current_msec / NGX_MCP_TICK + ngx_worker) / turns;

    return ngx_exiting || ngx_process == NGX_PROCESS_SINGLE || round != last;
}

static void
on_timer(ngx_event_t *ev)
{
    ngx_uint_t          i;
    ngx_flag_t          turn = take_turn();
    ngx_mcp_upstream_t *up;

    ev->cancelable = 1;

    for (i = 0; (up = served_upstream(ev->data, i)); i++) {
        if (turn || ngx_mcp_worker_is_busy(up) || ngx_mcp_store_is_busy(up)) {
            on_tick(&up->worker->tick);

        } else {
            ngx_mcp_worker_deliver(up);
        }

        ngx_mcp_call_tick(up);
        ngx_mcp_stream_tick(up);

        if (up->worker->lingers) {
            ev->cancelable = 0;
        }
    }

    ngx_add_timer(ev, NGX_MCP_TICK - ngx_current_msec % NGX_MCP_TICK);
}

static void
on_woken(ngx_event_t *ev)
{
    ngx_uint_t          i;
    ngx_mcp_upstream_t *up;

    for (i = 0; (up = served_upstream((ngx_cycle_t *) ngx_cycle, i)); i++) {
        if (up->worker->holder->woken) {
            ngx_post_event(&up->worker->on_room, &ngx_posted_events);
        }
    }
}

static ngx_int_t
init_module(ngx_cycle_t *cycle)
{
    return ngx_mcp_state_init(cycle) == NGX_OK ? ngx_mcp_wake_init(cycle)
                                               : NGX_ERROR;
}

static ngx_int_t
init_worker(ngx_cycle_t *cycle)
{
    static ngx_event_t timer;

    ngx_uint_t          i;
    ngx_mcp_upstream_t *up;

    for (i = 0; (up = served_upstream(cycle, i)) != NULL; i++) {
        if (ngx_mcp_worker_start(cycle, up, on_tick, ngx_mcp_queue_serve)
                != NGX_OK
            || ngx_mcp_reaper_start(cycle, up) != NGX_OK)
        {
            return NGX_ERROR;
        }

        ngx_mcp_state_start(up);
    }

    if (i == 0) {
        return NGX_OK;
    }

    ngx_mcp_event_init(&timer, on_timer, cycle, cycle->log);
    timer.cancelable = 1;
    ngx_add_timer(&timer, 1);

    return ngx_mcp_wake_start(cycle, on_woken) == NGX_OK
               ? ngx_mcp_fake_init_worker(cycle)
               : NGX_ERROR;
}

static void
exit_worker(ngx_cycle_t *cycle)
{
    ngx_uint_t          i;
    ngx_mcp_upstream_t *up;

    for (i = 0; (up = served_upstream(cycle, i)) != NULL; i++) {
        if (up->worker) {
            ngx_mcp_store_close(up);
            ngx_mcp_backend_close(up);
            ngx_mcp_state_stop(up);
            ngx_mcp_worker_stop(up);
        }
    }
}

static ngx_http_module_t module_ctx = {
    ngx_mcp_add_variables,    /* preconfiguration */
    postconfigure,            /* postconfiguration */
    ngx_mcp_create_main_conf, /* create main configuration */
    ngx_mcp_init_main_conf,   /* init main configuration */
    ngx_mcp_create_srv_conf,  /* create server configuration */
    NULL,                     /* merge server configuration */
    ngx_mcp_create_loc_conf,  /* create location configuration */
    ngx_mcp_merge_loc_conf    /* merge location configuration */
};

ngx_module_t ngx_http_mcp_module = {NGX_MODULE_V1,
                                    &module_ctx,        /* module context */
                                    ngx_mcp_commands,   /* module directives */
                                    NGX_HTTP_MODULE,    /* module type */
                                    NULL,               /* init master */
                                    init_module,        /* init module */
                                    init_worker,        /* init process */
                                    NULL,               /* init thread */
                                    NULL,               /* exit thread */
                                    exit_worker,        /* exit process */
                                    ngx_mcp_state_exit, /* exit master */
                                    NGX_MODULE_V1_PADDING};
