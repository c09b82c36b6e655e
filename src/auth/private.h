/* ngx_http_mcp_auth_module: an OAuth resource server. */

#ifndef NGX_MCP_AUTH_PRIVATE_H
#define NGX_MCP_AUTH_PRIVATE_H

#include "auth/token.h"
#include "http/auth.h"

#define NGX_MCP_WELL_KNOWN "/.well-known/oauth-protected-resource"

/* One mcp_auth directive. */
typedef struct {
    ngx_mcp_expected_t expected; /* of a token */
    ngx_str_t          resource; /* as it was given */
    ngx_str_t          scope;    /* names, with spaces between them */
    ngx_str_t          url;      /* of the metadata */
    ngx_str_t          path;     /* of that, as in r->uri */
    ngx_str_t          metadata; /* the document */
    u_char            *file;     /* where the directive is */
    ngx_uint_t         line;     /* and on which line */
} ngx_mcp_policy_t;

/* What all workers know of a source. It outlives a reload. */
typedef struct {
    ngx_atomic_t refusals[NGX_MCP_CAUSE_COUNT]; /* requests, by cause */
    ngx_atomic_t fetches[2];                    /* good ones, and failed ones */
    ngx_atomic_t version; /* of "text"; 0 if it has none */
    ngx_uint_t   begun;   /* the number of the last fetch that began */
    ngx_atomic_t ended;   /* and of the last that ended */
    ngx_msec_t   began;   /* when the former began */
    ngx_msec_t   pause;   /* from then until the next */
    size_t       len;     /* of "text" */
    u_char       text[];  /* the last JWKS */
} ngx_mcp_source_state_t;

/* Where one issuer's keys come from. */
typedef struct {
    ngx_str_t                 issuer;   /* whose they are */
    ngx_str_t                 name;     /* a file, or a location's URI */
    ngx_flag_t                fetched;  /* it is the latter */
    ngx_http_conf_ctx_t      *server;   /* the block that has that location */
    ngx_http_core_loc_conf_t *location; /* and the location */
    ngx_slab_pool_t          *slab;     /* its zone, for the mutex */
    ngx_mcp_source_state_t   *state;    /* in that zone */
    ngx_mcp_jwks_t            set;      /* this worker's copy of the keys */
    ngx_uint_t                version;  /* of the text that those are from */
    ngx_event_t               timer;    /* starts fetches, and ends late ones */
    ngx_http_request_t       *request;  /* this worker's fetch, or NULL */
    ngx_uint_t                number;   /* of that fetch */
    ngx_msec_t                began;    /* and its start */
    ngx_flag_t                good;     /* it has brought a JWKS */
    ngx_uint_t                status;   /* of its response, or 0 */
} ngx_mcp_source_t;

typedef struct {
    ngx_array_t sources; /* ngx_mcp_source_t * */
} ngx_mcp_auth_main_conf_t;

typedef struct {
    ngx_array_t policies; /* ngx_mcp_policy_t *: whose metadata it serves */
    ngx_array_t sources;  /* ngx_mcp_source_t *: those that it uses */
    ngx_array_t exact;    /* ngx_http_core_loc_conf_t *: "location =" */
} ngx_mcp_auth_srv_conf_t;

typedef struct {
    ngx_mcp_policy_t *policy;  /* NULL if it is off */
    ngx_str_t         keys;    /* a file, or a location's URI */
    ngx_flag_t        fetched; /* it is the latter */
    ngx_mcp_source_t *source;  /* for these three */
} ngx_mcp_auth_loc_conf_t;

/* A token that has been verified. */
typedef struct ngx_mcp_token_s {
    struct ngx_mcp_token_s *next;    /* in its bucket */
    uint32_t                hash;    /* of its end */
    uint32_t                refs;    /* the cache, and each request */
    const ngx_mcp_policy_t *policy;  /* that it has passed */
    const ngx_mcp_source_t *source;  /* of the keys that verified it */
    ngx_uint_t              version; /* of those */
    time_t                  expires; /* "exp" */
    ngx_mcp_claims_t       *claims;  /* its own */
    ngx_queue_t             link;    /* among all, the oldest first */
    size_t                  len;     /* of "text" */
    u_char                  text[];  /* as it was sent */
} ngx_mcp_token_t;

typedef struct {
    const char *label;   /* in the metric */
    ngx_uint_t  status;  /* of the response */
    const char *message; /* for the client and the log */
} ngx_mcp_cause_t;

extern ngx_module_t          ngx_http_mcp_auth_module;
extern const ngx_mcp_cause_t ngx_mcp_causes[];

/* cache.c: a worker's verified tokens. Both give the caller a reference. */

ngx_mcp_token_t *ngx_mcp_token_find(const ngx_mcp_auth_loc_conf_t *conf,
                                    const ngx_str_t               *text);
ngx_mcp_token_t *ngx_mcp_token_add(const ngx_mcp_auth_loc_conf_t *conf,
                                   const ngx_mcp_jwt_t           *jwt);

void ngx_mcp_token_release(ngx_mcp_token_t *token);

/* source.c: an issuer's keys. */

/* Finds or makes the source of a block's settings. */
ngx_mcp_source_t *ngx_mcp_source_add(ngx_conf_t                    *cf,
                                     const ngx_mcp_auth_loc_conf_t *conf);

/* Brings this worker's copy of the keys up to date. */
void ngx_mcp_source_update(ngx_mcp_source_t *source, ngx_log_t *log);

/* fetch.c: mcp_auth_key_request. */

void ngx_mcp_fetch_start(ngx_mcp_source_t *source, ngx_log_t *log);

/* Asks for a fetch that has not begun yet, and returns its number. */
ngx_uint_t ngx_mcp_fetch_ask(ngx_mcp_source_t *source);

/* access.c: a request's token. */

ngx_int_t ngx_mcp_auth_check_handler(ngx_http_request_t *r);
ngx_int_t ngx_mcp_auth_access_handler(ngx_http_request_t *r);
ngx_int_t ngx_mcp_auth_last_access_handler(ngx_http_request_t *r);
ngx_int_t ngx_mcp_auth_check_early(ngx_http_request_t *r);

/* NULL unless it has a valid one. */
const ngx_mcp_token_t *ngx_mcp_token_of(ngx_http_request_t *r);

/* NULL unless it has been refused. */
const ngx_mcp_cause_t *ngx_mcp_refusal_of(ngx_http_request_t *r);

/* Adds a header to the response. The strings must last. */
ngx_table_elt_t *ngx_mcp_auth_header(ngx_http_request_t *r, const char *name,
                                     const char *value);

/* policy.c: the mcp_auth directive. */

char *ngx_mcp_set_auth(ngx_conf_t *cf, ngx_command_t *cmd, void *conf);

/* metadata.c: RFC 9728. */

/* Sets the policy's "url", "path" and "metadata". */
ngx_int_t ngx_mcp_metadata_create(ngx_conf_t *cf, ngx_mcp_policy_t *policy,
                                  size_t origin);

/* Has the server block that is being merged serve it. */
ngx_int_t ngx_mcp_metadata_add(ngx_conf_t *cf, ngx_mcp_policy_t *policy);

ngx_int_t ngx_mcp_metadata_handler(ngx_http_request_t *r);

/* variables.c and metrics.c */

ngx_int_t ngx_mcp_auth_add_variables(ngx_conf_t *cf);
ngx_int_t ngx_mcp_auth_write_metrics(ngx_http_request_t *r, ngx_array_t *text);

#endif
