/* The directory of mcp_state_path, which only the master opens. */

#include "store/private.h"
#include "format/state.h"

#include <sys/file.h>

/* Running instances that may have the same paths, as on a shared volume. */
#define MAX_INSTANCES 64

/* What a lock file says of the instance that had it last. */
typedef struct {
    ngx_mcp_hash_t host;   /* its host's name */
    ngx_mcp_hash_t listen; /* the first address that it listens on */
} tenant_t;

void
ngx_mcp_file_close(ngx_fd_t *fd)
{
    if (*fd != NGX_INVALID_FILE) {
        (void) ngx_close_file(*fd);
        *fd = NGX_INVALID_FILE;
    }
}

ngx_flag_t
ngx_mcp_file_exists(ngx_fd_t fd)
{
    ngx_file_info_t info;

    return ngx_fd_info(fd, &info) == 0 && info.st_nlink;
}

void
ngx_mcp_directory_warn(ngx_mcp_directory_t *dir, ngx_err_t err, const char *why)
{
    if (dir->needed && !dir->warned) {
        dir->warned = 1;
        ngx_log_error(NGX_LOG_WARN, dir->log, err,
                      "mcp will lose its sessions at a restart; set "
                      "\"mcp_state_path\", because \"%V\" %s",
                      &dir->path, why);
    }
}

ngx_fd_t
ngx_mcp_directory_file(ngx_mcp_directory_t *dir, const u_char *name, int flags)
{
    ngx_fd_t        fd;
    ngx_file_info_t info;

    fd = openat(dir->fd, (const char *) name,
                flags | O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600);

    if (fd != NGX_INVALID_FILE
        && (ngx_fd_info(fd, &info) == -1 || !ngx_is_file(&info)
            || info.st_uid != geteuid()))
    {
        ngx_mcp_file_close(&fd);
        ngx_set_errno(NGX_EACCES);
    }

    return fd;
}

void
ngx_mcp_directory_set_aside(ngx_mcp_directory_t *dir, const u_char *name)
{
    u_char    aside[NGX_MCP_FILE_NAME];
    ngx_err_t err = 0;

    ngx_sprintf(aside, "%s.damaged%Z", name);

    if (renameat(dir->fd, (const char *) name, dir->fd, (char *) aside) == -1) {
        err = ngx_errno;
    }

    ngx_log_error(NGX_LOG_ERR, dir->log, err,
                  "mcp state file \"%V/%s\" is damaged or of a newer format, "
                  "and is set aside as \"%s\"",
                  &dir->path, name, aside);
}

/*
 * An instance returns to the names that it had, and shares them with a master
 * of its own that is still shutting down. Otherwise it takes the first that
 * no running instance has. A lock of flock() is kept across fork().
 */
static ngx_int_t
claim_names(ngx_mcp_directory_t *dir, const u_char *base, const tenant_t *self)
{
    u_char     name[NGX_MCP_FILE_NAME];
    tenant_t   last;
    ngx_flag_t mine;
    ngx_uint_t pass, n;

    for (pass = 0; pass < 3; pass++) {
        for (n = 0; n < MAX_INSTANCES; n++) {
            ngx_sprintf(dir->instance, "%s%ui%Z", base, n);
            ngx_sprintf(name, "%s.lock%Z", dir->instance);

            dir->lock =
                ngx_mcp_directory_file(dir, name, pass == 2 ? O_CREAT : 0);

            if (dir->lock == NGX_INVALID_FILE) {
                break;
            }

            mine = pread(dir->lock, &last, sizeof(last), 0) == sizeof(last)
                   && ngx_mcp_hash_equal(&last.host, &self->host);

            if (pass == 0) {
                mine = mine && ngx_mcp_hash_equal(&last.listen, &self->listen);

            } else if (pass == 1) {
                /* a binary upgrade may come with other addresses */
                mine = mine && ngx_inherited
                       && flock(dir->lock, LOCK_EX | LOCK_NB) == -1;

            } else {
                mine = flock(dir->lock, LOCK_EX | LOCK_NB) == 0;
            }

            if (mine && flock(dir->lock, LOCK_SH | LOCK_NB) == 0) {
                return NGX_OK;
            }

            ngx_mcp_file_close(&dir->lock);
        }
    }

    return NGX_ERROR;
}

ngx_int_t
ngx_mcp_directory_open(ngx_mcp_directory_t *dir, ngx_cycle_t *cycle,
                       ngx_mcp_directory_t *old, ngx_flag_t create)
{
    u_char           base[sizeof(dir->instance)], cwd[NGX_MAX_PATH];
    size_t           i, len;
    tenant_t         self = {0};
    ngx_mcp_hash_t   paths = {0};
    ngx_file_info_t  info;
    ngx_listening_t *first = cycle->listening.elts;
    ngx_core_conf_t *ccf =
        (ngx_core_conf_t *) ngx_get_conf(cycle->conf_ctx, ngx_core_module);
    ngx_str_t parts[] = {cycle->conf_file, cycle->prefix, ccf->pid, {0, cwd}};

    if (old && !ngx_mcp_str_equal(&old->path, &dir->path)) {
        old = NULL;
    }

    dir->log = cycle->log;
    dir->warned = old && old->warned;
    dir->needed = create;

    if (create && ngx_create_dir(dir->path.data, 0700) == NGX_FILE_ERROR
        && ngx_errno != NGX_EEXIST)
    {
        ngx_mcp_directory_warn(dir, ngx_errno, "cannot be created");
        return NGX_ERROR;
    }

    dir->fd = open((char *) dir->path.data,
                   O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

    if (dir->fd == NGX_INVALID_FILE || ngx_fd_info(dir->fd, &info) == -1) {
        ngx_mcp_directory_warn(dir, ngx_errno,
                               "cannot be opened, or is a symbolic link");
        return NGX_ERROR;
    }

    if (info.st_uid != geteuid() || (info.st_mode & (S_IWGRP | S_IWOTH))) {
        ngx_mcp_directory_warn(dir, 0, "can be written by another user");
        return NGX_ERROR;
    }

    if (cycle->prefix.data[0] != '/' && ngx_getcwd(cwd, sizeof(cwd))) {
        parts[3].len = ngx_strlen(cwd);
    }

    /* a container's host name changes when it is made anew, so it is no part */

    for (i = 0; i < 4; i++) {
        ngx_mcp_hash(&paths, NGX_MCP_HASH_EDGE,
                     &(ngx_str_t){sizeof(paths), paths.bytes}, &parts[i]);
    }

    len = ngx_sprintf(base, "%*xs-%Z", (size_t) 8, paths.bytes) - base - 1;

    ngx_mcp_hash(&self.host, NGX_MCP_HASH_EDGE, &cycle->hostname, NULL);

    if (cycle->listening.nelts) {
        ngx_mcp_hash(&self.listen, NGX_MCP_HASH_EDGE, &first->addr_text, NULL);
    }

    if (old && ngx_mcp_file_exists(old->lock)
        && ngx_memcmp(old->instance, base, len) == 0)
    {
        ngx_memcpy(dir->instance, old->instance, sizeof(dir->instance));
        dir->lock = old->lock;
        old->lock = NGX_INVALID_FILE;

    } else if (claim_names(dir, base, &self) != NGX_OK) {
        ngx_mcp_directory_warn(dir, ngx_errno, "cannot be written");
        return NGX_ERROR;
    }

    if (pwrite(dir->lock, &self, sizeof(self), 0) == -1) {
        ngx_mcp_directory_warn(dir, ngx_errno, "cannot be written");
    }

    return NGX_OK;
}

void
ngx_mcp_directory_secret(ngx_mcp_directory_t *dir, ngx_mcp_upstream_t *up,
                         ngx_flag_t take)
{
    u_char   name[NGX_MCP_FILE_NAME], temporary[NGX_MCP_FILE_NAME];
    u_char   bytes[NGX_MCP_ITEM_OVERHEAD + NGX_MCP_MIN_SECRET];
    ssize_t  n = -1;
    ngx_fd_t fd;

    ngx_str_t            rest = {sizeof(bytes), bytes};
    ngx_str_t            secret = {NGX_MCP_MIN_SECRET, up->zone->secret};
    ngx_mcp_state_item_t item;

    ngx_sprintf(name, "%s.%V.secret%Z", dir->instance, &up->space);
    ngx_sprintf(temporary, "%s.new%Z", name);

    fd = ngx_mcp_directory_file(dir, name, 0);

    if (fd != NGX_INVALID_FILE) {
        n = ngx_read_fd(fd, bytes, sizeof(bytes));
        ngx_mcp_file_close(&fd);

        if (n != sizeof(bytes) || ngx_mcp_item_read(&rest, &item) != NGX_OK
            || item.type != NGX_MCP_ITEM_SECRET)
        {
            ngx_mcp_directory_set_aside(dir, name);

        } else if (take) {
            ngx_memcpy(secret.data, item.value.data, secret.len);
            return;

        } else if (ngx_mcp_str_equal(&item.value, &secret)) {
            return;
        }

    } else if (ngx_errno != NGX_ENOENT) {
        ngx_mcp_directory_warn(dir, ngx_errno,
                               "has a file that cannot be read");
        return;
    }

    (void) ngx_mcp_item_write(bytes, NGX_MCP_ITEM_SECRET, ngx_mcp_wall_time(),
                              NULL, &secret);

    (void) unlinkat(dir->fd, (char *) temporary, 0);
    fd = ngx_mcp_directory_file(dir, temporary, O_CREAT | O_EXCL);

    if (fd == NGX_INVALID_FILE
        || ngx_write_fd(fd, bytes, sizeof(bytes)) != sizeof(bytes)
        || fsync(fd) == -1
        || renameat(dir->fd, (char *) temporary, dir->fd, (char *) name) == -1
        || fsync(dir->fd) == -1)
    {
        ngx_mcp_directory_warn(dir, ngx_errno, "cannot be written");
    }

    ngx_mcp_file_close(&fd);
}
