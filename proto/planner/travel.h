/* How one operation crosses the network. Every node comes to the same answer, since that follows
 * from the signature, the placement, the routing and the rounds, and not from anyone's memory.
 *
 * Each message takes one of the *lanes*, of which there are as many as ranks on a node. A node with
 * a pool on each GPU gives each lane its own, so that a message passes the same GPU and adapter on
 * both ends. Many peers fill the lanes by themselves. What goes to each of a few is cut into
 * *stripes* for that. */
#ifndef DCP_TRAVEL_H
#define DCP_TRAVEL_H

#include "proto/planner/planner.h"

#define DCP_MAX_LANES 16
#define DCP_MAX_FORWARDED_STRIPES 8

struct dcp_travel {
    /* Of a collective. Otherwise, and in protocol 1, it is DCP_GATHERED, and each flow may choose
     * slices for itself. */
    enum dcp_algorithm algorithm;
    uint32_t lanes, stripes; /* the second divides the first */
    bool stripes_by_target;  /* a flow takes the stripe of its target, and not of its source */
    bool is_same_for_all[2]; /* by hop: a node sends the same message to all that get one */
    uint64_t peer_bytes;     /* about what one node has for another in a hop, in all rounds; 0 if
                                the operation is uneven */
};

/* With `rounds` 0, it has as many stripes as any size would get. */
struct dcp_travel dcp_travel_of(const struct dcp_operation *operation,
                                const struct dcp_routing *routing, const struct dcp_tuning *tuning,
                                uint64_t rounds);

/* Of a stripe between two nodes, in either direction. */
static inline uint32_t dcp_lane_of(const struct dcp_travel *travel, uint32_t stripe, uint32_t a,
                                   uint32_t b) {
    uint32_t choices = travel->lanes / travel->stripes;
    return stripe * choices + (travel->algorithm == DCP_FORWARDED ? 0 : (a + b) % choices);
}

struct dcp_interval {
    uint64_t low, high;
};

static inline struct dcp_interval dcp_stripe_of_chunk(const struct dcp_travel *travel,
                                                      uint64_t chunk, uint32_t stripe) {
    uint64_t width = dcp_round_up(dcp_divide_up(chunk, travel->stripes), DCP_CHUNK_ALIGNMENT);
    return (struct dcp_interval){dcp_min(stripe * width, chunk),
                                 dcp_min((stripe + 1) * width, chunk)};
}

/* Whether a node may reduce its own sources first. */
bool dcp_has_partials(const struct dcp_operation *operation, uint8_t reduction);

/* Whether the nodes' partials are reduced in runs of DCP_RADIX, and those results likewise. */
static inline bool dcp_reduces_in_tree(const struct dcp_operation *operation, uint8_t reduction) {
    return operation->tree && reduction && dcp_has_partials(operation, reduction);
}

#endif
