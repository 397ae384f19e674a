#include "tests/engine/graph.h"

#include <stdlib.h>
#include <string.h>

#define MOST_SUMS                                                                  \
    (RANKS * (DCP_COUNTERS - 1)) /* each executor's last counter is for its output \
                                  */
#define MOST_TERMS 3
#define MOST_STEPS (2 * MOST_SUMS + RANKS + 1)
#define CELL_BYTES (MOST_COUNT * sizeof(int64_t))

struct graph {
    uint64_t rounds;
    uint32_t count;
    struct sum {
        uint32_t executor, counter, input, term_count, terms[MOST_TERMS];
        bool pinned, by_way_of_wait;
    } sums[MOST_SUMS];
    uint32_t results[RANKS]; /* the sum that each rank gets */
    bool pinned_results[RANKS];
};

static uint32_t draw(uint64_t *state, uint32_t bound) {
    *state = dcp_hash(*state, bound);
    return (uint32_t)((*state >> 32) * bound >> 32);
}

static struct graph graph_of(uint64_t count) {
    uint64_t state = count;
    struct graph graph = {.rounds = 1 + draw(&state, 3 * DCP_PIPELINE)};
    uint32_t used[RANKS] = {0};
    /* Without pinned steps, a rank can fall behind and find its operation done by the others. */
    bool pins = draw(&state, 2);
    for (uint32_t tries = 1 + draw(&state, MOST_SUMS); tries > 0; tries--) {
        struct sum sum = {.executor = draw(&state, RANKS)};
        if (used[sum.executor] == DCP_COUNTERS - 1)
            continue;
        sum.counter = used[sum.executor]++;
        sum.input = draw(&state, RANKS);
        sum.pinned = pins && draw(&state, 3) == 0;
        sum.term_count = graph.count ? draw(&state, MOST_TERMS + 1) : 0;
        sum.by_way_of_wait = sum.term_count && draw(&state, 2);
        for (uint32_t i = 0; i < sum.term_count; i++)
            sum.terms[i] = draw(&state, graph.count);
        graph.sums[graph.count++] = sum;
    }
    for (uint32_t rank = 0; rank < RANKS; rank++) {
        graph.results[rank] = draw(&state, graph.count);
        graph.pinned_results[rank] = pins && draw(&state, 2);
    }
    return graph;
}

void graph_expect(uint64_t count, uint64_t sequence, uint32_t rank, int64_t *output) {
    struct graph graph = graph_of(count);
    for (uint64_t element = 0; element < count; element++) {
        int64_t values[MOST_SUMS] = {0};
        for (uint32_t i = 0; i < graph.count; i++) {
            values[i] = input_of(sequence, graph.sums[i].input, element);
            for (uint32_t term = 0; term < graph.sums[i].term_count; term++)
                values[i] += values[graph.sums[i].terms[term]];
        }
        output[element] = values[graph.results[rank]];
    }
}

/* ---- The same as a plan */

struct block {
    struct dcp_plan head;
    struct dcp_step steps[MOST_STEPS];
    struct dcp_dependency dependencies[MOST_STEPS * (MOST_TERMS + 2)];
    struct dcp_move moves[MOST_SUMS + RANKS];
    struct dcp_operand operands[(MOST_SUMS + RANKS) * (MOST_TERMS + 2)];
    uint32_t counted[(RANKS + 1) * DCP_COUNTERS];
};

#define APPEND(block, table, ...)                               \
    ((block)->table[(block)->head.table.count] = (__VA_ARGS__), \
     (uint32_t)(block)->head.table.count++)

static struct dcp_operand user_buffer(uint32_t rank, enum dcp_side side) {
    return (struct dcp_operand){DCP_USER,    DCP_SHARED, (uint16_t)rank,
                                DCP_ON_HOST, side,       .box = DCP_NO_BOX};
}

static struct dcp_operand cell_of(const struct sum *sum) {
    return (struct dcp_operand){
        DCP_WORKSPACE, DCP_SHARED,        (uint16_t)sum->executor,
        DCP_ON_HOST,   .box = DCP_NO_BOX, .origin = (int64_t)(sum->counter * CELL_BYTES)};
}

/* The step depends on what was appended to the dependencies from `first` on. */
static uint32_t add_step(struct block *block, struct dcp_step step, uint32_t first) {
    step.dependencies = (struct dcp_range){first, (uint32_t)block->head.dependencies.count - first};
    block->head.kinds |= 1U << step.kind;
    uint32_t index = APPEND(block, steps, step);
    if (dcp_step_is_work(&step))
        block->counted[step.executor * DCP_COUNTERS + step.counter] = index;
    return index;
}

/* Its sources and its one target are the operands from `first` on. */
static struct dcp_range add_move(struct block *block, uint64_t count, uint32_t first) {
    uint64_t chunk = dcp_chunk_of(count, block->head.rounds);
    uint32_t sources = (uint32_t)block->head.operands.count - first - 1;
    struct dcp_move move = {{DC_INT64, DC_INT64, sources > 1 ? DC_SUM : 0, .divisor = 0},
                            .count = count,
                            .chunk = chunk,
                            .high = chunk,
                            .repeats = 1,
                            .operands = first,
                            .sources = sources,
                            .targets = 1,
                            .device = DCP_ON_HOST};
    return (struct dcp_range){APPEND(block, moves, move), 1};
}

static uint32_t add_sum(struct block *block, const struct graph *graph, const struct sum *sum,
                        const uint32_t *step_of, uint64_t count) {
    uint32_t first = (uint32_t)block->head.dependencies.count;
    uint32_t operands = APPEND(block, operands, user_buffer(sum->input, DCP_IN));
    for (uint32_t i = 0; i < sum->term_count; i++) {
        (void)APPEND(block, dependencies, (struct dcp_dependency){step_of[sum->terms[i]], 0});
        (void)APPEND(block, operands, cell_of(&graph->sums[sum->terms[i]]));
    }
    (void)APPEND(block, operands, cell_of(sum));
    if (!sum->term_count)
        (void)APPEND(block, dependencies, (struct dcp_dependency){DCP_NO_STEP, DCP_PIPELINE});
    if (sum->by_way_of_wait) {
        uint32_t wait = add_step(block, (struct dcp_step){.kind = DCP_STEP_WAIT}, first);
        first = APPEND(block, dependencies, (struct dcp_dependency){wait, 0});
    }
    struct dcp_step step = {.kind = sum->term_count ? DCP_STEP_REDUCE : DCP_STEP_COPY,
                            .flags = sum->pinned ? DCP_STEP_PINNED : 0,
                            .counter = (uint8_t)sum->counter,
                            .executor = (uint16_t)sum->executor,
                            .moves = add_move(block, count, operands)};
    return add_step(block, step, first);
}

static void add_result(struct block *block, const struct graph *graph, uint32_t rank,
                       const uint32_t *step_of, uint64_t count) {
    uint32_t operands = APPEND(block, operands, cell_of(&graph->sums[graph->results[rank]]));
    (void)APPEND(block, operands, user_buffer(rank, DCP_OUT));
    struct dcp_step step = {.kind = DCP_STEP_COPY,
                            .flags = graph->pinned_results[rank] ? DCP_STEP_PINNED : 0,
                            .counter = DCP_COUNTERS - 1,
                            .executor = (uint16_t)rank,
                            .moves = add_move(block, count, operands)};
    add_step(
        block, step,
        APPEND(block, dependencies, (struct dcp_dependency){step_of[graph->results[rank]], 0}));
}

static void add_last_step(struct block *block) {
    uint32_t first = (uint32_t)block->head.dependencies.count;
    for (uint32_t step = 0; step < block->head.steps.count; step++)
        (void)APPEND(block, dependencies, (struct dcp_dependency){step, 0});
    uint32_t last = add_step(block, (struct dcp_step){.kind = DCP_STEP_WAIT}, first);
    for (uint32_t i = 0; i < first; i++)
        if (block->dependencies[i].lag)
            block->dependencies[i].step = last;
}

static dc_status make_plan(const struct dcp_plan_order *order, struct dcp_plan **plan,
                           struct dcp_error *error) {
    uint64_t count = order->operation->records[0]->signature.count;
    struct graph graph = graph_of(count);
    struct block *block = calloc(1, sizeof *block);
    if (!block)
        return dcp_fail_memory(error);
    block->head =
        (struct dcp_plan){.format = DCP_PLAN_FORMAT,
                          .size = sizeof *block,
                          .rounds = graph.rounds,
                          .workspace = DCP_COUNTERS * CELL_BYTES,
                          .counters = DCP_COUNTERS,
                          .executors = RANKS + 1,
                          .widest = MOST_TERMS + 2,
                          .steps.offset = offsetof(struct block, steps),
                          .dependencies.offset = offsetof(struct block, dependencies),
                          .moves.offset = offsetof(struct block, moves),
                          .operands.offset = offsetof(struct block, operands),
                          .counted = {offsetof(struct block, counted), DCP_LENGTH(block->counted)}};
    memset(block->head.uses_workspace, 1, RANKS);
    memset(block->counted, 0xff, sizeof block->counted);
    uint32_t step_of[MOST_SUMS] = {0};
    for (uint32_t i = 0; i < graph.count; i++)
        step_of[i] = add_sum(block, &graph, &graph.sums[i], step_of, count);
    for (uint32_t rank = 0; rank < RANKS; rank++)
        add_result(block, &graph, rank, step_of, count);
    add_last_step(block);
    *plan = &block->head;
    return DC_OK;
}

const struct dcp_planner graph_planner = {.make = make_plan};
