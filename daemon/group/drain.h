/* A draining daemon admits no new job, and lets those that it has go on making groups. */
#ifndef DCD_DRAIN_H
#define DCD_DRAIN_H

#include "daemon/client/client.h"

/* Refuses a new job while the daemon drains, and otherwise notes the job as the client's. */
dc_status dcd_drain_admit(struct dcd_client *client, const char *job, struct dcp_error *error);

/* The jobs that have a rank here, in a group or waiting for one. */
uint32_t dcd_running_jobs(const struct dcd *dcd);

/* Replies to the client, unless it returns an error for it. */
dc_status dcd_drain_request(struct dcd_client *client, const struct dcp_drain *request,
                            struct dcp_error *error);

#endif
