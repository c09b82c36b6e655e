#include "redis/private.h"

#include <ngx_sha1.h>

#define NGX_MCP_REDIS_MAX_COMMANDS 16384
#define NGX_MCP_REDIS_MAX_QUEUED ((size_t) 32 * 1024 * 1024)

static void
copy_args(ngx_str_t *to, ngx_str_t *from, ngx_uint_t n)
{
    u_char    *p = (u_char *) (to + n);
    ngx_uint_t i;

    for (i = 0; i < n; i++) {
        to[i].data = p;
        to[i].len = from[i].len;

        if (from[i].len) {
            p = ngx_cpymem(p, from[i].data, from[i].len);
        }
    }
}

ngx_mcp_redis_command_t *
ngx_mcp_redis_command_create(ngx_mcp_redis_t *redis, ngx_str_t *args,
                             ngx_uint_t nargs)
{
    size_t                   size;
    ngx_uint_t               i;
    ngx_mcp_redis_command_t *command;

    size = sizeof(*command) + (redis->neval + nargs) * sizeof(ngx_str_t);

    for (i = 0; i < nargs; i++) {
        size += args[i].len;
    }

    if (redis->commands == NGX_MCP_REDIS_MAX_COMMANDS
        || size > NGX_MCP_REDIS_MAX_QUEUED - redis->bytes)
    {
        return NULL;
    }

    command = ngx_alloc(size, ngx_cycle->log);
    if (command == NULL) {
        return NULL;
    }

    command->size = size;
    command->nargs = redis->neval + nargs;
    command->args = (ngx_str_t *) (command + 1);

    ngx_memcpy(command->args, redis->eval, redis->neval * sizeof(ngx_str_t));
    copy_args(command->args + redis->neval, args, nargs);

    redis->commands++;
    redis->bytes += size;

    return command;
}

/* Whether the server has the script; if not, it is about to get it. */
static ngx_flag_t
script_known(ngx_mcp_redis_t *redis, ngx_mcp_redis_script_t *script)
{
    u_char     digest[sizeof(script->sha) / 2];
    ngx_uint_t i;
    ngx_sha1_t sha1;

    for (i = 0; i < redis->nscripts; i++) {
        if (redis->scripts[i] == script) {
            return 1;
        }
    }

    if (script->sha[0] == '\0') {
        ngx_sha1_init(&sha1);
        ngx_sha1_update(&sha1, script->source.data, script->source.len);
        ngx_sha1_final(digest, &sha1);
        (void) ngx_hex_dump(script->sha, digest, sizeof(digest));
    }

    if (redis->nscripts < NGX_MCP_REDIS_MAX_SCRIPTS) {
        redis->scripts[redis->nscripts++] = script;
    }

    return 0;
}

/*
 * A script goes out whole the first time on each connection: trying its hash
 * first would let the commands behind it overtake it.
 */
void
ngx_mcp_redis_command_send(ngx_mcp_redis_t         *redis,
                           ngx_mcp_redis_command_t *command)
{
    ngx_str_t *args = command->args;

    command->by_sha = script_known(redis, command->script);

    if (command->by_sha) {
        ngx_str_set(&args[0], "EVALSHA");
        args[1].data = command->script->sha;
        args[1].len = sizeof(command->script->sha);

    } else {
        ngx_str_set(&args[0], "EVAL");
        args[1] = command->script->source;
    }

    ngx_mcp_redis_conn_send(&redis->data, args, command->nargs);
}

static void
finish(ngx_mcp_redis_t *redis, ngx_mcp_redis_command_t *command,
       ngx_mcp_redis_reply_t *result)
{
    ngx_queue_remove(&command->queue);
    redis->commands--;
    redis->bytes -= command->size;

    command->handler(command->data, result);
    ngx_free(command);
}

void
ngx_mcp_redis_command_fail(ngx_mcp_redis_t         *redis,
                           ngx_mcp_redis_command_t *command, ngx_str_t *error)
{
    ngx_mcp_redis_reply_t result = {.error = *error};

    finish(redis, command, &result);
}

/* Returns NULL, or why there are no values. Lua's false becomes "". */
static const char *
flatten(redisReply **items, ngx_mcp_redis_reply_t *result)
{
    u_char    *digits;
    ngx_str_t *value;
    ngx_uint_t i;

    result->values =
        ngx_alloc(result->count * (sizeof(ngx_str_t) + NGX_INT64_LEN) + 1,
                  ngx_cycle->log);
    if (result->values == NULL) {
        return "no memory for a reply";
    }

    digits = (u_char *) (result->values + result->count);

    for (i = 0; i < result->count; i++) {
        value = &result->values[i];
        value->data = digits;

        switch (items[i]->type) {

        case REDIS_REPLY_STRING:
        case REDIS_REPLY_STATUS:
            *value = ngx_mcp_redis_text(items[i]);
            break;

        case REDIS_REPLY_INTEGER:
            digits = ngx_sprintf(digits, "%L", (int64_t) items[i]->integer);
            value->len = digits - value->data;
            break;

        case REDIS_REPLY_NIL:
            value->len = 0;
            break;

        case REDIS_REPLY_ERROR:
            return items[i]->str;

        default:
            return "a script's result is not a flat array";
        }
    }

    return NULL;
}

void
ngx_mcp_redis_command_answer(ngx_mcp_redis_t         *redis,
                             ngx_mcp_redis_command_t *command,
                             redisReply              *reply)
{
    const char           *error;
    ngx_flag_t            array = reply->type == REDIS_REPLY_ARRAY;
    ngx_mcp_redis_reply_t result = {0};

    result.count = array ? reply->elements : reply->type != REDIS_REPLY_NIL;
    error = flatten(array ? reply->element : &reply, &result);

    if (error) {
        ngx_mcp_redis_conn_blame(&redis->data, "%s", error);
        result.error = redis->data.error;
        result.count = 0;
        result.refused = 1;
    }

    finish(redis, command, &result);

    ngx_free(result.values);
}
