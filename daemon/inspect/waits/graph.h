/* Who waits for whom. A wait is an operation that something cannot go on without. It leads to
 * another wait when one of its missing ranks cannot get to it before that other one ends.
 * Everything here is a pure function of sorted facts, and points into them. */
#ifndef DCD_GRAPH_H
#define DCD_GRAPH_H

#include "daemon/inspect/facts/lookup.h"

/* What a missing rank is doing instead, from the likeliest culprit to the least likely. */
enum dcd_activity {
    DCD_HAS_LEFT,
    DCD_NOT_SUBMITTED,
    DCD_UNKNOWN,
    DCD_AWAITS_GPU,
    DCD_JOINING,
    DCD_TRANSFERRING, /* in an operation that all have reached */
    DCD_BLOCKED,      /* in one that lacks somebody too */
    DCD_ARRIVED,      /* of interest only because it is stopped */
};

struct dcd_lead {
    struct dcd_wait *to;
    const struct dcd_need_fact *need; /* the rank's own */
    bool certain; /* no other thread could post the missing operation meanwhile */
};

struct dcd_suspect {
    uint32_t end, rank;
    const struct dcd_member_fact *member; /* or NULL */
    bool stopped;
    enum dcd_activity activity;
    const struct dcd_queue_fact *queue; /* the stream that holds the operation, or NULL */
    const struct dcd_join_fact *join;
    struct dcd_lead *leads; /* the one that `activity` is about comes first */
    uint32_t lead_count;
};

/* What is known of each end of an operation. */
enum dcd_presence {
    DCD_IS_UNHEARD,
    DCD_IS_MISSING,
    DCD_IS_THERE,
};

struct dcd_wait {
    struct dcd_operation_key key;
    const struct dcd_group_fact *group;
    const struct dcd_need_fact *named; /* for its kind and label */
    uint64_t waited;                   /* the longest that anyone has */
    uint64_t patience;                 /* until the first time-out */
    uint8_t *presence;                 /* by end */
    uint32_t ends, absent;
    struct dcd_suspect *suspects; /* the likeliest first */
    uint32_t suspect_count;
    /* From dcd_cycles_find. */
    const struct dcd_cycle *cycle;
    uint8_t colour;
};

struct dcd_graph {
    const struct dcd_facts *facts;
    struct dcd_wait *waits; /* by key */
    size_t count;
    size_t effort; /* spent so far; it is bounded, whatever clients claim */
    bool partial;  /* the bound or the memory ran out */
};

/* `extra` may be NULL. It makes an operation a wait although no queue is known to need it. */
void dcd_graph_build(struct dcd_graph *graph, const struct dcd_facts *facts,
                     const struct dcd_need_fact *extra);
void dcd_graph_free(struct dcd_graph *graph);

struct dcd_wait *dcd_graph_find(const struct dcd_graph *graph, const struct dcd_operation_key *key);

#endif
