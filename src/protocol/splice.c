#include "protocol/protocol.h"

static int ngx_libc_cdecl
json_compare_edits(const void *one, const void *two)
{
    const ngx_mcp_json_edit_t *a = one, *b = two;

    if (a->span.data != b->span.data) {
        return a->span.data < b->span.data ? -1 : 1;
    }

    /* an insertion goes before a replacement that begins at the same place */

    return (a->span.len > b->span.len) - (a->span.len < b->span.len);
}

ssize_t
ngx_mcp_json_order(const ngx_str_t *text, ngx_mcp_json_edit_t *edits,
                   ngx_uint_t n)
{
    size_t     len = text->len;
    u_char    *from = text->data;
    ngx_uint_t i;

    if (n > 1) {
        ngx_qsort(edits, n, sizeof(*edits), json_compare_edits);
    }

    for (i = 0; i < n && edits[i].span.data >= from; i++) {
        from = edits[i].span.data + edits[i].span.len;
        len = len - edits[i].span.len + edits[i].with.len;
    }

    return i < n || from > text->data + text->len ? NGX_ERROR : (ssize_t) len;
}

ngx_int_t
ngx_mcp_json_splice(ngx_pool_t *pool, const ngx_str_t *text,
                    ngx_mcp_json_edit_t *edits, ngx_uint_t n, ngx_str_t *out)
{
    ssize_t    len;
    u_char    *p, *start, *from;
    ngx_uint_t i;

    if (n == 0 || text->len == 0) {
        return n ? NGX_ERROR : ngx_mcp_str_copy(pool, out, text);
    }

    len = ngx_mcp_json_order(text, edits, n);

    p = start = len == NGX_ERROR ? NULL : ngx_pnalloc(pool, len);
    if (p == NULL) {
        return NGX_ERROR;
    }

    for (from = text->data, i = 0; i < n; i++) {
        p = ngx_cpymem(p, from, edits[i].span.data - from);
        p = ngx_mcp_str_append(p, &edits[i].with);
        from = edits[i].span.data + edits[i].span.len;
    }

    ngx_memcpy(p, from, text->data + text->len - from);
    *out = (ngx_str_t){len, start};

    return NGX_OK;
}
