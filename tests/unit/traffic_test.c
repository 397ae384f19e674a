/* What plans send, copy and keep in temporary memory, against the targets for large clusters. */
#include "proto/base/types.h"
#include "proto/planner/sketch.h"
#include "proto/schedule/room.h"
#include "tests/unit/unit.h"

#include <stdlib.h>

#define GPUS 8

enum memory {
    SHARED,
    PRIVATE,
    POOLS,       /* a device for each rank, each with a pool */
    THROUGH_HOST /* likewise, but the network cannot reach them */
};

/* Of one node, in all rounds. The arrays are by side: what it receives, and what it sends. */
struct traffic {
    uint64_t rounds;
    uint64_t messages[DCP_SIDES], bytes[DCP_SIDES], smallest;
    uint64_t direct[DCP_SIDES];          /* the bytes that pass no peer buffer */
    uint64_t by_device[DCP_SIDES][GPUS]; /* the bytes that pass its pool */
    uint64_t copied[DCP_SIDES]; /* by copies: from private inputs, and to private outputs */
    uint64_t written;           /* by all moves */
    uint64_t scratch;           /* on the host, or in each pool */
};

/* Of float32, where `bytes` is a rank's larger buffer. */
static struct dcp_sketch job_of(dc_op_kind kind, uint64_t bytes, uint32_t nodes,
                                uint32_t local_ranks, enum memory memory) {
    const struct dcp_kind *about = dcp_kind(kind);
    uint32_t ranks = nodes * local_ranks;
    uint64_t blocks = about->many[DCP_IN] || about->many[DCP_OUT] ? ranks : 1;
    struct dcp_sketch job = {.planner = &dcp_planner,
                             .signature = {.kind = kind,
                                           .type = DC_FLOAT32,
                                           .reduction = about->reduces ? DC_SUM : 0,
                                           .count = bytes / blocks / sizeof(float)},
                             .ranks = ranks,
                             .local_ranks = local_ranks,
                             .space = memory == SHARED    ? DCP_SHARED
                                      : memory == PRIVATE ? DCP_PRIVATE
                                                          : DCP_ON_DEVICE,
                             .own_devices = true,
                             .topology.pools = memory == POOLS ? (1U << local_ranks) - 1 : 0};
    for (uint32_t device = 0; memory >= POOLS && device < local_ranks; device++)
        job.topology.island[device] = 1;
    return job;
}

static struct dcp_plan *plan_for(const struct dcp_sketch *job, uint32_t node, uint64_t rounds) {
    struct dcp_plan *plan = NULL;
    struct dcp_error error;
    assert_int_equal(dcp_sketch_plan(job, node, rounds, &plan, NULL, &error), DC_OK);
    assert_true(dcp_plan_is_valid(plan, plan->size));
    return plan;
}

static void count_transfer(const struct dcp_step *step, struct traffic *traffic) {
    enum dcp_side side = step->kind == DCP_STEP_SEND ? DCP_OUT : DCP_IN;
    uint64_t bytes = step->size * traffic->rounds;
    traffic->messages[side] += traffic->rounds;
    traffic->bytes[side] += bytes;
    traffic->smallest = dcp_min(traffic->smallest, step->size);
    traffic->direct[side] += step->moves.count ? bytes : 0;
    if (step->device != DCP_ON_HOST)
        traffic->by_device[side][step->device] += bytes;
}

static void count_move(const struct dcp_plan *plan, const struct dcp_move *move,
                       struct traffic *traffic) {
    const struct dcp_operand *operands = dcp_plan_operands(plan) + move->operands;
    uint64_t bytes = (move->high - move->low) * sizeof(float) * move->repeats * plan->rounds;
    traffic->written += bytes * move->targets;
    for (uint32_t i = 1; !move->reducer.reduction && i <= move->targets; i++) {
        bool leaves = operands[0].space == DCP_PRIVATE, arrives = operands[i].space == DCP_PRIVATE;
        traffic->copied[DCP_IN] += leaves && !arrives ? bytes : 0;
        traffic->copied[DCP_OUT] += arrives ? bytes : 0;
    }
}

/* Rank 0 is the root, so the first two nodes are all the kinds that there are. */
static struct traffic traffic_of(const struct dcp_sketch *job, uint32_t node) {
    struct traffic traffic = {.smallest = UINT64_MAX};
    struct dcp_plan *plan = plan_for(job, node, 0), *other = plan_for(job, node ? 0 : 1, 0);
    traffic.rounds = dcp_max(plan->rounds, other->rounds);
    free(other);
    if (plan->rounds != traffic.rounds) {
        free(plan);
        plan = plan_for(job, node, traffic.rounds);
    }
    DCP_EACH_STEP (step, plan) {
        if (dcp_step_is_transfer(step))
            count_transfer(step, &traffic);
        for (uint32_t i = 0; dcp_step_is_work(step) && i < step->moves.count; i++)
            count_move(plan, &dcp_plan_moves(plan)[step->moves.first + i], &traffic);
    }
    traffic.scratch = dcp_min(plan->rounds, DCP_PIPELINE) * plan->scratch;
    free(plan);
    return traffic;
}

static const dc_op_kind kinds[] = {DC_OP_ALL_REDUCE, DC_OP_ALL_GATHER, DC_OP_REDUCE_SCATTER,
                                   DC_OP_BROADCAST,  DC_OP_REDUCE,     DC_OP_ALL_TO_ALL};

static void assert_near(uint64_t found, uint64_t optimum) {
    assert_in_range(found, optimum - optimum / 20, optimum + optimum / 20);
}

/* What the busiest link must carry one way. */
static uint64_t optimum_of(dc_op_kind kind, uint64_t bytes, uint32_t nodes, uint32_t local_ranks) {
    uint64_t foreign = bytes - bytes / nodes;
    return dcp_kind_is_rooted(dcp_kind(kind)) ? bytes
           : kind == DC_OP_ALL_REDUCE         ? 2 * foreign
           : kind == DC_OP_ALL_TO_ALL         ? local_ranks * foreign
                                              : foreign;
}

static uint64_t busier_way(const struct traffic *traffic) {
    return dcp_max(traffic->bytes[DCP_IN], traffic->bytes[DCP_OUT]);
}

/* ---- Large clusters */

/* A reduce has a slice fewer, since its root takes none. On the host, that makes its messages a
 * little too large for 8 rounds, so it takes 9. */
TEST(a_gibibyte_on_512_nodes_travels_in_large_messages_and_bounded_memory) {
    for (size_t i = 0; i < DCP_LENGTH(kinds); i++) {
        for (enum memory memory = SHARED; memory <= THROUGH_HOST; memory++) {
            struct dcp_sketch job = job_of(kinds[i], DCP_GIB, 512, GPUS, memory);
            bool has_ninth = kinds[i] == DC_OP_REDUCE && memory != POOLS;
            for (uint32_t node = 0; node < 512; node += 311) {
                struct traffic traffic = traffic_of(&job, node);
                assert_true(traffic.smallest >= 256 * DCP_KIB * 8 / (8 + has_ninth));
                assert_near(busier_way(&traffic), optimum_of(kinds[i], DCP_GIB, 512, GPUS));
                assert_true(traffic.scratch <= (memory == POOLS ? 256 * DCP_MIB : DCP_GIB));
            }
        }
    }
}

TEST(a_gpu_that_serves_all_ranks_keeps_to_its_bound) {
    struct dcp_sketch job = job_of(DC_OP_ALL_REDUCE, DCP_GIB, 512, GPUS, POOLS);
    job.own_devices = false;
    job.topology.pools = 1;
    assert_in_range(traffic_of(&job, 0).scratch, 128 * DCP_MIB, 256 * DCP_MIB);
}

TEST(small_groups_get_no_more_room) {
    struct dcp_sketch job = job_of(DC_OP_ALL_REDUCE, DCP_GIB, 8, GPUS, PRIVATE);
    struct dcp_plan *plan = plan_for(&job, 0, 0);
    assert_in_range(plan->workspace, 1, DCP_WORKSPACE_ROUND);
    assert_int_equal(dcp_scratch_round(16), DCP_SCRATCH_ROUND);
    free(plan);
}

/* The 21 messages of the agreement count too. */
TEST(a_tree_on_512_nodes_sends_at_most_64_messages_for_each_rail) {
    for (uint32_t rails = 1; rails <= GPUS; rails *= 2) {
        for (enum memory memory = SHARED; memory <= THROUGH_HOST; memory++) {
            struct dcp_sketch job = job_of(DC_OP_ALL_REDUCE, 16 * DCP_MIB, 512, GPUS, memory);
            job.tree = true;
            job.link = (struct dcp_link){2000, 500, rails * 50000000000, rails};
            for (uint32_t node = 0; node < 512; node += 73) {
                struct traffic traffic = traffic_of(&job, node);
                assert_true(traffic.messages[DCP_OUT] + 21 <= (uint64_t)64 * rails);
                assert_near(busier_way(&traffic), 32 * DCP_MIB);
            }
        }
    }
}

TEST(a_tree_sends_few_bytes_more_on_any_number_of_nodes) {
    static const uint32_t sizes[] = {9, 15, 63, 65, 100, 511, 513, 1000, 4095, 4096};
    for (size_t i = 0; i < DCP_LENGTH(sizes); i++) {
        struct dcp_sketch job = job_of(DC_OP_ALL_REDUCE, 16 * DCP_MIB, sizes[i], 2, SHARED);
        job.tree = true;
        for (uint32_t node = 0; node < sizes[i]; node += sizes[i] - 1) {
            struct traffic traffic = traffic_of(&job, node);
            assert_in_range(busier_way(&traffic), 16 * DCP_MIB, 33 * DCP_MIB);
        }
    }
}

/* Where forwarding could change a sum, only a tree gets it. */
TEST(small_operations_on_many_nodes_are_forwarded_where_that_is_cheaper) {
    struct dcp_link link = dcp_link_complete((struct dcp_link){0});
    struct dcp_routing direct;
    dcp_planner.route(&direct, 512, link);
    dcp_routing_insist(&direct, DCP_SLICED);
    for (dc_op_kind kind = DC_OP_ALL_REDUCE; kind <= DC_OP_ALL_TO_ALL; kind++) {
        struct dcp_sketch job =
            job_of(kind, kind == DC_OP_ALL_TO_ALL ? 32 * DCP_KIB : 2 * DCP_MIB, 512, GPUS, SHARED);
        assert_int_equal(dcp_sketch_algorithm(&job) == DCP_FORWARDED, !dcp_kind(kind)->reduces);
        job.tree = true;
        struct dcp_plan *forwarded = plan_for(&job, 0, 0);
        job.tree = false;
        job.routing = &direct;
        struct dcp_plan *straight = plan_for(&job, 0, 0);
        struct dcp_cost few = dcp_cost_of_plan(&link, forwarded);
        struct dcp_cost many = dcp_cost_of_plan(&link, straight);
        assert_true(few.messages <= 64 && many.messages >= 511);
        assert_true(few.nanoseconds < many.nanoseconds);
        free(forwarded);
        free(straight);
    }
}

TEST(the_choice_follows_the_link) {
    struct dcp_sketch job = job_of(DC_OP_ALL_GATHER, 4 * DCP_MIB, 512, GPUS, SHARED);
    assert_int_equal(dcp_sketch_algorithm(&job), DCP_FORWARDED);
    job.link.hop_nanoseconds = DCP_MILLISECOND;
    assert_int_equal(dcp_sketch_algorithm(&job), DCP_GATHERED);
    job.link = (struct dcp_link){.bytes_per_second = 12500000};
    assert_int_equal(dcp_sketch_algorithm(&job), DCP_GATHERED);
    job = job_of(DC_OP_ALL_REDUCE, 16 * DCP_KIB, 4, 1, SHARED);
    assert_int_equal(dcp_sketch_algorithm(&job), DCP_GATHERED);
    job.link.bytes_per_second = 12500000;
    assert_int_equal(dcp_sketch_algorithm(&job), DCP_SLICED);
}

/* ---- Few nodes */

/* Only the first round's packing and the last one's unpacking leave the link idle. */
TEST(slow_links_get_enough_rounds_to_stay_busy) {
    for (size_t i = 0; i < DCP_LENGTH(kinds); i++) {
        for (uint32_t nodes = 2; nodes <= 8; nodes++) {
            struct dcp_sketch job = job_of(kinds[i], 16 * DCP_MIB, nodes, 1, PRIVATE);
            job.link = (struct dcp_link){50000, 10000, 400000000 / nodes, 4};
            struct traffic traffic = traffic_of(&job, 0);
            assert_true(traffic.rounds > DCP_PIPELINE);
            assert_near(busier_way(&traffic), optimum_of(kinds[i], 16 * DCP_MIB, nodes, 1));
        }
    }
}

TEST(a_round_fills_a_long_link) {
    for (uint32_t nodes = 2; nodes <= 8; nodes++) {
        struct dcp_sketch job = job_of(DC_OP_ALL_REDUCE, 16 * DCP_MIB, nodes, 1, PRIVATE);
        job.link = (struct dcp_link){DCP_MILLISECOND, 10000, 800000000, 1};
        struct traffic traffic = traffic_of(&job, 0);
        assert_true(traffic.rounds > 1 && traffic.bytes[DCP_OUT] / traffic.rounds >= 3200000);
    }
}

/* ---- Copies */

TEST(private_memory_is_copied_at_most_once_each_way) {
    static const uint32_t sizes[] = {2, 3, 8, 100};
    for (size_t i = 0; i < DCP_LENGTH(kinds) * DCP_LENGTH(sizes) * 4; i++) {
        uint32_t nodes = sizes[i / 4 % DCP_LENGTH(sizes)], local_ranks = i & 1 ? 4 : 1;
        struct dcp_sketch job =
            job_of(kinds[i / 4 / DCP_LENGTH(sizes)], 16 * DCP_MIB, nodes, local_ranks, PRIVATE);
        job.tree = i & 2;
        for (uint32_t node = 0; node < 2; node++) {
            struct traffic traffic = traffic_of(&job, node);
            /* Moves count with the padding of their last round. */
            uint64_t block = dcp_chunk_of(job.signature.count, traffic.rounds) * traffic.rounds;
            for (enum dcp_side side = DCP_IN; side < DCP_SIDES; side++) {
                uint64_t blocks = 0;
                for (uint32_t rank = node * local_ranks; rank < (node + 1) * local_ranks; rank++)
                    blocks += dcp_kind_blocks(&job.signature, side, rank, job.ranks);
                assert_true(traffic.copied[side] <= blocks * block * sizeof(float));
            }
        }
    }
}

/* What arrives to be reduced needs a buffer, and the node writes only its slice of the result. */
TEST(shared_memory_is_sent_and_received_where_it_lies) {
    for (size_t i = 0; i < DCP_LENGTH(kinds); i++) {
        struct dcp_sketch job = job_of(kinds[i], 16 * DCP_MIB, 8, 1, SHARED);
        struct traffic traffic = traffic_of(&job, 1);
        bool reduces = dcp_kind(kinds[i])->reduces;
        uint64_t results = kinds[i] == DC_OP_ALL_REDUCE ? traffic.bytes[DCP_IN] / 2 : 0;
        uint64_t relayed = kinds[i] == DC_OP_REDUCE ? traffic.written : 0;
        assert_int_equal(traffic.direct[DCP_IN], reduces ? results : traffic.bytes[DCP_IN]);
        assert_int_equal(traffic.direct[DCP_OUT], traffic.bytes[DCP_OUT] - relayed);
        assert_true(traffic.written <= 16 * DCP_MIB / 6);
        assert_true(reduces || traffic.scratch == 0);
    }
}

/* ---- Lanes */

/* Beyond 8 nodes, whole peers are dealt to the lanes, which may leave one an eighth more. */
TEST(every_gpu_sends_and_receives_its_share) {
    static const uint32_t sizes[] = {2, 3, 8, 10, 64, 512};
    for (size_t i = 0; i < DCP_LENGTH(kinds) * DCP_LENGTH(sizes); i++) {
        struct dcp_sketch job = job_of(kinds[i / DCP_LENGTH(sizes)], DCP_GIB,
                                       sizes[i % DCP_LENGTH(sizes)], GPUS, POOLS);
        struct traffic traffic = traffic_of(&job, 1);
        for (enum dcp_side side = DCP_IN; side < DCP_SIDES; side++)
            for (uint32_t device = 0; device < GPUS; device++)
                assert_true(traffic.by_device[side][device] <=
                            traffic.bytes[side] / GPUS * (job.ranks > 8 * GPUS ? 113 : 101) / 100);
    }
}

static const struct dcp_step *find_receive(const struct dcp_plan *plan, uint32_t node,
                                           uint8_t tag) {
    DCP_EACH_STEP (step, plan)
        if (step->kind == DCP_STEP_RECEIVE && step->node == node && step->tag == tag)
            return step;
    fail_msg("nothing is received from node %u with tag %u", node, tag);
    return NULL;
}

TEST(a_message_takes_the_same_lane_on_both_ends) {
    static const uint32_t sizes[] = {2, 5, 20, 64};
    for (size_t i = 0; i < DCP_LENGTH(kinds) * DCP_LENGTH(sizes) * 2; i++) {
        uint32_t nodes = sizes[i / 2 % DCP_LENGTH(sizes)];
        struct dcp_sketch job =
            job_of(kinds[i / 2 / DCP_LENGTH(sizes)], 64 * DCP_MIB, nodes, GPUS, POOLS);
        job.tree = i & 1;
        job.link.rails = GPUS;
        uint64_t rounds = traffic_of(&job, 0).rounds;
        struct dcp_plan *plans[] = {plan_for(&job, 0, rounds), plan_for(&job, 1, rounds)};
        uint32_t compared = 0;
        for (uint32_t from = 0; from < 2; from++) {
            DCP_EACH_STEP (send, plans[from]) {
                if (send->kind != DCP_STEP_SEND || send->node != !from)
                    continue;
                assert_int_equal(find_receive(plans[!from], from, send->tag)->device, send->device);
                compared++;
            }
        }
        assert_true(compared > 0);
        free(plans[0]);
        free(plans[1]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_gibibyte_on_512_nodes_travels_in_large_messages_and_bounded_memory),
        cmocka_unit_test(a_gpu_that_serves_all_ranks_keeps_to_its_bound),
        cmocka_unit_test(small_groups_get_no_more_room),
        cmocka_unit_test(a_tree_on_512_nodes_sends_at_most_64_messages_for_each_rail),
        cmocka_unit_test(a_tree_sends_few_bytes_more_on_any_number_of_nodes),
        cmocka_unit_test(small_operations_on_many_nodes_are_forwarded_where_that_is_cheaper),
        cmocka_unit_test(the_choice_follows_the_link),
        cmocka_unit_test(slow_links_get_enough_rounds_to_stay_busy),
        cmocka_unit_test(a_round_fills_a_long_link),
        cmocka_unit_test(private_memory_is_copied_at_most_once_each_way),
        cmocka_unit_test(shared_memory_is_sent_and_received_where_it_lies),
        cmocka_unit_test(every_gpu_sends_and_receives_its_share),
        cmocka_unit_test(a_message_takes_the_same_lane_on_both_ends),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
