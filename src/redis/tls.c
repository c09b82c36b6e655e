#include "redis/private.h"

ngx_int_t
ngx_mcp_redis_tls_create(ngx_conf_t *cf, ngx_mcp_redis_t *redis)
{
    ngx_ssl_t                *ssl = &redis->ssl;
    ngx_pool_cleanup_t       *cln = ngx_pool_cleanup_add(cf->pool, 0);
    ngx_mcp_redis_ssl_conf_t *conf = &redis->ssl_conf;

    ssl->log = cf->log;

    if (cln == NULL || ngx_ssl_create(ssl, conf->protocols, NULL) != NGX_OK) {
        return NGX_ERROR;
    }

    cln->handler = ngx_ssl_cleanup_ctx;
    cln->data = ssl;

    /* the output buffer may grow, and so move, while a write is blocked */
    SSL_CTX_set_mode(ssl->ctx, SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER
                                   | SSL_MODE_ENABLE_PARTIAL_WRITE);

    if (ngx_ssl_ciphers(cf, ssl, &conf->ciphers, 0) != NGX_OK) {
        return NGX_ERROR;
    }

    if ((conf->certificate.len == 0) != (conf->certificate_key.len == 0)) {
        ngx_conf_log_error(NGX_LOG_EMERG, cf, 0,
                           "\"mcp_redis_ssl_certificate\" and "
                           "\"mcp_redis_ssl_certificate_key\" must be set "
                           "together");
        return NGX_ERROR;
    }

    if (conf->certificate.len
        && ngx_ssl_certificate(cf, ssl, &conf->certificate,
                               &conf->certificate_key, NULL)
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    if (!conf->verify) {
        return NGX_OK;
    }

    if (conf->trusted_certificate.len == 0
        && SSL_CTX_set_default_verify_paths(ssl->ctx) == 0)
    {
        ngx_ssl_error(NGX_LOG_EMERG, cf->log, 0,
                      "cannot load the system's certificates; set "
                      "\"mcp_redis_ssl_trusted_certificate\"");
        return NGX_ERROR;
    }

    if (ngx_ssl_trusted_certificate(cf, ssl, &conf->trusted_certificate,
                                    conf->verify_depth)
        != NGX_OK)
    {
        return NGX_ERROR;
    }

    return ngx_ssl_crl(cf, ssl, &conf->crl);
}

ngx_int_t
ngx_mcp_redis_tls_start(ngx_mcp_redis_t *redis, ngx_connection_t *c,
                        ngx_mcp_redis_node_t *node)
{
    SSL       *ssl;
    char       name[NGX_MCP_REDIS_MAX_HOST + 1];
    size_t     len;
    ngx_str_t *given = &redis->ssl_conf.name;

    if (ngx_ssl_create_connection(&redis->ssl, c, NGX_SSL_CLIENT) != NGX_OK) {
        return NGX_ERROR;
    }

    ssl = c->ssl->connection;

    (void) ngx_cpystrn((u_char *) name, given->len ? given->data : node->host,
                       sizeof(name));

    /* certificates spell a name without the root's dot */
    len = ngx_strlen(name);

    if (len > 1 && name[len - 1] == '.') {
        name[len - 1] = '\0';
    }

    /* ngx_ssl_check_host() knows no addresses, and SNI must not carry one */
    if (X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl), name) == 1) {
        return NGX_OK;
    }

    if (SSL_set1_host(ssl, name) == 0
        || (redis->ssl_conf.server_name
            && SSL_set_tlsext_host_name(ssl, name) == 0))
    {
        ngx_ssl_error(NGX_LOG_ERR, c->log, 0, "invalid TLS name \"%s\"", name);
        return NGX_ERROR;
    }

    return NGX_OK;
}
