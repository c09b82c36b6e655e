#include "format/kvlist.h"

static u_char *
write_string(u_char *p, const ngx_str_t *s)
{
    *p++ = (u_char) (s->len >> 8);
    *p++ = (u_char) s->len;

    return ngx_mcp_str_append(p, s);
}

static ngx_int_t
read_string(ngx_str_t *rest, ngx_str_t *s)
{
    if (rest->len < 2) {
        return NGX_DONE;
    }

    s->len = (size_t) rest->data[0] << 8 | rest->data[1];
    s->data = rest->data + 2;

    if (s->len > rest->len - 2) {
        return NGX_DONE;
    }

    rest->data += 2 + s->len;
    rest->len -= 2 + s->len;

    return NGX_OK;
}

/* Makes "fields" of those in "before", and "n" more. */
static ngx_int_t
extend(ngx_pool_t *pool, ngx_str_t *fields, ngx_str_t before,
       const ngx_keyval_t *list, ngx_uint_t n)
{
    u_char    *p;
    size_t     len = before.len;
    ngx_uint_t i;

    for (i = 0; i < n; i++) {
        if (ngx_max(list[i].key.len, list[i].value.len) > NGX_MCP_MAX_FIELD) {
            return NGX_DECLINED;
        }

        len += 4 + list[i].key.len + list[i].value.len;
    }

    p = ngx_pnalloc(pool, len);
    if (p == NULL) {
        return NGX_ERROR;
    }

    fields->data = p;
    fields->len = len;
    p = ngx_mcp_str_append(p, &before);

    for (i = 0; i < n; i++) {
        p = write_string(write_string(p, &list[i].key), &list[i].value);
    }

    return NGX_OK;
}

ngx_int_t
ngx_mcp_kvlist_add(ngx_pool_t *pool, ngx_str_t *fields, const ngx_str_t *name,
                   const ngx_str_t *value)
{
    return extend(pool, fields, *fields, &(ngx_keyval_t){*name, *value}, 1);
}

ngx_int_t
ngx_mcp_kvlist_build(ngx_pool_t *pool, ngx_str_t *fields,
                     const ngx_keyval_t *list, ngx_uint_t n)
{
    return extend(pool, fields, (ngx_str_t) ngx_null_string, list, n);
}

ngx_int_t
ngx_mcp_kvlist_next(ngx_str_t *rest, ngx_keyval_t *field)
{
    if (read_string(rest, &field->key) != NGX_OK) {
        return NGX_DONE;
    }

    return read_string(rest, &field->value);
}

ngx_str_t
ngx_mcp_kvlist_get(const ngx_str_t *fields, const char *name)
{
    ngx_str_t    rest = *fields, none = ngx_string("");
    ngx_str_t    wanted = {ngx_strlen(name), (u_char *) name};
    ngx_keyval_t field;

    while (ngx_mcp_kvlist_next(&rest, &field) == NGX_OK) {
        if (ngx_mcp_str_equal(&field.key, &wanted)) {
            return field.value;
        }
    }

    return none;
}

ngx_str_t
ngx_mcp_kvlist_only(const ngx_str_t *fields, const char *name)
{
    size_t    head = 2 + ngx_strlen(name) + 2;
    ngx_str_t value = ngx_mcp_kvlist_get(fields, name);

    return value.len ? (ngx_str_t){head + value.len, value.data - head} : value;
}

ngx_int_t
ngx_mcp_kvlist_remove(ngx_pool_t *pool, ngx_str_t *fields,
                      const ngx_str_t *name, const ngx_str_t *value)
{
    ngx_str_t    before = {0, fields->data}, rest = *fields;
    ngx_keyval_t field;

    while (ngx_mcp_kvlist_next(&rest, &field) == NGX_OK) {
        if (ngx_mcp_str_equal(&field.key, name)
            && (value == NULL || ngx_mcp_str_equal(&field.value, value)))
        {
            return ngx_mcp_str_print(pool, fields, "%V%V", &before, &rest);
        }

        before.len = fields->len - rest.len;
    }

    return NGX_OK;
}
