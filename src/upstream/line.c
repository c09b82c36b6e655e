/*
 * Each worker has its own lines, and shows their first tickets in the zone.
 * Workers compete only for the max_conns of an upstream that has a "zone", and
 * only with those of their own configuration: nginx counts nothing else
 * together.
 */

#include "upstream/line.h"

/*
 * A server that has just returned gets this many calls from a worker at once.
 * Each response and each step adds one, until the time is over.
 */
#define GENTLE_CALLS 4
#define GENTLE_STEP 64
#define GENTLE_TIME 2000

/* Requests that one line gives up before other events have their turn. */
#define MAX_AT_ONCE 64

/* A worker that has not looked at its lines for this long holds up no other. */
#define STALL_TIME 1000

#define ABSENT                                                                 \
    (NGX_MCP_PEER_REFUSING | NGX_MCP_PEER_UNHEALTHY | NGX_MCP_PEER_MOVING)

#define turn_of(n) ngx_rbtree_data(n, ngx_mcp_turn_t, node)

/* What a server can take now. */
typedef struct {
    ngx_uint_t conditions; /* DOWN also if unlisted, BUSY also if gentle */
    ngx_flag_t limited;    /* it has max_conns or a gentle start */
    ngx_flag_t shared;     /* other workers count towards that max_conns */
    ngx_flag_t own;        /* it has room for its own line */
    ngx_flag_t any;        /* and for the line for any server */
} room_t;

/* 0 stands for no ticket, which comes after all. */
static ngx_flag_t
is_before(ngx_uint_t ticket, ngx_uint_t other)
{
    return ticket && (other == 0 || (ngx_int_t) (ticket - other) < 0);
}

static ngx_rbtree_t *
line_of(ngx_mcp_upstream_t *up, ngx_mcp_backend_t *backend)
{
    return backend ? &backend->line.turns : &up->worker->line;
}

static ngx_mcp_turn_t *
first_in(ngx_rbtree_t *line)
{
    return line->root == line->sentinel
               ? NULL
               : turn_of(ngx_rbtree_min(line->root, line->sentinel));
}

static void
show_first(ngx_mcp_upstream_t *up, ngx_mcp_backend_t *backend)
{
    ngx_mcp_turn_t *turn = first_in(line_of(up, backend));
    ngx_uint_t      ticket = turn ? turn->node.key : 0;
    ngx_uint_t     *first =
        backend ? &backend->lease->first : &up->worker->holder->first;
    ngx_uint_t *lines =
        backend ? &backend->lease->server->lines : &up->zone->lines;

    if ((ticket == 0) == (*first == 0)) {
        *first = ticket;
        return;
    }

    ngx_mcp_zone_lock(up->zone);
    *lines = ticket ? *lines + 1 : *lines - 1;
    *first = ticket;
    up->worker->holder->served = ngx_current_msec;
    ngx_mcp_zone_unlock(up->zone);
}

static void
insert(ngx_mcp_turn_t *turn)
{
    ngx_mcp_upstream_t *up = turn->route->up;

    if (turn->backend && turn->movable) {
        turn->backend->line.movable++;
    }

    turn->lined = 1;
    turn->node.key = turn->route->ticket;
    ngx_rbtree_insert(line_of(up, turn->backend), &turn->node);
    show_first(up, turn->backend);
}

/* The zone has its ticket until the next show_first(). */
static void
step_out(ngx_mcp_turn_t *turn)
{
    if (turn->backend && turn->movable) {
        turn->backend->line.movable--;
    }

    turn->lined = 0;
    ngx_rbtree_delete(line_of(turn->route->up, turn->backend), &turn->node);
}

static void
take_out(ngx_mcp_turn_t *turn)
{
    ngx_mcp_upstream_t *up = turn->route->up;
    ngx_mcp_backend_t  *backend = turn->backend;

    if (turn->lined) {
        step_out(turn);
    }

    if (backend) {
        backend->line.waiting[turn->route->purpose]--;
        backend->lease->queued--;
        backend->refs--;
    }

    up->worker->turns--;
    turn->backend = NULL;
    turn->waiting = 0;
}

void
ngx_mcp_line_ticket(ngx_mcp_route_t *route)
{
    while (route->ticket == 0) {
        route->ticket = ngx_atomic_fetch_add(&route->up->zone->tickets, 1);
    }
}

void
ngx_mcp_line_choose(ngx_mcp_turn_t *turn, ngx_mcp_backend_t *backend)
{
    ngx_mcp_upstream_t *up = turn->route->up;

    ngx_mcp_line_ticket(turn->route);

    if (backend && !(turn->movable && ngx_mcp_backend_is_away(up, backend))) {
        turn->backend = backend;
        backend->line.waiting[turn->route->purpose]++;
        backend->lease->queued++;
        backend->refs++;
    }

    turn->waiting = 1;

    if (up->worker->turns++ == 0) {
        ngx_post_event(&up->worker->on_room, &ngx_posted_events);
    }
}

void
ngx_mcp_line_join(ngx_mcp_turn_t *turn)
{
    ngx_mcp_upstream_t *up = turn->route->up;

    insert(turn);

    if (first_in(line_of(up, turn->backend)) == turn) {
        ngx_post_event(&up->worker->on_room, &ngx_posted_events);
    }
}

void
ngx_mcp_line_leave(ngx_mcp_turn_t *turn)
{
    ngx_flag_t          was_first;
    ngx_mcp_backend_t  *backend = turn->backend;
    ngx_mcp_upstream_t *up;

    if (!turn->waiting) {
        return;
    }

    up = turn->route->up;
    was_first = first_in(line_of(up, backend)) == turn;

    take_out(turn);

    if (was_first) {
        show_first(up, backend);

        /* another worker may have left a connection to it */
        ngx_post_event(&up->worker->on_room, &ngx_posted_events);
    }
}

void
ngx_mcp_line_freed(ngx_mcp_upstream_t *up, ngx_mcp_backend_t *backend)
{
    backend->line.freed++;

    if (backend->lease->server->lines || up->zone->lines) {
        ngx_post_event(&up->worker->on_room, &ngx_posted_events);
    }
}

static room_t
find_room(ngx_mcp_upstream_t *up, ngx_mcp_backend_t *backend)
{
    room_t                        room = {0};
    ngx_mcp_line_t               *line = &backend->line;
    ngx_msec_int_t                back = ngx_mcp_since(line->absent);
    ngx_http_upstream_rr_peer_t  *peer;
    ngx_http_upstream_rr_peers_t *peers;

    room.conditions = ngx_mcp_own_conditions(up, backend->lease->server);
    peer = ngx_mcp_peer_lock(up, &backend->name, backend, 0, &peers);

    if (peer) {
        room.conditions |= ngx_mcp_peer_conditions(peer);
        room.limited = peer->max_conns != 0;
#if (NGX_HTTP_UPSTREAM_ZONE)
        room.shared = room.limited && peers->shpool;
#endif
        ngx_http_upstream_rr_peers_unlock(peers);

    } else {
        room.conditions |= NGX_MCP_PEER_DOWN;
    }

    if (line->absent && back < GENTLE_TIME && !(room.conditions & ABSENT)) {
        room.limited = 1;

        if (backend->running[NGX_MCP_PURPOSE_CALL]
            >= GENTLE_CALLS + line->freed + (ngx_uint_t) back / GENTLE_STEP)
        {
            room.conditions |= NGX_MCP_PEER_BUSY;
        }
    }

    /* a request for a server that has left learns that by being routed */

    room.own = (room.conditions & NGX_MCP_PEER_DOWN)
               || !ngx_mcp_server_check(NGX_MCP_WORK_QUEUED, room.conditions);
    room.any = !ngx_mcp_server_check(NGX_MCP_WORK_QUEUED_NEW, room.conditions);

    return room;
}

/* This worker's oldest request that the server has room for, or NULL. */
static ngx_mcp_turn_t *
find_next(ngx_mcp_upstream_t *up, ngx_mcp_backend_t *backend, room_t *room)
{
    ngx_mcp_turn_t *own = room->own ? first_in(&backend->line.turns) : NULL;
    ngx_mcp_turn_t *any = room->any ? first_in(&up->worker->line) : NULL;

    return own && (any == NULL || is_before(own->node.key, any->node.key))
               ? own
               : any;
}

static ngx_flag_t
competes(ngx_mcp_upstream_t *up, ngx_mcp_holder_t *holder)
{
    return holder != up->worker->holder
           && holder->cycle == up->worker->holder->cycle
           && ngx_mcp_since(holder->served) < STALL_TIME;
}

/* Whether another worker has an older request for the room. It is woken. */
static ngx_flag_t
yields(ngx_mcp_upstream_t *up, ngx_mcp_backend_t *backend, room_t *room,
       ngx_uint_t ticket)
{
    ngx_queue_t      *q;
    ngx_mcp_lease_t  *lease;
    ngx_mcp_holder_t *holder, *rival = NULL;
    ngx_mcp_server_t *server = backend->lease->server;

    if (!room->shared || !room->own
        || (server->lines == 0 && up->zone->lines == 0)) {
        return 0;
    }

    ngx_mcp_zone_lock(up->zone);

    ngx_mcp_each(q, &server->leases) {
        lease = ngx_queue_data(q, ngx_mcp_lease_t, of_subject);

        if (is_before(lease->first, ticket) && competes(up, lease->holder)) {
            ticket = lease->first;
            rival = lease->holder;
        }
    }

    ngx_mcp_each(q, &up->zone->holders) {
        holder = ngx_queue_data(q, ngx_mcp_holder_t, queue);

        if (room->any && is_before(holder->first, ticket)
            && competes(up, holder)) {
            ticket = holder->first;
            rival = holder;
        }
    }

    if (rival) {
        ngx_mcp_debug_log(up->log, "leaves server \"%V\" to worker %P",
                          &backend->name, rival->pid);
        ngx_mcp_wake(rival);
    }

    ngx_mcp_zone_unlock(up->zone);

    return rival != NULL;
}

static ngx_flag_t
is_owed(ngx_mcp_route_t *route, ngx_mcp_backend_t *backend, room_t *room)
{
    ngx_mcp_turn_t *next;

    if (!room->limited || (room->conditions & NGX_MCP_PEER_BUSY)) {
        return room->limited;
    }

    next = find_next(route->up, backend, room);

    return (next && is_before(next->node.key, route->ticket))
           || yields(route->up, backend, room, route->ticket);
}

/* A request that no server would take goes on, to fail or to be moved. */
ngx_flag_t
ngx_mcp_line_must_wait(ngx_mcp_route_t *route)
{
    room_t              room;
    ngx_flag_t          full = 0;
    ngx_queue_t        *q;
    ngx_mcp_backend_t  *backend;
    ngx_mcp_upstream_t *up = route->up;

    if (route->pinned) {
        backend = ngx_mcp_backend_find(up, &route->server);

        if (backend == NULL || ngx_mcp_backend_is_away(up, backend)) {
            return 0;
        }

        room = find_room(up, backend);

        return !(room.conditions & NGX_MCP_PEER_DOWN)
               && is_owed(route, backend, &room);
    }

    ngx_mcp_each(q, &up->worker->backends) {
        backend = ngx_mcp_backend_of(q);
        room = find_room(up, backend);

        if (ngx_mcp_server_check(NGX_MCP_WORK_QUEUED_NEW,
                                 room.conditions & ~NGX_MCP_PEER_BUSY))
        {
            continue;
        }

        if (!is_owed(route, backend, &room)) {
            return 0;
        }

        full = 1;
    }

    return full;
}

/* Those that waited for a busy server need not wait for a dead one. */
static void
move_to_any(ngx_mcp_upstream_t *up, ngx_mcp_backend_t *backend)
{
    ngx_rbtree_t      *line = &backend->line.turns;
    ngx_rbtree_node_t *node = &first_in(line)->node;
    ngx_mcp_turn_t    *turn;

    while (backend->line.movable) {
        turn = turn_of(node);
        node = ngx_rbtree_next(line, node);

        if (turn->movable) {
            ngx_mcp_debug_log(turn->route->pool->log, "waits for any server");
            take_out(turn);
            ngx_mcp_line_choose(turn, NULL);
            insert(turn);
        }
    }

    show_first(up, backend);
}

/*
 * Its ticket stays in the zone while the handler takes the connection. Another
 * worker would otherwise find that free, and owed to nobody.
 */
static void
release(ngx_mcp_upstream_t *up, ngx_mcp_turn_t *turn)
{
    ngx_mcp_backend_t *backend = turn->backend;

    if (!turn->stranded && turn->defers && turn->defers(turn)) {
        step_out(turn);

    } else {
        take_out(turn);
        turn->handler(turn);
    }

    show_first(up, backend);
}

/* Whether a reload has taken it away, or marked it "down". */
#define is_dropped(up, server) ((server)->cycle != (up)->zone->cycle)

/* Whether a newer configuration has a server that answers, and this has not. */
static ngx_flag_t
has_successor(ngx_mcp_upstream_t *up)
{
    ngx_flag_t         found = 0;
    ngx_queue_t       *q;
    ngx_mcp_server_t  *server;
    ngx_mcp_backend_t *backend;

    ngx_mcp_zone_lock(up->zone);

    ngx_mcp_each(q, &up->zone->servers) {
        server = ngx_queue_data(q, ngx_mcp_server_t, queue);
        backend = ngx_mcp_backend_find(up, &server->name);

        if (!is_dropped(up, server) && (backend == NULL || !backend->line.up)
            && !(ngx_mcp_own_conditions(up, server) & ABSENT))
        {
            found = 1;
        }
    }

    ngx_mcp_zone_unlock(up->zone);

    return found;
}

static ngx_int_t
strand(ngx_mcp_upstream_t *up, ngx_rbtree_t *line)
{
    ngx_uint_t      n;
    ngx_mcp_turn_t *turn;

    for (n = 0; (turn = first_in(line)) != NULL; n++) {
        if (n == MAX_AT_ONCE) {
            return NGX_AGAIN;
        }

        turn->stranded = 1;
        release(up, turn);
    }

    return NGX_OK;
}

static ngx_int_t
serve_backend(ngx_mcp_upstream_t *up, ngx_mcp_backend_t *backend, room_t *room)
{
    ngx_uint_t      n;
    ngx_mcp_turn_t *turn;

    for (n = 0; n < MAX_AT_ONCE; n++) {
        *room = find_room(up, backend);
        turn = find_next(up, backend, room);

        if (yields(up, backend, room, turn ? turn->node.key : 0)
            || turn == NULL) {
            return NGX_OK;
        }

        /* a ticket that has just gone may have taken the room with it */

        if (room->shared) {
            *room = find_room(up, backend);
        }

        if (find_next(up, backend, room) == turn) {
            release(up, turn);
        }
    }

    return NGX_AGAIN;
}

ngx_int_t
ngx_mcp_line_serve(ngx_mcp_upstream_t *up)
{
    room_t             room;
    ngx_int_t          rc = NGX_OK;
    ngx_flag_t         away, open = 0, kept = 0;
    ngx_queue_t       *q;
    ngx_mcp_server_t  *server;
    ngx_mcp_backend_t *backend;
    ngx_mcp_worker_t  *worker = up->worker;

    ngx_flag_t outdated =
        ngx_exiting && is_before(worker->holder->cycle, up->zone->cycle);

    worker->holder->served = ngx_current_msec;
    worker->holder->woken = 0;

    ngx_mcp_each(q, &worker->backends) {
        backend = ngx_mcp_backend_of(q);
        server = backend->lease->server;

        if (server->lines == 0 && up->zone->lines == 0) {
            continue;
        }

        away = ngx_mcp_backend_is_away(up, backend);

        if (ngx_mcp_own_conditions(up, server) & ABSENT) {
            backend->line.absent = ngx_current_msec;
            backend->line.freed = 0;
        }

        if (away && backend->line.movable) {
            move_to_any(up, backend);
            rc = NGX_AGAIN;
        }

        if (serve_backend(up, backend, &room) != NGX_OK
            || (outdated && away && is_dropped(up, server)
                && strand(up, &backend->line.turns) != NGX_OK))
        {
            rc = NGX_AGAIN;
        }

        if (!ngx_mcp_server_check(NGX_MCP_WORK_QUEUED_NEW,
                                  room.conditions & ~NGX_MCP_PEER_BUSY))
        {
            open = 1;
        }

        if (backend->line.up && !is_dropped(up, server)) {
            kept = 1;
        }
    }

    if (rc != NGX_OK || open || first_in(&worker->line) == NULL) {
        return rc;
    }

    /* DNS has brought a server that has no backend yet */

    if (ngx_mcp_server_available(up, NGX_MCP_WORK_QUEUED_NEW, NULL)) {
        worker->listed = 0;
        ngx_mcp_worker_wake(up);
        return NGX_OK;
    }

    return outdated && (!kept || has_successor(up)) ? strand(up, &worker->line)
                                                    : NGX_OK;
}
