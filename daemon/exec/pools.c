#include "daemon/exec/pools.h"

#include "daemon/state/group.h"

static void enter(const void *slab) {
    dcd_device_enter(slab);
}

/* An exposed slab stays until the process ends, so its address names it. */
struct dcd_memory dcd_pool_memory(struct dcd *dcd, const struct dcd_pool_buffer *buffer) {
    const struct dcd_device_memory *slab = buffer->slab;
    const char *bus_id = dcd_device_bus_id(dcd->devices, slab->device);
    return (struct dcd_memory){.owner = (uintptr_t)slab->address,
                               .start = slab->address,
                               .size = slab->size,
                               .rails = dcd_fabric_rails_near(dcd->fabric, slab->device, bus_id),
                               .enter = enter,
                               .leave = dcd_device_leave,
                               .device = slab};
}

bool dcd_pools_reach_nodes(const struct dcd_channel *channel) {
    const struct dcd_fabric *fabric = channel->group->dcd->fabric;
    const struct dcp_placement *placement = &channel->engine.placement;
    bool reach = dcd_fabric_takes_devices(fabric);
    for (uint32_t node = 0; reach && node < placement->nodes; node++) {
        uint32_t rank = dcp_channel_member(&channel->engine, dcp_rank_on(placement, node, 0));
        reach = node == placement->node ||
                dcd_fabric_rails_with(fabric, channel->group->ranks[rank].host);
    }
    return reach;
}

bool dcd_pool_expose(struct dcd *dcd, const struct dcd_pool_buffer *buffer) {
    if (!dcd_device_expose(dcd->devices, buffer))
        return false;
    struct dcd_memory memory = dcd_pool_memory(dcd, buffer);
    return dcd_fabric_reaches(dcd->fabric, buffer->slab->device, &memory);
}
