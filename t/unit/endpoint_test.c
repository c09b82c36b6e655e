#include "support.h"
#include "protocol/protocol.h"

static ngx_str_t *
build(const char *base, const char *from, const char *to)
{
    ngx_str_t *url = S("");

    CHECK_NO_MEMORY(ngx_mcp_endpoint_build(pool, test_text(base),
                                           test_text(from), test_text(to),
                                           S("R"), url),
                    NGX_ERROR, NGX_OK);

    return url;
}

static ngx_str_t *
restore(const char *args, const char *original)
{
    ngx_str_t *query = S("");

    CHECK_NO_MEMORY(ngx_mcp_endpoint_restore(pool, test_text(args),
                                             test_text(original), query),
                    NGX_ERROR, NGX_OK);

    return query;
}

TEST(endpoint_splits_at_the_query)
{
    static const char *const cases[][3] = {{"/m?s=1?2#f", "/m", "s=1?2"},
                                           {"/m#f?s=1", "/m", ""},
                                           {"http://h/m?", "http://h/m", ""},
                                           {"?s=1", "", "s=1"}};

    ngx_str_t base, query;

    for (size_t i = 0; i < COUNT(cases); i++) {
        CHECK(ngx_mcp_endpoint_split(test_text(cases[i][0]), &base, &query)
              == NGX_OK);
        CHECK_TEXT(&base, cases[i][1]);
        CHECK_TEXT(&query, cases[i][2]);
    }
}

TEST(endpoint_refuses_what_would_break_a_request_line)
{
    ngx_str_t base, query;

    CHECK(ngx_mcp_endpoint_split(S(""), &base, &query) == NGX_DECLINED);
    CHECK(ngx_mcp_endpoint_split(S("/?a b"), &base, &query) == NGX_DECLINED);
    CHECK(ngx_mcp_endpoint_split(S("/?a\r\nb"), &base, &query) == NGX_DECLINED);
    CHECK(ngx_mcp_endpoint_split(S("/\0"), &base, &query) == NGX_DECLINED);
    CHECK(ngx_mcp_endpoint_split(S("/\x7f"), &base, &query) == NGX_DECLINED);
}

TEST(endpoint_rewrites_the_start_of_the_base_or_of_its_path)
{
    CHECK_TEXT(build("/m", "", "/x"), "/m?mcp_route=R");
    CHECK_TEXT(build("", "/", "/x"), "?mcp_route=R");
    CHECK_TEXT(build("/m", "/", "/api/"), "/api/m?mcp_route=R");
    CHECK_TEXT(build("/a/m", "/m", "/x"), "/a/m?mcp_route=R");
    CHECK_TEXT(build("http://h:1/m", "/", "/a/"), "http://h:1/a/m?mcp_route=R");
    CHECK_TEXT(build("http://h:1/m", "http://h:1", ""), "/m?mcp_route=R");
    CHECK_TEXT(build("http://h", "/", "/a/"), "http://h?mcp_route=R");
    CHECK_TEXT(build("/a://h/m", "/m", "/x"), "/a://h/m?mcp_route=R");
}

TEST(endpoint_restores_the_query_and_keeps_the_clients_arguments)
{
    CHECK_TEXT(restore("mcp_route=R", "s=1"), "s=1");
    CHECK_TEXT(restore("a=1&MCP_Route=R&&b&mcp_route", "s=1"), "s=1&a=1&b");
    CHECK_TEXT(restore("mcp_route=R&mcp_routes=1", ""), "mcp_routes=1");
    CHECK_TEXT(restore("", ""), "");
}

TEST(endpoint_drops_what_a_server_could_take_for_its_own_argument)
{
    static const char *const args[] = {
        "session_id=2",        "session_id",       "SESSION_ID=2",
        "session%5fid=2",      "%73ession_id=2",   "session.id=2",
        "session+id=2",        "sessionId=2",      "session_id[]=2",
        "session_id%5B0%5D=2", "session_id%00x=2", "a=1;session_id=2"};

    for (size_t i = 0; i < COUNT(args); i++) {
        CHECK_TEXT(restore(args[i], "v=1&session_id=1"), "v=1&session_id=1");
    }

    CHECK_TEXT(restore("session=2&session_ids=3&a=session_id", "session_id=1"),
               "session_id=1&session=2&session_ids=3&a=session_id");
}
