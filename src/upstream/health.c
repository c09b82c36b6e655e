/* What the probes of all workers share: turns, verdicts and the endpoint. */

#include "upstream/servers.h"

/* The interval for an unhealthy server, while requests wait for one. */
#define EAGER_INTERVAL 200

/* The probes of an interval are shared out among periods of this length. */
#define PACE_PERIOD 100

/* A period has room for this many at least; more while requests wait. */
#define LEAST_PACE 4
#define EAGER_PACE 16

ngx_flag_t
ngx_mcp_health_is_due(ngx_mcp_upstream_t *up, ngx_mcp_health_t *health)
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

ngx_int_t
ngx_mcp_health_take_turn(ngx_mcp_upstream_t *up, ngx_mcp_health_t *health)
{
    ngx_int_t                     rc = NGX_OK;
    ngx_mcp_zone_t               *zone = up->zone;
    ngx_http_upstream_rr_peers_t *peers = up->uscf->peer.data;

    ngx_uint_t servers =
        peers->number + (peers->next ? peers->next->number : 0);
    ngx_uint_t least = zone->waiting ? EAGER_PACE : LEAST_PACE;
    ngx_uint_t pace = servers * PACE_PERIOD / up->health->interval + 1;

    ngx_mcp_zone_lock(zone);

    if (ngx_abs(ngx_mcp_since(zone->probes_since)) >= PACE_PERIOD) {
        zone->probes_since = ngx_current_msec;
        zone->probes = 0;
    }

    if (!ngx_mcp_health_is_due(up, health)) {
        rc = NGX_DECLINED;

    } else if (zone->probes >= ngx_max(pace, least)) {
        rc = NGX_BUSY;

    } else {
        zone->probes++;
        health->probing = (ngx_current_msec + NGX_MCP_ERRAND_WAIT
                           + up->health->timeout + 1000)
                          | 1;
    }

    ngx_mcp_zone_unlock(zone);

    return rc;
}

static void
count_probe(ngx_mcp_upstream_t *up, ngx_mcp_backend_t *backend,
            ngx_uint_t status, ngx_flag_t passed)
{
    ngx_mcp_health_t *health = backend->health;

    health->erring = status && !passed;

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
                      "mcp server \"%V\" is healthy again", &backend->name);
    } else if (status) {
        ngx_log_error(
            NGX_LOG_ERR, up->log, 0,
            "mcp server \"%V\" is unhealthy: it answers probes with %ui",
            &backend->name, status);
    } else {
        ngx_log_error(
            NGX_LOG_ERR, up->log, 0,
            "mcp server \"%V\" is unhealthy: it does not answer probes",
            &backend->name);
    }

    ngx_mcp_worker_wake(up);
}

/* Whether it has come while this probe waited. */
static ngx_flag_t
is_recent(const ngx_mcp_probe_t *probe, ngx_msec_t time)
{
    return time && (ngx_msec_int_t) (time - probe->started) > 0;
}

/*
 * A path that fails everywhere may be one tenant's, or a hostile client's. It
 * must not shut all clients out, so the probes return to the location's own.
 */
static ngx_flag_t
blames_path(ngx_mcp_upstream_t *up, ngx_mcp_backend_t *backend)
{
    ngx_queue_t       *q;
    ngx_mcp_backend_t *other;

    ngx_mcp_each(q, &up->worker->backends) {
        other = ngx_mcp_backend_of(q);

        if (other != backend && other->listed && !other->health->unhealthy
            && other->health->streak == 0 && !other->health->failed)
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

void
ngx_mcp_health_judge(ngx_mcp_upstream_t *up, ngx_mcp_backend_t *backend,
                     const ngx_mcp_probe_t *probe)
{
    ngx_mcp_health_t *health = backend->health;
    ngx_uint_t        status = probe->status;
    ngx_mcp_outcome_e failure = probe->failure;
    ngx_flag_t        busy =
        failure == NGX_MCP_SERVER_TIMEOUT || failure == NGX_MCP_SERVER_BUSY;

    ngx_mcp_debug_log(up->log, "probe of \"%V\" got %ui, or else: %V",
                      &backend->name, status, &ngx_mcp_outcomes[failure].name);

    /* the server has not been asked, so the probe is still due */

    if (probe->crowded) {
        health->probing = 0;
        return;
    }

    if (status >= NGX_HTTP_INTERNAL_SERVER_ERROR && probe->learned
        && blames_path(up, backend) && health->streak + 1 >= up->health->fails)
    {
        /* it may count, but it does not decide */

    } else if (status) {
        count_probe(up, backend, status,
                    up->health->uri.len
                        ? status >= NGX_HTTP_OK && status < NGX_HTTP_BAD_REQUEST
                        : status < NGX_HTTP_INTERNAL_SERVER_ERROR);

    } else if (busy && !health->unhealthy
               && (is_recent(probe, health->heard)
                   || is_recent(probe, health->heard_elsewhere)))
    {
        /* it has queued behind calls that are being answered */
        count_probe(up, backend, status, 1);

    } else if (busy || failure == NGX_MCP_SERVER_UNREACHABLE
               || failure == NGX_MCP_SERVER_FAILED)
    {
        ngx_mcp_backend_failed(backend, failure == NGX_MCP_SERVER_UNREACHABLE);
        count_probe(up, backend, status, 0);

    } else if (failure != NGX_MCP_SERVER_GONE) {
        ngx_log_error(NGX_LOG_ERR, up->log, 0,
                      "mcp cannot probe server \"%V\": %V", &backend->name,
                      &ngx_mcp_outcomes[failure].name);
    }

    health->probed = ngx_current_msec | 1;
    health->probing = 0;
}

void
ngx_mcp_health_set_endpoint(ngx_mcp_upstream_t *up, const ngx_str_t *uri,
                            ngx_flag_t located)
{
    size_t            i;
    ngx_mcp_probed_t *probed = &up->zone->probed;

    if (probed->fresh || uri->len > sizeof(probed->uri)) {
        return;
    }

    /* a pass with variables would put it into the request line as it is */
    for (i = 0; i < uri->len; i++) {
        if (uri->data[i] <= ' ' || uri->data[i] == 0x7f) {
            return;
        }
    }

    ngx_mcp_debug_log(up->log, "notes a client's endpoint for the probes");

    ngx_mcp_zone_lock(up->zone);

    probed->fresh = 1;
    probed->location = up->health->location->id;
    probed->located = located;
    probed->len = uri->len;
    ngx_memcpy(probed->uri, uri->data, uri->len);

    ngx_mcp_zone_unlock(up->zone);
}

ngx_mcp_probed_t
ngx_mcp_health_endpoint(ngx_mcp_upstream_t *up)
{
    ngx_mcp_probed_t probed;

    ngx_mcp_zone_lock(up->zone);
    probed = up->zone->probed;
    up->zone->probed.fresh = 0;
    ngx_mcp_zone_unlock(up->zone);

    return probed;
}

/*
 * A server whose call has just ended is unhealthy until its next probe, and
 * must not lose its sessions in that moment.
 */
ngx_flag_t
ngx_mcp_health_is_busy(ngx_mcp_upstream_t *up, ngx_mcp_backend_t *backend)
{
    ngx_uint_t        calls;
    ngx_mcp_health_t *health = backend->health;
    ngx_mcp_server_t *server = backend->lease->server;
    ngx_mcp_probe_t   last = {.started = health->failed - up->health->timeout};

    if (health->refusing || health->erring) {
        return 0;
    }

    ngx_mcp_zone_lock(up->zone);
    calls = ngx_mcp_lease_load(server).calls + server->survey.calls;
    ngx_mcp_zone_unlock(up->zone);

    return calls || !health->failed || is_recent(&last, health->heard)
           || is_recent(&last, health->heard_elsewhere);
}
