#include "admin/describe.h"
#include "store/figures.h"
#include "http/local_response.h"
#include "format/kvlist.h"
#include "format/id.h"

static const char *const state_names[] = {NULL, "live", "dormant", "ended"};

static const char *const causes[NGX_MCP_REASONS] = {
    "No reason was recorded.",
    "Its client deleted it.",
    "It was idle for longer than mcp_idle_timeout.",
    "It was evicted to make room, at a session cap or in a full zone.",
    "Its server went away or no longer knew it.",
    "An operator ended it.",
    "Its HTTP+SSE stream closed.",
    "Its server was drained."};

static void
write_field(ngx_mcp_doc_t *doc, const char *name, const ngx_str_t *fields,
            const char *field)
{
    ngx_str_t value = ngx_mcp_kvlist_get(fields, field);

    ngx_mcp_doc_string(doc, name, &value);
}

void
ngx_mcp_describe(ngx_mcp_api_t *api, const ngx_mcp_record_t *record)
{
    ngx_mcp_doc_t                 *doc = api->doc;
    const ngx_mcp_record_header_t *header = &record->header;

    ngx_mcp_api_name_session(api, &record->key);
    ngx_mcp_doc_text(doc, "state", state_names[header->state]);

    if (header->state == NGX_MCP_RECORD_LIVE) {
        ngx_mcp_doc_null(doc, "reason");

    } else {
        ngx_mcp_doc_text(doc, "reason", ngx_mcp_reason_names[header->reason]);
    }

    ngx_mcp_doc_string(doc, "server", &record->server);
    ngx_mcp_doc_number(doc, "created", header->created);
    ngx_mcp_doc_number(doc, "moves", header->generation);
    ngx_mcp_doc_flag(doc, "owned", header->flags & NGX_MCP_FLAG_OWNED);
    ngx_mcp_doc_flag(doc, "legacy", header->flags & NGX_MCP_FLAG_LEGACY);

    write_field(doc, "client_name", &record->origin, "client");
    write_field(doc, "protocol_version", &record->origin, "version");
    write_field(doc, "location", &record->origin, "location");
}

static void
write_verdict(ngx_mcp_api_t *api, ngx_mcp_outcome_e outcome, const char *text)
{
    ngx_mcp_doc_string(api->doc, "outcome", &ngx_mcp_outcomes[outcome].name);
    ngx_mcp_doc_text(api->doc, "explanation", text);
}

/* Whether a session can be opened anew, on this server or another. */
static ngx_flag_t
is_recoverable(const ngx_mcp_query_t *q)
{
    return !(q->record.header.flags & NGX_MCP_FLAG_LEGACY)
           && (q->record.backend_id.len == 0
               || (q->up->conf->recover && q->body.len));
}

static const char *
whereabouts(const ngx_mcp_query_t *q)
{
    switch (ngx_mcp_server_listing(q->up, &q->record.server)) {
    case NGX_MCP_LISTING_DOWN:
        return "It is live, but its server is marked down.";

    case NGX_MCP_LISTING_LEAVING:
        return "It is live, but its server has left DNS.";

    case NGX_MCP_LISTING_MISSING:
        return "It is live, but this edge does not list its server.";

    default:
        if (ngx_mcp_server_drain(q->up, &q->record.server)
            != NGX_MCP_DRAIN_MOVE) {
            return "It is live, and its requests go to its server.";
        }

        return is_recoverable(
                   q) && ngx_mcp_server_available(q->up, NGX_MCP_WORK_NEW, NULL)
                   ? "It is live, and is about to leave its drained server."
                   : "It is live, and cannot leave its drained server.";
    }
}

static const char *
prospect(const ngx_mcp_query_t *q)
{
    if (!is_recoverable(q)) {
        return "It cannot be brought back: mcp_recover is off, or its "
               "initialize is no longer stored.";
    }

    return ngx_mcp_server_available(q->up, NGX_MCP_WORK_NEW, NULL)
               ? "Its next call brings it back."
               : "A call can bring it back once a server takes new sessions.";
}

void
ngx_mcp_explain(ngx_mcp_api_t *api, const ngx_mcp_record_t *record)
{
    u_char    buffer[256];
    ngx_str_t text = {0, buffer};
    u_char    reason = record->header.reason;

    if (record->header.state == NGX_MCP_RECORD_ENDED) {
        write_verdict(api, ngx_mcp_outcome_of(reason), causes[reason]);
        return;
    }

    ngx_mcp_doc_null(api->doc, "outcome");

    if (record->header.state == NGX_MCP_RECORD_LIVE) {
        ngx_mcp_doc_text(api->doc, "explanation", whereabouts(&api->query));
        return;
    }

    text.len = ngx_snprintf(buffer, sizeof(buffer), "%s %s", causes[reason],
                            prospect(&api->query))
               - buffer;

    ngx_mcp_doc_string(api->doc, "explanation", &text);
}

void
ngx_mcp_explain_unknown(ngx_mcp_api_t *api, const ngx_str_t *id,
                        const ngx_str_t *owner)
{
    ngx_mcp_id_t     parts;
    ngx_mcp_query_t *q = &api->query;

    if (api->loaded) {
        ngx_mcp_doc_null(api->doc, "key");
        ngx_mcp_api_label_session(api, &q->record.key);
    } else {
        ngx_mcp_api_name_session(api, &q->record.key);
    }

    ngx_mcp_doc_text(api->doc, "state", "unknown");

    switch (id->len
                ? ngx_mcp_id_verify(q->pool, &q->up->keyring, id, owner, &parts)
                : NGX_MCP_ID_VALID)
    {
    case NGX_MCP_ID_MALFORMED:
        write_verdict(api, NGX_MCP_MALFORMED_ID,
                      "This module did not issue the id, or it was cut short.");
        break;

    case NGX_MCP_ID_UNKNOWN_KEY:
        write_verdict(
            api, NGX_MCP_UNKNOWN_KEY,
            "The id was signed for another upstream, or with a secret "
            "that this edge does not have.");
        break;

    case NGX_MCP_ID_FORGED:
        write_verdict(api, NGX_MCP_FORGED_ID,
                      "There is no record of it. The id was altered, or it "
                      "belongs to an owner that was not given.");
        break;

    default:
        write_verdict(
            api, NGX_MCP_SESSION_UNKNOWN,
            "There is no record of it. It ended some time ago, or the "
            "store has lost its data since it began.");
    }
}
