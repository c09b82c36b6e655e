#include "support.h"

typedef struct test_block_s test_block_t;

struct test_block_s {
    test_block_t *next; /* the allocation before this one */
    void         *data; /* what the caller got */
};

static ngx_pool_t    test_pool;
static test_block_t *test_blocks;
static long          test_allowed = -1;
static ngx_flag_t    test_refused;
static uint64_t      test_state;

ngx_pool_t *const pool = &test_pool;

void *
test_alloc(size_t size)
{
    test_block_t *block = malloc(sizeof(test_block_t));

    CHECK(block != NULL);

    block->data = malloc(size);
    block->next = test_blocks;
    test_blocks = block;

    CHECK(block->data != NULL);

    return block->data;
}

void
test_reset(void)
{
    test_block_t *block;

    while ((block = test_blocks) != NULL) {
        test_blocks = block->next;
        free(block->data);
        free(block);
    }
}

void *
ngx_palloc(ngx_pool_t *from, size_t size)
{
    if (test_allowed >= 0 && test_allowed-- == 0) {
        test_refused = 1;
        return NULL;
    }

    return test_alloc(size);
}

void
test_fail_allocation(long after)
{
    test_allowed = after;
    test_refused = 0;
}

ngx_flag_t
test_allocation_failed(void)
{
    test_allowed = -1;

    return test_refused;
}

static ngx_str_t *
test_string(size_t len)
{
    ngx_str_t *s = test_alloc(sizeof(ngx_str_t));

    s->len = len;
    s->data = len ? test_alloc(len) : NULL;

    return s;
}

ngx_str_t *
test_bytes(const void *data, size_t len)
{
    ngx_str_t *s = test_string(len);

    if (len) {
        memcpy(s->data, data, len);
    }

    return s;
}

ngx_str_t *
test_text(const char *text)
{
    return test_bytes(text, strlen(text));
}

ngx_str_t *
test_concat(const ngx_str_t *a, const ngx_str_t *b)
{
    ngx_str_t *s = test_string(a->len + b->len);

    if (s->len == 0) {
        return s;
    }

    if (a->len) {
        memcpy(s->data, a->data, a->len);
    }

    if (b->len) {
        memcpy(s->data + a->len, b->data, b->len);
    }

    return s;
}

ngx_str_t *
test_repeat(const char *text, size_t times)
{
    size_t     i, len = strlen(text);
    ngx_str_t *s = test_string(len * times);

    for (i = 0; i < s->len; i++) {
        s->data[i] = text[i % len];
    }

    return s;
}

ngx_str_t *
test_file(const char *path)
{
    FILE       *file = fopen(path, "rb");
    ngx_str_t  *s;
    struct stat info;

    if (file == NULL || fstat(fileno(file), &info) != 0) {
        test_fail(path, 0, "the file can be read");
    }

    s = test_string(info.st_size);

    CHECK(s->len == 0 || fread(s->data, s->len, 1, file) == 1);
    fclose(file);

    return s;
}

ngx_str_t *
test_unhex(const ngx_str_t *hex)
{
    char      *end, pair[3] = "";
    size_t     i;
    ngx_str_t *s = test_string(hex->len / 2);

    CHECK(hex->len % 2 == 0);

    for (i = 0; i < s->len; i++) {
        memcpy(pair, hex->data + 2 * i, 2);
        s->data[i] = (u_char) strtoul(pair, &end, 16);
        CHECK(end == pair + 2);
    }

    return s;
}

ngx_str_t *
test_take(ngx_str_t *rest, u_char separator)
{
    size_t     len = 0;
    ngx_str_t *taken;

    while (len < rest->len && rest->data[len] != separator) {
        len++;
    }

    taken = test_bytes(rest->data, len);

    if (rest->len) {
        len += (len < rest->len);
        rest->data += len;
        rest->len -= len;
    }

    return taken;
}

ngx_flag_t
test_within(const ngx_str_t *span, const ngx_str_t *text)
{
    uintptr_t offset = (uintptr_t) span->data - (uintptr_t) text->data;

    return offset <= text->len && span->len <= text->len - offset;
}

void
test_seed(uint64_t seed)
{
    test_state = seed;
}

size_t
test_random(size_t limit)
{
    test_state = test_state * 6364136223846793005u + 1442695040888963407u;

    return (size_t) (test_state >> 33) % limit;
}

ngx_str_t *
test_random_bytes(size_t len)
{
    ngx_str_t *s = test_string(len);

    while (len--) {
        s->data[len] = (u_char) test_random(256);
    }

    return s;
}

void
test_fail(const char *file, int line, const char *what)
{
    fprintf(stderr, "%s:%d: expected: %s\n", file, line, what);
    abort();
}

void
test_check_text(const char *file, int line, const ngx_str_t *got,
                const char *want)
{
    if (!ngx_mcp_str_equal(got, test_text(want))) {
        fprintf(stderr, "got: %.*s\n", (int) got->len,
                got->len ? (char *) got->data : "");
        test_fail(file, line, want);
    }
}
