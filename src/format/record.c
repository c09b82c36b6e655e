#include "format/record.h"
#include "format/kvlist.h"

#define STRINGS(r)                                                             \
    {                                                                          \
        &(r)->server, &(r)->backend_id, &(r)->origin, &(r)->sealed,            \
            &(r)->restore                                                      \
    }

_Static_assert(1 + sizeof(ngx_mcp_record_header_t) == NGX_MCP_RECORD_HEADER_LEN,
               "the header is stored as it is, behind the format's number");

/* To the network's byte order, or back. */
static void
swap_numbers(ngx_mcp_record_header_t *header)
{
    header->generation = htonl(header->generation);
    header->revision = htonl(header->revision);
    header->ttl = htonl(header->ttl);
    header->created = htonl(header->created);
    header->listener = htonl(header->listener);
    header->conflict = htonl(header->conflict);
}

static size_t
strings_len(const ngx_mcp_record_t *record)
{
    return record->server.len + record->backend_id.len + record->origin.len
           + record->sealed.len + record->restore.len;
}

ngx_int_t
ngx_mcp_record_encode(ngx_pool_t *pool, const ngx_mcp_record_t *record,
                      ngx_str_t *value)
{
    u_char                 *p;
    ngx_uint_t              i;
    const ngx_str_t        *s[] = STRINGS(record);
    ngx_mcp_record_header_t header = record->header;

    value->len = NGX_MCP_RECORD_HEADER_LEN + 4 * NGX_MCP_RECORD_STRINGS
                 + strings_len(record);
    value->data = ngx_pnalloc(pool, value->len);
    if (value->data == NULL) {
        return NGX_ERROR;
    }

    swap_numbers(&header);

    value->data[0] = NGX_MCP_RECORD_FORMAT;
    p = ngx_cpymem(value->data + 1, &header, sizeof(header));

    for (i = 0; i < NGX_MCP_RECORD_STRINGS; i++) {
        p = ngx_mcp_number_append(p, (uint32_t) s[i]->len);
        p = ngx_mcp_str_append(p, s[i]);
    }

    return NGX_OK;
}

ngx_flag_t
ngx_mcp_is_text(const ngx_str_t *s, u_char lowest, size_t limit)
{
    size_t i;

    for (i = 0; i < s->len; i++) {
        if (s->data[i] < lowest || s->data[i] == 0x7f) {
            return 0;
        }
    }

    return s->len <= limit;
}

ngx_int_t
ngx_mcp_record_decode(const ngx_str_t *value, ngx_mcp_record_t *record)
{
    u_char    *p, *last;
    ngx_uint_t i;
    ngx_str_t *s[] = STRINGS(record);

    if (value->len < NGX_MCP_RECORD_HEADER_LEN
        || value->data[0] != NGX_MCP_RECORD_FORMAT)
    {
        return NGX_DECLINED;
    }

    ngx_memcpy(&record->header, value->data + 1, sizeof(record->header));
    swap_numbers(&record->header);

    p = value->data + NGX_MCP_RECORD_HEADER_LEN;
    last = value->data + value->len;

    for (i = 0; i < NGX_MCP_RECORD_STRINGS; i++) {
        if (last - p < 4) {
            return NGX_DECLINED;
        }

        s[i]->len = (size_t) ngx_mcp_number_read(p, 4);
        p += 4;
        s[i]->data = p;

        if (s[i]->len > (size_t) (last - p)) {
            return NGX_DECLINED;
        }

        p += s[i]->len;
    }

    if (p != last || record->header.state < NGX_MCP_RECORD_LIVE
        || record->header.state > NGX_MCP_RECORD_PIN
        || record->header.reason >= NGX_MCP_REASONS
        || !ngx_mcp_server_name_valid(&record->server)
        || !ngx_mcp_is_text(&record->backend_id, '!', NGX_MCP_MAX_BACKEND_ID))
    {
        return NGX_DECLINED;
    }

    return NGX_OK;
}

ngx_int_t
ngx_mcp_record_copy(ngx_pool_t *pool, ngx_mcp_record_t *to,
                    const ngx_mcp_record_t *from)
{
    u_char    *p;
    ngx_uint_t i;
    ngx_str_t *s[] = STRINGS(to);

    p = ngx_pnalloc(pool, strings_len(from) + NGX_MCP_RECORD_STRINGS);
    if (p == NULL) {
        return NGX_ERROR;
    }

    *to = *from;

    for (i = 0; i < NGX_MCP_RECORD_STRINGS; i++) {
        (void) ngx_mcp_str_append(p, s[i]);
        s[i]->data = p;
        p += s[i]->len;
        *p++ = '\0';
    }

    return NGX_OK;
}

void
ngx_mcp_record_end(ngx_mcp_record_t *record, ngx_mcp_reason_e reason,
                   time_t now)
{
    record->header.state = NGX_MCP_RECORD_ENDED;
    record->header.reason = (u_char) reason;
    record->header.ended = ngx_max((uint32_t) now, record->header.created);

    ngx_memzero(&record->header.body, NGX_MCP_HASH_LEN);

    record->backend_id.len = 0;
    record->origin = ngx_mcp_kvlist_only(&record->origin, "client");
    record->sealed.len = 0;
    record->restore.len = 0;
}

ngx_int_t
ngx_mcp_record_compare(const ngx_mcp_record_header_t *a,
                       const ngx_mcp_record_header_t *b)
{
    if (a->state == NGX_MCP_RECORD_ENDED || b->state == NGX_MCP_RECORD_ENDED) {
        return (a->state == NGX_MCP_RECORD_ENDED)
               - (b->state == NGX_MCP_RECORD_ENDED);
    }

    if (a->generation != b->generation) {
        return a->generation > b->generation ? 1 : -1;
    }

    return (a->revision > b->revision) - (a->revision < b->revision);
}

void
ngx_mcp_pending_key(ngx_mcp_hash_t *pending, const ngx_mcp_hash_t *key,
                    uint32_t generation)
{
    *pending = *key;

    (void) ngx_mcp_number_append(pending->bytes + NGX_MCP_HASH_LEN - 4,
                                 generation);
}
