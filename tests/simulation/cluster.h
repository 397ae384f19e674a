/* Runs the plans of all nodes of one operation in one thread, with the real kernels. It keeps to
 * the plans' dependencies and the daemon's rule of credit, and to no other order, so whatever those
 * fail to forbid is likely to happen. Device memory is host memory here. */
#ifndef TESTS_SIMULATION_CLUSTER_H
#define TESTS_SIMULATION_CLUSTER_H

#include "proto/engine/run.h"

#define POISON 0xff /* fills memory that must not be read; a NaN in every float type */

/* Each of `runs` has its operation, its plan and its memory. `seed` chooses the order. Fails if a
 * send has no receive, a step reaches for what it may not touch, or the nodes deadlock. */
dc_status cluster_run(const struct dcp_run *runs, uint32_t nodes, bool eager, uint64_t seed,
                      struct dcp_error *error);

#endif
