/* Claiming steps, and following their progress.
 *
 * A step's counter on the board is [operation tag: 22 bits | owner: 10 | rounds done: 32]. Claiming
 * sets the owner. Releasing clears it and counts the round, which publishes what the step wrote.
 * The tag keeps a slow process from acting on a slot that has passed to a later operation. */
#include "proto/engine/run.h"

#include "proto/base/types.h"

/* One step may follow another by way of a second process, which ThreadSanitizer cannot see. */
#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#define TELL_SANITIZER(order, run) __tsan_##order((run)->channel)
#else
#define TELL_SANITIZER(order, run) ((void)0)
#endif

#define OWNER_SHIFT 32
#define TAG_SHIFT 42

static uint64_t counter_word(uint64_t sequence, uint32_t owner, uint64_t rounds) {
    return sequence << TAG_SHIFT | (uint64_t)owner << OWNER_SHIFT | rounds;
}

static bool is_for(uint64_t word, uint64_t sequence) {
    return (word ^ sequence << TAG_SHIFT) >> TAG_SHIFT == 0;
}

static uint32_t owner_of(uint64_t word) {
    return word >> OWNER_SHIFT & DCP_DAEMON_OWNER;
}

static _Atomic uint64_t *counter_at(const struct dcp_board *board, uint32_t executor,
                                    uint64_t sequence, unsigned counter) {
    if (counter < DCP_COUNTERS)
        return &dcp_board_body(board, executor, sequence)->claims[counter];
    return &dcp_board_slot(board, executor, sequence)->more_claims[counter - DCP_COUNTERS];
}

static _Atomic uint64_t *counter_of(const struct dcp_run *run, const struct dcp_step *step) {
    return counter_at(&run->channel->board, step->executor, run->sequence, step->counter);
}

void dcp_slot_reset_claims(struct dcp_slot_body *body, uint64_t sequence) {
#pragma GCC unroll 8
    for (unsigned counter = 0; counter < DCP_COUNTERS; counter++)
        atomic_store_explicit(&body->claims[counter], counter_word(sequence, 0, 0),
                              memory_order_relaxed);
}

void dcp_run_reset_claims(const struct dcp_run *run) {
    const struct dcp_board *board = &run->channel->board;
    dcp_slot_reset_claims(dcp_board_body(board, run->executor, run->sequence), run->sequence);
    for (unsigned counter = DCP_COUNTERS; counter < run->plan->counters; counter++)
        for (uint32_t executor = 0; executor < run->plan->executors; executor++)
            atomic_store_explicit(counter_at(board, executor, run->sequence, counter),
                                  counter_word(run->sequence, 0, 0), memory_order_relaxed);
}

/* ---- Progress. Within one look, each counter is read at most once. */

static uint64_t finished(struct dcp_run *run, uint32_t index);

/* The rounds that a step's dependencies allow. It stops reading once they allow no more than
 * `known`, and then returns that. */
static uint64_t allowed(struct dcp_run *run, const struct dcp_step *step, uint64_t known) {
    const struct dcp_dependency *it = dcp_plan_dependencies(run->plan) + step->dependencies.first;
    uint64_t least = run->plan->rounds;
    for (uint32_t i = 0; i < step->dependencies.count && least > known; i++)
        least = dcp_min(least, finished(run, it[i].step) + it[i].lag);
    return dcp_max(least, known);
}

/* A slot passes to a later operation only when this one has completed. */
static uint64_t read_counter(const struct dcp_run *run, const struct dcp_step *step) {
    uint64_t word = atomic_load_explicit(counter_of(run, step), memory_order_acquire);
    return is_for(word, run->sequence) ? dcp_min((uint32_t)word, run->plan->rounds)
                                       : run->plan->rounds;
}

static uint64_t finished(struct dcp_run *run, uint32_t index) {
    struct dcp_progress *progress = &run->progress[index];
    if (progress->look == run->look || progress->finished == run->plan->rounds)
        return progress->finished;
    progress->look = run->look; /* which also ends a walk that a lag has led in a circle */
    const struct dcp_step *step = &dcp_plan_steps(run->plan)[index];
    bool published = step->flags & DCP_STEP_PUBLISHED;
    /* The daemon counts transfers and published waits itself, and does not trust the board. */
    if (dcp_step_is_work(step) || (published && run->owner != DCP_DAEMON_OWNER))
        progress->finished = (uint32_t)dcp_max(progress->finished, read_counter(run, step));
    else if (step->kind == DCP_STEP_WAIT && !published)
        progress->finished = (uint32_t)allowed(run, step, progress->finished);
    return progress->finished;
}

uint64_t dcp_run_completed(struct dcp_run *run) {
    uint32_t steps = (uint32_t)run->plan->steps.count;
    run->look++;
    return steps ? finished(run, steps - 1) : run->plan->rounds;
}

/* The rounds for which every chunked record has its data in place. */
static uint64_t supplied(const struct dcp_run *run) {
    const struct dcp_board *board = &run->channel->board;
    uint64_t rounds = run->plan->rounds;
    for (uint32_t local_rank = 0; run->flags & DCP_CHUNKED && local_rank < board->local_ranks;
         local_rank++) {
        const struct dcp_slot_body *slot = dcp_board_body(board, local_rank, run->sequence);
        if (run->operation.records[local_rank]->flags & DCP_CHUNKED)
            rounds = dcp_min(rounds, slot->supplied_for == run->sequence + 1 ? slot->supplied : 0);
    }
    return rounds;
}

void dcp_run_supply(struct dcp_run *run, uint64_t rounds) {
    struct dcp_slot_body *slot = dcp_board_body(&run->channel->board, run->executor, run->sequence);
    assert(rounds <= run->plan->rounds);
    slot->supplied = rounds;
    slot->supplied_for = run->sequence + 1;
    dcp_channel_wake(run->channel, true);
}

uint64_t dcp_run_admitted(struct dcp_run *run, const struct dcp_step *step) {
    run->look++;
    uint64_t rounds = allowed(run, step, 0);
    return step->kind == DCP_STEP_RECEIVE ? rounds : dcp_min(rounds, supplied(run));
}

/* ---- Claims */

static bool try_claim(struct dcp_run *run, struct dcp_claim *claim, uint64_t admitted) {
    _Atomic uint64_t *counter = counter_of(run, claim->step);
    uint64_t word = atomic_load_explicit(counter, memory_order_relaxed);
    claim->round = (uint32_t)word;
    if (claim->round >= admitted || word != counter_word(run->sequence, 0, claim->round) ||
        !atomic_compare_exchange_strong(counter, &word,
                                        counter_word(run->sequence, run->owner, claim->round)))
        return false;
    TELL_SANITIZER(acquire, run);
    /* Pairs with dcp_channel_straggler: either we see the halt, or the halter sees this claim. */
    if (!dcp_channel_halted(run->channel))
        return true;
    dcp_run_release(run, claim, false);
    return false;
}

static bool is_within(const struct dcp_run *run, const struct dcp_step *step, unsigned reach) {
    if (step->flags & DCP_STEP_PINNED)
        return step->executor == run->executor && reach & DCP_PINNED_STEPS;
    return dcp_step_is_work(step) && reach & DCP_SHARED_STEPS;
}

/* Late steps first, which frees temporary memory while it is still in the cache. */
static bool claim_from(struct dcp_run *run, uint32_t executor, unsigned reach, uint64_t most,
                       struct dcp_claim *claim) {
    const uint32_t *counted = dcp_plan_counted(run->plan) + (size_t)executor * run->plan->counters;
    for (unsigned counter = run->plan->counters; counter-- > 0;) {
        if (counted[counter] == DCP_NO_STEP)
            continue;
        claim->step = &dcp_plan_steps(run->plan)[counted[counter]];
        if (!is_within(run, claim->step, reach))
            continue;
        uint64_t known = run->progress[counted[counter]].finished;
        uint64_t admitted = dcp_min(allowed(run, claim->step, known), most);
        if (admitted > known && try_claim(run, claim, admitted))
            return true;
    }
    return false;
}

/* A process starts with its own executor, so that the same core sees the same data each time. */
bool dcp_run_claim(struct dcp_run *run, unsigned reach, struct dcp_claim *claim) {
    uint32_t executors = run->plan->executors, executor = run->executor;
    uint64_t most = supplied(run);
    run->look++;
    for (uint32_t tried = 0; tried < (reach & DCP_SHARED_STEPS ? executors : 1); tried++) {
        if (claim_from(run, executor, reach, most, claim))
            return true;
        executor = executor + 1 < executors ? executor + 1 : 0;
    }
    return false;
}

void dcp_run_release(struct dcp_run *run, const struct dcp_claim *claim, bool done) {
    assert(dcp_step_is_work(claim->step) && claim->round < run->plan->rounds);
    /* A process that was stopped in this step may have read a buffer that its owner has since
     * reused, or zeros where a dead rank's memory was. If so, it sees the revocation here. */
    atomic_thread_fence(memory_order_acquire);
    done = done && !atomic_load(&run->channel->roster->control->revoked);
    TELL_SANITIZER(release, run);
    atomic_store(counter_of(run, claim->step), counter_word(run->sequence, 0, claim->round + done));
    dcp_channel_wake(run->channel, run->owner != DCP_DAEMON_OWNER && dcp_run_needs_daemon(run));
}

static _Atomic uint64_t *borrowed_word(const struct dcp_channel *channel, uint64_t sequence) {
    return &dcp_board_body(&channel->board, channel->board.local_ranks, sequence)->borrowed;
}

bool dcp_run_borrow(struct dcp_run *run) {
    atomic_store(borrowed_word(run->channel, run->sequence), run->sequence + 1);
    if (!dcp_channel_halted(run->channel))
        return true;
    dcp_run_give_back(run);
    return false;
}

void dcp_run_give_back(struct dcp_run *run) {
    atomic_store(borrowed_word(run->channel, run->sequence), 0);
}

bool dcp_channel_is_borrowed(const struct dcp_channel *channel, uint64_t sequence) {
    return atomic_load(borrowed_word(channel, sequence)) == sequence + 1;
}

/* Errands are counted for the whole group, all of which has halted. */
static uint32_t find_errand_runner(const struct dcp_roster *roster) {
    const struct dcp_executor *executor = roster->executor;
    if (!executor || roster->placement.local_ranks > DCP_MAX_LENDERS ||
        atomic_load(&executor->state) != DCP_EXECUTOR_RANK)
        return 0;
    for (uint32_t local_rank = 0; local_rank < roster->placement.local_ranks; local_rank++)
        if (atomic_load(&executor->lenders[local_rank].errands) &&
            !atomic_load(&roster->control->gone[local_rank]))
            return local_rank + 1;
    return 0;
}

uint32_t dcp_channel_straggler(const struct dcp_channel *channel, uint64_t sequence) {
    const atomic_uchar *gone = channel->roster->control->gone;
    uint32_t found = dcp_channel_is_borrowed(channel, sequence) ? DCP_DAEMON_OWNER : 0;
    unsigned counters =
        DCP_COUNTERS + (channel->placement.nodes > DCP_RADIX ? DCP_MORE_COUNTERS : 0);
    for (uint32_t executor = 0; executor <= channel->board.local_ranks; executor++) {
        for (unsigned counter = 0; counter < counters; counter++) {
            uint64_t word = atomic_load(counter_at(&channel->board, executor, sequence, counter));
            uint32_t owner = is_for(word, sequence) ? owner_of(word) : 0;
            bool is_live_rank =
                owner && owner <= DCP_MAX_LOCAL_RANKS && !atomic_load(&gone[owner - 1]);
            if (is_live_rank || (owner == DCP_DAEMON_OWNER && !found))
                found = owner;
        }
    }
    return found || channel->placement.nodes == 1 ? found : find_errand_runner(channel->roster);
}

/* ---- The daemon's own counts */

void dcp_run_note_transfer(struct dcp_run *run, const struct dcp_step *step, uint64_t rounds) {
    struct dcp_progress *progress = &run->progress[dcp_step_index(run->plan, step)];
    assert(dcp_step_is_transfer(step) && rounds <= run->plan->rounds);
    progress->finished = (uint32_t)dcp_max(progress->finished, rounds);
}

/* The index of the published wait that has this counter of the daemon's, or DCP_NO_STEP. */
static uint32_t published_at(const struct dcp_plan *plan, unsigned counter) {
    uint32_t index = dcp_plan_counted(plan)[(plan->executors - 1) * plan->counters + counter];
    return index != DCP_NO_STEP && dcp_plan_steps(plan)[index].flags & DCP_STEP_PUBLISHED
               ? index
               : DCP_NO_STEP;
}

bool dcp_run_publish(struct dcp_run *run) {
    assert(run->owner == DCP_DAEMON_OWNER);
    bool moved = false;
    for (unsigned counter = 0; counter < run->plan->counters; counter++) {
        uint32_t index = published_at(run->plan, counter);
        if (index == DCP_NO_STEP)
            continue;
        const struct dcp_step *step = &dcp_plan_steps(run->plan)[index];
        struct dcp_progress *progress = &run->progress[index];
        run->look++;
        uint64_t rounds = dcp_min(allowed(run, step, progress->finished), supplied(run));
        if (rounds <= progress->finished)
            continue;
        progress->finished = (uint32_t)rounds;
        atomic_store(counter_of(run, step), counter_word(run->sequence, 0, rounds));
        moved = true;
    }
    if (moved)
        dcp_channel_wake(run->channel, false);
    return moved;
}

bool dcp_run_has_published_all(const struct dcp_run *run) {
    for (unsigned counter = 0; counter < run->plan->counters; counter++) {
        uint32_t index = published_at(run->plan, counter);
        if (index != DCP_NO_STEP && run->progress[index].finished < run->plan->rounds)
            return false;
    }
    return true;
}

/* ---- Moving the data */

static char *scratch_of(const struct dcp_run *run, int32_t device, uint64_t round) {
    char *start = run->pools ? run->pools[device] : run->scratch;
    return start + round % DCP_PIPELINE * run->plan->scratch;
}

char *dcp_run_peer_buffer(const struct dcp_run *run, const struct dcp_step *step, uint64_t round) {
    assert(dcp_step_is_transfer(step));
    return scratch_of(run, step->device, round) + step->offset;
}

struct dcp_work dcp_run_work(const struct dcp_run *run, const struct dcp_move *move,
                             uint32_t repeat, uint64_t round, struct dcp_place *places) {
    const struct dcp_plan *plan = run->plan;
    uint64_t first = round * move->chunk + move->low;
    uint64_t end = dcp_min(round * move->chunk + move->high, move->count);
    for (uint32_t i = 0; i < move->sources + move->targets; i++) {
        struct dcp_operand operand =
            dcp_operand_in(&dcp_plan_operands(plan)[move->operands + i], repeat);
        struct dcp_place *place = &places[i];
        *place = (struct dcp_place){.start = move->low - operand.start, .device = operand.device};
        if (operand.store == DCP_USER) {
            place->address = run->origins[operand.local_rank][operand.buffer];
            place->box = operand.box == DCP_NO_BOX ? NULL : &dcp_plan_boxes(plan)[operand.box];
            place->start = operand.start + first;
            if (move->reducer.reduction == DC_PREMUL_SUM)
                place->factor =
                    &dcp_board_body(&run->channel->board, operand.local_rank, run->sequence)
                         ->factor;
        } else if (operand.store == DCP_WORKSPACE) {
            place->address =
                run->origins[operand.local_rank][-1] + round % DCP_PIPELINE * plan->workspace;
        } else {
            place->address = scratch_of(run, operand.device, round);
        }
        place->address += operand.origin;
    }
    return (struct dcp_work){move->reducer, end > first ? end - first : 0, move->sources,
                             move->targets, places};
}

void dcp_run_execute(const struct dcp_run *run, const struct dcp_claim *claim,
                     struct dcp_place *places) {
    const struct dcp_step *step = claim->step;
    assert(step->executor < run->channel->board.local_ranks);
    assert(!(step->flags & DCP_STEP_PINNED) || step->executor == run->executor);
    const struct dcp_move *moves = dcp_plan_moves(run->plan) + step->moves.first;
    for (const struct dcp_move *move = moves; move < moves + step->moves.count; move++) {
        for (uint32_t repeat = 0; repeat < move->repeats; repeat++) {
            struct dcp_work work = dcp_run_work(run, move, repeat, claim->round, places);
            if (!work.count)
                break;
            /* A process meets new pages whenever it takes over another executor's step. */
            if (step->executor != run->executor)
                dcp_work_map_targets(&work);
            dcp_work_run(&work);
        }
    }
}
