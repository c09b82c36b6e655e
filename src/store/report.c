/* Tells the operator how Redis stands, once for each change. */

#include "store/private.h"

/*
 * An error may strike some scripts and spare the sync. So Redis is said to be
 * up only after a time without one, which grows while the errors keep
 * returning.
 */
#define FIRST_PROBATION 2000
#define LONGEST_PROBATION 60000

#define DROPPED_PERIOD 10000

#define OLDEST_REDIS 6

void
ngx_mcp_report_down(ngx_mcp_upstream_t *up, const ngx_str_t *why,
                    ngx_flag_t refused)
{
    ngx_flag_t        news;
    ngx_mcp_report_t *report = &up->zone->report;

    ngx_mcp_zone_lock(up->zone);

    news = !report->down;
    report->down = 1;

    if (news) {
        report->probation =
            refused && ngx_mcp_since(report->refused) < 2 * LONGEST_PROBATION
                ? ngx_min(2 * report->probation, LONGEST_PROBATION)
                : 0;
    }

    if (refused) {
        report->probation = ngx_max(report->probation, FIRST_PROBATION);
        report->refused = ngx_current_msec;
        report->checked = 0;
        report->out_of_memory = ngx_strnstr(why->data, "OOM", why->len) != NULL;
    }

    ngx_mcp_zone_unlock(up->zone);

    if (news) {
        ngx_log_error(NGX_LOG_ERR, up->log, 0, "mcp store \"%V\" is down: %V",
                      &up->space, why);
    }
}

void
ngx_mcp_report_up(ngx_mcp_upstream_t *up, ngx_flag_t first, ngx_flag_t full)
{
    ngx_flag_t        news;
    ngx_mcp_report_t *report = &up->zone->report;

    ngx_mcp_zone_lock(up->zone);

    news = report->down
               ? !up->zone->sync.down && !(full && report->out_of_memory)
                     && ngx_mcp_since(report->resumed)
                            >= (ngx_msec_int_t) report->probation
               : first;
    report->down &= !news;
    report->out_of_memory &= !news;

    ngx_mcp_zone_unlock(up->zone);

    if (news) {
        ngx_log_error(NGX_LOG_WARN, up->log, 0, "mcp store \"%V\" is up",
                      &up->space);
    }
}

/* "format" takes "detail", and is NULL if there is no such problem. */
static void
set_problem(ngx_mcp_upstream_t *up, ngx_mcp_problem_e kind, const char *format,
            const ngx_str_t *detail)
{
    u_char     text[NGX_MCP_MAX_PROBLEM] = "";
    u_char    *known = up->zone->report.problems[kind];
    ngx_flag_t news;

    if (format) {
        (void) ngx_snprintf(text, sizeof(text) - 1, format, detail);
    }

    ngx_mcp_zone_lock(up->zone);

    news = format && ngx_strcmp(known, text) != 0;
    /* what was evicted until now is still missing */
    up->zone->sync.behind |=
        kind == NGX_MCP_PROBLEM_EVICTION && known[0] && !format;

    ngx_memcpy(known, text, sizeof(text));

    ngx_mcp_zone_unlock(up->zone);

    if (news) {
        ngx_log_error(NGX_LOG_ERR, up->log, 0, "mcp store \"%V\": %s",
                      &up->space, text);
    }
}

void
ngx_mcp_report_policy(ngx_mcp_upstream_t *up, const ngx_str_t *policy)
{
    if (policy->len) {
        set_problem(up, NGX_MCP_PROBLEM_EVICTION,
                    ngx_mcp_str_is(policy, "noeviction")
                        ? NULL
                        : "Redis may evict records, as its maxmemory-policy is "
                          "%V; set that to noeviction",
                    policy);
    }
}

ngx_mcp_result_e
ngx_mcp_report_check(ngx_mcp_op_t *op, ngx_mcp_redis_reply_t *reply)
{
    u_char           *dot;
    ngx_str_t        *version;
    ngx_mcp_report_t *report = &op->up->zone->report;

    if (reply == NULL) {
        return NGX_MCP_RESULT_DOWN;
    }

    version = &reply->values[0];
    dot = ngx_strlchr(version->data, version->data + version->len, '.');

    set_problem(
        op->up, NGX_MCP_PROBLEM_VERSION,
        dot && ngx_atoi(version->data, dot - version->data) < OLDEST_REDIS
            ? "Redis %V is too old; upgrade it to 6.0 or later"
            : NULL,
        version);

    ngx_mcp_report_policy(op->up, &reply->values[1]);

    set_problem(op->up, NGX_MCP_PROBLEM_COMMANDS,
                reply->values[2].len
                    ? "Redis refuses commands that the module needs; allow "
                      "them, on the keys \"mcp:*\", in its user's ACL: %V"
                    : NULL,
                &reply->values[2]);

    report->has_policy = reply->values[1].len != 0;
    report->polled = ngx_current_msec;
    report->checked = !op->up->zone->sync.down;

    return NGX_MCP_RESULT_OK;
}

void
ngx_mcp_report_dropped(ngx_mcp_upstream_t *up)
{
    ngx_uint_t        count;
    ngx_mcp_zone_t   *zone = up->zone;
    ngx_mcp_report_t *report = &zone->report;

    if (zone->stats.dropped == report->dropped
        || (report->logged && ngx_mcp_since(report->logged) < DROPPED_PERIOD))
    {
        return;
    }

    ngx_mcp_zone_lock(zone);

    count = zone->stats.dropped - report->dropped;
    report->dropped += count;
    report->logged = ngx_current_msec;

    ngx_mcp_zone_unlock(zone);

    if (count) {
        ngx_log_error(NGX_LOG_ERR, up->log, 0,
                      "mcp store \"%V\" has dropped %ui records, whose "
                      "sessions may stay on their servers; raise size= in "
                      "\"mcp_affinity\", and let Redis evict no keys",
                      &up->space, count);
    }
}
