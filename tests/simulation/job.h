/* One even collective among simulated nodes: its inputs, its plans, and the outputs that are due.
 */
#ifndef TESTS_SIMULATION_JOB_H
#define TESTS_SIMULATION_JOB_H

#include "proto/planner/planner.h"

enum memory {
    SHARED,
    PRIVATE,
    ONE_DEVICE,       /* for all ranks of a node, with the scratch in its pool */
    UNLINKED_DEVICES, /* one for each rank, with the scratch on the host */
    LINKED_DEVICES,   /* one for each rank, with the scratch in all their pools */
    MIXED,            /* each node draws one of those, or a kind for each of its buffers */
    MEMORY_KINDS,
    MIXED_ON_HOST /* each buffer is shared or private, which MIXED seldom comes to */
};

struct job {
    struct dcp_signature signature;
    uint32_t nodes;
    uint32_t fewest_ranks, most_ranks; /* on a node */
    bool scattered;                    /* a node's ranks are not consecutive */
    enum memory memory;
    bool in_place, exact, tree;
    /* These let a small operation travel as a large one does. */
    enum dcp_algorithm algorithm; /* wherever it may be taken; DCP_ALGORITHMS for the usual one */
    bool never_eager;
    uint32_t rails;
    uint64_t stripe_bytes; /* as in dcp_routing; 0 for the usual */
    uint64_t least_rounds; /* as if some node had asked for them */
    uint64_t seed;
    const struct dcp_planner *planner; /* NULL for this build's */
};

/* Runs the job, and compares every bit of every buffer with the reference. The root is taken modulo
 * the number of ranks. */
dc_status job_run(const struct job *job, struct dcp_error *error);

void job_print(const struct job *job, FILE *out);

#endif
