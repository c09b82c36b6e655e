#include "protocol/document.h"
#include "protocol/json.h"

#include <jansson.h>

struct ngx_mcp_doc_s {
    ngx_pool_t *pool;   /* for the encoded text */
    json_t     *root;   /* owns every value */
    ngx_array_t open;   /* json_t *: the containers being filled, root first */
    ngx_flag_t  failed; /* memory ran short, and nothing more is added */
};

static void
release(void *data)
{
    json_decref(((ngx_mcp_doc_t *) data)->root);
}

static void
enter(ngx_mcp_doc_t *doc, json_t *container)
{
    json_t **slot = doc->failed ? NULL : ngx_array_push(&doc->open);

    if (slot == NULL) {
        doc->failed = 1;
        return;
    }

    *slot = container;
}

ngx_mcp_doc_t *
ngx_mcp_doc_create(ngx_pool_t *pool)
{
    ngx_mcp_doc_t      *doc = ngx_pcalloc(pool, sizeof(ngx_mcp_doc_t));
    ngx_pool_cleanup_t *cln = ngx_pool_cleanup_add(pool, 0);

    if (doc == NULL || cln == NULL
        || ngx_array_init(&doc->open, pool, 8, sizeof(json_t *)) != NGX_OK)
    {
        return NULL;
    }

    cln->handler = release;
    cln->data = doc;

    doc->pool = pool;
    doc->root = json_object();

    enter(doc, doc->root);

    return doc->root ? doc : NULL;
}

/* Takes "value" over, which may be NULL. */
static void
add(ngx_mcp_doc_t *doc, const char *name, json_t *value)
{
    json_t *container;

    if (doc->failed) {
        json_decref(value);
        return;
    }

    container = ((json_t **) doc->open.elts)[doc->open.nelts - 1];

    doc->failed = name ? json_object_set_new(container, name, value)
                       : json_array_append_new(container, value);
}

void
ngx_mcp_doc_object(ngx_mcp_doc_t *doc, const char *name)
{
    json_t *object = json_object();

    add(doc, name, object);
    enter(doc, object);
}

void
ngx_mcp_doc_array(ngx_mcp_doc_t *doc, const char *name)
{
    json_t *array = json_array();

    add(doc, name, array);
    enter(doc, array);
}

void
ngx_mcp_doc_close(ngx_mcp_doc_t *doc)
{
    if (!doc->failed) {
        doc->open.nelts--;
    }
}

void
ngx_mcp_doc_string(ngx_mcp_doc_t *doc, const char *name, const ngx_str_t *text)
{
    json_t   *value;
    ngx_str_t quoted;

    value =
        text->len ? json_stringn((char *) text->data, text->len) : json_null();

    /* jansson refuses invalid UTF-8, which quoting mends */

    if (value == NULL && ngx_mcp_json_quote(doc->pool, text, &quoted) == NGX_OK)
    {
        value = json_loadb((char *) quoted.data, quoted.len,
                           JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    }

    add(doc, name, value);
}

void
ngx_mcp_doc_text(ngx_mcp_doc_t *doc, const char *name, const char *text)
{
    add(doc, name, json_string(text));
}

void
ngx_mcp_doc_number(ngx_mcp_doc_t *doc, const char *name, uint64_t number)
{
    add(doc, name, json_integer((json_int_t) number));
}

void
ngx_mcp_doc_flag(ngx_mcp_doc_t *doc, const char *name, ngx_flag_t flag)
{
    add(doc, name, json_boolean(flag));
}

void
ngx_mcp_doc_null(ngx_mcp_doc_t *doc, const char *name)
{
    add(doc, name, json_null());
}

ngx_int_t
ngx_mcp_doc_encode(ngx_mcp_doc_t *doc, ngx_str_t *text)
{
    size_t len = doc->failed ? 0 : json_dumpb(doc->root, NULL, 0, JSON_COMPACT);

    text->data = len ? ngx_pnalloc(doc->pool, len + 1) : NULL;

    if (text->data == NULL
        || json_dumpb(doc->root, (char *) text->data, len, JSON_COMPACT) != len)
    {
        return NGX_ERROR;
    }

    text->data[len] = LF;
    text->len = len + 1;

    return NGX_OK;
}
