/* Finds values in JSON text, without allocating. */

#include "protocol/protocol.h"
#include "protocol/scan.h"

static ngx_inline u_char *
skip_space(u_char *p, u_char *last)
{
    while (p < last && ngx_mcp_json_is_space(*p)) {
        p++;
    }

    return p;
}

/* Passes "c" and the white space around it, or returns NULL. */
static ngx_inline u_char *
pass(u_char *p, u_char *last, u_char c)
{
    p = skip_space(p, last);

    if (p == last || *p != c) {
        return NULL;
    }

    return skip_space(p + 1, last);
}

/* Returns NULL unless a value begins at "p" and is seen to end. */
static u_char *
skip_value(u_char *p, u_char *last)
{
    size_t  depth = 0;
    u_char *start = p;

    if (p < last && *p != '"' && *p != '{' && *p != '[') {
        while (p < last && *p != ',' && *p != '}' && *p != ']'
               && !ngx_mcp_json_is_space(*p))
        {
            p++;
        }

        return p == start || p == last ? NULL : p;
    }

    while (p != NULL && p < last) {
        if (*p == '{' || *p == '[') {
            depth++;

        } else if (*p == '}' || *p == ']') {
            depth--;
        }

        p = *p == '"' ? ngx_mcp_json_skip_string(p, last) : p + 1;

        if (depth == 0) {
            return p;
        }
    }

    return NULL;
}

/*
 * The length of the escape at "p" if it stands for "c", or else 0. Calling
 * jansson for each name would let a body full of them stall the worker.
 */
static size_t
escape_of(u_char *p, size_t size, char c)
{
    if (size >= 2 && p[1] == '/' && c == '/') {
        return 2;
    }

    return size >= 6 && p[1] == 'u' && ngx_hextoi(p + 2, 4) == c ? 6 : 0;
}

/* "key" includes its quotes. */
static ngx_inline ngx_flag_t
key_is(const ngx_str_t *key, const char *name, size_t len)
{
    size_t  i, step;
    u_char *p = key->data + 1, *last = key->data + key->len - 1;

    /* an escape would make it longer */
    if (key->len <= len + 2) {
        return key->len == len + 2 && ngx_memcmp(p, name, len) == 0;
    }

    for (i = 0; i < len && p < last; i++, p += step) {
        step = *p == '\\' ? escape_of(p, last - p, name[i])
                          : *p == (u_char) name[i];
        if (step == 0) {
            return 0;
        }
    }

    return i == len && p == last;
}

/* Reads the name behind "c", and returns where its value begins, or NULL. */
static ngx_inline u_char *
key_after(u_char *p, u_char *last, u_char c, ngx_str_t *key)
{
    key->data = pass(p, last, c);
    if (key->data == NULL || key->data == last || *key->data != '"') {
        return NULL;
    }

    p = ngx_mcp_json_skip_string(key->data, last);
    if (p == NULL) {
        return NULL;
    }

    key->len = p - key->data;

    return pass(p, last, ':');
}

/* The same for the member behind "value" or, if that is NULL, the first. */
static ngx_inline u_char *
next_key(const ngx_str_t *object, u_char *value, ngx_str_t *key)
{
    u_char *p, *last;

    if (object->len == 0) {
        return NULL;
    }

    last = object->data + object->len;
    p = value ? skip_value(value, last) : object->data;

    return p ? key_after(p, last, value ? ',' : '{', key) : NULL;
}

static ngx_int_t
locate(const ngx_str_t *text, const char *path, char separator,
       ngx_str_t *value)
{
    size_t    len;
    u_char   *p, *end;
    ngx_str_t key, rest = ngx_mcp_json_trim(text);

    ngx_str_null(value);

    do {
        for (len = 0; path[len] != '\0' && path[len] != separator; len++) {
            /* void */
        }

        p = NULL;

        do {
            p = next_key(&rest, p, &key);
            if (p == NULL) {
                return NGX_DECLINED;
            }
        } while (!key_is(&key, path, len));

        rest = (ngx_str_t){rest.data + rest.len - p, p};
        path += len;

    } while (*path++ != '\0');

    end = skip_value(rest.data, rest.data + rest.len);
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
    return locate(text, path, '.', value);
}

ngx_int_t
ngx_mcp_json_member(const ngx_str_t *object, const char *name, ngx_str_t *value)
{
    return locate(object, name, '\0', value);
}

ngx_int_t
ngx_mcp_json_seek(const ngx_str_t *object, const char *const *names,
                  ngx_str_t *rest)
{
    u_char   *p = NULL;
    ngx_int_t i;
    ngx_str_t key, text = ngx_mcp_json_trim(object);

    while ((p = next_key(&text, p, &key)) != NULL) {
        if (text.data + text.len - p >= 4 && ngx_memcmp(p, "null", 4) == 0) {
            continue;
        }

        for (i = 0; names[i] != NULL; i++) {
            if (key_is(&key, names[i], ngx_strlen(names[i]))) {
                rest->data = p;
                rest->len = text.data + text.len - p;
                return i;
            }
        }
    }

    ngx_str_null(rest);

    return NGX_DECLINED;
}

static ngx_flag_t
is_bare(u_char c)
{
    return (c >= '0' && c <= '9') || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z')
           || c == '-' || c == '+' || c == '.';
}

/* Whether a token that begins with "c" may follow one that began "before". */
static ngx_flag_t
may_follow(u_char before, u_char c)
{
    ngx_flag_t awaits_value =
        before == '{' || before == '[' || before == ',' || before == ':';

    if (c == '"' || c == '{' || c == '[' || is_bare(c)) {
        return awaits_value;
    }

    if (c == '}' || c == ']') {
        return before != ',' && before != ':';
    }

    return (c == ',' && !awaits_value) || (c == ':' && before == '"');
}

ngx_flag_t
ngx_mcp_json_framed(const ngx_str_t *text)
{
    size_t    depth = 0;
    u_char   *p, *last, before = ',';
    ngx_str_t rest = ngx_mcp_json_trim(text);

    if (rest.len == 0 || (*rest.data != '{' && *rest.data != '[')) {
        return 0;
    }

    p = rest.data;
    last = p + rest.len;

    do {
        if (p == last || !may_follow(before, *p)) {
            return 0;
        }

        before = *p;
        depth += (before == '{' || before == '[');
        depth -= (before == '}' || before == ']');

        p = before == '"' ? ngx_mcp_json_skip_string(p, last) : p + 1;
        if (p == NULL) {
            return 0;
        }

        while (is_bare(before) && p < last && is_bare(*p)) {
            p++;
        }

        p = skip_space(p, last);

    } while (depth);

    return p == last;
}

/*
 * Takes the next character that counts off a key, in lower case. Returns 0 at
 * the end, and 0x80 for any character beyond ASCII.
 */
static u_char
fold(u_char **pos, u_char *last)
{
    u_char   *p = *pos;
    ngx_int_t c = '_';

    while ((c == '_' || c == '-') && p < last) {
        c = *p++;

        if (c == '\\' && last - p >= 5 && *p == 'u') {
            c = ngx_hextoi(p + 1, 4);
            p += 5;

        } else if (c == '\\' && p < last) {
            c = *p++ == '/' ? '/' : '\\';
        }

        while (c >= 0x80 && p < last && (*p & 0xc0) == 0x80) {
            p++;
        }
    }

    *pos = p;

    if (c == '_' || c == '-') {
        return 0;
    }

    return c < 0 || c >= 0x80 ? 0x80 : (u_char) ngx_tolower(c);
}

/* Unicode's case folding leads to these three letters from others. */
#define folds_to(a, b)                                                         \
    ((a) == (b) || ((a) == 0x80 && ((b) == 'i' || (b) == 'k' || (b) == 's')))

ngx_flag_t
ngx_mcp_json_mentions(const ngx_str_t *text, const char *word)
{
    size_t i = 0;
    u_char c, *p = text->data, *last = p + text->len;

    while (p < last && word[i]) {
        if (i == 0 && (*p | 0x20) != word[0] && *p != '\\') {
            p++;
            continue;
        }

        c = fold(&p, last);

        if (c && folds_to(c, (u_char) word[i])) {
            i++;

        } else if (c) {
            i = c == (u_char) word[0];
        }
    }

    return word[i] == '\0';
}

static ngx_flag_t
key_resembles(const ngx_str_t *key, const char *name, size_t len)
{
    u_char a, b, *p = key->data + 1, *q = (u_char *) name;

    do {
        a = fold(&p, key->data + key->len - 1);
        b = fold(&q, (u_char *) name + len);

        if (!folds_to(a, b)) {
            return 0;
        }

    } while (b);

    return 1;
}

ngx_flag_t
ngx_mcp_json_only(const ngx_str_t *object, const char *name, ngx_str_t *value)
{
    size_t    len = ngx_strlen(name);
    u_char   *p, *end, *last;
    ngx_str_t key, text = ngx_mcp_json_trim(object);

    ngx_str_null(value);

    if (text.len == 0 || *text.data != '{') {
        return 1;
    }

    last = text.data + text.len;
    end = text.data + 1;

    for (p = key_after(text.data, last, '{', &key); p;
         p = key_after(end, last, ',', &key))
    {
        end = skip_value(p, last);
        if (end == NULL) {
            return 0;
        }

        if (key_resembles(&key, name, len)) {
            if (value->data || !key_is(&key, name, len)) {
                return 0;
            }

            value->data = p;
            value->len = end - p;
        }
    }

    return pass(end, last, '}') != NULL;
}

ngx_flag_t
ngx_mcp_json_is(const ngx_str_t *value, const char *name)
{
    return value->len >= 2 && *value->data == '"'
           && key_is(value, name, ngx_strlen(name));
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
        p = pass(ngx_mcp_json_trim(array).data, last, '[');

    } else {
        p = pass(element->data + element->len, last, ',');
    }

    end = p ? skip_value(p, last) : NULL;
    if (end == NULL) {
        return NGX_DONE;
    }

    element->data = p;
    element->len = end - p;

    return NGX_OK;
}
