/* mcp_call_metrics: how each call went, and how long it took. */

#ifndef NGX_MCP_PROXY_METER_H
#define NGX_MCP_PROXY_METER_H

#include "http/request.h"
#include "shm/calls.h"

typedef struct ngx_mcp_meter_s {
    ngx_mcp_ctx_t *ctx;     /* the request */
    ngx_mcp_call_t call;    /* what it is counted as */
    ngx_flag_t     settled; /* the request has no more to do with it */
    ngx_flag_t     left;    /* a stream is to count it */
    ngx_mcp_result_scanner_t scanner; /* of the server's latest message */
} ngx_mcp_meter_t;

/* Sets ctx->meter, if the request is a call. */
void ngx_mcp_meter_start(ngx_mcp_ctx_t *ctx);

/* It goes to its server now. */
void ngx_mcp_meter_send(ngx_mcp_meter_t *meter);

/* The first bytes of a message for the client, or all of them. */
void ngx_mcp_meter_message(ngx_mcp_meter_t *meter, const ngx_str_t *head);

/* The request is over. */
void ngx_mcp_meter_stop(ngx_mcp_meter_t *meter);

#endif
