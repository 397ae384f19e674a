/* The planner: a pure function from an operation's flows to one node's plan. */
#ifndef DCP_PLANNER_H
#define DCP_PLANNER_H

#include "proto/planner/cost.h"
#include "proto/schedule/planner.h"

/* Everything here can change from one build to the next. Processes with different values work
 * together, because one of them makes a node's plan and one of them chooses a group's routing. */
struct dcp_tuning {
    /* A rank's input and output in one round, on the host and on a device. Between nodes a round is
     * cut into a message for each, so the first grows with the nodes, up to `round_nodes`. */
    uint64_t round_bytes, device_round_bytes, round_nodes;
    uint64_t message_bytes;   /* but rounds grow until their messages have this size, if they can */
    uint64_t stripe_bytes;    /* see dcp_routing */
    uint64_t streaming_bytes; /* on the node, above which outputs bypass the cache */
    uint64_t distant_bytes;   /* likewise, above which moves prefetch; with 0, none ever does */
    uint64_t part_bytes;      /* the least traffic that repays a part on another core */
    uint64_t device_part_bytes; /* likewise, on another device */
    uint64_t repeat_bytes;      /* up to which each private target is reduced on its own */
    uint64_t imbalance_percent; /* by which an executor may carry more, for a smaller plan */
    uint64_t zero_copy_bytes;   /* the least that is sent or received where it lies */
    uint64_t eager_bytes;       /* for dcp_is_eager */
    bool grids;                 /* see dcp_flow; they change the order in which work is assigned */
    bool frozen; /* for protocol 1: each peer has one buffer of its own, in the least room */
    struct dcp_link link; /* until one has been measured */
};

extern const struct dcp_tuning dcp_tuning;
extern const struct dcp_planner dcp_planner; /* with that tuning */

/* Chooses the algorithm for a flow of `bytes` from `sources` nodes to `targets` nodes. */
typedef enum dcp_algorithm dcp_chooser(const struct dcp_routing *routing, uint32_t sources,
                                       uint32_t targets, uint64_t bytes);

dc_status dcp_plan_build(const struct dcp_plan_order *order, const struct dcp_tuning *tuning,
                         dcp_chooser *choose, struct dcp_plan **plan, struct dcp_error *error);

#endif
