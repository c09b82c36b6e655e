/* The items of the files in mcp_state_path: see docs/internals/formats.md. */

#ifndef NGX_MCP_FORMAT_STATE_H
#define NGX_MCP_FORMAT_STATE_H

#include "format/record.h"

/* The value of a file's first item. */
#define NGX_MCP_ITEM_FORMAT "ngx-mcp 1"

/* What an item takes besides its value. */
#define NGX_MCP_ITEM_OVERHEAD (4 + 1 + 8 + NGX_MCP_HASH_LEN + 8)

/* A reader passes over any other letter. */
typedef enum {
    NGX_MCP_ITEM_VERSION = 'V', /* at the time of writing */
    NGX_MCP_ITEM_ZONE = 'Z',    /* at the time when the zone was made */
    NGX_MCP_ITEM_DRAIN = 'D',   /* a server that takes no new sessions */
    NGX_MCP_ITEM_MOVE = 'M',    /* one whose sessions move, too */
    NGX_MCP_ITEM_RECORD = 'R',  /* at the time of its last use */
    NGX_MCP_ITEM_USED = 'U',    /* the record of a session that is in use */
    NGX_MCP_ITEM_PENDING = 'P', /* at the time when its DELETE is due */
    NGX_MCP_ITEM_REFUSED = 'A', /* at the time when its DELETE was first due */
    NGX_MCP_ITEM_BODY = 'B',    /* an initialize body, after a record of it */
    NGX_MCP_ITEM_END = 'E',     /* since when no record is missing, or 0 */
    NGX_MCP_ITEM_SECRET = 'S'   /* alone in its file */
} ngx_mcp_state_item_e;

typedef struct {
    u_char           type;   /* ngx_mcp_state_item_e */
    uint64_t         time;   /* milliseconds since 1970 */
    ngx_str_t        value;  /* points into what was read */
    ngx_mcp_record_t record; /* the key; for a record, all of it */
} ngx_mcp_state_item_t;

/* "key" may be NULL. Returns the end of the item. */
u_char *ngx_mcp_item_write(u_char *p, u_char type, uint64_t time,
                           const ngx_mcp_hash_t *key, const ngx_str_t *value);

/*
 * Takes the first item off "rest". NGX_AGAIN if it is not all there, and
 * NGX_DECLINED if it is damaged or of a newer format.
 */
ngx_int_t ngx_mcp_item_read(ngx_str_t *rest, ngx_mcp_state_item_t *item);

#endif
