/* Where ranks stand in their programs, as they have answered an inquiry, or why they could not say.
 * Ranks with equal whereabouts are told together. */
#ifndef DCD_MONITOR_WAITS_WHEREABOUTS_H
#define DCD_MONITOR_WAITS_WHEREABOUTS_H

#include "daemon/monitor/waits/graph.h"

struct dcd_whereabouts {
    uint32_t rank;
    enum dcd_answer_state state;
    const char *line; /* in the facts; "" unless it has answered */
    bool is_told;
};

/* `member` may be NULL. */
struct dcd_whereabouts dcd_whereabouts_of(const struct dcd_facts *facts, uint32_t rank,
                                          const struct dcd_member_fact *member);

/* Those of the ranks that a wait lacks, the likeliest culprit's first. Ranks that have left or are
 * out of sight are not among them. The caller frees the list, which is NULL if there is no memory.
 */
struct dcd_whereabouts *dcd_whereabouts_of_missing(const struct dcd_facts *facts,
                                                   const struct dcd_wait *wait, size_t *count);

/* A set of ranks, in the form that dcd_ranges_append takes. Set `span` to 0 to empty it. */
struct dcd_rank_set {
    uint32_t span; /* the marks that are valid */
    uint8_t marks[DCP_MAX_RANKS];
};

void dcd_rank_set_add(struct dcd_rank_set *set, uint32_t rank);

/* The first that has not been told, or NULL. `ranks` becomes all that equal it, which are then. */
const struct dcd_whereabouts *dcd_whereabouts_take(struct dcd_whereabouts *list, size_t count,
                                                   struct dcd_rank_set *ranks);

/* Appends `ranks 2-7 are at train.py:42 in load_batch`. */
void dcd_describe_whereabouts(const struct dcd_whereabouts *whereabouts,
                              const struct dcd_rank_set *ranks, char *text, size_t size);

/* Appends such a clause, after a semicolon, for as many of the missing ranks as fit. */
void dcd_describe_missing(const struct dcd_facts *facts, const struct dcd_wait *wait, char *text,
                          size_t size);

#endif
