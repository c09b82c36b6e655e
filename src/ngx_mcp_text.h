/* Building text from strings. */

#ifndef NGX_MCP_TEXT_H
#define NGX_MCP_TEXT_H

#include "ngx_mcp.h"

/* ngx_cpymem() for a string that may be null, which memcpy() does not allow. */
static ngx_inline u_char *
ngx_mcp_str_append(u_char *p, const ngx_str_t *text)
{
    return text->len ? ngx_cpymem(p, text->data, text->len) : p;
}

#endif
