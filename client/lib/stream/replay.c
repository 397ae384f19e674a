#include "client/lib/stream/replay.h"

#include "client/lib/stream/stage.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* What a run changes in a task. */
struct original {
    uint64_t index; /* among the capture's operations at its end of the channel */
    struct dcp_record *record;
};

struct replay {
    struct dcp_list link;
    dc_stream stream;        /* has the gate and the staging memory, and no queue */
    struct dcc_batch *batch; /* NULL once one of its groups is destroyed */
    uint64_t launches;
    bool running;
    struct original originals[];
};

static void drop_batch(struct replay *replay) {
    for (size_t i = 0; replay->batch && i < replay->batch->count; i++) {
        dcc_task_discard(&replay->batch->tasks[i], replay->stream.context);
        free(replay->originals[i].record);
    }
    free(replay->batch);
    replay->batch = NULL;
}

static void destroy(struct replay *replay) {
    drop_batch(replay);
    dcc_memory_release(replay->stream.stage);
    if (replay->stream.device)
        dcc_device_stream_destroy(replay->stream.device);
    free(replay);
}

/* ---- Capturing */

static dc_status keep_task(struct dcc_task *task, struct original *original, uint64_t capture,
                           struct dcp_error *error) {
    struct dcc_channel *channel = NULL;
    DCP_TRY(dcc_channel_of_capture(task->channel, capture, &channel, error));
    task->end = &channel->ends[task->end - task->channel->ends];
    task->channel = channel;
    original->record = malloc(dcp_record_size(task->record));
    if (!original->record)
        return dcp_fail_memory(error);
    memcpy(original->record, task->record, dcp_record_size(task->record));
    return DC_OK;
}

static dc_status enqueue_gate(struct replay *replay, dc_stream *stream, uint64_t capture,
                              struct dcc_stage *stage, struct dcp_error *error) {
    struct dcc_batch *batch = replay->batch;
    DCP_TRY(dcc_device_stream_for_graph(stream->device, &replay->stream.device, error));
    DCP_TRY(dcc_stage_in(&replay->stream, batch, stage, error));
    for (size_t i = 0; i < batch->count; i++)
        DCP_TRY(keep_task(&batch->tasks[i], &replay->originals[i], capture, error));
    DCP_TRY(dcc_gate_enqueue(replay->stream.device, true, &batch->gate, error));
    for (size_t i = 0; i < batch->count; i++)
        replay->originals[i].index = atomic_fetch_add(&batch->tasks[i].end->next, 1);
    return DC_OK;
}

dc_status dcc_replay_capture(dc_stream *stream, struct dcc_batch *batch, uint64_t capture) {
    dc_context *context = stream->context;
    struct replay *replay = calloc(1, sizeof *replay + batch->count * sizeof *replay->originals);
    if (!replay) {
        dcc_batch_discard(batch, context);
        return dcp_fail_memory(dcc_error());
    }
    replay->stream.context = context;
    replay->batch = batch;
    struct dcc_stage stage = {0};
    dc_status status = enqueue_gate(replay, stream, capture, &stage, dcc_error());
    if (status == DC_OK)
        status = dcc_stage_out(&replay->stream, &stage, dcc_error());
    else
        drop_batch(replay);
    free(stage.copies);
    if (!replay->stream.device) {
        destroy(replay);
        return status;
    }
    /* Even after a failure the graph may name its memory, so it stays for as long as the graph. */
    pthread_mutex_lock(&context->replay_lock);
    dcp_list_append(&context->replays, &replay->link);
    atomic_fetch_add(&context->replay_count, 1);
    pthread_mutex_unlock(&context->replay_lock);
    pthread_mutex_lock(&context->lock);
    dcc_progress_wanted(context);
    pthread_mutex_unlock(&context->lock);
    return status;
}

/* ---- Replaying */

static void begin(struct replay *replay) {
    struct dcc_batch *batch = replay->batch;
    for (size_t i = 0; i < batch->count; i++) {
        struct dcc_task *task = &batch->tasks[i];
        const struct original *original = &replay->originals[i];
        memcpy(task->record, original->record, dcp_record_size(original->record));
        atomic_fetch_add(&task->channel->group->pending, 1);
        /* The capture has ended, so the count of its operations is final. */
        task->sequence = replay->launches * atomic_load(&task->end->next) + original->index;
    }
    *batch = (struct dcc_batch){.tasks = batch->tasks, .count = batch->count, .gate = batch->gate};
    replay->launches++;
    replay->running = true;
}

static bool advance(struct replay *replay, struct dcc_turn *turn) {
    struct dcc_device_stream *gate = replay->stream.device;
    struct dcc_batch *batch = replay->batch;
    if (!replay->running && !dcc_gate_reached(gate, DCC_GRAPH_GATE)) {
        struct dcp_error error;
        if (batch && turn->check && dcc_device_stream_check(gate, &error) != DC_OK)
            dcc_batch_fail(batch, &error);
        turn->polls = true;
        return false;
    }
    if (batch && !replay->running)
        begin(replay);
    enum dcc_pulse pulse = batch ? dcc_batch_advance(batch, turn) : DCC_DONE;
    if (pulse != DCC_DONE)
        return pulse == DCC_MOVED;
    dcc_gate_open(gate, DCC_GRAPH_GATE);
    for (size_t i = 0; batch && i < batch->count; i++)
        dcc_task_rewind(&batch->tasks[i]);
    replay->running = false;
    return true;
}

static void unlist(dc_context *context, struct replay *replay) {
    dcp_list_remove(&replay->link);
    atomic_fetch_sub(&context->replay_count, 1);
    destroy(replay);
}

bool dcc_replays_advance(dc_context *context, struct dcc_turn *turn) {
    if (!atomic_load(&context->replay_count))
        return false;
    bool moved = false;
    pthread_mutex_lock(&context->replay_lock);
    DCP_EACH (struct replay, replay, &context->replays) {
        if (!replay->running && dcc_device_graph_is_gone(replay->stream.device))
            unlist(context, replay);
        else
            moved |= advance(replay, turn);
    }
    pthread_mutex_unlock(&context->replay_lock);
    return moved;
}

/* NULL stands for any group. */
static bool uses(const struct replay *replay, const dc_group *group) {
    for (size_t i = 0; replay->batch && i < replay->batch->count; i++)
        if (!group || replay->batch->tasks[i].channel->group == group)
            return true;
    return false;
}

/* Drops the group's batches that are not running, if `dropping`. Says whether any are left. */
static bool sift(dc_context *context, const dc_group *group, bool dropping) {
    bool left = false;
    pthread_mutex_lock(&context->replay_lock);
    DCP_EACH (struct replay, replay, &context->replays) {
        if (dropping && uses(replay, group) && !replay->running)
            drop_batch(replay);
        left |= uses(replay, group);
    }
    pthread_mutex_unlock(&context->replay_lock);
    return left;
}

/* Only the driver knows of launches that have yet to reach their gates. */
static void drop_batches(dc_context *context, const dc_group *group) {
    if (group ? sift(context, group, false) : atomic_load(&context->replay_count) > 0)
        dcc_device_synchronize(context->device);
    while (sift(context, group, true))
        usleep(1000);
}

void dcc_replays_leave(dc_group *group) {
    drop_batches(group->context, group);
}

void dcc_replays_close(dc_context *context) {
    drop_batches(context, NULL);
    pthread_mutex_lock(&context->replay_lock);
    DCP_EACH (struct replay, replay, &context->replays)
        unlist(context, replay);
    pthread_mutex_unlock(&context->replay_lock);
}
