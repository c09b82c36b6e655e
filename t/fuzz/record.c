/* A record that decodes has one encoding, and nothing unfit for a header. */

#include "fuzz.h"
#include "format/record.h"

static ngx_flag_t
has_any(const ngx_str_t *text, const char *bytes)
{
    for (size_t i = 0; i < text->len; i++) {
        if (strchr(bytes, text->data[i]) != NULL) {
            return 1;
        }
    }

    return 0;
}

FUZZ(input)
{
    ngx_str_t        value, *want = test_bytes(input->data, input->len);
    ngx_mcp_record_t copy, record = {0};

    if (ngx_mcp_record_decode(input, &record) != NGX_OK) {
        return;
    }

    CHECK(record.header.state > 0
          && record.header.state < NGX_MCP_RECORD_STATES);
    CHECK(record.header.reason < NGX_MCP_REASONS);
    CHECK(record.server.len > 0
          && record.server.len <= NGX_MCP_MAX_SERVER_NAME);
    CHECK(record.backend_id.len <= NGX_MCP_MAX_BACKEND_ID);
    CHECK(!has_any(&record.server, "\r\n"));
    CHECK(!has_any(&record.backend_id, "\r\n\t "));

    /* the copy must outlive what it was made from */

    CHECK(ngx_mcp_record_copy(pool, &copy, &record) == NGX_OK);
    ngx_memzero(input->data, input->len);

    CHECK(ngx_mcp_record_encode(pool, &copy, &value) == NGX_OK);
    CHECK(ngx_mcp_str_equal(&value, want));

    ngx_mcp_record_end(&copy, NGX_MCP_REASON_IDLE, 0);

    CHECK(ngx_mcp_record_compare(&copy.header, &record.header)
          == (record.header.state != NGX_MCP_RECORD_ENDED));
    CHECK(ngx_mcp_record_encode(pool, &copy, &value) == NGX_OK);
    CHECK(ngx_mcp_record_decode(&value, &record) == NGX_OK);
}
