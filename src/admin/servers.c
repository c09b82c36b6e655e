/* The API's view of upstreams and their servers, and drain marks. */

#include "admin/private.h"
#include "store/figures.h"

static const char *const mode_names[] = {"stateful", "stateless", "shared"};
static const char *const drain_names[] = {"serving", "draining", "moving"};

static const char *
health(const ngx_mcp_peer_t *peer)
{
    if (peer == NULL) {
        return "unlisted";
    }

    if (peer->conditions & (NGX_MCP_PEER_DOWN | NGX_MCP_PEER_DRAIN)) {
        return peer->conditions & NGX_MCP_PEER_DOWN ? "down" : "drain";
    }

    if (peer->conditions & NGX_MCP_PEER_UNHEALTHY) {
        return "unhealthy";
    }

    return peer->conditions & (NGX_MCP_PEER_FAILING | NGX_MCP_PEER_FAILED)
               ? "failing"
               : "up";
}

static void
write_servers(ngx_mcp_doc_t *doc, ngx_mcp_status_t *status)
{
    ngx_uint_t     i;
    ngx_mcp_row_t *row = status->servers.elts;

    ngx_mcp_doc_array(doc, "servers");

    for (i = 0; i < status->servers.nelts; i++, row++) {
        ngx_mcp_doc_object(doc, NULL);
        ngx_mcp_doc_string(doc, "server", &row->name);
        ngx_mcp_doc_text(doc, "health", health(row->peer));
        ngx_mcp_doc_flag(doc, "backup",
                         row->peer
                             && (row->peer->conditions & NGX_MCP_PEER_BACKUP));
        ngx_mcp_doc_text(doc, "drain", drain_names[row->drain]);
        ngx_mcp_doc_number(doc, "sessions", row->sessions);
        ngx_mcp_doc_number(doc, "keys", row->keys);
        ngx_mcp_doc_number(doc, "streams", row->streams);
        ngx_mcp_doc_number(doc, "calls", row->calls);
        ngx_mcp_doc_number(doc, "queued", row->queued);
        ngx_mcp_doc_number(doc, "reaps_pending", row->pending);
        ngx_mcp_doc_flag(doc, "stoppable", row->stoppable != 0);
        ngx_mcp_doc_close(doc);
    }

    ngx_mcp_doc_close(doc);
}

static void
write_endings(ngx_mcp_api_t *api, ngx_mcp_status_t *status)
{
    ngx_uint_t        i;
    ngx_mcp_doc_t    *doc = api->doc;
    ngx_mcp_ending_t *ending = status->endings;

    ngx_mcp_doc_array(doc, "endings");

    for (i = 0; i < status->ended; i++, ending++) {
        ngx_mcp_doc_object(doc, NULL);
        ngx_mcp_api_name_session(api, &ending->key);
        ngx_mcp_doc_text(doc, "state",
                         ending->state == NGX_MCP_RECORD_ENDED ? "ended"
                                                               : "dormant");
        ngx_mcp_doc_text(doc, "reason", ngx_mcp_reason_names[ending->reason]);
        ngx_mcp_doc_number(doc, "time", ending->time);
        ngx_mcp_doc_close(doc);
    }

    ngx_mcp_doc_close(doc);
}

static void
write_tool(ngx_mcp_doc_t *doc, ngx_mcp_series_t *series)
{
    uint64_t   counts[NGX_MCP_CALL_RESULTS] = {0}, calls = 0, sum = 0;
    ngx_uint_t i, bucket;

    for (i = 0; i < NGX_MCP_CALL_RESULTS; i++) {
        for (bucket = 0; bucket <= NGX_MCP_CALL_BUCKETS; bucket++) {
            counts[i] += series->results[i].buckets[bucket];
        }

        calls += counts[i];
        sum += series->results[i].sum;
    }

    if (calls) {
        ngx_mcp_doc_object(doc, NULL);
        ngx_mcp_doc_string(doc, "name",
                           &(ngx_str_t){series->call.len, series->call.name});
        ngx_mcp_doc_number(doc, "calls", calls);
        ngx_mcp_doc_number(doc, "failed",
                           counts[NGX_MCP_CALL_NONE]
                               + counts[NGX_MCP_CALL_TOOL_ERROR]
                               + counts[NGX_MCP_CALL_ERROR]);
        ngx_mcp_doc_number(doc, "total_ms", sum);
        ngx_mcp_doc_close(doc);
    }
}

static void
write_tools(ngx_mcp_doc_t *doc, ngx_array_t *calls)
{
    ngx_uint_t        i;
    ngx_mcp_series_t *series;

    if (calls == NULL) {
        ngx_mcp_doc_null(doc, "tools");
        return;
    }

    ngx_mcp_doc_array(doc, "tools");

    for (i = 0, series = calls->elts; i < calls->nelts; i++) {
        if (series[i].call.method == NGX_MCP_METHOD_TOOL) {
            write_tool(doc, &series[i]);
        }
    }

    ngx_mcp_doc_close(doc);
}

static void
write_limit(ngx_mcp_doc_t *doc, const char *name, ngx_uint_t limit)
{
    if (limit == NGX_MCP_UNLIMITED) {
        ngx_mcp_doc_null(doc, name);

    } else {
        ngx_mcp_doc_number(doc, name, limit);
    }
}

static void
write_store(ngx_mcp_doc_t *doc, ngx_mcp_status_t *status)
{
    ngx_uint_t i;

    ngx_mcp_doc_object(doc, "store");
    ngx_mcp_doc_text(doc, "type", status->up->conf->redis ? "redis" : "memory");
    ngx_mcp_doc_flag(doc, "up", status->store_up != 0);
    ngx_mcp_doc_number(doc, "edges", status->edges);
    ngx_mcp_doc_number(doc, "zone_used", status->used);
    ngx_mcp_doc_number(doc, "zone_capacity", status->capacity);
    ngx_mcp_doc_array(doc, "problems");

    for (i = 0; i < NGX_MCP_PROBLEMS && status->up->conf->redis; i++) {
        if (status->report.problems[i][0]) {
            ngx_mcp_doc_text(doc, NULL, (char *) status->report.problems[i]);
        }
    }

    ngx_mcp_doc_close(doc);
    ngx_mcp_doc_close(doc);
}

static void
write_upstream(ngx_mcp_api_t *api, ngx_mcp_status_t *status)
{
    ngx_mcp_doc_t      *doc = api->doc;
    ngx_mcp_upstream_t *up = status->up;

    ngx_mcp_doc_object(doc, NULL);

    ngx_mcp_doc_string(doc, "upstream", &up->name);
    ngx_mcp_doc_text(doc, "mode", mode_names[up->mode]);
    ngx_mcp_doc_flag(doc, "recover", up->conf->recover);
    ngx_mcp_doc_flag(doc, "keyed", up->keyed);
    write_limit(doc, "session_limit", up->conf->sessions_per_server);
    write_limit(doc, "stream_limit", up->conf->streams_per_server);

    ngx_mcp_doc_number(doc, "live", status->live);
    ngx_mcp_doc_number(doc, "dormant", status->dormant);
    ngx_mcp_doc_number(doc, "reaps_pending", status->pending);
    ngx_mcp_doc_number(doc, "parked", status->parked);
    ngx_mcp_doc_number(doc, "queued", status->waiting);

    write_store(doc, status);
    write_servers(doc, status);
    write_tools(doc, status->calls);
    write_endings(api, status);

    ngx_mcp_doc_close(doc);
}

void
ngx_mcp_api_status(ngx_mcp_api_t *api)
{
    ngx_uint_t           i;
    ngx_mcp_status_t     status;
    ngx_mcp_upstream_t **up;
    ngx_mcp_loc_conf_t  *mlcf;
    ngx_mcp_main_conf_t *mmcf;

    mlcf = ngx_http_get_module_loc_conf(api->r, ngx_http_mcp_module);
    mmcf = ngx_http_get_module_main_conf(api->r, ngx_http_mcp_module);

    ngx_mcp_doc_string(api->doc, "edge", (ngx_str_t *) &ngx_cycle->hostname);
    ngx_mcp_doc_number(api->doc, "time", ngx_time());
    ngx_mcp_doc_flag(api->doc, "write", mlcf->admin_write);
    ngx_mcp_doc_array(api->doc, "upstreams");

    for (i = 0, up = mmcf->upstreams.elts; i < mmcf->upstreams.nelts; i++) {
        if (ngx_mcp_status_take(&status, up[i], api->query.pool) != NGX_OK) {
            ngx_mcp_api_fail_store(api, NGX_MCP_RESULT_ERROR);
            return;
        }

        write_upstream(api, &status);
    }

    ngx_mcp_api_finish(api);
}

static void
on_marked(ngx_mcp_query_t *q)
{
    if (q->result == NGX_MCP_RESULT_OK) {
        ngx_mcp_api_finish(q->data);

    } else {
        ngx_mcp_api_fail_store(q->data, q->result);
    }
}

static void
mark(ngx_mcp_api_t *api, ngx_mcp_drain_e drain)
{
    ngx_str_t        server = ngx_mcp_api_param(api, "server");
    ngx_mcp_query_t *q = &api->query;
    ngx_mcp_status_t status;

    if (ngx_mcp_status_take(&status, q->up, q->pool) != NGX_OK) {
        ngx_mcp_api_fail_store(api, NGX_MCP_RESULT_ERROR);
        return;
    }

    if (ngx_mcp_status_server(&status, &server) == NULL) {
        ngx_mcp_api_fail(api, NGX_HTTP_NOT_FOUND, "unknown_server",
                         "\"server\" must be an address that the status lists");
        return;
    }

    ngx_log_error(NGX_LOG_NOTICE, api->r->connection->log, 0,
                  "mcp admin marks server \"%V\" of \"%V\" as \"%s\"", &server,
                  &q->up->name, drain_names[drain]);

    ngx_mcp_doc_string(api->doc, "server", &server);
    ngx_mcp_doc_text(api->doc, "drain", drain_names[drain]);

    q->handler = on_marked;
    ngx_mcp_store_drain(q, &server, drain);
}

void
ngx_mcp_api_drain(ngx_mcp_api_t *api)
{
    ngx_str_t           move = ngx_mcp_api_param(api, "move");
    ngx_mcp_upstream_t *up = api->query.up;

    if (move.len == 0 || ngx_mcp_str_is(&move, "false")) {
        mark(api, NGX_MCP_DRAIN_ON);

    } else if (!ngx_mcp_str_is(&move, "true")) {
        ngx_mcp_api_reject(api, "\"move\" must be true or false");

    } else if (!up->conf->recover && up->mode != NGX_MCP_MODE_STATELESS
               && !up->keyed)
    {
        ngx_mcp_api_fail(api, NGX_HTTP_CONFLICT, "recovery_off",
                         "Sessions can move only with \"mcp_recover on\"");

    } else {
        mark(api, NGX_MCP_DRAIN_MOVE);
    }
}

void
ngx_mcp_api_undrain(ngx_mcp_api_t *api)
{
    mark(api, NGX_MCP_DRAIN_OFF);
}
