#include "support.h"
#include "format/record.h"

static ngx_mcp_record_t
sample(void)
{
    ngx_mcp_record_t record = {0};

    memcpy(&record.header, test_random_bytes(sizeof(record.header))->data,
           sizeof(record.header));

    record.header.state = NGX_MCP_RECORD_LIVE + test_random(NGX_MCP_RECORD_PIN);
    record.header.reason = test_random(NGX_MCP_REASONS);
    record.server = *S("127.0.0.1:9001");
    record.backend_id = *test_repeat("b", test_random(3));
    record.origin = *test_random_bytes(test_random(3));
    record.sealed = *test_random_bytes(test_random(3));
    record.restore = *test_random_bytes(test_random(300));

    return record;
}

static ngx_str_t *
encode(const ngx_mcp_record_t *record)
{
    ngx_str_t *value = S("");

    CHECK_NO_MEMORY(ngx_mcp_record_encode(pool, record, value), NGX_ERROR,
                    NGX_OK);

    return value;
}

static ngx_flag_t
readable(const ngx_str_t *value)
{
    ngx_mcp_record_t record;

    return ngx_mcp_record_decode(value, &record) == NGX_OK;
}

static ngx_flag_t
readable_with(const ngx_str_t *server, const ngx_str_t *backend_id)
{
    ngx_mcp_record_t record = sample();

    record.server = *server;
    record.backend_id = *backend_id;

    return readable(encode(&record));
}

static ngx_int_t
compare(ngx_mcp_record_header_t a, ngx_mcp_record_header_t b)
{
    CHECK(ngx_mcp_record_compare(&a, &b) == -ngx_mcp_record_compare(&b, &a));

    return ngx_mcp_record_compare(&a, &b);
}

TEST(record_survives_encoding_and_copying)
{
    for (int round = 0; round < 200; round++) {
        ngx_mcp_record_t record = sample(), back = {.key = {{7}}};

        CHECK(ngx_mcp_record_decode(encode(&record), &back) == NGX_OK);
        CHECK_NO_MEMORY(ngx_mcp_record_copy(pool, &back, &back), NGX_ERROR,
                        NGX_OK);

        CHECK(back.key.bytes[0] == 7);
        CHECK(memcmp(&back.header, &record.header, sizeof(record.header)) == 0);
        CHECK(ngx_mcp_str_equal(&back.server, &record.server));
        CHECK(ngx_mcp_str_equal(&back.backend_id, &record.backend_id));
        CHECK(ngx_mcp_str_equal(&back.origin, &record.origin));
        CHECK(ngx_mcp_str_equal(&back.sealed, &record.sealed));
        CHECK(ngx_mcp_str_equal(&back.restore, &record.restore));
    }
}

TEST(record_that_is_cut_extended_or_newer_is_refused)
{
    ngx_mcp_record_t record = sample();
    ngx_str_t       *value = encode(&record);

    for (size_t len = 0; len < value->len; len++) {
        CHECK(!readable(test_bytes(value->data, len)));
    }

    CHECK(!readable(test_concat(value, S("\0"))));

    value->data[0]++;
    CHECK(!readable(value));
}

TEST(record_with_an_unknown_state_or_reason_is_refused)
{
    ngx_mcp_record_t record = sample();

    record.header.state = 0;
    CHECK(!readable(encode(&record)));

    record.header.state = NGX_MCP_RECORD_STATES;
    CHECK(!readable(encode(&record)));

    record.header.state = NGX_MCP_RECORD_ENDED;
    record.header.reason = NGX_MCP_REASONS;
    CHECK(!readable(encode(&record)));
}

TEST(record_holds_no_text_that_would_break_a_request)
{
    CHECK(readable_with(S("unix:/run/a b"), S("s=caf\xc3\xa9&x")));
    CHECK(readable_with(test_repeat("s", NGX_MCP_MAX_SERVER_NAME),
                        test_repeat("b", NGX_MCP_MAX_BACKEND_ID)));

    CHECK(!readable_with(S(""), S("b")));
    CHECK(!readable_with(S("s\n"), S("b")));
    CHECK(!readable_with(S("s"), S("b\r\nHost: x")));
    CHECK(!readable_with(S("s"), S("s=1 HTTP/1.0")));
    CHECK(
        !readable_with(test_repeat("s", NGX_MCP_MAX_SERVER_NAME + 1), S("b")));
    CHECK(!readable_with(S("s"), test_repeat("b", NGX_MCP_MAX_BACKEND_ID + 1)));
}

TEST(record_ends_as_a_tombstone_with_nothing_private)
{
    ngx_mcp_record_t record = sample();

    record.backend_id = record.origin = record.sealed = record.restore =
        *S("x");

    record.header.created = 1000;
    ngx_mcp_record_end(&record, NGX_MCP_REASON_EVICTED, 2000);

    CHECK(record.header.ended == 2000);
    CHECK(record.header.state == NGX_MCP_RECORD_ENDED);
    CHECK(record.header.reason == NGX_MCP_REASON_EVICTED);
    CHECK(ngx_mcp_hash_empty(&record.header.body));
    CHECK(!record.backend_id.len && !record.origin.len);
    CHECK(!record.sealed.len && !record.restore.len);
}

TEST(record_order_is_tombstone_then_generation_then_revision)
{
    ngx_mcp_record_header_t ended = {.state = NGX_MCP_RECORD_ENDED};
    ngx_mcp_record_header_t moved = {.state = NGX_MCP_RECORD_LIVE,
                                     .generation = 1};
    ngx_mcp_record_header_t changed = {.state = NGX_MCP_RECORD_DORMANT,
                                       .revision = UINT32_MAX};
    ngx_mcp_record_header_t first = {.state = NGX_MCP_RECORD_LIVE,
                                     .revision = 1};

    CHECK(compare(ended, moved) > 0);
    CHECK(compare(moved, changed) > 0);
    CHECK(compare(changed, first) > 0);
    CHECK(compare(first, first) == 0 && compare(ended, ended) == 0);
}

TEST(record_generations_have_pending_keys_of_their_own)
{
    ngx_mcp_hash_t key, first, second;

    memcpy(&key, test_random_bytes(sizeof(key))->data, sizeof(key));

    ngx_mcp_pending_key(&first, &key, 0);
    ngx_mcp_pending_key(&second, &key, 1);

    CHECK(!ngx_mcp_hash_equal(&first, &key));
    CHECK(!ngx_mcp_hash_equal(&first, &second));
}
