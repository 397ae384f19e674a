/* The agreement on a group's successor, over a network that loses and reorders at random. */
#include "daemon/cluster/cluster.h"
#include "daemon/group/ballot.h"
#include "tests/unit/unit.h"

#include <stdlib.h>
#include <string.h>

#define NODES 5 /* with one rank each */
#define TRIALS 4000
#define EVENTS 120

struct letter {
    uint32_t from, to;
    uint64_t motion[sizeof(struct dcd_motion) / 8 + 1];
};

static struct dcd daemons[NODES];
static struct dcd_group groups[NODES];
static struct dcd_ballot *ballots[NODES];
static struct letter mail[EVENTS * NODES * 4];
static size_t letters;
static unsigned seed, voters;

static unsigned below(size_t bound) {
    return (unsigned)rand_r(&seed) % (unsigned)bound;
}

void dcd_peer_send(struct dcd *dcd, uint32_t host, enum dcd_peer_type type, const void *body,
                   size_t size) {
    assert_true(type == DCD_MOTION && size == sizeof mail->motion && letters < DCP_LENGTH(mail));
    mail[letters] = (struct letter){.from = (uint32_t)(dcd - daemons), .to = host};
    memcpy(mail[letters++].motion, body, size);
}

void dcd_group_send(const struct dcd_group *group, enum dcd_peer_type type, const void *body,
                    size_t size) {
    for (uint32_t host = 0; host < NODES; host++)
        if (group != &groups[host])
            dcd_peer_send(group->dcd, host, type, body, size);
}

static bool is_voter(const struct dcd_group *group, uint32_t rank) {
    (void)group;
    return voters >> rank & 1;
}

static void lead(uint32_t node) {
    if (dcd_ballot_decision(ballots[node]))
        return;
    do
        voters = below(1 << NODES) | 1U << node;
    while (2 * __builtin_popcount(voters) < NODES);
    dcd_ballot_cancel(ballots[node]);
    dcd_ballot_lead(ballots[node], is_voter);
}

static void deliver(bool lose) {
    size_t index = below(letters);
    struct letter letter = mail[index];
    mail[index] = mail[--letters];
    if (!lose)
        dcd_ballot_hear(ballots[letter.to], letter.from, (const struct dcd_motion *)letter.motion);
}

static unsigned count_decided(void) {
    const struct dcd_motion *first = NULL;
    unsigned decided = 0;
    for (uint32_t node = 0; node < NODES; node++) {
        const struct dcd_motion *decision = dcd_ballot_decision(ballots[node]);
        if (!decision)
            continue;
        first = first ? first : decision;
        assert_int_equal(decision->successor, first->successor);
        assert_int_equal(decision->members[0], first->members[0]);
        decided++;
    }
    return decided;
}

static void run_trial(void) {
    letters = 0;
    for (unsigned event = 0; event < EVENTS; event++) {
        if (!letters || below(12) == 0) {
            lead(below(NODES));
            continue;
        }
        /* A decision that nobody hears of is the hard case. */
        for (size_t i = letters; i-- > 0;)
            if (((const struct dcd_motion *)mail[i].motion)->step == DCD_DECIDE)
                mail[i] = mail[--letters];
        if (letters)
            deliver(below(10) == 0);
    }
}

static void leaders_that_compete_decide_alike(void **state) {
    (void)state;
    static struct dcd_rank ranks[NODES];
    const uint32_t hosts[NODES] = {0, 1, 2, 3, 4};
    struct dcp_error error;
    for (uint32_t node = 0; node < NODES; node++) {
        ranks[node].host = node;
        groups[node] =
            (struct dcd_group){.dcd = &daemons[node], .join.ranks = NODES, .ranks = ranks};
        assert_int_equal(
            dcp_placement_init(&groups[node].roster.placement, hosts, NODES, node, &error), DC_OK);
    }
    unsigned decided_twice = 0;
    for (unsigned trial = 0; trial < TRIALS; trial++) {
        seed = trial;
        for (uint32_t node = 0; node < NODES; node++)
            ballots[node] = dcd_ballot_create(&groups[node]);
        run_trial();
        decided_twice += count_decided() > 1;
        for (uint32_t node = 0; node < NODES; node++)
            free(ballots[node]);
    }
    assert_true(decided_twice > TRIALS / 20);
    for (uint32_t node = 0; node < NODES; node++)
        dcp_placement_free(&groups[node].roster.placement);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(leaders_that_compete_decide_alike)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
