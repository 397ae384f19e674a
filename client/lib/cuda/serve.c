/* Launching the serving kernel. */
#include "client/lib/cuda/internal.h"

extern const unsigned char dcc_serve_image[];

dc_status dcc_enqueue_server(const struct dcc_device *device, CUstream native,
                             const struct dcc_gates *gates, uint32_t *const flags[3],
                             struct dcp_error *error) {
    struct dcc_serving serving = {gates->server, gates->words, gates->first, gates->count, {0}};
    for (int i = 0; flags && i < 3; i++)
        serving.flags[i] = flags[i];
    return DCP_CUDA(error, cuLaunchKernel, device->serving_kernel,
                    (unsigned)dcp_max(gates->server.blocks, 1), 1, 1, DCC_MOST_THREADS, 1, 1, 0,
                    native, (void *[]){&serving}, NULL);
}

/* The driver may put loading off until the first launch, so there is one with nothing to do. */
dc_status dcc_server_load(struct dcc_device *device, struct dcp_error *error) {
    DCC_USE_DEVICE(device);
    DCP_TRY(DCP_CUDA(error, cuModuleLoadData, &device->serving_module, dcc_serve_image));
    DCP_TRY(DCP_CUDA(error, cuModuleGetFunction, &device->serving_kernel, device->serving_module,
                     "dcc_serve"));
    return dcc_enqueue_server(device, device->probe, &(struct dcc_gates){0}, NULL, error);
}
