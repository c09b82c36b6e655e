#include "http/request.h"

/* Searching a larger body for its id would hold the worker up. */
#define MAX_SEARCHED ((off_t) 64 * 1024 * 1024)

/* Where every known client has put "method". */
#define HEAD_LEN 1024

static void
unmap(void *data)
{
    ngx_str_t *body = data;

    munmap(body->data, body->len);
}

/* Leaves "text" as it is, unless that succeeds. It lasts as long as the
 * request. */
static ngx_int_t
map_file(ngx_http_request_t *r, ngx_temp_file_t *temp, ngx_str_t *text)
{
    ngx_file_t *file = &temp->file; /* whose own offset moves with each read */
    void       *p;
    ngx_pool_cleanup_t *cln;

    if (file->fd == NGX_INVALID_FILE || temp->offset == 0
        || temp->offset > MAX_SEARCHED)
    {
        return NGX_ERROR;
    }

    cln = ngx_pool_cleanup_add(r->pool, sizeof(ngx_str_t));
    if (cln == NULL) {
        return NGX_ERROR;
    }

    p = mmap(NULL, (size_t) temp->offset, PROT_READ, MAP_SHARED, file->fd, 0);
    if (p == MAP_FAILED) {
        ngx_log_error(NGX_LOG_CRIT, r->connection->log, ngx_errno,
                      "cannot map the request body in \"%V\"", &file->name);
        return NGX_ERROR;
    }

    *text = (ngx_str_t){(size_t) temp->offset, p};
    *(ngx_str_t *) cln->data = *text;
    cln->handler = unmap;

    return NGX_OK;
}

ngx_int_t
ngx_mcp_request_keep(ngx_http_request_t *r, ngx_str_t *text)
{
    ngx_buf_t b = {
        .pos = text->data, .last = text->data + text->len, .memory = 1};
    ngx_temp_file_t          *temp;
    ngx_http_core_loc_conf_t *clcf =
        ngx_http_get_module_loc_conf(r, ngx_http_core_module);

    if (text->len <= clcf->client_body_buffer_size) {
        return ngx_mcp_str_copy(r->pool, text, text);
    }

    temp = ngx_palloc(r->pool, sizeof(ngx_temp_file_t));
    if (temp == NULL) {
        return NGX_ERROR;
    }

    *temp = (ngx_temp_file_t){
        .file = {.fd = NGX_INVALID_FILE, .log = r->connection->log},
        .path = clcf->client_body_temp_path,
        .pool = r->pool};
    temp->offset = ngx_write_chain_to_temp_file(temp, &(ngx_chain_t){&b, NULL});

    return temp->offset == (off_t) text->len ? map_file(r, temp, text)
                                             : NGX_ERROR;
}

void
ngx_mcp_body_load(ngx_http_request_t *r, ngx_str_t *body)
{
    u_char      *p;
    size_t       len = 0;
    ngx_chain_t *cl, *bufs = r->request_body ? r->request_body->bufs : NULL;

    if (bufs == NULL) {
        return;
    }

    if (r->request_body->temp_file) {
        (void) map_file(r, r->request_body->temp_file, body);
        return;
    }

    for (cl = bufs; cl; cl = cl->next) {
        len += cl->buf->last - cl->buf->pos;
    }

    p = len == (size_t) (bufs->buf->last - bufs->buf->pos)
            ? bufs->buf->pos
            : ngx_pnalloc(r->pool, len);

    if (p == NULL || len == 0) {
        return;
    }

    *body = (ngx_str_t){len, p};

    for (cl = bufs; cl && body->data != bufs->buf->pos; cl = cl->next) {
        p = ngx_mcp_str_append(
            p, &(ngx_str_t){cl->buf->last - cl->buf->pos, cl->buf->pos});
    }
}

ngx_str_t *
ngx_mcp_request_body(ngx_mcp_ctx_t *ctx)
{
    if (!ctx->loaded) {
        ngx_str_set(&ctx->body, "");
        ctx->loaded = ctx->read;

        if (ctx->read) {
            ngx_mcp_body_load(ctx->r, &ctx->body);
        }
    }

    return &ctx->body;
}

static ngx_str_t
string_at(ngx_pool_t *pool, const ngx_str_t *text, const char *path)
{
    ngx_str_t value, decoded, none = ngx_string("");

    if (ngx_mcp_json_find(text, path, &value) != NGX_OK
        || ngx_mcp_json_string(pool, &value, &decoded) != NGX_OK)
    {
        return none;
    }

    return decoded;
}

ngx_str_t
ngx_mcp_request_string(ngx_mcp_ctx_t *ctx, const char *path)
{
    return string_at(ctx->r->pool, ngx_mcp_request_body(ctx), path);
}

/* The start of a body that would have to be mapped or joined; else empty. */
static ngx_str_t
read_head(ngx_http_request_t *r)
{
    ssize_t                  n;
    ngx_str_t                head = ngx_null_string;
    ngx_file_t               file;
    ngx_chain_t             *cl;
    ngx_http_request_body_t *rb = r->request_body;

    if (rb && rb->bufs
        && (rb->temp_file ? rb->temp_file->file.fd != NGX_INVALID_FILE
                          : rb->bufs->next != NULL))
    {
        head.data = ngx_pnalloc(r->pool, HEAD_LEN);
    }

    if (head.data == NULL) {
        return head;
    }

    if (rb->temp_file) {
        file = rb->temp_file->file; /* a read moves the offset */
        n = ngx_read_file(&file, head.data, HEAD_LEN, 0);
        head.len = (size_t) ngx_max(n, 0);

        return head;
    }

    for (cl = rb->bufs; cl && head.len < HEAD_LEN; cl = cl->next) {
        n = ngx_min(cl->buf->last - cl->buf->pos,
                    HEAD_LEN - (ssize_t) head.len);
        (void) ngx_mcp_str_append(head.data + head.len,
                                  &(ngx_str_t){n, cl->buf->pos});
        head.len += n;
    }

    return head;
}

void
ngx_mcp_request_method(ngx_mcp_ctx_t *ctx, ngx_flag_t thorough)
{
    ngx_str_t                head = ngx_null_string;
    ngx_http_request_body_t *rb = ctx->r->request_body;

    if (ctx->method.len) {
        return;
    }

    if (!ctx->loaded && ctx->read) {
        head = read_head(ctx->r);
    }

    if (head.len) {
        ctx->method = string_at(ctx->r->pool, &head, "method");

        /* a body in a file may be too large to be mapped for this */

        if (ctx->method.len
            || (!thorough && rb->temp_file
                && rb->temp_file->offset > (off_t) NGX_MCP_MAX_STORED_BODY))
        {
            return;
        }
    }

    ctx->method = ngx_mcp_request_string(ctx, "method");
}

ngx_str_t
ngx_mcp_request_name(ngx_mcp_ctx_t *ctx)
{
    static const char *const names[] = {"params", NULL};

    ngx_str_t   params, none = ngx_string("");
    const char *subject = ngx_mcp_message_subject(&ctx->method);

    if (subject == NULL
        || ngx_mcp_json_seek(ngx_mcp_request_body(ctx), names, &params)
               == NGX_DECLINED)
    {
        return none;
    }

    return string_at(ctx->r->pool, &params, subject);
}

/* Returns where the next link goes, or NULL if memory is short or "link" is. */
static ngx_chain_t **
add_piece(ngx_pool_t *pool, ngx_chain_t **link, u_char *from, u_char *to)
{
    ngx_buf_t *b;

    if (link == NULL || from == to) {
        return link;
    }

    b = ngx_calloc_buf(pool);
    *link = ngx_alloc_chain_link(pool);

    if (b == NULL || *link == NULL) {
        return NULL;
    }

    b->start = b->pos = from;
    b->end = b->last = to;
    b->memory = 1;

    **link = (ngx_chain_t){b, NULL};

    return &(*link)->next;
}

/* Nothing is copied, so a body in a file stays there while its request waits.
 */
ngx_int_t
ngx_mcp_request_set_body(ngx_http_request_t *r, const ngx_str_t *body,
                         ngx_mcp_json_edit_t *edits, ngx_uint_t n)
{
    u_char    *from = body->data, *p = ngx_pnalloc(r->pool, NGX_SIZE_T_LEN + 1);
    ssize_t    len = ngx_mcp_json_order(body, edits, n);
    ngx_str_t *with;
    ngx_uint_t i;
    ngx_chain_t             *cl, **link;
    ngx_table_elt_t         *h;
    ngx_http_request_body_t *rb = ngx_pcalloc(r->pool, sizeof(*rb));

    if (p == NULL || rb == NULL || len == NGX_ERROR) {
        return NGX_ERROR;
    }

    for (link = &rb->bufs, i = 0; i < n; i++) {
        with = &edits[i].with;
        link = add_piece(r->pool, link, from, edits[i].span.data);
        link = add_piece(r->pool, link, with->data, with->data + with->len);
        from = edits[i].span.data + edits[i].span.len;
    }

    if (add_piece(r->pool, link, from, body->data + body->len) == NULL) {
        return NGX_ERROR;
    }

    for (cl = rb->bufs; cl; cl = cl->next) {
        cl->buf->last_buf = cl->next == NULL;
    }

    r->request_body = rb;
    r->headers_in.content_length_n = len;

    h = ngx_mcp_header_find(&r->headers_in.headers, "Content-Length", NULL);

    if (h) {
        h->value.data = p;
        h->value.len = ngx_sprintf(p, "%z%Z", len) - p - 1;
        r->headers_in.content_length = h;
    }

    ngx_mcp_request_changed(r);

    return NGX_OK;
}
