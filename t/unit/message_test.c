#include "support.h"
#include "protocol/protocol.h"

static ngx_mcp_reading_t reading;

/* The text has ' for ", which spares the escapes. */
static ngx_int_t
read_message(const char *text, ngx_flag_t remapped)
{
    static ngx_str_t   ids[NGX_MCP_MAX_NAMED_TASKS];
    static ngx_array_t tasks = {
        .elts = ids, .size = sizeof(ngx_str_t), .nalloc = COUNT(ids)};

    ngx_str_t *body = test_text(text);

    for (size_t i = 0; i < body->len; i++) {
        body->data[i] = body->data[i] == '\'' ? '"' : body->data[i];
    }

    tasks.nelts = 0;
    reading = (ngx_mcp_reading_t){
        .pool = pool, .remapped = remapped, .tasks = &tasks};

    return ngx_mcp_message_read(body, &reading);
}

static ngx_str_t *
tasks_of(const char *text)
{
    ngx_str_t *all = S("");

    CHECK(read_message(text, 0) == NGX_OK);

    for (size_t i = 0; i < reading.tasks->nelts; i++) {
        all = test_concat(all, (ngx_str_t *) reading.tasks->elts + i);
    }

    return all;
}

TEST(message_gives_the_method_and_what_it_is_about)
{
    CHECK(read_message(" {\r\n'params' : "
                       "{'arguments':{'name':1,'Name':2},'name':'a\\u0062'},"
                       "'\\u006dethod':'tools\\/call'}\n",
                       0)
          == NGX_OK);
    CHECK_TEXT(&reading.method, "tools/call");
    CHECK_TEXT(&reading.name, "ab");

    CHECK(read_message("{'method':'resources/read','params':{'uri':'u'}}", 0)
          == NGX_OK);
    CHECK_TEXT(&reading.name, "u");

    CHECK(read_message("[{'method':'ping'}]", 0) == NGX_OK);
    CHECK_TEXT(&reading.method, "");
}

TEST(message_finds_a_task_wherever_it_is_named)
{
    CHECK_TEXT(tasks_of("{'method':'tasks/result','params':{'taskId':'a'}}"),
               "a");
    CHECK_TEXT(
        tasks_of("{'method':'subscriptions/"
                 "listen','params':{'notifications':{'taskIds':['a','b']}}}"),
        "ab");
    CHECK_TEXT(tasks_of("{'result':{'_meta':{'io.modelcontextprotocol/"
                        "related-task':{'taskId':'a'}}}}"),
               "a");
    CHECK_TEXT(tasks_of("[1,{'method':'tasks/get','params':{'taskId':'a'}},"
                        "{'method':'tasks/cancel','params':{'taskId':'b'}}]"),
               "ab");
    CHECK_TEXT(
        tasks_of("{'method':'tools/"
                 "call','params':{'name':'n','arguments':{'taskId':'a'}}}"),
        "");
}

TEST(message_declines_what_parsers_read_differently)
{
    static const char *const texts[] = {
        "",
        "'method'",
        "{'method':'a','method':'b'}",
        "{'method':'a','\\u006dethod':'b'}",
        "{'Method':'a'}",
        "{'method':['a']}",
        "{'method':'a\\u0000b'}",
        "{'method':'a'}{'method':'b'}",
        "{'method':'a'/*'*/,'method':'b'/*'*/}",
        "{'method':'a',}",
        "[[{'method':'a'}]]",
        "{'method':'tools/call','params':['a']}",
        "{'method':'tools/call','params':{},'param\xc5\xbf':{'name':'a'}}",
        "{'method':'tasks/get','params':{'taskId':'a','task_id':'b'}}",
        "{'method':'tasks/get','params':{'taskId':1}}",
        ("{'method':'subscriptions/listen',"
         "'params':{'notifications':{'taskIds':'a'}}}")};

    for (size_t i = 0; i < COUNT(texts); i++) {
        CHECK(read_message(texts[i], 0) == NGX_DECLINED);
    }
}

TEST(message_minds_ids_only_where_they_are_replaced)
{
    CHECK(read_message("{'id':1,'ID':2,'method':'ping'}", 0) == NGX_OK);
    CHECK(read_message("{'id':1,'ID':2,'method':'ping'}", 1) == NGX_DECLINED);
    CHECK(read_message("{'method':'a','params':{'request_id':1}}", 1)
          == NGX_DECLINED);
}

TEST(message_names_a_limited_number_of_tasks)
{
    ngx_str_t *text = S("{'method':'subscriptions/"
                        "listen','params':{'notifications':{'taskIds':[");

    text = test_concat(text, test_repeat("'a',", NGX_MCP_MAX_NAMED_TASKS - 1));

    CHECK(read_message((char *) test_concat(text, S("'a']}}}\0"))->data, 0)
          == NGX_OK);
    CHECK(read_message((char *) test_concat(text, S("'a','a']}}}\0"))->data, 0)
          == NGX_DECLINED);
}

TEST(message_is_utf8_unless_its_type_says_otherwise)
{
    static const char *const plain[] = {"",
                                        "application/json",
                                        "Application/JSON ; Charset=\"UTF-8\"",
                                        "application/json;charset=utf8",
                                        "application/json-rpc",
                                        "text/plain; charset=ISO-8859-1"};
    static const char *const others[] = {
        "application/json; charset=utf-7",
        "application/json; charset=utf-16le",
        "application/json; charset=utf-8; charset=utf-7",
        "application/json; charset*=utf-7",
        "application/json, text/html",
        "application/x-www-form-urlencoded",
        "multipart/form-data; boundary=json"};

    for (size_t i = 0; i < COUNT(plain); i++) {
        CHECK(ngx_mcp_message_is_utf8(test_text(plain[i]), S("{}")));
    }

    for (size_t i = 0; i < COUNT(others); i++) {
        CHECK(!ngx_mcp_message_is_utf8(test_text(others[i]), S("{}")));
    }

    CHECK(!ngx_mcp_message_is_utf8(S("application/json; charset=iso-8859-1"),
                                   S("[\"\xc3\xa9\"]")));
}
