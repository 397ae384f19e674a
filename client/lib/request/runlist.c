#include "client/lib/request/batch.h"
#include "client/lib/request/slot.h"

#include <search.h>
#include <stdlib.h>

static void append(struct dcc_runlist *runlist, struct dcc_task *task) {
    task->next = NULL;
    *(runlist->last ? &runlist->last->next : &runlist->first) = task;
    runlist->last = task;
}

static void note_ends(struct dcc_runlist *runlist, struct dcc_batch *batch) {
    while (batch->ended < batch->count && dcc_task_ended(&batch->tasks[batch->ended]))
        batch->ended++;
    if (batch->ended < batch->count)
        return;
    batch->next_ended = runlist->ended;
    runlist->ended = batch;
}

void dcc_runlist_add(struct dcc_runlist *runlist, struct dcc_batch *batch) {
    for (struct dcc_task *task = batch->tasks; task < batch->tasks + batch->count; task++) {
        task->runlist = runlist;
        task->batch = batch;
        if (!dcc_task_ended(task))
            append(runlist, task);
    }
    note_ends(runlist, batch);
}

void dcc_runlist_free(struct dcc_runlist *runlist) {
    assert(!runlist->first && !runlist->lines);
    free(runlist->watches);
    *runlist = (struct dcc_runlist){0};
}

/* ---- Parked messages */

void dcc_runlist_wake(struct dcc_task *task) {
    struct dcc_task *_Atomic *woken = &task->runlist->woken;
    task->next = atomic_load_explicit(woken, memory_order_relaxed);
    while (!atomic_compare_exchange_weak(woken, &task->next, task))
        continue;
}

static struct dcc_watch *find_watch(const struct dcc_runlist *runlist,
                                    const struct dcc_mailbox *mailbox) {
    struct dcc_watch *watch = runlist->watches;
    while (watch < runlist->watches + runlist->watch_count && watch->mailbox != mailbox)
        watch++;
    return watch;
}

/* Before a task can park, since nothing may fail after that. */
static void make_room_for_watch(struct dcc_runlist *runlist, struct dcc_task *task) {
    if (runlist->watch_count < runlist->watch_capacity)
        return;
    uint32_t capacity = 2 * runlist->watch_capacity + 2;
    struct dcc_watch *grown = reallocarray(runlist->watches, capacity, sizeof *grown);
    if (grown) {
        runlist->watches = grown;
        runlist->watch_capacity = capacity;
        return;
    }
    struct dcp_error error;
    (void)dcp_fail_memory(&error);
    dcc_task_fail(task, &error);
}

static void watch_mailbox(struct dcc_runlist *runlist, struct dcc_mailbox *mailbox) {
    struct dcc_watch *watch = find_watch(runlist, mailbox);
    if (watch == runlist->watches + runlist->watch_count)
        runlist->watches[runlist->watch_count++] = (struct dcc_watch){mailbox, 0};
    watch->parked++;
}

static void take_woken(struct dcc_runlist *runlist) {
    struct dcc_task *earliest = NULL;
    for (struct dcc_task *task = atomic_exchange(&runlist->woken, NULL), *next; task; task = next) {
        next = task->next;
        task->next = earliest;
        earliest = task;
    }
    for (struct dcc_task *task = earliest, *next; task; task = next) {
        struct dcc_watch *watch = find_watch(runlist, task->op->mailbox);
        if (--watch->parked == 0)
            *watch = runlist->watches[--runlist->watch_count];
        next = task->next;
        task->parked = false;
        append(runlist, task);
    }
}

/* ---- Lines. A channel's slots become free in the order of its operations' numbers. */

/* A message of protocol 2 is parked until it has its turn, and a kernel needs no slot. */
static bool lacks_slot(const struct dcc_task *task) {
    return task->state == DCC_TASK_QUEUED && !task->op->mailbox && !task->follower &&
           !dcc_slot_is_free(task->endpoint, task->sequence);
}

static int by_endpoint(const void *first, const void *second) {
    uintptr_t left = (uintptr_t)((const struct dcc_task *)first)->endpoint;
    uintptr_t right = (uintptr_t)((const struct dcc_task *)second)->endpoint;
    return (left > right) - (left < right);
}

/* False if it must still be polled: it is the first, or it was overtaken on its way here through a
 * stream, or there is no memory. */
static bool join_line(struct dcc_runlist *runlist, struct dcc_task *task) {
    struct dcc_task **found = tsearch(task, &runlist->lines, by_endpoint);
    struct dcc_task *first = found ? *found : NULL;
    if (!first || (first != task && first->last_in_line->sequence > task->sequence))
        return false;
    if (first != task)
        first->last_in_line->behind = task;
    first->last_in_line = task;
    return first != task;
}

/* For the first of a line. Gives the task to poll next: the one behind it, or else `next`. */
static struct dcc_task *leave_line(struct dcc_runlist *runlist, struct dcc_task *task,
                                   struct dcc_task *next) {
    struct dcc_task *second = task->behind;
    if (second) {
        *(struct dcc_task **)tfind(task, &runlist->lines, by_endpoint) = second;
        second->last_in_line = task->last_in_line;
        second->next = next;
    } else {
        tdelete(task, &runlist->lines, by_endpoint);
    }
    task->behind = task->last_in_line = NULL;
    return second ? second : next;
}

/* ---- Driving */

/* Up to its first step a task goes as far as it can, and then it runs one step a poll. */
static bool drive(struct dcc_runlist *runlist, struct dcc_task *task, struct dcc_poll *poll) {
    bool moved = false;
    if (task->matching)
        make_room_for_watch(runlist, task);
    while (dcc_task_advance(task, poll)) {
        moved = true;
        if (task->state >= DCC_TASK_RUNNING)
            break;
    }
    return moved;
}

bool dcc_runlist_advance(struct dcc_runlist *runlist, struct dcc_poll *poll) {
    bool moved = false;
    poll->is_urgent |= runlist->watch_count > 0;
    for (uint32_t i = 0; !poll->glance && i < runlist->watch_count; i++)
        moved |= dcc_mailbox_advance(runlist->watches[i].mailbox, runlist, poll);
    if (runlist->watch_count && atomic_load(&runlist->woken))
        take_woken(runlist);
    struct dcc_task *task = runlist->first;
    runlist->first = runlist->last = NULL;
    for (struct dcc_task *next; task; task = next) {
        /* Once it is parked, another thread may use the link. */
        next = task->next;
        bool task_moved = drive(runlist, task, poll);
        task->batch->moved |= task_moved;
        /* A task that has parked may have let others move, or has yet to ask for a wake-up. */
        moved |= task_moved || task->parked;
        if (task->last_in_line && !lacks_slot(task))
            next = leave_line(runlist, task, next);
        else if (!task->last_in_line && lacks_slot(task) && join_line(runlist, task))
            continue;
        if (task->parked)
            watch_mailbox(runlist, task->op->mailbox);
        else if (!dcc_task_ended(task))
            append(runlist, task);
        else if (task == &task->batch->tasks[task->batch->ended])
            note_ends(runlist, task->batch);
    }
    return moved;
}
