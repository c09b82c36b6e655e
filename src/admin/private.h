/* One request to the API of mcp_admin, and what answers each kind. */

#ifndef NGX_MCP_ADMIN_API_H
#define NGX_MCP_ADMIN_API_H

#include "protocol/document.h"
#include "store/store.h"

typedef struct ngx_mcp_api_s ngx_mcp_api_t;

/* Sooner or later it finishes or fails the call, which frees it. */
typedef void (*ngx_mcp_api_pt)(ngx_mcp_api_t *api);

struct ngx_mcp_api_s {
    ngx_http_request_t *r;      /* the request */
    ngx_str_t           body;   /* a POST's JSON object, or else empty */
    ngx_mcp_doc_t      *doc;    /* the response so far */
    ngx_mcp_query_t     query;  /* its pool is reset for each page */
    ngx_event_t         event;  /* runs "next" */
    ngx_mcp_api_pt      next;   /* the step that has been put off */
    ngx_mcp_hash_t      client; /* whose sessions are meant; empty for all */
    uint64_t            cursor; /* where the next page begins */
    ngx_uint_t          limit;  /* how many sessions to list */
    ngx_uint_t          count;  /* sessions listed or ended so far */
    ngx_flag_t          ended;  /* the ended ones are listed */
    ngx_mcp_query_pt loaded; /* hears of the session that a label stands for */
};

/* NULL if memory is short. */
ngx_mcp_api_t *ngx_mcp_api_create(ngx_http_request_t *r);

/*
 * A parameter from a POST's body or a GET's query, as text. It is empty if it
 * is absent or null.
 */
ngx_str_t ngx_mcp_api_param(ngx_mcp_api_t *api, const char *name);

/* Goes on in the event loop's next round, so that other work gets its turn. */
void ngx_mcp_api_defer(ngx_mcp_api_t *api, ngx_mcp_api_pt next);

void ngx_mcp_api_finish(ngx_mcp_api_t *api);
void ngx_mcp_api_fail(ngx_mcp_api_t *api, ngx_uint_t status, const char *error,
                      const char *message);

/* Fails the call as a result other than OK deserves. */
void ngx_mcp_api_fail_store(ngx_mcp_api_t *api, ngx_mcp_result_e result);

#define ngx_mcp_api_reject(api, message)                                       \
    ngx_mcp_api_fail(api, NGX_HTTP_BAD_REQUEST, "bad_request", message)

/* Write the members "key" and "label", and the latter alone. */
void ngx_mcp_api_name_session(ngx_mcp_api_t *api, const ngx_mcp_hash_t *key);
void ngx_mcp_api_label_session(ngx_mcp_api_t *api, const ngx_mcp_hash_t *key);

/* Why a POST may have been sent by another site, or NULL. */
const char *ngx_mcp_admin_cross_site(ngx_http_request_t *r);

ngx_int_t ngx_mcp_admin_page(ngx_http_request_t *r);

void ngx_mcp_api_status(ngx_mcp_api_t *api);
void ngx_mcp_api_drain(ngx_mcp_api_t *api);
void ngx_mcp_api_undrain(ngx_mcp_api_t *api);

void ngx_mcp_api_sessions(ngx_mcp_api_t *api);
void ngx_mcp_api_lookup(ngx_mcp_api_t *api);
void ngx_mcp_api_end(ngx_mcp_api_t *api);
void ngx_mcp_api_end_owner(ngx_mcp_api_t *api);

#endif
