/* What an operation would cost, counted from the steps of its plans. */
#ifndef DCCTL_PRICE_H
#define DCCTL_PRICE_H

#include "proto/planner/sketch.h"

/* One way. Data that rides on the agreement counts as bytes, but not as messages. */
struct dcctl_traffic {
    uint64_t messages, bytes, smallest, median;
};

struct dcctl_price {
    /* Of the first node, which has the root. */
    struct dcp_plan *plan;
    uint64_t stages, bundles; /* of the agreement */
    bool eager;
    struct dcctl_traffic traffic[DCP_SIDES];
    uint64_t optimum; /* the fewest bytes that a busiest link can carry one way */
    uint64_t host_scratch, pool_scratch, workspace; /* for all the rounds in flight */
    /* Of the busiest node. An algorithm that cannot carry the operation has no hops. */
    enum dcp_algorithm algorithm;
    struct dcp_cost costs[DCP_ALGORITHMS];
};

/* The sketch's nodes are full, and its link is complete. The caller frees price->plan. */
dc_status dcctl_price_of(const struct dcp_sketch *sketch, struct dcctl_price *price,
                         struct dcp_error *error);

#endif
