#include "http/detached.h"

#define DIAL_PERIOD 150
#define DIAL_TIME 1000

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
    ngx_http_request_t *r = ctx->r;

    if (ctx->conf->location == ctx->up->health->location
        && r->method == NGX_HTTP_POST && ngx_mcp_is_watched(ctx) && !ctx->legacy
        && r->headers_out.status == NGX_HTTP_OK)
    {
        ngx_mcp_health_set_endpoint(ctx->up, &r->uri, r->valid_location);
    }
}

static void
start_probe(ngx_mcp_upstream_t *up, ngx_mcp_backend_t *backend)
{
    static const ngx_mcp_detached_args_t get = {.method = NGX_HTTP_GET};

    ngx_str_t           uri;
    ngx_mcp_probed_t    probed;
    ngx_mcp_snapshot_t *t;
    probe_t            *probe =
        ngx_mcp_oneshot_create(up, &backend->name, NGX_MCP_PURPOSE_PROBE,
                               up->health->timeout, on_probed, sizeof(probe_t));

    if (probe == NULL) {
        return;
    }

    t = describe(probe->shot.route.pool, up->health, backend);

    /* a location such as "/tools/" does not say where its servers answer */
    if (t && up->health->uri.len == 0) {
        probed = ngx_mcp_health_endpoint(up);
        uri = (ngx_str_t){probed.len, probed.uri};

        if (uri.len && probed.location == t->location->id
            && !ngx_mcp_str_equal(&uri, &t->uri)
            && ngx_mcp_str_copy(probe->shot.route.pool, &uri, &uri) == NGX_OK)
        {
            t->path = t->uri = uri;
            t->located = probed.located;
            probe->facts.learned = 1;
        }
    }

    probe->snapshot = t;
    probe->facts.started = ngx_current_msec;
    probe->shot.early = 1;

    ngx_mcp_detached_start(&probe->shot.detached, t,
                           up->health->uri.len ? &get : &ping);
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

        } else if (ngx_mcp_server_listing(up, &backend->name)
                       != NGX_MCP_LISTING_DOWN
                   && ngx_mcp_health_take_turn(up, backend->health))
        {
            start_probe(up, backend);
        }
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
        health->probed = 0;
        ngx_mcp_worker_wake(shot->route.up);
    }
}

void
ngx_mcp_dial(ngx_mcp_upstream_t *up)
{
    ngx_queue_t       *q;
    ngx_mcp_oneshot_t *shot;
    ngx_mcp_backend_t *backend;

    ngx_mcp_each(q, &up->worker->backends) {
        backend = ngx_mcp_backend_of(q);

        if (!backend->health->refusing
            || ngx_mcp_since(backend->health->dialed) < DIAL_PERIOD
            || ngx_mcp_server_listing(up, &backend->name) != NGX_MCP_LISTING_UP)
        {
            continue;
        }

        backend->health->dialed = ngx_current_msec;
        shot = ngx_mcp_oneshot_create(up, &backend->name, NGX_MCP_PURPOSE_PROBE,
                                      DIAL_TIME, on_dialed, sizeof(*shot));

        if (shot) {
            ngx_mcp_oneshot_connect(shot);
        }
    }
}
