#include "client/lib/stream/stream.h"

#include "proto/base/quick_clock.h"

#include <stdlib.h>

#define QUEUE_LIMIT 1024
#define LINGERING_TIME (100 * DCP_MILLISECOND)

/* Takes `device`. */
static dc_status add_stream(dc_context *context, int priority, struct dcc_device_stream *device,
                            dc_stream **result) {
    struct dcc_streams *streams = context->streams;
    dc_stream *stream = malloc(sizeof *stream);
    struct dcc_staging *staging = dcc_staging_create(context);
    pthread_mutex_lock(&streams->lock);
    dc_status status =
        stream && staging ? dcc_progress_start(context, dcc_error()) : dcp_fail_memory(dcc_error());
    if (status == DC_OK) {
        *stream = (dc_stream){.context = context,
                              .number = device && !streams->null_stream ? 0 : ++streams->made,
                              .priority = priority,
                              .device = device,
                              .staging = staging,
                              .push_lock = PTHREAD_MUTEX_INITIALIZER};
        status = dcc_busy_register(stream) ? DC_OK : dcp_fail_memory(dcc_error());
    }
    if (status == DC_OK) {
        stream->published = dcp_queue_take(context->wait_table, DCP_QUEUE_STREAM);
        dcp_list_init(&stream->queue);
        if (stream->published) {
            stream->published->stream = stream->number;
            stream->published->priority = priority;
        }
        dcp_list_append(&streams->all, &stream->link);
        *result = stream;
    }
    pthread_mutex_unlock(&streams->lock);
    if (status != DC_OK) {
        free(stream);
        dcc_staging_destroy(staging);
        if (device)
            dcc_device_stream_destroy(device);
    }
    return status;
}

dc_status dc_stream_create(dc_context *context, const dc_stream_options *options,
                           dc_stream **stream) {
    DCC_REQUIRE(stream);
    *stream = NULL;
    DCP_TRY(dcc_context_check(context));
    dc_stream_options read;
    DCP_TRY(dcc_read_struct(&read, sizeof read, options, "dc_stream_options"));
    if (read.flags)
        return dcc_invalid("dc_stream_options.flags has unknown bits: %#x", read.flags);
    struct dcc_device_stream *device = NULL;
    if (context->device)
        DCP_TRY(dcc_device_stream_create(context->device, read.priority, &device, dcc_error()));
    return add_stream(context, read.priority, device, stream);
}

dc_status dcc_stream_create_on_host(dc_context *context, dc_stream **stream) {
    return add_stream(context, 0, NULL, stream);
}

dc_status dc_stream_adopt(dc_context *context, void *cuda_stream, dc_stream **stream) {
    DCC_REQUIRE(stream);
    *stream = NULL;
    DCP_TRY(dcc_context_check(context));
    if (!context->device)
        return dcc_invalid("dc_stream_adopt: a host context has no CUDA streams");
    struct dcc_device_stream *device = NULL;
    DCP_TRY(dcc_device_stream_adopt(context->device, cuda_stream, &device, dcc_error()));
    return add_stream(context, 0, device, stream);
}

dc_status dc_stream_native(dc_context *context, dc_stream *stream, void **cuda_stream) {
    DCC_REQUIRE(cuda_stream);
    DCP_TRY(dcc_context_check(context));
    DCP_TRY(dcc_stream_resolve(context, &stream));
    if (!context->device)
        return dcc_invalid("dc_stream_native: a host context has no CUDA streams");
    *cuda_stream = dcc_device_stream_native(stream->device);
    return DC_OK;
}

/* ---- Queueing */

static dc_status await_room(dc_stream *stream) {
    pthread_mutex_lock(&stream->context->streams->lock);
    uint64_t position = stream->pushed < QUEUE_LIMIT ? 0 : stream->pushed - QUEUE_LIMIT + 1;
    dc_status status = dcc_stream_await(stream, position, DCC_NEVER, true);
    pthread_mutex_unlock(&stream->context->streams->lock);
    return status == DC_OK ? DC_OK : dcc_fail_interrupted(dcc_error());
}

/* The driver has refused a gate of the latest command. Its operations fail, and it ends without
 * waiting for the stream. If the device has failed, it may have ended already. */
static void ungate_latest(dc_stream *stream, const dc_request *request) {
    if (request)
        dcc_request_fail(request, dcc_error());
    pthread_mutex_lock(&stream->context->streams->lock);
    if (!dcp_list_empty(&stream->queue))
        DCP_CONTAINER(stream->queue.previous, struct dcc_command, link)->ungated = true;
    dcc_progress_wanted(stream->context);
    pthread_mutex_unlock(&stream->context->streams->lock);
}

/* Nothing but gates keeps the work of such a stream in order, so one goes on either side. */
static dc_status keep_order(dc_stream *stream) {
    struct dcc_gates gates = {0};
    if (!dcc_device_stream_is_per_thread(stream->device))
        return DC_OK;
    dcc_gates_number(stream->device, &gates);
    return dcc_gates_enqueue(stream->device, gates, dcc_error());
}

static dc_status launch_kernels(dc_stream *stream, const struct dcc_command *command) {
    DCP_TRY(keep_order(stream));
    DCP_TRY(dcc_kernels_launch(stream, command, NULL, NULL, NULL));
    return keep_order(stream);
}

void dcc_stream_hurry(dc_stream *stream, uint64_t position) {
    if (stream->urgent_until <= stream->finished && stream->context->collectives)
        dcc_progress_wanted(stream->context);
    stream->urgent_until = dcp_max(stream->urgent_until, position);
}

/* With the streams' lock, for a command that has just been queued. */
static void call_for_progress(dc_stream *stream, const struct dcc_command *command) {
    struct dcc_streams *streams = stream->context->streams;
    bool is_first = stream->pushed == stream->finished + 1;
    if (is_first)
        dcc_stream_requeue(stream);
    if (stream->device && (command->gates.count || command->posted))
        dcc_stream_hurry(stream, stream->pushed);
    if (command->kernels)
        streams->lingers_until = dcp_quick_now() + LINGERING_TIME;
    if (is_first && !(command->kernels && streams->is_lingering))
        dcc_progress_wanted(stream->context);
}

/* Takes the command. It is queued before its gates are enqueued, so that it runs and times out even
 * if the driver keeps this thread until they are open. */
static dc_status push_command(dc_stream *stream, struct dcc_command *command) {
    dc_context *context = stream->context;
    const dc_request *request = command->batch.request;
    pthread_mutex_lock(&stream->push_lock);
    bool has_kernels = command->kernels != NULL;
    atomic_init(&command->is_launching, has_kernels);
    if (has_kernels)
        dcc_kernels_begin(command);
    else if (stream->device)
        dcc_gates_number(stream->device, &command->gates);
    struct dcc_gates gates = command->gates;
    dcc_batch_enlist(&command->batch);
    pthread_mutex_lock(&context->streams->lock);
    dcp_list_append(&stream->queue, &command->link);
    stream->pushed++;
    call_for_progress(stream, command);
    if (stream->published)
        atomic_fetch_add(&stream->published->submitted, command->batch.count);
    if (command->completes)
        command->completes->position = stream->pushed;
    if (command->awaits && command->awaits->post) {
        command->awaits->post->holds_a_stream = true;
        dcc_post_count_waiter(command->awaits, DCC_NEVER, 1);
    }
    pthread_mutex_unlock(&context->streams->lock);
    dc_status status = has_kernels      ? launch_kernels(stream, command)
                       : stream->device ? dcc_gates_enqueue(stream->device, gates, dcc_error())
                                        : DC_OK;
    if (status != DC_OK)
        ungate_latest(stream, request);
    if (has_kernels)
        command->is_launching = false;
    pthread_mutex_unlock(&stream->push_lock);
    return status;
}

static dc_status allocate_command(size_t count, struct dcc_command **command) {
    *command = malloc(sizeof **command + count * sizeof(struct dcc_task));
    if (!*command)
        return dcp_fail_memory(dcc_error());
    **command = (struct dcc_command){.batch.tasks = (*command)->tasks};
    return DC_OK;
}

/* With room for `count` tasks. Gives the capture that the stream is in, or else waits for room. */
static dc_status create_command(dc_stream *stream, size_t count, uint64_t *capture,
                                struct dcc_command **command) {
    if (stream->device)
        DCP_TRY(dcc_device_stream_capture(stream->device, capture, dcc_error()));
    if (*capture && !count)
        return dcc_invalid("a stream that is being captured into a graph cannot be synchronised "
                           "or record a dc_event; order streams with dc_stream_wait_stream");
    if (!*capture)
        DCP_TRY(await_room(stream));
    DCP_TRY(allocate_command(count, command));
    (*command)->gates.count = count && stream->device;
    return DC_OK;
}

static dc_status claim_and_stage(dc_stream *stream, struct dcc_command *command) {
    /* The program may have learnt from CUDA that the request's previous start has ended. */
    const dc_request *request = command->batch.request;
    if (stream->context->collectives && request->running && request->stream != stream->number)
        dcc_stream_catch_up(stream->context, request->stream);
    DCP_TRY(dcc_batch_claim(&command->batch, stream->number));
    if (!command->posted)
        DCP_TRY(dcc_kernels_choose(command, false, dcc_error()));
    dcc_service_choose(command);
    DCP_TRY(dcc_fetch(stream, command, dcc_error()));
    if (!command->batch.request->staged || command->kernels)
        return DC_OK;
    DCP_TRY(dcc_bounce_create(command->batch.request->ops, command->batch.count, stream->staging,
                              &command->gates, &command->bounce, dcc_error()));
    dcc_bounce_begin(command->bounce, command->tasks);
    return DC_OK;
}

dc_status dcc_stream_start(dc_stream *stream, dc_request *request) {
    uint64_t capture = 0;
    struct dcc_command *command = NULL;
    DCP_TRY(dcc_context_check(stream->context));
    DCP_TRY(create_command(stream, request->count, &capture, &command));
    dc_status status = dcc_batch_open(&command->batch, request, stream->number);
    if (status == DC_OK && capture)
        return dcc_graph_capture(stream, command, capture);
    if (status == DC_OK && (status = claim_and_stage(stream, command)) == DC_OK)
        return push_command(stream, command);
    dcc_command_free(command);
    return status;
}

static dc_status open_post(struct dcc_command *command, dc_request *request, uint32_t stream,
                           struct dcc_marker *marker) {
    DCP_TRY(dcc_batch_open(&command->batch, request, stream));
    command->batch.attention = DCC_IGNORED;
    command->posted = true;
    command->completes = marker;
    command->gates.count = request->staged;
    return DC_OK;
}

static void adopt_marker(struct dcc_command *command) {
    dcc_marker_ref(command->completes)->post = command;
}

static dc_status post_at_once(dc_request *request, struct dcc_marker *marker) {
    dc_context *context = request->context;
    pthread_mutex_t *lock = &context->streams->lock;
    struct dcc_command *command = NULL;
    pthread_mutex_lock(lock);
    dc_status status = dcc_progress_start(context, dcc_error());
    pthread_mutex_unlock(lock);
    DCP_TRY(status);
    DCP_TRY(allocate_command(request->count, &command));
    if ((status = open_post(command, request, DCC_CALLING_THREAD, marker)) != DC_OK) {
        dcc_command_free(command);
        return status;
    }
    adopt_marker(command);
    dcc_batch_enlist(&command->batch);
    pthread_mutex_lock(lock);
    dcc_posts_add(context, command);
    /* A small message may end right here, and wake no thread. In protocol 1 a look may also
     * run a step of a large one. */
    if (request->ops->mailbox)
        dcc_posts_drive(context, &(struct dcc_poll){.glance = true});
    dcc_posts_kick(context);
    pthread_mutex_unlock(lock);
    return DC_OK;
}

static dc_status post_on(dc_stream *stream, dc_request *request, struct dcc_marker *marker) {
    struct dcc_command *command = NULL;
    DCP_TRY(await_room(stream));
    DCP_TRY(allocate_command(request->count, &command));
    dc_status status = open_post(command, request, stream->number, marker);
    if (status == DC_OK && (status = claim_and_stage(stream, command)) == DC_OK) {
        marker->stream = stream;
        adopt_marker(command);
        return push_command(stream, command);
    }
    dcc_command_free(command);
    return status;
}

dc_status dcc_stream_post(dc_stream *stream, dc_request *request, struct dcc_marker *marker) {
    if (!stream)
        return post_at_once(request, marker);
    uint64_t capture = 0;
    if (stream->device)
        DCP_TRY(dcc_device_stream_capture(stream->device, &capture, dcc_error()));
    if (capture)
        return dcc_invalid("dc_post: a graph cannot hold posted operations; use dc_submit");
    if (!request->staged)
        return post_on(stream, request, marker);
    dc_stream *side = NULL;
    DCP_TRY(dcc_side_stream_take(stream, request, &side));
    dc_status status = post_on(side, request, marker);
    dcc_side_stream_give(side);
    return status;
}

dc_status dcc_stream_push_markers(dc_stream *stream, struct dcc_marker *awaits,
                                  struct dcc_marker *completes) {
    uint64_t capture = 0;
    struct dcc_command *command = NULL;
    DCP_TRY(create_command(stream, 0, &capture, &command));
    command->gates.count = awaits && stream->device;
    pthread_mutex_lock(&stream->context->streams->lock);
    command->awaits = dcc_marker_ref(awaits);
    command->completes = dcc_marker_ref(completes);
    pthread_mutex_unlock(&stream->context->streams->lock);
    return push_command(stream, command);
}

/* ---- Draining */

dc_status dc_stream_sync(dc_context *context, dc_stream *stream) {
    DCP_TRY(dcc_context_check(context));
    DCP_TRY(dcc_stream_resolve(context, &stream));
    if (!stream)
        return DC_OK;
    /* An empty command stands for the work that the program queued by itself. */
    if (stream->device)
        DCP_TRY(dcc_stream_push_markers(stream, NULL, NULL));
    pthread_mutex_lock(&context->streams->lock);
    dc_status status = DC_OK;
    if (dcc_stream_await(stream, stream->pushed, DCC_NEVER, true) == DC_OK) {
        status = dcc_report(&stream->since_sync, NULL);
        stream->since_sync.status = DC_OK;
    } else {
        status = dcc_fail_interrupted(dcc_error());
    }
    pthread_mutex_unlock(&context->streams->lock);
    return status;
}

/* Returns with the streams' lock held. */
static void drain(dc_stream *stream) {
    pthread_mutex_t *lock = &stream->context->streams->lock;
    pthread_mutex_lock(lock);
    if (dcc_stream_await(stream, stream->pushed, DCC_NEVER, true) != DC_OK) {
        stream->interrupted = true;
        dcc_stream_await(stream, stream->pushed, DCC_NEVER, false);
    }
    /* A thread that waited for one of its events is on its way out. */
    while (stream->waiters) {
        pthread_mutex_unlock(lock);
        sched_yield();
        pthread_mutex_lock(lock);
    }
}

dc_status dcc_stream_free(dc_stream *stream) {
    drain(stream);
    dc_status status = dcc_report(&stream->since_sync, NULL);
    dcp_list_remove(&stream->link);
    dcc_busy_unregister(stream);
    dcc_unpublish(stream->context, &stream->published);
    pthread_mutex_unlock(&stream->context->streams->lock);
    if (stream->device)
        dcc_device_stream_destroy(stream->device);
    dcc_staging_destroy(stream->staging);
    free(stream);
    return status;
}

dc_status dc_stream_destroy(dc_context *context, dc_stream *stream) {
    DCP_TRY(dcc_context_check(context));
    DCC_REQUIRE(stream);
    DCP_TRY(dcc_stream_resolve(context, &stream));
    if (stream->borrowed)
        return dcc_invalid(
            "dc_stream_destroy: this stream is a group's; destroy the group instead");
    /* A CUDA stream may hold more than our commands. */
    dc_status synced = stream->device ? dc_stream_sync(context, stream) : DC_OK;
    dc_status freed = dcc_stream_free(stream);
    return freed != DC_OK ? freed : synced;
}

dc_status dcc_streams_open(dc_context *context) {
    struct dcc_streams *streams = malloc(sizeof *streams);
    struct dcc_staging *staging = dcc_staging_create(context);
    dc_status status = streams && staging ? dcc_graphs_open(context) : dcp_fail_memory(dcc_error());
    if (status != DC_OK) {
        dcc_staging_destroy(staging);
        free(streams);
        return status;
    }
    *streams = (struct dcc_streams){.lock = PTHREAD_MUTEX_INITIALIZER,
                                    .hand_over_staging = staging,
                                    .completion_fd = -1,
                                    .wanted = PTHREAD_COND_INITIALIZER};
    dcp_list_init(&streams->all);
    dcp_list_init(&streams->levels);
    dcp_list_init(&streams->events);
    dcp_list_init(&streams->handed_over);
    dcp_list_init(&streams->posts.fresh);
    dcp_list_init(&streams->posts.attended);
    dcp_list_init(&streams->posts.ignored);
    context->streams = streams;
    return context->device ? dc_stream_adopt(context, NULL, &streams->null_stream) : DC_OK;
}

void dcc_streams_close(dc_context *context) {
    struct dcc_streams *streams = context->streams;
    dcc_posts_leave(context, NULL);
    /* All are drained first: freeing a CUDA stream may wait for the others. */
    DCP_EACH (dc_stream, stream, &streams->all) {
        drain(stream);
        pthread_mutex_unlock(&streams->lock);
    }
    dcc_posts_close(context);
    dcc_graphs_leave(context, NULL);
    DCP_EACH (dc_stream, stream, &streams->all)
        dcc_stream_free(stream);
    pthread_mutex_lock(&streams->lock);
    streams->stopping = true;
    if (streams->started)
        dcc_progress_wanted(context);
    pthread_mutex_unlock(&streams->lock);
    if (streams->started)
        pthread_join(streams->thread, NULL);
    dcc_events_close(context);
    dcc_graphs_close(context);
    dcc_staging_destroy(streams->hand_over_staging);
    free(streams);
}
