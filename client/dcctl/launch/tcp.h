/* The launcher's TCP sockets. */
#ifndef DCCTL_TCP_H
#define DCCTL_TCP_H

#include "proto/base/error.h"

#include <stddef.h>

enum dcctl_reach {
    DCCTL_LOOPBACK,
    DCCTL_NETWORK
};

/* Listens on a free port. */
dc_status dcctl_tcp_listen(enum dcctl_reach reach, int *fd, unsigned *port,
                           struct dcp_error *error);

/* A port that was free just now. */
dc_status dcctl_tcp_free_port(enum dcctl_reach reach, unsigned *port, struct dcp_error *error);

dc_status dcctl_tcp_connect(const char *host, unsigned port, int *fd, struct dcp_error *error);

/* Makes a connection fail if the other machine falls silent, rather than wait for ever. */
void dcctl_tcp_watch(int fd);

/* The address of this machine on the route to `host`. */
dc_status dcctl_tcp_own_address(const char *host, char *address, size_t size,
                                struct dcp_error *error);

#endif
