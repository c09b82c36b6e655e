#include "admin/private.h"
#include "http/local_response.h"
#include "protocol/json.h"

static void
on_cleanup(void *data)
{
    ngx_mcp_api_t *api = data;

    ngx_mcp_store_cancel(&api->query);
    ngx_mcp_event_cancel(&api->event);

    if (api->query.pool) {
        ngx_destroy_pool(api->query.pool);
    }
}

static void
on_event(ngx_event_t *ev)
{
    ngx_mcp_api_t    *api = ev->data;
    ngx_connection_t *c = api->r->connection;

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
    api->doc = ngx_mcp_doc_create(r->pool);
    api->query.pool = ngx_create_pool(NGX_DEFAULT_POOL_SIZE, r->pool->log);
    api->query.connection = r->connection;
    api->query.data = api;

    ngx_mcp_event_init(&api->event, on_event, api, r->connection->log);

    return api->doc && api->query.pool ? api : NULL;
}

static ngx_str_t
query_param(ngx_http_request_t *r, const char *name)
{
    u_char   *from, *to;
    ngx_str_t value, none = ngx_null_string;

    if (ngx_http_arg(r, (u_char *) name, ngx_strlen(name), &value) != NGX_OK
        || ngx_mcp_str_copy(r->pool, &value, &value) != NGX_OK)
    {
        return none;
    }

    from = to = value.data;
    ngx_unescape_uri(&to, &from, value.len, 0);
    value.len = to - value.data;

    return value;
}

ngx_str_t
ngx_mcp_api_param(ngx_mcp_api_t *api, const char *name)
{
    ngx_str_t value, text = ngx_null_string;

    if (api->body.len == 0) {
        return query_param(api->r, name);
    }

    if (ngx_mcp_json_member(&api->body, name, &value) == NGX_OK
        && !ngx_mcp_str_is(&value, "null")
        && ngx_mcp_json_string(api->r->pool, &value, &text) == NGX_DECLINED)
    {
        return value;
    }

    return text;
}

void
ngx_mcp_api_defer(ngx_mcp_api_t *api, ngx_mcp_api_pt next)
{
    ngx_event_t *ev = &api->event;

    api->next = next;

    ngx_post_event(ev, &ngx_posted_next_events);
}

static void
send_document(ngx_mcp_api_t *api, ngx_uint_t status)
{
    ngx_str_t body;
    ngx_int_t rc = NGX_HTTP_INTERNAL_SERVER_ERROR;

    if (api->doc && ngx_mcp_doc_encode(api->doc, &body) == NGX_OK) {
        rc = ngx_mcp_send_response(api->r, status, &body);
    }

    ngx_http_finalize_request(api->r, rc);
}

void
ngx_mcp_api_finish(ngx_mcp_api_t *api)
{
    send_document(api, NGX_HTTP_OK);
}

void
ngx_mcp_api_fail(ngx_mcp_api_t *api, ngx_uint_t status, const char *error,
                 const char *message)
{
    api->doc = ngx_mcp_doc_create(api->r->pool);

    if (api->doc) {
        ngx_mcp_doc_text(api->doc, "error", error);
        ngx_mcp_doc_text(api->doc, "message", message);
    }

    send_document(api, status);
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

void
ngx_mcp_api_name_session(ngx_mcp_api_t *api, const ngx_mcp_hash_t *key)
{
    u_char    hex[2 * NGX_MCP_HASH_LEN];
    ngx_str_t text = {sizeof(hex), hex};

    ngx_hex_dump(hex, (u_char *) key->bytes, NGX_MCP_HASH_LEN);
    ngx_mcp_doc_string(api->doc, "key", &text);
    ngx_mcp_api_label_session(api, key);
}

void
ngx_mcp_api_label_session(ngx_mcp_api_t *api, const ngx_mcp_hash_t *key)
{
    u_char    hex[2 * NGX_MCP_LABEL_LEN];
    ngx_str_t text = {sizeof(hex), hex};

    ngx_hex_dump(hex, (u_char *) key->bytes, NGX_MCP_LABEL_LEN);
    ngx_mcp_doc_string(api->doc, "label", &text);
}
