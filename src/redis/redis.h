/*
 * A worker's client of the Redis primary that holds one namespace. It runs Lua
 * scripts, pipelined and in the order given, and never blocks.
 */

#ifndef NGX_MCP_REDIS_REDIS_H
#define NGX_MCP_REDIS_REDIS_H

#include "core/conf.h"

#define NGX_MCP_REDIS_MAX_HOST 255

/*
 * A URL of "mcp_redis": redis[s]://[user@]host[:port][/db] or unix:PATH. The
 * strings point into the parsed text.
 */
typedef struct {
    ngx_flag_t tls;  /* rediss:// */
    ngx_str_t  user; /* still percent-encoded; may be empty */
    ngx_str_t  host; /* without brackets; empty for a unix socket */
    ngx_str_t  path; /* a unix socket's; otherwise empty */
    in_port_t  port; /* 0 for a unix socket */
    ngx_uint_t db;   /* database number */
} ngx_mcp_redis_url_t;

/*
 * Returns NULL, or what is wrong. The message is a constant, because a URL
 * that is refused may hold a password anywhere.
 */
const char *ngx_mcp_redis_parse_url(const ngx_str_t     *text,
                                    ngx_mcp_redis_url_t *url);

/* The arguments of "mcp_redis". */
struct ngx_mcp_redis_conf_s {
    ngx_array_t urls;     /* ngx_mcp_redis_url_t */
    ngx_flag_t  tls;      /* the URLs are rediss:// */
    ngx_str_t   user;     /* ACL user, decoded; empty for the default one */
    ngx_str_t   password; /* empty: no AUTH */
    ngx_uint_t  db;       /* database number */
    ngx_str_t   sentinel; /* the primary's name; empty without Sentinel */
    ngx_str_t   sentinel_user;    /* empty for the default one */
    ngx_str_t  sentinel_password; /* empty: the primary's, if one is demanded */
    ngx_msec_t timeout;           /* longest silence tolerated */
};

typedef struct ngx_mcp_redis_s ngx_mcp_redis_t;

typedef struct {
    const char *name;    /* for the debug log */
    ngx_uint_t  number;  /* its own, below 64 */
    ngx_str_t   source;  /* Lua text */
    u_char      sha[40]; /* hex SHA-1, filled in on first use */
} ngx_mcp_redis_script_t;

/* Valid only until the handler returns. */
typedef struct {
    ngx_str_t  error;    /* why there is no reply; empty on success */
    ngx_str_t *values;   /* the script's flat array; integers as decimal text */
    ngx_uint_t count;    /* number of values */
    ngx_flag_t refused;  /* the error is Redis's own reply */
    ngx_uint_t connects; /* grows whenever a primary is reached anew */
} ngx_mcp_redis_reply_t;

typedef void (*ngx_mcp_redis_handler_pt)(void                  *data,
                                         ngx_mcp_redis_reply_t *reply);

/*
 * Called in the context of the http block, after its own settings are final.
 * Every script gets "keys", which share one hash tag and must last, as KEYS.
 * Nothing connects before a worker's first ngx_mcp_redis_run().
 */
ngx_mcp_redis_t *ngx_mcp_redis_create(ngx_conf_t               *cf,
                                      ngx_mcp_redis_conf_t     *conf,
                                      ngx_mcp_redis_ssl_conf_t *ssl,
                                      ngx_str_t *keys, ngx_uint_t nkeys);

/*
 * Has a client use the connection of another that has the same settings, for as
 * long as one connection can serve both.
 */
void ngx_mcp_redis_share(ngx_mcp_redis_t *redis, ngx_mcp_redis_t *other);

/*
 * Copies "args" and returns NULL: the handler then runs exactly once, from a
 * later event, with an error if Redis is silent for the timeout. Returns why
 * not, without calling it, while the client is known to be down or its queue is
 * full. A client that is down keeps reconnecting by itself.
 */
ngx_str_t *ngx_mcp_redis_run(ngx_mcp_redis_t        *redis,
                             ngx_mcp_redis_script_t *script, ngx_str_t *args,
                             ngx_uint_t nargs, ngx_mcp_redis_handler_pt handler,
                             void *data);

/*
 * Whether its connection is still the one that a reply's "connects" named, and
 * has been given a script within this time.
 */
ngx_flag_t ngx_mcp_redis_is_used(ngx_mcp_redis_t *redis, ngx_uint_t connects,
                                 ngx_msec_t time);

/* At worker exit. A connection's last client fails what is pending on it. */
void ngx_mcp_redis_close(ngx_mcp_redis_t *redis);

#endif
