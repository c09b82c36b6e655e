/*
 * mcp_admin: checks a request and hands it on. The query names the action, so
 * that the page and the API work at any path and in any kind of location.
 */

#include "admin/admin.h"
#include "http/request.h"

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
    ngx_str_t      allow;   /* their names */
    scope_e        scope;   /* what it needs */
    ngx_mcp_api_pt run;     /* answers it */
} action_t;

#define GET READ, ngx_string("GET, HEAD")
#define POST NGX_HTTP_POST, ngx_string("POST")
#define BOTH READ | NGX_HTTP_POST, ngx_string("GET, HEAD, POST")

static const action_t actions[] = {
    {ngx_string("status"), GET, SCOPE_ALL, ngx_mcp_api_status},
    {ngx_string("sessions"), BOTH, SCOPE_READ, ngx_mcp_api_sessions},
    {ngx_string("lookup"), POST, SCOPE_READ, ngx_mcp_api_lookup},
    {ngx_string("end"), POST, SCOPE_WRITE, ngx_mcp_api_end},
    {ngx_string("end_owner"), POST, SCOPE_WRITE, ngx_mcp_api_end_owner},
    {ngx_string("drain"), POST, SCOPE_WRITE, ngx_mcp_api_drain},
    {ngx_string("undrain"), POST, SCOPE_WRITE, ngx_mcp_api_undrain},
    {ngx_string("rebalance"), POST, SCOPE_WRITE, ngx_mcp_api_rebalance},
    {.run = NULL}};

static const ngx_keyval_t common_headers[] = {
    {ngx_string("Cache-Control"), ngx_string("no-store")},
    {ngx_string("X-Content-Type-Options"), ngx_string("nosniff")},
    {ngx_string("Cross-Origin-Resource-Policy"), ngx_string("same-origin")},
    {ngx_null_string, ngx_null_string}};

#define action_name(r, name) ngx_http_arg(r, (u_char *) "api", 3, name)

/*
 * Without TLS, a site can point its own name at this server, and the browser
 * then takes both for one origin. It cannot do that with these names.
 */
static ngx_flag_t
is_own_name(ngx_http_request_t *r)
{
    ngx_str_t                *name = &r->headers_in.server;
    ngx_http_core_srv_conf_t *cscf;

    cscf = ngx_http_get_module_srv_conf(r, ngx_http_core_module);

    return name->len
           && (name->data[0] == '[' || ngx_mcp_str_is(name, "localhost")
               || ngx_inet_addr(name->data, name->len) != INADDR_NONE
               || ngx_mcp_str_same(name, &cscf->server_name));
}

/* Why a POST may have been sent by another site, or NULL. */
static const char *
cross_site(ngx_http_request_t *r)
{
    static const char other[] = "The request comes from another site";

    ngx_str_t  site = ngx_mcp_header_value(r, "sec-fetch-site");
    ngx_str_t  origin = ngx_mcp_header_value(r, "origin");
    ngx_str_t  host = ngx_mcp_header_value(r, "host");
    ngx_flag_t secure;

    if (site.len && !ngx_mcp_str_is(&site, "same-origin")) {
        return other;
    }

    /* browsers send it with every POST */

    if (origin.len == 0) {
        return NULL;
    }

    secure = ngx_mcp_str_skip(&origin, "https://");

    if ((!secure && !ngx_mcp_str_skip(&origin, "http://")) || origin.len == 0) {
        return other;
    }

    /* a proxy in front may change Host, so the browser's word goes first */

    if (site.len == 0 && !ngx_mcp_str_same(&origin, &host)) {
        return other;
    }

    if (!secure && !(ngx_mcp_str_same(&origin, &host) && is_own_name(r))) {
        return "Without HTTPS, open the page by IP address, as localhost or by "
               "the first server_name";
    }

    return NULL;
}

/* Fails the call unless it returns true. */
static ngx_flag_t
accept_post(ngx_mcp_api_t *api)
{
    ngx_str_t   type = ngx_mcp_header_value(api->r, "content-type");
    const char *foreign = cross_site(api->r);

    ngx_mcp_body_load(api->r, &api->body);

    /* no form can send that type, nor a foreign script without a preflight */

    if (foreign) {
        ngx_mcp_api_fail(api, NGX_HTTP_FORBIDDEN, "cross_site", foreign);

    } else if (!ngx_mcp_str_skip(&type, "application/json")
               || (type.len && type.data[0] != ';' && type.data[0] != ' '))
    {
        ngx_mcp_api_fail(api, NGX_HTTP_UNSUPPORTED_MEDIA_TYPE, "not_json",
                         "Send the header \"Content-Type: application/json\"");

    } else if (api->body.len > MAX_BODY || !ngx_mcp_json_strict(&api->body)) {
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
    static const ngx_str_t allow = ngx_string("Allow");

    ngx_str_t           name = ngx_null_string;
    const action_t     *action = actions;
    ngx_mcp_api_t      *api = ngx_mcp_api_create(r);
    ngx_mcp_loc_conf_t *mlcf;

    mlcf = ngx_http_get_module_loc_conf(r, ngx_http_mcp_module);

    (void) action_name(r, &name);

    while (action->run && !ngx_mcp_str_equal(&action->name, &name)) {
        action++;
    }

    if (api == NULL) {
        ngx_http_finalize_request(r, NGX_HTTP_INTERNAL_SERVER_ERROR);

    } else if (action->run == NULL) {
        ngx_mcp_api_fail(api, NGX_HTTP_NOT_FOUND, "unknown_action",
                         "The query must have api=status, sessions, lookup, "
                         "end, end_owner, drain, undrain or rebalance");

    } else if (!(r->method & action->methods)) {
        (void) ngx_mcp_header_add(&r->headers_out.headers, &allow,
                                  &action->allow);
        ngx_mcp_api_fail(api, NGX_HTTP_NOT_ALLOWED, "method_not_allowed",
                         action->methods & READ ? "Use GET"
                                                : "Use POST, with a JSON body");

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
