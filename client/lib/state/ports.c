#include "client/lib/state/ports.h"

#include "client/lib/state/wait.h"

#include <stdlib.h>

#define LANES_BYTES 128
#define HEAD_BYTES (LANES_BYTES + DCC_MOST_LEGS * DCC_SAMPLE_BYTES)
/* How long a call waits for the seats to be made and mapped, and how long if that may be stuck
 * behind an operation. */
#define SEATS_TIME (2 * DCP_SECOND)
#define HELD_UP_SEATS_TIME (100 * DCP_MILLISECOND)

static_assert(DCC_MOST_LEGS == DCP_MAX_LENDERS, "a leg for each");

static uint32_t own_local_rank(const dc_group *group) {
    return group->roster.placement.local_rank_of[group->join.rank];
}

/* A rank's port for itself needs no inline data, and comes last. */
static uint64_t port_offset(const struct dcc_ports *ports, uint32_t owner, uint32_t writer) {
    uint64_t size = sizeof(struct dcc_port) + (uint64_t)DCC_CELLS * 2 * ports->inline_bytes;
    return HEAD_BYTES +
           size * (writer == owner ? ports->local_ranks - 1 : writer - (writer > owner));
}

/* Half the multiprocessors stay for the program, and for the blocks that have no wide seat. */
static uint8_t count_wide_seats(const dc_group *group) {
    uint32_t sharers = group->roster.executor->lenders[own_local_rank(group)].sharers;
    return (uint8_t)dcp_min(dcc_device_multiprocessors(group->context->device) / 2 /
                                dcp_max(sharers, 1),
                            DCC_WIDE_SEATS);
}

dc_status dcc_ports_create(dc_group *group, struct dcc_ports **result, struct dcp_error *error) {
    uint32_t local_ranks = group->roster.placement.local_ranks;
    struct dcc_ports *ports = *result = malloc(sizeof *ports);
    if (!ports)
        return dcp_fail_memory(error);
    *ports = (struct dcc_ports){
        .context = group->context,
        .references = 1,
        .local_ranks = local_ranks,
        .self = own_local_rank(group),
        .inline_bytes = (uint32_t)(DCC_INLINE_BYTES / dcp_max(local_ranks - 1, 1) / 64 * 64),
        .wide_seats = count_wide_seats(group)};
    return DC_OK;
}

dc_status dcc_ports_allocate(struct dcc_ports *ports, struct dcp_error *error) {
    dc_context *context = ports->context;
    DCP_TRY(dcc_pinned_alloc(context->device, sizeof *ports->stop, (void **)&ports->stop, error));
    *ports->stop = 0;
    DCP_TRY(dcc_memory_reserve(
        context, false, port_offset(ports, ports->self, ports->self) + sizeof(struct dcc_port),
        &ports->memory, error));
    char *start = ports->memory->start;
    ports->lanes = (uint64_t *)start;
    ports->samples = start + LANES_BYTES;
    for (uint32_t peer = 0; peer < ports->local_ranks; peer++)
        ports->near[peer] = (struct dcc_port *)(start + port_offset(ports, ports->self, peer));
    return DC_OK;
}

dc_status dcc_ports_connect(struct dcc_ports *ports, const dc_group *group,
                            struct dcp_error *error) {
    for (uint32_t peer = 0; peer < ports->local_ranks; peer++) {
        char *theirs =
            peer == ports->self
                ? ports->memory->start
                : dcc_borrowed_address(group, peer, group->roster.executor->lenders[peer].ports);
        if (!theirs)
            return dcp_fail(error, DC_ERR_DEVICE, "it has not mapped the memory of rank %u",
                            dcp_rank_at(&group->roster.placement, peer));
        ports->far[peer] = (struct dcc_port *)(theirs + port_offset(ports, peer, ports->self));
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

/* ---- Seats */

struct seats_wait {
    dc_group *group;
    uint64_t held_up_deadline;
    bool is_in_vain;
};

/* A rank that has failed at either has done its part. The daemon then runs what needs the seats. */
static bool has_made_and_mapped(const dc_group *group, uint32_t local_rank) {
    const struct dcp_lender *lenders = group->roster.executor->lenders;
    struct dcp_error refusal;
    for (uint32_t owner = 0; owner < group->ports->local_ranks; owner++) {
        uint64_t arena = lenders[owner].seats;
        if (arena && arena != DCP_NO_SEATS && !dcc_lending_has_lost(group, owner) &&
            dcc_lending_check(group, local_rank, owner, arena, &refusal) == DC_PENDING)
            return false;
    }
    return lenders[local_rank].seats != 0;
}

/* Seats are looked for first, since no rank is done while another's are yet to be mapped. */
static enum dcc_progress survey_seats(struct seats_wait *wait) {
    dc_group *group = wait->group;
    bool is_done = !group->context->collectives->is_making_seats;
    bool is_late = dcp_run_clock() >= wait->held_up_deadline;
    for (uint32_t peer = 0; peer < group->ports->local_ranks; peer++)
        is_done &= group->roster.executor->lenders[peer].seats || dcc_lending_has_lost(group, peer);
    for (uint32_t peer = 0; peer < group->ports->local_ranks; peer++) {
        if (dcc_lending_has_lost(group, peer) || has_made_and_mapped(group, peer))
            continue;
        is_done = false;
        wait->is_in_vain |= is_late && dcc_lending_may_be_held_up(group, peer);
    }
    return is_done || wait->is_in_vain ? DCC_DONE : DCC_IDLE;
}

static enum dcc_progress poll_seats(void *work, struct dcc_poll *poll) {
    struct seats_wait *wait = work;
    poll->no_doorbell = poll->shares_core = true;
    dcc_lending_catch_up(wait->group);
    return dcp_channel_halted(&wait->group->collectives->engine) ? DCC_DONE : survey_seats(wait);
}

/* It waits for everybody's seats. Once this rank's kernel waits for a late peer, the driver may not
 * map that peer's any more. An operation that already waits is often waiting for this very call. A
 * capture takes its time even so, because every launch of the graph would pay for its haste. */
const struct dcc_allocation *dcc_ports_await_seats(dc_group *group, bool is_captured) {
    struct dcc_kernels *kernels = group->context->collectives;
    if (group->ports->are_seats_settled && kernels->seats)
        return kernels->seats;
    struct seats_wait wait = {group, is_captured ? DCC_NEVER : dcp_deadline(HELD_UP_SEATS_TIME),
                              .is_in_vain = false};
    uint64_t patience = kernels->has_waited_in_vain[is_captured] ? 0 : SEATS_TIME;
    dcc_kernels_order_seats(group->context);
    dcc_lending_ask_for_seats(group);
    if (dcc_wait(group->context, poll_seats, &wait, dcp_deadline(patience)) && !wait.is_in_vain)
        group->ports->are_seats_settled = true;
    else
        kernels->has_waited_in_vain[is_captured] = true;
    return kernels->seats;
}
