#include "core/core.h"

#define SMALLEST 512

ngx_int_t
ngx_mcp_buffer_reserve(ngx_mcp_buffer_t *buffer, size_t more)
{
    u_char *p;
    size_t  size = buffer->bytes.len + more;

    if (size <= buffer->size) {
        return NGX_OK;
    }

    size = ngx_max(size, ngx_max(2 * buffer->size, SMALLEST));

    p = realloc(buffer->bytes.data, size);
    if (p == NULL) {
        return NGX_ERROR;
    }

    buffer->bytes.data = p;
    buffer->size = size;

    return NGX_OK;
}

ngx_int_t
ngx_mcp_buffer_append(ngx_mcp_buffer_t *buffer, const u_char *data, size_t len)
{
    if (len == 0) {
        return NGX_OK;
    }

    if (ngx_mcp_buffer_reserve(buffer, len) != NGX_OK) {
        return NGX_ERROR;
    }

    ngx_memcpy(buffer->bytes.data + buffer->bytes.len, data, len);
    buffer->bytes.len += len;

    return NGX_OK;
}

void
ngx_mcp_buffer_free(ngx_mcp_buffer_t *buffer)
{
    ngx_free(buffer->bytes.data);
    ngx_memzero(buffer, sizeof(ngx_mcp_buffer_t));
}
