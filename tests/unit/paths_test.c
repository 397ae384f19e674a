/* The shares that the rails to one peer get, on a simulated clock. */
#include "daemon/fabric/paths.h"
#include "tests/unit/unit.h"

#define RAILS 3
#define PIECE (252 * DCP_KIB)
#define PIECES 12 /* of a message */
#define MESSAGES 100

struct links {
    uint64_t round_trip;
    uint64_t pace[RAILS];  /* nanoseconds for each byte */
    uint64_t stall[RAILS]; /* once, before a rail's first piece */
};

static uint64_t now = DCP_SECOND;

int __wrap_clock_gettime(clockid_t clock, struct timespec *time);

int __wrap_clock_gettime(clockid_t clock, struct timespec *time) {
    (void)clock;
    *time = (struct timespec){(time_t)(now / DCP_SECOND), (long)(now % DCP_SECOND)};
    return 0;
}

static void receive_message(struct dcd_neighbour *peer, struct links *links) {
    uint64_t due[RAILS];
    for (int i = 0; i < PIECES; i++)
        dcd_path_on_pulled(dcd_paths_soonest(peer, peer->rails, PIECE), PIECE);
    for (int rail = 0; rail < RAILS; rail++)
        due[rail] = now + links->round_trip + links->stall[rail] + PIECE * links->pace[rail];
    for (int i = 0; i < PIECES; i++) {
        struct dcd_path *next = peer->paths;
        for (struct dcd_path *path = peer->paths; path < peer->paths + RAILS; path++)
            if (path->backlog && (!next->backlog || due[path->rail] < due[next->rail]))
                next = path;
        now = due[next->rail];
        dcd_path_on_success(next, PIECE, now);
        next->backlog -= PIECE;
        next->received += PIECE;
        due[next->rail] += PIECE * links->pace[next->rail];
        links->stall[next->rail] = 0;
    }
}

static uint64_t percent_on_first_rail(struct links links) {
    struct dcd_neighbour peer = {.rails = (1U << RAILS) - 1};
    for (unsigned rail = 0; rail < DCD_MAX_RAILS; rail++)
        peer.paths[rail] = (struct dcd_path){.neighbour = &peer, .rail = rail};
    for (int i = 0; i < MESSAGES; i++)
        receive_message(&peer, &links);
    return 100 * peer.paths[0].received / (PIECE * PIECES * MESSAGES);
}

TEST(equal_rails_get_equal_shares) {
    assert_int_equal(percent_on_first_rail((struct links){.pace = {1, 1, 1}}), 33);
}

TEST(one_stall_does_not_cost_a_rail_its_share) {
    struct links links = {
        .round_trip = 10 * DCP_MILLISECOND, .pace = {1, 1, 1}, .stall = {50 * DCP_MILLISECOND}};
    assert_in_range(percent_on_first_rail(links), 30, 33);
}

TEST(a_slower_rail_gets_about_what_it_can_carry) {
    struct links links = {.round_trip = 50 * DCP_MICROSECOND, .pace = {5, 1, 1}};
    assert_in_range(percent_on_first_rail(links), 8, 12);
}

TEST(a_crawling_rail_is_passed_over) {
    struct links links = {.round_trip = 50 * DCP_MICROSECOND, .pace = {1000, 1, 1}};
    assert_int_equal(percent_on_first_rail(links), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(equal_rails_get_equal_shares),
        cmocka_unit_test(one_stall_does_not_cost_a_rail_its_share),
        cmocka_unit_test(a_slower_rail_gets_about_what_it_can_carry),
        cmocka_unit_test(a_crawling_rail_is_passed_over),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
