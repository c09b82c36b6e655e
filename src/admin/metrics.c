/*
 * The table of figures, which the API's status reads too, and mcp_metrics:
 * those of every upstream, in Prometheus's text format.
 */

#include "admin/admin.h"
#include "http/auth.h"
#include "http/request.h"

/* Bounds what one call of print() writes, which is never a label's value. */
#define MAX_PRINT 256

typedef struct metric_s metric_t;

typedef struct {
    ngx_array_t        text;    /* u_char: the response so far */
    ngx_flag_t         failed;  /* memory ran short */
    const metric_t    *metric;  /* the one being written */
    ngx_mcp_figures_t *figures; /* the upstream being written */
    ngx_mcp_call_t    *call;    /* the series being written, or NULL */
    ngx_uint_t         result;  /* and which of its results */
} scrape_t;

struct metric_s {
    const char *name; /* without the prefix; the last rows have none */
    const char *type; /* for TYPE */
    void (*write)(scrape_t *scrape); /* writes one upstream's samples */
    size_t             offset;       /* of the figure, as "write" needs it */
    const char        *help;         /* for HELP */
    ngx_mcp_object_e   object;       /* where the status has it, or 0 */
    ngx_uint_t         place;        /* among the figures there, from 1 */
    const char        *member;       /* its name there */
    const char        *label;        /* that tells its counters apart */
    const char *const *words;        /* for that */
    ngx_uint_t         count;        /* of those */
};

typedef struct {
    const ngx_uint_t *bounds; /* of the buckets */
    ngx_uint_t        count;  /* how many */
    double            second; /* in the unit of those and of the sum */
    const char       *bucket; /* the format of a bucket */
    const char       *sum;    /* and of the sum */
} scale_t;

#define figure(metric, base)                                                   \
    (*(ngx_uint_t *) ((u_char *) (base) + (metric)->offset))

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

/* Writes a sample's name, and the labels of its upstream and its series. */
static void
begin(scrape_t *scrape, const char *suffix)
{
    ngx_mcp_call_t *call = scrape->call;

    print(scrape, "nginx_mcp_%s%s", scrape->metric->name, suffix);
    print_label(scrape, "{upstream", &scrape->figures->up->name);

    if (call) {
        print_label(scrape, ",method", &ngx_mcp_methods[call->method]);
        print_label(scrape, ",name", &(ngx_str_t){call->len, call->name});
        print(scrape, ",result=\"%s\"", ngx_mcp_call_results[scrape->result]);
    }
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
    print(scrape, "} %ui\n", figure(scrape->metric, scrape->figures));
}

static void
write_limit(scrape_t *scrape)
{
    if (figure(scrape->metric, scrape->figures) != NGX_MCP_UNLIMITED) {
        write_total(scrape);
    }
}

static void
write_servers(scrape_t *scrape)
{
    ngx_mcp_row_t *row;

    ngx_mcp_each_in(row, &scrape->figures->servers) {
        server_sample(scrape, row, figure(scrape->metric, row));
    }
}

static void
write_health(scrape_t *scrape)
{
    ngx_mcp_row_t *row;

    ngx_mcp_each_in(row, &scrape->figures->servers) {
        if (row->peer) {
            server_sample(
                scrape, row,
                !(row->peer->conditions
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
               scrape->figures->stats.outcomes[i]);
    }
}

/* Counters that stand in a row, each with a word for its label. */
static void
write_counters(scrape_t *scrape)
{
    ngx_uint_t      i;
    const metric_t *m = scrape->metric;

    for (i = 0; i < m->count; i++) {
        sample(scrape, m->label, m->words[i],
               figure(m, (ngx_atomic_uint_t *) scrape->figures + i));
    }
}

static void
write_queue_time(scrape_t *scrape)
{
    begin(scrape, "");
    print(scrape, "} %.3f\n",
          (double) scrape->figures->stats.queue_time / 1000);
}

static void
write_histogram(scrape_t *scrape, const scale_t *scale,
                const ngx_mcp_histogram_t *histogram)
{
    uint64_t   count = 0;
    ngx_uint_t i;

    for (i = 0; i < scale->count; i++) {
        count += histogram->buckets[i];

        begin(scrape, "_bucket");
        print(scrape, scale->bucket, (double) scale->bounds[i] / scale->second,
              count);
    }

    count += histogram->buckets[i];

    begin(scrape, "_bucket");
    print(scrape, ",le=\"+Inf\"} %uL\n", count);
    begin(scrape, "_sum");
    print(scrape, scale->sum, (double) histogram->sum / scale->second);
    begin(scrape, "_count");
    print(scrape, "} %uL\n", count);
}

static void
write_latency(scrape_t *scrape)
{
    static const scale_t scale = {ngx_mcp_latency_bounds,
                                  NGX_MCP_LATENCY_BUCKETS, 1000000,
                                  ",le=\"%.5f\"} %uL\n", "} %.6f\n"};

    ngx_uint_t          i;
    ngx_mcp_histogram_t histogram = {.sum = scrape->figures->stats.latency_sum};

    for (i = 0; i <= NGX_MCP_LATENCY_BUCKETS; i++) {
        histogram.buckets[i] = scrape->figures->stats.latency[i];
    }

    if (scrape->figures->has_latency) {
        write_histogram(scrape, &scale, &histogram);
    }
}

static void
write_calls(scrape_t *scrape)
{
    static const ngx_mcp_histogram_t unused;
    static const scale_t scale = {ngx_mcp_call_bounds, NGX_MCP_CALL_BUCKETS,
                                  1000, ",le=\"%.2f\"} %uL\n", "} %.3f\n"};

    ngx_uint_t        i, n;
    ngx_array_t      *calls = scrape->figures->calls;
    ngx_mcp_series_t *series;

    for (i = 0; calls && i < calls->nelts; i++) {
        series = (ngx_mcp_series_t *) calls->elts + i;
        scrape->call = &series->call;

        for (n = 0; n < NGX_MCP_CALL_RESULTS; n++) {
            if (ngx_memcmp(&series->results[n], &unused, sizeof(unused)) != 0) {
                scrape->result = n;
                write_histogram(scrape, &scale, &series->results[n]);
            }
        }
    }

    scrape->call = NULL;
}

#define TOTAL(field) write_total, offsetof(ngx_mcp_figures_t, field)
#define SERVERS(field) write_servers, offsetof(ngx_mcp_row_t, field)
#define LIMIT(field) write_limit, offsetof(ngx_mcp_figures_t, field)

#define COUNTERS(first, name, list, n)                                         \
    write_counters, offsetof(ngx_mcp_figures_t, stats.first),                  \
        .label = (name), .words = (list), .count = (n)

#define STATUS(kind, n, text)                                                  \
    .object = NGX_MCP_OBJECT_##kind, .place = (n), .member = (text)

static const char *const results[] = {"ok", "failed"};
static const char *const causes[] = {"refused", "failed", "unlisted"};

static const metric_t metrics[] = {
    {"sessions", "gauge", SERVERS(sessions),
     "Live sessions on a server. Shared.", STATUS(SERVER, 1, "sessions")},
    {"sessions_dormant", "gauge", TOTAL(dormant),
     "Sessions that their next call would bring back. Shared.",
     STATUS(UPSTREAM, 4, "dormant")},
    {"session_endings_total", "counter",
     COUNTERS(endings[1], "reason", ngx_mcp_reason_names + 1,
              NGX_MCP_REASONS - 1),
     .help = "Sessions that ended or went dormant. Shared."},
    {"keys", "gauge", SERVERS(keys),
     "Values of mcp_key that stay on a server. Shared.",
     STATUS(SERVER, 2, "keys")},
    {"streams_attached", "gauge", SERVERS(streams),
     "Listening streams that hold a connection to a server. Per edge.",
     STATUS(SERVER, 3, "streams")},
    {"streams_parked", "gauge", TOTAL(parked),
     "Listening streams held open without a server. Per edge.",
     STATUS(UPSTREAM, 6, "parked")},
    {"server_up", "gauge", write_health, 0,
     "0 if a server is down, unhealthy or silent since it failed. Per edge.",
     .object = 0},
    {"server_calls", "gauge", SERVERS(calls),
     "Requests in flight to a server, but for streams. Shared.",
     STATUS(SERVER, 4, "calls")},
    {"server_drain", "gauge", SERVERS(drain),
     .help = "1 if a server is drained, 2 if its sessions move too. Shared."},
    {"server_session_limit", "gauge", LIMIT(session_limit),
     "The per_server value of mcp_max_sessions. Per edge.",
     STATUS(UPSTREAM, 1, "session_limit")},
    {"server_stream_limit", "gauge", LIMIT(stream_limit),
     "The per_server value of mcp_max_streams. Per edge.",
     STATUS(UPSTREAM, 2, "stream_limit")},
    {"requests_total", "counter", write_outcomes, 0,
     .help = "Finished requests. Per edge."},
    {"call_duration_seconds", "histogram", write_calls, 0,
     "Time from a call's arrival to the end of its response. Per edge.",
     .object = 0},
    {"queue_length", "gauge", TOTAL(waiting),
     "Requests that wait for a server. Per edge.",
     STATUS(UPSTREAM, 7, "queued")},
    {"queued_total", "counter", TOTAL(stats.queued),
     .help = "Requests that have had to wait for a server. Per edge."},
    {"queue_seconds_total", "counter", write_queue_time, 0,
     .help = "Time that those have waited. Per edge."},
    {"recoveries_total", "counter", COUNTERS(recoveries, "result", results, 2),
     .help =
         "Handshakes replayed to bring a session back or move it. Per edge."},
    {"notices_total", "counter", TOTAL(stats.outcomes[NGX_MCP_NOTIFIED]),
     .help = "Calls that were told of lost state, and not run. Per edge."},
    {"reaps_total", "counter", COUNTERS(deletes, "result", results, 2),
     .help = "DELETE requests that the module sent to servers. Per edge."},
    {"sessions_left_total", "counter",
     COUNTERS(left, "reason", causes, NGX_MCP_LEFT_CAUSES),
     .help = "Sessions left on a server, their DELETE given up. Per edge."},
    {"reaps_pending", "gauge", TOTAL(pending),
     "Backend sessions that await their DELETE. Shared.",
     STATUS(UPSTREAM, 5, "reaps_pending")},
    {"edges", "gauge", TOTAL(edges), "Edges that use the store. Shared.",
     STATUS(STORE, 1, "edges")},
    {"store_up", "gauge", TOTAL(store_up),
     .help = "0 while Redis does not answer. Per edge."},
    {"store_errors_total", "counter", TOTAL(stats.store_errors),
     .help = "Redis operations that failed. Per edge."},
    {"store_latency_seconds", "histogram", write_latency, 0,
     .help = "Time taken by Redis operations that succeeded. Per edge."},
    {"store_dropped_total", "counter", TOTAL(stats.dropped),
     .help = "Records that neither Redis nor the zone could keep. Per edge."},
    {"zone_sessions", "gauge", TOTAL(cached),
     .help = "Live sessions held in shared memory. Per edge."},
    {"zone_used_bytes", "gauge", TOTAL(used), "Shared memory in use. Per edge.",
     STATUS(STORE, 2, "zone_used")},
    {"zone_capacity_bytes", "gauge", TOTAL(capacity),
     "Shared memory that can be used before entries are shed. Per edge.",
     STATUS(STORE, 3, "zone_capacity")},
    {NULL, NULL, TOTAL(live), STATUS(UPSTREAM, 3, "live")},
    {NULL, NULL, SERVERS(queued), STATUS(SERVER, 5, "queued")},
    {NULL, NULL, SERVERS(pending), STATUS(SERVER, 6, "reaps_pending")},
    {.write = NULL}};

json_t *
ngx_mcp_add_figures(json_t *object, ngx_mcp_object_e kind, void *from)
{
    ngx_uint_t      place = 1;
    const metric_t *m = metrics;

    while (m->write) {
        if (m->object != kind || m->place != place) {
            m++;
            continue;
        }

        if (m->write == write_limit && figure(m, from) == NGX_MCP_UNLIMITED) {
            object = ngx_mcp_api_add(object, "{sn}", m->member);

        } else {
            object = ngx_mcp_api_add(object, "{sI}", m->member,
                                     (json_int_t) figure(m, from));
        }

        place++;
        m = metrics;
    }

    return object;
}

ngx_int_t
ngx_mcp_metrics_handler(ngx_http_request_t *r)
{
    scrape_t             scrape = {.failed = 0};
    ngx_int_t            rc;
    ngx_uint_t           i, n;
    const metric_t      *m;
    ngx_mcp_figures_t   *all;
    ngx_mcp_upstream_t **up;
    ngx_mcp_main_conf_t *mmcf;

    if (!(r->method & (NGX_HTTP_GET | NGX_HTTP_HEAD))) {
        return NGX_HTTP_NOT_ALLOWED;
    }

    rc = ngx_http_discard_request_body(r);
    if (rc != NGX_OK) {
        return rc;
    }

    mmcf = ngx_http_get_module_main_conf(r, ngx_http_mcp_module);
    up = mmcf->upstreams.elts;
    n = mmcf->upstreams.nelts;
    all = ngx_palloc(r->pool, n * sizeof(ngx_mcp_figures_t));

    if (all == NULL
        || ngx_array_init(&scrape.text, r->pool, 16384, 1) != NGX_OK) {
        return NGX_HTTP_INTERNAL_SERVER_ERROR;
    }

    for (i = 0; i < n; i++) {
        if (ngx_mcp_figures_take(&all[i], up[i], r->pool) != NGX_OK) {
            return NGX_HTTP_INTERNAL_SERVER_ERROR;
        }
    }

    for (m = metrics; m->name; m++) {
        print(&scrape, "# HELP nginx_mcp_%s %s\n", m->name, m->help);
        print(&scrape, "# TYPE nginx_mcp_%s %s\n", m->name, m->type);

        for (i = 0; i < n; i++) {
            scrape.metric = m;
            scrape.figures = &all[i];
            m->write(&scrape);
        }
    }

    if (scrape.failed || ngx_mcp_auth_metrics(r, &scrape.text) != NGX_OK) {
        return NGX_HTTP_INTERNAL_SERVER_ERROR;
    }

    ngx_str_set(&r->headers_out.content_type,
                "text/plain; version=0.0.4; charset=utf-8");
    r->headers_out.content_type_len = sizeof("text/plain") - 1;

    return ngx_mcp_send_response(
        r, NGX_HTTP_OK, &(ngx_str_t){scrape.text.nelts, scrape.text.elts});
}
