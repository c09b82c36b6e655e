/*
 * Makes a property test of a fuzz target, with no need for libFuzzer: runs it
 * on the files named, then on seeded mutations of them.
 */

#include "../fuzz/fuzz.h"

#define ROUNDS 4000
#define LONGEST 16384

/* The targets empty the pool, so inputs live outside it. */
static u_char input[LONGEST];
static size_t size;

static void
replace(size_t at, size_t len, const ngx_str_t *with)
{
    if (size - len + with->len > LONGEST) {
        return;
    }

    memmove(input + at + with->len, input + at + len, size - at - len);

    if (with->len) {
        memcpy(input + at, with->data, with->len);
    }

    size = size - len + with->len;
}

static ngx_str_t *
piece_of(const ngx_str_t *seed)
{
    size_t at, len;

    if (seed->len == 0) {
        return S("");
    }

    at = test_random(seed->len);
    len = 1 + test_random(24);

    return test_bytes(seed->data + at, ngx_min(len, seed->len - at));
}

static void
mutate(const ngx_str_t *other)
{
    size_t at = test_random(size + 1), one = (at < size), len = test_random(8);

    switch (test_random(5)) {
    case 0:
        replace(at, one, test_random_bytes(1));
        break;
    case 1:
        replace(at, ngx_min(len, size - at), S(""));
        break;
    case 2:
        replace(at, size - at, S(""));
        break;
    default:
        replace(at, test_random(2) ? one : 0, piece_of(other));
    }
}

int
main(int argc, char **argv)
{
    size_t round, n, seeds = argc - 1;

    CHECK(seeds > 0);
    test_seed(1);

    for (round = 0; round < seeds + ROUNDS; round++) {
        replace(0, size, test_file(argv[1 + round % seeds]));

        for (n = round < seeds ? 0 : 1 + test_random(3); n > 0; n--) {
            mutate(test_file(argv[1 + test_random(seeds)]));
        }

        LLVMFuzzerTestOneInput(input, size);
    }

    return 0;
}
