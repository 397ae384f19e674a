/* A test double for the part of the CUDA driver that dcd and its tests call. It is never installed,
 * and says nothing about speed.
 *
 *     CUDA_DOUBLE_DEVICES    how many devices the machine has; default 2
 *     CUDA_DOUBLE_ISLAND     how many of them in a row are peers; default 1, so none
 *     CUDA_DOUBLE_NO_LINKS   1: peer access is offered, but its resources have run out
 *     CUDA_DOUBLE_SEED       of the delays ahead of each stream's commands; default 1
 *     CUDA_DOUBLE_MPS        1: the devices report MPS
 *     CUDA_DOUBLE_NO_IPC     1: IPC handles do not open, as may happen across containers
 *     CUDA_DOUBLE_FAULT_AT   this process's nth kernel launch hits a hardware error
 *     CUDA_VISIBLE_DEVICES   ordinals only
 *
 * Tests can count contexts and device memory in /proc/PID/maps, by the names below. */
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
#define DEVICE_BYTES (16 * DCP_GIB) /* the most that one allocation can have */
#define MAX_PITCH 0x7fffffff

struct CUctx_st {
    int ordinal, physical;
    _Atomic unsigned references; /* 0: the context does not exist */
    _Atomic CUresult fault;      /* sticky */
    struct dcp_list streams;
    CUstream legacy;
    _Atomic unsigned waiting; /* streams that are held at a value */
    _Atomic unsigned peers;   /* a bit for the ordinal of each context that it may access */
    void *marker;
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

/* Holds the lock until the end of the enclosing block. */
#define LOCKED()                      \
    pthread_mutex_lock(&double_lock); \
    __attribute__((cleanup(double_unlock), unused)) pthread_mutex_t *locked_ = &double_lock

uint64_t double_setting(const char *name, uint64_t otherwise);
void *double_alloc(size_t size); /* zeroed; aborts when there is none */

/* The calling thread's context. Fails as most calls do: without one, or with its sticky error. */
CUresult double_current(CUcontext *context);
CUresult double_device(CUdevice device, CUcontext *context);

/* Whether the first device can be given access to the second one's memory. */
CUresult double_link(CUcontext context, CUcontext peer);

/* ---- Streams */

/* Runs on the stream's thread. A failure becomes the context's sticky error. */
typedef CUresult command_run(CUcontext context, void *argument);

/* Copies `size` bytes of `argument`. */
CUresult double_enqueue(CUstream stream, command_run *run, const void *argument, size_t size);

/* As cuCtxSynchronize: what frees memory or loads code calls this first, as on real hardware. */
CUresult double_synchronize(CUcontext context);
void double_streams_open(CUcontext context);
void double_streams_close(CUcontext context);

CUgraph double_graph_create(void);
void double_graph_add(CUgraph graph, command_run *run, const void *argument, size_t size);

/* ---- Memory */

enum region_kind {
    REGION_NONE,
    REGION_ALLOCATED, /* cuMemAlloc */
    REGION_OPENED,    /* cuIpcOpenMemHandle */
    REGION_POOLED,    /* cuMemAllocAsync */
    REGION_MAPPED,    /* cuMemMap */
    REGION_MANAGED,
    REGION_PINNED,     /* cuMemHostAlloc */
    REGION_REGISTERED, /* cuMemHostRegister: its device address differs from the host's */
};

/* A range of device addresses. Unless the host shares it, the range itself is inaccessible and its
 * bytes are at `bytes`. */
struct region {
    struct dcp_list link;
    enum region_kind kind;
    CUdeviceptr address;
    size_t size;
    char *bytes;
    CUcontext context;
    CUcontext owner; /* of an opened handle: where the memory is */
    unsigned long long id;
    int fd;              /* or -1 */
    unsigned access;     /* of a mapping: a bit for each ordinal that cuMemSetAccess has named */
    unsigned references; /* of an opened handle */
    uint64_t inode;
};

/* Readers use the regions and their bytes; writers add and remove them. */
extern pthread_rwlock_t double_memory_lock;
extern struct dcp_list double_regions;

static inline void double_memory_unlock(pthread_rwlock_t **lock) {
    pthread_rwlock_unlock(*lock);
}

#define MEMORY_LOCKED(how)                                                                    \
    pthread_rwlock_##how##lock(&double_memory_lock);                                          \
    __attribute__((cleanup(double_memory_unlock), unused)) pthread_rwlock_t *memory_locked_ = \
        &double_memory_lock

/* These need the memory lock. Addresses are reused as early as they can be. */
CUdeviceptr double_reserve(size_t size, size_t alignment);
bool double_is_reserved(CUdeviceptr address, size_t size);
bool double_reservation_at(CUdeviceptr address, CUdeviceptr *start, size_t *size);
bool double_is_device_address(CUdeviceptr address);
bool double_unreserve(CUdeviceptr address);
struct region *double_region_add(struct region region);
void double_region_remove(struct region *region);
struct region *double_region_at(CUdeviceptr address);
struct region *double_registered_at(const void *host);

/* The region that holds the whole range, if the context's kernels may touch it. */
struct region *double_reach(CUcontext context, CUdeviceptr address, size_t size);

/* A file of device memory, and a region that maps all of one. `address` 0 picks one. */
int double_memory_create(CUcontext context, size_t size);
struct region *double_memory_map(CUcontext context, enum region_kind kind, int fd,
                                 CUdeviceptr address, size_t size);

/* The device that a file of memory is on. Fails for any other file. */
CUresult double_memory_identify(int fd, CUcontext *owner, size_t *size, uint64_t *inode);

void double_memory_close(CUcontext context);

#endif
