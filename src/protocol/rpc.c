#include "protocol/protocol.h"

#define NGX_MCP_RPC_ERROR_FORMAT                                               \
    "{\"jsonrpc\":\"2.0\",\"id\":%V,\"error\":{\"code\":%i,\"message\":%V,"    \
    "\"data\":{\"reason\":%V}}}"

#define NGX_MCP_RPC_ABRIDGED "{\"method\":\"\",\"id\":%V}"

#define NGX_MCP_RPC_BASE64_OPEN "=?base64?"
#define NGX_MCP_RPC_BASE64_CLOSE "?="

ngx_mcp_rpc_kind_e
ngx_mcp_rpc_read(const ngx_str_t *text, ngx_str_t *value)
{
    /* in the order of their kinds */
    static const char *const names[] = {"method", "result", "error", NULL};

    ngx_int_t i = ngx_mcp_json_seek(text, names, value);

    if (i != NGX_DECLINED) {
        return (ngx_mcp_rpc_kind_e) (NGX_MCP_RPC_METHOD + i);
    }

    /* null is a result too, where nothing else says what the message is */

    if (ngx_mcp_json_member(text, "result", value) == NGX_OK) {
        return NGX_MCP_RPC_RESULT;
    }

    return ngx_mcp_json_first(text) == '[' ? NGX_MCP_RPC_BATCH
                                           : NGX_MCP_RPC_OTHER;
}

ngx_int_t
ngx_mcp_rpc_id(const ngx_str_t *text, ngx_str_t *id)
{
    static const char *const method[] = {"method", NULL};

    ngx_str_t rest;

    if (ngx_mcp_json_seek(text, method, &rest) != NGX_DECLINED
        && ngx_mcp_json_member(text, "id", id) == NGX_OK
        && ngx_mcp_json_scalar(id))
    {
        return NGX_OK;
    }

    ngx_str_null(id);

    return NGX_DECLINED;
}

ngx_uint_t
ngx_mcp_rpc_batch_ids(const ngx_str_t *batch, ngx_str_t *ids)
{
    ngx_str_t  element = ngx_null_string;
    ngx_uint_t n = 0;

    while (n < NGX_MCP_RPC_MAX_BATCH
           && ngx_mcp_json_next(batch, &element) == NGX_OK)
    {
        if (ngx_mcp_rpc_id(&element, &ids[n]) == NGX_OK) {
            n++;
        }
    }

    return n;
}

ngx_int_t
ngx_mcp_rpc_error(ngx_pool_t *pool, const ngx_str_t *request,
                  const ngx_mcp_rpc_error_t *error, ngx_str_t *out)
{
    size_t     size = sizeof("[");
    u_char    *p, *start;
    ngx_int_t  rc = NGX_OK;
    ngx_str_t  message, reason, ids[NGX_MCP_RPC_MAX_BATCH];
    ngx_uint_t i, batched = ngx_mcp_rpc_batch_ids(request, ids);
    ngx_uint_t n = ngx_max(batched, 1);

    if (ngx_mcp_json_quote(pool, &error->message, &message) != NGX_OK
        || ngx_mcp_json_quote(pool, &error->reason, &reason) != NGX_OK)
    {
        return NGX_ERROR;
    }

    if (!batched && ngx_mcp_rpc_id(request, &ids[0]) != NGX_OK) {
        ngx_str_set(&ids[0], "null");
        rc = NGX_DECLINED;
    }

    for (i = 0; i < n; i++) {
        size += sizeof(NGX_MCP_RPC_ERROR_FORMAT) + NGX_INT_T_LEN + ids[i].len
                + message.len + reason.len;
    }

    p = start = ngx_pnalloc(pool, size);
    if (p == NULL) {
        return NGX_ERROR;
    }

    for (i = 0; i < n; i++) {
        *p++ = i ? ',' : '[';
        p = ngx_sprintf(p, NGX_MCP_RPC_ERROR_FORMAT, &ids[i], error->code,
                        &message, &reason);
    }

    *p++ = ']';

    /* a single response has no brackets */
    *out = batched ? (ngx_str_t){p - start, start}
                   : (ngx_str_t){p - start - 2, start + 1};

    return rc;
}

/* A comma is the outermost object's if what follows it completes one. */
static ngx_int_t
find_last_id(ngx_str_t rest, ngx_str_t *id)
{
    for (/* void */; rest.len; rest.data++, rest.len--) {
        if (*rest.data != ',') {
            continue;
        }

        *rest.data = '{';

        if (ngx_mcp_json_framed(&rest)
            && ngx_mcp_json_member(&rest, "id", id) == NGX_OK)
        {
            return NGX_OK;
        }
    }

    return NGX_DECLINED;
}

ngx_int_t
ngx_mcp_rpc_abridge(ngx_pool_t *pool, const ngx_str_t *head, ngx_str_t *tail,
                    ngx_str_t *request)
{
    static const char *const names[] = {"method", "params", NULL};

    ngx_str_t id;

    if (ngx_mcp_json_seek(head, names, &id) == NGX_DECLINED
        || (ngx_mcp_json_member(head, "id", &id) != NGX_OK
            && find_last_id(*tail, &id) != NGX_OK)
        || !ngx_mcp_json_scalar(&id))
    {
        return NGX_DECLINED;
    }

    return ngx_mcp_str_print(pool, request, NGX_MCP_RPC_ABRIDGED, &id);
}

ngx_int_t
ngx_mcp_rpc_header(ngx_pool_t *pool, const ngx_str_t *value, ngx_str_t *text)
{
    static const size_t tail = sizeof(NGX_MCP_RPC_BASE64_CLOSE) - 1;

    ngx_str_t decoded, again, in = *value;

    /* without both markers, in exactly this case, the value is literal */

    if (!ngx_mcp_str_cut(&in, NGX_MCP_RPC_BASE64_OPEN) || in.len < tail
        || ngx_memcmp(in.data + in.len - tail, NGX_MCP_RPC_BASE64_CLOSE, tail)
               != 0)
    {
        *text = *value;
        return NGX_OK;
    }

    in.len -= tail;

    ngx_str_null(text);

    decoded.data = ngx_pnalloc(pool, ngx_base64_decoded_length(in.len));
    again.data = ngx_pnalloc(pool, in.len + 4);

    if (decoded.data == NULL || again.data == NULL) {
        return NGX_ERROR;
    }

    if (ngx_decode_base64(&decoded, &in) != NGX_OK) {
        return NGX_DECLINED;
    }

    /* nginx accepts wrong padding and text behind it; MCP does not */

    ngx_encode_base64(&again, &decoded);

    if (!ngx_mcp_str_equal(&again, &in)) {
        return NGX_DECLINED;
    }

    *text = decoded;

    return NGX_OK;
}
