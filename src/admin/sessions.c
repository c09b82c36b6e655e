/* The API's actions on sessions: list, look up and end. */

#include "admin/admin.h"
#include "store/change_log.h"
#include "format/id.h"

#define DEFAULT_LIMIT 100
#define MAX_LIMIT 1000

/* A single question to the store asks for no more, to keep its lock short. */
#define PAGE_SIZE_MAX ((ngx_uint_t) 100)

#define is_base64url(c) (isalnum(c) || (c) == '-' || (c) == '_')

/* Tasks and pending deletes have records too. */
#define has_session(q)                                                         \
    ((q)->result == NGX_MCP_RESULT_OK                                          \
     && (q)->record.header.state <= NGX_MCP_RECORD_ENDED)

/* Returns whether an owner was given. It is never taken from a URL. */
static ngx_flag_t
read_owner(ngx_mcp_api_t *api)
{
    ngx_str_t owner = ngx_mcp_api_param(api, "owner");

    if (owner.len) {
        ngx_mcp_hash(&api->client, NGX_MCP_HASH_OWNER, &owner, NULL);
    }

    return owner.len != 0;
}

static ngx_str_t
trim(ngx_str_t text)
{
    while (text.len
           && (text.data[0] <= ' ' || ngx_strchr("\"'`", text.data[0]))) {
        text.data++;
        text.len--;
    }

    while (text.len
           && (text.data[text.len - 1] <= ' '
               || ngx_strchr("\"'`,", text.data[text.len - 1])))
    {
        text.len--;
    }

    return text;
}

/* What is pasted often brings white space, quotes or a header's name along. */
static ngx_str_t
trimmed_param(ngx_mcp_api_t *api, const char *name)
{
    ngx_str_t text = trim(ngx_mcp_api_param(api, name));
    u_char   *last = text.data + text.len,
           *colon = text.len ? ngx_strlchr(text.data, last, ':') : NULL;

    if (colon && ngx_strlcasestrn(text.data, colon, (u_char *) "session", 6)) {
        return trim((ngx_str_t){last - colon - 1, colon + 1});
    }

    return text;
}

/*
 * An id is often pasted with the text around it. It is the word that names one
 * of the upstream's secrets, or else the longest.
 */
static ngx_str_t
id_param(ngx_mcp_api_t *api)
{
    size_t    i;
    ngx_str_t text = ngx_mcp_api_param(api, "id");
    ngx_str_t word = {0, text.data}, longest = word;

    for (i = 0; text.len && i <= text.len; i++) {
        if (i < text.len && is_base64url(text.data[i])) {
            word.len++;
            continue;
        }

        if (ngx_mcp_id_key_known(&api->query.up->keyring, &word)) {
            return word;
        }

        if (word.len > longest.len) {
            longest = word;
        }

        word = (ngx_str_t){0, text.data + i + 1};
    }

    return longest.len ? longest : trim(text);
}

static void
search_label(ngx_mcp_api_t *api)
{
    ngx_mcp_store_find_label(&api->query);
}

static void
on_label(ngx_mcp_query_t *q)
{
    ngx_mcp_api_t *api = q->data;

    if (q->result == NGX_MCP_RESULT_CONFLICT) {
        ngx_mcp_api_defer(api, search_label);

    } else if (q->result == NGX_MCP_RESULT_FULL) {
        ngx_mcp_api_fail(api, NGX_HTTP_SERVICE_UNAVAILABLE, "store_unavailable",
                         "This edge does not have the session, and Redis "
                         "refuses SCAN, which the search for a label needs");

    } else if (q->result == NGX_MCP_RESULT_OK
               || q->result == NGX_MCP_RESULT_NONE) {
        q->handler = api->loaded;
        ngx_mcp_store_load(q, NGX_MCP_LOAD_BODY);

    } else {
        ngx_mcp_api_fail_store(api, q->result);
    }
}

static void
load_session(ngx_mcp_api_t *api, ngx_mcp_query_pt handler)
{
    u_char           hex[NGX_MCP_HEX_LEN];
    ngx_str_t        id = id_param(api);
    ngx_str_t        key = trimmed_param(api, "key");
    ngx_str_t        label = trimmed_param(api, "label");
    ngx_mcp_query_t *q = &api->query;

    ngx_uint_t given = !!id.len + !!key.len + !!label.len;

    /* the bytes behind a label are zeros */
    if (label.len == 2 * NGX_MCP_LABEL_LEN) {
        ngx_memset(ngx_cpymem(hex, label.data, label.len), '0',
                   sizeof(hex) - label.len);
        key = (ngx_str_t){sizeof(hex), hex};
    }

    if (given != 1
        || (id.len == 0 && ngx_mcp_log_key(&key, &q->record.key) != NGX_OK))
    {
        ngx_mcp_api_reject(
            api, "Give one of \"id\", a session id; \"key\", the 32 hex digits "
                 "that lists show; and \"label\", the 12 that logs show");
        return;
    }

    if (label.len) {
        api->loaded = handler;
        q->handler = on_label;
        search_label(api);
        return;
    }

    if (id.len) {
        ngx_mcp_session_key(&q->record.key, &id);
    }

    q->handler = handler;
    ngx_mcp_store_load(q, NGX_MCP_LOAD_BODY);
}

static void next_page(ngx_mcp_api_t *api);
static void end_next(ngx_mcp_api_t *api);

static void
on_page(ngx_mcp_query_t *q)
{
    json_t         *doc;
    json_int_t      idle;
    ngx_uint_t      i;
    ngx_mcp_api_t  *api = q->data;
    ngx_mcp_item_t *item;

    if (q->result != NGX_MCP_RESULT_OK) {
        ngx_mcp_api_fail_store(api, q->result);
        return;
    }

    api->cursor = q->cursor;

    if (api->revoke) {
        ngx_mcp_api_defer(api, end_next);
        return;
    }

    for (i = 0, item = q->items->elts; i < q->items->nelts; i++, item++) {
        doc = ngx_mcp_describe(&item->record);
        idle = (time_t) item->idle / 1000;

        if (!api->ended) {
            doc = ngx_mcp_api_add(
                doc, "{sI sI}", "idle", idle, "idle_at_most",
                (json_int_t) ngx_mcp_figures_idle_at_most(q->up, item));

        } else if (!ngx_mcp_record_has_end(&item->record.header)) {
            doc = ngx_mcp_api_add(doc, "{sI}", "ended", ngx_time() - idle);
        }

        api->doc = ngx_mcp_api_push(api->doc, doc);
    }

    api->count += q->items->nelts;

    if (api->cursor && api->count < api->limit) {
        ngx_mcp_api_defer(api, next_page);
        return;
    }

    ngx_mcp_api_finish(
        api, json_pack("{sO so}", "sessions", api->doc, "next",
                       api->cursor ? json_integer((json_int_t) api->cursor)
                                   : json_null()));
}

static void
next_page(ngx_mcp_api_t *api)
{
    ngx_reset_pool(api->query.pool);

    api->query.handler = on_page;

    ngx_mcp_store_list(&api->query, api->cursor,
                       ngx_mcp_hash_empty(&api->client) ? NULL : &api->client,
                       ngx_min(api->limit - api->count, PAGE_SIZE_MAX),
                       api->ended);
}

/* Negative if it is not a whole number. */
static off_t
number_param(ngx_mcp_api_t *api, const char *name, off_t otherwise)
{
    ngx_str_t text = ngx_mcp_api_param(api, name);

    return text.len ? ngx_atoof(text.data, text.len) : otherwise;
}

void
ngx_mcp_api_sessions(ngx_mcp_api_t *api)
{
    off_t cursor = number_param(api, "cursor", 0);
    off_t limit = number_param(api, "limit", DEFAULT_LIMIT);

    ngx_str_t state = ngx_mcp_api_param(api, "state");

    api->ended = state.len != 0;

    if (cursor < 0) {
        ngx_mcp_api_reject(api, "\"cursor\" must be the \"next\" of a page");

    } else if (limit < 1 || limit > MAX_LIMIT) {
        ngx_mcp_api_reject(api, "\"limit\" must be from 1 to 1000");

    } else if (read_owner(api) && api->body.len == 0) {
        ngx_mcp_api_reject(api, "Send \"owner\" in the body of a POST");

    } else if (api->ended
               && (!ngx_mcp_str_is(&state, "ended") || !read_owner(api))) {
        ngx_mcp_api_reject(
            api, "\"state\" can only be \"ended\", and needs \"owner\"");

    } else {
        api->cursor = cursor;
        api->limit = limit;
        api->doc = json_array();

        next_page(api);
    }
}

static void
on_looked_up(ngx_mcp_query_t *q)
{
    int            certain;
    json_t        *doc;
    ngx_mcp_api_t *api = q->data;
    ngx_str_t      id = id_param(api);
    ngx_str_t      owner = ngx_mcp_api_param(api, "owner");

    if (q->result == NGX_MCP_RESULT_ERROR) {
        ngx_mcp_api_fail_store(api, q->result);
        return;
    }

    if (has_session(q)) {
        doc = ngx_mcp_explain(api, &id, &owner);

    } else if (q->trust == NGX_MCP_READ_UNAVAILABLE) {
        ngx_mcp_api_fail_store(api, NGX_MCP_RESULT_DOWN);
        return;

    } else {
        doc = ngx_mcp_explain_unknown(api, &id, &owner);
    }

    certain = q->trust == NGX_MCP_READ_AUTHORITATIVE
              && (has_session(q) || q->lossless);

    ngx_mcp_api_finish(api, ngx_mcp_api_add(doc, "{sb}", "certain", certain));
}

void
ngx_mcp_api_lookup(ngx_mcp_api_t *api)
{
    load_session(api, on_looked_up);
}

static void
on_ended(ngx_mcp_query_t *q)
{
    ngx_mcp_api_t *api = q->data;

    if (q->result == NGX_MCP_RESULT_OK) {
        api->count++;

        ngx_log_error(NGX_LOG_NOTICE, api->r->connection->log, 0,
                      "mcp admin ended a session of \"%V\", session: %*xs",
                      &q->up->name, NGX_MCP_LABEL_LEN, q->record.key.bytes);

    } else if (q->result != NGX_MCP_RESULT_CONFLICT) {
        ngx_mcp_api_fail_store(api, q->result);
        return;
    }

    ngx_mcp_api_defer(api, end_next);
}

/*
 * Ends query.record. With the highest revision, the tombstone conflicts only
 * with another one, however often the session has changed since it was read.
 */
static void
revoke_session(ngx_mcp_api_t *api)
{
    ngx_mcp_query_t *q = &api->query;

    ngx_mcp_record_end(&q->record, NGX_MCP_REASON_REVOKED, ngx_time());

    q->record.header.flags |= NGX_MCP_FLAG_ABANDON;
    q->record.header.revision = NGX_MAX_INT32_VALUE;

    q->handler = on_ended;
    ngx_mcp_store_swap(q, 1);
}

/* One at a time, so that a large owner cannot fill the queue to Redis. */
static void
end_next(ngx_mcp_api_t *api)
{
    ngx_array_t *items = api->query.items;

    if (items && items->nelts) {
        items->nelts--;
        api->query.record =
            ((ngx_mcp_item_t *) items->elts)[items->nelts].record;
        revoke_session(api);

    } else if (api->cursor) {
        next_page(api);

    } else {
        ngx_mcp_api_finish(api,
                           json_pack("{sI}", "ended", (json_int_t) api->count));
    }
}

static void
on_found(ngx_mcp_query_t *q)
{
    if (q->result == NGX_MCP_RESULT_ERROR) {
        ngx_mcp_api_fail_store(q->data, q->result);

    } else if (q->trust == NGX_MCP_READ_UNAVAILABLE) {
        ngx_mcp_api_fail_store(q->data, NGX_MCP_RESULT_DOWN);

    } else if (has_session(q)) {
        revoke_session(q->data);

    } else if (q->trust == NGX_MCP_READ_MAYBE_STALE && q->lossless == 0) {
        ngx_mcp_api_fail(
            q->data, NGX_HTTP_SERVICE_UNAVAILABLE, "store_unavailable",
            "Redis may have evicted this session's record; try again in 2 s");

    } else {
        ngx_mcp_api_fail(q->data, NGX_HTTP_NOT_FOUND, "unknown_session",
                         "There is no record of this session");
    }
}

void
ngx_mcp_api_end(ngx_mcp_api_t *api)
{
    load_session(api, on_found);
}

void
ngx_mcp_api_end_owner(ngx_mcp_api_t *api)
{
    if (read_owner(api)) {
        /* for the streams that have no session */
        ngx_mcp_store_notify(api->query.up, &api->client);

        api->revoke = 1;
        api->limit = NGX_MCP_UNLIMITED;
        next_page(api);

    } else {
        ngx_mcp_api_reject(api, "Give \"owner\", a value of mcp_owner");
    }
}
