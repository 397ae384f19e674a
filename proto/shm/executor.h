/* Whose kernels run a group's operations on this node, and the tables by which its ranks lend each
 * other their device memory. It lies on the group's first board, from protocol 2 on. Only a group
 * that the daemon has put on trial touches more than its head. */
#ifndef DCP_EXECUTOR_H
#define DCP_EXECUTOR_H

#include "proto/shm/workshop.h"

#include <stdalign.h>
#include <stdatomic.h>

#define DCP_MAX_LENDERS 8 /* the most local ranks that can run their own kernels */
#define DCP_MAX_OFFERS 128
#define DCP_REASON_SIZE 200
#define DCP_NO_SEATS UINT64_MAX

enum dcp_executor_state {
    DCP_EXECUTOR_DAEMON,
    DCP_EXECUTOR_ON_TRIAL, /* the placement suits; the ranks move on from here, to either side */
    DCP_EXECUTOR_RANK,
};

/* A rank's answer to an offer. An arena's number is never used again, so a stale one is harmless.
 */
struct dcp_loan {
    _Atomic uint64_t arena;   /* publishes the address */
    _Atomic uint64_t address; /* for the borrower's kernels; 0 if it could not map the arena */
};

/* Of a local rank, which writes all but `sharers`. */
struct dcp_lender {
    alignas(64) uint32_t sharers; /* the group's ranks on its GPU, itself included */
    atomic_uint stage;            /* of the trial; publishes `ports` */
    struct dcp_location ports;
    atomic_uint left; /* none of its kernels runs on this group any more */

    struct dcp_workshop workshop; /* in a group that spans nodes */
    atomic_uint errands;          /* that its kernels have taken. Each counts as a claim */

    /* The futex of its thread that maps arenas. The arena publishes the next two fields. */
    _Atomic uint64_t bell_arena;
    uint64_t bell_offset;
    uint64_t wait_table; /* the arena that starts with it */
    atomic_uint offered; /* rises after `offers` has changed */

    /* A rank that needs its seats has all the others make theirs, while no kernel waits yet. */
    atomic_uint needs_seats;
    _Atomic uint64_t seats; /* their arena, DCP_NO_SEATS, or 0 until it has tried to make them */

    _Atomic uint64_t offers[DCP_MAX_OFFERS];                /* its device arenas, or 0 */
    struct dcp_loan loans[DCP_MAX_LENDERS][DCP_MAX_OFFERS]; /* by owner, and by its offer */
    char refusals[DCP_MAX_LENDERS][DCP_REASON_SIZE];        /* by owner: the latest */
};

struct dcp_executor {
    atomic_uint state;  /* enum dcp_executor_state */
    uint32_t has_pools; /* the network takes device memory, so even a lone rank has errands */
    char reason[DCP_REASON_SIZE]; /* why it is the daemon */
    struct dcp_lender lenders[];  /* by local rank; none if they are more than DCP_MAX_LENDERS */
};

static inline uint64_t dcp_executor_size(uint32_t local_ranks) {
    return sizeof(struct dcp_executor) +
           (local_ranks <= DCP_MAX_LENDERS ? local_ranks : 0) * sizeof(struct dcp_lender);
}

/* Where the kernels of `borrower` reach the arena that `owner` has as its offer number `offer`.
 * 0 if they do not, or not yet. */
static inline uint64_t dcp_loan_address(const struct dcp_executor *executor, uint32_t borrower,
                                        uint32_t owner, uint32_t offer, uint64_t arena) {
    const struct dcp_loan *loan = &executor->lenders[borrower].loans[owner][offer];
    return atomic_load_explicit(&loan->arena, memory_order_acquire) == arena
               ? atomic_load_explicit(&loan->address, memory_order_relaxed)
               : 0;
}

/* The same, for one who does not know the offer's number. */
static inline uint64_t dcp_loan_find(const struct dcp_executor *executor, uint32_t borrower,
                                     uint32_t owner, uint64_t arena) {
    uint64_t address = 0;
    for (uint32_t offer = 0; arena && !address && offer < DCP_MAX_OFFERS; offer++)
        address = dcp_loan_address(executor, borrower, owner, offer, arena);
    return address;
}

#endif
