/* Who drives the work: callers that wait for it, and otherwise the progress thread. */
#include "client/lib/stream/stream.h"
#include "proto/base/quick_clock.h"
#include "proto/base/thread.h"

#include <stdlib.h>

/* A shorter wait leaves its stream to the progress thread, or nobody would see to the time-outs. */
#define SHORTEST_TAKEOVER (50 * DCP_MILLISECOND)
#define USUAL_REACH 32 /* streams; see drive_unattended */

/* ---- Commands */

static bool leaves_stream(const struct dcc_command *command) {
    return command->posted && !command->bounce;
}

/* True if there is news. A stream whose device has failed never reaches its gate, so its operations
 * fail instead. */
static bool poll_gate(dc_context *context, struct dcc_command *command, struct dcc_poll *poll,
                      struct dcp_error *error) {
    command->arrived = command->ungated || dcc_gate_is_reached(&command->gates, command->gate);
    if (!command->arrived && poll->check &&
        dcc_device_check(context->device, true, error) != DC_OK) {
        if (command->batch.request)
            dcc_request_fail(command->batch.request, error);
        command->ungated = true;
        command->arrived = true;
    }
    poll->awaits_gpu |= !command->arrived;
    poll->shares_core |= !command->arrived;
    /* A new gate restarts the quick polls, however long this thread has waited for others. */
    bool is_new = !command->watched;
    command->watched = true;
    return is_new || command->arrived;
}

/* For a stream that has work between its gates or behind them. Returns the gate to wait for next.
 */
static uint32_t take_step(struct dcc_command *command, bool has_ended, struct dcc_poll *poll) {
    const struct dcc_gates *gates = &command->gates;
    /* Its kernel could otherwise pass the last gate with an errand that it has not seen. */
    if (command->service.task && command->batch.ended == command->batch.count)
        return command->gate;
    if (command->bounce)
        return dcc_bounce_step(command->bounce, &command->batch, gates, command->gate, poll);
    if (!has_ended)
        return command->gate;
    dcc_gate_open(gates, gates->count - 1);
    return gates->count;
}

enum dcc_progress dcc_command_advance(dc_context *context, struct dcc_command *command,
                                      struct dcc_poll *poll, struct dcp_error *error) {
    struct dcc_batch *batch = &command->batch;
    const struct dcc_gates *gates = &command->gates;
    error->status = DC_OK;
    if (command->kernels)
        return dcc_kernels_advance(context, command, poll, error);
    bool moved = gates->words && !command->arrived && poll_gate(context, command, poll, error);
    if (gates->words && !command->arrived && command->gate == 0)
        return moved ? DCC_MOVED : DCC_IDLE;
    if (leaves_stream(command))
        return DCC_DONE;

    enum dcc_progress progress = dcc_batch_advance(batch, poll);
    if (command->service.desk)
        moved |= dcc_service_advance(command, poll);
    bool has_ended = progress == DCC_DONE && !command->service.task;
    bool steps = (command->bounce || command->service.desk) && !command->ungated;
    bool done = has_ended && (!steps || (command->arrived && command->gate == gates->count));
    if (steps && command->arrived && command->gate < gates->count) {
        uint32_t next = take_step(command, has_ended, poll);
        command->arrived = command->watched = next == command->gate;
        command->gate = next;
        moved |= !command->arrived;
    }
    if (!done)
        return moved || progress == DCC_MOVED ? DCC_MOVED : DCC_IDLE;

    if (gates->count && !steps)
        dcc_gate_open(gates, gates->count - 1);
    dcc_batch_retire(batch, error);
    if (command->bounce)
        dcc_bounce_end(command->bounce, gates, steps && !batch->abandoned);
    return DCC_DONE;
}

void dcc_command_free(struct dcc_command *command) {
    dcc_kernels_free(command);
    dcc_service_free(command);
    dcc_bounce_destroy(command->bounce);
    dcc_batch_close(&command->batch);
    free(command);
}

/* ---- Streams */

static void keep_first(struct dcp_error *kept, const struct dcp_error *failure) {
    if (kept->status == DC_OK && failure->status != DC_OK)
        *kept = *failure;
}

/* A post's failure goes to its own event alone. */
static void note_outcome(dc_stream *stream, const struct dcc_command *command, size_t operations,
                         const struct dcp_error *error) {
    if (command->posted) {
        keep_first(&command->completes->failure, error);
        return;
    }
    if (operations && stream->recorded)
        stream->since_event.status = DC_OK;
    stream->recorded &= operations == 0;
    keep_first(&stream->since_sync, error);
    keep_first(&stream->since_event, error);
    if (command->completes && command->completes->for_event) {
        keep_first(&command->completes->failure, &stream->since_event);
        stream->recorded = true;
    }
}

void dcc_command_end(dc_context *context, struct dcc_command *command) {
    if (command->completes)
        dcc_marker_complete(context, command->completes);
    dcc_marker_unref(command->completes);
    dcc_marker_unref(command->awaits);
    if (!command->ungated)
        dcc_fetched_free(command);
    dcc_command_free(command);
}

static void pop_command(dc_stream *stream, struct dcc_command *command, size_t operations,
                        const struct dcp_error *error) {
    note_outcome(stream, command, operations, error);
    if (stream->published) {
        dcp_queue_unlist(stream->context->wait_table, stream->published);
        atomic_fetch_add(&stream->published->completed, operations);
    }
    dcp_list_remove(&command->link);
    if (leaves_stream(command)) {
        dcc_posts_add(stream->context, command);
        dcc_posts_kick(stream->context);
    } else {
        dcc_command_end(stream->context, command);
    }
    stream->finished++;
    dcc_wake_sleepers(stream->context);
}

/* With the lock. Kernels are followed closely only while something on the host waits for them. One
 * that has itself waited for a while is looked at less and less often. */
static void pace_kernels(const dc_stream *stream, const struct dcc_command *command,
                         struct dcc_poll *poll) {
    if (!stream->waiters && stream->urgent_until <= stream->finished &&
        stream->context->streams->completion_fd < 0)
        return;
    poll->shares_core = true;
    *(command->batch.still_since ? &poll->no_doorbell : &poll->awaits_gpu) = true;
}

/* With the lock, which it drops meanwhile. True if anything moved. */
static bool drive_stream(dc_stream *stream, struct dcc_poll *poll) {
    pthread_mutex_t *lock = &stream->context->streams->lock;
    struct dcc_command *command = DCP_FIRST(struct dcc_command, &stream->queue);
    if (!command || stream->driven || dcc_marker_is_pending(command->awaits)) {
        /* The thread that drives it now may leave without asking to be woken for it. */
        poll->no_doorbell |= command && stream->driven;
        poll->shares_core |= command != NULL;
        if (poll->check && !stream->driven)
            dcc_publish_stream(stream, dcp_now());
        return false;
    }
    struct dcp_error error;
    size_t operations = command->batch.count;
    if (command->posted)
        dcc_post_update_attention(command, command->bounce && stream->blocked);
    stream->driven = true;
    pthread_mutex_unlock(lock);
    if (stream->interrupted)
        dcc_batch_interrupt(&command->batch);
    enum dcc_progress progress = dcc_command_advance(stream->context, command, poll, &error);
    /* This may return much memory, so not under the lock. Others may still look at a post. */
    if (progress == DCC_DONE && !command->posted)
        dcc_batch_close(&command->batch);
    pthread_mutex_lock(lock);
    stream->driven = false;
    if (command->kernels && progress != DCC_DONE)
        pace_kernels(stream, command, poll);
    stream->at_gate = progress != DCC_DONE && command->arrived;
    if (progress == DCC_DONE)
        pop_command(stream, command, operations, &error);
    else if (poll->check)
        dcc_publish_stream(stream, dcp_now());
    return progress != DCC_IDLE;
}

/* Drops the lock meanwhile. The program's callback may block, as Python's does on
 * the interpreter's lock, whose holder may be waiting for this very work. So the caller has left
 * its work to the progress thread. */
bool dcc_ask_program(dc_context *context) {
    dcc_progress_wanted(context);
    pthread_mutex_unlock(&context->streams->lock);
    bool interrupted = dcc_interrupted(context);
    pthread_mutex_lock(&context->streams->lock);
    return interrupted;
}

bool dcc_wait_takes_over(uint64_t deadline) {
    return deadline == DCC_NEVER || deadline > dcp_deadline(SHORTEST_TAKEOVER);
}

struct stream_wait {
    dc_stream *stream;
    uint64_t position;
    bool has_deadline, takes_over, interruptible, interrupted;
    struct dcp_queue *published;
};

static enum dcc_progress poll_stream(void *work, struct dcc_poll *poll) {
    struct stream_wait *wait = work;
    dc_stream *stream = wait->stream;
    dc_context *context = stream->context;
    pthread_mutex_lock(&context->streams->lock);
    bool moved = stream->finished < wait->position && drive_stream(stream, poll);
    if (poll->check && stream->finished < wait->position) {
        dcc_groups_update_flags(context);
        dcc_publish_waiter(stream, wait->position, !wait->has_deadline && !wait->interruptible,
                           dcp_now(), &wait->published);
        stream->drivers -= wait->takes_over;
        wait->interrupted = wait->interruptible && dcc_ask_program(context);
        stream->drivers += wait->takes_over;
    }
    bool done = wait->interrupted || stream->finished >= wait->position;
    pthread_mutex_unlock(&context->streams->lock);
    return done ? DCC_DONE : moved ? DCC_MOVED : DCC_IDLE;
}

dc_status dcc_stream_await(dc_stream *stream, uint64_t position, uint64_t deadline,
                           bool interruptible) {
    dc_context *context = stream->context;
    if (stream->finished >= position)
        return DC_OK;
    struct stream_wait wait = {.stream = stream,
                               .position = position,
                               .has_deadline = deadline != DCC_NEVER,
                               .takes_over = dcc_wait_takes_over(deadline),
                               .interruptible = interruptible && context->options.interrupted};
    stream->drivers += wait.takes_over;
    stream->waiters++;
    stream->blocked += !wait.has_deadline;
    pthread_mutex_unlock(&context->streams->lock);
    bool ended = dcc_wait(context, poll_stream, &wait, deadline);
    pthread_mutex_lock(&context->streams->lock);
    dcc_unpublish(context, &wait.published);
    stream->waiters--;
    stream->blocked -= !wait.has_deadline;
    stream->drivers -= wait.takes_over;
    if (!dcp_list_empty(&stream->queue))
        dcc_progress_wanted(context);
    return wait.interrupted ? DC_ERR_ABORTED : ended ? DC_OK : DC_PENDING;
}

struct catching_up {
    struct dcc_streams *streams;
    uint32_t number;
};

/* It finds the stream anew each time, since another thread may destroy it. */
static enum dcc_progress poll_ended_kernels(void *work, struct dcc_poll *poll) {
    const struct catching_up *which = work;
    enum dcc_progress progress = DCC_DONE;
    pthread_mutex_lock(&which->streams->lock);
    dc_stream *stream = dcc_next_busy(which->streams, NULL);
    while (stream && stream->number != which->number)
        stream = dcc_next_busy(which->streams, stream);
    if (stream && drive_stream(stream, poll)) {
        progress = DCC_MOVED;
    } else if (stream && !dcp_list_empty(&stream->queue) &&
               (stream->driven ||
                dcc_kernels_have_ended(DCP_FIRST(struct dcc_command, &stream->queue)))) {
        poll->no_doorbell = poll->shares_core = true;
        progress = DCC_IDLE;
    }
    pthread_mutex_unlock(&which->streams->lock);
    return progress;
}

/* A message also needs its peer's library, which may be stopped. */
void dcc_stream_catch_up(dc_context *context, uint32_t number) {
    dcc_wait(context, poll_ended_kernels, &(struct catching_up){context->streams, number},
             dcp_deadline(DCP_SECOND));
}

/* ---- Blocking calls */

struct blocking_call {
    struct dcp_list link; /* among those that are handed over, until its batch has ended */
    bool driven;          /* by the progress thread */
    struct dcc_batch *batch;
    bool interruptible;
    struct dcp_queue *published;
};

static bool hand_over_and_ask(dc_context *context, struct blocking_call *call) {
    struct dcc_streams *streams = context->streams;
    struct dcp_error ignored; /* without the thread, the batch just pauses */
    pthread_mutex_lock(&streams->lock);
    dcc_progress_start(context, &ignored);
    dcp_list_append(&streams->handed_over, &call->link);
    /* The callback may submit what another rank waits for, so no cycle is certain meanwhile. */
    bool was_sole = call->published && dcp_queue_set_sole(call->published, false);
    bool interrupted = dcc_ask_program(context);
    if (was_sole)
        dcp_queue_set_sole(call->published, true);
    dcp_list_remove(&call->link);
    while (call->driven) {
        pthread_mutex_unlock(&streams->lock);
        sched_yield();
        pthread_mutex_lock(&streams->lock);
    }
    pthread_mutex_unlock(&streams->lock);
    return interrupted;
}

static enum dcc_progress poll_blocking_call(void *work, struct dcc_poll *poll) {
    struct blocking_call *call = work;
    if (poll->check && call->interruptible &&
        hand_over_and_ask(call->batch->request->context, call)) {
        dcc_batch_interrupt(call->batch);
        call->interruptible = false;
    }
    enum dcc_progress progress = dcc_batch_advance(call->batch, poll);
    if (poll->check && progress != DCC_DONE)
        dcc_publish_batch(call->batch, DCP_QUEUE_THREAD, dcp_now(), &call->published);
    return progress;
}

static dc_status complete_batch(dc_context *context, struct dcc_batch *batch) {
    struct blocking_call call = {.batch = batch, .interruptible = context->options.interrupted};
    dcc_wait(context, poll_blocking_call, &call, DCC_NEVER);
    dcc_unpublish(context, &call.published);
    dc_status status = dcc_batch_retire(batch, dcc_error());
    dcc_batch_close(batch);
    return status;
}

__attribute__((noinline)) static dc_status run_as_batch(dc_request *request,
                                                        struct dcc_batch *batch) {
    struct dcc_task *many = NULL;
    if (request->count > DCC_SMALL_BATCH &&
        !(batch->tasks = many = malloc(request->count * sizeof *many)))
        return dcp_fail_memory(dcc_error());
    dc_status status = dcc_batch_open(batch, request, DCC_CALLING_THREAD);
    if (status == DC_OK && (status = dcc_batch_claim(batch, DCC_CALLING_THREAD)) != DC_OK)
        dcc_batch_close(batch);
    if (status == DC_OK) {
        dcc_batch_enlist(batch);
        status = complete_batch(request->context, batch);
    }
    free(many);
    return status;
}

dc_status dcc_run_blocking(dc_request *request) {
    struct dcc_task tasks[DCC_SMALL_BATCH];
    struct dcc_batch batch;
    batch.tasks = tasks;
    enum dcc_small_result result =
        request->small ? dcc_small_run(request, &batch) : DCC_SMALL_DECLINED;
    if (result == DCC_SMALL_DONE)
        return DC_OK;
    return result == DCC_SMALL_DECLINED ? run_as_batch(request, &batch)
                                        : complete_batch(request->context, &batch);
}

/* ---- The progress thread */

static bool is_unattended(const dc_stream *stream) {
    return !stream->drivers && !dcp_list_empty(&stream->queue);
}

static bool are_unattended(const struct dcc_posts *posts) {
    return posts->count && !posts->drivers;
}

static bool has_work(const dc_context *context) {
    struct dcc_streams *streams = context->streams;
    streams->is_lingering =
        streams->lingers_until && !streams->stopping && dcp_quick_now() < streams->lingers_until;
    for (dc_stream *stream = dcc_next_busy(context->streams, NULL), *next; stream; stream = next) {
        next = dcc_next_busy(context->streams, stream);
        if (is_unattended(stream))
            return true;
        if (dcp_list_empty(&stream->queue))
            dcc_stream_requeue(stream);
    }
    return !dcp_list_empty(&streams->handed_over) || are_unattended(&streams->posts) ||
           dcc_graphs_exist(context) || streams->is_lingering;
}

/* With the lock, which it drops meanwhile. A caller may then take its batch back. */
static bool drive_handed_over(struct dcc_streams *streams, struct dcc_poll *poll) {
    bool moved = false;
    for (struct blocking_call *call = DCP_FIRST(struct blocking_call, &streams->handed_over), *next;
         call; call = next) {
        call->driven = true;
        pthread_mutex_unlock(&streams->lock);
        enum dcc_progress progress = dcc_batch_advance(call->batch, poll);
        pthread_mutex_lock(&streams->lock);
        call->driven = false;
        bool taken_back = dcp_list_empty(&call->link);
        next = taken_back ? NULL : DCP_NEXT(struct blocking_call, call, &streams->handed_over);
        if (progress == DCC_DONE)
            dcp_list_remove(&call->link);
        moved |= taken_back || progress != DCC_IDLE;
    }
    return moved;
}

/* With the lock, which it drops meanwhile. Work tends to end in the order in which it began, so a
 * pass looks only at the streams in front, and each pass in which nothing moves reaches twice as
 * far. Passes over all of them would cost the square of their number. */
static bool drive_unattended(struct dcc_streams *streams, struct dcc_poll *poll) {
    size_t reach = dcp_max(streams->reach, USUAL_REACH), polled = 0;
    uint64_t pass = ++streams->passes;
    bool moved = false;
    int served = 0;
    dc_stream *stream = dcc_next_busy(streams, NULL);
    while (stream && (poll->check || (polled < reach && (!moved || stream->priority == served)))) {
        uint64_t finished = stream->finished;
        if (stream->polled_in != pass && is_unattended(stream)) {
            stream->polled_in = pass;
            polled++;
            if (drive_stream(stream, poll)) {
                moved = true;
                served = stream->priority;
                reach = polled + USUAL_REACH;
            }
        }
        /* Not before: the next stream may be freed while the lock is dropped. */
        dc_stream *next = dcc_next_busy(streams, stream);
        if (stream->finished != finished || dcp_list_empty(&stream->queue))
            dcc_stream_requeue(stream);
        stream = next;
    }
    /* The streams beyond have not asked to be woken. */
    poll->no_doorbell |= stream != NULL;
    streams->reach = moved ? 0 : stream ? 2 * reach : dcp_max(reach, polled);
    return moved;
}

static enum dcc_progress poll_everything(void *work, struct dcc_poll *poll) {
    dc_context *context = work;
    struct dcc_streams *streams = context->streams;
    poll->shares_core = true; /* with the program's own work */
    pthread_mutex_lock(&streams->lock);
    bool moved = drive_unattended(streams, poll);
    moved |= drive_handed_over(streams, poll);
    moved |= are_unattended(&streams->posts) && dcc_posts_drive(context, poll);
    if (poll->check)
        dcc_groups_update_flags(context);
    bool more = has_work(context);
    poll->at_leisure |= streams->is_lingering;
    pthread_mutex_unlock(&streams->lock);
    moved |= dcc_graphs_advance(context, poll);
    if (!moved && context->collectives)
        context->idle_polls++;
    return !more ? DCC_DONE : moved ? DCC_MOVED : DCC_IDLE;
}

/* This thread ends only with its context or its process, so it can tell the daemon of the latter.
 */
static void hold_lifeline(dc_context *context) {
    struct dcp_lifeline_holder *holder = &context->streams->lifeline_holder;
    if (context->daemon.welcome.version == 1 || !dcp_lifeline_holder_init(holder))
        return;
    dcp_lifeline_hold(holder, &context->wait_table->lifeline);
    dcp_hint(&context->daemon, DCP_WATCH, NULL, 0);
}

static void *progress_main(void *argument) {
    dc_context *context = argument;
    struct dcc_streams *streams = context->streams;
    hold_lifeline(context);
    pthread_mutex_lock(&streams->lock);
    while (!streams->stopping) {
        if (!has_work(context)) {
            pthread_cond_wait(&streams->wanted, &streams->lock);
            continue;
        }
        pthread_mutex_unlock(&streams->lock);
        dcc_wait(context, poll_everything, context, DCC_NEVER);
        pthread_mutex_lock(&streams->lock);
    }
    pthread_mutex_unlock(&streams->lock);
    dcp_lifeline_release(&streams->lifeline_holder);
    return NULL;
}

dc_status dcc_progress_start(dc_context *context, struct dcp_error *error) {
    struct dcc_streams *streams = context->streams;
    if (!streams->started)
        DCP_TRY(dcp_thread_start(&streams->thread, "dc-progress", progress_main, context, error));
    streams->started = true;
    return DC_OK;
}

void dcc_progress_wanted(dc_context *context) {
    pthread_cond_signal(&context->streams->wanted);
    dcc_wake_sleepers(context);
}
