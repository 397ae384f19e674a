/* The copy engines run beside a client's kernels, where a kernel of ours would have to take turns
 * with them. */
#include "daemon/device/cuda/stream.h"
#include "proto/base/types.h"

/* The engines spend about as long on a row whatever its width, so narrow rows are very slow. */
#define NARROWEST_ROW 64

static bool has_wide_rows(const struct dcd_stream *stream, const struct dcp_box *box,
                          uint64_t size) {
    return box->ndim == 2 && box->stride[1] == 1 && box->shape[1] * size >= NARROWEST_ROW &&
           box->stride[0] >= (int64_t)box->shape[1] &&
           (uint64_t)box->stride[0] <= stream->max_pitch / size;
}

static int64_t offset_in(const struct dcp_box *box, uint64_t index) {
    int64_t offset = 0;
    for (uint64_t d = box->ndim; d-- > 0; index /= box->shape[d])
        offset += (int64_t)(index % box->shape[d]) * box->stride[d];
    return offset;
}

/* Many rows go in one call only if the other end is contiguous. */
static bool can_copy(const struct dcd_stream *stream, const struct dcp_work *work,
                     const struct dcp_place *from, const struct dcp_place *to) {
    const struct dcp_place *rows = dcp_place_is_flat(from) ? to : from;
    const struct dcp_place *other = rows == from ? to : from;
    if (dcp_place_lies_in_runs(rows, work->count))
        return dcp_place_lies_in_runs(other, work->count);
    return dcp_place_is_flat(other) &&
           has_wide_rows(stream, rows->box, dcp_type_size(work->reducer.source_type));
}

static bool suits_engines(const struct dcd_stream *stream, const struct dcp_place *from,
                          const struct dcp_place *to) {
    const struct dcp_place *host = from->device == DCP_ON_HOST ? from : to;
    const struct dcp_place *device = host == from ? to : from;
    if (device->device == DCP_ON_HOST || (host->device == DCP_ON_HOST && !dcp_place_is_flat(host)))
        return false;
    return stream->request->job.spares_multiprocessors ||
           (host->device == DCP_ON_HOST && device->device == stream->gpu->index);
}

bool dcd_copy_engines_can(const struct dcd_stream *stream, const struct dcp_work *work) {
    if (work->reducer.reduction)
        return false;
    const struct dcp_place *from = work->places;
    for (const struct dcp_place *to = from + 1; to <= from + work->targets; to++)
        if (!suits_engines(stream, from, to) || !can_copy(stream, work, from, to))
            return false;
    return true;
}

/* One end of a copy, from some element on. */
struct end {
    uint64_t address;
    uint64_t run;   /* the bytes that lie side by side from there */
    uint64_t pitch; /* to the next row, if the run is a whole row; else 0 */
    bool on_host;
};

static struct end end_at(const struct dcp_place *place, uint64_t origin, uint64_t index,
                         uint64_t size) {
    const struct dcp_box *box = place->box;
    bool on_host = place->device == DCP_ON_HOST;
    index += place->start;
    if (dcp_place_is_flat(place))
        return (struct end){origin + index * size, UINT64_MAX, 0, on_host};
    uint64_t width = box->shape[box->ndim - 1], column = index % width;
    return (struct end){origin + (uint64_t)offset_in(box, index) * size, (width - column) * size,
                        column ? 0 : (uint64_t)box->stride[0] * size, on_host};
}

static dc_status copy_rows(struct dcd_stream *stream, struct end from, struct end to,
                           uint64_t width, uint64_t height, struct dcp_error *error) {
    stream->gpu->info.copies++;
    if (height == 1 && to.on_host)
        return DCP_CUDA(error, cuMemcpyDtoHAsync, (void *)to.address, from.address, width,
                        stream->handle);
    if (height == 1 && from.on_host)
        return DCP_CUDA(error, cuMemcpyHtoDAsync, to.address, (void *)from.address, width,
                        stream->handle);
    if (height == 1)
        return DCP_CUDA(error, cuMemcpyAsync, to.address, from.address, width, stream->handle);
    CUDA_MEMCPY2D copy = {
        .srcMemoryType = from.on_host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE,
        .dstMemoryType = to.on_host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE,
        .srcPitch = from.pitch ? from.pitch : width,
        .dstPitch = to.pitch ? to.pitch : width,
        .srcDevice = from.address,
        .dstDevice = to.address,
        .srcHost = (void *)from.address,
        .dstHost = (void *)to.address,
        .WidthInBytes = width,
        .Height = height,
    };
    return DCP_CUDA(error, cuMemcpy2DAsync, &copy, stream->handle);
}

/* At most three copies: the rest of the first row, whole rows, and the start of the last. */
static dc_status copy_place(struct dcd_stream *stream, const struct dcp_work *work,
                            const struct dcp_place *target, struct dcp_error *error) {
    uint64_t size = dcp_type_size(work->reducer.source_type), origins[2];
    DCP_TRY(dcd_stream_locate(stream, work->places, &origins[0], error));
    DCP_TRY(dcd_stream_locate(stream, target, &origins[1], error));
    for (uint64_t done = 0; done < work->count;) {
        struct end from = end_at(work->places, origins[0], done, size);
        struct end to = end_at(target, origins[1], done, size);
        uint64_t left = (work->count - done) * size;
        uint64_t width = dcp_min(dcp_min(from.run, to.run), left);
        uint64_t height =
            (from.pitch && to.run == UINT64_MAX) || (to.pitch && from.run == UINT64_MAX)
                ? left / width
                : 1;
        if (from.address != to.address || from.pitch != to.pitch)
            DCP_TRY(copy_rows(stream, from, to, width, height, error));
        done += width * height / size;
    }
    return DC_OK;
}

dc_status dcd_copy_engines_enqueue(struct dcd_stream *stream, const struct dcp_work *work,
                                   struct dcp_error *error) {
    for (uint32_t target = 1; target <= work->targets; target++)
        DCP_TRY(copy_place(stream, work, &work->places[target], error));
    return DC_OK;
}
