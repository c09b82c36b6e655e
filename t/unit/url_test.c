#include "support.h"
#include "redis/redis.h"

static ngx_flag_t
refused(const ngx_str_t *text, const char *cause)
{
    ngx_mcp_redis_url_t url;
    const char         *error = ngx_mcp_redis_parse_url(text, &url);

    return error && strstr(error, cause);
}

TEST(url_gives_each_part)
{
    static const struct {
        const char *text, *user, *host;
        ngx_flag_t  tls;
        in_port_t   port;
        ngx_uint_t  db;
    } cases[] = {
        {"redis://cache", "", "cache", 0, 6379, 0},
        {"redis://cache/", "", "cache", 0, 6379, 0},
        {"REDISS://A_b-c.example.:1/15", "", "A_b-c.example.", 1, 1, 15},
        {"redis://mcp@10.0.0.1:65535", "mcp", "10.0.0.1", 0, 65535, 0},
        {"redis://a@b%20c@h/2147483647", "a@b%20c", "h", 0, 6379, 2147483647},
        {"rediss://mcp@[2001:db8::1]:7/3", "mcp", "2001:db8::1", 1, 7, 3},
        {"redis://[::1]", "", "::1", 0, 6379, 0}};

    ngx_mcp_redis_url_t url;

    for (size_t i = 0; i < COUNT(cases); i++) {
        CHECK(ngx_mcp_redis_parse_url(test_text(cases[i].text), &url) == NULL);
        CHECK_TEXT(&url.user, cases[i].user);
        CHECK_TEXT(&url.host, cases[i].host);
        CHECK(url.tls == cases[i].tls && url.port == cases[i].port);
        CHECK(url.db == cases[i].db && url.path.len == 0);
    }

    CHECK(ngx_mcp_redis_parse_url(S("unix:/run/redis@1/s"), &url) == NULL);
    CHECK_TEXT(&url.path, "/run/redis@1/s");
}

TEST(url_with_a_password_points_to_password_file)
{
    static const char *const cases[] = {
        "redis://:secret@h",         "rediss://mcp:secret@h:1/2",
        "redis://mcp:s/e@c#ret@h",   "redis://mcp:sec?ret@h",
        "redis://h?password=secret", "unix://:secret@/run/s"};

    for (size_t i = 0; i < COUNT(cases); i++) {
        CHECK(refused(test_text(cases[i]), "password_file"));
    }
}

TEST(url_errors_name_the_part_at_fault)
{
    static const char *const cases[][2] = {
        {"", "must begin"},
        {"127.0.0.1:6379", "must begin"},
        {"unix:", "path"},
        {"redis://", "host"},
        {"redis://::1", "brackets"},
        {"redis://a,b", "spaces"},
        {"redis://@h", "user"},
        {"redis://h/a@b", "user"},
        {"redis://[::1", "IPv6"},
        {"redis://[]", "IPv6"},
        {"redis://[h]", "IPv6"},
        {"redis://[::1]1", "port"},
        {"redis://h:", "port"},
        {"redis://h:0", "port"},
        {"redis://h:65536", "port"},
        {"redis://h:99999999999999999999999", "port"},
        {"redis://h/-1", "database"},
        {"redis://h/1/", "database"},
        {"redis://h/2147483648", "database"},
        {"redis://h\r", "control"}};

    for (size_t i = 0; i < COUNT(cases); i++) {
        CHECK(refused(test_text(cases[i][0]), cases[i][1]));
    }

    CHECK(refused(S("redis://h\0x"), "control"));
}

TEST(url_host_has_at_most_255_bytes)
{
    ngx_mcp_redis_url_t url;
    ngx_str_t *longest = test_concat(S("redis://"), test_repeat("h", 255));

    CHECK(ngx_mcp_redis_parse_url(longest, &url) == NULL);
    CHECK(refused(test_concat(longest, S("h")), "too long"));
    CHECK(refused(test_concat(S("redis://["), test_repeat(":", 999)), "IPv6"));
}
