/* Finds values in JSON text, without allocating. */

#include "protocol/json.h"
#include "protocol/scan.h"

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

ngx_flag_t
ngx_mcp_json_is(const ngx_str_t *value, const char *name)
{
    return value->len >= 2 && *value->data == '"'
           && ngx_mcp_json_key_is(value, name, ngx_strlen(name));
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
