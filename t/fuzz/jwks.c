/* A JWKS gives only public keys that fit their algorithm, or changes nothing.
 */

#include "fuzz.h"
#include "auth/token.h"

FUZZ(input)
{
    char          *text;
    ngx_int_t      rc;
    ngx_mcp_jwk_t *key;
    ngx_mcp_jwks_t set = {.count = 0};

    if (input->len == 0) {
        return;
    }

    rc = ngx_mcp_jwks_read(&set, input);
    CHECK(rc == NGX_OK || (rc == NGX_DECLINED && set.count == 0));
    CHECK(ngx_mcp_jwks_read(&set, S("{\"keys\":{}}")) == NGX_DECLINED);

    for (key = set.keys; key < set.keys + set.count; key++) {
        if (key->algorithm->curve) {
            CHECK(cjose_jwk_get_kty(key->jwk, NULL) == CJOSE_JWK_KTY_EC);

        } else {
            CHECK(cjose_jwk_get_kty(key->jwk, NULL) == CJOSE_JWK_KTY_RSA);
            CHECK(cjose_jwk_get_keysize(key->jwk, NULL) >= 2048);
        }

        text = cjose_jwk_to_json(key->jwk, true, NULL);
        CHECK(text == NULL || strstr(text, "\"d\"") == NULL);
        free(text);
    }

    CHECK(ngx_mcp_jwks_read(&set, S("{\"keys\":[]}")) == NGX_OK);
    CHECK(set.count == 0);
}
