#include "conf/directives.h"

#define field_of(conf, param) ((void *) ((u_char *) (conf) + (param)->offset))
#define number_of(conf, param) (*(ngx_uint_t *) field_of(conf, param))

#define belongs(param, name)                                                   \
    ((param)->directive && ngx_strcmp((param)->directive, name) == 0)

#define word_is(value, word)                                                   \
    (ngx_strcasecmp((value)->data, (u_char *) (word)) == 0)

char *
ngx_mcp_read_number(ngx_conf_t *cf, const ngx_mcp_param_t *param,
                    ngx_str_t *value, void *field)
{
    ngx_int_t n = ngx_atoi(value->data, value->len);

    if (n < (ngx_int_t) param->min || (ngx_uint_t) n >= NGX_MCP_UNLIMITED) {
        return ngx_mcp_conf_error(
            cf,
            "invalid \"%s%V\" of \"%s\", it must be a number "
            "from %ui to %ui",
            param->name, value, param->directive, param->min,
            NGX_MCP_UNLIMITED - 1);
    }

    *(ngx_uint_t *) field = n;

    return NGX_CONF_OK;
}

char *
ngx_mcp_read_time(ngx_conf_t *cf, const ngx_mcp_param_t *param,
                  ngx_str_t *value, void *field)
{
    ngx_int_t n = ngx_parse_time(value, 0);

    if (n < (ngx_int_t) param->min || (ngx_msec_t) n > param->max) {
        return ngx_mcp_conf_error(
            cf, "invalid time \"%V\" of \"%s\", it must be from %s", value,
            param->directive, param->text[0]);
    }

    *(ngx_msec_t *) field = n;

    return NGX_CONF_OK;
}

char *
ngx_mcp_read_choice(ngx_conf_t *cf, const ngx_mcp_param_t *param,
                    ngx_str_t *value, void *field)
{
    if (!word_is(value, param->text[0]) && !word_is(value, param->text[1])) {
        return ngx_mcp_conf_error(
            cf,
            "invalid value \"%V\" of \"%s\", it must be \"%s\" "
            "or \"%s\"",
            value, param->directive, param->text[0], param->text[1]);
    }

    *(ngx_uint_t *) field = word_is(value, param->text[1]) ? param->max : 0;

    return NGX_CONF_OK;
}

static const ngx_mcp_param_t *
find_param(const ngx_mcp_param_t *param, ngx_str_t *directive, ngx_str_t *arg,
           ngx_str_t *value)
{
    size_t len;

    for (/* void */; belongs(param, directive->data); param++) {
        len = ngx_strlen(param->name);

        if (ngx_strncmp(arg->data, param->name, len) == 0
            && (arg->len == len || param->name[len - 1] == '='))
        {
            *value = (ngx_str_t){arg->len - len, arg->data + len};
            return param;
        }
    }

    return NULL;
}

char *
ngx_mcp_params_read(ngx_conf_t *cf, const ngx_mcp_param_t *rows, void *conf,
                    ngx_mcp_read_t *other)
{
    char                  *rv = NGX_CONF_OK;
    u_char                 known[128], *p;
    ngx_str_t             *args = cf->args->elts, value;
    ngx_uint_t             i = 1, bit, seen = 0;
    ngx_flag_t             off = 0, choice = rows->read == ngx_mcp_read_choice;
    const ngx_mcp_param_t *param;

    if (rows->name[0] == '\0') {
        off = word_is(&args[1], "off");

        if (off && !choice) {
            number_of(conf, rows) = 0;

        } else {
            rv = rows->read(cf, rows, &args[1], field_of(conf, rows));
        }

        rows++;
        i++;
    }

    for (/* void */; rv == NGX_CONF_OK && i < cf->args->nelts; i++) {
        param = find_param(rows, &args[0], &args[i], &value);
        bit = param ? (ngx_uint_t) 1 << (param - rows) : 0;

        if (off && (param || !choice)) {
            return "takes no parameter after \"off\"";
        }

        if (other && (param == NULL || value.len == 0 || (seen & bit))) {
            rv = other(cf, NULL, &args[i], conf);
            continue;
        }

        if (param == NULL) {
            for (p = known; belongs(rows, args->data); rows++) {
                p = ngx_slprintf(p, known + sizeof(known), "%s\"%s\"",
                                 p == known ? "" : ", ", rows->name);
            }

            return ngx_mcp_conf_error(
                cf, "invalid parameter \"%V\" of \"%V\", which takes %*s",
                &args[i], args, (size_t) (p - known), known);
        }

        if (seen & bit) {
            return ngx_mcp_conf_error(cf,
                                      "duplicate parameter \"%s\" of \"%V\"",
                                      param->name, &args[0]);
        }

        seen |= bit;

        if (param->read) {
            rv = param->read(cf, param, &value, field_of(conf, param));

        } else if (ngx_strchr(param->name, '=')) {
            *(ngx_str_t *) field_of(conf, param) = value;

        } else {
            number_of(conf, param) = 1;
        }
    }

    return rv;
}

char *
ngx_mcp_set_params(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    const ngx_mcp_param_t *param, *rows = cmd->post;

    while (!belongs(rows, cmd->name.data)) {
        rows++;
    }

    if (number_of(conf, rows) != NGX_CONF_UNSET_UINT) {
        return "is duplicate";
    }

    /* it sets all its fields, so that it is inherited or replaced whole */

    for (param = rows; belongs(param, cmd->name.data); param++) {
        number_of(conf, param) = param->preset;
    }

    return ngx_mcp_params_read(cf, rows, conf, NULL);
}

void
ngx_mcp_params_unset(const ngx_mcp_param_t *table, void *conf)
{
    for (/* void */; table->directive; table++) {
        number_of(conf, table) = NGX_CONF_UNSET_UINT;
    }
}

void
ngx_mcp_params_merge(const ngx_mcp_param_t *table, void *conf, void *prev)
{
    for (/* void */; table->directive; table++) {
        ngx_conf_merge_uint_value(number_of(conf, table),
                                  number_of(prev, table), table->preset);
    }
}
