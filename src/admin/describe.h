/* Writes what the API says about one session into a call's response. */

#ifndef NGX_MCP_ADMIN_DESCRIBE_H
#define NGX_MCP_ADMIN_DESCRIBE_H

#include "admin/private.h"

/* The record is live, dormant or ended. */
void ngx_mcp_describe(ngx_mcp_api_t *api, const ngx_mcp_record_t *record);

/* Adds what becomes of the session's next request, and why. */
void ngx_mcp_explain(ngx_mcp_api_t *api, const ngx_mcp_record_t *record);

/* Both, for a key with no record. "id" is empty unless it was given. */
void ngx_mcp_explain_unknown(ngx_mcp_api_t *api, const ngx_str_t *id,
                             const ngx_str_t *owner);

#endif
