/*
 * The times, in milliseconds, that edges and workers rely on in each other.
 * The build puts them into the Lua scripts, wherever those have their names.
 */

#ifndef NGX_MCP_CORE_TIMING_H
#define NGX_MCP_CORE_TIMING_H

/* Each worker's timer runs at the multiples of this. */
#define NGX_MCP_TICK 100

/* An edge reads the change log this often. */
#define NGX_MCP_SYNC_PERIOD (2 * NGX_MCP_TICK)

/* It asks about the servers this often, and syncs this often while it rests. */
#define NGX_MCP_SURVEY_PERIOD (5 * NGX_MCP_SYNC_PERIOD)
#define NGX_MCP_REST_PERIOD (10 * NGX_MCP_SYNC_PERIOD)

/* For an item of the change log to reach every edge. */
#define NGX_MCP_SPREAD_TIME (2 * NGX_MCP_SYNC_PERIOD + NGX_MCP_TICK)

/* And for such an edge to act on it. */
#define NGX_MCP_YIELD_TIME (NGX_MCP_SPREAD_TIME + NGX_MCP_SYNC_PERIOD)

/* An edge that has not synced for this long may know more than Redis. */
#define NGX_MCP_SILENT_TIME (3 * NGX_MCP_SPREAD_TIME)

/* Another worker takes over a sync or a scan after this long. */
#define NGX_MCP_TURN_TIME (10 * NGX_MCP_SYNC_PERIOD)

/* A request says this often that it still uses its session. */
#define NGX_MCP_RENEW_PERIOD 1000

/* So live workers count their requests again within this time. */
#define NGX_MCP_RECOUNT_TIME (NGX_MCP_RENEW_PERIOD + 500)

/* And the DELETE of a server's session waits this long for its calls. */
#define NGX_MCP_MOVE_GRACE (3 * NGX_MCP_RENEW_PERIOD)

/* A worker says this often that it is alive, and its leases last this long. */
#define NGX_MCP_BEAT_PERIOD 2000
#define NGX_MCP_LEASE_TIME (3 * NGX_MCP_BEAT_PERIOD + 1000)

/* How long a recovery's lock lasts, unless it is taken again. */
#define NGX_MCP_LOCK_TIME 6000

#endif
