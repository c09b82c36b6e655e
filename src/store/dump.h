/* Writes a zone's records to a file, and merges such a file into a zone. */

#ifndef NGX_MCP_STORE_DUMP_H
#define NGX_MCP_STORE_DUMP_H

#include "core/core.h"
#include "core/conf.h"

/* The reading of one file. Starts zeroed. */
typedef struct {
    off_t            offset;  /* of the next read */
    ngx_mcp_buffer_t buffer;  /* the start of an item that is not all read */
    ngx_mcp_hash_t   last;    /* the record that was queued last */
    uint64_t         rival;   /* when the other records' zone was made, or 0 */
    ngx_flag_t       running; /* the file's zone still has workers */
    ngx_flag_t
        partial; /* another zone, still running, may have used them since */
    uint64_t  *newest;   /* when the newest zone with a file was made */
    uint64_t   written;  /* when the file was written */
    uint64_t   made;     /* when its zone was made */
    uint64_t   complete; /* since when it lacks no record, or 0 */
    ngx_uint_t taken;    /* records and bodies that the zone took */
    ngx_uint_t dropped;  /* those that it had no room for */
} ngx_mcp_load_file_t;

/* Writes the whole zone, and takes no lock. Returns 0, or why it could not. */
ngx_err_t ngx_mcp_dump_all(ngx_mcp_upstream_t *up, ngx_fd_t fd, uint64_t made,
                           uint64_t complete);

/*
 * Writes what no id can bring back, which is the drain marks and the shared
 * sessions, unless "*digest" shows that the file has them.
 */
ngx_err_t ngx_mcp_dump_servers(ngx_mcp_upstream_t *up, ngx_fd_t fd,
                               uint64_t made, ngx_mcp_hash_t *digest);

/*
 * Merges the next part of a file: NGX_AGAIN, NGX_OK at its end, or NGX_DECLINED
 * where it is damaged or cannot be read.
 */
ngx_int_t ngx_mcp_dump_load(ngx_mcp_upstream_t *up, ngx_fd_t fd,
                            ngx_mcp_load_file_t *load);

#endif
