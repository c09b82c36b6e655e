/*
 * The action "rebalance". It counts the sessions page by page, answers, and
 * then bids them leave one by one. Each step has a turn of the event loop.
 */

#include "admin/admin.h"
#include "admin/shares.h"
#include "store/leaving.h"

#define PAGE 250
#define TICK 100

/* Sessions that are on their way at one time. */
#define WINDOW 512

/* One that has not left after this long is busy, and another is tried. */
#define LEAVE_TIME (6 * NGX_MCP_SPREAD_TIME)
#define MAX_TRIES 3

typedef struct {
    ngx_mcp_movable_t *session; /* which one */
    ngx_mcp_share_t   *from;    /* its server */
    ngx_mcp_share_t   *to;      /* its next one */
    ngx_msec_t         bidden;  /* when it was told */
} move_t;

typedef struct job_s job_t;

struct job_s {
    ngx_mcp_upstream_t *up;      /* the upstream */
    ngx_mcp_api_t      *api;     /* NULL once it is answered, or has gone */
    ngx_pool_cleanup_t *cleanup; /* of its request */
    ngx_event_t         event;   /* takes the steps */
    void (*step)(job_t *job); /* the next one; NULL while the store is asked */
    ngx_mcp_result_e  result; /* of what it was asked */
    ngx_mcp_query_t   query;  /* lists; its pool is reset for each page */
    ngx_mcp_query_t   lock;   /* keeps a second job out, on all edges */
    ngx_mcp_hash_t    token;  /* names this one there */
    ngx_msec_t        locked; /* when it was last taken, or 0 */
    ngx_mcp_update_t *update; /* while one is under way */
    ngx_mcp_shares_t  shares; /* its pool holds the job */
    ngx_uint_t        begun;  /* moves ever put in the ring */
    ngx_uint_t        reviewed;      /* and taken out */
    ngx_uint_t        moved;         /* of those, the ones that have happened */
    move_t            moves[WINDOW]; /* the ring */
};

static void count_page(job_t *job);
static void move_next(job_t *job);

static void
go_on(job_t *job, void (*step)(job_t *job), ngx_mcp_result_e result)
{
    ngx_event_t *ev = &job->event;

    job->step = step;
    job->result = result;

    ngx_post_event(ev, &ngx_posted_next_events);
}

static void
on_request_gone(void *data)
{
    ((job_t *) data)->api = NULL;
}

/* Answers the request, if it still waits. */
static void
answer(job_t *job, ngx_uint_t moving)
{
    ngx_connection_t *c;
    ngx_mcp_api_t    *api = job->api;

    if (api == NULL) {
        return;
    }

    c = api->r->connection;

    job->api = NULL;
    job->cleanup->handler = NULL;

    if (job->result == NGX_MCP_RESULT_OK && !ngx_exiting) {
        ngx_mcp_api_finish(api,
                           json_pack("{sI}", "moving", (json_int_t) moving));

    } else if (job->result == NGX_MCP_RESULT_CONFLICT || ngx_exiting) {
        ngx_mcp_api_fail(api, NGX_HTTP_CONFLICT, "try_later",
                         ngx_exiting ? "nginx is being reloaded or stopped"
                                     : "Another rebalance is under way");

    } else {
        ngx_mcp_api_fail_store(api, job->result);
    }

    ngx_http_run_posted_requests(c);
}

/* Sessions that have been bidden to leave still do, without the job. */
static void
finish(job_t *job)
{
    if (job->begun) {
        ngx_log_error(NGX_LOG_NOTICE, job->up->log, 0,
                      "mcp rebalance of \"%V\" has %s, and moved %ui sessions",
                      &job->up->name,
                      job->result || ngx_exiting ? "been cut short" : "ended",
                      job->moved);
    }

    if (job->update) {
        job->update->handler = NULL;
    }

    ngx_mcp_store_cancel(&job->query);
    ngx_mcp_store_cancel(&job->lock);
    ngx_mcp_store_unlock(job->up, &job->lock.record.key, &job->token, 0);

    answer(job, 0);

    ngx_mcp_event_cancel(&job->event);
    ngx_destroy_pool(job->query.pool);
    ngx_destroy_pool(job->shares.pool);
}

static void
on_bidden(ngx_mcp_update_t *update)
{
    job_t           *job = update->data;
    move_t          *move = &job->moves[job->begun % WINDOW];
    ngx_mcp_result_e result = update->query.result;

    job->update = NULL;

    if (result == NGX_MCP_RESULT_OK) {
        move->bidden = ngx_current_msec;
        job->begun++;
        ngx_mcp_leaving_release(job->up, &move->session->key, 1);
    }

    /* one that has ended or moved since the count has made room by itself */
    go_on(job, move_next,
          result == NGX_MCP_RESULT_NONE ? NGX_MCP_RESULT_OK : result);
}

static void
on_reviewed(ngx_mcp_update_t *update)
{
    job_t           *job = update->data;
    move_t          *move = &job->moves[job->reviewed++ % WINDOW];
    ngx_mcp_result_e result = update->query.result;

    job->update = NULL;

    if (result == NGX_MCP_RESULT_NONE) {
        result = NGX_MCP_RESULT_OK;
        job->moved++;

    } else if (result == NGX_MCP_RESULT_OK) {
        ngx_mcp_debug_key(job->up->log, &move->session->key,
                          "rebalance leaves a busy session");

        move->from->surplus++;
        move->to->surplus--;

        if (++move->session->tries < MAX_TRIES) {
            move->session->node.key = ngx_current_msec;
            ngx_rbtree_insert(&move->from->movable, &move->session->node);
        }
    }

    go_on(job, move_next, result);
}

static void
move_next(job_t *job)
{
    ngx_mcp_update_t *update;
    move_t           *move = &job->moves[job->reviewed % WINDOW];
    ngx_uint_t        open = job->begun - job->reviewed;
    ngx_flag_t        due = open && ngx_mcp_since(move->bidden) >= LEAVE_TIME;

    if (due) {
        ngx_mcp_leaving_release(job->up, &move->session->key, 0);

    } else if (open == WINDOW) {
        job->step = move_next;
        return;

    } else {
        move = &job->moves[job->begun % WINDOW];
        move->session =
            ngx_mcp_shares_next(&job->shares, &move->from, &move->to);

        if (move->session == NULL) {
            job->step = open ? move_next : finish;
            return;
        }

        ngx_mcp_debug_key(job->up->log, &move->session->key,
                          "rebalance moves it from \"%V\" to \"%V\"",
                          &move->from->name.str, &move->to->name.str);
    }

    update =
        ngx_mcp_update_create(job->up, &move->session->key,
                              due ? ngx_mcp_edit_stay : ngx_mcp_edit_leave);
    if (update == NULL) {
        go_on(job, finish, NGX_MCP_RESULT_ERROR);
        return;
    }

    update->values.header.generation = move->session->generation;
    update->values.server = move->to->name.str;
    update->strict = 1;
    update->fresh = 1;
    update->handler = due ? on_reviewed : on_bidden;
    update->data = job;

    job->update = update;
    ngx_mcp_update_run(update);
}

static void
divide(job_t *job)
{
    ngx_uint_t moving =
        ngx_mcp_shares_divide(&job->shares, job->up->conf->sessions_per_server);

    ngx_log_error(NGX_LOG_NOTICE, job->up->log, 0,
                  "mcp admin rebalances \"%V\": %ui sessions are to move",
                  &job->up->name, moving);

    if (moving == 0) {
        finish(job);
        return;
    }

    answer(job, moving);
    go_on(job, move_next, NGX_MCP_RESULT_OK);
}

static void
on_page(ngx_mcp_query_t *q)
{
    job_t           *job = q->data;
    ngx_uint_t       i;
    ngx_mcp_result_e result = q->result;

    for (i = 0; result == NGX_MCP_RESULT_OK && i < q->items->nelts; i++) {
        if (ngx_mcp_shares_add(&job->shares,
                               (ngx_mcp_item_t *) q->items->elts + i)
            != NGX_OK)
        {
            result = NGX_MCP_RESULT_ERROR;
        }
    }

    go_on(job, q->cursor ? count_page : divide, result);
}

static void
count_page(job_t *job)
{
    ngx_reset_pool(job->query.pool);
    ngx_mcp_store_list(&job->query, job->query.cursor, NULL, PAGE, 0);
}

/* A renewal that has failed ends the job at its next event. */
static void
on_lock(ngx_mcp_query_t *q)
{
    job_t *job = q->data;

    if (job->locked == 0) {
        job->locked = ngx_current_msec | 1;
        go_on(job, count_page, q->result);
    }
}

static void
on_job_event(ngx_event_t *ev)
{
    job_t *job = ev->data;

    void (*step)(job_t * job) = job->step;

    if (job->result == NGX_MCP_RESULT_OK) {
        job->result = job->lock.result;
    }

    if (job->result != NGX_MCP_RESULT_OK || ngx_exiting) {
        finish(job);
        return;
    }

    ngx_add_timer(ev, TICK);

    if (job->locked && job->lock.op == NULL
        && ngx_mcp_since(job->locked) > NGX_MCP_LOCK_TIME / 3)
    {
        job->locked = ngx_current_msec | 1;
        ngx_mcp_store_lock(&job->lock, &job->token);
    }

    if (step) {
        job->step = NULL;
        step(job);
    }
}

void
ngx_mcp_api_rebalance(ngx_mcp_api_t *api)
{
    job_t              *job;
    ngx_pool_t         *pool, *pages = NULL;
    ngx_pool_cleanup_t *cln;
    ngx_mcp_upstream_t *up = api->query.up;

    if (!up->conf->recover) {
        ngx_mcp_api_fail(api, NGX_HTTP_CONFLICT, "recovery_off",
                         "Sessions can move only with \"mcp_recover\"");
        return;
    }

    cln = ngx_pool_cleanup_add(api->r->pool, 0);
    pool = cln ? ngx_create_pool(16 * NGX_DEFAULT_POOL_SIZE, up->log) : NULL;
    job = pool ? ngx_pcalloc(pool, sizeof(job_t)) : NULL;

    if (job && ngx_mcp_shares_init(&job->shares, up, pool) == NGX_OK) {
        pages = ngx_create_pool(NGX_DEFAULT_POOL_SIZE, up->log);
    }

    if (pages == NULL) {
        if (pool) {
            ngx_destroy_pool(pool);
        }

        ngx_mcp_api_fail_store(api, NGX_MCP_RESULT_ERROR);
        return;
    }

    cln->handler = on_request_gone;
    cln->data = job;

    job->up = up;
    job->api = api;
    job->cleanup = cln;
    job->query = (ngx_mcp_query_t){
        .up = up, .pool = pages, .handler = on_page, .data = job};

    /* no session has the empty key */
    job->lock = (ngx_mcp_query_t){
        .up = up, .pool = pool, .handler = on_lock, .data = job};

    /* an exiting worker waits for the timer, which frees the job */
    ngx_mcp_event_init(&job->event, on_job_event, job, up->log);
    ngx_add_timer(&job->event, TICK);

    ngx_mcp_worker_token(up, &job->token);
    ngx_mcp_store_lock(&job->lock, &job->token);
}
