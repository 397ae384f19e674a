/* The daemon's accelerators. Called on the loop's thread and never blocks it: the driver runs on
 * other threads, and every `done` is called later, on the loop's thread, exactly once. */
#ifndef DCD_DEVICE_DEVICE_H
#define DCD_DEVICE_DEVICE_H

#include "daemon/base/config/config.h"
#include "proto/op/topology.h"
#include "proto/wire/messages.h"

#include <cjson/cJSON.h>
#include <uv.h>

struct dcd_devices;

/* `error` is NULL on success. */
typedef void dcd_device_done(void *argument, const struct dcp_error *error);

/* Loads no driver yet. `broken` reports a sticky error, or a device that has hung for
 * cuda.driver_timeout with a client's memory, after which the daemon must exit. */
struct dcd_devices *dcd_devices_create(uv_loop_t *loop, const struct dcd_config *config,
                                       dcd_device_done *broken, void *argument);

/* Finishes what is queued, then frees everything as the loop winds down. If the driver hangs, it
 * ends the process instead. */
void dcd_devices_close(struct dcd_devices *devices);

/* Whether this build has CUDA support. */
bool dcd_devices_supported(void);

/* Whether the device refuses new work, because the driver is overdue. */
bool dcd_device_hangs(const struct dcd_devices *devices, int32_t index);

/* Delivers completions without waiting for the loop's next poll. True if there were any. */
bool dcd_devices_poll(struct dcd_devices *devices);

/* An array with an object for each device that has a context. */
cJSON *dcd_devices_describe(const struct dcd_devices *devices);

/* Makes the device's context on first use, and sets *index before `done`. */
void dcd_device_acquire(struct dcd_devices *devices, const uint8_t uuid[16], int32_t *index,
                        dcd_device_done *done, void *argument);
void dcd_device_release(struct dcd_devices *devices, int32_t index);

/* A client's device memory in the daemon's context, which it keeps alive. */
struct dcd_device_memory {
    char *address;
    uint64_t size; /* the true size, whatever the client claimed */
    int32_t device;
    void *handle;
};

/* Takes `fd`, which may be -1, and fills in *memory before `done`. */
void dcd_device_import(struct dcd_devices *devices, int32_t index, const struct dcp_arena_add *what,
                       int fd, struct dcd_device_memory *memory, dcd_device_done *done,
                       void *argument);
void dcd_device_unimport(struct dcd_devices *devices, const struct dcd_device_memory *memory);

/* Says that the client has freed the memory, and that dcd_device_unimport will follow when the
 * daemon is done with it. An import of new memory at the same addresses then waits for that. */
void dcd_device_abandon(struct dcd_devices *devices, const struct dcd_device_memory *memory);

/* Gives the same number to devices that reach each other's memory, for dcp_topology. */
void dcd_devices_islands(const struct dcd_devices *devices, uint8_t island[DCP_PEER_DEVICES]);

/* The device's PCI address, such as 0000:1b:00.0. It is empty for a device that is not known. */
const char *dcd_device_bus_id(const struct dcd_devices *devices, int32_t index);

/* Whether the daemon's kernels run beside the clients' there, rather than in turns with them. */
bool dcd_device_has_mps(const struct dcd_devices *devices, int32_t index);

/* Memory from a device's pool, which the daemon keeps for the scratch of operations. */
struct dcd_pool_buffer {
    const struct dcd_device_memory *slab; /* that it lies in; NULL if there is none */
    char *address;
    uint64_t size;
};

/* The most that one dcd_device_alloc can get, once the pool has grown and is not in use. */
uint64_t dcd_device_pool_limit(const struct dcd_devices *devices, int32_t index);

/* Allocates memory that holds no data of another user. False if none is free now; the pool then
 * grows for the next time, as far as cuda.pool_bytes allows. */
bool dcd_device_alloc(struct dcd_devices *devices, int32_t index, uint32_t user, uint64_t size,
                      struct dcd_pool_buffer *buffer);
void dcd_device_free(struct dcd_pool_buffer *buffer);

/* Lets UCX use the buffer's slab. Since UCX may keep objects in its context, that and the slab stay
 * until the process ends. */
bool dcd_device_expose(struct dcd_devices *devices, const struct dcd_pool_buffer *buffer);

/* Any thread may call these around the registration of an exposed slab, which needs the slab's own
 * context. Afterwards the thread has the context that it entered first. Up to version 1.18, UCX
 * copies on one set of streams and events, which must not be of different contexts. */
void dcd_device_enter(const struct dcd_device_memory *slab);
void dcd_device_leave(void);

/* Works for one device, which may run in any order. All of it stays valid until `done`, when
 * nothing touches it. */
struct dcd_device_job {
    const struct dcp_work *works;
    size_t count;
    /* Holds the host places. It is page-aligned shared memory, pinned on first use. Without it,
     * only a job of one plain copy may have a host place. */
    char *scratch;
    size_t scratch_size;
    dcd_device_done *done;
    void *argument;
    /* These hold the places that lie on other devices, which this one must have peer access to. */
    const struct dcd_device_memory *const *memories;
    size_t memory_count;
    bool spares_multiprocessors; /* the copy engines do all that they can, even if that is slower */
};

void dcd_device_run(struct dcd_devices *devices, int32_t index, const struct dcd_device_job *job);

/* Unpins whatever jobs pinned within the range, which may be unmapped after `done`. */
void dcd_device_unpin(struct dcd_devices *devices, char *start, size_t size, dcd_device_done *done,
                      void *argument);

#endif
