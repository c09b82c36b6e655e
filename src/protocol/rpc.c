#include "protocol/rpc.h"

#define NGX_MCP_RPC_HEAD "{\"jsonrpc\":\"2.0\",\"id\":"
#define NGX_MCP_RPC_TAIL                                                       \
    ",\"error\":{\"code\":%i,\"message\":%V,\"data\":{\"reason\":%V}}}"

#define NGX_MCP_RPC_ABRIDGED "{\"method\":\"\",\"id\":%V}"

#define NGX_MCP_RPC_BASE64_OPEN "=?base64?"
#define NGX_MCP_RPC_BASE64_CLOSE "?="

ngx_mcp_rpc_kind_e
ngx_mcp_rpc_read(const ngx_str_t *text, ngx_str_t *value)
{
    static const char *const names[] = {"method", "result", "error", NULL};

    static const ngx_mcp_rpc_kind_e kinds[] = {
        NGX_MCP_RPC_METHOD, NGX_MCP_RPC_RESULT, NGX_MCP_RPC_ERROR};

    ngx_int_t i = ngx_mcp_json_seek(text, names, value);

    if (i != NGX_DECLINED) {
        return kinds[i];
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

/* All that follows the id in an error response. */
static ngx_int_t
rpc_tail(ngx_pool_t *pool, const ngx_mcp_rpc_error_t *error, ngx_str_t *tail)
{
    ngx_str_t message, reason;

    if (ngx_mcp_json_quote(pool, &error->message, &message) != NGX_OK
        || ngx_mcp_json_quote(pool, &error->reason, &reason) != NGX_OK)
    {
        return NGX_ERROR;
    }

    tail->data = ngx_pnalloc(pool, sizeof(NGX_MCP_RPC_TAIL) + NGX_INT_T_LEN
                                       + message.len + reason.len);
    if (tail->data == NULL) {
        return NGX_ERROR;
    }

    tail->len = ngx_sprintf(tail->data, NGX_MCP_RPC_TAIL, error->code, &message,
                            &reason)
                - tail->data;

    return NGX_OK;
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

/* Writes the responses as an array. "n" is at least 1. */
static ngx_int_t
responses(ngx_pool_t *pool, const ngx_str_t *ids, ngx_uint_t n,
          const ngx_str_t *tail, ngx_str_t *out)
{
    u_char    *p;
    ngx_uint_t i;

    out->len = sizeof("[") - 1;

    for (i = 0; i < n; i++) {
        out->len += sizeof(NGX_MCP_RPC_HEAD ",") - 1 + ids[i].len + tail->len;
    }

    out->data = ngx_pnalloc(pool, out->len);
    if (out->data == NULL) {
        return NGX_ERROR;
    }

    for (p = out->data, i = 0; i < n; i++) {
        *p++ = i ? ',' : '[';
        p = ngx_cpymem(p, NGX_MCP_RPC_HEAD, sizeof(NGX_MCP_RPC_HEAD) - 1);
        p = ngx_cpymem(p, ids[i].data, ids[i].len);
        p = ngx_cpymem(p, tail->data, tail->len);
    }

    *p = ']';

    return NGX_OK;
}

ngx_int_t
ngx_mcp_rpc_error(ngx_pool_t *pool, const ngx_str_t *request,
                  const ngx_mcp_rpc_error_t *error, ngx_str_t *out)
{
    ngx_int_t  rc;
    ngx_str_t  tail, ids[NGX_MCP_RPC_MAX_BATCH];
    ngx_uint_t n;

    if (rpc_tail(pool, error, &tail) != NGX_OK) {
        return NGX_ERROR;
    }

    n = ngx_mcp_rpc_batch_ids(request, ids);
    if (n > 0) {
        return responses(pool, ids, n, &tail, out);
    }

    rc = ngx_mcp_rpc_id(request, &ids[0]);
    if (rc != NGX_OK) {
        ngx_str_set(&ids[0], "null");
    }

    if (responses(pool, ids, 1, &tail, out) != NGX_OK) {
        return NGX_ERROR;
    }

    /* a single response has no brackets */

    out->data++;
    out->len -= 2;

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

    request->data = ngx_pnalloc(pool, sizeof(NGX_MCP_RPC_ABRIDGED) + id.len);
    if (request->data == NULL) {
        return NGX_ERROR;
    }

    request->len =
        ngx_sprintf(request->data, NGX_MCP_RPC_ABRIDGED, &id) - request->data;

    return NGX_OK;
}

static ngx_int_t
decode(ngx_pool_t *pool, ngx_str_t *encoded, ngx_str_t *text)
{
    ngx_str_t decoded, again;

    decoded.data = ngx_pnalloc(pool, ngx_base64_decoded_length(encoded->len));
    again.data = ngx_pnalloc(pool, encoded->len + 4);

    if (decoded.data == NULL || again.data == NULL) {
        return NGX_ERROR;
    }

    if (ngx_decode_base64(&decoded, encoded) != NGX_OK) {
        return NGX_DECLINED;
    }

    /* nginx accepts wrong padding and text behind it; MCP does not */

    ngx_encode_base64(&again, &decoded);

    if (!ngx_mcp_str_equal(&again, encoded)) {
        return NGX_DECLINED;
    }

    *text = decoded;

    return NGX_OK;
}

ngx_int_t
ngx_mcp_rpc_header(ngx_pool_t *pool, const ngx_str_t *value, ngx_str_t *text)
{
    static const size_t head = sizeof(NGX_MCP_RPC_BASE64_OPEN) - 1;
    static const size_t tail = sizeof(NGX_MCP_RPC_BASE64_CLOSE) - 1;

    ngx_str_t in = *value;

    /* without both markers, in exactly this case, the value is literal */

    if (in.len < head + tail
        || ngx_memcmp(in.data, NGX_MCP_RPC_BASE64_OPEN, head) != 0
        || ngx_memcmp(in.data + in.len - tail, NGX_MCP_RPC_BASE64_CLOSE, tail)
               != 0)
    {
        *text = in;
        return NGX_OK;
    }

    in.data += head;
    in.len -= head + tail;

    ngx_str_null(text);

    return decode(pool, &in, text);
}
