#include "redis/private.h"

struct ngx_mcp_redis_tls_s {
    ngx_ssl_t                ssl;  /* nginx's context */
    ngx_mcp_redis_ssl_conf_t conf; /* a copy: nginx rewrites the file names */
};

ngx_mcp_redis_tls_t *
ngx_mcp_redis_tls_create(ngx_conf_t *cf, ngx_mcp_redis_ssl_conf_t *conf)
{
    ngx_pool_cleanup_t  *cln;
    ngx_mcp_redis_tls_t *tls;

    tls = ngx_pcalloc(cf->pool, sizeof(ngx_mcp_redis_tls_t));
    cln = ngx_pool_cleanup_add(cf->pool, 0);
    if (tls == NULL || cln == NULL) {
        return NULL;
    }

    tls->conf = *conf;
    conf = &tls->conf;
    tls->ssl.log = cf->log;

    if (ngx_ssl_create(&tls->ssl, conf->protocols, NULL) != NGX_OK) {
        return NULL;
    }

    cln->handler = ngx_ssl_cleanup_ctx;
    cln->data = &tls->ssl;

    /* the output buffer may grow, and so move, while a write is blocked */
    SSL_CTX_set_mode(tls->ssl.ctx, SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER
                                       | SSL_MODE_ENABLE_PARTIAL_WRITE);

    if (ngx_ssl_ciphers(cf, &tls->ssl, &conf->ciphers, 0) != NGX_OK) {
        return NULL;
    }

    if ((conf->certificate.len == 0) != (conf->certificate_key.len == 0)) {
        ngx_conf_log_error(NGX_LOG_EMERG, cf, 0,
                           "\"mcp_redis_ssl_certificate\" and "
                           "\"mcp_redis_ssl_certificate_key\" must be set "
                           "together");
        return NULL;
    }

    if (conf->certificate.len
        && ngx_ssl_certificate(cf, &tls->ssl, &conf->certificate,
                               &conf->certificate_key, NULL)
               != NGX_OK)
    {
        return NULL;
    }

    if (!conf->verify) {
        return tls;
    }

    if (conf->trusted_certificate.len == 0
        && SSL_CTX_set_default_verify_paths(tls->ssl.ctx) == 0)
    {
        ngx_ssl_error(NGX_LOG_EMERG, cf->log, 0,
                      "cannot load the system's certificates; set "
                      "\"mcp_redis_ssl_trusted_certificate\"");
        return NULL;
    }

    if (ngx_ssl_trusted_certificate(cf, &tls->ssl, &conf->trusted_certificate,
                                    conf->verify_depth)
            != NGX_OK
        || ngx_ssl_crl(cf, &tls->ssl, &conf->crl) != NGX_OK)
    {
        return NULL;
    }

    return tls;
}

ngx_int_t
ngx_mcp_redis_tls_start(ngx_mcp_redis_tls_t *tls, ngx_connection_t *c,
                        ngx_mcp_redis_node_t *node)
{
    SSL   *ssl;
    char   name[NGX_MCP_REDIS_MAX_HOST + 1];
    size_t len;

    if (ngx_ssl_create_connection(&tls->ssl, c, NGX_SSL_CLIENT) != NGX_OK) {
        return NGX_ERROR;
    }

    ssl = c->ssl->connection;

    (void) ngx_cpystrn((u_char *) name,
                       tls->conf.name.len ? tls->conf.name.data : node->host,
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
        || (tls->conf.server_name && SSL_set_tlsext_host_name(ssl, name) == 0))
    {
        ngx_ssl_error(NGX_LOG_ERR, c->log, 0, "invalid TLS name \"%s\"", name);
        return NGX_ERROR;
    }

    return NGX_OK;
}

const char *
ngx_mcp_redis_tls_check(ngx_mcp_redis_tls_t *tls, ngx_connection_t *c)
{
    long rc;

    if (!tls->conf.verify) {
        return NULL;
    }

    /* an anonymous cipher suite leaves the result at X509_V_OK */
    if (SSL_get_peer_cert_chain(c->ssl->connection) == NULL) {
        return "none was sent";
    }

    rc = SSL_get_verify_result(c->ssl->connection);

    return rc == X509_V_OK ? NULL : X509_verify_cert_error_string(rc);
}
