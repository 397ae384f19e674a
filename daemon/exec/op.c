#include "daemon/exec/op.h"

#include "daemon/exec/devices.h"
#include "daemon/exec/errands.h"
#include "daemon/exec/exchange.h"
#include "daemon/exec/offload.h"
#include "daemon/exec/poller.h"
#include "daemon/exec/relay.h"
#include "daemon/exec/scratch.h"
#include "daemon/state/arena.h"
#include "daemon/state/hooks.h"
#include "proto/v1/records.h"

#include <stdlib.h>

#define SMALL_OP_BYTES (32 * DCP_KIB)

dc_status dcd_ops_attach(struct dcd_channel *channel, struct dcp_error *error) {
    struct dcd_op_queue *queue = channel->op_queue = calloc(1, sizeof *queue);
    if (queue && dcd_poller_attach(channel)) {
        dcp_list_init(&queue->ops);
        dcp_list_init(&queue->region_link);
        queue->channel = channel;
        if (dcd_relay_attach(channel) && dcd_scratch_attach(channel))
            return DC_OK;
        free(channel->relay);
        dcd_poller_detach(channel);
    }
    free(queue);
    return dcp_fail_memory(error);
}

void dcd_ops_detach(struct dcd_channel *channel) {

    dcd_scratch_detach(channel);
    free(channel->relay);
    dcd_poller_detach(channel);
    free(channel->op_queue);
}

bool dcd_ops_have_one_before(const struct dcd_channel *channel, uint64_t sequence) {
    DCP_EACH (struct dcd_op, op, &channel->op_queue->ops)
        if (op->state != DCD_OP_AWAITED && op->run.sequence < sequence)
            return true;
    return false;
}

bool dcd_op_has_completed(const struct dcd_channel *channel, uint64_t sequence) {
    const struct dcp_completions *completions = &channel->op_queue->completions;
    uint64_t distance = sequence - completions->retired;
    return sequence < completions->retired || (distance < 64 && completions->ahead >> distance & 1);
}

/* ---- One operation */

void dcd_op_fail(struct dcd_op *op, const struct dcp_error *error) {
    /* While a worker has the run, it may be writing to it. */
    if (error->status != DC_ERR_MISMATCH || dcd_offload_is_running(op) || !op->run.is_disputed) {
        dcd_channel_fail(op->channel, op->run.sequence, error);
        return;
    }
    struct dcd_group *group = op->channel->group;
    struct dcp_error named = *error;
    char what[DCP_WHAT_SIZE];
    struct dcp_key key = dcd_channel_describe(op->channel, op->run.sequence, what);
    dcp_roster_explain(&group->roster, key, what, &named);
    group->dcd->hooks->mismatch_found(group, key, op->run.witness, &named);
}

void dcd_op_fail_memory(struct dcd_op *op) {
    struct dcp_error error;
    (void)dcp_fail_memory(&error);
    dcd_op_fail(op, &error);
}

dc_status dcd_op_hold(struct dcd_op *op, struct dcd_arena *arena, struct dcp_error *error) {
    if (op->arena_count && op->arenas[op->arena_count - 1] == arena)
        return DC_OK;
    void *grown = realloc(op->arenas, (op->arena_count + 1) * sizeof(void *));
    if (!grown)
        return dcp_fail_memory(error);
    op->arenas = grown;
    op->arenas[op->arena_count++] = arena;
    dcd_arena_ref(arena);
    return DC_OK;
}

dc_status dcd_op_map_arena(void *user, uint32_t local_rank, uint64_t id,
                           struct dcp_mapping *mapping, struct dcp_error *error) {

    struct dcd_op *op = user;
    const struct dcd_member *member = dcd_channel_member_at(op->channel, local_rank);
    bool on_worker = dcd_offload_is_running(op);
    struct dcd_arena *arena = dcd_offload_find_arena(op, local_rank, id);
    if (!arena) {
        dcp_error_set(error, DC_ERR_INVALID,
                      "rank %u names memory that it has not shared, or has freed", member->rank);
        error->rank = (int32_t)member->rank;
        return DC_ERR_INVALID;
    }
    if (!on_worker)
        DCP_TRY(dcd_op_hold(op, arena, error));
    *mapping =
        (struct dcp_mapping){arena->memory.address, arena->memory.size, arena->memory.device};
    return DC_OK;
}

struct dcd_op *dcd_op_find(const struct dcd_channel *channel, uint64_t sequence) {
    DCP_EACH (struct dcd_op, op, &channel->op_queue->ops)
        if (op->run.sequence == sequence)
            return op;
    return NULL;
}

struct dcd_op *dcd_op_get(struct dcd_channel *channel, uint64_t sequence) {
    const struct dcp_placement *placement = &channel->engine.placement;
    struct dcd_op *op = dcd_op_find(channel, sequence);
    if (op || !(op = malloc(sizeof *op)))
        return op;
    *op = (struct dcd_op){.channel = channel,
                          .run = {.channel = &channel->engine,
                                  .user = op,
                                  .sequence = sequence,
                                  .executor = placement->local_ranks,
                                  .owner = DCP_DAEMON_OWNER}};
    if (placement->nodes > 1 && !dcd_exchange_create(op)) {
        free(op);
        return NULL;
    }
    dcp_list_init(&op->errands);
    dcp_list_append(&channel->op_queue->ops, &op->link);
    dcd_channel_begin_work(channel);
    return op;
}

static void for_each_client(const struct dcd_channel *channel, void (*visit)(struct dcd_client *)) {
    for (uint32_t local_rank = 0; local_rank < channel->engine.board.local_ranks; local_rank++) {
        struct dcd_client *client = dcd_channel_member_at(channel, local_rank)->client;
        if (client)
            visit(client);
    }
}

static void free_op(struct dcd_op *op) {
    struct dcd_channel *channel = op->channel;
    assert(!op->in_flight && !op->on_workers);

    dcd_exchange_free(op);
    dcp_run_close(&op->run);
    dcd_offload_free(op);
    if (op->state != DCD_OP_AWAITED) {
        dcd_scratch_charge_plans(channel);
        dcd_scratch_give_region(channel, op->region);
        for_each_client(channel, dcd_client_release);
    }
    dcd_op_free_pools(op);
    for (size_t i = 0; i < op->arena_count; i++)
        dcd_arena_unref(op->arenas[i]);
    dcp_list_remove(&op->link);
    free(op->arenas);
    free(op);
    dcd_channel_end_work(channel);
}

/* ---- Steps */

struct host_step {
    struct dcd_work work;
    struct dcd_op *op;
    struct dcp_claim claim;
    struct dcp_place places[];
};

static void run_host_step(struct dcd_work *work) {
    struct host_step *step = (struct host_step *)work;
    dcp_run_execute(&step->op->run, &step->claim, step->places);
}

static void end_host_step(struct dcd_work *work) {
    struct host_step *step = (struct host_step *)work;
    struct dcd_op *op = step->op;
    dcp_run_release(&op->run, &step->claim, true);
    op->on_workers--;
    op->in_flight--;
    dcd_poller_activate(op->channel);
    free(step);
}

static void start_host_step(struct dcd_op *op, const struct dcp_claim *claim) {
    struct host_step *step = malloc(sizeof *step + op->run.plan->widest * sizeof *step->places);
    if (!step) {
        dcd_op_fail_memory(op);
        dcp_run_release(&op->run, claim, false);
        return;
    }
    step->op = op;
    step->claim = *claim;
    op->on_workers++;
    op->in_flight++;
    if (op->is_small) {
        run_host_step(&step->work);
        end_host_step(&step->work);
    } else {
        dcd_work_start(&step->work, op->channel->group->uid, run_host_step, end_host_step);
    }
}

/* Starts the ready steps that the daemon is to run. */
static bool run_steps(struct dcd_op *op) {
    struct dcp_run *run = &op->run;
    bool moved = false;
    while (!dcd_group_has_failed(op->channel->group)) {
        /* Ranks that wait run the steps on host memory themselves. The daemon takes those only if
         * the ranks have delegated them, or if they are over sooner than a rank wakes. */
        bool helps = op->is_small || (run->flags & DCP_DELEGATED &&
                                      op->on_workers < op->channel->group->dcd->workers);
        struct dcp_claim claim;
        /* A client can reset the claims on the board. The count keeps it from making the daemon run
         * steps for ever. */
        if (op->claims == run->plan->rounds * run->plan->steps.count ||
            !dcp_run_claim(run, DCP_PINNED_STEPS | (helps ? DCP_SHARED_STEPS : 0), &claim))
            break;
        op->claims++;
        if (claim.step->executor == run->executor)
            dcd_op_run_on_devices(op, &claim);
        else
            start_host_step(op, &claim);
        moved = true;
    }
    return moved;
}

/* ---- From the post to the first step */

/* How much of its region gets pages. */
static uint64_t scratch_used(const struct dcd_op *op) {
    const struct dcp_plan *plan = op->run.plan;
    if (op->pools || !plan->scratch)
        return 0;
    DCP_EACH_STEP (step, plan)
        if (dcp_step_is_work(step) && step->executor == op->run.executor)
            return dcd_op_pinned_size(op);
    return dcp_plan_scratch_size(plan);
}

/* Binds the plan, and posts the grant that lets the ranks begin. */
static dc_status bind_and_start(struct dcd_op *op, struct dcp_error *error) {
    struct dcp_run *run = &op->run;
    const struct dcp_board *board = &run->channel->board;
    uint64_t rounds = run->plan->rounds;
    DCP_TRY(dcd_offload_bind(op, error));
    DCP_TRY(dcd_scratch_charge_region(op->channel, op->region, scratch_used(op), error));
    if (op->exchange)
        DCP_TRY(dcd_exchange_start(op, error));
    run->scratch = dcp_board_region(board, op->region);
    uint64_t bytes = 0;
    for (uint32_t local_rank = 0; local_rank < board->local_ranks; local_rank++)
        bytes += dcp_record_bytes(run->operation.records[local_rank], DCP_IN) +
                 dcp_record_bytes(run->operation.records[local_rank], DCP_OUT);
    op->channel->group->staged_operations += (run->flags & DCP_STAGED) != 0;
    op->channel->group->kernels.by_daemon += !op->exchange;
    op->is_small = bytes <= SMALL_OP_BYTES && rounds == 1;
    op->state = DCD_OP_RUNNING;

    struct dcp_slot *slot = dcp_board_slot(board, run->executor, run->sequence);
    slot->grant = (struct dcp_grant){
        rounds, op->region, dcp_topology_to_grant(run->channel->roster, run->operation.topology)};
    dcp_run_reset_claims(run);
    dcp_run_offer_plan(run);
    dcp_slot_stamp(slot, run->sequence);
    dcp_channel_wake(run->channel, false);
    return DC_OK;
}

static dc_status open_op(struct dcd_op *op, struct dcp_error *error) {
    const struct dcp_operation *operation = &op->run.operation;
    DCP_TRY(dcd_offload_open(op, error));
    bool eager =
        op->exchange && dcp_is_eager(operation->placement, &operation->records[0]->signature,
                                     op->run.channel->roster->routing.eager_bytes);
    DCP_TRY(dcd_op_plan(op, eager, error));
    op->own_rounds = op->run.plan->rounds;
    if (op->exchange)
        dcd_exchange_open(op, eager);
    op->state = eager || !op->exchange ? DCD_OP_BINDING : DCD_OP_AGREEING;
    return DC_OK;
}

/* Takes it towards DCD_OP_RUNNING. DC_PENDING while it waits for another node or for a worker. */
static dc_status prepare_op(struct dcd_op *op, bool *moved, struct dcp_error *error) {
    uint64_t rounds = 0;
    if (op->state == DCD_OP_OPENING)
        DCP_TRY(open_op(op, error));
    if (op->state == DCD_OP_BINDING)
        DCP_TRY(bind_and_start(op, error));
    if (op->exchange)
        DCP_TRY(dcd_exchange_agree(op, &rounds, moved, error));
    if (op->state != DCD_OP_AGREEING)
        return DC_OK;
    if (rounds != op->own_rounds)
        DCP_TRY(dcd_op_replan(op, rounds, error));
    op->state = DCD_OP_BINDING;
    return bind_and_start(op, error);
}

/* ---- A channel's turn */

/* Whether all local ranks have posted this operation, and it needs the daemon. */
static bool is_due(struct dcd_channel *channel, uint64_t sequence) {
    const struct dcp_board *board = &channel->engine.board;
    uint32_t flags = 0;
    for (uint32_t local_rank = 0; local_rank < board->local_ranks; local_rank++) {
        if (!dcp_board_posted(board, local_rank, sequence))
            return false;
        flags |= dcp_board_slot(board, local_rank, sequence)->flags;
    }
    if (channel->engine.placement.nodes > 1)
        return sequence - channel->op_queue->completions.retired < board->depth;
    /* If the operation did not need the daemon, its ranks may have finished it and reused the slots
     * while their flags were being read. So check afterwards that it is still there. */
    atomic_thread_fence(memory_order_acquire);
    return flags & DCP_NEEDS_DAEMON && dcp_channel_oldest(&channel->engine) <= sequence;
}

static bool open_posted(struct dcd_channel *channel) {
    const struct dcp_board *board = &channel->engine.board;
    bool moved = false;
    for (uint32_t i = 0; i < board->depth && !dcd_group_has_failed(channel->group); i++) {
        uint32_t slot = (uint32_t)(channel->op_queue->completions.retired + i) & (board->depth - 1);
        uint64_t stamp = atomic_load(&dcp_board_slot(board, 0, slot)->stamp);
        uint32_t region = 0;
        if (stamp & DCP_IN_KERNEL || stamp <= channel->op_queue->seen[slot] ||
            ((stamp - 1) & (board->depth - 1)) != slot || !is_due(channel, stamp - 1) ||
            !dcd_scratch_take_region(channel, &region))
            continue;
        channel->op_queue->seen[slot] = stamp;
        moved = true;
        struct dcp_error error;
        struct dcd_op *op = dcd_op_get(channel, stamp - 1);
        if (!op) {
            dcd_scratch_give_region(channel, region);
            (void)dcp_fail_memory(&error);
            dcd_channel_fail(channel, stamp - 1, &error);
            continue;
        }
        assert(op->state == DCD_OP_AWAITED);
        op->state = DCD_OP_OPENING;
        op->region = region;
        for_each_client(channel, dcd_client_hold);
    }
    return moved;
}

static bool advance_op(struct dcd_op *op) {
    struct dcp_error error;
    bool moved = false;
    dc_status status = dcd_offload_is_running(op) ? DC_PENDING : prepare_op(op, &moved, &error);
    if (status != DC_OK && status != DC_PENDING) {
        dcd_op_fail(op, &error);
        return true;
    }
    for (bool again = op->state == DCD_OP_RUNNING;
         again && !dcd_group_has_failed(op->channel->group); moved |= again) {
        again = dcp_run_offer_plan(&op->run);
        again |= dcd_errands_advance(op, false);
        again |= run_steps(op);
        again |= op->exchange && dcd_exchange_advance(op);
    }
    return moved;
}

/* The board is not enough, since a rank can write to it: such a rank could then run ahead of the
 * other nodes without bound. */
static bool is_complete(struct dcd_op *op) {
    return op->state == DCD_OP_RUNNING && dcp_run_completed(&op->run) == op->run.plan->rounds &&
           dcp_run_has_published_all(&op->run);
}

/* Once the local ranks have left, an operation is given up. The exception is a small send that has
 * yet to go out, since its rank did not have to wait for it. */
static bool is_orphaned(const struct dcd_op *op) {
    return !op->channel->group->present && (!op->exchange || !dcd_exchange_owes(op));
}

bool dcd_ops_advance(struct dcd_channel *channel, uint64_t until) {
    const struct dcd_group *group = channel->group;
    bool moved = channel->relay && dcd_relay_advance(channel);
    moved |= !group->dcd->stopping && open_posted(channel);
    unsigned opened = 0;
    DCP_EACH (struct dcd_op, op, &channel->op_queue->ops) {
        if (op->state == DCD_OP_OPENING && !dcd_offload_is_running(op) && opened++ &&
            dcp_now() > until) {
            moved = true; /* so that the channel stays active */
            continue;
        }
        if (!dcd_group_has_failed(group) && !group->mismatch && !group->dcd->stopping &&
            op->state != DCD_OP_AWAITED)
            moved |= advance_op(op);
        bool given_up = dcd_group_has_failed(group) || group->dcd->stopping || is_orphaned(op);
        moved |= given_up && dcd_errands_advance(op, true);
        if (given_up && op->exchange)
            dcd_exchange_cancel(op);
        if (op->in_flight)
            continue;
        bool complete = !dcd_group_has_failed(group) && is_complete(op);
        if (complete)
            dcp_run_conclude(&op->run);
        if (complete && op->exchange) {
            dcp_channel_retire(&channel->engine, op->run.executor, &channel->op_queue->completions,
                               op->run.sequence);
            dcp_channel_fence_and_wake(&channel->engine, false);
        }
        if (complete || given_up) {
            free_op(op);
            moved = true;
        }
    }
    if (channel == group->collectives)
        dcd_group_check_deferral(channel->group);
    return moved;
}
