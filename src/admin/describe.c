/* What the API says about one session. */

#include "admin/admin.h"
#include "store/leaving.h"
#include "http/request.h"
#include "format/kvlist.h"
#include "format/id.h"

static const char *const state_names[] = {NULL, "live", "dormant", "ended"};

const char *const ngx_mcp_reason_names[NGX_MCP_REASONS] = {
    "unknown", "deleted", "idle",   "evicted",
    "lost",    "revoked", "closed", "drained"};

static const char *const causes[NGX_MCP_REASONS] = {
    "No reason was recorded.",
    "Its client deleted it.",
    "It was idle for longer than mcp_idle_timeout.",
    "It was evicted to make room, at a session cap or in a full zone.",
    "Its server went away or no longer knew it.",
    "An operator ended it.",
    "Its HTTP+SSE stream closed.",
    "Its server was drained."};

static json_t *
origin_field(const ngx_mcp_record_t *record, const char *name)
{
    ngx_str_t value = ngx_mcp_kvlist_get(&record->origin, name);

    return ngx_mcp_api_text(&value);
}

json_t *
ngx_mcp_name_session(const ngx_mcp_hash_t *key)
{
    u_char hex[2 * NGX_MCP_HASH_LEN];

    ngx_hex_dump(hex, (u_char *) key->bytes, NGX_MCP_HASH_LEN);

    return json_pack("{ss% ss%}", "key", hex, sizeof(hex), "label", hex,
                     2 * NGX_MCP_LABEL_LEN);
}

json_t *
ngx_mcp_describe(const ngx_mcp_record_t *record)
{
    json_t                        *doc;
    const char                    *reason = NULL;
    const ngx_mcp_record_header_t *header = &record->header;

    if (header->state != NGX_MCP_RECORD_LIVE) {
        reason = ngx_mcp_reason_names[header->reason];
    }

    /* clang-format off */
    doc = ngx_mcp_api_add(
        ngx_mcp_name_session(&record->key), "{ss ss? so sI sI sb sb so so so}",
        "state", state_names[header->state],
        "reason", reason,
        "server", ngx_mcp_api_text(&record->server),
        "created", (json_int_t) header->created,
        "moves", (json_int_t) header->generation,
        "owned", (header->flags & NGX_MCP_FLAG_OWNED) != 0,
        "legacy", (header->flags & NGX_MCP_FLAG_LEGACY) != 0,
        "client_name", origin_field(record, "client"),
        "protocol_version", origin_field(record, "version"),
        "location", origin_field(record, "location"));
    /* clang-format on */

    if (ngx_mcp_record_has_end(header)) {
        doc = ngx_mcp_api_add(doc, "{sI}", "ended", (json_int_t) header->ended);
    }

    return doc;
}

static json_t *
add_verdict(json_t *doc, ngx_mcp_outcome_e outcome, const char *text)
{
    return ngx_mcp_api_add(doc, "{ss ss}", "outcome",
                           ngx_mcp_outcomes[outcome].name.data, "explanation",
                           text);
}

/* For a session whose requests get no 404, or may get none. */
static json_t *
add_words(json_t *doc, const char *text)
{
    return ngx_mcp_api_add(doc, "{sn ss}", "outcome", "explanation", text);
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
    const ngx_str_t *name = &q->record.server;
    ngx_mcp_server_t server = ngx_mcp_server_figures(q->up, name, NULL);

    if (q->trust == NGX_MCP_READ_UNAVAILABLE && q->up->conf->fail_closed) {
        return "It is live, but its requests are refused while Redis is down.";
    }

    switch (ngx_mcp_server_listing(q->up, name)) {
    case NGX_MCP_LISTING_DOWN:
        return "It is live, but its server is marked down.";

    case NGX_MCP_LISTING_LEAVING:
        return "It is live, but its server has left DNS.";

    case NGX_MCP_LISTING_MISSING:
        return "It is live, but this edge does not list its server.";

    default:
        break;
    }

    if (ngx_mcp_server_is_unhealthy(q->up, name)) {
        return "It is live, but its server fails its health check.";
    }

    if (server.health.failed) {
        return "It is live, but its server has not answered since it failed.";
    }

    if (ngx_mcp_leaving_for(&q->record).len) {
        return "It is live, and a rebalance has chosen it to move.";
    }

    if (server.drain != NGX_MCP_DRAIN_MOVE) {
        return "It is live, and no failure of its server is known.";
    }

    if (is_recoverable(q)
        && ngx_mcp_server_available(q->up, NGX_MCP_WORK_NEW, NULL))
    {
        return "It is live, and is about to leave its drained server.";
    }

    return "It is live, and cannot leave its drained server.";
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

json_t *
ngx_mcp_explain(ngx_mcp_api_t *api, const ngx_str_t *id, const ngx_str_t *owner)
{
    ngx_mcp_hash_t   hash;
    ngx_mcp_query_t *q = &api->query;
    u_char           reason = q->record.header.reason;
    json_t          *doc = ngx_mcp_describe(&q->record);

    if (id->len && !ngx_mcp_id_key_known(&q->up->keyring, id)) {
        return add_verdict(
            doc, NGX_MCP_UNKNOWN_KEY,
            "The id was signed with a secret that this edge does not have.");
    }

    ngx_mcp_hash(&hash, NGX_MCP_HASH_OWNER, owner, NULL);

    if (owner->len && q->up->owned
        && !ngx_mcp_owned_by(&q->record.header, &hash)) {
        return add_verdict(doc, NGX_MCP_FORGED_ID,
                           "It does not belong to that owner.");
    }

    if (q->record.header.state == NGX_MCP_RECORD_ENDED) {
        return add_verdict(doc, ngx_mcp_outcome_of(reason), causes[reason]);
    }

    if (q->record.header.state == NGX_MCP_RECORD_LIVE) {
        return add_words(doc, whereabouts(q));
    }

    return ngx_mcp_api_add(doc, "{sn ss++}", "outcome", "explanation",
                           ngx_mcp_leaving_for(&q->record).len
                               ? "A rebalance took it off its server."
                               : causes[reason],
                           " ", prospect(q));
}

json_t *
ngx_mcp_explain_unknown(ngx_mcp_api_t *api, const ngx_str_t *id,
                        const ngx_str_t *owner)
{
    static const ngx_str_t nobody = ngx_string("");

    ngx_mcp_id_t     parts;
    ngx_mcp_query_t *q = &api->query;
    json_t          *doc = ngx_mcp_name_session(&q->record.key);

    /* a label is only the start of a key */
    if (api->loaded) {
        doc = ngx_mcp_api_add(doc, "{sn}", "key");
    }

    doc = ngx_mcp_api_add(doc, "{ss}", "state", "unknown");

    if (id->len == 0) {
        return add_words(doc,
                         "There is no record of it. Its id would tell more.");
    }

    switch (ngx_mcp_id_verify(q->pool, &q->up->keyring, id,
                              q->up->owned ? owner : &nobody, &parts))
    {
    case NGX_MCP_ID_MALFORMED:
        return add_verdict(
            doc, NGX_MCP_MALFORMED_ID,
            "This module did not issue the id, or it was cut short.");

    case NGX_MCP_ID_UNKNOWN_KEY:
        return add_verdict(
            doc, NGX_MCP_UNKNOWN_KEY,
            "The id was signed for another upstream, or with a secret "
            "that this edge does not have.");

    case NGX_MCP_ID_FORGED:
        if (!q->up->owned) {
            return add_verdict(doc, NGX_MCP_FORGED_ID,
                               "There is no record of it. The id was altered, "
                               "or it was issued to an owner.");
        }

        if (owner->len == 0) {
            return add_words(doc, "There is no record of it. Give its owner, "
                                  "without which the id cannot be checked.");
        }

        return add_verdict(doc, NGX_MCP_FORGED_ID,
                           "There is no record of it. The id was altered, or "
                           "it belongs to another owner.");

    case NGX_MCP_ID_VALID:
        if (ngx_mcp_store_has_ended(q, parts.issued)) {
            return add_verdict(doc, NGX_MCP_SESSION_UNKNOWN,
                               "There is no record of it. The id is genuine, "
                               "so the session has ended.");
        }

        return add_words(
            doc,
            "There is no record of it, but the id is genuine and the record "
            "may have been lost. The server that the id names decides.");

    default:
        json_decref(doc);
        return NULL;
    }
}
