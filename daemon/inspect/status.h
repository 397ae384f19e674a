#ifndef DCD_STATUS_H
#define DCD_STATUS_H

#include "daemon/client/client.h"

/* Writes what `viewer` may see of the daemon's state, as JSON, to a new memfd. */
dc_status dcd_status_write(const struct dcd *dcd, const struct dcd_client *viewer, int *fd,
                           struct dcp_error *error);

#endif
