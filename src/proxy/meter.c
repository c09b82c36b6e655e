#include "proxy/private.h"

#define METHOD_NOT_FOUND (-32601)
#define INVALID_PARAMS (-32602)

/* What names a call to its session's streams. False if "message" has no id. */
static ngx_flag_t
key_of(ngx_mcp_ctx_t *ctx, const ngx_str_t *message, ngx_mcp_hash_t *key)
{
    ngx_str_t id;

    if (ngx_mcp_json_member(message, "id", &id) != NGX_OK) {
        return 0;
    }

    ngx_mcp_hash(key, NGX_MCP_HASH_CALL,
                 &(ngx_str_t){NGX_MCP_HASH_LEN, ctx->use.key.bytes}, &id);

    return 1;
}

void
ngx_mcp_meter_leave(ngx_mcp_meter_t *meter)
{
    ngx_mcp_hash_t key;

    if (key_of(meter->ctx, ngx_mcp_request_body(meter->ctx), &key)) {
        ngx_mcp_debug(meter->ctx,
                      "leaves the counting of its call to a stream");
        ngx_mcp_calls_put(meter->ctx->up, &key, &meter->call);
    }

    meter->left = 1;
}

void
ngx_mcp_meter_start(ngx_mcp_ctx_t *ctx)
{
    ngx_str_t        name;
    ngx_mcp_meter_t *meter;

    if (ctx->r->method != NGX_HTTP_POST || !ngx_mcp_is_watched(ctx)
        || ctx->kind == NGX_MCP_KIND_LISTEN)
    {
        return;
    }

    ngx_mcp_request_method(ctx, 1);

    if (ctx->method.len == 0
        || ngx_mcp_str_begins(&ctx->method, "notifications/")) {
        return;
    }

    meter = ctx->meter = ngx_pcalloc(ctx->r->pool, sizeof(ngx_mcp_meter_t));
    if (meter == NULL) {
        return;
    }

    meter->ctx = ctx;
    meter->call.began = ngx_current_msec;
    meter->call.method = ngx_mcp_method_find(&ctx->method);
    meter->scanner.over = 1;

    if (ngx_mcp_method_has_names(meter->call.method)) {
        name = ngx_mcp_request_name(ctx);

        if (ngx_mcp_is_text(&name, ' ', NGX_MCP_MAX_NAME)
            && !ngx_mcp_str_is(&name, "other"))
        {
            (void) ngx_mcp_str_append(meter->call.name, &name);
            meter->call.len =
                ngx_mcp_utf8_mend(meter->call.name, name.len) ? 0 : name.len;
        }
    }
}

/* A server says "no such tool" in these ways, and in a tool's error too. */
static void
count(ngx_mcp_upstream_t *up, const ngx_mcp_call_t *call,
      const ngx_mcp_result_scanner_t *scanner)
{
    ngx_flag_t unknown = scanner->result == NGX_MCP_CALL_ERROR
                         && (scanner->code == METHOD_NOT_FOUND
                             || scanner->code == INVALID_PARAMS);

    ngx_mcp_debug_log(up->log, "counts a call as \"%s\"",
                      ngx_mcp_call_results[scanner->result]);
    ngx_mcp_calls_count(up, call, scanner->result,
                        scanner->result
                            && scanner->result != NGX_MCP_CALL_CANCELLED
                            && !unknown);
}

static void
on_tool(void *up, const ngx_str_t *name)
{
    ngx_mcp_calls_listed(up, NGX_MCP_METHOD_TOOL, name);
}

static void
on_prompt(void *up, const ngx_str_t *name)
{
    ngx_mcp_calls_listed(up, NGX_MCP_METHOD_PROMPT, name);
}

static void
reset(ngx_mcp_upstream_t *up, const ngx_mcp_call_t *call,
      ngx_mcp_result_scanner_t *scanner)
{
    const ngx_str_t *method = &ngx_mcp_methods[call->method];

    ngx_memzero(scanner, offsetof(ngx_mcp_result_scanner_t, text));

    scanner->data = up;
    scanner->listed = ngx_mcp_str_is(method, "tools/list")     ? on_tool
                      : ngx_mcp_str_is(method, "prompts/list") ? on_prompt
                                                               : NULL;
}

/* A call that was left to a stream is counted by whoever takes it first. */
static void
settle(ngx_mcp_meter_t *meter)
{
    ngx_mcp_hash_t key;
    ngx_mcp_ctx_t *ctx = meter->ctx;

    meter->settled = 1;

    /* some servers answer a cancelled call with an error */

    if ((meter->scanner.result == NGX_MCP_CALL_NONE
         || meter->scanner.result == NGX_MCP_CALL_ERROR)
        && (ctx->outcome == NGX_MCP_CANCELLED || ngx_mcp_cancel_is_asked(ctx)))
    {
        meter->scanner.result = NGX_MCP_CALL_CANCELLED;
    }

    if (!meter->left
        || (key_of(ctx, ngx_mcp_request_body(ctx), &key)
            && ngx_mcp_calls_take(ctx->up, &key, &meter->call)))
    {
        meter->left = 0;
        count(ctx->up, &meter->call, &meter->scanner);
    }
}

static void
scan(ngx_mcp_meter_t *meter, const ngx_str_t *part)
{
    if (meter->settled || meter->scanner.over) {
        return;
    }

    ngx_mcp_result_scan(&meter->scanner, part);

    if (meter->scanner.result) {
        settle(meter);
    }
}

void
ngx_mcp_meter_message(ngx_mcp_meter_t *meter, const ngx_str_t *head)
{
    if (!meter->settled) {
        reset(meter->ctx->up, &meter->call, &meter->scanner);
        scan(meter, head);
    }
}

void
ngx_mcp_meter_stop(ngx_mcp_meter_t *meter)
{
    ngx_mcp_ctx_t *ctx = meter->ctx;

    if (meter->settled) {
        return;
    }

    if (ctx->response.paused) {
        ngx_mcp_meter_leave(meter);
    }

    if (meter->left && ngx_mcp_is_success(ctx->r)) {
        meter->settled = 1;
    } else {
        settle(meter);
    }
}

static ngx_uint_t
meter_needs(ngx_mcp_ctx_t *ctx)
{
    if (ctx->meter) {
        return NGX_MCP_NEED_PARTS;
    }

    /* a session's listening stream carries the results that were left to it */

    return ctx->stream && ctx->up->calls && ctx->has_key ? NGX_MCP_NEED_WHOLE
                                                         : 0;
}

static ngx_int_t
meter_read(ngx_mcp_ctx_t *ctx, ngx_mcp_message_t *message)
{
    ngx_mcp_call_t           call;
    ngx_mcp_hash_t           key;
    ngx_mcp_result_scanner_t scanner;
    ngx_str_t                rest = message->event, data = ngx_string("");

    if (rest.len) {
        if (message->part == NGX_MCP_PART_HEAD) {
            ngx_mcp_meter_message(ctx->meter, &data);
        }

        while (ngx_mcp_sse_next_data(&ctx->meter->scanner.place, &rest, &data))
        {
            scan(ctx->meter, &data);
        }

    } else if (message->part == NGX_MCP_PART_MORE) {
        scan(ctx->meter, &message->text);

    } else if (ctx->meter) {
        ngx_mcp_meter_message(ctx->meter, &message->text);

    } else if (message->kind > NGX_MCP_RPC_METHOD
               && key_of(ctx, &message->text, &key)
               && ngx_mcp_calls_take(ctx->up, &key, &call))
    {
        reset(ctx->up, &call, &scanner);
        ngx_mcp_result_scan(&scanner, &message->text);
        count(ctx->up, &call, &scanner);
        ngx_mcp_audit_result(ctx, &call, message);

    } else if (message->kind > NGX_MCP_RPC_METHOD) {
        ngx_mcp_audit_result(ctx, NULL, message);
    }

    return NGX_OK;
}

const ngx_mcp_filter_t ngx_mcp_meter_filter = {meter_needs, meter_read};
