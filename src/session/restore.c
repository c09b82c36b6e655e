#include "session/session.h"
#include "format/kvlist.h"

#define MAX_RESTORE ((size_t) 32 * 1024)

/* No level of the protocol is nearly as long. */
#define MAX_LEVEL 32

#define REQUEST                                                                \
    "{\"jsonrpc\":\"2.0\",\"id\":\"ngx-mcp-restore-%uz\",\"method\":\"%s\","   \
    "\"params\":{\"%V\":%V}}"

/* Each field is named after its parameter, and holds that as plain text. */
static const ngx_str_t level = ngx_string("level"), uri = ngx_string("uri");

static ngx_int_t
edit_unsubscribe(ngx_mcp_update_t *update, ngx_mcp_record_t *record)
{
    size_t before = record->restore.len;

    if (ngx_mcp_kvlist_remove(update->query.pool, &record->restore, &uri,
                              &update->values.restore)
        != NGX_OK)
    {
        return NGX_ERROR;
    }

    return record->restore.len == before ? NGX_DECLINED : NGX_OK;
}

static ngx_int_t
edit_subscribe(ngx_mcp_update_t *update, ngx_mcp_record_t *record)
{
    ngx_pool_t *pool = update->query.pool;
    ngx_str_t  *value = &update->values.restore;

    if (ngx_mcp_kvlist_remove(pool, &record->restore, &uri, value) != NGX_OK) {
        return NGX_ERROR;
    }

    if (record->restore.len + value->len > MAX_RESTORE) {
        ngx_log_error(NGX_LOG_WARN, update->query.up->log, 0,
                      "mcp session has more than 32 KiB of subscriptions; a "
                      "recovery will not restore this one, session: %*xs",
                      NGX_MCP_LABEL_LEN, record->key.bytes);
        return NGX_DECLINED;
    }

    return ngx_mcp_kvlist_add(pool, &record->restore, &uri, value);
}

static ngx_int_t
edit_level(ngx_mcp_update_t *update, ngx_mcp_record_t *record)
{
    ngx_pool_t *pool = update->query.pool;
    ngx_str_t  *value = &update->values.restore;

    if (value->len > MAX_LEVEL) {
        return NGX_DECLINED;
    }

    if (ngx_mcp_kvlist_remove(pool, &record->restore, &level, NULL) != NGX_OK) {
        return NGX_ERROR;
    }

    return ngx_mcp_kvlist_add(pool, &record->restore, &level, value);
}

static ngx_mcp_edit_pt
edit_for(const ngx_str_t *method)
{
    if (ngx_mcp_str_is(method, "logging/setLevel")) {
        return edit_level;
    }

    if (ngx_mcp_str_is(method, "resources/subscribe")) {
        return edit_subscribe;
    }

    return ngx_mcp_str_is(method, "resources/unsubscribe") ? edit_unsubscribe
                                                           : NULL;
}

/* A stream that was parked tells its client of the subscriptions too. */
static ngx_uint_t
restore_needs(ngx_mcp_ctx_t *ctx)
{
    ngx_mcp_srv_conf_t *conf = ctx->up->conf;

    if (ctx->kind == NGX_MCP_KIND_CALL && !ctx->legacy
        && (conf->recover || conf->streams_per_server != NGX_MCP_UNLIMITED
            || conf->stream_idle_timeout)
        && ctx->record.backend_id.len && edit_for(&ctx->method))
    {
        return NGX_MCP_NEED_WHOLE;
    }

    return 0;
}

static ngx_int_t
restore_read(ngx_mcp_ctx_t *ctx, ngx_mcp_message_t *message)
{
    ngx_str_t         value;
    ngx_mcp_edit_pt   edit = edit_for(&ctx->method);
    ngx_mcp_update_t *update;

    if (message->kind != NGX_MCP_RPC_RESULT || !ngx_mcp_is_success(ctx->r)) {
        return NGX_OK;
    }

    value = ngx_mcp_request_string(ctx, edit == edit_level ? "params.level"
                                                           : "params.uri");

    update =
        value.len ? ngx_mcp_update_create(ctx->up, &ctx->use.key, edit) : NULL;
    if (update) {
        update->values.restore = value;
        update->fresh = edit == edit_unsubscribe;
        ngx_mcp_update_run(update);
    }

    return NGX_OK;
}

const ngx_mcp_filter_t ngx_mcp_restore_filter = {restore_needs, restore_read};

ngx_int_t
ngx_mcp_restore_next(ngx_pool_t *pool, ngx_str_t *rest, ngx_str_t *request)
{
    ngx_str_t    value;
    ngx_flag_t   is_level;
    ngx_keyval_t field;

    do {
        if (ngx_mcp_kvlist_next(rest, &field) != NGX_OK) {
            return NGX_DONE;
        }

        is_level = ngx_mcp_str_equal(&field.key, &level);

    } while (!is_level && !ngx_mcp_str_equal(&field.key, &uri));

    if (ngx_mcp_json_quote(pool, &field.value, &value) != NGX_OK) {
        return NGX_ERROR;
    }

    return ngx_mcp_str_print(pool, request, REQUEST, rest->len,
                             is_level ? "logging/setLevel"
                                      : "resources/subscribe",
                             &field.key, &value);
}
