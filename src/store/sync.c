/*
 * The edge's periodic exchange with Redis, which its workers take in turns:
 * it reports use, reads the change log and asks about the servers.
 */

#include "store/private.h"

/* An edge that has no session, and has asked nothing for a while, rests. */
#define WAKE_TIME 1000

/* A reply that took longer does not tell the time. */
#define PROMPT 1000

/* A lesser change of the skew may be that of a Redis which was frozen. */
#define CLOCK_STEP 5000

/* The values of a reply. */
enum {
    DATA_SET_AT = 0,
    EPOCH_AT,
    CURSOR_AT,
    FLAGS_AT,
    ITEMS_AT,
    TIME_AT,
    REDIS_TIME_AT,
    PENDING_AT,
    POLICY_AT,
    LOST_AT,
    UNLISTED_AT,
    REFUSED_AT,
    SURVEY_AT,
    HOME_AT = SURVEY_AT + 4,
    SERVERS_AT
};

/* A worker that is exiting syncs only if no newer one does. */
#define EXITING_DELAY 500

#define MAX_TOUCHES 500
#define TOUCH_LEN (NGX_MCP_HEX_LEN + 5)
#define TOUCH_RENEW 1 /* its keys in Redis are to last longer */
#define TOUCH_CALL 2  /* it has a call in flight */
#define RENEW_HOURS 6
#define POLICY_PERIOD 10000

#define SENT_BEHIND 0x01
#define SURVEYING 0x02

#define has_letter(text, letter)                                               \
    (ngx_strlchr((text)->data, (text)->data + (text)->len, letter) != NULL)
#define has_flag(reply, letter) has_letter(&(reply)->values[FLAGS_AT], letter)

/*
 * This edge's own writes may be on their way, so a higher count is believed
 * only when it is seen twice.
 */
static void
count_elsewhere(ngx_mcp_server_t *server, ngx_uint_t total, ngx_flag_t resting)
{
    ngx_uint_t here = ngx_max(server->sessions, server->surveyed);
    ngx_uint_t sample = total > here ? total - here : 0;

    server->elsewhere = resting ? sample : ngx_min(sample, server->sample);
    server->sample = sample;
}

/* Under the lock. */
static void
apply_survey(ngx_mcp_op_t *op, ngx_mcp_redis_reply_t *reply)
{
    ngx_mcp_zone_t   *zone = op->up->zone;
    ngx_str_t         name, tag;
    ngx_uint_t        i;
    ngx_mcp_server_t *server;

    zone->sync.live = ngx_mcp_reply_number(reply, SURVEY_AT);
    zone->sync.dormant = ngx_mcp_reply_number(reply, SURVEY_AT + 1);
    zone->sync.pending = ngx_mcp_reply_number(reply, SURVEY_AT + 2);
    zone->sync.edges = ngx_mcp_reply_number(reply, SURVEY_AT + 3);

    ngx_mcp_each_of(server, &zone->servers, queue) {
        server->answered = 0;
    }

    for (i = SERVERS_AT; i + 7 < reply->count; i += 8) {
        name = ngx_mcp_host_address(&reply->values[i]);
        tag = (ngx_str_t){reply->values[i].len - name.len,
                          reply->values[i].data + name.len};

        /* Redis leaves out the tag of one host, its "home" */

        if (ngx_mcp_host_name(op->pool,
                              tag.len ? &tag : &reply->values[HOME_AT], &name)
            != NGX_OK)
        {
            continue;
        }

        server = ngx_mcp_server_get(zone, &name);

        if (server) {
            count_elsewhere(server, ngx_mcp_reply_number(reply, i + 1),
                            zone->sync.resting);
            ngx_mcp_server_mark(server, ngx_mcp_reply_number(reply, i + 2) % 3);
            server->listed = ngx_mcp_reply_number(reply, i + 3) != 0;
            server->survey.pending = ngx_mcp_reply_number(reply, i + 4);
            server->survey.calls = ngx_mcp_reply_number(reply, i + 5);
            server->survey.open = has_letter(&reply->values[i + 6], 'o');
            server->survey.shared = has_letter(&reply->values[i + 6], 'a');
            server->survey.keys = ngx_mcp_reply_number(reply, i + 7);
            server->answered = 1;

            if (has_letter(&reply->values[i + 6], 'h')) {
                server->health.heard_elsewhere = ngx_current_msec;
            }
        }
    }

    ngx_mcp_each_of(server, &zone->servers, queue) {
        if (!server->answered) {
            count_elsewhere(server, 0, 0);
            server->drain = NGX_MCP_DRAIN_OFF;
            server->listed = 0;
            ngx_memzero(&server->survey, sizeof(server->survey));
        }
    }
}

/* Returns whether the ring is empty now. */
static ngx_flag_t
take_touches(ngx_mcp_upstream_t *up, ngx_mcp_zone_t *zone, ngx_str_t *touches)
{
    u_char          *p = touches->data;
    ngx_flag_t       renew;
    ngx_uint_t       n;
    ngx_mcp_entry_t *entry;

    for (n = 0; n < MAX_TOUCHES && zone->reported != zone->touched; n++) {
        entry = ngx_mcp_entry_find(
            zone, &zone->touches[zone->reported++ % zone->touches_len]);

        if (entry == NULL || !ngx_mcp_record_idles(&entry->header)) {
            continue;
        }

        entry->queued = 0;
        renew = (uint16_t) (ngx_mcp_hour() - entry->renewed) >= RENEW_HOURS;

        if (renew) {
            entry->renewed = ngx_mcp_hour();
        }

        p = ngx_hex_dump(p, entry->node.key.bytes, NGX_MCP_HASH_LEN);
        p = ngx_mcp_number_append(p,
                                  (uint32_t) ngx_mcp_entry_offset(up, entry));
        *p++ = (renew || entry->header.state == NGX_MCP_RECORD_PIN ? TOUCH_RENEW
                                                                   : 0)
               | (ngx_mcp_entry_busy(zone, entry, 1) ? TOUCH_CALL : 0);
    }

    touches->len = p - touches->data;

    return zone->reported == zone->touched;
}

/* Returns whether the drain marks in the zone are to be written back. */
static ngx_flag_t
apply_position(ngx_mcp_sync_state_t *sync, ngx_mcp_redis_reply_t *reply,
               ngx_flag_t was_behind)
{
    uint64_t   data_set = ngx_mcp_reply_number(reply, DATA_SET_AT);
    uint64_t   epoch = ngx_mcp_reply_number(reply, EPOCH_AT);
    ngx_flag_t wiped = sync->data_set && sync->data_set != data_set;

    if (was_behind || has_flag(reply, 'g')) {
        sync->scanning = 1;
        sync->scan = 0;
    }

    sync->losses += sync->epoch != epoch;
    sync->data_set = data_set;
    sync->epoch = epoch;

    sync->cursor = ngx_mcp_reply_number(reply, CURSOR_AT);

    return wiped;
}

/* Returns by how much Redis's clock has stepped, if it has. */
static int64_t
apply_time(ngx_mcp_sync_state_t *sync, ngx_mcp_redis_reply_t *reply,
           ngx_msec_t sent)
{
    uint64_t time = ngx_mcp_reply_number(reply, TIME_AT);
    int64_t step = (int64_t) (ngx_mcp_reply_number(reply, REDIS_TIME_AT) - time)
                   - sync->skew;

    if (sync->data_set && ngx_mcp_since(sent) > PROMPT) {
        return 0;
    }

    sync->time = time;
    sync->timed = ngx_current_msec;
    sync->skew += step;

    return sync->data_set && ngx_abs(step) >= CLOCK_STEP ? step : 0;
}

static ngx_flag_t
has_nothing(ngx_mcp_zone_t *zone)
{
    return zone->counts[NGX_MCP_RECORD_LIVE] == 0
           && zone->counts[NGX_MCP_RECORD_DORMANT] == 0
           && zone->counts[NGX_MCP_RECORD_PIN] == 0
           && zone->counts[NGX_MCP_RECORD_PENDING] == 0
           && (zone->sync.woken == 0
               || ngx_mcp_since(zone->sync.woken) >= WAKE_TIME);
}

static ngx_flag_t
any_worker_failed(ngx_mcp_zone_t *zone)
{
    ngx_queue_t *q;

    ngx_mcp_each(q, &zone->holders) {
        if ((ngx_queue_data(q, ngx_mcp_holder_t, queue))->failed) {
            return 1;
        }
    }

    return 0;
}

static void
count_left(ngx_mcp_upstream_t *up, ngx_uint_t unlisted, ngx_uint_t refused)
{
    if (unlisted) {
        ngx_mcp_store_count(up, left[NGX_MCP_LEFT_UNLISTED], unlisted);
        ngx_log_error(
            NGX_LOG_NOTICE, up->log, 0,
            "mcp gives up DELETEs on servers of \"%V\" that no edge lists",
            &up->name);
    }

    if (refused) {
        ngx_mcp_store_count(up, left[NGX_MCP_LEFT_REFUSED], refused);
        ngx_log_error(NGX_LOG_WARN, up->log, 0,
                      "mcp gives up %ui DELETEs that servers of \"%V\" "
                      "refused, and waits no longer for their owners",
                      refused, &up->name);
    }
}

/* Gives a Redis that came back empty the drain marks that the zone holds. */
static void
write_drains_back(ngx_mcp_upstream_t *up, ngx_pool_t *pool)
{
    ngx_str_t   *name;
    ngx_uint_t   i, drain;
    ngx_array_t *servers = ngx_mcp_servers_list(up, pool, NULL);

    for (i = 0; servers && i < servers->nelts; i++) {
        name = (ngx_str_t *) servers->elts + i;
        drain = ngx_mcp_server_drain(up, name);

        if (drain) {
            ngx_mcp_op_run(&(ngx_mcp_op_t){up, .script = NGX_MCP_SCRIPT_DRAIN},
                           "Sn", name, drain);
        }
    }
}

static ngx_mcp_result_e
on_sync(ngx_mcp_op_t *op, ngx_mcp_redis_reply_t *reply)
{
    int64_t               step;
    ngx_flag_t            soon, wiped, first;
    ngx_mcp_upstream_t   *up = op->up;
    ngx_mcp_zone_t       *zone = up->zone;
    ngx_mcp_sync_state_t *sync = &zone->sync;

    ngx_mcp_zone_lock(zone);

    /* after a long stall, another worker may have read further already */

    if (reply == NULL || sync->sync_turn != op->sent + NGX_MCP_TURN_TIME) {
        sync->behind |= !ngx_exiting || (op->arg & SENT_BEHIND);
        sync->sync_turn = reply ? sync->sync_turn : 0;
        ngx_mcp_zone_unlock(zone);
        return NGX_MCP_RESULT_OK;
    }

    if (sync->down && !any_worker_failed(zone)) {
        sync->down = 0;
        zone->report.resumed = ngx_current_msec;
    }

    first = sync->data_set == 0;

    step = apply_time(sync, reply, op->sent);
    wiped = apply_position(sync, reply, (op->arg & SENT_BEHIND) || step);

    sync->resting = has_flag(reply, 'z') && !sync->down && has_nothing(zone);

    if (sync->resting) {
        ngx_mcp_debug_log(up->log, "edge has no session, and rests");
        sync->next_sync = ngx_mcp_tick_before(op->sent) + NGX_MCP_REST_PERIOD;
    }

    soon = ngx_mcp_follow_log(up, reply->values[ITEMS_AT])
           || (has_flag(reply, 'z') && !sync->resting) || has_flag(reply, 'm')
           || zone->touched - zone->reported >= MAX_TOUCHES;

    ngx_mcp_follow_pending(op, reply->values[PENDING_AT]);

    if (reply->count >= SERVERS_AT && !wiped) {
        apply_survey(op, reply);
        sync->surveyed = op->sent;
    }

    sync->sync_turn = 0;

    if (soon) {
        sync->next_sync = ngx_current_msec;
    }

    ngx_mcp_zone_unlock(zone);

    ngx_mcp_report_up(up, first, has_flag(reply, 'f'));
    ngx_mcp_report_policy(up, &reply->values[POLICY_AT]);
    ngx_atomic_fetch_add(&zone->stats.dropped,
                         ngx_mcp_reply_number(reply, LOST_AT));

    if (step) {
        ngx_log_error(NGX_LOG_WARN, up->log, 0,
                      "mcp store \"%V\": Redis's clock has stepped by %L s",
                      &up->space, step / 1000);
    }

    if (wiped) {
        write_drains_back(up, op->pool);
    }

    count_left(up, ngx_mcp_reply_number(reply, UNLISTED_AT),
               ngx_mcp_reply_number(reply, REFUSED_AT));

    up->store->deletes_due |= has_flag(reply, 'o');

    if (soon || reply->values[ITEMS_AT].len || up->store->deletes_due) {
        ngx_mcp_worker_wake(up);
    }

    return NGX_MCP_RESULT_OK;
}

static ngx_flag_t
is_due(ngx_mcp_zone_t *zone)
{
    ngx_mcp_sync_state_t *sync = &zone->sync;

    /* the Redis that an exiting worker knows may not be the one that is down */

    return !(ngx_exiting && sync->down && ngx_mcp_holder_stays(zone))
           && (sync->sync_turn == 0 || ngx_mcp_since(sync->sync_turn) > 0)
           && (sync->next_sync == 0
               || ngx_mcp_since(sync->next_sync)
                      >= (ngx_exiting ? EXITING_DELAY : 0))
           && !any_worker_failed(zone);
}

/* Under the lock: takes the turn, and adds the arguments that the zone has. */
static void
begin_sync(ngx_mcp_op_t *op, ngx_flag_t complete)
{
    u_char                flags[7], buffer[MAX_TOUCHES * TOUCH_LEN], *p = flags;
    ngx_str_t             touches = {0, buffer};
    ngx_mcp_server_t     *server;
    ngx_mcp_zone_t       *zone = op->up->zone;
    ngx_mcp_sync_state_t *sync = &zone->sync;

    /* a worker that lost its turn may have taken objections with it */
    sync->behind |= sync->sync_turn != 0;

    sync->sync_turn = ngx_current_msec + NGX_MCP_TURN_TIME;
    sync->next_sync =
        ngx_mcp_tick_before(ngx_current_msec) + NGX_MCP_SYNC_PERIOD;
    op->sent = ngx_current_msec;

    if (take_touches(op->up, zone, &touches)) {
        *p++ = 'a';
    }

    if (sync->behind) {
        sync->behind = 0;
        op->arg |= SENT_BEHIND;
        *p++ = 'b';
    }

    if (!ngx_exiting) {
        *p++ = 'r';
    }

    if (!ngx_exiting && has_nothing(zone)) {
        *p++ = 'z';
    }

    if (zone->report.has_policy
        && (ngx_mcp_since(zone->report.polled) >= POLICY_PERIOD
            || zone->report.out_of_memory))
    {
        zone->report.polled = ngx_current_msec;
        *p++ = 'p';
    }

    if (complete) {
        *p++ = 'u';
    }

    if (sync->survey || sync->surveyed == 0
        || op->up->conf->sessions_per_server != NGX_MCP_UNLIMITED
        || ngx_mcp_since(ngx_mcp_tick_before(sync->surveyed))
               >= NGX_MCP_SURVEY_PERIOD)
    {
        *p++ = 's';
        op->arg |= SURVEYING;
        sync->survey = 0;

        ngx_mcp_each_of(server, &zone->servers, queue) {
            server->surveyed = server->sessions;
        }
    }

    ngx_mcp_op_add(op, "LLVV", sync->data_set, sync->cursor,
                   &(ngx_str_t){p - flags, flags}, &touches);
}

static void
add_servers(ngx_mcp_op_t *op)
{
    u_char      *list, *p;
    ngx_str_t   *names;
    ngx_uint_t   i;
    ngx_array_t *servers = ngx_mcp_servers_list(op->up, op->pool, NULL);

    list = servers ? ngx_pnalloc(
               op->pool, 1 + servers->nelts * (NGX_MCP_MAX_SERVER_NAME + 1))
                   : NULL;
    if (list == NULL) {
        op->failed = 1;
        return;
    }

    names = servers->elts;

    /* the list of an exiting worker is the old configuration's */

    for (i = 0, p = list; i < servers->nelts && !ngx_exiting; i++) {
        p = ngx_snprintf(p, NGX_MCP_MAX_SERVER_NAME + 1, "%V%V\n", &names[i],
                         ngx_mcp_host_suffix(&names[i]));
    }

    ngx_mcp_op_add(op, "V", &(ngx_str_t){p - list, list});
}

/* What this edge does with each server, for the others to know. */
static void
add_report(ngx_mcp_op_t *op)
{
    u_char           *p;
    size_t            size;
    ngx_mcp_server_t *server;
    ngx_mcp_zone_t   *zone = op->up->zone;
    ngx_array_t      *text = ngx_array_create(op->pool, 256, 1);

    if (text == NULL) {
        op->failed = 1;
        return;
    }

    ngx_mcp_zone_lock(zone);

    ngx_mcp_each_of(server, &zone->servers, queue) {
        size = NGX_INT_T_LEN + sizeof(" oh \n") + server->name.len
               + ngx_mcp_host_tag()->len;

        p = ngx_array_push_n(text, size);
        if (p == NULL) {
            op->failed = 1;
            break;
        }

        p = ngx_sprintf(
            p, "%ui %s%s %V%V\n", ngx_mcp_lease_load(server).calls,
            !server->drain
                    && ngx_mcp_server_available(op->up, NGX_MCP_WORK_EVER,
                                                &server->name)
                ? "o"
                : "",
            server->health.heard
                    && ngx_mcp_since(server->health.heard)
                           < (zone->sync.resting ? NGX_MCP_REST_PERIOD
                                                 : NGX_MCP_SURVEY_PERIOD)
                                 + NGX_MCP_SYNC_PERIOD
                ? "h"
                : "",
            &server->name, ngx_mcp_host_suffix(&server->name));
        text->nelts = p - (u_char *) text->elts;
    }

    ngx_mcp_zone_unlock(zone);

    ngx_mcp_op_add(op, "V", &(ngx_str_t){text->nelts, text->elts});
}

/* Two zones of one nginx work side by side after an upgrade or a resize. */
static void
add_name(ngx_mcp_op_t *op)
{
    ngx_mcp_hash_t name = op->up->store->edge;

    (void) ngx_mcp_number_append(name.bytes + NGX_MCP_HASH_LEN - 4,
                                 op->up->zone->instance);
    ngx_mcp_op_add(op, "k", &name);
}

void
ngx_mcp_sync_tick(ngx_mcp_upstream_t *up)
{
    ngx_flag_t      due, complete;
    ngx_mcp_op_t    op = {up, NGX_MCP_SCRIPT_SYNC, .handler = on_sync,
                          .least = SURVEY_AT};
    ngx_mcp_zone_t *zone = up->zone;

    ngx_mcp_zone_lock(zone);
    due = is_due(zone);
    ngx_mcp_zone_unlock(zone);

    if (!due || ngx_mcp_op_pool(&op) == NULL) {
        return;
    }

    add_name(&op);
    add_servers(&op);
    complete = !ngx_mcp_servers_await_dns(up) && !ngx_mcp_servers_leaving(up);

    ngx_mcp_zone_lock(zone);

    due = is_due(zone);

    if (due) {
        begin_sync(&op, complete);
    }

    ngx_mcp_zone_unlock(zone);

    if (!due) {
        ngx_destroy_pool(op.pool);
        return;
    }

    ngx_mcp_op_add(&op, "nn", (ngx_uint_t) NGX_MCP_MAX_DORMANT,
                   zone->sync.edges);

    if (op.arg & SURVEYING) {
        add_report(&op);
    }

    ngx_mcp_op_run(&op, "");
}

void
ngx_mcp_sync_wake(ngx_mcp_upstream_t *up)
{
    ngx_mcp_sync_state_t *sync = &up->zone->sync;

    sync->woken = ngx_current_msec | 1;

    if (sync->resting) {
        ngx_mcp_debug_log(up->log, "edge ends its rest");

        sync->resting = 0;
        sync->next_sync = 0;
        sync->survey = 1;
        ngx_mcp_sync_tick(up);
    }
}

void
ngx_mcp_sync_quit(ngx_mcp_upstream_t *up)
{
    u_char          buffer[MAX_TOUCHES * TOUCH_LEN];
    ngx_str_t       touches = {0, buffer};
    ngx_flag_t      last;
    ngx_mcp_op_t    op = {up, .script = NGX_MCP_SCRIPT_SYNC};
    ngx_mcp_zone_t *zone = up->zone;

    ngx_mcp_zone_lock(zone);

    last = ngx_mcp_holder_close(zone, up->worker->holder) && !zone->sync.down
           && !zone->sync.behind;

    if (last) {
        (void) take_touches(up, zone, &touches);
    }

    ngx_mcp_zone_unlock(zone);

    if (last) {
        ngx_mcp_debug_log(up->log, "edge signs off");
        add_name(&op);
        ngx_mcp_op_run(&op, "ssssV", "", "0", "0", "q", &touches);
    }
}

ngx_flag_t
ngx_mcp_store_surveyed(ngx_mcp_upstream_t *up, ngx_msec_t since)
{
    ngx_mcp_sync_state_t *sync = &up->zone->sync;

    if (up->conf->redis == NULL
        || (ngx_msec_int_t) (sync->surveyed - since) > 0) {
        return 1;
    }

    sync->survey = 1;
    ngx_mcp_sync_wake(up);

    return 0;
}
