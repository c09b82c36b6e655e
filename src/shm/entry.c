#include "shm/entry.h"

/* The share of the capacity by which a light client's body may exceed it. */
#define BODY_RESERVE 32

#define link_size(entry)                                                       \
    ngx_mcp_link_size(&(entry)->header, (entry)->sealed_len)

static void
set_payer(ngx_mcp_zone_t *zone, ngx_mcp_blob_t *blob, ngx_mcp_client_t *payer)
{
    if (payer) {
        payer->refs++;
        ngx_mcp_client_charge(zone, payer, blob->node.size, 1);
    }

    if (blob->payer) {
        ngx_mcp_client_charge(zone, blob->payer, blob->node.size, -1);
        ngx_mcp_client_put(zone, blob->payer);
    }

    blob->payer = payer;
}

static ngx_mcp_blob_t *
get_blob(ngx_mcp_zone_t *zone, ngx_mcp_client_t *client,
         const ngx_mcp_hash_t *key, const ngx_str_t *bytes)
{
    ngx_mcp_blob_t *blob = ngx_mcp_node_find(zone, NGX_MCP_NODE_BLOB, key);

    if (blob == NULL) {
        blob = ngx_mcp_node_create(zone, NGX_MCP_NODE_BLOB, key,
                                   sizeof(ngx_mcp_blob_t)
                                       + (bytes ? bytes->len : 0));
        if (blob == NULL) {
            return NULL;
        }

        if (bytes) {
            blob->bytes.len = bytes->len;
            blob->bytes.data = (u_char *) (blob + 1);
            ngx_memcpy(blob->bytes.data, bytes->data, bytes->len);
        }

        set_payer(zone, blob, client);
    }

    blob->refs++;

    return blob;
}

void
ngx_mcp_blob_empty(ngx_mcp_zone_t *zone, ngx_mcp_blob_t *blob)
{
    /* an origin's bytes follow its node; a body's are allocated apart */
    if (blob->bytes.len == 0 || blob->node.size != sizeof(ngx_mcp_blob_t)) {
        return;
    }

    blob->payer->body_bytes -= blob->bytes.len;
    ngx_mcp_client_charge(zone, blob->payer, blob->bytes.len, -1);

    ngx_queue_remove(&blob->queue);
    ngx_mcp_zone_free(zone, blob->bytes.data, blob->bytes.len);
    ngx_str_null(&blob->bytes);
}

static void
put_blob(ngx_mcp_zone_t *zone, ngx_mcp_blob_t *blob)
{
    if (blob && --blob->refs == 0) {
        ngx_mcp_blob_empty(zone, blob);
        set_payer(zone, blob, NULL);
        ngx_mcp_node_delete(zone, &blob->node);
    }
}

void
ngx_mcp_entry_fill_body(ngx_mcp_zone_t *zone, ngx_mcp_entry_t *entry,
                        const ngx_str_t *body)
{
    ngx_mcp_blob_t *blob = entry->body;

    /* a heavy client that fills the zone must not keep others' bodies out */

    if (blob == NULL || blob->bytes.len || body->len == 0
        || zone->used - zone->pending + body->len
               > zone->capacity
                     + (ngx_mcp_client_heavy(zone, entry->client)
                            ? 0
                            : zone->capacity / BODY_RESERVE))
    {
        return;
    }

    blob->bytes.data = ngx_mcp_zone_alloc(zone, body->len);
    if (blob->bytes.data == NULL) {
        return;
    }

    blob->bytes.len = body->len;
    ngx_memcpy(blob->bytes.data, body->data, body->len);
    ngx_queue_insert_tail(&zone->bodies, &blob->queue);

    set_payer(zone, blob, entry->client);
    blob->payer->body_bytes += body->len;
    ngx_mcp_client_charge(zone, blob->payer, body->len, 1);
}

void
ngx_mcp_entry_view(ngx_mcp_entry_t *entry, ngx_mcp_record_t *record)
{
    record->key = entry->node.key;
    record->header = entry->header;
    record->server = entry->server->name;

    record->backend_id.data = entry->tail + link_size(entry);
    record->backend_id.len = entry->backend_id_len;

    record->sealed.data = record->backend_id.data + entry->backend_id_len;
    record->sealed.len = entry->sealed_len;

    record->restore.data = record->sealed.data + entry->sealed_len;
    record->restore.len =
        (u_char *) entry + entry->node.size - record->restore.data;

    record->origin =
        entry->origin ? entry->origin->bytes : (ngx_str_t) ngx_null_string;
}

/* An origin that only pending deletes refer to is freed with them. */
static size_t
pending_size(ngx_mcp_blob_t *origin)
{
    return origin->pending && !origin->others
               ? ngx_mcp_slab_size(origin->node.size)
               : 0;
}

/* Adds an entry to the counts (1), or takes it out of them (-1). */
static void
count(ngx_mcp_zone_t *zone, ngx_mcp_entry_t *entry, ngx_int_t step)
{
    ngx_uint_t   state = entry->header.state;
    ngx_queue_t *link = (ngx_queue_t *) entry->tail;

    zone->counts[state] += step;

    if (entry->client) {
        entry->client->counts[state] += step;
        ngx_mcp_client_charge(zone, entry->client, entry->node.size, step);
    }

    if (entry->origin) {
        zone->pending -= pending_size(entry->origin);
        entry->origin->pending += state == NGX_MCP_RECORD_PENDING ? step : 0;
        entry->origin->others += state == NGX_MCP_RECORD_PENDING ? 0 : step;
        zone->pending += pending_size(entry->origin);
    }

    if (state == NGX_MCP_RECORD_LIVE && !entry->stale) {
        entry->server->sessions += step;
    }

    if (ngx_mcp_record_is_key(&entry->header)) {
        entry->server->keys += step;
    }

    if (link_size(entry) && step < 0) {
        ngx_queue_remove(link);

    } else if (link_size(entry) && state <= NGX_MCP_RECORD_DORMANT) {
        ngx_queue_insert_tail(
            &zone->sealed[ngx_mcp_client_heavy(zone, entry->client)], link);

    } else if (link_size(entry)) {
        ngx_queue_init(link);
    }

    if (state == NGX_MCP_RECORD_PENDING) {
        zone->pending += step * ngx_mcp_slab_size(entry->node.size);
        entry->server->pending += step;
    }
}

static void
free_entry(ngx_mcp_zone_t *zone, ngx_mcp_entry_t *entry)
{
    put_blob(zone, entry->origin);
    put_blob(zone, entry->body);

    if (entry->client) {
        ngx_mcp_client_put(zone, entry->client);
    }

    if (entry->server) {
        entry->server->refs--;
    }

    ngx_mcp_node_delete(zone, &entry->node);
}

void
ngx_mcp_entry_delete(ngx_mcp_zone_t *zone, ngx_mcp_entry_t *entry)
{
    count(zone, entry, -1);
    ngx_queue_remove(&entry->queue);
    free_entry(zone, entry);
}

ngx_mcp_entry_t *
ngx_mcp_entry_from(ngx_mcp_node_t *node)
{
    while (node && node->type != NGX_MCP_NODE_ENTRY) {
        node = node->next;
    }

    return (ngx_mcp_entry_t *) node;
}

ngx_mcp_entry_t *
ngx_mcp_entry_find_valid(ngx_mcp_zone_t *zone, const ngx_mcp_hash_t *key)
{
    ngx_mcp_entry_t *entry = ngx_mcp_entry_find(zone, key);

    if (entry && ngx_mcp_entry_lapsed(entry)) {
        ngx_mcp_entry_delete(zone, entry);
        return NULL;
    }

    return entry;
}

/* Until Redis is asked again, the session still counts for its server. */
static void
hand_over(ngx_mcp_entry_t *entry)
{
    if (entry->header.state == NGX_MCP_RECORD_LIVE && !entry->stale) {
        entry->server->elsewhere++;
        entry->server->sample++;
        entry->server->surveyed -= entry->server->surveyed != 0;
    }
}

void
ngx_mcp_entry_forget(ngx_mcp_zone_t *zone, ngx_mcp_entry_t *entry)
{
    /* its streams have it read again, since only a cached record is followed */

    if (entry->watched) {
        ngx_mcp_zone_notify(zone, &entry->node.key);
    }

    hand_over(entry);
    ngx_mcp_entry_delete(zone, entry);
}

void
ngx_mcp_entry_set_stale(ngx_mcp_zone_t *zone, ngx_mcp_entry_t *entry)
{
    hand_over(entry);

    count(zone, entry, -1);
    entry->stale = 1;
    count(zone, entry, 1);
}

void
ngx_mcp_entry_abandon(ngx_mcp_zone_t *zone, ngx_mcp_entry_t *entry,
                      ngx_msec_t delay)
{
    ngx_mcp_hash_t key;

    count(zone, entry, -1);
    ngx_queue_remove(&entry->queue);

    put_blob(zone, entry->body);
    entry->body = NULL;

    ngx_mcp_pending_key(&key, &entry->node.key, entry->header.generation);
    ngx_mcp_node_rekey(zone, &entry->node, &key);

    entry->header.state = NGX_MCP_RECORD_PENDING;
    entry->header.attempts = 0;
    entry->header.created = (uint32_t) ngx_time();
    entry->due = ngx_current_msec + delay;

    count(zone, entry, 1);
    ngx_queue_insert_head(&zone->entries[NGX_MCP_RECORD_PENDING],
                          &entry->queue);
}

static ngx_mcp_entry_t *
create_entry(ngx_mcp_zone_t *zone, const ngx_mcp_record_t *record)
{
    u_char          *p;
    ngx_flag_t       whole;
    ngx_mcp_hash_t   key;
    ngx_mcp_entry_t *entry;

    if (record->sealed.len >> 20) {
        return NULL;
    }

    entry = ngx_mcp_node_create(zone, NGX_MCP_NODE_ENTRY, &record->key,
                                ngx_mcp_entry_size(record));
    if (entry == NULL) {
        return NULL;
    }

    entry->server = ngx_mcp_server_get(zone, &record->server);
    whole = entry->server != NULL;

    if (whole) {
        entry->server->refs++;
    }

    if (whole && record->header.state != NGX_MCP_RECORD_ENDED) {
        entry->client = ngx_mcp_client_get(zone, &record->header.client);
        whole = entry->client != NULL;
    }

    if (whole && record->origin.len) {
        ngx_mcp_hash(&key, NGX_MCP_HASH_ORIGIN, &record->origin, NULL);
        entry->origin = get_blob(zone, entry->client, &key, &record->origin);
        whole = entry->origin != NULL;
    }

    if (whole && entry->client && !ngx_mcp_hash_empty(&record->header.body)) {
        entry->body = get_blob(zone, entry->client, &record->header.body, NULL);
        whole = entry->body != NULL;
    }

    if (!whole) {
        free_entry(zone, entry);
        return NULL;
    }

    entry->header = record->header;
    entry->backend_id_len = (uint16_t) record->backend_id.len;
    entry->sealed_len = record->sealed.len;
    entry->active = ngx_current_msec;
    entry->covered = (uint32_t) ngx_current_msec;
    entry->renewed = ngx_mcp_hour();
    entry->refs_id = ++zone->refs_ids;

    p = ngx_mcp_str_append(entry->tail + link_size(entry), &record->backend_id);
    p = ngx_mcp_str_append(p, &record->sealed);
    (void) ngx_mcp_str_append(p, &record->restore);

    return entry;
}

ngx_mcp_entry_t *
ngx_mcp_entry_write(ngx_mcp_zone_t *zone, const ngx_mcp_record_t *record,
                    ngx_flag_t abandon)
{
    ngx_mcp_entry_t *old = ngx_mcp_entry_find(zone, &record->key);
    ngx_mcp_entry_t *entry = create_entry(zone, record);

    if (entry == NULL) {
        return NULL;
    }

    count(zone, entry, 1);

    if (old && old->header.state == entry->header.state) {
        /* a change to a session is no use of it, and its requests go on */
        entry->active = old->active;
        entry->token = old->token;
        entry->covered = old->covered;
        entry->renewed = old->renewed;
        entry->refs_id = old->refs_id;
        entry->users = old->users;
        entry->calls = old->calls;
        entry->claimed = old->claimed;
        entry->queued = old->queued;
        entry->used = old->used;
        entry->watched = old->watched;

        ngx_queue_insert_after(&old->queue, &entry->queue);

    } else {
        ngx_queue_insert_tail(&zone->entries[entry->header.state],
                              &entry->queue);
    }

    if (old == NULL) {
        return entry;
    }

    if (ngx_mcp_record_compare(&entry->header, &old->header) != 0) {
        ngx_mcp_zone_notify(zone, &entry->node.key);
    }

    if (abandon) {
        ngx_mcp_entry_abandon(zone, old,
                              entry->header.state == NGX_MCP_RECORD_LIVE
                                  ? NGX_MCP_MOVE_GRACE
                                  : 0);
    } else {
        ngx_mcp_entry_delete(zone, old);
    }

    return entry;
}

void
ngx_mcp_entry_recount(ngx_mcp_zone_t *zone, ngx_mcp_entry_t *entry)
{
    if ((int32_t) (entry->refs_id - zone->first_refs_id) < 0) {
        entry->refs_id = ++zone->refs_ids;
        entry->users = 0;
        entry->calls = 0;
    }
}

ngx_flag_t
ngx_mcp_entry_busy(ngx_mcp_zone_t *zone, ngx_mcp_entry_t *entry,
                   ngx_flag_t calls_only)
{
    if (ngx_mcp_since(zone->refs_reset) < NGX_MCP_RECOUNT_TIME
        && ngx_mcp_since(entry->active) < 2 * NGX_MCP_RECOUNT_TIME)
    {
        return 1;
    }

    ngx_mcp_entry_recount(zone, entry);

    return calls_only ? entry->calls != 0 : entry->users != 0;
}
