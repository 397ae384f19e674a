/* Handles that are destroyed, and calls that are given up, while work is pending. */
#include "tests/programs/scenario/scenario.h"

SCENARIO(destroying_a_group_reports_its_streams_failure, 2) {
    dc_group *group = new_group("doomed");
    dc_stream *stream;
    int id = dc_group_id(group);
    int32_t *values = poisoned(HEAP, 2);
    OK(dc_group_stream(group, &stream));
    OK(dc_all_reduce(values, values, rank + 1, DC_INT32, DC_SUM, group, stream));
    GIVES(dc_group_destroy(group), DC_ERR_MISMATCH, "doomed", "count");
    GIVES(dc_group_find(context, id, &group), DC_ERR_INVALID);
}

static int is_set(void *flag) {
    return *(bool *)flag;
}

/* Rank 1 never enters the barrier that rank 0 has queued. */
SCENARIO(interruption_ends_a_drain, 2) {
    for (int ending = 0; ending < 3; ending++) {
        bool interrupted = false;
        dc_context *own;
        dc_group *group;
        dc_stream *stream;
        OK(dc_open(DC_HOST,
                   &(dc_context_options){sizeof(dc_context_options), NULL, is_set, &interrupted},
                   &own));
        OK(dc_group_join(own, &(dc_group_options){sizeof(dc_group_options), .name = "own"},
                         &group));
        OK(dc_stream_create(own, NULL, &stream));
        interrupted = rank == 0;
        if (rank == 0)
            OK(dc_barrier(group, stream));
        else
            GIVES(await_failure(group), DC_ERR_ABORTED, "rank 0", "interrupted");
        if (rank == 0 && ending == 0)
            GIVES(dc_stream_destroy(own, stream), DC_ERR_ABORTED);
        if (rank == 0 && ending == 1)
            GIVES(dc_group_destroy(group), DC_ERR_ABORTED);
        dc_close(own);
    }
}

SCENARIO(freeing_another_contexts_buffer_in_flight_is_safe, 2) {
    const size_t count = 64 * KIB;
    dc_context *other;
    dc_group *group = new_group("borrowing");
    dc_stream *stream = new_stream();
    int32_t *values, *fresh;
    OK(dc_open(DC_HOST, NULL, &other));
    OK(dc_alloc(other, count * sizeof *values, (void **)&values));
    fill_pattern(values, count, rank);
    if (rank == 0) {
        OK(dc_all_reduce(values, values, count, DC_INT32, DC_SUM, group, stream));
        OK(dc_free(other, values));
    }
    OK(dc_alloc(other, count * sizeof *fresh, (void **)&fresh));
    fill_pattern(fresh, count, 7);
    meet();
    if (rank == 1) {
        OK(dc_all_reduce(values, values, count, DC_INT32, DC_SUM, group, NULL));
        CHECK(is_sum_of_patterns(values, count, ranks));
    }
    OK(dc_stream_sync(context, stream));
    CHECK(is_pattern(fresh, count, 7));
    dc_close(other);
}

SCENARIO(subgroup_is_not_awaited_once_its_parent_has_failed, 2) {
    dc_group *parent = new_group("parent"), *never;
    if (rank == 0) {
        GIVES(dc_group_create(parent, (int[]){0, 1}, 2, NULL, &never), DC_ERR_ABORTED, "no more");
    } else {
        nap(0.05);
        OK(dc_group_abort(parent, "no more"));
    }
}

SCENARIO(event_with_no_new_work_carries_the_last_failure, 2) {
    dc_group *group = new_group("aborted");
    dc_stream *stream = new_stream();
    if (rank == 1) {
        meet();
        return;
    }
    OK(dc_barrier(group, stream));
    OK(dc_group_abort(group, "on purpose"));
    GIVES(dc_event_wait(recorded(stream), DC_FOREVER, NULL), DC_ERR_ABORTED, "on purpose");
    GIVES(dc_event_wait(recorded(stream), DC_FOREVER, NULL), DC_ERR_ABORTED, "on purpose");
    OK(dc_barrier(world, stream));
    OK(dc_event_wait(recorded(stream), DC_FOREVER, NULL));
}

SCENARIO(zero_restores_the_default_timeout, 2) {
    OK(dc_group_set_timeout(world, 0.001));
    OK(dc_group_set_timeout(world, 0));
    nap(0.3 * rank);
    meet();
}

/* The send is small, so rank 0 is done with it and gone before anything has arrived. */
DRIVEN(send_and_leave) {
    int32_t value = rank == 0 ? 42 : 0;
    meet();
    pause_at("met");
    if (rank == 0) {
        OK(dc_send(&value, 1, DC_INT32, 1, world, NULL));
        return;
    }
    dc_status status = dc_recv(&value, 1, DC_INT32, 0, world, NULL);
    CHECK(status != DC_OK || value == 42);
    report(status, world);
}
