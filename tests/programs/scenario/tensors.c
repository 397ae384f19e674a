/* The forms of all-to-all, and views. */
#include "tests/programs/scenario/scenario.h"

/* The pattern that one rank sends to another. */
static int route(int from, int to) {
    return 10 * from + to;
}

SCENARIO(all_to_all_with_empty_rows, 3) {
    static const size_t sends[3][3] = {{0, 2, 0}, {1, 0, 0}, {0, 0, 0}};
    const size_t expects[] = {sends[0][rank], sends[1][rank], sends[2][rank]};
    int32_t *in = rank < 2 ? patterned(HEAP, 2, rank) : NULL;
    int32_t *out = rank < 2 ? poisoned(HEAP, 3) : NULL;
    OK(dc_all_to_all_v(in, sends[rank], NULL, out, expects, NULL, DC_INT32, world, NULL));
    CHECK(!out || (is_pattern(out, 1 + rank, 1 - rank) && out[1 + rank] == POISON));
    OK(dc_all_to_all_v(NULL, sends[2], NULL, NULL, sends[2], NULL, DC_INT32, world, NULL));
}

static void exchange_lists(int ndim, const int64_t *shape, size_t count, bool filled_in) {
    dc_tensor in[3], out[3] = {{0}};
    for (int peer = 0; peer < 3; peer++) {
        in[peer] =
            (dc_tensor){patterned(peer % MEMORIES, count, route(rank, peer)), ndim, shape, NULL};
        if (!filled_in)
            out[peer] = (dc_tensor){poisoned(HEAP, count), ndim, shape, NULL};
    }
    OK(dc_all_to_all_list(in, out, 3, DC_INT32, world, NULL));
    for (int peer = 0; peer < 3; peer++) {
        CHECK(is_pattern(out[peer].data, count, route(peer, rank)));
        CHECK_EQUAL(out[peer].ndim, ndim);
        for (int d = 0; d < ndim; d++)
            CHECK_EQUAL(out[peer].shape[d], shape[d]);
        if (filled_in)
            OK(dc_free(context, out[peer].data));
    }
}

SCENARIO(all_to_all_of_lists, 3) {
    for (int filled_in = 0; filled_in < 2; filled_in++) {
        exchange_lists(2, DIMS(2, 3), 6, filled_in);
        exchange_lists(3, DIMS(50, 3, 700), 105000, filled_in);
        exchange_lists(0, NULL, 1, filled_in);
        exchange_lists(2, DIMS(4, 0), 0, filled_in);
    }
}

/* So many blocks are described outside the board. With shared memory, the others can do all of a
 * slow rank's work and move on before it has read their descriptions. */
SCENARIO(long_descriptions_outlast_a_slow_rank, 6) {
    enum {
        PARTS = 20,
        BLOCKS = 6 * PARTS
    };
    int32_t *in = poisoned(SHARED, BLOCKS * 32), *out = poisoned(SHARED, BLOCKS * 32);
    for (int round = 0; round < 100; round++) {
        size_t count = 16 + round % 16, share = PARTS * count;
        dc_op op = {sizeof op,      DC_OP_ALL_TO_ALL_V, DC_INT32,        .group = world,
                    .count = count, .in.data = in,      .out.data = out, .parts = PARTS};
        for (int peer = 0; peer < ranks; peer++)
            fill_pattern(in + peer * share, share, route(rank, peer));
        OK(dc_submit(&op, 1, NULL));
        for (int peer = 0; peer < ranks; peer++)
            CHECK(is_pattern(out + peer * share, share, route(peer, rank)));
    }
}

SCENARIO(all_to_all_of_one_tensor, 3) {
    const size_t block = 2 * 5000;
    dc_tensor in = {poisoned(HEAP, 3 * block), 2, DIMS(6, 5000), NULL};
    dc_tensor out = {poisoned(SHARED, 3 * block), 2, DIMS(6, 5000), NULL};
    for (int peer = 0; peer < ranks; peer++)
        fill_pattern((int32_t *)in.data + peer * block, block, route(rank, peer));
    OK(dc_all_to_all_tensor(&in, &out, DC_INT32, world, NULL));
    OK(dc_all_to_all_rows(&in, NULL, &in, NULL, DC_INT32, world, NULL));
    for (int peer = 0; peer < ranks; peer++)
        CHECK(is_pattern((int32_t *)out.data + peer * block, block, route(peer, rank)));
    CHECK(memcmp(in.data, out.data, 3 * block * sizeof(int32_t)) == 0);
}

/* Rank 2 receives a tensor of no rows. */
SCENARIO(all_to_all_of_uneven_rows, 3) {
    static const int64_t sends[3][3] = {{1, 4, 0}, {0, 2, 0}, {3, 1, 0}};
    const int64_t expects[] = {sends[0][rank], sends[1][rank], sends[2][rank]};
    for (int64_t width = 3; width <= 30000; width *= 10000) {
        int64_t in_rows = 0, out_rows = expects[0] + expects[1] + expects[2];
        int32_t *in = poisoned(SHARED, 5 * width), *out = poisoned(HEAP, 8 * width);
        for (int peer = 0; peer < 3; in_rows += sends[rank][peer++])
            fill_pattern(in + in_rows * width, sends[rank][peer] * width, route(rank, peer));
        OK(dc_all_to_all_rows(&(dc_tensor){in, 2, DIMS(in_rows, width), NULL}, sends[rank],
                              &(dc_tensor){out, 2, DIMS(out_rows, width), NULL}, expects, DC_INT32,
                              world, NULL));
        for (int peer = 0; peer < 3; out += expects[peer++] * width)
            CHECK(is_pattern(out, expects[peer] * width, route(peer, rank)));
        CHECK(is_all(out, width, POISON));
    }
}

static void broadcast_view(dc_tensor in, dc_tensor out, size_t count) {
    dc_op op = {sizeof op, DC_OP_BROADCAST, DC_INT32, .group = world, .count = count};
    op.in = (dc_operand){.tensors = &in, .tensor_count = 1};
    op.out = (dc_operand){.tensors = &out, .tensor_count = 1};
    OK(dc_submit(&op, 1, NULL));
}

SCENARIO(broadcast_of_a_column, 2) {
    int32_t from[] = {1, 2, 3, 4}, to[] = {9, 9, 9, 9};
    broadcast_view((dc_tensor){from, 1, DIMS(2), DIMS(2)}, (dc_tensor){to, 1, DIMS(2), DIMS(2)}, 2);
    CHECK(to[0] == 1 && to[1] == 9 && to[2] == 3 && to[3] == 9);
}

SCENARIO(input_may_repeat_its_elements, 2) {
    int32_t *row = patterned(SHARED, 300, 4), *rows = poisoned(HEAP, 100 * 300);
    broadcast_view((dc_tensor){row, 2, DIMS(100, 300), DIMS(0, 1)},
                   (dc_tensor){rows, 2, DIMS(100, 300), NULL}, 100 * 300);
    for (int i = 0; i < 100; i++)
        CHECK(is_pattern(rows + i * 300, 300, 4));
}

SCENARIO(interleaved_views_do_not_overlap, 2) {
    int32_t matrix[] = {1, 9, 3, 9};
    broadcast_view((dc_tensor){matrix, 1, DIMS(2), DIMS(2)},
                   (dc_tensor){matrix + 1, 1, DIMS(2), DIMS(2)}, 2);
    CHECK(matrix[0] == 1 && matrix[1] == 1 && matrix[2] == 3 && matrix[3] == 3);
}
