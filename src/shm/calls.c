/*
 * Clients choose the names, so a name has a rank by what servers have said of
 * it, and takes the series of a lower one when none is free.
 */

#include "shm/calls.h"

/* A Bloom filter, which gives a false "listed" for one name in 10,000 at 1,000
 * names. */
#define FILTER_BYTES 8192
#define FILTER_HASHES 3

#define PENDING_CALLS 1024

/* Names that have only ever failed get this share of the series. */
#define UNPROVEN_SHARE 4

/* A series that has had no call for this long has the lowest rank. */
#define FORGOTTEN 86400000

#define METHODS (sizeof(ngx_mcp_methods) / sizeof(ngx_mcp_methods[0]))

typedef enum {
    RANK_UNPROVEN = 0,
    RANK_SUCCEEDED,
    RANK_LISTED
} rank_e;

const ngx_str_t ngx_mcp_methods[] = {ngx_string("tools/call"),
                                     ngx_string("prompts/get"),
                                     ngx_string("resources/read"),
                                     ngx_string("tools/list"),
                                     ngx_string("prompts/list"),
                                     ngx_string("resources/list"),
                                     ngx_string("resources/templates/list"),
                                     ngx_string("resources/subscribe"),
                                     ngx_string("resources/unsubscribe"),
                                     ngx_string("initialize"),
                                     ngx_string("server/discover"),
                                     ngx_string("ping"),
                                     ngx_string("completion/complete"),
                                     ngx_string("logging/setLevel"),
                                     ngx_string("tasks/get"),
                                     ngx_string("tasks/result"),
                                     ngx_string("tasks/list"),
                                     ngx_string("tasks/update"),
                                     ngx_string("tasks/cancel"),
                                     ngx_string("events/list"),
                                     ngx_string("events/poll"),
                                     ngx_string("events/subscribe"),
                                     ngx_string("events/unsubscribe"),
                                     ngx_string("other")};

const ngx_msec_t ngx_mcp_call_bounds[NGX_MCP_CALL_BUCKETS] = {
    10,   20,   50,    100,   200,   500,    1000,
    2000, 5000, 10000, 30000, 60000, 120000, 300000};

typedef struct {
    ngx_mcp_hash_t key;  /* of its session and id; empty for none */
    ngx_mcp_call_t call; /* the call */
} pending_t;

typedef struct {
    ngx_mcp_hash_t seed;  /* keeps clients from choosing bits of "listed" */
    ngx_uint_t     count; /* series of names in use */
    uint32_t      *tags;  /* for each of those, a quick hash of its name */
    u_char    listed[FILTER_BYTES];   /* the names that servers have listed */
    pending_t pending[PENDING_CALLS]; /* by their keys */
    ngx_mcp_series_t series[];        /* for each method, then for names */
} calls_t;

#define slab_of(up) ((ngx_slab_pool_t *) (up)->calls->shm.addr)
#define calls_of(up) ((calls_t *) slab_of(up)->data)
#define named(calls) ((calls)->series + METHODS)

static size_t
size_of(ngx_uint_t names)
{
    return sizeof(calls_t) + (METHODS + names) * sizeof(ngx_mcp_series_t)
           + names * sizeof(uint32_t);
}

static ngx_int_t
init_zone(ngx_shm_zone_t *shm, void *previous)
{
    calls_t            *calls;
    ngx_mcp_upstream_t *up = shm->data;

    if (previous) {
        return NGX_OK;
    }

    calls = ngx_slab_calloc(slab_of(up), size_of(up->conf->call_names));
    if (calls == NULL) {
        return NGX_ERROR;
    }

    calls->tags = (uint32_t *) (named(calls) + up->conf->call_names);
    slab_of(up)->data = calls;

    return ngx_mcp_random(&calls->seed, sizeof(calls->seed));
}

/* With the number in its name, a zone is taken over only if it fits. */
ngx_int_t
ngx_mcp_calls_configure(ngx_conf_t *cf, ngx_mcp_upstream_t *up)
{
    size_t    size = size_of(up->conf->call_names);
    ngx_str_t name;

    if (ngx_mcp_str_print(cf->pool, &name, "mcp-calls:%ui:%V",
                          up->conf->call_names, &up->name)
        != NGX_OK)
    {
        return NGX_ERROR;
    }

    up->calls = ngx_shared_memory_add(
        cf, &name, size + size / 64 + 8 * ngx_pagesize, &ngx_http_mcp_module);
    if (up->calls == NULL) {
        return NGX_ERROR;
    }

    up->calls->data = up;
    up->calls->init = init_zone;

    return NGX_OK;
}

ngx_uint_t
ngx_mcp_method_find(const ngx_str_t *method)
{
    ngx_uint_t i = 0;

    while (i < METHODS - 1 && !ngx_mcp_str_equal(&ngx_mcp_methods[i], method)) {
        i++;
    }

    return i;
}

static void
digest_name(calls_t *calls, ngx_uint_t method, const ngx_str_t *name,
            ngx_mcp_hash_t *digest)
{
    ngx_mcp_hash(digest, (u_char) method,
                 &(ngx_str_t){NGX_MCP_HASH_LEN, calls->seed.bytes}, name);
}

#define filter_byte(calls, digest, i)                                          \
    (calls)->listed[((digest)->bytes[3 * (i)] << 8                             \
                     | (digest)->bytes[3 * (i) + 1])                           \
                    % FILTER_BYTES]
#define filter_bit(digest, i) (1 << (digest)->bytes[3 * (i) + 2] % 8)

void
ngx_mcp_calls_listed(ngx_mcp_upstream_t *up, ngx_uint_t method,
                     const ngx_str_t *name)
{
    size_t         i;
    calls_t       *calls = calls_of(up);
    ngx_mcp_hash_t digest;

    digest_name(calls, method, name, &digest);

    ngx_shmtx_lock(&slab_of(up)->mutex);

    for (i = 0; i < FILTER_HASHES; i++) {
        filter_byte(calls, &digest, i) |= filter_bit(&digest, i);
    }

    ngx_shmtx_unlock(&slab_of(up)->mutex);
}

static rank_e
rank_of(calls_t *calls, const ngx_mcp_hash_t *digest, ngx_flag_t succeeded)
{
    size_t i;

    for (i = 0; i < FILTER_HASHES; i++) {
        if (!(filter_byte(calls, digest, i) & filter_bit(digest, i))) {
            return succeeded ? RANK_SUCCEEDED : RANK_UNPROVEN;
        }
    }

    return RANK_LISTED;
}

/* The place for a new name's series, or "limit" for none. */
static ngx_uint_t
find_room(calls_t *calls, ngx_uint_t limit, rank_e rank)
{
    rank_e            own, least = rank;
    ngx_uint_t        i, unproven = 0, place = limit;
    ngx_mcp_series_t *series = named(calls);

    for (i = 0; i < calls->count; i++, series++) {
        own = rank_of(calls, &series->digest, series->succeeded);

        if (ngx_mcp_since(series->call.began) > FORGOTTEN) {
            if (own == RANK_UNPROVEN || calls->count == limit) {
                return i;
            }

        } else if (own < least) {
            least = own;
            place = i;
        }

        unproven += own == RANK_UNPROVEN;
    }

    if (rank == RANK_UNPROVEN && unproven * UNPROVEN_SHARE >= limit) {
        return limit;
    }

    return calls->count < limit ? calls->count++ : place;
}

/* NULL if the name counts as "other". */
static ngx_mcp_series_t *
get_series(ngx_mcp_upstream_t *up, const ngx_mcp_call_t *call,
           ngx_flag_t succeeded, ngx_flag_t plausible)
{
    rank_e            rank;
    calls_t          *calls = calls_of(up);
    ngx_uint_t        i;
    ngx_mcp_hash_t    digest;
    ngx_mcp_series_t *series = named(calls);
    ngx_str_t         name = {call->len, (u_char *) call->name};
    uint32_t          tag = ngx_crc32_long(name.data, name.len);

    for (i = 0; i < calls->count; i++) {
        if (calls->tags[i] == tag && series[i].call.method == call->method
            && ngx_mcp_str_equal(
                &name, &(ngx_str_t){series[i].call.len, series[i].call.name}))
        {
            return &series[i];
        }
    }

    digest_name(calls, call->method, &name, &digest);
    rank = rank_of(calls, &digest, succeeded);

    if (rank == RANK_UNPROVEN && !plausible) {
        return NULL;
    }

    i = find_room(calls, up->conf->call_names, rank);
    if (i == up->conf->call_names) {
        return NULL;
    }

    ngx_mcp_debug_log(up->log, "gives a name of rank %d the series %ui", rank,
                      i);

    calls->tags[i] = tag;
    series[i] = (ngx_mcp_series_t){.call = *call, .digest = digest};

    return &series[i];
}

void
ngx_mcp_calls_count(ngx_mcp_upstream_t *up, const ngx_mcp_call_t *call,
                    ngx_mcp_call_e result, ngx_flag_t plausible)
{
    ngx_uint_t        bucket = 0;
    ngx_mcp_series_t *series;
    ngx_msec_t        duration = ngx_max(ngx_mcp_since(call->began), 0);
    ngx_flag_t        succeeded =
        result == NGX_MCP_CALL_OK || result >= NGX_MCP_CALL_INPUT_REQUIRED;

    while (bucket < NGX_MCP_CALL_BUCKETS
           && duration > ngx_mcp_call_bounds[bucket]) {
        bucket++;
    }

    ngx_shmtx_lock(&slab_of(up)->mutex);

    series = call->len ? get_series(up, call, succeeded, plausible) : NULL;
    series = series ? series : &calls_of(up)->series[call->method];

    series->call.began = call->began;
    series->succeeded |= succeeded;
    series->results[result].buckets[bucket]++;
    series->results[result].sum += duration;

    ngx_shmtx_unlock(&slab_of(up)->mutex);
}

#define pending_of(up, key)                                                    \
    (&calls_of(up)                                                             \
          ->pending[((key)->bytes[0] << 8 | (key)->bytes[1]) % PENDING_CALLS])

void
ngx_mcp_calls_put(ngx_mcp_upstream_t *up, const ngx_mcp_hash_t *key,
                  const ngx_mcp_call_t *call)
{
    ngx_shmtx_lock(&slab_of(up)->mutex);
    *pending_of(up, key) = (pending_t){*key, *call};
    ngx_shmtx_unlock(&slab_of(up)->mutex);
}

ngx_flag_t
ngx_mcp_calls_take(ngx_mcp_upstream_t *up, const ngx_mcp_hash_t *key,
                   ngx_mcp_call_t *call)
{
    ngx_flag_t found;
    pending_t *pending = pending_of(up, key);

    ngx_shmtx_lock(&slab_of(up)->mutex);

    found = ngx_mcp_hash_equal(&pending->key, key);

    if (found) {
        *call = pending->call;
        ngx_memzero(&pending->key, sizeof(ngx_mcp_hash_t));
    }

    ngx_shmtx_unlock(&slab_of(up)->mutex);

    return found;
}

ngx_array_t *
ngx_mcp_calls_copy(ngx_mcp_upstream_t *up, ngx_pool_t *pool)
{
    ngx_uint_t   i, n = METHODS + calls_of(up)->count;
    ngx_array_t *copy = ngx_array_create(pool, n, sizeof(ngx_mcp_series_t));
    ngx_mcp_series_t *series = copy ? ngx_array_push_n(copy, n) : NULL;

    if (series == NULL) {
        return NULL;
    }

    ngx_shmtx_lock(&slab_of(up)->mutex);
    ngx_memcpy(series, calls_of(up)->series, n * sizeof(ngx_mcp_series_t));
    ngx_shmtx_unlock(&slab_of(up)->mutex);

    for (i = 0; i < METHODS; i++) {
        series[i].call.method = i;

        if (ngx_mcp_method_has_names(i)) {
            series[i].call.len =
                ngx_sprintf(series[i].call.name, "other") - series[i].call.name;
        }
    }

    return copy;
}
