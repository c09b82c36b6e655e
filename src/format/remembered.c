#include "format/record.h"
#include "format/crypto.h"
#include "format/kvlist.h"

static const ngx_str_t context = ngx_string("remembered");

ngx_int_t
ngx_mcp_remembered_seal(ngx_pool_t *pool, const ngx_mcp_keyring_t *ring,
                        const ngx_str_t *fields, ngx_str_t *sealed)
{
    ngx_str_null(sealed);

    return fields->len ? ngx_mcp_seal(pool, ring, &context, fields, sealed)
                       : NGX_OK;
}

ngx_int_t
ngx_mcp_remembered_open(ngx_pool_t *pool, const ngx_mcp_keyring_t *ring,
                        const ngx_str_t *sealed, ngx_str_t *fields)
{
    ngx_str_null(fields);

    return sealed->len ? ngx_mcp_unseal(pool, ring, &context, sealed, fields)
                       : NGX_OK;
}

ngx_int_t
ngx_mcp_remembered_shed(ngx_pool_t *pool, const ngx_mcp_keyring_t *ring,
                        ngx_str_t *sealed)
{
    ngx_str_t fields, query;
    ngx_int_t rc = ngx_mcp_remembered_open(pool, ring, sealed, &fields);

    if (rc != NGX_OK) {
        return rc;
    }

    query = ngx_mcp_kvlist_only(&fields, NGX_MCP_QUERY_FIELD);

    if (query.len == fields.len) {
        return NGX_DECLINED;
    }

    return ngx_mcp_remembered_seal(pool, ring, &query, sealed);
}
