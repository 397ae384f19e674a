#ifndef DCD_STATUS_H
#define DCD_STATUS_H

#include "daemon/daemon.h"

/* Writes the daemon's state as JSON to a new memfd. Root and the daemon's own user see every
 * client; others see their own. */
dc_status dcd_status_write(const struct dcd *dcd, uint32_t viewer, int *fd,
                           struct dcp_error *error);

#endif
