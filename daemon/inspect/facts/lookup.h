/* Questions that every report asks of sorted facts. */
#ifndef DCD_LOOKUP_H
#define DCD_LOOKUP_H

#include "daemon/inspect/facts/facts.h"
#include "proto/base/util.h"
#include "proto/wire/messages.h"

/* Each gives NULL if there is none. */
const struct dcd_group_fact *dcd_find_group(const struct dcd_facts *facts, uint64_t epoch);
const struct dcd_member_fact *dcd_find_member(const struct dcd_facts *facts, uint64_t epoch,
                                              uint32_t rank);

/* Never NULL: an unknown node was not heard. */
const struct dcd_node_fact *dcd_find_node(const struct dcd_facts *facts, uint32_t host);

/* Whether the request names the group or none, and the row is the first of the group's. */
bool dcd_group_is_wanted(const struct dcd_facts *facts, const struct dcd_group_fact *group,
                         const struct dcp_inspect *request);

/* Whether the member's own daemon has told all that it knows. `member` may be NULL. */
bool dcd_member_is_known(const struct dcd_facts *facts, const struct dcd_member_fact *member);

/* A channel's ends are its group's ranks, or a pair's sender and receiver. */
static inline uint32_t dcd_count_ends(const struct dcd_group_fact *group, uint64_t channel) {
    return DCP_IS_PAIR(channel) ? 2 : (uint32_t)dcp_min(group->ranks, DCP_MAX_RANKS);
}

static inline uint32_t dcd_rank_at_end(uint64_t channel, uint32_t end) {
    return DCP_IS_PAIR(channel) ? DCP_PAIR_END(channel, end) : end;
}

bool dcd_end_has_posted(const struct dcd_facts *facts, const struct dcd_operation_key *key,
                        uint32_t end);

/* The process's rank in the largest of its groups, which is how a person knows it. */
uint32_t dcd_process_rank(const struct dcd_facts *facts, const struct dcd_member_fact *member);

#endif
