#include "support.h"
#include "protocol/tool_list.h"

#define LIST(tools) "{\"result\":{\"tools\":" tools "}}"
#define A "{\"name\":\"a\"}"
#define X "{\"name\":\"x\"}"

static ngx_flag_t
all_but_x(void *data, const ngx_str_t *name)
{
    return !ngx_mcp_str_is(name, "x");
}

static ngx_str_t *
filtered(const char *json)
{
    ngx_str_t          *text = test_text(json), *out = S("");
    ngx_mcp_json_edit_t edits[NGX_MCP_TOOL_LIST_EDITS];
    ngx_int_t n = ngx_mcp_tool_list_filter(pool, text, all_but_x, NULL, edits);

    CHECK(n >= 0 && ngx_mcp_json_splice(pool, text, edits, n, out) == NGX_OK);

    return out;
}

TEST(tool_list_loses_a_tool_with_one_comma)
{
    static const char *const cases[][2] = {
        {LIST("[" X "]"), LIST("[]")},
        {LIST("[" X "," X "]"), LIST("[]")},
        {LIST("[ " X " ,\n" A " ]"), LIST("[ " A " ]")},
        {LIST("[ " A " ,\n" X " ]"), LIST("[ " A " ]")},
        {LIST("[" A " ," X ",\t" A "," X "]"), LIST("[" A ",\t" A "]")},
        {LIST("[{\"n\\u0061me\":\"\\u0078\"}]"), LIST("[]")}};

    for (size_t i = 0; i < COUNT(cases); i++) {
        CHECK_TEXT(filtered(cases[i][0]), cases[i][1]);
    }
}

TEST(tool_list_hides_a_tool_with_no_certain_name)
{
    CHECK_TEXT(filtered(LIST("[1,\"x\",[" X "],{},{\"name\":[\"x\"]},"
                             "{\"name\":\"a\",\"name\":\"x\"},"
                             "{\"name\":\"a\",\"NAME\":\"x\"}," A "]")),
               LIST("[" A "]"));
}

TEST(tool_list_leaves_other_messages_alone)
{
    static const char *const cases[] = {
        LIST("[]"),
        LIST("[ ]"),
        LIST("null"),
        LIST("[{\"inputSchema\":" X ",\"name\":\"xx\"}]"),
        "{\"result\":{\"structuredContent\":{\"tools\":[" X "]}}}",
        "{\"result\":{\"prompts\":[" X "],\"cacheScope\":\"public\"}}",
        "{\"method\":\"m\",\"params\":{\"tools\":[" X "]}}"};

    for (size_t i = 0; i < COUNT(cases); i++) {
        CHECK_TEXT(filtered(cases[i]), cases[i]);
    }
}

TEST(tool_list_becomes_private)
{
    CHECK_TEXT(filtered(LIST("[" A "],\"cacheScope\":\"public\"")),
               LIST("[" A "],\"cacheScope\":\"private\""));
    CHECK_TEXT(filtered("{\"result\":{\"cacheScope\":null,\"tools\":[" X "]}}"),
               "{\"result\":{\"cacheScope\":\"private\",\"tools\":[]}}");
    CHECK_TEXT(filtered(LIST("[" X "],\"ttlMs\":5 ")),
               LIST("[],\"ttlMs\":5,\"cacheScope\":\"private\" "));
}

TEST(tool_list_declines_what_could_hide_a_list)
{
    static const char *const cases[] = {
        "",
        "[" LIST("[" X "]") "]",
        (LIST("[]") LIST("[" X "]")),
        LIST("{\"x\":" X "}"),
        LIST("[],\"tools\":[" X "]"),
        LIST("[],\"Tools\":[" X "]"),
        LIST("[\"a\":" X "]"),
        LIST("[" A "/**/," X "]"),
        LIST("[],\"cacheScope\":\"private\",\"cacheScope\":\"public\""),
        "{\"result\":{},\"result\":{\"tools\":[" X "]}}",
        "{\"result\":{\"tools\":[" X};

    ngx_mcp_json_edit_t edits[NGX_MCP_TOOL_LIST_EDITS];

    for (size_t i = 0; i < COUNT(cases); i++) {
        CHECK(ngx_mcp_tool_list_filter(pool, test_text(cases[i]), all_but_x,
                                       NULL, edits)
              == NGX_DECLINED);
    }
}

TEST(tool_list_fails_without_memory)
{
    ngx_str_t          *text = S(LIST("[" A "," X "]"));
    ngx_mcp_json_edit_t edits[NGX_MCP_TOOL_LIST_EDITS];

    CHECK_NO_MEMORY(
        ngx_mcp_tool_list_filter(pool, text, all_but_x, NULL, edits), NGX_ERROR,
        1);
}

TEST(tool_list_is_suspected_in_any_spelling)
{
    CHECK(ngx_mcp_tool_list_suspect(S("{\"T\\u006fOLS\"")));
    CHECK(ngx_mcp_tool_list_suspect(S("{\0\"\0t\0o\0o\0l\0s\0")));
    CHECK(!ngx_mcp_tool_list_suspect(S("No such tools")));
    CHECK(!ngx_mcp_tool_list_suspect(S("{\"tool\":1}")));
    CHECK(!ngx_mcp_tool_list_suspect(S("")));
}
