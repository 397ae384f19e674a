/* What each algorithm is expected to cost between nodes, and the routing that follows from it. */
#ifndef DCP_COST_H
#define DCP_COST_H

#include "proto/op/routing.h"

/* Takes the figures that are not known from the tuning. */
struct dcp_link dcp_link_complete(struct dcp_link link);

/* Of the busiest node. */
struct dcp_cost {
    uint64_t hops, messages, bytes, nanoseconds;
};

/* For a flow of `bytes` from `sources` nodes to `targets` nodes. */
struct dcp_cost dcp_cost_of(const struct dcp_link *link, enum dcp_algorithm algorithm,
                            uint32_t sources, uint32_t targets, uint64_t bytes);

/* Writes the rules for a group on `nodes` nodes. */
void dcp_cost_to_rules(const struct dcp_link *link, uint32_t nodes, struct dcp_routing *routing);

#endif
