#include "protocol/protocol.h"

static const ngx_str_t none = ngx_string("");

/* The offset of the first "c" at or behind "from", or the length. */
static size_t
find(const ngx_str_t *text, size_t from, u_char c)
{
    while (from < text->len && text->data[from] != c) {
        from++;
    }

    return from;
}

/* Takes the next piece, up to "separator", off "rest". */
static ngx_str_t
take(ngx_str_t *rest, u_char separator)
{
    ngx_str_t piece = ngx_mcp_str_take(rest, find(rest, 0, separator));

    (void) ngx_mcp_str_take(rest, rest->len != 0);

    return piece;
}

ngx_int_t
ngx_mcp_endpoint_split(const ngx_str_t *url, ngx_str_t *base, ngx_str_t *query)
{
    size_t    i;
    ngx_str_t whole = *url;

    if (whole.len == 0) {
        return NGX_DECLINED;
    }

    for (i = 0; i < whole.len; i++) {
        if (whole.data[i] <= ' ' || whole.data[i] == 0x7f) {
            return NGX_DECLINED;
        }
    }

    *query = take(&whole, '#');
    *base = take(query, '?');

    return NGX_OK;
}

/* The offset of the path: behind "scheme://host" if that is there. */
static size_t
path(const ngx_str_t *base)
{
    size_t slash = find(base, 0, '/');

    if (slash == 0 || slash + 1 >= base->len || base->data[slash - 1] != ':'
        || base->data[slash + 1] != '/')
    {
        return 0;
    }

    return find(base, slash + 2, '/');
}

static ngx_flag_t
has(const ngx_str_t *base, size_t at, const ngx_str_t *from)
{
    return from->len > 0 && from->len <= base->len - at
           && ngx_memcmp(base->data + at, from->data, from->len) == 0;
}

/* Builds the rewritten base, "separator" and "tail". */
static ngx_int_t
build(ngx_pool_t *pool, const ngx_str_t *base, const ngx_str_t *from,
      const ngx_str_t *to, const char *separator, const ngx_str_t *tail,
      ngx_str_t *url)
{
    size_t    at = has(base, 0, from) ? 0 : path(base);
    ngx_str_t rest = *base, head = ngx_mcp_str_take(&rest, at);

    if (has(base, at, from)) {
        (void) ngx_mcp_str_take(&rest, from->len);
    } else {
        to = &none;
    }

    return ngx_mcp_str_print(pool, url, "%V%V%V%s%V", &head, to, &rest,
                             separator, tail);
}

ngx_int_t
ngx_mcp_endpoint_build(ngx_pool_t *pool, const ngx_str_t *base,
                       const ngx_str_t *from, const ngx_str_t *to,
                       const ngx_str_t *route, ngx_str_t *url)
{
    return build(pool, base, from, to, "?" NGX_MCP_ROUTE_ARG "=", route, url);
}

ngx_flag_t
ngx_mcp_endpoint_is_at(const ngx_str_t *base, const ngx_str_t *host)
{
    size_t start = find(base, 0, '/') + 2, end = path(base);

    if (end == 0) {
        return base->len > 1 && base->data[0] == '/' && base->data[1] != '/';
    }

    return end - start == host->len && has(base, start, host);
}

ngx_int_t
ngx_mcp_endpoint_redirect(ngx_pool_t *pool, const ngx_str_t *base,
                          const ngx_str_t *from, const ngx_str_t *to,
                          const ngx_str_t *query, ngx_str_t *url)
{
    /* proxy_redirect may have been first */
    ngx_flag_t done =
        to->len > from->len && (has(base, 0, to) || has(base, path(base), to));

    return build(pool, base, done ? &none : from, to, "?", query, url);
}

/*
 * The next letter or digit of an argument's name, decoded and in lower case, or
 * 0 at its end. "*bracket" is set if a "[" or a zero byte came before it.
 */
static u_char
fold(const ngx_str_t *arg, size_t *at, ngx_flag_t *bracket)
{
    ngx_int_t c;

    *bracket = 0;

    while (*at < arg->len && arg->data[*at] != '=') {
        c = arg->data[(*at)++];

        if (c == '%' && arg->len - *at >= 2
            && ngx_hextoi(arg->data + *at, 2) != NGX_ERROR)
        {
            c = ngx_hextoi(arg->data + *at, 2);
            *at += 2;
        }

        c = ngx_tolower(c);

        if ((c >= 'a' && c <= 'z') || (c >= '0' && c <= '9')) {
            return (u_char) c;
        }

        *bracket |= c == '[' || c == '\0';
    }

    return 0;
}

/* Servers ignore a name's case, change its punctuation, or cut it at "[". */
static ngx_flag_t
same_name(const ngx_str_t *own, const ngx_str_t *arg)
{
    size_t     i = 0, j = 0;
    u_char     a, b;
    ngx_flag_t bracket;

    do {
        a = fold(own, &i, &bracket);
        b = fold(arg, &j, &bracket);

    } while (a && a == b);

    return a == 0 && (b == 0 || bracket);
}

/* Some servers begin a new argument at ";" too. */
static ngx_flag_t
overrides(ngx_str_t arg, const ngx_str_t *original)
{
    ngx_str_t piece, own, rest;

    while (arg.len) {
        piece = take(&arg, ';');

        for (rest = *original; piece.len && rest.len; /* void */) {
            own = take(&rest, '&');

            if (own.len && same_name(&own, &piece)) {
                return 1;
            }
        }
    }

    return 0;
}

/* "head", and those of "args" that do, or do not, override one of "others". */
static ngx_int_t
join(ngx_pool_t *pool, const ngx_str_t *head, ngx_str_t args,
     const ngx_str_t *others, ngx_flag_t overriding, ngx_str_t *query)
{
    u_char   *p, *start;
    ngx_str_t arg, name;

    start = ngx_pnalloc(pool, head->len + 1 + args.len);
    if (start == NULL) {
        return NGX_ERROR;
    }

    p = ngx_mcp_str_append(start, head);

    while (args.len) {
        arg = take(&args, '&');
        name = (ngx_str_t){find(&arg, 0, '='), arg.data};

        /* in any case, as ngx_http_arg() finds it */
        if (arg.len == 0 || ngx_mcp_str_spells(&name, NGX_MCP_ROUTE_ARG)
            || overrides(arg, others) != overriding)
        {
            continue;
        }

        if (p != start) {
            *p++ = '&';
        }

        p = ngx_mcp_str_append(p, &arg);
    }

    query->data = start;
    query->len = p - start;

    return NGX_OK;
}

ngx_int_t
ngx_mcp_endpoint_restore(ngx_pool_t *pool, const ngx_str_t *args,
                         const ngx_str_t *original, ngx_str_t *query)
{
    return join(pool, original, *args, original, 0, query);
}

ngx_int_t
ngx_mcp_endpoint_common(ngx_pool_t *pool, const ngx_str_t *args,
                        const ngx_str_t *others, ngx_str_t *query)
{
    return join(pool, &none, *args, others, 1, query);
}
