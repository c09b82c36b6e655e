/*
 * A pin keeps requests on one server: a session, a task, a key or a shared
 * session. A legacy route names a session, and a request state its server.
 */

#ifndef NGX_MCP_PROXY_PIN_H
#define NGX_MCP_PROXY_PIN_H

#include "http/request.h"

/* Between two looks at a record or a server that may be about to come. */
#define NGX_MCP_PIN_POLL 100

/* A kind of pin. */
typedef struct ngx_mcp_pin_s {
    /* The key of its record; NULL for the request's session. */
    void (*name)(ngx_mcp_ctx_t *ctx, ngx_mcp_hash_t *key);

    /* Takes the request over. q->result is OK or NONE. */
    void (*handler)(ngx_mcp_ctx_t *ctx, ngx_mcp_query_t *q);

    ngx_uint_t load;     /* flags of ngx_mcp_store_load() */
    unsigned   cached:1; /* the zone's copy will do, in place of that */
    unsigned   closes:1; /* fail_closed applies */
    unsigned   guards:1; /* it is absent only if the store has said so */
    unsigned   awaits:1; /* it waits for another edge to write it back */
} ngx_mcp_pin_t;

#define ngx_mcp_pin_closed(ctx)                                                \
    ((ctx)->up->conf->fail_closed && ngx_mcp_store_down((ctx)->up))

#define ngx_mcp_pin_is_missing(ctx, server)                                    \
    (ngx_mcp_server_listing((ctx)->up, server) == NGX_MCP_LISTING_MISSING)

/* Looks a pin up, and calls its handler or fails the request. */
void ngx_mcp_pin_find(ngx_mcp_ctx_t *ctx, const ngx_mcp_pin_t *pin);

/*
 * For a server that this edge does not list: SERVER_GONE if no live edge does,
 * or STORE_UNAVAILABLE or SERVER_UNLISTED if that cannot be settled. With 0 the
 * request is taken over: it has failed, or will take the step "again".
 */
ngx_mcp_outcome_e ngx_mcp_pin_has_left(ngx_mcp_ctx_t   *ctx,
                                       const ngx_str_t *server,
                                       ngx_mcp_read_e   trust,
                                       ngx_mcp_step_pt  again);

/* Sends the request to ctx->record's server, with this backend id. */
void ngx_mcp_pin_forward(ngx_mcp_ctx_t *ctx, const ngx_str_t *backend_id);

#endif
