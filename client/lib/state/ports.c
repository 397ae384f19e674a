#include "client/lib/state/ports.h"

#include "client/lib/state/wait.h"

#include <stdlib.h>

#define LANES_BYTES 128
/* For which the first operation that needs the seats waits for them, and again for the peers to
 * map them. */
#define MAPPING_TIME DCP_SECOND

static_assert(DCC_MOST_LEGS == DCP_MAX_LENDERS, "a leg for each");

static uint32_t own_local_rank(const dc_group *group) {
    return group->roster.placement.local_rank_of[group->join.rank];
}

/* A rank's port for itself needs no inline data, and comes last. */
static uint64_t port_offset(const struct dcc_ports *ports, uint32_t local_ranks, uint32_t owner,
                            uint32_t writer) {
    uint64_t size = sizeof(struct dcc_port) + (uint64_t)DCC_CELLS * 2 * ports->inline_bytes;
    return LANES_BYTES + size * (writer == owner ? local_ranks - 1 : writer - (writer > owner));
}

/* Half the multiprocessors stay for the program, and for the blocks that have no wide seat. */
static uint8_t count_wide_seats(const dc_group *group) {
    uint32_t sharers = group->roster.executor->lenders[own_local_rank(group)].sharers;
    return (uint8_t)dcp_min(dcc_device_multiprocessors(group->context->device) / 2 /
                                dcp_max(sharers, 1),
                            DCC_WIDE_SEATS);
}

dc_status dcc_ports_create(dc_group *group, struct dcc_ports **result, struct dcp_error *error) {
    dc_context *context = group->context;
    uint32_t local_ranks = group->roster.placement.local_ranks, self = own_local_rank(group);
    struct dcc_ports *ports = *result = malloc(sizeof *ports);
    if (!ports)
        return dcp_fail_memory(error);
    *ports = (struct dcc_ports){
        .context = context,
        .references = 1,
        .inline_bytes = (uint32_t)(DCC_INLINE_BYTES / dcp_max(local_ranks - 1, 1) / 64 * 64),
        .wide_seats = count_wide_seats(group)};
    DCP_TRY(dcc_pinned_alloc(context->device, sizeof *ports->stop, (void **)&ports->stop, error));
    *ports->stop = 0;
    DCP_TRY(dcc_memory_reserve(
        context, false, port_offset(ports, local_ranks, self, self) + sizeof(struct dcc_port),
        &ports->memory, error));
    ports->lanes = (uint64_t *)ports->memory->start;
    for (uint32_t peer = 0; peer < local_ranks; peer++)
        ports->near[peer] =
            (struct dcc_port *)(ports->memory->start + port_offset(ports, local_ranks, self, peer));
    return DC_OK;
}

dc_status dcc_ports_connect(struct dcc_ports *ports, const dc_group *group,
                            struct dcp_error *error) {
    const struct dcp_placement *placement = &group->roster.placement;
    uint32_t self = own_local_rank(group);
    for (uint32_t peer = 0; peer < placement->local_ranks; peer++) {
        char *theirs =
            peer == self
                ? ports->memory->start
                : dcc_borrowed_address(group, peer, group->roster.executor->lenders[peer].ports);
        if (!theirs)
            return dcp_fail(error, DC_ERR_DEVICE, "it has not mapped the memory of rank %u",
                            dcp_rank_at(placement, peer));
        ports->far[peer] =
            (struct dcc_port *)(theirs + port_offset(ports, placement->local_ranks, peer, self));
    }
    return DC_OK;
}

void dcc_ports_stop(struct dcc_ports *ports) {
    if (ports && ports->stop)
        atomic_store(ports->stop, 1);
}

void dcc_ports_close(struct dcc_ports *ports, dc_group *group) {
    struct dcc_allocation *memory = ports ? ports->memory : NULL;
    dcc_ports_stop(ports);
    if (memory)
        atomic_fetch_add(&memory->users, DCC_HOLD);
    dcc_lending_close(group, memory);
    dcc_ports_unref(ports);
}

void dcc_ports_unref(struct dcc_ports *ports) {
    if (!ports || atomic_fetch_sub(&ports->references, 1) > 1)
        return;
    dcc_allocation_release(ports->memory);
    if (ports->stop)
        dcc_pinned_free(ports->context->device, ports->stop);
    free(ports);
}

const struct dcc_allocation *dcc_ports_seats(dc_group *group) {
    const struct dcc_allocation *seats = dcc_kernels_seats(group->context, MAPPING_TIME);
    if (seats && !group->ports->has_awaited_seats) {
        dcc_lending_await(group, seats, dcp_deadline(MAPPING_TIME), &(struct dcp_error){0});
        group->ports->has_awaited_seats = true;
    }
    return seats;
}
