/* The locator agrees with jansson on valid JSON, and stays inside any text. */

#include "fuzz.h"
#include "protocol/protocol.h"

#include <jansson.h>

#define FLAGS (JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL)
#define MAX_DEPTH 8

static void compare(const ngx_str_t *span, json_t *want, int depth);

static ngx_flag_t
has(const ngx_str_t *text, const char *part)
{
    return ngx_strlcasestrn(text->data, text->data + text->len, (u_char *) part,
                            strlen(part) - 1)
           != NULL;
}

static json_t *
load(const ngx_str_t *text)
{
    size_t  mark = text->data[0] == 0xef ? 3 : 0;
    json_t *json;

    json =
        json_loadb((char *) text->data + mark, text->len - mark, FLAGS, NULL);
    /* the module mends these escapes, which jansson refuses */
    CHECK(json != NULL || has(text, "\\ud") || has(text, "\\u0000"));

    return json;
}

static ngx_flag_t
searchable(const char *name)
{
    while (*name >= ' ' && *name <= '~' && *name != '"' && *name != '\\') {
        name++;
    }

    return *name == '\0';
}

static void
compare_members(const ngx_str_t *span, json_t *object, int depth)
{
    json_t     *want;
    ngx_str_t   value, again;
    const char *name;

    json_object_foreach(object, name, want)
    {
        if (!searchable(name)) {
            continue;
        }

        CHECK(ngx_mcp_json_member(span, name, &value) == NGX_OK);
        CHECK(test_within(&value, span));
        compare(&value, want, depth + 1);

        if (strchr(name, '.') == NULL) {
            CHECK(ngx_mcp_json_find(span, name, &again) == NGX_OK);
            CHECK(again.data == value.data && again.len == value.len);
        }
    }

    CHECK((ngx_mcp_json_member(span, "method", &value) == NGX_OK)
          == (json_object_get(object, "method") != NULL));
}

static void
check_is(const ngx_str_t *span, json_t *string)
{
    const char *name = json_string_value(string);

    /* after a zero byte, "name" is only a part of the string */

    if (searchable(name)) {
        CHECK(ngx_mcp_json_is(span, name)
              == (strlen(name) == json_string_length(string)));
    }
}

static void
compare(const ngx_str_t *span, json_t *want, int depth)
{
    size_t    i;
    json_t   *got = load(span);
    ngx_str_t text, element = ngx_null_string;

    CHECK(json_equal(got, want));
    json_decref(got);

    if (json_is_string(want)) {
        check_is(span, want);
        CHECK(ngx_mcp_json_string(pool, span, &text) == NGX_OK);
        CHECK(ngx_mcp_str_equal(&text, test_bytes(json_string_value(want),
                                                  json_string_length(want))));
    } else {
        CHECK(ngx_mcp_json_string(pool, span, &text) == NGX_DECLINED);
    }

    if (depth < MAX_DEPTH) {
        compare_members(span, want, depth);

        for (i = 0; ngx_mcp_json_next(span, &element) == NGX_OK; i++) {
            compare(&element, json_array_get(want, i), depth + 1);
        }

        CHECK(i == json_array_size(want));
    }
}

/* Replacing a member's span changes that member and nothing else. */
static void
check_splice(const ngx_str_t *text, json_t *object)
{
    json_t             *got;
    ngx_str_t           out;
    ngx_mcp_json_edit_t edit = {.with = *S("true")};

    if (ngx_mcp_json_find(text, "id", &edit.span) != NGX_OK) {
        return;
    }

    CHECK(ngx_mcp_json_splice(pool, text, &edit, 1, &out) == NGX_OK);

    got = load(&out);
    json_object_set_new(object, "id", json_true());
    CHECK(json_equal(got, object));
    json_decref(got);
}

/* Text that is cut off gives the whole value or none, never a part. */
static void
check_cut(const ngx_str_t *text, const char *path)
{
    size_t    end;
    ngx_str_t value, part;

    if (ngx_mcp_json_find(text, path, &value) != NGX_OK) {
        CHECK(value.len == 0);
        return;
    }

    CHECK(value.len > 0 && test_within(&value, text));
    end = value.data + value.len - text->data;

    CHECK(ngx_mcp_json_find(test_bytes(text->data, end - 1), path, &part)
          == NGX_DECLINED);

    end = ngx_min(end + 1, text->len);

    CHECK(ngx_mcp_json_find(test_bytes(text->data, end), path, &part)
          == NGX_OK);
    CHECK(ngx_mcp_str_equal(&part, &value));
}

static void
check_quote(const ngx_str_t *text)
{
    size_t    i;
    json_t   *utf8;
    ngx_str_t value, back;

    CHECK(ngx_mcp_json_quote(pool, text, &value) == NGX_OK);
    CHECK(ngx_mcp_json_scalar(&value));
    CHECK(ngx_mcp_json_string(pool, &value, &back) == NGX_OK);
    CHECK(back.len == text->len);

    utf8 = json_stringn((char *) text->data, text->len);

    for (i = 0; i < back.len; i++) {
        CHECK(back.data[i] == text->data[i]
              || (!utf8 && back.data[i] == '?' && text->data[i] >= 0x80));
    }

    json_decref(utf8);
}

FUZZ(input)
{
    json_t   *json;
    ngx_str_t text, element = ngx_null_string;

    check_cut(input, "id");
    check_cut(input, "params._meta.progressToken");
    check_quote(input);

    while (ngx_mcp_json_next(input, &element) == NGX_OK) {
        CHECK(element.len > 0 && test_within(&element, input));
    }

    if (ngx_mcp_json_string(pool, input, &text) == NGX_OK) {
        CHECK(text.len + 2 <= input->len);
    }

    json = ngx_mcp_json_strict(input) ? load(input) : NULL;

    if (json) {
        CHECK(json_is_object(json) && ngx_mcp_json_first(input) == '{');
        compare(input, json, 0);
        check_splice(input, json);
        json_decref(json);
    }
}
