/* What it means that a load has found no record, or an old one. */

#ifndef NGX_MCP_STORE_ABSENCE_H
#define NGX_MCP_STORE_ABSENCE_H

#include "store/store.h"

/* Whether a session whose id was issued then, and was not found, has ended. */
ngx_flag_t ngx_mcp_store_has_ended(ngx_mcp_query_t *q, uint64_t issued);

/* Whether Redis has evicted the record, or may have. */
#define ngx_mcp_store_has_evicted(q) ((q)->lossless == 0)

#endif
