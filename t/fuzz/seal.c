/* Nothing opens but what was sealed, unchanged and in its context. */

#include "fuzz.h"
#include "../unit/keys.h"

/* The only valid sealed text among the seeds. */
#define SEALED "t/fuzz/corpus/seal/sealed"

FUZZ(input)
{
    ngx_int_t          want;
    ngx_str_t          sealed, text, *context;
    ngx_mcp_keyring_t *ring = test_ring("workers", TEST_SECRET, NULL);

    want = ngx_mcp_str_equal(input, test_file(SEALED)) ? NGX_OK : NGX_DECLINED;
    CHECK(ngx_mcp_unseal(pool, ring, S("headers"), input, &text) == want);

    context = test_take(input, LF);

    CHECK(ngx_mcp_seal(pool, ring, context, input, &sealed) == NGX_OK);
    CHECK(ngx_mcp_unseal(pool, ring, context, &sealed, &text) == NGX_OK);
    CHECK(ngx_mcp_str_equal(&text, input));
    CHECK(ngx_mcp_unseal(pool, ring, test_concat(context, S("\0")), &sealed,
                         &text)
          == NGX_DECLINED);
}
