/* mcp_allow_tool and mcp_deny_tool. */

#include "conf/directives.h"

#include "proxy/tools.h"

static char *
read_tool(ngx_conf_t *cf, ngx_str_t *word, ngx_mcp_tool_rule_t *rule)
{
    u_char              error[NGX_MAX_CONF_ERRSTR];
    size_t              skip = 1;
    ngx_regex_compile_t rc = {.pool = cf->pool, .err = {sizeof(error), error}};

    if (word->data[0] != '~') {
        if (word->len == 0 || strpbrk((char *) word->data, "$=*")) {
            return "needs a tool's name, \"~\" and an expression, or \"all\"";
        }

        if (!ngx_mcp_str_is(word, "all")) {
            rule->name = *word;
        }

        return NGX_CONF_OK;
    }

    if (word->data[1] == '*') {
        rc.options = NGX_REGEX_CASELESS;
        skip++;
    }

    rc.pattern = (ngx_str_t){word->len - skip, word->data + skip};

    if (rc.pattern.len == 0) {
        return "needs its expression right behind \"~\", with no space";
    }

    if (ngx_regex_compile(&rc) != NGX_OK) {
        return ngx_mcp_conf_error(cf, "%V", &rc.err);
    }

    rule->regex = rc.regex;

    return NGX_CONF_OK;
}

static char *
read_option(ngx_conf_t *cf, ngx_str_t *word, ngx_mcp_tool_rule_t *rule)
{
    ngx_str_t                        value = *word;
    ngx_http_compile_complex_value_t ccv = {.cf = cf, .value = &value};

    if (rule->condition == NULL && ngx_mcp_str_cut(&value, "if=") && value.len)
    {
        ccv.complex_value = rule->condition =
            ngx_palloc(cf->pool, sizeof(ngx_http_complex_value_t));

        return rule->condition && ngx_http_compile_complex_value(&ccv) == NGX_OK
                   ? NGX_CONF_OK
                   : NGX_CONF_ERROR;
    }

    if (!rule->deny && rule->scope.len == 0 && ngx_mcp_str_cut(&value, "scope=")
        && value.len)
    {
        rule->scope = value;

        return strpbrk((char *) rule->scope.data, " \t\r\n\"\\,$")
                   ? "takes the plain name of one scope in \"scope=\""
                   : NGX_CONF_OK;
    }

    return rule->deny ? "takes only \"if=VALUE\" after the tool"
                      : "takes only \"if=VALUE\" and \"scope=NAME\" after the "
                        "tool, each once";
}

char *
ngx_mcp_set_tool_rule(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    char                 *rv;
    ngx_str_t            *args = cf->args->elts;
    ngx_uint_t            i;
    ngx_mcp_loc_conf_t   *mlcf = conf;
    ngx_mcp_tool_rule_t  *rule;
    ngx_mcp_tool_rules_t *rules = mlcf->tools;

    if (rules == NULL) {
        rules = mlcf->tools = ngx_pcalloc(cf->pool, sizeof(*rules));

        if (rules == NULL
            || ngx_array_init(&rules->list, cf->pool, 4, sizeof(*rule))
                   != NGX_OK)
        {
            return NGX_CONF_ERROR;
        }

        rules->granted = NGX_DECLINED;
        rules->file = cf->conf_file->file.name.data;
        rules->line = cf->conf_file->line;
    }

    rule = ngx_array_push(&rules->list);
    if (rule == NULL) {
        return NGX_CONF_ERROR;
    }

    *rule = (ngx_mcp_tool_rule_t){
        .deny = ngx_mcp_str_is(&cmd->name, "mcp_deny_tool")};

    for (i = 0; i < cf->args->nelts; i++) {
        ngx_crc32_update(&rules->checksum, args[i].data, args[i].len + 1);
    }

    rules->checksum |= 1;

    rv = read_tool(cf, &args[1], rule);

    for (i = 2; rv == NGX_CONF_OK && i < cf->args->nelts; i++) {
        rv = read_option(cf, &args[i], rule);
    }

    return rv;
}

/* Its index, or NGX_DECLINED if no module and no directive defines it. */
static ngx_int_t
find_variable(ngx_conf_t *cf, ngx_str_t name)
{
    ngx_hash_key_t            *key;
    ngx_http_core_main_conf_t *cmcf;

    cmcf = ngx_http_conf_get_module_main_conf(cf, ngx_http_core_module);

    ngx_mcp_each_in(key, &cmcf->variables_keys->keys) {
        if (ngx_mcp_str_equal(&key->key, &name)) {
            return ngx_http_get_variable_index(cf, &name);
        }
    }

    return NGX_DECLINED;
}

ngx_int_t
ngx_mcp_merge_tool_rules(ngx_conf_t *cf, ngx_mcp_loc_conf_t *conf,
                         ngx_mcp_loc_conf_t *prev)
{
    static const ngx_str_t granted = ngx_string("mcp_auth_scope");
    static const ngx_str_t metadata = ngx_string("mcp_auth_resource_metadata");

    ngx_mcp_tool_rule_t      *rule;
    ngx_mcp_tool_rules_t     *rules = conf->tools;
    ngx_http_core_loc_conf_t *clcf;

    clcf = ngx_http_conf_get_module_loc_conf(cf, ngx_http_core_module);

    if (rules && clcf->handler && conf->upstream == NULL) {
        ngx_log_error(NGX_LOG_EMERG, cf->log, 0,
                      "rules on tools would not apply in location \"%V\"; add "
                      "\"mcp\" to it in %s:%ui",
                      &clcf->name, rules->file, rules->line);
        return NGX_ERROR;
    }

    if (rules == NULL) {
        rules = conf->tools = prev->tools;
    }

    if (rules == NULL) {
        return NGX_OK;
    }

    ngx_mcp_each_in(rule, &rules->list) {
        if (rule->scope.len == 0 || rules->granted >= 0) {
            continue;
        }

        rules->granted = find_variable(cf, granted);
        rules->metadata = find_variable(cf, metadata);

        if (rules->granted == NGX_DECLINED) {
            ngx_log_error(NGX_LOG_EMERG, cf->log, 0,
                          "\"scope=%V\" of \"mcp_allow_tool\" needs the "
                          "variable \"$%V\"; load ngx_http_mcp_auth_module, or "
                          "set it with \"auth_request_set\" in %s:%ui",
                          &rule->scope, &granted, rules->file, rules->line);
        }

        if (rules->granted < 0 || rules->metadata == NGX_ERROR) {
            return NGX_ERROR;
        }
    }

    return NGX_OK;
}
