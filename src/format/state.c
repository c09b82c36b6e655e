#include "format/state.h"
#include "format/crypto.h"

#define CHECKSUM_LEN 8
#define CHECKSUM_DOMAIN 'f'

/* Keeps a damaged length from taking much memory. */
#define MAX_VALUE (4 * NGX_MCP_MAX_MESSAGE)

static void
checksum(ngx_mcp_hash_t *hash, u_char *start, const u_char *end)
{
    ngx_str_t bytes = {end - start, start};

    ngx_mcp_hash(hash, CHECKSUM_DOMAIN, &bytes, NULL);
}

u_char *
ngx_mcp_item_write(u_char *p, u_char type, uint64_t time,
                   const ngx_mcp_hash_t *key, const ngx_str_t *value)
{
    u_char        *start = p;
    ngx_mcp_hash_t hash = {{0}};

    p = ngx_mcp_number_append(p, (uint32_t) value->len);
    *p++ = type;
    p = ngx_mcp_number_append(p, (uint32_t) (time >> 32));
    p = ngx_mcp_number_append(p, (uint32_t) time);
    p = ngx_cpymem(p, key ? key : &hash, NGX_MCP_HASH_LEN);
    p = ngx_mcp_str_append(p, value);

    checksum(&hash, start, p);

    return ngx_cpymem(p, &hash, CHECKSUM_LEN);
}

static ngx_flag_t
read_value(ngx_mcp_state_item_t *item)
{
    ngx_str_t *value = &item->value;

    switch (item->type) {

    case NGX_MCP_ITEM_VERSION:
        return ngx_mcp_str_is(value, NGX_MCP_ITEM_FORMAT);

    case NGX_MCP_ITEM_SECRET:
        return value->len == NGX_MCP_MIN_SECRET;

    case NGX_MCP_ITEM_BODY:
        return value->len <= NGX_MCP_MAX_STORED_BODY;

    case NGX_MCP_ITEM_DRAIN:
    case NGX_MCP_ITEM_MOVE:
        return ngx_mcp_server_name_valid(value);

    case NGX_MCP_ITEM_RECORD:
    case NGX_MCP_ITEM_USED:
    case NGX_MCP_ITEM_PENDING:
    case NGX_MCP_ITEM_REFUSED:
        return ngx_mcp_record_decode(value, &item->record) == NGX_OK;

    default:
        return 1;
    }
}

ngx_int_t
ngx_mcp_item_read(ngx_str_t *rest, ngx_mcp_state_item_t *item)
{
    size_t         size;
    u_char        *p = rest->data;
    ngx_mcp_hash_t hash;

    if (rest->len < NGX_MCP_ITEM_OVERHEAD) {
        return NGX_AGAIN;
    }

    item->value.len = (size_t) ngx_mcp_number_read(p, 4);
    if (item->value.len > MAX_VALUE) {
        return NGX_DECLINED;
    }

    size = NGX_MCP_ITEM_OVERHEAD + item->value.len;
    if (rest->len < size) {
        return NGX_AGAIN;
    }

    item->type = p[4];
    item->time = ngx_mcp_number_read(p + 5, 8);
    ngx_memcpy(&item->record.key, p + 13, NGX_MCP_HASH_LEN);
    item->value.data = p + 13 + NGX_MCP_HASH_LEN;

    checksum(&hash, p, p + size - CHECKSUM_LEN);

    if (ngx_memcmp(&hash, p + size - CHECKSUM_LEN, CHECKSUM_LEN) != 0
        || !read_value(item))
    {
        return NGX_DECLINED;
    }

    rest->data += size;
    rest->len -= size;

    return NGX_OK;
}
