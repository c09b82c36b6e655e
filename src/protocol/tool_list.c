#include "protocol/tool_list.h"

#include "protocol/scan.h"

ngx_flag_t
ngx_mcp_tool_list_suspect(const ngx_str_t *text)
{
    return text->len && memchr(text->data, '{', text->len)
           && ngx_mcp_json_mentions(text, "tools");
}

/* Each tool but the first that stays keeps the comma and space before it. */
static ngx_int_t
sift(ngx_pool_t *pool, const ngx_str_t *tools, ngx_mcp_tool_shown_pt shown,
     void *data, ngx_str_t *out)
{
    u_char    *p, *from, *end = tools->data, *last = tools->data + tools->len;
    ngx_int_t  rc;
    ngx_str_t  value, name, tool = ngx_null_string;
    ngx_flag_t any = 0;

    p = out->data = ngx_pnalloc(pool, tools->len);
    if (p == NULL) {
        return NGX_ERROR;
    }

    while (ngx_mcp_json_next(tools, &tool) == NGX_OK) {

        if (end == tools->data) {
            p = ngx_cpymem(p, tools->data, tool.data - tools->data);
        }

        from = any ? end : tool.data;
        end = tool.data + tool.len;

        rc = ngx_mcp_json_only(&tool, "name", &value)
                 ? ngx_mcp_json_string(pool, &value, &name)
                 : NGX_DECLINED;

        if (rc == NGX_ERROR) {
            return NGX_ERROR;
        }

        if (rc == NGX_OK && shown(data, &name)) {
            p = ngx_cpymem(p, from, end - from);
            any = 1;
        }
    }

    if (end == tools->data) {
        *p++ = *end++;
    }

    out->len = ngx_cpymem(p, end, last - end) - out->data;

    /* the walk also stops at a fault, and more tools may lie behind that */

    while (end < last && ngx_mcp_json_is_space(*end)) {
        end++;
    }

    return last - end == 1 && *end == ']' ? NGX_OK : NGX_DECLINED;
}

ngx_int_t
ngx_mcp_tool_list_filter(ngx_pool_t *pool, const ngx_str_t *text,
                         ngx_mcp_tool_shown_pt shown, void *data,
                         ngx_mcp_json_edit_t *edits)
{
    ngx_int_t rc, n = 0;
    ngx_str_t result, tools, scope, ttl, kept;

    /* no batch reaches a server, so none is due from it */

    if (ngx_mcp_json_first(text) != '{' || !ngx_mcp_json_framed(text)
        || !ngx_mcp_json_only(text, "result", &result)
        || !ngx_mcp_json_only(&result, "tools", &tools))
    {
        return NGX_DECLINED;
    }

    if (tools.len == 0 || ngx_mcp_str_is(&tools, "null")) {
        return 0;
    }

    if (*tools.data != '[' || !ngx_mcp_json_only(&result, "cacheScope", &scope))
    {
        return NGX_DECLINED;
    }

    rc = sift(pool, &tools, shown, data, &kept);
    if (rc != NGX_OK) {
        return rc;
    }

    if (kept.len != tools.len) {
        edits[n++] = (ngx_mcp_json_edit_t){tools, kept};
    }

    /* even a whole list is only for those who may see all of it */

    if (scope.len && !ngx_mcp_json_is(&scope, "private")) {
        edits[n++] = (ngx_mcp_json_edit_t){scope, ngx_string("\"private\"")};

    } else if (scope.len == 0
               && ngx_mcp_json_member(&result, "ttlMs", &ttl) == NGX_OK)
    {
        edits[n++] = (ngx_mcp_json_edit_t){
            {0, ttl.data + ttl.len}, ngx_string(",\"cacheScope\":\"private\"")};
    }

    return n;
}
