#include "client/lib/request/follow.h"

#include "client/lib/request/slot.h"

/* A kernel that has waited this long is shown to the daemon. */
#define NOTABLE_WAIT DCP_MILLISECOND

dc_status dcc_follower_open(struct dcc_follower *follower, const dc_group *group,
                            struct dcp_error *error) {
    dc_context *context = group->context;
    *follower = (struct dcc_follower){group->ports, .desk = dcc_desk_take(context->collectives)};
    group->ports->references++;
    context->followers++;
    if (!follower->desk)
        return DC_ERR_LIMIT;
    DCP_TRY(dcc_pinned_alloc(context->device, sizeof *follower->report, (void **)&follower->report,
                             error));
    memset(follower->report, 0, sizeof *follower->report);
    return DC_OK;
}

void dcc_follower_close(struct dcc_follower *follower, bool is_replayed) {
    if (!follower->ports)
        return;
    dc_context *context = follower->ports->context;
    if (follower->desk && !follower->is_lost)
        dcc_desk_give(context->collectives, follower->desk,
                      is_replayed && follower->report ? dcc_follower_launches(follower) : 0);
    if (follower->report && !follower->is_lost)
        dcc_pinned_free(context->device, follower->report);
    dcc_ports_unref(follower->ports);
    context->followers--;
}

void dcc_follower_begin(struct dcc_follower *follower, struct dcc_task *task) {
    follower->launch++;
    follower->stage = DCC_FOLLOWING;
    follower->seen_at = 0;
    follower->has_nudged = false;
    task->follower = follower;
}

/* ---- The flight recorder */

static uint64_t host_time(const struct dcc_task *task, uint64_t reported) {
    uint64_t now = dcp_quick_now();
    return reported ? dcc_kernels_host_time(task->op->group->context->collectives, reported, now)
                    : now;
}

uint64_t dcc_task_reached_at(const struct dcc_task *task) {
    return task->follower ? host_time(task, task->follower->report->reached_at) : dcp_quick_now();
}

uint64_t dcc_task_ended_at(const struct dcc_task *task, struct dcp_entry *entry) {
    if (!dcc_task_is_in_kernel(task))
        return dcp_quick_now();
    const struct dcc_report *report = task->follower->report;
    uint64_t ended = host_time(task, report->ended_at), agreed = report->agreed_at;
    entry->staged = false;
    entry->started = agreed ? host_time(task, agreed) : 0;
    if (task->op->extra.set_blocks)
        entry->bytes = report->bytes;
    return ended;
}

static void open_entry(struct dcc_task *task) {
    task->state = DCC_TASK_POSTED;
    task->entry = dcp_recorder_open(dcc_tape_of(task->endpoint), task->sequence, task->record,
                                    &task->op->site, task->op->bytes, task->stream,
                                    dcc_task_reached_at(task));
}

/* Streams are followed one by one, but a rank retires its operations nearly in order. */
static bool is_next_in_line(const struct dcc_task *task) {
    const struct dcp_board *board = &task->endpoint->channel->engine.board;
    return task->sequence < board->cursors[task->endpoint->local_rank].retired + board->depth;
}

static bool end(struct dcc_task *task, enum dcc_task_state state) {
    if (!task->op->mailbox && !task->entry && is_next_in_line(task))
        open_entry(task);
    return dcc_task_end(task, state);
}

/* Later operations cannot wait for one that has failed, which is never retired. */
static bool succeed(struct dcc_task *task) {
    if (!task->op->mailbox && !is_next_in_line(task) &&
        !dcp_channel_halted(&task->endpoint->channel->engine))
        return false;
    return end(task, DCC_TASK_SUCCEEDED);
}

/* ---- Waiting */

/* The record's head is enough for the daemon to say who waits for whom. */
static bool show_on_board(struct dcc_task *task) {
    struct dcc_follower *follower = task->follower;
    const struct dcp_board *board = &task->endpoint->channel->engine.board;
    uint32_t local_rank = task->endpoint->local_rank;
    uint64_t now = dcp_now();
    follower->seen_at = follower->seen_at ? follower->seen_at : now;
    if (task->entry || now - follower->seen_at < NOTABLE_WAIT ||
        !dcc_slot_is_free(task->endpoint, task->sequence))
        return false;
    struct dcp_slot *slot = dcp_board_slot(board, local_rank, task->sequence);
    memcpy(dcp_board_body(board, local_rank, task->sequence)->record, task->record,
           sizeof *task->record);
    open_entry(task);
    atomic_store(&slot->stamp, (task->sequence + 1) | DCP_IN_KERNEL);
    return true;
}

/* Such a peer rings the doorbell when it has come and gone, so this rank can sleep until then. */
static bool awaits_late_peer(const struct dcc_task *task) {
    const struct dcp_board *board = &task->endpoint->channel->engine.board;
    if (task->matching)
        return dcc_message_awaits_late_peer(task);
    for (uint32_t local_rank = 0; task->entry && local_rank < board->local_ranks; local_rank++)
        if (!dcp_board_has_arrived(board, local_rank, task->sequence))
            return true;
    return false;
}

/* Such a rank has no kernel, or has handed over. */
static bool has_peer_with_daemon(const struct dcc_task *task) {
    const struct dcp_board *board = &task->endpoint->channel->engine.board;
    for (uint32_t local_rank = 0; local_rank < board->local_ranks; local_rank++)
        if (dcp_board_posted(board, local_rank, task->sequence))
            return true;
    return false;
}

static bool hand_over(struct dcc_task *task) {
    task->follower->stage = DCC_HANDING_OVER;
    task->state = DCC_TASK_QUEUED;
    task->deferred = true;
    return true;
}

/* The envelope of a message that has come is written at its sender's leisure. */
static void nudge_sender(struct dcc_task *task) {
    struct dcp_channel *engine = &task->op->endpoint->channel->engine;
    if (!task->follower->has_nudged && task->op->receives)
        engine->ops->wake(engine, 0);
    task->follower->has_nudged = true;
}

static bool follow_message(struct dcc_task *task, enum dcc_kernel_state state,
                           struct dcc_poll *poll) {
    enum dcc_verdict verdict = dcc_task_match(task, poll);
    if (verdict == DCC_TRANSFER)
        return hand_over(task);
    if (verdict == DCC_KEEP_POLLING && state == DCC_KERNEL_DONE)
        nudge_sender(task);
    return verdict != DCC_KEEP_POLLING;
}

/* ---- Failing */

/* 1 + the local rank of a living peer whose kernel may still be reading this rank's memory. */
static uint32_t find_straggler(const struct dcc_task *task) {
    const struct dcp_roster *roster = &task->op->group->roster;
    for (uint32_t legs = task->follower->report->stragglers; legs; legs &= legs - 1) {
        uint32_t local_rank = task->op->mailbox
                                  ? dcc_endpoint_pair(task->op->endpoint)->peer_local_rank
                                  : (uint32_t)__builtin_ctz(legs);
        if (!roster->control->gone[local_rank])
            return local_rank + 1;
    }
    return 0;
}

/* Learning the cause is what stops the kernel. */
static bool wind_down(struct dcc_task *task, enum dcc_kernel_state state, struct dcc_poll *poll) {
    struct dcc_report *report = task->follower->report;
    if (!dcc_task_learn_cause(task))
        return false;
    if (state == DCC_KERNEL_FAILED)
        return end(task, task->straggler ? DCC_TASK_ABANDONED : DCC_TASK_FAILED);
    poll->no_doorbell = true;
    if (state != DCC_KERNEL_RETREATING || report->abandoned)
        return false;
    uint32_t straggler = find_straggler(task);
    if (straggler && dcp_run_clock() - task->halted_at < DCC_RANK_PATIENCE)
        return false;
    task->straggler = straggler;
    report->abandoned = 1;
    return true;
}

bool dcc_task_follow(struct dcc_task *task, struct dcc_poll *poll) {
    struct dcp_channel *engine = &task->endpoint->channel->engine;
    enum dcc_kernel_state state = dcc_follower_state(task->follower);
    poll->at_leisure |= state != DCC_KERNEL_STARTED || !awaits_late_peer(task);
    if (state == DCC_KERNEL_QUEUED || task->follower->stage != DCC_FOLLOWING)
        return false;
    if (task->matching)
        return follow_message(task, state, poll);
    if (state == DCC_KERNEL_DONE)
        return succeed(task);
    if (poll->will_sleep && task->entry)
        dcp_channel_mark_asleep(engine, task->endpoint->local_rank);
    if (state > DCC_KERNEL_REFUSED || dcp_channel_halted(engine))
        return wind_down(task, state, poll);
    /* Why the kernel has refused, the daemon's way of running the operation finds out. */
    if (state == DCC_KERNEL_REFUSED || has_peer_with_daemon(task))
        return hand_over(task);
    return show_on_board(task);
}
