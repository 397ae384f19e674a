/* A context's threads sleep on its bell: a futex at the start of its first arena. */
#ifndef DCP_BELL_H
#define DCP_BELL_H

#include "proto/base/util.h"

#include <limits.h>
#include <linux/futex.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

static inline void dcp_bell_ring(atomic_uint *bell) {
    atomic_fetch_add(bell, 1);
    syscall(SYS_futex, bell, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

/* Returns at once if the bell has rung since `heard` was read from it. */
static inline void dcp_bell_wait(atomic_uint *bell, unsigned heard, uint64_t nanoseconds) {
    struct timespec limit = {(time_t)(nanoseconds / DCP_SECOND), (long)(nanoseconds % DCP_SECOND)};
    syscall(SYS_futex, bell, FUTEX_WAIT, heard, &limit, NULL, 0);
}

#endif
