#include "proto/planner/route.h"

#include "proto/base/types.h"

#include <string.h>

/* Lists a party's nodes in the order of their lowest members, which is the order of the reduction.
 */
static void list_nodes(const struct dcp_route *route, enum dcp_side side,
                       struct dcp_survey *survey) {
    const struct dcp_placement *placement = route->placement;
    const struct dcp_party *party = &survey->party;
    uint32_t *nodes = route->builder->nodes[side], *members = route->builder->members[side];
    for (uint32_t i = 0; i < survey->node_count; i++)
        members[nodes[i]] = 0;
    uint32_t found = 0, local = 0;
    for (; !party->ranks && found < placement->nodes; found++) {
        nodes[found] = found;
        members[found] = dcp_ranks_on(placement, found);
    }
    for (; !party->ranks && local < placement->local_ranks; local++)
        survey->local[local] = dcp_rank_at(placement, local);
    for (uint32_t i = 0; party->ranks && i < party->count; i++) {
        uint32_t node = placement->node_of[party->ranks[i]];
        if (members[node]++ == 0)
            nodes[found++] = node;
        if (node == placement->node)
            survey->local[local++] = party->ranks[i];
    }
    survey->node_count = found;
    survey->local_count = local;
}

static void survey(struct dcp_route *route, enum dcp_side side) {
    const struct dcp_party *party = &route->flow->party[side];
    struct dcp_survey *last = &route->builder->survey[side];
    if (!last->reusable || last->party.ranks != party->ranks || last->party.count != party->count) {
        last->party = *party;
        last->reusable = !party->ranks || route->flow->lasting[side];
        list_nodes(route, side, last);
    }
    route->node_count[side] = last->node_count;
}

/* The flows of one side mostly have the same box, one after another. */
static uint32_t index_box(struct dcp_builder *builder, enum dcp_side side,
                          const struct dcp_box *box) {
    if (!box->ndim)
        return DCP_NO_BOX;
    const struct dcp_box *last = (const struct dcp_box *)builder->boxes.items;
    if (last && dcp_boxes_equal(last + builder->last_box[side], box))
        return builder->last_box[side];
    /* The plan goes to other processes, so its unused dimensions must not be left-over bytes. */
    struct dcp_box clean = {.ndim = box->ndim};
    memcpy(clean.shape, box->shape, box->ndim * sizeof *box->shape);
    memcpy(clean.stride, box->stride, box->ndim * sizeof *box->stride);
    builder->last_box[side] = dcp_builder_append(builder, &builder->boxes, &clean, 1, sizeof clean);
    return builder->last_box[side];
}

struct dcp_operand dcp_route_operand(const struct dcp_route *route, enum dcp_side side,
                                     uint32_t rank, struct dcp_region *region) {
    struct dcp_builder *builder = route->builder;
    uint32_t local_rank = route->placement->local_rank_of[rank];
    const struct dcp_record *record = builder->operation->records[local_rank];
    route->flow->locate(route->flow, side, rank, region);
    const struct dcp_buffer *buffer = &dcp_record_buffers(record, side)[region->buffer];
    return (struct dcp_operand){.store = DCP_USER,
                                .space = (uint8_t)buffer->space,
                                .local_rank = (uint16_t)local_rank,
                                .device = buffer->device,
                                .buffer = region->buffer +
                                          (side == DCP_OUT ? record->buffers[DCP_IN] : 0),
                                .box = index_box(builder, side, &region->box),
                                .origin = region->origin * (int64_t)dcp_type_size(route->type),
                                .start = region->start};
}

static bool already_has_it(const struct dcp_route *route, uint32_t rank) {
    const struct dcp_record *record =
        route->builder->operation->records[route->placement->local_rank_of[rank]];
    return record->flags & DCP_IN_PLACE && !route->flow->reduction &&
           dcp_party_member(&route->flow->party[DCP_IN], 0) == rank;
}

uint32_t dcp_route_operands(const struct dcp_route *route, enum dcp_side side,
                            struct dcp_operand *operands) {
    const struct dcp_survey *party = &route->builder->survey[side];
    struct dcp_region region;
    uint32_t found = 0;
    for (uint32_t i = 0; i < party->local_count; i++)
        if (side == DCP_IN || !already_has_it(route, party->local[i]))
            operands[found++] = dcp_route_operand(route, side, party->local[i], &region);
    return found;
}

struct dcp_draft dcp_route_draft(const struct dcp_route *route, enum dcp_phase phase) {
    return (struct dcp_draft){.phase = phase,
                              .reducer = {.source_type = route->type, .target_type = route->type},
                              .count = route->flow->count,
                              .low = route->low,
                              .high = route->high,
                              .repeats = 1,
                              .sources = route->builder->sources,
                              .targets = route->builder->targets,
                              .divisible = route->divisible,
                              .device = DCP_ON_HOST};
}

struct dcp_draft dcp_route_partial(const struct dcp_route *route) {
    struct dcp_draft draft = dcp_route_draft(route, DCP_PACK);
    uint8_t reduction = route->flow->reduction;
    draft.source_count = dcp_route_operands(route, DCP_IN, draft.sources);
    draft.reducer.target_type = route->partial_type;
    if (draft.source_count > 1 || route->partial_type != route->type ||
        dcp_reduction_of_one(reduction))
        draft.reducer.reduction = dcp_reduction_of_part(reduction);
    return draft;
}

/* In a narrow range, a partial sum can overflow although the average does not. */
uint8_t dcp_type_of_part(uint8_t type, uint8_t reduction) {
    bool narrow = type == DC_FLOAT16 || dcp_type_size(type) == 1;
    return reduction == DC_AVG && narrow ? DC_FLOAT32 : type;
}

void dcp_route_survey(struct dcp_route *route) {
    const struct dcp_flow *flow = route->flow;
    survey(route, DCP_IN);
    survey(route, DCP_OUT);
    route->raw = !flow->reduction ||
                 !dcp_has_partials(route->builder->operation, flow->reduction) ||
                 (route->node_count[DCP_IN] == 1 && route->node_count[DCP_OUT] == 1 &&
                  route->builder->nodes[DCP_IN][0] == route->builder->nodes[DCP_OUT][0]) ||
                 route->node_count[DCP_IN] == flow->party[DCP_IN].count;
    route->partial_type = route->raw ? route->type : dcp_type_of_part(route->type, flow->reduction);
}

bool dcp_route_take_stripe(struct dcp_route *route, uint32_t stripe) {
    struct dcp_interval part =
        dcp_stripe_of_chunk(&route->builder->travel,
                            dcp_chunk_of(route->flow->count, route->builder->head.rounds), stripe);
    route->stripe = stripe;
    route->low = part.low;
    route->high = part.high;
    return part.low < part.high;
}
