#include "daemon/base/tasks.h"

#include "daemon/base/turns.h"

#include <assert.h>

static struct {
    struct dcp_list rotation;
    uv_check_t runner; /* right after the sockets' callbacks, which start most tasks */
    uv_idle_t alarm;   /* keeps the loop from sleeping */
    size_t on_workers;
} tasks;

/* Hands its place in the rotation to the next in its line. */
static void finish(struct dcd_task *task) {
    const struct dcd_task_kind *kind = task->kind;
    if (!dcp_list_empty(&task->line))
        dcp_list_append(&task->link, &DCP_CONTAINER(task->line.next, struct dcd_task, line)->link);
    dcp_list_remove(&task->line);
    dcp_list_remove(&task->link);
    task->kind = NULL;
    if (kind->done)
        kind->done(task);
}

static void run_slice(uv_check_t *runner) {
    struct dcd_slice slice = dcd_slice_begin();
    for (struct dcd_task *task; (task = DCP_FIRST(struct dcd_task, &tasks.rotation));) {
        const struct dcd_task_kind *kind = task->kind;
        dcp_list_remove(&task->link);
        dcp_list_append(&tasks.rotation, &task->link);
        if (!kind->step || !kind->step(task))
            finish(task);
        if (!dcd_slice_goes_on(&slice, kind->name))
            break;
    }
    if (dcd_tasks_are_pending())
        return;
    uv_check_stop(runner);
    uv_idle_stop(&tasks.alarm);
}

static void stay_awake(uv_idle_t *alarm) {
    (void)alarm;
}

void dcd_tasks_open(uv_loop_t *loop) {
    dcp_list_init(&tasks.rotation);
    uv_check_init(loop, &tasks.runner);
    uv_idle_init(loop, &tasks.alarm);
}

void dcd_tasks_close(void) {
    assert(!dcd_tasks_are_pending() && !tasks.on_workers);
    uv_close((uv_handle_t *)&tasks.runner, NULL);
    uv_close((uv_handle_t *)&tasks.alarm, NULL);
}

bool dcd_tasks_are_pending(void) {
    return !dcp_list_empty(&tasks.rotation);
}

void dcd_task_start(struct dcd_task *task, const struct dcd_task_kind *kind, uint32_t uid) {
    assert(!dcd_task_is_under_way(task) && !uv_is_closing((uv_handle_t *)&tasks.runner));
    task->kind = kind;
    task->uid = uid;
    DCP_EACH (struct dcd_task, first, &tasks.rotation) {
        if (first->kind == kind && first->uid == uid) {
            dcp_list_append(&first->line, &task->line);
            return;
        }
    }
    dcp_list_init(&task->line);
    dcp_list_append(&tasks.rotation, &task->link);
    uv_check_start(&tasks.runner, run_slice);
    uv_idle_start(&tasks.alarm, stay_awake);
}

/* ---- On a worker */

static void run_work(uv_work_t *request) {
    struct dcd_work *work = DCP_CONTAINER(request, struct dcd_work, request);
    work->run(work);
}

static void conclude_work(struct dcd_task *task) {
    struct dcd_work *work = DCP_CONTAINER(task, struct dcd_work, task);
    work->done(work);
}

static void on_work_finished(uv_work_t *request, int status) {
    static const struct dcd_task_kind concluding = {"taking over from a worker", NULL,
                                                    conclude_work};
    (void)status;
    struct dcd_work *work = DCP_CONTAINER(request, struct dcd_work, request);
    tasks.on_workers--;
    dcd_task_start(&work->task, &concluding, work->task.uid);
}

void dcd_work_start(struct dcd_work *work, uint32_t uid, dcd_work_callback *run,
                    dcd_work_callback *done) {
    *work = (struct dcd_work){.task.uid = uid, .run = run, .done = done};
    tasks.on_workers++;
    uv_queue_work(tasks.runner.loop, &work->request, run_work, on_work_finished);
}

bool dcd_workers_are_busy(void) {
    return tasks.on_workers > 0;
}
