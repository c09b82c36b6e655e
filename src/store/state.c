/*
 * Each zone has a file, which the master opens and its workers inherit. It is
 * locked for as long as one of those processes lives, and the last of them
 * writes the records to it. The next zone reads the files at its start, and its
 * first worker follows those that are still locked. Workers cannot open or
 * rename a file, so each is written in place, and emptied after its last
 * reading.
 */

#include "store/private.h"

#include <sys/file.h>

/* Zones of one namespace whose records may be on their way at one time. */
#define MAX_FILES 16

/* A client may be this much quicker than the write of its record. */
#define YOUNG_ID 5000

/* A write that takes longer is that of an edge which cannot reach Redis. */
#define FIRST_WRITE_TIME 500

/* Within this time, an edge that saw an outage has moved the epoch. */
#define YOUNG_ZONE 30000

/* Workers that have not exited by then may stay for days, or be killed. */
#define LINGER_TIME 1000

/*
 * Shared by a zone's processes, and used without a lock. In the zone it could
 * take a page from the sessions. Times are of the wall clock.
 */
typedef struct {
    uint64_t         made;     /* when the zone was made */
    uint64_t         newest;   /* and the newest before it */
    uint64_t         from;     /* it has the earlier sessions from then, or 0 */
    uint64_t         until;    /* up to then */
    ngx_flag_t       waiting;  /* an earlier zone has yet to hand over */
    ngx_flag_t       replaced; /* the master has let go of this one */
    ngx_flag_t       lingers;  /* it was saved while its last workers went on */
    ngx_mcp_hash_t   digest;   /* of what the file has of the servers */
    ngx_mcp_newest_t successor; /* for workers that are exiting */
} common_t;

/* The file of an earlier zone. */
typedef struct {
    ngx_fd_t   fd;       /* closed when this process is done with it */
    ngx_uint_t number;   /* ends its name */
    time_t     modified; /* when it was last read */
    off_t      size;     /* likewise */
    ngx_flag_t unlocked; /* its own zone had gone when it was last read */
    ngx_flag_t loaded;   /* the master has read it */
} source_t;

typedef struct ngx_mcp_state_s {
    common_t           *common; /* see above */
    ngx_fd_t            fd;     /* the zone's file; not with Redis */
    source_t            sources[MAX_FILES]; /* the newest first */
    ngx_uint_t          count;              /* of those */
    ngx_mcp_load_file_t load;               /* of the one being merged */
    source_t           *merging;            /* that one, or NULL */
    ngx_flag_t          upgrading;          /* there are two masters */
    ngx_flag_t          failing;            /* the last write has failed */
} state_t;

typedef struct {
    ngx_array_t        *upstreams; /* ngx_mcp_upstream_t * */
    ngx_mcp_directory_t directory; /* its path is empty for "off" */
} cycle_state_t;

/* That of the configuration in force, which a reload takes over from. */
static cycle_state_t *running;

static ngx_array_t no_upstreams;

#define running_upstreams() (running ? running->upstreams : &no_upstreams)

static void
empty_file(ngx_mcp_upstream_t *up, ngx_fd_t fd)
{
    if (fd != NGX_INVALID_FILE && ftruncate(fd, 0) == -1) {
        ngx_log_error(NGX_LOG_ERR, up->log, ngx_errno,
                      "mcp cannot empty a state file of upstream \"%V\"",
                      &up->name);
    }
}

static void
report_load(ngx_mcp_upstream_t *up, ngx_mcp_load_file_t *load)
{
    common_t *common = up->state->common;

    if (load->dropped) {
        ngx_log_error(NGX_LOG_WARN, up->log, 0,
                      "mcp zone of upstream \"%V\" has no room for %ui of %ui "
                      "saved records; raise size= in \"mcp_affinity\"",
                      &up->name, load->dropped, load->dropped + load->taken);

    } else if (up->state->count == 1) {
        common->until = load->written;
        common->from = load->complete;
    }

    ngx_log_error(NGX_LOG_NOTICE, up->log, 0,
                  "mcp zone of upstream \"%V\" has taken %ui saved records",
                  &up->name, load->taken);

    /* "mcp_redis" has been added, and Redis is to have them */

    if (up->conf->redis && load->taken) {
        ngx_mcp_zone_lock(up->zone);
        up->zone->sync.behind = 1;
        ngx_mcp_zone_unlock(up->zone);
    }
}

static u_char *
file_name(u_char *name, ngx_mcp_directory_t *dir, ngx_mcp_upstream_t *up,
          ngx_uint_t number)
{
    ngx_sprintf(name, "%s.%V.%ui%Z", dir->instance, &up->space, number);

    return name;
}

static ngx_int_t
newer_first(const void *a, const void *b)
{
    return ((source_t *) b)->modified > ((source_t *) a)->modified;
}

/* Finds the files of earlier zones, and makes this one's. */
static void
open_files(ngx_mcp_directory_t *dir, ngx_mcp_upstream_t *up)
{
    u_char          name[NGX_MCP_FILE_NAME];
    state_t        *state = up->state;
    source_t        found = {0};
    ngx_uint_t      n;
    ngx_file_info_t info;

    for (n = 0; n < MAX_FILES; n++) {
        found.fd = ngx_mcp_directory_file(dir, file_name(name, dir, up, n), 0);

        if (found.fd != NGX_INVALID_FILE) {
            found.number = n;
            found.unlocked = flock(found.fd, LOCK_EX | LOCK_NB) == 0;

            if (ngx_fd_info(found.fd, &info) == 0
                && (ngx_file_size(&info) || !found.unlocked))
            {
                found.modified = ngx_file_mtime(&info);
                found.size = ngx_file_size(&info);
                state->sources[state->count++] = found;
                continue;
            }

            (void) unlinkat(dir->fd, (char *) name, 0);
            ngx_mcp_file_close(&found.fd);
        }

        if (state->fd == NGX_INVALID_FILE && up->conf->redis == NULL) {
            state->fd = ngx_mcp_directory_file(dir, name, O_CREAT | O_EXCL);
        }
    }

    if (up->conf->redis == NULL
        && (state->fd == NGX_INVALID_FILE
            || flock(state->fd, LOCK_EX | LOCK_NB) == -1))
    {
        ngx_mcp_directory_warn(dir, ngx_errno, "cannot be written");
        ngx_mcp_file_close(&state->fd);
    }

    (void) fsync(dir->fd);

    ngx_sort(state->sources, state->count, sizeof(source_t), newer_first);
}

static ngx_mcp_load_file_t
begin_load(state_t *state, source_t *source, uint64_t rival)
{
    ngx_uint_t          i;
    ngx_mcp_load_file_t load = {.rival = rival,
                                .running = !source->unlocked,
                                .newest = &state->common->newest};

    for (i = 0; i < state->count; i++) {
        if (&state->sources[i] != source && !state->sources[i].unlocked) {
            load.partial = 1;
        }
    }

    return load;
}

/* Only into a zone that no worker has yet, whose lock is therefore free. */
static void
load_files(ngx_mcp_directory_t *dir, ngx_mcp_upstream_t *up)
{
    u_char              name[NGX_MCP_FILE_NAME];
    uint64_t            rival = 0;
    source_t           *source;
    ngx_int_t           rc;
    ngx_uint_t          i;
    ngx_mcp_load_file_t load;

    for (i = 0; i < up->state->count; i++) {
        source = &up->state->sources[i];
        load = begin_load(up->state, source, rival);

        do {
            rc = ngx_mcp_dump_load(up, source->fd, &load);
        } while (rc == NGX_AGAIN);

        rival = ngx_max(rival, load.made);

        if (!source->unlocked) {
            up->state->common->waiting = 1;
            continue;
        }

        source->loaded = 1;
        report_load(up, &load);

        if (rc != NGX_OK) {
            ngx_mcp_directory_set_aside(
                dir, file_name(name, dir, up, source->number));
            ngx_mcp_file_close(&source->fd);
        }
    }
}

static void
close_cycle(void *data)
{
    state_t             *state;
    ngx_uint_t           n;
    cycle_state_t       *cs = data;
    ngx_mcp_upstream_t **up;

    ngx_mcp_each_in(up, cs->upstreams) {
        state = (*up)->state;

        if (state) {
            for (n = 0; n < state->count; n++) {
                ngx_mcp_file_close(&state->sources[n].fd);
            }

            ngx_mcp_file_close(&state->fd);
            ngx_mcp_buffer_free(&state->load.buffer);

            if (state->common) {
                (void) munmap(state->common, sizeof(common_t));
            }
        }
    }

    ngx_mcp_file_close(&cs->directory.lock);

    if (running == cs) {
        running = NULL;
    }
}

/* With "same_names", the directory and the instance are as before. */
static ngx_int_t
init_upstream(ngx_cycle_t *cycle, ngx_mcp_directory_t *dir,
              ngx_mcp_upstream_t *up, ngx_flag_t same_names)
{
    state_t            *state;
    ngx_uint_t          i;
    ngx_flag_t          has_ids = 0;
    ngx_shm_t           shm = {.size = sizeof(common_t), .log = cycle->log};
    ngx_mcp_upstream_t *other, *old = NULL;

    state = ngx_pcalloc(cycle->pool, sizeof(state_t));
    if (state == NULL) {
        return NGX_ERROR;
    }

    state->fd = NGX_INVALID_FILE;
    up->state = state;

    for (i = 0; i < running_upstreams()->nelts; i++) {
        other = ((ngx_mcp_upstream_t **) running->upstreams->elts)[i];

        if (other->zone == up->zone && other->state->common) {
            old = other;
        }

        /* a reload that changes size= makes a new zone; its ids stay valid */

        if (ngx_mcp_str_equal(&other->name, &up->name)) {
            has_ids = 1;
            ngx_memmove(up->zone->secret, other->zone->secret,
                        NGX_MCP_MIN_SECRET);
        }
    }

    if (old) {
        state->common = old->state->common;

        if (same_names && ngx_mcp_str_equal(&old->space, &up->space)
            && (up->conf->redis ? old->conf->redis != NULL
                                : ngx_mcp_file_exists(old->state->fd)))
        {
            *state = *old->state;
            old->state->fd = NGX_INVALID_FILE;
            old->state->count = 0;

        } else {
            empty_file(up, old->state->fd);
            state->common->waiting = 0;
            same_names = 0;
        }

        old->state->common = NULL;

    } else {
        if (ngx_shm_alloc(&shm) != NGX_OK) {
            return NGX_ERROR;
        }

        state->common = (common_t *) shm.addr;

        state->common->made = ngx_mcp_wall_time();
    }

    up->store->newest = &state->common->successor;

    if (dir && (old == NULL || !same_names)) {
        open_files(dir, up);
    }

    if (dir && old == NULL) {
        load_files(dir, up);
    }

    if (dir && up->conf->secrets == NULL) {
        ngx_mcp_directory_secret(dir, up, !has_ids);
    }

    /* derives the keys anew */

    return ngx_mcp_zone_init(up->shm, up);
}

ngx_int_t
ngx_mcp_state_init(ngx_cycle_t *cycle)
{
    ngx_int_t            rc = NGX_OK;
    ngx_uint_t           i;
    ngx_flag_t           needed = 0, same_names = 0;
    ngx_array_t         *earlier = running_upstreams();
    cycle_state_t       *cs;
    ngx_pool_cleanup_t  *cleanup;
    ngx_mcp_upstream_t **ups;
    ngx_mcp_directory_t *dir = NULL, *old = NULL;
    ngx_mcp_main_conf_t *mmcf;

    mmcf = ngx_http_cycle_get_module_main_conf(cycle, ngx_http_mcp_module);

    if (mmcf == NULL || ngx_test_config || ngx_process == NGX_PROCESS_SIGNALLER)
    {
        ngx_mcp_store_succeed(&no_upstreams, earlier);
        return NGX_OK;
    }

    cleanup = ngx_pool_cleanup_add(cycle->pool, sizeof(cycle_state_t));
    if (cleanup == NULL) {
        return NGX_ERROR;
    }

    cs = cleanup->data;
    cs->upstreams = &mmcf->upstreams;
    cs->directory = (ngx_mcp_directory_t){.path = mmcf->state_path,
                                          .fd = NGX_INVALID_FILE,
                                          .lock = NGX_INVALID_FILE};
    cleanup->handler = close_cycle;

    for (i = 0, ups = mmcf->upstreams.elts; i < mmcf->upstreams.nelts; i++) {
        if (ups[i]->conf->redis == NULL) {
            needed = 1;
        }
    }

    if (running) {
        old = &running->directory;
        same_names = old->lock != NGX_INVALID_FILE;
    }

    if (mmcf->upstreams.nelts && mmcf->state_path.len
        && ngx_mcp_directory_open(&cs->directory, cycle, old, needed) == NGX_OK)
    {
        dir = &cs->directory;
    }

    /* the lock passes on only where the names stay */

    same_names = same_names && old->lock == NGX_INVALID_FILE;

    for (i = 0; rc == NGX_OK && i < mmcf->upstreams.nelts; i++) {
        rc = init_upstream(cycle, dir, ups[i], same_names);
    }

    ngx_mcp_file_close(&cs->directory.fd);

    for (i = 0, ups = earlier->elts; i < earlier->nelts; i++) {
        if (ups[i]->state->common) {
            ups[i]->state->common->replaced = 1;
        }
    }

    /* only now, since the directory may have brought the secrets */
    if (rc == NGX_OK) {
        ngx_mcp_store_succeed(cs->upstreams, earlier);
    }

    running = cs;

    return rc;
}

static void
save_zone(ngx_mcp_upstream_t *up, ngx_flag_t final)
{
    uint64_t  complete = 0;
    ngx_err_t err;
    common_t *common = up->state->common;

    if (final) {
        complete = common->from ? common->from : common->made;
    }

    err = ngx_mcp_dump_all(up, up->state->fd, common->made, complete);

    if (final && fsync(up->state->fd) == -1 && !err) {
        err = ngx_errno;
    }

    if (err) {
        ngx_log_error(NGX_LOG_ERR, up->log, err,
                      "mcp could not save all records of upstream \"%V\" in "
                      "\"mcp_state_path\"",
                      &up->name);
        return;
    }

    ngx_log_error(NGX_LOG_NOTICE, up->log, 0,
                  "mcp has saved the records of upstream \"%V\"", &up->name);
}

void
ngx_mcp_state_exit(ngx_cycle_t *cycle)
{
    ngx_uint_t           i;
    ngx_mcp_upstream_t **ups = running_upstreams()->elts;

    for (i = 0; i < running_upstreams()->nelts; i++) {
        if (ups[i]->state->fd != NGX_INVALID_FILE) {
            save_zone(ups[i], 1);
        }
    }
}

static void
save_servers(ngx_mcp_upstream_t *up)
{
    ngx_err_t err;
    state_t  *state = up->state;

    if (state->fd == NGX_INVALID_FILE) {
        return;
    }

    err = ngx_mcp_dump_servers(up, state->fd, state->common->made,
                               &state->common->digest);

    if (err && !state->failing) {
        ngx_log_error(NGX_LOG_ERR, up->log, err,
                      "mcp cannot write to \"mcp_state_path\" for upstream "
                      "\"%V\"",
                      &up->name);
    }

    state->failing = err != 0;
}

/* What is not emptied would come back after a kill, when it is out of date. */
static void
finish_source(ngx_mcp_upstream_t *up, source_t *source)
{
    save_servers(up);
    empty_file(up, source->fd);

    /* the master has this descriptor too, and later zones may wait for it */

    (void) flock(source->fd, LOCK_UN);
    ngx_mcp_file_close(&source->fd);
}

/* Until a worker runs, the start may still fail, and the files are needed. */
void
ngx_mcp_state_start(ngx_mcp_upstream_t *up)
{
    source_t  *source;
    ngx_uint_t i;

    if (ngx_worker != 0) {
        return;
    }

    /* a zone that was about to end can be given workers again */

    up->state->common->lingers = 0;
    ngx_memzero(&up->state->common->digest, sizeof(ngx_mcp_hash_t));

    for (i = 0; i < up->state->count; i++) {
        source = &up->state->sources[i];

        if (source->loaded && source->fd != NGX_INVALID_FILE) {
            finish_source(up, source);
        }
    }
}

/* Only workers that accept no more requests wait for the lock meanwhile. */
static void
save_lingering(ngx_mcp_upstream_t *up)
{
    state_t *state = up->state;

    if (state->fd == NGX_INVALID_FILE
        || ngx_mcp_since(up->store->stopping) < LINGER_TIME)
    {
        return;
    }

    ngx_mcp_zone_lock(up->zone);

    if (!state->common->lingers && !ngx_mcp_holder_stays(up->zone)) {
        state->common->lingers = 1;
        save_zone(up, 0);
    }

    ngx_mcp_zone_unlock(up->zone);
}

ngx_flag_t
ngx_mcp_state_tick(ngx_mcp_upstream_t *up)
{
    state_t        *state = up->state;
    source_t       *source;
    ngx_int_t       rc;
    ngx_uint_t      i;
    ngx_flag_t      locked, waiting = 0;
    ngx_file_info_t info;

    if (ngx_exiting) {
        save_lingering(up);
        return 0;
    }

    save_servers(up);

    if (state->fd != NGX_INVALID_FILE) {
        state->upgrading =
            ngx_file_info(ngx_mcp_core_conf()->oldpid.data, &info) == 0;
    }

    if (ngx_worker != 0) {
        return 0;
    }

    for (i = 0; i < state->count && state->merging == NULL; i++) {
        source = &state->sources[i];

        if (source->fd == NGX_INVALID_FILE) {
            continue;
        }

        waiting = 1;
        locked = flock(source->fd, LOCK_EX | LOCK_NB) == -1;

        if (ngx_fd_info(source->fd, &info) == -1
            || (locked && ngx_file_size(&info) == source->size
                && ngx_file_mtime(&info) == source->modified))
        {
            continue;
        }

        ngx_mcp_debug_log(
            up->log, "reads the file of an earlier zone, locked: %i", locked);

        source->size = ngx_file_size(&info);
        source->modified = ngx_file_mtime(&info);
        state->merging = source;
        source->unlocked = !locked;
        state->load = begin_load(state, source, state->common->made);
    }

    source = state->merging;

    if (source == NULL) {
        state->common->waiting = waiting;
        up->store->inherits = waiting;
        return 0;
    }

    rc = ngx_mcp_dump_load(up, source->fd, &state->load);
    if (rc == NGX_AGAIN) {
        return 1;
    }

    state->merging = NULL;

    /* it may have been read while it was written, and will be read again */

    if (state->load.running) {
        return 0;
    }

    /* an empty one has been merged by the worker before this one */

    if (ngx_fd_info(source->fd, &info) == 0 && ngx_file_size(&info)) {
        report_load(up, &state->load);

        if (rc != NGX_OK) {
            ngx_log_error(NGX_LOG_ERR, up->log, 0,
                          "mcp state file that upstream \"%V\" took over from "
                          "its last zone is damaged or of a newer format",
                          &up->name);
        }
    }

    finish_source(up, source);

    return 1;
}

/* The master no longer has a zone that a reload has replaced. */
void
ngx_mcp_state_stop(ngx_mcp_upstream_t *up)
{
    if (up->state->fd == NGX_INVALID_FILE) {
        return;
    }

    ngx_mcp_zone_lock(up->zone);

    if (ngx_mcp_holder_close(up->zone, up->worker->holder)
        && up->state->common->replaced)
    {
        save_zone(up, 1);
    }

    ngx_mcp_zone_unlock(up->zone);
}

ngx_flag_t
ngx_mcp_store_has_ended(ngx_mcp_query_t *q, uint64_t issued)
{
    ngx_mcp_upstream_t *up = q->up;
    common_t           *common = up->state->common;
    int64_t             age = (int64_t) (ngx_mcp_store_time(up) - issued);
    ngx_msec_int_t      uptime = ngx_mcp_since(up->zone->created);

    if (q->trust != NGX_MCP_READ_AUTHORITATIVE || age <= -YOUNG_ID) {
        return 0;
    }

    /* its write may be on its way, or have been lost with the last run */

    if (up->conf->redis) {
        return age >= YOUNG_ID && (age <= uptime || uptime >= YOUNG_ZONE)
               && age < (int64_t) q->lossless;
    }

    /* another zone may be opening sessions too */

    if (common->waiting || up->state->upgrading) {
        return 0;
    }

    return age < (int64_t) q->lossless
           || (common->from && issued >= common->from
               && issued <= common->until);
}

ngx_flag_t
ngx_mcp_store_expects(ngx_mcp_query_t *q, uint64_t issued)
{
    int64_t age = (int64_t) (ngx_mcp_store_time(q->up) - issued);

    return q->up->conf->redis && q->trust != NGX_MCP_READ_UNAVAILABLE
           && ngx_abs(age) < FIRST_WRITE_TIME;
}
