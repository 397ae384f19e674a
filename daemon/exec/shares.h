/* Each job's share of the way to each other node. While several jobs use one, each may have only a
 * few chunks in flight, so that a small operation never queues behind all that a bulk job has
 * ready. A job that has the way to itself is not held back. */
#ifndef DCD_SHARES_H
#define DCD_SHARES_H

#include "daemon/group/group.h"

/* For as long as the group exists. Follow every call with dcd_shares_leave. */
dc_status dcd_shares_enter(struct dcd_group *group, struct dcp_error *error);
void dcd_shares_leave(struct dcd_group *group);

/* Sends the parcels whose turn has come. True if there were any. */
bool dcd_shares_advance(struct dcd *dcd);

#endif
