/* The signed session id that clients see. */

#ifndef NGX_MCP_FORMAT_ID_H
#define NGX_MCP_FORMAT_ID_H

#include "format/crypto.h"

#define NGX_MCP_ROUTE_LEN 8
#define NGX_MCP_ID_HOST_LEN 6

/* No valid id is longer. */
#define NGX_MCP_MAX_ID (ngx_base64_encoded_length(NGX_MCP_MAX_BACKEND_ID + 64))

typedef enum {
    NGX_MCP_ID_VALID = 0,
    NGX_MCP_ID_MALFORMED,   /* not this module's, or of a later version */
    NGX_MCP_ID_UNKNOWN_KEY, /* signed with a secret that is not configured */
    NGX_MCP_ID_FORGED,      /* altered, or issued to another owner */
    NGX_MCP_ID_NO_MEMORY
} ngx_mcp_id_status_e;

typedef struct {
    ngx_mcp_key_t *key;                       /* the key that signed it */
    u_char         route[NGX_MCP_ROUTE_LEN];  /* the server it began on */
    u_char         host[NGX_MCP_ID_HOST_LEN]; /* the start of its nonce */
    uint64_t       issued;                    /* milliseconds since 1970 */
    ngx_str_t      backend_id;                /* may be empty */
} ngx_mcp_id_t;

/* Whether a backend's id is within the limit and all visible ASCII. */
ngx_flag_t ngx_mcp_backend_id_valid(const ngx_str_t *backend_id);

/* "host" names the one host that can reach the server; or it is NULL or empty.
 */
ngx_int_t ngx_mcp_id_issue(ngx_pool_t *pool, const ngx_mcp_keyring_t *ring,
                           const ngx_str_t *server, const ngx_str_t *host,
                           const ngx_str_t *backend_id, const ngx_str_t *owner,
                           uint64_t now, ngx_str_t *text);

ngx_mcp_id_status_e ngx_mcp_id_verify(ngx_pool_t              *pool,
                                      const ngx_mcp_keyring_t *ring,
                                      const ngx_str_t         *text,
                                      const ngx_str_t *owner, ngx_mcp_id_t *id);

/* Whether the id names a key of the ring. It computes no MAC. */
ngx_flag_t ngx_mcp_id_key_known(const ngx_mcp_keyring_t *ring,
                                const ngx_str_t         *text);

/* Whether the id's route stands for the server with this address. */
ngx_flag_t ngx_mcp_id_names(const ngx_mcp_id_t *id, const ngx_str_t *server);

/* Whether the id names this host, or none. */
ngx_flag_t ngx_mcp_id_allows_host(const ngx_mcp_id_t *id,
                                  const ngx_str_t    *host);

#endif
