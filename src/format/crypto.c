/* The EVP digests look up and allocate on each use; SHA256_Init() does not. */
#define OPENSSL_SUPPRESS_DEPRECATED

#include "format/crypto.h"

#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/kdf.h>
#include <openssl/rand.h>
#include <openssl/sha.h>

#define NGX_MCP_KEY_INFO "ngx_http_mcp_module keys 1"

#define NGX_MCP_SEAL_VERSION 1
#define NGX_MCP_SEAL_TAG_LEN 16

/* Of a fingerprint; NGX_MCP_MAX_FINGERPRINTED is a multiple of it. */
#define BLOCK 128

/* Sealed text is this, the ciphertext and the tag. */
typedef struct {
    u_char version;                 /* NGX_MCP_SEAL_VERSION */
    u_char key[NGX_MCP_KEY_ID_LEN]; /* the id of the key that sealed it */
    u_char nonce[12];               /* random */
} ngx_mcp_seal_head_t;

#define NGX_MCP_SEAL_OVERHEAD                                                  \
    (sizeof(ngx_mcp_seal_head_t) + NGX_MCP_SEAL_TAG_LEN)

/* nginx would blame an error left in the queue on the next TLS connection. */
static ngx_int_t
result(ngx_flag_t ok)
{
    if (!ok) {
        ERR_clear_error();
        return NGX_ERROR;
    }

    return NGX_OK;
}

void
ngx_mcp_hash(ngx_mcp_hash_t *hash, u_char domain, const ngx_str_t *a,
             const ngx_str_t *b)
{
    u_char     head[5] = {domain}, digest[SHA256_DIGEST_LENGTH];
    SHA256_CTX sha;

    (void) ngx_mcp_number_append(&head[1], (uint32_t) a->len);

    SHA256_Init(&sha);
    SHA256_Update(&sha, head, sizeof(head));
    SHA256_Update(&sha, a->data, a->len);

    if (b != NULL) {
        SHA256_Update(&sha, b->data, b->len);
    }

    SHA256_Final(digest, &sha);

    ngx_memcpy(hash->bytes, digest, NGX_MCP_HASH_LEN);
}

/* A loop of a fixed length, which compilers turn into vector instructions. */
static ngx_inline uint64_t
fingerprint_block(const uint32_t *key, const u_char *block)
{
    size_t   i, half = BLOCK / 8;
    uint32_t words[BLOCK / 4];
    uint64_t sum = 0;

    ngx_memcpy(words, block, BLOCK);

    for (i = 0; i < half; i++) {
        sum +=
            (uint64_t) (words[i] + key[i]) * (words[half + i] + key[half + i]);
    }

    return sum;
}

uint64_t
ngx_mcp_fingerprint(const uint32_t *key, const ngx_str_t *text)
{
    size_t   at;
    u_char   last[BLOCK] = {0};
    uint64_t sum = text->len;

    for (at = 0; text->len - at >= BLOCK; at += BLOCK) {
        sum += fingerprint_block(key + at / 4, text->data + at);
    }

    if (at < text->len) {
        ngx_memcpy(last, text->data + at, text->len - at);
        sum += fingerprint_block(key + at / 4, last);
    }

    return sum;
}

ngx_int_t
ngx_mcp_random(void *bytes, size_t len)
{
    return result(RAND_bytes(bytes, (int) len) == 1);
}

/* The key's fields are all bytes, and take the output of HKDF in order. */
ngx_int_t
ngx_mcp_key_derive(ngx_mcp_key_t *key, const ngx_str_t *secret,
                   const ngx_str_t *space)
{
    size_t        len = sizeof(ngx_mcp_key_t);
    ngx_flag_t    ok;
    EVP_PKEY_CTX *kdf;

    kdf = EVP_PKEY_CTX_new_id(EVP_PKEY_HKDF, NULL);

    ok = kdf != NULL && EVP_PKEY_derive_init(kdf) > 0
         && EVP_PKEY_CTX_set_hkdf_md(kdf, EVP_sha256()) > 0
         && EVP_PKEY_CTX_set1_hkdf_key(kdf, secret->data, (int) secret->len) > 0
         && EVP_PKEY_CTX_set1_hkdf_salt(kdf, space->data, (int) space->len) > 0
         && EVP_PKEY_CTX_add1_hkdf_info(kdf, (u_char *) NGX_MCP_KEY_INFO,
                                        sizeof(NGX_MCP_KEY_INFO) - 1)
                > 0
         && EVP_PKEY_derive(kdf, (u_char *) key, &len) > 0;

    EVP_PKEY_CTX_free(kdf);

    return result(ok);
}

ngx_mcp_key_t *
ngx_mcp_key_find(const ngx_mcp_keyring_t *ring, const u_char *id)
{
    ngx_uint_t i;

    for (i = 0; i < ring->count; i++) {
        if (ngx_memcmp(ring->keys[i].id, id, NGX_MCP_KEY_ID_LEN) == 0) {
            return &ring->keys[i];
        }
    }

    return NULL;
}

/* The tag lies behind the ciphertext. NGX_DECLINED if it does not match. */
static ngx_int_t
cipher_run(int encrypt, const ngx_mcp_key_t *key,
           const ngx_mcp_seal_head_t *head, const ngx_str_t *context,
           const ngx_str_t *in, u_char *out)
{
    int             n;
    ngx_flag_t      ok;
    ngx_int_t       failure = NGX_ERROR;
    EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();

    ok =
        cipher != NULL && in->len <= INT_MAX && context->len <= INT_MAX
        && EVP_CipherInit_ex(cipher, EVP_aes_256_gcm(), NULL, key->seal,
                             head->nonce, encrypt)
        && EVP_CipherUpdate(cipher, NULL, &n, (u_char *) head, sizeof(*head))
        && EVP_CipherUpdate(cipher, NULL, &n, context->data, (int) context->len)
        && EVP_CipherUpdate(cipher, out, &n, in->data, (int) in->len);

    if (ok && !encrypt) {
        ok = EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_GCM_SET_TAG,
                                 NGX_MCP_SEAL_TAG_LEN, in->data + in->len)
             > 0;
        failure = ok ? NGX_DECLINED : NGX_ERROR;
    }

    ok = ok && EVP_CipherFinal_ex(cipher, out + in->len, &n);

    if (ok && encrypt) {
        ok = EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_GCM_GET_TAG,
                                 NGX_MCP_SEAL_TAG_LEN, out + in->len)
             > 0;
    }

    EVP_CIPHER_CTX_free(cipher);

    return result(ok) == NGX_OK ? NGX_OK : failure;
}

ngx_int_t
ngx_mcp_seal(ngx_pool_t *pool, const ngx_mcp_keyring_t *ring,
             const ngx_str_t *context, const ngx_str_t *text, ngx_str_t *sealed)
{
    ngx_mcp_seal_head_t *head;

    head = ngx_pnalloc(pool, NGX_MCP_SEAL_OVERHEAD + text->len);

    if (head == NULL
        || ngx_mcp_random(head->nonce, sizeof(head->nonce)) != NGX_OK) {
        return NGX_ERROR;
    }

    head->version = NGX_MCP_SEAL_VERSION;
    ngx_memcpy(head->key, ring->keys->id, NGX_MCP_KEY_ID_LEN);

    if (cipher_run(1, ring->keys, head, context, text, (u_char *) (head + 1))
        != NGX_OK)
    {
        return NGX_ERROR;
    }

    sealed->len = NGX_MCP_SEAL_OVERHEAD + text->len;
    sealed->data = (u_char *) head;

    return NGX_OK;
}

ngx_int_t
ngx_mcp_unseal(ngx_pool_t *pool, const ngx_mcp_keyring_t *ring,
               const ngx_str_t *context, const ngx_str_t *sealed,
               ngx_str_t *text)
{
    u_char              *out;
    ngx_int_t            rc;
    ngx_str_t            body;
    ngx_mcp_key_t       *key;
    ngx_mcp_seal_head_t *head = (ngx_mcp_seal_head_t *) sealed->data;

    if (sealed->len < NGX_MCP_SEAL_OVERHEAD
        || head->version != NGX_MCP_SEAL_VERSION)
    {
        return NGX_DECLINED;
    }

    key = ngx_mcp_key_find(ring, head->key);
    if (key == NULL) {
        return NGX_DECLINED;
    }

    body.data = (u_char *) (head + 1);
    body.len = sealed->len - NGX_MCP_SEAL_OVERHEAD;

    out = ngx_pnalloc(pool, body.len);
    if (out == NULL) {
        return NGX_ERROR;
    }

    rc = cipher_run(0, key, head, context, &body, out);

    if (rc == NGX_OK) {
        text->data = out;
        text->len = body.len;
    }

    return rc;
}
