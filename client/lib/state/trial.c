/* The first rank to fail or to run out of time gives the group to the daemon, and the last to
 * succeed gives it to the ranks.
 *
 * An operation of another group may be waiting on this rank's GPU, for something that a peer does
 * only once this group has formed. Any driver call can block behind it, and so can the trial's
 * stream. So a helper thread makes the calls, and a trial can be abandoned with its thread and its
 * stream's work unfinished. It then stays with the context until both have ended. */
#include "client/lib/state/trial.h"

#include "client/lib/state/formation.h"
#include "client/lib/state/ports.h"
#include "client/lib/state/wait.h"
#include "proto/base/text.h"
#include "proto/base/thread.h"

#include <stdlib.h>

#define TRIAL_TIME (10 * DCP_SECOND)
#define HELD_UP_TIME \
    DCP_SECOND /* for which this rank's part may stand beside a waiting operation */
#define STOPPING_TIME DCP_SECOND
#define SAMPLE_WORDS (DCC_SAMPLE_BYTES / sizeof(uint64_t))

enum stage {
    PUBLISHED = 1, /* its ports are zeros */
    PASSED
};

/* Each step gathers the samples in `from` into `to`. The first leaves them on the device, from
 * where the second lends its own. */
enum step {
    INLINE,
    IN_PLACE,
    STEPS
};

struct pinned {
    struct dcc_report reports[STEPS];
    uint64_t sample[SAMPLE_WORDS], gathered[DCC_MOST_LEGS][SAMPLE_WORDS];
};

/* All that the helper and the GPU use, and so what may outlive the group. */
struct rig {
    struct dcp_list link; /* once it is abandoned */
    dc_context *context;
    struct dcc_ports *ports; /* a reference */
    bool needs_workshop;
    struct dcp_workshop workshop;
    struct dcc_trial_stream *stream;
    struct pinned *pinned;
    struct dcc_gates zeroed;
    struct dcc_draft drafts[STEPS];
    unsigned launched;

    dc_status (*chore)(struct rig *rig, struct dcp_error *error);
    pthread_t helper;
    bool has_helper;
    atomic_bool is_in_driver; /* its end publishes what the helper has written */
    struct dcp_error outcome;
};

/* Who keeps a wait from ending. */
enum delay {
    NOBODY,
    THIS_RANK,
    A_PEER
};

struct trial {
    dc_group *group;
    struct dcp_executor *executor;
    uint32_t self, ranks; /* local ones */
    uint64_t deadline;
    struct rig *rig;
    bool is_set_up, is_lending, is_cancelled;
    enum stage stage;
    /* Of the current wait. */
    enum delay (*find_delay)(const struct trial *trial);
    uint64_t held_up_since;
};

static uint64_t sample_word(const struct trial *trial, uint32_t local_rank, unsigned index) {
    return dcp_hash(trial->group->joined.epoch, local_rank * SAMPLE_WORDS + index);
}

static uint32_t rank_at(const struct trial *trial, uint32_t local_rank) {
    return dcp_rank_at(&trial->group->roster.placement, local_rank);
}

/* ---- The rig */

static dc_status allocate(struct rig *rig, struct dcp_error *error) {
    dc_context *context = rig->context;
    DCP_TRY(dcc_ports_allocate(rig->ports, error));
    DCP_TRY(dcc_pinned_alloc(context->device, sizeof *rig->pinned, (void **)&rig->pinned, error));
    memset(rig->pinned, 0, sizeof *rig->pinned);
    if (rig->needs_workshop)
        DCP_TRY(dcc_kernels_workshop(context, &rig->workshop, error));
    DCP_TRY(dcc_trial_stream_take(context, &rig->stream, error));
    DCP_TRY(dcc_kernels_furnish(context, rig->stream->stream, error));
    return dcc_kernels_zero(rig->stream->stream, rig->ports->memory, &rig->zeroed, error);
}

static dc_status launch(struct rig *rig, struct dcp_error *error) {
    for (; rig->launched < STEPS; rig->launched++)
        DCP_TRY(dcc_collective_launch(rig->stream->stream, &rig->drafts[rig->launched], error));
    return DC_OK;
}

static void *help(void *argument) {
    struct rig *rig = argument;
    rig->outcome.status = rig->chore(rig, &rig->outcome);
    rig->is_in_driver = false;
    return NULL;
}

static void join_helper(struct rig *rig) {
    if (rig->has_helper)
        pthread_join(rig->helper, NULL);
    rig->has_helper = false;
}

static enum dcc_kernel_state state_of(const struct rig *rig, unsigned step) {
    return (uint8_t)rig->pinned->reports[step].progress;
}

static bool have_ended(const struct rig *rig) {
    return !rig->launched || state_of(rig, rig->launched - 1) >= DCC_KERNEL_DONE;
}

static bool is_at_rest(const struct rig *rig) {
    return !rig->is_in_driver && (!rig->zeroed.words || dcc_gate_is_reached(&rig->zeroed, 0)) &&
           have_ended(rig);
}

static void free_rig(struct rig *rig) {
    join_helper(rig);
    if (rig->stream)
        dcc_trial_stream_give(rig->context->collectives, rig->stream);
    if (rig->pinned)
        dcc_pinned_free(rig->context->device, rig->pinned);
    dcc_ports_unref(rig->ports);
    free(rig);
}

static void free_abandoned(struct dcc_kernels *kernels, bool all) {
    struct dcp_list over;
    dcp_list_init(&over);
    pthread_mutex_lock(&kernels->lock);
    DCP_EACH (struct rig, rig, &kernels->abandoned_trials) {
        if (all || is_at_rest(rig)) {
            dcp_list_remove(&rig->link);
            dcp_list_append(&over, &rig->link);
        }
    }
    pthread_mutex_unlock(&kernels->lock);
    DCP_EACH (struct rig, rig, &over)
        free_rig(rig);
}

void dcc_trials_close(dc_context *context) {
    if (context->collectives)
        free_abandoned(context->collectives, true);
}

/* ---- What a trial waits for */

static enum delay delay_of_helper(const struct trial *trial) {
    return trial->rig->is_in_driver ? THIS_RANK : NOBODY;
}

static enum delay delay_of_zeroing(const struct trial *trial) {
    const struct rig *rig = trial->rig;
    bool is_zeroed = dcc_gate_is_reached(&rig->zeroed, 0) &&
                     dcc_gate_is_reached(&rig->context->collectives->furniture_zeroed, 0);
    return is_zeroed ? NOBODY : THIS_RANK;
}

/* The first local rank that has not reached this one's stage, or their number. */
static uint32_t find_laggard(const struct trial *trial) {
    uint32_t peer = 0;
    while (peer < trial->ranks && trial->executor->lenders[peer].stage >= trial->stage)
        peer++;
    return peer;
}

static enum delay delay_of_stage(const struct trial *trial) {
    return find_laggard(trial) < trial->ranks ? A_PEER : NOBODY;
}

/* Whether a rank has mapped everybody's ports. If not, it also gives the first one's owner. */
static dc_status check_mappings(const struct trial *trial, uint32_t borrower, uint32_t *owner,
                                struct dcp_error *error) {
    for (*owner = 0; *owner < trial->ranks; ++*owner)
        DCP_TRY(dcc_lending_check(trial->group, borrower, *owner,
                                  trial->executor->lenders[*owner].ports.arena, error));
    return DC_OK;
}

static enum delay delay_of_mappings(const struct trial *trial) {
    enum delay delay = NOBODY;
    for (uint32_t borrower = 0, owner = 0; borrower < trial->ranks; borrower++) {
        struct dcp_error refusal;
        dc_status status = check_mappings(trial, borrower, &owner, &refusal);
        if (status != DC_OK && status != DC_PENDING)
            return NOBODY;
        if (status == DC_PENDING && delay != THIS_RANK)
            delay = borrower == trial->self ? THIS_RANK : A_PEER;
    }
    return delay;
}

static enum delay delay_of_kernels(const struct trial *trial) {
    const struct rig *rig = trial->rig;
    enum dcc_kernel_state state = state_of(rig, INLINE);
    if (state >= DCC_KERNEL_DONE)
        state = state_of(rig, IN_PLACE);
    return state >= DCC_KERNEL_DONE ? NOBODY : state == DCC_KERNEL_QUEUED ? THIS_RANK : A_PEER;
}

/* ---- Waiting */

static bool is_called_off(const struct trial *trial) {
    bool has_lost_one = false;
    for (uint32_t peer = 0; peer < trial->ranks; peer++)
        has_lost_one |= dcc_lending_has_lost(trial->group, peer);
    return has_lost_one || trial->is_cancelled || trial->executor->state == DCP_EXECUTOR_DAEMON ||
           dcp_channel_halted(&trial->group->collectives->engine);
}

static bool is_held_up(const struct trial *trial) {
    return trial->held_up_since && dcp_run_clock() - trial->held_up_since >= HELD_UP_TIME;
}

static enum dcc_progress poll_trial(void *work, struct dcc_poll *poll) {
    struct trial *trial = work;
    poll->no_doorbell = poll->shares_core = true;
    if (trial->is_lending)
        dcc_lending_catch_up(trial->group);
    enum delay delay = trial->find_delay(trial);
    if (delay == NOBODY)
        return DCC_DONE;
    if (poll->check || trial->group->formation->in_background)
        trial->is_cancelled = dcc_formation_is_cancelled(trial->group);
    if (delay != THIS_RANK || !dcc_lending_may_be_held_up(trial->group, trial->self))
        trial->held_up_since = 0;
    else if (!trial->held_up_since)
        trial->held_up_since = dcp_run_clock();
    return is_called_off(trial) || is_held_up(trial) ? DCC_DONE : DCC_IDLE;
}

/* `what` names what this rank's own part depends on. */
static dc_status await(struct trial *trial, enum delay (*find_delay)(const struct trial *),
                       const char *what, struct dcp_error *error) {
    trial->find_delay = find_delay;
    trial->held_up_since = 0;
    bool in_time = dcc_wait(trial->group->context, poll_trial, trial, trial->deadline);
    enum delay delay = find_delay(trial);
    if (trial->is_cancelled)
        return dcp_fail(error, DC_ERR_ABORTED, "its program gave the group up");
    if (delay == NOBODY)
        return DC_OK;
    if (!in_time)
        return dcp_fail(error, DC_ERR_TIMEOUT, "it waited in vain for %s",
                        delay == THIS_RANK ? what : "the other ranks");
    if (is_held_up(trial))
        return dcp_fail(error, DC_ERR_DEVICE, "%s was held up behind a waiting operation", what);
    return dcp_fail(error, DC_ERR_ABORTED, "the group failed or lost a rank meanwhile");
}

static dc_status run_in_helper(struct trial *trial,
                               dc_status (*chore)(struct rig *, struct dcp_error *),
                               struct dcp_error *error) {
    struct rig *rig = trial->rig;
    rig->chore = chore;
    rig->is_in_driver = true;
    dc_status status = dcp_thread_start(&rig->helper, "dc-trial", help, rig, error);
    rig->has_helper = status == DC_OK;
    if (!rig->has_helper) {
        rig->is_in_driver = false;
        return status;
    }
    DCP_TRY(await(trial, delay_of_helper, "a call of the CUDA driver", error));
    join_helper(rig);
    if (rig->outcome.status != DC_OK)
        *error = rig->outcome;
    return rig->outcome.status;
}

static dc_status reach_stage(struct trial *trial, enum stage stage, struct dcp_error *error) {
    trial->executor->lenders[trial->self].stage = trial->stage = stage;
    dc_status status = await(trial, delay_of_stage, "the other ranks", error);
    uint32_t laggard = find_laggard(trial);
    if (status != DC_ERR_TIMEOUT || laggard == trial->ranks)
        return status;
    return dcp_fail(error, status, "it waited in vain for rank %u", rank_at(trial, laggard));
}

/* All deadlines pass at about the same time, and the first rank to give up words the reason. So
 * each reads the whole table, and they all name the same rank. */
static dc_status await_mappings(struct trial *trial, struct dcp_error *error) {
    dc_status status = await(trial, delay_of_mappings, "the mapping of a peer's memory", error);
    if (status != DC_OK && status != DC_ERR_TIMEOUT)
        return status;
    for (uint32_t borrower = 0, owner = 0; borrower < trial->ranks; borrower++) {
        dc_status found = check_mappings(trial, borrower, &owner, error);
        if (found == DC_PENDING && status == DC_ERR_TIMEOUT)
            return dcp_fail(error, status, "rank %u had not mapped rank %u's memory in time",
                            rank_at(trial, borrower), rank_at(trial, owner));
        if (found != DC_OK && found != DC_PENDING)
            return found;
    }
    return DC_OK;
}

/* ---- The steps */

static dc_status set_up(struct trial *trial, struct dcp_error *error) {
    dc_group *group = trial->group;
    struct dcp_lender *own = &trial->executor->lenders[trial->self];
    struct rig *rig = trial->rig = calloc(1, sizeof *rig);
    if (!rig)
        return dcp_fail_memory(error);
    rig->context = group->context;
    rig->needs_workshop = group->roster.placement.nodes > 1;
    DCP_TRY(dcc_ports_create(group, &rig->ports, error));
    DCP_TRY(run_in_helper(trial, allocate, error));
    trial->is_set_up = true;
    own->workshop = rig->workshop;
    DCP_TRY(dcc_lending_open(group, error));
    trial->is_lending = true;
    DCP_TRY(await(trial, delay_of_zeroing, "its GPU's hardware queue", error));
    own->ports = rig->ports->memory->location;
    DCP_TRY(reach_stage(trial, PUBLISHED, error));
    DCP_TRY(await_mappings(trial, error));
    return dcc_ports_connect(rig->ports, group, error);
}

static void draft_step(struct trial *trial, enum step step) {
    const struct dcc_ports *ports = trial->rig->ports;
    struct pinned *pinned = trial->rig->pinned;
    char *own = ports->samples + (size_t)trial->self * DCC_SAMPLE_BYTES;
    char *from = step == INLINE ? (char *)pinned->sample : own;
    char *to = step == INLINE ? ports->samples : (char *)pinned->gathered;
    struct dcc_draft *draft = &trial->rig->drafts[step];
    dcc_draft_begin(draft, trial->group->context->collectives);
    struct dcc_order *order = dcc_draft_next(draft);
    *order = (struct dcc_order){.key = dcp_hash(trial->group->joined.epoch, step),
                                .stop = (const uint32_t *)ports->stop,
                                .report = &pinned->reports[step],
                                .inline_bytes = step == INLINE ? ports->inline_bytes : 0,
                                .legs = (uint8_t)trial->ranks,
                                .self = (uint8_t)trial->self,
                                .blocks = 1};
    for (uint32_t peer = 0; peer < trial->ranks; peer++)
        dcc_order_legs(order)[peer] = (struct dcc_leg){
            (uintptr_t)from,
            (uintptr_t)to + (size_t)peer * DCC_SAMPLE_BYTES,
            DCC_SAMPLE_BYTES,
            DCC_SAMPLE_BYTES,
            step == INLINE ? 0 : dcc_lent_address(trial->group, peer, ports->memory, own),
            .near = ports->near[peer],
            .far = ports->far[peer]};
    dcc_draft_add(draft, DCC_LEAST_THREADS);
}

static dc_status run(struct trial *trial, struct dcp_error *error) {
    DCP_TRY(set_up(trial, error));
    struct pinned *pinned = trial->rig->pinned;
    for (unsigned i = 0; i < SAMPLE_WORDS; i++)
        pinned->sample[i] = sample_word(trial, trial->self, i);
    for (enum step step = INLINE; step < STEPS; step++)
        draft_step(trial, step);
    DCP_TRY(run_in_helper(trial, launch, error));
    DCP_TRY(await(trial, delay_of_kernels, "its kernel", error));
    dcc_kernels_host_time(trial->group->context->collectives, pinned->reports[IN_PLACE].ended_at,
                          dcp_now());
    for (uint32_t peer = 0; peer < trial->ranks; peer++)
        for (unsigned i = 0; i < SAMPLE_WORDS; i++)
            if (pinned->gathered[peer][i] != sample_word(trial, peer, i))
                return dcp_fail(error, DC_ERR_DEVICE, "its kernel read wrong data from rank %u",
                                rank_at(trial, peer));
    return reach_stage(trial, PASSED, error);
}

/* ---- The verdict */

static void decide(const struct trial *trial, const struct dcp_error *failure) {
    const dc_group *group = trial->group;
    struct dcp_executor *executor = trial->executor;
    unsigned expected = DCP_EXECUTOR_ON_TRIAL;
    if (!atomic_compare_exchange_strong(&executor->state, &expected,
                                        failure ? DCP_EXECUTOR_DAEMON : DCP_EXECUTOR_RANK))
        return;
    if (failure)
        dcp_text_append(executor->reason, sizeof executor->reason,
                        "the trial failed on rank %u: %s", group->join.rank, failure->text);
    struct dcp_address address = {.group = group->joined.group};
    dcp_notify(&group->context->daemon, DCP_EXECUTOR_CHOSEN, &address, sizeof address);
}

static enum dcc_progress poll_kernels(void *work, struct dcc_poll *poll) {
    const struct rig *rig = work;
    poll->no_doorbell = poll->shares_core = true;
    return !rig->is_in_driver && have_ended(rig) ? DCC_DONE : DCC_IDLE;
}

/* A kernel that has yet to run after this will see that it is stopped, and touch nothing of the
 * peers'. Until the rig is set up, its ports are the helper's, and no peer knows of them. */
static void take_down(struct trial *trial) {
    struct rig *rig = trial->rig;
    if (!trial->is_set_up) {
        dcc_ports_close(NULL, trial->group);
        return;
    }
    dcc_ports_stop(rig->ports);
    for (enum step step = INLINE; step < STEPS; step++)
        rig->pinned->reports[step].abandoned = 1;
    dcc_wait(rig->context, poll_kernels, rig, dcp_deadline(STOPPING_TIME));
    rig->ports->references++;
    dcc_ports_close(rig->ports, trial->group);
}

dc_status dcc_trial_run(dc_group *group, struct dcp_error *error) {
    const struct dcp_placement *placement = &group->roster.placement;
    struct dcc_kernels *kernels = group->context->collectives;
    struct trial trial = {.group = group,
                          .executor = group->roster.executor,
                          .self = placement->local_rank_of[group->join.rank],
                          .ranks = placement->local_ranks,
                          .deadline = dcp_deadline(dcp_min(TRIAL_TIME, group->timeout))};
    struct dcp_error failure;
    free_abandoned(kernels, false);
    decide(&trial, run(&trial, &failure) == DC_OK ? NULL : &failure);
    if (trial.stage == PASSED && trial.executor->state == DCP_EXECUTOR_RANK) {
        group->ports = trial.rig->ports;
        group->ports->references++;
    } else {
        take_down(&trial);
    }
    if (trial.rig && is_at_rest(trial.rig)) {
        free_rig(trial.rig);
    } else if (trial.rig) {
        pthread_mutex_lock(&kernels->lock);
        dcp_list_append(&kernels->abandoned_trials, &trial.rig->link);
        pthread_mutex_unlock(&kernels->lock);
    }
    return trial.is_cancelled ? dcc_fail_interrupted(error) : DC_OK;
}
