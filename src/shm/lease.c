#include "shm/worker.h"

void
ngx_mcp_worker_token(ngx_mcp_upstream_t *up, ngx_mcp_hash_t *token)
{
    uint64_t n;

    *token = up->worker->holder->id;

    ngx_memcpy(&n, token, sizeof(n));
    n += ++up->worker->tokens;
    ngx_memcpy(token, &n, sizeof(n));
}

static ngx_mcp_lease_t *
create_lease(ngx_mcp_upstream_t *up, ngx_mcp_lease_e kind, ngx_queue_t *subject)
{
    ngx_mcp_lease_t *lease;

    lease = ngx_mcp_zone_alloc(up->zone, sizeof(ngx_mcp_lease_t));
    if (lease == NULL) {
        return NULL;
    }

    lease->kind = kind;
    lease->holder = up->worker->holder;
    ngx_mcp_worker_token(up, &lease->id);

    ngx_queue_insert_tail(&up->worker->holder->leases, &lease->of_holder);
    ngx_queue_insert_tail(subject, &lease->of_subject);

    return lease;
}

ngx_mcp_lease_t *
ngx_mcp_lease_client(ngx_mcp_upstream_t *up, ngx_mcp_lease_e kind,
                     const ngx_mcp_hash_t *key)
{
    ngx_mcp_lease_t  *lease;
    ngx_mcp_client_t *client = ngx_mcp_client_get(up->zone, key);

    if (client == NULL) {
        return NULL;
    }

    lease = create_lease(up, kind, &client->leases);
    if (lease == NULL) {
        ngx_mcp_client_put(up->zone, client);
        return NULL;
    }

    lease->client = client;
    up->zone->waiting += kind == NGX_MCP_LEASE_WAITER;

    return lease;
}

ngx_mcp_lease_t *
ngx_mcp_lease_server(ngx_mcp_upstream_t *up, ngx_mcp_lease_e kind,
                     const ngx_str_t *name)
{
    ngx_mcp_lease_t  *lease;
    ngx_mcp_server_t *server = ngx_mcp_server_get(up->zone, name);

    lease = server ? create_lease(up, kind, &server->leases) : NULL;
    if (lease == NULL) {
        return NULL;
    }

    lease->server = server;
    server->refs++;
    server->reserved += kind == NGX_MCP_LEASE_SERVER;

    return lease;
}

void
ngx_mcp_lease_free(ngx_mcp_zone_t *zone, ngx_mcp_lease_t **pointer)
{
    ngx_mcp_lease_t *lease = *pointer;

    if (lease == NULL) {
        return;
    }

    *pointer = NULL;

    ngx_queue_remove(&lease->of_holder);
    ngx_queue_remove(&lease->of_subject);

    if (lease->client) {
        zone->waiting -= lease->kind == NGX_MCP_LEASE_WAITER;
        ngx_mcp_client_put(zone, lease->client);

    } else {
        lease->server->refs--;
        lease->server->lines -= lease->first != 0;
        lease->server->reserved -= lease->kind == NGX_MCP_LEASE_SERVER;
    }

    ngx_mcp_zone_free(zone, lease, sizeof(ngx_mcp_lease_t));
}

void
ngx_mcp_lease_release(ngx_mcp_upstream_t *up, ngx_mcp_lease_t **lease)
{
    if (*lease) {
        ngx_mcp_zone_lock(up->zone);
        ngx_mcp_lease_free(up->zone, lease);
        ngx_mcp_zone_unlock(up->zone);
    }
}

ngx_mcp_load_t
ngx_mcp_lease_load(ngx_mcp_server_t *server)
{
    ngx_mcp_load_t   load = {0};
    ngx_mcp_lease_t *lease;

    ngx_mcp_each_of(lease, &server->leases, of_subject) {
        load.streams += lease->demand.held;
        load.calls += lease->calls;
        load.queued += lease->queued;
    }

    return load;
}
