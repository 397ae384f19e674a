/* How the nodes of a group agree on its successor: one round of Paxos, or more if the node that
 * leads is lost. The voters are the nodes of the ranks that stay. It is safe as long as any two
 * sets of voters share a node, or the ranks of one have all gone; shrink.c sees to that. */
#ifndef DCD_BALLOT_H
#define DCD_BALLOT_H

#include "daemon/group/group.h"

struct dcd_ballot;

/* NULL without memory. free() ends it. */
struct dcd_ballot *dcd_ballot_create(struct dcd_group *group);

static inline size_t dcd_motion_size(uint32_t ranks) {
    return sizeof(struct dcd_motion) + dcp_round_up(ranks, 64) / 8;
}

static inline bool dcd_motion_has(const struct dcd_motion *motion, uint32_t rank) {
    return motion->members[rank / 8] >> rank % 8 & 1;
}

/* Unless a round is under way, proposes the ranks for which `stays` holds. */
void dcd_ballot_lead(struct dcd_ballot *ballot,
                     bool (*stays)(const struct dcd_group *group, uint32_t rank));

/* Ends this node's round, whose voters may never answer. */
void dcd_ballot_cancel(struct dcd_ballot *ballot);

void dcd_ballot_hear(struct dcd_ballot *ballot, uint32_t node, const struct dcd_motion *motion);

/* NULL until there is one. Every node tells all others of it before it says anything else. */
const struct dcd_motion *dcd_ballot_decision(const struct dcd_ballot *ballot);

#endif
