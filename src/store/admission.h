/* Finds room for a session: in the zone, with its client, on a server. */

#ifndef NGX_MCP_STORE_ADMISSION_H
#define NGX_MCP_STORE_ADMISSION_H

#include "store/store.h"
#include "upstream/servers.h"

typedef struct ngx_mcp_admission_s ngx_mcp_admission_t;

/* "refusal" is 0 if there is room. It may run at once. */
typedef void (*ngx_mcp_admitted_pt)(ngx_mcp_admission_t *admission,
                                    ngx_mcp_outcome_e    refusal);

/* The owner zeroes it and sets the first six fields. */
struct ngx_mcp_admission_s {
    ngx_mcp_route_t    *route;      /* gets the client's reservation */
    ngx_connection_t   *connection; /* to run posted requests on, or NULL */
    ngx_flag_t          opens;      /* the session is new to the zone */
    ngx_mcp_admitted_pt handler;    /* hears the result */
    void               *data;       /* for the handler */
    ngx_mcp_hash_t      client;     /* whose cap applies; empty for nobody's */

    ngx_mcp_query_t   query;   /* asks the store */
    ngx_event_t       timer;   /* paces the wait for an eviction */
    ngx_mcp_outcome_e refusal; /* the outcome if eviction does not help */
    ngx_array_t *servers; /* where a victim is sought; NULL: with the client */
    ngx_uint_t   evictions;               /* begun so far */
    void (*step)(ngx_mcp_admission_t *a); /* how far the last one is */
    ngx_msec_t since;                     /* when it got there */
};

/* "moving" is the session that is to change its server, or NULL. */
void ngx_mcp_admit(ngx_mcp_admission_t           *admission,
                   const ngx_mcp_record_header_t *moving);

void ngx_mcp_admission_cancel(void *admission);

/* Gives back what a session that was not opened held. */
void ngx_mcp_reservation_free(ngx_mcp_upstream_t    *up,
                              ngx_mcp_reservation_t *reservation);

#endif
