/* One flow as this node sees it: who takes part, and where its local ranks have their data. */
#ifndef DCP_ROUTE_H
#define DCP_ROUTE_H

#include "proto/planner/builder.h"

struct dcp_route {
    struct dcp_builder *builder;
    const struct dcp_placement *placement;
    const struct dcp_flow *flow;
    uint8_t type;
    bool divisible; /* see dcp_draft */
    /* From dcp_route_survey, which also fills the builder's `nodes` and `members`. */
    uint32_t node_count[DCP_SIDES];
    uint8_t partial_type;
    bool raw; /* sources travel unreduced */
    /* The slice being routed: these elements of every chunk, in room for `width`. So each round
     * touches one run of each buffer, however the flow travels. */
    uint64_t low, high, width;
    uint32_t stripe;
    const uint32_t *reducing; /* the nodes that reduce it */
    uint32_t reducing_count;
};

/* If so, each device has its share of the work without any move being divided. */
static inline bool dcp_stripes_fill_pools(const struct dcp_builder *builder) {
    uint32_t pools = dcp_pool_count(&builder->operation->topology);
    return pools > 1 && builder->travel.stripes >= pools;
}

static inline struct dcp_route dcp_route_of(struct dcp_flow_sink *sink,
                                            const struct dcp_flow *flow) {
    struct dcp_builder *builder = DCP_CONTAINER(sink, struct dcp_builder, sink);
    return (struct dcp_route){.builder = builder,
                              .placement = builder->operation->placement,
                              .flow = flow,
                              .type = builder->operation->records[0]->signature.type,
                              .divisible = flow->lone && !dcp_stripes_fill_pools(builder)};
}

static inline uint32_t dcp_party_member(const struct dcp_party *party, uint32_t index) {
    return party->ranks ? party->ranks[index] : index;
}

/* The reduction and the type of a result that lacks some of the sources. */
static inline uint8_t dcp_reduction_of_part(uint8_t reduction) {
    return reduction == DC_AVG ? DC_SUM : reduction;
}

uint8_t dcp_type_of_part(uint8_t type, uint8_t reduction);

void dcp_route_survey(struct dcp_route *route);

/* Makes that stripe of the chunk the slice. False if it is empty. */
bool dcp_route_take_stripe(struct dcp_route *route, uint32_t stripe);

struct dcp_operand dcp_route_operand(const struct dcp_route *route, enum dcp_side side,
                                     uint32_t rank, struct dcp_region *region);

/* Those of all local ranks of a side, but for a target that has the data already. Returns how many.
 */
uint32_t dcp_route_operands(const struct dcp_route *route, enum dcp_side side,
                            struct dcp_operand *operands);

/* A copy of the slice that has no operands yet. */
struct dcp_draft dcp_route_draft(const struct dcp_route *route, enum dcp_phase phase);

/* The move that makes this node's partial result of the slice, without its targets. */
struct dcp_draft dcp_route_partial(const struct dcp_route *route);

#endif
