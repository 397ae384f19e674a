#include "client/lib/cuda/peers.h"

#include "client/lib/cuda/internal.h"

dc_status dcc_peer_arena_map(struct dcc_device *device, int fd, uint64_t size, char **base,
                             struct dcp_error *error) {
    DCC_USE_DEVICE(device);
    CUmemGenericAllocationHandle allocation = 0;
    CUdeviceptr address = 0;
    DCP_TRY(DCP_CUDA(error, cuMemImportFromShareableHandle, &allocation, (void *)(intptr_t)fd,
                     CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR));
    dc_status status = dcp_cuda_map(allocation, size, device->device, &address, error);
    dcp_cuda.cuMemRelease(allocation);
    *base = (char *)address;
    return status;
}

// NOLINTNEXTLINE(readability-non-const-parameter): the memory goes away
void dcc_peer_arena_unmap(struct dcc_device *device, char *base, uint64_t size) {
    DCC_USE_DEVICE(device);
    dcp_cuda_unmap((CUdeviceptr)base, size);
}
