/* An operation's use of devices: which of them reach each other's memory, whether its scratch lies
 * on them, and running its steps there. */
#ifndef DCD_EXEC_DEVICES_H
#define DCD_EXEC_DEVICES_H

#include "daemon/exec/op.h"

/* As dcd_offload_plan, after filling in the topology. The scratch comes from the devices' pools if
 * that keeps the data off the host. */
dc_status dcd_op_plan(struct dcd_op *op, uint64_t rounds, struct dcp_error *error);

/* Again, with the rounds that the nodes have agreed on. */
dc_status dcd_op_replan(struct dcd_op *op, uint64_t rounds, struct dcp_error *error);

/* The pool buffer that holds the peer buffer of a send or a receive. NULL if that is on the host.
 */
const struct dcd_pool_buffer *dcd_op_pool_of(const struct dcd_op *op, const struct dcp_step *step);

void dcd_op_free_pools(struct dcd_op *op);

/* How much of its region on the board a device pins, if the plan has it use that. */
uint64_t dcd_op_pinned_size(const struct dcd_op *op);

/* Runs a claimed step of the daemon's executor on all its devices at once, and then releases it. */
void dcd_op_run_on_devices(struct dcd_op *op, const struct dcp_claim *claim);

/* A copy from ordinary host memory into a receive's peer buffer, which is in a pool. */
struct dcd_upload {
    struct dcp_work work;
    struct dcp_place places[2];
};

void dcd_op_upload(struct dcd_op *op, const struct dcp_step *receive, struct dcd_upload *upload,
                   char *to, char *from, size_t size, dcd_device_done *done, void *argument);

#endif
