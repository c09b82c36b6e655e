#include "admin/admin.h"
#include "http/request.h"

static void
on_cleanup(void *data)
{
    ngx_mcp_api_t *api = data;

    ngx_mcp_store_cancel(&api->query);
    ngx_mcp_event_cancel(&api->event);
    json_decref(api->doc);

    if (api->query.pool) {
        ngx_destroy_pool(api->query.pool);
    }
}

static void
on_event(ngx_event_t *ev)
{
    ngx_mcp_api_t    *api = ev->data;
    ngx_connection_t *c = api->r->connection;

    ngx_mcp_event_cancel(ev);
    api->next(api);

    ngx_http_run_posted_requests(c);
}

ngx_mcp_api_t *
ngx_mcp_api_create(ngx_http_request_t *r)
{
    ngx_mcp_api_t      *api = ngx_pcalloc(r->pool, sizeof(ngx_mcp_api_t));
    ngx_pool_cleanup_t *cln = ngx_pool_cleanup_add(r->pool, 0);

    if (api == NULL || cln == NULL) {
        return NULL;
    }

    cln->handler = on_cleanup;
    cln->data = api;

    api->r = r;
    api->query.pool = ngx_create_pool(NGX_DEFAULT_POOL_SIZE, r->pool->log);
    api->query.connection = r->connection;
    api->query.data = api;

    ngx_mcp_event_init(&api->event, on_event, api, r->connection->log);

    return api->query.pool ? api : NULL;
}

ngx_str_t
ngx_mcp_api_param(ngx_mcp_api_t *api, const char *name)
{
    u_char             *from, *to;
    ngx_str_t           value, text = ngx_null_string;
    ngx_http_request_t *r = api->r;

    if (api->body.len) {
        if (ngx_mcp_json_member(&api->body, name, &value) == NGX_OK
            && !ngx_mcp_str_is(&value, "null")
            && ngx_mcp_json_string(r->pool, &value, &text) == NGX_DECLINED)
        {
            return value;
        }

    } else if (ngx_http_arg(r, (u_char *) name, ngx_strlen(name), &value)
                   == NGX_OK
               && ngx_mcp_str_copy(r->pool, &text, &value) == NGX_OK)
    {
        from = to = text.data;
        ngx_unescape_uri(&to, &from, text.len, 0);
        text.len = to - text.data;
    }

    return text;
}

void
ngx_mcp_api_defer(ngx_mcp_api_t *api, ngx_mcp_api_pt next)
{
    ngx_event_t *ev = &api->event;

    api->next = next;

    ngx_post_event(ev, &ngx_posted_next_events);

    /* an exiting worker waits for timers alone */
    ngx_add_timer(ev, NGX_MCP_TICK);
}

void
ngx_mcp_api_send(ngx_mcp_api_t *api, ngx_uint_t status, json_t *doc)
{
    size_t    len = doc ? json_dumpb(doc, NULL, 0, JSON_COMPACT) : 0;
    u_char   *p = len ? ngx_pnalloc(api->r->pool, len + 1) : NULL;
    ngx_int_t rc = NGX_HTTP_INTERNAL_SERVER_ERROR;

    if (p && json_dumpb(doc, (char *) p, len, JSON_COMPACT) == len) {
        p[len] = LF;
        rc = ngx_mcp_send_response(api->r, status, &(ngx_str_t){len + 1, p});
    }

    json_decref(doc);

    ngx_http_finalize_request(api->r, rc);
}

void
ngx_mcp_api_fail(ngx_mcp_api_t *api, ngx_uint_t status, const char *error,
                 const char *message)
{
    ngx_mcp_api_send(api, status,
                     json_pack("{ss ss}", "error", error, "message", message));
}

void
ngx_mcp_api_fail_store(ngx_mcp_api_t *api, ngx_mcp_result_e result)
{
    if (result == NGX_MCP_RESULT_DOWN) {
        ngx_mcp_api_fail(api, NGX_HTTP_SERVICE_UNAVAILABLE, "store_unavailable",
                         "Redis does not answer");

    } else {
        ngx_mcp_api_fail(api, NGX_HTTP_INTERNAL_SERVER_ERROR, "edge_failed",
                         "The proxy ran out of memory");
    }
}

json_t *
ngx_mcp_api_text(const ngx_str_t *text)
{
    json_t *string;

    if (text->len == 0) {
        return json_null();
    }

    /* jansson's own copy is mended, which keeps its length */

    string = json_stringn_nocheck((char *) text->data, text->len);
    if (string) {
        (void) ngx_mcp_utf8_mend((u_char *) json_string_value(string),
                                 text->len);
    }

    return string;
}

json_t *
ngx_mcp_api_add(json_t *object, const char *format, ...)
{
    json_t *members;
    va_list args;

    va_start(args, format);
    members = json_vpack_ex(NULL, 0, format, args);
    va_end(args);

    if (json_object_update(object, members) != 0) {
        json_decref(object);
        object = NULL;
    }

    json_decref(members);

    return object;
}

json_t *
ngx_mcp_api_push(json_t *array, json_t *element)
{
    if (json_array_append_new(array, element) != 0) {
        json_decref(array);
        return NULL;
    }

    return array;
}
