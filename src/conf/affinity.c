/* The "mcp_affinity" directive, and the checks on each finished upstream. */

#include "conf/directives.h"

#include "http/internals.h"
#include "shm/calls.h"

#define NGX_MCP_DEFAULT_ZONE ((ssize_t) 16 * 1024 * 1024)
#define NGX_MCP_MIN_ZONE ngx_max((size_t) 256 * 1024, 8 * ngx_pagesize)
#define NGX_MCP_MAX_SPACE 128

/* From this version on, keepalive wraps the balancer wherever it stands. */
#define NGX_MCP_LATE_KEEPALIVE 1029007

#define NGX_MCP_SPACE_CHARS                                                    \
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

typedef struct {
    ngx_str_t  size;      /* size=; data is NULL if not given */
    ngx_str_t  name;      /* name= */
    ngx_flag_t stateless; /* the word is given */
    ngx_flag_t shared;    /* likewise */
} given_t;

#define GIVEN(field) .offset = offsetof(given_t, field)

static const ngx_mcp_param_t params[] = {
    {"mcp_affinity", "size=", GIVEN(size)},
    {"mcp_affinity", "name=", GIVEN(name)},
    {"mcp_affinity", "stateless", GIVEN(stateless)},
    {"mcp_affinity", "shared", GIVEN(shared)},
    {.directive = NULL}};

/* The peer data of each of these begins with round robin's, as peer.c needs. */
static const struct {
    const char *module;   /* its name in nginx */
    ngx_uint_t  count;    /* of words */
    ngx_str_t   words[3]; /* a directive that installs it */
} stock_balancers[] = {
    {"ngx_http_upstream_hash_module", 2, {ngx_string("hash"), ngx_string("a")}},
    {"ngx_http_upstream_hash_module",
     3,
     {ngx_string("hash"), ngx_string("a"), ngx_string("consistent")}},
    {"ngx_http_upstream_ip_hash_module", 1, {ngx_string("ip_hash")}},
    {"ngx_http_upstream_least_conn_module", 1, {ngx_string("least_conn")}},
    {"ngx_http_upstream_least_time_module",
     2,
     {ngx_string("least_time"), ngx_string("header")}},
    {"ngx_http_upstream_random_module", 1, {ngx_string("random")}},
    {NULL, 0, {ngx_null_string}},
};

void *
ngx_mcp_create_main_conf(ngx_conf_t *cf)
{
    ngx_mcp_main_conf_t *mmcf;

    mmcf = ngx_pcalloc(cf->pool, sizeof(ngx_mcp_main_conf_t));

    if (mmcf == NULL
        || ngx_array_init(&mmcf->entrances, cf->pool, 2, sizeof(void *))
               != NGX_OK
        || ngx_array_init(&mmcf->upstreams, cf->pool, 2,
                          sizeof(ngx_mcp_upstream_t *))
               != NGX_OK)
    {
        return NULL;
    }

    mmcf->drop_invalid = NGX_CONF_UNSET;

    return mmcf;
}

/*
 * The settings of keepalive and of sticky are private, but each begins with a
 * word that is zero until its directive has been read.
 */
static ngx_flag_t
upstream_uses(ngx_conf_t *cf, ngx_http_upstream_srv_conf_t *uscf,
              const char *name)
{
    ngx_module_t *module = ngx_mcp_find_module(cf, name);

    return module && *(uintptr_t *) uscf->srv_conf[module->ctx_index] != 0;
}

/* Gives an upstream its namespace and its zone. */
static char *
add_zone(ngx_conf_t *cf, ngx_array_t *others, ngx_mcp_upstream_t *up,
         given_t *given)
{
    ssize_t              size = NGX_MCP_DEFAULT_ZONE;
    ngx_str_t            name, *space = &up->space;
    ngx_mcp_upstream_t **other;

    if (ngx_mcp_str_copy(cf->pool, space, &given->name) != NGX_OK
        || ngx_mcp_str_print(cf->pool, &name, "mcp:%V", &up->name) != NGX_OK)
    {
        return NGX_CONF_ERROR;
    }

    if (space->len == 0 || space->len > NGX_MCP_MAX_SPACE
        || strspn((char *) space->data, NGX_MCP_SPACE_CHARS) != space->len)
    {
        return ngx_mcp_conf_error(
            cf,
            "invalid namespace \"%V\"; set \"name=\" to at most "
            "%d letters, digits, \".\", \"_\" and \"-\"",
            space, NGX_MCP_MAX_SPACE);
    }

    ngx_mcp_each_in(other, others) {
        if (ngx_mcp_str_equal(&(*other)->space, space)) {
            return ngx_mcp_conf_error(
                cf,
                "upstream \"%V\" already has the namespace "
                "\"%V\"; give each upstream its own \"name=\"",
                &(*other)->name, space);
        }
    }

    if (given->size.data) {
        size = given->size.len ? ngx_parse_size(&given->size) : NGX_ERROR;
    }

    if (size < (ssize_t) NGX_MCP_MIN_ZONE) {
        return ngx_mcp_conf_error(
            cf,
            "invalid \"size=%V\" of \"mcp_affinity\", it must "
            "be %uzk or more",
            &given->size, NGX_MCP_MIN_ZONE / 1024);
    }

    up->shm = ngx_shared_memory_add(cf, &name, size, &ngx_http_mcp_module);
    if (up->shm == NULL) {
        return NGX_CONF_ERROR;
    }

    up->shm->data = up;

    return NGX_CONF_OK;
}

char *
ngx_mcp_set_affinity(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    given_t                   given = {.shared = 0};
    ngx_mcp_upstream_t       *up;
    ngx_mcp_srv_conf_t       *mscf = conf;
    ngx_mcp_main_conf_t      *mmcf;
    ngx_http_upstream_peer_t *peer;

    if (mscf->upstream) {
        return "is duplicate";
    }

    up = ngx_pcalloc(cf->pool, sizeof(ngx_mcp_upstream_t));
    if (up == NULL) {
        return NGX_CONF_ERROR;
    }

    up->conf = mscf;
    up->uscf = ngx_http_conf_get_module_srv_conf(cf, ngx_http_upstream_module);
    up->name = up->uscf->host;

#if (nginx_version < NGX_MCP_LATE_KEEPALIVE)
    if (upstream_uses(cf, up->uscf, "ngx_http_upstream_keepalive_module")) {
        return "cannot see the servers behind \"keepalive\"; move "
               "\"keepalive\" below it";
    }
#endif

    mmcf = ngx_http_conf_get_module_main_conf(cf, ngx_http_mcp_module);

    given.name = up->name;

    if (ngx_mcp_params_read(cf, params, &given, NULL) != NGX_CONF_OK) {
        return NGX_CONF_ERROR;
    }

    if (given.stateless && given.shared) {
        return "takes \"stateless\" or \"shared\", not both";
    }

    if (given.stateless || given.shared) {
        up->mode = given.shared ? NGX_MCP_MODE_SHARED : NGX_MCP_MODE_STATELESS;
    }

    if (add_zone(cf, &mmcf->upstreams, up, &given) != NGX_CONF_OK
        || ngx_mcp_array_add(&mmcf->upstreams, &up) != NGX_OK
        || ngx_array_init(&up->locations, cf->pool, 2,
                          sizeof(ngx_mcp_location_t *))
               != NGX_OK)
    {
        return NGX_CONF_ERROR;
    }

    peer = &up->uscf->peer;

    mscf->upstream = up;
    up->init_upstream = peer->init_upstream
                            ? peer->init_upstream
                            : ngx_http_upstream_init_round_robin;
    peer->init_upstream = ngx_mcp_peer_init_upstream;

    return NGX_CONF_OK;
}

/* What is wrong with an upstream block whose settings are final, or NULL. */
static const char *
upstream_fault(ngx_conf_t *cf, ngx_http_upstream_srv_conf_t *uscf,
               ngx_mcp_srv_conf_t *mscf)
{
    ngx_mcp_srv_conf_t        unset;
    ngx_uint_t                i;
    ngx_http_upstream_init_pt last, own;
    ngx_http_upstream_init_pt stock = ngx_http_upstream_init_round_robin;

    if (mscf->upstream == NULL) {
        ngx_memzero(&unset, sizeof(unset));
        ngx_mcp_params_unset(ngx_mcp_srv_params, &unset);

        return ngx_memcmp(mscf, &unset, sizeof(unset)) == 0
                   ? NULL
                   : "has \"mcp_\" directives that do nothing there; add "
                     "\"mcp_affinity\"";
    }

    if (upstream_uses(cf, uscf, "ngx_http_upstream_sticky_module")) {
        return "has both \"sticky\" and \"mcp_affinity\", which would each "
               "choose the server; remove \"sticky\"";
    }

    last = ngx_mcp_last_balancer(
        cf, uscf,
        ngx_mcp_find_module(cf, "ngx_http_upstream_keepalive_module"));

    own = last == ngx_mcp_peer_init_upstream ? mscf->upstream->init_upstream
                                             : last;

    for (i = 0; stock != own && stock_balancers[i].module; i++) {
        stock = ngx_mcp_try_directive(
                    cf, ngx_mcp_find_module(cf, stock_balancers[i].module),
                    stock_balancers[i].words, stock_balancers[i].count)
                    .init_upstream;
    }

    if (stock != own) {
        return "has a third-party balancing method, which \"mcp_affinity\" "
               "cannot work with; use one of nginx's own, such as "
               "\"least_conn\"";
    }

    if (last != ngx_mcp_peer_init_upstream) {
        return "has a balancing method after \"mcp_affinity\", which it would "
               "replace; move it above \"mcp_affinity\"";
    }

    if (mscf->redis && mscf->secrets == NULL) {
        return "uses \"mcp_redis\" without a secret; add \"mcp_secret_file\", "
               "with the same secret on every nginx";
    }

    return NULL;
}

char *
ngx_mcp_init_main_conf(ngx_conf_t *cf, void *conf)
{
    const char                    *fault;
    ngx_uint_t                     i;
    ngx_mcp_upstream_t            *up;
    ngx_mcp_srv_conf_t            *mscf, *outer;
    ngx_mcp_main_conf_t           *mmcf = conf;
    ngx_http_core_loc_conf_t      *clcf;
    ngx_http_upstream_srv_conf_t  *uscf;
    ngx_http_upstream_main_conf_t *umcf;

    umcf = ngx_http_conf_get_module_main_conf(cf, ngx_http_upstream_module);
    clcf = ngx_http_conf_get_module_loc_conf(cf, ngx_http_core_module);
    outer = ngx_http_conf_get_module_srv_conf(cf, ngx_http_mcp_module);

    for (i = 0; i < umcf->upstreams.nelts; i++) {
        uscf = ((ngx_http_upstream_srv_conf_t **) umcf->upstreams.elts)[i];

        /* the upstream implied by "proxy_pass http://host" has no settings */
        if (uscf->srv_conf == NULL) {
            continue;
        }

        mscf = ngx_http_conf_upstream_srv_conf(uscf, ngx_http_mcp_module);
        up = mscf->upstream;

        if (up) {
            ngx_mcp_inherit_srv_conf(mscf, outer);
            up->log = clcf->error_log ? clcf->error_log : &cf->cycle->new_log;
        }

        fault = upstream_fault(cf, uscf, mscf);

        if (fault) {
            ngx_log_error(NGX_LOG_EMERG, cf->log, 0,
                          "upstream \"%V\" %s in %s:%ui", &uscf->host, fault,
                          uscf->file_name, uscf->line);
            return NGX_CONF_ERROR;
        }

        if (up
            && ((mscf->call_names && ngx_mcp_calls_configure(cf, up) != NGX_OK)
                || ngx_mcp_store_configure(cf, up) != NGX_OK))
        {
            return NGX_CONF_ERROR;
        }
    }

    if (mmcf->upstreams.nelts && ngx_mcp_learn_passes(cf) != NGX_OK) {
        return NGX_CONF_ERROR;
    }

    return NGX_CONF_OK;
}

void
ngx_mcp_warn_of_unused(ngx_conf_t *cf, ngx_mcp_main_conf_t *mmcf)
{
    ngx_mcp_upstream_t **up;

    ngx_mcp_each_in(up, &mmcf->upstreams) {
        if ((*up)->locations.nelts == 0) {
            ngx_log_error(NGX_LOG_WARN, cf->log, 0,
                          "upstream \"%V\" has \"mcp_affinity\", but no "
                          "session is routed; add \"mcp %V\" to the location "
                          "that passes to it in %s:%ui",
                          &(*up)->name, &(*up)->name, (*up)->uscf->file_name,
                          (*up)->uscf->line);
        }
    }
}
