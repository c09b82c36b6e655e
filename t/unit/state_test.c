#include "support.h"
#include "format/state.h"

static ngx_str_t
encoded(u_char type, const ngx_str_t *value)
{
    ngx_str_t      bytes = {NGX_MCP_ITEM_OVERHEAD + value->len, NULL};
    ngx_mcp_hash_t key = {{7}};

    bytes.data = test_alloc(bytes.len);

    CHECK(ngx_mcp_item_write(bytes.data, type, 0x123456789a, &key, value)
          == bytes.data + bytes.len);

    return bytes;
}

static ngx_int_t
read_back(u_char type, const ngx_str_t *value)
{
    ngx_str_t            bytes = encoded(type, value);
    ngx_mcp_state_item_t item;

    return ngx_mcp_item_read(&bytes, &item);
}

TEST(state_item_is_read_only_when_whole_and_unchanged)
{
    size_t               i;
    ngx_str_t            rest, bytes = encoded(NGX_MCP_ITEM_BODY, S("{}"));
    ngx_mcp_state_item_t item;

    for (i = 0; i < bytes.len; i++) {
        CHECK(ngx_mcp_item_read(test_bytes(bytes.data, i), &item) == NGX_AGAIN);
    }

    for (i = 0; i < 8 * bytes.len; i++) {
        rest = *test_bytes(bytes.data, bytes.len);
        rest.data[i / 8] ^= 1 << i % 8;
        CHECK(ngx_mcp_item_read(&rest, &item) != NGX_OK);
    }

    CHECK(ngx_mcp_item_read(&bytes, &item) == NGX_OK && bytes.len == 0);
    CHECK(item.time == 0x123456789a && item.record.key.bytes[0] == 7);
    CHECK_TEXT(&item.value, "{}");
}

TEST(state_item_must_have_a_value_of_its_type)
{
    CHECK(read_back(NGX_MCP_ITEM_VERSION, S("ngx-mcp 2")) == NGX_DECLINED);
    CHECK(read_back(NGX_MCP_ITEM_SECRET, S("short")) == NGX_DECLINED);
    CHECK(read_back(NGX_MCP_ITEM_DRAIN, S("a\nb")) == NGX_DECLINED);
    CHECK(read_back(NGX_MCP_ITEM_MOVE, S("")) == NGX_DECLINED);
    CHECK(read_back(NGX_MCP_ITEM_PENDING, S("\1\1")) == NGX_DECLINED);
    CHECK(read_back('?', S("of a later release")) == NGX_OK);
}

TEST(version_1_state_files_still_open)
{
    char                 types[16] = "";
    size_t               n = 0;
    ngx_str_t           *rest = test_file("t/fixtures/v1/state");
    ngx_mcp_state_item_t item;

    while (rest->len) {
        CHECK(n < sizeof(types) - 1);
        CHECK(ngx_mcp_item_read(rest, &item) == NGX_OK);
        types[n++] = (char) item.type;

        if (item.type == NGX_MCP_ITEM_PENDING) {
            CHECK_TEXT(&item.record.backend_id, "scripted1-1");
        }
    }

    CHECK_TEXT(test_text(types), "VZDRPRBRBRE");

    rest = test_file("t/fixtures/v1/state.secret");

    CHECK(ngx_mcp_item_read(rest, &item) == NGX_OK);
    CHECK(item.type == NGX_MCP_ITEM_SECRET);
    CHECK_TEXT(&item.value, "0123456789abcdef0123456789abcdef");
}
