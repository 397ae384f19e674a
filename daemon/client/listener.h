/* The Unix sockets at which clients and administrators connect. A user id cannot tell them apart,
 * because root in a container is user 0 too; what each can open does. */
#ifndef DCD_LISTENER_H
#define DCD_LISTENER_H

#include "daemon/daemon.h"

/* `activated` is a socket for clients that is listening already, or -1. */
dc_status dcd_listeners_open(struct dcd *dcd, int activated, struct dcp_error *error);
void dcd_listeners_close(struct dcd *dcd);

/* "" if there is no socket for administrators. */
const char *dcd_admin_socket(const struct dcd *dcd);

#endif
