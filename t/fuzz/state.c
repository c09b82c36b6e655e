/* An item that is read lies within the input, and is written as it was read. */

#include "fuzz.h"
#include "format/state.h"

static void
read_all(ngx_str_t rest)
{
    u_char              *copy;
    ngx_str_t            before = rest;
    ngx_mcp_state_item_t item;

    while (ngx_mcp_item_read(&rest, &item) == NGX_OK) {
        CHECK(before.len - rest.len == NGX_MCP_ITEM_OVERHEAD + item.value.len);

        copy = test_alloc(before.len - rest.len);
        (void) ngx_mcp_item_write(copy, item.type, item.time, &item.record.key,
                                  &item.value);

        CHECK(memcmp(copy, before.data, before.len - rest.len) == 0);
        before = rest;
    }

    CHECK(rest.data == before.data && rest.len == before.len);
}

FUZZ(input)
{
    ngx_str_t value, sealed;

    read_all(*input);

    /* no mutation finds a checksum, so the input is also given a right one */

    if (input->len) {
        value.data = input->data + 1;
        value.len = input->len - 1;
        sealed.len = NGX_MCP_ITEM_OVERHEAD + value.len;
        sealed.data = test_alloc(sealed.len);

        (void) ngx_mcp_item_write(sealed.data, input->data[0], 1, NULL, &value);
        read_all(sealed);
    }
}
