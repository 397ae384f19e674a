/* Joining, subgroups and leaving. */
#include "tests/programs/scenario/scenario.h"

/* The group consists of these ranks of the world, in this order. */
static void check_members(dc_group *group, const int32_t *members, int count) {
    int32_t mine = rank, gathered[8];
    CHECK_EQUAL(dc_group_size(group), count);
    CHECK_EQUAL(members[dc_group_rank(group)], rank);
    OK(dc_all_gather(&mine, gathered, 1, DC_INT32, group, NULL));
    CHECK(memcmp(gathered, members, count * sizeof *members) == 0);
}

SCENARIO(split_orders_by_key_then_rank, 6) {
    static const int colors[] = {7, 0, 7, DC_NO_COLOR, 7, 0}, keys[] = {5, 1, -2, 0, 5, 0};
    dc_group *group, *half;
    OK(dc_group_split(world, colors[rank], keys[rank], NULL, &group));
    if (colors[rank] == DC_NO_COLOR) {
        CHECK(!group);
    } else if (colors[rank] == 0) {
        check_members(group, (int32_t[]){5, 1}, 2);
    } else {
        check_members(group, (int32_t[]){2, 0, 4}, 3);
        OK(dc_group_split(group, rank == 0, -rank, NULL, &half));
        check_members(half, rank ? (int32_t[]){4, 2} : (int32_t[]){0}, rank ? 2 : 1);
    }
}

SCENARIO(create_needs_only_its_members, 4) {
    static const int32_t lists[][2] = {{3, 0}, {0, 1}, {3, 0}, {2, 1}, {1, 2}};
    for (size_t i = 0; i < LENGTH(lists); i++) {
        dc_group *group;
        if (rank != lists[i][0] && rank != lists[i][1])
            continue;
        OK(dc_group_create(world, lists[i], 2, NULL, &group));
        check_members(group, lists[i], 2);
    }
}

SCENARIO(subgroup_outlives_its_parent, 3) {
    dc_group *parent = new_group("parent"), *child;
    OK(dc_group_split(parent, 0, -rank, NULL, &child));
    meet();
    OK(dc_group_abort(parent, NULL));
    (void)dc_group_destroy(parent);
    check_members(child, (int32_t[]){2, 1, 0}, 3);
}

SCENARIO(groups_have_ids_and_names, 2) {
    dc_group *ring, *found, *next;
    dc_group_options options = {sizeof options, .name = "ring", .id = 12};
    CHECK(dc_group_id(world) == 0 && strcmp(dc_group_name(world), "world") == 0);
    CHECK(dc_group_context(world) == context && dc_group_node(world, 2) == -1);
    OK(dc_group_split(world, 0, 0, &options, &ring));
    CHECK(dc_group_id(ring) == 12 && strcmp(dc_group_name(ring), "ring") == 0);
    OK(dc_group_find(context, 12, &found));
    CHECK(found == ring);
    GIVES(dc_group_join(context, &options, &next), DC_ERR_INVALID, "12");
    CHECK_EQUAL(dc_group_id(next = new_group("next")), 1);
    OK(dc_group_destroy(ring));
    OK(dc_group_destroy(next));
    GIVES(dc_group_find(context, 12, &found), DC_ERR_INVALID, "12");
    CHECK_EQUAL(dc_group_id(next = new_group("next")), 1);
    options.id = 2;
    OK(dc_group_split(world, 0, 0, &options, &ring));
    CHECK_EQUAL(dc_group_id(new_group("next")), 3);
    OK(dc_group_destroy(next));
    CHECK_EQUAL(dc_group_id(new_group("next")), 1);
    CHECK_EQUAL(dc_group_id(new_group("next")), 4);
}

SCENARIO(nth_join_meets_nth_join, 3) {
    dc_group *groups[20];
    for (size_t i = 0; i < LENGTH(groups); i++)
        groups[i] = new_group("same");
    for (size_t i = 0; i < LENGTH(groups); i++) {
        int32_t index = (int32_t)i;
        OK(dc_all_reduce(&index, &index, 1, DC_INT32, DC_SUM, groups[i], NULL));
        CHECK_EQUAL(index, 3 * i);
    }
}

SCENARIO(process_is_in_several_jobs, 3) {
    dc_group *group;
    dc_group_options options = {sizeof options, .job = "evaluation", .rank = 2 - rank, .ranks = 2};
    if (rank == 0)
        return;
    OK(dc_group_join(context, &options, &group));
    check_members(group, (int32_t[]){2, 1}, 2);
}

SCENARIO(join_after_a_failure_starts_afresh, 3) {
    for (int round = 0; round < 6; round++) {
        dc_group *group = new_group("retry");
        check_usable(group);
        meet();
        if (rank == round % ranks)
            OK(dc_group_abort(group, text("round %d", round)));
        GIVES(dc_barrier(group, NULL), DC_ERR_ABORTED, text("round %d", round));
        CHECK_EQUAL(outcome_of(group).rank, round % ranks);
        if (round % 2)
            (void)dc_group_destroy(group);
    }
}

SCENARIO(joins_disagree, 2) {
    dc_group *group;
    dc_group_options flags = {sizeof flags, .name = "flags", .flags = rank ? DC_GROUP_EXACT : 0};
    GIVES(dc_group_join(context, &flags, &group), DC_ERR_MISMATCH, "exact");
    dc_group_options trees = {sizeof trees, .name = "trees", .flags = rank ? DC_GROUP_TREE : 0};
    GIVES(dc_group_join(context, &trees, &group), DC_ERR_MISMATCH,
          "rank 1 has size 2 and is a tree");
    dc_group_options sizes = {sizeof sizes, .job = "sizes", .rank = rank, .ranks = 17 + 6 * rank};
    GIVES(dc_group_join(context, &sizes, &group), DC_ERR_MISMATCH, "17", "23");
}

SCENARIO(rank_that_left_is_named, 3) {
    const char *pid = pid_of(2);
    for (int early = 0; early < 2; early++) {
        dc_group *group = new_group("shrinking");
        check_usable(group);
        meet();
        nap(early == (rank == 2) ? 0 : 0.1);
        if (rank == 2) {
            OK(dc_group_destroy(group));
            continue;
        }
        GIVES(dc_barrier(group, NULL), DC_ERR_PEER, "rank 2", pid, "shrinking");
        CHECK_EQUAL(outcome_of(group).rank, 2);
    }
}

SCENARIO(leaving_spares_the_work_of_others, 3) {
    for (size_t count = 1; count <= 1000000; count *= 100) {
        dc_group *group = new_group("brief");
        int32_t *values = patterned(rank % MEMORIES, count, rank);
        OK(dc_broadcast(values, values, count, DC_INT32, 0, group, NULL));
        if (rank == 1) {
            nap(0.02);
            OK(dc_send(values, count, DC_INT32, 2, group, NULL));
        } else if (rank == 2) {
            OK(dc_recv(values, count, DC_INT32, 1, group, NULL));
        }
        OK(dc_group_destroy(group));
        CHECK(is_pattern(values, count, 0));
    }
}

/* Prints the rank, the size and the sum of every rank's argument, or the failure. */
DRIVEN_BARE(introduce) {
    if (getenv("SCENARIO_PAUSE"))
        pause_at("start");
    dc_status status = dc_open(DC_HOST, NULL, &context);
    if (status == DC_OK) {
        announce("join");
        status = dc_group_join(context, NULL, &world);
    }
    if (status != DC_OK) {
        report(status, NULL);
        return;
    }
    int64_t token = strtol(argument, NULL, 10);
    OK(dc_all_reduce(&token, &token, 1, DC_INT64, DC_SUM, world, NULL));
    printf("rank %d of %d, sum %ld\n", dc_group_rank(world), dc_group_size(world), token);
}
