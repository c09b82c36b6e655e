/* However a stream is cut, it gives what a byte-by-byte reader finds in it. */

#include "fuzz.h"
#include "protocol/protocol.h"

/* The text with each line end as one LF. */
static ngx_str_t *
normalise(const ngx_str_t *text)
{
    size_t     i, len = 0;
    ngx_str_t *out = test_bytes(text->data, text->len);

    for (i = 0; i < text->len; i++) {
        if (text->data[i] != LF || i == 0 || text->data[i - 1] != CR) {
            out->data[len++] = text->data[i] == CR ? LF : text->data[i];
        }
    }

    out->len = len;

    return out;
}

static ngx_flag_t
ends_line(const ngx_str_t *stream, size_t i)
{
    return stream->data[i] == CR || stream->data[i] == LF;
}

/* Whether the byte is the end, or the first half of it, of a blank line. */
static ngx_flag_t
ends_event(const ngx_str_t *stream, size_t i)
{
    return ends_line(stream, i)
           && (i == 0
               || (ends_line(stream, i - 1)
                   && !(stream->data[i - 1] == CR && stream->data[i] == LF)));
}

static void
check_scan(const ngx_str_t *stream, size_t step)
{
    size_t                i, stop;
    u_char               *end, *want, *bytes = stream->data;
    ngx_mcp_sse_scanner_t scanner = {0};

    for (size_t at = 0; at < stream->len;
         at = end ? (size_t) (end - bytes) : stop) {
        stop = ngx_min((at / step + 1) * step, stream->len);

        for (want = NULL, i = at; i < stop && want == NULL; i++) {
            if (ends_event(stream, i)) {
                want = &bytes[i + 1];
                want += (bytes[i] == CR && i + 1 < stop && *want == LF);
            }
        }

        end = ngx_mcp_sse_scan(&scanner, bytes + at, bytes + stop);
        CHECK(end == want);
    }
}

/* The values of a field: all of them joined by LF, or the last. */
static ngx_str_t *
field(const ngx_str_t *bytes, const char *name, ngx_flag_t all)
{
    ngx_str_t *line, *found = NULL, *rest = normalise(bytes);

    if (rest->len >= 3 && memcmp(rest->data, "\xef\xbb\xbf", 3) == 0) {
        rest = test_bytes(rest->data + 3, rest->len - 3);
    }

    while (rest->len) {
        line = test_take(rest, LF);

        if (!ngx_mcp_str_equal(test_take(line, ':'), test_text(name))
            || (*name == 'i' && line->len && memchr(line->data, 0, line->len)))
        {
            continue;
        }

        if (line->len && *line->data == ' ') {
            (void) test_take(line, ' ');
        }

        found = all && found ? test_concat(test_concat(found, S("\n")), line)
                             : line;
    }

    return found;
}

static ngx_flag_t
same(const ngx_str_t *got, const ngx_str_t *want)
{
    return want ? got->data && ngx_mcp_str_equal(got, want) : !got->data;
}

static void
check_event(const ngx_str_t *bytes, ngx_str_t *type, ngx_str_t *id,
            ngx_str_t *data)
{
    ngx_str_t            joined = {0, test_alloc(bytes->len)};
    ngx_mcp_sse_fields_t event;

    ngx_mcp_sse_parse(bytes, &event);
    joined.len = ngx_mcp_sse_join(bytes, joined.data);

    CHECK(same(&event.type, type) && same(&event.id, id));
    CHECK(data ? same(&joined, data) : joined.len == 0);
    CHECK(event.data_lines > 1 ? test_within(&event.data, bytes)
                               : same(&event.data, data));
}

FUZZ(input)
{
    ngx_str_t             out, *type, *id;
    ngx_mcp_sse_scanner_t scanner = {0};

    check_scan(input, 1);
    check_scan(input, 2 + input->len % 7);
    check_scan(input, input->len);

    type = field(input, "event", 0);
    id = field(input, "id", 0);
    check_event(input, type, id, field(input, "data", 1));

    /* no data can end the event early or add a field to it */

    CHECK(ngx_mcp_sse_replace(pool, input, input, &out) == NGX_OK);
    CHECK(ngx_mcp_sse_scan(&scanner, out.data, out.data + out.len)
          == out.data + out.len);
    check_event(&out, type, id, normalise(input));
}
