/* The promised arithmetic, one element at a time. It shares no code with the product.
 * An element is held in the low bytes of a uint64_t. */
#ifndef TESTS_REFERENCE_H
#define TESTS_REFERENCE_H

#include "tests/support/rank.h"

#define MAX_RANKS 18        /* that run as processes */
#define MAX_TEAM_RANKS 4096 /* in a simulation */

/* A group, as far as the order of a reduction depends on it. */
struct team {
    int ranks;
    int node[MAX_TEAM_RANKS]; /* numbered in the order of the nodes' lowest ranks */
    int nodes;
    bool exact, tree;
};

bool reduction_applies(dc_reduction reduction, dc_type type);

/* A finite float of either sign, so that a sum of thousands still depends on their order. */
uint64_t ordinary_element(uint64_t *random, dc_type type);

/* Mostly values whose sum depends on the order of reducing, and now and then an extreme one. */
uint64_t random_element(uint64_t *random, dc_type type);

/* One rank's term in a DC_PREMUL_SUM. */
uint64_t reference_multiply(dc_type type, uint64_t element, uint64_t factor);

uint64_t reference_reduce(const struct team *team, dc_type type, dc_reduction reduction,
                          const uint64_t *by_rank);

#endif
