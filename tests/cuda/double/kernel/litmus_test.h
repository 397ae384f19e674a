/* What litmus_test's kernels and its host code agree on. Compiled as C and CUDA. */
#ifndef CUDA_DOUBLE_LITMUS_TEST_H
#define CUDA_DOUBLE_LITMUS_TEST_H

#include <stdint.h>

#define LITMUS_ROUNDS 24
#define LITMUS_THREADS 32

/* What a block does in each round. The kernel relies on this order. */
enum role {
    /* A message, behind a fence that is named "release", or else behind st.release. */
    WRITES_FOR_GPU,
    WRITES_FOR_SYSTEM,
    WRITES_RELAXED,
    WRITES_RELEASING,

    WRITES_PAIRS, /* of 16 bytes */
    COUNTS,       /* in one word */
    RELAYS,       /* from the first flag to the second, behind a fence "relay" */

    /* Each stores, has a fence "total", and loads what the other stores. */
    RACES_FIRST,
    RACES_SECOND,

    /* A message, behind a fence "acquire", or else behind ld.acquire. A stale one is an anomaly. */
    READS_FROM_GPU,
    READS_FROM_SYSTEM,
    READS_RELAXED,
    READS_ACQUIRING,

    READS_PAIRS,   /* a torn one is an anomaly */
    FOLLOWS_COUNT, /* a step back is one */
    READS_ITSELF   /* missing a store of its own is one */
};

struct word {
    uint32_t value, padding[15];
};

/* Each word has the latest round in which it was written. */
struct board {
    uint32_t data[LITMUS_THREADS];
    struct word flags[2], done[2];
    uint64_t pair[2];
    uint32_t missed[2][LITMUS_ROUNDS + 1]; /* by either racer */
    uint32_t anomalies;
};

struct part {
    enum role role;
    unsigned flag; /* that it raises or, if it only reads, waits for */
};

struct cast {
    struct part parts[2]; /* by block */
};

#endif
