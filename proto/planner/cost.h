/* What each algorithm is expected to cost between nodes, and the routing that follows from it. */
#ifndef DCP_COST_H
#define DCP_COST_H

#include "proto/op/routing.h"
#include "proto/schedule/plan.h"

/* Takes the figures that are not known from the tuning. */
struct dcp_link dcp_link_complete(struct dcp_link link);

/* Of one node. Its link carries as much one way as the other, so the busier way counts. */
struct dcp_cost {
    uint64_t hops, messages, bytes, nanoseconds;
};

/* Of the busiest node, for a flow of `bytes` from `sources` nodes to `targets` nodes that is
 * gathered or sliced. */
struct dcp_cost dcp_cost_of(const struct dcp_link *link, enum dcp_algorithm algorithm,
                            uint32_t sources, uint32_t targets, uint64_t bytes);

/* Of the sends and receives that a node's plan really has. Rounds overlap, so each hop's latency
 * counts once for each DCP_PIPELINE of them, and only as far as the link is then idle. */
struct dcp_cost dcp_cost_of_plan(const struct dcp_link *link, const struct dcp_plan *plan);

/* Writes all that follows from the link, for a group on `nodes` nodes. */
void dcp_cost_to_routing(const struct dcp_link *link, uint32_t nodes, struct dcp_routing *routing);

#endif
