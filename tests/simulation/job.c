#include "tests/simulation/job.h"

#include "proto/base/types.h"
#include "proto/planner/sketch.h"
#include "proto/wire/messages.h"
#include "tests/programs/property/reference.h"
#include "tests/simulation/cluster.h"

#include <inttypes.h>

/* Each rank's input repeats after this many elements, so the reference, which is slow, need reduce
 * no more. It is a prime, which the planner's chunks and slices are seldom multiples of. */
#define PERIOD ((size_t)251)

/* Of a job, so that plans that want too much fail the test and spare the machine. */
#define MOST_BYTES (4 * DCP_GIB)

struct rank {
    struct dcp_sketched_record record;
    char *buffers[DCP_SIDES];
    char *origins[1 + DCP_SIDES]; /* as in dcp_run: the workspace, and the buffers that it has */
    char *pattern;                /* of its input */
    uint64_t factor;
};

struct node {
    struct dcp_channel channel;
    const struct dcp_record *records[DCP_MAX_LOCAL_RANKS];
    char **origins[DCP_MAX_LOCAL_RANKS];
    char *pools[DCP_PEER_DEVICES];
};

struct world {
    const struct job *job;
    struct dcp_signature signature;
    size_t element;
    uint64_t random;
    struct team team;
    struct rank *ranks;
    struct node *nodes;
    struct dcp_run *runs; /* by node */
    char *reduced;        /* the pattern of the reduction's result */
    bool eager;
    void **allocations;
    size_t allocation_count, poisoned_bytes;
};

/* Memory that lasts as long as the world. Each piece is apart, so that ASan sees an overrun. */
static void *keep(struct world *world, void *memory) {
    if (world->allocation_count % 1024 == 0) {
        void **grown =
            realloc(world->allocations, (world->allocation_count + 1024) * sizeof(void *));
        CHECK(grown);
        world->allocations = grown;
    }
    CHECK(memory);
    return world->allocations[world->allocation_count++] = memory;
}

static char *poisoned(struct world *world, size_t size) {
    CHECK((world->poisoned_bytes += size) <= MOST_BYTES);
    return memset(keep(world, malloc(size + !size)), POISON, size);
}

/* ---- Patterns. One holds two periods, so that a period from any element on lies in one piece. */

static void set_element(const struct world *world, char *pattern, size_t index, uint64_t bits) {
    memcpy(pattern + index * world->element, &bits, world->element);
    memcpy(pattern + (index + PERIOD) * world->element, &bits, world->element);
}

static void draw_patterns(struct world *world) {
    dc_type type = world->signature.type;
    dc_reduction reduction = world->signature.reduction;
    uint64_t *terms = keep(world, zeroed(world->team.ranks * sizeof *terms));
    world->reduced = poisoned(world, 2 * PERIOD * world->element);
    for (int rank = 0; rank < world->team.ranks; rank++) {
        world->ranks[rank].pattern = poisoned(world, 2 * PERIOD * world->element);
        world->ranks[rank].factor = ordinary_element(&world->random, type);
    }
    for (size_t i = 0; i < PERIOD; i++) {
        for (int rank = 0; rank < world->team.ranks; rank++) {
            terms[rank] = ordinary_element(&world->random, type);
            set_element(world, world->ranks[rank].pattern, i, terms[rank]);
            if (reduction == DC_PREMUL_SUM)
                terms[rank] = reference_multiply(type, terms[rank], world->ranks[rank].factor);
        }
        if (reduction)
            set_element(world, world->reduced, i,
                        reference_reduce(&world->team, type, reduction, terms));
    }
}

static void fill(const struct world *world, char *to, const char *pattern, uint64_t count) {
    for (uint64_t at = 0; at < count; at += PERIOD)
        memcpy(to + at * world->element, pattern, dcp_min(PERIOD, count - at) * world->element);
}

/* The first element of a block that differs from the pattern from `first` on, or the block's count.
 */
static uint64_t find_difference(const struct world *world, const char *block, const char *pattern,
                                uint64_t first) {
    uint64_t count = world->signature.count, at = 0;
    size_t element = world->element;
    pattern += first % PERIOD * element;
    while (at < count &&
           memcmp(block + at * element, pattern, dcp_min(PERIOD, count - at) * element) == 0)
        at += PERIOD;
    while (at < count &&
           memcmp(block + at * element, pattern + at % PERIOD * element, element) == 0)
        at++;
    return dcp_min(at, count);
}

/* ---- Ranks and their buffers */

static void place_ranks(struct world *world, uint32_t *hosts) {
    const struct job *job = world->job;
    struct team *team = &world->team;
    for (uint32_t node = 0; node < job->nodes; node++) {
        size_t more = random_below(&world->random, job->most_ranks - job->fewest_ranks + 1);
        for (size_t i = 0; i < job->fewest_ranks + more; i++, team->ranks++) {
            CHECK(team->ranks < MAX_TEAM_RANKS);
            size_t other = job->scattered ? random_below(&world->random, team->ranks + 1)
                                          : (size_t)team->ranks;
            hosts[team->ranks] = hosts[other];
            hosts[other] = node;
        }
    }
    int *numbers = keep(world, zeroed(job->nodes * sizeof *numbers)); /* from 1 */
    for (int rank = 0; rank < team->ranks; rank++) {
        int *number = &numbers[hosts[rank]];
        *number = *number ? *number : ++team->nodes;
        team->node[rank] = *number - 1;
        hosts[rank] = (uint32_t)team->node[rank];
    }
}

static uint64_t blocks_of(const struct world *world, uint32_t rank, enum dcp_side side) {
    return dcp_kind_blocks(&world->signature, side, rank, (uint32_t)world->team.ranks);
}

static bool is_in_place(const struct world *world, uint32_t rank) {
    return world->ranks[rank].record.head.flags & DCP_IN_PLACE;
}

static void choose_space(struct world *world, struct dcp_buffer *buffer, enum memory memory,
                         uint32_t local_rank) {
    if (memory == MIXED)
        memory = (enum memory)random_below(&world->random, MIXED);
    else if (memory == MIXED_ON_HOST)
        memory = one_in(&world->random, 2) ? SHARED : PRIVATE;
    buffer->space = memory == SHARED ? DCP_SHARED : memory == PRIVATE ? DCP_PRIVATE : DCP_ON_DEVICE;
    buffer->device = buffer->space != DCP_ON_DEVICE ? DCP_ON_HOST
                     : memory == ONE_DEVICE         ? 0
                                                    : (int32_t)local_rank;
}

/* In place, the side with one block is this rank's block of the side with many. */
static void allocate_buffers(struct world *world, uint32_t number) {
    struct rank *rank = &world->ranks[number];
    uint64_t block = world->signature.count * world->element;
    uint64_t blocks[] = {blocks_of(world, number, DCP_IN), blocks_of(world, number, DCP_OUT)};
    char *both = is_in_place(world, number)
                     ? poisoned(world, dcp_max(blocks[DCP_IN], blocks[DCP_OUT]) * block)
                     : NULL;
    char **origin = rank->origins + 1;
    for (enum dcp_side side = DCP_IN; side < DCP_SIDES; side++)
        if (blocks[side])
            *origin++ = rank->buffers[side] =
                both ? both + (blocks[side] < blocks[!side] ? number * block : 0)
                     : poisoned(world, blocks[side] * block);
    fill(world, rank->buffers[DCP_IN], rank->pattern, blocks[DCP_IN] * world->signature.count);
}

static void post(struct world *world, uint32_t number, enum memory memory, uint32_t local_rank) {
    struct dcp_sketch sketch = {
        .signature = world->signature, .ranks = (uint32_t)world->team.ranks, .local_ranks = 1};
    struct dcp_sketched_record *record = &world->ranks[number].record;
    *record = dcp_sketch_record(&sketch, number);
    for (enum dcp_side side = DCP_IN; side < DCP_SIDES; side++)
        choose_space(world, &record->buffers[side], memory, local_rank);
    bool wants = world->job->in_place && (world->job->memory < MIXED || one_in(&world->random, 2));
    if (wants && record->head.buffers[DCP_IN] && record->head.buffers[DCP_OUT]) {
        record->head.flags |= DCP_IN_PLACE;
        record->buffers[DCP_OUT].space = record->buffers[DCP_IN].space;
        record->buffers[DCP_OUT].device = record->buffers[DCP_IN].device;
    }
    CHECK(dcp_record_is_valid(&record->head, dcp_record_size(&record->head), number, sketch.ranks));
    allocate_buffers(world, number);
}

/* ---- Nodes and their plans */

static struct dcp_topology topology_for(enum memory memory, const struct dcp_placement *placement) {
    struct dcp_topology topology = {.pools = memory == ONE_DEVICE};
    for (uint32_t device = 0; memory == LINKED_DEVICES && device < placement->local_ranks;
         device++) {
        topology.island[device] = 1;
        topology.pools |= 1U << device;
    }
    if (placement->nodes == 1)
        topology.pools = 0;
    return topology;
}

static void open_node(struct world *world, uint32_t number, const uint32_t *hosts) {
    const struct job *job = world->job;
    struct node *node = &world->nodes[number];
    struct dcp_placement *placement = &node->channel.placement;
    struct dcp_error error;
    CHECK(dcp_placement_init(placement, hosts, (uint32_t)world->team.ranks, number, &error) ==
          DC_OK);
    struct dcp_board *board = &node->channel.board;
    dcp_board_measure(board, DCP_VERSION_NEWEST, DCP_COLLECTIVES, placement);
    board->depth = 1; /* of the board, only the factors in the slots are read */
    board->slots =
        keep(world, aligned_alloc(DCP_LINE, (size_t)placement->local_ranks * board->slot_size));
    enum memory memory = job->memory == MIXED
                             ? (enum memory)random_below(&world->random, MEMORY_KINDS)
                             : job->memory;
    for (uint32_t local_rank = 0; local_rank < placement->local_ranks; local_rank++) {
        struct rank *rank = &world->ranks[dcp_rank_at(placement, local_rank)];
        post(world, dcp_rank_at(placement, local_rank), memory, local_rank);
        dcp_board_body(board, local_rank, 0)->factor = rank->factor;
        node->records[local_rank] = &rank->record.head;
        node->origins[local_rank] = rank->origins + 1;
    }
    world->runs[number] =
        (struct dcp_run){.channel = &node->channel,
                         .operation = {.placement = placement,
                                       .records = node->records,
                                       .exact = job->exact,
                                       .tree = job->tree,
                                       .topology = topology_for(memory, placement)},
                         .origins = node->origins};
}

static dc_status make_plan(const struct world *world, const struct dcp_routing *routing,
                           struct dcp_run *run, uint64_t rounds, struct dcp_error *error) {
    const struct dcp_planner *planner = world->job->planner ? world->job->planner : &dcp_planner;
    uint64_t shares = rounds == 1 ? DCP_PIPELINE : 1;
    struct dcp_plan_order order = {&run->operation, routing, rounds,
                                   shares * run->channel->board.scratch_round};
    struct dcp_plan *plan = NULL;
    DCP_TRY(planner->make(&order, &plan, error));
    free((void *)run->plan);
    run->plan = plan;
    return dcp_plan_is_valid(plan, plan->size)
               ? DC_OK
               : dcp_fail(error, DC_ERR_INVALID, "the plan of node %u is invalid",
                          run->operation.placement->node);
}

/* As daemons do, each node plans for itself, and again if another wants more rounds. */
static dc_status make_plans(struct world *world, struct dcp_error *error) {
    const struct job *job = world->job;
    struct dcp_routing routing;
    dcp_planner.route(&routing, job->nodes, (struct dcp_link){.rails = job->rails});
    if (job->algorithm != DCP_ALGORITHMS)
        dcp_routing_insist(&routing, job->algorithm);
    if (job->stripe_bytes)
        routing.stripe_bytes = job->stripe_bytes;
    if (job->never_eager)
        routing.eager_bytes = 0;
    CHECK(dcp_routing_is_valid(&routing));
    world->eager = job->nodes > 1 && dcp_is_eager(world->runs->operation.placement,
                                                  &world->signature, routing.eager_bytes);
    uint64_t rounds = world->eager ? 1 : job->least_rounds;
    for (struct dcp_run *run = world->runs; run < world->runs + job->nodes; run++) {
        DCP_TRY(make_plan(world, &routing, run, world->eager, error));
        rounds = dcp_max(rounds, run->plan->rounds);
    }
    for (struct dcp_run *run = world->runs; run < world->runs + job->nodes; run++)
        if (run->plan->rounds != rounds)
            DCP_TRY(make_plan(world, &routing, run, rounds, error));
    return DC_OK;
}

static void allocate_temporary_memory(struct world *world, struct dcp_run *run) {
    const struct dcp_plan *plan = run->plan;
    uint64_t parts = dcp_min(plan->rounds, DCP_PIPELINE);
    uint32_t pools = run->operation.topology.pools;
    char **in_pools = world->nodes[run->operation.placement->node].pools;
    if (pools)
        run->pools = in_pools;
    else
        run->scratch = poisoned(world, parts * plan->scratch);
    for (uint32_t device = 0; device < DCP_PEER_DEVICES; device++)
        if (pools >> device & 1)
            in_pools[device] = poisoned(world, parts * plan->scratch);
    for (uint32_t local_rank = 0; local_rank < run->operation.placement->local_ranks; local_rank++)
        if (plan->uses_workspace[local_rank])
            run->origins[local_rank][-1] = poisoned(world, parts * plan->workspace);
}

/* ---- The result */

/* The pattern that a block of a rank's buffer must show afterwards, from element *first on. NULL
 * for an input that the output replaces. */
static const char *due_in(const struct world *world, uint32_t rank, enum dcp_side side,
                          uint64_t block, uint64_t *first) {
    unsigned kind = world->signature.kind;
    bool collects = kind == DC_OP_ALL_GATHER || kind == DC_OP_GATHER || kind == DC_OP_ALL_TO_ALL;
    bool deals = kind == DC_OP_REDUCE_SCATTER || kind == DC_OP_SCATTER || kind == DC_OP_ALL_TO_ALL;
    if (side == DCP_IN) {
        *first = block * world->signature.count;
        bool replaced = is_in_place(world, rank) && (collects || !deals || block == rank);
        return replaced ? NULL : world->ranks[rank].pattern;
    }
    *first = deals ? rank * world->signature.count : 0;
    return world->signature.reduction
               ? world->reduced
               : world->ranks[collects ? block : world->signature.root].pattern;
}

static dc_status check_buffer(const struct world *world, uint32_t rank, enum dcp_side side,
                              struct dcp_error *error) {
    uint64_t count = world->signature.count, blocks = blocks_of(world, rank, side);
    for (uint64_t block = 0, first = 0; block < blocks; block++) {
        const char *due = due_in(world, rank, side, block, &first);
        const char *found = world->ranks[rank].buffers[side] + block * count * world->element;
        uint64_t at = due ? find_difference(world, found, due, first) : count;
        if (at == count)
            continue;
        uint64_t bits[2] = {0};
        memcpy(&bits[0], found + at * world->element, world->element);
        memcpy(&bits[1], due + (first + at) % PERIOD * world->element, world->element);
        return dcp_fail(error, DC_ERR_MISMATCH,
                        "element %" PRIu64 " of %s block %" PRIu64
                        " of rank %u on node %d is %#" PRIx64 ", not %#" PRIx64 ", after %" PRIu64
                        " rounds",
                        at, side == DCP_IN ? "input" : "output", block, rank,
                        world->team.node[rank], bits[0], bits[1], world->runs->plan->rounds);
    }
    return DC_OK;
}

static dc_status plan_run_and_check(struct world *world, struct dcp_error *error) {
    DCP_TRY(make_plans(world, error));
    for (uint32_t node = 0; node < world->job->nodes; node++)
        allocate_temporary_memory(world, &world->runs[node]);
    DCP_TRY(cluster_run(world->runs, world->job->nodes, world->eager, random_next(&world->random),
                        error));
    for (uint32_t rank = 0; rank < (uint32_t)world->team.ranks; rank++)
        for (enum dcp_side side = DCP_IN; side < DCP_SIDES; side++)
            DCP_TRY(check_buffer(world, rank, side, error));
    return DC_OK;
}

dc_status job_run(const struct job *job, struct dcp_error *error) {
    struct world world = {.job = job,
                          .signature = job->signature,
                          .element = dcp_type_size(job->signature.type),
                          .random = job->seed,
                          .team = {.exact = job->exact, .tree = job->tree}};
    uint32_t *hosts = keep(&world, zeroed(MAX_TEAM_RANKS * sizeof *hosts));
    place_ranks(&world, hosts);
    CHECK(world.team.ranks > 0);
    world.signature.root %= (uint32_t)world.team.ranks;
    world.ranks = keep(&world, zeroed(world.team.ranks * sizeof *world.ranks));
    world.nodes = keep(&world, zeroed(job->nodes * sizeof *world.nodes));
    world.runs = keep(&world, zeroed(job->nodes * sizeof *world.runs));
    draw_patterns(&world);
    for (uint32_t node = 0; node < job->nodes; node++)
        open_node(&world, node, hosts);

    dc_status status = plan_run_and_check(&world, error);

    for (uint32_t node = 0; node < job->nodes; node++) {
        free((void *)world.runs[node].plan);
        dcp_placement_free(&world.nodes[node].channel.placement);
    }
    for (size_t i = 0; i < world.allocation_count; i++)
        free(world.allocations[i]);
    free(world.allocations);
    return status;
}

void job_print(const struct job *job, FILE *out) {
    static const char *const memories[] = {"shared memory",
                                           "private memory",
                                           "one device",
                                           "unlinked devices",
                                           "linked devices",
                                           "mixed memory",
                                           [MIXED_ON_HOST] = "mixed host memory"};
    const struct dcp_signature *signature = &job->signature;
    fprintf(out,
            "%s%s of %" PRIu64
            " %s with reduction %u, on %s, among %u nodes with %u to %u %s ranks%s%s, "
            "by algorithm %u on %u rails with stripes of %" PRIu64 " B, in %" PRIu64
            " rounds or more\n",
            dcp_kind_name(signature->kind), job->in_place ? " in place" : "", signature->count,
            dcp_type_name(signature->type), signature->reduction, memories[job->memory], job->nodes,
            job->fewest_ranks, job->most_ranks, job->scattered ? "scattered" : "consecutive",
            job->exact ? ", exact" : "", job->tree ? ", as a tree" : "", (unsigned)job->algorithm,
            job->rails, job->stripe_bytes, job->least_rounds);
}
