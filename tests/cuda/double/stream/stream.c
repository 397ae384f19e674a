/* Stream handles, and the rules for putting work into a stream.
 *
 *     CUDA_LAUNCH_BLOCKING   1: a call that enqueues work for the device waits for its stream */
#include "tests/cuda/double/stream/internal.h"

static CUresult find(CUcontext context, CUstream *stream) {
    if (!*stream || *stream == CU_STREAM_LEGACY) {
        *stream = context->legacy;
        return CUDA_SUCCESS;
    }
    bool per_thread = *stream == CU_STREAM_PER_THREAD;
    DCP_EACH (struct CUstream_st, known, &context->streams)
        if (per_thread ? known->user == pthread_self() : known == *stream && !known->destroyed) {
            *stream = known;
            return CUDA_SUCCESS;
        }
    REQUIRE(per_thread, INVALID_HANDLE);
    *stream = stream_create(context, true);
    (*stream)->user = pthread_self();
    return CUDA_SUCCESS;
}

CUresult stream_resolve(CUstream *stream) {
    CUcontext context = NULL;
    CHECK(double_current(&context));
    return find(context, stream);
}

static CUresult check_runs(CUstream stream) {
    if (stream->capture)
        return capture_spoil(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    struct capture *implied =
        stream == stream->context->legacy ? capture_of_blocking_stream(stream->context) : NULL;
    return implied ? capture_spoil(implied, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) : CUDA_SUCCESS;
}

/* The legacy stream and the blocking ones wait for each other. */
CUresult stream_prepare(CUstream stream) {
    CHECK(check_runs(stream));
    CUstream legacy = stream->context->legacy;
    DCP_EACH (struct CUstream_st, other, &stream->context->streams)
        if (stream == legacy ? other->blocking : stream->blocking && other == legacy)
            stream_follow(stream, stream_end(other));
    return CUDA_SUCCESS;
}

CUresult stream_launched(CUstream stream) {
    if (!double_setting("CUDA_LAUNCH_BLOCKING", 0))
        return CUDA_SUCCESS;
    point_await(stream_end(stream));
    return stream->context->fault;
}

CUresult stream_enqueue(CUstream stream, struct order order) {
    LOCKED();
    CHECK(stream_resolve(&stream));
    if (stream->capture)
        return capture_add(stream, order);
    stream_await_room(stream);
    CHECK(stream_prepare(stream));
    stream_append(stream, order);
    return stream_launched(stream);
}

CUresult double_enqueue(CUstream stream, command_run *run, const void *argument, size_t size) {
    return stream_enqueue(stream, (struct order){COMMAND_WORK, run, argument, size});
}

CUresult double_enqueue_kernel(CUstream stream, command_run *run, const void *argument,
                               size_t size) {
    return stream_enqueue(stream, (struct order){COMMAND_KERNEL, run, argument, size});
}

CUresult cuStreamCreateWithPriority(CUstream *phStream, unsigned flags, int priority) {
    (void)priority;
    ENTER();
    CUcontext context = NULL;
    CHECK(double_current(&context));
    REQUIRE(flags <= CU_STREAM_NON_BLOCKING, INVALID_VALUE);
    LOCKED();
    *phStream = stream_create(context, flags == CU_STREAM_DEFAULT);
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *phStream, unsigned Flags) {
    return cuStreamCreateWithPriority(phStream, Flags, 0);
}

CUresult cuStreamDestroy(CUstream hStream) {
    ENTER();
    REQUIRE((uintptr_t)hStream > (uintptr_t)CU_STREAM_PER_THREAD, INVALID_HANDLE);
    LOCKED();
    CHECK(stream_resolve(&hStream));
    stream_retire(hStream);
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream hStream, CUcontext *pctx) {
    ENTER();
    LOCKED();
    CUcontext context = NULL;
    for (int i = 0; double_device(i, &context) == CUDA_SUCCESS; i++)
        if (context->references)
            DCP_EACH (struct CUstream_st, stream, &context->streams)
                if (stream == hStream && !stream->destroyed) {
                    *pctx = context;
                    return stream->capture ? check_runs(stream) : CUDA_SUCCESS;
                }
    CHECK(stream_resolve(&hStream));
    *pctx = hStream->context;
    return CUDA_SUCCESS;
}

/* Nothing says that the driver looks for a fault when a stream has no work to ask about. */
CUresult cuStreamQuery(CUstream hStream) {
    ENTER();
    CUcontext context = NULL;
    CUresult state = double_current(&context);
    if (!context || !context->references)
        return state;
    LOCKED();
    CHECK(find(context, &hStream));
    CHECK(check_runs(hStream));
    if (point_is_passed(stream_end(hStream)))
        return hStream->faulted ? context->fault : CUDA_SUCCESS;
    return context->fault ? context->fault : CUDA_ERROR_NOT_READY;
}

CUresult cuStreamSynchronize(CUstream hStream) {
    ENTER();
    LOCKED();
    CHECK(stream_resolve(&hStream));
    CHECK(stream_prepare(hStream));
    point_await(stream_end(hStream));
    return hStream->context->fault;
}

CUresult cuCtxSynchronize(void) {
    ENTER();
    CUcontext context = NULL;
    CHECK(double_current(&context));
    {
        LOCKED();
        CHECK(capture_refuse_context(context));
    }
    return double_synchronize(context);
}
