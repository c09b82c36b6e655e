/* One run of a script, from the copy of its arguments to its handler. */

#ifndef NGX_MCP_REDIS_COMMAND_H
#define NGX_MCP_REDIS_COMMAND_H

#include "redis/private.h"

/* One allocation: this, then "args", then their bytes. */
typedef struct {
    ngx_queue_t              queue;   /* in one of the client's three queues */
    ngx_mcp_redis_script_t  *script;  /* what to run */
    ngx_mcp_redis_handler_pt handler; /* who hears of the result */
    void                    *data;    /* the handler's argument */
    size_t                   size;    /* of the allocation */
    ngx_flag_t               by_sha;  /* last sent as EVALSHA */
    ngx_uint_t               nargs;   /* number of "args" */
    ngx_str_t               *args;    /* the whole Redis command */
} ngx_mcp_redis_command_t;

#define ngx_mcp_redis_first(q)                                                 \
    (ngx_queue_data(ngx_queue_head(q), ngx_mcp_redis_command_t, queue))

/* NULL if the client holds as much as it may. */
ngx_mcp_redis_command_t *ngx_mcp_redis_command_create(ngx_mcp_redis_t *redis,
                                                      ngx_str_t       *args,
                                                      ngx_uint_t       nargs);

void ngx_mcp_redis_command_send(ngx_mcp_redis_t         *redis,
                                ngx_mcp_redis_command_t *command);

/* Both take the command off its queue, call its handler and free it. */
void ngx_mcp_redis_command_answer(ngx_mcp_redis_t         *redis,
                                  ngx_mcp_redis_command_t *command,
                                  redisReply              *reply);
void ngx_mcp_redis_command_fail(ngx_mcp_redis_t         *redis,
                                ngx_mcp_redis_command_t *command,
                                ngx_str_t               *error);

#endif
