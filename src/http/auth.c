/* The router's side of ngx_http_mcp_auth_module, which need not be loaded. */

#include "http/auth.h"
#include "http/internals.h"

static ngx_mcp_auth_t *
find_module(volatile ngx_cycle_t *cycle)
{
    ngx_uint_t i;

    for (i = 0; i < cycle->modules_n; i++) {
        if (ngx_strcmp(cycle->modules[i]->name, "ngx_http_mcp_auth_module")
            == 0) {
            return cycle->modules[i]->ctx;
        }
    }

    return NULL;
}

ngx_int_t
ngx_mcp_auth_default_owner(ngx_conf_t *cf, ngx_http_complex_value_t **owner)
{
    ngx_str_t                        name = ngx_string("$mcp_auth_owner");
    ngx_mcp_auth_t                  *auth = find_module(cf->cycle);
    ngx_http_compile_complex_value_t compiler = {.cf = cf, .value = &name};

    if (*owner || auth == NULL || !auth->guards(cf)) {
        return NGX_OK;
    }

    *owner = ngx_palloc(cf->pool, sizeof(ngx_http_complex_value_t));
    compiler.complex_value = *owner;

    return *owner ? ngx_http_compile_complex_value(&compiler) : NGX_ERROR;
}

ngx_int_t
ngx_mcp_auth_check(ngx_http_request_t *r)
{
    ngx_mcp_auth_t *auth = find_module(ngx_cycle);

    return auth ? auth->check(r) : NGX_DECLINED;
}

time_t
ngx_mcp_auth_expiry(ngx_http_request_t *r)
{
    ngx_mcp_auth_t *auth = find_module(ngx_cycle);

    return auth ? auth->expiry(r) : 0;
}

ngx_int_t
ngx_mcp_auth_metrics(ngx_http_request_t *r, ngx_array_t *text)
{
    ngx_mcp_auth_t *auth = find_module(ngx_cycle);

    return auth ? auth->metrics(r, text) : NGX_OK;
}

ngx_http_request_t *
ngx_http_mcp_module_request(ngx_http_conf_ctx_t *server, ngx_log_t *log)
{
    ngx_mcp_location_t  location = {.conf = *server};
    ngx_mcp_snapshot_t *t;
    ngx_http_request_t *r = NULL;
    ngx_pool_t         *pool = ngx_create_pool(1024, log);

    if (pool == NULL) {
        return NULL;
    }

    t = ngx_mcp_snapshot_create(pool);

    if (t && ngx_mcp_fake_init_worker((ngx_cycle_t *) ngx_cycle) == NGX_OK) {
        t->location = &location;
        r = ngx_mcp_fake_request(t, log);
    }

    if (r) {
        r->http_connection->conf_ctx = server;
    }

    ngx_destroy_pool(pool);

    return r;
}
