/* Yielding hands a core to a peer sooner than sleeping does. But a process that only computes keeps
 * the core for its whole slice, while a sleeper that is woken gets it back at once. So whoever
 * keeps losing slices stops yielding for a while. */
#ifndef DCP_YIELD_H
#define DCP_YIELD_H

#include "proto/base/util.h"

#include <sched.h>

#define DCP_LOST_SLICE DCP_MILLISECOND
#define DCP_LONGEST_SHYNESS (256 * DCP_MILLISECOND)
#define DCP_FORGIVING_YIELDS 64

/* One thread's. */
struct dcp_yielder {
    uint64_t shy_until, shyness;
    unsigned quick; /* yields in a row */
};

static inline bool dcp_is_shy(const struct dcp_yielder *yielder, uint64_t now) {
    return now < yielder->shy_until;
}

/* Allows one more try. If that loses a slice too, the shyness goes on growing. */
static inline void dcp_yield_again(struct dcp_yielder *yielder) {
    yielder->shy_until = 0;
}

/* Returns the time afterwards. */
static inline uint64_t dcp_yield(struct dcp_yielder *yielder, uint64_t now) {
    sched_yield();
    uint64_t after = dcp_now();
    if (after >= now + DCP_LOST_SLICE) {
        yielder->shyness =
            dcp_min(dcp_max(4 * yielder->shyness, DCP_LOST_SLICE), DCP_LONGEST_SHYNESS);
        yielder->shy_until = after + yielder->shyness;
        yielder->quick = 0;
    } else if (++yielder->quick == DCP_FORGIVING_YIELDS) {
        yielder->shyness = 0;
    }
    return after;
}

#endif
