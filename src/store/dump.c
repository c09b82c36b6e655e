/* Writes a zone's records to a file, and merges such a file into a zone. */

#include "store/private.h"
#include "format/state.h"

/* Bytes that are read or written at a time. */
#define CHUNK ((size_t) 128 * 1024)

/* Bounds the search for one record's place in its queue. */
#define MAX_SEARCH 1024

/* A full zone is above its capacity by up to these shares of it. */
#define RECORD_RESERVE 32
#define PENDING_RESERVE 10

typedef struct {
    ngx_mcp_upstream_t *up;     /* whose zone is written */
    ngx_fd_t            fd;     /* the file */
    off_t               offset; /* of the next write */
    ngx_mcp_buffer_t    buffer; /* items that await it */
    ngx_pool_t         *pool;   /* for one record at a time */
    ngx_err_t           err;    /* the first failure */
} dump_t;

static const ngx_str_t nothing = ngx_null_string;

static void
add_item(dump_t *dump, u_char type, uint64_t time, const ngx_mcp_hash_t *key,
         const ngx_str_t *value)
{
    size_t     size = NGX_MCP_ITEM_OVERHEAD + value->len;
    ngx_str_t *bytes = &dump->buffer.bytes;

    if (ngx_mcp_buffer_reserve(&dump->buffer, size) != NGX_OK) {
        dump->err = NGX_ENOMEM;
        return;
    }

    (void) ngx_mcp_item_write(bytes->data + bytes->len, type, time, key, value);
    bytes->len += size;
}

static void
add_entry(dump_t *dump, ngx_mcp_entry_t *entry)
{
    u_char           type = NGX_MCP_ITEM_RECORD;
    ngx_str_t        value;
    ngx_msec_int_t   age = ngx_mcp_since(entry->active);
    ngx_mcp_record_t record;

    ngx_mcp_entry_view(entry, &record);

    if (record.header.state == NGX_MCP_RECORD_PENDING) {
        type = NGX_MCP_ITEM_PENDING;
        age = ngx_mcp_since(entry->due);
        record.header.state = NGX_MCP_RECORD_LIVE;

    } else if (record.header.state == NGX_MCP_RECORD_REFUSED) {
        type = NGX_MCP_ITEM_REFUSED;
        record.header.state = NGX_MCP_RECORD_LIVE;

    } else if (record.header.state == NGX_MCP_RECORD_LIVE
               && ngx_mcp_entry_busy(dump->up->zone, entry, 0))
    {
        type = NGX_MCP_ITEM_USED;
        age = 0;
    }

    if (ngx_mcp_record_encode(dump->pool, &record, &value) != NGX_OK) {
        dump->err = NGX_ENOMEM;
        return;
    }

    add_item(dump, type, ngx_mcp_wall_time() - age, &record.key, &value);
    ngx_reset_pool(dump->pool);
}

static void
flush_items(dump_t *dump)
{
    static ngx_log_t quiet; /* the caller words the failure */

    ngx_str_t *bytes = &dump->buffer.bytes;
    ngx_file_t file = {.fd = dump->fd, .log = &quiet};

    if (!dump->err
        && ngx_write_file(&file, bytes->data, bytes->len, dump->offset)
               == NGX_ERROR)
    {
        dump->err = ngx_errno;
    }

    dump->offset += file.offset;
    bytes->len = 0;
}

/* A worker that is killed under the lock can leave a queue half linked. */
static ngx_flag_t
in_zone(ngx_mcp_zone_t *zone, const void *p)
{
    return (u_char *) p >= zone->slab->start && (u_char *) p < zone->slab->end;
}

static ngx_mcp_entry_t *
shared_session(ngx_mcp_upstream_t *up, ngx_mcp_server_t *server)
{
    ngx_mcp_hash_t key;

    if (up->mode != NGX_MCP_MODE_SHARED) {
        return NULL;
    }

    ngx_mcp_hash(&key, NGX_MCP_HASH_SHARED, &server->name, NULL);

    return ngx_mcp_entry_find(up->zone, &key);
}

static void
add_head(dump_t *dump, uint64_t made)
{
    static const ngx_str_t format = ngx_string(NGX_MCP_ITEM_FORMAT);

    size_t           limit = dump->up->shm->shm.size / sizeof(ngx_mcp_server_t);
    ngx_queue_t     *q;
    ngx_mcp_zone_t  *zone = dump->up->zone;
    ngx_mcp_entry_t *entry;
    ngx_mcp_server_t *server;

    dump->pool = ngx_create_pool(NGX_DEFAULT_POOL_SIZE, dump->up->log);
    if (dump->pool == NULL) {
        dump->err = NGX_ENOMEM;
        return;
    }

    add_item(dump, NGX_MCP_ITEM_VERSION, ngx_mcp_wall_time(), NULL, &format);
    add_item(dump, NGX_MCP_ITEM_ZONE, made, NULL, &nothing);

    ngx_mcp_each(q, &zone->servers) {
        if (!in_zone(zone, q) || limit-- == 0) {
            break;
        }

        server = ngx_queue_data(q, ngx_mcp_server_t, queue);

        if (server->drain) {
            add_item(dump,
                     server->drain == NGX_MCP_DRAIN_MOVE ? NGX_MCP_ITEM_MOVE
                                                         : NGX_MCP_ITEM_DRAIN,
                     0, NULL, &server->name);
        }

        entry = shared_session(dump->up, server);
        if (entry) {
            add_entry(dump, entry);
        }
    }
}

static ngx_err_t
add_end(dump_t *dump, uint64_t complete)
{
    add_item(dump, NGX_MCP_ITEM_END, complete, NULL, &nothing);
    flush_items(dump);

    if (!dump->err && ftruncate(dump->fd, dump->offset) == -1) {
        dump->err = ngx_errno;
    }

    if (dump->pool) {
        ngx_destroy_pool(dump->pool);
    }

    ngx_mcp_buffer_free(&dump->buffer);

    return dump->err;
}

ngx_err_t
ngx_mcp_dump_all(ngx_mcp_upstream_t *up, ngx_fd_t fd, uint64_t made,
                 uint64_t complete)
{
    /* a full disk or a smaller zone loses the end, so that matters least */

    static const struct {
        ngx_mcp_record_e state;   /* the queue, most recently used first */
        ngx_flag_t       records; /* its records are written */
        ngx_flag_t       bodies;  /* and their bodies */
    } passes[] = {
        {NGX_MCP_RECORD_LIVE, 1, 0},    {NGX_MCP_RECORD_PENDING, 1, 0},
        {NGX_MCP_RECORD_PIN, 1, 0},     {NGX_MCP_RECORD_LIVE, 0, 1},
        {NGX_MCP_RECORD_DORMANT, 1, 1}, {NGX_MCP_RECORD_REFUSED, 1, 0},
        {NGX_MCP_RECORD_ENDED, 1, 0},
    };

    dump_t           dump = {.up = up, .fd = fd};
    size_t           at;
    u_char          *written;
    ngx_uint_t       i, n;
    ngx_queue_t     *q, *queue;
    ngx_mcp_entry_t *entry;

    /* a bit for each place where a body can be, so that each is written once */

    written =
        ngx_calloc(up->shm->shm.size / sizeof(ngx_mcp_blob_t) / 8 + 1, up->log);
    if (written == NULL) {
        return NGX_ENOMEM;
    }

    add_head(&dump, made);

    for (i = 0; i < sizeof(passes) / sizeof(passes[0]); i++) {
        queue = &up->zone->entries[passes[i].state];
        n = up->zone->counts[passes[i].state];

        for (q = ngx_queue_last(queue);
             n && q != queue && in_zone(up->zone, q) && !dump.err;
             q = ngx_queue_prev(q), n--)
        {
            entry = ngx_mcp_entry_of(q);

            if (passes[i].records) {
                add_entry(&dump, entry);
            }

            if (passes[i].bodies && in_zone(up->zone, entry->body)
                && entry->body->bytes.len)
            {
                at = ((u_char *) entry->body - up->shm->shm.addr)
                     / sizeof(ngx_mcp_blob_t);

                if (!(written[at / 8] & 1 << at % 8)) {
                    written[at / 8] |= 1 << at % 8;
                    add_item(&dump, NGX_MCP_ITEM_BODY, 0,
                             &entry->body->node.key, &entry->body->bytes);
                }
            }

            if (dump.buffer.bytes.len >= CHUNK) {
                flush_items(&dump);
            }
        }

        if (n || q != queue) {
            complete = 0;
        }
    }

    ngx_free(written);

    return add_end(&dump, complete);
}

ngx_err_t
ngx_mcp_dump_servers(ngx_mcp_upstream_t *up, ngx_fd_t fd, uint64_t made,
                     ngx_mcp_hash_t *digest)
{
    dump_t            dump = {.up = up, .fd = fd};
    uint32_t          marks[2 + NGX_MCP_HASH_LEN / 4];
    ngx_err_t         err;
    ngx_str_t         mark = {sizeof(marks), (u_char *) marks};
    ngx_mcp_hash_t    now = {{1}};
    ngx_mcp_entry_t  *entry;
    ngx_mcp_server_t *server;

    ngx_mcp_zone_lock(up->zone);

    ngx_mcp_each_of(server, &up->zone->servers, queue) {
        entry = shared_session(up, server);

        if (entry || server->drain) {
            marks[0] = (uint32_t) server->drain;
            marks[1] = entry ? entry->header.revision : 0;
            ngx_memcpy(&marks[2], &now, sizeof(now));

            ngx_mcp_hash(&now, NGX_MCP_HASH_SHARED, &server->name, &mark);
        }
    }

    if (ngx_mcp_hash_equal(&now, digest)) {
        ngx_mcp_zone_unlock(up->zone);
        return 0;
    }

    add_head(&dump, made);

    ngx_mcp_zone_unlock(up->zone);

    ngx_mcp_debug_log(up->log, "saves the drain marks and shared sessions");

    err = add_end(&dump, 0);

    /* set last, so that a worker that has written older ones is corrected */

    if (!err) {
        *digest = now;
    }

    return err;
}

/* A queue is in the order of use, and the file has the newest first. */
static void
requeue(ngx_mcp_zone_t *zone, ngx_mcp_entry_t *entry, ngx_mcp_hash_t *last)
{
    ngx_uint_t       n = MAX_SEARCH;
    ngx_queue_t     *q, *queue = &zone->entries[entry->header.state];
    ngx_mcp_entry_t *newer = ngx_mcp_entry_find(zone, last);

    ngx_queue_remove(&entry->queue);

    if (newer && newer != entry && newer->header.state == entry->header.state) {
        q = ngx_queue_prev(&newer->queue);

    } else {
        q = ngx_queue_last(queue);
    }

    /* the usual case, also where the last one has been reaped meanwhile */

    if (q != queue
        && ngx_mcp_since((ngx_mcp_entry_of(ngx_queue_head(queue)))->active)
               <= ngx_mcp_since(entry->active))
    {
        q = queue;
    }

    while (q != queue && n--
           && ngx_mcp_since((ngx_mcp_entry_of(q))->active)
                  < ngx_mcp_since(entry->active))
    {
        q = ngx_queue_prev(q);
    }

    ngx_queue_insert_after(q, &entry->queue);
    *last = entry->node.key;
}

/* Under the lock. NGX_DECLINED if there is no room. */
static ngx_int_t
merge_record(ngx_mcp_zone_t *zone, ngx_mcp_load_file_t *load,
             ngx_mcp_state_item_t *item)
{
    int64_t           age;
    uint64_t          now = ngx_mcp_wall_time();
    ngx_flag_t        room, same;
    ngx_mcp_entry_t  *entry;
    ngx_mcp_record_t *record = &item->record;

    /* a clock that was set back since then makes nothing younger */

    age = (int64_t) (ngx_max(now, load->written) - item->time);
    age = ngx_min(ngx_max(age, -INT32_MAX), NGX_MAX_INT_T_VALUE / 2);

    if (load->partial && item->type != NGX_MCP_ITEM_PENDING
        && record->header.state == NGX_MCP_RECORD_LIVE)
    {
        age = 0;
    }

    room = zone->used - zone->pending
           < zone->capacity + zone->capacity / RECORD_RESERVE;

    if (item->type == NGX_MCP_ITEM_PENDING) {
        record->header.state = NGX_MCP_RECORD_PENDING;
        room = 1;

    } else if (item->type == NGX_MCP_ITEM_REFUSED) {
        record->header.state = NGX_MCP_RECORD_REFUSED;
    }

    /*
     * The session may have ended in the other zone so long ago that its
     * tombstone has gone. Without a body, it cannot be brought back.
     */

    if (item->type == NGX_MCP_ITEM_PENDING
        || (load->rival
            && now > ngx_max(load->rival, load->made) + NGX_MCP_TOMBSTONE_TIME))
    {
        ngx_memzero(&record->header.body, NGX_MCP_HASH_LEN);
    }

    entry = ngx_mcp_entry_find_valid(zone, &record->key);
    same = entry && entry->header.state == record->header.state;

    /* its id alone may have routed a tool call here meanwhile */

    if (entry || load->rival) {
        record->header.flags &= ~NGX_MCP_FLAG_UNUSED;
    }

    if (entry == NULL
        && (!room
            || zone->used >= zone->capacity + zone->capacity / PENDING_RESERVE))
    {
        return NGX_DECLINED;
    }

    if (entry == NULL
        || ngx_mcp_record_compare(&record->header, &entry->header) > 0)
    {
        entry = ngx_mcp_entry_write(zone, record, 0);
        if (entry == NULL) {
            return NGX_DECLINED;
        }

    } else if (!same) {
        return NGX_OK;
    }

    if (item->type == NGX_MCP_ITEM_PENDING) {
        entry->due = ngx_current_msec - (ngx_msec_t) age;

    } else if (!same || age < ngx_mcp_since(entry->active)) {
        entry->active = ngx_current_msec - (ngx_msec_t) ngx_max(age, 0);
        requeue(zone, entry, &load->last);
    }

    return NGX_OK;
}

/* NGX_AGAIN while more items are to come. */
static ngx_int_t
merge_item(ngx_mcp_zone_t *zone, ngx_mcp_load_file_t *load,
           ngx_mcp_state_item_t *item)
{
    ngx_int_t         rc;
    ngx_mcp_entry_t   user = {0};
    ngx_mcp_server_t *server;

    if (load->written == 0 && item->type != NGX_MCP_ITEM_VERSION) {
        return NGX_DECLINED;
    }

    switch (item->type) {

    case NGX_MCP_ITEM_VERSION:
        load->written = item->time;
        return NGX_AGAIN;

    case NGX_MCP_ITEM_ZONE:
        load->made = item->time;

        /* of the drain marks in files, only those of the newest zone count */

        if (load->made >= *load->newest) {
            *load->newest = load->made;

            ngx_mcp_each_of(server, &zone->servers, queue) {
                if (server->marked == 0) {
                    server->drain = NGX_MCP_DRAIN_OFF;
                }
            }
        }

        return NGX_AGAIN;

    case NGX_MCP_ITEM_END:
        load->complete = item->time;
        return NGX_OK;

    case NGX_MCP_ITEM_DRAIN:
    case NGX_MCP_ITEM_MOVE:
        server = ngx_mcp_server_get(zone, &item->value);

        /* a mark that was changed in this zone is the newer */

        if (server && server->marked == 0 && load->made == *load->newest) {
            server->drain = item->type == NGX_MCP_ITEM_MOVE ? NGX_MCP_DRAIN_MOVE
                                                            : NGX_MCP_DRAIN_ON;
        }

        return NGX_AGAIN;

    case NGX_MCP_ITEM_USED:
        /* it would look idle here, and be reaped under its stream */

        if (load->running) {
            return NGX_AGAIN;
        }

        /* fall through */

    case NGX_MCP_ITEM_RECORD:
    case NGX_MCP_ITEM_PENDING:
    case NGX_MCP_ITEM_REFUSED:
        rc = merge_record(zone, load, item);
        break;

    case NGX_MCP_ITEM_BODY:
        user.body =
            ngx_mcp_node_find(zone, NGX_MCP_NODE_BLOB, &item->record.key);
        user.client = user.body ? user.body->payer : NULL;

        if (user.client) {
            ngx_mcp_entry_fill_body(zone, &user, &item->value);
        }

        rc = user.client && !user.body->bytes.len ? NGX_DECLINED : NGX_OK;
        break;

    default:
        return NGX_AGAIN;
    }

    if (rc == NGX_OK) {
        load->taken++;

    } else {
        load->dropped++;
    }

    return NGX_AGAIN;
}

ngx_int_t
ngx_mcp_dump_load(ngx_mcp_upstream_t *up, ngx_fd_t fd,
                  ngx_mcp_load_file_t *load)
{
    ssize_t              n = -1;
    ngx_int_t            rc = NGX_DECLINED;
    ngx_str_t            rest, *bytes = &load->buffer.bytes;
    ngx_mcp_state_item_t item;

    if (ngx_mcp_buffer_reserve(&load->buffer, CHUNK) == NGX_OK) {
        n = pread(fd, bytes->data + bytes->len, CHUNK, load->offset);
    }

    if (n > 0) {
        load->offset += n;
        bytes->len += n;
        rest = *bytes;

        while ((rc = ngx_mcp_item_read(&rest, &item)) == NGX_OK) {
            ngx_mcp_zone_lock(up->zone);
            rc = merge_item(up->zone, load, &item);
            ngx_mcp_zone_unlock(up->zone);

            if (rc != NGX_AGAIN) {
                break;
            }
        }

        ngx_memmove(bytes->data, rest.data, rest.len);
        bytes->len = rest.len;
    }

    if (rc != NGX_AGAIN) {
        ngx_mcp_buffer_free(&load->buffer);
    }

    return rc;
}
