#include "support.h"
#include "protocol/protocol.h"

static ngx_str_t *
find(const char *text, const char *path)
{
    ngx_int_t  rc;
    ngx_str_t *value = S("stale");

    rc = ngx_mcp_json_find(test_text(text), path, value);
    CHECK(rc == (value->len ? NGX_OK : NGX_DECLINED));

    return value;
}

static ngx_str_t *
quote(const ngx_str_t *text)
{
    ngx_str_t *value = S("");

    CHECK(ngx_mcp_json_quote(pool, text, value) == NGX_OK);

    return value;
}

static ngx_str_t *
nested(size_t depth)
{
    return test_concat(test_concat(S("{\"a\":"), test_repeat("[", depth)),
                       test_concat(test_repeat("]", depth), S(",\"id\":1}")));
}

TEST(json_first_passes_space_and_a_byte_order_mark)
{
    CHECK(ngx_mcp_json_first(S("\xef\xbb\xbf \r\n\t[")) == '[');
    CHECK(ngx_mcp_json_first(S(" \n")) == 0);
    CHECK(ngx_mcp_json_first(S("")) == 0);
}

TEST(json_finds_values_byte_for_byte)
{
    CHECK_TEXT(find("{\"id\":1.50e+2}", "id"), "1.50e+2");
    CHECK_TEXT(find("\xef\xbb\xbf{\r\n \"id\" :\t\"a\" \r\n}\n", "id"),
               "\"a\"");
    CHECK_TEXT(find("{\"a\":{\"b\":{\"c\":[ 1 ]}}}", "a.b.c"), "[ 1 ]");
    CHECK_TEXT(find("{\"i\":1,\"idx\":2,\"ID\":3,\"id\":4}", "id"), "4");
}

TEST(json_is_not_misled_by_strings_or_nested_names)
{
    CHECK_TEXT(find("{\"p\":{\"id\":1,\"s\":\"}\"},\"id\":2}", "id"), "2");
    CHECK_TEXT(find("{\"s\":\"\\\",\\\"id\\\":1\",\"id\":2}", "id"), "2");
    CHECK_TEXT(find("{\"s\":\"\\\\\",\"id\":2}", "id"), "2");
    CHECK_TEXT(find("{\"s\":\"id\"}", "id"), "");
    CHECK_TEXT(find("[{\"id\":1}]", "id"), "");
    CHECK_TEXT(find("{\"a\":1,\"b\":2}", "a.b"), "");
    CHECK_TEXT(find("{\"a\":{},\"b\":2}", "a.b"), "");
}

TEST(json_matches_escaped_names)
{
    ngx_str_t value;

    CHECK_TEXT(find("{\"m\\u0065thod\":1}", "method"), "1");
    CHECK_TEXT(find("{\"\\u0069\\u0064\":1}", "id"), "1");
    CHECK_TEXT(find("{\"\\u0069d\\u0000\":1,\"i\\x\":2}", "id"), "");

    CHECK(ngx_mcp_json_member(S("{\"io.mcp\\/v\":5}"), "io.mcp/v", &value)
          == NGX_OK);
    CHECK_TEXT(&value, "5");
}

TEST(json_compares_a_string_however_it_is_escaped)
{
    CHECK(ngx_mcp_json_is(S("\"a/b\""), "a/b"));
    CHECK(ngx_mcp_json_is(S("\"a\\/b\""), "a/b"));
    CHECK(ngx_mcp_json_is(S("\"a\\u002Fb\""), "a/b"));

    CHECK(!ngx_mcp_json_is(S("\"a/bc\""), "a/b"));
    CHECK(!ngx_mcp_json_is(S("\"a/\""), "a/b"));
    CHECK(!ngx_mcp_json_is(S("[1]"), "1"));
    CHECK(!ngx_mcp_json_is(S(""), ""));
}

TEST(json_reads_text_that_is_cut_off)
{
    CHECK_TEXT(find("{\"params\":{\"name\":\"x\"", "params.name"), "\"x\"");
    CHECK_TEXT(find("{\"id\":12,", "id"), "12");
    CHECK_TEXT(find("{\"id\":12", "id"), "");
    CHECK_TEXT(find("{\"id\":\"a\\\"", "id"), "");
    CHECK_TEXT(find("{\"id\":", "id"), "");
    CHECK_TEXT(find("", "id"), "");
}

TEST(json_steps_through_an_array)
{
    ngx_str_t  element = ngx_null_string;
    ngx_str_t *array = S(" [ 1 , \"],\",{\"a\":[2]} ] ");

    CHECK(ngx_mcp_json_next(S("[ ]"), &element) == NGX_DONE);
    CHECK(ngx_mcp_json_next(S("{}"), &element) == NGX_DONE);
    CHECK(ngx_mcp_json_next(S(""), &element) == NGX_DONE);

    CHECK(ngx_mcp_json_next(array, &element) == NGX_OK);
    CHECK_TEXT(&element, "1");
    CHECK(ngx_mcp_json_next(array, &element) == NGX_OK);
    CHECK_TEXT(&element, "\"],\"");
    CHECK(ngx_mcp_json_next(array, &element) == NGX_OK);
    CHECK_TEXT(&element, "{\"a\":[2]}");
    CHECK(ngx_mcp_json_next(array, &element) == NGX_DONE);
}

TEST(json_decodes_strings)
{
    static const char *const bad[] = {"", "1", "\"", "\"a\"b\"", "\"\\q\""};

    ngx_str_t text, *plain = S("\"abc\"");

    CHECK(ngx_mcp_json_string(pool, plain, &text) == NGX_OK);
    CHECK(text.data == plain->data + 1 && text.len == 3);

    CHECK_NO_MEMORY(
        ngx_mcp_json_string(pool, S("\"\\ud83d\\ude00\\u0000\\/\""), &text),
        NGX_ERROR, NGX_OK);
    CHECK(ngx_mcp_str_is(&text, "\xf0\x9f\x98\x80\0/"));

    for (size_t i = 0; i < COUNT(bad); i++) {
        CHECK(ngx_mcp_json_string(pool, test_text(bad[i]), &text)
              == NGX_DECLINED);
        CHECK(text.len == 0);
    }
}

TEST(json_quotes_any_bytes)
{
    ngx_str_t value;

    CHECK_TEXT(quote(S("")), "\"\"");
    CHECK_TEXT(quote(S("a\"\\\r\n\0")), "\"a\\\"\\\\\\r\\n\\u0000\"");
    CHECK_TEXT(quote(S("\xc3\xa9\xff\xf4\x8f\xbf\xbf")),
               "\"\xc3\xa9?\xf4\x8f\xbf\xbf\"");

    /* too long, a surrogate, beyond Unicode, and cut off */
    CHECK_TEXT(quote(S("\xc0\xaf|\xed\xa0\x80|\xf4\x90\x80\x80|\xe2\x82")),
               "\"?\?|?\?\?|?\?\?\?|?\?\"");

    CHECK_NO_MEMORY(ngx_mcp_json_quote(pool, S("a"), &value), NGX_ERROR,
                    NGX_OK);
}

TEST(json_strict_accepts_what_clients_send)
{
    CHECK(ngx_mcp_json_strict(S("{\"n\":123456789012345678901234567890}")));
    CHECK(ngx_mcp_json_strict(S("{\"s\":\"\\u0000\"}")));
    CHECK(
        ngx_mcp_json_strict(S("{\"\\u0000\":\"\\ud83d\",\"b\":\"\\uDE00\"}")));
    CHECK(!ngx_mcp_json_strict(S("{\"a\":\"\\ud83d\",\"a\":1}")));
    CHECK(!ngx_mcp_json_strict(S("{\"a\":\"\\ud83\"}")));
    CHECK(ngx_mcp_json_strict(S("\xef\xbb\xbf {\"a\":{\"a\":1}}\r\n")));
    CHECK(ngx_mcp_json_strict(nested(500)));
}

TEST(json_strict_refuses_what_parsers_disagree_on)
{
    CHECK(!ngx_mcp_json_strict(S("{\"a\":1,\"\\u0061\":2}")));
    CHECK(!ngx_mcp_json_strict(S("{\"p\":{\"a\":1,\"a\":2}}")));
    CHECK(!ngx_mcp_json_strict(S("{}{}")));
    CHECK(!ngx_mcp_json_strict(S("{\"a\":1,}")));
    CHECK(!ngx_mcp_json_strict(S("{\"a\":1\0}")));
    CHECK(!ngx_mcp_json_strict(S("{\"a\":\"\xff\"}")));
    CHECK(!ngx_mcp_json_strict(S("[{}]")));
    CHECK(!ngx_mcp_json_strict(S("")));
}

TEST(json_strict_bounds_the_number_of_values)
{
    ngx_str_t *commas = test_repeat("0,", NGX_MCP_JSON_MAX_VALUES - 2);
    ngx_str_t *head = test_concat(S("{\"a\":["), commas);

    CHECK(ngx_mcp_json_strict(test_concat(head, S("\",{[\"]}"))));
    CHECK(!ngx_mcp_json_strict(test_concat(head, S("0,0]}"))));
}

TEST(json_survives_the_deepest_nesting_and_the_longest_escapes)
{
    ngx_str_t value, *text = nested(NGX_MCP_MAX_MESSAGE / 2);

    CHECK(!ngx_mcp_json_strict(nested(2048)));
    CHECK(!ngx_mcp_json_strict(text));
    CHECK(ngx_mcp_json_find(text, "id", &value) == NGX_OK);

    text = test_concat(S("{\"s\":\""), test_repeat("\\", NGX_MCP_MAX_MESSAGE));

    CHECK(ngx_mcp_json_find(test_concat(text, S("\",\"id\":1}")), "id", &value)
          == NGX_OK);
}

TEST(json_splices_edits_in_any_order)
{
    ngx_str_t           out, *text = S("0123456789");
    ngx_mcp_json_edit_t edits[] = {{{2, text->data + 8}, *S("end")},
                                   {{1, text->data + 3}, *S("x")},
                                   {{0, text->data + 3}, *S("+")},
                                   {{2, text->data}, *S("")}};

    CHECK_NO_MEMORY(ngx_mcp_json_splice(pool, text, edits, COUNT(edits), &out),
                    NGX_ERROR, NGX_OK);
    CHECK_TEXT(&out, "2+x4567end");

    CHECK(ngx_mcp_json_splice(pool, text, NULL, 0, &out) == NGX_OK);
    CHECK_TEXT(&out, "0123456789");

    edits[0].span.len = 5;
    CHECK(ngx_mcp_json_splice(pool, text, edits, 2, &out) == NGX_ERROR);
}
