#include "store/slots.h"
#include "store/private.h"

#define POLL_PERIOD 150
#define RENEW_PERIOD 1000

struct ngx_mcp_slots_s {
    ngx_queue_t queues; /* one for each server that has streams */
};

typedef struct ngx_mcp_wait_queue_s {
    ngx_queue_t      queue;       /* in slots->queues */
    ngx_str_t        server;      /* its address; the bytes follow */
    ngx_uint_t       limit;       /* the cap */
    ngx_mcp_lease_t *lease;       /* this worker's demand, in the zone */
    ngx_mcp_query_t  query;       /* states that demand */
    ngx_event_t      event;       /* posted when the demand has changed */
    ngx_mcp_watch_t  watch;       /* fires when a stream is to yield */
    ngx_queue_t      urgent;      /* slots that wait, oldest first */
    ngx_queue_t      ordinary;    /* likewise */
    ngx_queue_t      preemptible; /* slots held, quietest first */
    ngx_mcp_demand_t demand;      /* the counts; the rest is set when stated */
    ngx_uint_t       round;       /* how often the demand has been stated */
    ngx_msec_t       stated;      /* when that last was */
    ngx_msec_t       preempted;   /* when a slot was last asked back, or 0 */
    ngx_flag_t       changed;     /* since it was stated */
} wait_queue_t;

#define slot_of(q) (ngx_queue_data(q, ngx_mcp_slot_t, queue))

static void
note_change(wait_queue_t *wq)
{
    wq->changed = 1;
    ngx_post_event(&wq->event, &ngx_posted_events);
}

static void
leave_queue(ngx_mcp_slot_t *slot)
{
    ngx_queue_remove(&slot->queue);

    slot->wq->demand.waiting--;
    slot->wq->demand.urgent -= slot->urgent;
}

static ngx_uint_t
grant(wait_queue_t *wq, ngx_queue_t *waiting, ngx_uint_t n)
{
    ngx_mcp_slot_t *slot;
    ngx_queue_t    *q = ngx_queue_head(waiting);

    for (/* void */; n && q != ngx_queue_sentinel(waiting); n--) {
        slot = slot_of(q);
        q = ngx_queue_next(q);
        leave_queue(slot);

        slot->state = NGX_MCP_SLOT_HELD;
        wq->demand.held++;
        wq->preempted = 0;

        ngx_post_event(slot->event, &ngx_posted_events);
    }

    return n;
}

/* Those that the store has now heard of, and that got nothing, are told. */
static void
deny(wait_queue_t *wq, ngx_queue_t *waiting)
{
    ngx_queue_t    *q;
    ngx_mcp_slot_t *slot;

    for (q = ngx_queue_last(waiting); q != ngx_queue_sentinel(waiting);
         q = ngx_queue_prev(q))
    {
        slot = slot_of(q);

        if (slot->state != NGX_MCP_SLOT_ASKED) {
            break;
        }

        if (slot->round != wq->round) {
            slot->state = NGX_MCP_SLOT_WAITING;
            ngx_post_event(slot->event, &ngx_posted_events);
        }
    }
}

static void
on_answer(ngx_mcp_query_t *q)
{
    wait_queue_t *wq = q->data;
    ngx_uint_t    unused;

    unused = grant(wq, &wq->ordinary, grant(wq, &wq->urgent, q->granted));

    deny(wq, &wq->urgent);
    deny(wq, &wq->ordinary);

    if (unused || wq->changed || (q->granted && wq->demand.waiting)) {
        note_change(wq);
    }
}

static void
state_demand(wait_queue_t *wq)
{
    ngx_flag_t        preempt;
    ngx_mcp_demand_t *demand = &wq->demand;

    if (wq->query.op) {
        return;
    }

    if (demand->waiting) {
        demand->oldest = slot_of(ngx_queue_head((ngx_queue_empty(&wq->ordinary)
                                                     ? &wq->urgent
                                                     : &wq->ordinary)))
                             ->order;
    }

    demand->preemptible = !ngx_queue_empty(&wq->preemptible);

    if (demand->preemptible) {
        demand->quiet = slot_of(ngx_queue_head(&wq->preemptible))->since;
    }

    preempt = demand->urgent
              && (wq->preempted == 0
                  || ngx_mcp_since(wq->preempted) >= NGX_MCP_YIELD_TIME);

    if (preempt) {
        wq->preempted = ngx_current_msec;
    }

    wq->changed = 0;
    wq->stated = ngx_current_msec;
    wq->round++;

    ngx_mcp_store_slots(&wq->query, wq->lease, demand, wq->limit, preempt);
}

static void
on_event(ngx_event_t *ev)
{
    wait_queue_t   *wq = ev->data;
    ngx_mcp_slot_t *slot;

    if (wq->watch.fired && !ngx_queue_empty(&wq->preemptible)) {
        slot = slot_of(ngx_queue_head(&wq->preemptible));
        ngx_queue_remove(&slot->queue);

        slot->preemptible = 0;
        slot->preempted = 1;
        ngx_post_event(slot->event, &ngx_posted_events);
    }

    wq->watch.fired = 0;

    if (wq->changed) {
        state_demand(wq);
    }
}

static wait_queue_t *
create_queue(ngx_mcp_upstream_t *up, const ngx_str_t *server)
{
    wait_queue_t *wq = ngx_calloc(sizeof(wait_queue_t) + server->len, up->log);

    if (wq == NULL) {
        return NULL;
    }

    ngx_mcp_zone_lock(up->zone);
    wq->lease = ngx_mcp_lease_server(up, NGX_MCP_LEASE_SLOTS, server);
    ngx_mcp_zone_unlock(up->zone);

    if (wq->lease == NULL) {
        ngx_free(wq);
        return NULL;
    }

    wq->server.len = server->len;
    wq->server.data = (u_char *) (wq + 1);
    ngx_memcpy(wq->server.data, server->data, server->len);

    wq->limit = ngx_mcp_str_is(server, NGX_MCP_PARKING)
                    ? up->conf->parked
                    : up->conf->streams_per_server;

    wq->query.up = up;
    wq->query.handler = on_answer;
    wq->query.data = wq;

    ngx_queue_init(&wq->urgent);
    ngx_queue_init(&wq->ordinary);
    ngx_queue_init(&wq->preemptible);
    ngx_queue_insert_tail(&up->slots->queues, &wq->queue);

    ngx_mcp_event_init(&wq->event, on_event, wq, up->log);
    ngx_mcp_watch(up, &wq->watch, &wq->lease->id, &wq->event);

    return wq;
}

static wait_queue_t *
get_queue(ngx_mcp_upstream_t *up, const ngx_str_t *server)
{
    wait_queue_t *wq;
    ngx_queue_t  *q;

    ngx_mcp_each(q, &up->slots->queues) {
        wq = ngx_queue_data(q, wait_queue_t, queue);

        if (ngx_mcp_str_equal(&wq->server, server)) {
            return wq;
        }
    }

    return create_queue(up, server);
}

static void
free_queue(ngx_mcp_upstream_t *up, wait_queue_t *wq)
{
    ngx_queue_remove(&wq->queue);
    ngx_mcp_unwatch(up, &wq->watch);
    ngx_mcp_event_cancel(&wq->event);
    ngx_mcp_lease_release(up, &wq->lease);
    ngx_free(wq);
}

void
ngx_mcp_slots_tick(ngx_mcp_upstream_t *up)
{
    wait_queue_t  *wq;
    ngx_queue_t   *q, *next;
    ngx_msec_int_t age;

    ngx_mcp_each_safe(q, next, &up->slots->queues) {
        wq = ngx_queue_data(q, wait_queue_t, queue);
        age = ngx_mcp_since(wq->stated);

        if (wq->demand.waiting ? age >= (up->conf->redis ? POLL_PERIOD : 1)
                               : wq->demand.held && age >= RENEW_PERIOD)
        {
            note_change(wq);

        } else if (!wq->demand.waiting && !wq->demand.held && !wq->changed
                   && wq->query.op == NULL)
        {
            free_queue(up, wq);
        }
    }
}

ngx_int_t
ngx_mcp_slot_take(ngx_mcp_upstream_t *up, ngx_mcp_slot_t *slot,
                  const ngx_str_t *server)
{
    ngx_mcp_slot_release(slot);

    slot->wq = get_queue(up, server);
    if (slot->wq == NULL) {
        return NGX_ERROR;
    }

    slot->state = NGX_MCP_SLOT_HELD;
    slot->wq->demand.held++;
    note_change(slot->wq);

    return NGX_OK;
}

ngx_int_t
ngx_mcp_slot_ask(ngx_mcp_upstream_t *up, ngx_mcp_slot_t *slot,
                 const ngx_str_t *server, ngx_flag_t urgent)
{
    wait_queue_t *wq;

    ngx_mcp_slot_release(slot);

    wq = get_queue(up, server);
    if (wq == NULL) {
        return NGX_ERROR;
    }

    if (wq->limit == NGX_MCP_UNLIMITED) {
        ngx_post_event(slot->event, &ngx_posted_events);
        return ngx_mcp_slot_take(up, slot, server);
    }

    slot->wq = wq;
    slot->state = NGX_MCP_SLOT_ASKED;
    slot->urgent = urgent != 0;
    slot->since = ngx_current_msec;
    slot->order = ngx_atomic_fetch_add(&up->zone->slots_asked, 1);
    slot->round = wq->round;

    wq->demand.waiting++;
    wq->demand.urgent += slot->urgent;

    ngx_queue_insert_tail((urgent ? &wq->urgent : &wq->ordinary), &slot->queue);
    note_change(wq);

    return NGX_OK;
}

void
ngx_mcp_slot_preemptible(ngx_mcp_slot_t *slot)
{
    if (slot->state != NGX_MCP_SLOT_HELD || slot->preempted) {
        return;
    }

    if (slot->preemptible) {
        ngx_queue_remove(&slot->queue);

    } else if (ngx_queue_empty(&slot->wq->preemptible)) {
        slot->wq->preempted = 0;
        note_change(slot->wq);
    }

    slot->preemptible = 1;
    slot->since = ngx_current_msec;

    ngx_queue_insert_tail(&slot->wq->preemptible, &slot->queue);
}

const ngx_str_t *
ngx_mcp_slot_server(ngx_mcp_slot_t *slot)
{
    return &slot->wq->server;
}

ngx_flag_t
ngx_mcp_slot_first_movable(ngx_mcp_slot_t *slot)
{
    ngx_queue_t *q = ngx_queue_prev(&slot->queue);
    ngx_queue_t *end = slot->urgent ? &slot->wq->urgent : &slot->wq->ordinary;

    while (q != end && !(slot_of(q))->movable) {
        q = ngx_queue_prev(q);
    }

    return q == end;
}

void
ngx_mcp_slot_release(ngx_mcp_slot_t *slot)
{
    if (slot->state == NGX_MCP_SLOT_NONE) {
        return;
    }

    if (slot->state != NGX_MCP_SLOT_HELD) {
        leave_queue(slot);

    } else {
        slot->wq->demand.held--;

        if (slot->preemptible) {
            ngx_queue_remove(&slot->queue);
        }
    }

    note_change(slot->wq);

    slot->state = NGX_MCP_SLOT_NONE;
    slot->urgent = 0;
    slot->preemptible = 0;
    slot->preempted = 0;
}

ngx_int_t
ngx_mcp_slots_start(ngx_cycle_t *cycle, ngx_mcp_upstream_t *up)
{
    up->slots = ngx_palloc(cycle->pool, sizeof(ngx_mcp_slots_t));
    if (up->slots == NULL) {
        return NGX_ERROR;
    }

    ngx_queue_init(&up->slots->queues);

    return NGX_OK;
}
