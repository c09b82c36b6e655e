/* How many sessions each server should give or get, and which ones. */

#ifndef NGX_MCP_ADMIN_SHARES_H
#define NGX_MCP_ADMIN_SHARES_H

#include "store/store.h"

/* A session that could move. */
typedef struct {
    ngx_rbtree_node_t node;       /* keyed by its last use */
    ngx_mcp_hash_t    key;        /* its record's */
    uint32_t          generation; /* when it was counted */
    uint32_t          tries;      /* how often it was too busy to leave */
} ngx_mcp_movable_t;

/* A server that takes new sessions. */
typedef struct {
    ngx_str_node_t    name;     /* its address, in shares->names */
    ngx_uint_t        weight;   /* 0 once its share is settled */
    ngx_uint_t        sessions; /* that are there, or on their way there */
    ngx_uint_t        fixed;    /* of those, the ones that cannot move */
    ngx_int_t         surplus;  /* what it has beyond its share */
    ngx_rbtree_t      movable;  /* ngx_mcp_movable_t */
    ngx_rbtree_node_t sentinel; /* of that tree */
} ngx_mcp_share_t;

typedef struct {
    ngx_pool_t       *pool;     /* holds all of this */
    ngx_mcp_share_t  *servers;  /* in the upstream's order */
    ngx_uint_t        count;    /* how many those are */
    ngx_rbtree_t      names;    /* the same, by name */
    ngx_rbtree_node_t sentinel; /* of that tree */
} ngx_mcp_shares_t;

ngx_int_t ngx_mcp_shares_init(ngx_mcp_shares_t *shares, ngx_mcp_upstream_t *up,
                              ngx_pool_t *pool);

/* Counts a listed session. */
ngx_int_t ngx_mcp_shares_add(ngx_mcp_shares_t     *shares,
                             const ngx_mcp_item_t *item);

/* Sets each surplus, and returns how many sessions must move. */
ngx_uint_t ngx_mcp_shares_divide(ngx_mcp_shares_t *shares, ngx_uint_t cap);

/* Takes out the next one to move, and counts it as moved. NULL if none is. */
ngx_mcp_movable_t *ngx_mcp_shares_next(ngx_mcp_shares_t *shares,
                                       ngx_mcp_share_t **from,
                                       ngx_mcp_share_t **to);

#endif
