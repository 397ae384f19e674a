/* Sends and receives. */
#include "tests/programs/scenario/scenario.h"

#define EAGER_COUNT (DC_EAGER_BYTES / sizeof(int32_t))

static void send_pattern(size_t count, int owner, int peer, dc_group *group, dc_stream *stream) {
    OK(dc_send(patterned(owner % MEMORIES, count, owner), count, DC_INT32, peer, group, stream));
}

static void receive_pattern(size_t count, int owner, int peer, dc_group *group) {
    int32_t *values = poisoned(owner / 2 % MEMORIES, count + 1);
    OK(dc_recv(values, count, DC_INT32, peer, group, NULL));
    CHECK(is_pattern(values, count, owner) && values[count] == POISON);
}

SCENARIO(messages_of_a_pair_keep_their_order, 2) {
    uint64_t random = 1;
    dc_stream *stream = new_stream();
    for (int message = 0; message < 300; message++) {
        size_t count = random_below(&random, one_in(&random, 8) ? 100000 : 2 * EAGER_COUNT);
        if (rank == 0)
            send_pattern(count, message, 1, world, stream);
        else
            receive_pattern(count, message, 0, world);
    }
    OK(dc_stream_sync(context, stream));
}

SCENARIO(messages_match_within_their_group_and_pair, 3) {
    dc_group *other = new_group("other");
    if (rank > 0) {
        send_pattern(8, rank, 0, world, NULL);
        send_pattern(8, 10 + rank, 0, other, NULL);
    }
    meet();
    for (int peer = 2; rank == 0 && peer > 0; peer--) {
        receive_pattern(8, 10 + peer, peer, other);
        receive_pattern(8, peer, peer, world);
    }
}

SCENARIO(messages_to_oneself, 2) {
    send_pattern(EAGER_COUNT, 1, rank, world, NULL);
    receive_pattern(EAGER_COUNT, 1, rank, world);
    for (int owner = 0; owner < 4; owner++) {
        send_pattern(MIB, owner, rank, world, new_stream());
        receive_pattern(MIB, owner, rank, world);
    }
}

/* One buffer serves all: a send that has completed has let go of it. */
static void send_eagerly(int peer) {
    int32_t *values = poisoned(SHARED, EAGER_COUNT);
    for (int message = 0; message < DC_EAGER_SENDS; message++) {
        fill_pattern(values, EAGER_COUNT, message);
        OK(dc_send(values, EAGER_COUNT, DC_INT32, peer, world, NULL));
    }
}

static void receive_eager_sends(int peer) {
    for (int message = 0; message < DC_EAGER_SENDS; message++)
        receive_pattern(EAGER_COUNT, message, peer, world);
}

SCENARIO(small_sends_do_not_wait_for_their_receives, 2) {
    for (int round = 0; round < 3; round++) {
        send_eagerly(1 - rank);
        meet();
        receive_eager_sends(1 - rank);
        meet();
    }
}

DRIVEN(small_sends_outlive_their_sender) {
    if (rank == 0) {
        send_eagerly(1);
        return;
    }
    int32_t value;
    pause_at("waiting");
    receive_eager_sends(0);
    report(dc_recv(&value, 1, DC_INT32, 0, world, NULL), world);
}

SCENARIO(both_send_64_mib_first, 2) {
    const size_t count = 16 * MIB;
    int32_t *mine = patterned(rank % MEMORIES, count, rank), *got = poisoned(HEAP, count);
    dc_op batch[] = {
        {sizeof(dc_op), DC_OP_SEND, DC_INT32, .peer = 1 - rank, world, count, .in.data = mine},
        {sizeof(dc_op), DC_OP_RECV, DC_INT32, .peer = 1 - rank, world, count, .out.data = got},
    };
    OK(dc_submit(batch, 2, NULL));
    CHECK(is_pattern(got, count, 1 - rank));

    dc_stream *streams[] = {new_stream(), new_stream()};
    memset(got, 0, count * sizeof *got);
    for (int i = 0; i < 2; i++)
        OK(dc_submit(&batch[i], 1, streams[i]));
    for (int i = 0; i < 2; i++)
        OK(dc_stream_sync(context, streams[i]));
    CHECK(is_pattern(got, count, 1 - rank));
}

static const struct {
    dc_shape shape;
    size_t count;
} shapes[] = {
    {{0, {0}}, 1},
    {{2, {3, 0}}, 0},
    {{3, {2, 3, 4}}, 24},
    {{8, {2, 1, 3, 1, 2, 2, 1, 5}}, 120},
    {{2, {700, 901}}, 630700},
    {{2, {0, 1L << 35}}, 0},
};

static void receive_shaped(size_t index, bool own_buffer) {
    const dc_shape *expected = &shapes[index].shape;
    dc_stream *stream = index % 2 ? new_stream() : NULL;
    dc_shape shape;
    void *buffer;
    if (own_buffer) {
        OK(dc_recv_shape(&shape, 0, world));
        receive_pattern(shapes[index].count, (int)index, 0, world);
    } else {
        OK(dc_recv_shaped(&buffer, &shape, DC_INT32, 0, world, stream));
        OK(dc_stream_sync(context, stream));
        CHECK(is_pattern(buffer, shapes[index].count, (int)index));
        OK(dc_free(context, buffer));
    }
    CHECK_EQUAL(shape.ndim, expected->ndim);
    CHECK(memcmp(shape.extents, expected->extents, shape.ndim * sizeof(int64_t)) == 0);
}

SCENARIO(receiver_learns_the_shape, 2) {
    dc_stream *stream = new_stream();
    for (int own_buffer = 0; own_buffer < 2; own_buffer++)
        for (size_t i = 0; i < LENGTH(shapes); i++) {
            dc_shape shape = shapes[i].shape;
            dc_tensor tensor = {patterned(HEAP, shapes[i].count, (int)i), shape.ndim, shape.extents,
                                NULL};
            if (rank == 0)
                OK(dc_send_shaped(&tensor, DC_INT32, 1, world, own_buffer ? stream : NULL));
            else
                receive_shaped(i, own_buffer);
        }
    OK(dc_stream_sync(context, stream));
}

SCENARIO(shaped_send_packs_a_strided_tensor, 2) {
    int32_t matrix[] = {1, 2, 3, 4, 5, 6};
    const int32_t transposed[] = {1, 4, 2, 5, 3, 6};
    void *buffer;
    dc_shape shape;
    if (rank == 0) {
        OK(dc_send_shaped(&(dc_tensor){matrix, 2, DIMS(3, 2), DIMS(1, 3)}, DC_INT32, 1, world,
                          NULL));
        return;
    }
    OK(dc_recv_shaped(&buffer, &shape, DC_INT32, 0, world, NULL));
    CHECK(shape.extents[0] == 3 && memcmp(buffer, transposed, sizeof transposed) == 0);
}

SCENARIO(plain_message_is_no_shape, 2) {
    dc_group *group = new_group("pipeline");
    dc_shape shape;
    if (rank == 0)
        (void)dc_send(DIMS(1, 1, 1, 1, 1, 1, 1, 1, 1), 9, DC_INT64, 1, group, NULL);
    else
        GIVES(dc_recv_shape(&shape, 0, group), DC_ERR_MISMATCH);
    GIVES(await_failure(group), DC_ERR_MISMATCH);
}

SCENARIO(partial_messages_move_one_slice, 2) {
    for (size_t slice = 4; slice <= 40000; slice *= 10000) {
        int32_t *values = poisoned(SHARED, 3 * slice);
        if (rank == 0) {
            memset(values, 0, 3 * slice * sizeof *values);
            fill_pattern(values + slice, slice, 7);
            OK(dc_partial_send(values, 3 * slice, DC_INT32, 3, 1, 1, world, NULL));
            continue;
        }
        OK(dc_partial_recv(values, 3 * slice, DC_INT32, 3, 1, 0, world, NULL));
        CHECK(is_all(values, slice, POISON) && is_all(values + 2 * slice, slice, POISON));
        CHECK(is_pattern(values + slice, slice, 7));
    }
}

SCENARIO(partial_all_gather_takes_a_slice_of_each, 3) {
    const size_t slice = 5000;
    for (int in_place = 0; in_place < 2; in_place++) {
        int32_t *in = poisoned(HEAP, 3 * slice), *out = in_place ? in : poisoned(SHARED, 3 * slice);
        fill_pattern(in + rank * slice, slice, rank);
        OK(dc_partial_all_gather(in, out, 3 * slice, DC_INT32, world, NULL));
        for (int peer = 0; peer < ranks; peer++)
            CHECK(is_pattern(out + peer * slice, slice, peer));
    }
}
