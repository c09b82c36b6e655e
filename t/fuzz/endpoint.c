/*
 * A backend's query survives the trip to the client and back. The input's
 * lines are the URL, the two sides of a rewrite, and the client's query.
 */

#include "fuzz.h"
#include "stream/endpoint.h"

static ngx_flag_t
has(const ngx_str_t *text, u_char c)
{
    return text->len && memchr(text->data, c, text->len) != NULL;
}

static void
check_restore(ngx_str_t args, const ngx_str_t *original)
{
    ngx_str_t query, *arg, *name, *want = test_concat(original, S(""));

    CHECK(ngx_mcp_endpoint_restore(pool, &args, original, &query) == NGX_OK);

    while (args.len) {
        arg = test_take(&args, '&');
        name = test_take(test_concat(arg, S("")), '=');

        if (arg->len
            && (name->len != 9
                || strncasecmp((char *) name->data, "mcp_route", 9) != 0))
        {
            want =
                test_concat(want->len ? test_concat(want, S("&")) : want, arg);
        }
    }

    CHECK(ngx_mcp_str_equal(&query, want));
}

static void
check_build(const ngx_str_t *base, const ngx_str_t *from, const ngx_str_t *to)
{
    ngx_str_t url, same, *plain = test_concat(base, S("?mcp_route=R"));

    CHECK(ngx_mcp_endpoint_build(pool, base, from, from, S("R"), &same)
          == NGX_OK);
    CHECK(ngx_mcp_str_equal(&same, plain));

    CHECK(ngx_mcp_endpoint_build(pool, base, from, to, S("R"), &url) == NGX_OK);
    CHECK(ngx_mcp_str_equal(&url, plain)
          || url.len + from->len == plain->len + to->len);
    CHECK(memcmp(url.data + url.len - 12, "?mcp_route=R", 12) == 0);
}

FUZZ(input)
{
    ngx_str_t  base, query, back;
    ngx_str_t *url = test_take(input, LF), *from = test_take(input, LF);
    ngx_str_t *to = test_take(input, LF);

    if (ngx_mcp_endpoint_split(url, &base, &query) != NGX_OK) {
        return;
    }

    CHECK(!has(url, ' ') && !has(url, CR) && !has(url, '\0'));
    CHECK(test_within(&base, url) && test_within(&query, url));

    url = test_take(url, '#');
    CHECK(ngx_mcp_str_equal(&base, test_take(url, '?')));
    CHECK(ngx_mcp_str_equal(&query, url));

    check_build(&base, from, to);
    check_restore(*input, &query);

    CHECK(ngx_mcp_endpoint_restore(pool, S("mcp_route=R"), &query, &back)
          == NGX_OK);
    CHECK(ngx_mcp_str_equal(&back, &query));
}
