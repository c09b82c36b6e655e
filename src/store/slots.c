#include "store/slots.h"
#include "store/private.h"

#define POLL_PERIOD 150
#define RENEW_PERIOD 1000

typedef struct ngx_mcp_wait_queue_s {
    ngx_queue_t         queue;       /* in store->wait_queues */
    ngx_mcp_upstream_t *up;          /* whose server it is for */
    ngx_uint_t          limit;       /* the cap */
    ngx_mcp_lease_t    *lease;       /* this worker's demand, in the zone */
    ngx_flag_t          asking;      /* Redis has yet to answer that demand */
    ngx_uint_t          granted;     /* slots that the zone has given for it */
    ngx_event_t         event;       /* posted when the demand has changed */
    ngx_mcp_watch_t     watch;       /* fires when a stream is to yield */
    ngx_queue_t         urgent;      /* slots that wait, oldest first */
    ngx_queue_t         ordinary;    /* likewise */
    ngx_queue_t         preemptible; /* slots held, quietest first */
    ngx_mcp_demand_t    demand;    /* the counts; the rest is set when stated */
    ngx_uint_t          round;     /* how often the demand has been stated */
    ngx_msec_t          stated;    /* when that last was */
    ngx_msec_t          preempted; /* when a slot was last asked back, or 0 */
    ngx_flag_t          changed;   /* since it was stated */
} wait_queue_t;

#define slot_of(q) (ngx_queue_data(q, ngx_mcp_slot_t, queue))

static void
note_change(wait_queue_t *wq)
{
    wq->changed = 1;
    ngx_post_event(&wq->event, &ngx_posted_events);
}

#define queue_of(slot)                                                         \
    ((slot)->urgent ? &(slot)->wq->urgent : &(slot)->wq->ordinary)

/* The first stream that may move looks for another server, for them all. */
static void
wake_next_movable(ngx_mcp_slot_t *slot)
{
    ngx_queue_t *q = ngx_queue_next(&slot->queue);

    while (q != queue_of(slot) && !slot_of(q)->movable) {
        q = ngx_queue_next(q);
    }

    if (q != queue_of(slot)) {
        ngx_post_event(slot_of(q)->event, &ngx_posted_events);
    }
}

static void
leave_queue(ngx_mcp_slot_t *slot)
{
    if (slot->movable && ngx_mcp_slot_first_movable(slot)) {
        wake_next_movable(slot);
    }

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

/* What the other workers of this edge hold and want on one server. */
typedef struct {
    ngx_mcp_demand_t sum;     /* "oldest" and "quiet" are the least of theirs */
    ngx_uint_t       waiters; /* workers with a stream waiting */
    ngx_mcp_lease_t *victim;  /* has the quietest stream; may be this worker */
} rivals_t;

static void
survey_rivals(ngx_mcp_lease_t *mine, rivals_t *rivals)
{
    ngx_mcp_lease_t  *lease;
    ngx_mcp_demand_t *d, *sum = &rivals->sum;

    ngx_memzero(rivals, sizeof(rivals_t));

    ngx_mcp_each_of(lease, &mine->server->leases, of_subject) {
        d = &lease->demand;

        if (d->preemptible
            && (!rivals->victim
                || (ngx_msec_int_t) (d->quiet - sum->quiet) < 0))
        {
            rivals->victim = lease;
            sum->quiet = d->quiet;
        }

        if (lease == mine) {
            continue;
        }

        if (d->waiting + d->doubtful
            && (rivals->waiters++ == 0
                || (ngx_msec_int_t) (d->oldest - sum->oldest) < 0))
        {
            sum->oldest = d->oldest;
        }

        sum->held += d->held;
        sum->doubtful += d->doubtful;
        sum->waiting += d->waiting + d->doubtful;
        sum->urgent += d->urgent;
    }
}

/*
 * Urgent streams go first. A single free slot goes to the stream that has
 * waited longest on this edge; many at once are divided among the workers.
 */
static ngx_uint_t
fair_share(ngx_mcp_lease_t *lease, rivals_t *rivals, ngx_uint_t limit)
{
    ngx_mcp_demand_t *mine = &lease->demand;
    ngx_int_t room = (ngx_int_t) (limit - rivals->sum.held - mine->held);
    ngx_int_t urgent = ngx_max(ngx_min((ngx_int_t) mine->urgent, room), 0);
    ngx_int_t wanted = (ngx_int_t) (mine->waiting - mine->urgent);
    ngx_int_t spare;

    room -= urgent + (ngx_int_t) rivals->sum.urgent;
    spare = room - (ngx_int_t) lease->server->streams_elsewhere;

    if (rivals->waiters && spare < wanted + (ngx_int_t) rivals->sum.waiting) {
        spare = ngx_max(spare, 0) / (ngx_int_t) (rivals->waiters + 1);

        if (spare == 0
            && (ngx_msec_int_t) (mine->oldest - rivals->sum.oldest) <= 0) {
            spare = 1;
        }

        wanted = ngx_min(wanted, spare);
    }

    return urgent + ngx_max(ngx_min(wanted, room), 0);
}

/* Redis may give fewer than the zone has. op->arg is what the rivals hold. */
static ngx_mcp_result_e
on_slots(ngx_mcp_op_t *op, ngx_mcp_redis_reply_t *reply)
{
    wait_queue_t    *wq = op->data;
    ngx_uint_t       granted = wq->granted, others, unused;
    ngx_mcp_zone_t  *zone = op->up->zone;
    ngx_mcp_lease_t *lease = wq->lease;

    wq->asking = 0;

    ngx_mcp_zone_lock(zone);

    lease->demand.doubtful = 0;

    if (reply) {
        granted = ngx_min(ngx_mcp_reply_number(reply, 0), wq->granted);
        others = ngx_mcp_reply_number(reply, 1);

        lease->demand.held -= wq->granted - granted;
        lease->demand.waiting += wq->granted - granted;
        lease->server->streams_elsewhere = others - ngx_min(others, op->arg);

        if (ngx_mcp_reply_number(reply, 2)) {
            ngx_mcp_zone_notify(zone, &lease->id);
            ngx_mcp_worker_wake(op->up);
        }
    }

    ngx_mcp_zone_unlock(zone);

    unused = grant(wq, &wq->ordinary, grant(wq, &wq->urgent, granted));

    deny(wq, &wq->urgent);
    deny(wq, &wq->ordinary);

    if (unused || wq->changed || (granted && wq->demand.waiting)) {
        note_change(wq);
    }

    return NGX_MCP_RESULT_OK;
}

/* For an urgent stream, the worker with the quietest one gets a notice. */
static void
state_demand(wait_queue_t *wq)
{
    rivals_t            rivals;
    ngx_mcp_slot_t     *first = NULL;
    ngx_mcp_upstream_t *up = wq->up;
    ngx_mcp_lease_t    *lease = wq->lease;
    ngx_mcp_demand_t   *demand = &wq->demand;
    ngx_flag_t   preempt, remote = up->conf->redis && !up->zone->sync.down;
    ngx_mcp_op_t op = {up, NGX_MCP_SCRIPT_SLOTS, .handler = on_slots,
                       .least = 3, .data = wq};

    if (demand->waiting) {
        first = slot_of(ngx_queue_head(
            (ngx_queue_empty(&wq->ordinary) ? &wq->urgent : &wq->ordinary)));
        demand->oldest = first->order;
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

    ngx_mcp_zone_lock(up->zone);

    lease->demand = *demand;
    survey_rivals(lease, &rivals);

    wq->granted = fair_share(lease, &rivals, wq->limit);
    lease->demand.held += wq->granted;
    lease->demand.waiting -= wq->granted;
    lease->demand.urgent -= ngx_min(wq->granted, demand->urgent);

    /* one that Redis has refused before keeps its place while it asks again */

    if (remote && first && first->state == NGX_MCP_SLOT_WAITING) {
        lease->demand.doubtful = wq->granted;
    }

    if (preempt && lease->demand.urgent && rivals.victim && !remote) {
        ngx_mcp_zone_notify(up->zone, &rivals.victim->id);
        ngx_mcp_worker_wake(up);
    }

    ngx_mcp_zone_unlock(up->zone);

    if (!remote || wq->limit == NGX_MCP_UNLIMITED) {
        (void) on_slots(&op, NULL);
        return;
    }

    wq->asking = 1;
    op.arg = rivals.sum.held - rivals.sum.doubtful;
    ngx_mcp_op_run(
        &op, "Sknnnnii", &lease->server->name, &lease->id, wq->limit,
        demand->held, wq->granted, demand->urgent,
        demand->preemptible ? ngx_max(ngx_mcp_since(demand->quiet), 0) : -1,
        preempt);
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

    if (wq->changed && !wq->asking) {
        state_demand(wq);
    }
}

static wait_queue_t *
get_queue(ngx_mcp_upstream_t *up, const ngx_str_t *server)
{
    wait_queue_t *wq;

    ngx_mcp_each_of(wq, &up->store->wait_queues, queue) {
        if (ngx_mcp_str_equal(&wq->lease->server->name, server)) {
            return wq;
        }
    }

    wq = ngx_calloc(sizeof(wait_queue_t), up->log);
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

    wq->up = up;
    wq->limit = ngx_mcp_str_is(server, NGX_MCP_PARKING)
                    ? up->conf->parked
                    : up->conf->streams_per_server;

    ngx_queue_init(&wq->urgent);
    ngx_queue_init(&wq->ordinary);
    ngx_queue_init(&wq->preemptible);
    ngx_queue_insert_tail(&up->store->wait_queues, &wq->queue);

    ngx_mcp_event_init(&wq->event, on_event, wq, up->log);
    ngx_mcp_watch(up, &wq->watch, &wq->lease->id, &wq->event);

    return wq;
}

void
ngx_mcp_slots_tick(ngx_mcp_upstream_t *up)
{
    wait_queue_t  *wq;
    ngx_msec_int_t age;

    ngx_mcp_each_of(wq, &up->store->wait_queues, queue) {
        age = ngx_mcp_since(wq->stated);

        if (wq->demand.waiting ? age >= (up->conf->redis ? POLL_PERIOD : 1)
                               : wq->demand.held && age >= RENEW_PERIOD)
        {
            note_change(wq);

        } else if (!wq->demand.waiting && !wq->demand.held && !wq->changed
                   && !wq->asking)
        {
            ngx_queue_remove(&wq->queue);
            ngx_mcp_unwatch(up, &wq->watch);
            ngx_mcp_event_cancel(&wq->event);
            ngx_mcp_lease_release(up, &wq->lease);
            ngx_free(wq);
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

    ngx_queue_insert_tail(queue_of(slot), &slot->queue);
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
    return &slot->wq->lease->server->name;
}

ngx_flag_t
ngx_mcp_slot_first_movable(ngx_mcp_slot_t *slot)
{
    ngx_queue_t *q = ngx_queue_prev(&slot->queue);
    ngx_queue_t *end = queue_of(slot);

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
