#include "format/id.h"

#include <openssl/crypto.h>
#include <openssl/err.h>
#include <openssl/evp.h>

#define NGX_MCP_ID_VERSION 1
#define NGX_MCP_ID_MAC_LEN 16
#define NGX_MCP_ID_ROUTE_DOMAIN 'R'

/* A nonce that begins with this goes on with a keyed hash of a host. */
#define HOST_MARK "hst"
#define HOST_MARK_LEN (sizeof(HOST_MARK) - 1)

/* An id is this, the backend's id and the MAC, in base64url. */
typedef struct {
    u_char version;                  /* NGX_MCP_ID_VERSION */
    u_char key[NGX_MCP_KEY_ID_LEN];  /* the id of the key that signed it */
    u_char route[NGX_MCP_ROUTE_LEN]; /* keyed hash of the server's address */
    u_char issued[8];                /* milliseconds since 1970, big-endian */
    u_char nonce[12];                /* random */
} ngx_mcp_id_head_t;

#define NGX_MCP_ID_OVERHEAD (sizeof(ngx_mcp_id_head_t) + NGX_MCP_ID_MAC_LEN)
#define NGX_MCP_MIN_ID ngx_base64_encoded_length(NGX_MCP_ID_OVERHEAD)

/* One buffer, so that the MAC covers the owner and the id in one call. */
typedef struct {
    u_char *start; /* the owner's length (4 bytes, big-endian) and the owner */
    ngx_str_t raw; /* behind those, the id before base64url */
} ngx_mcp_id_buffer_t;

ngx_flag_t
ngx_mcp_backend_id_valid(const ngx_str_t *backend_id)
{
    size_t i;

    if (backend_id->len > NGX_MCP_MAX_BACKEND_ID) {
        return 0;
    }

    for (i = 0; i < backend_id->len; i++) {
        if (backend_id->data[i] < 0x21 || backend_id->data[i] > 0x7e) {
            return 0;
        }
    }

    return 1;
}

static void
id_route(const ngx_mcp_key_t *key, const ngx_str_t *server, u_char *route)
{
    ngx_str_t      secret = {sizeof(key->route), (u_char *) key->route};
    ngx_mcp_hash_t hash;

    ngx_mcp_hash(&hash, NGX_MCP_ID_ROUTE_DOMAIN, &secret, server);
    ngx_memcpy(route, hash.bytes, NGX_MCP_ROUTE_LEN);
}

static void
id_host(const ngx_mcp_key_t *key, const ngx_str_t *host, u_char *field)
{
    u_char hash[NGX_MCP_ROUTE_LEN];

    id_route(key, host, hash);
    ngx_memcpy(ngx_cpymem(field, HOST_MARK, HOST_MARK_LEN), hash,
               NGX_MCP_ID_HOST_LEN - HOST_MARK_LEN);
}

static ngx_int_t
alloc(ngx_pool_t *pool, const ngx_str_t *owner, size_t size,
      ngx_mcp_id_buffer_t *buffer)
{
    u_char  *p;
    uint32_t len = htonl((uint32_t) owner->len);

    buffer->start = ngx_pnalloc(pool, sizeof(len) + owner->len + size);
    if (buffer->start == NULL) {
        return NGX_ERROR;
    }

    p = ngx_cpymem(buffer->start, &len, sizeof(len));

    buffer->raw.data = ngx_mcp_str_append(p, owner);
    buffer->raw.len = size;

    return NGX_OK;
}

static ngx_inline u_char *
mac_field(const ngx_mcp_id_buffer_t *buffer)
{
    return buffer->raw.data + buffer->raw.len - NGX_MCP_ID_MAC_LEN;
}

/* One for the life of the process: HMAC() looks up and allocates each time. */
static EVP_MAC_CTX *
id_hmac(void)
{
    static EVP_MAC_CTX *hmac;

    EVP_MAC         *kind;
    const OSSL_PARAM params[] = {OSSL_PARAM_utf8_string("digest", "SHA256", 6),
                                 OSSL_PARAM_END};

    if (hmac) {
        return hmac;
    }

    kind = EVP_MAC_fetch(NULL, "HMAC", NULL);
    hmac = kind ? EVP_MAC_CTX_new(kind) : NULL;
    EVP_MAC_free(kind);

    if (hmac && !EVP_MAC_CTX_set_params(hmac, params)) {
        EVP_MAC_CTX_free(hmac);
        hmac = NULL;
    }

    return hmac;
}

static ngx_int_t
id_mac(const ngx_mcp_key_t *key, const ngx_mcp_id_buffer_t *buffer, u_char *mac)
{
    size_t       len = mac_field(buffer) - buffer->start;
    u_char       digest[EVP_MAX_MD_SIZE];
    EVP_MAC_CTX *hmac = id_hmac();

    if (hmac == NULL || !EVP_MAC_init(hmac, key->sign, sizeof(key->sign), NULL)
        || !EVP_MAC_update(hmac, buffer->start, len)
        || !EVP_MAC_final(hmac, digest, &len, sizeof(digest)))
    {
        ERR_clear_error();
        return NGX_ERROR;
    }

    ngx_memcpy(mac, digest, NGX_MCP_ID_MAC_LEN);

    return NGX_OK;
}

static ngx_int_t
encode(ngx_pool_t *pool, ngx_str_t *raw, ngx_str_t *text)
{
    u_char *p;

    p = ngx_pnalloc(pool, ngx_base64_encoded_length(raw->len));
    if (p == NULL) {
        return NGX_ERROR;
    }

    text->data = p;
    ngx_encode_base64url(text, raw);

    return NGX_OK;
}

static ngx_int_t
write_head(ngx_mcp_id_head_t *head, const ngx_mcp_key_t *key,
           const ngx_str_t *server, uint64_t now)
{
    size_t i;

    head->version = NGX_MCP_ID_VERSION;
    ngx_memcpy(head->key, key->id, NGX_MCP_KEY_ID_LEN);
    id_route(key, server, head->route);

    for (i = sizeof(head->issued); i > 0; i--, now >>= 8) {
        head->issued[i - 1] = (u_char) now;
    }

    return ngx_mcp_random(head->nonce, sizeof(head->nonce));
}

ngx_int_t
ngx_mcp_id_issue(ngx_pool_t *pool, const ngx_mcp_keyring_t *ring,
                 const ngx_str_t *server, const ngx_str_t *host,
                 const ngx_str_t *backend_id, const ngx_str_t *owner,
                 uint64_t now, ngx_str_t *text)
{
    u_char             *mac;
    ngx_mcp_id_head_t  *head;
    ngx_mcp_id_buffer_t buffer;

    if (!ngx_mcp_backend_id_valid(backend_id)
        || alloc(pool, owner, NGX_MCP_ID_OVERHEAD + backend_id->len, &buffer)
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    head = (ngx_mcp_id_head_t *) buffer.raw.data;
    mac = ngx_mcp_str_append((u_char *) (head + 1), backend_id);

    if (write_head(head, ring->keys, server, now) != NGX_OK) {
        return NGX_ERROR;
    }

    /* without a backend's id, the whole nonce is needed to keep ids apart */

    if (host && host->len && backend_id->len) {
        id_host(ring->keys, host, head->nonce);
    }

    if (id_mac(ring->keys, &buffer, mac) != NGX_OK) {
        return NGX_ERROR;
    }

    return encode(pool, &buffer.raw, text);
}

static ngx_mcp_id_status_e
decode(ngx_pool_t *pool, ngx_str_t text, const ngx_str_t *owner,
       ngx_mcp_id_buffer_t *buffer)
{
    ngx_str_t again;

    if (text.len < NGX_MCP_MIN_ID || text.len > NGX_MCP_MAX_ID) {
        return NGX_MCP_ID_MALFORMED;
    }

    if (alloc(pool, owner, ngx_base64_decoded_length(text.len), buffer)
        != NGX_OK) {
        return NGX_MCP_ID_NO_MEMORY;
    }

    if (ngx_decode_base64url(&buffer->raw, &text) != NGX_OK) {
        return NGX_MCP_ID_MALFORMED;
    }

    /* nginx ignores padding, what follows it, and the spare bits at the end */

    if (encode(pool, &buffer->raw, &again) != NGX_OK) {
        return NGX_MCP_ID_NO_MEMORY;
    }

    if (!ngx_mcp_str_equal(&again, &text)
        || *buffer->raw.data != NGX_MCP_ID_VERSION)
    {
        return NGX_MCP_ID_MALFORMED;
    }

    return NGX_MCP_ID_VALID;
}

static void
id_read(const ngx_str_t *raw, ngx_mcp_key_t *key, ngx_mcp_id_t *id)
{
    size_t             i;
    ngx_mcp_id_head_t *head = (ngx_mcp_id_head_t *) raw->data;

    id->key = key;
    ngx_memcpy(id->route, head->route, NGX_MCP_ROUTE_LEN);
    ngx_memcpy(id->host, head->nonce, NGX_MCP_ID_HOST_LEN);

    for (id->issued = 0, i = 0; i < sizeof(head->issued); i++) {
        id->issued = id->issued << 8 | head->issued[i];
    }

    id->backend_id.data = (u_char *) (head + 1);
    id->backend_id.len = raw->len - NGX_MCP_ID_OVERHEAD;
}

ngx_mcp_id_status_e
ngx_mcp_id_verify(ngx_pool_t *pool, const ngx_mcp_keyring_t *ring,
                  const ngx_str_t *text, const ngx_str_t *owner,
                  ngx_mcp_id_t *id)
{
    u_char              mac[NGX_MCP_ID_MAC_LEN];
    ngx_mcp_key_t      *key;
    ngx_mcp_id_buffer_t buffer;
    ngx_mcp_id_status_e status;

    status = decode(pool, *text, owner, &buffer);
    if (status != NGX_MCP_ID_VALID) {
        return status;
    }

    key = ngx_mcp_key_find(ring, ((ngx_mcp_id_head_t *) buffer.raw.data)->key);
    if (key == NULL) {
        return NGX_MCP_ID_UNKNOWN_KEY;
    }

    if (id_mac(key, &buffer, mac) != NGX_OK) {
        return NGX_MCP_ID_NO_MEMORY;
    }

    if (CRYPTO_memcmp(mac, mac_field(&buffer), sizeof(mac)) != 0) {
        return NGX_MCP_ID_FORGED;
    }

    id_read(&buffer.raw, key, id);

    return NGX_MCP_ID_VALID;
}

ngx_flag_t
ngx_mcp_id_key_known(const ngx_mcp_keyring_t *ring, const ngx_str_t *text)
{
    /* six characters hold the version and the key's id */

    u_char    bytes[1 + NGX_MCP_KEY_ID_LEN];
    ngx_str_t start = {6, text->data}, raw = {0, bytes};

    return text->len >= NGX_MCP_MIN_ID
           && ngx_decode_base64url(&raw, &start) == NGX_OK
           && raw.len == sizeof(bytes) && bytes[0] == NGX_MCP_ID_VERSION
           && ngx_mcp_key_find(ring, &bytes[1]) != NULL;
}

ngx_flag_t
ngx_mcp_id_names(const ngx_mcp_id_t *id, const ngx_str_t *server)
{
    u_char route[NGX_MCP_ROUTE_LEN];

    id_route(id->key, server, route);

    return ngx_memcmp(route, id->route, NGX_MCP_ROUTE_LEN) == 0;
}

ngx_flag_t
ngx_mcp_id_allows_host(const ngx_mcp_id_t *id, const ngx_str_t *host)
{
    u_char own[NGX_MCP_ID_HOST_LEN];

    id_host(id->key, host, own);

    return ngx_memcmp(id->host, own, HOST_MARK_LEN) != 0
           || ngx_memcmp(id->host, own, sizeof(own)) == 0;
}
