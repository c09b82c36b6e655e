/* Tells the status page's requests from those that another site provokes. */

#include "admin/admin.h"
#include "http/request.h"

static ngx_flag_t
same_text(const ngx_str_t *a, const ngx_str_t *b)
{
    return a->len == b->len && ngx_strncasecmp(a->data, b->data, a->len) == 0;
}

/* Takes "scheme" off the front of "origin", if it is there. */
static ngx_flag_t
take_scheme(ngx_str_t *origin, const char *scheme)
{
    size_t len = ngx_strlen(scheme);

    if (origin->len <= len
        || ngx_strncasecmp(origin->data, (u_char *) scheme, len) != 0)
    {
        return 0;
    }

    origin->data += len;
    origin->len -= len;

    return 1;
}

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
               || same_text(name, &cscf->server_name));
}

const char *
ngx_mcp_admin_cross_site(ngx_http_request_t *r)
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

    secure = take_scheme(&origin, "https://");

    if (!secure && !take_scheme(&origin, "http://")) {
        return other;
    }

    /* a proxy in front may change Host, so the browser's word goes first */

    if (site.len == 0 && !same_text(&origin, &host)) {
        return other;
    }

    if (!secure && !(same_text(&origin, &host) && is_own_name(r))) {
        return "Without HTTPS, open the page by IP address, as localhost or by "
               "the first server_name";
    }

    return NULL;
}
