/*
 * What the files of admin/ share. A json_t is NULL once memory has run short,
 * and each function that is given one takes it over.
 */

#ifndef NGX_MCP_ADMIN_ADMIN_H
#define NGX_MCP_ADMIN_ADMIN_H

#include "store/figures.h"

#include <jansson.h>

/* The content handlers of mcp_metrics and mcp_admin. */
ngx_int_t ngx_mcp_metrics_handler(ngx_http_request_t *r);
ngx_int_t ngx_mcp_admin_handler(ngx_http_request_t *r);

typedef struct ngx_mcp_api_s ngx_mcp_api_t;

/* Sooner or later it finishes or fails the call, which frees it. */
typedef void (*ngx_mcp_api_pt)(ngx_mcp_api_t *api);

struct ngx_mcp_api_s {
    ngx_http_request_t *r;    /* the request */
    ngx_str_t           body; /* a POST's JSON object, or else empty */
    json_t          *doc;   /* kept for the response while the store is asked */
    ngx_mcp_query_t  query; /* its pool is reset for each page */
    ngx_event_t      event; /* runs "next" */
    ngx_mcp_api_pt   next;  /* the step that has been put off */
    ngx_mcp_hash_t   client; /* whose sessions are meant; empty for all */
    uint64_t         cursor; /* where the next page begins */
    ngx_uint_t       limit;  /* how many sessions to list */
    ngx_uint_t       count;  /* sessions listed or ended so far */
    ngx_flag_t       ended;  /* the ended ones are listed */
    ngx_flag_t       revoke; /* the listed ones are to be ended */
    ngx_mcp_query_pt loaded; /* hears of the session that a label stands for */
};

/* The objects of the status that hold figures. */
typedef enum {
    NGX_MCP_OBJECT_UPSTREAM = 1,
    NGX_MCP_OBJECT_STORE,
    NGX_MCP_OBJECT_SERVER
} ngx_mcp_object_e;

/* api.c */

/* NULL if memory is short. */
ngx_mcp_api_t *ngx_mcp_api_create(ngx_http_request_t *r);

/*
 * A parameter from a POST's body or a GET's query, as text. It is empty if it
 * is absent or null.
 */
ngx_str_t ngx_mcp_api_param(ngx_mcp_api_t *api, const char *name);

/* Goes on in the event loop's next round, so that other work gets its turn. */
void ngx_mcp_api_defer(ngx_mcp_api_t *api, ngx_mcp_api_pt next);

void ngx_mcp_api_send(ngx_mcp_api_t *api, ngx_uint_t status, json_t *doc);
void ngx_mcp_api_fail(ngx_mcp_api_t *api, ngx_uint_t status, const char *error,
                      const char *message);

/* Fails the call as a result other than OK deserves. */
void ngx_mcp_api_fail_store(ngx_mcp_api_t *api, ngx_mcp_result_e result);

#define ngx_mcp_api_finish(api, doc) ngx_mcp_api_send(api, NGX_HTTP_OK, doc)
#define ngx_mcp_api_reject(api, message)                                       \
    ngx_mcp_api_fail(api, NGX_HTTP_BAD_REQUEST, "bad_request", message)

/* Takes any bytes: invalid UTF-8 becomes '?', and an empty string null. */
json_t *ngx_mcp_api_text(const ngx_str_t *text);

/* Seconds since 1970; 0 becomes null. */
#define ngx_mcp_api_time(time) ((time) ? json_integer(time) : json_null())

/* Adds the members of an object that is given as to json_pack(). */
json_t *ngx_mcp_api_add(json_t *object, const char *format, ...);

json_t *ngx_mcp_api_push(json_t *array, json_t *element);

/* describe.c */

/* By ngx_mcp_reason_e. */
extern const char *const ngx_mcp_reason_names[NGX_MCP_REASONS];

/* An object with the members "key" and "label". */
json_t *ngx_mcp_name_session(const ngx_mcp_hash_t *key);

/* The record is live, dormant or ended. */
json_t *ngx_mcp_describe(const ngx_mcp_record_t *record);

/*
 * The same, with what becomes of the session's next request, and why. "id" and
 * "owner" are empty unless they were given.
 */
json_t *ngx_mcp_explain(ngx_mcp_api_t *api, const ngx_str_t *id,
                        const ngx_str_t *owner);

/* For a key with no record. */
json_t *ngx_mcp_explain_unknown(ngx_mcp_api_t *api, const ngx_str_t *id,
                                const ngx_str_t *owner);

/* metrics.c */

/* "from" is an ngx_mcp_row_t for a server, and else an ngx_mcp_figures_t. */
json_t *ngx_mcp_add_figures(json_t *object, ngx_mcp_object_e kind, void *from);

/* page.c, servers.c, rebalance.c and sessions.c */

ngx_int_t ngx_mcp_admin_page(ngx_http_request_t *r);

void ngx_mcp_api_status(ngx_mcp_api_t *api);
void ngx_mcp_api_drain(ngx_mcp_api_t *api);
void ngx_mcp_api_undrain(ngx_mcp_api_t *api);
void ngx_mcp_api_rebalance(ngx_mcp_api_t *api);

void ngx_mcp_api_sessions(ngx_mcp_api_t *api);
void ngx_mcp_api_lookup(ngx_mcp_api_t *api);
void ngx_mcp_api_end(ngx_mcp_api_t *api);
void ngx_mcp_api_end_owner(ngx_mcp_api_t *api);

#endif
