/* Groups that take in newcomers. */
#include "tests/programs/scenario/scenario.h"

#include <sys/wait.h>

#define OPTIONS(...) (&(dc_group_options){sizeof(dc_group_options), __VA_ARGS__})

/* These ranks of the world, as a group named "core"; NULL on the others. */
static dc_group *core_of(const int *members, int count) {
    dc_group *core = NULL;
    for (int i = 0; i < count; i++)
        if (members[i] == rank)
            OK(dc_group_create(world, members, count, OPTIONS(.name = "core"), &core));
    meet();
    return core;
}

static dc_status enter(int own_rank, int size, unsigned flags, dc_group **group) {
    return dc_group_join(context,
                         OPTIONS(.rank = own_rank, .ranks = size, .name = "core",
                                 .flags = DC_GROUP_NEWCOMER | flags),
                         group);
}

static void await_newcomers(dc_group *group, int count) {
    while (dc_group_newcomers(group) != count)
        nap(0.002);
}

/* The group consists of these ranks of the world, of which the first `old` were in its parent. */
static void check_grown(dc_group *group, const int32_t *members, int count, int old) {
    int32_t mine = rank, gathered[8];
    CHECK_EQUAL(dc_group_size(group), count);
    CHECK_EQUAL(members[dc_group_rank(group)], rank);
    OK(dc_all_gather(&mine, gathered, 1, DC_INT32, group, NULL));
    CHECK(memcmp(gathered, members, count * sizeof *members) == 0);
    for (int i = 0; i < count; i++)
        CHECK_EQUAL(dc_group_parent_rank(group, i), i < old ? i : -1);
}

SCENARIO(old_ranks_keep_their_order_and_newcomers_queue, 5) {
    dc_group *core = core_of((int[]){4, 3}, 2), *group = NULL, *larger;
    for (int next = 0; next < 3; next++) {
        if (rank == next)
            OK(enter(0, 0, DC_GROUP_NONBLOCKING, &group));
        if (core)
            await_newcomers(core, next + 1);
        meet();
    }
    if (core) {
        OK(dc_group_grow(core, 2, NULL, &group));
        await_newcomers(group, 1);
        check_usable(core);
    }
    OK(dc_group_wait(group, DC_FOREVER, NULL));
    if (rank != 2) {
        check_grown(group, (int32_t[]){4, 3, 0, 1}, 4, 2);
        OK(dc_group_grow(group, DC_ALL_NEWCOMERS, NULL, &larger));
        group = larger;
    }
    CHECK(strcmp(dc_group_name(group), "core") == 0);
    check_grown(group, (int32_t[]){4, 3, 0, 1, 2}, 5, 4);
    await_newcomers(group, 0);
}

SCENARIO(newcomers_may_state_their_places, 5) {
    dc_group *core = core_of((int[]){0, 4}, 2), *group;
    if (core)
        OK(dc_group_grow(core, 3, NULL, &group));
    else
        OK(enter(((int[]){0, 4, 0, 2})[rank], rank == 1 ? 0 : 5, 0, &group));
    check_grown(group, (int32_t[]){0, 4, 3, 2, 1}, 5, 2);
}

SCENARIO(shrunk_group_takes_an_excluded_rank_back, 3) {
    dc_group *core = core_of((int[]){0, 1, 2}, 3), *rest, *group, *half;
    if (rank == 0) {
        OK(enter(0, 0, 0, &group));
    } else {
        OK(dc_group_shrink(core, OPTIONS(.exclude = (int[]){0}, .exclude_count = 1), &rest));
        await_newcomers(rest, 1);
        OK(dc_group_grow(rest, DC_ALL_NEWCOMERS, NULL, &group));
    }
    check_grown(group, (int32_t[]){1, 2, 0}, 3, 2);
    OK(dc_group_split(group, rank == 1, 0, NULL, &half));
    check_usable(half);
    meet();
    OK(dc_group_shrink(group, NULL, &rest));
    check_usable(rest);
}

SCENARIO(newcomer_with_other_options_harms_nobody, 3) {
    dc_group *core = core_of((int[]){0, 1}, 2), *group, *first;
    if (core) {
        meet();
        OK(dc_group_grow(core, 2, NULL, &group));
        CHECK_EQUAL(dc_group_size(group), 4);
        check_usable(core);
        return;
    }
    GIVES(enter(0, 0, DC_GROUP_EXACT, &group), DC_ERR_MISMATCH, "the group is not exact",
          "this newcomer is exact");
    GIVES(enter(0, 0, DC_GROUP_TREE, &group), DC_ERR_MISMATCH, "the group is not a tree",
          "this newcomer is a tree");
    meet();
    GIVES(enter(0, 9, 0, &group), DC_ERR_MISMATCH, "from 2 ranks to 4", "expects 9");
    GIVES(enter(1, 4, 0, &group), DC_ERR_MISMATCH, "from 2 ranks to 4", "claims rank 1");
    GIVES(enter(4, 0, 0, &group), DC_ERR_MISMATCH, "from 2 ranks to 4", "claims rank 4");
    OK(enter(3, 4, DC_GROUP_NONBLOCKING, &first));
    GIVES(enter(3, 4, 0, &group), DC_ERR_MISMATCH, "claim rank 3");
    OK(enter(0, 0, 0, &group));
    OK(dc_group_wait(first, DC_FOREVER, NULL));
    CHECK(dc_group_rank(group) == 2 && dc_group_rank(first) == 3);
}

SCENARIO(wrong_newcomers_do_not_count_towards_all_newcomers, 5) {
    dc_group *core = core_of((int[]){0, 1}, 2), *group;
    if (core) {
        await_newcomers(core, 3);
        OK(dc_group_grow(core, DC_ALL_NEWCOMERS, NULL, &group));
    } else if (rank == 2) {
        OK(enter(2, 3, 0, &group));
    } else {
        GIVES(enter(rank == 3, rank == 3 ? 0 : 9, 0, &group), DC_ERR_MISMATCH, "from 2 ranks to 3");
        return;
    }
    check_grown(group, (int32_t[]){0, 1, 2}, 3, 2);
}

SCENARIO(growth_that_times_out_harms_nobody, 3) {
    dc_group *core = core_of((int[]){0, 1}, 2), *group = NULL;
    if (!core) {
        GIVES(dc_group_join(context,
                            OPTIONS(.name = "core", .timeout = 0.05, .flags = DC_GROUP_NEWCOMER),
                            &group),
              DC_ERR_TIMEOUT, "\"core\"", "newcomer");
    }
    meet();
    if (core) {
        await_newcomers(core, 0);
        OK(dc_group_grow(core, DC_ALL_NEWCOMERS, NULL, &group));
        check_grown(group, (int32_t[]){0, 1}, 2, 2);
    }
    meet();
    if (core)
        await_newcomers(core, 1);
    else
        OK(enter(0, 0, DC_GROUP_NONBLOCKING, &group));
    if (rank == 0)
        GIVES(dc_group_grow(core, 2, OPTIONS(.timeout = 0.05), &group), DC_ERR_TIMEOUT, "growing",
              "missing: rank 1", "1 of 2 newcomers");
    meet();
    if (core)
        OK(dc_group_grow(core, 1, NULL, &group));
    OK(dc_group_wait(group, DC_FOREVER, NULL));
    check_grown(group, (int32_t[]){0, 1, 2}, 3, 2);
}

SCENARIO(ranks_disagree_on_a_growth, 2) {
    dc_group *group;
    GIVES(dc_group_grow(world, rank ? 15 : DC_ALL_NEWCOMERS, NULL, &group), DC_ERR_MISMATCH,
          "rank 0 has size 2 plus all newcomers", "rank 1 has size 17");
}

SCENARIO(group_that_a_rank_has_left_does_not_grow, 3) {
    dc_group *core = core_of((int[]){0, 1, 2}, 3), *group;
    if (rank == 2)
        OK(dc_group_destroy(core));
    else
        GIVES(dc_group_grow(core, DC_ALL_NEWCOMERS, NULL, &group), DC_ERR_PEER, "rank 2", "left");
    meet();
}

/* The ranks that left may be going on in the larger group, so they do not count as dead. */
SCENARIO(minority_does_not_shrink_a_group_that_the_rest_have_outgrown, 3) {
    dc_group *core = core_of((int[]){0, 1, 2}, 3), *group, *never;
    OK(dc_group_grow(core, 0, NULL, &group));
    if (rank < 2)
        OK(dc_group_destroy(core));
    else
        GIVES(dc_group_shrink(core, NULL, &never), DC_ERR_PEER, "no majority",
              "perhaps to a successor: ranks 0-1");
    check_usable(group);
}

SCENARIO(rank_that_has_left_both_groups_counts_as_gone, 2) {
    dc_group *core = core_of((int[]){0, 1}, 2), *group, *alone;
    OK(dc_group_grow(core, 0, NULL, &group));
    OK(dc_group_destroy(group));
    if (rank == 0)
        OK(dc_group_destroy(core));
    else
        OK(dc_group_shrink(core, NULL, &alone));
}

/* ---- Ranks 0-2 take in ranks 3 and 4, and then they do not all stay in one group */

static dc_group *grow_three_to_five(dc_group **core) {
    dc_group *group;
    *core = core_of((int[]){0, 1, 2}, 3);
    OK(*core ? dc_group_grow(*core, 2, OPTIONS(.flags = DC_GROUP_NONBLOCKING), &group)
             : enter(rank, 5, 0, &group));
    OK(dc_group_wait(group, DC_FOREVER, NULL));
    meet();
    return group;
}

static void check_shrinks_to(dc_group *group, const dc_group_options *options, int size) {
    dc_group *rest;
    OK(dc_group_shrink(group, options, &rest));
    CHECK_EQUAL(dc_group_size(rest), size);
    check_usable(rest);
}

/* Ranks 0, 3 and 4 are a majority of the larger group, and ranks 1 and 2 one of the old group. */
SCENARIO(newcomers_do_not_outvote_old_ranks_that_go_back, 5) {
    dc_group *core, *group = grow_three_to_five(&core), *never;
    int32_t explained = false;
    if (rank == 1 || rank == 2) {
        OK(dc_group_destroy(group));
        check_shrinks_to(core, NULL, 2);
    } else {
        if (core)
            OK(dc_group_destroy(core));
        GIVES(dc_group_shrink(group, NULL, &never), DC_ERR_PEER, "no majority");
        explained = mentions(dc_last_error(), "among its 3 old ranks");
    }
    /* The first to give up leaves the others with no majority of either kind. */
    OK(dc_all_reduce(&explained, &explained, 1, DC_INT32, DC_MAX, world, NULL));
    CHECK(explained);
}

SCENARIO(old_ranks_that_have_worked_with_newcomers_simply_leave, 5) {
    dc_group *core, *group = grow_three_to_five(&core);
    check_usable(group);
    meet();
    if (core)
        OK(dc_group_destroy(group));
    else
        check_shrinks_to(group, NULL, 2);
}

SCENARIO(old_ranks_that_have_no_way_back_simply_leave, 5) {
    dc_group *core, *group = grow_three_to_five(&core);
    if (core) {
        OK(dc_group_destroy(core));
        OK(dc_group_destroy(group));
    } else {
        check_shrinks_to(group, NULL, 2);
    }
}

SCENARIO(minority_does_not_exclude_its_way_out_of_a_growth, 5) {
    dc_group *core, *group = grow_three_to_five(&core), *never;
    if (rank == 2) {
        OK(dc_group_destroy(group));
        GIVES(dc_group_shrink(core, OPTIONS(.exclude = (int[]){0, 1}, .exclude_count = 2), &never),
              DC_ERR_PEER, "no majority", "perhaps to a successor: ranks 0-1");
    } else {
        check_shrinks_to(group, NULL, 4);
    }
    meet();
}

SCENARIO(bad_growths_have_no_effect, 2) {
    dc_group *group;
    GIVES(dc_group_grow(world, -2, NULL, &group), DC_ERR_INVALID, "-2");
    GIVES(dc_group_grow(world, 65535, NULL, &group), DC_ERR_LIMIT, "65537", "65536");
    GIVES(dc_group_grow(world, 1, OPTIONS(.flags = DC_GROUP_EXACT), &group), DC_ERR_INVALID,
          "exact");
    GIVES(dc_group_grow(world, 1, OPTIONS(.flags = DC_GROUP_TREE), &group), DC_ERR_INVALID,
          "a tree");
    GIVES(dc_group_grow(world, 1, OPTIONS(.flags = DC_GROUP_NEWCOMER), &group), DC_ERR_INVALID,
          "only dc_group_join");
    GIVES(enter(5, 3, 0, &group), DC_ERR_INVALID, "rank 5 of 3");
    CHECK_EQUAL(dc_group_newcomers(NULL), -1);
}

/* ---- Ranks 1 and 2 give up while their daemon waits to hear whether the larger group starts */

static dc_status grow_once_the_others_wait(dc_group **group) {
    pause_at("asked");
    OK(dc_group_grow(world, 0, OPTIONS(.flags = DC_GROUP_NONBLOCKING), group));
    announce("proposed");
    return dc_group_wait(*group, DC_FOREVER, NULL);
}

DRIVEN(ranks_withdraw_from_a_growth_that_starts) {
    dc_group *group, *rest;
    if (rank == 0) {
        (void)grow_once_the_others_wait(&group);
        (void)dc_group_destroy(world);
        GIVES(dc_group_shrink(group, NULL, &rest), DC_ERR_PEER, "no majority");
        return;
    }
    OK(dc_group_grow(world, 0, OPTIONS(.flags = DC_GROUP_NONBLOCKING), &group));
    pause_at("asked");
    OK(dc_group_destroy(group));
    announce("gave up");
    OK(dc_group_shrink(world, NULL, &rest));
    check_usable(rest);
}

/* To the daemon this is a time-out, but the test chooses its moment. */
static int interrupt_when_told(void *step) {
    int *calls = step;
    if (*calls == 1)
        pause_at("asked");
    if (*calls == 2)
        announce("gave up");
    return *calls && ++*calls;
}

DRIVEN_BARE(ranks_time_out_in_a_growth_that_starts) {
    static int calls;
    dc_group *group, *rest;
    dc_context_options options = {sizeof options, .interrupted = interrupt_when_told,
                                  .interrupted_argument = &calls};
    OK(dc_open(DC_HOST, &options, &context));
    OK(dc_group_join(context, NULL, &world));
    if (dc_group_rank(world) == 0) {
        (void)grow_once_the_others_wait(&group);
    } else {
        calls = 1;
        OK(dc_group_grow(world, 0, NULL, &group));
        calls = 0;
    }
    OK(dc_group_shrink(group, NULL, &rest));
    CHECK_EQUAL(dc_group_size(rest), 3);
    check_usable(rest);
}

/* ---- An elastic job, whose processes a test kills */

static void replace_world(dc_group *group) {
    (void)dc_group_destroy(world);
    world = group;
}

/* Every rank has the same list of process ids, or fails. */
static dc_status print_members(void) {
    int32_t own = getpid(), pids[16];
    dc_status status = dc_all_gather(&own, pids, 1, DC_INT32, world, NULL);
    if (status != DC_OK)
        return status;
    printf("members");
    for (int i = 0; i < dc_group_size(world); i++)
        printf(" %d", pids[i]);
    printf("\n");
    (void)fflush(stdout);
    return DC_OK;
}

/* Grows without a break, so that whatever is killed is killed in the middle of it. After a failure
 * it shrinks. Without a rank in its environment it is a newcomer. */
DRIVEN_BARE(grow_again_and_again) {
    OK(dc_open(DC_HOST, NULL, &context));
    announce("join");
    OK(dc_group_join(context, OPTIONS(.flags = getenv("RANK") ? 0 : DC_GROUP_NEWCOMER), &world));
    if (*argument)
        pause_at("joined");
    for (;; nap(0.001)) {
        dc_group *next;
        if (print_members() != DC_OK) {
            OK(dc_group_shrink(world, NULL, &next));
            replace_world(next);
        } else if (dc_group_grow(world, DC_ALL_NEWCOMERS, NULL, &next) == DC_OK) {
            replace_world(next);
        }
    }
}

/* Beside ranks of release 0.1.0 that run work_before_and_after_a_pause. */
DRIVEN(new_membership_is_refused_and_work_goes_on) {
    dc_group *never;
    check_usable(world);
    GIVES(dc_group_grow(world, 1, NULL, &never), DC_ERR_VERSION, "growing");
    puts(dc_last_error());
    GIVES(dc_group_shrink(world, OPTIONS(.exclude = (int[]){!rank}, .exclude_count = 1), &never),
          DC_ERR_VERSION, "excluding");
    puts(dc_last_error());
    GIVES(dc_group_join(context, OPTIONS(.flags = DC_GROUP_NEWCOMER), &never), DC_ERR_VERSION,
          "newcomer");
    puts(dc_last_error());

    /* Not blocking needs nothing of the other ranks, or of the daemon. */
    dc_group *pair[3];
    const char *job = text("pair%d", rank);
    OK(dc_group_join(context, OPTIONS(job, 0, 2, .flags = DC_GROUP_NONBLOCKING), &pair[2]));
    OK(dc_group_abort(pair[2], "not yet"));
    GIVES(dc_group_status(pair[2], NULL), DC_ERR_ABORTED, "not yet");
    for (int i = 0; i < 2; i++)
        OK(dc_group_join(context, OPTIONS(job, i, 2, .flags = DC_GROUP_NONBLOCKING), &pair[i]));
    OK(dc_group_wait(pair[0], DC_FOREVER, NULL));

    pause_at("halfway");
    int32_t *values = patterned(SHARED, MIB, rank);
    OK(dc_all_reduce(values, values, MIB, DC_INT32, DC_SUM, world, NULL));
    CHECK(is_sum_of_patterns(values, MIB, ranks));
}

/* Under mpirun, whose rank 0 forks the newcomer. The argument tells the jobs apart. */
DRIVEN_BARE(take_in_a_child) {
    const char *launched_as = getenv("OMPI_COMM_WORLD_RANK");
    pid_t child = launched_as && strcmp(launched_as, "0") == 0 ? fork() : -1;
    dc_group *grown = NULL;
    if (child == 0) {
        OK(dc_open(DC_HOST, NULL, &context));
        OK(dc_group_join(context, OPTIONS(.flags = DC_GROUP_NEWCOMER), &grown));
    } else {
        join_world();
        OK(dc_group_grow(world, 1, NULL, &grown));
    }
    int64_t own = strtol(argument, NULL, 10), sum = 0;
    OK(dc_all_reduce(&own, &sum, 1, DC_INT64, DC_SUM, grown, NULL));
    CHECK(dc_group_size(grown) == 3 && sum == 3 * own);
    if (child == 0)
        puts("grew with its own");
    int status = 0;
    CHECK(child <= 0 || (waitpid(child, &status, 0) == child && status == 0));
}
