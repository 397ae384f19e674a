/* Times what one node plans on 4096 ranks, from records to steps, for changes of layout and for
 * collectives. Prints JSON. */
#include "proto/base/util.h"
#include "proto/op/mesh/notation.h"
#include "proto/op/mesh/reshard.h"
#include "proto/planner/sketch.h"
#include "proto/schedule/room.h"

#include <stdlib.h>
#include <string.h>

#define RANKS 4096
#define MOST_LOCAL_RANKS 8
#define REPEATS 9

static const struct dcp_shape shape = {2, {16384, 16384}};
static const struct change {
    int32_t mesh[3];
    const char *placements[DCP_SIDES];
} changes[] = {
    {{4096}, {"S0", "S1"}},       {{4096}, {"S0", "R"}},
    {{4096}, {"P", "S0"}},        {{64, 64}, {"S0,S1", "S1,S0"}},
    {{64, 64}, {"R,S0", "S1,R"}}, {{16, 32, 8}, {"P,S0,S1", "S1,R,S0"}},
};

static struct dcp_error error;

static void must(dc_status status) {
    if (status != DC_OK) {
        fprintf(stderr, "%s\n", error.text);
        exit(1);
    }
}

static struct dcp_record *record_of(const struct dcp_reshard *reshard, uint32_t rank) {
    struct dcp_record head = {.signature = {.kind = DCP_OP_REDISTRIBUTE, .type = DC_FLOAT32},
                              .spec_size = sizeof *reshard,
                              .buffers = {1, 1}};
    struct dcp_record *record = malloc(dcp_record_size(&head));
    if (!record)
        exit(1);
    *record = head;
    memcpy(dcp_record_spec(record), reshard, sizeof *reshard);
    for (int side = 0; side < DCP_SIDES; side++) {
        struct dcp_piece piece;
        dcp_layout_piece(&reshard->layout[side], &shape, rank, &piece);
        *dcp_record_buffers(record, side) = (struct dcp_buffer){
            .space = DCP_SHARED, .device = DCP_ON_HOST, .count = dcp_piece_count(&piece, 2)};
    }
    return record;
}

static struct dcp_record *record_of_collective(dc_op_kind kind, uint32_t rank) {
    struct dcp_sketch sketch = {.signature = {.kind = kind,
                                              .type = DC_FLOAT32,
                                              .reduction = dcp_kind(kind)->reduces ? DC_SUM : 0,
                                              .count = kind == DC_OP_ALL_REDUCE ? RANKS * 16 : 16},
                                .ranks = RANKS,
                                .space = DCP_SHARED};
    struct dcp_sketched_record *record = malloc(sizeof *record);
    if (!record)
        exit(1);
    *record = dcp_sketch_record(&sketch, rank);
    return &record->head;
}

/* Of a change of layout, or without one of a collective. */
static void time_planning(const char *name, const struct dcp_reshard *reshard, dc_op_kind kind,
                          uint32_t local_ranks) {
    static uint32_t hosts[RANKS];
    static const char *separator = "{\"results\": [";
    for (uint32_t rank = 0; rank < RANKS; rank++)
        hosts[rank] = rank / local_ranks;
    struct dcp_placement placement;
    must(dcp_placement_init(&placement, hosts, RANKS, hosts[RANKS / 3], &error));
    struct dcp_record *records[MOST_LOCAL_RANKS];
    for (uint32_t local_rank = 0; local_rank < local_ranks; local_rank++) {
        uint32_t rank = dcp_rank_at(&placement, local_rank);
        records[local_rank] = reshard ? record_of(reshard, rank) : record_of_collective(kind, rank);
    }
    struct dcp_operation operation = {.placement = &placement,
                                      .records = (const struct dcp_record *const *)records};
    struct dcp_routing routing;
    dcp_planner.route(&routing, placement.nodes, (struct dcp_link){0});
    struct dcp_plan_order order = {&operation, &routing, 0, dcp_scratch_round(placement.nodes)};
    uint64_t best = UINT64_MAX;
    for (int i = 0; i < REPEATS; i++) {
        struct dcp_plan *plan = NULL;
        uint64_t start = dcp_now();
        must(dcp_planner.make(&order, &plan, &error));
        best = dcp_min(best, dcp_now() - start);
        free(plan);
    }
    printf("%s\n{\"name\": \"%s\", \"local_ranks\": %u, \"seconds\": %.6f}", separator, name,
           local_ranks, (double)best * 1e-9);
    separator = ",";
    for (uint32_t local_rank = 0; local_rank < local_ranks; local_rank++)
        free(records[local_rank]);
    dcp_placement_free(&placement);
}

static void time_change(const struct change *change, uint32_t local_ranks) {
    struct dcp_reshard reshard = {.shape = shape};
    for (int side = 0; side < DCP_SIDES; side++) {
        struct dcp_layout *layout = &reshard.layout[side];
        for (; layout->axes < 3 && change->mesh[layout->axes]; layout->axes++)
            layout->axis[layout->axes].size = change->mesh[layout->axes];
        must(dcp_placements_parse(layout, change->placements[side], &error));
    }
    char name[512];
    snprintf(name, sizeof name, "%s to %s on %s", change->placements[DCP_IN],
             change->placements[DCP_OUT], dcp_mesh_text(reshard.layout).text);
    time_planning(name, &reshard, 0, local_ranks);
}

int main(void) {
    const dc_op_kind kinds[] = {DC_OP_ALL_REDUCE, DC_OP_ALL_GATHER, DC_OP_REDUCE_SCATTER,
                                DC_OP_ALL_TO_ALL};
    for (uint32_t local_ranks = MOST_LOCAL_RANKS; local_ranks; local_ranks /= MOST_LOCAL_RANKS) {
        for (size_t i = 0; i < DCP_LENGTH(kinds); i++)
            time_planning(dcp_kind_name(kinds[i]), NULL, kinds[i], local_ranks);
        for (size_t i = 0; i < DCP_LENGTH(changes); i++)
            time_change(&changes[i], local_ranks);
    }
    puts("\n]}");
    return 0;
}
