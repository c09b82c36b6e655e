#include "protocol/protocol.h"

/*
 * How far one search looks ahead. Without a bound, each line of a stream that
 * has only CRs would search all that follows for an LF.
 */
#define NGX_MCP_SSE_WINDOW 1024

#define NGX_MCP_SSE_DATA "data: "

typedef struct {
    ngx_str_t line;  /* the whole line, without its end */
    ngx_str_t name;  /* empty for a comment */
    ngx_str_t value; /* without the space that may follow the colon */
} ngx_mcp_sse_field_t;

/* The first CR or LF, or "last". */
static ngx_inline u_char *
line_end(u_char *p, u_char *last)
{
    size_t  size;
    u_char *cr, *lf;

    for (/* void */; p < last; p += size) {
        if (*p == LF || *p == CR) {
            return p;
        }

        size = ngx_min((size_t) (last - p), NGX_MCP_SSE_WINDOW);

        lf = memchr(p, LF, size);
        cr = memchr(p, CR, lf ? (size_t) (lf - p) : size);

        if (cr != NULL || lf != NULL) {
            return cr ? cr : lf;
        }
    }

    return last;
}

u_char *
ngx_mcp_sse_scan(ngx_mcp_sse_scanner_t *scanner, u_char *pos, u_char *last)
{
    u_char *end;

    if (pos < last && scanner->after_cr) {
        scanner->after_cr = 0;
        pos += (*pos == LF);
    }

    while (pos < last) {
        end = line_end(pos, last);
        scanner->in_line |= (end != pos);

        if (end == last) {
            break;
        }

        pos = end + 1;

        if (*end == CR) {
            scanner->after_cr = (pos == last);
            pos += (pos < last && *pos == LF);
        }

        if (!scanner->in_line) {
            return pos;
        }

        scanner->in_line = 0;
    }

    return NULL;
}

/* Takes a line off "rest", and returns whether the line had an end. */
static ngx_inline ngx_flag_t
take_line(ngx_str_t *rest, ngx_str_t *line)
{
    u_char *end, *last;

    *line = *rest;

    if (rest->len == 0) {
        return 0;
    }

    last = rest->data + rest->len;
    end = line_end(rest->data, last);
    line->len = end - rest->data;

    if (end == last) {
        rest->len = 0;
        return 0;
    }

    rest->data = end + (*end == CR && end + 1 < last && end[1] == LF ? 2 : 1);
    rest->len = last - rest->data;

    return 1;
}

/* Takes the next line that is not blank, or returns 0. */
static ngx_inline ngx_flag_t
take_field(ngx_str_t *rest, ngx_mcp_sse_field_t *field)
{
    u_char *p, *last;

    do {
        if (rest->len == 0) {
            return 0;
        }

        (void) take_line(rest, &field->line);

    } while (field->line.len == 0);

    last = field->line.data + field->line.len;

    for (p = field->line.data; p < last && *p != ':'; p++) {
        /* void */
    }

    field->name.data = field->line.data;
    field->name.len = p - field->line.data;

    p += (p < last);
    p += (p < last && *p == ' ');

    field->value.data = p;
    field->value.len = last - p;

    return 1;
}

void
ngx_mcp_sse_parse(const ngx_str_t *bytes, ngx_mcp_sse_fields_t *event)
{
    ngx_str_t           rest = *bytes;
    ngx_mcp_sse_field_t field;

    (void) ngx_mcp_str_cut(&rest, NGX_MCP_BOM);

    ngx_memzero(event, sizeof(ngx_mcp_sse_fields_t));

    while (take_field(&rest, &field)) {
        if (ngx_mcp_str_is(&field.name, "data")) {
            if (event->data_lines++ == 0) {
                event->data.data = field.value.data;
            }

            event->data.len =
                field.value.data + field.value.len - event->data.data;

        } else if (ngx_mcp_str_is(&field.name, "event")) {
            event->type = field.value;

        } else if (ngx_mcp_str_is(&field.name, "retry")) {
            event->retry = field.value;

        } else if (ngx_mcp_str_is(&field.name, "id")) {

            /* clients ignore an id with a zero byte */

            if (memchr(field.value.data, '\0', field.value.len) == NULL) {
                event->id = field.value;
            }
        }
    }
}

size_t
ngx_mcp_sse_join(const ngx_str_t *bytes, u_char *out)
{
    size_t              len = 0;
    ngx_str_t           rest = *bytes;
    ngx_mcp_sse_field_t field;

    (void) ngx_mcp_str_cut(&rest, NGX_MCP_BOM);

    while (take_field(&rest, &field)) {
        if (ngx_mcp_str_is(&field.name, "data")) {
            ngx_memcpy(out + len, field.value.data, field.value.len);
            len += field.value.len;
            out[len++] = LF;
        }
    }

    return len ? len - 1 : 0;
}

/* "place" is how much of "data:" the line has had, or is beyond that. */
ngx_flag_t
ngx_mcp_sse_next_data(u_char *place, ngx_str_t *rest, ngx_str_t *data)
{
    static const u_char name[] = "data:";

    enum {
        IN_DATA = sizeof(name) - 1,
        IN_OTHER
    };

    u_char *p, *last = rest->data + rest->len;

    if (*place == 0) {
        (void) ngx_mcp_str_cut(rest, NGX_MCP_BOM);
    }

    for (p = rest->data; p < last && *place != IN_DATA; p++) {
        if (*p == LF || *p == CR) {
            *place = 0;

        } else if (*place < IN_DATA) {
            *place = *p == name[*place] ? *place + 1 : IN_OTHER;
        }
    }

    data->data = p;
    p = line_end(p, last);

    if (p < last) {
        *place = 0;
        p++;
    }

    data->len = p - data->data;
    *rest = (ngx_str_t){last - p, p};

    return data->len != 0;
}

ngx_int_t
ngx_mcp_sse_replace(ngx_pool_t *pool, const ngx_str_t *bytes,
                    const ngx_str_t *data, ngx_str_t *out)
{
    size_t              lines = 1;
    u_char             *p, *start;
    ngx_str_t           line, rest = *data;
    ngx_flag_t          more;
    ngx_mcp_sse_field_t field;

    while (take_line(&rest, &line)) {
        lines++;
    }

    p = start = ngx_pnalloc(pool, bytes->len + data->len + 2
                                      + lines * sizeof(NGX_MCP_SSE_DATA));
    if (p == NULL) {
        return NGX_ERROR;
    }

    rest = *bytes;
    (void) ngx_mcp_str_cut(&rest, NGX_MCP_BOM);

    /* a line with a stray mark is no field, but would be if moved first */

    while (take_field(&rest, &field)) {
        if (!ngx_mcp_str_is(&field.name, "data")
            && !ngx_mcp_str_begins(&field.line, NGX_MCP_BOM))
        {
            p = ngx_mcp_str_append(p, &field.line);
            *p++ = LF;
        }
    }

    for (rest = *data, more = 1; more; *p++ = LF) {
        more = take_line(&rest, &line);
        p = ngx_cpymem(p, NGX_MCP_SSE_DATA, sizeof(NGX_MCP_SSE_DATA) - 1);
        p = ngx_mcp_str_append(p, &line);
    }

    *p++ = LF;
    *out = (ngx_str_t){p - start, start};

    return NGX_OK;
}
