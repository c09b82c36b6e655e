#include "redis/private.h"

#define NGX_MCP_REDIS_MAX_DEPTH 6

#if (HIREDIS_MAJOR >= 1)
typedef size_t ngx_mcp_redis_count_t;
#else
typedef int ngx_mcp_redis_count_t;
#endif

static redisReplyObjectFunctions ngx_mcp_redis_stock, ngx_mcp_redis_bounded;

/* hiredis would allocate twice for each command, and copy it once more. */
ngx_int_t
ngx_mcp_redis_encode(ngx_mcp_buffer_t *out, ngx_str_t *args, ngx_uint_t nargs)
{
    u_char    *p;
    size_t     size = (nargs + 1) * (sizeof("$" CRLF CRLF) + NGX_SIZE_T_LEN);
    ngx_uint_t i;

    for (i = 0; i < nargs; i++) {
        size += args[i].len;
    }

    if (ngx_mcp_buffer_reserve(out, size) != NGX_OK) {
        return NGX_ERROR;
    }

    p = ngx_sprintf(out->bytes.data + out->bytes.len, "*%ui" CRLF, nargs);

    for (i = 0; i < nargs; i++) {
        p = ngx_sprintf(p, "$%uz" CRLF, args[i].len);
        p = ngx_mcp_str_append(p, &args[i]);
        p = ngx_cpymem(p, CRLF, 2);
    }

    out->bytes.len = p - out->bytes.data;

    return NGX_OK;
}

/* hiredis allocates whatever length a header claims, and frees recursively. */
static void *
create_array(const redisReadTask *task, ngx_mcp_redis_count_t n)
{
    size_t                 each = sizeof(redisReply *) + sizeof(redisReply);
    ngx_uint_t             depth = 0;
    const redisReadTask   *t;
    ngx_mcp_redis_input_t *in = task->privdata;

    for (t = task; t; t = t->parent) {
        depth++;
    }

    in->held += ngx_min((size_t) n, NGX_MCP_REDIS_MAX_REPLY / each + 1) * each;

    if (depth > NGX_MCP_REDIS_MAX_DEPTH) {
        in->held = NGX_MCP_REDIS_MAX_REPLY + 1;
    }

    if (in->held > NGX_MCP_REDIS_MAX_REPLY) {
        return NULL;
    }

    return ngx_mcp_redis_stock.createArray(task, n);
}

ngx_int_t
ngx_mcp_redis_feed(ngx_mcp_redis_input_t *in, u_char *data, size_t len)
{
    if (in->reader == NULL) {
        in->reader = redisReaderCreate();
        if (in->reader == NULL) {
            return NGX_ERROR;
        }

        ngx_mcp_redis_stock = *in->reader->fn;
        ngx_mcp_redis_bounded = ngx_mcp_redis_stock;
        ngx_mcp_redis_bounded.createArray = create_array;

        in->reader->fn = &ngx_mcp_redis_bounded;
        in->reader->privdata = in;
    }

    in->held += len;

    return redisReaderFeed(in->reader, (char *) data, len) == REDIS_OK
               ? NGX_OK
               : NGX_ERROR;
}

const char *
ngx_mcp_redis_decode(ngx_mcp_redis_input_t *in, redisReply **reply)
{
    int   rc;
    void *object = NULL;

    rc = redisReaderGetReply(in->reader, &object);
    *reply = object;

    if (object) {
        in->held = in->reader->len - in->reader->pos;
        return NULL;
    }

    if (in->held > NGX_MCP_REDIS_MAX_REPLY) {
        return "a reply is larger than 32 MiB or nested too deeply";
    }

    return rc == REDIS_OK ? NULL : in->reader->errstr;
}

ngx_flag_t
ngx_mcp_redis_is_error(redisReply *reply, const char *code)
{
    size_t len;

    if (reply->type != REDIS_REPLY_ERROR) {
        return 0;
    }

    len = ngx_strlen(code);

    return ngx_strncmp(reply->str, code, len) == 0
           && (reply->str[len] == ' ' || reply->str[len] == '\0');
}

redisReply *
ngx_mcp_redis_element(redisReply *array, size_t index, int type)
{
    if (array == NULL || array->type != REDIS_REPLY_ARRAY
        || index >= array->elements || array->element[index]->type != type)
    {
        return NULL;
    }

    return array->element[index];
}
