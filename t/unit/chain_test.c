#include "support.h"
#include "protocol/protocol.h"

#define RESULT "{\"id\":1,\"result\":{\"a\":1,\"b\":2}}"

/* Stands for a request: what its three filters need and do, and who has run. */
struct ngx_mcp_ctx_s {
    ngx_uint_t  needs[3];    /* of each filter */
    const char *edits[3];    /* the member of the result that it makes 100 */
    ngx_int_t   verdicts[3]; /* what it returns */
    char        calls[8];    /* a digit for each that has read */
};

static int pools;

ngx_pool_t *
ngx_create_pool(size_t size, ngx_log_t *log)
{
    if (ngx_palloc(pool, size) == NULL) {
        return NULL;
    }

    pools++;

    return pool;
}

void
ngx_destroy_pool(ngx_pool_t *from)
{
    pools--;
}

static ngx_int_t
read_as(int i, ngx_mcp_ctx_t *ctx, ngx_mcp_message_t *message)
{
    ngx_mcp_json_edit_t edit = {.with = ngx_string("100")};

    ctx->calls[strlen(ctx->calls)] = (char) ('0' + i);

    if (ctx->edits[i] == NULL) {
        return ctx->verdicts[i];
    }

    CHECK(ngx_mcp_json_find(&message->value, ctx->edits[i], &edit.span)
          == NGX_OK);

    return ngx_mcp_message_edit(message, &edit, 1);
}

#define FILTER(i)                                                              \
    static ngx_uint_t needs_##i(ngx_mcp_ctx_t *ctx)                            \
    {                                                                          \
        return ctx->needs[i];                                                  \
    }                                                                          \
    static ngx_int_t read_##i(ngx_mcp_ctx_t *ctx, ngx_mcp_message_t *message)  \
    {                                                                          \
        return read_as(i, ctx, message);                                       \
    }                                                                          \
    static const ngx_mcp_filter_t filter_##i = {needs_##i, read_##i}

FILTER(0);
FILTER(1);
FILTER(2);

static const ngx_mcp_filter_t *const chain[] = {&filter_0, &filter_1, &filter_2,
                                                NULL};

static ngx_mcp_message_t message;

static ngx_int_t
run(ngx_mcp_ctx_t *ctx, ngx_mcp_part_e part)
{
    ngx_mcp_message_free(&message);
    CHECK(pools == 0);

    message = (ngx_mcp_message_t){.text = *S(RESULT), .part = part};
    ngx_memzero(ctx->calls, sizeof(ctx->calls));

    return ngx_mcp_chain_run(chain, ctx, &message);
}

TEST(chain_gives_each_filter_what_it_needs)
{
    static const struct {
        ngx_uint_t  need;     /* of the second filter; the first takes parts */
        const char *calls[3]; /* by part; NULL if that must not pass */
    } rows[] = {{0, {"0", "0", "0"}},
                {NGX_MCP_NEED_PARTS, {"01", "01", "01"}},
                {NGX_MCP_NEED_HEAD, {"01", "01", "0"}},
                {NGX_MCP_NEED_PINS, {"01", "0", "0"}},
                {NGX_MCP_NEED_WHOLE, {"01", "0", "0"}},
                {NGX_MCP_NEED_ALL, {"01", NULL, NULL}}};

    for (size_t i = 0; i < COUNT(rows); i++) {
        ngx_mcp_ctx_t ctx = {.needs = {NGX_MCP_NEED_PARTS, rows[i].need}};

        CHECK(ngx_mcp_chain_needs(chain, &ctx)
              == (NGX_MCP_NEED_PARTS | rows[i].need));

        for (size_t part = 0; part < COUNT(rows[i].calls); part++) {
            const char *calls = rows[i].calls[part];

            CHECK(run(&ctx, part) == (calls ? NGX_OK : NGX_ABORT));
            CHECK(strcmp(ctx.calls, calls ? calls : "") == 0);
            CHECK(!message.edited && message.pool == NULL);
        }
    }
}

TEST(chain_reads_an_envelope_only_where_a_message_begins)
{
    ngx_mcp_ctx_t ctx = {0};

    CHECK(run(&ctx, NGX_MCP_PART_HEAD) == NGX_OK);
    CHECK(message.kind == NGX_MCP_RPC_RESULT);
    CHECK_TEXT(&message.value, "{\"a\":1,\"b\":2}}");

    CHECK(run(&ctx, NGX_MCP_PART_MORE) == NGX_OK);
    CHECK(message.kind == NGX_MCP_RPC_OTHER);
}

TEST(chain_lets_rewriters_compose)
{
    ngx_mcp_ctx_t ctx = {
        .needs = {NGX_MCP_NEED_PINS, NGX_MCP_NEED_PARTS, NGX_MCP_NEED_ALL},
        .edits = {"a", NULL, "b"}};

    CHECK_NO_MEMORY(run(&ctx, NGX_MCP_PART_WHOLE), NGX_ERROR, NGX_OK);
    CHECK(message.edited && pools == 1);
    CHECK_TEXT(&message.text, "{\"id\":1,\"result\":{\"a\":100,\"b\":100}}");
}

TEST(chain_refuses_to_edit_a_part)
{
    ngx_mcp_ctx_t ctx = {.needs = {NGX_MCP_NEED_HEAD}, .edits = {"a"}};

    CHECK(run(&ctx, NGX_MCP_PART_HEAD) == NGX_ERROR);
    CHECK_TEXT(&message.text, RESULT);
}

TEST(chain_stops_at_a_filter_that_drops_or_fails)
{
    static const ngx_int_t verdicts[] = {NGX_DONE, NGX_ERROR};

    for (size_t i = 0; i < COUNT(verdicts); i++) {
        ngx_mcp_ctx_t ctx = {
            .needs = {NGX_MCP_NEED_ALL, NGX_MCP_NEED_ALL, NGX_MCP_NEED_ALL},
            .verdicts = {NGX_OK, verdicts[i]}};

        CHECK(run(&ctx, NGX_MCP_PART_WHOLE) == verdicts[i]);
        CHECK(strcmp(ctx.calls, "01") == 0);
    }
}
