#include "keys.h"
#include "format/id.h"

#define SERVER "127.0.0.1:9001"
#define NOW 1767225600123

static ngx_mcp_id_t id;

static ngx_str_t *
issue(const ngx_mcp_keyring_t *ring, const ngx_str_t *backend_id)
{
    ngx_str_t *text = S("");

    CHECK_NO_MEMORY(ngx_mcp_id_issue(pool, ring, S(SERVER), NULL, backend_id,
                                     S("alice"), NOW, text),
                    NGX_ERROR, NGX_OK);

    return text;
}

static ngx_mcp_id_status_e
verify(const ngx_mcp_keyring_t *ring, const ngx_str_t *text)
{
    return ngx_mcp_id_verify(pool, ring, text, S("alice"), &id);
}

TEST(id_carries_its_fields)
{
    static const size_t sizes[] = {0, 1, 2, 3, 36, NGX_MCP_MAX_BACKEND_ID};

    ngx_mcp_keyring_t *ring = test_ring("workers", TEST_SECRET, NULL);

    for (size_t i = 0; i < COUNT(sizes); i++) {
        ngx_str_t *backend_id = test_repeat("~", sizes[i]);
        ngx_str_t *text = issue(ring, backend_id);

        CHECK(text->len <= NGX_MCP_MAX_ID && ngx_mcp_id_key_known(ring, text));
        CHECK(!ngx_mcp_str_equal(text, issue(ring, backend_id)));

        CHECK_NO_MEMORY(verify(ring, text), NGX_MCP_ID_NO_MEMORY,
                        NGX_MCP_ID_VALID);
        CHECK(ngx_mcp_str_equal(&id.backend_id, backend_id));
        CHECK(id.issued == NOW && id.key == ring->keys);
        CHECK(ngx_mcp_id_names(&id, S(SERVER)));
        CHECK(!ngx_mcp_id_names(&id, S("127.0.0.1:9002")));
    }
}

TEST(id_takes_only_visible_backend_ids_within_the_limit)
{
    CHECK(ngx_mcp_backend_id_valid(S("!~")));
    CHECK(!ngx_mcp_backend_id_valid(S("a b")));
    CHECK(!ngx_mcp_backend_id_valid(S("a\r\n")));
    CHECK(!ngx_mcp_backend_id_valid(S("\x7f")));
    CHECK(!ngx_mcp_backend_id_valid(
        test_repeat("a", NGX_MCP_MAX_BACKEND_ID + 1)));
}

TEST(id_belongs_to_its_owner)
{
    ngx_mcp_keyring_t *ring = test_ring("workers", TEST_SECRET, NULL);
    ngx_str_t         *text = issue(ring, S("b"));

    CHECK(ngx_mcp_id_verify(pool, ring, text, S("Alice"), &id)
          == NGX_MCP_ID_FORGED);
    CHECK(ngx_mcp_id_verify(pool, ring, text, S(""), &id) == NGX_MCP_ID_FORGED);
}

TEST(id_has_one_spelling)
{
    ngx_mcp_keyring_t *ring = test_ring("workers", TEST_SECRET, NULL);

    /* these lengths leave 0, 4 and 2 spare bits in the last character */

    for (size_t len = 0; len < 3; len++) {
        ngx_str_t *copy, *text = issue(ring, test_repeat("b", len));

        for (size_t i = 0; i < text->len; i++) {
            CHECK(verify(ring, test_bytes(text->data, i)) != NGX_MCP_ID_VALID);
            copy = test_bytes(text->data, text->len);

            while (++copy->data[i] != text->data[i]) {
                CHECK(verify(ring, copy) != NGX_MCP_ID_VALID);
            }
        }

        CHECK(verify(ring, test_concat(text, S("="))) == NGX_MCP_ID_MALFORMED);
        CHECK(verify(ring, test_concat(text, S("=="))) == NGX_MCP_ID_MALFORMED);
        CHECK(verify(ring, test_concat(text, S("A"))) != NGX_MCP_ID_VALID);
    }
}

TEST(id_of_another_origin_or_version_is_malformed)
{
    ngx_mcp_keyring_t *ring = test_ring("workers", TEST_SECRET, NULL);
    ngx_str_t         *later = issue(ring, S("b"));
    ngx_str_t         *uuid = S("0b9e8c52-3f41-4d7a-9c06-5e2a7d1f84b3");

    later->data[0] = 'B';

    CHECK(verify(ring, later) == NGX_MCP_ID_MALFORMED);
    CHECK(verify(ring, uuid) == NGX_MCP_ID_MALFORMED);
    CHECK(verify(ring, S("")) == NGX_MCP_ID_MALFORMED);
    CHECK(verify(ring, test_repeat("AQAA", 100000)) == NGX_MCP_ID_MALFORMED);

    CHECK(!ngx_mcp_id_key_known(ring, later));
    CHECK(!ngx_mcp_id_key_known(ring, uuid));
    CHECK(!ngx_mcp_id_key_known(ring, S("")));
}

TEST(id_follows_a_rotation_and_stays_in_its_namespace)
{
    ngx_mcp_keyring_t *both =
        test_ring("workers", TEST_NEW_SECRET, TEST_SECRET);
    ngx_mcp_keyring_t *fresh = test_ring("workers", TEST_NEW_SECRET, NULL);
    ngx_str_t *text = issue(test_ring("workers", TEST_SECRET, NULL), S("b"));

    CHECK(verify(both, text) == NGX_MCP_ID_VALID && id.key == &both->keys[1]);
    CHECK(ngx_mcp_id_names(&id, S(SERVER)) && ngx_mcp_id_key_known(both, text));

    CHECK(verify(fresh, issue(both, S("b"))) == NGX_MCP_ID_VALID);
    CHECK(verify(fresh, text) == NGX_MCP_ID_UNKNOWN_KEY);
    CHECK(!ngx_mcp_id_key_known(fresh, text));

    CHECK(verify(test_ring("other", TEST_SECRET, NULL), text)
          == NGX_MCP_ID_UNKNOWN_KEY);
}
