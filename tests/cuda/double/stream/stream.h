/* What the rest of the double asks of streams. */
#ifndef CUDA_DOUBLE_STREAM_H
#define CUDA_DOUBLE_STREAM_H

#include "tests/cuda/double/double.h"

/* Runs on the stream's thread. A failure becomes the context's sticky error. */
typedef CUresult command_run(CUcontext context, void *argument);

/* Copies `size` bytes of `argument`. Blocks while the stream's hardware queue is full. */
CUresult double_enqueue(CUstream stream, command_run *run, const void *argument, size_t size);

/* Likewise for a kernel, which may wait for anything, and which some calls therefore wait for. */
CUresult double_enqueue_kernel(CUstream stream, command_run *run, const void *argument,
                               size_t size);

/* As cuCtxSynchronize: what frees memory or loads code calls this first, as on real hardware. */
CUresult double_synchronize(CUcontext context);

/* Returns once no stream has a kernel or a wait for a value ahead of it. */
void double_await_waiters(CUcontext context);

/* Fails, and spoils the captures that forbid it, if this thread may make no unsafe call now. */
CUresult double_capture_check_unsafe(void);

uint64_t double_queue_count(void); /* of each context */
void double_streams_open(CUcontext context);
void double_streams_close(CUcontext context);

#endif
