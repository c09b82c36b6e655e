/* The mcp_auth directive. */

#include "auth/private.h"

/* Whether it may stand in a quoted string of a header, and in a label. */
static ngx_flag_t
is_quotable(const ngx_str_t *text)
{
    size_t i;

    for (i = 0; i < text->len; i++) {
        if (text->data[i] <= ' ' || text->data[i] > '~'
            || ngx_strchr("\"\\", text->data[i]))
        {
            return 0;
        }
    }

    return text->len != 0;
}

/* The length of its scheme and authority, or 0 after an error. */
static size_t
check_url(ngx_conf_t *cf, const char *name, const ngx_str_t *url)
{
    size_t    scheme = 0;
    ngx_str_t rest = *url, host = ngx_null_string;

    if (url->len == 0) {
        ngx_conf_log_error(NGX_LOG_EMERG, cf, 0, "\"mcp_auth\" needs \"%s=\"",
                           name);
        return 0;
    }

    if (ngx_strncasecmp(url->data, (u_char *) "https://", 8) == 0) {
        scheme = 8;

    } else if (ngx_strncasecmp(url->data, (u_char *) "http://", 7) == 0) {
        scheme = 7;
    }

    if (scheme) {
        (void) ngx_mcp_str_take(&rest, scheme);
        host = ngx_mcp_str_field(&rest, '/');
    }

    if (host.len == 0 || !is_quotable(url) || memchr(host.data, '@', host.len)
        || strpbrk((char *) url->data, "?#$"))
    {
        ngx_conf_log_error(NGX_LOG_EMERG, cf, 0,
                           "\"%s=\" of \"mcp_auth\" must be a URL such as "
                           "\"https://host/path\", with no variable, user, "
                           "query or fragment",
                           name);
        return 0;
    }

    if (scheme == 7 && !ngx_mcp_str_begins(&host, "127.")
        && !ngx_mcp_str_begins(&host, "localhost")
        && !ngx_mcp_str_begins(&host, "[::1]"))
    {
        ngx_conf_log_error(NGX_LOG_WARN, cf, 0,
                           "\"%s=\" of \"mcp_auth\" is not https, so "
                           "credentials can be read on their way",
                           name);
    }

    return scheme + host.len;
}

/* Leaves one space between the names, where there were commas or spaces. */
static ngx_int_t
read_scope(ngx_conf_t *cf, ngx_str_t *scope)
{
    u_char   *p = scope->data;
    ngx_str_t name, rest = *scope;

    while (rest.len) {
        name = ngx_mcp_str_take(&rest, strcspn((char *) rest.data, ", "));
        (void) ngx_mcp_str_take(&rest, strspn((char *) rest.data, ", "));

        /* the latter asks for a refresh token, and is no resource's need */

        if (!is_quotable(&name) || ngx_mcp_str_is(&name, "offline_access")) {
            ngx_conf_log_error(NGX_LOG_EMERG, cf, 0,
                               "invalid name \"%V\" in \"scope=\" of "
                               "\"mcp_auth\"",
                               &name);
            return NGX_ERROR;
        }

        p = ngx_movemem(p, name.data, name.len);

        if (rest.len) {
            *p++ = ' ';
        }
    }

    scope->len = p - scope->data;

    return NGX_OK;
}

static ngx_int_t
read_parameter(ngx_conf_t *cf, ngx_mcp_policy_t *policy, const ngx_str_t *word)
{
    ngx_str_t *field = NULL, value = *word;

    if (ngx_mcp_str_cut(&value, "issuer=")) {
        field = &policy->expected.issuer;

    } else if (ngx_mcp_str_cut(&value, "resource=")) {
        field = &policy->resource;

    } else if (ngx_mcp_str_cut(&value, "audience=")) {
        field = &policy->expected.audience;

    } else if (ngx_mcp_str_cut(&value, "scope=")) {
        field = &policy->scope;
    }

    if (field == NULL || field->len || value.len == 0) {
        ngx_conf_log_error(NGX_LOG_EMERG, cf, 0,
                           "%s parameter \"%V\" of \"mcp_auth\"",
                           field && field->len ? "duplicate" : "invalid", word);
        return NGX_ERROR;
    }

    *field = value;

    return NGX_OK;
}

char *
ngx_mcp_set_auth(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    size_t                   origin;
    ngx_str_t               *args = cf->args->elts;
    ngx_uint_t               i;
    ngx_mcp_policy_t        *policy;
    ngx_mcp_auth_loc_conf_t *alcf = conf;

    if (alcf->policy != NGX_CONF_UNSET_PTR) {
        return "is duplicate";
    }

    if (cf->args->nelts == 2
        && ngx_strcasecmp(args[1].data, (u_char *) "off") == 0) {
        alcf->policy = NULL;
        return NGX_CONF_OK;
    }

    policy = alcf->policy = ngx_pcalloc(cf->pool, sizeof(ngx_mcp_policy_t));
    if (policy == NULL) {
        return NGX_CONF_ERROR;
    }

    policy->file = cf->conf_file->file.name.data;
    policy->line = cf->conf_file->line;

    for (i = 1; i < cf->args->nelts; i++) {
        if (read_parameter(cf, policy, &args[i]) != NGX_OK) {
            return NGX_CONF_ERROR;
        }
    }

    if (check_url(cf, "issuer", &policy->expected.issuer) == 0) {
        return NGX_CONF_ERROR;
    }

    origin = check_url(cf, "resource", &policy->resource);

    if (policy->expected.audience.len == 0) {
        policy->expected.audience = policy->resource;
        policy->expected.origin = origin;
    }

    return origin && read_scope(cf, &policy->scope) == NGX_OK
                   && ngx_mcp_metadata_create(cf, policy, origin) == NGX_OK
               ? NGX_CONF_OK
               : NGX_CONF_ERROR;
}
