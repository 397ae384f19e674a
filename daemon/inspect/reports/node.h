/* A report on this node, as far as its viewer may see it. A walk writes it, a little in each step.
 */
#ifndef DCD_INSPECT_REPORTS_NODE_H
#define DCD_INSPECT_REPORTS_NODE_H

#include "daemon/inspect/metrics/counters.h"
#include "daemon/inspect/reports/json.h"
#include "daemon/state/walk.h"

/* Starts as zeros, with a viewer and the writer's file. */
struct dcd_node_report {
    struct dcd_walk walk;
    const struct dcd_client *viewer;
    struct dcd_json_writer writer;
    /* What each kind keeps from step to step. */
    union {
        struct dcd_metrics {
            struct dcd_totals totals;
            uint64_t clients, mapped_bytes, joining_ranks;
            uint64_t groups[2]; /* by whether they have failed */
            uint64_t waiting_ranks, longest_wait;
        } metrics;
        struct dcd_member_work {
            uint64_t operations, bytes;
        } members[DCP_MAX_LOCAL_RANKS]; /* of the group that the status is at */
        size_t rows;                    /* of streams, operations or paths */
    };
};

static inline struct dcd_node_report *dcd_node_report_of(struct dcd_walk *walk) {
    return DCP_CONTAINER(walk, struct dcd_node_report, walk);
}

/* Their stages. docs/dcctl.md lists the keys. */
extern dcd_stage *const dcd_report_status[], *const dcd_report_streams[], *const dcd_report_ops[];

#endif
