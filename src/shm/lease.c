#include "shm/lease.h"
#include "shm/worker.h"

/* Live workers count their requests again within a second. */
static void
reset_refs(ngx_mcp_zone_t *zone)
{
    zone->first_refs_id = ++zone->refs_ids;
    zone->refs_reset = ngx_current_msec;
}

static void
free_dead_holder(ngx_mcp_zone_t *zone, ngx_mcp_holder_t *holder)
{
    reset_refs(zone);

    ngx_mcp_holder_free(zone, holder);
}

void
ngx_mcp_worker_token(ngx_mcp_upstream_t *up, ngx_mcp_hash_t *token)
{
    uint64_t n;

    *token = up->worker->holder->id;

    ngx_memcpy(&n, token, sizeof(n));
    n += ++up->worker->tokens;
    ngx_memcpy(token, &n, sizeof(n));
}

ngx_mcp_holder_t *
ngx_mcp_holder_create(ngx_mcp_zone_t *zone)
{
    ngx_queue_t      *q, *next;
    ngx_mcp_hash_t    id;
    ngx_mcp_holder_t *holder;

    ngx_mcp_each_safe(q, next, &zone->holders) {
        holder = ngx_queue_data(q, ngx_mcp_holder_t, queue);

        if (holder->pid == ngx_pid) {
            free_dead_holder(zone, holder);
        }
    }

    if (ngx_mcp_random(&id, sizeof(id)) != NGX_OK) {
        return NULL;
    }

    holder = ngx_mcp_zone_alloc(zone, sizeof(ngx_mcp_holder_t));
    if (holder == NULL) {
        return NULL;
    }

    holder->id = id;
    holder->pid = ngx_pid;

    ngx_queue_init(&holder->leases);
    ngx_queue_insert_tail(&zone->holders, &holder->queue);

    return holder;
}

void
ngx_mcp_holder_free(ngx_mcp_zone_t *zone, ngx_mcp_holder_t *holder)
{
    ngx_queue_t     *q, *next;
    ngx_mcp_lease_t *lease;

    ngx_mcp_each_safe(q, next, &holder->leases) {
        lease = ngx_queue_data(q, ngx_mcp_lease_t, of_holder);
        ngx_mcp_lease_free(zone, &lease);
    }

    ngx_queue_remove(&holder->queue);
    ngx_mcp_zone_free(zone, holder, sizeof(ngx_mcp_holder_t));
}

void
ngx_mcp_holder_sweep(ngx_mcp_zone_t *zone)
{
    ngx_queue_t      *q, *next;
    ngx_mcp_holder_t *holder;

    /* their ids are compared by their difference, which must not wrap */

    if (zone->refs_ids - zone->first_refs_id > INT32_MAX / 2) {
        reset_refs(zone);
    }

    ngx_mcp_each_safe(q, next, &zone->holders) {
        holder = ngx_queue_data(q, ngx_mcp_holder_t, queue);

        if (kill(holder->pid, 0) == -1 && ngx_errno == NGX_ESRCH) {
            free_dead_holder(zone, holder);
        }
    }
}

ngx_flag_t
ngx_mcp_holder_close(ngx_mcp_zone_t *zone, ngx_mcp_holder_t *holder)
{
    ngx_queue_t *q;

    holder->closed = 1;
    ngx_mcp_holder_sweep(zone);

    ngx_mcp_each(q, &zone->holders) {
        if (!(ngx_queue_data(q, ngx_mcp_holder_t, queue))->closed) {
            return 0;
        }
    }

    return 1;
}

ngx_flag_t
ngx_mcp_holder_stays(ngx_mcp_zone_t *zone)
{
    ngx_queue_t *q;

    ngx_mcp_each(q, &zone->holders) {
        if (!(ngx_queue_data(q, ngx_mcp_holder_t, queue))->exiting) {
            return 1;
        }
    }

    return 0;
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
    ngx_queue_t     *q;
    ngx_mcp_load_t   load = {0};
    ngx_mcp_lease_t *lease;

    ngx_mcp_each(q, &server->leases) {
        lease = ngx_queue_data(q, ngx_mcp_lease_t, of_subject);
        load.streams += lease->demand.held;
        load.calls += lease->calls;
        load.queued += lease->queued;
    }

    return load;
}
