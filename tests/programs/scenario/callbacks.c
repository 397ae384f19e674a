/* The `interrupted` callback calls the library, as a signal handler does in Python. */
#include "tests/programs/scenario/scenario.h"

#include <dcclient/mesh.h>

static void (*handler)(void);
static int asks_to_skip;
static dc_group *outer, *inner;

static int run_handler_once(void *unused) {
    (void)unused;
    void (*due)(void) = handler;
    if (due && asks_to_skip-- <= 0) {
        handler = NULL;
        due();
    }
    return 0;
}

static dc_context *open_with_two_groups(void) {
    dc_context *own;
    OK(dc_open(DC_HOST, &(dc_context_options){sizeof(dc_context_options), NULL, run_handler_once},
               &own));
    OK(dc_group_join(own, &(dc_group_options){sizeof(dc_group_options), .name = "outer"}, &outer));
    OK(dc_group_join(own, &(dc_group_options){sizeof(dc_group_options), .name = "inner"}, &inner));
    return own;
}

static dc_status disagree(dc_group *group) {
    int32_t values[2] = {0};
    return dc_all_reduce(values, values, 1 + (size_t)rank, DC_INT32, DC_SUM, group, NULL);
}

static void fail_and_name_a_site(void) {
    GIVES(disagree(inner), DC_ERR_MISMATCH, "rank 0");
    CHECK(!mentions(dc_last_error(), "train.c") && !mentions(dc_last_error(), "step"));
    OK(DC_AT(dc_barrier(world, NULL)));
}

SCENARIO(a_callback_and_the_call_around_it_keep_their_own_sites_and_errors, 2) {
    dc_context *own = open_with_two_groups();
    if (rank == 0)
        handler = fail_and_name_a_site;
    else
        fail_and_name_a_site();
    GIVES(dc_group_set_timeout(NULL, 1), DC_ERR_INVALID);
    const char *earlier = text("%s", dc_last_error());
    dc_site_begin(text("train.c:%d", rank), NULL, "step");
    OK(dc_barrier(outer, NULL));
    CHECK(strcmp(dc_last_error(), earlier) == 0);
    GIVES(dc_site_end(disagree(outer)), DC_ERR_MISMATCH, "at train.c:0", "at train.c:1");
    dc_close(own);
}

static dc_mesh *mesh;

static void ask_for_the_same_axis(void) {
    dc_group *group;
    GIVES(dc_mesh_axis_group(mesh, 0, &group), DC_ERR_INVALID, "interrupted");
    meet();
}

SCENARIO(a_callback_is_refused_the_axis_group_that_its_thread_is_making, 2) {
    dc_context *own = open_with_two_groups();
    dc_group *group;
    OK(dc_mesh_create(outer, &(dc_mesh_options){sizeof(dc_mesh_options), 1, (const int[]){2}},
                      &mesh));
    if (rank == 0)
        handler = ask_for_the_same_axis;
    else
        meet();
    OK(dc_mesh_axis_group(mesh, 0, &group));
    check_usable(group);
    OK(dc_mesh_destroy(mesh));
    dc_close(own);
}

static void work_and_then_meet(void) {
    pause_at("handling");
    OK(dc_barrier(inner, NULL));
}

/* The ranks wait for each other, but rank 0 does so with a handler under way that will end that. */
DRIVEN(a_slow_callback_ends_a_cycle) {
    dc_context *own = open_with_two_groups();
    asks_to_skip = 7; /* by when the library has found that the thread is alone */
    if (rank == 0)
        handler = work_and_then_meet;
    else
        work_and_then_meet();
    OK(dc_barrier(outer, NULL));
    dc_close(own);
}

static void exit_now(void) {
    exit(0);
}

/* The records are compared between the two callbacks, if not sooner. */
static void pause_and_then_exit(void) {
    pause_at("posted");
    handler = exit_now;
}

DRIVEN(ranks_disagree_and_exit_at_once) {
    open_with_two_groups();
    /* Through this the ranks map each other's memory, which would need the daemon later. */
    int32_t *values = patterned(HEAP, 64 * KIB, rank);
    OK(dc_all_reduce(values, values, 64 * KIB, DC_INT32, DC_SUM, outer, NULL));
    pause_at("ready");
    handler = pause_and_then_exit;
    (void)disagree(outer);
    exit_now();
}
