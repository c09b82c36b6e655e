/*
 * Version 1 of each format must stay readable: clients hold these ids, and
 * Redis these records, across an upgrade. Never change the fixtures.
 */

#include "keys.h"
#include "session/id.h"

#define FIXTURES "t/fixtures/v1/"

static void
each_row(const char *path, void (*check)(ngx_str_t *row))
{
    ngx_str_t *table = test_file(path);

    (void) test_take(table, LF);
    CHECK(table->len > 0);

    while (table->len) {
        check(test_take(table, LF));
    }
}

static ngx_str_t *
cell(ngx_str_t *row)
{
    return test_take(row, '\t');
}

static uint64_t
number(ngx_str_t *row)
{
    return strtoull((char *) test_concat(cell(row), S("\0"))->data, NULL, 10);
}

static void
derive(ngx_mcp_key_t *key, const ngx_str_t *space)
{
    ngx_str_t *secret = test_take(test_file(FIXTURES "secret"), LF);

    CHECK(ngx_mcp_key_derive(key, secret, space) == NGX_OK);
}

static void
check_id(ngx_str_t *row)
{
    ngx_str_t        *space = cell(row), *server = cell(row);
    ngx_str_t        *backend_id = cell(row), *owner = cell(row);
    uint64_t          issued = number(row);
    ngx_mcp_id_t      id;
    ngx_mcp_key_t     key;
    ngx_mcp_keyring_t ring = {&key, 1};

    derive(&key, space);

    CHECK(ngx_mcp_id_verify(pool, &ring, row, owner, &id) == NGX_MCP_ID_VALID);
    CHECK(ngx_mcp_id_key_known(&ring, row) && ngx_mcp_id_names(&id, server));
    CHECK(ngx_mcp_str_equal(&id.backend_id, backend_id) && id.issued == issued);
}

static void
check_sealed(ngx_str_t *row)
{
    ngx_str_t         text, *space = cell(row), *context = cell(row);
    ngx_str_t        *want = cell(row);
    ngx_mcp_key_t     key;
    ngx_mcp_keyring_t ring = {&key, 1};

    derive(&key, space);

    CHECK(ngx_mcp_unseal(pool, &ring, context, test_unhex(row), &text)
          == NGX_OK);
    CHECK(ngx_mcp_str_equal(&text, want));
}

static void
check_hash(ngx_str_t *row)
{
    ngx_str_t     *domain = cell(row), *a = cell(row), *b = cell(row);
    ngx_mcp_hash_t hash;

    ngx_mcp_hash(&hash, *domain->data, a, b);

    CHECK(ngx_mcp_str_equal(test_bytes(&hash, sizeof(hash)), test_unhex(row)));
}

TEST(version_1_ids_are_still_valid)
{
    each_row(FIXTURES "ids.tsv", check_id);
}

TEST(version_1_sealed_text_still_opens)
{
    each_row(FIXTURES "sealed.tsv", check_sealed);
}

TEST(version_1_hashes_are_unchanged)
{
    each_row(FIXTURES "hashes.tsv", check_hash);
}
