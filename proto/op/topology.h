/* What the daemon has settled about the devices of one operation. The plan depends on it, so the
 * ranks get it with the grant. All zeros is the plain case: data passes through the host. */
#ifndef DCP_TOPOLOGY_H
#define DCP_TOPOLOGY_H

#include "proto/kernels/work.h"

#include <stdbool.h>

#define DCP_PEER_DEVICES 32 /* those with a higher index have no peers, and no pool */

struct dcp_topology {
    /* By device. Those with the same number, other than 0, reach each other's memory. */
    uint8_t island[DCP_PEER_DEVICES];
    /* A bit for each device whose pool holds scratch, or 0 if that lies on the host. These devices
     * and those of all buffers are linked. */
    uint32_t pools;
};

static inline uint32_t dcp_pool_count(const struct dcp_topology *topology) {
    return (uint32_t)__builtin_popcount(topology->pools);
}

/* The device of a pool. The pools count from 0, and then start again. DCP_ON_HOST if there is
 * none. */
static inline int32_t dcp_pool_device(const struct dcp_topology *topology, uint32_t index) {
    uint32_t pools = topology->pools;
    if (!pools)
        return DCP_ON_HOST;
    for (index %= dcp_pool_count(topology); index; index--)
        pools &= pools - 1;
    return __builtin_ctz(pools);
}

static inline bool dcp_has_pool(const struct dcp_topology *topology, int32_t device) {
    return (uint32_t)device < DCP_PEER_DEVICES && topology->pools >> device & 1;
}

/* Where scratch lies unless the planner has a reason to choose. */
static inline int32_t dcp_scratch_device(const struct dcp_topology *topology) {
    return dcp_pool_device(topology, 0);
}

/* Whether one step can touch the memory of both. Either may be DCP_ON_HOST. */
static inline bool dcp_devices_are_linked(const struct dcp_topology *topology, int32_t a,
                                          int32_t b) {
    return a == b || ((uint32_t)a < DCP_PEER_DEVICES && (uint32_t)b < DCP_PEER_DEVICES &&
                      topology->island[a] && topology->island[a] == topology->island[b]);
}

#endif
