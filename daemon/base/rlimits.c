#include "daemon/base/rlimits.h"

#include "daemon/base/log.h"
#include "proto/base/rlimit.h"
#include "proto/base/util.h"

#include <errno.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <uv.h>

/* Half of these are for clients: see state/quota.c. */
#define FEWEST_DESCRIPTORS 32
#define FEWEST_DESCRIPTORS_IN_CLUSTER 64

/* More than the steps of an operation can occupy, for unmapping and for name lookups. */
#define EXTRA_THREADS 2
#define MOST_THREADS 1024 /* libuv's own bound */
/* Stacks get an eighth of a limited address space, and malloc's heaps for threads a sixteenth. */
#define SPACE_PER_THREAD (8 * 8 * DCP_MIB)
#define SPACE_PER_HEAP (16 * 64 * DCP_MIB)

static void raise_soft_limit(int resource) {
    struct rlimit limit;
    if (getrlimit(resource, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(resource, &limit);
    }
}

static dc_status raise_descriptor_limit(uint64_t fewest, struct dcp_error *error) {
    raise_soft_limit(RLIMIT_NOFILE);
    if (dcp_rlimit(RLIMIT_NOFILE) >= fewest)
        return DC_OK;
    dcp_error_set(error, DC_ERR_LIMIT, "the daemon needs at least %u descriptors",
                  (unsigned)fewest);
    dcp_rlimit_explain(error, RLIMIT_NOFILE);
    return DC_ERR_LIMIT;
}

static void await_dismissal(void *dismissed) {
    uv_sem_wait(dismissed);
}

/* How many of `wanted` threads can run at once. If not all, `error` says why. */
static unsigned try_threads(unsigned wanted, struct dcp_error *error) {
    uv_thread_t threads[2 * MOST_THREADS];
    uv_sem_t dismissed;
    uv_sem_init(&dismissed, 0);
    unsigned started = 0;
    while (started < wanted &&
           !(errno = -uv_thread_create(&threads[started], await_dismissal, &dismissed)))
        started++;
    if (started < wanted)
        (void)dcp_fail_to_start(error, "starting the daemon's workers");
    for (unsigned i = 0; i < started; i++)
        uv_sem_post(&dismissed);
    for (unsigned i = 0; i < started; i++)
        uv_thread_join(&threads[i]);
    uv_sem_destroy(&dismissed);
    return started;
}

static void do_nothing(uv_work_t *work) {
    (void)work;
}

/* The pool takes at most half of the threads that can start. UCX and the GPUs need some too, and
 * under `dcctl run` so does the job. */
static dc_status start_pool(unsigned *workers, struct dcp_error *error) {
    uint64_t fitting = dcp_max(dcp_rlimit(RLIMIT_AS) / SPACE_PER_THREAD, 1 + EXTRA_THREADS);
    unsigned wanted = (unsigned)dcp_min(dcp_min(*workers + EXTRA_THREADS, MOST_THREADS), fitting);
    unsigned threads = try_threads(2 * wanted, error) / 2;
    if (threads <= EXTRA_THREADS)
        return (dc_status)error->status;
    *workers = threads - EXTRA_THREADS;
    if (threads < wanted)
        dcd_log(DCD_WARNING, "going on with workers set to %u: %s", *workers, error->text);
    char text[16];
    snprintf(text, sizeof text, "%u", threads);
    setenv("UV_THREADPOOL_SIZE", text, 1);
    /* It starts with its first work. By the time that a client brings some, the room may be gone.
     */
    static uv_work_t first;
    uv_queue_work(uv_default_loop(), &first, do_nothing, NULL);
    return DC_OK;
}

dc_status dcd_fit_limits(unsigned *workers, bool in_cluster, struct dcp_error *error) {
    /* A log or a report that outgrows the file size limit is then an error like any other. */
    signal(SIGXFSZ, SIG_IGN);
    DCP_TRY(raise_descriptor_limit(in_cluster ? FEWEST_DESCRIPTORS_IN_CLUSTER : FEWEST_DESCRIPTORS,
                                   error));
    raise_soft_limit(RLIMIT_MEMLOCK); /* what an RDMA adapter may reach is locked */
    uint64_t space = dcp_rlimit(RLIMIT_AS);
    if (space != DCP_UNLIMITED)
        mallopt(M_ARENA_MAX, (int)dcp_min(1 + space / SPACE_PER_HEAP, MOST_THREADS));
    return start_pool(workers, error);
}
