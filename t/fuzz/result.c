/* However a response is cut, the scanner finds the same in it. */

#include "fuzz.h"
#include "protocol/protocol.h"

static void
on_name(void *data, const ngx_str_t *name)
{
    CHECK(name->len <= NGX_MCP_MAX_NAME);
    *(size_t *) data += 1 + name->len;
}

static ngx_mcp_result_scanner_t
scan(const ngx_str_t *text, size_t step, size_t *names)
{
    ngx_mcp_result_scanner_t scanner = {.listed = on_name, .data = names};

    for (size_t at = 0; at < text->len; at += step) {
        ngx_mcp_result_scan(
            &scanner,
            test_bytes(text->data + at, ngx_min(step, text->len - at)));
    }

    return scanner;
}

FUZZ(input)
{
    size_t    names = 0, names_in_parts, steps[] = {1, 2, 3 + input->len % 11};
    ngx_str_t value;
    ngx_mcp_result_scanner_t cut, whole = scan(input, input->len, &names);

    /* a byte order mark is not cut */

    for (size_t i = 0; i < COUNT(steps) && input->len && *input->data != 0xef;
         i++) {
        names_in_parts = 0;
        cut = scan(input, steps[i], &names_in_parts);

        CHECK(cut.result == whole.result && cut.over == whole.over
              && names == names_in_parts);
        CHECK(cut.has_code == whole.has_code && cut.code == whole.code);
    }

    if (whole.result == NGX_MCP_CALL_TOOL_ERROR && ngx_mcp_json_strict(input)) {
        CHECK(ngx_mcp_json_find(input, "result.isError", &value) == NGX_OK);
        CHECK_TEXT(&value, "true");
    }
}
