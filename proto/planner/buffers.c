/* The peer buffers, and their places in the scratch. */
#include "proto/planner/builder.h"

#include <stdlib.h>

static uint32_t pools_of(const struct dcp_builder *builder) {
    return (uint32_t)dcp_max(dcp_pool_count(&builder->operation->topology), 1);
}

bool dcp_buffers_open(struct dcp_builder *builder) {
    const struct dcp_placement *placement = builder->operation->placement;
    const struct dcp_travel *travel = &builder->travel;
    builder->columns = placement->nodes + pools_of(builder);
    uint32_t rows = DCP_HOPS * DCP_SIDES * travel->stripes, count = rows * builder->columns;
    /* With room for the buffers of stages, so that the table need not move. */
    uint32_t capacity = count + DCP_MAX_STAGES * DCP_SIDES * DCP_RADIX * travel->stripes;
    struct dcp_peer_buffer *buffer = calloc(capacity, sizeof *buffer);
    builder->peer_buffers = (struct dcp_array){buffer, count, capacity};
    for (uint32_t row = 0; buffer && pools_of(builder) > 1 && row < rows; row++)
        for (uint32_t column = 0; column < builder->columns; column++, buffer++)
            buffer->lane = column < placement->nodes
                               ? dcp_lane_of(travel, row % travel->stripes, placement->node, column)
                               : column - placement->nodes;
    return buffer != NULL;
}

uint32_t dcp_buffers_add(struct dcp_builder *builder, uint32_t lane, uint64_t size) {
    struct dcp_peer_buffer buffer = {.size = size, .lane = lane};
    return dcp_builder_append(builder, &builder->peer_buffers, &buffer, 1, sizeof buffer);
}

struct dcp_operand dcp_buffer_operand(const struct dcp_builder *builder, uint32_t buffer,
                                      int64_t origin, uint64_t start) {
    struct dcp_operand operand = dcp_scratch_operand(builder, origin, start);
    operand.buffer = buffer + 1;
    operand.device =
        dcp_pool_device(&builder->operation->topology, dcp_peer_buffer_at(builder, buffer)->lane);
    return operand;
}

void dcp_add_transfer(struct dcp_builder *builder, struct dcp_transfer transfer) {
    if (!transfer.size)
        return;
    dcp_builder_append(builder, &builder->transfers, &transfer, 1, sizeof transfer);
    builder->transfer_phases |= 1U << transfer.phase;
}

static void lay_out_scratch(struct dcp_builder *builder) {
    struct dcp_plan *head = &builder->head;
    struct dcp_peer_buffer *first = builder->peer_buffers.items;
    struct dcp_peer_buffer *end = first + builder->peer_buffers.count;
    uint32_t pools = pools_of(builder);
    uint64_t used[DCP_PEER_DEVICES];
    head->peer_buffers = head->scratch;
    for (uint32_t pool = 0; pool < DCP_LENGTH(used); pool++)
        used[pool] = head->peer_buffers;
    for (struct dcp_peer_buffer *buffer = first; buffer < end; buffer++) {
        if (!buffer->size || buffer->home ||
            (buffer->elided && !buffer->is_home && !builder->tuning->frozen))
            continue;
        buffer->offset =
            (uint64_t)dcp_builder_reserve(&used[buffer->lane % pools], buffer->size, 1);
        head->scratch = dcp_max(head->scratch, buffer->offset + buffer->size);
    }
    for (struct dcp_peer_buffer *buffer = first; buffer < end; buffer++)
        if (buffer->home)
            buffer->offset += first[buffer->home - 1].offset;
    head->scratch = dcp_round_up(head->scratch, 64);
}

void dcp_lay_out_temporary_memory(struct dcp_builder *builder) {
    struct dcp_plan *head = &builder->head;
    lay_out_scratch(builder);
    for (uint32_t i = 0; i < builder->operation->placement->local_ranks; i++) {
        uint64_t bytes = dcp_round_up(builder->workspace[i], 64);
        head->uses_workspace[i] = bytes > 0;
        head->workspace = dcp_max(head->workspace, bytes);
    }
}

/* The count is such that every round has a chunk of at least `elements.high`. */
struct dcp_draft dcp_scratch_draft(const struct dcp_builder *builder, enum dcp_phase phase,
                                   struct dcp_interval elements) {
    return (struct dcp_draft){.phase = phase,
                              .reducer = {.source_type = DC_UINT8, .target_type = DC_UINT8},
                              .count = dcp_round_up(elements.high, DCP_CHUNK_ALIGNMENT) *
                                       builder->head.rounds,
                              .low = elements.low,
                              .high = elements.high,
                              .repeats = 1,
                              .sources = builder->sources,
                              .targets = builder->targets,
                              .source_count = 1,
                              .target_count = 1,
                              .device = DCP_ON_HOST};
}
