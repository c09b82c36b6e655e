#include "store/change_log.h"

#define ITEM_LEN (2 + NGX_MCP_HEX_LEN + 8)

static ngx_int_t
read_hex(u_char *hex, u_char *bytes, size_t len)
{
    size_t    i;
    ngx_int_t n;

    for (i = 0; i < len; i++) {
        n = ngx_hextoi(hex + 2 * i, 2);
        if (n == NGX_ERROR) {
            return NGX_DECLINED;
        }

        bytes[i] = (u_char) n;
    }

    return NGX_OK;
}

ngx_int_t
ngx_mcp_log_key(const ngx_str_t *hex, ngx_mcp_hash_t *key)
{
    if (hex->len != NGX_MCP_HEX_LEN) {
        return NGX_DECLINED;
    }

    return read_hex(hex->data, key->bytes, NGX_MCP_HASH_LEN);
}

ngx_int_t
ngx_mcp_log_next(ngx_str_t *rest, ngx_mcp_log_item_t *item)
{
    u_char  *p;
    uint32_t net;

    if (rest->len < ITEM_LEN) {
        return NGX_DONE;
    }

    p = ngx_mcp_str_take(rest, ITEM_LEN).data;

    if (p[1] < '0' || p[1] >= '0' + NGX_MCP_REASONS
        || read_hex(p + 2, item->key.bytes, NGX_MCP_HASH_LEN) != NGX_OK
        || read_hex(p + 2 + NGX_MCP_HEX_LEN, (u_char *) &net, 4) != NGX_OK)
    {
        return NGX_DECLINED;
    }

    item->type = p[0];
    item->reason = (ngx_mcp_reason_e) (p[1] - '0');
    item->revision = ntohl(net);

    return NGX_OK;
}
