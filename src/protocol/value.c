/* Validates, decodes and encodes JSON values, through jansson. */

#include "protocol/protocol.h"
#include "protocol/scan.h"

#include <jansson.h>

/* Clients send "\u0000" and integers beyond 64 bits. */
#define NGX_MCP_JSON_FLAGS                                                     \
    (JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL                \
     | JSON_REJECT_DUPLICATES)

/* The UTF-16 code unit that an escape at "p" stands for, or NGX_ERROR. */
static ngx_int_t
code_unit(u_char *p, u_char *last)
{
    return last - p >= 6 && p[0] == '\\' && p[1] == 'u' ? ngx_hextoi(p + 2, 4)
                                                        : NGX_ERROR;
}

/*
 * Makes U+FFFD of the escapes that JSON allows and jansson refuses: half a
 * surrogate pair and, with "zeros", the zero that it takes in no key.
 */
static void
mend_escapes(u_char *p, u_char *last, ngx_flag_t zeros)
{
    ngx_int_t unit;

    while (last - p >= 6 && (p = memchr(p, '\\', last - p - 5)) != NULL) {
        unit = code_unit(p, last);

        if ((unit & ~0x3ff) == 0xd800
            && (code_unit(p + 6, last) & ~0x3ff) == 0xdc00) {
            p += 6;
        } else if ((unit & ~0x7ff) == 0xd800 || (zeros && unit == 0)) {
            ngx_memcpy(p + 2, "fffd", 4);
        }

        p += 2;
    }
}

static json_t *
json_load(const ngx_str_t *text)
{
    char   *copy;
    json_t *json;

    /* jansson overlooks a zero byte that follows a number or a literal */
    if (text->len == 0 || memchr(text->data, '\0', text->len) != NULL) {
        return NULL;
    }

    json = json_loadb((char *) text->data, text->len, NGX_MCP_JSON_FLAGS, NULL);

    copy = json ? NULL : malloc(text->len);
    if (copy == NULL) {
        return json;
    }

    ngx_memcpy(copy, text->data, text->len);
    mend_escapes((u_char *) copy, (u_char *) copy + text->len, *copy == '{');

    if (ngx_memcmp(copy, text->data, text->len) != 0) {
        json = json_loadb(copy, text->len, NGX_MCP_JSON_FLAGS, NULL);
    }

    ngx_free(copy);

    return json;
}

ngx_int_t
ngx_mcp_json_string(ngx_pool_t *pool, const ngx_str_t *value, ngx_str_t *text)
{
    json_t   *json;
    ngx_int_t rc;
    ngx_str_t decoded, in = *value;

    ngx_str_null(text);

    if (in.len == 0 || *in.data != '"'
        || ngx_mcp_json_skip_string(in.data, in.data + in.len)
               != in.data + in.len)
    {
        return NGX_DECLINED;
    }

    if (memchr(in.data, '\\', in.len) == NULL) {
        text->data = in.data + 1;
        text->len = in.len - 2;
        return NGX_OK;
    }

    json = json_load(&in);
    if (json == NULL) {
        return NGX_DECLINED;
    }

    decoded.data = (u_char *) json_string_value(json);
    decoded.len = json_string_length(json);

    rc = ngx_mcp_str_copy(pool, text, &decoded);

    json_decref(json);

    return rc;
}

/*
 * The length of the character at "p", or 0 if it is not valid UTF-8.
 * ngx_utf8_decode() lets through sequences that jansson and Prometheus refuse.
 */
static size_t
char_len(const u_char *p, size_t size)
{
    size_t i, len;
    u_char min, max;

    if (*p < 0x80) {
        return 1;
    }

    len = *p < 0xe0 ? 2 : *p < 0xf0 ? 3 : 4;

    if (*p < 0xc2 || *p > 0xf4 || size < len) {
        return 0;
    }

    min = *p == 0xe0 ? 0xa0 : *p == 0xf0 ? 0x90 : 0x80;
    max = *p == 0xed ? 0x9f : *p == 0xf4 ? 0x8f : 0xbf;

    for (i = 1; i < len; i++) {
        if (p[i] < min || p[i] > max) {
            return 0;
        }

        min = 0x80;
        max = 0xbf;
    }

    return len;
}

ngx_flag_t
ngx_mcp_utf8_mend(u_char *p, size_t size)
{
    size_t     i, len;
    ngx_flag_t mended = 0;

    for (i = 0; i < size; i += len) {
        len = char_len(p + i, size - i);

        if (len == 0) {
            p[i] = '?';
            len = 1;
            mended = 1;
        }
    }

    return mended;
}

ngx_int_t
ngx_mcp_json_quote(ngx_pool_t *pool, const ngx_str_t *text, ngx_str_t *value)
{
    size_t    len;
    json_t   *json;
    ngx_str_t clean;

    if (ngx_mcp_str_copy(pool, &clean, text) != NGX_OK) {
        return NGX_ERROR;
    }

    (void) ngx_mcp_utf8_mend(clean.data, clean.len);

    json = json_stringn((char *) clean.data, clean.len);

    len = json ? json_dumpb(json, NULL, 0, JSON_ENCODE_ANY) : 0;
    value->data = len ? ngx_pnalloc(pool, len) : NULL;
    value->len = 0;

    if (value->data != NULL) {
        value->len =
            json_dumpb(json, (char *) value->data, len, JSON_ENCODE_ANY);
    }

    json_decref(json);

    return value->len ? NGX_OK : NGX_ERROR;
}

ngx_flag_t
ngx_mcp_json_strict(const ngx_str_t *text)
{
    size_t     values = 0;
    json_t    *json;
    u_char    *p, *last;
    ngx_str_t  rest = ngx_mcp_json_trim(text);
    ngx_flag_t valid;

    if (rest.len == 0 || *rest.data != '{') {
        return 0;
    }

    /* each value but the outermost follows a comma or an opening bracket */

    for (p = rest.data, last = p + rest.len; p != NULL && p < last; /* void */)
    {
        values += (*p == ',' || *p == '{' || *p == '[');
        p = *p == '"' ? ngx_mcp_json_skip_string(p, last) : p + 1;
    }

    /* jansson gives up at once beyond 2048 levels */

    json = values <= NGX_MCP_JSON_MAX_VALUES ? json_load(&rest) : NULL;
    valid = json != NULL;

    json_decref(json);

    return valid;
}

ngx_flag_t
ngx_mcp_json_scalar(const ngx_str_t *value)
{
    json_t    *json;
    ngx_flag_t valid;

    if (value->len == 0 || *value->data == '{' || *value->data == '[') {
        return 0;
    }

    json = json_load(value);
    valid = json_is_string(json) || json_is_number(json);

    json_decref(json);

    return valid;
}
