/* Aborting a job from outside it. Like a rank's own abort, it waits for nobody. */
#ifndef DCD_ABORT_H
#define DCD_ABORT_H

#include "daemon/client/client.h"
#include "daemon/cluster/messages.h"

/* Replies to the client, unless it returns an error for it. */
dc_status dcd_abort_request(struct dcd_client *client, struct dcp_abort *request,
                            struct dcp_error *error);

/* From another node, which cannot know the job's groups that have no rank there. */
void dcd_abort_hear(struct dcd *dcd, struct dcd_abort_order *order);

#endif
