#include "support.h"

TEST(print_is_never_cut_short)
{
    ngx_str_t text, *word;
    size_t    len;

    for (len = 1; len < 600; len++) {
        word = test_repeat("x", len);

        CHECK_NO_MEMORY(ngx_mcp_str_print(pool, &text, "<%V>", word), NGX_ERROR,
                        NGX_OK);
        CHECK(ngx_mcp_str_equal(
            &text, test_concat(test_concat(S("<"), word), S(">"))));
        CHECK(text.data[text.len] == '\0');
    }
}

TEST(print_may_replace_its_own_argument)
{
    ngx_str_t text = *test_repeat("ab", 100);

    CHECK(ngx_mcp_str_print(pool, &text, "%V%V", &text, &text) == NGX_OK);
    CHECK(ngx_mcp_str_equal(&text, test_repeat("ab", 200)));
}

TEST(a_prefix_is_taken_only_if_it_is_whole)
{
    ngx_str_t rest = *S("Redis://a");

    CHECK(!ngx_mcp_str_cut(&rest, "redis"));
    CHECK(!ngx_mcp_str_skip(&rest, "redis://ab"));
    CHECK(ngx_mcp_str_skip(&rest, "redis"));
    CHECK(ngx_mcp_str_cut(&rest, "://"));
    CHECK_TEXT(&rest, "a");
}

TEST(a_null_string_has_no_word)
{
    CHECK(!ngx_mcp_str_has(S(""), "json"));
    CHECK(ngx_mcp_str_has(S("a/JSON"), "json"));
}
