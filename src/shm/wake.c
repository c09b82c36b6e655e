/* A pipe for each worker, through which the others wake it. */

#include "shm/worker.h"

#include <ngx_channel.h>

/* The master sets these for each configuration, and its workers inherit them.
 */
static ngx_fd_t (*pipes)[2];
static ngx_msec_t loaded;

static ngx_event_handler_pt on_woken;

static void
close_pipe(void *data)
{
    ngx_fd_t *ends = data;

    close(ends[0]);
    close(ends[1]);
}

ngx_int_t
ngx_mcp_wake_init(ngx_cycle_t *cycle)
{
    ngx_uint_t           i;
    ngx_flag_t           queues = 0;
    ngx_pool_cleanup_t  *cln;
    ngx_mcp_upstream_t **ups;
    ngx_mcp_main_conf_t *mcf =
        ngx_http_cycle_get_module_main_conf(cycle, ngx_http_mcp_module);
    ngx_core_conf_t *ccf =
        (ngx_core_conf_t *) ngx_get_conf(cycle->conf_ctx, ngx_core_module);

    pipes = NULL;
    loaded = ngx_current_msec | 1;

    for (i = 0; mcf && i < mcf->upstreams.nelts; i++) {
        ups = mcf->upstreams.elts;

        if (ups[i]->conf->queue) {
            queues = 1;
        }
    }

    if (!queues || !ccf->master || ccf->worker_processes < 2) {
        return NGX_OK;
    }

    pipes = ngx_palloc(cycle->pool, ccf->worker_processes * sizeof(*pipes));
    if (pipes == NULL) {
        return NGX_ERROR;
    }

    for (i = 0; i < (ngx_uint_t) ccf->worker_processes; i++) {
        cln = ngx_pool_cleanup_add(cycle->pool, 0);

        /* an error here would end the master, and the queue polls anyway */

        if (cln == NULL || pipe2(pipes[i], O_NONBLOCK | O_CLOEXEC) == -1) {
            ngx_log_error(NGX_LOG_ALERT, cycle->log, ngx_errno,
                          "mcp_queue cannot make a pipe for each worker");
            pipes = NULL;
            break;
        }

        cln->handler = close_pipe;
        cln->data = pipes[i];
    }

    return NGX_OK;
}

static void
on_pipe(ngx_event_t *ev)
{
    u_char  bytes[256];
    ssize_t n;

    do {
        n = read(pipes[ngx_worker][0], bytes, sizeof(bytes));
    } while (n == sizeof(bytes));

    on_woken(ev);
}

ngx_int_t
ngx_mcp_wake_start(ngx_cycle_t *cycle, ngx_event_handler_pt handler)
{
    on_woken = handler;

    return pipes ? ngx_add_channel_event(cycle, pipes[ngx_worker][0],
                                         NGX_READ_EVENT, on_pipe)
                 : NGX_OK;
}

ngx_msec_t
ngx_mcp_wake_cycle(void)
{
    return loaded;
}

void
ngx_mcp_wake(ngx_mcp_holder_t *holder)
{
    if (pipes && holder->cycle == loaded && !holder->woken) {
        holder->woken = 1;

        if (write(pipes[holder->worker][1], "", 1) == -1) {
            ngx_mcp_debug_log(ngx_cycle->log, "worker %P reads no pipe",
                              holder->pid);
        }
    }
}
