/* Looking for deadlocks without being asked. When a wait has lasted, and again each time it has
 * doubled, the job's first node canvasses the others: one node looks, however many wait. */
#ifndef DCD_PATROL_H
#define DCD_PATROL_H

#include "daemon/inspect/facts/job.h"

/* A rank of the group has waited for so many nanoseconds. */
void dcd_patrol_note_wait(struct dcd_group *group, uint64_t waited);

/* DCD_STALLED */
void dcd_patrol_request(struct dcd *dcd, const struct dcd_job *job);

#endif
