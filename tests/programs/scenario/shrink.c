/* Ranks that go on without others. */
#include "tests/programs/scenario/scenario.h"

SCENARIO(shrink_leaves_out_ranks_that_left, 5) {
    dc_group *group = new_group("all"), *survivors, *never;
    if (rank == 0 || rank == 3) {
        OK(dc_group_destroy(group));
        return;
    }
    dc_group_options options = {sizeof options, .name = "rest", .id = 77};
    OK(dc_group_shrink(group, &options, &survivors));
    GIVES(dc_group_shrink(group, NULL, &never), DC_ERR_INVALID, "already");
    GIVES(dc_barrier(group, NULL), DC_ERR_ABORTED, "shrinking");
    OK(dc_group_destroy(group));
    CHECK(strcmp(dc_group_name(survivors), "rest") == 0 && dc_group_id(survivors) == 77);
    CHECK_EQUAL(dc_group_size(survivors), 3);
    CHECK_EQUAL(dc_group_parent_rank(survivors, dc_group_rank(survivors)), rank);
    for (int i = -1; i < 4; i++)
        CHECK_EQUAL(dc_group_parent_rank(survivors, i), ((int[]){-1, 1, 2, 4, -1})[i + 1]);
    check_usable(survivors);
}

SCENARIO(shrink_frees_ranks_that_are_blocked, 3) {
    dc_group *group = new_group("blocked"), *survivors;
    dc_group_options exact = {sizeof exact, .flags = DC_GROUP_EXACT};
    GIVES(dc_group_shrink(group, &exact, &survivors), DC_ERR_INVALID, "exact");
    if (rank > 0)
        GIVES(dc_barrier(group, NULL), DC_ERR_ABORTED, "shrinking");
    OK(dc_group_shrink(group, NULL, &survivors));
    CHECK(dc_group_size(survivors) == 3 && strcmp(dc_group_name(survivors), "blocked") == 0);
    check_usable(survivors);
}

SCENARIO(subgroups_know_their_ranks_in_the_parent, 4) {
    dc_group *reversed, *pair;
    OK(dc_group_split(world, rank % 2, -rank, NULL, &reversed));
    CHECK_EQUAL(dc_group_parent_rank(reversed, 0), 2 + rank % 2);
    CHECK_EQUAL(dc_group_parent_rank(reversed, 1), rank % 2);
    OK(dc_group_create(world, (int[]){rank | 1, rank & 2}, 2, NULL, &pair));
    CHECK_EQUAL(dc_group_parent_rank(pair, 0), rank | 1);
    CHECK_EQUAL(dc_group_parent_rank(world, 0), -1);
}

/* Replaces the world, and prints who is in it by their first ranks. */
static bool shrink_world(int *first_ranks, double timeout) {
    static int generation;
    dc_group *survivors;
    dc_group_options options = {sizeof options, .timeout = timeout};
    dc_status status = dc_group_shrink(world, &options, &survivors);
    if (status != DC_OK) {
        report(status, NULL);
        return false;
    }
    (void)dc_group_destroy(world);
    world = survivors;
    printf("generation %d:", ++generation);
    for (int i = 0; i < dc_group_size(world); i++) {
        first_ranks[i] = first_ranks[dc_group_parent_rank(world, i)];
        printf(" %d", first_ranks[i]);
    }
    printf("\n");
    (void)fflush(stdout);
    return true;
}

static int *number_ranks(void) {
    int *first_ranks = poisoned(HEAP, (size_t)ranks);
    for (int i = 0; i < ranks; i++)
        first_ranks[i] = i;
    return first_ranks;
}

/* The argument is the time-out of the shrink. */
DRIVEN(shrink_after_a_pause) {
    meet();
    pause_at("joined");
    announce("shrinking");
    if (!shrink_world(number_ranks(), strtod(argument, NULL)))
        return;
    OK(dc_group_set_timeout(world, 0));
    check_usable(world);
    pause_at("shrunk");
}

/* Shrinks without a break, so that whatever the test kills is killed in the middle of it. Ends
 * once the group is as small as the argument says. */
DRIVEN(shrink_again_and_again) {
    int *first_ranks = number_ranks();
    pause_at("joined");
    announce("running");
    while (shrink_world(first_ranks, 0)) {
        int32_t sum = rank, expected = 0;
        for (int i = 0; i < dc_group_size(world); i++)
            expected += first_ranks[i];
        if (dc_all_reduce(&sum, &sum, 1, DC_INT32, DC_SUM, world, NULL) != DC_OK)
            continue;
        CHECK_EQUAL(sum, expected);
        if (dc_group_size(world) == strtol(argument, NULL, 10))
            break;
    }
}
