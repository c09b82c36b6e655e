/*
 * A loopback or unix address names another server on each host. An edge calls
 * its own host's by the address, and another host's by the address and that
 * host's tag: "127.0.0.1:9001@5f3a9c01b7e2".
 */

#ifndef NGX_MCP_UPSTREAM_HOST_H
#define NGX_MCP_UPSTREAM_HOST_H

#include "core/conf.h"
#include "format/id.h"
#include "format/record.h"

/* This host's, with its "@". */
const ngx_str_t *ngx_mcp_host_tag(void);

/* What makes a server's name mean the same on every host; often nothing. */
const ngx_str_t *ngx_mcp_host_suffix(const ngx_str_t *server);

/*
 * That suffix for what a client is to carry, and the way to add it. It is NULL
 * without Redis: there is then one host, whose name may change.
 */
const ngx_str_t *ngx_mcp_host_of(ngx_mcp_upstream_t *up,
                                 const ngx_str_t    *server);
ngx_int_t        ngx_mcp_host_qualify(ngx_mcp_upstream_t *up, ngx_pool_t *pool,
                                      ngx_str_t *server);

/* Takes this host's own tag off again. */
void ngx_mcp_host_localize(ngx_str_t *server);

/* The name without any host's tag. */
ngx_str_t ngx_mcp_host_address(const ngx_str_t *server);

/* Whether only another host can reach the server. */
#define ngx_mcp_server_is_remote(server)                                       \
    (ngx_mcp_host_address(server).len != (server)->len)

/* Makes the name that this edge uses from an address on the host "tag". */
ngx_int_t ngx_mcp_host_name(ngx_pool_t *pool, const ngx_str_t *tag,
                            ngx_str_t *server);

/* As ngx_mcp_record_encode() and _decode(), for what other hosts read. */
ngx_int_t ngx_mcp_record_export(ngx_pool_t             *pool,
                                const ngx_mcp_record_t *record,
                                ngx_str_t              *value);
ngx_int_t ngx_mcp_record_import(ngx_pool_t *pool, const ngx_str_t *value,
                                ngx_mcp_record_t *record);

#endif
