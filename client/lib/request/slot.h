/* What a rank does on the board, in a task and on the small path alike. */
#ifndef DCC_SLOT_H
#define DCC_SLOT_H

#include "client/lib/request/task.h"
#include "proto/base/quick_clock.h"

static inline bool dcc_slot_is_free(struct dcc_endpoint *endpoint, uint64_t sequence) {
    if (sequence < atomic_load_explicit(&endpoint->free_until, memory_order_acquire))
        return true;
    const struct dcp_channel *engine = &endpoint->channel->engine;
    uint64_t free_until = dcp_channel_oldest(engine) + engine->board.depth;
    atomic_store_explicit(&endpoint->free_until, free_until, memory_order_release);
    return sequence < free_until;
}

static inline struct dcp_recorder *dcc_recorder_of(const struct dcc_endpoint *endpoint) {
    return &endpoint->channel->engine.board.recorders[endpoint->local_rank];
}

static inline struct dcp_tape dcc_tape_of(const struct dcc_endpoint *endpoint) {
    return dcp_board_tape(&endpoint->channel->engine.board, endpoint->local_rank);
}

/* Tells the others on which core this rank waits. Returns that core's number, plus 1. */
static inline int dcc_publish_core(const struct dcc_endpoint *endpoint) {
    atomic_int *published = &endpoint->channel->engine.board.cursors[endpoint->local_rank].cpu;
    int core = sched_getcpu() + 1;
    /* Stored only when it changes, so that the others' copies of the line stay valid. */
    if (atomic_load_explicit(published, memory_order_relaxed) != core)
        atomic_store_explicit(published, core, memory_order_relaxed);
    return core;
}

/* Whether another local rank was last seen on this core, which spinning would then keep from it.
 * One that has posted `awaited` does not count, since it is only waiting too. */
static inline bool dcc_core_is_shared(const struct dcc_endpoint *endpoint, int core,
                                      uint64_t awaited) {
    const struct dcp_board *board = &endpoint->channel->engine.board;
    for (uint32_t other = 0; other < board->local_ranks; other++)
        if (other != endpoint->local_rank &&
            atomic_load_explicit(&board->cursors[other].cpu, memory_order_relaxed) == core &&
            (awaited == DCP_NO_SEQUENCE || !dcp_board_posted(board, other, awaited)))
            return true;
    return false;
}

/* How long the small path has waited. */
struct dcc_patience {
    unsigned spins, yields;
};

/* One turn of such a wait, or false once it has lasted long enough. Keeps *now up to date, so that
 * the clock need not be read afterwards. */
static inline bool dcc_wait_briefly(struct dcc_patience *patience, bool shares_core,
                                    uint64_t *now) {
    const unsigned most_spins = 256, most_yields = 16;
    if (patience->spins == most_spins || patience->yields == most_yields)
        return false;
    if (!shares_core) {
        dcp_relax();
        *now = ++patience->spins % 8 ? *now : dcp_quick_now();
        return true;
    }
    if (dcp_yield_is_suspended(&dcc_yielder, *now))
        return false;
    *now = dcp_yield(&dcc_yielder, *now);
    patience->yields++;
    return true;
}

void dcc_pack_input(const struct dcc_op *op, char *payload);

/* Writes the input and the signature into a slot whose stamp follows at once. */
static inline void dcc_slot_sign(const struct dcc_op *op, const struct dcc_endpoint *endpoint,
                                 const struct dcp_record *record, uint64_t sequence,
                                 struct dcp_slot *slot) {
    const struct dcp_board *board = &endpoint->channel->engine.board;
    size_t size = op->inline_size;
    bool is_long = size > DCP_PAYLOAD_SIZE;
    if (is_long || op->inline_box) {
        dcc_pack_input(op, is_long ? dcp_board_payload(board, endpoint->local_rank, sequence, size)
                                   : slot->payload);
        size = 0;
    }
    dcp_slot_sign(slot, record, &board->cursors[endpoint->local_rank],
                  size ? op->bindings->address : NULL, size);
}

/* For a DCP_SMALL operation that all have posted: computes this rank's output from the inputs on
 * the board. False if some rank needs a plan. */
static inline bool dcc_compute_inline(const struct dcc_op *op, struct dcc_endpoint *endpoint,
                                      uint64_t sequence) {
    const struct dcp_channel *engine = &endpoint->channel->engine;
    const struct dcp_board *board = &engine->board;
    uint64_t retired = board->cursors[endpoint->local_rank].retired;
    for (uint32_t other = 0; other < board->local_ranks; other++) {
        const struct dcp_slot *slot = dcp_board_slot(board, other, sequence);
        if (other == endpoint->local_rank)
            continue;
        if (!dcp_small_matches(slot, &op->record->signature))
            return false;
        retired = dcp_min(retired, slot->retired);
    }
    if (op->output.senders)
        dcp_small_run(&op->output, board, sequence);
    /* The slots also tell how far all have retired. A sender's may be many messages old. */
    if (!DCP_IS_PAIR(engine->id))
        atomic_store_explicit(&endpoint->free_until, retired + board->depth, memory_order_release);
    return true;
}

/* With the endpoint's lock. A failed operation keeps its slot, which shows where it stopped. */
static inline void dcc_slot_close(struct dcc_endpoint *endpoint, uint64_t sequence,
                                  struct dcp_entry *entry, bool failed, uint64_t now) {
    dcp_recorder_close(dcc_recorder_of(endpoint), entry, failed, now);
    if (!failed)
        dcp_channel_retire(&endpoint->channel->engine, endpoint->local_rank, &endpoint->completions,
                           sequence);
}

#endif
