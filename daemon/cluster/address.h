/* Where on the network this node is. Looks names up, so it is for start-up only. */
#ifndef DCD_ADDRESS_H
#define DCD_ADDRESS_H

#include "daemon/config/config.h"

#include <net/if.h>
#include <sys/socket.h>

struct dcd_address {
    struct sockaddr_storage socket;
    bool loopback;
    char interface[IF_NAMESIZE];
};

/* Also checks that the configured network devices exist. */
dc_status dcd_address_find(const struct dcd_config *config, struct dcd_address *address,
                           struct dcp_error *error);

#endif
