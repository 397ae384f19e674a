/* What the engine knows of a planner. */
#ifndef DCP_SCHEDULE_PLANNER_H
#define DCP_SCHEDULE_PLANNER_H

#include "proto/op/routing.h"
#include "proto/schedule/plan.h"

struct dcp_plan_order {
    const struct dcp_operation *operation;
    const struct dcp_routing *routing;
    uint64_t rounds;        /* 0: as many as suit this node. Nodes settle on their largest number */
    uint64_t scratch_limit; /* of a round */
};

struct dcp_planner {
    /* A pure function, so that plans can be cached. Free the plan with free(). */
    dc_status (*make)(const struct dcp_plan_order *order, struct dcp_plan **plan,
                      struct dcp_error *error);
    /* Chooses the routing of a new group on `nodes` nodes. The link may be all zeros. */
    void (*route)(struct dcp_routing *routing, uint32_t nodes, struct dcp_link link);
};

#endif
