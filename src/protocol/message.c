#include "protocol/protocol.h"

#define RELATED_TASK "io.modelcontextprotocol/related-task"

ngx_flag_t
ngx_mcp_message_is_task(const ngx_str_t *method)
{
    return method->len > 6 && ngx_strncmp(method->data, "tasks/", 6) == 0;
}

const char *
ngx_mcp_message_subject(const ngx_str_t *method)
{
    if (ngx_mcp_str_is(method, "tools/call")
        || ngx_mcp_str_is(method, "prompts/get")
        || ngx_mcp_str_begins(method, "events/"))
    {
        return "name";
    }

    if (ngx_mcp_str_is(method, "resources/read")
        || ngx_mcp_str_is(method, "resources/subscribe")
        || ngx_mcp_str_is(method, "resources/unsubscribe"))
    {
        return "uri";
    }

    return ngx_mcp_message_is_task(method) ? "taskId" : NULL;
}

/* A value that is absent or null gives an empty string. */
static ngx_int_t
decode(ngx_mcp_reading_t *reading, const ngx_str_t *value, ngx_str_t *text)
{
    ngx_int_t rc;

    ngx_str_set(text, "");

    if (value->len == 0 || ngx_mcp_str_is(value, "null")) {
        return NGX_OK;
    }

    rc = ngx_mcp_json_string(reading->pool, value, text);

    /* a server in C stops at a zero byte */

    return rc == NGX_OK && memchr(text->data, '\0', text->len) ? NGX_DECLINED
                                                               : rc;
}

/* "value" is the JSON of a task's id, or is absent. */
static ngx_int_t
add_task(ngx_mcp_reading_t *reading, const ngx_str_t *value)
{
    ngx_str_t id;
    ngx_int_t rc = decode(reading, value, &id);

    if (rc != NGX_OK || id.len == 0) {
        return rc;
    }

    if (reading->tasks->nelts == NGX_MCP_MAX_NAMED_TASKS) {
        return NGX_DECLINED;
    }

    return ngx_mcp_array_add(reading->tasks, &id);
}

/* "holder" is the params of a request, or the result of a response. */
static ngx_int_t
read_tasks(ngx_mcp_reading_t *reading, const ngx_str_t *holder,
           const ngx_str_t *name)
{
    ngx_int_t rc = NGX_OK;
    ngx_str_t filter, ids, meta, related, id = ngx_null_string;

    if (ngx_mcp_message_is_task(&reading->method)) {
        rc = add_task(reading, name);

    } else if (ngx_mcp_str_is(&reading->method, "subscriptions/listen")) {
        if (!ngx_mcp_json_only(holder, "notifications", &filter)
            || !ngx_mcp_json_only(&filter, "taskIds", &ids)
            || (ids.len && *ids.data != '[' && !ngx_mcp_str_is(&ids, "null")))
        {
            return NGX_DECLINED;
        }

        while (rc == NGX_OK && ngx_mcp_json_next(&ids, &id) == NGX_OK) {
            rc = add_task(reading, &id);
        }
    }

    if (rc != NGX_OK) {
        return rc;
    }

    if (!ngx_mcp_json_only(holder, "_meta", &meta)
        || !ngx_mcp_json_only(&meta, RELATED_TASK, &related)
        || !ngx_mcp_json_only(&related, "taskId", &id))
    {
        return NGX_DECLINED;
    }

    return add_task(reading, &id);
}

static ngx_int_t
read_one(ngx_mcp_reading_t *reading, const ngx_str_t *message)
{
    ngx_int_t   rc = NGX_DECLINED;
    ngx_str_t   value, params, meta, name = ngx_null_string;
    const char *subject;

    ngx_str_set(&reading->name, "");

    if (ngx_mcp_json_only(message, "method", &value)) {
        rc = decode(reading, &value, &reading->method);
    }

    if (rc != NGX_OK) {
        return rc;
    }

    subject = ngx_mcp_message_subject(&reading->method);

    /* JSON-RPC allows parameters by position, which hides their names */

    if (!ngx_mcp_json_only(message, "params", &params)
        || (subject && params.len && *params.data == '[')
        || (subject && !ngx_mcp_json_only(&params, subject, &name)))
    {
        return NGX_DECLINED;
    }

    if (reading->remapped
        && (!ngx_mcp_json_only(message, "id", &value)
            || !ngx_mcp_json_only(&params, "requestId", &value)
            || !ngx_mcp_json_only(&params, "_meta", &meta)
            || !ngx_mcp_json_only(&meta, "progressToken", &value)))
    {
        return NGX_DECLINED;
    }

    rc = decode(reading, &name, &reading->name);

    if (rc != NGX_OK || reading->tasks == NULL) {
        return rc;
    }

    if (reading->method.len == 0
        && !ngx_mcp_json_only(message, "result", &params)) {
        return NGX_DECLINED;
    }

    return read_tasks(reading, &params, &name);
}

ngx_int_t
ngx_mcp_message_read(const ngx_str_t *body, ngx_mcp_reading_t *reading)
{
    ngx_int_t rc = NGX_OK;
    ngx_str_t message = ngx_null_string;

    if (!ngx_mcp_json_framed(body)) {
        return NGX_DECLINED;
    }

    if (ngx_mcp_json_first(body) == '{') {
        return read_one(reading, body);
    }

    while (rc == NGX_OK && ngx_mcp_json_next(body, &message) == NGX_OK) {
        rc = *message.data == '[' ? NGX_DECLINED : read_one(reading, &message);
    }

    ngx_str_set(&reading->method, "");
    ngx_str_set(&reading->name, "");

    return rc;
}

/* Takes the next word off a header's value. */
static ngx_str_t
next_word(ngx_str_t *rest)
{
    static const char separators[] = " \t;=\"";

    while (rest->len && ngx_strchr(separators, *rest->data)) {
        (void) ngx_mcp_str_take(rest, 1);
    }

    return ngx_mcp_str_until(rest, separators);
}

static ngx_flag_t
reads_as_utf8(const ngx_str_t *charset, const ngx_str_t *body)
{
    size_t i;

    if (ngx_mcp_str_spells(charset, "utf-8")
        || ngx_mcp_str_spells(charset, "utf8")) {
        return 1;
    }

    /* the defaults of some HTTP libraries, and the same for ASCII */

    if (!ngx_mcp_str_spells(charset, "iso-8859-1")
        && !ngx_mcp_str_spells(charset, "us-ascii"))
    {
        return 0;
    }

    for (i = 0; i < body->len && body->data[i] < 0x80; i++) {
        /* void */
    }

    return i == body->len;
}

ngx_flag_t
ngx_mcp_message_is_utf8(const ngx_str_t *type, const ngx_str_t *body)
{
    ngx_uint_t charsets = 0;
    ngx_str_t  rest = *type, word = next_word(&rest);

    /* a form parser finds other fields in the same bytes */

    if (word.len
        && (ngx_mcp_str_has(type, ",") || ngx_mcp_str_has(&word, "form")
            || !(ngx_mcp_str_has(&word, "json")
                 || ngx_mcp_str_spells(&word, "text/plain"))))
    {
        return 0;
    }

    while (rest.len) {
        word = next_word(&rest);

        if (ngx_mcp_str_has(&word, "charset")) {
            word = next_word(&rest);

            if (charsets++ || !reads_as_utf8(&word, body)) {
                return 0;
            }
        }
    }

    return 1;
}

ngx_str_t
ngx_mcp_message_traceparent(ngx_str_t text)
{
    static const char zeros[] =
        "00-00000000000000000000000000000000-0000000000000000-00";

    size_t    i, len = sizeof(zeros) - 1;
    u_char   *p = text.data;
    ngx_str_t none = ngx_string("");

    /* a later version than 00 may add fields */

    if (text.len < len
        || (text.len > len && (p[len] != '-' || ngx_memcmp(p, "00", 2) == 0)))
    {
        return none;
    }

    for (i = 0; i < len; i++) {
        if (zeros[i] == '-'
                ? p[i] != '-'
                : (p[i] < '0' || p[i] > '9') && (p[i] < 'a' || p[i] > 'f'))
        {
            return none;
        }
    }

    /* the version, the trace id and the parent id */

    return ngx_memcmp(p, "ff", 2) == 0 || ngx_memcmp(p + 3, zeros + 3, 32) == 0
                   || ngx_memcmp(p + 36, zeros + 36, 16) == 0
               ? none
               : (ngx_str_t){len, p};
}
