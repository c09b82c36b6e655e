/* A message that is read at all is read as a full parser reads it. */

#include "fuzz.h"
#include "protocol/protocol.h"

#include <jansson.h>

static void
check_same(json_t *value, const ngx_str_t *text)
{
    CHECK(ngx_mcp_str_equal(
        test_bytes(json_string_value(value), json_string_length(value)), text));
}

FUZZ(input)
{
    json_t     *parsed;
    ngx_int_t   rc;
    ngx_str_t   ids[NGX_MCP_MAX_NAMED_TASKS];
    const char *subject;
    ngx_array_t tasks = {
        .elts = ids, .size = sizeof(ngx_str_t), .nalloc = COUNT(ids)};
    ngx_mcp_reading_t reading = {.pool = pool, .remapped = 1, .tasks = &tasks};

    (void) ngx_mcp_message_is_utf8(input, input);

    rc = ngx_mcp_message_read(input, &reading);
    CHECK(rc == NGX_OK || rc == NGX_DECLINED);

    /* of two keys jansson takes the last, and the scanner meets the first */

    parsed = json_loadb((char *) input->data, input->len, JSON_ALLOW_NUL, NULL);

    if (parsed && memchr(input->data, '\0', input->len) == NULL) {
        CHECK(ngx_mcp_json_framed(input));
    }

    if (parsed && rc == NGX_OK) {
        check_same(json_object_get(parsed, "method"), &reading.method);
        subject = ngx_mcp_message_subject(&reading.method);

        if (subject) {
            check_same(
                json_object_get(json_object_get(parsed, "params"), subject),
                &reading.name);
        }
    }

    json_decref(parsed);
}
