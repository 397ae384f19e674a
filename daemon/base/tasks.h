/* Work for the loop that may be too much for one turn. A task does it in small steps, and all tasks
 * together get one slice of each turn.
 *
 * One user's tasks of one kind form a line, and run one after another. The lines take a step each
 * in rotation. So however much a user queues, others wait only for a few steps of it. */
#ifndef DCD_BASE_TASKS_H
#define DCD_BASE_TASKS_H

#include "proto/base/list.h"

#include <stdint.h>
#include <uv.h>

struct dcd_task;

struct dcd_task_kind {
    const char *name; /* for the log, such as "freeing a group" */
    /* Does at most about a millisecond's work, and returns false once none is left. NULL if `done`
     * is all there is to do. */
    bool (*step)(struct dcd_task *task);
    void (*done)(struct dcd_task *task); /* may free the task or start it again, or be NULL */
};

/* Zeros make one that is not under way. */
struct dcd_task {
    struct dcp_list link; /* in the rotation, while it is the first of its line */
    struct dcp_list line;
    const struct dcd_task_kind *kind; /* NULL unless it is under way */
    uint32_t uid;
};

void dcd_tasks_open(uv_loop_t *loop);
void dcd_tasks_close(void);
bool dcd_tasks_are_pending(void);

/* Its first step comes after the caller has returned to the loop. It must not be under way. */
void dcd_task_start(struct dcd_task *task, const struct dcd_task_kind *kind, uint32_t uid);

static inline bool dcd_task_is_under_way(const struct dcd_task *task) {
    return task->kind != NULL;
}

/* Work for a worker thread. libuv would run the callbacks of all that has finished in one go, so
 * `done` runs as a task. */
struct dcd_work;
typedef void dcd_work_callback(struct dcd_work *work);

struct dcd_work {
    uv_work_t request;
    struct dcd_task task;
    dcd_work_callback *run, *done;
};

void dcd_work_start(struct dcd_work *work, uint32_t uid, dcd_work_callback *run,
                    dcd_work_callback *done);
bool dcd_workers_are_busy(void);

#endif
