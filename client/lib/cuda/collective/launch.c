#include "client/lib/cuda/collective/launch.h"

#include "client/lib/cuda/internal.h"

extern const unsigned char dcc_collective_image[];

/* Arguments make a launch slower, so it passes only the part that is in use, as NCCL does. */
static dc_status launch(const struct dcc_device *device, CUstream native, struct dcc_draft *draft,
                        struct dcp_error *error) {
    size_t size = offsetof(struct dcc_launch, words) + draft->words * sizeof *draft->launch.words;
    void *arguments[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &draft->launch,
                         CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_END};
    return DCP_CUDA(error, cuLaunchKernel, device->collective_kernel,
                    draft->launch.head.ends[draft->orders - 1], 1, 1, draft->threads, 1, 1, 0,
                    native, NULL, arguments);
}

/* The driver may put loading off until the first launch, so there is one with nothing to do. */
dc_status dcc_collective_load(struct dcc_device *device, struct dcp_error *error) {
    DCC_USE_DEVICE(device);
    DCP_TRY(DCP_CUDA(error, cuDeviceGetAttribute, &device->multiprocessors,
                     CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device->device));
    DCP_TRY(DCP_CUDA(error, cuModuleLoadData, &device->collective_module, dcc_collective_image));
    DCP_TRY(DCP_CUDA(error, cuModuleGetFunction, &device->collective_kernel,
                     device->collective_module, "dcc_run_collective"));
    struct dcc_draft empty = {.orders = 1, .threads = 1, .launch.head.ends = {1}};
    return launch(device, device->probe, &empty, error);
}

unsigned dcc_device_multiprocessors(const struct dcc_device *device) {
    return (unsigned)device->multiprocessors;
}

dc_status dcc_collective_launch(struct dcc_device_stream *stream, struct dcc_draft *draft,
                                struct dcp_error *error) {
    const struct dcc_device *device = dcc_device_of_stream(stream);
    DCC_USE_DEVICE(device);
    return launch(device, dcc_device_stream_native(stream), draft, error);
}
