/* Many threads in one context. */
#include "tests/programs/scenario/scenario.h"

#include <pthread.h>

#define THREADS 4

struct worker {
    pthread_t thread;
    void (*body)(int index);
    int index;
};

static void *work(void *data) {
    const struct worker *worker = data;
    worker->body(worker->index);
    return NULL;
}

static void on_threads(void (*body)(int index)) {
    struct worker workers[THREADS];
    for (int i = 0; i < THREADS; i++) {
        workers[i] = (struct worker){.body = body, .index = i};
        CHECK(pthread_create(&workers[i].thread, NULL, work, &workers[i]) == 0);
    }
    for (int i = 0; i < THREADS; i++)
        CHECK(pthread_join(workers[i].thread, NULL) == 0);
}

static void use_own_group(int index) {
    dc_group *group = new_group(text("thread %d", index));
    dc_stream *stream = index % 2 ? new_stream() : NULL;
    uint64_t random = index;
    for (int round = 0; round < 60; round++) {
        size_t count = 1 + random_below(&random, round % 4 ? 100 : 100000);
        int32_t *values = patterned(round % 3 ? SHARED : HEAP, count, rank);
        OK(dc_all_reduce(values, values, count, DC_INT32, DC_SUM, group, stream));
        OK(dc_stream_sync(context, stream));
        CHECK(is_sum_of_patterns(values, count, ranks));
        if (round % 3)
            OK(dc_free(context, values));
    }
    OK(dc_group_destroy(group));
}

SCENARIO(threads_use_their_own_groups, 3) {
    on_threads(use_own_group);
}

static dc_stream *common_stream;

/* Every call is alike, so any interleaving matches. */
static void use_the_world(int index) {
    dc_stream *stream = index % 2 ? common_stream : NULL;
    for (int round = 0; round < 100; round++) {
        int32_t values[2000];
        fill_pattern(values, LENGTH(values), rank);
        OK(dc_all_reduce(values, values, LENGTH(values), DC_INT32, DC_SUM, world, stream));
        OK(dc_stream_sync(context, stream));
        CHECK(is_sum_of_patterns(values, LENGTH(values), ranks));
    }
}

SCENARIO(threads_share_a_group_and_a_stream, 2) {
    common_stream = new_stream();
    on_threads(use_the_world);
}

static pthread_barrier_t all_have_failed;

static void fail_in_own_way(int index) {
    GIVES(dc_send(NULL, 0, DC_INT32, 700 + index, world, NULL), DC_ERR_INVALID);
    pthread_barrier_wait(&all_have_failed);
    CHECK(mentions(dc_last_error(), text("%d", 700 + index)));
}

SCENARIO(last_error_is_per_thread, 1) {
    pthread_barrier_init(&all_have_failed, NULL, THREADS);
    on_threads(fail_in_own_way);
    CHECK(!strstr(dc_last_error(), "70"));
}

static dc_group *stuck;

static void block_or_abort(int index) {
    if (index == 0) {
        nap(0.1);
        OK(dc_group_abort(stuck, "watchdog"));
    } else if (index == 1) {
        GIVES(dc_recv(&index, 1, DC_INT32, 1, stuck, NULL), DC_ERR_ABORTED, "watchdog");
    } else {
        GIVES(dc_barrier(stuck, NULL), DC_ERR_ABORTED, "watchdog");
    }
}

SCENARIO(abort_releases_blocked_threads, 2) {
    stuck = new_group("stuck");
    if (rank == 0)
        on_threads(block_or_abort);
    GIVES(await_failure(stuck), DC_ERR_ABORTED, "watchdog", "rank 0");
}
