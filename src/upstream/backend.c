#include "upstream/backend.h"

#include "shm/worker.h"

/* The grace period that Kubernetes gives a pod by default. */
#define LEAVE_TIME 30000

ngx_mcp_backend_t *
ngx_mcp_backend_find(ngx_mcp_upstream_t *up, const ngx_str_t *name)
{
    ngx_queue_t       *q;
    ngx_mcp_backend_t *backend;

    ngx_mcp_each(q, &up->worker->backends) {
        backend = ngx_mcp_backend_of(q);

        if (ngx_mcp_str_equal(&backend->name, name)) {
            return backend;
        }
    }

    return NULL;
}

ngx_mcp_backend_t *
ngx_mcp_backend_get(ngx_mcp_upstream_t *up, const ngx_str_t *name)
{
    ngx_mcp_backend_t *backend = ngx_mcp_backend_find(up, name);

    if (backend) {
        return backend;
    }

    backend = ngx_calloc(sizeof(ngx_mcp_backend_t) + name->len, up->log);
    if (backend == NULL) {
        return NULL;
    }

    ngx_mcp_zone_lock(up->zone);
    backend->lease = ngx_mcp_lease_server(up, NGX_MCP_LEASE_CALLS, name);
    ngx_mcp_zone_unlock(up->zone);

    if (backend->lease == NULL) {
        ngx_free(backend);
        return NULL;
    }

    backend->health = &backend->lease->server->health;
    backend->name.data = (u_char *) (backend + 1);
    backend->name.len = name->len;
    ngx_memcpy(backend->name.data, name->data, name->len);
    ngx_queue_init(&backend->waiters);
    ngx_queue_insert_tail(&up->worker->backends, &backend->queue);

    return backend;
}

ngx_flag_t
ngx_mcp_backend_lingers(ngx_mcp_backend_t *backend)
{
    return backend && backend->resolved
           && ngx_mcp_since(backend->resolved) < LEAVE_TIME
           && !backend->health->failed && !backend->health->unhealthy;
}

static ngx_flag_t
is_used(ngx_mcp_backend_t *backend)
{
    ngx_uint_t i, running = 0;

    for (i = 0; i < NGX_MCP_PURPOSES; i++) {
        running += backend->running[i];
    }

    return running || backend->refs || !ngx_queue_empty(&backend->waiters);
}

void
ngx_mcp_backend_sweep(ngx_mcp_upstream_t *up)
{
    ngx_queue_t       *q, *next;
    ngx_mcp_backend_t *backend;

    ngx_mcp_each_safe(q, next, &up->worker->backends) {
        backend = ngx_mcp_backend_of(q);

        if (!backend->listed && !is_used(backend)) {
            ngx_queue_remove(q);
            ngx_mcp_lease_release(up, &backend->lease);
            ngx_free(backend);
        }
    }
}

void
ngx_mcp_backend_close(ngx_mcp_upstream_t *up)
{
    ngx_queue_t *q;

    ngx_mcp_each(q, &up->worker->backends) {
        (ngx_mcp_backend_of(q))->listed = 0;
    }

    ngx_mcp_backend_sweep(up);
}

void
ngx_mcp_backend_count(ngx_mcp_backend_t *backend, ngx_mcp_purpose_e purpose,
                      ngx_int_t step)
{
    backend->running[purpose] += step;
    backend->lease->calls = backend->running[NGX_MCP_PURPOSE_CALL]
                            + backend->running[NGX_MCP_PURPOSE_HANDSHAKE];
}

/* Workers share this cache line, so it is written only when it changes. */
void
ngx_mcp_backend_answered(ngx_mcp_backend_t *backend, ngx_mcp_purpose_e purpose)
{
    ngx_mcp_health_t *health = backend->health;

    if (purpose != NGX_MCP_PURPOSE_PROBE && health->heard != ngx_current_msec) {
        health->heard = ngx_current_msec;
    }

    if (health->failed) {
        ngx_mcp_debug_log(ngx_cycle->log, "server \"%V\" answers again",
                          &backend->name);
        health->failed = 0;
        health->refusing = 0;
    }
}

void
ngx_mcp_backend_failed(ngx_mcp_backend_t *backend, ngx_flag_t refusing)
{
    ngx_mcp_debug_log(ngx_cycle->log, "server \"%V\" has failed, refusing: %i",
                      &backend->name, refusing);

    backend->health->failed = ngx_current_msec | 1;
    backend->health->refusing = refusing;
}
