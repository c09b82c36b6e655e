/* mcp_state_path: carries a zone's secret and records over to the next zone. */

#ifndef NGX_MCP_STORE_STATE_H
#define NGX_MCP_STORE_STATE_H

#include "core/conf.h"

/* In the master, once a start or a reload can no longer be refused. */
ngx_int_t ngx_mcp_state_init(ngx_cycle_t *cycle);

/* In the master, after its workers have gone. */
void ngx_mcp_state_exit(ngx_cycle_t *cycle);

/* In a worker. The tick returns whether it has more to do at once. */
void       ngx_mcp_state_start(ngx_mcp_upstream_t *up);
ngx_flag_t ngx_mcp_state_tick(ngx_mcp_upstream_t *up);
void       ngx_mcp_state_stop(ngx_mcp_upstream_t *up);

/*
 * Whether a session that was opened at that time, and has no record, must have
 * ended. "young" says that the store has lost no write since then.
 */
ngx_flag_t ngx_mcp_state_complete(ngx_mcp_upstream_t *up, uint64_t issued,
                                  ngx_flag_t young);

#endif
