#include "daemon/device/cuda/stream.h"

#include "daemon/device/cuda/launch.h"
#include "daemon/device/cuda/peers.h"
#include "proto/base/types.h"

#include <string.h>

/* Each call to the copy engines costs microseconds, so many small copies go into one kernel
 * instead. */
#define MANY_WORKS 16
#define SMALL_COPY (32 * DCP_KIB)

#define MAX_BLOCKS ((uint64_t)1 << 20)

dc_status dcd_stream_open(struct dcd_stream *stream, struct dcd_gpu *gpu, const CUfunction *kernels,
                          bool dedicated, struct dcp_error *error) {
    *stream = (struct dcd_stream){.gpu = gpu, .kernels = kernels};
    int max_pitch = 0;
    DCP_TRY(DCP_CUDA(error, cuDeviceGetAttribute, &max_pitch, CU_DEVICE_ATTRIBUTE_MAX_PITCH,
                     gpu->device));
    stream->max_pitch = (uint64_t)max_pitch;
    if (dedicated)
        DCP_TRY(DCP_CUDA(error, cuStreamCreateWithPriority, &stream->handle, CU_STREAM_NON_BLOCKING,
                         0));
    DCP_TRY(DCP_CUDA(error, cuMemHostAlloc, (void **)&stream->table, DCD_TABLE_BYTES, 0));
    return DCP_CUDA(error, cuMemAlloc, &stream->device_table, DCD_TABLE_BYTES);
}

void dcd_stream_close(struct dcd_stream *stream) {
    if (stream->handle)
        dcp_cuda.cuStreamDestroy(stream->handle);
    if (stream->table)
        dcp_cuda.cuMemFreeHost(stream->table);
    if (stream->device_table)
        dcp_cuda.cuMemFree(stream->device_table);
    *stream = (struct dcd_stream){0};
}

enum route {
    NOWHERE,
    COPY_ENGINES,
    KERNEL
};

static enum route route_of(const struct dcd_stream *stream, const struct dcp_work *work) {
    if (!work->count)
        return NOWHERE;
    const struct dcd_device_job *job = &stream->request->job;
    bool one_of_many = !job->spares_multiprocessors && job->count > MANY_WORKS &&
                       work->count * dcp_type_size(work->reducer.source_type) < SMALL_COPY;
    return !one_of_many && dcd_copy_engines_can(stream, work) ? COPY_ENGINES : KERNEL;
}

dc_status dcd_stream_locate(struct dcd_stream *stream, const struct dcp_place *place,
                            uint64_t *address, struct dcp_error *error) {
    *address = (uintptr_t)place->address;
    return place->device == DCP_ON_HOST || place->device == stream->gpu->index
               ? DC_OK
               : dcd_peer_translate(stream->gpu, &stream->request->job, place, address, error);
}

/* ---- Kernels */

struct reach {
    struct dcd_stream *stream;
    uint64_t scratch_shift; /* from the host's address of the scratch to the device's */
};

static dc_status translate(void *user, const struct dcp_place *place, uint64_t *address,
                           struct dcp_error *error) {
    const struct reach *reach = user;
    DCP_TRY(dcd_stream_locate(reach->stream, place, address, error));
    *address += place->device == DCP_ON_HOST ? reach->scratch_shift : 0;
    return DC_OK;
}

static dc_status launch(struct dcd_stream *stream, const struct dcp_tabulator *table,
                        struct dcp_error *error) {
    struct dcd_launch argument = {.tiles = table->tiles, .works = table->works};
    if (table->used <= sizeof argument.inline_table) {
        memcpy(argument.inline_table, table->bytes, table->used);
    } else {
        argument.table = stream->device_table;
        DCP_TRY(DCP_CUDA(error, cuMemcpyHtoDAsync, argument.table, table->bytes, table->used,
                         stream->handle));
    }
    /* A mixed table goes to the general kernel whole, which saves a second launch. */
    bool flat = table->flat_works == table->works;
    stream->gpu->info.launches++;
    stream->gpu->info.flat_launches += flat;
    return DCP_CUDA(error, cuLaunchKernel,
                    stream->kernels[flat ? DCD_FLAT_KERNEL : DCD_GENERAL_KERNEL],
                    (unsigned)dcp_min(table->tiles, MAX_BLOCKS), 1, 1, DCP_TILE_THREADS, 1, 1, 0,
                    stream->handle, (void *[]){&argument}, NULL);
}

/* Where the works that fit into one table end, and how many of them are the kernel's. */
static size_t round_end(const struct dcd_stream *stream, size_t *entries) {
    const struct dcd_device_job *job = &stream->request->job;
    size_t end = stream->next_work;
    for (size_t used = 0; end < job->count; end++) {
        if (route_of(stream, &job->works[end]) != KERNEL)
            continue;
        used += dcp_table_room(&job->works[end]);
        if (used > DCD_TABLE_BYTES)
            break;
        ++*entries;
    }
    return end;
}

dc_status dcd_stream_enqueue(struct dcd_stream *stream, struct dcp_error *error) {
    const struct dcd_device_job *job = &stream->request->job;
    size_t entries = 0, end = round_end(stream, &entries);
    if (end == stream->next_work)
        return dcp_fail(error, DC_ERR_LIMIT, "a step has too many operands for one kernel launch");
    struct reach reach = {.stream = stream};
    struct dcp_tabulator table = {.bytes = stream->table,
                                  .used = entries * sizeof(struct dcp_table_work),
                                  .translate = translate,
                                  .user = &reach};
    if (stream->pin) {
        CUdeviceptr scratch = 0;
        DCP_TRY(DCP_CUDA(error, cuMemHostGetDevicePointer, &scratch, job->scratch, 0));
        reach.scratch_shift = scratch - (uintptr_t)job->scratch;
    }
    for (; stream->next_work < end; stream->next_work++) {
        const struct dcp_work *work = &job->works[stream->next_work];
        enum route route = route_of(stream, work);
        if (route == KERNEL)
            DCP_TRY(dcp_table_add(&table, work, error));
        else if (route == COPY_ENGINES)
            DCP_TRY(dcd_copy_engines_enqueue(stream, work, error));
    }
    return table.works ? launch(stream, &table, error) : DC_OK;
}
