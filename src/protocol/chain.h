/*
 * Passes a server's message through filters. Its envelope is read once, and
 * each filter gets it as the one before has left it.
 */

#ifndef NGX_MCP_PROTOCOL_CHAIN_H
#define NGX_MCP_PROTOCOL_CHAIN_H

#include "protocol/rpc.h"
#include "protocol/splice.h"

/* What a filter needs of a response. With any, it gets what is read whole. */
#define NGX_MCP_NEED_PARTS 0x01 /* every byte as it passes; nothing is held */
#define NGX_MCP_NEED_HEAD 0x02  /* the head of a task's result, at least */
#define NGX_MCP_NEED_PINS 0x04  /* a result whole, if it has a task or state */
#define NGX_MCP_NEED_WHOLE 0x08 /* a success whole, unless it is too large */
#define NGX_MCP_NEED_ALL 0x10   /* each message whole, or it must not pass */

typedef enum {
    NGX_MCP_PART_WHOLE = 0,
    NGX_MCP_PART_HEAD, /* the first bytes, which may be none */
    NGX_MCP_PART_MORE  /* any that follow */
} ngx_mcp_part_e;

/* Starts zeroed, but for the first two fields. */
typedef struct {
    ngx_str_t          text;   /* of the message, or of this part */
    ngx_mcp_part_e     part;   /* only a whole one can be edited or dropped */
    ngx_mcp_rpc_kind_e kind;   /* as far as this part shows */
    ngx_str_t          value;  /* from its method, result or error onwards */
    ngx_flag_t         edited; /* "text" is no longer the server's */
    ngx_log_t         *log;    /* for "pool" */
    ngx_pool_t        *pool;   /* NULL until a filter asks for it */
} ngx_mcp_message_t;

typedef struct {
    /* One NGX_MCP_NEED_*, or 0. It is asked before the request is sent, too. */
    ngx_uint_t (*needs)(ngx_mcp_ctx_t *ctx);

    /* NGX_OK passes the message on, NGX_DONE drops it; or NGX_ERROR. */
    ngx_int_t (*read)(ngx_mcp_ctx_t *ctx, ngx_mcp_message_t *message);
} ngx_mcp_filter_t;

/* All that the filters need. "chain" ends with NULL. */
ngx_uint_t ngx_mcp_chain_needs(const ngx_mcp_filter_t *const *chain,
                               ngx_mcp_ctx_t                 *ctx);

/* Returns as a filter does, or NGX_ABORT for a part that must not pass. */
ngx_int_t ngx_mcp_chain_run(const ngx_mcp_filter_t *const *chain,
                            ngx_mcp_ctx_t *ctx, ngx_mcp_message_t *message);

/* Memory that lasts until ngx_mcp_message_free(), or NULL. */
ngx_pool_t *ngx_mcp_message_pool(ngx_mcp_message_t *message);
void        ngx_mcp_message_free(ngx_mcp_message_t *message);

/* Replaces spans of its text. */
ngx_int_t ngx_mcp_message_edit(ngx_mcp_message_t   *message,
                               ngx_mcp_json_edit_t *edits, ngx_uint_t n);

#endif
