/* Executes the plans of all nodes, at sizes of cluster that no test could start, and checks every
 * value. Usage: simulation_test [PATTERN_OF_TEST_NAMES]
 *
 * DCD_SIMULATION_SEED repeats one drawn job, and DCD_SIMULATION_JOBS draws more of them. */
#include "proto/base/types.h"
#include "proto/planner/sketch.h"
#include "tests/programs/property/reference.h"
#include "tests/simulation/job.h"
#include "tests/unit/unit.h"

#include <inttypes.h>

static const dc_op_kind kinds[] = {DC_OP_ALL_REDUCE, DC_OP_REDUCE_SCATTER, DC_OP_REDUCE,
                                   DC_OP_ALL_GATHER, DC_OP_BROADCAST,      DC_OP_ALL_TO_ALL,
                                   DC_OP_GATHER,     DC_OP_SCATTER};

static void passes(const struct job *job) {
    struct dcp_error error;
    if (job_run(job, &error) == DC_OK)
        return;
    job_print(job, stderr);
    fail_msg("with seed %" PRIu64 ": %s", job->seed, error.text);
}

static struct job float_job(dc_op_kind kind, uint64_t count, uint32_t nodes, uint32_t local_ranks,
                            enum memory memory) {
    return (struct job){.signature = {.kind = kind,
                                      .type = DC_FLOAT32,
                                      .reduction = dcp_kind(kind)->reduces ? DC_SUM : 0,
                                      .root = dcp_kind_is_rooted(dcp_kind(kind)) ? 2077 : 0,
                                      .count = count},
                        .nodes = nodes,
                        .fewest_ranks = local_ranks,
                        .most_ranks = local_ranks,
                        .memory = memory,
                        .algorithm = DCP_ALGORITHMS};
}

/* ---- Drawn jobs */

#define DRAW(random, array) (array)[random_below(random, LENGTH(array))]

static void draw_arithmetic(uint64_t *random, struct dcp_signature *signature) {
    static const dc_type types[] = {DC_FLOAT32, DC_FLOAT32, DC_BFLOAT16,    DC_FLOAT16,
                                    DC_FLOAT64, DC_INT32,   DC_FLOAT8_E5M2, DC_UINT8};
    static const dc_reduction reductions[] = {DC_SUM, DC_SUM, DC_AVG, DC_PREMUL_SUM, DC_MAX};
    signature->type = DRAW(random, types);
    if (signature->reduction)
        signature->reduction = DRAW(random, reductions);
}

/* Up to a size at which all buffers together have about `bytes`. Half are near that size, and the
 * rest are spread over the powers of two below it. */
static uint64_t draw_count(uint64_t *random, const struct job *job, uint64_t bytes) {
    const struct dcp_kind *kind = dcp_kind(job->signature.kind);
    uint64_t ranks = job->nodes * (job->fewest_ranks + job->most_ranks) / 2;
    bool square = (kind->many[DCP_IN] || kind->many[DCP_OUT]) && !dcp_kind_is_rooted(kind);
    uint64_t most = bytes / (square ? ranks * ranks : ranks) / dcp_type_size(job->signature.type);
    most >>= one_in(random, 2) ? 0 : random_below(random, 16);
    return 1 + most / 2 + random_below(random, most / 2);
}

/* The seed's lowest digits walk through the kinds, the memories and the sizes of cluster. */
static struct job draw_job(uint64_t seed) {
    static const uint32_t nodes[] = {1, 2, 3, 8, 9, 10, 17, 63, 65, 100, 24};
    uint64_t random = seed;
    struct job job = float_job(kinds[seed % LENGTH(kinds)], 0, nodes[seed % LENGTH(nodes)], 1,
                               (enum memory)(seed / LENGTH(kinds) % MEMORY_KINDS));
    job.signature.root *= (uint32_t)random_below(&random, 4096);
    job.most_ranks = one_in(&random, 3) ? 1 : 2 + random_below(&random, job.nodes < 20 ? 7 : 2);
    job.fewest_ranks = one_in(&random, 2) ? 1 : job.most_ranks;
    job.scattered = one_in(&random, 3);
    job.in_place = one_in(&random, 2);
    job.exact = one_in(&random, 8);
    job.tree = !job.exact && one_in(&random, 2);
    job.algorithm = (enum dcp_algorithm)random_below(&random, DCP_ALGORITHMS + 1);
    job.never_eager = one_in(&random, 3);
    job.rails = 1 + (uint32_t)random_below(&random, 8);
    job.stripe_bytes = one_in(&random, 4) ? 0 : 8 << random_below(&random, 8);
    job.least_rounds = one_in(&random, 3) ? 0 : 2 + random_below(&random, 9);
    draw_arithmetic(&random, &job.signature);
    job.signature.count = draw_count(&random, &job, 3 * DCP_MIB);
    if (job.memory == MIXED && one_in(&random, 2))
        job.memory = MIXED_ON_HOST;
    /* Only blocks of this size travel without a copy. */
    if (job.nodes * job.most_ranks <= 12 && one_in(&random, 3))
        job.signature.count += dcp_tuning.zero_copy_bytes / dcp_type_size(job.signature.type);
    job.seed = seed;
    return job;
}

static uint64_t setting(const char *name, uint64_t otherwise) {
    const char *text = getenv(name);
    return text ? strtoull(text, NULL, 10) : otherwise;
}

TEST(drawn_jobs_give_the_reference_bits) {
    uint64_t first = setting("DCD_SIMULATION_SEED", 0);
    uint64_t jobs = setting("DCD_SIMULATION_JOBS", first ? 1 : 528); /* every combination once */
    for (uint64_t seed = first; seed < first + jobs; seed++) {
        struct job job = draw_job(seed);
        passes(&job);
    }
}

/* ---- Chosen jobs */

/* Blocks that are large enough to travel straight from inputs and into outputs. */
TEST(large_shared_blocks_need_no_copy_and_survive_that) {
    for (size_t i = 0; i < 4 * LENGTH(kinds); i++) {
        dc_op_kind kind = kinds[i / 4];
        bool many = dcp_kind(kind)->many[DCP_IN] || dcp_kind(kind)->many[DCP_OUT];
        uint32_t nodes = i & 2 ? 10 : 3;
        struct job job = float_job(kind, (many ? 1 : nodes) * 33001, nodes, 1, SHARED);
        job.in_place = i & 1;
        job.tree = i & 2;
        job.least_rounds = 7;
        job.seed = i;
        passes(&job);
    }
}

/* Likewise where some ranks have other memory, and the lanes give each rank's block a message. */
TEST(large_blocks_in_mixed_memory) {
    for (size_t i = 0; i < 24 * LENGTH(kinds); i++) {
        dc_op_kind kind = kinds[i % LENGTH(kinds)];
        uint32_t nodes = 2 + i / LENGTH(kinds) % 2;
        bool many = dcp_kind(kind)->many[DCP_IN] || dcp_kind(kind)->many[DCP_OUT];
        struct job job = float_job(kind, (many ? 1 : nodes) * 33001, nodes, 2, MIXED_ON_HOST);
        job.fewest_ranks = 1 + i / LENGTH(kinds) % 3 / 2;
        job.in_place = true;
        job.seed = i;
        passes(&job);
    }
}

/* With the algorithm and the stripes that a gibibyte has on 8 rails. */
static struct job on_512_nodes(dc_op_kind kind, uint64_t count, enum memory memory, bool tree) {
    struct job job = float_job(kind, count, 512, 8, memory);
    struct dcp_sketch large = {.planner = &dcp_planner,
                               .signature = job.signature,
                               .ranks = 4096,
                               .local_ranks = 8,
                               .tree = tree};
    bool many = dcp_kind(kind)->many[DCP_IN] || dcp_kind(kind)->many[DCP_OUT];
    large.signature.count = DCP_GIB / sizeof(float) / (many ? large.ranks : 1);
    job.algorithm = dcp_sketch_algorithm(&large);
    assert_int_not_equal(job.algorithm, DCP_ALGORITHMS);
    job.never_eager = true;
    job.rails = 8;
    job.stripe_bytes = 64;
    job.in_place = true;
    job.tree = tree;
    job.least_rounds = DCP_PIPELINE + 1;
    return job;
}

/* Each round has half a million messages. */
TEST(all_reduce_on_512_nodes_of_8_ranks) {
    struct job job = on_512_nodes(DC_OP_ALL_REDUCE, 4001, SHARED, false);
    job.least_rounds = 2;
    passes(&job);
}

TEST(all_reduce_as_a_tree_on_512_nodes_of_8_devices) {
    struct job job = on_512_nodes(DC_OP_ALL_REDUCE, 20011, LINKED_DEVICES, true);
    passes(&job);
}

/* Each both as a gibibyte travels, and forwarded. */
TEST(slow_every_collective_on_512_nodes_of_8_ranks) {
    static const enum memory memories[] = {LINKED_DEVICES, PRIVATE, SHARED};
    for (size_t i = 0; i < 2 * LENGTH(kinds); i++) {
        const struct dcp_kind *kind = dcp_kind(kinds[i / 2]);
        bool many = kind->many[DCP_IN] || kind->many[DCP_OUT], tree = i % 2;
        uint64_t count = !many ? 20011 : dcp_kind_is_rooted(kind) ? 17 : 5;
        struct job job = on_512_nodes(kinds[i / 2], count, memories[i % LENGTH(memories)], tree);
        job.algorithm = tree ? DCP_FORWARDED : job.algorithm;
        passes(&job);
    }
}

/* ---- The simulation itself must notice a faulty plan. */

static void (*sabotage)(struct dcp_plan *plan, struct dcp_step *step);

static dc_status make_faulty(const struct dcp_plan_order *order, struct dcp_plan **plan,
                             struct dcp_error *error) {
    DCP_TRY(dcp_planner.make(order, plan, error));
    DCP_EACH_STEP (step, *plan)
        sabotage(*plan, (struct dcp_step *)step);
    return DC_OK;
}

static void send_at_once(struct dcp_plan *plan, struct dcp_step *step) {
    (void)plan;
    step->dependencies.count *= step->kind != DCP_STEP_SEND;
}

static void set_lags(struct dcp_plan *plan, const struct dcp_step *step, uint32_t lag) {
    struct dcp_dependency *first =
        (struct dcp_dependency *)dcp_plan_dependencies(plan) + step->dependencies.first;
    for (struct dcp_dependency *it = first; it < first + step->dependencies.count; it++)
        it->lag = it->lag ? lag : 0;
}

static void reuse_too_soon(struct dcp_plan *plan, struct dcp_step *step) {
    set_lags(plan, step, DCP_PIPELINE + 1);
}

/* The first hop's receives then wait for the second hop's sends, which wait for them. */
static void swap_tags(struct dcp_plan *plan, struct dcp_step *step) {
    (void)plan;
    step->tag ^= step->kind == DCP_STEP_SEND;
}

static void mistake_the_tag(struct dcp_plan *plan, struct dcp_step *step) {
    (void)plan;
    step->tag += step->kind == DCP_STEP_SEND;
}

static dc_status make_exact(const struct dcp_plan_order *order, struct dcp_plan **plan,
                            struct dcp_error *error) {
    struct dcp_operation operation = *order->operation;
    struct dcp_plan_order changed = *order;
    operation.exact = true;
    changed.operation = &operation;
    return dcp_planner.make(&changed, plan, error);
}

static void fails(struct dcp_planner planner, const char *words) {
    struct job job = float_job(DC_OP_ALL_REDUCE, 100000, 5, 2, PRIVATE);
    job.least_rounds = 40;
    job.planner = &planner;
    struct dcp_error error;
    assert_int_not_equal(job_run(&job, &error), DC_OK);
    if (!strstr(error.text, words))
        fail_msg("\"%s\" lacks \"%s\"", error.text, words);
}

TEST(faulty_plans_are_caught) {
    fails((struct dcp_planner){.make = make_exact}, "of output block");
    sabotage = send_at_once;
    fails((struct dcp_planner){.make = make_faulty}, "of output block");
    sabotage = reuse_too_soon;
    fails((struct dcp_planner){.make = make_faulty}, "of output block");
    sabotage = mistake_the_tag;
    fails((struct dcp_planner){.make = make_faulty}, "without a receive");
    sabotage = swap_tags;
    fails((struct dcp_planner){.make = make_faulty}, "deadlock");
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(faulty_plans_are_caught),
        cmocka_unit_test(drawn_jobs_give_the_reference_bits),
        cmocka_unit_test(large_shared_blocks_need_no_copy_and_survive_that),
        cmocka_unit_test(large_blocks_in_mixed_memory),
        cmocka_unit_test(all_reduce_on_512_nodes_of_8_ranks),
        cmocka_unit_test(all_reduce_as_a_tree_on_512_nodes_of_8_devices),
        cmocka_unit_test(slow_every_collective_on_512_nodes_of_8_ranks),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    else
        cmocka_set_skip_filter("slow_*");
    return cmocka_run_group_tests(tests, NULL, NULL);
}
