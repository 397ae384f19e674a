/* Between nodes the daemon runs an operation's plan, but has the ranks' kernels do its reductions,
 * as proto/shm/workshop.h describes. So a serving kernel stands in for such a command's gates, and
 * the thread that drives the command passes the daemon's errands on to it.
 *
 * That thread takes an errand as it would claim a step: it says so on the board, and then looks for
 * a halt. So no rank reports a failure while a peer's kernel may touch its buffers, even if the
 * daemon has died. */
#include "client/lib/state/ports.h"
#include "client/lib/stream/stream.h"

/* ---- When the command is submitted */

/* Without pools, a node's only rank is reduced on the host, unless it has a factor to apply. */
static bool has_errands(const struct dcc_op *op) {
    const struct dcp_placement *placement = &op->endpoint->channel->engine.placement;
    uint8_t reduction = op->record->signature.reduction;
    return op->group->ports && placement->nodes > 1 && reduction && op->bytes &&
           op->record->flags & DCP_NEEDS_DAEMON &&
           (placement->local_ranks > 1 || reduction == DC_PREMUL_SUM ||
            op->group->roster.executor->has_pools);
}

/* The kernel keeps its blocks for as long as the network takes. So it leaves half the seats to the
 * collectives that run within the node meanwhile. */
static uint32_t count_blocks(const struct dcc_kernels *kernels, uint64_t bytes, uint64_t seats) {
    uint64_t most = dcp_max(dcp_min(kernels->most_blocks, seats / 2), 1);
    return (uint32_t)dcp_min(dcp_divide_up(bytes, DCC_SWEEP_BYTES), most);
}

void dcc_service_choose(struct dcc_command *command) {
    struct dcc_batch *batch = &command->batch;
    struct dcc_kernels *kernels = batch->request->context->collectives;
    uint64_t bytes = 0, seats = DCC_WIDE_SEATS;
    if (!kernels || command->kernels || command->posted)
        return;
    for (struct dcc_task *task = batch->tasks; task < batch->tasks + batch->count; task++) {
        task->serves = has_errands(task->op);
        bytes += task->serves ? task->op->bytes : 0;
        seats = task->serves ? dcp_min(seats, task->op->group->ports->wide_seats) : seats;
    }
    uint32_t desk = bytes ? dcc_desk_take(kernels) : 0;
    if (!desk) {
        for (size_t i = 0; i < batch->count; i++)
            batch->tasks[i].serves = false;
        return;
    }
    command->service = (struct dcc_service){.kernels = kernels, .desk = desk};
    command->gates.server =
        (struct dcc_server){&kernels->furniture->seating, &kernels->furniture->desks[desk - 1],
                            count_blocks(kernels, bytes, seats), (uint32_t)seats};
}

void dcc_service_free(struct dcc_command *command) {
    if (command->service.desk && !command->ungated)
        dcc_desk_give(command->service.kernels, command->service.desk, 0);
}

/* ---- While its kernel waits at a gate */

static struct dcp_lender *own_lender(const dc_group *group) {
    return &group->roster.executor
                ->lenders[group->roster.placement.local_rank_of[group->join.rank]];
}

static struct dcp_errand *errand_in(const struct dcc_service *service, unsigned bay) {
    return (struct dcp_errand *)service->kernels->workshop.errands->start + bay;
}

static struct dcc_task *find_task(struct dcc_batch *batch, const struct dcp_errand *errand) {
    for (struct dcc_task *task = batch->tasks; task < batch->tasks + batch->count; task++)
        if (task->serves && task->sequence == errand->sequence &&
            task->endpoint->channel->engine.id == errand->channel &&
            task->op->group->joined.group == errand->group)
            return task;
    return NULL;
}

/* The exchange fails if the daemon has changed the errand since it was looked at. */
static bool take_errand(struct dcc_command *command, unsigned bay) {
    struct dcc_service *service = &command->service;
    struct dcp_errand *errand = errand_in(service, bay);
    uint64_t turn = atomic_load(&errand->turn);
    struct dcc_task *task =
        dcp_turn_state(turn) == DCP_ERRAND_ASKED ? find_task(&command->batch, errand) : NULL;
    if (!task || dcp_channel_halted(&task->endpoint->channel->engine))
        return false;
    atomic_uint *errands = &own_lender(task->op->group)->errands;
    atomic_fetch_add(errands, 1);
    /* Pairs with dcp_channel_straggler: either we see the halt, or the halter sees this errand. */
    if (dcp_channel_halted(&task->endpoint->channel->engine) ||
        !atomic_compare_exchange_strong(&errand->turn, &turn,
                                        dcp_turn_with(turn, DCP_ERRAND_TAKEN))) {
        atomic_fetch_sub(errands, 1);
        return false;
    }
    struct dcp_short_table *table = &service->kernels->workshop.tables[bay];
    memcpy(table, &errand->table, sizeof table->head + errand->table.head.bytes);
    service->task = task;
    service->bay = bay;
    atomic_store(&command->gates.words->errand, (uintptr_t)table);
    return true;
}

static void end_errand(struct dcc_service *service, enum dcp_errand_state state) {
    struct dcp_errand *errand = errand_in(service, service->bay);
    struct dcc_task *task = service->task;
    service->task = NULL;
    atomic_store(&errand->turn, dcp_turn_with(atomic_load(&errand->turn), state));
    atomic_fetch_sub(&own_lender(task->op->group)->errands, 1);
    dcp_channel_wake(&task->endpoint->channel->engine, true);
}

/* No kernel on a device that has failed runs any more. */
static bool has_failed(struct dcc_command *command, const struct dcc_poll *poll) {
    struct dcp_error error;
    const dc_request *request = command->batch.request;
    if (!command->ungated && poll->check &&
        dcc_device_check(request->context->device, true, &error) != DC_OK) {
        dcc_request_fail(request, &error);
        command->ungated = true;
    }
    return command->ungated;
}

bool dcc_service_advance(struct dcc_command *command, struct dcc_poll *poll) {
    struct dcc_service *service = &command->service;
    bool moved = false;
    if (service->task) {
        bool is_done = !atomic_load(&command->gates.words->errand);
        moved = is_done || has_failed(command, poll);
        if (moved)
            end_errand(service, is_done ? DCP_ERRAND_DONE : DCP_ERRAND_VACANT);
    }
    /* The bays take turns, so that no operation of a batch starves. */
    for (unsigned i = 1; !service->task && i <= DCP_BAYS; i++)
        moved |= take_errand(command, (service->bay + i) % DCP_BAYS);
    poll->awaits_gpu |= service->task != NULL;
    return moved;
}
