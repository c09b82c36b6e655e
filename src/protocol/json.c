#include "protocol/json.h"
#include "ngx_mcp_text.h"

#include <jansson.h>

/* Clients send "\u0000" and integers beyond 64 bits. */
#define NGX_MCP_JSON_FLAGS                                                     \
    (JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL                \
     | JSON_REJECT_DUPLICATES)

#define ngx_mcp_json_is_space(c)                                               \
    ((c) == ' ' || (c) == LF || (c) == CR || (c) == '\t')

static ngx_inline u_char *
ngx_mcp_json_skip_space(u_char *p, u_char *last)
{
    while (p < last && ngx_mcp_json_is_space(*p)) {
        p++;
    }

    return p;
}

/* Passes "c" and the white space around it, or returns NULL. */
static ngx_inline u_char *
ngx_mcp_json_pass(u_char *p, u_char *last, u_char c)
{
    p = ngx_mcp_json_skip_space(p, last);

    if (p == last || *p != c) {
        return NULL;
    }

    return ngx_mcp_json_skip_space(p + 1, last);
}

/* "p" is at the opening quote. Returns NULL if the string does not end. */
static ngx_inline u_char *
ngx_mcp_json_skip_string(u_char *p, u_char *last)
{
    u_char *run;

    do {
        p = memchr(p + 1, '"', last - p - 1);
        if (p == NULL) {
            return NULL;
        }

        /* the quote before this one stops the walk, so the time is linear */

        for (run = p; run[-1] == '\\'; run--) {
            /* void */
        }

    } while ((p - run) % 2);

    return p + 1;
}

static u_char *
ngx_mcp_json_skip_nested(u_char *p, u_char *last)
{
    size_t depth = 0;

    while (p != NULL && p < last) {
        if (*p == '"') {
            p = ngx_mcp_json_skip_string(p, last);
            continue;
        }

        if (*p == '{' || *p == '[') {
            depth++;

        } else if ((*p == '}' || *p == ']') && --depth == 0) {
            return p + 1;
        }

        p++;
    }

    return NULL;
}

/* Returns NULL unless a value begins at "p" and is seen to end. */
static u_char *
ngx_mcp_json_skip_value(u_char *p, u_char *last)
{
    u_char *start = p;

    if (p < last && *p == '"') {
        return ngx_mcp_json_skip_string(p, last);
    }

    if (p < last && (*p == '{' || *p == '[')) {
        return ngx_mcp_json_skip_nested(p, last);
    }

    for (/* void */; p < last; p++) {
        if (*p == ',' || *p == '}' || *p == ']' || ngx_mcp_json_is_space(*p)) {
            return p == start ? NULL : p;
        }
    }

    return NULL;
}

/* The text without what precedes its first value. */
static ngx_inline ngx_str_t
ngx_mcp_json_trim(const ngx_str_t *text)
{
    ngx_str_t rest = *text;

    if (rest.len >= 3 && ngx_memcmp(rest.data, "\xef\xbb\xbf", 3) == 0) {
        rest.data += 3;
        rest.len -= 3;
    }

    while (rest.len && ngx_mcp_json_is_space(*rest.data)) {
        rest.data++;
        rest.len--;
    }

    return rest;
}

static json_t *
ngx_mcp_json_load(const ngx_str_t *text)
{
    /* jansson overlooks a zero byte that follows a number or a literal */

    if (text->len == 0 || memchr(text->data, '\0', text->len) != NULL) {
        return NULL;
    }

    return json_loadb((char *) text->data, text->len, NGX_MCP_JSON_FLAGS, NULL);
}

/*
 * The length of the escape at "p" if it stands for "c", or else 0. Calling
 * jansson for each name would let a body full of them stall the worker.
 */
static size_t
ngx_mcp_json_escape_of(u_char *p, size_t size, char c)
{
    if (size >= 2 && p[1] == '/' && c == '/') {
        return 2;
    }

    return size >= 6 && p[1] == 'u' && ngx_hextoi(p + 2, 4) == c ? 6 : 0;
}

/* "key" includes its quotes. */
static ngx_inline ngx_flag_t
ngx_mcp_json_key_is(const ngx_str_t *key, const char *name, size_t len)
{
    size_t  i, step;
    u_char *p = key->data + 1, *last = key->data + key->len - 1;

    for (i = 0; i < len && p < last; i++, p += step) {
        step = *p == '\\' ? ngx_mcp_json_escape_of(p, last - p, name[i])
                          : *p == (u_char) name[i];
        if (step == 0) {
            return 0;
        }
    }

    return i == len && p == last;
}

/*
 * Reads a member's name, and returns where its value begins, or NULL. "value"
 * is the same for the member before it, or NULL for the first.
 */
static ngx_inline u_char *
ngx_mcp_json_next_key(const ngx_str_t *object, u_char *value, ngx_str_t *key)
{
    u_char *p, *last;

    if (object->len == 0) {
        return NULL;
    }

    last = object->data + object->len;

    p = value ? ngx_mcp_json_skip_value(value, last) : object->data;
    if (p == NULL) {
        return NULL;
    }

    key->data = ngx_mcp_json_pass(p, last, value ? ',' : '{');
    if (key->data == NULL || key->data == last || *key->data != '"') {
        return NULL;
    }

    p = ngx_mcp_json_skip_string(key->data, last);
    if (p == NULL) {
        return NULL;
    }

    key->len = p - key->data;

    return ngx_mcp_json_pass(p, last, ':');
}

/* Moves the start of "rest" from an object to the value of its member. */
static ngx_int_t
ngx_mcp_json_enter(ngx_str_t *rest, const char *name, size_t len)
{
    u_char   *p = NULL;
    ngx_str_t key;

    while ((p = ngx_mcp_json_next_key(rest, p, &key)) != NULL) {
        if (ngx_mcp_json_key_is(&key, name, len)) {
            rest->len -= p - rest->data;
            rest->data = p;
            return NGX_OK;
        }
    }

    return NGX_DECLINED;
}

static ngx_int_t
ngx_mcp_json_locate(const ngx_str_t *text, const char *path, char separator,
                    ngx_str_t *value)
{
    size_t    len;
    u_char   *end;
    ngx_str_t rest = ngx_mcp_json_trim(text);

    ngx_str_null(value);

    do {
        for (len = 0; path[len] != '\0' && path[len] != separator; len++) {
            /* void */
        }

        if (ngx_mcp_json_enter(&rest, path, len) != NGX_OK) {
            return NGX_DECLINED;
        }

        path += len;

    } while (*path++ != '\0');

    end = ngx_mcp_json_skip_value(rest.data, rest.data + rest.len);
    if (end == NULL) {
        return NGX_DECLINED;
    }

    value->data = rest.data;
    value->len = end - rest.data;

    return NGX_OK;
}

u_char
ngx_mcp_json_first(const ngx_str_t *text)
{
    ngx_str_t rest = ngx_mcp_json_trim(text);

    return rest.len ? *rest.data : 0;
}

ngx_int_t
ngx_mcp_json_find(const ngx_str_t *text, const char *path, ngx_str_t *value)
{
    return ngx_mcp_json_locate(text, path, '.', value);
}

ngx_int_t
ngx_mcp_json_member(const ngx_str_t *object, const char *name, ngx_str_t *value)
{
    return ngx_mcp_json_locate(object, name, '\0', value);
}

ngx_int_t
ngx_mcp_json_seek(const ngx_str_t *object, const char *const *names,
                  ngx_str_t *rest)
{
    u_char   *p = NULL;
    ngx_int_t i;
    ngx_str_t key, text = ngx_mcp_json_trim(object);

    while ((p = ngx_mcp_json_next_key(&text, p, &key)) != NULL) {
        for (i = 0; names[i] != NULL; i++) {
            if (ngx_mcp_json_key_is(&key, names[i], ngx_strlen(names[i]))) {
                rest->data = p;
                rest->len = text.data + text.len - p;
                return i;
            }
        }
    }

    ngx_str_null(rest);

    return NGX_DECLINED;
}

ngx_int_t
ngx_mcp_json_next(const ngx_str_t *array, ngx_str_t *element)
{
    u_char *p, *end, *last;

    if (array->len == 0) {
        return NGX_DONE;
    }

    last = array->data + array->len;

    if (element->data == NULL) {
        p = ngx_mcp_json_pass(ngx_mcp_json_trim(array).data, last, '[');

    } else {
        p = ngx_mcp_json_pass(element->data + element->len, last, ',');
    }

    end = p ? ngx_mcp_json_skip_value(p, last) : NULL;
    if (end == NULL) {
        return NGX_DONE;
    }

    element->data = p;
    element->len = end - p;

    return NGX_OK;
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

    json = ngx_mcp_json_load(&in);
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
 * ngx_utf8_decode() lets through sequences that jansson and clients refuse.
 */
static size_t
ngx_mcp_json_char_len(const u_char *p, size_t size)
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

ngx_int_t
ngx_mcp_json_quote(ngx_pool_t *pool, const ngx_str_t *text, ngx_str_t *value)
{
    size_t    i, len;
    json_t   *json;
    ngx_str_t clean;

    if (ngx_mcp_str_copy(pool, &clean, text) != NGX_OK) {
        return NGX_ERROR;
    }

    for (i = 0; i < clean.len; i += len) {
        len = ngx_mcp_json_char_len(clean.data + i, clean.len - i);

        if (len == 0) {
            clean.data[i] = '?';
            len = 1;
        }
    }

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

/* Each value but the outermost follows a comma or an opening bracket. */
static size_t
ngx_mcp_json_count_values(u_char *p, u_char *last)
{
    size_t n = 0;

    while (p != NULL && p < last) {
        n += (*p == ',' || *p == '{' || *p == '[');
        p = *p == '"' ? ngx_mcp_json_skip_string(p, last) : p + 1;
    }

    return n;
}

ngx_flag_t
ngx_mcp_json_strict(const ngx_str_t *text)
{
    json_t    *json;
    ngx_str_t  rest = ngx_mcp_json_trim(text);
    ngx_flag_t valid;

    if (rest.len == 0 || *rest.data != '{'
        || ngx_mcp_json_count_values(rest.data, rest.data + rest.len)
               > NGX_MCP_JSON_MAX_VALUES)
    {
        return 0;
    }

    /* jansson gives up at once beyond 2048 levels */

    json = ngx_mcp_json_load(&rest);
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

    json = ngx_mcp_json_load(value);
    valid = json_is_string(json) || json_is_number(json);

    json_decref(json);

    return valid;
}

static int ngx_libc_cdecl
ngx_mcp_json_compare_edits(const void *one, const void *two)
{
    const ngx_mcp_json_edit_t *a = one, *b = two;

    if (a->span.data != b->span.data) {
        return a->span.data < b->span.data ? -1 : 1;
    }

    /* an insertion goes before a replacement that begins at the same place */

    return (a->span.len > b->span.len) - (a->span.len < b->span.len);
}

/* Sorts the edits, and returns the result's length, or NGX_ERROR. */
static ssize_t
ngx_mcp_json_order_edits(const ngx_str_t *text, ngx_mcp_json_edit_t *edits,
                         ngx_uint_t n)
{
    size_t     len = text->len;
    u_char    *from = text->data;
    ngx_uint_t i;

    ngx_qsort(edits, n, sizeof(*edits), ngx_mcp_json_compare_edits);

    for (i = 0; i < n; i++) {
        if (edits[i].span.data < from) {
            return NGX_ERROR;
        }

        from = edits[i].span.data + edits[i].span.len;
        len = len - edits[i].span.len + edits[i].with.len;
    }

    return from > text->data + text->len ? NGX_ERROR : (ssize_t) len;
}

ngx_int_t
ngx_mcp_json_splice(ngx_pool_t *pool, const ngx_str_t *text,
                    ngx_mcp_json_edit_t *edits, ngx_uint_t n, ngx_str_t *out)
{
    u_char    *p, *start, *from = text->data;
    ssize_t    len;
    ngx_uint_t i;

    if (n == 0 || text->len == 0) {
        return n ? NGX_ERROR : ngx_mcp_str_copy(pool, out, text);
    }

    len = ngx_mcp_json_order_edits(text, edits, n);

    start = len == NGX_ERROR ? NULL : ngx_pnalloc(pool, len);
    if (start == NULL) {
        return NGX_ERROR;
    }

    for (p = start, i = 0; i < n; i++) {
        p = ngx_cpymem(p, from, edits[i].span.data - from);
        p = ngx_mcp_str_append(p, &edits[i].with);
        from = edits[i].span.data + edits[i].span.len;
    }

    ngx_memcpy(p, from, text->data + text->len - from);

    out->data = start;
    out->len = len;

    return NGX_OK;
}
