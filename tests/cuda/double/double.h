/* A test double for the part of the CUDA driver that dcd and its tests call. It is never installed,
 * and says nothing about speed.
 *
 *     CUDA_DOUBLE_DEVICES    how many devices the machine has; default 2
 *     CUDA_DOUBLE_ISLAND     how many of them in a row are peers; default 1, so none
 *     CUDA_DOUBLE_NO_LINKS   1: peer access is offered, but its resources have run out
 *     CUDA_DOUBLE_SEED       of the delays ahead of each stream's commands; default 1
 *     CUDA_DOUBLE_MPS        1: the devices report MPS
 *     CUDA_DOUBLE_NO_IPC     1: IPC handles do not open, as may happen across containers
 *     CUDA_DOUBLE_FAULT_AT   this process's nth kernel launch hits a hardware error. Launches by
 *                            libdcclient, which makes one in dc_open, are not counted
 *     CUDA_VISIBLE_DEVICES   ordinals only
 *
 * calls.c and stream/queue.c have the variables that make calls block and streams stall. In
 * kernel/, multiprocessors.c limits how many blocks run at once, ordering.c makes memory weak, and
 * access.c leaves out fences. Tests can count contexts and device memory in /proc/PID/maps, by the
 * names below. */
#ifndef CUDA_DOUBLE_H
#define CUDA_DOUBLE_H

#include "proto/base/list.h"

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include <pthread.h>

#define CONTEXT_NAME "cuda-double-context-" /* followed by the device's number in the machine */
#define MEMORY_NAME "cuda-double-memory-"

#define MAX_DEVICES 8
#define MAX_MULTIPROCESSORS 256
#define DEVICE_BYTES (16 * DCP_GIB) /* the most that one allocation can have */
#define MAX_PITCH 0x7fffffff

struct CUctx_st {
    int ordinal, physical;
    _Atomic unsigned references; /* 0: the context does not exist */
    _Atomic CUresult fault;      /* sticky */
    struct dcp_list streams;
    CUstream legacy;
    struct queues *queues;
    _Atomic unsigned waiting; /* kernels and waits for a value that are enqueued and not over */
    _Atomic unsigned peers;   /* a bit for the ordinal of each context that it may access */
    void *marker;
    unsigned multiprocessors;
    unsigned occupied[MAX_MULTIPROCESSORS]; /* see kernel/multiprocessors.c */
};

#define CHECK(call)                  \
    do {                             \
        CUresult result_ = (call);   \
        if (result_ != CUDA_SUCCESS) \
            return result_;          \
    } while (0)

#define REQUIRE(condition, result) CHECK((condition) ? CUDA_SUCCESS : CUDA_ERROR_##result)

/* One lock covers contexts, streams and events. */
extern pthread_mutex_t double_lock;

static inline void double_unlock(pthread_mutex_t **lock) {
    pthread_mutex_unlock(*lock);
}

/* These hold a lock until the end of the enclosing block. */
#define HOLDING(lock)         \
    pthread_mutex_lock(lock); \
    __attribute__((cleanup(double_unlock), unused)) pthread_mutex_t *locked_ = (lock)
#define LOCKED() HOLDING(&double_lock)

uint64_t double_setting(const char *name, uint64_t otherwise);
void *double_alloc(size_t size); /* zeroed; aborts when there is none */

struct call {
    const char *name;
    _Atomic uint64_t count;
    const struct call *next; /* among those that have been made */
};

/* Begins a call of the driver's API, before it takes any lock; see calls.c. */
#define ENTER()                                    \
    static struct call call_ = {.name = __func__}; \
    CHECK(double_enter(&call_))
CUresult double_enter(struct call *entered);

/* For tests, which find it with dlsym: how often this process has called the functions whose names
 * start with `prefix`, such as "cuLaunchKernel" or "cuMemcpy". It knows those that use ENTER. */
__attribute__((visibility("default"))) uint64_t cuda_double_calls(const char *prefix);

/* The calling thread's context. Fails as most calls do: without one, or with its sticky error. */
CUresult double_current(CUcontext *context);
CUresult double_device(CUdevice device, CUcontext *context);

unsigned double_multiprocessors(void); /* of each device */

/* Whether the first device can be given access to the second one's memory. */
CUresult double_link(CUcontext context, CUcontext peer);

#endif
