/* Groups that form in the background. */
#include "tests/programs/scenario/scenario.h"

#define AT_ONCE(...) \
    (&(dc_group_options){sizeof(dc_group_options), .flags = DC_GROUP_NONBLOCKING, __VA_ARGS__})
#define OWN 3 /* ranks in each process */

/* The last is awaited first, so that none may depend on being polled. */
static void await_all(dc_group **groups, int count) {
    while (count--)
        OK(dc_group_wait(groups[count], DC_FOREVER, NULL));
}

/* Each rank maps the board at another address, so TSan misses how that orders the steps of ranks
 * that share a context's workspace. A small operation has no workspace. */
#ifdef __SANITIZE_THREAD__
#define ELEMENTS 4
#else
#define ELEMENTS 20000
#endif

/* One thread runs an all-reduce as all these ranks. */
static void check_all_usable(dc_group **groups, int count) {
    int32_t *values[OWN + 1];
    for (int i = 0; i < count; i++) {
        dc_stream *stream;
        OK(dc_group_stream(groups[i], &stream));
        values[i] = patterned(HEAP, ELEMENTS, dc_group_rank(groups[i]));
        OK(dc_all_reduce(values[i], values[i], ELEMENTS, DC_INT32, DC_SUM, groups[i], stream));
    }
    for (int i = 0; i < count; i++) {
        dc_stream *stream;
        OK(dc_group_stream(groups[i], &stream));
        OK(dc_stream_sync(dc_group_context(groups[i]), stream));
        CHECK(is_sum_of_patterns(values[i], ELEMENTS, dc_group_size(groups[i])));
    }
}

static void act_as_several_ranks(dc_context *const *contexts, const char *name) {
    dc_group *all[OWN], *split[OWN], *picked[OWN], *grown[OWN + 1], *shrunk[OWN];
    const char *job = getenv("DC_JOB");
    for (int i = 0; i < OWN; i++)
        OK(dc_group_join(
            contexts[i],
            AT_ONCE(.job = job, .rank = OWN * rank + i, .ranks = OWN * ranks, .name = name),
            &all[i]));
    await_all(all, OWN);
    check_all_usable(all, OWN);

    for (int i = 0; i < OWN; i++)
        OK(dc_group_split(all[i], i % 2, -dc_group_rank(all[i]), AT_ONCE(), &split[i]));
    check_all_usable(all, OWN);
    await_all(split, OWN);
    CHECK(dc_group_size(split[0]) == 2 * ranks && dc_group_rank(split[1]) == ranks - 1 - rank);
    check_all_usable(split, OWN);

    int own[OWN] = {OWN * rank + 2, OWN * rank, OWN * rank + 1};
    for (int i = 0; i < OWN; i++)
        OK(dc_group_create(all[i], own, OWN, AT_ONCE(), &picked[i]));
    await_all(picked, OWN);
    CHECK_EQUAL(dc_group_rank(picked[2]), 0);
    check_all_usable(picked, OWN);

    for (int i = 0; i < OWN; i++)
        OK(dc_group_grow(all[i], ranks, AT_ONCE(), &grown[i]));
    dc_group_options newcomer = {sizeof newcomer, .name = name,
                                 .flags = DC_GROUP_NONBLOCKING | DC_GROUP_NEWCOMER};
    OK(dc_group_join(contexts[0], &newcomer, &grown[OWN]));
    await_all(grown, OWN + 1);
    check_all_usable(grown, OWN + 1);

    int excluded = dc_group_rank(grown[OWN]);
    for (int i = 0; i < OWN; i++)
        OK(dc_group_shrink(grown[i], AT_ONCE(.exclude = &excluded, .exclude_count = 1),
                           &shrunk[i]));
    await_all(shrunk, OWN);
    CHECK_EQUAL(dc_group_size(shrunk[0]), OWN * ranks);
    check_all_usable(shrunk, OWN);
}

SCENARIO(one_thread_is_several_ranks, 2) {
    dc_context *contexts[OWN];
    act_as_several_ranks((dc_context *[OWN]){context, context, context}, "one context");
    for (int i = 0; i < OWN; i++)
        OK(dc_open(DC_HOST, NULL, &contexts[i]));
    act_as_several_ranks(contexts, "a context each");
    meet();
    for (int i = 0; i < OWN; i++)
        dc_close(contexts[i]);
}

SCENARIO(forming_group_is_pending_and_refuses_work, 2) {
    dc_group *group = NULL, *never;
    if (rank == 0) {
        dc_mesh *mesh;
        dc_stream *stream;
        OK(dc_group_join(context, AT_ONCE(.name = "late"), &group));
        CHECK_EQUAL(outcome_of(group).status, DC_PENDING);
        CHECK_EQUAL(dc_group_wait(group, 0.01, NULL), DC_PENDING);
        CHECK(dc_group_rank(group) == -1 && dc_group_size(group) == -1);
        CHECK(dc_group_node(group, 0) == -1 && dc_group_newcomers(group) == -1);
        GIVES(dc_barrier(group, NULL), DC_ERR_INVALID, "\"late\"", "dc_group_wait");
        GIVES(dc_send(&rank, 1, DC_INT32, 1, group, NULL), DC_ERR_INVALID, "still forming");
        GIVES(dc_group_split(group, 0, 0, NULL, &never), DC_ERR_INVALID, "still forming");
        GIVES(dc_group_stream(group, &stream), DC_ERR_INVALID, "still forming");
        GIVES(dc_mesh_create(group, NULL, &mesh), DC_ERR_INVALID, "still forming");
    }
    meet();
    if (rank == 1)
        group = new_group("late");
    OK(dc_group_wait(group, DC_FOREVER, NULL));
    check_usable(group);
}

SCENARIO(pending_joins_of_one_name_meet_in_order, 3) {
    dc_group *groups[4] = {NULL};
    for (int turn = 0; turn < ranks; turn++) {
        for (size_t i = 0; turn == rank && i < LENGTH(groups); i++)
            OK(dc_group_join(context, AT_ONCE(.name = "same"), &groups[i]));
        meet();
    }
    await_all(groups, LENGTH(groups));
    for (size_t i = 0; i < LENGTH(groups); i++) {
        int32_t index = (int32_t)i;
        OK(dc_all_reduce(&index, &index, 1, DC_INT32, DC_SUM, groups[i], NULL));
        CHECK_EQUAL(index, 3 * i);
    }
}

SCENARIO(abort_fails_the_waiting_joins_and_destroy_does_not, 1) {
    dc_group *groups[3];
    for (int i = 0; i < 2; i++)
        OK(dc_group_join(context, AT_ONCE(.job = "trio", .rank = i, .ranks = 3), &groups[i]));
    OK(dc_group_abort(groups[1], "no longer wanted"));
    GIVES(dc_group_status(groups[1], NULL), DC_ERR_ABORTED, "rank 1", "no longer wanted");
    GIVES(dc_group_wait(groups[0], DC_FOREVER, NULL), DC_ERR_ABORTED, "rank 1", "no longer wanted");
    GIVES(dc_barrier(groups[0], NULL), DC_ERR_ABORTED, "no longer wanted");
    CHECK_EQUAL(outcome_of(groups[0]).rank, 1);
    for (int i = 0; i < 2; i++) {
        OK(dc_group_destroy(groups[i]));
        OK(dc_group_join(context, AT_ONCE(.job = "trio", .rank = i, .ranks = 3), &groups[i]));
    }
    OK(dc_group_destroy(groups[1]));
    for (int i = 2; i > 0; i--)
        OK(dc_group_join(context, AT_ONCE(.job = "trio", .rank = i, .ranks = 3), &groups[i]));
    await_all(groups, 3);
    check_all_usable(groups, 3);
}

SCENARIO(forming_group_times_out_by_itself, 1) {
    dc_group *group;
    OK(dc_group_join(context, AT_ONCE(.job = "pair", .ranks = 2, .timeout = 0.05), &group));
    GIVES(dc_group_wait(group, DC_FOREVER, NULL), DC_ERR_TIMEOUT, "missing: rank 1");
    GIVES(dc_barrier(group, NULL), DC_ERR_TIMEOUT, "missing: rank 1");
    OK(dc_group_destroy(group));
}

/* Whichever of the abort and the last join comes first, no rank is left with a working group. */
SCENARIO(abort_races_with_the_last_join, 2) {
    for (int round = 0; round < 30; round++) {
        dc_group *group = NULL;
        if (rank == 0)
            OK(dc_group_join(context, AT_ONCE(.name = text("%d", round), .timeout = 1), &group));
        meet();
        if (rank == 1) {
            OK(dc_group_join(context, AT_ONCE(.name = text("%d", round)), &group));
            nap(round * 1e-5);
            OK(dc_group_abort(group, "too late"));
        }
        if (dc_group_wait(group, DC_FOREVER, NULL) == DC_OK || rank == 1)
            GIVES(dc_barrier(group, NULL), DC_ERR_ABORTED, "too late");
        (void)dc_group_destroy(group);
    }
}

SCENARIO(split_that_is_given_up_leaves_its_parent_sound, 3) {
    dc_group *parent = new_group("parent"), *group = NULL;
    if (rank < 2)
        OK(dc_group_split(parent, rank ? DC_NO_COLOR : 0, 0, AT_ONCE(), &group));
    if (rank == 0) {
        OK(dc_group_abort(group, "changed its mind"));
        GIVES(dc_group_wait(group, DC_FOREVER, NULL), DC_ERR_ABORTED, "changed its mind");
        OK(dc_group_destroy(group));
    }
    CHECK(rank != 1 || !group);
    meet();
    if (rank == 2)
        OK(dc_group_split(parent, 1, 0, NULL, &group));
    check_usable(parent);
    OK(dc_group_destroy(parent));
}

/* A split cannot be repeated, so its other members must not be left waiting for the rank. */
SCENARIO(split_that_is_given_up_fails_for_its_other_members, 3) {
    for (int aborts = 0; aborts < 2; aborts++) {
        dc_group *parent = new_group("parent"), *group = NULL;
        if (rank == 0) {
            OK(dc_group_split(parent, 0, 0, AT_ONCE(), &group));
            if (aborts)
                OK(dc_group_abort(group, "changed its mind"));
            OK(dc_group_destroy(group));
        }
        meet();
        if (rank > 0) {
            OK(dc_group_split(parent, 0, 0, NULL, &group));
            GIVES(dc_barrier(group, NULL), aborts ? DC_ERR_ABORTED : DC_ERR_PEER, "rank 0");
        }
        check_usable(parent);
    }
}

SCENARIO(destroying_a_parent_waits_for_its_subgroups, 3) {
    dc_group *parent = new_group("parent"), *group;
    OK(dc_group_split(parent, rank ? 0 : DC_NO_COLOR, 0, AT_ONCE(), &group));
    OK(dc_group_destroy(parent));
    if (group)
        check_usable(group);
}

SCENARIO(closing_a_context_withdraws_its_joins, 1) {
    dc_context *other;
    dc_group *groups[2], *never;
    OK(dc_open(DC_HOST, NULL, &other));
    for (int i = 0; i < 2; i++)
        OK(dc_group_join(other, AT_ONCE(.job = "pair", .rank = i, .ranks = 2), &groups[i]));
    await_all(groups, 2);
    OK(dc_group_grow(groups[0], 1, AT_ONCE(), &never));
    OK(dc_group_shrink(groups[0], AT_ONCE(), &never));
    OK(dc_group_join(other, AT_ONCE(.job = "next", .ranks = 2), &never));
    dc_close(other);
    for (int i = 1; i >= 0; i--)
        OK(dc_group_join(context, AT_ONCE(.job = "next", .rank = i, .ranks = 2), &groups[i]));
    await_all(groups, 2);
    check_all_usable(groups, 2);
}
