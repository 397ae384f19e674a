/* The memory that the daemon spends on a channel's operations: the scratch on its board, and its
 * cached plans. It counts against per_user.working_bytes until the channel has been idle for some
 * seconds, or the user needs it elsewhere. A board serves one group only, so none is ever reused.
 */
#ifndef DCD_STAGING_H
#define DCD_STAGING_H

#include "daemon/group/group.h"

/* Takes from the quota, after trimming the user's idle channels if need be. */
dc_status dcd_staging_take(struct dcd_group *group, uint64_t bytes, struct dcp_error *error);

/* Before an operation uses the first `bytes` of a region. */
dc_status dcd_staging_use(struct dcd_channel *channel, uint32_t region, uint64_t bytes,
                          struct dcp_error *error);

/* After an operation has left its plan in the cache, which is emptied if it passes the quota. */
void dcd_staging_count_plans(struct dcd_channel *channel);

/* Gives back all that the channel holds of the quota. */
void dcd_staging_discharge(struct dcd_channel *channel);

#endif
