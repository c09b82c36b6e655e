/* The tokens that this worker has verified, so that it does so once. */

#include "auth/private.h"

#define MAX_BYTES ((size_t) 32 * 1024 * 1024)
#define BUCKETS 32768

/* Bytes of a signature that choose the bucket. */
#define HASHED 16

static ngx_mcp_token_t *buckets[BUCKETS];
static ngx_queue_t      all = {&all, &all};
static size_t           used;

#define size_of(token)                                                         \
    (sizeof(ngx_mcp_token_t) + (token)->len + (token)->claims->size)

static uint32_t
hash_of(const ngx_str_t *text)
{
    size_t len = ngx_min(text->len, HASHED);

    return ngx_murmur_hash2(text->data + text->len - len, len);
}

/* In constant time, as CRYPTO_memcmp(), which takes a byte at a time. */
static ngx_flag_t
is_same(const u_char *a, const u_char *b, size_t len)
{
    size_t   i;
    uint64_t x, y, difference = 0;

    for (i = 0; i + sizeof(x) <= len; i += sizeof(x)) {
        ngx_memcpy(&x, a + i, sizeof(x));
        ngx_memcpy(&y, b + i, sizeof(y));
        difference |= x ^ y;
    }

    for (/* void */; i < len; i++) {
        difference |= a[i] ^ b[i];
    }

    return difference == 0;
}

static ngx_flag_t
is_current(const ngx_mcp_token_t *token)
{
    return token->expires > ngx_time()
           && token->version == token->source->version;
}

void
ngx_mcp_token_release(ngx_mcp_token_t *token)
{
    if (token && --token->refs == 0) {
        ngx_free(token->claims);
        ngx_free(token);
    }
}

static void
forget(ngx_mcp_token_t *token)
{
    ngx_mcp_token_t **link = &buckets[token->hash % BUCKETS];

    while (*link != token) {
        link = &(*link)->next;
    }

    *link = token->next;
    ngx_queue_remove(&token->link);
    used -= size_of(token);

    ngx_mcp_token_release(token);
}

ngx_mcp_token_t *
ngx_mcp_token_find(const ngx_mcp_auth_loc_conf_t *conf, const ngx_str_t *text)
{
    uint32_t         hash = hash_of(text);
    ngx_mcp_token_t *token;

    for (token = buckets[hash % BUCKETS]; token; token = token->next) {
        if (token->hash != hash || token->policy != conf->policy
            || token->source != conf->source || token->len != text->len
            || !is_same(token->text, text->data, text->len))
        {
            continue;
        }

        if (!is_current(token)) {
            forget(token);
            return NULL;
        }

        token->refs++;

        return token;
    }

    return NULL;
}

ngx_mcp_token_t *
ngx_mcp_token_add(const ngx_mcp_auth_loc_conf_t *conf, const ngx_mcp_jwt_t *jwt)
{
    ngx_uint_t        outdated = 0;
    ngx_mcp_claims_t *claims = ngx_mcp_claims_create(jwt);
    ngx_mcp_token_t  *old, *token;

    token = claims ? malloc(sizeof(ngx_mcp_token_t) + jwt->text.len) : NULL;

    if (token == NULL) {
        ngx_free(claims);
        return NULL;
    }

    *token = (ngx_mcp_token_t){.hash = hash_of(&jwt->text),
                               .refs = 2,
                               .policy = conf->policy,
                               .source = conf->source,
                               .version = conf->source->version,
                               .expires = jwt->expires,
                               .claims = claims,
                               .len = jwt->text.len};

    ngx_memcpy(token->text, jwt->text.data, token->len);
    used += size_of(token);

    ngx_mcp_each_of(old, &all, link) {
        if (used <= MAX_BYTES && (is_current(old) || ++outdated > 2)) {
            break;
        }

        forget(old);
    }

    token->next = buckets[token->hash % BUCKETS];
    buckets[token->hash % BUCKETS] = token;
    ngx_queue_insert_tail(&all, &token->link);

    return token;
}
