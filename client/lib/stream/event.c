#include "client/lib/stream/stream.h"

#include <math.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

struct dc_event {
    struct dcp_list link;
    dc_context *context;
    struct dcc_marker *marker; /* the latest record; guarded by the streams' lock */
    struct dcc_device_event *device;
};

struct dcc_marker *dcc_marker_ref(struct dcc_marker *marker) {
    if (marker)
        marker->references++;
    return marker;
}

void dcc_marker_unref(struct dcc_marker *marker) {
    if (marker && --marker->references == 0)
        free(marker);
}

static void lock_and_unref(dc_context *context, struct dcc_marker *marker) {
    pthread_mutex_lock(&context->streams->lock);
    dcc_marker_unref(marker);
    pthread_mutex_unlock(&context->streams->lock);
}

void dcc_marker_complete(dc_context *context, struct dcc_marker *marker) {
    marker->stream = NULL;
    marker->post = NULL;
    if (marker->for_event && context->streams->completion_fd >= 0)
        eventfd_write(context->streams->completion_fd, 1);
}

/* Gives a reference to a new marker at the end of `stream`. The calling thread's is complete. */
static dc_status place_marker(dc_stream *stream, bool for_event, struct dcc_marker **result) {
    struct dcc_marker *marker = malloc(sizeof *marker);
    if (!marker)
        return dcp_fail_memory(dcc_error());
    *marker = (struct dcc_marker){.references = 1, .stream = stream, .for_event = for_event};
    dc_status status = stream ? dcc_stream_push_markers(stream, NULL, marker) : DC_OK;
    if (status == DC_OK)
        *result = marker;
    else
        lock_and_unref(stream->context, marker);
    return status;
}

/* Waits on the calling thread. Takes the reference. */
static dc_status await_marker(dc_context *context, struct dcc_marker *marker, uint64_t deadline,
                              dc_outcome *outcome) {
    dc_status status = DC_OK;
    pthread_mutex_lock(&context->streams->lock);
    if (marker && marker->stream && !deadline)
        dcc_stream_hurry(marker->stream, marker->position);
    if (dcc_marker_is_pending(marker))
        status = deadline ? dcc_marker_await(context, marker, deadline, true) : DC_PENDING;
    if (status == DC_OK)
        status = dcc_report(marker ? &marker->failure : NULL, outcome);
    else
        status =
            status == DC_PENDING ? dcc_report_pending(outcome) : dcc_fail_interrupted(dcc_error());
    dcc_marker_unref(marker);
    pthread_mutex_unlock(&context->streams->lock);
    return status;
}

/* Makes a stream wait, which on a device takes a gate. Takes the reference. */
static dc_status queue_wait(dc_context *context, dc_stream *stream, struct dcc_marker *marker) {
    if (!stream)
        return await_marker(context, marker, DCC_NEVER, NULL);
    dc_status status = dcc_stream_push_markers(stream, marker, NULL);
    lock_and_unref(context, marker);
    return status;
}

static dc_status check_event(const dc_event *event) {
    if (!event)
        return dcc_invalid("the event is NULL; make one with dc_event_create");
    return dcc_context_check(event->context);
}

static struct dcc_marker *latest_marker(dc_event *event) {
    pthread_mutex_lock(&event->context->streams->lock);
    struct dcc_marker *marker = dcc_marker_ref(event->marker);
    pthread_mutex_unlock(&event->context->streams->lock);
    return marker;
}

dc_status dc_event_create(dc_context *context, dc_event **event) {
    DCC_REQUIRE(event);
    *event = NULL;
    DCP_TRY(dcc_context_check(context));
    dc_event *made = calloc(1, sizeof *made);
    if (!made)
        return dcp_fail_memory(dcc_error());
    made->context = context;
    dc_status status = context->device
                           ? dcc_device_event_create(context->device, &made->device, dcc_error())
                           : DC_OK;
    if (status != DC_OK) {
        free(made);
        return status;
    }
    pthread_mutex_lock(&context->streams->lock);
    dcp_list_append(&context->streams->events, &made->link);
    pthread_mutex_unlock(&context->streams->lock);
    *event = made;
    return DC_OK;
}

dc_status dc_event_destroy(dc_event *event) {
    DCP_TRY(check_event(event));
    pthread_mutex_lock(&event->context->streams->lock);
    dcp_list_remove(&event->link);
    dcc_marker_unref(event->marker);
    pthread_mutex_unlock(&event->context->streams->lock);
    if (event->device)
        dcc_device_event_destroy(event->device);
    free(event);
    return DC_OK;
}

/* Takes the reference. */
static void set_marker(dc_event *event, struct dcc_marker *marker) {
    dc_context *context = event->context;
    pthread_mutex_lock(&context->streams->lock);
    dcc_marker_unref(event->marker);
    event->marker = marker;
    /* A poller that was woken before this point saw the previous record, so it is told again. */
    if (!dcc_marker_is_pending(marker))
        dcc_marker_complete(context, marker);
    pthread_mutex_unlock(&context->streams->lock);
}

dc_status dc_event_record(dc_event *event, dc_stream *stream) {
    DCP_TRY(check_event(event));
    dc_context *context = event->context;
    DCP_TRY(dcc_stream_resolve(context, &stream));
    if (event->device)
        DCP_TRY(dcc_device_event_record(event->device, stream->device, dcc_error()));
    struct dcc_marker *marker = NULL;
    DCP_TRY(place_marker(stream, true, &marker));
    set_marker(event, marker);
    return DC_OK;
}

dc_status dcc_event_post(dc_event *event, dc_request *request, dc_stream *stream) {
    dc_context *context = request->context;
    dc_status status = check_event(event);
    if (status == DC_OK && event->context != context)
        status = dcc_invalid("the event belongs to another context");
    if (status != DC_OK || (status = dcc_stream_resolve(context, &stream)) != DC_OK)
        return dcc_request_refuse(request,
                                  dcc_name_refusal(status, "dc_post", request->ops->group));
    struct dcc_marker *marker = malloc(sizeof *marker);
    if (!marker)
        return dcp_fail_memory(dcc_error());
    *marker = (struct dcc_marker){.references = 1, .for_event = true, .for_post = true};
    status = dcc_stream_post(stream, request, marker);
    if (status == DC_OK)
        set_marker(event, marker);
    else
        lock_and_unref(context, marker);
    return status;
}

dc_status dc_cancel(dc_event *event) {
    DCP_TRY(check_event(event));
    pthread_mutex_lock(&event->context->streams->lock);
    const struct dcc_marker *marker = event->marker;
    dc_status status = DC_OK;
    if (!marker || !marker->for_post)
        status = dcc_invalid("dc_cancel: the event's latest record is not from dc_post");
    else if (marker->post)
        status = dcc_post_cancel(marker->post);
    pthread_mutex_unlock(&event->context->streams->lock);
    return status;
}

dc_status dc_event_query(dc_event *event, dc_outcome *outcome) {
    return dc_event_wait(event, 0, outcome);
}

dc_status dc_event_wait(dc_event *event, double seconds, dc_outcome *outcome) {
    DCP_TRY(check_event(event));
    if (isnan(seconds))
        return dcc_invalid("dc_event_wait: the time-out is not a number");
    uint64_t deadline = seconds == 0 ? 0 : dcp_deadline(dcc_nanoseconds(seconds));
    return await_marker(event->context, latest_marker(event), deadline, outcome);
}

dc_status dc_stream_wait_event(dc_context *context, dc_stream *stream, dc_event *event) {
    DCP_TRY(dcc_context_check(context));
    DCP_TRY(check_event(event));
    DCP_TRY(dcc_stream_resolve(context, &stream));
    if (event->context != context)
        return dcc_invalid("dc_stream_wait_event: the event belongs to another context");
    struct dcc_marker *marker = latest_marker(event);
    if (!event->device || (marker && marker->for_post))
        return queue_wait(context, stream, marker);
    lock_and_unref(context, marker);
    return dcc_device_stream_wait(stream->device, event->device, dcc_error());
}

static dc_status order_on_device(dc_context *context, dc_stream *stream, dc_stream *other) {
    struct dcc_device_event *event = NULL;
    DCP_TRY(dcc_device_event_create(context->device, &event, dcc_error()));
    dc_status status = dcc_device_event_record(event, other->device, dcc_error());
    if (status == DC_OK)
        status = dcc_device_stream_wait(stream->device, event, dcc_error());
    dcc_device_event_destroy(event);
    return status;
}

dc_status dc_stream_wait_stream(dc_context *context, dc_stream *stream, dc_stream *other) {
    DCP_TRY(dcc_context_check(context));
    DCP_TRY(dcc_stream_resolve(context, &stream));
    DCP_TRY(dcc_stream_resolve(context, &other));
    if (!other || stream == other)
        return DC_OK;
    if (!stream)
        return dc_stream_sync(context, other);
    if (context->device)
        return order_on_device(context, stream, other);
    struct dcc_marker *marker = NULL;
    DCP_TRY(place_marker(other, false, &marker));
    return queue_wait(context, stream, marker);
}

dc_status dc_completion_fd(dc_context *context, int *fd) {
    DCC_REQUIRE(fd);
    DCP_TRY(dcc_context_check(context));
    pthread_mutex_lock(&context->streams->lock);
    if (context->streams->completion_fd < 0)
        context->streams->completion_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    *fd = context->streams->completion_fd;
    dc_status status = *fd < 0 ? dcp_fail_errno(dcc_error(), "dc_completion_fd") : DC_OK;
    pthread_mutex_unlock(&context->streams->lock);
    return status;
}

void dcc_events_close(dc_context *context) {
    DCP_EACH (dc_event, event, &context->streams->events)
        dc_event_destroy(event);
    if (context->streams->completion_fd >= 0)
        close(context->streams->completion_fd);
}
