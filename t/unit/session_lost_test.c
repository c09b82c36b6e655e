#include "support.h"
#include "protocol/protocol.h"

#include <regex.h>

#define FRAME(class) "{\"methodName\":\"doPost\",\"className\":\"" class "\"},"

static ngx_flag_t
lost(ngx_uint_t status, const ngx_str_t *body)
{
    return ngx_mcp_session_is_lost(status, 0, body, NULL);
}

static ngx_str_t *
json_error(const char *message)
{
    return test_concat(
        test_concat(S("{ \"id\": null,\r\n \"error\": {\"message\": \""),
                    test_text(message)),
        S("\", \"code\": -32600} }\n"));
}

static ngx_str_t *
exception(const char *first, size_t frames, const char *message)
{
    ngx_str_t *body = S("{\"cause\":null,\"stackTrace\":[");

    body = test_concat(body, test_text(first));
    body = test_concat(body, test_repeat(FRAME("jakarta.Servlet"), frames));
    body = test_concat(body, S("{}],\"message\":\""));
    body = test_concat(test_concat(body, test_text(message)), S("\"}"));
    body->len = ngx_min(body->len, NGX_MCP_MAX_ERROR_BODY);

    return body;
}

TEST(classify_knows_a_lost_session_by_what_the_message_says)
{
    static const ngx_uint_t statuses[] = {200, 400, 401, 403, 404, 410, 500};

    static const char *const messages[] = {
        "Session not found",
        "SESSION NOT FOUND",
        "Session not found: 42",
        "Session not found or has expired.",
        "Bad Request: No valid session ID provided",
        "Invalid or missing session ID",
        "Not Found: Session has been terminated",
        "session is closing",
        "Invalid session ID",
        "Invalid session",
        "Session terminated",
        "Not Found: Session not found",
        "Not Found: Invalid or expired session ID",
        "Bad Request: No valid session ID or not an initialize request",
        "No active session",
        "Could not find session",
        "No transport found for sessionId",
        "Unknown Mcp-Session-Id",
        "Session 'abc' does not exist",
        "Session 5f0c-aa no longer exists",
        "session_not_found",
        "MCP error -32001: The session has timed out. Please initialize again",
        "Session doesn't exist",
        "404 Not Found - session is gone",
        "No such session on this server",
        "Unauthorized: Session not found",
        "Unauthorized: No valid session ID provided"};

    for (size_t i = 0; i < COUNT(messages); i++) {
        for (size_t j = 0; j < COUNT(statuses); j++) {
            ngx_uint_t status = statuses[j];
            ngx_flag_t want =
                status == 400 || status == 404
                || (status == 401 && strstr(messages[i], "Unauthorized"));
            ngx_str_t *plain = test_text(messages[i]);

            CHECK(lost(status, plain) == want);
            CHECK(lost(status, test_concat(plain, S("\r\n"))) == want);
            CHECK(lost(status, json_error(messages[i])) == want);
        }
    }

    CHECK(lost(400, json_error("Bad Request: Server not initialized")));
    CHECK(!lost(404, json_error("Bad Request: Server not initialized")));
}

TEST(classify_finds_the_message_wherever_json_keeps_it)
{
    CHECK(lost(404, S("\"Session not found\"")));
    CHECK(lost(404, S("{\"error\":\"Session not found\\n\"}")));
    CHECK(lost(400, S("{\"detail\":\"Unknown session\"}")));
    CHECK(lost(404,
               S("{\"error\":\"Not Found\",\"message\":\"Session expired\"}")));
    CHECK(lost(400, S("{\"error\":{\"message\":\"Bad Request\",\"data\":\"No "
                      "such session\"}}")));
    CHECK(lost(404, S("[{\"error\":{\"message\":\"Session not found\"}}]")));
    CHECK(lost(
        404,
        S("{\"error\":{\"code\":-32001,\"message\":\"Which session?\"}}")));
    CHECK(!lost(
        404, S("{\"error\":{\"code\":-32001,\"message\":\"No such file\"}}")));
}

TEST(classify_passes_other_errors)
{
    static const char *const messages[] = {
        "Not Found",
        "404 page not found",
        "Unauthorized",
        "<html><title>404</title>Session not found</html>",
        "Unknown tool: Session not found",
        "Invalid session timeout",
        "Invalid sessions",
        "Session token expired",
        "Invalid request for session abc1",
        "Unknown ID for this session",
        "Session request timed out",
        "Browser session not found",
        "Session is not closed",
        "Session ID is required",
        "Invalid params: session not found",
        "No session ID provided",
        "Invalid session ID format",
        "Invalid Request: Server already initialized",
        "Bad Request: Missing session ID"};

    for (size_t i = 0; i < COUNT(messages); i++) {
        for (ngx_uint_t status = 400; status <= 404; status++) {
            CHECK(!lost(status, test_text(messages[i])));
            CHECK(!lost(status, json_error(messages[i])));
        }
    }

    CHECK(!lost(404, S("{\"id\":1,\"error\":{\"code\":-32601,"
                       "\"message\":\"Session not found\"}}")));
    CHECK(!lost(404, S("{\"id\":\"Session not found\",\"error\":{}}")));
    CHECK(!lost(404, S("{\"error\":{\"message\":7}}")));
    CHECK(!lost(401, S("Unauthorized: Session expired")));
    CHECK(!lost(404, S("{\"message\":\"no Route matched\"}")));
}

TEST(classify_takes_an_empty_404_only_from_delete)
{
    CHECK(ngx_mcp_session_is_lost(404, 1, S(""), NULL));
    CHECK(!ngx_mcp_session_is_lost(404, 0, S(""), NULL));
    CHECK(!ngx_mcp_session_is_lost(400, 1, S(""), NULL));
    CHECK(!ngx_mcp_session_is_lost(401, 1, S(""), NULL));
}

TEST(classify_reads_a_java_exception_whole_or_cut)
{
    const char *sdk = FRAME("io.modelcontextprotocol.server.transport.Http");
    const char *other = FRAME("org.example.Router");

    CHECK(lost(404, exception(other, 2, "Session not found: 42")));
    CHECK(!lost(404, exception(sdk, 2, "No such page")));

    CHECK(lost(404, exception(sdk, 200, "Session not found: 42")));
    CHECK(!lost(400, exception(sdk, 200, "Invalid message format")));
    CHECK(!lost(404, exception(other, 200, "No such page")));
}

TEST(classify_tries_the_operators_patterns_on_the_whole_body)
{
    regex_t                compiled[2];
    ngx_mcp_lost_pattern_t elts[] = {{(ngx_regex_t *) &compiled[0], 0},
                                     {(ngx_regex_t *) &compiled[1], 0}};
    ngx_array_t            patterns = {.elts = elts, .nelts = COUNT(elts)};

    CHECK(regcomp(&compiled[0], "^$", REG_NOSUB) == 0);
    CHECK(regcomp(&compiled[1], "\"code\":77", REG_NOSUB) == 0);

    CHECK(ngx_mcp_session_is_lost(400, 1, S("{\"code\":77}"), &patterns));
    CHECK(ngx_mcp_session_is_lost(404, 0, S(""), &patterns));
    CHECK(ngx_mcp_session_is_lost(404, 1, S("Session not found"), &patterns));
    CHECK(!ngx_mcp_session_is_lost(400, 1, S("{\"code\":78}"), &patterns));
    CHECK(!ngx_mcp_session_is_lost(500, 1, S("{\"code\":77}"), &patterns));

    regfree(&compiled[0]);
    regfree(&compiled[1]);
}

static ngx_flag_t
lost_by_revision(const char *data)
{
    ngx_str_t *body = S("{\"error\":{\"code\":-32022,\"data\":{");

    return lost(400, test_concat(test_concat(body, test_text(data)), S("}}}")));
}

TEST(classify_loses_a_session_only_to_a_server_with_no_revision_for_it)
{
#define NEWEST "\"supported\":[\"2026-07-28\"]"
#define BOTH "\"supported\":[\"2026-07-28\",\"2025-11-25\"]"
#define ASKED(d) "\"requested\":\"" d "\""

    CHECK(lost_by_revision(NEWEST "," ASKED("2025-06-18")));
    CHECK(!lost_by_revision(BOTH "," ASKED("2025-06-18")));
    CHECK(!lost_by_revision(ASKED("2025-06-18")));
    CHECK(!lost_by_revision(NEWEST "," ASKED("2030-01-01")));
    CHECK(!lost_by_revision(NEWEST));
}
