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

/* One for the life of the process: HMAC() looks up and allocates each time. */
static EVP_MAC_CTX *hmac;

/* Of the owner's length (4 bytes, big-endian), the owner and the id so far. */
static ngx_int_t
id_mac(const ngx_mcp_key_t *key, const ngx_str_t *owner, const ngx_str_t *raw,
       u_char *mac)
{
    size_t           len;
    u_char           digest[EVP_MAX_MD_SIZE];
    uint32_t         owner_len = htonl((uint32_t) owner->len);
    ngx_flag_t       first = hmac == NULL;
    EVP_MAC         *kind;
    const OSSL_PARAM params[] = {OSSL_PARAM_utf8_string("digest", "SHA256", 6),
                                 OSSL_PARAM_END};

    if (first) {
        kind = EVP_MAC_fetch(NULL, "HMAC", NULL);
        hmac = kind ? EVP_MAC_CTX_new(kind) : NULL;
        EVP_MAC_free(kind);
    }

    if (hmac == NULL
        || !EVP_MAC_init(hmac, key->sign, sizeof(key->sign),
                         first ? params : NULL)
        || !EVP_MAC_update(hmac, (u_char *) &owner_len, sizeof(owner_len))
        || (owner->len && !EVP_MAC_update(hmac, owner->data, owner->len))
        || !EVP_MAC_update(hmac, raw->data, raw->len - NGX_MCP_ID_MAC_LEN)
        || !EVP_MAC_final(hmac, digest, &len, sizeof(digest)))
    {
        ERR_clear_error();
        EVP_MAC_CTX_free(hmac);
        hmac = NULL;
        return NGX_ERROR;
    }

    ngx_memcpy(mac, digest, NGX_MCP_ID_MAC_LEN);

    return NGX_OK;
}

ngx_int_t
ngx_mcp_id_issue(ngx_pool_t *pool, const ngx_mcp_keyring_t *ring,
                 const ngx_str_t *server, const ngx_str_t *host,
                 const ngx_str_t *backend_id, const ngx_str_t *owner,
                 uint64_t now, ngx_str_t *text)
{
    u_char            *mac;
    ngx_str_t          raw;
    ngx_mcp_id_head_t *head;

    if (!ngx_mcp_backend_id_valid(backend_id)) {
        return NGX_ERROR;
    }

    raw.len = NGX_MCP_ID_OVERHEAD + backend_id->len;
    raw.data = ngx_pnalloc(pool, raw.len);
    head = (ngx_mcp_id_head_t *) raw.data;

    if (head == NULL
        || ngx_mcp_random(head->nonce, sizeof(head->nonce)) != NGX_OK) {
        return NGX_ERROR;
    }

    head->version = NGX_MCP_ID_VERSION;
    ngx_memcpy(head->key, ring->keys->id, NGX_MCP_KEY_ID_LEN);
    id_route(ring->keys, server, head->route);
    (void) ngx_mcp_number_append(head->issued, (uint32_t) (now >> 32));
    (void) ngx_mcp_number_append(head->issued + 4, (uint32_t) now);

    /* without a backend's id, the whole nonce is needed to keep ids apart */

    if (host && host->len && backend_id->len) {
        id_host(ring->keys, host, head->nonce);
    }

    mac = ngx_mcp_str_append((u_char *) (head + 1), backend_id);

    if (id_mac(ring->keys, owner, &raw, mac) != NGX_OK) {
        return NGX_ERROR;
    }

    return ngx_mcp_str_encode(pool, text, raw);
}

ngx_mcp_id_status_e
ngx_mcp_id_verify(ngx_pool_t *pool, const ngx_mcp_keyring_t *ring,
                  const ngx_str_t *text, const ngx_str_t *owner,
                  ngx_mcp_id_t *id)
{
    u_char             mac[NGX_MCP_ID_MAC_LEN];
    ngx_int_t          rc;
    ngx_str_t          raw, again;
    ngx_mcp_key_t     *key;
    ngx_mcp_id_head_t *head;

    if (text->len < NGX_MCP_MIN_ID || text->len > NGX_MCP_MAX_ID) {
        return NGX_MCP_ID_MALFORMED;
    }

    rc = ngx_mcp_str_decode(pool, &raw, *text);
    if (rc == NGX_DECLINED) {
        return NGX_MCP_ID_MALFORMED;
    }

    /* nginx ignores padding, what follows it, and the spare bits at the end */

    if (rc != NGX_OK || ngx_mcp_str_encode(pool, &again, raw) != NGX_OK) {
        return NGX_MCP_ID_NO_MEMORY;
    }

    head = (ngx_mcp_id_head_t *) raw.data;

    if (!ngx_mcp_str_equal(&again, text) || head->version != NGX_MCP_ID_VERSION)
    {
        return NGX_MCP_ID_MALFORMED;
    }

    key = ngx_mcp_key_find(ring, head->key);
    if (key == NULL) {
        return NGX_MCP_ID_UNKNOWN_KEY;
    }

    if (id_mac(key, owner, &raw, mac) != NGX_OK) {
        return NGX_MCP_ID_NO_MEMORY;
    }

    if (CRYPTO_memcmp(mac, raw.data + raw.len - sizeof(mac), sizeof(mac)) != 0)
    {
        return NGX_MCP_ID_FORGED;
    }

    id->key = key;
    ngx_memcpy(id->route, head->route, NGX_MCP_ROUTE_LEN);
    ngx_memcpy(id->host, head->nonce, NGX_MCP_ID_HOST_LEN);
    id->issued = ngx_mcp_number_read(head->issued, sizeof(head->issued));
    id->backend_id.data = (u_char *) (head + 1);
    id->backend_id.len = raw.len - NGX_MCP_ID_OVERHEAD;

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
