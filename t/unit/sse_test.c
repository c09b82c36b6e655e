#include "support.h"
#include "protocol/protocol.h"

/* How many of the bytes finish an event, or 0. */
static size_t
scan(ngx_mcp_sse_scanner_t *scanner, const ngx_str_t *bytes)
{
    u_char *end;

    end = ngx_mcp_sse_scan(scanner, bytes->data, bytes->data + bytes->len);

    return end ? end - bytes->data : 0;
}

TEST(sse_ends_an_event_at_a_blank_line_of_any_kind)
{
    ngx_mcp_sse_scanner_t scanner = {0};

    CHECK(scan(&scanner, S("a\n\nb")) == 3);
    CHECK(scan(&scanner, S("a\r\rb")) == 3);
    CHECK(scan(&scanner, S("a\r\n\r\nb")) == 5);
    CHECK(scan(&scanner, S("a\n\r\nb")) == 4);
    CHECK(scan(&scanner, S("a\r\nb\r\n")) == 0);
    CHECK(scan(&scanner, S("\n")) == 1);
}

TEST(sse_keeps_a_split_crlf_together)
{
    ngx_mcp_sse_scanner_t scanner = {0};

    CHECK(scan(&scanner, S("a\r")) == 0);
    CHECK(scan(&scanner, S("\n")) == 0);
    CHECK(scan(&scanner, S("\r")) == 1);
    CHECK(scan(&scanner, S("\nb\n\n")) == 4);
}

TEST(sse_finds_line_ends_at_any_distance)
{
    ngx_mcp_sse_scanner_t scanner = {0};

    for (size_t len = 1; len < 2100; len++) {
        ngx_str_t *line = test_repeat("x", len);

        CHECK(scan(&scanner, test_concat(line, S("\r\n\r\nx"))) == len + 4);
        CHECK(scan(&scanner, test_concat(line, S("\r\rx\n"))) == len + 2);
    }
}

TEST(sse_reads_fields)
{
    ngx_mcp_sse_fields_t event;

    ngx_mcp_sse_parse(S("\xef\xbb\xbf"
                        "id:1\r\nevent: a\r\nevent:  b\r\n: data: no\r\n"
                        "id: 2\0\r\ndatas: no\r\ndata: {\"a\":1}\r\n\r\n"),
                      &event);
    CHECK_TEXT(&event.id, "1");
    CHECK_TEXT(&event.type, " b");
    CHECK_TEXT(&event.data, "{\"a\":1}");
    CHECK(event.data_lines == 1);

    ngx_mcp_sse_parse(S("\nid\ndata:\n\n"), &event);
    CHECK(event.id.data != NULL && event.id.len == 0);
    CHECK(event.data.data != NULL && event.data.len == 0);
    CHECK(event.type.data == NULL);

    ngx_mcp_sse_parse(S(": ping\n\n"), &event);
    CHECK(event.data.data == NULL && event.data_lines == 0);
}

TEST(sse_joins_data_lines)
{
    ngx_str_t           *bytes = S("data: a\rid: 1\rdata\rdata:b\r\r");
    ngx_str_t            joined = {0, test_alloc(bytes->len)};
    ngx_mcp_sse_fields_t event;

    ngx_mcp_sse_parse(bytes, &event);
    CHECK(event.data_lines == 3);
    CHECK_TEXT(&event.data, "a\rid: 1\rdata\rdata:b");

    joined.len = ngx_mcp_sse_join(bytes, joined.data);
    CHECK_TEXT(&joined, "a\n\nb");
}

TEST(sse_replaces_data_and_keeps_the_other_fields)
{
    ngx_str_t out,
        *bytes = S("\nevent: m\r\ndata: a\r\nid: 1\r\ndata: b\r\n\r");

    CHECK_NO_MEMORY(ngx_mcp_sse_replace(pool, bytes, S("x\r\n\rid: 9"), &out),
                    NGX_ERROR, NGX_OK);
    CHECK_TEXT(&out, "event: m\nid: 1\ndata: x\ndata: \ndata: id: 9\n\n");

    CHECK(ngx_mcp_sse_replace(pool, S(""), S(""), &out) == NGX_OK);
    CHECK_TEXT(&out, "data: \n\n");
}
