/* Finds the number of rounds, and takes the flows through the planner's passes. */
#include "proto/planner/builder.h"

#include <stdlib.h>
#include <string.h>

uint32_t dcp_builder_append(struct dcp_builder *builder, struct dcp_array *array, const void *items,
                            uint32_t count, size_t size) {
    uint64_t needed = (uint64_t)array->count + count;
    if (needed > array->capacity && !builder->out_of_memory) {
        void *grown = needed < INT32_MAX ? realloc(array->items, 2 * needed * size) : NULL;
        builder->out_of_memory = !grown;
        if (grown)
            *array = (struct dcp_array){grown, array->count, (uint32_t)(2 * needed)};
    }
    if (builder->out_of_memory || count == 0)
        return 0;
    memcpy((char *)array->items + array->count * size, items, count * size);
    array->count += count;
    return array->count - count;
}

/* ---- Rounds */

static uint64_t bytes_of(const struct dcp_record *record) {
    return dcp_record_bytes(record, DCP_IN) + dcp_record_bytes(record, DCP_OUT);
}

static bool is_all_on_devices(const struct dcp_record *record) {
    for (uint32_t i = 0; i < record->buffers[DCP_IN] + record->buffers[DCP_OUT]; i++) {
        const struct dcp_buffer *buffer = &dcp_record_buffers(record, DCP_IN)[i];
        if (buffer->count && buffer->space != DCP_ON_DEVICE)
            return false;
    }
    return true;
}

/* A device takes everything in one launch, unless the network or temporary memory forces more. */
static uint64_t rounds_for(const struct dcp_tuning *tuning, uint32_t nodes,
                           const struct dcp_record *record) {
    if (!is_all_on_devices(record))
        return dcp_divide_up(bytes_of(record),
                             tuning->round_bytes * dcp_min(nodes, tuning->round_nodes));
    return nodes > 1 ? dcp_divide_up(bytes_of(record), tuning->device_round_bytes) : 1;
}

static uint64_t guess_rounds(const struct dcp_operation *operation,
                             const struct dcp_tuning *tuning) {
    uint64_t most = 1;
    for (uint32_t local_rank = 0; local_rank < operation->placement->local_ranks; local_rank++) {
        const struct dcp_record *record = operation->records[local_rank];
        most = dcp_max(most, rounds_for(tuning, operation->placement->nodes, record));
        most = dcp_max(most, dcp_record_least_rounds(record));
    }
    return dcp_min(most, DCP_MAX_ROUNDS);
}

/* ---- One attempt, with a given number of rounds */

static bool open_builder(struct dcp_builder *builder) {
    const struct dcp_placement *placement = builder->operation->placement;
    size_t nodes = placement->nodes, width = placement->ranks + nodes + 1;
    builder->assignments =
        calloc((size_t)DCP_PHASES * builder->head.executors, sizeof *builder->assignments);
    builder->peer_buffers = calloc(nodes * DCP_HOPS * DCP_SIDES, sizeof *builder->peer_buffers);
    builder->sources = malloc(6 * width * sizeof *builder->sources);
    builder->nodes[DCP_IN] = calloc(4 * nodes, sizeof(uint32_t));
    if (!builder->assignments || !builder->peer_buffers || !builder->sources ||
        !builder->nodes[DCP_IN])
        return false;
    builder->targets = builder->sources + width;
    builder->packed = builder->sources + 2 * width;
    builder->spare = builder->sources + 4 * width;
    builder->nodes[DCP_OUT] = builder->nodes[DCP_IN] + nodes;
    builder->members[DCP_IN] = builder->nodes[DCP_IN] + 2 * nodes;
    builder->members[DCP_OUT] = builder->nodes[DCP_IN] + 3 * nodes;
    return true;
}

static void close_builder(struct dcp_builder *builder) {
    for (uint32_t i = 0; builder->assignments && i < DCP_PHASES * builder->head.executors; i++)
        free(builder->assignments[i].moves.items);
    free(builder->assignments);
    free(builder->peer_buffers);
    free(builder->sources);
    free(builder->nodes[DCP_IN]);
    free(builder->operands.items);
    free(builder->boxes.items);
    free(builder->elided.items);
}

static void lay_out_temporary_memory(struct dcp_builder *builder) {
    const struct dcp_placement *placement = builder->operation->placement;
    struct dcp_plan *head = &builder->head;
    head->peer_buffers = head->scratch;
    for (uint32_t i = 0; i < DCP_HOPS * DCP_SIDES * placement->nodes; i++) {
        struct dcp_peer_buffer *buffer = &builder->peer_buffers[i];
        buffer->offset = (uint64_t)dcp_builder_reserve(&head->scratch, buffer->size, 1);
    }
    head->scratch = dcp_round_up(head->scratch, 64);
    for (uint32_t local_rank = 0; local_rank < placement->local_ranks; local_rank++) {
        uint64_t bytes = dcp_round_up(builder->workspace[local_rank], 64);
        head->uses_workspace[local_rank] = bytes > 0;
        head->workspace = dcp_max(head->workspace, bytes);
    }
}

static dc_status assign_flows(struct dcp_builder *builder, struct dcp_error *error) {
    const struct dcp_operation *operation = builder->operation;
    for (uint32_t local_rank = 0; local_rank < operation->placement->local_ranks; local_rank++) {
        const struct dcp_record *record = operation->records[local_rank];
        builder->bytes += bytes_of(record);
        builder->unassigned[local_rank] =
            2 * dcp_record_bytes(record, DCP_OUT) / builder->head.rounds;
    }
    DCP_TRY(
        dcp_kind(operation->records[0]->signature.kind)->flows(operation, &builder->sink, error));
    if (builder->out_of_memory)
        return dcp_fail_memory(error);
    dcp_elide_copies(builder);
    lay_out_temporary_memory(builder);
    return DC_OK;
}

/* How many times too large its temporary memory is. */
static uint64_t excess_of(const struct dcp_plan *head, uint64_t scratch_limit) {
    return dcp_max(dcp_divide_up(head->scratch, scratch_limit),
                   dcp_divide_up(head->workspace, DCP_WORKSPACE_ROUND));
}

/* Leaves *plan NULL if the temporary memory does not fit. */
static dc_status attempt(struct dcp_builder *builder, uint64_t scratch_limit,
                         struct dcp_plan **plan, struct dcp_error *error) {
    dc_status status =
        open_builder(builder) ? assign_flows(builder, error) : dcp_fail_memory(error);
    if (status == DC_OK && excess_of(&builder->head, scratch_limit) <= 1 &&
        !(*plan = dcp_write_plan(builder)))
        status = dcp_fail_memory(error);
    close_builder(builder);
    return status;
}

dc_status dcp_plan_build(const struct dcp_plan_order *order, const struct dcp_tuning *tuning,
                         dcp_chooser *choose, struct dcp_plan **plan, struct dcp_error *error) {
    const struct dcp_operation *operation = order->operation;
    uint64_t rounds = order->rounds ? order->rounds : guess_rounds(operation, tuning);
    *plan = NULL;
    for (uint64_t last_need = UINT64_MAX; rounds <= DCP_MAX_ROUNDS;) {
        struct dcp_builder builder = {
            .sink = {dcp_route_flow, tuning->grids},
            .operation = operation,
            .routing = order->routing,
            .tuning = tuning,
            .choose = choose,
            .head = {.rounds = rounds, .executors = operation->placement->local_ranks + 1}};
        DCP_TRY(attempt(&builder, order->scratch_limit, plan, error));
        if (*plan)
            return DC_OK;
        uint64_t excess = excess_of(&builder.head, order->scratch_limit);
        uint64_t need = builder.head.scratch + builder.head.workspace;
        /* Chunks of one element cannot shrink further. */
        if (order->rounds || need >= last_need || excess > DCP_MAX_ROUNDS)
            break;
        last_need = need;
        rounds *= excess;
    }
    return dcp_fail(error, DC_ERR_LIMIT,
                    "the operation has more blocks than the temporary memory can carry at once; "
                    "split it into several");
}

/* ---- This build's planner */

static enum dcp_algorithm follow_rules(const struct dcp_routing *routing, uint32_t sources,
                                       uint32_t targets, uint64_t bytes) {
    (void)sources;
    return dcp_routing_choose(routing, targets, bytes);
}

static dc_status make_plan(const struct dcp_plan_order *order, struct dcp_plan **plan,
                           struct dcp_error *error) {
    return dcp_plan_build(order, &dcp_tuning, follow_rules, plan, error);
}

static void choose_routing(struct dcp_routing *routing, uint32_t nodes, struct dcp_link link) {
    link = dcp_link_complete(link);
    *routing = (struct dcp_routing){.eager_bytes = dcp_tuning.eager_bytes};
    dcp_cost_to_rules(&link, nodes, routing);
}

const struct dcp_planner dcp_planner = {make_plan, choose_routing};
