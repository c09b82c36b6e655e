/* No text passes as an id but one that was issued, and only for its owner. */

#include "fuzz.h"
#include "../unit/keys.h"
#include "format/id.h"

/* The only valid id among the seeds. */
#define ISSUED "t/fuzz/corpus/id/issued"

static void
check_verify(const ngx_mcp_keyring_t *ring, const ngx_str_t *text)
{
    ngx_flag_t          known = ngx_mcp_id_key_known(ring, text);
    ngx_mcp_id_t        id;
    ngx_mcp_id_status_e status;

    status = ngx_mcp_id_verify(pool, ring, text, S("alice"), &id);

    CHECK((status == NGX_MCP_ID_VALID)
          == ngx_mcp_str_equal(text, test_file(ISSUED)));
    CHECK(status == NGX_MCP_ID_MALFORMED
          || known == (status != NGX_MCP_ID_UNKNOWN_KEY));
}

static void
check_issue(const ngx_mcp_keyring_t *ring, const ngx_str_t *backend_id,
            const ngx_str_t *owner)
{
    ngx_int_t    rc;
    ngx_str_t    text;
    ngx_mcp_id_t id;

    rc =
        ngx_mcp_id_issue(pool, ring, owner, owner, backend_id, owner, 7, &text);
    CHECK((rc == NGX_OK) == ngx_mcp_backend_id_valid(backend_id));

    if (rc != NGX_OK) {
        return;
    }

    CHECK(ngx_mcp_id_verify(pool, ring, &text, owner, &id) == NGX_MCP_ID_VALID);
    CHECK(ngx_mcp_str_equal(&id.backend_id, backend_id) && id.issued == 7);
    CHECK(ngx_mcp_id_names(&id, owner));
    CHECK(ngx_mcp_id_allows_host(&id, owner));
    CHECK(ngx_mcp_id_verify(pool, ring, &text, test_concat(owner, S("\0")), &id)
          == NGX_MCP_ID_FORGED);
}

FUZZ(input)
{
    ngx_str_t         *backend_id;
    ngx_mcp_keyring_t *ring = test_ring("workers", TEST_SECRET, NULL);

    check_verify(ring, input);

    backend_id = test_take(input, LF);
    check_issue(ring, backend_id, input);
}
