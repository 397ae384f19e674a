/* Takes the flows through the planner's passes, with more rounds until the plan fits its memory. */
#include "proto/planner/builder.h"
#include "proto/schedule/room.h"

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

/* ---- One attempt, with a given number of rounds */

static bool open_builder(struct dcp_builder *builder) {
    const struct dcp_placement *placement = builder->operation->placement;
    size_t nodes = placement->nodes, width = placement->ranks + nodes + 1;
    builder->assignments =
        calloc((size_t)DCP_ALL_PHASES * builder->head.executors, sizeof *builder->assignments);
    builder->sources = malloc(6 * width * sizeof *builder->sources);
    builder->nodes[DCP_IN] = calloc(5 * nodes, sizeof(uint32_t));
    if (!builder->assignments || !dcp_buffers_open(builder) || !builder->sources ||
        !builder->nodes[DCP_IN])
        return false;
    builder->targets = builder->sources + width;
    builder->packed = builder->sources + 2 * width;
    builder->spare = builder->sources + 4 * width;
    builder->nodes[DCP_OUT] = builder->nodes[DCP_IN] + nodes;
    builder->members[DCP_IN] = builder->nodes[DCP_IN] + 2 * nodes;
    builder->members[DCP_OUT] = builder->nodes[DCP_IN] + 3 * nodes;
    builder->reducing = builder->nodes[DCP_IN] + 4 * nodes;
    return true;
}

static void close_builder(struct dcp_builder *builder) {
    for (uint32_t i = 0; builder->assignments && i < DCP_ALL_PHASES * builder->head.executors; i++)
        free(builder->assignments[i].moves.items);
    free(builder->assignments);
    free(builder->peer_buffers.items);
    free(builder->transfers.items);
    free(builder->sources);
    free(builder->nodes[DCP_IN]);
    free(builder->operands.items);
    free(builder->boxes.items);
    free(builder->elided.items);
}

static dc_status assign_flows(struct dcp_builder *builder, struct dcp_error *error) {
    const struct dcp_operation *operation = builder->operation;
    for (uint32_t local_rank = 0; local_rank < operation->placement->local_ranks; local_rank++) {
        const struct dcp_record *record = operation->records[local_rank];
        builder->bytes += dcp_record_bytes(record, DCP_IN) + dcp_record_bytes(record, DCP_OUT);
        builder->unassigned[local_rank] =
            2 * dcp_record_bytes(record, DCP_OUT) / builder->head.rounds;
    }
    const struct dcp_kind *kind = dcp_kind(operation->records[0]->signature.kind);
    bool forwarded = builder->travel.algorithm == DCP_FORWARDED;
    bool bundled = forwarded && kind->many[DCP_IN] && kind->many[DCP_OUT];
    builder->sink = (struct dcp_flow_sink){
        forwarded && !bundled ? dcp_forward_flow : dcp_direct_flow, builder->tuning->grids};
    DCP_TRY(kind->flows(operation, &builder->sink, error));
    if (!builder->out_of_memory)
        (bundled     ? dcp_bundles_finish
         : forwarded ? dcp_forward_finish
                     : dcp_direct_finish)(builder);
    if (builder->out_of_memory)
        return dcp_fail_memory(error);
    dcp_lay_out_temporary_memory(builder);
    return DC_OK;
}

/* In each round. Every rank's workspace is cut alike, so the smallest counts. */
static uint64_t workspace_limit(const struct dcp_builder *builder) {
    const struct dcp_operation *operation = builder->operation;
    uint64_t room = UINT64_MAX;
    for (uint32_t i = 0; i < operation->placement->local_ranks; i++)
        room = dcp_min(room, dcp_workspace_room(operation->placement, operation->records[i]));
    if (builder->tuning->frozen || room == DCP_WORKSPACE_SIZE)
        return DCP_WORKSPACE_ROUND;
    return room / dcp_min(builder->head.rounds, DCP_PIPELINE);
}

/* How many times too large its temporary memory is, in parts of `whole`. */
static uint64_t excess_of(const struct dcp_builder *builder, uint64_t scratch_limit,
                          uint64_t whole) {
    if (builder->operation->topology.pools)
        scratch_limit = dcp_min(scratch_limit, DCP_MOST_POOL_ROUND);
    return dcp_max(dcp_divide_up(builder->head.scratch, scratch_limit / whole),
                   dcp_divide_up(builder->head.workspace, workspace_limit(builder) / whole));
}

/* Leaves *plan NULL if the temporary memory does not fit. */
static dc_status attempt(struct dcp_builder *builder, uint64_t scratch_limit,
                         struct dcp_plan **plan, struct dcp_error *error) {
    dc_status status =
        open_builder(builder) ? assign_flows(builder, error) : dcp_fail_memory(error);
    if (status == DC_OK && excess_of(builder, scratch_limit, 1) <= 1 &&
        !(*plan = dcp_write_plan(builder)))
        status = dcp_fail_memory(error);
    close_builder(builder);
    return status;
}

dc_status dcp_plan_build(const struct dcp_plan_order *order, const struct dcp_tuning *tuning,
                         dcp_chooser *choose, struct dcp_plan **plan, struct dcp_error *error) {
    const struct dcp_operation *operation = order->operation;
    uint64_t rounds = order->rounds ? order->rounds : dcp_guess_rounds(order, tuning);
    /* Rounds shrink messages, so the first retry between nodes adds only as many as it must. */
    bool sparing = !tuning->frozen && operation->placement->nodes > 1;
    *plan = NULL;
    for (uint64_t last_need = UINT64_MAX; rounds <= DCP_MAX_ROUNDS; sparing = false) {
        struct dcp_builder builder = {
            .operation = operation,
            .routing = order->routing,
            .tuning = tuning,
            .choose = choose,
            .travel = dcp_travel_of(operation, order->routing, tuning, rounds),
            .head = {.rounds = rounds, .executors = operation->placement->local_ranks + 1}};
        DCP_TRY(attempt(&builder, order->scratch_limit, plan, error));
        if (*plan)
            return DC_OK;
        uint64_t whole = sparing ? 16 : 1,
                 excess = excess_of(&builder, order->scratch_limit, whole);
        uint64_t need = builder.head.scratch + builder.head.workspace;
        /* Chunks of one element cannot shrink further. */
        if (order->rounds || need >= last_need || excess > DCP_MAX_ROUNDS)
            break;
        last_need = sparing ? UINT64_MAX : need;
        rounds = dcp_divide_up(rounds * excess, whole);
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
    *routing = (struct dcp_routing){.eager_bytes = dcp_tuning.eager_bytes,
                                    .stripe_bytes = dcp_tuning.stripe_bytes};
    dcp_cost_to_routing(&link, nodes, routing);
}

const struct dcp_planner dcp_planner = {make_plan, choose_routing};
