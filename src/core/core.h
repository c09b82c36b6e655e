/* Types, limits and helpers that every part of the module shares. */

#ifndef NGX_MCP_CORE_CORE_H
#define NGX_MCP_CORE_CORE_H

#include <ngx_config.h>
#include <ngx_core.h>
#include <ngx_event.h>

#include "core/timing.h"

/*
 * Code is not made to depend on nginx's configure flags, because with
 * --with-compat the nginx that loads the module may have others.
 */

#define NGX_MCP_MAX_BACKEND_ID 4096
#define NGX_MCP_MAX_STORED_BODY ((size_t) 256 * 1024)
#define NGX_MCP_MAX_ERROR_BODY 4096
#define NGX_MCP_MAX_MESSAGE ((size_t) 4 * 1024 * 1024)
#define NGX_MCP_MAX_SERVER_NAME 255

#define NGX_MCP_HASH_LEN 16

/* Bytes of a session's key that name it in logs and in $mcp_session. */
#define NGX_MCP_LABEL_LEN ((size_t) 6)

/* A limit that is not set. */
#define NGX_MCP_UNLIMITED ((ngx_uint_t) NGX_MAX_INT32_VALUE)

/* A truncated SHA-256. All zeros stands for "none". */
typedef struct {
    u_char bytes[NGX_MCP_HASH_LEN];
} ngx_mcp_hash_t;

#define NGX_MCP_KEY_ID_LEN 3

/* What is derived from one secret, for one namespace. */
typedef struct {
    u_char id[NGX_MCP_KEY_ID_LEN]; /* names the key in ids and sealed text */
    u_char sign[32];               /* for the MAC of ids */
    u_char route[32];              /* for the hash of a server's address */
    u_char seal[32];               /* for encryption */
} ngx_mcp_key_t;

typedef struct {
    ngx_mcp_key_t *keys;  /* the first signs and seals; all verify and open */
    ngx_uint_t     count; /* number of keys */
} ngx_mcp_keyring_t;

typedef struct ngx_mcp_upstream_s ngx_mcp_upstream_t;
typedef struct ngx_mcp_ctx_s      ngx_mcp_ctx_t;

#if (NGX_DEBUG)
#define ngx_mcp_debug_log(log, ...)                                            \
    if ((log)->log_level & NGX_LOG_DEBUG_HTTP)                                 \
    ngx_log_error_core(NGX_LOG_DEBUG, log, 0, "mcp " __VA_ARGS__)
#else
#define ngx_mcp_debug_log(log, ...)
#endif

/* A debug line that ends in the label of a session's key. */
#define ngx_mcp_debug_key(log, key, format, ...)                               \
    ngx_mcp_debug_log(log, format ", session: %*xs", ##__VA_ARGS__,            \
                      ngx_mcp_hash_empty(key) ? 0 : NGX_MCP_LABEL_LEN,         \
                      (key)->bytes)

#define ngx_mcp_hash_equal(a, b) (ngx_memcmp(a, b, NGX_MCP_HASH_LEN) == 0)

#define ngx_mcp_str_is(s, literal)                                             \
    ((s)->len == sizeof(literal) - 1                                           \
     && ngx_memcmp((s)->data, literal, sizeof(literal) - 1) == 0)

#define ngx_mcp_str_begins(s, literal)                                         \
    ((s)->len >= sizeof(literal) - 1                                           \
     && ngx_memcmp((s)->data, literal, sizeof(literal) - 1) == 0)

/* Takes "literal" off the front of "rest", and says whether it was there. */
#define ngx_mcp_str_cut(rest, literal)                                         \
    (ngx_mcp_str_begins(rest, literal)                                         \
     && ngx_mcp_str_take(rest, sizeof(literal) - 1).len)

#define NGX_MCP_BOM "\xef\xbb\xbf"

#define ngx_mcp_each(q, head)                                                  \
    for ((q) = ngx_queue_head(head); (q) != ngx_queue_sentinel(head);          \
         (q) = ngx_queue_next(q))

/* The body may remove "q" from the queue. */
#define ngx_mcp_each_safe(q, after, head)                                      \
    for ((q) = ngx_queue_head(head), (after) = ngx_queue_next(q);              \
         (q) != ngx_queue_sentinel(head);                                      \
         (q) = (after), (after) = ngx_queue_next(q))

/* The same for the structs that hold the links. */
#define ngx_mcp_each_of(item, head, link)                                      \
    for (ngx_queue_t *item##_q = ngx_queue_head(head), *item##_next;           \
         item##_q != ngx_queue_sentinel(head)                                  \
         && (item##_next = ngx_queue_next(item##_q),                           \
            (item) = ngx_queue_data(item##_q, __typeof__(*(item)), link), 1);  \
         item##_q = item##_next)

/* Points "item" at each element of an ngx_array_t. */
#define ngx_mcp_each_in(item, array)                                           \
    for ((item) = (array)->elts;                                               \
         (item) < (__typeof__(item)) (array)->elts + (array)->nelts; (item)++)

/* Appends a copy of "item". */
static ngx_inline ngx_int_t
ngx_mcp_array_add(ngx_array_t *array, const void *item)
{
    void *slot = ngx_array_push(array);

    if (slot == NULL) {
        return NGX_ERROR;
    }

    ngx_memcpy(slot, item, array->size);

    return NGX_OK;
}

static ngx_inline ngx_flag_t
ngx_mcp_hash_empty(const ngx_mcp_hash_t *hash)
{
    static const ngx_mcp_hash_t none;

    return ngx_mcp_hash_equal(hash, &none);
}

static ngx_inline ngx_flag_t
ngx_mcp_str_equal(const ngx_str_t *a, const ngx_str_t *b)
{
    return a->len == b->len
           && (a->len == 0 || ngx_memcmp(a->data, b->data, a->len) == 0);
}

/* ngx_cpymem() for a string that may be null, which memcpy() does not allow. */
static ngx_inline u_char *
ngx_mcp_str_append(u_char *p, const ngx_str_t *text)
{
    return text->len ? ngx_cpymem(p, text->data, text->len) : p;
}

/* Takes "len" bytes, which it must have, off the front of "rest". */
static ngx_inline ngx_str_t
ngx_mcp_str_take(ngx_str_t *rest, size_t len)
{
    rest->data += len;
    rest->len -= len;

    return (ngx_str_t){len, rest->data - len};
}

/* Takes the text before a zero byte or any of "stops" off "rest". */
ngx_str_t ngx_mcp_str_until(ngx_str_t *rest, const char *stops);

/* These three ignore case. The last takes "prefix" off, if it is there. */
ngx_flag_t ngx_mcp_str_same(const ngx_str_t *a, const ngx_str_t *b);
ngx_flag_t ngx_mcp_str_has(const ngx_str_t *text, const char *word);
ngx_flag_t ngx_mcp_str_skip(ngx_str_t *rest, const char *prefix);

#define ngx_mcp_str_spells(s, literal)                                         \
    ngx_mcp_str_same(s, &(ngx_str_t) ngx_string(literal))

/* ngx_sprintf() into the pool, with a zero byte. "text" may be an argument. */
ngx_int_t ngx_mcp_str_print(ngx_pool_t *pool, ngx_str_t *text,
                            const char *format, ...);

/* To base64url and back, into the pool. NGX_DECLINED if it is not that. */
ngx_int_t ngx_mcp_str_encode(ngx_pool_t *pool, ngx_str_t *to, ngx_str_t from);
ngx_int_t ngx_mcp_str_decode(ngx_pool_t *pool, ngx_str_t *to, ngx_str_t from);

/* "to" and "from" may be the same string. */
static ngx_inline ngx_int_t
ngx_mcp_str_copy(ngx_pool_t *pool, ngx_str_t *to, const ngx_str_t *from)
{
    u_char *p;

    p = ngx_pnalloc(pool, from->len + 1);
    if (p == NULL) {
        return NGX_ERROR;
    }

    *ngx_mcp_str_append(p, from) = '\0';
    to->len = from->len;
    to->data = p;

    return NGX_OK;
}

/* Milliseconds since 1970. */
static ngx_inline uint64_t
ngx_mcp_wall_time(void)
{
    ngx_time_t *tp = ngx_timeofday();

    return (uint64_t) tp->sec * 1000 + tp->msec;
}

/* Four bytes, big-endian. */
static ngx_inline u_char *
ngx_mcp_number_append(u_char *p, uint32_t n)
{
    n = htonl(n);

    return ngx_cpymem(p, &n, 4);
}

/* Up to eight bytes, big-endian. */
static ngx_inline uint64_t
ngx_mcp_number_read(const u_char *p, size_t len)
{
    uint64_t n = 0;

    while (len--) {
        n = n << 8 | *p++;
    }

    return n;
}

#define ngx_mcp_core_conf()                                                    \
    ((ngx_core_conf_t *) ngx_get_conf(ngx_cycle->conf_ctx, ngx_core_module))

/* Debug builds of nginx read "data" as a connection, for its descriptor. */
static ngx_inline void
ngx_mcp_event_init(ngx_event_t *ev, ngx_event_handler_pt handler, void *data,
                   ngx_log_t *log)
{
    ev->handler = handler;
    ev->data = data;
    ev->log = log;
}

/* Unlike ngx_add_timer(), this also moves a timer by less than 300 ms. */
static ngx_inline void
ngx_mcp_set_timer(ngx_event_t *ev, ngx_msec_t delay)
{
    if (ev->timer_set) {
        ngx_del_timer(ev);
    }

    ngx_add_timer(ev, delay);
}

static ngx_inline void
ngx_mcp_event_cancel(ngx_event_t *ev)
{
    if (ev->timer_set) {
        ngx_del_timer(ev);
    }

    if (ev->posted) {
        ngx_delete_posted_event(ev);
    }
}

/* On the heap, so that a long stream's pool does not grow. Starts zeroed. */
typedef struct {
    ngx_str_t bytes; /* what it holds */
    size_t    size;  /* what is allocated */
} ngx_mcp_buffer_t;

/* Makes room for "more" bytes behind those that it holds. */
ngx_int_t ngx_mcp_buffer_reserve(ngx_mcp_buffer_t *buffer, size_t more);

ngx_int_t ngx_mcp_buffer_append(ngx_mcp_buffer_t *buffer, const u_char *data,
                                size_t len);

void ngx_mcp_buffer_free(ngx_mcp_buffer_t *buffer);

#endif
