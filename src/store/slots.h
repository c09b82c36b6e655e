/* A worker's streams queue here for the slots of each server. */

#ifndef NGX_MCP_STORE_SLOTS_H
#define NGX_MCP_STORE_SLOTS_H

#include "core/conf.h"

/* Parked streams are counted as the slots of a server with this name. */
#define NGX_MCP_PARKING "(parked)"

typedef enum {
    NGX_MCP_SLOT_NONE = 0,
    NGX_MCP_SLOT_ASKED,   /* the store has yet to answer */
    NGX_MCP_SLOT_WAITING, /* none was free; it keeps its place in the queue */
    NGX_MCP_SLOT_HELD
} ngx_mcp_slot_e;

typedef struct {
    ngx_event_t   *event; /* posted at each change; set by its owner */
    ngx_mcp_slot_e state; /* how far its request has come */
    struct ngx_mcp_wait_queue_s *wq; /* its server's queues */
    ngx_queue_t queue;         /* among those that wait, or are preemptible */
    ngx_msec_t  since;         /* when it asked, or had its last event */
    ngx_uint_t  order;         /* its place among this edge's streams */
    ngx_uint_t  round;         /* the wait queue's round when it asked */
    unsigned    movable:1;     /* any server would do; set by its owner */
    unsigned    urgent:1;      /* a quiet stream is preempted for it */
    unsigned    preemptible:1; /* it may be preempted itself */
    unsigned    preempted:1;   /* and now it is to */
} ngx_mcp_slot_t;

void ngx_mcp_slots_tick(ngx_mcp_upstream_t *up);

ngx_int_t ngx_mcp_slot_ask(ngx_mcp_upstream_t *up, ngx_mcp_slot_t *slot,
                           const ngx_str_t *server, ngx_flag_t urgent);

/* Counts a stream whatever the cap says. */
ngx_int_t ngx_mcp_slot_take(ngx_mcp_upstream_t *up, ngx_mcp_slot_t *slot,
                            const ngx_str_t *server);

/* The stream has just had an event, and may be preempted from now on. */
void ngx_mcp_slot_preemptible(ngx_mcp_slot_t *slot);

/* The server of a slot that is asked for or held. */
const ngx_str_t *ngx_mcp_slot_server(ngx_mcp_slot_t *slot);

/* Whether no movable slot is ahead of this waiting one. */
ngx_flag_t ngx_mcp_slot_first_movable(ngx_mcp_slot_t *slot);

void ngx_mcp_slot_release(ngx_mcp_slot_t *slot);

#endif
