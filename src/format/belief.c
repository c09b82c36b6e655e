#include "format/record.h"

/* A field of "restore", and its first, so that a call need not search. */
#define HEAD "\0\6belief\0\21"
#define HEAD_LEN (sizeof(HEAD) - 1)
#define FIELD_LEN (HEAD_LEN + 1 + 8 + 8)

size_t
ngx_mcp_belief_len(const ngx_str_t *restore)
{
    if (restore->len >= FIELD_LEN
        && ngx_memcmp(restore->data, HEAD, HEAD_LEN) == 0) {
        return FIELD_LEN;
    }

    return 0;
}

ngx_mcp_belief_t
ngx_mcp_belief_read(const ngx_mcp_record_t *record)
{
    u_char          *p;
    ngx_mcp_belief_t belief = {.calls = NGX_MCP_CALLS_NONE};

    if (ngx_mcp_belief_len(&record->restore)) {
        p = record->restore.data + HEAD_LEN;

        belief.calls = *p ? NGX_MCP_CALLS_FIRST : NGX_MCP_CALLS_NONE;
        belief.place = ngx_mcp_number_read(p + 1, 8);
        belief.told = ngx_mcp_number_read(p + 9, 8);
    }

    if (!(record->header.flags & NGX_MCP_FLAG_UNUSED)) {
        belief.calls = NGX_MCP_CALLS_SOME;
    }

    return belief;
}

ngx_int_t
ngx_mcp_belief_write(ngx_pool_t *pool, ngx_mcp_record_t *record,
                     const ngx_mcp_belief_t *belief)
{
    u_char   *p, *start;
    size_t    old = ngx_mcp_belief_len(&record->restore);
    ngx_str_t rest = record->restore;

    if (old) {
        rest = (ngx_str_t){rest.len - old, rest.data + old};
    }

    p = start = ngx_pnalloc(pool, FIELD_LEN + rest.len);
    if (p == NULL) {
        return NGX_ERROR;
    }

    /* a session that has never moved needs no room for it */

    if (belief->calls == NGX_MCP_CALLS_FIRST || belief->place || belief->told) {
        p = ngx_cpymem(p, HEAD, HEAD_LEN);
        *p++ = belief->calls == NGX_MCP_CALLS_FIRST;
        p = ngx_mcp_number_append(p, (uint32_t) (belief->place >> 32));
        p = ngx_mcp_number_append(p, (uint32_t) belief->place);
        p = ngx_mcp_number_append(p, (uint32_t) (belief->told >> 32));
        p = ngx_mcp_number_append(p, (uint32_t) belief->told);
    }

    record->restore = (ngx_str_t){ngx_mcp_str_append(p, &rest) - start, start};
    record->header.flags &= ~NGX_MCP_FLAG_UNUSED;

    if (belief->calls != NGX_MCP_CALLS_SOME) {
        record->header.flags |= NGX_MCP_FLAG_UNUSED;
    }

    return NGX_OK;
}
