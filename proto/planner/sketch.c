#include "proto/planner/sketch.h"

#include "proto/planner/travel.h"
#include "proto/schedule/room.h"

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

/* One node's view of a sketch. */
struct scene {
    struct dcp_placement placement;
    struct dcp_sketched_record storage[DCP_MAX_LOCAL_RANKS];
    const struct dcp_record *records[DCP_MAX_LOCAL_RANKS];
    struct dcp_operation operation;
    struct dcp_routing routing;
};

/* If it succeeds, the scene's placement must be freed. */
static dc_status set_scene(const struct dcp_sketch *sketch, uint32_t node, struct scene *scene,
                           struct dcp_error *error) {
    struct dcp_placement *placement = &scene->placement;
    uint32_t *hosts = calloc(sketch->ranks, sizeof *hosts);
    if (!hosts)
        return dcp_fail_memory(error);
    for (uint32_t rank = 0; rank < sketch->ranks; rank++)
        hosts[rank] = rank / sketch->local_ranks;
    dc_status status = dcp_placement_init(placement, hosts, sketch->ranks, node, error);
    free(hosts);
    DCP_TRY(status);
    for (uint32_t local_rank = 0; local_rank < placement->local_ranks; local_rank++) {
        uint32_t rank = dcp_rank_at(placement, local_rank);
        scene->storage[local_rank] = dcp_sketch_record(sketch, rank);
        const struct dcp_record *record = scene->records[local_rank] =
            &scene->storage[local_rank].head;
        if (!dcp_record_is_valid(record, dcp_record_size(record), rank, sketch->ranks)) {
            dcp_placement_free(placement);
            return dcp_fail(error, DC_ERR_LIMIT, "no such operation is within the limits");
        }
    }
    scene->operation = (struct dcp_operation){.placement = placement,
                                              .records = scene->records,
                                              .tree = sketch->tree,
                                              .topology = sketch->topology};
    if (sketch->routing)
        scene->routing = *sketch->routing;
    else
        sketch->planner->route(&scene->routing, placement->nodes, sketch->link);
    return DC_OK;
}

dc_status dcp_sketch_plan(const struct dcp_sketch *sketch, uint32_t node, uint64_t rounds,
                          struct dcp_plan **plan, bool *eager, struct dcp_error *error) {
    struct scene scene;
    DCP_TRY(set_scene(sketch, node, &scene, error));
    uint32_t nodes = scene.placement.nodes;
    bool is_eager =
        nodes > 1 && dcp_is_eager(&scene.placement, &sketch->signature, scene.routing.eager_bytes);
    if (eager)
        *eager = is_eager;
    struct dcp_plan_order order = {&scene.operation, &scene.routing, is_eager ? 1 : rounds,
                                   dcp_scratch_round(nodes)};
    dc_status status = sketch->planner->make(&order, plan, error);
    dcp_placement_free(&scene.placement);
    return status;
}

enum dcp_algorithm dcp_sketch_algorithm(const struct dcp_sketch *sketch) {
    struct scene scene;
    struct dcp_error ignored;
    if (set_scene(sketch, 0, &scene, &ignored) != DC_OK)
        return DCP_ALGORITHMS;
    struct dcp_travel travel = dcp_travel_of(&scene.operation, &scene.routing, &dcp_tuning, 0);
    dcp_placement_free(&scene.placement);
    return travel.algorithm;
}
