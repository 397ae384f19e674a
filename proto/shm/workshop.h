/* How the daemon has a rank's kernel reduce for it, so that it launches none of its own on that
 * GPU.
 *
 * A context's workshop has a few bays of device memory, and in host memory an errand for each. The
 * daemon takes a bay, and its copy engines bring there the sources that the kernel cannot reach. It
 * then asks for a table of works to be run, and afterwards takes the results to the targets that
 * the kernel cannot reach. A bay is taken only for work that is ready, so it never waits for a
 * peer.
 *
 *     VACANT --daemon--> ASKED --rank--> TAKEN --rank--> DONE
 *        ^-----daemon------'               |
 *        '--------rank, after a fault------'
 *
 * The daemon may use a bay again unless it is TAKEN. */
#ifndef DCP_WORKSHOP_H
#define DCP_WORKSHOP_H

#include "proto/kernels/table.h"
#include "proto/op/record.h"

#include <stdalign.h>
#include <stdatomic.h>

#define DCP_BAYS 4
#define DCP_BAY_BYTES ((uint64_t)4 << 20)

enum dcp_errand_state {
    DCP_ERRAND_VACANT,
    DCP_ERRAND_ASKED,
    DCP_ERRAND_TAKEN,
    DCP_ERRAND_DONE,
    DCP_ERRAND_STATES
};

struct dcp_errand {
    /* A number that no other errand has, times DCP_ERRAND_STATES, plus the state. ASKED publishes
     * the rest. */
    alignas(128) _Atomic uint64_t turn;
    _Atomic uint64_t group, channel,
        sequence;                 /* the operation, by the rank's handle for the group */
    struct dcp_short_table table; /* with the addresses of the rank's kernels */
};

struct dcp_workshop {
    struct dcp_location errands, bays;
    uint64_t bays_address; /* in the rank */
};

static inline enum dcp_errand_state dcp_turn_state(uint64_t turn) {
    return (enum dcp_errand_state)(turn % DCP_ERRAND_STATES);
}

static inline uint64_t dcp_turn_with(uint64_t turn, enum dcp_errand_state state) {
    return turn - turn % DCP_ERRAND_STATES + state;
}

#endif
