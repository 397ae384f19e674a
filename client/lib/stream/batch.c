#include "client/lib/stream/batch.h"

#include "client/lib/stream/listing.h"

#include <stdlib.h>

#define REPORT_PERIOD (400 * DCP_MILLISECOND)
#define CHECKED_TASKS 64 /* the rest get their turn as these end */

struct dcc_batch *dcc_batch_create(size_t count) {
    if (count > (SIZE_MAX - sizeof(struct dcc_batch)) / sizeof(struct dcc_task))
        return NULL;
    struct dcc_batch *batch = malloc(sizeof *batch + count * sizeof(struct dcc_task));
    if (batch)
        *batch = (struct dcc_batch){.tasks = (struct dcc_task *)(batch + 1), .count = count};
    return batch;
}

void dcc_batch_enlist(struct dcc_batch *batch) {
    for (size_t i = 0; i < batch->count; i++)
        dcc_task_enlist(&batch->tasks[i]);
}

void dcc_batch_discard(struct dcc_batch *batch, dc_context *context) {
    pthread_mutex_lock(&context->lock);
    dcc_mark_release(batch->awaits);
    dcc_mark_release(batch->completes);
    pthread_mutex_unlock(&context->lock);
    for (size_t i = 0; i < batch->count; i++)
        dcc_task_discard(&batch->tasks[i], context);
    free(batch);
}

void dcc_batch_fail(struct dcc_batch *batch, const struct dcp_error *error) {
    for (size_t i = 0; i < batch->count; i++) {
        dc_group *group = batch->tasks[i].channel->group;
        struct dcp_error named;
        dcp_error_set(&named, (dc_status)error->status, "%s, on rank %u: %s", group->roster.title,
                      group->join.rank, error->text);
        named.rank = (int32_t)group->join.rank;
        dcc_group_fail(group, &named);
    }
}

void dcc_batch_interrupt(struct dcc_batch *batch) {
    for (size_t i = batch->ended; i < batch->count; i++)
        if (!dcc_task_ended(&batch->tasks[i]))
            dc_group_abort(batch->tasks[i].channel->group, "its call was interrupted");
}

static void check(struct dcc_batch *batch, uint64_t now) {
    if (batch->moved || !batch->still_since)
        batch->still_since = now;
    batch->moved = false;
    bool report = now - batch->last_report >= REPORT_PERIOD;
    if (report)
        batch->last_report = now;
    for (size_t i = batch->ended, checked = 0; i < batch->count && checked < CHECKED_TASKS; i++) {
        if (dcc_task_ended(&batch->tasks[i]))
            continue;
        dcc_task_check(&batch->tasks[i], now - batch->still_since, report);
        checked++;
    }
    if (!batch->on_stream)
        dcc_list_batch(batch, now);
}

enum dcc_pulse dcc_batch_advance(void *work, struct dcc_turn *turn) {
    struct dcc_batch *batch = work;
    bool moved = false;
    for (size_t i = batch->ended; i < batch->count; i++) {
        struct dcc_task *task = &batch->tasks[i];
        /* Up to its first step, a task goes as far as it can. Steps take turns with other work. */
        for (bool again = !dcc_task_ended(task); again; again &= task->state < DCC_RUNNING) {
            again = dcc_task_advance(task, turn);
            moved |= again;
        }
        if (i == batch->ended && dcc_task_ended(task))
            batch->ended++;
    }
    if (batch->ended == batch->count) {
        if (batch->listed)
            dcc_list_end(batch->tasks[0].channel->group->context, &batch->listed);
        return DCC_DONE;
    }
    batch->moved |= moved;
    if (turn->check)
        check(batch, dcp_now());
    return moved ? DCC_MOVED : DCC_IDLE;
}

dc_status dcc_batch_retire(struct dcc_batch *batch, struct dcp_error *error) {
    dc_status status = DC_OK;
    for (size_t i = 0; i < batch->count; i++) {
        if (status == DC_OK && batch->tasks[i].state != DCC_SUCCEEDED) {
            dcc_task_error(&batch->tasks[i], error);
            status = (dc_status)error->status;
        }
        dcc_task_retire(&batch->tasks[i]);
    }
    return status;
}
