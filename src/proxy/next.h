/* Decides what follows a failed attempt. It calls nothing of nginx's. */

#ifndef NGX_MCP_PROXY_NEXT_H
#define NGX_MCP_PROXY_NEXT_H

#include "http/request.h"

typedef enum {
    NGX_MCP_AFTER_SEND = 0,  /* a server has failed the request */
    NGX_MCP_AFTER_HANDSHAKE, /* or the opening of its shared session */
    NGX_MCP_AFTER_ROUTING,   /* its session is not where it was */
    NGX_MCP_AFTER_READ,      /* and the store has no newer record */
    NGX_MCP_AFTER_MOVE,      /* no other server has room for the session */
    NGX_MCP_AFTER_RECOVERY,  /* anything else has kept it from one */
    NGX_MCP_AFTER_ALL        /* nothing is left to try now */
} ngx_mcp_after_e;

typedef enum {
    NGX_MCP_NEXT_FAIL = 0,
    NGX_MCP_NEXT_END,    /* fail, and end the session as lost */
    NGX_MCP_NEXT_DENY,   /* fail, since its credentials are not the session's */
    NGX_MCP_NEXT_DELETE, /* answer a DELETE in the server's place */
    NGX_MCP_NEXT_STAY,   /* go to the draining server after all */
    NGX_MCP_NEXT_RETRY,  /* be routed anew */
    NGX_MCP_NEXT_OTHER,  /* the same, without the server that has failed */
    NGX_MCP_NEXT_READ,   /* ask the store whether the session has moved */
    NGX_MCP_NEXT_MOVE,   /* give it another server, with no handshake */
    NGX_MCP_NEXT_REPLAY, /* give it a new backend session */
    NGX_MCP_NEXT_WAIT    /* for a write-back, a rival's move or a server */
} ngx_mcp_next_e;

/* What the decision needs beyond the request's context. */
typedef struct {
    ngx_mcp_after_e        after;   /* what has just happened */
    ngx_mcp_outcome_e      failure; /* how; afterwards, what to fail with */
    const ngx_mcp_query_t *read;    /* for AFTER_READ */

    unsigned trusted:1;    /* its credentials are the session's */
    unsigned remote:1;     /* the session's server is another host's */
    unsigned stranded:1;   /* it is a stream in a worker that is exiting */
    unsigned repeatable:1; /* an initialize that another server could take */
    unsigned overdue:1;    /* it has waited long enough for a write-back */
    unsigned listening:1;  /* a stream whose client counts on it by now */
} ngx_mcp_facts_t;

/* Writes only facts->failure and ctx->attempt. */
ngx_mcp_next_e ngx_mcp_next(ngx_mcp_ctx_t *ctx, ngx_mcp_facts_t *facts);

/* Whether another server could take the request in its own one's place. */
ngx_flag_t ngx_mcp_may_move(const ngx_mcp_ctx_t *ctx);

#endif
