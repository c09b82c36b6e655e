#include "session/session.h"
#include "session/roots.h"
#include "protocol/protocol.h"
#include "upstream/host.h"
#include "format/record.h"

#define MAX_VERSION 32

void
ngx_mcp_client_hash(ngx_mcp_ctx_t *ctx, ngx_mcp_hash_t *client)
{
    if (ctx->owner.len) {
        *client = ctx->owner_hash;

    } else {
        ngx_mcp_hash(client, NGX_MCP_HASH_ADDRESS,
                     &ctx->r->connection->addr_text, NULL);
    }
}

/* Salted with the id, which Redis does not hold, against guessing. */
static void
hash_credentials(ngx_mcp_ctx_t *ctx, ngx_mcp_hash_t *hash)
{
    ngx_table_elt_t *h = ctx->r->headers_in.authorization;

    if (h && ctx->owner.len == 0) {
        ngx_mcp_hash(hash, NGX_MCP_HASH_CREDENTIALS, &ctx->id, &h->value);

    } else {
        ngx_memzero(hash, sizeof(ngx_mcp_hash_t));
    }
}

/* It stands for all that is remembered, so there must be nothing else. */
void
ngx_mcp_session_note_token(ngx_mcp_ctx_t *ctx)
{
    ngx_array_t     *names = ctx->conf->remember;
    ngx_table_elt_t *h = ctx->r->headers_in.authorization;

    if (h && h->value.len <= NGX_MCP_MAX_FINGERPRINTED && ctx->r->args.len == 0
        && (names == NULL
            || (names->nelts == 1
                && ngx_mcp_str_is((ngx_str_t *) names->elts, "authorization"))))
    {
        ctx->token = ngx_mcp_store_fingerprint(ctx->up, &h->value);
    }
}

/* Bound to what the record holds, so that it lapses when that changes. */
static uint64_t
bound_token(ngx_mcp_ctx_t *ctx)
{
    uint64_t credentials, remembered;

    ngx_memcpy(&credentials, &ctx->record.header.credentials,
               sizeof(credentials));
    ngx_memcpy(&remembered, &ctx->record.header.remembered, sizeof(remembered));

    return ctx->token ? ctx->token ^ credentials ^ remembered : 0;
}

void
ngx_mcp_session_describe(ngx_mcp_ctx_t *ctx, ngx_mcp_record_t *record)
{
    ngx_memzero(record, sizeof(ngx_mcp_record_t));

    record->key = ctx->use.key;
    record->header.state = NGX_MCP_RECORD_LIVE;
    record->header.created = (uint32_t) ngx_time();
    record->header.flags = (ctx->owner.len ? NGX_MCP_FLAG_OWNED : 0)
                           | (ctx->legacy ? NGX_MCP_FLAG_LEGACY : 0);

    ngx_mcp_client_hash(ctx, &record->header.client);
}

/* A server has accepted the request, so its headers may serve its owner's
 * DELETEs. */
static void
retry_refused(ngx_mcp_ctx_t *ctx)
{
    ngx_str_t      fields;
    ngx_mcp_hash_t hash;

    if (ctx->owner.len && ngx_mcp_store_has_refused(ctx->up, &ctx->owner_hash)
        && ngx_mcp_remembered_read(ctx, &fields, &hash) == NGX_OK && fields.len)
    {
        ngx_mcp_store_retry_refused(ctx->up, ctx->pool, &ctx->owner_hash,
                                    &fields);
    }
}

/* Adds what it takes to send the backend a DELETE without the client. */
static ngx_int_t
complete(ngx_mcp_ctx_t *ctx, ngx_mcp_record_t *record, const ngx_str_t *version)
{
    ngx_str_t fields;

    hash_credentials(ctx, &record->header.credentials);

    if (ngx_mcp_origin_build(ctx, version, record) != NGX_OK
        || ngx_mcp_remembered_read(ctx, &fields, &record->header.remembered)
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    return ngx_mcp_remembered_seal(ctx->pool, &ctx->up->keyring, &fields,
                                   &record->sealed);
}

u_char
ngx_mcp_initialize_lists(const ngx_str_t *response)
{
    static const char *const paths[] = {
        "tools.listChanged", "prompts.listChanged", "resources.listChanged"};

    u_char     lists = 0;
    ngx_str_t  capabilities, value;
    ngx_uint_t i;

    if (ngx_mcp_json_find(response, "result.capabilities", &capabilities)
        != NGX_OK) {
        return 0;
    }

    for (i = 0; i < sizeof(paths) / sizeof(paths[0]); i++) {
        if (ngx_mcp_json_find(&capabilities, paths[i], &value) == NGX_OK
            && ngx_mcp_str_is(&value, "true"))
        {
            lists |= NGX_MCP_LIST_TOOLS << i;
        }
    }

    return lists;
}

static ngx_str_t
fit_version(ngx_str_t version)
{
    if (version.len > MAX_VERSION || !ngx_mcp_backend_id_valid(&version)) {
        version.len = 0;
    }

    return version;
}

ngx_str_t
ngx_mcp_initialize_version(ngx_pool_t *pool, const ngx_str_t *response)
{
    ngx_str_t value, version = ngx_string("");

    if (ngx_mcp_json_find(response, "result.protocolVersion", &value) == NGX_OK)
    {
        (void) ngx_mcp_json_string(pool, &value, &version);
    }

    return fit_version(version);
}

/* The initialize body, if it is to be stored; it is named in the record. */
static ngx_str_t *
body_to_store(ngx_mcp_ctx_t *ctx, ngx_mcp_record_t *record)
{
    const char *why = "is larger than 256 KiB";
    ngx_str_t  *body;

    if (!ctx->up->conf->recover || ctx->kind != NGX_MCP_KIND_INITIALIZE
        || record->backend_id.len == 0)
    {
        return NULL;
    }

    body = ngx_mcp_request_body(ctx);

    if (ctx->ambiguous) {
        why = "could be read as another request";

    } else if (body->len && body->len <= NGX_MCP_MAX_STORED_BODY) {
        ngx_mcp_hash(&record->header.body, NGX_MCP_HASH_BODY, body, NULL);

        if (ngx_mcp_cache_admits_body(ctx->up, &record->header, body->len)) {
            return body;
        }

        ngx_memzero(&record->header.body, NGX_MCP_HASH_LEN);
        why = "would take its client past a sixteenth of the zone";
    }

    ngx_mcp_log(NGX_LOG_WARN, ctx,
                "mcp session cannot be recovered: its initialize body %s", why);

    return NULL;
}

ngx_mcp_outcome_e
ngx_mcp_session_create(ngx_mcp_ctx_t *ctx, const ngx_str_t *backend_id,
                       const ngx_str_t *response, uint32_t shared_generation)
{
    ngx_str_t         version = ngx_string("");
    ngx_mcp_record_t *record = &ctx->record;

    if (backend_id->len && !ngx_mcp_backend_id_valid(backend_id)) {
        ngx_mcp_log(NGX_LOG_ERR, ctx,
                    "mcp server \"%V\" gave a session id that is longer than "
                    "4 KiB or not visible ASCII",
                    &ctx->route.server);
        return NGX_MCP_BACKEND_ID_INVALID;
    }

    if (ctx->route.server.len == 0) {
        return NGX_MCP_WRONG_UPSTREAM;
    }

    if (ngx_mcp_id_issue(ctx->r->pool, &ctx->up->keyring, &ctx->route.server,
                         ngx_mcp_host_of(ctx->up, &ctx->route.server),
                         backend_id, &ctx->owner, ngx_mcp_store_time(ctx->up),
                         &ctx->id)
        != NGX_OK)
    {
        return NGX_MCP_EDGE_FAILED;
    }

    ngx_mcp_session_key(&ctx->use.key, &ctx->id);
    ctx->has_key = 1;

    ngx_mcp_session_describe(ctx, record);

    record->header.revision = NGX_MCP_FIRST_REVISION;
    record->header.shared_generation = shared_generation;
    record->server = ctx->route.server;
    record->backend_id = *backend_id;

    /* while the store is down, a call through another edge could go unnoted */

    if (ctx->up->conf->recover == NGX_MCP_RECOVER_NOTIFY && !ctx->legacy
        && (backend_id->len || ctx->shared) && !ngx_mcp_store_down(ctx->up))
    {
        record->header.flags |= NGX_MCP_FLAG_UNUSED;
    }

    if (response) {
        record->header.lists = ngx_mcp_initialize_lists(response);
        version = ngx_mcp_initialize_version(ctx->pool, response);
    }

    if (complete(ctx, record, &version) != NGX_OK
        || ngx_mcp_record_copy(ctx->pool, record, record) != NGX_OK)
    {
        return NGX_MCP_EDGE_FAILED;
    }

    if (ngx_mcp_store_put(ctx->up, record, body_to_store(ctx, record),
                          &ctx->route.reservation)
        != NGX_OK)
    {
        return NGX_MCP_ZONE_FULL;
    }

    ngx_mcp_debug(ctx, "creates a session on \"%V\"", &record->server);
    ngx_mcp_set_outcome(ctx, NGX_MCP_CREATED);
    (void) ngx_mcp_use_renew(ctx->up, &ctx->use);

    ngx_mcp_session_note_token(ctx);
    ctx->use.token = bound_token(ctx);
    retry_refused(ctx);

    return 0;
}

void
ngx_mcp_session_discard(ngx_mcp_ctx_t *ctx, ngx_str_t *backend_id)
{
    ngx_str_t        none = ngx_string("");
    ngx_mcp_record_t record;

    /* whatever id a shared daemon gives is that of its only session */

    if (backend_id->len && ctx->route.server.len
        && ctx->up->mode != NGX_MCP_MODE_SHARED
        && ngx_mcp_backend_id_valid(backend_id))
    {
        ngx_mcp_session_describe(ctx, &record);

        record.header.flags &= ~NGX_MCP_FLAG_LEGACY;
        record.server = ctx->route.server;
        record.backend_id = *backend_id;

        if (complete(ctx, &record, &none) == NGX_OK) {
            ngx_mcp_store_abandon(ctx->up, &record);
        }
    }

    backend_id->len = 0;
}

/* Of calls that ran side by side, each has opened a session, and one wins. */
static void
on_renamed(ngx_mcp_update_t *update)
{
    ngx_mcp_record_t record = update->query.record;

    if (update->query.result == NGX_MCP_RESULT_NONE
        && ngx_mcp_record_on_backend(&record)
        && record.header.generation == update->values.header.generation + 1
        && !ngx_mcp_str_equal(&record.backend_id, &update->values.backend_id))
    {
        record.server = update->values.server;
        record.backend_id = update->values.backend_id;
        record.restore.len = 0;
        ngx_mcp_store_abandon(update->query.up, &record);
    }
}

ngx_int_t
ngx_mcp_session_rename(ngx_mcp_ctx_t *ctx, const ngx_str_t *backend_id,
                       ngx_flag_t last)
{
    ngx_mcp_update_t *update;

    if (!ngx_mcp_backend_id_valid(backend_id) || !ngx_mcp_session_trusted(ctx)
        || ctx->adopted || (!last && !ngx_mcp_origin_matches(ctx, 1)))
    {
        return NGX_DECLINED;
    }

    update = ngx_mcp_update_create(ctx->up, &ctx->use.key, ngx_mcp_edit_move);
    if (update == NULL) {
        return NGX_ERROR;
    }

    ngx_mcp_debug(ctx, "takes the server's new session id");

    update->values.header.generation = ctx->record.header.generation;
    update->values.server = ctx->record.server;
    update->values.backend_id = *backend_id;
    update->fresh = last;
    update->handler = last ? on_renamed : NULL;
    ngx_mcp_update_run(update);

    return NGX_OK;
}

void
ngx_mcp_session_settle_issued(ngx_mcp_ctx_t *ctx)
{
    ngx_mcp_response_t *response = &ctx->response;

    if (response->renamed) {
        response->renamed = 0;
        (void) ngx_mcp_session_rename(ctx, &response->issued, 1);
        response->issued.len = 0;
    }

    ngx_mcp_session_discard(ctx, &response->issued);
}

static ngx_int_t
edit_credentials(ngx_mcp_update_t *update, ngx_mcp_record_t *record)
{
    ngx_mcp_record_header_t *now = &update->values.header;

    if (ngx_mcp_hash_equal(&record->header.credentials, &now->credentials)
        && ngx_mcp_hash_equal(&record->header.remembered, &now->remembered)
        && !record->header.shed)
    {
        return NGX_DECLINED;
    }

    record->header.shed = 0;

    record->header.credentials = now->credentials;
    record->header.remembered = now->remembered;
    record->sealed = update->values.sealed;

    return NGX_OK;
}

/*
 * A token that has matched the record is known again by its fingerprint. This
 * only ever spares an update: trust needs the hash.
 */
static void
follow_credentials(ngx_mcp_ctx_t *ctx)
{
    uint64_t       token = bound_token(ctx);
    ngx_str_t      fields, sealed;
    ngx_flag_t     same;
    ngx_mcp_hash_t credentials, remembered;

    ngx_mcp_record_header_t *header = &ctx->record.header;
    ngx_mcp_update_t        *update;

    /* what a full zone has dropped comes back once there is ample room */
    ngx_flag_t wanted = header->shed && ngx_mcp_store_has_room(ctx->up);

    if (token && token == ctx->use.token && !wanted) {
        ngx_mcp_debug(ctx, "knows the token by its fingerprint");
        return;
    }

    if (ngx_mcp_remembered_read(ctx, &fields, &remembered) != NGX_OK) {
        return;
    }

    hash_credentials(ctx, &credentials);
    same = ngx_mcp_hash_equal(&credentials, &header->credentials);

    if (same && ngx_mcp_hash_equal(&remembered, &header->remembered) && !wanted)
    {
        ctx->use.token = token;
        return;
    }

    if (!ngx_mcp_origin_matches(ctx, !same)
        || ngx_mcp_remembered_seal(ctx->pool, &ctx->up->keyring, &fields,
                                   &sealed)
               != NGX_OK)
    {
        return;
    }

    update = ngx_mcp_update_create(ctx->up, &ctx->use.key, edit_credentials);

    if (update) {
        update->values.header.credentials = credentials;
        update->values.header.remembered = remembered;
        update->values.sealed = sealed;
        ngx_mcp_update_run(update);
    }
}

void
ngx_mcp_session_accepted(ngx_mcp_ctx_t *ctx)
{
    ngx_str_t version;

    if (ctx->r->method == NGX_HTTP_DELETE && !ctx->legacy) {
        if (ngx_mcp_session_trusted(ctx) || ngx_mcp_origin_matches(ctx, 1)) {
            ngx_mcp_set_outcome(ctx, NGX_MCP_DELETED);
            ngx_mcp_session_end(ctx, NGX_MCP_REASON_DELETED, 0);
        }

    } else if (!(ctx->r->method & (NGX_HTTP_POST | NGX_HTTP_GET))) {
        return; /* a backend does not look at who sends a preflight */

    } else if (!ctx->adopted) {
        follow_credentials(ctx);
        ngx_mcp_roots_note(ctx);
        retry_refused(ctx);

        if (ctx->legacy) {
            ngx_mcp_origin_name_client(ctx);
        }

    } else {
        version =
            fit_version(ngx_mcp_header_value(ctx->r, "MCP-Protocol-Version"));

        if (complete(ctx, &ctx->record, &version) == NGX_OK
            && ngx_mcp_store_put(ctx->up, &ctx->record, NULL, NULL) == NGX_OK)
        {
            (void) ngx_mcp_use_renew(ctx->up, &ctx->use);
        }
    }
}

void
ngx_mcp_session_foreign_404(ngx_mcp_ctx_t *ctx)
{
    ngx_mcp_set_outcome(ctx, NGX_MCP_BACKEND_404);

    ngx_mcp_log(NGX_LOG_WARN, ctx,
                "mcp server \"%V\", or a proxy before it, answered 404 without "
                "saying that the session is lost; the session is kept (if it "
                "is lost, add the wording with \"mcp_lost_session\")",
                &ctx->route.server);
}

ngx_flag_t
ngx_mcp_session_trusted(ngx_mcp_ctx_t *ctx)
{
    ngx_mcp_hash_t credentials;

    hash_credentials(ctx, &credentials);

    return ngx_mcp_hash_equal(&credentials, &ctx->record.header.credentials);
}

void
ngx_mcp_session_deny(ngx_mcp_ctx_t *ctx)
{
    ngx_mcp_log(NGX_LOG_WARN, ctx,
                "mcp leaves the session on \"%V\" as it is: the request's "
                "\"Authorization\" is not the one that the backend last "
                "accepted; where tokens rotate, set \"mcp_owner\"",
                &ctx->record.server);

    ngx_mcp_fail(ctx, ctx->attempt.failover == NGX_MCP_FAILOVER_UNREACHABLE
                          ? NGX_MCP_SERVER_UNREACHABLE
                          : NGX_MCP_CREDENTIALS_DIFFER);
}

void
ngx_mcp_session_end(ngx_mcp_ctx_t *ctx, ngx_mcp_reason_e reason,
                    ngx_flag_t abandon)
{
    ngx_mcp_record_t record = ctx->record, cached = {.key = record.key};

    if (record.server.len == 0) {
        return;
    }

    /* the tombstone and the request's log line are to name the client */

    if (ngx_mcp_cache_read(ctx->up, ctx->pool, &cached, NULL)
        <= NGX_MCP_CACHE_STALE)
    {
        ctx->record.origin = cached.origin;
        record.origin = cached.origin;
    }

    ngx_mcp_record_end(&record, reason, ngx_time());

    record.header.revision++;
    record.header.flags &= ~NGX_MCP_FLAG_ABANDON;
    record.header.flags |= abandon ? NGX_MCP_FLAG_ABANDON : 0;

    (void) ngx_mcp_store_put(ctx->up, &record, NULL, NULL);
}

void
ngx_mcp_session_delete(ngx_mcp_ctx_t *ctx)
{
    if (!ngx_mcp_session_trusted(ctx)) {
        ngx_mcp_session_deny(ctx);
        return;
    }

    ngx_mcp_session_end(ctx, NGX_MCP_REASON_DELETED,
                        ctx->attempt.failover != NGX_MCP_FAILOVER_LOST);

    ngx_mcp_set_outcome(ctx, NGX_MCP_DELETED);
    ngx_mcp_finalize_response(ctx, NGX_HTTP_OK, NULL);
}
