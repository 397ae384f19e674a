/* What each message from another daemon's control link does. */
#ifndef DCD_GOSSIP_H
#define DCD_GOSSIP_H

#include "daemon/cluster/cluster.h"
#include "daemon/group/group.h"

extern const struct dcd_cluster_handler dcd_gossip;

#endif
