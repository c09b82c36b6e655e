#include "protocol/protocol.h"
#include "protocol/scan.h"

/* result.tools[].name */
#define NAME_DEPTH 4

/* Digits that an int64_t is sure to hold. */
#define MAX_DIGITS 18

enum {
    OTHER = 0,
    METHOD,
    RESULT,
    ERROR,
    IS_ERROR,
    RESULT_TYPE,
    TASK,
    LIST,
    CODE,
    NAME
};

/* The members that matter, each with the one that it stands in. */
static const struct {
    ngx_str_t name;   /* as it is written */
    u_char    depth;  /* of its object */
    u_char    parent; /* the member at half that depth */
    u_char    member; /* what it is */
} members[] = {{ngx_string("method"), 1, OTHER, METHOD},
               {ngx_string("result"), 1, OTHER, RESULT},
               {ngx_string("error"), 1, OTHER, ERROR},
               {ngx_string("isError"), 2, RESULT, IS_ERROR},
               {ngx_string("resultType"), 2, RESULT, RESULT_TYPE},
               {ngx_string("task"), 2, RESULT, TASK},
               {ngx_string("tools"), 2, RESULT, LIST},
               {ngx_string("prompts"), 2, RESULT, LIST},
               {ngx_string("code"), 2, ERROR, CODE},
               {ngx_string("name"), NAME_DEPTH, LIST, NAME}};

const char *const ngx_mcp_call_results[NGX_MCP_CALL_RESULTS] = {
    "none", "ok", "tool_error", "error", "input_required", "task", "cancelled"};

/* Whether the strings and members at this depth may matter. */
#define is_shallow(s)                                                          \
    ((s)->depth <= 2                                                           \
     || ((s)->depth == NAME_DEPTH && (s)->listed && (s)->member[2] == LIST))

static void
keep(ngx_mcp_result_scanner_t *s, const u_char *p, size_t len)
{
    if (s->len + len <= sizeof(s->text)) {
        ngx_memcpy(s->text + s->len, p, len);
    }

    s->len += len;
}

/* Whether the last string is this word, however it is escaped. */
static ngx_flag_t
text_is(ngx_mcp_result_scanner_t *s, const ngx_str_t *word)
{
    u_char quoted[sizeof(s->text) + 2];

    if (s->len <= word->len) {
        return ngx_mcp_str_equal(word, &(ngx_str_t){s->len, s->text});
    }

    /* each escape of a letter is five bytes longer than the letter */

    if (s->len > sizeof(s->text) || (s->len - word->len) % 5) {
        return 0;
    }

    quoted[0] = '"';
    *ngx_cpymem(quoted + 1, s->text, s->len) = '"';

    return ngx_mcp_json_is(&(ngx_str_t){s->len + 2, quoted},
                           (char *) word->data);
}

static u_char
name_member(ngx_mcp_result_scanner_t *s)
{
    ngx_uint_t i;

    for (i = 0; i < sizeof(members) / sizeof(members[0]); i++) {
        if (members[i].depth == s->depth
            && members[i].parent == s->member[s->depth / 2]
            && text_is(s, &members[i].name))
        {
            return members[i].member;
        }
    }

    return OTHER;
}

/* "c" is the first byte of a member's value. Of a string, "text" has all. */
static void
read_value(ngx_mcp_result_scanner_t *s, u_char c)
{
    u_char member = s->member[s->depth];

    if (member == METHOD) {
        s->over = c != 'n';

    } else if (member == RESULT && !s->found) {
        /* some libraries write "result":null beside an error */
        s->found = NGX_MCP_CALL_OK;

    } else if (member == ERROR && c == '{') {
        s->found = NGX_MCP_CALL_ERROR;

    } else if (member == IS_ERROR && c == 't' && s->found == NGX_MCP_CALL_OK) {
        s->found = NGX_MCP_CALL_TOOL_ERROR;

    } else if ((member == TASK && c == '{' && s->found == NGX_MCP_CALL_OK)
               || (member == RESULT_TYPE && c == '"'
                   && text_is(s, &(ngx_str_t) ngx_string("task"))))
    {
        s->found = NGX_MCP_CALL_TASK;

    } else if (member == RESULT_TYPE && c == '"'
               && text_is(s, &(ngx_str_t) ngx_string("input_required")))
    {
        s->found = NGX_MCP_CALL_INPUT_REQUIRED;

    } else if (member == CODE) {
        s->in_code = c == '-' || (c >= '0' && c <= '9');
        s->len = 0;

    } else if (member == NAME && c == '"' && s->len <= sizeof(s->text)) {
        s->listed(s->data, &(ngx_str_t){s->len, s->text});
    }
}

/* Reads on in a string, and returns where it has stopped. */
static u_char *
read_string(ngx_mcp_result_scanner_t *s, u_char *start, u_char *last)
{
    u_char    *end, *run, *p = start + s->escaped;
    ngx_flag_t odd;

    do {
        end = memchr(p, '"', last - p);
        end = end ? end : last;

        for (run = end; run > p && run[-1] == '\\'; run--) {
            /* void */
        }

        odd = (end - run) % 2;
        p = end + (end < last);

    } while (odd && end < last);

    s->escaped = odd != 0;
    s->in_string = end == last;

    if (is_shallow(s)) {
        keep(s, start, end - start);

        if (!s->in_string && s->after_colon) {
            read_value(s, '"');
        }
    }

    if (!s->in_string) {
        s->after_string = !s->after_colon;
        s->after_colon = 0;
    }

    return p;
}

/* Any byte outside a string but white space. */
static void
read_byte(ngx_mcp_result_scanner_t *s, u_char c)
{
    ngx_flag_t named = c == ':' && s->after_string && is_shallow(s);

    if (c == '"') {
        s->in_string = 1;
        s->len = 0;
        return;
    }

    if (s->after_colon) {
        read_value(s, c);
    }

    if (named) {
        s->member[s->depth] = name_member(s);
    }

    s->after_colon = named != 0;
    s->after_string = 0;

    if (s->in_code) {
        keep(s, &c, 1);

    } else if (c == '{' || c == '[') {
        s->depth++;

    } else if ((c == '}' || c == ']') && --s->depth == 0) {
        s->over = 1;
        s->result = s->found;
    }
}

void
ngx_mcp_result_scan(ngx_mcp_result_scanner_t *s, const ngx_str_t *part)
{
    u_char   *p, *last;
    ngx_str_t rest = s->depth ? *part : ngx_mcp_json_trim(part);
    size_t    sign;
    off_t     n;

    if (rest.len == 0) {
        return;
    }

    s->over |= s->depth == 0 && *rest.data != '{';

    for (p = rest.data, last = p + rest.len; p < last && !s->over; /* void */) {
        if (s->in_string) {
            p = read_string(s, p, last);
            continue;
        }

        if (s->in_code && (*p <= ' ' || ngx_strchr(",\"{}[]", *p))) {
            sign = s->text[0] == '-';
            n = s->len - sign <= MAX_DIGITS
                    ? ngx_atoof(s->text + sign, s->len - sign)
                    : NGX_ERROR;

            s->in_code = 0;
            s->has_code = n != NGX_ERROR;
            s->code = sign ? -n : n;
        }

        if (*p > ' ') {
            read_byte(s, *p);
        }

        p++;
    }
}
