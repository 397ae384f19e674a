/* One device: a thread that owns its context and serves requests in order. */
#ifndef DCD_CUDA_GPU_H
#define DCD_CUDA_GPU_H

#include "daemon/device/device.h"
#include "proto/base/list.h"
#include "proto/cuda/driver.h"

#include <pthread.h>
#include <stdatomic.h>

enum dcd_request_kind {
    DCD_ACQUIRE,
    DCD_RELEASE,
    DCD_IMPORT,
    DCD_UNIMPORT,
    DCD_CLEAR_SLAB,
    DCD_RUN,
    DCD_UNPIN,
};

/* Made and freed on the loop's thread. In between it belongs to the list that it is on. */
struct dcd_request {
    struct dcp_list link;
    enum dcd_request_kind kind;
    dcd_device_done *done; /* or NULL */
    void *argument;
    struct dcp_error error; /* its status stays DC_OK on success */
    union {
        struct {
            uint8_t uuid[16];
            int32_t *index;
        } acquire;
        struct {
            struct dcp_arena_add what;
            int fd;
            struct dcd_device_memory *memory;
        } import;
        /* It goes to each peer device that maps the memory, and then back to its own. NULL when
         * done. */
        struct dcd_import *unimport;
        struct dcd_device_memory *slab; /* allocated first with its size, if it has no handle */
        struct dcd_device_job job;
        struct {
            char *start;
            size_t size;
        } unpin;
    };
    int32_t device;
};

/* Requests on their way between threads. */
struct dcd_request_queue {
    pthread_mutex_t lock;
    struct dcp_list requests;
    atomic_bool filled; /* lets a poller skip the lock */
};

void dcd_request_queue_init(struct dcd_request_queue *queue);
void dcd_request_queue_put(struct dcd_request_queue *queue, struct dcd_request *request);
struct dcd_request *dcd_request_queue_take(struct dcd_request_queue *queue);

/* What a device shows of itself. Its thread writes the counters, and anyone reads them. */
struct dcd_gpu_info {
    uint8_t uuid[16];
    char name[128];
    char bus_id[24];
    bool mps;
    atomic_bool has_context;
    _Atomic uint64_t users, imports, imported_bytes, peer_mappings, pins, pool_bytes;
    _Atomic uint64_t launches, flat_launches, copies;
};

struct dcd_gpu {
    int32_t index;
    CUdevice device;
    struct dcd_gpu_info info;
    bool keep_context;
    struct dcp_list peer_mappings; /* see peers.h; belongs to the thread */
    void (*complete)(void *owner, struct dcd_request *request); /* called on the device's thread */
    void *owner;
    atomic_bool destroying_context; /* the one task of the thread that is no request */
    atomic_bool broken;             /* publishes `fault` */
    struct dcp_error fault;
    struct dcd_gpu_thread *thread; /* NULL until the first request */
};

/* Starts the thread if need be. After DC_OK, the request comes back through `complete`. */
dc_status dcd_gpu_post(struct dcd_gpu *gpu, struct dcd_request *request);

/* Waits for what is queued, and destroys the context. */
void dcd_gpu_stop(struct dcd_gpu *gpu);

/* Frees the records of memory that was still in use, and so goes with the process. */
void dcd_gpu_forget(struct dcd_gpu *gpu);

#endif
