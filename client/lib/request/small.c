/* The small path: the first microseconds of a blocking start whose inputs all fit in their slots.
 * It posts what tasks would, and most such starts end here, before they have cost a batch.
 *
 * It runs only on endpoints that have nothing else in flight, and keeps their locks throughout.
 * That one atomic exchange then stands for all that tasks do to share an endpoint: it numbers and
 * retires the operation, lends it the endpoint's workspace, and keeps the group from going. */
#include "client/lib/request/batch.h"
#include "client/lib/request/slot.h"

/* Groups with a lower id keep their workspace between calls. That is the context's first few. */
#define KEEPING_GROUPS 8
#define TIMED_BYTES 256 /* computing less takes no longer than reading the clock */

struct posted {
    uint64_t sequence;
    struct dcp_entry *entry; /* NULL once the operation has succeeded */
};

/* Should a peer need a plan after all, the record on the board must name a workspace. A small
 * message of protocol 1 needs none, since its plan is one copy. */
__attribute__((cold)) static bool take_workspace(struct dcc_endpoint *endpoint) {
    struct dcp_error ignored;
    return dcc_workspace_take(endpoint->channel->group->context, DCP_WORKSPACE_SIZE,
                              &endpoint->workspace, &ignored) == DC_OK;
}

static inline bool lock_if_idle(const struct dcc_op *op) {
    struct dcc_endpoint *endpoint = op->endpoint;
    if (op->group->state != DCC_GROUP_ACTIVE || op->group->context->forked ||
        !dcc_endpoint_try_lock(endpoint))
        return false;
    uint64_t next = atomic_load_explicit(&endpoint->next, memory_order_relaxed);
    if (next == endpoint->completions.retired && dcc_slot_is_free(endpoint, next) &&
        !dcp_channel_halted(&endpoint->channel->engine) &&
        (endpoint->workspace || DCP_IS_PAIR(endpoint->channel->engine.id) ||
         take_workspace(endpoint)))
        return true;
    dcc_endpoint_unlock(endpoint);
    return false;
}

static inline uint64_t post(const struct dcc_op *op) {
    struct dcc_endpoint *endpoint = op->endpoint;
    const struct dcp_board *board = &endpoint->channel->engine.board;
    uint64_t sequence = dcc_endpoint_take_number(endpoint);
    struct dcp_slot *slot = dcp_board_slot(board, endpoint->local_rank, sequence);
    /* Most of a record is its buffers' boxes, which flat ones leave unused. */
    struct dcp_buffer *to = mempcpy(slot->body.record, op->record, sizeof *op->record);
    const struct dcp_buffer *from = dcp_record_buffers(op->record, DCP_IN);
    for (const struct dcp_buffer *end = from + op->buffers; from < end; from++)
        dcp_buffer_set_flat(to++, from->space, from->count,
                            (struct dcp_location){from->arena, from->origin});
    if (endpoint->workspace)
        ((struct dcp_record *)slot->body.record)->workspace = endpoint->workspace->location;
    dcp_slot_reset_claims(&slot->body, sequence);
    dcc_slot_sign(op, endpoint, op->record, sequence, slot);
    atomic_store_explicit(&slot->stamp, sequence + 1, memory_order_release);
    /* The fence that follows would hold up a load, but a prefetch passes it. */
    for (uint32_t peer = 0; !op->eager && peer < board->local_ranks; peer++)
        __builtin_prefetch(dcp_board_slot(board, peer, sequence));
    return sequence;
}

static bool await_peer(const struct dcc_endpoint *endpoint, uint32_t peer, uint64_t sequence,
                       uint64_t *now) {
    const struct dcp_channel *engine = &endpoint->channel->engine;
    int core = dcc_publish_core(endpoint);
    for (struct dcc_patience patience = {0}; !dcp_board_posted(&engine->board, peer, sequence);)
        if (dcp_channel_halted(engine) ||
            !dcc_wait_briefly(&patience, dcc_core_is_shared(endpoint, core, sequence), now))
            return false;
    return true;
}

static inline void close_slot(const struct dcc_op *op, struct posted *posted, uint64_t now) {
    dcc_slot_close(op->endpoint, posted->sequence, posted->entry, false, now);
    posted->entry = NULL;
}

static inline __attribute__((always_inline)) bool complete(const struct dcc_op *op,
                                                           struct posted *posted, uint64_t *now) {
    const struct dcp_board *board = &op->endpoint->channel->engine.board;
    for (uint32_t peer = 0; peer < board->local_ranks; peer++)
        if (peer != op->endpoint->local_rank && !dcp_board_posted(board, peer, posted->sequence) &&
            !await_peer(op->endpoint, peer, posted->sequence, now))
            return false;
    if (!dcc_compute_inline(op, op->endpoint, posted->sequence))
        return false;
    close_slot(op, posted, op->bytes > TIMED_BYTES ? dcp_quick_now() : *now);
    /* Only a sender must be told of the free slot. Any other rank's next collective also needs this
     * rank's, and posting that wakes it. */
    if (dcc_endpoint_receives(op->endpoint))
        dcp_channel_fence_and_wake(&op->endpoint->channel->engine, false);
    return true;
}

/* The peers are slow, or need a plan. */
__attribute__((cold, noinline)) static void continue_as_batch(dc_request *request,
                                                              const struct posted *posted,
                                                              size_t count,
                                                              struct dcc_batch *batch) {
    dcc_batch_take_over(batch, request);
    for (size_t i = 0; i < count; i++) {
        struct dcc_task *task = &batch->tasks[i];
        task->sequence = posted[i].sequence;
        task->entry = posted[i].entry;
        task->workspace = task->endpoint->workspace;
        task->endpoint->workspace = NULL;
        task->state = task->entry ? DCC_TASK_POSTED : DCC_TASK_SUCCEEDED;
        dcp_channel_fence_and_wake(&task->endpoint->channel->engine, false);
    }
}

static inline __attribute__((always_inline)) enum dcc_small_result
run_locked(dc_request *request, size_t count, struct dcc_batch *batch) {
    const struct dcc_op *ops = request->ops;
    struct posted posted[DCC_SMALL_BATCH];
    if (atomic_load_explicit(&request->running, memory_order_acquire) ||
        (request->has_allocations && dcc_request_hold(request)))
        return DCC_SMALL_DECLINED;
    for (size_t i = 0; i < count; i++)
        posted[i].sequence = post(&ops[i]);
    /* All this is done while the stamps are on their way to the peers' caches. The sender of a
     * small message does not wait for its receive, so posting that wakes nobody. */
    uint64_t now = dcp_quick_now();
    for (size_t i = 0; i < count; i++) {
        posted[i].entry = dcp_recorder_open(dcc_tape_of(ops[i].endpoint), posted[i].sequence,
                                            ops[i].record, &ops[i].site, ops[i].bytes, 0, now);
        if (!dcc_endpoint_receives(ops[i].endpoint))
            dcp_channel_fence_and_wake(&ops[i].endpoint->channel->engine, false);
        if (ops[i].eager)
            close_slot(&ops[i], &posted[i], now);
    }
    for (size_t i = 0; i < count; i++) {
        if (!ops[i].eager && !complete(&ops[i], &posted[i], &now)) {
            continue_as_batch(request, posted, count, batch);
            return DCC_SMALL_UNFINISHED;
        }
    }
    if (request->has_allocations)
        dcc_request_release(request);
    return DCC_SMALL_DONE;
}

static inline __attribute__((always_inline)) enum dcc_small_result
lock_and_run(dc_request *request, size_t count, struct dcc_batch *batch) {
    size_t locked = 0;
    while (locked < count && lock_if_idle(&request->ops[locked]))
        locked++;
    enum dcc_small_result result =
        locked == count ? run_locked(request, count, batch) : DCC_SMALL_DECLINED;
    for (const struct dcc_op *op = request->ops; op < request->ops + locked; op++) {
        if (op->group->id >= KEEPING_GROUPS) {
            dcc_workspace_give(request->context, op->endpoint->workspace);
            op->endpoint->workspace = NULL;
        }
        dcc_endpoint_unlock(op->endpoint);
    }
    return result;
}

enum dcc_small_result dcc_small_run(dc_request *request, struct dcc_batch *batch) {
    assert(request->small && request->count <= DCC_SMALL_BATCH);
    if (request->ops->mailbox)
        return dcc_small_messages_run(request, batch);
    /* A single operation gets a copy of the code that has no loops. */
    return request->count == 1 ? lock_and_run(request, 1, batch)
                               : lock_and_run(request, request->count, batch);
}
