/*
 * mcp_admin: checks a request and hands it on. The query names the action, so
 * that the page and the API work at any path and in any kind of location.
 */

#include "admin/admin.h"
#include "http/request.h"
#include "protocol/json.h"

#define MAX_BODY 16384

#define READ (NGX_HTTP_GET | NGX_HTTP_HEAD)

typedef enum {
    SCOPE_ALL = 0, /* it reads every upstream */
    SCOPE_READ,    /* it reads one */
    SCOPE_WRITE    /* it changes one */
} scope_e;

typedef struct {
    ngx_str_t      name;    /* the value of "api" */
    ngx_uint_t     methods; /* those allowed */
    scope_e        scope;   /* what it needs */
    ngx_mcp_api_pt run;     /* answers it */
} action_t;

static const action_t actions[] = {
    {ngx_string("status"), READ, SCOPE_ALL, ngx_mcp_api_status},
    {ngx_string("sessions"), READ | NGX_HTTP_POST, SCOPE_READ,
     ngx_mcp_api_sessions},
    {ngx_string("lookup"), NGX_HTTP_POST, SCOPE_READ, ngx_mcp_api_lookup},
    {ngx_string("end"), NGX_HTTP_POST, SCOPE_WRITE, ngx_mcp_api_end},
    {ngx_string("end_owner"), NGX_HTTP_POST, SCOPE_WRITE,
     ngx_mcp_api_end_owner},
    {ngx_string("drain"), NGX_HTTP_POST, SCOPE_WRITE, ngx_mcp_api_drain},
    {ngx_string("undrain"), NGX_HTTP_POST, SCOPE_WRITE, ngx_mcp_api_undrain},
    {ngx_null_string, 0, SCOPE_ALL, NULL}};

static const ngx_keyval_t common_headers[] = {
    {ngx_string("Cache-Control"), ngx_string("no-store")},
    {ngx_string("X-Content-Type-Options"), ngx_string("nosniff")},
    {ngx_string("Cross-Origin-Resource-Policy"), ngx_string("same-origin")},
    {ngx_null_string, ngx_null_string}};

#define action_name(r, name) ngx_http_arg(r, (u_char *) "api", 3, name)

static const action_t *
find_action(ngx_http_request_t *r)
{
    ngx_str_t       name = ngx_null_string;
    const action_t *action;

    (void) action_name(r, &name);

    for (action = actions; action->run; action++) {
        if (ngx_mcp_str_equal(&action->name, &name)) {
            return action;
        }
    }

    return NULL;
}

static void
refuse_method(ngx_mcp_api_t *api, ngx_uint_t methods)
{
    static const ngx_str_t allow = ngx_string("Allow");
    static const ngx_str_t read = ngx_string("GET, HEAD");
    static const ngx_str_t post = ngx_string("POST");
    static const ngx_str_t both = ngx_string("GET, HEAD, POST");

    (void) ngx_mcp_header_add(&api->r->headers_out.headers, &allow,
                              methods == READ            ? &read
                              : methods == NGX_HTTP_POST ? &post
                                                         : &both);

    ngx_mcp_api_fail(api, NGX_HTTP_NOT_ALLOWED, "method_not_allowed",
                     methods & READ ? "Use GET" : "Use POST, with a JSON body");
}

/* NGX_DECLINED if it is too large. nginx may have put it in a file. */
static ngx_int_t
read_body(ngx_http_request_t *r, ngx_str_t *body)
{
    off_t        size;
    ngx_chain_t *cl = r->request_body ? r->request_body->bufs : NULL;

    body->data = ngx_pnalloc(r->pool, MAX_BODY);
    if (body->data == NULL) {
        return NGX_ERROR;
    }

    for (/* void */; cl; cl = cl->next) {
        size = ngx_buf_size(cl->buf);

        if (size > (off_t) (MAX_BODY - body->len)) {
            return NGX_DECLINED;
        }

        if (ngx_buf_in_memory(cl->buf)) {
            ngx_memcpy(body->data + body->len, cl->buf->pos, size);

        } else if (size
                   && ngx_read_file(cl->buf->file, body->data + body->len, size,
                                    cl->buf->file_pos)
                          != size)
        {
            return NGX_ERROR;
        }

        body->len += size;
    }

    return NGX_OK;
}

/* No form can send this type, nor a foreign script without a preflight. */
static ngx_flag_t
is_json(ngx_http_request_t *r)
{
    size_t    len = sizeof("application/json") - 1;
    ngx_str_t type = ngx_mcp_header_value(r, "content-type");

    return type.len >= len
           && ngx_strncasecmp(type.data, (u_char *) "application/json", len)
                  == 0
           && (type.len == len || type.data[len] == ';'
               || type.data[len] == ' ');
}

/* Fails the call unless it returns true. */
static ngx_flag_t
accept_post(ngx_mcp_api_t *api)
{
    ngx_int_t   rc = read_body(api->r, &api->body);
    const char *foreign = ngx_mcp_admin_cross_site(api->r);

    if (foreign) {
        ngx_mcp_api_fail(api, NGX_HTTP_FORBIDDEN, "cross_site", foreign);

    } else if (!is_json(api->r)) {
        ngx_mcp_api_fail(api, NGX_HTTP_UNSUPPORTED_MEDIA_TYPE, "not_json",
                         "Send the header \"Content-Type: application/json\"");

    } else if (rc == NGX_ERROR) {
        ngx_mcp_api_fail_store(api, NGX_MCP_RESULT_ERROR);

    } else if (rc != NGX_OK || !ngx_mcp_json_strict(&api->body)) {
        ngx_mcp_api_reject(api, "The body must be one JSON object of at most "
                                "16 KiB, with no repeated key");

    } else {
        return 1;
    }

    return 0;
}

/* Fails the call unless it returns true. */
static ngx_flag_t
choose_upstream(ngx_mcp_api_t *api)
{
    ngx_str_t            name = ngx_mcp_api_param(api, "upstream");
    ngx_uint_t           i;
    ngx_mcp_upstream_t **up;
    ngx_mcp_main_conf_t *mmcf;

    mmcf = ngx_http_get_module_main_conf(api->r, ngx_http_mcp_module);
    up = mmcf->upstreams.elts;

    if (name.len == 0 && mmcf->upstreams.nelts > 1) {
        ngx_mcp_api_reject(api, "Give \"upstream\", as there are several");
        return 0;
    }

    for (i = 0; i < mmcf->upstreams.nelts; i++) {
        if (name.len == 0 || ngx_mcp_str_equal(&up[i]->name, &name)) {
            api->query.up = up[i];
            return 1;
        }
    }

    ngx_mcp_api_fail(api, NGX_HTTP_NOT_FOUND, "unknown_upstream",
                     "No such upstream has mcp_affinity");
    return 0;
}

static void
on_body(ngx_http_request_t *r)
{
    const action_t     *action = find_action(r);
    ngx_mcp_api_t      *api = ngx_mcp_api_create(r);
    ngx_mcp_loc_conf_t *mlcf;

    mlcf = ngx_http_get_module_loc_conf(r, ngx_http_mcp_module);

    if (api == NULL) {
        ngx_http_finalize_request(r, NGX_HTTP_INTERNAL_SERVER_ERROR);

    } else if (action == NULL) {
        ngx_mcp_api_fail(api, NGX_HTTP_NOT_FOUND, "unknown_action",
                         "The query must have api=status, sessions, lookup, "
                         "end, end_owner, drain or undrain");

    } else if (!(r->method & action->methods)) {
        refuse_method(api, action->methods);

    } else if (action->scope == SCOPE_WRITE && !mlcf->admin_write) {
        ngx_mcp_api_fail(api, NGX_HTTP_FORBIDDEN, "read_only",
                         "This location needs \"mcp_admin write\"");

    } else if ((r->method != NGX_HTTP_POST || accept_post(api))
               && (action->scope == SCOPE_ALL || choose_upstream(api)))
    {
        action->run(api);
    }
}

ngx_int_t
ngx_mcp_admin_handler(ngx_http_request_t *r)
{
    ngx_int_t           rc;
    ngx_str_t           name;
    const ngx_keyval_t *h;

    for (h = common_headers; h->key.len; h++) {
        if (!ngx_mcp_header_add(&r->headers_out.headers, &h->key, &h->value)) {
            return NGX_HTTP_INTERNAL_SERVER_ERROR;
        }
    }

    if (r->method & READ && action_name(r, &name) != NGX_OK) {
        return ngx_mcp_admin_page(r);
    }

    rc = ngx_http_read_client_request_body(r, on_body);

    return rc >= NGX_HTTP_SPECIAL_RESPONSE ? rc : NGX_DONE;
}
