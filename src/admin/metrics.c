/* mcp_metrics: the figures of every upstream, in Prometheus's text format. */

#include "admin/admin.h"
#include "store/figures.h"
#include "http/local_response.h"
#include "protocol/json.h"
#include "store/store.h"

/* Bounds what one call of print() writes, which is never a label's value. */
#define MAX_PRINT 256

#define MICROSECONDS 1000000

typedef struct metric_s metric_t;

typedef struct {
    ngx_array_t       text;   /* u_char: the response so far */
    ngx_flag_t        failed; /* memory ran short */
    const metric_t   *metric; /* the one being written */
    ngx_mcp_status_t *status; /* the upstream being written */
} scrape_t;

struct metric_s {
    const char *name;                /* without the prefix */
    const char *type;                /* for TYPE */
    void (*write)(scrape_t *scrape); /* writes one upstream's samples */
    size_t      offset;              /* of the figure, as "write" needs it */
    const char *help;                /* for HELP */
};

#define figure(scrape, base)                                                   \
    (*(ngx_uint_t *) ((u_char *) (base) + (scrape)->metric->offset))

static void
print(scrape_t *scrape, const char *format, ...)
{
    va_list args;
    u_char *p = ngx_array_push_n(&scrape->text, MAX_PRINT);

    if (p == NULL) {
        scrape->failed = 1;
        return;
    }

    va_start(args, format);
    p = ngx_vslprintf(p, p + MAX_PRINT, format, args);
    va_end(args);

    scrape->text.nelts = p - (u_char *) scrape->text.elts;
}

static void
print_label(scrape_t *scrape, const char *opening, const ngx_str_t *value)
{
    size_t i;
    u_char c, *start,
        *p = ngx_array_push_n(&scrape->text,
                              ngx_strlen(opening) + 3 + 2 * value->len);

    if (p == NULL) {
        scrape->failed = 1;
        return;
    }

    p = start = ngx_sprintf(p, "%s=\"", opening);

    for (i = 0; i < value->len; i++) {
        c = value->data[i];

        if (c == LF || c == '"' || c == '\\') {
            *p++ = '\\';
        }

        *p++ = c == LF ? 'n' : c;
    }

    /* one stray byte makes Prometheus refuse the whole scrape */
    (void) ngx_mcp_utf8_mend(start, p - start);

    *p++ = '"';
    scrape->text.nelts = p - (u_char *) scrape->text.elts;
}

/* Writes a sample's name and first label. */
static void
begin(scrape_t *scrape, const char *suffix)
{
    print(scrape, "nginx_mcp_%s%s", scrape->metric->name, suffix);
    print_label(scrape, "{upstream", &scrape->status->up->name);
}

static void
sample(scrape_t *scrape, const char *label, const char *word, ngx_uint_t value)
{
    begin(scrape, "");
    print(scrape, ",%s=\"%s\"} %ui\n", label, word, value);
}

static void
server_sample(scrape_t *scrape, ngx_mcp_row_t *row, ngx_uint_t value)
{
    begin(scrape, "");
    print_label(scrape, ",server", &row->name);
    print(scrape, "} %ui\n", value);
}

static void
write_total(scrape_t *scrape)
{
    begin(scrape, "");
    print(scrape, "} %ui\n", figure(scrape, scrape->status));
}

static void
write_limit(scrape_t *scrape)
{
    ngx_uint_t limit = figure(scrape, scrape->status->up->conf);

    if (limit != NGX_MCP_UNLIMITED) {
        begin(scrape, "");
        print(scrape, "} %ui\n", limit);
    }
}

static void
write_servers(scrape_t *scrape)
{
    ngx_uint_t     i;
    ngx_mcp_row_t *rows = scrape->status->servers.elts;

    for (i = 0; i < scrape->status->servers.nelts; i++) {
        server_sample(scrape, &rows[i], figure(scrape, &rows[i]));
    }
}

static void
write_health(scrape_t *scrape)
{
    ngx_uint_t     i;
    ngx_mcp_row_t *rows = scrape->status->servers.elts;

    for (i = 0; i < scrape->status->servers.nelts; i++) {
        if (rows[i].peer) {
            server_sample(
                scrape, &rows[i],
                !(rows[i].peer->conditions
                  & (NGX_MCP_PEER_DOWN | NGX_MCP_PEER_FAILING
                     | NGX_MCP_PEER_FAILED | NGX_MCP_PEER_UNHEALTHY)));
        }
    }
}

static void
write_outcomes(scrape_t *scrape)
{
    ngx_uint_t i;

    for (i = 0; i < NGX_MCP_OUTCOME_COUNT; i++) {
        sample(scrape, "outcome", (char *) ngx_mcp_outcomes[i].name.data,
               scrape->status->stats.outcomes[i]);
    }
}

static void
write_endings(scrape_t *scrape)
{
    ngx_uint_t i;

    for (i = NGX_MCP_REASON_DELETED; i < NGX_MCP_REASONS; i++) {
        sample(scrape, "reason", ngx_mcp_reason_names[i],
               scrape->status->stats.endings[i]);
    }
}

static void
write_recoveries(scrape_t *scrape)
{
    sample(scrape, "result", "ok", scrape->status->stats.recoveries);
    sample(scrape, "result", "failed", scrape->status->stats.failed_recoveries);
}

static void
write_reaps(scrape_t *scrape)
{
    sample(scrape, "result", "ok", scrape->status->stats.deletes);
    sample(scrape, "result", "failed", scrape->status->stats.failed_deletes);
}

static void
write_left(scrape_t *scrape)
{
    ngx_atomic_t *left = scrape->status->stats.left;

    sample(scrape, "reason", "refused", left[NGX_MCP_LEFT_REFUSED]);
    sample(scrape, "reason", "failed", left[NGX_MCP_LEFT_FAILED]);
    sample(scrape, "reason", "unlisted", left[NGX_MCP_LEFT_UNLISTED]);
}

static void
write_errors(scrape_t *scrape)
{
    begin(scrape, "");
    print(scrape, "} %uA\n", scrape->status->stats.store_errors);
}

static void
write_queue_time(scrape_t *scrape)
{
    begin(scrape, "");
    print(scrape, "} %.3f\n", (double) scrape->status->stats.queue_time / 1000);
}

static void
write_latency(scrape_t *scrape)
{
    ngx_uint_t       i, count = 0;
    ngx_mcp_stats_t *stats = &scrape->status->stats;

    if (scrape->status->up->conf->redis == NULL) {
        return;
    }

    for (i = 0; i < NGX_MCP_LATENCY_BUCKETS; i++) {
        count += stats->latency[i];

        begin(scrape, "_bucket");
        print(scrape, ",le=\"%.5f\"} %ui\n",
              (double) ngx_mcp_latency_bounds[i] / MICROSECONDS, count);
    }

    count += stats->latency[i];

    begin(scrape, "_bucket");
    print(scrape, ",le=\"+Inf\"} %ui\n", count);
    begin(scrape, "_sum");
    print(scrape, "} %.6f\n", (double) stats->latency_sum / MICROSECONDS);
    begin(scrape, "_count");
    print(scrape, "} %ui\n", count);
}

static void
begin_call(scrape_t *scrape, const char *suffix, ngx_mcp_call_t *call,
           ngx_uint_t result)
{
    begin(scrape, suffix);
    print_label(scrape, ",method", &ngx_mcp_methods[call->method]);
    print_label(scrape, ",name", &(ngx_str_t){call->len, call->name});
    print(scrape, ",result=\"%s\"", ngx_mcp_call_results[result]);
}

static void
write_series(scrape_t *scrape, ngx_mcp_series_t *series, ngx_uint_t result)
{
    static const ngx_mcp_histogram_t unused;

    uint64_t             count = 0;
    ngx_uint_t           i;
    ngx_mcp_histogram_t *histogram = &series->results[result];

    if (ngx_memcmp(histogram, &unused, sizeof(unused)) == 0) {
        return;
    }

    for (i = 0; i < NGX_MCP_CALL_BUCKETS; i++) {
        count += histogram->buckets[i];

        begin_call(scrape, "_bucket", &series->call, result);
        print(scrape, ",le=\"%.2f\"} %uL\n",
              (double) ngx_mcp_call_bounds[i] / 1000, count);
    }

    count += histogram->buckets[i];

    begin_call(scrape, "_bucket", &series->call, result);
    print(scrape, ",le=\"+Inf\"} %uL\n", count);
    begin_call(scrape, "_sum", &series->call, result);
    print(scrape, "} %.3f\n", (double) histogram->sum / 1000);
    begin_call(scrape, "_count", &series->call, result);
    print(scrape, "} %uL\n", count);
}

static void
write_calls(scrape_t *scrape)
{
    ngx_uint_t   i, result;
    ngx_array_t *calls = scrape->status->calls;

    for (i = 0; calls && i < calls->nelts; i++) {
        for (result = 0; result < NGX_MCP_CALL_RESULTS; result++) {
            write_series(scrape, (ngx_mcp_series_t *) calls->elts + i, result);
        }
    }
}

#define TOTAL(field) write_total, offsetof(ngx_mcp_status_t, field)
#define SERVERS(field) write_servers, offsetof(ngx_mcp_row_t, field)
#define LIMIT(field) write_limit, offsetof(ngx_mcp_srv_conf_t, field)

static const metric_t metrics[] = {
    {"sessions", "gauge", SERVERS(sessions),
     "Live sessions on a server. Shared."},
    {"sessions_dormant", "gauge", TOTAL(dormant),
     "Sessions that their next call would bring back. Shared."},
    {"session_endings_total", "counter", write_endings, 0,
     "Sessions that ended or went dormant. Shared."},
    {"keys", "gauge", SERVERS(keys),
     "Values of mcp_key that stay on a server. Shared."},
    {"streams_attached", "gauge", SERVERS(streams),
     "Listening streams that hold a connection to a server. Per edge."},
    {"streams_parked", "gauge", TOTAL(parked),
     "Listening streams held open without a server. Per edge."},
    {"server_up", "gauge", write_health, 0,
     "0 if a server is down, unhealthy or silent since it failed. Per edge."},
    {"server_calls", "gauge", SERVERS(calls),
     "Requests in flight to a server, but for streams. Shared."},
    {"server_drain", "gauge", SERVERS(drain),
     "1 if a server is drained, 2 if its sessions move too. Shared."},
    {"server_session_limit", "gauge", LIMIT(sessions_per_server),
     "The per_server value of mcp_max_sessions. Per edge."},
    {"server_stream_limit", "gauge", LIMIT(streams_per_server),
     "The per_server value of mcp_max_streams. Per edge."},
    {"requests_total", "counter", write_outcomes, 0,
     "Finished requests. Per edge."},
    {"call_duration_seconds", "histogram", write_calls, 0,
     "Time from a call's arrival to the end of its response. Per edge."},
    {"queue_length", "gauge", TOTAL(waiting),
     "Requests that wait for a server. Per edge."},
    {"queued_total", "counter", TOTAL(stats.queued),
     "Requests that have had to wait for a server. Per edge."},
    {"queue_seconds_total", "counter", write_queue_time, 0,
     "Time that those have waited. Per edge."},
    {"recoveries_total", "counter", write_recoveries, 0,
     "Handshakes replayed to bring a session back or move it. Per edge."},
    {"reaps_total", "counter", write_reaps, 0,
     "DELETE requests that the module sent to servers. Per edge."},
    {"sessions_left_total", "counter", write_left, 0,
     "Sessions left on a server, their DELETE given up. Per edge."},
    {"reaps_pending", "gauge", TOTAL(pending),
     "Backend sessions that await their DELETE. Shared."},
    {"edges", "gauge", TOTAL(edges), "Edges that use the store. Shared."},
    {"store_up", "gauge", TOTAL(store_up),
     "0 while Redis does not answer. Per edge."},
    {"store_errors_total", "counter", write_errors, 0,
     "Redis operations that failed. Per edge."},
    {"store_latency_seconds", "histogram", write_latency, 0,
     "Time taken by Redis operations that succeeded. Per edge."},
    {"store_dropped_total", "counter", TOTAL(stats.dropped),
     "Records that neither Redis nor the zone could keep. Per edge."},
    {"zone_sessions", "gauge", TOTAL(cached),
     "Live sessions held in shared memory. Per edge."},
    {"zone_used_bytes", "gauge", TOTAL(used),
     "Shared memory in use. Per edge."},
    {"zone_capacity_bytes", "gauge", TOTAL(capacity),
     "Shared memory that can be used before entries are shed. Per edge."},
    {NULL, NULL, NULL, 0, NULL}};

static ngx_int_t
write_metrics(scrape_t *scrape, ngx_array_t *upstreams, ngx_pool_t *pool)
{
    ngx_uint_t           i, n = upstreams->nelts;
    const metric_t      *m;
    ngx_mcp_upstream_t **up = upstreams->elts;
    ngx_mcp_status_t    *all = ngx_palloc(pool, n * sizeof(ngx_mcp_status_t));

    if (all == NULL || ngx_array_init(&scrape->text, pool, 16384, 1) != NGX_OK)
    {
        return NGX_ERROR;
    }

    for (i = 0; i < n; i++) {
        if (ngx_mcp_status_take(&all[i], up[i], pool) != NGX_OK) {
            return NGX_ERROR;
        }
    }

    for (m = metrics; m->name; m++) {
        print(scrape, "# HELP nginx_mcp_%s %s\n", m->name, m->help);
        print(scrape, "# TYPE nginx_mcp_%s %s\n", m->name, m->type);

        for (i = 0; i < n; i++) {
            scrape->metric = m;
            scrape->status = &all[i];
            m->write(scrape);
        }
    }

    return scrape->failed ? NGX_ERROR : NGX_OK;
}

ngx_int_t
ngx_mcp_metrics_handler(ngx_http_request_t *r)
{
    scrape_t             scrape = {.failed = 0};
    ngx_int_t            rc;
    ngx_str_t            body;
    ngx_mcp_main_conf_t *mmcf;

    if (!(r->method & (NGX_HTTP_GET | NGX_HTTP_HEAD))) {
        return NGX_HTTP_NOT_ALLOWED;
    }

    rc = ngx_http_discard_request_body(r);
    if (rc != NGX_OK) {
        return rc;
    }

    mmcf = ngx_http_get_module_main_conf(r, ngx_http_mcp_module);

    if (write_metrics(&scrape, &mmcf->upstreams, r->pool) != NGX_OK) {
        return NGX_HTTP_INTERNAL_SERVER_ERROR;
    }

    body.len = scrape.text.nelts;
    body.data = scrape.text.elts;

    ngx_str_set(&r->headers_out.content_type,
                "text/plain; version=0.0.4; charset=utf-8");
    r->headers_out.content_type_len = sizeof("text/plain") - 1;

    return ngx_mcp_send_response(r, NGX_HTTP_OK, &body);
}
