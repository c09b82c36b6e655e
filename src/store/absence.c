#include "store/absence.h"
#include "store/state.h"

/* A client may be this much quicker than the write of its record. */
#define YOUNG_ID 5000

/* Within this time, an edge that saw an outage has moved the epoch. */
#define YOUNG_ZONE 30000

ngx_flag_t
ngx_mcp_store_has_ended(ngx_mcp_query_t *q, uint64_t issued)
{
    ngx_mcp_upstream_t *up = q->up;
    int64_t             age = (int64_t) (ngx_mcp_store_time(up) - issued);
    ngx_msec_int_t      uptime = ngx_mcp_since(up->zone->created);

    /* its write may be on its way, or have been lost with the last run */

    if (up->conf->redis
        && (age < YOUNG_ID || (age > uptime && uptime < YOUNG_ZONE)))
    {
        return 0;
    }

    return q->trust == NGX_MCP_READ_AUTHORITATIVE && age > -YOUNG_ID
           && ngx_mcp_state_complete(up, issued, age < (int64_t) q->lossless);
}
