/* The steps through JSON text that json.c and value.c have in common. */

#ifndef NGX_MCP_PROTOCOL_SCAN_H
#define NGX_MCP_PROTOCOL_SCAN_H

#include "core/core.h"

#define ngx_mcp_json_is_space(c)                                               \
    ((c) <= ' ' && ((c) == ' ' || (c) == LF || (c) == CR || (c) == '\t'))

/* "p" is at the opening quote. Returns NULL if the string does not end. */
static ngx_inline u_char *
ngx_mcp_json_skip_string(u_char *p, u_char *last)
{
    u_char *run;

    do {
        p = memchr(p + 1, '"', last - p - 1);
        if (p == NULL) {
            return NULL;
        }

        /* the quote before this one stops the walk, so the time is linear */

        for (run = p; run[-1] == '\\'; run--) {
            /* void */
        }

    } while ((p - run) % 2);

    return p + 1;
}

/* The text without what precedes its first value. */
static ngx_inline ngx_str_t
ngx_mcp_json_trim(const ngx_str_t *text)
{
    ngx_str_t rest = *text;

    (void) ngx_mcp_str_cut(&rest, NGX_MCP_BOM);

    while (rest.len && ngx_mcp_json_is_space(*rest.data)) {
        (void) ngx_mcp_str_take(&rest, 1);
    }

    return rest;
}

#endif
