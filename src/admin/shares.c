#include "admin/shares.h"
#include "format/kvlist.h"
#include "store/leaving.h"

#define find_share(shares, name)                                               \
    ((ngx_mcp_share_t *) ngx_str_rbtree_lookup(&(shares)->names, name, 0))

ngx_int_t
ngx_mcp_shares_init(ngx_mcp_shares_t *shares, ngx_mcp_upstream_t *up,
                    ngx_pool_t *pool)
{
    ngx_uint_t       i;
    ngx_mcp_peer_t  *peer;
    ngx_mcp_share_t *share;
    ngx_array_t     *peers = ngx_mcp_servers_describe(up, pool);

    shares->pool = pool;
    shares->servers =
        peers ? ngx_pcalloc(pool, (peers->nelts + 1) * sizeof(*share)) : NULL;

    if (shares->servers == NULL) {
        return NGX_ERROR;
    }

    ngx_rbtree_init(&shares->names, &shares->sentinel,
                    ngx_str_rbtree_insert_value);

    for (i = 0, peer = peers->elts; i < peers->nelts; i++, peer++) {
        if (ngx_mcp_server_check(NGX_MCP_WORK_REBALANCE, peer->conditions)
            || (peer->conditions & NGX_MCP_PEER_REFUSING)
            || ngx_mcp_server_is_early(up, &peer->name))
        {
            continue;
        }

        /* an address may be listed twice */
        share = find_share(shares, &peer->name);

        if (share == NULL) {
            share = &shares->servers[shares->count++];
            share->name.str = peer->name;

            ngx_rbtree_insert(&shares->names, &share->name.node);
            ngx_rbtree_init(&share->movable, &share->sentinel,
                            ngx_rbtree_insert_timer_value);
        }

        share->weight += peer->weight;
    }

    return NGX_OK;
}

ngx_int_t
ngx_mcp_shares_add(ngx_mcp_shares_t *shares, const ngx_mcp_item_t *item)
{
    const ngx_mcp_record_t *record = &item->record;

    ngx_str_t          server = ngx_mcp_leaving_for(record);
    ngx_str_t          flags = ngx_mcp_kvlist_get(&record->origin, "flags");
    ngx_flag_t         leaving = server.len != 0;
    ngx_mcp_share_t   *share;
    ngx_mcp_movable_t *session;

    if (!leaving && record->header.state == NGX_MCP_RECORD_LIVE) {
        server = record->server;
    }

    share = server.len ? find_share(shares, &server) : NULL;
    if (share == NULL) {
        return NGX_OK;
    }

    share->sessions++;

    /* one that mcp_key has placed stays with the key's other sessions */

    if (leaving || (record->header.flags & NGX_MCP_FLAG_LEGACY)
        || (record->backend_id.len && ngx_mcp_hash_empty(&record->header.body))
        || (flags.len && ngx_strlchr(flags.data, flags.data + flags.len, 'k')))
    {
        share->fixed++;
        return NGX_OK;
    }

    session = ngx_pcalloc(shares->pool, sizeof(ngx_mcp_movable_t));
    if (session == NULL) {
        return NGX_ERROR;
    }

    session->node.key = ngx_current_msec - item->idle;
    session->key = record->key;
    session->generation = record->header.generation;

    ngx_rbtree_insert(&share->movable, &session->node);

    return NGX_OK;
}

/*
 * Gives each open server its part of "total", rounded down. One that this does
 * not suit is settled with what does; then NGX_AGAIN. "*total" is what is left.
 */
static ngx_int_t
deal(ngx_mcp_shares_t *shares, uint64_t *total, ngx_uint_t cap)
{
    uint64_t         weights = 0, dealt = 0, settled = 0, part;
    ngx_int_t        rc = NGX_OK;
    ngx_mcp_share_t *s, *end = shares->servers + shares->count;

    for (s = shares->servers; s < end; s++) {
        weights += s->weight;
    }

    for (s = shares->servers; weights && s < end; s++) {
        if (s->weight == 0) {
            continue;
        }

        part = *total * s->weight / weights;

        if (part < s->fixed || part >= cap) {
            part = part < s->fixed ? s->fixed : ngx_max(cap, s->fixed);
            settled += part;
            s->weight = 0;
            rc = NGX_AGAIN;
        }

        s->surplus = (ngx_int_t) s->sessions - (ngx_int_t) part;
        dealt += part;
    }

    *total -= ngx_min(rc == NGX_OK ? dealt : settled, *total);

    return rc;
}

ngx_uint_t
ngx_mcp_shares_divide(ngx_mcp_shares_t *shares, ngx_uint_t cap)
{
    uint64_t         left = 0;
    ngx_uint_t       spare = 0, wanted = 0;
    ngx_mcp_share_t *s, *end = shares->servers + shares->count;

    for (s = shares->servers; s < end; s++) {
        left += s->sessions;
    }

    while (deal(shares, &left, cap) == NGX_AGAIN) {
        /* the others share the rest */
    }

    /* what the rounding leaves stays where it is, if it can */

    for (s = shares->servers; s < end; s++) {
        if (left && s->weight && s->surplus > 0) {
            s->surplus--;
            s->weight = 0;
            left--;
        }
    }

    for (s = shares->servers; s < end; s++) {
        if (left && s->weight) {
            s->surplus--;
            left--;
        }

        if (s->surplus > 0) {
            spare += s->surplus;

        } else {
            wanted -= s->surplus;
        }
    }

    return ngx_min(spare, wanted);
}

ngx_mcp_movable_t *
ngx_mcp_shares_next(ngx_mcp_shares_t *shares, ngx_mcp_share_t **from,
                    ngx_mcp_share_t **to)
{
    ngx_int_t          most = 0, least = 0;
    ngx_mcp_share_t   *s;
    ngx_rbtree_node_t *node;

    *from = NULL;
    *to = NULL;

    for (s = shares->servers; s < shares->servers + shares->count; s++) {
        if (s->surplus > most && s->movable.root != &s->sentinel) {
            most = s->surplus;
            *from = s;

        } else if (s->surplus < least) {
            least = s->surplus;
            *to = s;
        }
    }

    if (*from == NULL || *to == NULL) {
        return NULL;
    }

    (*from)->surplus--;
    (*to)->surplus++;

    node = ngx_rbtree_min((*from)->movable.root, &(*from)->sentinel);
    ngx_rbtree_delete(&(*from)->movable, node);

    return (ngx_mcp_movable_t *) node;
}
