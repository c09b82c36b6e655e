/* What servers have shown of the revisions that they serve. */

#ifndef NGX_MCP_UPSTREAM_REVISIONS_H
#define NGX_MCP_UPSTREAM_REVISIONS_H

#include "protocol/revision.h"
#include "upstream/servers.h"

/* Whether a refusal of this time, in seconds, still counts. */
#define ngx_mcp_refusal_holds(time)                                            \
    ((time) && (uint32_t) ngx_time() - (time) < 60)

/* Whether its revision has any bearing on where a route goes. */
#define ngx_mcp_revision_matters(route)                                        \
    ((route)->revision                                                         \
     && ((route)->refusers                                                     \
         || ngx_mcp_refusal_holds((route)->up->zone->refused)))

/*
 * For such a route, from 0 to 7, and lower is better. It only orders servers,
 * so that one which is left answers for itself. "backend" may be NULL.
 */
ngx_uint_t ngx_mcp_revision_rank(ngx_mcp_route_t   *route,
                                 ngx_mcp_backend_t *backend,
                                 ngx_uint_t         conditions);

/*
 * The route's server has refused its revision. "sound" says that nothing else
 * in the request can have caused that. Returns whether to send it again.
 */
ngx_flag_t ngx_mcp_revision_refused(ngx_mcp_route_t *route, ngx_flag_t sound);

/* Whether this server has refused the route. */
ngx_flag_t ngx_mcp_revision_refused_by(ngx_mcp_route_t *route,
                                       const ngx_str_t *name);

/* The route's server has served it, which marks those that have refused it. */
void ngx_mcp_revision_served(ngx_mcp_route_t *route);

#endif
