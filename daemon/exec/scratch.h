/* The memory that the daemon spends on a channel's operations: the scratch on its board, and its
 * cached plans. The scratch is divided into regions, one for each operation under way. The pairs of
 * protocol 2 share their mailbox's.
 *
 * What has been used counts against per_user.working_bytes until the channel is trimmed, which
 * gives its pages back to the system. That happens when it has been idle for some seconds, or when
 * its user needs the quota elsewhere. A board serves one group only, so no data can leak. */
#ifndef DCD_EXEC_SCRATCH_H
#define DCD_EXEC_SCRATCH_H

#include "daemon/fabric/fabric.h"
#include "daemon/state/group.h"

void dcd_trimmer_init(struct dcd *dcd);
void dcd_trimmer_close(struct dcd *dcd);

/* A group or a client is going. The daemon's heap is then trimmed too, within seconds. */
void dcd_trimmer_note_freed(struct dcd *dcd);

/* False if there is no memory. The detach gives back what the channel holds of the quota. */
bool dcd_scratch_attach(struct dcd_channel *channel);
void dcd_scratch_detach(struct dcd_channel *channel);

/* False if the channel must wait for one. It is then activated when its turn has come. */
bool dcd_scratch_take_region(struct dcd_channel *channel, uint32_t *region);
void dcd_scratch_give_region(struct dcd_channel *channel, uint32_t region);

/* Before an operation uses the first `bytes` of its region. */
dc_status dcd_scratch_charge_region(struct dcd_channel *channel, uint32_t region, uint64_t bytes,
                                    struct dcp_error *error);

/* As much of a region as has been charged. */
struct dcd_memory dcd_scratch_memory(const struct dcd_channel *channel, uint32_t region);

/* After an operation has left its plan in the cache, which is emptied if it passes the quota. */
void dcd_scratch_charge_plans(struct dcd_channel *channel);

/* Takes from the group's user's quota, after trimming that user's idle channels if need be. */
dc_status dcd_working_bytes_take(struct dcd_group *group, uint64_t bytes, struct dcp_error *error);

/* A device is about to page-lock some of the scratch. */
void dcd_scratch_note_pinned(struct dcd_channel *channel);

/* For a group that has ended: keeps it, and so the board, until no device has the scratch pinned.
 */
void dcd_scratch_unpin(struct dcd_channel *channel);

#endif
