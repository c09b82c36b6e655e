/* The module's configuration. */

#ifndef NGX_MCP_CORE_CONF_H
#define NGX_MCP_CORE_CONF_H

#include "core/core.h"

#include <ngx_http.h>

typedef struct ngx_mcp_redis_conf_s ngx_mcp_redis_conf_t;

/* The mcp_redis_ssl_* directives. */
typedef struct {
    ngx_flag_t verify;              /* check the server's certificate */
    ngx_uint_t verify_depth;        /* longest chain accepted */
    ngx_flag_t server_name;         /* send SNI */
    ngx_str_t  name;                /* expected name; empty: the host's */
    ngx_uint_t protocols;           /* NGX_SSL_TLSv1_2 and so on */
    ngx_str_t  ciphers;             /* OpenSSL cipher list */
    ngx_str_t  trusted_certificate; /* empty: the system's CAs */
    ngx_str_t  crl;                 /* revocation list */
    ngx_str_t  certificate;         /* client certificate */
    ngx_str_t  certificate_key;     /* its key */
} ngx_mcp_redis_ssl_conf_t;

typedef enum {
    NGX_MCP_MODE_STATEFUL = 0,
    NGX_MCP_MODE_STATELESS,
    NGX_MCP_MODE_SHARED
} ngx_mcp_mode_e;

/* mcp_keep_streams: which GETs stay with a worker that is shutting down. */
typedef enum {
    NGX_MCP_KEEP_OFF = 0,
    NGX_MCP_KEEP_ON,
    NGX_MCP_KEEP_AUTO /* those whose clients are not known to reopen them */
} ngx_mcp_keep_e;

/* Directives of the http and upstream contexts. A time of 0 means "off". */
typedef struct {
    ngx_mcp_redis_conf_t    *redis;     /* NULL: shared memory alone */
    ngx_mcp_redis_ssl_conf_t redis_ssl; /* mcp_redis_ssl_* */
    ngx_array_t             *secrets;   /* ngx_str_t contents, or NULL */
    ngx_array_t             *lost;      /* ngx_mcp_lost_pattern_t, or NULL */

    ngx_flag_t fail_closed;    /* mcp_store_failure closed */
    ngx_msec_t idle_timeout;   /* mcp_idle_timeout */
    ngx_flag_t ignore_streams; /* only calls keep a session alive */
    ngx_flag_t recover;        /* mcp_recover: 0, 1 or the value below */
    ngx_msec_t keep;           /* how long a session stays dormant */
    ngx_flag_t tasks;          /* mcp_tasks */
    ngx_flag_t request_state;  /* mcp_request_state */
    ngx_uint_t ignore_foreign; /* mcp_foreign_ids ignore */

    ngx_uint_t sessions_per_server; /* or NGX_MCP_UNLIMITED */
    ngx_uint_t sessions_per_client; /* or NGX_MCP_UNLIMITED */
    ngx_flag_t evict;               /* make room at a session cap */

    ngx_uint_t streams_per_server;  /* or NGX_MCP_UNLIMITED */
    ngx_uint_t streams_per_client;  /* or NGX_MCP_UNLIMITED */
    ngx_uint_t parked;              /* or NGX_MCP_UNLIMITED */
    ngx_flag_t refuse;              /* overflow=refuse */
    ngx_msec_t stream_idle_timeout; /* mcp_stream_idle_timeout */

    ngx_uint_t queue;         /* mcp_queue; 0 for off */
    ngx_msec_t queue_timeout; /* its timeout= */

    ngx_uint_t call_names; /* mcp_call_metrics: its names=; 0 for off */

    ngx_mcp_upstream_t *upstream; /* set by mcp_affinity */
} ngx_mcp_srv_conf_t;

#define NGX_MCP_RECOVER_NOTIFY 2

/* A location that passes to an upstream, for requests that have no client. */
typedef struct {
    uint32_t   id;            /* equal wherever the configuration is */
    ngx_str_t  name;          /* the location's name */
    ngx_flag_t has_path;      /* which is a path, and no expression or label */
    ngx_http_conf_ctx_t conf; /* without error_page and post_action */
    ngx_http_handler_pt handler; /* proxy_pass, fastcgi_pass or uwsgi_pass */
} ngx_mcp_location_t;

/* mcp_health_check. */
typedef struct {
    ngx_msec_t          interval; /* between probes; 0 for off */
    ngx_msec_t          timeout;  /* of one */
    ngx_uint_t          fails;    /* in a row, that make a server unhealthy */
    ngx_uint_t          passes;   /* in a row, that make it healthy again */
    ngx_str_t           uri;      /* empty for the default probe */
    ngx_mcp_location_t *location; /* that probes pass through */
    ngx_str_t           host; /* their Host; empty for the server's address */
    u_char             *file; /* where the directive stands, for messages */
    ngx_uint_t          line; /* its line */
} ngx_mcp_health_conf_t;

/* An upstream with mcp_affinity. */
struct ngx_mcp_upstream_s {
    ngx_str_t                     name;      /* the upstream's name */
    ngx_str_t                     space;     /* the namespace: name= */
    ngx_mcp_mode_e                mode;      /* stateless or shared */
    ngx_flag_t                    owned;     /* some location has mcp_owner */
    ngx_flag_t                    keyed;     /* some location has mcp_key */
    ngx_mcp_srv_conf_t           *conf;      /* merged with the http block's */
    ngx_http_upstream_srv_conf_t *uscf;      /* nginx's own */
    ngx_array_t                   locations; /* ngx_mcp_location_t * */
    ngx_mcp_health_conf_t        *health;    /* or NULL */
    ngx_mcp_keyring_t             keyring;   /* set when the zone is ready */
    ngx_shm_zone_t               *shm;       /* its "data" is this upstream */
    struct ngx_mcp_zone_s        *zone;      /* in "shm", once that is ready */
    ngx_shm_zone_t               *calls;     /* of mcp_call_metrics, or NULL */
    ngx_log_t                    *log;       /* the http block's error_log */

    ngx_http_upstream_init_pt      init_upstream; /* the balancer's */
    ngx_http_upstream_init_peer_pt init_peer;     /* the balancer's */

    struct ngx_mcp_state_s *state; /* its files in mcp_state_path */

    /* the worker's state */
    struct ngx_mcp_store_s  *store;
    struct ngx_mcp_worker_s *worker;
};

typedef struct {
    ngx_array_t upstreams; /* ngx_mcp_upstream_t * */
    ngx_array_t
        entrances;      /* ngx_http_core_loc_conf_t *: those that a URI finds */
    ngx_array_t copies; /* indexes of variables that hold what is rewritten */
    ngx_array_t ids;    /* and of those that may hold a backend's session id */
    ngx_str_t   state_path; /* mcp_state_path; empty for off */

    ngx_flag_t drop_invalid; /* mcp_drop_invalid_headers; may be unset */
} ngx_mcp_main_conf_t;

typedef struct {
    ngx_str_t           name;     /* the argument of "mcp"; empty for off */
    ngx_mcp_upstream_t *upstream; /* NULL where the module does not act */
    ngx_mcp_location_t *location; /* this location, or the one around an "if" */

    void **without_error_page; /* r->loc_conf while the module has a request */
    ngx_flag_t lifted;   /* nginx enters it without client_max_body_size */
    void     **loc_conf; /* its real settings then; NULL in limit_except */

    u_char    *file;        /* where "mcp" stands, for messages */
    ngx_uint_t line;        /* its line */
    ngx_flag_t in_location; /* it stands in this very location */

    struct ngx_mcp_tool_rules_s *tools; /* mcp_allow_tool and so on, or NULL */

    ngx_http_complex_value_t *owner;           /* mcp_owner, or NULL */
    ngx_http_complex_value_t *key;             /* mcp_key, or NULL */
    ngx_array_t              *remember;        /* lower-case names, or NULL */
    ngx_mcp_health_conf_t    *health;          /* not inherited; or NULL */
    ngx_msec_t                heartbeat;       /* 0 for off */
    ngx_flag_t                streams_only;    /* it leaves calls alone */
    ngx_flag_t                require_session; /* mcp_require_session */
    ngx_flag_t                inspect;         /* mcp_inspect */
    ngx_uint_t                keep_streams;    /* ngx_mcp_keep_e */
    ngx_str_t                 endpoint_from;   /* mcp_endpoint_rewrite */
    ngx_str_t                 endpoint_to;     /* its replacement */
    ngx_str_t                 error_message;   /* mcp_error */
    ngx_flag_t                admin_write;     /* mcp_admin write */
    ngx_flag_t warned; /* this worker has said that the body is read too late */
} ngx_mcp_loc_conf_t;

extern ngx_module_t ngx_http_mcp_module;

#endif
