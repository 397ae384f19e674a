/* Dispatch to experts, and combine. */
#include "tests/programs/scenario/scenario.h"

#define RANKS 3
#define MAX_EXPERTS 4

struct traffic {
    int experts;
    size_t width;
    int64_t rows[RANKS][RANKS * MAX_EXPERTS]; /* by source, then as its local counts */
    int64_t expected_counts[RANKS * MAX_EXPERTS], global_counts[RANKS * MAX_EXPERTS];
    int32_t *tokens, *received, *returned;
    dc_routing routing;
};

static int route(int from, int to, int expert) {
    return (from * RANKS + to) * MAX_EXPERTS + expert;
}

static void draw_traffic(struct traffic *traffic, uint64_t seed) {
    uint64_t random = seed;
    int experts = 1 + (int)random_below(&random, MAX_EXPERTS);
    size_t width = 1 + random_below(&random, seed % 3 ? 8 : 3000);
    *traffic = (struct traffic){.experts = experts, .width = width};
    dc_routing *routing = &traffic->routing;
    *routing = (dc_routing){sizeof *routing, experts, width, traffic->rows[rank],
                            .global_counts = traffic->global_counts};
    for (int from = 0; from < RANKS; from++)
        for (int i = 0; i < RANKS * experts; i++)
            traffic->rows[from][i] = one_in(&random, 3) ? 0 : (int64_t)random_below(&random, 20);
    for (int i = 0; i < RANKS * experts; i++) {
        traffic->expected_counts[i] = traffic->rows[i / experts][rank * experts + i % experts];
        routing->local_rows += traffic->rows[rank][i];
        routing->global_rows += traffic->expected_counts[i];
    }
    int32_t *next = traffic->tokens = poisoned(seed % MEMORIES, routing->local_rows * width);
    for (int i = 0; i < RANKS * experts; next += traffic->rows[rank][i++] * width)
        fill_pattern(next, traffic->rows[rank][i] * width, route(rank, i / experts, i % experts));
    traffic->received = poisoned(seed / 2 % MEMORIES, (routing->global_rows + 1) * width);
    traffic->returned = poisoned(seed % MEMORIES, routing->local_rows * width);
}

static dc_status dispatch(struct traffic *traffic, dc_group *group, dc_stream *stream) {
    return dc_dispatch(traffic->tokens, traffic->received, &traffic->routing, DC_INT32, group,
                       stream);
}

static void combine_and_check(struct traffic *traffic, dc_stream *stream) {
    size_t width = traffic->width;
    OK(dc_combine(traffic->received, traffic->returned, &traffic->routing, DC_INT32, world,
                  stream));
    OK(dc_stream_sync(context, stream));
    CHECK(memcmp(traffic->global_counts, traffic->expected_counts, sizeof traffic->global_counts) ==
          0);
    const int32_t *next = traffic->received;
    for (int expert = 0; expert < traffic->experts; expert++)
        for (int from = 0; from < RANKS; from++) {
            size_t count = traffic->expected_counts[from * traffic->experts + expert] * width;
            CHECK(is_pattern(next, count, route(from, rank, expert)));
            next += count;
        }
    CHECK(is_all(next, width, POISON));
    size_t bytes = traffic->routing.local_rows * width * sizeof(int32_t);
    CHECK(memcmp(traffic->returned, traffic->tokens, bytes) == 0);
}

/* On a dedicated stream nothing waits in between, so the counts are read in stream order. */
SCENARIO(experts_with_counts_exchanged_first, 3) {
    dc_stream *streams[] = {NULL, new_stream()};
    for (uint64_t seed = 0; seed < 24; seed++) {
        struct traffic traffic;
        dc_stream *stream = streams[(seed / 4 + rank) % 2];
        draw_traffic(&traffic, seed);
        OK(dc_exchange_counts(traffic.rows[rank], traffic.global_counts, traffic.experts, world,
                              stream));
        OK(dispatch(&traffic, world, stream));
        combine_and_check(&traffic, stream);
    }
}

SCENARIO(experts_with_counts_exchanged_by_dispatch, 3) {
    dc_stream *streams[] = {NULL, new_stream()};
    for (uint64_t seed = 100; seed < 124; seed++) {
        struct traffic traffic;
        dc_stream *stream = streams[(seed / 4 + rank) % 2];
        draw_traffic(&traffic, seed);
        traffic.routing.flags = DC_ROUTING_EXCHANGE;
        traffic.routing.global_rows++;
        OK(dispatch(&traffic, world, stream));
        combine_and_check(&traffic, stream);
    }
}

/* Rank 1 is at fault. Returns the message. */
static const char *check_fails_everywhere(struct traffic *traffic, dc_status expected) {
    dc_group *group = new_group("experts");
    GIVES(dispatch(traffic, group, NULL), expected, "rank 1");
    CHECK(is_all(traffic->received, traffic->routing.global_rows * traffic->width, POISON));
    CHECK_EQUAL(outcome_of(group).status, expected);
    return dc_last_error();
}

SCENARIO(experts_over_capacity_write_no_row, 3) {
    struct traffic traffic;
    draw_traffic(&traffic, 3);
    int64_t needed = (int64_t)traffic.routing.global_rows;
    OK(dc_broadcast(&needed, &needed, 1, DC_INT64, 1, world, NULL));
    traffic.routing.flags = DC_ROUTING_EXCHANGE;
    traffic.routing.global_rows -= rank == 1;
    CHECK(mentions(check_fails_everywhere(&traffic, DC_ERR_MISMATCH), text("%ld", needed - 1)));
}

SCENARIO(experts_with_a_negative_count_write_no_row, 3) {
    struct traffic traffic;
    draw_traffic(&traffic, 3);
    memcpy(traffic.global_counts, traffic.expected_counts, sizeof traffic.global_counts);
    traffic.rows[1][0] = -6;
    CHECK(mentions(check_fails_everywhere(&traffic, DC_ERR_MISMATCH), "-6"));
}

/* The totals of each pair agree, and only their division among the experts does not. */
SCENARIO(experts_with_inconsistent_counts_write_no_row, 3) {
    int64_t local[] = {17, 13, 17, 13, 17, 13}, global[] = {17, 13, 17, 13, 17, 13};
    struct traffic traffic = {
        .width = 2,
        .tokens = patterned(HEAP, 180, rank),
        .received = poisoned(HEAP, 180),
        .routing = {sizeof(dc_routing), 2, 2, local, global, 90, .global_rows = 90},
    };
    global[4] -= rank == 1 ? 4 : 0;
    global[5] += rank == 1 ? 4 : 0;
    check_fails_everywhere(&traffic, DC_ERR_MISMATCH);
}
