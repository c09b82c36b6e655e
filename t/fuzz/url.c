/* A Redis URL that is accepted holds no password, and has one meaning. */

#include "fuzz.h"
#include "redis/redis.h"

static ngx_flag_t
has(const ngx_str_t *text, u_char c)
{
    return text->len && memchr(text->data, c, text->len) != NULL;
}

static ngx_str_t *
spell(const ngx_mcp_redis_url_t *url)
{
    char       tail[32];
    ngx_flag_t ipv6 = has(&url->host, ':');
    ngx_str_t *text = url->tls ? S("rediss://") : S("redis://");

    if (url->user.len) {
        text = test_concat(test_concat(text, &url->user), S("@"));
    }

    (void) snprintf(tail, sizeof(tail), "%s:%d/%d", ipv6 ? "]" : "", url->port,
                    (int) url->db);
    text = test_concat(text, ipv6 ? S("[") : S(""));

    return test_concat(test_concat(text, &url->host), test_text(tail));
}

FUZZ(input)
{
    ngx_mcp_redis_url_t url, again;

    /* the seeds are text files */
    input = test_take(input, LF);

    if (ngx_mcp_redis_parse_url(input, &url) != NULL) {
        return;
    }

    CHECK(!has(input, '\0') && !has(input, '?'));

    if (url.path.len) {
        CHECK(test_within(&url.path, input));
        CHECK(url.host.len == 0 && url.port == 0 && !url.tls);
        return;
    }

    CHECK(url.host.len && url.host.len <= NGX_MCP_REDIS_MAX_HOST && url.port);
    CHECK(test_within(&url.host, input) && !has(&url.host, '@'));
    CHECK(!has(&url.user, ':'));

    CHECK(ngx_mcp_redis_parse_url(spell(&url), &again) == NULL);
    CHECK(again.tls == url.tls && again.port == url.port && again.db == url.db);
    CHECK(ngx_mcp_str_equal(&again.user, &url.user));
    CHECK(ngx_mcp_str_equal(&again.host, &url.host));
}
