/* What mcp_auth adds to mcp_metrics. */

#include "auth/private.h"

/* Bounds a line, apart from the labels of its source. */
#define MAX_LINE 256

typedef struct {
    ngx_array_t      *text;   /* u_char: the response so far */
    const char       *name;   /* of the metric being written */
    ngx_mcp_source_t *source; /* and the source */
    ngx_flag_t        failed; /* memory ran short */
} page_t;

static u_char *
reserve(page_t *page, size_t size)
{
    u_char *p = ngx_array_push_n(page->text, size);

    if (p == NULL) {
        page->failed = 1;
    }

    return p;
}

static void
write_sample(page_t *page, const char *label, const char *word,
             ngx_uint_t value)
{
    ngx_mcp_source_t *source = page->source;
    u_char           *p;

    p = reserve(page, MAX_LINE + source->issuer.len + 3 * source->name.len);
    if (p == NULL) {
        return;
    }

    p = ngx_sprintf(p, "nginx_mcp_%s{issuer=\"%V\",source=\"", page->name,
                    &source->issuer);
    p = (u_char *) ngx_escape_uri(p, source->name.data, source->name.len,
                                  NGX_ESCAPE_URI);

    if (label) {
        p = ngx_sprintf(p, "\",%s=\"%s", label, word);
    }

    p = ngx_sprintf(p, "\"} %ui\n", value);
    page->text->nelts = p - (u_char *) page->text->elts;
}

static void
write_keys(page_t *page)
{
    ngx_mcp_source_update(page->source, page->text->pool->log);
    write_sample(page, NULL, NULL, page->source->set.count);
}

static void
write_fetches(page_t *page)
{
    if (page->source->fetched) {
        write_sample(page, "result", "ok", page->source->state->fetches[0]);
        write_sample(page, "result", "failed", page->source->state->fetches[1]);
    }
}

static void
write_refusals(page_t *page)
{
    ngx_uint_t i;

    for (i = NGX_MCP_CAUSE_NONE + 1; i < NGX_MCP_CAUSE_COUNT; i++) {
        write_sample(page, "cause", ngx_mcp_causes[i].label,
                     page->source->state->refusals[i]);
    }
}

static const struct {
    const char *name;            /* without the prefix */
    const char *type;            /* for TYPE */
    void (*write)(page_t *page); /* writes one source's samples */
    const char *help;            /* for HELP */
} metrics[] = {{"auth_keys", "gauge", write_keys,
                "Keys that can verify an issuer's tokens. Per edge."},
               {"auth_key_fetches_total", "counter", write_fetches,
                "Requests for an issuer's keys. Per edge."},
               {"auth_refusals_total", "counter", write_refusals,
                "Requests that mcp_auth refused. Per edge."}};

ngx_int_t
ngx_mcp_auth_write_metrics(ngx_http_request_t *r, ngx_array_t *text)
{
    u_char                   *p;
    page_t                    page = {.text = text};
    ngx_uint_t                i;
    ngx_mcp_source_t        **source;
    ngx_mcp_auth_main_conf_t *mcf;

    mcf = ngx_http_get_module_main_conf(r, ngx_http_mcp_auth_module);

    if (mcf->sources.nelts == 0) {
        return NGX_OK;
    }

    for (i = 0; i < sizeof(metrics) / sizeof(metrics[0]); i++) {
        page.name = metrics[i].name;

        p = reserve(&page, MAX_LINE);
        if (p == NULL) {
            break;
        }

        p = ngx_sprintf(p, "# HELP nginx_mcp_%s %s\n# TYPE nginx_mcp_%s %s\n",
                        page.name, metrics[i].help, page.name, metrics[i].type);
        text->nelts = p - (u_char *) text->elts;

        ngx_mcp_each_in(source, &mcf->sources) {
            page.source = *source;
            metrics[i].write(&page);
        }
    }

    return page.failed ? NGX_ERROR : NGX_OK;
}
