/* A valid token's claims as text that is safe in a header and in a log. */

#include "auth/token.h"

#define MAX_NAME 128
#define MAX_DEPTH 4

/* It first runs with no memory, to measure. */
typedef struct {
    u_char *start; /* of the text, or NULL */
    size_t  len;   /* so far */
} writer_t;

/* An object whose members are being written. */
typedef struct {
    json_t *object; /* it */
    void   *next;   /* jansson's iterator */
    size_t  prefix; /* bytes of its members' names that lead to it */
} level_t;

static void
put(writer_t *w, u_char c)
{
    if (w->start) {
        w->start[w->len] = c;
    }

    w->len++;
}

static void
put_text(writer_t *w, const char *text, u_char separator)
{
    static const u_char hex[] = "0123456789ABCDEF";

    const u_char *p;

    for (p = (const u_char *) text; *p; p++) {
        if (*p < ' ' || *p == 0x7f || *p == separator) {
            put(w, '%');
            put(w, hex[*p >> 4]);
            put(w, hex[*p & 0xf]);

        } else {
            put(w, *p);
        }
    }
}

static void
put_scalar(writer_t *w, const json_t *value, u_char separator)
{
    char   text[64];
    size_t len;

    if (json_is_string(value)) {
        put_text(w, json_string_value(value), separator);

    } else if (json_is_number(value) || json_is_boolean(value)) {
        len = json_dumpb(value, text, sizeof(text), JSON_ENCODE_ANY);
        text[len < sizeof(text) ? len : 0] = '\0';
        put_text(w, text, separator);
    }
}

/* An item that holds the separator must not pass for two. */
static ngx_str_t
put_value(writer_t *w, const json_t *value, u_char separator)
{
    size_t  i, from = w->len;
    json_t *item;

    put_scalar(w, value, '\0');

    json_array_foreach(value, i, item) {
        if (i) {
            put(w, separator);
        }

        put_scalar(w, item, separator);
    }

    return (ngx_str_t){w->len - from, w->start ? w->start + from : NULL};
}

/* Spells a key as a variable's name does. Returns whether that changed it. */
static ngx_flag_t
spell(char *name, const char *key)
{
    char       c;
    ngx_flag_t changed = 0;

    for (/* void */; *key; key++, name++) {
        c = (char) ngx_tolower(*key);
        *name =
            (char) ((c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') ? c : '_');
        if (*name != *key) {
            changed = 1;
        }
    }

    *name = '\0';

    return changed;
}

/* Either the claims whose names are those of their variables, or the others. */
static void
put_claims(writer_t *w, json_t *claims, ngx_flag_t exact)
{
    char        name[MAX_NAME + 2];
    size_t      len;
    json_t     *value;
    level_t     levels[MAX_DEPTH];
    ngx_int_t   depth = 0;
    ngx_flag_t  changed;
    const char *key;

    levels[0] = (level_t){claims, json_object_iter(claims), 0};

    while (depth >= 0) {
        level_t *level = &levels[depth];

        if (level->next == NULL) {
            depth--;
            continue;
        }

        key = json_object_iter_key(level->next);
        value = json_object_iter_value(level->next);
        level->next = json_object_iter_next(level->object, level->next);
        len = level->prefix + ngx_strlen(key);

        if (len > MAX_NAME) {
            continue;
        }

        changed = spell(name + level->prefix, key) || depth;

        if (json_is_object(value) && depth + 1 < MAX_DEPTH) {
            name[len] = '_';
            levels[++depth] =
                (level_t){value, json_object_iter(value), len + 1};

        } else if (changed != exact) {
            put_text(w, name, '\0');
            put(w, '\0');
            (void) put_value(w, value, ',');
            put(w, '\0');
        }
    }
}

static void
put_all(writer_t *w, json_t *json, ngx_mcp_claims_t *claims)
{
    size_t  from;
    json_t *scope = json_object_get(json, "scope");

    claims->owner = put_value(w, json_object_get(json, "iss"), ',');
    put(w, '#');
    claims->subject = put_value(w, json_object_get(json, "sub"), ',');
    claims->owner.len = w->len;

    claims->scope =
        put_value(w, scope ? scope : json_object_get(json, "scp"), ' ');

    from = w->len;
    put_claims(w, json, 1);
    put_claims(w, json, 0);
    claims->all = (ngx_str_t){w->len - from, w->start ? w->start + from : NULL};

    claims->size = sizeof(ngx_mcp_claims_t) + w->len;
}

ngx_mcp_claims_t *
ngx_mcp_claims_create(const ngx_mcp_jwt_t *jwt)
{
    ngx_mcp_claims_t measured, *claims;

    put_all(&(writer_t){NULL, 0}, jwt->claims, &measured);

    claims = malloc(measured.size);

    if (claims) {
        put_all(&(writer_t){(u_char *) (claims + 1), 0}, jwt->claims, claims);
    }

    return claims;
}

ngx_str_t
ngx_mcp_claims_find(const ngx_mcp_claims_t *claims, const ngx_str_t *name)
{
    ngx_str_t key, value, rest = claims->all;

    while (rest.len) {
        key = ngx_mcp_str_field(&rest, '\0');
        value = ngx_mcp_str_field(&rest, '\0');

        if (ngx_mcp_str_equal(&key, name)) {
            return value;
        }
    }

    return (ngx_str_t) ngx_null_string;
}

ngx_flag_t
ngx_mcp_claims_grant(const ngx_mcp_claims_t *claims, ngx_str_t scopes)
{
    ngx_str_t wanted, granted, rest;

    while (scopes.len) {
        wanted = ngx_mcp_str_field(&scopes, ' ');
        rest = claims->scope;

        do {
            if (rest.len == 0) {
                return 0;
            }

            granted = ngx_mcp_str_field(&rest, ' ');
        } while (!ngx_mcp_str_equal(&granted, &wanted));
    }

    return 1;
}
