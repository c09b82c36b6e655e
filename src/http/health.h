/* mcp_health_check: probes each server through the location's own pass. */

#ifndef NGX_MCP_HTTP_HEALTH_H
#define NGX_MCP_HTTP_HEALTH_H

#include "http/request.h"

/* Begins the probes that are due, unless another worker has. */
void ngx_mcp_health_tick(ngx_mcp_upstream_t *up);

/* Connects to each server that refuses, unless some worker just has. */
void ngx_mcp_dial(ngx_mcp_upstream_t *up);

/* At a response's header: has the probes go where this client was served. */
void ngx_mcp_health_note_endpoint(ngx_mcp_ctx_t *ctx);

#endif
