/* Clients' device memory, mapped into the daemon. All calls need the device's context current. */
#ifndef DCD_CUDA_IMPORTS_H
#define DCD_CUDA_IMPORTS_H

#include "daemon/device/cuda/gpu.h"

struct dcd_import {
    struct dcp_list link;
    struct dcp_arena_add what;
    CUdeviceptr address;
    uint64_t size, references;
};

/* `fd` stays the caller's. */
dc_status dcd_import_open(struct dcd_gpu *gpu, struct dcp_list *imports,
                          const struct dcp_arena_add *what, int fd, struct dcd_import **import,
                          struct dcp_error *error);
void dcd_import_close(struct dcd_gpu *gpu, struct dcd_import *import);

#endif
