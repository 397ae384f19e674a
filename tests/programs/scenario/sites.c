/* Errors and dcctl say where each rank called an operation. */
#include "tests/programs/scenario/scenario.h"

static int32_t values[1 << 16];

static dc_op sum_of(size_t count, dc_group *group, const char *site, const char *shapes) {
    return (dc_op){.size = sizeof(dc_op),
                   .kind = DC_OP_ALL_REDUCE,
                   .type = DC_INT32,
                   .reduction = DC_SUM,
                   .group = group,
                   .count = count,
                   .in.data = values,
                   .out.data = values,
                   .site = site,
                   .shapes = shapes};
}

/* The last message ends with these two, in either order. */
static void check_names(int first, const char *first_site, int second, const char *second_site) {
    static const char format[] = "; rank %d called it %s, and rank %d %s";
    const char *end = strstr(dc_last_error(), "; rank ");
    if (!end || (strcmp(end, text(format, first, first_site, second, second_site)) != 0 &&
                 strcmp(end, text(format, second, second_site, first, first_site)) != 0))
        FAIL("\"%s\" and \"%s\" are not the end of: %s", first_site, second_site, dc_last_error());
}

/* Ranks 1 and 2 have no part in the mismatch, and hear the same. */
SCENARIO(a_mismatch_names_both_sites, 4) {
    for (size_t count = 2; count < LENGTH(values); count *= 128) {
        bool odd = rank == 3;
        dc_op op = sum_of(count + odd, new_group("a"), odd ? "odd.c:3" : "usual.c:17",
                          odd ? "[3, 1]" : "[2]");
        GIVES(dc_submit(&op, 1, NULL), DC_ERR_MISMATCH);
        int witness = dc_group_node(world, 3) ? 2 : 0;
        check_names(3, "at odd.c:3 with [3, 1]", witness, "at usual.c:17 with [2]");
    }
}

SCENARIO(a_mismatch_names_the_lines_of_plain_calls, 2) {
    dc_group *group = new_group("a");
    int line = __LINE__;
    if (rank == 0)
        GIVES(DC_AT(dc_barrier(group, NULL)), DC_ERR_MISMATCH);
    else
        GIVES(DC_AT(dc_broadcast(values, values, 1, DC_INT32, 0, group, NULL)), DC_ERR_MISMATCH);
    const char *file = strstr(__FILE__, "scenario/");
    CHECK(mentions(dc_last_error(), text("%s:%d", file, line + 2)));
    CHECK(mentions(dc_last_error(), text("%s:%d", file, line + 4)));
}

SCENARIO(a_mismatch_of_counts_names_the_two_ranks_among_many_sites, 4) {
    dc_group *group = new_group("a");
    const size_t *in = SIZES(1, 1, 1, 1), *out = SIZES(1, 1 + (rank == 3), 1, 1);
    dc_site_begin(text("rank%d.c:1", rank), NULL, "tokens");
    GIVES(dc_site_end(
              dc_all_to_all_v(values, in, NULL, values + 8, out, NULL, DC_INT32, group, NULL)),
          DC_ERR_MISMATCH, "\"tokens\"");
    check_names(1, "at rank1.c:1", 3, "at rank3.c:1");
}

SCENARIO(a_mismatch_of_a_message_names_both_sites, 2) {
    for (int i = 0; i < 8; i++) {
        size_t count = i & 1 ? LENGTH(values) : 2;
        int tag = i & 2, source = i & 4 ? DC_ANY_SOURCE : 0;
        dc_group *group = new_group("a");
        dc_site_begin(rank ? "to.c:2" : "from.c:1", rank ? "[1]" : "[n]", NULL);
        (void)dc_site_end(rank ? dc_recv_tagged(values, 1, DC_INT32, source, tag, NULL, group, NULL)
                               : dc_send_tagged(values, count, DC_INT32, 1, tag, group, NULL));
        GIVES(await_failure(group), DC_ERR_MISMATCH);
        check_names(1, "at to.c:2 with [1]", 0, "at from.c:1 with [n]");
    }
}

SCENARIO(a_sender_that_has_left_is_still_placed, 2) {
    dc_group *group = new_group("a");
    dc_site_begin(rank ? "to.c:2" : "from.c:1", NULL, NULL);
    if (rank == 0) {
        OK(dc_send(values, 2, DC_INT32, 1, group, NULL));
        OK(dc_group_destroy(group));
    }
    meet();
    if (rank == 1) {
        GIVES(dc_recv(values, 1, DC_INT32, 0, group, NULL), DC_ERR_MISMATCH);
        check_names(1, "at to.c:2", 0, "at from.c:1");
    }
    OK(dc_site_end(DC_OK));
}

SCENARIO(a_sender_whose_entry_is_long_gone_is_left_out, 2) {
    dc_group *group = new_group("a");
    if (rank == 0)
        OK(dc_send_tagged(values, 2, DC_INT32, 1, 1, group, NULL));
    for (int i = 0; i < 300; i++)
        OK(rank ? dc_recv(values, 1, DC_INT32, 0, group, NULL)
                : dc_send(values, 1, DC_INT32, 1, group, NULL));
    dc_site_begin("to.c:2", NULL, NULL);
    (void)dc_site_end(rank ? dc_recv_tagged(values, 1, DC_INT32, 0, 1, NULL, group, NULL) : DC_OK);
    GIVES(await_failure(group), DC_ERR_MISMATCH, "; rank 1 called it at to.c:2");
    CHECK(!mentions(dc_last_error(), ", and rank 0"));
}

SCENARIO(a_message_to_oneself_names_both_ends, 1) {
    dc_group *group = new_group("a");
    dc_site_begin("from.c:1", NULL, NULL);
    OK(dc_site_end(dc_send(values, 2, DC_INT32, 0, group, NULL)));
    dc_site_begin("to.c:2", NULL, NULL);
    GIVES(dc_site_end(dc_recv(values, 1, DC_INT32, 0, group, NULL)), DC_ERR_MISMATCH);
    check_names(0, "at to.c:2", 0, "at from.c:1");
}

SCENARIO(a_refused_call_is_placed_for_those_who_wait, 2) {
    dc_group *group = new_group("a");
    dc_op op = sum_of(1, group, "typo.c:5", NULL);
    op.type = rank ? (dc_type)99 : op.type;
    if (rank == 1)
        GIVES(dc_submit(&op, 1, NULL), DC_ERR_INVALID);
    else
        GIVES(dc_submit(&op, 1, NULL), DC_ERR_MISMATCH, "; rank 1 called it at typo.c:5");
    meet();
}

static const char *repeated(const char *part, int times) {
    return times ? text("%s%s", part, repeated(part, times - 1)) : "";
}

SCENARIO(sites_stay_text_and_are_cut_between_characters, 2) {
    const char *many = repeated("€", 40);
    dc_op op = rank ? sum_of(1, new_group("a"), "a\033[2J\n\xff%s.c:1", "")
                    : sum_of(2, new_group("a"), text("%s/t.c:17", many), text("[%s", many));
    GIVES(dc_submit(&op, 1, NULL), DC_ERR_MISMATCH);
    check_names(1, "at a?[2J??%s.c:1", 0,
                text("at ...%s/t.c:17 with [%s...", repeated("€", 17), repeated("€", 19)));
}

/* The program exports this one, so it has a symbol. */
__attribute__((noinline, visibility("default"))) dc_status exported_caller(dc_group *group);

dc_status exported_caller(dc_group *group) {
    volatile dc_status status = dc_barrier(group, NULL); /* and so it is no tail call */
    return status;
}

/* The test knows each site in turn. Most of these calls are alike, and so come from the cache. */
DRIVEN(calls_from_many_sites) {
    dc_op op = sum_of(2, world, NULL, NULL);
    for (int i = 0; i < 3; i++) {
        op.site = text("loop.c:%d", i % 2);
        op.shapes = i == 1 ? text("[%d]", rank / 2) : NULL;
        OK(dc_submit(&op, 1, NULL));
    }
    dc_request *request;
    op.site = "prepared.c:1";
    OK(dc_prepare(&op, 1, &request));
    OK(DC_AT(dc_start(request, NULL)));
    OK(dc_request_free(request));

    /* A start that is still queued keeps its own site. */
    dc_stream *stream = new_stream();
    for (int i = 0; i < 2; i++) {
        op.site = text("queued.c:%d", i);
        OK(dc_submit(&op, 1, stream));
    }
    OK(dc_stream_sync(context, stream));

    OK(exported_caller(world));
    printf("line %d\n", __LINE__ + 1);
    OK(dc_partial_all_gather(values, values, (size_t)ranks, DC_INT32, world, NULL));
    printf("line %d\n", __LINE__ + 1);
    OK(dc_partial_all_gather(values, values, (size_t)ranks, DC_INT32, world, NULL));
}

/* No two operations have the same shapes, and there are more than a flight recorder holds. */
DRIVEN(calls_with_ever_new_shapes) {
    for (int i = 0; i < 300; i++) {
        dc_op op = sum_of(1, world, "loop.c:1", text("[%d]", i));
        OK(dc_submit(&op, 1, NULL));
    }
}

/* Ranks wait at two sites for the last, and rank 0 has a send queued. Its argument is a time-out
 * that rank 0 sets once the test has looked. */
DRIVEN(ranks_wait_at_their_sites) {
    dc_stream *stream = new_stream();
    dc_op op = sum_of(2, world, rank == 2 ? "other.c:9" : "train.c:17", "[2]");
    if (rank == ranks - 1) {
        pause_at("late");
        return;
    }
    OK(dc_submit(&op, 1, stream));
    dc_site_begin("queued.c:3", NULL, NULL);
    OK(dc_site_end(rank ? DC_OK : dc_send(values, 1, DC_INT32, 1, world, stream)));
    if (rank == 0) {
        pause_at("waiting");
        OK(dc_group_set_timeout(world, strtod(argument, NULL)));
    }
    report(dc_stream_sync(context, stream), world);
}

DRIVEN(both_receive_first_at_their_sites) {
    dc_site_begin(text("ring.c:%d", 10 + rank), NULL, NULL);
    report(dc_site_end(dc_recv(values, 1, DC_INT32, 1 - rank, world, NULL)), world);
}

DRIVEN(counts_disagree_after_a_pause) {
    /* Through this the ranks map each other's memory, which would need the daemon later. */
    dc_op op = sum_of(LENGTH(values), world, "late.c:1", NULL);
    OK(dc_submit(&op, 1, NULL));
    op.count = 1 + (size_t)rank;
    pause_at("ready");
    report(dc_submit(&op, 1, NULL), world);
}
