/* The device layer of a build without CUDA: every request ends in the same refusal. */
#include "daemon/device/device.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct refusal {
    struct refusal *next;
    dcd_device_done *done;
    void *argument;
};

struct dcd_devices {
    uv_async_t wake;
    struct refusal *first, **end;
};

static void refuse(dcd_device_done *done, void *argument) {
    struct dcp_error error;
    dcp_error_set(&error, DC_ERR_DEVICE,
                  "this dcd was built without CUDA; build it with nvcc on the PATH");
    done(argument, &error);
}

static void refuse_later(struct dcd_devices *devices, dcd_device_done *done, void *argument) {
    struct refusal *refusal = malloc(sizeof *refusal);
    if (!refusal) {
        refuse(done, argument);
        return;
    }
    *refusal = (struct refusal){.done = done, .argument = argument};
    *devices->end = refusal;
    devices->end = &refusal->next;
    uv_async_send(&devices->wake);
}

bool dcd_devices_poll(struct dcd_devices *devices) {
    struct refusal *refusal = devices->first;
    bool any = refusal != NULL;
    devices->first = NULL;
    devices->end = &devices->first;
    while (refusal) {
        struct refusal *next = refusal->next;
        refuse(refusal->done, refusal->argument);
        free(refusal);
        refusal = next;
    }
    return any;
}

static void on_wake(uv_async_t *wake) {
    dcd_devices_poll(wake->data);
}

static void on_closed(uv_handle_t *wake) {
    while (dcd_devices_poll(wake->data))
        continue;
    free(wake->data);
}

struct dcd_devices *dcd_devices_create(uv_loop_t *loop, const struct dcd_config *config,
                                       dcd_device_done *broken, void *argument) {
    (void)config, (void)broken, (void)argument;
    struct dcd_devices *devices = calloc(1, sizeof *devices);
    if (!devices || uv_async_init(loop, &devices->wake, on_wake) != 0) {
        free(devices);
        return NULL;
    }
    devices->wake.data = devices;
    devices->end = &devices->first;
    return devices;
}

void dcd_devices_close(struct dcd_devices *devices) {
    uv_close((uv_handle_t *)&devices->wake, on_closed);
}

bool dcd_device_hangs(const struct dcd_devices *devices, int32_t index) {
    (void)devices;
    (void)index;
    return false;
}

bool dcd_devices_supported(void) {
    return false;
}

cJSON *dcd_devices_describe(const struct dcd_devices *devices) {
    (void)devices;
    return cJSON_CreateArray();
}

void dcd_device_acquire(struct dcd_devices *devices, const uint8_t uuid[16], int32_t *index,
                        dcd_device_done *done, void *argument) {
    (void)uuid;
    *index = DCP_ON_HOST;
    refuse_later(devices, done, argument);
}

void dcd_device_release(struct dcd_devices *devices, int32_t index) {
    (void)devices, (void)index;
}

void dcd_device_import(struct dcd_devices *devices, int32_t index, const struct dcp_arena_add *what,
                       int fd, struct dcd_device_memory *memory, dcd_device_done *done,
                       void *argument) {
    (void)index, (void)what, (void)memory;
    if (fd >= 0)
        close(fd);
    refuse_later(devices, done, argument);
}

void dcd_device_unimport(struct dcd_devices *devices, const struct dcd_device_memory *memory) {
    (void)devices, (void)memory;
}

void dcd_device_abandon(struct dcd_devices *devices, const struct dcd_device_memory *memory) {
    (void)devices, (void)memory;
}

void dcd_devices_islands(const struct dcd_devices *devices, uint8_t island[DCP_PEER_DEVICES]) {
    (void)devices;
    memset(island, 0, DCP_PEER_DEVICES);
}

const char *dcd_device_bus_id(const struct dcd_devices *devices, int32_t index) {
    (void)devices, (void)index;
    return "";
}

bool dcd_device_has_mps(const struct dcd_devices *devices, int32_t index) {
    (void)devices, (void)index;
    return false;
}

uint64_t dcd_device_pool_limit(const struct dcd_devices *devices, int32_t index) {
    (void)devices, (void)index;
    return 0;
}

bool dcd_device_alloc(struct dcd_devices *devices, int32_t index, uint32_t user, uint64_t size,
                      struct dcd_pool_buffer *buffer) {
    (void)devices, (void)index, (void)user, (void)size, (void)buffer;
    return false;
}

void dcd_device_free(struct dcd_pool_buffer *buffer) {
    (void)buffer;
}

bool dcd_device_expose(struct dcd_devices *devices, const struct dcd_pool_buffer *buffer) {
    (void)devices, (void)buffer;
    return false;
}

void dcd_device_enter(const struct dcd_device_memory *slab) {
    (void)slab;
}

void dcd_device_leave(void) {
}

void dcd_device_run(struct dcd_devices *devices, int32_t index, const struct dcd_device_job *job) {
    (void)index;
    refuse_later(devices, job->done, job->argument);
}

// NOLINTNEXTLINE(readability-non-const-parameter): device.h fixes the signature
void dcd_device_unpin(struct dcd_devices *devices, char *start, size_t size, dcd_device_done *done,
                      void *argument) {
    (void)start, (void)size;
    refuse_later(devices, done, argument);
}
