#include "upstream/host.h"
#include "format/kvlist.h"

#define TAG_BYTES ((size_t) 6)
#define TAG_LEN (1 + 2 * TAG_BYTES)
#define BOOT_ID_LEN 36

/* The first field of a stored origin, where the Lua scripts look for it. */
static const ngx_str_t tag_field = ngx_string("edge");

/*
 * A loopback belongs to one network namespace of one running kernel. A host
 * name would not do: machines may share one, and containers on one network
 * may each have their own.
 */
const ngx_str_t *
ngx_mcp_host_tag(void)
{
    static u_char    text[TAG_LEN];
    static ngx_str_t tag = {0, text};

    u_char          boot_id[BOOT_ID_LEN];
    uint64_t        network = 0;
    ngx_fd_t        fd;
    ngx_str_t       kernel = ngx_cycle->hostname;
    ngx_mcp_hash_t  hash;
    ngx_file_info_t info;

    if (tag.len) {
        return &tag;
    }

    fd = ngx_open_file("/proc/sys/kernel/random/boot_id", NGX_FILE_RDONLY,
                       NGX_FILE_OPEN, 0);

    if (fd != NGX_INVALID_FILE) {
        if (ngx_read_fd(fd, boot_id, BOOT_ID_LEN) == BOOT_ID_LEN) {
            kernel = (ngx_str_t){BOOT_ID_LEN, boot_id};
        }

        (void) ngx_close_file(fd);
    }

    if (ngx_file_info("/proc/self/ns/net", &info) != NGX_FILE_ERROR) {
        network = ngx_file_uniq(&info);
    }

    ngx_mcp_hash(&hash, 'H', &kernel,
                 &(ngx_str_t){sizeof(network), (u_char *) &network});
    tag.len = ngx_sprintf(text, "@%*xs", TAG_BYTES, hash.bytes) - text;

    return &tag;
}

ngx_str_t
ngx_mcp_host_address(const ngx_str_t *server)
{
    ngx_str_t address = *server;

    if (server->len > TAG_LEN && server->data[server->len - TAG_LEN] == '@'
        && ngx_hextoi(server->data + server->len - TAG_BYTES, TAG_BYTES)
               != NGX_ERROR)
    {
        address.len -= TAG_LEN;
    }

    return address;
}

/* Linux connects to the host itself for an unspecified address too. */
static ngx_flag_t
is_local(const ngx_str_t *server)
{
    static const ngx_str_t prefixes[] = {
        ngx_string("127."),   ngx_string("unix:"),
        ngx_string("[::1]:"), ngx_string("[::ffff:127."),
        ngx_string("[::]:"),  ngx_string("0.0.0.0:")};

    ngx_uint_t i;

    for (i = 0; i < sizeof(prefixes) / sizeof(prefixes[0]); i++) {
        if (server->len > prefixes[i].len
            && ngx_memcmp(server->data, prefixes[i].data, prefixes[i].len) == 0)
        {
            return !ngx_mcp_server_is_remote(server);
        }
    }

    return 0;
}

const ngx_str_t *
ngx_mcp_host_suffix(const ngx_str_t *server)
{
    static const ngx_str_t none = ngx_string("");

    return is_local(server) ? ngx_mcp_host_tag() : &none;
}

const ngx_str_t *
ngx_mcp_host_of(ngx_mcp_upstream_t *up, const ngx_str_t *server)
{
    return up->conf->redis ? ngx_mcp_host_suffix(server) : NULL;
}

ngx_int_t
ngx_mcp_host_qualify(ngx_mcp_upstream_t *up, ngx_pool_t *pool,
                     ngx_str_t *server)
{
    const ngx_str_t *tag = ngx_mcp_host_of(up, server);

    return tag ? ngx_mcp_str_print(pool, server, "%V%V", server, tag) : NGX_OK;
}

void
ngx_mcp_host_localize(ngx_str_t *server)
{
    ngx_str_t address = ngx_mcp_host_address(server);
    ngx_str_t tag = {server->len - address.len, server->data + address.len};

    if (ngx_mcp_str_equal(&tag, ngx_mcp_host_tag())) {
        *server = address;
    }
}

ngx_int_t
ngx_mcp_host_name(ngx_pool_t *pool, const ngx_str_t *tag, ngx_str_t *server)
{
    if (!is_local(server) || ngx_mcp_str_equal(tag, ngx_mcp_host_tag())) {
        return NGX_OK;
    }

    return ngx_mcp_str_print(pool, server, "%V%V", server, tag);
}

ngx_int_t
ngx_mcp_record_export(ngx_pool_t *pool, const ngx_mcp_record_t *record,
                      ngx_str_t *value)
{
    ngx_str_t        field = ngx_null_string;
    ngx_str_t        tag = *ngx_mcp_host_suffix(&record->server);
    ngx_mcp_record_t stored = *record;

    stored.server = ngx_mcp_host_address(&record->server);

    if (stored.server.len != record->server.len) {
        tag = (ngx_str_t){TAG_LEN, stored.server.data + stored.server.len};
    }

    if (tag.len
        && (ngx_mcp_kvlist_add(pool, &field, &tag_field, &tag) != NGX_OK
            || ngx_mcp_str_print(pool, &stored.origin, "%V%V", &field,
                                 &record->origin)
                   != NGX_OK))
    {
        return NGX_ERROR;
    }

    return ngx_mcp_record_encode(pool, &stored, value);
}

/* A record that names no host is taken for this one's. */
ngx_int_t
ngx_mcp_record_import(ngx_pool_t *pool, const ngx_str_t *value,
                      ngx_mcp_record_t *record)
{
    ngx_str_t    rest;
    ngx_keyval_t field;

    if (ngx_mcp_record_decode(value, record) != NGX_OK) {
        return NGX_DECLINED;
    }

    rest = record->origin;

    if (ngx_mcp_kvlist_next(&rest, &field) != NGX_OK
        || !ngx_mcp_str_equal(&field.key, &tag_field))
    {
        return NGX_OK;
    }

    /* the name reaches logs, metrics and other scripts' arguments */

    if (field.value.len != TAG_LEN || field.value.data[0] != '@'
        || !ngx_mcp_backend_id_valid(&field.value)
        || record->server.len + TAG_LEN > NGX_MCP_MAX_SERVER_NAME)
    {
        return NGX_DECLINED;
    }

    record->origin = rest;

    return ngx_mcp_host_name(pool, &field.value, &record->server);
}
