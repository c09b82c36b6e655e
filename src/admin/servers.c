/* The API's view of upstreams and their servers, and drain marks. */

#include "admin/admin.h"
#include "upstream/revisions.h"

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

static json_t *
list_revisions(ngx_mcp_upstream_t *up, const ngx_str_t *name)
{
    u_char              text[sizeof("2026-07-28")];
    json_t             *list = json_array();
    uint32_t            date;
    ngx_uint_t          i;
    ngx_mcp_verdict_t  *verdict;
    ngx_mcp_revisions_t known =
        ngx_mcp_server_figures(up, name, NULL).health.revisions;

    for (i = 0, verdict = known.verdicts; i < NGX_MCP_VERDICTS; i++, verdict++)
    {
        date = ngx_mcp_revision_date(verdict->revision);

        if (date == 0
            || (verdict->refused && !ngx_mcp_refusal_holds(verdict->refused))) {
            continue;
        }

        ngx_sprintf(text, "%04uD-%02uD-%02uD%Z", date / 10000, date / 100 % 100,
                    date % 100);

        /* clang-format off */
        list = ngx_mcp_api_push(list, json_pack("{ss ss sb}",
            "revision", text,
            "request", date == verdict->revision ? "sessionless" : "initialize",
            "served", verdict->refused == 0));
        /* clang-format on */
    }

    return list;
}

static json_t *
list_servers(ngx_mcp_figures_t *figures)
{
    json_t        *server, *list = json_array();
    ngx_uint_t     i;
    ngx_mcp_row_t *row = figures->servers.elts;

    for (i = 0; i < figures->servers.nelts; i++, row++) {
        /* clang-format off */
        server = json_pack("{so ss sb ss}",
            "server", ngx_mcp_api_text(&row->name),
            "health", health(row->peer),
            "backup", row->peer
                      && (row->peer->conditions & NGX_MCP_PEER_BACKUP),
            "drain", drain_names[row->drain]);
        /* clang-format on */

        server = ngx_mcp_add_figures(server, NGX_MCP_OBJECT_SERVER, row);
        server = ngx_mcp_api_add(
            server, "{sb sb}", "stoppable", row->stoppable != 0, "unshared",
            row->peer && (row->peer->conditions & NGX_MCP_PEER_UNSHARED));
        server = ngx_mcp_api_add(
            server, "{so so}", "answered",
            ngx_mcp_api_time(row->peer ? row->peer->answered : 0), "failed",
            ngx_mcp_api_time(row->peer ? row->peer->failed : 0));
        server = ngx_mcp_api_add(server, "{so}", "revisions",
                                 list_revisions(figures->up, &row->name));
        list = ngx_mcp_api_push(list, server);
    }

    return list;
}

static json_t *
list_endings(ngx_mcp_figures_t *figures)
{
    json_t           *list = json_array();
    ngx_uint_t        i;
    ngx_mcp_ending_t *ending = figures->endings;

    for (i = 0; i < figures->ended; i++, ending++) {
        /* clang-format off */
        list = ngx_mcp_api_push(list, ngx_mcp_api_add(
            ngx_mcp_name_session(&ending->key), "{ss ss sI}",
            "state", ending->state == NGX_MCP_RECORD_ENDED ? "ended"
                                                           : "dormant",
            "reason", ngx_mcp_reason_names[ending->reason],
            "time", (json_int_t) ending->time));
        /* clang-format on */
    }

    return list;
}

static json_t *
add_tool(json_t *list, ngx_mcp_series_t *series)
{
    ngx_str_t  name = {series->call.len, series->call.name};
    json_int_t counts[NGX_MCP_CALL_RESULTS] = {0}, calls = 0, sum = 0, failed;
    ngx_uint_t i, bucket;

    for (i = 0; i < NGX_MCP_CALL_RESULTS; i++) {
        for (bucket = 0; bucket <= NGX_MCP_CALL_BUCKETS; bucket++) {
            counts[i] += (json_int_t) series->results[i].buckets[bucket];
        }

        calls += counts[i];
        sum += (json_int_t) series->results[i].sum;
    }

    if (calls == 0) {
        return list;
    }

    failed = counts[NGX_MCP_CALL_NONE] + counts[NGX_MCP_CALL_TOOL_ERROR]
             + counts[NGX_MCP_CALL_ERROR];

    return ngx_mcp_api_push(
        list, json_pack("{so sI sI sI}", "name", ngx_mcp_api_text(&name),
                        "calls", calls, "failed", failed, "total_ms", sum));
}

static json_t *
describe_upstream(ngx_mcp_figures_t *figures)
{
    json_t             *doc, *store, *problems = json_array();
    json_t             *tools = figures->calls ? json_array() : json_null();
    const char         *problem;
    ngx_uint_t          i;
    ngx_mcp_series_t   *series;
    ngx_mcp_upstream_t *up = figures->up;

    for (i = 0; i < NGX_MCP_PROBLEMS; i++) {
        problem = (char *) figures->report.problems[i];

        if (*problem) {
            problems = ngx_mcp_api_push(problems, json_string(problem));
        }
    }

    for (i = 0; figures->calls && i < figures->calls->nelts; i++) {
        series = (ngx_mcp_series_t *) figures->calls->elts + i;

        if (series->call.method == NGX_MCP_METHOD_TOOL) {
            tools = add_tool(tools, series);
        }
    }

    store = json_pack("{ss sb so}", "type", figures->store_type, "up",
                      figures->store_up != 0, "updated",
                      ngx_mcp_api_time(figures->updated));
    store = ngx_mcp_add_figures(store, NGX_MCP_OBJECT_STORE, figures);

    /* clang-format off */
    doc = json_pack("{so ss sb sb sb so}",
        "upstream", ngx_mcp_api_text(&up->name),
        "mode", mode_names[up->mode],
        "recover", up->conf->recover != 0,
        "keyed", up->keyed != 0,
        "owned", up->owned != 0,
        "probe_ms", up->health ? json_integer((json_int_t) up->health->interval)
                               : json_null());

    doc = ngx_mcp_add_figures(doc, NGX_MCP_OBJECT_UPSTREAM, figures);

    return ngx_mcp_api_add(doc, "{so so so so}",
        "store", ngx_mcp_api_add(store, "{so}", "problems", problems),
        "servers", list_servers(figures),
        "tools", tools,
        "endings", list_endings(figures));
    /* clang-format on */
}

void
ngx_mcp_api_status(ngx_mcp_api_t *api)
{
    ngx_uint_t           i;
    ngx_mcp_figures_t    figures;
    ngx_mcp_upstream_t **up;
    ngx_mcp_loc_conf_t  *mlcf;
    ngx_mcp_main_conf_t *mmcf;

    mlcf = ngx_http_get_module_loc_conf(api->r, ngx_http_mcp_module);
    mmcf = ngx_http_get_module_main_conf(api->r, ngx_http_mcp_module);

    api->doc = json_array();

    for (i = 0, up = mmcf->upstreams.elts; i < mmcf->upstreams.nelts; i++) {
        if (ngx_mcp_figures_take(&figures, up[i], api->query.pool) != NGX_OK) {
            ngx_mcp_api_fail_store(api, NGX_MCP_RESULT_ERROR);
            return;
        }

        api->doc = ngx_mcp_api_push(api->doc, describe_upstream(&figures));
    }

    /* clang-format off */
    ngx_mcp_api_finish(api, json_pack("{so sI sb sO}",
        "edge", ngx_mcp_api_text((ngx_str_t *) &ngx_cycle->hostname),
        "time", (json_int_t) ngx_time(),
        "write", mlcf->admin_write != 0,
        "upstreams", api->doc));
    /* clang-format on */
}

static void
on_marked(ngx_mcp_query_t *q)
{
    ngx_mcp_api_t *api = q->data;

    if (q->result == NGX_MCP_RESULT_OK) {
        ngx_mcp_api_finish(api, json_incref(api->doc));

    } else {
        ngx_mcp_api_fail_store(api, q->result);
    }
}

static void
mark(ngx_mcp_api_t *api, ngx_mcp_drain_e drain)
{
    ngx_str_t         server = ngx_mcp_api_param(api, "server");
    ngx_mcp_query_t  *q = &api->query;
    ngx_mcp_figures_t figures;

    if (ngx_mcp_figures_take(&figures, q->up, q->pool) != NGX_OK) {
        ngx_mcp_api_fail_store(api, NGX_MCP_RESULT_ERROR);
        return;
    }

    if (ngx_mcp_figures_server(&figures, &server) == NULL) {
        ngx_mcp_api_fail(api, NGX_HTTP_NOT_FOUND, "unknown_server",
                         "\"server\" must be an address that the status lists");
        return;
    }

    ngx_log_error(NGX_LOG_NOTICE, api->r->connection->log, 0,
                  "mcp admin marks server \"%V\" of \"%V\" as \"%s\"", &server,
                  &q->up->name, drain_names[drain]);

    api->doc = json_pack("{so ss}", "server", ngx_mcp_api_text(&server),
                         "drain", drain_names[drain]);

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
