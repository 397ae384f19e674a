/* The Unix socket at which clients connect. */
#ifndef DCD_LISTENER_H
#define DCD_LISTENER_H

#include "daemon/daemon.h"

/* `activated` is a socket that is listening already, or -1. */
dc_status dcd_listener_open(struct dcd *dcd, int activated, struct dcp_error *error);
void dcd_listener_close(struct dcd *dcd);

#endif
