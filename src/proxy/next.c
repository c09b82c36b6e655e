#include "proxy/private.h"

#define MAX_ADMISSIONS 4
#define MAX_INITIALIZES 3

/* Others may move the session while a request is on its way to it. */
#define MAX_FAILOVERS 8

ngx_flag_t
ngx_mcp_may_move(const ngx_mcp_ctx_t *ctx)
{
    return ctx->kind != NGX_MCP_KIND_TASK && !ctx->legacy
           && (!ngx_mcp_in_session(ctx) || ctx->up->conf->recover
               || ctx->record.backend_id.len == 0);
}

static ngx_mcp_next_e
fail_with(ngx_mcp_facts_t *f, ngx_mcp_outcome_e failure)
{
    f->failure = failure;

    return NGX_MCP_NEXT_FAIL;
}

/* A session that cannot leave a draining server stays there. */
static ngx_mcp_next_e
after_recovery(ngx_mcp_ctx_t *ctx, ngx_mcp_facts_t *f,
               ngx_mcp_outcome_e failure)
{
    /* under mcp_queue it waits, so that even a lone server can be emptied */

    if (ctx->attempt.failover == NGX_MCP_FAILOVER_DRAINING
        && !(ctx->attempt.unserved && ctx->up->conf->queue))
    {
        return NGX_MCP_NEXT_STAY;
    }

    return fail_with(f, failure);
}

static ngx_mcp_next_e
after_routing(ngx_mcp_ctx_t *ctx, ngx_mcp_facts_t *f)
{
    ngx_mcp_failover_e failover = ctx->attempt.failover;

    /* a newer configuration may have the server, and must keep the session */

    if (f->stranded
        && (failover == NGX_MCP_FAILOVER_MISSING
            || failover == NGX_MCP_FAILOVER_GONE))
    {
        return fail_with(f, NGX_MCP_STREAM_SHUTDOWN);
    }

    if (++ctx->attempt.failovers > MAX_FAILOVERS) {
        return fail_with(f, failover == NGX_MCP_FAILOVER_UNREACHABLE
                                ? NGX_MCP_SERVER_UNREACHABLE
                                : NGX_MCP_RECOVERY_FAILED);
    }

    if (ctx->shared && failover == NGX_MCP_FAILOVER_LOST) {
        return NGX_MCP_NEXT_REPLAY;
    }

    if (ctx->record.backend_id.len || ctx->legacy
        || (failover == NGX_MCP_FAILOVER_MISSING
            && ctx->up->mode == NGX_MCP_MODE_SHARED && f->remote))
    {
        return NGX_MCP_NEXT_READ;
    }

    return failover == NGX_MCP_FAILOVER_DORMANT && !f->trusted
               ? NGX_MCP_NEXT_DENY
               : NGX_MCP_NEXT_MOVE;
}

static ngx_mcp_next_e
after_send(ngx_mcp_ctx_t *ctx, ngx_mcp_facts_t *f)
{
    ngx_mcp_attempt_t *attempt = &ctx->attempt;
    ngx_flag_t         absent = f->failure == NGX_MCP_SERVER_UNREACHABLE
                        || f->failure == NGX_MCP_SERVER_GONE;

    /* it has had a refusal, which a dead server must not cost its client */

    if (absent && ctx->route.refusers && (!ctx->route.sent || ctx->ops->retries)
        && attempt->failovers++ < NGX_MCP_MAX_ATTEMPTS)
    {
        return NGX_MCP_NEXT_OTHER;
    }

    if (ctx->kind == NGX_MCP_KIND_INITIALIZE) {
        /* another worker was quicker to take the room that had been made */

        if (f->failure == NGX_MCP_SERVERS_FULL && ctx->up->conf->evict
            && attempt->admissions++ < MAX_ADMISSIONS)
        {
            return NGX_MCP_NEXT_RETRY;
        }

        if (f->failure == NGX_MCP_SERVER_TIMEOUT
            && ++attempt->failovers < MAX_INITIALIZES && f->repeatable)
        {
            return NGX_MCP_NEXT_RETRY;
        }

        /* its key's server */
        if (absent && ctx->route.preferred && !ctx->route.sent
            && attempt->failovers++ < NGX_MCP_MAX_ATTEMPTS)
        {
            return NGX_MCP_NEXT_OTHER;
        }

        return fail_with(f, absent ? NGX_MCP_SERVERS_DOWN : f->failure);
    }

    if (!ngx_mcp_in_session(ctx)) {
        if (absent && ctx->route.preferred
            && (!ctx->route.sent || ctx->ops->retries)
            && attempt->failovers++ < NGX_MCP_MAX_ATTEMPTS)
        {
            return NGX_MCP_NEXT_OTHER;
        }

        return fail_with(f, absent || f->failure == NGX_MCP_SERVERS_DOWN
                                ? NGX_MCP_SERVER_UNREACHABLE
                                : f->failure);
    }

    if (f->failure == NGX_MCP_SESSION_LOST) {
        attempt->failover = NGX_MCP_FAILOVER_LOST;

    } else if (f->failure == NGX_MCP_SERVER_UNREACHABLE) {
        attempt->failover = NGX_MCP_FAILOVER_UNREACHABLE;

    } else if (f->failure == NGX_MCP_SERVER_GONE) {
        attempt->failover = NGX_MCP_FAILOVER_MISSING;

    } else {
        return NGX_MCP_NEXT_FAIL; /* the request may have run */
    }

    return after_routing(ctx, f);
}

static ngx_mcp_next_e
after_read(ngx_mcp_ctx_t *ctx, ngx_mcp_facts_t *f)
{
    const ngx_mcp_query_t   *q = f->read;
    ngx_mcp_record_header_t *header = &ctx->record.header;
    ngx_mcp_failover_e       failover = ctx->attempt.failover;
    ngx_mcp_outcome_e        outcome = NGX_MCP_SERVER_GONE;

    ngx_flag_t lost = failover == NGX_MCP_FAILOVER_LOST;
    ngx_flag_t draining = failover == NGX_MCP_FAILOVER_DRAINING;
    ngx_flag_t recovers = ctx->up->conf->recover && !ctx->legacy;
    ngx_flag_t deletes = ctx->r->method == NGX_HTTP_DELETE && !ctx->legacy;
    ngx_flag_t rebuilt = ngx_mcp_record_rebuilt(header);
    ngx_flag_t bodiless =
        !deletes && q->body.len == 0 && !ngx_mcp_hash_empty(&header->body);

    if (ctx->record.backend_id.len == 0 && !ctx->legacy) {
        return NGX_MCP_NEXT_MOVE;
    }

    /* the session may have moved, or another edge be about to write it back */

    if (q->trust == NGX_MCP_READ_UNAVAILABLE && recovers
        && (rebuilt || !deletes)) {
        return after_recovery(ctx, f, NGX_MCP_STORE_UNAVAILABLE);
    }

    /* a copy of an evicted record may be older than another edge's */

    if (q->trust == NGX_MCP_READ_MAYBE_STALE
        && ((recovers && (rebuilt || bodiless))
            || ((recovers || lost) && ngx_mcp_store_has_evicted(q))))
    {
        return draining || f->overdue
                   ? after_recovery(ctx, f, NGX_MCP_STORE_UNAVAILABLE)
                   : NGX_MCP_NEXT_WAIT;
    }

    if (lost) {
        outcome = NGX_MCP_SESSION_LOST;

    } else if (failover == NGX_MCP_FAILOVER_UNREACHABLE) {
        outcome = NGX_MCP_SERVER_UNREACHABLE;

    } else if (failover == NGX_MCP_FAILOVER_DORMANT) {
        outcome = ngx_mcp_outcome_of(header->reason);
    }

    if (ctx->adopted || (!recovers && !deletes && !lost)) {
        return after_recovery(ctx, f, outcome);
    }

    if (!f->trusted) {
        return draining ? NGX_MCP_NEXT_STAY : NGX_MCP_NEXT_DENY;
    }

    if (deletes && (recovers || !lost)) {
        return NGX_MCP_NEXT_DELETE;
    }

    if (!recovers || q->body.len == 0) {
        f->failure = recovers && outcome != NGX_MCP_SERVER_UNREACHABLE
                         ? NGX_MCP_NOT_RECOVERABLE
                         : outcome;

        return lost ? NGX_MCP_NEXT_END : after_recovery(ctx, f, f->failure);
    }

    if (ctx->attempt.recovered) {
        ctx->attempt.unserved = failover == NGX_MCP_FAILOVER_UNREACHABLE;
        return after_recovery(ctx, f, NGX_MCP_RECOVERY_FAILED);
    }

    return NGX_MCP_NEXT_REPLAY;
}

static ngx_flag_t
may_wait(ngx_mcp_ctx_t *ctx, ngx_mcp_facts_t *f)
{
    ngx_mcp_outcome_e failure = f->failure;

    /* a stream outwaits what may pass, since clients never retry one */

    if (ctx->ops->retries) {
        if (ctx->kind != NGX_MCP_KIND_GET) {
            return f->listening;
        }

        if (failure == NGX_MCP_STORE_UNAVAILABLE) {
            return f->listening || !ctx->up->conf->fail_closed;
        }

        return ngx_mcp_outcomes[failure].status >= NGX_MCP_IN_BAND
               && failure != NGX_MCP_STREAM_REFUSED;
    }

    /* a legacy session has ended with the stream of its unreachable server */

    return ctx->up && ctx->up->conf->queue && !ctx->route.sent
           && (failure == NGX_MCP_SERVER_BUSY
               || failure == NGX_MCP_SERVER_FAILED
               || failure == NGX_MCP_SERVERS_DOWN
               || (failure == NGX_MCP_SERVER_UNREACHABLE && !ctx->legacy)
               || (failure == NGX_MCP_RECOVERY_FAILED
                   && ctx->attempt.unserved));
}

ngx_mcp_next_e
ngx_mcp_next(ngx_mcp_ctx_t *ctx, ngx_mcp_facts_t *f)
{
    switch (f->after) {

    case NGX_MCP_AFTER_SEND:
        return after_send(ctx, f);

    case NGX_MCP_AFTER_HANDSHAKE:
        ctx->attempt.recovered = 0;

        if (ctx->kind == NGX_MCP_KIND_INITIALIZE) {
            return f->failure == NGX_MCP_STORE_UNAVAILABLE ? NGX_MCP_NEXT_FAIL
                                                           : NGX_MCP_NEXT_OTHER;
        }

        return f->failure == NGX_MCP_RECOVERY_REFUSED
                   ? fail_with(f, NGX_MCP_RECOVERY_FAILED)
                   : after_send(ctx, f);

    case NGX_MCP_AFTER_ROUTING:
        return after_routing(ctx, f);

    case NGX_MCP_AFTER_READ:
        return after_read(ctx, f);

    case NGX_MCP_AFTER_MOVE:
        if (f->failure == NGX_MCP_SERVERS_DOWN) {
            ctx->attempt.unserved = 1;
            return after_recovery(ctx, f, NGX_MCP_SERVER_UNREACHABLE);
        }

        /* another request of the session may have taken the room for it */

        return ctx->attempt.failovers == 1
                   ? NGX_MCP_NEXT_WAIT
                   : after_recovery(ctx, f, NGX_MCP_RECOVERY_FAILED);

    case NGX_MCP_AFTER_RECOVERY:
        return after_recovery(ctx, f, f->failure);

    default:
        if (may_wait(ctx, f)) {
            return NGX_MCP_NEXT_WAIT;
        }

        /* a listen is a call, and asks for no new session */

        if (ctx->kind == NGX_MCP_KIND_LISTEN
            && f->failure == NGX_MCP_SERVERS_DOWN) {
            f->failure = NGX_MCP_SERVER_UNREACHABLE;
        }

        return NGX_MCP_NEXT_FAIL;
    }
}
