/* DCP_FORWARDED for an even all-to-all, by Bruck's algorithm. What one node has for another is a
 * *parcel*, laid out as a direct message would be. It is known by the distance from its source to
 * its target, and in each stage it goes as far as one digit of that distance says. So a node always
 * holds one parcel of each distance, and sends those with the same digit as one *bundle*. */
#include "proto/base/types.h"
#include "proto/planner/builder.h"

#include <stdlib.h>

struct place {
    uint32_t bundle;
    int64_t offset;
};

struct stage {
    struct dcp_builder *builder;
    const struct dcp_placement *placement;
    struct place *places;  /* by distance: where the parcel has arrived */
    uint64_t pitch;        /* of what one rank has for another */
    uint32_t number, unit; /* the second is what the stage's digit counts */
};

static uint32_t node_at(const struct stage *stage, int64_t ahead) {
    const struct dcp_placement *placement = stage->placement;
    return (uint32_t)((placement->node + placement->nodes + ahead) % placement->nodes);
}

/* A parcel is packed straight into its first bundle, and unpacked from its last. */
static void settle(const struct stage *stage, enum dcp_side side, uint32_t node, struct place at) {
    struct dcp_peer_buffer *parcel =
        dcp_peer_buffer_at(stage->builder, dcp_peer_buffer_index(stage->builder, 0, side, 0, node));
    parcel->home = at.bundle + 1;
    parcel->offset = (uint64_t)at.offset;
}

static void pass_on(const struct stage *stage, struct place from, struct place to, uint64_t bytes) {
    struct dcp_draft draft = dcp_scratch_draft(stage->builder, dcp_phase_after(stage->number - 1),
                                               (struct dcp_interval){0, bytes});
    draft.sources[0] = dcp_buffer_operand(stage->builder, from.bundle, from.offset, 0);
    draft.targets[0] = dcp_buffer_operand(stage->builder, to.bundle, to.offset, 0);
    dcp_assign(stage->builder, draft);
}

static void add_parcel(const struct stage *stage, enum dcp_side side, uint32_t bundle,
                       uint32_t distance) {
    uint32_t gone = distance % (side == DCP_OUT ? stage->unit : stage->unit * DCP_RADIX);
    uint32_t source = node_at(stage, -(int64_t)gone), target = node_at(stage, distance - gone);
    uint64_t bytes = stage->pitch * dcp_ranks_on(stage->placement, source) *
                     dcp_ranks_on(stage->placement, target);
    struct place at = {
        bundle, dcp_builder_reserve(&dcp_peer_buffer_at(stage->builder, bundle)->size, bytes, 1)};
    if (side == DCP_OUT && gone == 0)
        settle(stage, side, target, at);
    else if (side == DCP_OUT)
        pass_on(stage, stage->places[distance], at, bytes);
    else if (gone == distance)
        settle(stage, side, source, at);
    else
        stage->places[distance] = at;
}

static void add_bundle(const struct stage *stage, enum dcp_side side, uint32_t ahead) {
    uint32_t nodes = stage->placement->nodes, bundle = dcp_buffers_add(stage->builder, 0, 0);
    for (uint32_t first = ahead; first < nodes; first += stage->unit * DCP_RADIX)
        for (uint32_t distance = first; distance < dcp_min(first + stage->unit, nodes); distance++)
            add_parcel(stage, side, bundle, distance);
    dcp_add_transfer(
        stage->builder,
        (struct dcp_transfer){.phase = dcp_transfer_phase(0, stage->number),
                              .side = side,
                              .tag = stage->number * DCP_HOPS,
                              .node = node_at(stage, side == DCP_OUT ? ahead : -(int64_t)ahead),
                              .buffer = bundle,
                              .size = dcp_peer_buffer_at(stage->builder, bundle)->size});
}

void dcp_bundles_finish(struct dcp_builder *builder) {
    const struct dcp_placement *placement = builder->operation->placement;
    const struct dcp_signature *signature = &builder->operation->records[0]->signature;
    uint64_t chunk = dcp_chunk_of(signature->count, builder->head.rounds);
    struct stage stage = {.builder = builder,
                          .placement = placement,
                          .places = calloc(placement->nodes, sizeof *stage.places),
                          .pitch = dcp_builder_pitch(chunk * dcp_type_size(signature->type)),
                          .unit = 1};
    builder->out_of_memory |= !stage.places;
    for (; stage.places && stage.unit < placement->nodes; stage.number++, stage.unit *= DCP_RADIX) {
        uint64_t end = dcp_min((uint64_t)stage.unit * DCP_RADIX, placement->nodes);
        for (uint32_t ahead = stage.unit; ahead < end; ahead += stage.unit) {
            add_bundle(&stage, DCP_OUT, ahead);
            add_bundle(&stage, DCP_IN, ahead);
        }
    }
    free(stage.places);
}
