/* What a client and an issuer send: a token, its claims, and a set of keys. */

#ifndef NGX_MCP_AUTH_TOKEN_H
#define NGX_MCP_AUTH_TOKEN_H

#include "core/core.h"

/* Outside the system's directories, its header would fail nginx's -Werror. */
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wignored-qualifiers"
#include <cjose/cjose.h>
#pragma GCC diagnostic pop

#include <jansson.h>

/* X(identifier, label of the metric, HTTP status, message) */
/* clang-format off */
#define NGX_MCP_CAUSES(X)                                                      \
    X(NONE, "", 0, "")                                                         \
    X(MISSING, "missing", 401, "there is no bearer token")                     \
    X(OPAQUE, "opaque", 401,                                                   \
      "the token is opaque or encrypted, and only a signed JWT is accepted")   \
    X(MALFORMED, "malformed", 401, "the token is not a well-formed JWT")       \
    X(ALGORITHM, "algorithm", 401,                                             \
      "the token is not signed with an RS, PS or ES algorithm")                \
    X(CRITICAL, "critical", 401, "the token has an unknown critical header")   \
    X(TYPE, "type", 401, "the token is not a bearer access token")             \
    X(ISSUER, "issuer", 401, "the token is from another issuer")               \
    X(AUDIENCE, "audience", 401, "the token is for another audience")          \
    X(NO_EXPIRY, "no_expiry", 401, "the token has no expiry time")             \
    X(EXPIRED, "expired", 401, "the token has expired")                        \
    X(EARLY, "early", 401, "the token is not valid yet")                       \
    X(SUBJECT, "subject", 401, "the token has no usable subject")              \
    X(UNKNOWN_KEY, "unknown_key", 401,                                         \
      "the issuer has no such key for the algorithm of the token")             \
    X(SIGNATURE, "signature", 401, "the signature of the token is wrong")      \
    X(SCOPE, "scope", 403, "the token lacks a required scope")                 \
    X(NO_KEYS, "no_keys", 503, "the keys of the issuer are not available")
/* clang-format on */

#define NGX_MCP_CAUSE_ENUM(id, label, status, message) NGX_MCP_CAUSE_##id,

/* Why a request is refused. */
typedef enum {
    NGX_MCP_CAUSES(NGX_MCP_CAUSE_ENUM) NGX_MCP_CAUSE_COUNT
} ngx_mcp_cause_e;

/* jwks.c: an issuer's keys. */

#define NGX_MCP_MAX_JWKS ((size_t) 128 * 1024)
#define NGX_MCP_MAX_KEYS 64

typedef struct {
    const char *name;      /* "alg" */
    const char *curve;     /* "crv"; NULL for RSA */
    size_t      signature; /* its length in base64url, where that is fixed */
} ngx_mcp_algorithm_t;

typedef struct {
    cjose_jwk_t               *jwk;       /* its public part */
    json_t                    *id;        /* "kid", or NULL */
    const ngx_mcp_algorithm_t *algorithm; /* the only one that it serves */
} ngx_mcp_jwk_t;

typedef struct {
    ngx_mcp_jwk_t keys[NGX_MCP_MAX_KEYS]; /* those that can verify a token */
    ngx_uint_t    count;                  /* how many */
} ngx_mcp_jwks_t;

/* NULL unless "name" is a string that names an asymmetric algorithm. */
const ngx_mcp_algorithm_t *ngx_mcp_algorithm_find(const json_t *name);

/* Whether it is base64url without padding. cjose aborts on some other text. */
ngx_flag_t ngx_mcp_is_base64url(const ngx_str_t *text);

/* Replaces the keys. NGX_DECLINED, and no change, if the text is no JWKS. */
ngx_int_t ngx_mcp_jwks_read(ngx_mcp_jwks_t *set, const ngx_str_t *text);
void      ngx_mcp_jwks_free(ngx_mcp_jwks_t *set);

/* jwt.c: a token's checks. */

typedef struct {
    ngx_str_t issuer;   /* "iss" */
    ngx_str_t audience; /* one of "aud" */
    size_t    origin;   /* its bytes before the path, if it is the resource */
} ngx_mcp_expected_t;

/* Starts zeroed. */
typedef struct {
    ngx_str_t                  text;      /* as it was sent */
    json_t                    *header;    /* its first part */
    json_t                    *claims;    /* its second part */
    const ngx_mcp_algorithm_t *algorithm; /* of its header */
    time_t                     expires;   /* "exp" */
    json_t                    *culprit;   /* the value that failed, or NULL */
} ngx_mcp_jwt_t;

/* Every check that needs no key. */
ngx_mcp_cause_e ngx_mcp_jwt_check(ngx_mcp_jwt_t *jwt, const ngx_str_t *text,
                                  const ngx_mcp_expected_t *expected,
                                  time_t                    now);

/* The signature of a token that has passed those. */
ngx_mcp_cause_e ngx_mcp_jwt_verify(ngx_mcp_jwt_t        *jwt,
                                   const ngx_mcp_jwks_t *set);

void ngx_mcp_jwt_free(ngx_mcp_jwt_t *jwt);

/* claims.c: what is kept of a valid token. */

/* One allocation, which ngx_free() releases. No value has a control byte. */
typedef struct {
    ngx_str_t owner;   /* the issuer, "#" and the subject */
    ngx_str_t subject; /* "sub" */
    ngx_str_t scope;   /* names, with spaces between them */
    ngx_str_t all;     /* each claim's name and value, each with a zero byte */
    size_t    size;    /* of the allocation */
} ngx_mcp_claims_t;

/* NULL if memory is short. */
ngx_mcp_claims_t *ngx_mcp_claims_create(const ngx_mcp_jwt_t *jwt);

/* "name" is as in a variable. The result's data is NULL if there is none. */
ngx_str_t ngx_mcp_claims_find(const ngx_mcp_claims_t *claims,
                              const ngx_str_t        *name);

/* Whether it has each of the names, which have spaces between them. */
ngx_flag_t ngx_mcp_claims_grant(const ngx_mcp_claims_t *claims,
                                ngx_str_t               scopes);

/* Takes the text up to "separator", and that, off the front of "rest". */
static ngx_inline ngx_str_t
ngx_mcp_str_field(ngx_str_t *rest, u_char separator)
{
    u_char   *end = memchr(rest->data, separator, rest->len);
    ngx_str_t field = {end ? (size_t) (end - rest->data) : rest->len,
                       rest->data};

    (void) ngx_mcp_str_take(rest, field.len + (end != NULL));

    return field;
}

/* Empty unless it is a string. It ends in a zero byte. */
static ngx_inline ngx_str_t
ngx_mcp_json_text(const json_t *value)
{
    const char *text = json_string_value(value);

    return (ngx_str_t){json_string_length(value),
                       (u_char *) (text ? text : "")};
}

#endif
