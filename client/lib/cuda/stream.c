/* CUDA streams, the gates in them, and events. */
#include "client/lib/cuda/internal.h"

#include <stdlib.h>

#define BLOCK_BYTES (16 * DCP_KIB) /* that make another block of the copy kernel worth while */
#define MOST_BLOCKS 1024

struct dcc_device_stream {
    struct dcp_list link; /* in the pool */
    struct dcc_device *device;
    CUstream native;
    bool owned;
    uint32_t numbered;          /* the latest gate, which the driver may have refused */
    _Atomic uint32_t last_gate; /* the latest that it took */
    bool waits_at_last;         /* rather than only report its arrival there */
    struct dcc_gate_words *words;
};

/* Destroyed streams, kept for their words. A stream looks at them some time after its gate opens,
 * and a failed operation's gate may open before it is reached. So they are never reset: once the
 * last gate has been reached, the next stream goes on from where they stand. */
struct dcc_stream_pool {
    pthread_mutex_t lock;
    struct dcp_list streams;
};

struct dcc_device_event {
    struct dcc_device *device;
    CUevent native;
};

struct dcc_stream_pool *dcc_stream_pool_open(void) {
    struct dcc_stream_pool *pool = malloc(sizeof *pool);
    if (pool)
        *pool =
            (struct dcc_stream_pool){PTHREAD_MUTEX_INITIALIZER, {&pool->streams, &pool->streams}};
    return pool;
}

void dcc_stream_pool_close(struct dcc_stream_pool *pool) {
    DCP_EACH (struct dcc_device_stream, stream, &pool->streams)
        free(stream);
    free(pool);
}

static struct dcc_device_stream *reuse_stream(struct dcc_stream_pool *pool) {
    struct dcc_device_stream *found = NULL;
    pthread_mutex_lock(&pool->lock);
    DCP_EACH (struct dcc_device_stream, stream, &pool->streams)
        if (stream->words->reached == stream->last_gate) {
            dcp_list_remove(&stream->link);
            found = stream;
            break;
        }
    pthread_mutex_unlock(&pool->lock);
    return found;
}

static dc_status make_stream(struct dcc_device *device, struct dcc_device_stream **stream,
                             struct dcp_error *error) {
    void *words = NULL;
    DCP_TRY(dcc_pinned_alloc(device, sizeof(struct dcc_gate_words), &words, error));
    *stream = malloc(sizeof **stream);
    if (!*stream) {
        dcc_pinned_free(device, words);
        return dcp_fail_memory(error);
    }
    **stream = (struct dcc_device_stream){.device = device, .words = words};
    *(*stream)->words = (struct dcc_gate_words){0};
    return DC_OK;
}

dc_status dcc_find_capture(CUstream native, uint64_t *capture, CUgraph *graph,
                           struct dcp_error *error) {
    CUstreamCaptureStatus state = CU_STREAM_CAPTURE_STATUS_NONE;
    cuuint64_t id = 0;
#if CUDA_VERSION >= 13000
    DCP_TRY(DCP_CUDA(error, cuStreamGetCaptureInfo, native, &state, &id, graph, NULL, NULL, NULL));
#else
    DCP_TRY(DCP_CUDA(error, cuStreamGetCaptureInfo, native, &state, &id, graph, NULL, NULL));
#endif
    *capture = state == CU_STREAM_CAPTURE_STATUS_ACTIVE ? id + 1 : 0;
    if (state == CU_STREAM_CAPTURE_STATUS_INVALIDATED)
        return dcp_cuda_check(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "the stream's capture", error);
    return DC_OK;
}

/* A stream that is being captured is taken on trust, since asking may invalidate the capture. */
static dc_status check_owner(const struct dcc_device *device, CUstream native,
                             struct dcp_error *error) {
    uint64_t capture = 0;
    CUcontext owner = NULL;
    if (dcc_find_capture(native, &capture, NULL, error) == DC_OK && capture)
        return DC_OK;
    DCP_TRY(DCP_CUDA(error, cuStreamGetCtx, native, &owner));
    if (owner != device->context)
        return dcp_fail(error, DC_ERR_INVALID,
                        "the CUDA stream does not belong to the primary context of device %d",
                        device->ordinal);
    return DC_OK;
}

dc_status dcc_device_stream_adopt(struct dcc_device *device, void *native,
                                  struct dcc_device_stream **stream, struct dcp_error *error) {
    DCC_USE_DEVICE(device);
    DCP_TRY(check_owner(device, native, error));
    *stream = reuse_stream(device->streams);
    if (!*stream)
        DCP_TRY(make_stream(device, stream, error));
    (*stream)->native = native;
    (*stream)->owned = false;
    return DC_OK;
}

dc_status dcc_device_stream_create(struct dcc_device *device, int priority,
                                   struct dcc_device_stream **stream, struct dcp_error *error) {
    DCC_USE_DEVICE(device);
    CUstream native = NULL;
    /* CUDA serves lower numbers first, and clamps them to the device's range. */
    DCP_TRY(DCP_CUDA(error, cuStreamCreateWithPriority, &native, CU_STREAM_NON_BLOCKING,
                     priority > 0 ? -priority : 0));
    dc_status status = dcc_device_stream_adopt(device, native, stream, error);
    if (status == DC_OK)
        (*stream)->owned = true;
    else
        dcp_cuda.cuStreamDestroy(native);
    return status;
}

void dcc_device_stream_destroy(struct dcc_device_stream *stream) {
    struct dcc_device *device = stream->device;
    DCC_USE_DEVICE(device);
    if (stream->owned)
        dcp_cuda.cuStreamDestroy(stream->native);
    pthread_mutex_lock(&device->streams->lock);
    dcp_list_append(&device->streams->streams, &stream->link);
    pthread_mutex_unlock(&device->streams->lock);
}

struct dcc_device *dcc_device_of_stream(const struct dcc_device_stream *stream) {
    return stream->device;
}

void *dcc_device_stream_native(const struct dcc_device_stream *stream) {
    return stream->native;
}

bool dcc_device_stream_is_per_thread(const struct dcc_device_stream *stream) {
    return stream->native == CU_STREAM_PER_THREAD;
}

dc_status dcc_device_stream_capture(struct dcc_device_stream *stream, uint64_t *capture,
                                    struct dcp_error *error) {
    DCC_USE_DEVICE(stream->device);
    return dcc_find_capture(stream->native, capture, NULL, error);
}

dc_status dcc_device_copy(struct dcc_device_stream *stream, void *to, const void *from, size_t size,
                          struct dcp_error *error) {
    DCC_USE_DEVICE(stream->device);
    return DCP_CUDA(error, cuMemcpyAsync, (CUdeviceptr)to, (CUdeviceptr)from, size, stream->native);
}

dc_status dcc_device_zero(struct dcc_device_stream *stream, void *memory, size_t size,
                          struct dcp_error *error) {
    DCC_USE_DEVICE(stream->device);
    return DCP_CUDA(error, cuMemsetD8Async, (CUdeviceptr)memory, 0, size, stream->native);
}

/* ---- Gates */

dc_status dcc_enqueue_copies(const struct dcc_device *device, CUstream native,
                             const struct dcc_gates *gates, uint32_t index,
                             struct dcp_error *error) {
    if (!gates->copy_bytes || index == gates->count)
        return DC_OK;
    unsigned blocks = (unsigned)dcp_min(dcp_divide_up(gates->copy_bytes, BLOCK_BYTES), MOST_BLOCKS);
    void *words = gates->words;
    uint32_t gate = gates->first + index;
    /* There is nothing to unpack behind the first gate, and nothing to pack behind the last. */
    for (uint32_t packs = index == 0; packs < 1U + (index + 1 < gates->count); packs++)
        DCP_TRY(DCP_CUDA(error, cuLaunchKernel, device->copy_kernel, blocks, 1, 1, DCC_COPY_THREADS,
                         1, 1, 0, native, (void *[]){&words, &gate, &packs}, NULL));
    return DC_OK;
}

void dcc_gates_number(struct dcc_device_stream *stream, struct dcc_gates *gates) {
    gates->words = stream->words;
    gates->first = stream->numbered + 1;
    stream->numbered += gates->count + dcc_gates_report_end(gates);
}

/* Each thread has its own stream behind the per-thread handle. Gates must still be reached in
 * order, and a kernel must not pass one that is closed. Returns how many steps it has written. */
static unsigned await_turn(const struct dcc_device_stream *stream,
                           CUstreamBatchMemOpParams steps[2]) {
    if (!dcc_device_stream_is_per_thread(stream))
        return 0;
    steps[0] = dcc_wait_for(&stream->words->reached, stream->last_gate);
    steps[1] = dcc_wait_for(&stream->words->opened, stream->last_gate);
    return 1U + stream->waits_at_last;
}

static void note_enqueued(struct dcc_device_stream *stream, const struct dcc_gates *gates,
                          uint32_t index) {
    stream->last_gate = gates->first + index;
    stream->waits_at_last = index < gates->count;
}

static dc_status enqueue_served(struct dcc_device_stream *stream, const struct dcc_gates *gates,
                                struct dcp_error *error) {
    CUstreamBatchMemOpParams steps[2];
    unsigned count = await_turn(stream, steps);
    if (count)
        DCP_TRY(DCP_CUDA(error, cuStreamBatchMemOp, stream->native, count, steps, 0));
    DCP_TRY(dcc_enqueue_server(stream->device, stream->native, gates, NULL, error));
    note_enqueued(stream, gates, gates->count);
    return DC_OK;
}

dc_status dcc_gates_enqueue(struct dcc_device_stream *stream, struct dcc_gates gates,
                            struct dcp_error *error) {
    DCC_USE_DEVICE(stream->device);
    if (gates.server.blocks)
        return enqueue_served(stream, &gates, error);
    for (uint32_t index = 0; index < gates.count + dcc_gates_report_end(&gates); index++) {
        CUstreamBatchMemOpParams steps[4];
        unsigned count = index == 0 ? await_turn(stream, steps) : 0;
        steps[count++] = dcc_write_to(&gates.words->reached, gates.first + index);
        if (index < gates.count)
            steps[count++] = dcc_wait_for(&gates.words->opened, gates.first + index);
        DCP_TRY(DCP_CUDA(error, cuStreamBatchMemOp, stream->native, count, steps, 0));
        note_enqueued(stream, &gates, index);
        DCP_TRY(dcc_enqueue_copies(stream->device, stream->native, &gates, index, error));
    }
    return DC_OK;
}

/* ---- Events */

dc_status dcc_device_event_create(struct dcc_device *device, struct dcc_device_event **event,
                                  struct dcp_error *error) {
    DCC_USE_DEVICE(device);
    CUevent native = NULL;
    DCP_TRY(DCP_CUDA(error, cuEventCreate, &native, CU_EVENT_DISABLE_TIMING));
    *event = malloc(sizeof **event);
    if (!*event) {
        dcp_cuda.cuEventDestroy(native);
        return dcp_fail_memory(error);
    }
    **event = (struct dcc_device_event){.device = device, .native = native};
    return DC_OK;
}

void dcc_device_event_destroy(struct dcc_device_event *event) {
    DCC_USE_DEVICE(event->device);
    dcp_cuda.cuEventDestroy(event->native);
    free(event);
}

dc_status dcc_device_event_record(struct dcc_device_event *event, struct dcc_device_stream *stream,
                                  struct dcp_error *error) {
    DCC_USE_DEVICE(stream->device);
    return DCP_CUDA(error, cuEventRecord, event->native, stream->native);
}

dc_status dcc_device_stream_wait(struct dcc_device_stream *stream, struct dcc_device_event *event,
                                 struct dcp_error *error) {
    DCC_USE_DEVICE(stream->device);
    return DCP_CUDA(error, cuStreamWaitEvent, stream->native, event->native, 0);
}
