#include "http/health.h"

#include "http/detached.h"
#include "shm/worker.h"

/* The interval for an unhealthy server, while requests wait for one. */
#define EAGER_INTERVAL 200

typedef struct {
    ngx_pool_t         *pool;     /* holds this */
    ngx_mcp_backend_t  *backend;  /* the server */
    ngx_mcp_route_t     route;    /* to it */
    ngx_mcp_snapshot_t *snapshot; /* its location and URI */
    ngx_mcp_detached_t  detached; /* the request */
    ngx_event_t         event;    /* its progress, or its deadline */
    ngx_msec_t          started;  /* when it was sent */
    ngx_flag_t          learned;  /* its path is one that a client chose */
    ngx_flag_t          judged;   /* only a DELETE is left */
} probe_t;

/*
 * Servers open a session for a request that has none, but not for this one.
 * Some parse a session's id as a UUID, or a message's as a number.
 */
static const ngx_mcp_detached_args_t ping = {
    .method = NGX_HTTP_POST,
    .backend_id = ngx_string("00000000-0000-4000-8000-000000000000"),
    .body = ngx_string("{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"ping\"}")};

static void
count(probe_t *probe, ngx_flag_t passed)
{
    ngx_mcp_upstream_t *up = probe->route.up;
    ngx_mcp_health_t   *health = probe->backend->health;
    ngx_uint_t          status = probe->detached.status;

    if (passed != health->unhealthy) {
        health->streak = 0;
        return;
    }

    if (++health->streak < (passed ? up->health->passes : up->health->fails)) {
        return;
    }

    health->streak = 0;
    health->unhealthy = !passed;

    if (passed) {
        ngx_log_error(NGX_LOG_WARN, up->log, 0,
                      "mcp server \"%V\" is healthy again",
                      &probe->backend->name);
    } else if (status) {
        ngx_log_error(
            NGX_LOG_ERR, up->log, 0,
            "mcp server \"%V\" is unhealthy: it answers probes with %ui",
            &probe->backend->name, status);
    } else {
        ngx_log_error(
            NGX_LOG_ERR, up->log, 0,
            "mcp server \"%V\" is unhealthy: it does not answer probes",
            &probe->backend->name);
    }

    ngx_mcp_worker_wake(up);
}

/* Whether it has come while this probe waited. */
static ngx_flag_t
is_recent(probe_t *probe, ngx_msec_t time)
{
    return time && (ngx_msec_int_t) (time - probe->started) > 0;
}

/*
 * A path that fails everywhere may be one tenant's, or a hostile client's. It
 * must not shut all clients out, so the probes return to the location's own.
 */
static ngx_flag_t
blames_path(probe_t *probe)
{
    ngx_queue_t        *q;
    ngx_mcp_backend_t  *other;
    ngx_mcp_upstream_t *up = probe->route.up;

    ngx_mcp_each(q, &up->worker->backends) {
        other = ngx_mcp_backend_of(q);

        if (other != probe->backend && other->listed
            && !other->health->unhealthy && other->health->streak == 0
            && !other->health->failed)
        {
            return 0;
        }
    }

    ngx_mcp_debug_log(up->log, "no server passes at the clients' endpoint");

    ngx_mcp_zone_lock(up->zone);
    up->zone->probed.len = 0;
    ngx_mcp_zone_unlock(up->zone);

    return 1;
}

static void
judge(probe_t *probe, ngx_flag_t timedout)
{
    ngx_mcp_upstream_t *up = probe->route.up;
    ngx_mcp_health_t   *health = probe->backend->health;
    ngx_uint_t          status = probe->detached.status;
    ngx_mcp_outcome_e   failure =
        timedout ? NGX_MCP_SERVER_TIMEOUT : probe->route.failure;
    ngx_flag_t busy =
        failure == NGX_MCP_SERVER_TIMEOUT || failure == NGX_MCP_SERVER_BUSY;

    ngx_mcp_debug_log(up->log, "probe of \"%V\" got %ui, or else: %V",
                      &probe->backend->name, status,
                      &ngx_mcp_outcomes[failure].name);

    if (status >= NGX_HTTP_INTERNAL_SERVER_ERROR && probe->learned
        && blames_path(probe) && health->streak + 1 >= up->health->fails)
    {
        /* it may count, but it does not decide */

    } else if (status) {
        count(probe,
              up->health->uri.len
                  ? status >= NGX_HTTP_OK && status < NGX_HTTP_BAD_REQUEST
                  : status < NGX_HTTP_INTERNAL_SERVER_ERROR);

    } else if (busy && !health->unhealthy
               && (is_recent(probe, health->heard)
                   || is_recent(probe, health->heard_elsewhere)))
    {
        /* it has queued behind calls that are being answered */
        count(probe, 1);

    } else if (busy || failure == NGX_MCP_SERVER_UNREACHABLE
               || failure == NGX_MCP_SERVER_FAILED)
    {
        ngx_mcp_backend_failed(probe->backend,
                               failure == NGX_MCP_SERVER_UNREACHABLE);
        count(probe, 0);

    } else if (failure != NGX_MCP_SERVER_GONE) {
        ngx_log_error(NGX_LOG_ERR, up->log, 0,
                      "mcp cannot probe server \"%V\": %V",
                      &probe->backend->name, &ngx_mcp_outcomes[failure].name);
    }

    health->probed = ngx_current_msec | 1;
    health->probing = 0;
}

static void
on_event(ngx_event_t *ev)
{
    probe_t            *probe = ev->data;
    ngx_mcp_detached_t *detached = &probe->detached;
    ngx_mcp_detached_args_t delete = {.method = NGX_HTTP_DELETE,
                                      .backend_id = detached->issued};

    if (!probe->judged
        && (detached->status || ngx_mcp_detached_over(detached)
            || ev->timedout))
    {
        probe->judged = 1;
        judge(probe, ev->timedout);

        if (!ev->timedout && detached->issued.len
            && probe->route.up->mode != NGX_MCP_MODE_SHARED
            && !ngx_mcp_str_equal(&detached->issued, &ping.backend_id))
        {
            ngx_mcp_detached_start(detached, probe->snapshot, &delete);
        }
    }

    /* the rest is read, so that the connection can be kept */
    if (ngx_mcp_detached_over(detached) || ev->timedout) {
        ngx_mcp_detached_stop(detached);
        ngx_mcp_event_cancel(ev);
        probe->backend->refs--;
        ngx_destroy_pool(probe->pool);
    }
}

static ngx_mcp_snapshot_t *
describe(ngx_pool_t *pool, ngx_mcp_health_conf_t *conf,
         ngx_mcp_backend_t *backend)
{
    static const ngx_str_t name = ngx_string("User-Agent"),
                           root = ngx_string("/");
    static const ngx_str_t agent = ngx_string("nginx mcp_health_check");
    static const ngx_str_t local = ngx_string("localhost");

    u_char             *query;
    ngx_mcp_snapshot_t *t = ngx_mcp_snapshot_create(pool);

    if (t == NULL || ngx_mcp_snapshot_header(t, &name, &agent) != NGX_OK) {
        return NULL;
    }

    t->location = conf->location;
    t->name = conf->host.len ? conf->host : local;
    t->host = t->name;

    if (conf->host.len == 0 && ngx_strncmp(backend->name.data, "unix:", 5) != 0)
    {
        t->host = backend->name;
    }

    /* a location that a regular expression finds has no path of its own */
    t->located = conf->uri.len == 0 && conf->location->has_path;
    t->path = conf->uri.len ? conf->uri
              : t->located  ? conf->location->name
                            : root;
    t->raw = conf->uri.len != 0;

    query = ngx_strlchr(t->path.data, t->path.data + t->path.len, '?');
    if (query) {
        t->args.data = query + 1;
        t->args.len = t->path.data + t->path.len - t->args.data;
        t->path.len = query - t->path.data;
    }

    t->uri = t->path;

    return t;
}

void
ngx_mcp_health_note_endpoint(ngx_mcp_ctx_t *ctx)
{
    size_t              i;
    ngx_http_request_t *r = ctx->r;
    ngx_mcp_zone_t     *zone = ctx->up->zone;

    if (zone->probed.fresh || ctx->conf->location != ctx->up->health->location
        || r->method != NGX_HTTP_POST || !ngx_mcp_is_watched(ctx) || ctx->legacy
        || r->headers_out.status != NGX_HTTP_OK
        || r->uri.len > sizeof(zone->probed.uri))
    {
        return;
    }

    /* a pass with variables would put it into the request line as it is */
    for (i = 0; i < r->uri.len; i++) {
        if (r->uri.data[i] <= ' ' || r->uri.data[i] == 0x7f) {
            return;
        }
    }

    ngx_mcp_debug(ctx, "notes its endpoint for the probes");

    ngx_mcp_zone_lock(zone);

    zone->probed.fresh = 1;
    zone->probed.location = ctx->conf->location->id;
    zone->probed.located = r->valid_location;
    zone->probed.len = r->uri.len;
    ngx_memcpy(zone->probed.uri, r->uri.data, r->uri.len);

    ngx_mcp_zone_unlock(zone);
}

/* A location such as "/tools/" does not say where its servers answer. */
static void
follow_clients(probe_t *probe)
{
    ngx_str_t           uri;
    ngx_mcp_probed_t    probed;
    ngx_mcp_snapshot_t *t = probe->snapshot;
    ngx_mcp_upstream_t *up = probe->route.up;

    ngx_mcp_zone_lock(up->zone);
    probed = up->zone->probed;
    up->zone->probed.fresh = 0;
    ngx_mcp_zone_unlock(up->zone);

    uri.data = probed.uri;
    uri.len = probed.len;

    if (uri.len == 0 || probed.location != t->location->id
        || ngx_mcp_str_equal(&uri, &t->uri)
        || ngx_mcp_str_copy(probe->pool, &t->uri, &uri) != NGX_OK)
    {
        t->uri = t->path;
        return;
    }

    t->path = t->uri;
    t->located = probed.located;
    probe->learned = 1;
}

static void
start(ngx_mcp_upstream_t *up, ngx_mcp_backend_t *backend)
{
    static const ngx_mcp_detached_args_t get = {.method = NGX_HTTP_GET};

    ngx_pool_t *pool = ngx_create_pool(4096, up->log);
    probe_t    *probe = pool ? ngx_pcalloc(pool, sizeof(probe_t)) : NULL;

    if (probe == NULL) {
        if (pool) {
            ngx_destroy_pool(pool);
        }

        return;
    }

    backend->refs++;

    probe->pool = pool;
    probe->backend = backend;
    probe->started = ngx_current_msec;
    probe->snapshot = describe(pool, up->health, backend);
    probe->route = (ngx_mcp_route_t){.up = up,
                                     .pool = pool,
                                     .server = backend->name,
                                     .purpose = NGX_MCP_PURPOSE_PROBE,
                                     .pinned = 1};
    probe->detached = (ngx_mcp_detached_t){
        .route = &probe->route, .pool = pool, .event = &probe->event};

    if (probe->snapshot && up->health->uri.len == 0) {
        follow_clients(probe);
    }

    ngx_mcp_event_init(&probe->event, on_event, probe, up->log);
    ngx_add_timer(&probe->event, up->health->timeout);
    ngx_mcp_detached_start(&probe->detached, probe->snapshot,
                           up->health->uri.len ? &get : &ping);
}

static ngx_flag_t
is_due(ngx_mcp_upstream_t *up, ngx_mcp_health_t *health)
{
    ngx_msec_t interval = up->health->interval;

    /* one that refuses is dialed instead, which leaves no line in the log */
    if (health->unhealthy && !health->refusing && up->zone->waiting) {
        interval = ngx_min(interval, EAGER_INTERVAL);
    }

    return (health->probing == 0 || ngx_mcp_since(health->probing) > 0)
           && (health->probed == 0
               || ngx_mcp_since(health->probed) >= (ngx_msec_int_t) interval);
}

static ngx_flag_t
take_turn(ngx_mcp_upstream_t *up, ngx_mcp_health_t *health)
{
    ngx_flag_t due;

    ngx_mcp_zone_lock(up->zone);

    due = is_due(up, health);
    if (due) {
        health->probing = (ngx_current_msec + up->health->timeout + 1000) | 1;
    }

    ngx_mcp_zone_unlock(up->zone);

    return due;
}

void
ngx_mcp_health_tick(ngx_mcp_upstream_t *up)
{
    ngx_queue_t       *q;
    ngx_mcp_backend_t *backend;

    ngx_mcp_each(q, &up->worker->backends) {
        backend = ngx_mcp_backend_of(q);

        if (ngx_exiting || !backend->listed) {
            continue;
        }

        if (up->health == NULL) {
            backend->health->unhealthy = 0; /* a reload has turned it off */

        } else if (is_due(up, backend->health)
                   && take_turn(up, backend->health)) {
            start(up, backend);
        }
    }
}
