#include "http/detached.h"

#define DIAL_PERIOD 150
#define DIAL_TIME 1000

/* A worker begins one dial in this many milliseconds, and several at a time. */
#define DIAL_GAP 3
#define LEAST_DIALS 8

/* Probes, and likewise dials, in flight: one for this many connections. */
#define CONNECTIONS_EACH 16
#define LEAST_IN_FLIGHT 4

typedef struct {
    ngx_mcp_oneshot_t   shot;     /* the request */
    ngx_mcp_snapshot_t *snapshot; /* its location and URI */
    ngx_mcp_probe_t     facts;    /* what it is judged by */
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
on_probed(ngx_mcp_oneshot_t *shot)
{
    probe_t            *probe = (probe_t *) shot;
    ngx_mcp_upstream_t *up = shot->route.up;
    ngx_str_t          *issued = &shot->detached.issued;
    ngx_mcp_detached_args_t delete = {.method = NGX_HTTP_DELETE,
                                      .backend_id = *issued};

    probe->facts.started = shot->sent;
    probe->facts.crowded = shot->route.crowded;
    probe->facts.status = shot->detached.status;
    probe->facts.failure = shot->route.failure;
    ngx_mcp_health_judge(up, shot->backend, &probe->facts);

    if (!shot->event.timedout && issued->len && up->mode != NGX_MCP_MODE_SHARED
        && !ngx_mcp_str_equal(issued, &ping.backend_id))
    {
        ngx_mcp_detached_start(&shot->detached, probe->snapshot, &delete);
    }
}

static ngx_mcp_snapshot_t *
describe(probe_t *probe)
{
    static const ngx_str_t name = ngx_string("User-Agent"),
                           root = ngx_string("/");
    static const ngx_str_t agent = ngx_string("nginx mcp_health_check");
    static const ngx_str_t local = ngx_string("localhost");

    u_char                *query;
    ngx_str_t              uri;
    ngx_mcp_probed_t       probed;
    ngx_pool_t            *pool = probe->shot.route.pool;
    ngx_mcp_backend_t     *backend = probe->shot.backend;
    ngx_mcp_health_conf_t *conf = probe->shot.route.up->health;
    ngx_mcp_snapshot_t    *t = ngx_mcp_snapshot_create(pool);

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

    /* a location such as "/tools/" does not say where its servers answer */
    if (conf->uri.len == 0) {
        probed = ngx_mcp_health_endpoint(probe->shot.route.up);
        uri = (ngx_str_t){probed.len, probed.uri};

        if (uri.len && probed.location == t->location->id
            && !ngx_mcp_str_equal(&uri, &t->path)
            && ngx_mcp_str_copy(pool, &uri, &uri) == NGX_OK)
        {
            t->path = uri;
            t->located = probed.located;
            probe->facts.learned = 1;
        }
    }

    t->uri = t->path;

    return t;
}

void
ngx_mcp_health_note_endpoint(ngx_mcp_ctx_t *ctx)
{
    ngx_http_request_t *r = ctx->r;

    if (ctx->conf->location == ctx->up->health->location
        && r->method == NGX_HTTP_POST && ngx_mcp_is_watched(ctx) && !ctx->legacy
        && r->headers_out.status == NGX_HTTP_OK)
    {
        ngx_mcp_health_set_endpoint(ctx->up, &r->uri, r->valid_location);
    }
}

/*
 * Offers each backend to "start", which returns as ngx_mcp_health_take_turn()
 * does. What does not fit in is first in line the next time.
 */
static void
go_round(ngx_mcp_upstream_t *up, ngx_mcp_round_t *round, ngx_uint_t most,
         ngx_int_t (*start)(ngx_mcp_upstream_t *up, ngx_mcp_backend_t *backend))
{
    ngx_int_t            rc;
    ngx_uint_t           i, lap, limit;
    ngx_queue_t         *q;
    ngx_mcp_main_conf_t *mcf =
        ngx_http_cycle_get_module_main_conf(ngx_cycle, ngx_http_mcp_module);

    limit = ngx_cycle->connection_n / CONNECTIONS_EACH / mcf->upstreams.nelts;
    limit = ngx_max(limit, LEAST_IN_FLIGHT);

    for (lap = 0; lap < 2; lap++) {
        i = 0;

        ngx_mcp_each(q, &up->worker->backends) {
            if ((i++ < round->next) != lap) {
                continue;
            }

            rc = most && round->running < limit
                     ? start(up, ngx_mcp_backend_of(q))
                     : NGX_BUSY;

            if (rc == NGX_BUSY) {
                ngx_mcp_debug_log(
                    up->log, "puts probes or dials off, with %ui under way",
                    round->running);
                round->next = i - 1;
                return;
            }

            if (rc == NGX_OK) {
                round->running++;
                most--;
            }
        }
    }
}

static ngx_int_t
start_probe(ngx_mcp_upstream_t *up, ngx_mcp_backend_t *backend)
{
    static const ngx_mcp_detached_args_t get = {.method = NGX_HTTP_GET};

    ngx_int_t rc;
    probe_t  *probe;

    if (!backend->listed) {
        return NGX_DECLINED;
    }

    if (up->health == NULL) {
        backend->health->unhealthy = 0; /* a reload has turned it off */
        return NGX_DECLINED;
    }

    if (!ngx_mcp_health_is_due(up, backend->health)
        || ngx_mcp_server_listing(up, &backend->name) == NGX_MCP_LISTING_DOWN)
    {
        return NGX_DECLINED;
    }

    rc = ngx_mcp_health_take_turn(up, backend->health);
    if (rc != NGX_OK) {
        return rc;
    }

    probe =
        ngx_mcp_oneshot_create(up, &backend->name, NGX_MCP_PURPOSE_PROBE,
                               up->health->timeout, on_probed, sizeof(probe_t));
    if (probe == NULL) {
        return NGX_BUSY;
    }

    probe->snapshot = describe(probe);
    probe->shot.early = 1;
    probe->shot.round = &up->worker->probes;

    ngx_mcp_oneshot_send(&probe->shot, probe->snapshot,
                         up->health->uri.len ? &get : &ping);

    return NGX_OK;
}

void
ngx_mcp_health_tick(ngx_mcp_upstream_t *up)
{
    if (!ngx_exiting) {
        go_round(up, &up->worker->probes, NGX_MCP_UNLIMITED, start_probe);
    }
}

static void
on_dialed(ngx_mcp_oneshot_t *shot)
{
    ngx_mcp_health_t *health = shot->backend->health;

    if (!shot->route.failure && health->refusing) {
        ngx_mcp_debug_log(shot->route.up->log,
                          "server \"%V\" accepts connections",
                          &shot->route.server);

        health->refusing = 0;
        health->failed = 0;
        health->probed = 0;
        ngx_mcp_worker_wake(shot->route.up);
    }
}

static ngx_int_t
start_dial(ngx_mcp_upstream_t *up, ngx_mcp_backend_t *backend)
{
    ngx_mcp_oneshot_t *shot;

    if (!backend->health->refusing
        || ngx_mcp_since(backend->health->dialed) < DIAL_PERIOD
        || !ngx_mcp_server_available(up, NGX_MCP_WORK_PROBE, &backend->name))
    {
        return NGX_DECLINED;
    }

    backend->health->dialed = ngx_current_msec;

    shot = ngx_mcp_oneshot_create(up, &backend->name, NGX_MCP_PURPOSE_PROBE,
                                  DIAL_TIME, on_dialed, sizeof(*shot));
    if (shot == NULL) {
        return NGX_BUSY;
    }

    shot->round = &up->worker->dials;
    ngx_mcp_oneshot_connect(shot);

    return NGX_OK;
}

void
ngx_mcp_dial(ngx_mcp_upstream_t *up)
{
    ngx_msec_t passed = ngx_current_msec - up->worker->dialed;
    ngx_uint_t most = ngx_min(passed, DIAL_PERIOD) / DIAL_GAP;

    if (most >= LEAST_DIALS) {
        up->worker->dialed = ngx_current_msec;
        go_round(up, &up->worker->dials, most, start_dial);
    }
}
