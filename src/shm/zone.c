#include "shm/zone.h"

/* Zone bytes for each bucket, and for each place in the ring of touches. */
#define BYTES_PER_BUCKET 512
#define BYTES_PER_TOUCH 4096

/* The share of the zone that is each client's allowance. */
#define CLIENT_SHARE 16

/* Each size of chunk has a page that is only partly filled. */
#define PART_FILLED ((size_t) 6 * 4096)

/* The reserve is 1/7 of the capacity; heavy clients may use this part. */
#define HEAVY_RESERVE 12

size_t
ngx_mcp_slab_size(size_t size)
{
    size_t rounded = 8;

    if (size > ngx_pagesize / 2) {
        return ngx_align(size, ngx_pagesize);
    }

    while (rounded < size) {
        rounded <<= 1;
    }

    return rounded;
}

void *
ngx_mcp_zone_alloc(ngx_mcp_zone_t *zone, size_t size)
{
    void *p = ngx_slab_calloc_locked(zone->slab, size);

    if (p) {
        zone->used += ngx_mcp_slab_size(size);
    }

    return p;
}

void
ngx_mcp_zone_free(ngx_mcp_zone_t *zone, void *p, size_t size)
{
    zone->used -= ngx_mcp_slab_size(size);
    ngx_slab_free_locked(zone->slab, p);
}

static ngx_int_t
create_zone(ngx_shm_zone_t *shm)
{
    ngx_uint_t       i;
    ngx_mcp_zone_t  *zone;
    ngx_slab_pool_t *slab = (ngx_slab_pool_t *) shm->shm.addr;

    zone = ngx_slab_calloc(slab, sizeof(ngx_mcp_zone_t));
    if (zone == NULL) {
        return NGX_ERROR;
    }

    slab->data = zone;
    slab->log_nomem = 0;

    while ((size_t) BYTES_PER_BUCKET << zone->bits < shm->shm.size) {
        zone->bits++;
    }

    zone->slab = slab;
    zone->allowance = shm->shm.size / CLIENT_SHARE;
    zone->created = ngx_current_msec;
    zone->sync.time = ngx_mcp_wall_time();
    zone->sync.timed = ngx_current_msec;
    zone->refs_reset = ngx_current_msec - 60000;
    zone->touches_len = ngx_max(shm->shm.size / BYTES_PER_TOUCH, 1024);
    zone->touches = ngx_slab_alloc(slab, zone->touches_len * NGX_MCP_HASH_LEN);
    zone->buckets = ngx_slab_calloc(slab, sizeof(void *) << zone->bits);

    /* the rest absorbs fragmentation, and what awaits its DELETE */
    zone->capacity = (slab->pfree * ngx_pagesize - PART_FILLED) / 8 * 7;

    for (i = 0; i < NGX_MCP_RECORD_STATES; i++) {
        ngx_queue_init(&zone->entries[i]);
    }

    ngx_queue_init(&zone->bodies);
    ngx_queue_init(&zone->sealed[0]);
    ngx_queue_init(&zone->sealed[1]);
    ngx_queue_init(&zone->servers);
    ngx_queue_init(&zone->holders);
    ngx_queue_init(&zone->locks);
    ngx_rbtree_init(&zone->names, &zone->nameless, ngx_str_rbtree_insert_value);

    if (zone->touches == NULL || zone->buckets == NULL
        || ngx_mcp_random(&zone->instance, sizeof(zone->instance)) != NGX_OK
        || ngx_mcp_random(zone->token_key, sizeof(zone->token_key)) != NGX_OK
        || ngx_mcp_random(zone->secret, sizeof(zone->secret)) != NGX_OK
        || ngx_mcp_random(&zone->seed, sizeof(zone->seed)) != NGX_OK)
    {
        return NGX_ERROR;
    }

    zone->seed |= 1;

    return NGX_OK;
}

ngx_int_t
ngx_mcp_zone_init(ngx_shm_zone_t *shm, void *previous)
{
    ngx_str_t           own, *secrets = &own;
    ngx_uint_t          i;
    ngx_mcp_upstream_t *up = shm->data;

    if (previous == NULL && create_zone(shm) != NGX_OK) {
        return NGX_ERROR;
    }

    up->zone = ((ngx_slab_pool_t *) shm->shm.addr)->data;

    own.data = up->zone->secret;
    own.len = NGX_MCP_MIN_SECRET;

    if (up->conf->secrets) {
        secrets = up->conf->secrets->elts;
    }

    for (i = 0; i < up->keyring.count; i++) {
        if (ngx_mcp_key_derive(&up->keyring.keys[i], &secrets[i], &up->space)
            != NGX_OK) {
            return NGX_ERROR;
        }
    }

    return NGX_OK;
}

static ngx_mcp_node_t **
bucket(ngx_mcp_zone_t *zone, const ngx_mcp_hash_t *key)
{
    uint64_t n;

    ngx_memcpy(&n, key, sizeof(n));

    return &zone->buckets[n * zone->seed >> (64 - zone->bits)];
}

static void
link_node(ngx_mcp_zone_t *zone, ngx_mcp_node_t *node, const ngx_mcp_hash_t *key)
{
    ngx_mcp_node_t **head = bucket(zone, key);

    node->key = *key;
    node->next = *head;
    *head = node;
}

static void
unlink_node(ngx_mcp_zone_t *zone, ngx_mcp_node_t *node)
{
    ngx_mcp_node_t **link = bucket(zone, &node->key);

    while (*link != node) {
        link = &(*link)->next;
    }

    *link = node->next;
}

void *
ngx_mcp_node_find(ngx_mcp_zone_t *zone, ngx_mcp_node_e type,
                  const ngx_mcp_hash_t *key)
{
    ngx_mcp_node_t *node;

    for (node = *bucket(zone, key); node; node = node->next) {

        if (ngx_mcp_hash_equal(&node->key, key) && node->type == type) {
            break;
        }
    }

    return node;
}

void *
ngx_mcp_node_create(ngx_mcp_zone_t *zone, ngx_mcp_node_e type,
                    const ngx_mcp_hash_t *key, size_t size)
{
    ngx_mcp_node_t *node = ngx_mcp_zone_alloc(zone, size);

    if (node) {
        node->size = (uint32_t) size;
        node->type = type;
        link_node(zone, node, key);
    }

    return node;
}

void
ngx_mcp_node_rekey(ngx_mcp_zone_t *zone, ngx_mcp_node_t *node,
                   const ngx_mcp_hash_t *key)
{
    unlink_node(zone, node);
    link_node(zone, node, key);
}

void
ngx_mcp_node_delete(ngx_mcp_zone_t *zone, ngx_mcp_node_t *node)
{
    unlink_node(zone, node);
    ngx_mcp_zone_free(zone, node, node->size);
}

ngx_mcp_client_t *
ngx_mcp_client_get(ngx_mcp_zone_t *zone, const ngx_mcp_hash_t *key)
{
    ngx_mcp_client_t *client =
        ngx_mcp_node_find(zone, NGX_MCP_NODE_CLIENT, key);

    if (client == NULL) {
        client = ngx_mcp_node_create(zone, NGX_MCP_NODE_CLIENT, key,
                                     sizeof(ngx_mcp_client_t));
        if (client == NULL) {
            return NULL;
        }

        ngx_queue_init(&client->leases);
    }

    client->refs++;

    return client;
}

void
ngx_mcp_client_put(ngx_mcp_zone_t *zone, ngx_mcp_client_t *client)
{
    if (--client->refs == 0) {
        ngx_mcp_node_delete(zone, &client->node);
    }
}

void
ngx_mcp_client_charge(ngx_mcp_zone_t *zone, ngx_mcp_client_t *client,
                      size_t size, ngx_int_t step)
{
    zone->heavy -= client->bytes > zone->allowance;
    client->bytes += step * ngx_mcp_slab_size(size);
    zone->heavy += client->bytes > zone->allowance;
}

ngx_flag_t
ngx_mcp_client_barred(ngx_mcp_zone_t *zone, const ngx_mcp_hash_t *key)
{
    ngx_mcp_client_t *client;

    if (zone->used < zone->capacity + zone->capacity / HEAVY_RESERVE) {
        return 0;
    }

    client = ngx_mcp_node_find(zone, NGX_MCP_NODE_CLIENT, key);

    return ngx_mcp_client_heavy(zone, client);
}

ngx_mcp_server_t *
ngx_mcp_server_find(ngx_mcp_zone_t *zone, const ngx_str_t *name)
{
    return (ngx_mcp_server_t *) ngx_str_rbtree_lookup(&zone->names,
                                                      (ngx_str_t *) name, 0);
}

ngx_mcp_server_t *
ngx_mcp_server_get(ngx_mcp_zone_t *zone, const ngx_str_t *name)
{
    ngx_mcp_server_t *server = ngx_mcp_server_find(zone, name);

    if (server) {
        return server;
    }

    server = ngx_mcp_zone_alloc(zone, sizeof(ngx_mcp_server_t) + name->len);
    if (server == NULL) {
        return NULL;
    }

    server->name.len = name->len;
    server->name.data = (u_char *) (server + 1);
    ngx_memcpy(server->name.data, name->data, name->len);

    ngx_queue_init(&server->leases);
    ngx_queue_insert_tail(&zone->servers, &server->queue);
    ngx_rbtree_insert(&zone->names, &server->node);

    return server;
}

void
ngx_mcp_server_mark(ngx_mcp_server_t *server, ngx_uint_t drain)
{
    if (server->drain != drain) {
        server->drain = drain;
        server->marked = ngx_current_msec;

        /* a deploy replaces it between its drain and its return */
        ngx_mcp_forget_revisions(&server->health);
    }
}

void
ngx_mcp_server_sweep(ngx_mcp_zone_t *zone)
{
    ngx_mcp_server_t *server;

    ngx_mcp_each_of(server, &zone->servers, queue) {
        if (server->refs || server->drain || server->listed || server->sample
            || server->elsewhere || server->survey.pending)
        {
            continue;
        }

        ngx_queue_remove(&server->queue);
        ngx_rbtree_delete(&zone->names, &server->node);
        ngx_mcp_zone_free(zone, server,
                          sizeof(ngx_mcp_server_t) + server->name.len);
    }
}

void
ngx_mcp_zone_notify(ngx_mcp_zone_t *zone, const ngx_mcp_hash_t *key)
{
    zone->notices[zone->noticed % NGX_MCP_NOTICES] = *key;
    zone->noticed++;
}

void
ngx_mcp_zone_note_ending(ngx_mcp_zone_t *zone, ngx_mcp_ending_t ending)
{
    ngx_mcp_endings_t *endings =
        ending.state == NGX_MCP_RECORD_ENDED ? &zone->ended : &zone->dormant;

    endings->ring[endings->count++ % NGX_MCP_ENDINGS] = ending;

    zone->stats.endings[ending.reason]++;
}
