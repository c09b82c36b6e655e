/*
 * No text is a valid token without the key's signature, and the claims of a
 * signed one are safe in a header. The input is tried as a token, and then as
 * a line of header and a line of claims to be signed.
 */

#include "fuzz.h"
#include "auth/token.h"

#define NOW 1000

static const ngx_mcp_expected_t expected = {ngx_string("https://i"),
                                            ngx_string("https://r/mcp"), 9};

static ngx_mcp_jwks_t set;

static void
check_claims(const ngx_mcp_jwt_t *jwt)
{
    size_t            i;
    ngx_str_t         name, value, rest;
    ngx_mcp_claims_t *claims = ngx_mcp_claims_create(jwt);
    const u_char     *text = (const u_char *) (claims + 1);

    for (i = 0; i < claims->size - sizeof(*claims); i++) {
        CHECK(text[i] >= ' ' || (text[i] == 0 && text + i >= claims->all.data));
    }

    CHECK(claims->subject.len && jwt->expires > NOW);
    CHECK(ngx_mcp_str_equal(&claims->owner,
                            test_concat(S("https://i#"), &claims->subject)));

    value = ngx_mcp_claims_find(claims, S("sub"));
    CHECK(ngx_mcp_str_equal(&value, &claims->subject));

    for (rest = claims->all; rest.len; (void) ngx_mcp_str_field(&rest, 0)) {
        name = ngx_mcp_str_field(&rest, 0);
        CHECK(rest.len && ngx_mcp_claims_find(claims, &name).data);
    }

    CHECK(ngx_mcp_claims_grant(claims, claims->scope));
    CHECK(!ngx_mcp_claims_grant(claims, *S("\n")));

    free(claims);
}

static void
check_token(const ngx_str_t *text, ngx_flag_t is_signed)
{
    ngx_mcp_jwt_t   jwt = {.header = NULL};
    ngx_mcp_cause_e cause = ngx_mcp_jwt_check(&jwt, text, &expected, NOW);

    if (!cause) {
        CHECK((ngx_mcp_jwt_verify(&jwt, &set) == 0) == is_signed);
        check_claims(&jwt);
    }

    ngx_mcp_jwt_free(&jwt);
}

static void
check_signed(const ngx_str_t *header, const ngx_str_t *claims)
{
    const char  *text;
    cjose_jws_t *jws = NULL;
    json_t      *json = json_loadb((char *) header->data, header->len, 0, NULL);

    if (ngx_mcp_algorithm_find(json_object_get(json, "alg"))
        == set.keys[0].algorithm)
    {
        jws = cjose_jws_sign(set.keys[0].jwk, json, claims->data, claims->len,
                             NULL);
    }

    if (jws && cjose_jws_export(jws, &text, NULL)) {
        check_token(test_text(text), 1);
    }

    cjose_jws_release(jws);
    json_decref(json);
}

FUZZ(input)
{
    ngx_str_t *line = test_take(input, LF);

    if (set.count == 0) {
        json_t *name = json_string("ES256");

        set.keys[0].algorithm = ngx_mcp_algorithm_find(name);
        set.keys[0].jwk = cjose_jwk_create_EC_random(CJOSE_JWK_EC_P_256, NULL);
        set.count = 1;
        json_decref(name);
    }

    if (line->len) {
        check_token(line, 0);
    }

    if (line->len && input->len) {
        check_signed(line, input);
    }
}
