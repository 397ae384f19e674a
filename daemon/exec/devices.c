#include "daemon/exec/devices.h"

#include "daemon/exec/errands.h"
#include "daemon/exec/offload.h"
#include "daemon/exec/poller.h"
#include "daemon/exec/pools.h"
#include "daemon/exec/scratch.h"
#include "daemon/state/arena.h"
#include "daemon/state/executor.h"

#include <stdlib.h>

/* Up to this size, going through the host is as fast, and spares the pool from growing. */
#define SMALL_BYTES (64 * DCP_KIB)

/* Pinning is slow, so it goes in large steps, and what is pinned serves later operations too. */
#define PIN_BYTES (32 * DCP_MIB)

/* An operation's scratch, by device. */
struct dcd_op_pools {
    struct dcd_pool_buffer buffers[DCP_PEER_DEVICES];
    char *addresses[DCP_PEER_DEVICES]; /* of those, for the engine */
};

const struct dcd_pool_buffer *dcd_op_pool_of(const struct dcd_op *op, const struct dcp_step *step) {
    return op->pools ? &op->pools->buffers[step->device] : NULL;
}

void dcd_op_free_pools(struct dcd_op *op) {
    for (int32_t device = 0; op->pools && device < DCP_PEER_DEVICES; device++)
        dcd_device_free(&op->pools->buffers[device]);
    free(op->pools);
    op->pools = NULL;
    op->run.pools = NULL;
}

/* ---- Planning */

/* A group whose ranks run their own kernels gets none of the daemon's where that can be helped. A
 * redistribution has too many pieces for that. */
static bool should_avoid_kernels(const struct dcd_op *op) {
    return dcd_executor_state(op->channel->group) == DCP_EXECUTOR_RANK &&
           !dcp_kind(op->run.operation.records[0]->signature.kind)->spec_is_valid;
}

/* The devices of an operation's buffers. */
struct survey {
    int32_t first;
    uint32_t all; /* a bit for each; 0 unless they have all the buffers, and are linked */
    uint64_t bytes;
};

static struct survey survey_buffers(const struct dcp_operation *operation) {
    struct survey survey = {0};
    for (uint32_t local_rank = 0; local_rank < operation->placement->local_ranks; local_rank++) {
        const struct dcp_record *record = operation->records[local_rank];
        for (uint32_t i = 0; i < record->buffers[DCP_IN] + record->buffers[DCP_OUT]; i++) {
            const struct dcp_buffer *buffer = &dcp_record_buffers(record, DCP_IN)[i];
            if (!buffer->count)
                continue;
            survey.first = survey.all ? survey.first : buffer->device;
            if (buffer->space != DCP_ON_DEVICE || (uint32_t)buffer->device >= DCP_PEER_DEVICES ||
                !dcp_devices_are_linked(&operation->topology, survey.first, buffer->device))
                return (struct survey){0};
            survey.all |= 1U << buffer->device;
        }
        survey.bytes += dcp_record_bytes(record, DCP_IN) + dcp_record_bytes(record, DCP_OUT);
    }
    return survey;
}

static bool needs_own_kernel(const struct dcd_op *op) {
    return !op->avoids_kernels ||
           (op->run.operation.records[0]->signature.reduction && !(op->run.flags & DCP_SERVES));
}

/* Between nodes, a pool helps only if the fabric can send from it. Data may also take a kernel
 * of the daemon to get into it, whereas a node's only rank can go through the host with the copy
 * engines alone. Without MPS, that kernel would have to wait for a time slice behind the rank's
 * own. */
static bool suits_pool(const struct dcd_op *op, int32_t device) {
    const struct dcd *dcd = op->channel->group->dcd;
    return !op->exchange || (dcd_pools_reach_nodes(op->channel) &&
                             (op->run.operation.placement->local_ranks > 1 ||
                              !needs_own_kernel(op) || dcd_device_has_mps(dcd->devices, device)));
}

/* Between nodes, each GPU's pool takes a share, so that each share can leave by the adapter beside
 * its GPU. Protocol 1 knows only one pool. */
static uint32_t choose_pools(const struct dcd_op *op) {
    struct survey survey = survey_buffers(&op->run.operation);
    if (survey.bytes <= SMALL_BYTES || op->avoids_pool || !suits_pool(op, survey.first))
        return 0;
    return op->exchange && op->run.channel->roster->version > 1 ? survey.all : 1U << survey.first;
}

/* The most that all of them can hold. */
static uint64_t limit_of(const struct dcd_op *op, uint32_t pools) {
    uint64_t limit = pools ? UINT64_MAX : 0;
    for (; pools; pools &= pools - 1)
        limit = dcp_min(
            limit, dcd_device_pool_limit(op->channel->group->dcd->devices, __builtin_ctz(pools)));
    return limit;
}

static bool take_pool_buffer(struct dcd_op *op, int32_t device) {
    const struct dcd_group *group = op->channel->group;
    struct dcd *dcd = group->dcd;
    struct dcd_pool_buffer *buffer = &op->pools->buffers[device];
    /* For a full pipeline, since the nodes may yet agree on more rounds. */
    if (!dcd_device_alloc(dcd->devices, device, group->uid, DCP_PIPELINE * op->run.plan->scratch,
                          buffer))
        return false;
    op->pools->addresses[device] = buffer->address;
    return !op->exchange || dcd_pool_expose(dcd, buffer);
}

/* Asks every pool even if one has no room, so that they all grow at once. */
static bool take_pool_buffers(struct dcd_op *op) {
    if (!(op->pools = calloc(1, sizeof *op->pools)))
        return false;
    op->run.pools = op->pools->addresses;
    bool all = true;
    for (uint32_t pools = op->run.operation.topology.pools; pools; pools &= pools - 1)
        all &= take_pool_buffer(op, __builtin_ctz(pools));
    return all;
}

static dc_status plan_without_pool(struct dcd_op *op, uint64_t rounds, struct dcp_error *error) {
    dcd_op_free_pools(op);
    op->avoids_pool = true;
    op->run.operation.topology.pools = 0;
    op->run.pool_limit = 0;
    return dcd_offload_plan(op, rounds, error);
}

static bool fits_pool_buffers(const struct dcd_op *op) {
    bool fits = true;
    for (uint32_t pools = op->run.operation.topology.pools; pools; pools &= pools - 1)
        fits &= dcp_plan_scratch_size(op->run.plan) <=
                (op->pools ? op->pools->buffers[__builtin_ctz(pools)].size : 0);
    return fits;
}

/* The first plan of an operation has no buffers yet. The second may outgrow them, since its smaller
 * chunks are cut differently, and may give this node a slice that it did not have. */
dc_status dcd_op_replan(struct dcd_op *op, uint64_t rounds, struct dcp_error *error) {
    DCP_TRY(dcd_offload_plan(op, rounds, error));
    if (fits_pool_buffers(op))
        return DC_OK;
    dcd_op_free_pools(op);
    return take_pool_buffers(op) ? DC_OK : plan_without_pool(op, rounds, error);
}

dc_status dcd_op_plan(struct dcd_op *op, uint64_t rounds, struct dcp_error *error) {
    struct dcp_topology *topology = &op->run.operation.topology;
    dcd_devices_islands(op->channel->group->dcd->devices, topology->island);
    op->avoids_kernels = should_avoid_kernels(op);
    /* Rounds are given for an eager operation, whose data arrives with the agreement, on the
     * host. */
    uint32_t pools = rounds ? 0 : choose_pools(op);
    op->run.pool_limit = limit_of(op, pools);
    topology->pools = op->run.pool_limit ? pools : 0;
    return dcd_op_replan(op, rounds, error);
}

/* ---- Steps */

uint64_t dcd_op_pinned_size(const struct dcd_op *op) {
    return dcp_min(dcp_round_up(dcp_plan_scratch_size(op->run.plan), PIN_BYTES),
                   DCP_PIPELINE * op->channel->engine.board.scratch_round);
}

struct device_step {
    struct dcd_op *op;
    struct dcp_claim claim;
    unsigned unfinished; /* its jobs, and one while they are being started */
    bool failed;
    const struct dcd_device_memory **memories;
    size_t memory_count;
    struct dcp_place *places;
    struct dcp_work works[];
};

static struct device_step *create_step(struct dcd_op *op, const struct dcp_move *moves,
                                       uint32_t count) {
    size_t works = 0, places = 0;
    for (uint32_t i = 0; i < count; i++) {
        works += moves[i].repeats;
        places += (size_t)moves[i].repeats * (moves[i].sources + moves[i].targets);
    }
    struct device_step *step =
        malloc(sizeof *step + works * sizeof *step->works + places * sizeof *step->places +
               (op->arena_count + dcp_pool_count(&op->run.operation.topology)) * sizeof(void *));
    if (!step)
        return NULL;
    *step = (struct device_step){.op = op, .unfinished = 1};
    step->places = (struct dcp_place *)(step->works + works);
    step->memories = (const struct dcd_device_memory **)(step->places + places);
    for (int32_t device = 0; op->pools && device < DCP_PEER_DEVICES; device++)
        if (op->pools->buffers[device].slab)
            step->memories[step->memory_count++] = op->pools->buffers[device].slab;
    for (size_t i = 0; i < op->arena_count; i++)
        step->memories[step->memory_count++] = &op->arenas[i]->memory;
    return step;
}

static void end_job(void *argument, const struct dcp_error *error) {
    struct device_step *step = argument;
    struct dcd_op *op = step->op;
    if (error)
        dcd_op_fail(op, error);
    step->failed |= error != NULL;
    if (--step->unfinished)
        return;
    dcp_run_release(&op->run, &step->claim, !step->failed);
    op->in_flight--;
    dcd_poller_activate(op->channel);
    free(step);
}

/* A step has room for each move once, so this must not depend on anything that a rank can write. */
static bool is_for_a_rank(const struct dcd_op *op, struct dcp_reducer reducer) {
    return reducer.reduction && op->run.flags & DCP_SERVES && op->exchange &&
           !DCP_IS_PAIR(op->channel->engine.id) && op->avoids_kernels;
}

static void start_job(struct device_step *step, int32_t device, const struct dcp_work *works,
                      size_t count) {
    struct dcd_op *op = step->op;
    struct dcd_device_job job = {.works = works,
                                 .count = count,
                                 .done = end_job,
                                 .argument = step,
                                 .memories = step->memories,
                                 .memory_count = step->memory_count,
                                 .spares_multiprocessors = op->avoids_kernels};
    if (op->run.plan->scratch && !op->pools) {
        job.scratch = op->run.scratch;
        job.scratch_size = dcd_op_pinned_size(op);
        dcd_scratch_note_pinned(op->channel);
    }
    step->unfinished++;
    if (is_for_a_rank(op, works->reducer))
        dcd_errand_start(op, device, &job);
    else
        dcd_device_run(op->channel->group->dcd->devices, device, &job);
}

/* The lowest device above `after` that runs one of the moves, or DCP_ON_HOST. */
static int32_t next_device(const struct dcp_move *moves, uint32_t count, int32_t after) {
    int32_t next = DCP_ON_HOST;
    for (uint32_t i = 0; i < count; i++)
        if (moves[i].device > after && (next == DCP_ON_HOST || moves[i].device < next))
            next = moves[i].device;
    return next;
}

void dcd_op_run_on_devices(struct dcd_op *op, const struct dcp_claim *claim) {
    const struct dcp_move *moves = dcp_plan_moves(op->run.plan) + claim->step->moves.first;
    uint32_t count = claim->step->moves.count;
    struct device_step *step = create_step(op, moves, count);
    if (!step) {
        dcd_op_fail_memory(op);
        dcp_run_release(&op->run, claim, false);
        return;
    }
    step->claim = *claim;
    op->in_flight++;
    struct dcp_work *work = step->works;
    struct dcp_place *place = step->places;
    for (int32_t device = DCP_ON_HOST;
         (device = next_device(moves, count, device)) != DCP_ON_HOST;) {
        for (int for_a_rank = 0; for_a_rank < 2; for_a_rank++) {
            struct dcp_work *first = work;
            for (const struct dcp_move *move = moves; move < moves + count; move++) {
                if (move->device != device || is_for_a_rank(op, move->reducer) != for_a_rank)
                    continue;
                for (uint32_t repeat = 0; repeat < move->repeats; repeat++) {
                    *work = dcp_run_work(&op->run, move, repeat, claim->round, place);
                    work += work->count > 0;
                    place += move->sources + move->targets;
                }
            }
            if (work > first)
                start_job(step, device, first, (size_t)(work - first));
        }
    }
    end_job(step, NULL);
}

void dcd_op_upload(struct dcd_op *op, const struct dcp_step *receive, struct dcd_upload *upload,
                   char *to, char *from, size_t size, dcd_device_done *done, void *argument) {
    int32_t device = receive->device;
    *upload = (struct dcd_upload){
        {{.source_type = DC_UINT8, .target_type = DC_UINT8}, size, 1, 1, upload->places},
        {{from, NULL, 0, .device = DCP_ON_HOST}, {to, NULL, 0, .device = device}}};
    struct dcd_device_job job = {
        .works = &upload->work, .count = 1, .done = done, .argument = argument};
    dcd_device_run(op->channel->group->dcd->devices, device, &job);
}
