#include "daemon/exec/offload.h"

#include "daemon/exec/exchange.h"
#include "daemon/exec/poller.h"
#include "daemon/exec/scratch.h"
#include "daemon/state/arena.h"
#include "daemon/state/quota.h"
#include "proto/base/text.h"
#include "proto/base/types.h"
#include "proto/base/units.h"

#include <stdlib.h>

/* The most that is handled on the loop's thread. */
#define LOOP_RECORD_BYTES (64 * DCP_KIB) /* of all local ranks together */
#define LOOP_PAIRS 16384                 /* ranks times local ranks */
#define LOOP_ROUNDS 4                    /* whose pages are checked sooner than a worker wakes */

#define MOST_RECORD_BYTES (128 * DCP_MIB)

enum task {
    OPEN = 1,
    PLAN,
    BIND,
    CALL
};

/* An operation may be planned several times, so a task is known by its arguments too. */
struct order {
    enum task task;
    uint32_t pools;
    uint64_t rounds; /* or the serial of a call */
    dcd_offloaded *call;
    void *argument;
};

struct dcd_offload {
    bool is_large;     /* so that every task goes to a worker */
    uint64_t charged;  /* to the quota, for records and plans */
    struct job *job;   /* while a worker has the operation */
    struct order done; /* by the last job */
};

struct arena_entry {
    uint64_t id;
    uint32_t local_rank;
    bool used;
    struct dcd_arena *arena;
};

struct job {
    struct dcd_work work;
    struct dcd_op *op;
    struct order order;
    struct dcp_error error;
    /* A worker cannot walk the clients' lists, which the loop goes on changing. So it gets a sorted
     * copy, with a reference to every arena of the local ranks. */
    size_t count;
    struct arena_entry arenas[];
};

static int compare_entries(const void *first, const void *second) {
    const struct arena_entry *a = first, *b = second;
    if (a->id != b->id)
        return a->id < b->id ? -1 : 1;
    return (a->local_rank > b->local_rank) - (a->local_rank < b->local_rank);
}

bool dcd_offload_is_running(const struct dcd_op *op) {
    return op->offload && op->offload->job;
}

struct dcd_arena *dcd_offload_find_arena(struct dcd_op *op, uint32_t local_rank, uint64_t id) {
    if (!dcd_offload_is_running(op)) {
        const struct dcd_client *client = dcd_channel_member_at(op->channel, local_rank)->client;
        return client ? dcd_arena_find(client, id) : NULL;
    }
    struct job *job = op->offload->job;
    struct arena_entry key = {.id = id, .local_rank = local_rank};
    struct arena_entry *found = bsearch(&key, job->arenas, job->count, sizeof key, compare_entries);
    if (found)
        found->used = true;
    return found ? found->arena : NULL;
}

/* Whether the daemon reads or writes more than a little of the ranks' own buffers. */
static bool touches_buffers(const struct dcp_run *run) {
    DCP_EACH_STEP (step, run->plan)
        if (dcp_step_is_transfer(step) && step->moves.count)
            return true;
    return run->flags & DCP_DELEGATED && run->plan->rounds > 1;
}

/* The kernel charges a page to the control group that first touches it. That must be its owner's
 * rather than the daemon's. */
static dc_status check_committed(struct dcd_op *op, uint32_t local_rank, struct dcp_error *error) {
    const struct dcp_record *record = op->run.operation.records[local_rank];
    bool writes = op->run.flags & DCP_DELEGATED || op->run.channel->roster->version > 1;
    uint32_t outputs = writes ? record->buffers[DCP_OUT] : 0;
    for (uint32_t i = 0; i < record->buffers[DCP_IN] + outputs; i++) {
        const struct dcp_buffer *buffer = &dcp_record_buffers(record, DCP_IN)[i];
        int64_t low = 0, high = 0;
        dcp_buffer_span(buffer, dcp_type_size(record->signature.type), &low, &high);
        if (buffer->space != DCP_SHARED ||
            dcd_arena_is_committed(dcd_offload_find_arena(op, local_rank, buffer->arena),
                                   buffer->origin + (uint64_t)low, (uint64_t)(high - low)))
            continue;
        const struct dcp_channel *channel = op->run.channel;
        uint32_t rank = dcp_channel_member(channel, dcp_rank_at(&channel->placement, local_rank));
        dcp_error_set(error, DC_ERR_INVALID,
                      "rank %u leaves the daemon to work on pages that it has not committed; write "
                      "to the buffer first",
                      rank);
        error->rank = (int32_t)rank;
        return DC_ERR_INVALID;
    }
    return DC_OK;
}

static dc_status make_plan(struct dcd_op *op, uint64_t rounds, struct dcp_error *error) {
    dc_status status = dcp_run_plan(&op->run, rounds, error);
    uint64_t address_space = op->channel->group->address_space;
    if (status != DC_ERR_LIMIT)
        return status;
    /* Any of these may have shrunk the scratch. */
    dcp_rlimit_explain(error, RLIMIT_FSIZE);
    dcp_rlimit_explain(error, RLIMIT_AS);
    if (address_space != DCP_UNLIMITED)
        dcp_text_append(error->text, sizeof error->text,
                        "; the address space limit (ulimit -v) of a rank is %s",
                        dcp_format_size_exactly(address_space).text);
    return status;
}

static dc_status run_task(struct dcd_op *op, struct order order, struct dcp_error *error) {
    struct dcp_run *run = &op->run;
    if (order.task == PLAN)
        return make_plan(op, order.rounds, error);
    if (order.task == CALL)
        return order.call(op, order.argument, error);
    if (order.task == OPEN) {
        DCP_TRY(dcp_run_open(run, error));
        return op->exchange ? dcd_exchange_prepare(op, error) : DC_OK;
    }
    DCP_TRY(dcp_run_bind(run, error));
    for (uint32_t local_rank = 0, local_ranks = touches_buffers(run) ? run->executor : 0;
         local_rank < local_ranks; local_rank++)
        DCP_TRY(check_committed(op, local_rank, error));
    return DC_OK;
}

static void run_job(struct dcd_work *work) {
    struct job *job = (struct job *)work;
    qsort(job->arenas, job->count, sizeof *job->arenas, compare_entries);
    job->error.status = run_task(job->op, job->order, &job->error);
}

static dc_status charge(struct dcd_op *op, uint64_t bytes, struct dcp_error *error) {
    DCP_TRY(dcd_working_bytes_take(op->channel->group, bytes, error));
    op->offload->charged += bytes;
    return DC_OK;
}

static void on_job_done(struct dcd_work *work) {
    struct job *job = (struct job *)work;
    struct dcd_op *op = job->op;
    struct dcp_error *error = &job->error;
    dc_status status = (dc_status)error->status;
    op->offload->job = NULL;
    for (size_t i = 0; i < job->count; i++) {
        if (status == DC_OK && job->arenas[i].used)
            status = dcd_op_hold(op, job->arenas[i].arena, error);
        dcd_arena_unref(job->arenas[i].arena);
    }
    if (status == DC_OK && job->order.task == PLAN)
        status = charge(op, op->run.plan->size, error);
    if (status != DC_OK)
        dcd_op_fail(op, error);
    op->offload->done = job->order;
    op->in_flight--;
    dcd_poller_activate(op->channel);
    free(job);
}

/* Returns the number of the local ranks' arenas. Unless `arenas` is NULL, also lists them there,
 * with a reference each. */
static size_t copy_arenas(const struct dcd_op *op, struct arena_entry *arenas) {
    size_t count = 0;
    for (uint32_t local_rank = 0; local_rank < op->run.executor; local_rank++) {
        const struct dcd_client *client = dcd_channel_member_at(op->channel, local_rank)->client;
        if (!client)
            continue;
        DCP_EACH (struct dcd_arena, arena, &client->arenas) {
            if (arenas) {
                arenas[count] = (struct arena_entry){arena->id, local_rank, false, arena};
                dcd_arena_ref(arena);
            }
            count++;
        }
    }
    return count;
}

static bool is_large(const struct dcd_op *op) {
    return op->offload && op->offload->is_large;
}

static dc_status need_offload(struct dcd_op *op, struct dcp_error *error) {
    if (!op->offload)
        op->offload = calloc(1, sizeof *op->offload);
    return op->offload ? DC_OK : dcp_fail_memory(error);
}

static bool was_done(const struct dcd_op *op, struct order order) {
    const struct order *done = op->offload ? &op->offload->done : NULL;
    return done && done->task == order.task && done->rounds == order.rounds &&
           done->pools == order.pools;
}

static dc_status run_or_offload(struct dcd_op *op, struct order order, bool on_worker,
                                struct dcp_error *error) {
    assert(!dcd_offload_is_running(op));
    if (was_done(op, order))
        return DC_OK;
    if (!on_worker)
        return run_task(op, order, error);
    DCP_TRY(need_offload(op, error));
    size_t count = order.task == PLAN || order.task == CALL ? 0 : copy_arenas(op, NULL);
    struct job *job = op->offload->job = malloc(sizeof *job + count * sizeof *job->arenas);
    if (!job)
        return dcp_fail_memory(error);
    *job = (struct job){.op = op, .order = order, .count = count};
    if (count)
        copy_arenas(op, job->arenas);

    op->in_flight++;
    dcd_work_start(&job->work, op->channel->group->uid, run_job, on_job_done);
    return DC_PENDING;
}

dc_status dcd_offload_open(struct dcd_op *op, struct dcp_error *error) {
    const struct dcp_channel *engine = &op->channel->engine;
    if (op->run.operation.records)
        return DC_OK;
    uint64_t bytes = 0;
    for (uint32_t local_rank = 0; local_rank < engine->placement.local_ranks; local_rank++)
        bytes += dcp_board_slot(&engine->board, local_rank, op->run.sequence)->record_size;
    if (bytes > MOST_RECORD_BYTES)
        return dcp_fail(error, DC_ERR_LIMIT,
                        "its lists of buffers and blocks take %s on one node, and the limit is %s; "
                        "split it into several",
                        dcp_format_size(bytes).text, dcp_format_size(MOST_RECORD_BYTES).text);
    /* The sizes lie on the board, where the ranks can still raise them after this check. */
    op->run.record_limit = dcp_max(bytes, 1);
    if (bytes > LOOP_RECORD_BYTES ||
        (uint64_t)engine->placement.ranks * engine->placement.local_ranks > LOOP_PAIRS) {
        DCP_TRY(need_offload(op, error));
        op->offload->is_large = true;
        DCP_TRY(charge(op, bytes, error));
    }
    return run_or_offload(op, (struct order){.task = OPEN}, is_large(op), error);
}

dc_status dcd_offload_plan(struct dcd_op *op, uint64_t rounds, struct dcp_error *error) {
    struct order order = {PLAN, op->run.operation.topology.pools, rounds, NULL, NULL};
    return run_or_offload(op, order, is_large(op), error);
}

dc_status dcd_offload_bind(struct dcd_op *op, struct dcp_error *error) {
    bool checks = op->run.plan->rounds > LOOP_ROUNDS && touches_buffers(&op->run);
    return run_or_offload(op, (struct order){.task = BIND}, is_large(op) || checks, error);
}

dc_status dcd_offload_call(struct dcd_op *op, dcd_offloaded *call, void *argument, uint64_t serial,
                           struct dcp_error *error) {
    return run_or_offload(op, (struct order){CALL, 0, serial, call, argument}, true, error);
}

void dcd_offload_free(struct dcd_op *op) {
    const struct dcd_group *group = op->channel->group;
    if (!op->offload)
        return;
    assert(!op->offload->job);
    dcd_quota_give(group->dcd, group->uid, DCD_WORKING_BYTES, op->offload->charged);
    free(op->offload);
}
