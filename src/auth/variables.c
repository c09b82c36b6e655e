/* The variables of mcp_auth. */

#include "auth/private.h"

#define CLAIM_PREFIX "mcp_auth_claim_"

static ngx_int_t
give(ngx_http_variable_value_t *v, const ngx_str_t *text)
{
    *v = (ngx_http_variable_value_t){.not_found = 1, .no_cacheable = 1};

    if (text && text->data) {
        v->len = text->len;
        v->data = text->data;
        v->valid = 1;
        v->not_found = 0;
    }

    return NGX_OK;
}

/* A copy, since a redirect can make the request let go of its token. */
static ngx_int_t
give_copy(ngx_http_request_t *r, ngx_http_variable_value_t *v, ngx_str_t text)
{
    if (text.data && ngx_mcp_str_copy(r->pool, &text, &text) != NGX_OK) {
        return NGX_ERROR;
    }

    return give(v, &text);
}

static ngx_int_t
get_field(ngx_http_request_t *r, ngx_http_variable_value_t *v, uintptr_t offset)
{
    const ngx_mcp_token_t *token = ngx_mcp_token_of(r);

    if (token == NULL) {
        return give(v, NULL);
    }

    return give_copy(r, v, *(ngx_str_t *) ((u_char *) token->claims + offset));
}

static ngx_int_t
get_claim(ngx_http_request_t *r, ngx_http_variable_value_t *v, uintptr_t data)
{
    ngx_str_t              name = *(ngx_str_t *) data;
    const ngx_mcp_token_t *token = ngx_mcp_token_of(r);

    if (token == NULL) {
        return give(v, NULL);
    }

    (void) ngx_mcp_str_take(&name, sizeof(CLAIM_PREFIX) - 1);

    return give_copy(r, v, ngx_mcp_claims_find(token->claims, &name));
}

static ngx_int_t
get_metadata(ngx_http_request_t *r, ngx_http_variable_value_t *v,
             uintptr_t data)
{
    ngx_mcp_auth_loc_conf_t *conf;

    conf = ngx_http_get_module_loc_conf(r, ngx_http_mcp_auth_module);

    return give(v, conf->policy ? &conf->policy->url : NULL);
}

static ngx_int_t
get_refusal(ngx_http_request_t *r, ngx_http_variable_value_t *v, uintptr_t data)
{
    const ngx_mcp_cause_t *cause = ngx_mcp_refusal_of(r);

    if (cause == NULL) {
        return give(v, NULL);
    }

    return give(
        v, &(ngx_str_t){ngx_strlen(cause->label), (u_char *) cause->label});
}

#define FIELD(name) get_field, offsetof(ngx_mcp_claims_t, name)

/* The rules for tools read two of them, which auth_request_set may also set. */
static ngx_http_variable_t variables[] = {
    {ngx_string("mcp_auth_subject"), NULL, FIELD(subject), 0, 0},
    {ngx_string("mcp_auth_owner"), NULL, FIELD(owner), 0, 0},
    {ngx_string("mcp_auth_scope"), NULL, FIELD(scope), NGX_HTTP_VAR_CHANGEABLE,
     0},
    {ngx_string("mcp_auth_resource_metadata"), NULL, get_metadata, 0,
     NGX_HTTP_VAR_CHANGEABLE, 0},
    {ngx_string("mcp_auth_refusal"), NULL, get_refusal, 0, 0, 0},
    {ngx_string(CLAIM_PREFIX), NULL, get_claim, 0, NGX_HTTP_VAR_PREFIX, 0},
    ngx_http_null_variable};

ngx_int_t
ngx_mcp_auth_add_variables(ngx_conf_t *cf)
{
    ngx_http_variable_t *v, *added;

    for (v = variables; v->name.len; v++) {
        added = ngx_http_add_variable(cf, &v->name, v->flags);
        if (added == NULL) {
            return NGX_ERROR;
        }

        added->get_handler = v->get_handler;
        added->data = v->data;
    }

    return NGX_OK;
}
