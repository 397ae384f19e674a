#include "proto/planner/sketch.h"

#include <stdlib.h>

struct dcp_sketched_record dcp_sketch_record(const struct dcp_sketch *sketch, uint32_t rank) {
    struct dcp_sketched_record record = {.head.signature = sketch->signature};
    uint32_t used = 0;
    int32_t device = sketch->own_devices ? (int32_t)(rank % sketch->local_ranks) : 0;
    for (enum dcp_side side = DCP_IN; side < DCP_SIDES; side++) {
        uint64_t blocks = dcp_kind_blocks(&sketch->signature, side, rank, sketch->ranks);
        record.head.buffers[side] = blocks > 0;
        if (blocks)
            record.buffers[used++] =
                (struct dcp_buffer){.space = sketch->space,
                                    .device = sketch->space == DCP_ON_DEVICE ? device : DCP_ON_HOST,
                                    .count = blocks * sketch->signature.count};
    }
    return record;
}

static dc_status plan_at(const struct dcp_sketch *sketch, const struct dcp_placement *placement,
                         uint64_t rounds, struct dcp_plan **plan, bool *eager,
                         struct dcp_error *error) {
    struct dcp_sketched_record storage[DCP_MAX_LOCAL_RANKS];
    const struct dcp_record *records[DCP_MAX_LOCAL_RANKS];
    for (uint32_t local_rank = 0; local_rank < placement->local_ranks; local_rank++) {
        uint32_t rank = dcp_rank_at(placement, local_rank);
        storage[local_rank] = dcp_sketch_record(sketch, rank);
        records[local_rank] = &storage[local_rank].head;
        if (!dcp_record_is_valid(records[local_rank], dcp_record_size(records[local_rank]), rank,
                                 sketch->ranks))
            return dcp_fail(error, DC_ERR_LIMIT, "no such operation is within the limits");
    }
    struct dcp_operation operation = {.placement = placement,
                                      .records = records,
                                      .tree = sketch->tree,
                                      .topology = sketch->topology};
    struct dcp_routing routing;
    sketch->planner->route(&routing, placement->nodes, sketch->link);
    bool is_eager =
        placement->nodes > 1 && dcp_is_eager(placement, &sketch->signature, routing.eager_bytes);
    if (eager)
        *eager = is_eager;
    struct dcp_plan_order order = {&operation, &routing, is_eager ? 1 : rounds, DCP_SCRATCH_ROUND};
    return sketch->planner->make(&order, plan, error);
}

dc_status dcp_sketch_plan(const struct dcp_sketch *sketch, uint32_t node, uint64_t rounds,
                          struct dcp_plan **plan, bool *eager, struct dcp_error *error) {
    uint32_t *hosts = calloc(sketch->ranks, sizeof *hosts);
    if (!hosts)
        return dcp_fail_memory(error);
    for (uint32_t rank = 0; rank < sketch->ranks; rank++)
        hosts[rank] = rank / sketch->local_ranks;
    struct dcp_placement placement;
    dc_status status = dcp_placement_init(&placement, hosts, sketch->ranks, node, error);
    free(hosts);
    if (status != DC_OK)
        return status;
    status = plan_at(sketch, &placement, rounds, plan, eager, error);
    dcp_placement_free(&placement);
    return status;
}
