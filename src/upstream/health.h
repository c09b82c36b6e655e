/* What the probes of all workers share: turns, verdicts and the endpoint. */

#ifndef NGX_MCP_UPSTREAM_HEALTH_H
#define NGX_MCP_UPSTREAM_HEALTH_H

#include "upstream/backend.h"

typedef struct {
    ngx_msec_t        started; /* when it was sent */
    ngx_flag_t        learned; /* its path is one that a client chose */
    ngx_uint_t        status;  /* of its response, or 0 */
    ngx_mcp_outcome_e failure; /* why it has none */
} ngx_mcp_probe_t;

/* Whether a probe is due. It is then this worker's, until it is judged. */
ngx_flag_t ngx_mcp_health_take_turn(ngx_mcp_upstream_t *up,
                                    ngx_mcp_health_t   *health);
void ngx_mcp_health_judge(ngx_mcp_upstream_t *up, ngx_mcp_backend_t *backend,
                          const ngx_mcp_probe_t *probe);

/* Where a client was served: the first since a probe last asked is kept. */
void ngx_mcp_health_set_endpoint(ngx_mcp_upstream_t *up, const ngx_str_t *uri,
                                 ngx_flag_t located);
ngx_mcp_probed_t ngx_mcp_health_endpoint(ngx_mcp_upstream_t *up);

#endif
