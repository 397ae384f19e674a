/* Devices' pools, as the fabric sees them. */
#ifndef DCD_EXEC_POOLS_H
#define DCD_EXEC_POOLS_H

#include "daemon/device/device.h"
#include "daemon/fabric/fabric.h"
#include "daemon/state/channel.h"

/* The slab of an exposed buffer, with the rails that are nearest to its device. */
struct dcd_memory dcd_pool_memory(struct dcd *dcd, const struct dcd_pool_buffer *buffer);

/* Whether device memory may be sent to all of the channel's other nodes, as far as is known. */
bool dcd_pools_reach_nodes(const struct dcd_channel *channel);

/* Lets the rails use the buffer. False if the adapters cannot reach it. */
bool dcd_pool_expose(struct dcd *dcd, const struct dcd_pool_buffer *buffer);

#endif
