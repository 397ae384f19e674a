/* One of the daemon's CUDA streams on a device, which runs one job at a time. It is never made to
 * wait for anything, so whatever it holds will end. All calls need the device's context current. */
#ifndef DCD_CUDA_STREAM_H
#define DCD_CUDA_STREAM_H

#include "daemon/device/cuda/gpu.h"

/* The null stream, and dedicated streams so that copies in and out and a kernel can overlap. */
#define DCD_STREAMS 4

/* Of device memory, in each. A job whose description is larger takes several launches. */
#define DCD_TABLE_BYTES (256 * DCP_KIB)

/* Both read the same table. */
enum dcd_kernel {
    DCD_GENERAL_KERNEL, /* kernel.cu */
    DCD_FLAT_KERNEL,    /* flat.cu */
    DCD_KERNELS
};

struct dcd_stream {
    CUstream handle;
    const CUfunction *kernels; /* by dcd_kernel */
    struct dcd_gpu *gpu;
    uint64_t max_pitch;
    char *table; /* pinned */
    CUdeviceptr device_table;

    struct dcd_request *request; /* NULL: idle */
    struct dcd_pin *pin;
    size_t next_work;
};

dc_status dcd_stream_open(struct dcd_stream *stream, struct dcd_gpu *gpu, const CUfunction *kernels,
                          bool dedicated, struct dcp_error *error);
void dcd_stream_close(struct dcd_stream *stream);

/* Enqueues the job's works on this device, from `next_work` and as far as one table goes. The
 * stream must be empty. After a failure it may still hold some of them. */
dc_status dcd_stream_enqueue(struct dcd_stream *stream, struct dcp_error *error);

/* The address at which this device reaches a place in the memory of any device. */
dc_status dcd_stream_locate(struct dcd_stream *stream, const struct dcp_place *place,
                            uint64_t *address, struct dcp_error *error);

/* Whether the copy engines can do the work, which must be a copy of rows. Unless the job spares the
 * multiprocessors, they only copy between the device and the host. */
bool dcd_copy_engines_can(const struct dcd_stream *stream, const struct dcp_work *work);
dc_status dcd_copy_engines_enqueue(struct dcd_stream *stream, const struct dcp_work *work,
                                   struct dcp_error *error);

#endif
