/* Prints what every process at a board of protocol 1 must work out alike, and no header shows. The
 * plans are hashed in the terms of release 0.1.0, which had phases and mailboxes instead of steps.
 */
#include "proto/planner/builder.h"
#include "proto/planner/sketch.h"
#include "proto/v1/planner.h"

#include <inttypes.h>
#include <stdlib.h>

#define MOST_NODES 10

#define HASH(hash, ...) \
    hash_all(hash, (const uint64_t[]){__VA_ARGS__}, DCP_LENGTH(((const uint64_t[]){__VA_ARGS__})))

static uint64_t hash_all(uint64_t hash, const uint64_t *values, size_t count) {
    for (size_t i = 0; i < count; i++)
        hash = dcp_hash(hash, values[i]);
    return hash;
}

/* The transfers of a plan, by hop, side and node. */
struct mailboxes {
    const struct dcp_step *steps[DCP_HOPS * DCP_SIDES * MOST_NODES];
    uint32_t count;
};

static struct mailboxes mailboxes_of(const struct dcp_plan *plan, uint32_t nodes) {
    struct mailboxes mailboxes = {.count = DCP_HOPS * DCP_SIDES * nodes};
    DCP_EACH_STEP (step, plan) {
        enum dcp_side side = step->kind == DCP_STEP_SEND ? DCP_OUT : DCP_IN;
        if (dcp_step_is_transfer(step))
            mailboxes.steps[(step->tag * DCP_SIDES + side) * nodes + step->node] = step;
    }
    return mailboxes;
}

/* An operand in the scratch had the number of its mailbox, plus 1. */
static uint64_t buffer_of(const struct dcp_operand *operand, const struct mailboxes *mailboxes) {
    for (uint32_t i = 0; operand->store == DCP_SCRATCH && i < mailboxes->count; i++)
        if (mailboxes->steps[i] &&
            (uint64_t)operand->origin - mailboxes->steps[i]->offset < mailboxes->steps[i]->size)
            return i + 1;
    return operand->buffer;
}

/* Whether a move bypasses the cache concerns only the process that runs it. */
static uint64_t hash_move(uint64_t hash, const struct dcp_plan *plan, const struct dcp_step *step,
                          const struct dcp_move *move, const struct mailboxes *mailboxes) {
    for (uint32_t repeat = 0; repeat < move->repeats; repeat++) {
        hash = HASH(hash, (step->flags & DCP_STEP_PINNED) != 0, move->reducer.source_type,
                    move->reducer.target_type, move->reducer.reduction, move->count, move->chunk,
                    move->low, move->high, move->sources,
                    step->counter * plan->executors + step->executor, move->device);
        for (uint32_t i = 0; i < move->sources + move->targets; i++) {
            struct dcp_operand operand =
                dcp_operand_in(&dcp_plan_operands(plan)[move->operands + i], repeat);
            hash = HASH(hash, operand.store, operand.local_rank, buffer_of(&operand, mailboxes),
                        operand.origin, operand.start);
        }
    }
    return hash;
}

/* An empty mailbox lay where the one before it ended. */
static uint64_t hash_mailboxes(uint64_t hash, const struct dcp_plan *plan,
                               const struct mailboxes *mailboxes) {
    uint64_t end = plan->peer_buffers;
    for (uint32_t i = 0; i < mailboxes->count; i++) {
        struct dcp_step empty = {.offset = dcp_round_up(end, 8)};
        const struct dcp_step *step = mailboxes->steps[i] ? mailboxes->steps[i] : &empty;
        hash = HASH(hash, step->offset, step->size,
                    step->moves.count ? dcp_plan_moves(plan)[step->moves.first].count : 0);
        end = step->offset + step->size;
    }
    return hash;
}

static uint64_t hash_plan(uint64_t hash, const struct dcp_sketch *sketch) {
    struct dcp_plan *plan = NULL;
    struct dcp_error error;
    bool eager = false;
    if (dcp_sketch_plan(sketch, 0, 0, &plan, &eager, &error) != DC_OK) {
        fprintf(stderr, "%s\n", error.text);
        exit(1);
    }
    struct mailboxes mailboxes =
        mailboxes_of(plan, (uint32_t)dcp_divide_up(sketch->ranks, sketch->local_ranks));
    unsigned phases = 0;
    DCP_EACH_STEP (step, plan)
        if (dcp_step_has_counter(step))
            phases |= 1U << step->counter;
    hash = HASH(hash, eager, plan->rounds, plan->scratch, plan->workspace, phases);
    DCP_EACH_STEP (step, plan)
        for (uint32_t i = 0; dcp_step_is_work(step) && i < step->moves.count; i++)
            hash = hash_move(hash, plan, step, &dcp_plan_moves(plan)[step->moves.first + i],
                             &mailboxes);
    hash = hash_mailboxes(hash, plan, &mailboxes);
    free(plan);
    return hash;
}

/* The planner's thresholds are powers of 2, so each is passed from both sides. */
static uint64_t hash_sizes(uint64_t hash, struct dcp_sketch sketch) {
    for (uint64_t count = 1; count <= 64 * DCP_MIB; count *= 2) {
        for (uint64_t more = 0; more < 2; more++) {
            sketch.signature.count = count + more;
            sketch.signature.type = DC_FLOAT32;
            hash = hash_plan(hash, &sketch);
            sketch.signature.type = DC_BFLOAT16;
            hash = hash_plan(hash, &sketch);
        }
    }
    return hash;
}

static void print_plans(unsigned kind, uint32_t ranks, uint32_t local_ranks) {
    struct dcp_sketch sketch = {
        .planner = &dcp_v1_planner,
        .signature = {.kind = (uint8_t)kind, .reduction = dcp_kind(kind)->reduces ? DC_SUM : 0},
        .ranks = ranks,
        .local_ranks = local_ranks};
    const enum dcp_space spaces[] = {DCP_PRIVATE, DCP_SHARED, DCP_ON_DEVICE};
    printf("plans of %s, %u ranks, %u a node:", dcp_kind(kind)->name, ranks, local_ranks);
    for (size_t i = 0; i < DCP_LENGTH(spaces); i++) {
        sketch.space = spaces[i];
        printf(" %08" PRIx32, (uint32_t)hash_sizes(0, sketch));
    }
    sketch.own_devices = true;
    sketch.topology = (struct dcp_topology){.island = {1, 1, 1}, .pools = local_ranks <= 3};
    printf(" %08" PRIx32 "\n", (uint32_t)hash_sizes(0, sketch));
}

static void print_board(const char *name, uint64_t channel, uint32_t ranks, uint32_t local_ranks) {
    struct dcp_board board;
    dcp_board_measure(&board, 1, channel,
                      &(struct dcp_placement){.ranks = ranks, .local_ranks = local_ranks});
    char *base = malloc(board.size);
    dcp_board_attach(&board, ranks, base);
    printf("board of %s: depth %u, seats at %td, slots at %td, journals at %td, "
           "second region at %td, %" PRIu64 " bytes\n",
           name, board.depth, (char *)board.cursors - base, (char *)board.slots - base,
           (char *)board.recorders - base, dcp_board_region(&board, 1) - base, board.size);
    free(base);
}

int main(void) {
    static const struct {
        uint32_t ranks, local_ranks;
    } placements[] = {{2, 2}, {5, 5}, {2, 1}, {7, 3}, {20, 2}};
    for (unsigned kind = DC_OP_ALL_REDUCE; kind <= DC_OP_ALL_TO_ALL; kind++)
        for (size_t i = 0; i < DCP_LENGTH(placements); i++)
            print_plans(kind, placements[i].ranks, placements[i].local_ranks);
    print_board("a group", DCP_COLLECTIVES, 100, 3);
    print_board("a pair", DCP_PAIR(0, 1), 2, 2);
    static struct dcp_slot slot;
    dcp_slot_reset_claims(&slot.body, 5);
    printf("unclaimed step of operation 5: %" PRIx64 "\n", (uint64_t)slot.body.claims[0]);
    printf("hash of 1, 2, 3: %" PRIx64 "\n", HASH(0, 1, 2, 3));
    return 0;
}
