/* Whether a token is valid, by RFC 7519 and RFC 8725. cjose does the JOSE. */

#include "auth/token.h"

#include <openssl/err.h>

/* Seconds that the issuer's clock may be ahead. */
#define CLOCK_SKEW 60

static json_t *
read_part(const ngx_str_t *part)
{
    size_t   len;
    json_t  *value;
    uint8_t *bytes;

    if (!ngx_mcp_is_base64url(part)
        || !cjose_base64url_decode((char *) part->data, part->len, &bytes, &len,
                                   NULL))
    {
        return NULL;
    }

    value = json_loadb((char *) bytes, len, JSON_REJECT_DUPLICATES, NULL);
    cjose_get_dealloc()(bytes);

    return value;
}

/* Any other type is a JWT with another purpose, such as a logout token. */
static ngx_flag_t
is_access_type(const json_t *type)
{
    const char *name = (char *) ngx_mcp_json_text(type).data;

    if (strncasecmp(name, "application/", 12) == 0) {
        name += 12;
    }

    return type == NULL || strcasecmp(name, "jwt") == 0
           || strcasecmp(name, "at+jwt") == 0;
}

static ngx_mcp_cause_e
check_form(ngx_mcp_jwt_t *jwt)
{
    size_t    i, dots = 0;
    ngx_str_t header, claims, rest = jwt->text;

    for (i = 0; i < rest.len; i++) {
        if (rest.data[i] == '.') {
            dots++;
        }
    }

    if (dots != 2) {
        return NGX_MCP_CAUSE_OPAQUE;
    }

    header = ngx_mcp_str_field(&rest, '.');
    claims = ngx_mcp_str_field(&rest, '.');

    jwt->header = read_part(&header);
    jwt->claims = read_part(&claims);

    if (!json_is_object(jwt->header) || !json_is_object(jwt->claims)
        || !ngx_mcp_is_base64url(&rest))
    {
        return NGX_MCP_CAUSE_MALFORMED;
    }

    jwt->culprit = json_object_get(jwt->header, "alg");
    jwt->algorithm = ngx_mcp_algorithm_find(jwt->culprit);

    if (jwt->algorithm == NULL) {
        return NGX_MCP_CAUSE_ALGORITHM;
    }

    jwt->culprit = json_object_get(jwt->header, "crit");

    if (jwt->culprit) {
        return NGX_MCP_CAUSE_CRITICAL;
    }

    jwt->culprit = json_object_get(jwt->header, "typ");

    /* "cnf" binds a token to a key of its client, which is not checked here */

    if (!is_access_type(jwt->culprit) || json_object_get(jwt->claims, "cnf")) {
        return NGX_MCP_CAUSE_TYPE;
    }

    jwt->culprit = NULL;

    if (rest.len == 0
        || (jwt->algorithm->signature && rest.len != jwt->algorithm->signature))
    {
        return NGX_MCP_CAUSE_SIGNATURE;
    }

    return NGX_MCP_CAUSE_NONE;
}

/* In a resource's URL, the case of the origin and a path of "/" do not count.
 */
static ngx_flag_t
is_audience(const json_t *value, const ngx_mcp_expected_t *expected)
{
    size_t    origin = expected->origin;
    ngx_str_t given = ngx_mcp_json_text(value), wanted = expected->audience;

    if (given.len < origin
        || strncasecmp((char *) given.data, (char *) wanted.data, origin) != 0)
    {
        return 0;
    }

    (void) ngx_mcp_str_take(&given, origin);
    (void) ngx_mcp_str_take(&wanted, origin);

    if (origin && wanted.len <= 1) {
        return given.len == 0 || ngx_mcp_str_is(&given, "/");
    }

    return ngx_mcp_str_equal(&given, &wanted);
}

static ngx_flag_t
has_audience(const json_t *claim, const ngx_mcp_expected_t *expected)
{
    size_t  i;
    json_t *value;

    json_array_foreach(claim, i, value) {
        if (is_audience(value, expected)) {
            return 1;
        }
    }

    return is_audience(claim, expected);
}

static ngx_flag_t
is_subject(const json_t *claim)
{
    size_t    i;
    ngx_str_t text = ngx_mcp_json_text(claim);

    for (i = 0; i < text.len; i++) {
        if (text.data[i] < ' ' || text.data[i] == 0x7f) {
            return 0;
        }
    }

    /* a header loses spaces at its ends, and would then name another user */

    return text.len && text.data[0] != ' ' && text.data[text.len - 1] != ' ';
}

ngx_mcp_cause_e
ngx_mcp_jwt_check(ngx_mcp_jwt_t *jwt, const ngx_str_t *text,
                  const ngx_mcp_expected_t *expected, time_t now)
{
    double          seconds;
    ngx_str_t       issuer;
    ngx_mcp_cause_e cause;

    jwt->text = *text;

    cause = check_form(jwt);
    if (cause) {
        return cause;
    }

    jwt->culprit = json_object_get(jwt->claims, "iss");
    issuer = ngx_mcp_json_text(jwt->culprit);

    if (!ngx_mcp_str_equal(&issuer, &expected->issuer)) {
        return NGX_MCP_CAUSE_ISSUER;
    }

    jwt->culprit = json_object_get(jwt->claims, "aud");

    if (!has_audience(jwt->culprit, expected)) {
        return NGX_MCP_CAUSE_AUDIENCE;
    }

    jwt->culprit = json_object_get(jwt->claims, "exp");

    if (!json_is_number(jwt->culprit)) {
        return NGX_MCP_CAUSE_NO_EXPIRY;
    }

    seconds = json_number_value(jwt->culprit);

    if (seconds < (double) now + 1) {
        return NGX_MCP_CAUSE_EXPIRED;
    }

    jwt->expires = seconds < (double) NGX_MAX_TIME_T_VALUE
                       ? (time_t) seconds
                       : NGX_MAX_TIME_T_VALUE;

    jwt->culprit = json_object_get(jwt->claims, "nbf");

    if (jwt->culprit
        && (!json_is_number(jwt->culprit)
            || json_number_value(jwt->culprit) > (double) now + CLOCK_SKEW))
    {
        return NGX_MCP_CAUSE_EARLY;
    }

    jwt->culprit = NULL;

    return is_subject(json_object_get(jwt->claims, "sub"))
               ? NGX_MCP_CAUSE_NONE
               : NGX_MCP_CAUSE_SUBJECT;
}

static ngx_flag_t
is_signed_by(const ngx_str_t *text, const cjose_jwk_t *key)
{
    cjose_jws_t *jws = cjose_jws_import((char *) text->data, text->len, NULL);
    ngx_flag_t   valid = jws && cjose_jws_verify(jws, key, NULL);

    cjose_jws_release(jws);
    ERR_clear_error();

    return valid;
}

/* Keys and addresses in the token's own header are never used. */
ngx_mcp_cause_e
ngx_mcp_jwt_verify(ngx_mcp_jwt_t *jwt, const ngx_mcp_jwks_t *set)
{
    json_t              *id = json_object_get(jwt->header, "kid");
    ngx_mcp_cause_e      cause = NGX_MCP_CAUSE_UNKNOWN_KEY;
    const ngx_mcp_jwk_t *key;

    if (set->count == 0) {
        return NGX_MCP_CAUSE_NO_KEYS;
    }

    for (key = set->keys; key < set->keys + set->count; key++) {
        if (key->algorithm != jwt->algorithm
            || (id && key->id && !json_equal(id, key->id)))
        {
            continue;
        }

        if (is_signed_by(&jwt->text, key->jwk)) {
            return NGX_MCP_CAUSE_NONE;
        }

        /* without names, it may be signed by a key that is yet to be fetched */

        if (id && key->id) {
            cause = NGX_MCP_CAUSE_SIGNATURE;
        }
    }

    jwt->culprit = id;

    return cause;
}

void
ngx_mcp_jwt_free(ngx_mcp_jwt_t *jwt)
{
    json_decref(jwt->header);
    json_decref(jwt->claims);
}
