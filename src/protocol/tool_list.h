/* Takes tools out of a result of tools/list, and leaves the rest as it was. */

#ifndef NGX_MCP_PROTOCOL_TOOL_LIST_H
#define NGX_MCP_PROTOCOL_TOOL_LIST_H

#include "protocol/protocol.h"

/* One for the tools, and one for "cacheScope". */
#define NGX_MCP_TOOL_LIST_EDITS 2

typedef ngx_flag_t (*ngx_mcp_tool_shown_pt)(void *data, const ngx_str_t *name);

/* Whether any bytes could hold a list, for some parser or for a person. */
ngx_flag_t ngx_mcp_tool_list_suspect(const ngx_str_t *text);

/*
 * Gives the edits that leave a message with the tools that are shown, and make
 * its list private. A tool with no certain name is not shown. Returns their
 * number, NGX_DECLINED if a list could be left in the text, or NGX_ERROR.
 */
ngx_int_t ngx_mcp_tool_list_filter(ngx_pool_t *pool, const ngx_str_t *text,
                                   ngx_mcp_tool_shown_pt shown, void *data,
                                   ngx_mcp_json_edit_t *edits);

#endif
