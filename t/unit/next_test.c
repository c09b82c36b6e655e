#include "support.h"
#include "proxy/proxy.h"

/* What holds of a row's request. Without any, it is a call with a backend id.
 */
enum {
    RECOVER = 1 << 0,
    QUEUE = 1 << 1,
    EVICT = 1 << 2,
    FAIL_CLOSED = 1 << 3,
    SENT = 1 << 4,
    PREFERRED = 1 << 5,
    LEGACY = 1 << 6,
    SHARED = 1 << 7,
    STATELESS = 1 << 8,
    ADOPTED = 1 << 9,
    DELETES = 1 << 10,
    STRANGER = 1 << 11,
    STALE = 1 << 12,
    EVICTED = 1 << 13,
    STORE_DOWN = 1 << 14,
    NO_BODY = 1 << 15,
    OVERDUE = 1 << 16,
    RECOVERED = 1 << 17,
    UNSERVED = 1 << 18,
    SPENT = 1 << 19,
    REPEATABLE = 1 << 20,
    LISTENING = 1 << 21,
    STRANDED = 1 << 22,
    REFUSED = 1 << 23
};

#define NGX_MCP_NONE 0

#define ROW(after, kind, failover, failure, conditions, next, outcome)         \
    {                                                                          \
        __LINE__, NGX_MCP_AFTER_##after, NGX_MCP_KIND_##kind,                  \
            NGX_MCP_FAILOVER_##failover, NGX_MCP_##failure, conditions,        \
            NGX_MCP_NEXT_##next, NGX_MCP_##outcome                             \
    }

static const struct row {
    int                line;
    ngx_mcp_after_e    after;
    ngx_mcp_kind_e     kind;
    ngx_mcp_failover_e failover;
    ngx_mcp_outcome_e  failure;
    unsigned           conditions;
    ngx_mcp_next_e     next;
    ngx_mcp_outcome_e  outcome; /* checked unless NONE */
} rows[] = {
    /* clang-format off */
    ROW(SEND, INITIALIZE, NONE, SERVERS_FULL, EVICT, RETRY, NONE),
    ROW(SEND, INITIALIZE, NONE, SERVERS_FULL, EVICT | SPENT, FAIL, SERVERS_FULL),
    ROW(SEND, INITIALIZE, NONE, SERVERS_FULL, 0, FAIL, SERVERS_FULL),
    ROW(SEND, INITIALIZE, NONE, SERVER_TIMEOUT, REPEATABLE, RETRY, NONE),
    ROW(SEND, INITIALIZE, NONE, SERVER_TIMEOUT, REPEATABLE | SPENT, FAIL, SERVER_TIMEOUT),
    ROW(SEND, INITIALIZE, NONE, SERVER_TIMEOUT, 0, FAIL, SERVER_TIMEOUT),
    ROW(SEND, INITIALIZE, NONE, SERVER_GONE, 0, FAIL, SERVERS_DOWN),
    ROW(SEND, PLAIN, NONE, SERVER_UNREACHABLE, PREFERRED, OTHER, NONE),
    ROW(SEND, PLAIN, NONE, SERVER_UNREACHABLE, PREFERRED | SENT, FAIL, SERVER_UNREACHABLE),
    ROW(SEND, PLAIN, NONE, SERVER_GONE, PREFERRED | SPENT, FAIL, SERVER_UNREACHABLE),
    ROW(SEND, PLAIN, NONE, SERVER_FAILED, PREFERRED, FAIL, SERVER_FAILED),
    ROW(SEND, LISTEN, NONE, SERVER_UNREACHABLE, PREFERRED | SENT, OTHER, NONE),
    ROW(SEND, PLAIN, NONE, SERVER_UNREACHABLE, REFUSED, OTHER, NONE),
    ROW(SEND, PLAIN, NONE, SERVER_UNREACHABLE, REFUSED | SENT, FAIL, SERVER_UNREACHABLE),
    ROW(SEND, INITIALIZE, NONE, SERVER_GONE, REFUSED, OTHER, NONE),
    ROW(SEND, TASK, NONE, SERVERS_DOWN, 0, FAIL, SERVER_UNREACHABLE),
    ROW(SEND, CALL, NONE, SERVER_TIMEOUT, RECOVER, FAIL, SERVER_TIMEOUT),
    ROW(SEND, CALL, NONE, SERVER_FAILED, RECOVER, FAIL, SERVER_FAILED),
    ROW(SEND, CALL, NONE, SERVER_UNREACHABLE, 0, READ, NONE),
    ROW(SEND, CALL, NONE, SERVER_UNREACHABLE, STATELESS, MOVE, NONE),
    ROW(SEND, CALL, NONE, SERVER_UNREACHABLE, SPENT, FAIL, SERVER_UNREACHABLE),
    ROW(SEND, CALL, NONE, SESSION_LOST, SHARED | STATELESS, REPLAY, NONE),
    ROW(SEND, CALL, NONE, SESSION_LOST, SPENT, FAIL, RECOVERY_FAILED),
    ROW(HANDSHAKE, INITIALIZE, NONE, RECOVERY_FAILED, SHARED, OTHER, NONE),
    ROW(HANDSHAKE, INITIALIZE, NONE, STORE_UNAVAILABLE, SHARED, FAIL, STORE_UNAVAILABLE),
    ROW(HANDSHAKE, CALL, LOST, RECOVERY_REFUSED, SHARED, FAIL, RECOVERY_FAILED),
    ROW(HANDSHAKE, CALL, LOST, SERVER_UNREACHABLE, SHARED | STATELESS, MOVE, NONE),
    ROW(ROUTING, GET, MISSING, NONE, STRANDED, FAIL, STREAM_SHUTDOWN),
    ROW(ROUTING, GET, LOST, NONE, STRANDED, READ, NONE),
    ROW(ROUTING, CALL, DORMANT, NONE, STATELESS | STRANGER, DENY, NONE),
    ROW(ROUTING, CALL, GONE, NONE, STATELESS | LEGACY, READ, NONE),
    ROW(READ, CALL, MISSING, NONE, STATELESS, MOVE, NONE),
    ROW(READ, CALL, LOST, NONE, RECOVER, REPLAY, NONE),
    ROW(READ, CALL, LOST, NONE, 0, END, SESSION_LOST),
    ROW(READ, CALL, LOST, NONE, RECOVER | LEGACY, END, SESSION_LOST),
    ROW(READ, CALL, LOST, NONE, RECOVER | NO_BODY, END, NOT_RECOVERABLE),
    ROW(READ, CALL, LOST, NONE, RECOVER | ADOPTED, FAIL, SESSION_LOST),
    ROW(READ, CALL, LOST, NONE, RECOVER | STRANGER, DENY, NONE),
    ROW(READ, CALL, LOST, NONE, RECOVER | RECOVERED, FAIL, RECOVERY_FAILED),
    ROW(READ, CALL, LOST, NONE, RECOVER | STORE_DOWN, FAIL, STORE_UNAVAILABLE),
    ROW(READ, CALL, LOST, NONE, RECOVER | STALE, REPLAY, NONE),
    ROW(READ, CALL, LOST, NONE, RECOVER | STALE | NO_BODY, WAIT, NONE),
    ROW(READ, CALL, LOST, NONE, STALE | EVICTED, WAIT, NONE),
    ROW(READ, CALL, LOST, NONE, STALE | EVICTED | OVERDUE, FAIL, STORE_UNAVAILABLE),
    ROW(READ, CALL, LOST, NONE, DELETES, END, SESSION_LOST),
    ROW(READ, CALL, LOST, NONE, DELETES | RECOVER | STORE_DOWN, DELETE, NONE),
    ROW(READ, CALL, GONE, NONE, DELETES, DELETE, NONE),
    ROW(READ, CALL, GONE, NONE, 0, FAIL, SERVER_GONE),
    ROW(READ, CALL, UNREACHABLE, NONE, RECOVER | NO_BODY, FAIL, SERVER_UNREACHABLE),
    ROW(READ, CALL, DRAINING, NONE, RECOVER | STRANGER, STAY, NONE),
    ROW(READ, CALL, DRAINING, NONE, RECOVER | STALE | EVICTED, STAY, NONE),
    ROW(MOVE, CALL, GONE, SERVERS_DOWN, 0, FAIL, SERVER_UNREACHABLE),
    ROW(MOVE, CALL, GONE, SERVERS_FULL, 0, WAIT, NONE),
    ROW(MOVE, CALL, GONE, SERVERS_FULL, SPENT, FAIL, RECOVERY_FAILED),
    ROW(MOVE, CALL, DRAINING, SERVERS_DOWN, 0, STAY, NONE),
    ROW(MOVE, CALL, DRAINING, SERVERS_DOWN, QUEUE, FAIL, SERVER_UNREACHABLE),
    ROW(RECOVERY, CALL, DRAINING, RECOVERY_FAILED, QUEUE, STAY, NONE),
    ROW(RECOVERY, CALL, LOST, RECOVERY_REFUSED, 0, FAIL, RECOVERY_REFUSED),
    ROW(ALL, CALL, NONE, SERVER_BUSY, 0, FAIL, SERVER_BUSY),
    ROW(ALL, CALL, NONE, SERVER_BUSY, QUEUE, WAIT, NONE),
    ROW(ALL, CALL, NONE, SERVER_FAILED, QUEUE | SENT, FAIL, SERVER_FAILED),
    ROW(ALL, CALL, NONE, SERVER_UNREACHABLE, QUEUE | LEGACY, FAIL, SERVER_UNREACHABLE),
    ROW(ALL, CALL, NONE, RECOVERY_FAILED, QUEUE, FAIL, RECOVERY_FAILED),
    ROW(ALL, CALL, NONE, RECOVERY_FAILED, QUEUE | UNSERVED, WAIT, NONE),
    ROW(ALL, GET, NONE, SERVER_UNREACHABLE, 0, WAIT, NONE),
    ROW(ALL, GET, NONE, SESSION_LOST, LISTENING, FAIL, SESSION_LOST),
    ROW(ALL, GET, NONE, STREAM_REFUSED, 0, FAIL, STREAM_REFUSED),
    ROW(ALL, GET, NONE, STORE_UNAVAILABLE, FAIL_CLOSED, FAIL, STORE_UNAVAILABLE),
    ROW(ALL, GET, NONE, STORE_UNAVAILABLE, FAIL_CLOSED | LISTENING, WAIT, NONE),
    ROW(ALL, LISTEN, NONE, SERVERS_DOWN, QUEUE, FAIL, SERVER_UNREACHABLE),
    ROW(ALL, LISTEN, NONE, SERVERS_DOWN, LISTENING, WAIT, NONE),
    /* clang-format on */
};

#define is(condition) ((row->conditions & (condition)) != 0)

static ngx_flag_t
holds(const struct row *row)
{
    ngx_mcp_srv_conf_t conf = {.recover = is(RECOVER),
                               .queue = is(QUEUE),
                               .evict = is(EVICT),
                               .fail_closed = is(FAIL_CLOSED)};
    ngx_mcp_upstream_t up = {.conf = &conf};
    ngx_http_request_t r = {.method =
                                is(DELETES) ? NGX_HTTP_DELETE : NGX_HTTP_POST};
    ngx_mcp_ops_t      ops = {.retries = row->kind >= NGX_MCP_KIND_GET};

    ngx_mcp_query_t read = {.trust = is(STALE) ? NGX_MCP_READ_MAYBE_STALE
                                               : NGX_MCP_READ_AUTHORITATIVE,
                            .body.len = !is(NO_BODY),
                            .lossless = !is(EVICTED)};

    ngx_mcp_ctx_t ctx = {
        .r = &r,
        .up = &up,
        .ops = &ops,
        .kind = row->kind,
        .legacy = is(LEGACY),
        .adopted = is(ADOPTED),
        .shared = is(SHARED) ? test_alloc(1) : NULL,
        .record = {.header = {.revision = NGX_MCP_FIRST_REVISION,
                              .body.bytes = {1}},
                   .backend_id.len = !is(STATELESS)},
        .route = {.sent = is(SENT),
                  .preferred = is(PREFERRED),
                  .refusers = is(REFUSED) ? &(ngx_array_t){0} : NULL},
        .attempt = {.failover = row->failover,
                    .failovers = is(SPENT) ? 100 : 1,
                    .admissions = is(SPENT) ? 100 : 0,
                    .recovered = is(RECOVERED),
                    .unserved = is(UNSERVED)}};

    ngx_mcp_facts_t facts = {.after = row->after,
                             .failure = row->failure,
                             .read = &read,
                             .trusted = !is(STRANGER),
                             .stranded = is(STRANDED),
                             .repeatable = is(REPEATABLE),
                             .overdue = is(OVERDUE),
                             .listening = is(LISTENING)};

    if (is(STORE_DOWN)) {
        read.trust = NGX_MCP_READ_UNAVAILABLE;
    }

    return ngx_mcp_next(&ctx, &facts) == row->next
           && (row->outcome == 0 || facts.failure == row->outcome);
}

TEST(next_step_after_an_attempt_is_as_in_the_table)
{
    for (size_t i = 0; i < COUNT(rows); i++) {
        if (!holds(&rows[i])) {
            test_fail(__FILE__, rows[i].line, "the decision differs");
        }
    }
}
