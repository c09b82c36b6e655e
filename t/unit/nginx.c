/*
 * The few nginx functions that the parsers call: distributions ship nginx's
 * headers, but no library. Where nginx is lenient, so are these.
 */

#include "support.h"

#include <regex.h>

#define BASE64_COMMON                                                          \
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"

void *
ngx_pnalloc(ngx_pool_t *from, size_t size)
{
    return ngx_palloc(from, size);
}

void *
ngx_pcalloc(ngx_pool_t *from, size_t size)
{
    void *p = ngx_palloc(from, size);

    return p ? memset(p, 0, size) : NULL;
}

ngx_int_t
ngx_strncasecmp(u_char *s1, u_char *s2, size_t n)
{
    return strncasecmp((char *) s1, (char *) s2, n);
}

/* "n" is one less than the length of "s2". */
u_char *
ngx_strlcasestrn(u_char *s1, u_char *last, u_char *s2, size_t n)
{
    for (/* void */; (size_t) (last - s1) > n; s1++) {
        if (ngx_strncasecmp(s1, s2, n + 1) == 0) {
            return s1;
        }
    }

    return NULL;
}

/* It never grows, so the tests make it large enough. */
void *
ngx_array_push(ngx_array_t *a)
{
    CHECK(a->nelts < a->nalloc);

    return (u_char *) a->elts + a->size * a->nelts++;
}

ngx_int_t
ngx_hextoi(u_char *line, size_t n)
{
    char digits[16] = "";

    CHECK(n > 0 && n < sizeof(digits));
    memcpy(digits, line, n);

    return strspn(digits, "0123456789abcdefABCDEF") == n
               ? strtol(digits, NULL, 16)
               : NGX_ERROR;
}

off_t
ngx_atoof(u_char *line, size_t n)
{
    off_t value = 0;

    for (size_t i = 0; i < n; i++) {
        if (line[i] < '0' || line[i] > '9'
            || __builtin_mul_overflow(value, 10, &value)
            || __builtin_add_overflow(value, line[i] - '0', &value))
        {
            return NGX_ERROR;
        }
    }

    return n ? value : NGX_ERROR;
}

/* Only %V and %i. */
u_char *ngx_cdecl
ngx_sprintf(u_char *buf, const char *fmt, ...)
{
    char       digits[NGX_INT64_LEN + 1];
    va_list    args;
    ngx_str_t *text;

    va_start(args, fmt);

    for (/* void */; *fmt; fmt++) {
        if (*fmt != '%') {
            *buf++ = *fmt;

        } else if (*++fmt == 'V') {
            text = va_arg(args, ngx_str_t *);
            buf = ngx_cpymem(buf, text->data, text->len);

        } else {
            CHECK(*fmt == 'i');
            sprintf(digits, "%ld", (long) va_arg(args, ngx_int_t));
            buf = ngx_cpymem(buf, digits, strlen(digits));
        }
    }

    va_end(args);

    return buf;
}

/* Only %V and %s. */
u_char *
ngx_vslprintf(u_char *buf, u_char *last, const char *fmt, va_list args)
{
    ngx_str_t text;

    for (/* void */; *fmt; fmt++) {
        if (*fmt != '%') {
            text = (ngx_str_t){1, (u_char *) fmt};

        } else if (*++fmt == 'V') {
            text = *va_arg(args, ngx_str_t *);

        } else {
            CHECK(*fmt == 's');
            text.data = va_arg(args, u_char *);
            text.len = ngx_strlen(text.data);
        }

        text.len = ngx_min(text.len, (size_t) (last - buf));
        buf = ngx_mcp_str_append(buf, &text);
    }

    return buf;
}

/* The pool keeps it, as nginx's does what is small. */
ngx_int_t
ngx_pfree(ngx_pool_t *from, void *p)
{
    return NGX_DECLINED;
}

static void
encode_base64(ngx_str_t *dst, const ngx_str_t *src, const char *alphabet)
{
    size_t   i;
    unsigned bits = 0, held = 0;

    for (dst->len = 0, i = 0; i < src->len; i++) {
        bits = (bits & 0xff) << 8 | src->data[i];

        for (held += 8; held >= 6; held -= 6) {
            dst->data[dst->len++] = alphabet[bits >> (held - 6) & 63];
        }
    }

    if (held) {
        dst->data[dst->len++] = alphabet[bits << (6 - held) & 63];
    }
}

/* Like nginx, it stops at the first "=" and drops the spare bits. */
static ngx_int_t
decode_base64(ngx_str_t *dst, const ngx_str_t *src, const char *alphabet)
{
    size_t      i, len = 0;
    unsigned    bits = 0, held = 0;
    const char *digit;

    for (i = 0; i < src->len && src->data[i] != '='; i++) {
        digit = memchr(alphabet, src->data[i], 64);
        if (digit == NULL) {
            return NGX_ERROR;
        }

        bits = (bits & 0xff) << 6 | (unsigned) (digit - alphabet);
        held += 6;

        if (held >= 8) {
            held -= 8;
            dst->data[len++] = (u_char) (bits >> held);
        }
    }

    if (i % 4 == 1) {
        return NGX_ERROR;
    }

    dst->len = len;

    return NGX_OK;
}

void
ngx_encode_base64(ngx_str_t *dst, ngx_str_t *src)
{
    encode_base64(dst, src, BASE64_COMMON "+/");

    while (dst->len % 4) {
        dst->data[dst->len++] = '=';
    }
}

void
ngx_encode_base64url(ngx_str_t *dst, ngx_str_t *src)
{
    encode_base64(dst, src, BASE64_COMMON "-_");
}

ngx_int_t
ngx_decode_base64(ngx_str_t *dst, ngx_str_t *src)
{
    return decode_base64(dst, src, BASE64_COMMON "+/");
}

ngx_int_t
ngx_decode_base64url(ngx_str_t *dst, ngx_str_t *src)
{
    return decode_base64(dst, src, BASE64_COMMON "-_");
}

/* "re" is a POSIX regex_t here, so that neither PCRE version is needed. */
ngx_int_t
ngx_regex_exec(ngx_regex_t *re, ngx_str_t *s, int *captures, ngx_uint_t size)
{
    char *text = (char *) test_concat(s, S("\0"))->data;

    return regexec((regex_t *) re, text, 0, NULL, 0) ? NGX_REGEX_NO_MATCHED : 0;
}
