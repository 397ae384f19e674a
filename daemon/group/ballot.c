#include "daemon/group/ballot.h"

#include "daemon/cluster/cluster.h"

#include <sodium.h>
#include <stdlib.h>
#include <string.h>

enum role {
    BYSTANDER,
    AWAITED,
    ANSWERED
};

struct dcd_ballot {
    struct dcd_group *group;
    size_t size;             /* of a motion */
    struct dcd_motion *vote; /* the ballot that this node promised, and what it last accepted */
    /* While this node leads. */
    struct dcd_motion *proposal; /* its step is 0 between rounds */
    uint64_t highest;            /* ballot seen */
    uint32_t awaited;
    uint8_t *roles; /* by node */
};

struct dcd_ballot *dcd_ballot_create(struct dcd_group *group) {
    size_t size = dcd_motion_size(group->join.ranks);
    struct dcd_ballot *ballot =
        calloc(1, sizeof *ballot + 2 * size + group->roster.placement.nodes);
    if (!ballot)
        return NULL;
    char *rest = (char *)(ballot + 1);
    *ballot = (struct dcd_ballot){.group = group,
                                  .size = size,
                                  .vote = (struct dcd_motion *)rest,
                                  .proposal = (struct dcd_motion *)(rest + size),
                                  .roles = (uint8_t *)rest + 2 * size};
    ballot->vote->epoch = group->epoch;
    return ballot;
}

const struct dcd_motion *dcd_ballot_decision(const struct dcd_ballot *ballot) {
    return ballot && ballot->vote->step == DCD_DECIDE ? ballot->vote : NULL;
}

static void send_to(struct dcd_ballot *ballot, uint32_t node, const struct dcd_motion *motion) {
    const struct dcd_group *group = ballot->group;
    if (node == group->roster.placement.node)
        dcd_ballot_hear(ballot, node, motion);
    else
        dcd_peer_send(group->dcd, dcd_group_host(group, node), DCD_MOTION, motion, ballot->size);
}

static void ask_voters(struct dcd_ballot *ballot, enum dcd_motion_step step) {
    const struct dcp_placement *placement = &ballot->group->roster.placement;
    ballot->proposal->step = step;
    ballot->awaited = 1;
    for (uint32_t node = 0; node < placement->nodes; node++) {
        if (node == placement->node || ballot->roles[node] == BYSTANDER)
            continue;
        ballot->roles[node] = AWAITED;
        ballot->awaited++;
        send_to(ballot, node, ballot->proposal);
    }
    /* Last, because its answer comes at once and may end the step. */
    ballot->roles[placement->node] = AWAITED;
    send_to(ballot, placement->node, ballot->proposal);
}

void dcd_ballot_lead(struct dcd_ballot *ballot,
                     bool (*stays)(const struct dcd_group *group, uint32_t rank)) {
    const struct dcd_group *group = ballot->group;
    const struct dcp_placement *placement = &group->roster.placement;
    struct dcd_motion *proposal = ballot->proposal;
    if (proposal->step)
        return;
    memset(proposal, 0, ballot->size);
    memset(ballot->roles, BYSTANDER, placement->nodes);
    proposal->epoch = group->epoch;
    proposal->ballot = (ballot->highest / DCP_MAX_NODES + 1) * DCP_MAX_NODES + placement->node;
    randombytes_buf(&proposal->successor, sizeof proposal->successor);
    for (uint32_t rank = 0; rank < group->join.ranks; rank++) {
        if (stays(group, rank)) {
            proposal->members[rank / 8] |= 1U << rank % 8;
            ballot->roles[placement->node_of[rank]] = AWAITED;
        }
    }
    ask_voters(ballot, DCD_PREPARE);
}

void dcd_ballot_cancel(struct dcd_ballot *ballot) {
    ballot->proposal->step = 0;
}

static void take_value(const struct dcd_ballot *ballot, struct dcd_motion *target,
                       const struct dcd_motion *source, uint64_t accepted) {
    target->accepted = accepted;
    target->successor = source->successor;
    memcpy(target->members, source->members, ballot->size - sizeof *target);
}

static void decide(struct dcd_ballot *ballot, const struct dcd_motion *motion) {
    take_value(ballot, ballot->vote, motion, motion->ballot);
    ballot->vote->step = DCD_DECIDE;
    dcd_group_send(ballot->group, DCD_MOTION, ballot->vote, ballot->size);
}

/* An answer with a higher ballot than the question's is a refusal. */
static void answer(struct dcd_ballot *ballot, uint32_t node, const struct dcd_motion *question) {
    struct dcd_motion *vote = ballot->vote;
    if (question->step == DCD_PROPOSE && question->ballot >= vote->ballot)
        take_value(ballot, vote, question, question->ballot);
    vote->ballot = dcp_max(vote->ballot, question->ballot);
    vote->step = question->step == DCD_PREPARE ? DCD_PROMISE : DCD_ACCEPT;
    send_to(ballot, node, vote);
}

static void count(struct dcd_ballot *ballot, uint32_t node, const struct dcd_motion *vote) {
    struct dcd_motion *proposal = ballot->proposal;
    if (vote->ballot > proposal->ballot)
        dcd_ballot_cancel(ballot);
    if (vote->ballot != proposal->ballot || ballot->roles[node] != AWAITED ||
        proposal->step != (vote->step == DCD_PROMISE ? DCD_PREPARE : DCD_PROPOSE))
        return;
    /* What a voter has accepted may have been decided elsewhere, so it replaces our own choice. */
    if (vote->step == DCD_PROMISE && vote->accepted > proposal->accepted)
        take_value(ballot, proposal, vote, vote->accepted);
    ballot->roles[node] = ANSWERED;
    if (--ballot->awaited)
        return;
    if (proposal->step == DCD_PREPARE)
        ask_voters(ballot, DCD_PROPOSE);
    else
        decide(ballot, proposal);
}

void dcd_ballot_hear(struct dcd_ballot *ballot, uint32_t node, const struct dcd_motion *motion) {
    if (dcd_ballot_decision(ballot))
        return;
    ballot->highest = dcp_max(ballot->highest, motion->ballot);
    if (motion->step == DCD_DECIDE)
        decide(ballot, motion);
    else if (motion->step == DCD_PREPARE || motion->step == DCD_PROPOSE)
        answer(ballot, node, motion);
    else
        count(ballot, node, motion);
}
