/* Reductions that a rank's kernel runs for the daemon: see proto/shm/workshop.h. */
#ifndef DCD_EXEC_ERRANDS_H
#define DCD_EXEC_ERRANDS_H

#include "daemon/exec/op.h"

/* As dcd_device_run, but in the kernel of a rank that serves the operation on that device, if there
 * is one and it can. `done` may be called at once. */
void dcd_errand_start(struct dcd_op *op, int32_t device, const struct dcd_device_job *job);

/* True if any moved. If the operation is `given_up`, they end without waiting for their ranks. */
bool dcd_errands_advance(struct dcd_op *op, bool given_up);

#endif
