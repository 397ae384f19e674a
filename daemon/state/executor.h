/* Whether a group's ranks may run its operations in their own kernels, on this node. */
#ifndef DCD_STATE_EXECUTOR_H
#define DCD_STATE_EXECUTOR_H

#include "daemon/state/group.h"

/* Decides by placement, once all local ranks have their clients. */
void dcd_executor_choose(struct dcd_group *group);

/* The ranks end their trial on the board, and the first outcome that is seen there is final.
 * Whatever they write, a group that was not put on trial stays with the daemon. */
enum dcp_executor_state dcd_executor_state(struct dcd_group *group);

/* "daemon", "trial" or "rank", and for the first the reason. NULL if no local rank has a device. */
const char *dcd_executor_describe(struct dcd_group *group, char reason[DCP_REASON_SIZE]);

/* Logs the outcome, the first time that there is one. */
void dcd_executor_log(struct dcd_group *group);

#endif
