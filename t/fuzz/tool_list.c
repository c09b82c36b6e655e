/*
 * What passes the filter of tools is what jansson makes of the input, less the
 * tools whose names begin with "x" and those that have no certain name.
 */

#include <jansson.h>

#include "fuzz.h"
#include "protocol/tool_list.h"

static ngx_flag_t
is_shown(void *data, const ngx_str_t *name)
{
    return name->len && *name->data != 'x';
}

/* As a client does, it takes the last of two keys. */
static json_t *
load(const ngx_str_t *text)
{
    return text->len ? json_loadb((char *) text->data, text->len,
                                  JSON_ALLOW_NUL, NULL)
                     : NULL;
}

static ngx_flag_t
must_go(json_t *tool)
{
    json_t *name = json_object_get(tool, "name");

    return json_string_length(name) == 0 || *json_string_value(name) == 'x';
}

static void
compare(json_t *before, json_t *after)
{
    size_t  i, j = 0;
    json_t *tool, *scope;
    json_t *was = json_object_get(before, "result");
    json_t *is = json_object_get(after, "result");
    json_t *all = json_object_get(was, "tools");
    json_t *kept = json_object_get(is, "tools");

    if (json_is_array(all)) {
        json_array_foreach(all, i, tool) {
            if (!must_go(tool) && json_equal(tool, json_array_get(kept, j))) {
                j++;
            }
        }

        CHECK(json_is_array(kept) && j == json_array_size(kept));

        scope = json_object_get(is, "cacheScope");
        CHECK(scope ? json_is_string(scope)
                          && strcmp(json_string_value(scope), "private") == 0
                    : json_object_get(is, "ttlMs") == NULL);

        json_object_set(was, "tools", kept);

        if (scope) {
            json_object_set(was, "cacheScope", scope);
        }
    }

    CHECK(json_equal(before, after));
}

FUZZ(input)
{
    json_t             *before, *after;
    ngx_int_t           n;
    ngx_str_t           out;
    ngx_mcp_json_edit_t edits[NGX_MCP_TOOL_LIST_EDITS];

    n = ngx_mcp_tool_list_filter(pool, input, is_shown, NULL, edits);
    if (n == NGX_DECLINED) {
        return;
    }

    CHECK(n == 0 || (n > 0 && ngx_mcp_tool_list_suspect(input)));
    CHECK(ngx_mcp_json_splice(pool, input, edits, n, &out) == NGX_OK);
    CHECK(ngx_mcp_tool_list_filter(pool, &out, is_shown, NULL, edits) == 0);

    before = load(input);
    after = load(&out);

    /* a fault inside a hidden tool goes with it */

    if (after) {
        compare(before ? before : after, after);
    }

    CHECK(before == NULL || after != NULL);

    json_decref(before);
    json_decref(after);
}
