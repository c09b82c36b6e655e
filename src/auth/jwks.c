/* Takes from a JWKS the public keys that are fit to verify a token. */

#include "auth/token.h"

#include <openssl/err.h>

#define MIN_RSA_BITS 2048
#define MAX_RSA_BITS 8192

/* A key that names no algorithm gets the first that fits it. */
static const ngx_mcp_algorithm_t algorithms[] = {
    {"RS256", NULL, 0},     {"RS384", NULL, 0},      {"RS512", NULL, 0},
    {"PS256", NULL, 0},     {"PS384", NULL, 0},      {"PS512", NULL, 0},
    {"ES256", "P-256", 86}, {"ES384", "P-384", 128}, {"ES512", "P-521", 176},
    {NULL, NULL, 0}};

static ngx_flag_t
is_word(const json_t *value, const char *word)
{
    return ngx_strcmp(ngx_mcp_json_text(value).data, word) == 0;
}

const ngx_mcp_algorithm_t *
ngx_mcp_algorithm_find(const json_t *name)
{
    const ngx_mcp_algorithm_t *a;

    for (a = algorithms; a->name; a++) {
        if (is_word(name, a->name)) {
            return a;
        }
    }

    return NULL;
}

ngx_flag_t
ngx_mcp_is_base64url(const ngx_str_t *text)
{
    size_t i;
    u_char c;

    for (i = 0; i < text->len; i++) {
        c = text->data[i];

        if (!(c >= 'a' && c <= 'z') && !(c >= 'A' && c <= 'Z')
            && !(c >= '0' && c <= '9') && c != '-' && c != '_')
        {
            return 0;
        }
    }

    return text->len % 4 != 1;
}

/* NULL unless the key is one for signatures. */
static const ngx_mcp_algorithm_t *
algorithm_of(const json_t *key)
{
    size_t                     i;
    json_t                    *operation;
    json_t                    *use = json_object_get(key, "use");
    json_t                    *name = json_object_get(key, "alg");
    json_t                    *operations = json_object_get(key, "key_ops");
    ngx_flag_t                 verifies = operations == NULL;
    const ngx_mcp_algorithm_t *a;

    json_array_foreach(operations, i, operation) {
        if (is_word(operation, "verify")) {
            verifies = 1;
        }
    }

    if (!verifies || (use && !is_word(use, "sig"))) {
        return NULL;
    }

    for (a = algorithms; a->name; a++) {
        if ((name == NULL || is_word(name, a->name))
            && is_word(json_object_get(key, "kty"), a->curve ? "EC" : "RSA")
            && (!a->curve || is_word(json_object_get(key, "crv"), a->curve)))
        {
            return a;
        }
    }

    return NULL;
}

/* A new string, without the padding that some issuers add; or NULL. */
static json_t *
number_of(const json_t *key, const char *name)
{
    ngx_str_t text = ngx_mcp_json_text(json_object_get(key, name));

    while (text.len && text.data[text.len - 1] == '=') {
        text.len--;
    }

    return text.len && ngx_mcp_is_base64url(&text)
               ? json_stringn((char *) text.data, text.len)
               : NULL;
}

static cjose_jwk_t *
import_key(const json_t *key, const char *curve)
{
    size_t bits;
    json_t *public;
    cjose_jwk_t *jwk;

    if (curve) {
        public = json_pack("{sssssoso}", "kty", "EC", "crv", curve, "x",
                           number_of(key, "x"), "y", number_of(key, "y"));

    } else {
        public = json_pack("{sssoso}", "kty", "RSA", "n", number_of(key, "n"),
                           "e", number_of(key, "e"));
    }

    jwk = public ? cjose_jwk_import_json(public, NULL) : NULL;
    json_decref(public);

    /* or nginx would find the errors at its next TLS call */
    ERR_clear_error();

    if (jwk && curve == NULL) {
        bits = cjose_jwk_get_keysize(jwk, NULL);

        if (bits < MIN_RSA_BITS || bits > MAX_RSA_BITS) {
            cjose_jwk_release(jwk);
            return NULL;
        }
    }

    return jwk;
}

ngx_int_t
ngx_mcp_jwks_read(ngx_mcp_jwks_t *set, const ngx_str_t *text)
{
    size_t        i;
    json_t       *document, *keys, *key;
    ngx_str_t     rest = *text;
    ngx_mcp_jwk_t next;

    (void) ngx_mcp_str_cut(&rest, NGX_MCP_BOM);

    document = json_loadb((char *) rest.data, rest.len, 0, NULL);
    keys = json_object_get(document, "keys");

    if (!json_is_array(keys)) {
        json_decref(document);
        return NGX_DECLINED;
    }

    ngx_mcp_jwks_free(set);

    json_array_foreach(keys, i, key) {
        next.algorithm = algorithm_of(key);

        if (next.algorithm == NULL || set->count == NGX_MCP_MAX_KEYS) {
            continue;
        }

        next.jwk = import_key(key, next.algorithm->curve);

        if (next.jwk) {
            next.id = json_incref(json_object_get(key, "kid"));
            set->keys[set->count++] = next;
        }
    }

    json_decref(document);

    return NGX_OK;
}

void
ngx_mcp_jwks_free(ngx_mcp_jwks_t *set)
{
    while (set->count) {
        set->count--;
        cjose_jwk_release(set->keys[set->count].jwk);
        json_decref(set->keys[set->count].id);
    }
}
