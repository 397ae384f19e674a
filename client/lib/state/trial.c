/* The trial at the join. Peer access can be offered and yet not work, as behind some IOMMUs, and
 * then a kernel would wait for ever. So before a group counts on its ranks' kernels, they gather a
 * few bytes from each other, both inline and in place, and check them. The first rank to fail or to
 * run out of time gives the group to the daemon, and the last to succeed gives it to the ranks. */
#include "client/lib/state/formation.h"
#include "client/lib/state/ports.h"
#include "client/lib/state/wait.h"
#include "proto/base/text.h"

#include <stdlib.h>

#define TRIAL_TIME (10 * DCP_SECOND)
#define STOPPING_TIME DCP_SECOND
#define SAMPLE_WORDS 8
#define SAMPLE_BYTES (SAMPLE_WORDS * sizeof(uint64_t))

enum stage {
    PUBLISHED = 1, /* its ports are zeros, and all its peers have mapped them */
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

struct trial {
    dc_group *group;
    struct dcp_executor *executor;
    uint32_t self, ranks; /* local ones */
    uint64_t deadline;
    struct dcc_ports *ports;
    struct dcc_allocation *samples;
    struct dcc_device_stream *stream;
    struct pinned *pinned;
    unsigned launched;
    struct dcc_gates zeroed;
    /* Of the current wait. */
    bool (*is_over)(const struct trial *trial);
    enum stage stage;
};

static uint64_t sample_word(const struct trial *trial, uint32_t local_rank, unsigned index) {
    return dcp_hash(trial->group->joined.epoch, local_rank * SAMPLE_WORDS + index);
}

/* ---- Waiting */

static bool is_zeroed(const struct trial *trial) {
    return dcc_gate_is_reached(&trial->zeroed, 0);
}

/* The first local rank that has not reached this one's stage, or their number. */
static uint32_t find_laggard(const struct trial *trial) {
    uint32_t peer = 0;
    while (peer < trial->ranks && trial->executor->lenders[peer].stage >= trial->stage)
        peer++;
    return peer;
}

static bool all_are_there(const struct trial *trial) {
    return find_laggard(trial) == trial->ranks;
}

static enum dcc_kernel_state state_of(const struct trial *trial, unsigned step) {
    return (uint8_t)trial->pinned->reports[step].progress;
}

static bool have_ended(const struct trial *trial) {
    return !trial->launched || state_of(trial, trial->launched - 1) >= DCC_KERNEL_DONE;
}

static bool is_called_off(const struct trial *trial) {
    dc_group *group = trial->group;
    bool has_lost_one = false;
    for (uint32_t peer = 0; peer < trial->ranks; peer++)
        has_lost_one |= group->roster.control->gone[peer] || trial->executor->lenders[peer].left;
    return has_lost_one || trial->executor->state == DCP_EXECUTOR_DAEMON ||
           dcp_channel_halted(&group->collectives->engine) ||
           (group->formation->in_background && group->formation->withdrawn);
}

static enum dcc_progress poll_trial(void *work, struct dcc_poll *poll) {
    const struct trial *trial = work;
    poll->no_doorbell = poll->shares_core = true;
    return trial->is_over(trial) || is_called_off(trial) ? DCC_DONE : DCC_IDLE;
}

static dc_status await(struct trial *trial, bool (*is_over)(const struct trial *), const char *what,
                       struct dcp_error *error) {
    trial->is_over = is_over;
    bool in_time = dcc_wait(trial->group->context, poll_trial, trial, trial->deadline);
    if (is_over(trial))
        return DC_OK;
    if (!in_time)
        return dcp_fail(error, DC_ERR_TIMEOUT, "it waited in vain for %s", what);
    return dcp_fail(error, DC_ERR_ABORTED, "the group failed or lost a rank meanwhile");
}

/* All deadlines pass at about the same time, and the first rank to give up words the reason. So a
 * rank that is itself what the others wait for must say that. */
static dc_status reach_stage(struct trial *trial, enum stage stage, struct dcp_error *error) {
    trial->executor->lenders[trial->self].stage = trial->stage = stage;
    dc_status status = await(trial, all_are_there, "the other ranks", error);
    uint32_t laggard = find_laggard(trial);
    if (status != DC_ERR_TIMEOUT || laggard == trial->ranks)
        return status;
    uint32_t rank = dcp_rank_at(&trial->group->roster.placement, laggard);
    if (dcc_lending_keeps_waiting(trial->group, laggard))
        return dcp_fail(error, status, "rank %u had not mapped rank %u's memory in time",
                        trial->group->join.rank, rank);
    return dcp_fail(error, status, "it waited in vain for rank %u", rank);
}

static enum dcc_progress poll_kernels(void *work, struct dcc_poll *poll) {
    poll->no_doorbell = poll->shares_core = true;
    return have_ended(work) ? DCC_DONE : DCC_IDLE;
}

/* ---- The steps */

static dc_status set_up(struct trial *trial, struct dcp_error *error) {
    dc_group *group = trial->group;
    dc_context *context = group->context;
    DCP_TRY(dcc_ports_create(group, &trial->ports, error));
    DCP_TRY(
        dcc_memory_reserve(context, false, trial->ranks * SAMPLE_BYTES, &trial->samples, error));
    DCP_TRY(
        dcc_pinned_alloc(context->device, sizeof *trial->pinned, (void **)&trial->pinned, error));
    memset(trial->pinned, 0, sizeof *trial->pinned);
    for (unsigned i = 0; i < SAMPLE_WORDS; i++)
        trial->pinned->sample[i] = sample_word(trial, trial->self, i);
    if (group->roster.placement.nodes > 1)
        DCP_TRY(
            dcc_kernels_workshop(context, &trial->executor->lenders[trial->self].workshop, error));
    DCP_TRY(dcc_device_stream_create(context->device, 0, &trial->stream, error));
    DCP_TRY(dcc_kernels_zero(context, trial->ports->memory, &trial->zeroed, error));
    DCP_TRY(dcc_lending_open(group, error));
    DCP_TRY(dcc_lending_await(group, trial->ports->memory, trial->deadline, error));
    DCP_TRY(dcc_lending_await(group, trial->samples, trial->deadline, error));
    DCP_TRY(await(trial, is_zeroed, "its GPU, which other streams may be holding up", error));
    trial->executor->lenders[trial->self].ports = trial->ports->memory->location;
    DCP_TRY(reach_stage(trial, PUBLISHED, error));
    return dcc_ports_connect(trial->ports, group, error);
}

static dc_status launch(struct trial *trial, enum step step, struct dcp_error *error) {
    const struct dcc_ports *ports = trial->ports;
    char *own = trial->samples->start + trial->self * SAMPLE_BYTES;
    char *from = step == INLINE ? (char *)trial->pinned->sample : own;
    char *to = step == INLINE ? trial->samples->start : (char *)trial->pinned->gathered;
    struct dcc_draft draft;
    dcc_draft_begin(&draft, trial->group->context->collectives);
    struct dcc_order *order = dcc_draft_next(&draft);
    *order = (struct dcc_order){.key = dcp_hash(trial->group->joined.epoch, step),
                                .stop = (const uint32_t *)ports->stop,
                                .report = &trial->pinned->reports[step],
                                .inline_bytes = step == INLINE ? ports->inline_bytes : 0,
                                .legs = (uint8_t)trial->ranks,
                                .self = (uint8_t)trial->self,
                                .blocks = 1};
    for (uint32_t peer = 0; peer < trial->ranks; peer++)
        dcc_order_legs(order)[peer] = (struct dcc_leg){
            (uintptr_t)from,
            (uintptr_t)to + peer * SAMPLE_BYTES,
            SAMPLE_BYTES,
            SAMPLE_BYTES,
            step == INLINE ? 0 : dcc_lent_address(trial->group, peer, trial->samples, own),
            .near = ports->near[peer],
            .far = ports->far[peer]};
    dcc_draft_add(&draft, DCC_LEAST_THREADS);
    DCP_TRY(dcc_collective_launch(trial->stream, &draft, error));
    trial->launched++;
    return DC_OK;
}

static dc_status run(struct trial *trial, struct dcp_error *error) {
    DCP_TRY(set_up(trial, error));
    for (enum step step = INLINE; step < STEPS; step++)
        DCP_TRY(launch(trial, step, error));
    DCP_TRY(await(trial, have_ended, "its kernel to meet the others", error));
    dcc_kernels_host_time(trial->group->context->collectives,
                          trial->pinned->reports[IN_PLACE].ended_at, dcp_now());
    for (uint32_t peer = 0; peer < trial->ranks; peer++)
        for (unsigned i = 0; i < SAMPLE_WORDS; i++)
            if (trial->pinned->gathered[peer][i] != sample_word(trial, peer, i))
                return dcp_fail(error, DC_ERR_DEVICE, "its kernel read wrong data from rank %u",
                                dcp_rank_at(&trial->group->roster.placement, peer));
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

/* False if a kernel has yet to run, so that its memory must stay for as long as the context. It
 * will then see that it is stopped, and touch nothing of the peers'. */
static bool stop_kernels(struct trial *trial) {
    dcc_ports_stop(trial->ports);
    for (unsigned step = 0; step < trial->launched; step++)
        trial->pinned->reports[step].abandoned = 1;
    return dcc_wait(trial->group->context, poll_kernels, trial, dcp_deadline(STOPPING_TIME)) &&
           (!trial->zeroed.words || is_zeroed(trial));
}

void dcc_ports_try(dc_group *group) {
    const struct dcp_placement *placement = &group->roster.placement;
    struct trial trial = {.group = group,
                          .executor = group->roster.executor,
                          .self = placement->local_rank_of[group->join.rank],
                          .ranks = placement->local_ranks,
                          .deadline = dcp_deadline(dcp_min(TRIAL_TIME, group->timeout))};
    struct dcp_error error;
    decide(&trial, run(&trial, &error) == DC_OK ? NULL : &error);
    bool has_passed = trial.executor->state == DCP_EXECUTOR_RANK;
    if (has_passed || stop_kernels(&trial)) {
        dcc_allocation_release(trial.samples);
        if (trial.pinned)
            dcc_pinned_free(group->context->device, trial.pinned);
    } else if (trial.ports) {
        trial.ports->references++;
    }
    if (trial.stream)
        dcc_device_stream_destroy(trial.stream);
    if (has_passed)
        group->ports = trial.ports;
    else
        dcc_ports_close(trial.ports, group);
}
