/* Serves the status page, under a policy that lets only its own code run. */

#include "admin/admin.h"
#include "http/request.h"

#include "ngx_mcp_page.h"

#include <openssl/sha.h>

#define POLICY                                                                 \
    "default-src 'none'; script-src 'sha256-%V'; style-src 'sha256-%V'; "      \
    "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; " \
    "frame-ancestors 'none'; require-trusted-types-for 'script'"

#define DIGEST_LEN ((size_t) ngx_base64_encoded_length(SHA256_DIGEST_LENGTH))

static const ngx_str_t html = ngx_string(NGX_MCP_HTML_STATUS);
static const ngx_str_t style = ngx_string(NGX_MCP_CSS_STATUS);
static const ngx_str_t script = ngx_string(NGX_MCP_JS_DOM NGX_MCP_JS_STATUS);

/* The edit that fills the empty element with this closing tag; and its digest.
 */
static ngx_mcp_json_edit_t
fill_element(const char *closing, const ngx_str_t *text, ngx_str_t *digest)
{
    u_char    bytes[SHA256_DIGEST_LENGTH];
    ngx_str_t hash = {sizeof(bytes), bytes};

    SHA256(text->data, text->len, bytes);
    ngx_encode_base64(digest, &hash);

    return (ngx_mcp_json_edit_t){{0, (u_char *) ngx_strstr(html.data, closing)},
                                 *text};
}

ngx_int_t
ngx_mcp_admin_page(ngx_http_request_t *r)
{
    static const ngx_str_t name = ngx_string("Content-Security-Policy");

    u_char    bytes[2][DIGEST_LEN];
    ngx_str_t page, policy, digests[] = {{0, bytes[0]}, {0, bytes[1]}};
    ngx_int_t rc = ngx_http_discard_request_body(r);

    ngx_mcp_json_edit_t edits[] = {
        fill_element("</script>", &script, &digests[0]),
        fill_element("</style>", &style, &digests[1])};

    if (rc != NGX_OK) {
        return rc;
    }

    if (ngx_mcp_str_print(r->pool, &policy, POLICY, &digests[0], &digests[1])
            != NGX_OK
        || ngx_mcp_json_splice(r->pool, &html, edits, 2, &page) != NGX_OK
        || ngx_mcp_header_add(&r->headers_out.headers, &name, &policy) == NULL)
    {
        return NGX_HTTP_INTERNAL_SERVER_ERROR;
    }

    ngx_str_set(&r->headers_out.content_type, "text/html; charset=utf-8");
    r->headers_out.content_type_len = sizeof("text/html") - 1;

    return ngx_mcp_send_response(r, NGX_HTTP_OK, &page);
}
