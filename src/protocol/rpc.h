/* JSON-RPC messages: what kind one is, and the errors that the module makes. */

#ifndef NGX_MCP_PROTOCOL_RPC_H
#define NGX_MCP_PROTOCOL_RPC_H

#include "protocol/json.h"

#define NGX_MCP_RPC_MAX_BATCH 1000

typedef enum {
    NGX_MCP_RPC_OTHER = 0, /* not JSON-RPC */
    NGX_MCP_RPC_METHOD,    /* a request or a notification */
    NGX_MCP_RPC_RESULT,
    NGX_MCP_RPC_ERROR,
    NGX_MCP_RPC_BATCH
} ngx_mcp_rpc_kind_e;

typedef struct {
    ngx_int_t code;    /* error.code */
    ngx_str_t message; /* error.message, as plain text */
    ngx_str_t reason;  /* error.data.reason, as plain text */
} ngx_mcp_rpc_error_t;

/*
 * Stops at the first of "method", "result" and "error" that is not null,
 * without reading its value, so a large result costs no more than a small one.
 * "value" begins there, and may run to the end of the text.
 */
ngx_mcp_rpc_kind_e ngx_mcp_rpc_read(const ngx_str_t *text, ngx_str_t *value);

#define ngx_mcp_rpc_kind(text) ngx_mcp_rpc_read(text, &(ngx_str_t){0, NULL})

/*
 * The id of a request, byte for byte: a valid JSON string or number in a
 * message that has a method. Otherwise NGX_DECLINED.
 */
ngx_int_t ngx_mcp_rpc_id(const ngx_str_t *text, ngx_str_t *id);

/* Those of a batch's first NGX_MCP_RPC_MAX_BATCH requests; returns how many. */
ngx_uint_t ngx_mcp_rpc_batch_ids(const ngx_str_t *batch, ngx_str_t *ids);

/*
 * Builds, on one line, the error response to "request": with its id, or an
 * array with one error for each request in a batch (the first 1000), and
 * returns NGX_OK. If nothing in "request" awaits a response, the id is null
 * and it returns NGX_DECLINED.
 */
ngx_int_t ngx_mcp_rpc_error(ngx_pool_t *pool, const ngx_str_t *request,
                            const ngx_mcp_rpc_error_t *error, ngx_str_t *out);

/*
 * From the two ends of a request, makes one that has only its id. NGX_DECLINED
 * if they do not show that. It changes "tail".
 */
ngx_int_t ngx_mcp_rpc_abridge(ngx_pool_t *pool, const ngx_str_t *head,
                              ngx_str_t *tail, ngx_str_t *request);

/*
 * Decodes a mirrored header such as Mcp-Name, which may have the form
 * "=?base64?...?=". NGX_DECLINED if that form is damaged.
 */
ngx_int_t ngx_mcp_rpc_header(ngx_pool_t *pool, const ngx_str_t *value,
                             ngx_str_t *text);

#endif
