/* The files that hold secrets and passwords. */

#include "conf/directives.h"
#include "format/crypto.h"

#define NGX_MCP_MAX_SECRET 4096

/* More than a secret may have, to tell when one is too long. */
#define READ_SIZE (NGX_MCP_MAX_SECRET + sizeof(NGX_MCP_BOM CRLF))

/*
 * "text" is without the line ends that editors add. Returns how many bytes were
 * read, or logs one of the two complaints and returns -1.
 */
static ssize_t
read_secret(ngx_conf_t *cf, ngx_str_t *path, ngx_str_t *text,
            const char *unopened, const char *unread)
{
    ssize_t  n;
    ngx_fd_t fd;

    text->data = ngx_pnalloc(cf->pool, READ_SIZE);

    if (text->data == NULL || ngx_conf_full_name(cf->cycle, path, 1) != NGX_OK)
    {
        return -1;
    }

    fd = ngx_open_file(path->data, NGX_FILE_RDONLY, NGX_FILE_OPEN, 0);
    if (fd == NGX_INVALID_FILE) {
        ngx_conf_log_error(NGX_LOG_EMERG, cf, ngx_errno, "%s \"%V\"", unopened,
                           path);
        return -1;
    }

    n = ngx_read_fd(fd, text->data, READ_SIZE);
    if (n == -1) {
        ngx_conf_log_error(NGX_LOG_EMERG, cf, ngx_errno, "%s \"%V\"", unread,
                           path);
    }

    (void) ngx_close_file(fd);

    text->len = ngx_max(n, 0);

    while (
        text->len
        && (text->data[text->len - 1] == CR || text->data[text->len - 1] == LF))
    {
        text->len--;
    }

    return n;
}

char *
ngx_mcp_read_password_file(ngx_conf_t *cf, const ngx_mcp_param_t *param,
                           ngx_str_t *value, void *field)
{
    static const char complaint[] = "cannot read password_file";

    ngx_str_t *line = field;

    if (read_secret(cf, value, line, complaint, complaint) == -1) {
        return NGX_CONF_ERROR;
    }

    /* editors add a byte order mark too */
    (void) ngx_mcp_str_cut(line, NGX_MCP_BOM);

    if (line->len == 0 || line->len > NGX_MCP_MAX_SECRET
        || memchr(line->data, LF, line->len))
    {
        return ngx_mcp_conf_error(
            cf,
            "password_file \"%V\" must hold one line of 1 to "
            "%d bytes",
            value, NGX_MCP_MAX_SECRET);
    }

    return NGX_CONF_OK;
}

char *
ngx_mcp_set_secret_file(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ssize_t             n;
    ngx_str_t          *path = (ngx_str_t *) cf->args->elts + 1, *secret;
    ngx_mcp_srv_conf_t *mscf = conf;

    if (mscf->secrets == NULL) {
        mscf->secrets = ngx_array_create(cf->pool, 2, sizeof(ngx_str_t));
    }

    secret = mscf->secrets ? ngx_array_push(mscf->secrets) : NULL;
    if (secret == NULL) {
        return NGX_CONF_ERROR;
    }

    n = read_secret(cf, path, secret, "cannot open the secret file",
                    "cannot read the secret file");
    if (n == -1) {
        return NGX_CONF_ERROR;
    }

    if (n > NGX_MCP_MAX_SECRET) {
        return ngx_mcp_conf_error(
            cf, "the secret file \"%V\" is larger than %d bytes", path,
            NGX_MCP_MAX_SECRET);
    }

    if (secret->len < NGX_MCP_MIN_SECRET) {
        return ngx_mcp_conf_error(
            cf,
            "the secret file \"%V\" holds %uz bytes and needs "
            "%d or more; make one with \"openssl rand -hex 32\"",
            path, secret->len, NGX_MCP_MIN_SECRET);
    }

    return NGX_CONF_OK;
}
