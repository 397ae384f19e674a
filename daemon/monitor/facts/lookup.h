/* Look-ups in sorted facts, which the reports and the graph of waits share. */
#ifndef DCD_MONITOR_FACTS_LOOKUP_H
#define DCD_MONITOR_FACTS_LOOKUP_H

#include "daemon/monitor/facts/facts.h"
#include "proto/base/util.h"
#include "proto/op/message_key.h"

/* Each gives NULL if there is none. */
const struct dcd_group_fact *dcd_find_group(const struct dcd_facts *facts, uint64_t epoch);
const struct dcd_member_fact *dcd_find_member(const struct dcd_facts *facts, uint64_t epoch,
                                              uint32_t rank);

/* Never NULL: for an unknown host, it gives a node that has not replied. */
const struct dcd_node_fact *dcd_find_node(const struct dcd_facts *facts, uint32_t host);

/* Never NULL: a site that is not known has no texts. */
const struct dcp_site *dcd_entry_site(const struct dcd_facts *facts,
                                      const struct dcd_entry_fact *entry);
const struct dcp_site *dcd_need_site(const struct dcd_facts *facts,
                                     const struct dcd_need_fact *need);

/* Whether the request names this group, or none. Only the first of a group's rows is ever
 * wanted. */
bool dcd_group_is_wanted(const struct dcd_facts *facts, const struct dcd_group_fact *group,
                         const struct dcp_inspect *request);

/* Whether the member's own daemon has replied, and in full. `member` may be NULL. */
bool dcd_member_is_known(const struct dcd_facts *facts, const struct dcd_member_fact *member);

/* A channel's ends are its group's ranks, or a pair's sender and receiver. A receive from any
 * source concerns all the ranks. */
static inline bool dcd_has_two_ends(uint64_t channel) {
    return DCP_IS_PAIR(channel) && !dcp_is_any_source(channel);
}

static inline uint32_t dcd_count_ends(const struct dcd_group_fact *group, uint64_t channel) {
    return dcd_has_two_ends(channel) ? 2 : (uint32_t)dcp_min(group->ranks, DCP_MAX_RANKS);
}

static inline uint32_t dcd_rank_at_end(uint64_t channel, uint32_t end) {
    return dcd_has_two_ends(channel) ? DCP_PAIR_END(channel, end) : end;
}

bool dcd_end_has_posted(const struct dcd_facts *facts, const struct dcd_operation_key *key,
                        uint32_t end);

/* The process's rank in the largest of its groups, which is how a person knows it. */
uint32_t dcd_process_rank(const struct dcd_facts *facts, const struct dcd_member_fact *member);

/* One operation, as the flight recorders of all its ranks have it. */
struct dcd_span {
    const struct dcd_entry_fact *entries;
    size_t count;
    const struct dcd_entry_fact *labelled;     /* one with a label, if any has one */
    const struct dcd_entry_fact *first, *last; /* to be posted */
    uint64_t ended, bytes;                     /* the greatest among its ranks */
    bool whole;                                /* every rank's entry is there */
    bool failed, unfinished, unmatched;
    bool staged; /* by any rank */
};

/* Takes the next operation off the front of some of the group's entries. False at their end. */
bool dcd_span_take(const struct dcd_group_fact *group, struct dcd_rows *entries,
                   struct dcd_span *span);

#endif
