/* RFC 9728: the document that tells a client where to get a token. */

#include "auth/private.h"

/* No value needs an escape: the directive has refused those that would. */
#define DOCUMENT                                                               \
    "{\"resource\":\"%V\",\"authorization_servers\":[\"%V\"],"                 \
    "\"bearer_methods_supported\":[\"header\"]"

#define SCOPES ",\"scopes_supported\":["

ngx_int_t
ngx_mcp_metadata_create(ngx_conf_t *cf, ngx_mcp_policy_t *policy, size_t origin)
{
    u_char   *p, *from;
    ngx_str_t name, scopes = policy->scope, path = policy->resource;
    size_t    size = policy->resource.len + sizeof(NGX_MCP_WELL_KNOWN);

    policy->url.data = ngx_pnalloc(cf->pool, size);
    policy->path.data = ngx_pnalloc(cf->pool, size);
    policy->metadata.data = ngx_pnalloc(
        cf->pool, sizeof(DOCUMENT SCOPES) + size + policy->expected.issuer.len
                      + 3 * scopes.len);

    if (!policy->url.data || !policy->path.data || !policy->metadata.data) {
        return NGX_ERROR;
    }

    (void) ngx_mcp_str_take(&path, origin);

    if (ngx_mcp_str_is(&path, "/")) {
        path.len = 0;
    }

    p = ngx_sprintf(policy->url.data, "%*s" NGX_MCP_WELL_KNOWN "%V", origin,
                    policy->resource.data, &path);
    policy->url.len = p - policy->url.data;

    p = policy->path.data;
    from = policy->url.data + origin;
    ngx_unescape_uri(&p, &from, policy->url.len - origin, 0);
    policy->path.len = p - policy->path.data;

    p = ngx_sprintf(policy->metadata.data, DOCUMENT "%s", &policy->resource,
                    &policy->expected.issuer, scopes.len ? SCOPES : "");

    while (scopes.len) {
        name = ngx_mcp_str_field(&scopes, ' ');
        p = ngx_sprintf(p, "\"%V\"%s", &name, scopes.len ? "," : "]");
    }

    *p++ = '}';
    policy->metadata.len = p - policy->metadata.data;

    return NGX_OK;
}

static ngx_mcp_policy_t **
find_policy(ngx_mcp_auth_srv_conf_t *ascf, const ngx_str_t *path)
{
    ngx_mcp_policy_t **policy;

    ngx_mcp_each_in(policy, &ascf->policies) {
        if (ngx_mcp_str_equal(&(*policy)->path, path)) {
            return policy;
        }
    }

    return NULL;
}

ngx_int_t
ngx_mcp_metadata_add(ngx_conf_t *cf, ngx_mcp_policy_t *policy)
{
    ngx_mcp_policy_t        *other, **slot;
    ngx_mcp_auth_srv_conf_t *ascf;

    ascf = ngx_http_conf_get_module_srv_conf(cf, ngx_http_mcp_auth_module);
    slot = find_policy(ascf, &policy->path);

    if (slot == NULL) {
        return ngx_mcp_array_add(&ascf->policies, &policy);
    }

    other = *slot;

    if (!ngx_mcp_str_equal(&other->resource, &policy->resource)
        || !ngx_mcp_str_equal(&other->expected.issuer,
                              &policy->expected.issuer))
    {
        ngx_log_error(NGX_LOG_EMERG, cf->log, 0,
                      "one server cannot describe two resources or issuers at "
                      "\"%V\"; see \"mcp_auth\" in %s:%ui and in %s:%ui",
                      &policy->path, other->file, other->line, policy->file,
                      policy->line);
        return NGX_ERROR;
    }

    /* clients are to begin with the fewest scopes */

    if (policy->scope.len < other->scope.len) {
        *slot = policy;
    }

    return NGX_OK;
}

/* It is public, so a page of any origin may read it. */
static ngx_int_t
send_metadata(ngx_http_request_t *r, ngx_mcp_policy_t *policy)
{
    ngx_str_t                type = ngx_string("application/json");
    ngx_http_complex_value_t body = {.value = policy->metadata};

    if (!ngx_mcp_auth_header(r, "Access-Control-Allow-Origin", "*")) {
        return NGX_HTTP_INTERNAL_SERVER_ERROR;
    }

    if (r->method & (NGX_HTTP_GET | NGX_HTTP_HEAD)) {
        return ngx_http_send_response(r, NGX_HTTP_OK, &type, &body);
    }

    if (!ngx_mcp_auth_header(r, "Allow", "GET, HEAD, OPTIONS")
        || !ngx_mcp_auth_header(r, "Access-Control-Allow-Headers", "*"))
    {
        return NGX_HTTP_INTERNAL_SERVER_ERROR;
    }

    return r->method == NGX_HTTP_OPTIONS ? NGX_HTTP_NO_CONTENT
                                         : NGX_HTTP_NOT_ALLOWED;
}

ngx_int_t
ngx_mcp_metadata_handler(ngx_http_request_t *r)
{
    ngx_mcp_policy_t        *policy, **slot;
    ngx_mcp_auth_loc_conf_t *server;

    if (!ngx_mcp_str_begins(&r->uri, NGX_MCP_WELL_KNOWN)) {
        return NGX_DECLINED;
    }

    slot = find_policy(
        ngx_http_get_module_srv_conf(r, ngx_http_mcp_auth_module), &r->uri);
    server = ngx_http_get_module_loc_conf(r, ngx_http_mcp_auth_module);
    policy = slot ? *slot : server->policy;

    if (policy == NULL || !ngx_mcp_str_equal(&policy->path, &r->uri)) {
        return NGX_DECLINED;
    }

    ngx_mcp_debug_log(r->connection->log, "auth sends the metadata of \"%V\"",
                      &policy->resource);
    ngx_http_finalize_request(r, send_metadata(r, policy));

    return NGX_DONE;
}
