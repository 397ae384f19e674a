#include "client/lib/state/wait.h"

#include "client/lib/state/caller.h"
#include "proto/shm/doorbell.h"

#include <sys/prctl.h>

#define SPIN_TIME (20 * DCP_MICROSECOND)
#define YIELD_TIME DCP_MILLISECOND
#define LONGEST_POLL (10 * DCP_MILLISECOND) /* each costs up to 50 µs in a virtual machine */
/* A program's host runs far ahead of its GPU, so a gate is often reached after a long kernel. */
#define GPU_POLL_TIME (128 * DCP_MILLISECOND)
#define GPU_POLL_PERIOD (20 * DCP_MICROSECOND)
#define LEISURELY_PERIOD (4 * DCP_MILLISECOND)
#define POLLS_PER_CLOCK 32

_Thread_local struct dcp_yielder dcc_yielder;

struct waiter {
    dc_context *context;
    dcc_poller *poller;
    void *work;
    struct dcc_poll poll;
    uint64_t now, idle_since, next_check; /* these only pace the polls, so they are dcp_now()'s */
    uint64_t longest_sleep;               /* that the deadline allows */
    int timer_slack; /* the thread's own, while the wait has replaced it; else 0 */
};

static enum dcc_progress poll_once(struct waiter *waiter, bool will_sleep) {
    waiter->poll = (struct dcc_poll){.will_sleep = will_sleep};
    if (waiter->next_check && waiter->now >= waiter->next_check) {
        waiter->poll.check = true;
        waiter->next_check = waiter->now + DCP_TICK;
    }
    return waiter->poller(waiter->work, &waiter->poll);
}

/* Polls grow rarer as a wait lasts, so that they never make it much longer. */
static uint64_t sleep_time(const struct waiter *waiter) {
    uint64_t idle = waiter->now - waiter->idle_since;
    uint64_t time = dcp_min(waiter->next_check - waiter->now, waiter->longest_sleep);
    if (waiter->poll.no_doorbell)
        time = dcp_min(time, dcp_min(idle / 16 + 1, LONGEST_POLL));
    if (waiter->poll.at_leisure)
        time = dcp_min(time, dcp_min(dcp_max(idle / 8, LEISURELY_PERIOD), LONGEST_POLL));
    if (waiter->poll.awaits_gpu) {
        uint64_t overdue = idle - dcp_min(idle, GPU_POLL_TIME);
        time = dcp_min(time, dcp_min(overdue / 16 + GPU_POLL_PERIOD, LONGEST_POLL));
    }
    return time;
}

/* Linux lets a thread's timers fire 50 µs late by default, which is longer than the sleep itself.
 */
static void sharpen_timers(struct waiter *waiter) {
    if (waiter->timer_slack || !waiter->poll.awaits_gpu)
        return;
    waiter->timer_slack = prctl(PR_GET_TIMERSLACK);
    if (waiter->timer_slack > 0)
        prctl(PR_SET_TIMERSLACK, 1);
}

static enum dcc_progress poll_then_sleep(struct waiter *waiter) {
    dc_context *context = waiter->context;
    atomic_fetch_add(&context->sleepers, 1);
    unsigned heard = atomic_load(&context->wait_table->doorbell);
    enum dcc_progress progress = poll_once(waiter, true);
    if (progress == DCC_IDLE) {
        sharpen_timers(waiter);
        dcp_doorbell_wait(&context->wait_table->doorbell, heard, sleep_time(waiter));
    }
    atomic_fetch_sub(&context->sleepers, 1);
    return progress;
}

static enum dcc_progress spin(struct waiter *waiter) {
    enum dcc_progress progress = poll_once(waiter, false);
    for (unsigned i = 0; i < POLLS_PER_CLOCK && progress == DCC_IDLE && !waiter->poll.shares_core;
         i++) {
        dcp_relax();
        progress = poll_once(waiter, false);
    }
    return progress;
}

static enum dcc_progress poll_after_idling(struct waiter *waiter) {
    uint64_t idle = waiter->now - waiter->idle_since;
    const struct dcc_poll *poll = &waiter->poll;
    if (poll->at_leisure && !poll->is_urgent && !poll->no_doorbell && !poll->awaits_gpu)
        return poll_then_sleep(waiter);
    if (idle < SPIN_TIME && !waiter->poll.shares_core)
        return spin(waiter);
    if (idle >= YIELD_TIME || dcp_yield_is_suspended(&dcc_yielder, waiter->now))
        return poll_then_sleep(waiter);
    dcp_yield(&dcc_yielder, waiter->now);
    return poll_once(waiter, false);
}

bool dcc_wait(dc_context *context, dcc_poller *poller, void *work, uint64_t deadline) {
    struct waiter waiter = {
        .context = context, .poller = poller, .work = work, .longest_sleep = DCP_TICK};
    /* A short wait ends in the spin, without reading the clock. */
    enum dcc_progress progress = spin(&waiter);
    while (progress != DCC_DONE) {
        if (deadline != DCC_NEVER && !(waiter.longest_sleep = dcp_next_sleep(deadline)))
            break;
        waiter.now = dcp_now();
        if (progress == DCC_MOVED || !waiter.idle_since)
            waiter.idle_since = waiter.now;
        if (!waiter.next_check)
            waiter.next_check = waiter.now + 10 * YIELD_TIME;
        progress = progress == DCC_MOVED ? poll_once(&waiter, false) : poll_after_idling(&waiter);
    }
    if (waiter.timer_slack > 0)
        prctl(PR_SET_TIMERSLACK, waiter.timer_slack);
    return progress == DCC_DONE;
}

void dcc_await_doorbell(dc_context *context, unsigned heard, uint64_t time) {
    atomic_uint *doorbell = &context->wait_table->doorbell;
    uint64_t deadline = dcp_deadline(time);
    while (atomic_load(doorbell) == heard && (time = dcp_next_sleep(deadline)))
        dcp_doorbell_wait(doorbell, heard, time);
}

void dcc_wake_sleepers(dc_context *context) {
    if (atomic_load(&context->sleepers))
        dcp_doorbell_ring(&context->wait_table->doorbell);
}

/* The callback's own calls of the library neither see nor change this thread's state. */
bool dcc_interrupted(const dc_context *context) {
    const dc_context_options *options = &context->options;
    if (!options->interrupted)
        return false;
    const struct dcc_caller caller = dcc_caller;
    const struct dcp_error error = *dcc_error();
    dcc_caller = (struct dcc_caller){0};
    bool interrupted = options->interrupted(options->interrupted_argument);
    dcc_caller = caller;
    *dcc_error() = error;
    return interrupted;
}

dc_status dcc_fail_interrupted(struct dcp_error *error) {
    return dcp_fail(error, DC_ERR_ABORTED, "the call was interrupted");
}

uint64_t dcc_nanoseconds(double seconds) {
    return seconds >= 0 && seconds < 1e9 ? (uint64_t)(seconds * 1e9) : DCC_NEVER;
}
