/* What kernel_test's kernels and its host code agree on. Compiled as C and CUDA. */
#ifndef CUDA_DOUBLE_KERNEL_TEST_H
#define CUDA_DOUBLE_KERNEL_TEST_H

#include <stdint.h>

#define BLOCKS 64
#define THREADS 512
#define ROUNDS 5

/* What a thread of a rank contributes in a round. */
#define DATUM(rank, round, thread) ((uint32_t)(thread)*64 + (round)*2 + (rank))

/* Each process has one, which the other writes. Rounds take turns with the two halves. */
struct inbox {
    uint32_t data[2][BLOCKS * THREADS];
    uint64_t pairs[2][BLOCKS * THREADS]; /* a datum, and above it the round */
    uint32_t flags[BLOCKS];              /* the last round whose data the block has written */
};

struct tallies {
    uint64_t sum;
    uint32_t under_lock, lock, tickets, ring, countdown, parity, any, all;
    int32_t lowest, highest;
};

/* What each lane learns from its warp. */
struct lane_report {
    uint32_t up, down, across, picked, ballot, any, all, of_odd_lanes, of_survivors;
};

struct host_words {
    uint32_t *started, *released;
};

enum mistake {
    PAST_GLOBAL,
    PAST_SHARED,
    MISALIGNED,
    TRAP,
    DIVIDED_BARRIER
};

#endif
