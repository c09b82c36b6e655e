#include "core/core.h"

/* What the arguments of a format usually take. */
#define FIRST_GUESS 64

ngx_str_t
ngx_mcp_str_until(ngx_str_t *rest, const char *stops)
{
    size_t len = 0;

    while (len < rest->len && ngx_strchr(stops, rest->data[len]) == NULL) {
        len++;
    }

    return ngx_mcp_str_take(rest, len);
}

ngx_flag_t
ngx_mcp_str_same(const ngx_str_t *a, const ngx_str_t *b)
{
    return a->len == b->len && ngx_strncasecmp(a->data, b->data, a->len) == 0;
}

ngx_flag_t
ngx_mcp_str_has(const ngx_str_t *text, const char *word)
{
    return text->len
           && ngx_strlcasestrn(text->data, text->data + text->len,
                               (u_char *) word, ngx_strlen(word) - 1)
                  != NULL;
}

ngx_flag_t
ngx_mcp_str_skip(ngx_str_t *rest, const char *prefix)
{
    size_t len = ngx_strlen(prefix);

    return rest->len >= len
           && ngx_strncasecmp(rest->data, (u_char *) prefix, len) == 0
           && ngx_mcp_str_take(rest, len).len;
}

ngx_int_t
ngx_mcp_str_print(ngx_pool_t *pool, ngx_str_t *text, const char *format, ...)
{
    size_t  size = ngx_strlen(format) + FIRST_GUESS;
    u_char *p, *end;
    va_list args;

    for (/* void */; (p = ngx_pnalloc(pool, size)) != NULL; size *= 2) {
        va_start(args, format);
        end = ngx_vslprintf(p, p + size, format, args);
        va_end(args);

        /* hex digits come in pairs, so what is cut may leave a byte free */
        if (end < p + size - 1) {
            *end = '\0';
            *text = (ngx_str_t){end - p, p};
            return NGX_OK;
        }

        (void) ngx_pfree(pool, p);
    }

    return NGX_ERROR;
}

ngx_int_t
ngx_mcp_str_encode(ngx_pool_t *pool, ngx_str_t *to, ngx_str_t from)
{
    to->data = ngx_pnalloc(pool, ngx_base64_encoded_length(from.len));
    if (to->data == NULL) {
        return NGX_ERROR;
    }

    ngx_encode_base64url(to, &from);

    return NGX_OK;
}

ngx_int_t
ngx_mcp_str_decode(ngx_pool_t *pool, ngx_str_t *to, ngx_str_t from)
{
    to->data = ngx_pnalloc(pool, ngx_base64_decoded_length(from.len));
    if (to->data == NULL) {
        return NGX_ERROR;
    }

    return ngx_decode_base64url(to, &from) == NGX_OK ? NGX_OK : NGX_DECLINED;
}
