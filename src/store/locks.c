/* The lock that lets one request recover a session for all of them. */

#include "store/private.h"

/* How long a session waits after a recovery has failed. */
#define FAILURE_TIME 1000

typedef struct {
    ngx_mcp_node_t    node;    /* keyed by the session */
    ngx_queue_t       queue;   /* in zone->locks */
    ngx_mcp_hash_t    token;   /* who holds it */
    ngx_msec_t        expires; /* when it is free again */
    ngx_mcp_outcome_e outcome; /* of a recovery that failed, or 0 */
} lock_t;

static void
delete_lock(ngx_mcp_zone_t *zone, lock_t *lock)
{
    ngx_queue_remove(&lock->queue);
    ngx_mcp_node_delete(zone, &lock->node);
}

void
ngx_mcp_lock_sweep(ngx_mcp_upstream_t *up)
{
    lock_t         *lock;
    ngx_mcp_zone_t *zone = up->zone;

    ngx_mcp_zone_lock(zone);

    ngx_mcp_each_of(lock, &zone->locks, queue) {
        if (ngx_mcp_since(lock->expires) < 0) {
            break;
        }

        delete_lock(zone, lock);
    }

    ngx_mcp_zone_unlock(zone);
}

static void
unlock_zone(ngx_mcp_zone_t *zone, const ngx_mcp_hash_t *key,
            const ngx_mcp_hash_t *token, ngx_mcp_outcome_e outcome)
{
    lock_t *lock;

    ngx_mcp_zone_lock(zone);

    lock = ngx_mcp_node_find(zone, NGX_MCP_NODE_LOCK, key);

    if (lock && ngx_mcp_hash_equal(&lock->token, token)) {
        if (outcome) {
            lock->outcome = outcome;
            lock->expires = ngx_current_msec + FAILURE_TIME;

        } else {
            delete_lock(zone, lock);
        }
    }

    ngx_mcp_zone_unlock(zone);
}

static ngx_mcp_result_e
on_lock(ngx_mcp_op_t *op, ngx_mcp_redis_reply_t *reply)
{
    ngx_uint_t i;

    if (reply && ngx_mcp_reply_number(reply, 0)) {
        return NGX_MCP_RESULT_OK;
    }

    unlock_zone(op->up->zone, &op->record.key, &op->token, 0);

    /* Redis holds a failure's name, since edges may run different releases */

    if (op->query && reply && reply->values[1].len) {
        op->query->failure = NGX_MCP_RECOVERY_FAILED;

        for (i = 0; i < NGX_MCP_OUTCOME_COUNT; i++) {
            if (ngx_mcp_outcomes[i].status
                && ngx_mcp_str_equal(&ngx_mcp_outcomes[i].name,
                                     &reply->values[1]))
            {
                op->query->failure = (ngx_mcp_outcome_e) i;
                break;
            }
        }
    }

    return reply ? NGX_MCP_RESULT_CONFLICT : NGX_MCP_RESULT_DOWN;
}

void
ngx_mcp_store_lock(ngx_mcp_query_t *q, const ngx_mcp_hash_t *token)
{
    ngx_mcp_op_t     op = {ngx_mcp_op_for(q, LOCK), on_lock, .least = 2,
                           .record.key = q->record.key, .token = *token};
    lock_t          *lock;
    ngx_mcp_zone_t  *zone = q->up->zone;
    ngx_mcp_result_e result = NGX_MCP_RESULT_OK;

    q->failure = 0;

    ngx_mcp_zone_lock(zone);

    lock = ngx_mcp_node_find(zone, NGX_MCP_NODE_LOCK, &q->record.key);

    if (lock && ngx_mcp_since(lock->expires) < 0
        && !ngx_mcp_hash_equal(&lock->token, token))
    {
        q->failure = lock->outcome;
        result = NGX_MCP_RESULT_CONFLICT;

    } else if (lock) {
        ngx_queue_remove(&lock->queue);

    } else {
        lock = ngx_mcp_node_create(zone, NGX_MCP_NODE_LOCK, &q->record.key,
                                   sizeof(lock_t));
        result = lock ? NGX_MCP_RESULT_OK : NGX_MCP_RESULT_ERROR;
    }

    if (result == NGX_MCP_RESULT_OK) {
        lock->token = *token;
        lock->expires = ngx_current_msec + NGX_MCP_LOCK_TIME;
        lock->outcome = 0;
        ngx_queue_insert_tail(&zone->locks, &lock->queue);
    }

    ngx_mcp_zone_unlock(zone);

    if (result != NGX_MCP_RESULT_OK || q->up->conf->redis == NULL) {
        ngx_mcp_query_done(q, result);
        return;
    }

    ngx_mcp_op_run(&op, "kkns", &q->record.key, token,
                   (ngx_uint_t) NGX_MCP_LOCK_TIME, "take");
}

void
ngx_mcp_store_unlock(ngx_mcp_upstream_t *up, const ngx_mcp_hash_t *key,
                     const ngx_mcp_hash_t *token, ngx_mcp_outcome_e outcome)
{
    ngx_mcp_op_t op = {up, .script = NGX_MCP_SCRIPT_LOCK};

    unlock_zone(up->zone, key, token, outcome);
    ngx_mcp_op_run(&op, "kknsV", key, token, (ngx_uint_t) FAILURE_TIME, "free",
                   outcome ? &ngx_mcp_outcomes[outcome].name : NULL);
}
