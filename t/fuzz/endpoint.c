/*
 * A backend's query survives the trip to the client and back. The input's
 * lines are the URL, the two sides of a rewrite, and the client's query.
 */

#include "fuzz.h"
#include "protocol/protocol.h"

static ngx_flag_t
has(const ngx_str_t *text, u_char c)
{
    return text->len && memchr(text->data, c, text->len) != NULL;
}

static ngx_flag_t
has_name(ngx_str_t args, const ngx_str_t *name)
{
    ngx_str_t *arg;

    while (args.len) {
        arg = test_take(&args, '&');

        if (arg->len && ngx_mcp_str_equal(test_take(arg, '='), name)) {
            return 1;
        }
    }

    return 0;
}

/* The original comes first, then some of the client's arguments, in order. */
static void
check_restore(ngx_str_t args, const ngx_str_t *original)
{
    ngx_str_t query, *kept, *name;

    CHECK(ngx_mcp_endpoint_restore(pool, &args, original, &query) == NGX_OK);
    CHECK(query.len >= original->len);
    CHECK(ngx_mcp_str_equal(test_bytes(query.data, original->len), original));

    query.data += original->len;
    query.len -= original->len;

    if (original->len && query.len) {
        CHECK(test_take(&query, '&')->len == 0);
    }

    while (query.len) {
        kept = test_take(&query, '&');
        name = test_take(test_concat(kept, S("")), '=');

        CHECK(!has_name(*original, name) || has(name, ';'));
        CHECK(name->len != 9
              || strncasecmp((char *) name->data, "mcp_route", 9) != 0);

        do {
            CHECK(args.len);
        } while (!ngx_mcp_str_equal(test_take(&args, '&'), kept));
    }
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
