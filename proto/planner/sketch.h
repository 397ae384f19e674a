/* The plan of an even operation that nobody runs, on ranks that fill their nodes in blocks. */
#ifndef DCP_SKETCH_H
#define DCP_SKETCH_H

#include "proto/planner/planner.h"

struct dcp_sketch {
    const struct dcp_planner *planner;
    struct dcp_signature signature;
    uint32_t ranks, local_ranks; /* the latter on each node but perhaps the last */
    enum dcp_space space;
    bool own_devices; /* each local rank has the device of its number */
    bool tree;        /* as in dcp_operation */
    struct dcp_topology topology;
    struct dcp_link link;
    const struct dcp_routing *routing; /* NULL: what the planner chooses for the link */
};

struct dcp_sketched_record {
    struct dcp_record head;
    struct dcp_buffer buffers[DCP_SIDES];
};

struct dcp_sketched_record dcp_sketch_record(const struct dcp_sketch *sketch, uint32_t rank);

/* With `rounds` as in dcp_plan_order. *eager, unless NULL, tells whether the operation is. */
dc_status dcp_sketch_plan(const struct dcp_sketch *sketch, uint32_t node, uint64_t rounds,
                          struct dcp_plan **plan, bool *eager, struct dcp_error *error);

/* The algorithm that this build's planner gives it. DCP_ALGORITHMS if it is not valid. */
enum dcp_algorithm dcp_sketch_algorithm(const struct dcp_sketch *sketch);

#endif
