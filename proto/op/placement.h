/* Where the ranks of a channel run, as seen from one node. */
#ifndef DCP_PLACEMENT_H
#define DCP_PLACEMENT_H

#include "proto/base/error.h"

#include <stdbool.h>

/* Nodes are numbered in the order of their lowest ranks. A rank's local rank is its place among
 * the ranks of its node. */
struct dcp_placement {
    uint32_t ranks, nodes;
    uint32_t node;           /* this one */
    uint32_t local_ranks;    /* how many ranks are on this node */
    uint32_t *node_of;       /* by rank */
    uint32_t *local_rank_of; /* by rank, on its own node */
    uint32_t *by_node;       /* the ranks, sorted by node */
    uint32_t *first;         /* by node, and one more: where its ranks start in by_node */
};

/* `hosts` gives each rank any number below DCP_MAX_NODES that stands for its node. */
dc_status dcp_placement_init(struct dcp_placement *placement, const uint32_t *hosts, uint32_t ranks,
                             uint32_t this_host, struct dcp_error *error);
void dcp_placement_free(struct dcp_placement *placement);

static inline bool dcp_is_local(const struct dcp_placement *placement, uint32_t rank) {
    return placement->node_of[rank] == placement->node;
}

static inline uint32_t dcp_ranks_on(const struct dcp_placement *placement, uint32_t node) {
    return placement->first[node + 1] - placement->first[node];
}

/* On any one node. */
static inline uint32_t dcp_most_ranks(const struct dcp_placement *placement) {
    uint32_t most = 1;
    for (uint32_t node = 0; node < placement->nodes; node++)
        if (dcp_ranks_on(placement, node) > most)
            most = dcp_ranks_on(placement, node);
    return most;
}

static inline uint32_t dcp_rank_on(const struct dcp_placement *placement, uint32_t node,
                                   uint32_t local_rank) {
    return placement->by_node[placement->first[node] + local_rank];
}

static inline uint32_t dcp_rank_at(const struct dcp_placement *placement, uint32_t local_rank) {
    return dcp_rank_on(placement, placement->node, local_rank);
}

#endif
