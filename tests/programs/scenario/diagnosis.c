/* Jobs that are stuck, late or busy, for test_diagnosis.py and test_monitoring.py to look at. */
#include "tests/programs/scenario/scenario.h"

#include <pthread.h>

#define LARGE (16 * MIB) /* elements: 64 MiB, far more than a send may buffer */

static dc_status sum_labelled(const char *label, size_t count, dc_group *group, dc_stream *stream) {
    int32_t *values = poisoned(SHARED, count);
    dc_op op = {.size = sizeof op,
                .kind = DC_OP_ALL_REDUCE,
                .type = DC_INT32,
                .reduction = DC_SUM,
                .in = {.data = values},
                .out = {.data = values},
                .count = count,
                .group = group,
                .label = label};
    return dc_submit(&op, 1, stream);
}

/* Reports the first of the groups to have failed. */
static void report_either(dc_group *const groups[2]) {
    for (int i = 0;; i = !i) {
        dc_status status = dc_group_status(groups[i], NULL);
        if (status != DC_OK) {
            report(status, groups[i]);
            return;
        }
        nap(0.002);
    }
}

static void *idle(void *unused) {
    pause();
    return unused;
}

/* With the argument "threaded", the process has a thread that might still submit anything. */
static void start_idle_thread(void) {
    pthread_t thread;
    if (strcmp(argument, "threaded") == 0)
        CHECK(pthread_create(&thread, NULL, idle, NULL) == 0 && pthread_detach(thread) == 0);
}

DRIVEN(last_rank_pauses_before_operation_7) {
    for (int operation = 0; operation < 7; operation++)
        check_usable(world);
    (rank == ranks - 1 ? pause_at : announce)("seventh");
    dc_status status = sum_labelled(*argument ? argument : "loss", 1024, world, NULL);
    if (status != DC_OK)
        report(status, world);
}

/* Rank 0 needs rank 1, which needs rank 2, which is in no hurry. The argument is rank 0's time-out,
 * which it starts once it is let go on. */
DRIVEN(chain_of_waits) {
    dc_group *front = new_group("front"), *back = new_group("back");
    int32_t value = 0;
    if (rank == 0 && *argument) {
        pause_at("ready");
        OK(dc_group_set_timeout(front, strtod(argument, NULL)));
        report(dc_recv(&value, 1, DC_INT32, 1, front, NULL), front);
    } else if (rank == 0) {
        OK(dc_recv(&value, 1, DC_INT32, 1, front, NULL));
    } else if (rank == 1) {
        OK(dc_recv(&value, 1, DC_INT32, 2, back, NULL));
        CHECK(dc_send(&value, 1, DC_INT32, 0, front, NULL) == DC_OK || *argument);
    } else {
        pause_at("idle");
        OK(dc_send(&value, 1, DC_INT32, 1, back, NULL));
    }
}

/* Rank 0 waits for rank 1, which is in a transfer with rank 2. The test stops rank 2 before it. */
DRIVEN(held_by_a_transfer) {
    dc_group *front = new_group("front"), *back = new_group("back");
    int32_t value = 0, *values = poisoned(HEAP, LARGE);
    if (rank == 0) {
        OK(dc_recv(&value, 1, DC_INT32, 1, front, NULL));
    } else if (rank == 1) {
        pause_at("ready");
        OK(dc_send(values, LARGE, DC_INT32, 2, back, NULL));
        OK(dc_send(&value, 1, DC_INT32, 0, front, NULL));
    } else {
        OK(dc_recv(values, LARGE, DC_INT32, 1, back, NULL));
    }
}

DRIVEN(last_rank_joins_another_group) {
    if (rank == ranks - 1)
        new_group("elsewhere");
    meet();
}

/* Each rank sends to the next before it receives. */
DRIVEN(everyone_sends_first) {
    int32_t *values = poisoned(SHARED, ranks == 2 ? LARGE : MIB);
    start_idle_thread();
    meet();
    report(dc_send(values, ranks == 2 ? LARGE : MIB, DC_INT32, (rank + 1) % ranks, world, NULL),
           world);
}

DRIVEN(two_send_first_after_rank_0_has_left) {
    if (rank > 0)
        report(dc_send(poisoned(SHARED, MIB), MIB, DC_INT32, 3 - rank, world, NULL), world);
}

/* Small sends return at once, until their channel is full. */
DRIVEN(small_sends_fill_their_channels) {
    dc_status status = DC_OK;
    while (status == DC_OK)
        status = dc_send(&rank, 1, DC_INT32, 1 - rank, world, NULL);
    report(status, world);
}

DRIVEN(opposite_orders_blocking) {
    dc_group *groups[] = {new_group("a"), new_group("b")};
    start_idle_thread();
    (void)sum_labelled("first", 8, groups[rank], NULL);
    (void)sum_labelled("second", 8, groups[!rank], NULL);
    report_either(groups);
}

/* The ranks never block, so only their streams show the cycle. With "events" each operation has a
 * stream of its own, and the second waits for the first. */
DRIVEN(opposite_orders_queued) {
    dc_group *groups[] = {new_group("a"), new_group("b")};
    dc_stream *first = new_stream(), *second = strcmp(argument, "events") ? first : new_stream();
    OK(sum_labelled("first", 8, groups[rank], first));
    OK(dc_stream_wait_stream(context, second, first));
    OK(sum_labelled("second", 8, groups[!rank], second));
    report_either(groups);
    (void)dc_stream_sync(context, second);
}

/* The second operation is not even submitted: each rank first waits for its stream. */
DRIVEN(opposite_orders_synchronised) {
    dc_group *groups[] = {new_group("a"), new_group("b")};
    dc_stream *stream = new_stream();
    OK(dc_barrier(groups[rank], stream));
    (void)dc_stream_sync(context, stream);
    (void)dc_barrier(groups[!rank], NULL);
    report_either(groups);
}

/* No group holds more than two neighbours, and each rank enters the one with its next first. */
DRIVEN_BARE(ring_of_pair_groups) {
    dc_group *edges[2];
    rank = (int)strtol(argument, NULL, 10);
    ranks = 4;
    OK(dc_open(DC_HOST, NULL, &context));
    for (int i = 0; i < 2; i++) {
        int end = (rank + i) % 2;
        dc_group_options options = {sizeof options, .job = "ring", .rank = end, .ranks = 2,
                                    .name = text("edge %d", (rank + ranks - end) % ranks)};
        OK(dc_group_join(context, &options, &edges[end]));
    }
    for (int end = 0; end < 2; end++)
        if (dc_barrier(edges[end], NULL) != DC_OK)
            puts(dc_last_error());
}

/* Rank 0 expects its receive to time out, and the others wait for it in the world meanwhile. */
DRIVEN(only_one_wait_of_a_cycle_is_doomed) {
    dc_group *group = new_group("probe");
    int32_t value;
    OK(dc_group_set_timeout(world, DC_FOREVER));
    if (rank == 0) {
        nap(0.2);
        report(dc_recv(&value, 1, DC_INT32, 1, group, NULL), group);
    }
    check_usable(world);
}

static void *receive_when_told(void *values) {
    pause_at("crossed");
    OK(dc_recv(values, MIB, DC_INT32, 1, world, NULL));
    return NULL;
}

/* Both ranks send first, but rank 0 has a thread that receives once the test lets it. */
DRIVEN(another_thread_breaks_the_cycle) {
    int32_t *received = poisoned(SHARED, MIB);
    pthread_t thread;
    bool threaded = rank == 0;
    CHECK(!threaded || pthread_create(&thread, NULL, receive_when_told, received) == 0);
    OK(dc_send(patterned(SHARED, MIB, rank), MIB, DC_INT32, 1 - rank, world, NULL));
    if (threaded)
        pthread_join(thread, NULL);
    else
        OK(dc_recv(received, MIB, DC_INT32, 0, world, NULL));
    CHECK(is_pattern(received, MIB, 1 - rank));
}

/* As above, but rank 0's wait for its stream has an end of its own. */
DRIVEN(timed_wait_is_no_deadlock) {
    int32_t *received = poisoned(SHARED, MIB);
    dc_stream *stream = new_stream();
    OK(dc_send(patterned(SHARED, MIB, rank), MIB, DC_INT32, 1 - rank, world, rank ? NULL : stream));
    if (rank == 0)
        GIVES(dc_event_wait(recorded(stream), 3, NULL), DC_PENDING);
    OK(dc_recv(received, MIB, DC_INT32, 1 - rank, world, NULL));
    OK(dc_stream_sync(context, stream));
    CHECK(is_pattern(received, MIB, 1 - rank));
}

/* Rank 0 has three sums on one stream, another stream behind that one, and waits for the second. */
DRIVEN(streams_behind_a_late_rank) {
    dc_stream *first = new_stream(), *second;
    OK(dc_stream_create(context, &(dc_stream_options){sizeof(dc_stream_options), .priority = 3},
                        &second));
    OK(dc_barrier(world, first));
    OK(dc_stream_sync(context, first));
    if (rank == 1)
        pause_at("late");
    for (int layer = 0; layer < 3; layer++)
        OK(sum_labelled(text("layer %d", layer), 1024, world, first));
    OK(dc_stream_wait_stream(context, second, first));
    OK(dc_barrier(world, second));
    OK(dc_stream_sync(context, second));
}

/* Each rank is rank 0 of hundreds of groups, and joins the only larger one after them. */
DRIVEN(a_stream_among_many_groups) {
    new_stream();
    for (int i = 0; i < 300; i++)
        solo_group();
    dc_group *first = world;
    world = new_group("last");
    pause_at("joined");
    dc_group_destroy(first);
    pause_at("left");
}

/* Twelve steps, for each of which the last rank is late. Each has a sum on a stream, and then a
 * send and a receive in one batch. The job pauses after them. */
DRIVEN(steps_with_a_straggler) {
    dc_stream *stream = new_stream();
    int32_t *sent = poisoned(SHARED, 2048), *received = poisoned(SHARED, 2048);
    dc_op ring[] = {{sizeof(dc_op), DC_OP_SEND, DC_INT32, .in = {.data = sent}, .count = 2048,
                     .peer = (rank + 1) % ranks, .group = world},
                    {sizeof(dc_op), DC_OP_RECV, DC_INT32, .out = {.data = received}, .count = 2048,
                     .peer = (rank + ranks - 1) % ranks, .group = world}};
    for (int step = 0; step < 12; step++) {
        nap(rank == ranks - 1 ? 0.05 : 0);
        OK(sum_labelled(*argument ? argument : "gradients", 64 * KIB, world, stream));
        OK(dc_stream_sync(context, stream));
        OK(dc_submit(ring, LENGTH(ring), NULL));
    }
    pause_at("trained");
}

/* Fails one group, and then goes through many healthy ones. */
DRIVEN(one_failure_among_many_groups) {
    dc_group *group = new_group("unlucky");
    check_usable(group);
    OK(dc_group_abort(group, "bad luck"));
    OK(dc_group_destroy(group));
    for (int i = 0; i < 40; i++) {
        group = new_group(text("healthy %d", i));
        for (int operation = 0; operation < 20; operation++)
            check_usable(group);
        OK(dc_group_destroy(group));
    }
}
