/*
 * Whatever relies on how nginx works inside, rather than on its interface for
 * modules. Check these against the source of each new nginx.
 */

#ifndef NGX_MCP_HTTP_INTERNALS_H
#define NGX_MCP_HTTP_INTERNALS_H

#include "http/detached.h"

/* Whether the upstream has finished, or never began. */
#define ngx_mcp_upstream_over(r)                                               \
    ((r)->upstream == NULL || (r)->upstream->cleanup == NULL)

/* A main request on a fake connection, which has no client; or NULL. */
ngx_http_request_t *ngx_mcp_fake_request(const ngx_mcp_snapshot_t *t,
                                         ngx_log_t                *log);
ngx_int_t ngx_mcp_fake_header(ngx_http_request_t *r, const ngx_str_t *name,
                              const ngx_str_t *value);
ngx_int_t ngx_mcp_fake_init_worker(ngx_cycle_t *cycle);

/* Closes a request's upstream, and leaves the request to the caller. */
void ngx_mcp_upstream_drop(ngx_http_request_t *r);

/* Ends a request at once, although its upstream may still be running. */
void ngx_mcp_terminate(ngx_http_request_t *r);

/* Lets the server be silent for longer than proxy_read_timeout. */
void ngx_mcp_clear_read_timeout(ngx_http_request_t *r);

/* These switch off proxy_buffering, and limit_rate and gzip. */
void ngx_mcp_response_unbuffer(ngx_http_request_t *r);
void ngx_mcp_response_unthrottle(ngx_http_request_t *r);

/* A location's settings, with a copy of the core module's to be changed. */
void **ngx_mcp_copy_loc_conf(ngx_conf_t *cf, void **loc_conf,
                             ngx_http_core_loc_conf_t **core);

/* Reads the body in the rewrite phase; returns what its handler is to. */
ngx_int_t ngx_mcp_read_body_in_phase(ngx_http_request_t             *r,
                                     ngx_http_client_body_handler_pt handler);

/* Has the handler that was last added to a phase run after the others. */
void ngx_mcp_run_last(ngx_conf_t *cf, ngx_http_phases phase);

/*
 * Writes to the access logs of a request that goes on. "ctx" is a copy of its
 * context with a pool of its own, and is spent afterwards.
 */
void ngx_mcp_log_access(ngx_mcp_ctx_t *ctx, ngx_msec_t duration);

/* Drops what ignore_invalid_headers would have, apart from "Mcp-Param-*". */
ngx_int_t ngx_mcp_invalid_headers_handler(ngx_http_request_t *r);

/* What one of nginx's directives installs, or NULL. */
typedef struct {
    ngx_http_handler_pt       handler;       /* as proxy_pass does */
    ngx_http_upstream_init_pt init_upstream; /* as least_conn does */
} ngx_mcp_installed_t;

/* "module" is NULL if nginx was built without it. */
ngx_mcp_installed_t ngx_mcp_try_directive(ngx_conf_t *cf, ngx_module_t *module,
                                          const ngx_str_t *words,
                                          ngx_uint_t       count);

/* The init_upstream that was set last, apart from that of "keepalive". */
ngx_http_upstream_init_pt
ngx_mcp_last_balancer(ngx_conf_t *cf, ngx_http_upstream_srv_conf_t *uscf,
                      ngx_module_t *keepalive);

#endif
