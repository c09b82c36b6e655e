/*
 * The zone of mcp_call_metrics: a histogram for each method, name and result.
 * These functions take its lock themselves.
 */

#ifndef NGX_MCP_SHM_CALLS_H
#define NGX_MCP_SHM_CALLS_H

#include "protocol/protocol.h"
#include "shm/zone.h"

#define NGX_MCP_CALL_BUCKETS 14

/* The first methods of ngx_mcp_methods; only they have names. */
#define NGX_MCP_METHOD_TOOL 0
#define NGX_MCP_METHOD_PROMPT 1

#define ngx_mcp_method_has_names(method) ((method) <= NGX_MCP_METHOD_PROMPT)

/* The last one is "other". */
extern const ngx_str_t ngx_mcp_methods[];

/* Upper bounds of the buckets, in milliseconds. */
extern const ngx_msec_t ngx_mcp_call_bounds[NGX_MCP_CALL_BUCKETS];

/* A call whose response has yet to be counted. */
typedef struct {
    ngx_msec_t began;  /* when its request had arrived */
    ngx_uint_t method; /* in ngx_mcp_methods */
    size_t     len;    /* of "name"; 0 if it has none that can be a label */
    u_char     name[NGX_MCP_MAX_NAME]; /* the tool or prompt */
} ngx_mcp_call_t;

typedef struct {
    uint64_t buckets[NGX_MCP_CALL_BUCKETS + 1]; /* not cumulative */
    uint64_t sum;                               /* in milliseconds */
} ngx_mcp_histogram_t;

typedef struct {
    ngx_mcp_call_t      call;      /* its labels; "began" is its last call's */
    ngx_mcp_hash_t      digest;    /* of those */
    ngx_flag_t          succeeded; /* a call to it has */
    ngx_mcp_histogram_t results[NGX_MCP_CALL_RESULTS]; /* by ngx_mcp_call_e */
} ngx_mcp_series_t;

ngx_int_t ngx_mcp_calls_configure(ngx_conf_t *cf, ngx_mcp_upstream_t *up);

/* Its place in ngx_mcp_methods. */
ngx_uint_t ngx_mcp_method_find(const ngx_str_t *method);

/* Counts a call that ends now. Without "plausible", its name gets no new
 * series. */
void ngx_mcp_calls_count(ngx_mcp_upstream_t *up, const ngx_mcp_call_t *call,
                         ngx_mcp_call_e result, ngx_flag_t plausible);

/* A server has listed this tool or prompt. */
void ngx_mcp_calls_listed(ngx_mcp_upstream_t *up, ngx_uint_t method,
                          const ngx_str_t *name);

/* Keeps a call whose response is to come on a stream, until its place is
 * needed. */
void ngx_mcp_calls_put(ngx_mcp_upstream_t *up, const ngx_mcp_hash_t *key,
                       const ngx_mcp_call_t *call);

/* Whether it was still there. */
ngx_flag_t ngx_mcp_calls_take(ngx_mcp_upstream_t *up, const ngx_mcp_hash_t *key,
                              ngx_mcp_call_t *call);

/* An array of ngx_mcp_series_t with the label "other" filled in, or NULL. */
ngx_array_t *ngx_mcp_calls_copy(ngx_mcp_upstream_t *up, ngx_pool_t *pool);

#endif
