/* Collectives between nodes that are large enough for every GPU's pool to take a share. */
#include "tests/cuda/scenarios/scenario.h"

/* Odd, so that no share ends where a block does. */
#define BLOCK ((size_t)70001)

static int32_t *in, *out, *host;
static size_t total;

/* What write_input gives that rank. */
static int32_t input_of(size_t owner, size_t i, int round) {
    return (int32_t)(i * 7 % 1001 * (owner + 1)) + round;
}

static int32_t sum_at(size_t i, int round) {
    int32_t result = 0;
    for (int owner = 0; owner < ranks; owner++)
        result += input_of((size_t)owner, i, round);
    return result;
}

static dc_status run(dc_op_kind op, int root) {
    switch (op) {
    case DC_OP_ALL_REDUCE:
        return dc_all_reduce(in, out, total, DC_INT32, DC_SUM, world, stream);
    case DC_OP_REDUCE:
        return dc_reduce(in, out, total, DC_INT32, DC_SUM, root, world, stream);
    case DC_OP_BROADCAST:
        return dc_broadcast(in, out, total, DC_INT32, root, world, stream);
    case DC_OP_ALL_GATHER:
        return dc_all_gather(in, out, BLOCK, DC_INT32, world, stream);
    case DC_OP_REDUCE_SCATTER:
        return dc_reduce_scatter(in, out, BLOCK, DC_INT32, DC_SUM, world, stream);
    case DC_OP_GATHER:
        return dc_gather(in, out, BLOCK, DC_INT32, root, world, stream);
    case DC_OP_SCATTER:
        return dc_scatter(in, out, BLOCK, DC_INT32, root, world, stream);
    default:
        return dc_all_to_all(in, out, BLOCK, DC_INT32, world, stream);
    }
}

/* 0 where the operation must leave the output alone. */
static int32_t expected(dc_op_kind op, int root, size_t i, int round) {
    size_t own = (size_t)rank * BLOCK;
    if ((op == DC_OP_REDUCE || op == DC_OP_GATHER) && rank != root)
        return 0;
    switch (op) {
    case DC_OP_ALL_REDUCE:
    case DC_OP_REDUCE:
        return sum_at(i, round);
    case DC_OP_BROADCAST:
        return input_of((size_t)root, i, round);
    case DC_OP_ALL_GATHER:
    case DC_OP_GATHER:
        return input_of(i / BLOCK, i % BLOCK, round);
    case DC_OP_REDUCE_SCATTER:
        return i < BLOCK ? sum_at(own + i, round) : 0;
    case DC_OP_SCATTER:
        return i < BLOCK ? input_of((size_t)root, own + i, round) : 0;
    default:
        return input_of(i / BLOCK, own + i % BLOCK, round);
    }
}

static void run_and_verify(dc_op_kind op, int round) {
    int root = round % ranks;
    fill(in, total, round);
    copy_now(out, memset(host, 0, total * sizeof *host), total * sizeof *host);
    OK(run(op, root));
    OK(dc_stream_sync(context, stream));
    copy_now(host, out, total * sizeof *host);
    for (size_t i = 0; i < total; i++)
        CHECK_EQUAL(host[i], expected(op, root, i, round));
}

/* The first operation finds the pools empty, and makes them grow. */
SCENARIO(every_collective) {
    static const dc_op_kind ops[] = {DC_OP_ALL_REDUCE, DC_OP_REDUCE,         DC_OP_BROADCAST,
                                     DC_OP_ALL_GATHER, DC_OP_REDUCE_SCATTER, DC_OP_GATHER,
                                     DC_OP_SCATTER,    DC_OP_ALL_TO_ALL};
    total = BLOCK * (size_t)ranks;
    in = allocate(total);
    out = allocate(total);
    host = zeroed(total * sizeof *host);
    run_and_verify(DC_OP_ALL_GATHER, 0);
    pause_at("begun");
    for (size_t i = 0; i < LENGTH(ops); i++)
        run_and_verify(ops[i], (int)i + 1);
    pause_at("done");
    free(host);
}

/* Each line of input names a device, whose ranks on all nodes then sum 8 MiB, or says "all". */
SCENARIO(sums_by_device) {
    dc_group *everyone = world, *alike = NULL;
    OK(dc_group_split(everyone, device_of_rank(), 0, NULL, &alike));
    int32_t *memory = allocate(2 * MIB);
    char line[16];
    for (int round = 0; fgets(line, sizeof line, stdin) && *line != '\n'; round++) {
        world = strcmp(line, "all\n") == 0 ? everyone : alike;
        rank = dc_group_rank(world);
        ranks = dc_group_size(world);
        if (world == everyone || line[0] - '0' == device_of_rank())
            sum_and_verify(memory, 2 * MIB, round);
        OK(dc_barrier(everyone, stream));
        OK(dc_stream_sync(context, stream));
        printf("at turn %d\n", round);
        fflush(stdout);
    }
}
