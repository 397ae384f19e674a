#include "tests/programs/property/case.h"

/* A block repeats after this many elements, which keeps the reference cheap for large ones. It is
 * a prime, so a tile or chunk in the wrong place still shows. */
#define PERIOD 1021

enum holder {
    NOBODY,
    EVERYONE,
    ROOT,
    TARGET
};

static const struct {
    const char *name;
    enum holder holder[SIDES];
    bool per_rank[SIDES];
    bool reduces;
} kinds[] = {
    [DC_OP_BARRIER] = {"barrier", {NOBODY, NOBODY}, {false, false}, false},
    [DC_OP_ALL_REDUCE] = {"all_reduce", {EVERYONE, EVERYONE}, {false, false}, true},
    [DC_OP_REDUCE] = {"reduce", {EVERYONE, ROOT}, {false, false}, true},
    [DC_OP_BROADCAST] = {"broadcast", {ROOT, EVERYONE}, {false, false}, false},
    [DC_OP_ALL_GATHER] = {"all_gather", {EVERYONE, EVERYONE}, {false, true}, false},
    [DC_OP_REDUCE_SCATTER] = {"reduce_scatter", {EVERYONE, EVERYONE}, {true, false}, true},
    [DC_OP_GATHER] = {"gather", {EVERYONE, ROOT}, {false, true}, false},
    [DC_OP_SCATTER] = {"scatter", {ROOT, EVERYONE}, {true, false}, false},
    [DC_OP_ALL_TO_ALL] = {"all_to_all", {EVERYONE, EVERYONE}, {true, true}, false},
    [DC_OP_ALL_GATHER_V] = {"all_gather_v", {EVERYONE, EVERYONE}, {false, true}, false},
    [DC_OP_REDUCE_SCATTER_V] = {"reduce_scatter_v", {EVERYONE, EVERYONE}, {true, false}, true},
    [DC_OP_GATHER_V] = {"gather_v", {EVERYONE, ROOT}, {false, true}, false},
    [DC_OP_SCATTER_V] = {"scatter_v", {ROOT, EVERYONE}, {true, false}, false},
    [DC_OP_ALL_TO_ALL_V] = {"all_to_all_v", {EVERYONE, EVERYONE}, {true, true}, false},
    [DC_OP_SEND] = {"message", {ROOT, TARGET}, {false, false}, false},
};

/* ---- What an operation means ----------------------------------------------------------------- */

bool is_uneven(const struct operation *operation) {
    return operation->kind >= DC_OP_ALL_GATHER_V && operation->kind <= DC_OP_ALL_TO_ALL_V;
}

bool is_per_rank(const struct operation *operation, enum side side) {
    return kinds[operation->kind].per_rank[side];
}

int block_total(const struct operation *operation, int rank, enum side side) {
    enum holder holder = kinds[operation->kind].holder[side];
    if (holder == NOBODY || (holder == ROOT && rank != operation->root) ||
        (holder == TARGET && rank != operation->target))
        return 0;
    return is_per_rank(operation, side) ? operation->team->ranks * operation->parts : 1;
}

struct source {
    int rank, block;
};

/* The input block that an output block copies. A reduction reduces that block of every rank. */
static struct source source_of(const struct operation *operation, int rank, int block) {
    int parts = operation->parts;
    return (struct source){
        .rank = is_per_rank(operation, OUT) ? block / parts : operation->root,
        .block = is_per_rank(operation, IN) ? rank * parts + block % parts : 0,
    };
}

size_t block_count(const struct operation *operation, int rank, enum side side, int block) {
    if (!is_uneven(operation))
        return operation->count;
    struct source source =
        side == IN ? (struct source){rank, block} : source_of(operation, rank, block);
    return operation->counts[operation->reduction ? 0 : source.rank][source.block];
}

static uint64_t input_element(const struct operation *operation, int rank, int block, size_t i) {
    uint64_t random = operation->data_seed + ((uint64_t)rank * MAX_BLOCKS + block) * PERIOD + i;
    return random_element(&random, operation->type);
}

uint64_t factor_of(const struct operation *operation, int rank) {
    uint64_t random = ~operation->data_seed + (uint64_t)rank;
    return random_element(&random, operation->type);
}

static uint64_t output_element(const struct operation *operation, int rank, int block, size_t i) {
    struct source source = source_of(operation, rank, block);
    if (!operation->reduction)
        return input_element(operation, source.rank, source.block, i);
    uint64_t by_rank[MAX_RANKS];
    for (int peer = 0; peer < operation->team->ranks; peer++) {
        by_rank[peer] = input_element(operation, peer, source.block, i);
        if (operation->reduction == DC_PREMUL_SUM)
            by_rank[peer] =
                reference_multiply(operation->type, by_rank[peer], factor_of(operation, peer));
    }
    return reference_reduce(operation->team, operation->type, operation->reduction, by_rank);
}

char *block_contents(const struct operation *operation, int rank, enum side side, int block) {
    size_t count = block_count(operation, rank, side, block), size = dc_type_size(operation->type);
    char *contents = zeroed(count * size);
    for (size_t i = 0; i < count && i < PERIOD; i++) {
        uint64_t bits = (side == IN ? input_element : output_element)(operation, rank, block, i);
        memcpy(contents + i * size, &bits, size);
    }
    for (size_t i = PERIOD; i < count; i += PERIOD)
        memcpy(contents + i * size, contents, (count - i < PERIOD ? count - i : PERIOD) * size);
    return contents;
}

void describe_operation(const struct operation *operation, FILE *out) {
    fprintf(out, "%s of %s, reduction %d, root %d, target %d, parts %d, count %zu",
            kinds[operation->kind].name, dc_type_name(operation->type), operation->reduction,
            operation->root, operation->target, operation->parts, operation->count);
}

/* ---- Drawing --------------------------------------------------------------------------------- */

/* A number with many small factors, which can take a shape of many dimensions. */
static size_t draw_smooth(uint64_t *random, size_t most) {
    size_t count = 1;
    for (size_t factor; count * (factor = 2 + random_below(random, 4)) <= most;)
        count *= factor;
    return count;
}

/* Elements for one of `blocks` blocks. Sizes gather where the product changes its method, for the
 * block or for all of them together. */
static size_t draw_count(uint64_t *random, dc_type type, size_t blocks) {
    static const size_t edges[] = {4 * KIB,  4 * KIB,  8 * KIB,   16 * KIB, 21 * KIB,
                                   32 * KIB, 64 * KIB, 256 * KIB, 512 * KIB};
    size_t size = dc_type_size(type), roll = random_below(random, 40);
    if (roll < 4)
        return roll / 2;
    if (roll < 12)
        return 2 * random_below(random, 150) + 1;
    if (roll < 20)
        return draw_smooth(random, (256 << random_below(random, 12)) / size / blocks);
    if (roll < 39) {
        size_t edge = edges[random_below(random, LENGTH(edges))] / size;
        return (one_in(random, 2) ? edge : edge / blocks) + random_below(random, 5) - 2;
    }
    return (MIB + random_below(random, 4 * MIB)) / size / blocks;
}

static void draw_uneven_counts(uint64_t *random, struct operation *operation) {
    int ranks = operation->team->ranks, parts = operation->parts;
    bool all_small = one_in(random, 3);
    operation->count = 0;
    for (int rank = 0; rank < ranks; rank++)
        for (int block = 0; block < ranks * parts; block++) {
            size_t count = all_small ? random_below(random, 40)
                                     : draw_count(random, operation->type, (size_t)ranks * parts);
            operation->counts[rank][block] = one_in(random, 5) ? 0 : count;
            if (operation->symmetric && block / parts < rank)
                operation->counts[rank][block] =
                    operation->counts[block / parts][rank * parts + block % parts];
        }
}

/* The two sums take more paths than the others. */
static dc_reduction draw_reduction(uint64_t *random) {
    if (one_in(random, 4))
        return DC_SUM;
    return one_in(random, 4) ? DC_PREMUL_SUM : 1 + random_below(random, DC_BXOR);
}

static struct operation *draw_operation(uint64_t *random, const struct team *team, dc_op_kind kind,
                                        struct test_case *drawn) {
    struct operation *operation = &drawn->operations[drawn->count++];
    *operation = (struct operation){.team = team, .kind = kind, .parts = 1};
    operation->type = 1 + random_below(random, DC_BOOL);
    operation->root = (int)random_below(random, team->ranks);
    operation->target = (int)random_below(random, team->ranks);
    operation->data_seed = random_next(random);
    while (kinds[kind].reduces &&
           !(operation->reduction && reduction_applies(operation->reduction, operation->type)))
        operation->reduction = draw_reduction(random);
    if (kind == DC_OP_ALL_TO_ALL_V) {
        operation->parts += one_in(random, 2) ? (int)random_below(random, MAX_PARTS) : 0;
        operation->symmetric = one_in(random, 3);
    }
    bool many = is_per_rank(operation, IN) || is_per_rank(operation, OUT);
    operation->count = draw_count(random, operation->type, many ? team->ranks : 1);
    if (is_uneven(operation))
        draw_uneven_counts(random, operation);
    return operation;
}

static void draw_ring(uint64_t *random, const struct team *team, struct test_case *drawn) {
    int shift = (int)random_below(random, team->ranks);
    for (int rank = 0; rank < team->ranks; rank++) {
        struct operation *message = draw_operation(random, team, DC_OP_SEND, drawn);
        message->root = rank;
        message->target = (rank + shift) % team->ranks;
    }
}

static dc_op_kind draw_kind(uint64_t *random) {
    return one_in(random, 8) ? DC_OP_ALL_REDUCE : 1 + random_below(random, DC_OP_SEND);
}

void draw_case(uint64_t *random, const struct team *team, struct test_case *drawn) {
    size_t style = random_below(random, 12);
    drawn->count = 0;
    if (style == 0) {
        for (size_t rings = 1 + random_below(random, 2);
             rings && drawn->count + team->ranks <= MAX_OPERATIONS; rings--)
            draw_ring(random, team, drawn);
    } else if (style == 1) {
        for (size_t left = 1 + random_below(random, MAX_OPERATIONS); left; left--)
            draw_operation(random, team, DC_OP_SEND, drawn);
    } else {
        for (size_t left = style < 4 ? 2 + random_below(random, 5) : 1; left; left--)
            draw_operation(random, team, draw_kind(random), drawn);
    }
}
