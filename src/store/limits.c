/* Counts a client's sessions and streams, and an edge's queued requests. */

#include "store/private.h"

static ngx_uint_t
count_leases(ngx_mcp_client_t *client, ngx_mcp_lease_e kind)
{
    ngx_uint_t       n = 0;
    ngx_queue_t     *q;
    ngx_mcp_lease_t *lease;

    ngx_mcp_each(q, &client->leases) {
        lease = ngx_queue_data(q, ngx_mcp_lease_t, of_subject);
        n += lease->kind == kind && !lease->revoked;
    }

    return n;
}

/* A lease's client and name never change, so they are read without the lock. */
static void
run_client(ngx_mcp_op_t *op, ngx_mcp_lease_t *lease, ngx_uint_t limit,
           ngx_msec_t age)
{
    op->script = NGX_MCP_SCRIPT_CLIENT;
    ngx_mcp_op_run(op, "skknn", lease->kind == NGX_MCP_LEASE_STREAM ? "l" : "r",
                   &lease->client->node.key, &lease->id, limit, age);
}

static ngx_mcp_result_e
on_reserve(ngx_mcp_op_t *op, ngx_mcp_redis_reply_t *reply)
{
    ngx_flag_t fits =
        reply ? ngx_mcp_reply_number(reply, 0) != 0 : op->arg != 0;

    if (op->query && !fits) {
        ngx_mcp_lease_release(op->up, op->data);
    }

    return fits ? NGX_MCP_RESULT_OK : NGX_MCP_RESULT_FULL;
}

void
ngx_mcp_store_reserve(ngx_mcp_query_t *q, const ngx_mcp_hash_t *client,
                      ngx_mcp_lease_t **lease)
{
    ngx_flag_t      fits;
    ngx_uint_t      limit = q->up->conf->sessions_per_client;
    ngx_mcp_op_t    op = {ngx_mcp_op_for(q, CLIENT), on_reserve, .least = 1,
                          .data = lease};
    ngx_mcp_zone_t *zone = q->up->zone;

    ngx_mcp_zone_lock(zone);

    *lease = ngx_mcp_lease_client(q->up, NGX_MCP_LEASE_CLIENT, client);

    fits = *lease
           && (*lease)->client->counts[NGX_MCP_RECORD_LIVE]
                      + count_leases((*lease)->client, NGX_MCP_LEASE_CLIENT)
                  <= limit;

    /* another worker must not count a reservation that is about to go */

    if (*lease && !fits) {
        (*lease)->revoked = 1;
    }

    ngx_mcp_zone_unlock(zone);

    if (*lease == NULL) {
        ngx_mcp_query_done(q, NGX_MCP_RESULT_ERROR);
        return;
    }

    op.arg = fits;
    run_client(&op, *lease, limit, 0);
}

static void
revoke_oldest(ngx_mcp_upstream_t *up, ngx_mcp_client_t *client)
{
    ngx_uint_t       n = count_leases(client, NGX_MCP_LEASE_STREAM);
    ngx_queue_t     *q;
    ngx_mcp_lease_t *lease;

    ngx_mcp_each(q, &client->leases) {
        lease = ngx_queue_data(q, ngx_mcp_lease_t, of_subject);

        if (n <= up->conf->streams_per_client) {
            break;
        }

        if (lease->kind == NGX_MCP_LEASE_STREAM && !lease->revoked) {
            lease->revoked = 1;
            ngx_mcp_zone_notify(up->zone, &lease->id);
            n--;
        }
    }
}

void
ngx_mcp_store_join(ngx_mcp_upstream_t *up, const ngx_mcp_hash_t *client,
                   ngx_msec_t age, ngx_mcp_lease_t **lease)
{
    ngx_mcp_zone_t *zone = up->zone;

    if (*lease == NULL) {
        ngx_mcp_zone_lock(zone);

        *lease = ngx_mcp_lease_client(up, NGX_MCP_LEASE_STREAM, client);

        if (*lease) {
            revoke_oldest(up, (*lease)->client);
        }

        ngx_mcp_zone_unlock(zone);
        ngx_mcp_worker_wake(up);
    }

    if (*lease) {
        run_client(&(ngx_mcp_op_t){.up = up}, *lease,
                   up->conf->streams_per_client, age);
    }
}

void
ngx_mcp_store_leave(ngx_mcp_upstream_t *up, ngx_mcp_lease_t **lease)
{
    if (*lease) {
        run_client(&(ngx_mcp_op_t){.up = up}, *lease, 0, 0);
        ngx_mcp_lease_release(up, lease);
    }
}

ngx_int_t
ngx_mcp_waiting_join(ngx_mcp_upstream_t *up, const ngx_mcp_hash_t *key,
                     ngx_flag_t limited, ngx_mcp_lease_t **lease)
{
    ngx_int_t rc = NGX_BUSY;

    ngx_mcp_zone_lock(up->zone);

    if (!limited || up->zone->waiting < up->conf->queue) {
        *lease = ngx_mcp_lease_client(up, NGX_MCP_LEASE_WAITER, key);
        rc = *lease ? NGX_OK : NGX_ERROR;
    }

    ngx_mcp_zone_unlock(up->zone);

    return rc;
}

void
ngx_mcp_waiting_leave(ngx_mcp_upstream_t *up, ngx_mcp_lease_t **lease)
{
    ngx_queue_t     *q;
    ngx_mcp_lease_t *next;

    ngx_mcp_zone_lock(up->zone);

    q = ngx_queue_next(&(*lease)->of_subject);

    if (q != ngx_queue_sentinel(&(*lease)->client->leases)) {
        next = ngx_queue_data(q, ngx_mcp_lease_t, of_subject);
        ngx_mcp_zone_notify(up->zone, &next->id);

        if (next->holder == up->worker->holder) {
            ngx_post_event(&up->worker->on_room, &ngx_posted_events);

        } else {
            ngx_mcp_wake(next->holder);
        }
    }

    ngx_mcp_lease_free(up->zone, lease);
    ngx_mcp_zone_unlock(up->zone);
}

ngx_flag_t
ngx_mcp_waiting_ahead(ngx_mcp_upstream_t *up, const ngx_mcp_hash_t *key,
                      ngx_mcp_lease_t *lease)
{
    ngx_flag_t ahead;

    ngx_mcp_zone_lock(up->zone);

    if (lease) {
        ahead = ngx_queue_head(&lease->client->leases) != &lease->of_subject;

    } else {
        ahead = ngx_mcp_node_find(up->zone, NGX_MCP_NODE_CLIENT, key) != NULL;
    }

    ngx_mcp_zone_unlock(up->zone);

    return ahead;
}
