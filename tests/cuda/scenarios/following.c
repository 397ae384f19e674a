/* The library follows a rank's kernels at leisure. None of that may show to a program that only
 * asks CUDA whether its stream has ended. */
#include "tests/cuda/scenarios/scenario.h"

#define FEW 64
#define MANY (10 * MIB) /* more than any arena so far has room to stage */

static dc_op message(int32_t *memory, int from, int to) {
    dc_op op = {.size = sizeof op, .type = DC_INT32, .group = world, .count = FEW};
    op.kind = rank == from ? DC_OP_SEND : DC_OP_RECV;
    op.peer = rank == from ? to : from;
    (rank == from ? &op.in : &op.out)->data = memory;
    return op;
}

SCENARIO(source_in_stream_order) {
    int32_t *memory = allocate(FEW);
    for (int i = 0; i < 10; i++) {
        int source = -1;
        dc_op op = message(memory, 0, 1);
        op.source = rank ? &source : NULL;
        OK(dc_submit(&op, 1, stream));
        CU(cuStreamSynchronize(native));
        CHECK_EQUAL(source, rank ? 0 : -1);
    }
}

/* Rank 0 has to wait, and then exits as most scripts do. The others go on without it. */
SCENARIO(exit_behind_a_kernel) {
    int32_t *memory = allocate(FEW);
    if (rank == 1)
        pause_at("late");
    OK(sum(memory, FEW));
    CU(cuStreamSynchronize(native));
    if (rank == 0)
        exit(0);
    pause_at("summed");
    dc_op op = message(memory, 1, 2);
    OK(dc_submit(&op, 1, stream));
    OK(dc_stream_sync(context, stream));
}

SCENARIO(corrected_call) {
    int32_t *memory = allocate(FEW);
    if (rank == 0) {
        GIVES(sum(NULL, FEW), DC_ERR_INVALID, "NULL");
        usleep(200000); /* so that its kernel does not have to wait */
    }
    sum_and_verify(memory, FEW, 0);
    if (rank == 0)
        return;
    OK(sum(memory, FEW));
    GIVES(dc_stream_sync(context, stream), DC_ERR_PEER, "rank 0");
    CHECK(!strstr(dc_last_error(), "refused"));
}

/* The last rank has host memory, so the others' kernels hand over. */
SCENARIO(large_beside_the_host) {
    kind = rank == ranks - 1 ? &pinned_memory : kind;
    sum_and_verify(allocate(MANY), MANY, 0);
}

SCENARIO(large_mismatch) {
    OK(sum(allocate(MANY), MANY - (size_t)rank));
    GIVES(dc_stream_sync(context, stream), DC_ERR_MISMATCH, "disagree on the count");
}

/* Rank 0 has only a few elements to and from each of the others, which have many for each other. */
SCENARIO(one_rank_has_little) {
    size_t counts[8], total = 0, before = 0;
    for (int peer = 0; peer < ranks; peer++)
        total += counts[peer] = rank && peer ? LARGE_COUNT : FEW;
    int32_t *in = allocate(total), *out = allocate(total), *host = zeroed(total * sizeof *host);
    fill(in, total, 0);
    OK(dc_all_to_all_v(in, counts, NULL, out, counts, NULL, DC_INT32, world, stream));
    OK(dc_stream_sync(context, stream));
    copy_now(host, out, total * sizeof *host);
    for (int peer = 0; peer < ranks; before += counts[peer++]) {
        size_t start = rank ? FEW + (size_t)(rank - 1) * (peer ? LARGE_COUNT : FEW) : 0;
        for (size_t i = 0; i < counts[peer]; i++)
            CHECK_EQUAL(host[before + i], (start + i) * 7 % 1001 * (peer + 1));
    }
    free(host);
}

/* A receiver's kernel may end before its sender's does. */
SCENARIO(leaving_behind_a_message) {
    int32_t *memory = allocate(2 * FEW);
    dc_group *parent = world;
    for (int i = 0; i < 20; i++) {
        OK(dc_group_split(parent, 0, rank, NULL, &world));
        dc_op ring[] = {message(memory, rank, (rank + 1) % ranks),
                        message(memory + FEW, (rank + ranks - 1) % ranks, rank)};
        OK(dc_submit(ring, LENGTH(ring), stream));
        CU(cuStreamSynchronize(native));
        if (rank == i % ranks) {
            OK(dc_stream_sync(context, stream));
            OK(dc_group_status(world, NULL));
        }
        OK(dc_group_destroy(world));
        OK(dc_stream_sync(context, stream));
    }
    world = parent;
}

/* Rank 0's receives take every cell that it has for rank 1. Meanwhile it makes a sum, a send and
 * one more receive. */
SCENARIO(every_cell_taken) {
    dc_op ahead[16];
    dc_stream *aside;
    int32_t *memory = allocate(FEW), *boxes = allocate(LENGTH(ahead) * FEW);
    OK(dc_stream_create(context, NULL, &aside));
    sum_and_verify(boxes, LENGTH(ahead) * FEW, 0);
    if (rank == 0)
        fill(boxes, LENGTH(ahead) * FEW, 1);
    for (size_t i = 0; i < LENGTH(ahead); i++)
        ahead[i] = message(boxes + i * FEW, 1, 0);
    if (rank == 0)
        OK(dc_submit(ahead, LENGTH(ahead), aside));
    usleep(100000);
    sum_and_verify(memory, FEW, 2);
    if (rank == 1)
        fill(memory, FEW, 3);
    dc_op there = message(memory, 0, 1), back = message(memory, 1, 0);
    OK(dc_submit(&there, 1, stream));
    OK(dc_stream_sync(context, stream));
    verify(memory, FEW, 2);
    if (rank == 0) {
        fill(memory, FEW, 3);
        OK(dc_submit(&back, 1, stream));
        usleep(100000);
    } else {
        OK(dc_submit(ahead, LENGTH(ahead), aside));
        OK(dc_submit(&back, 1, stream));
    }
    OK(dc_stream_sync(context, stream));
    OK(dc_stream_sync(context, aside));
    verify(memory, FEW, 2);
    verify(boxes, LENGTH(ahead) * FEW, 0);
}

/* Rank 1 is late for a sum, for a receive and for a send. */
SCENARIO(late_three_times) {
    int32_t *memory = allocate(FEW);
    dc_op messages[] = {message(memory, 0, 1), message(memory, 1, 0)};
    for (size_t i = 0; i <= LENGTH(messages); i++) {
        if (rank == 1)
            pause_at((const char *[]){"sum", "receive", "send"}[i]);
        OK(i ? dc_submit(&messages[i - 1], 1, stream) : sum(memory, FEW));
        CU(cuStreamSynchronize(native));
    }
    OK(dc_stream_sync(context, stream));
}
