#include "daemon/device/cuda/imports.h"

#include <stdlib.h>
#include <string.h>

static dc_status fail_elsewhere(struct dcp_error *error) {
    return dcp_fail(error, DC_ERR_INVALID, "the shared memory is not on this context's device");
}

/* The driver refuses to map more than the allocation holds, so a size that maps is true. */
static dc_status open_descriptor(const struct dcd_gpu *gpu, struct dcd_import *import, int fd,
                                 struct dcp_error *error) {
    if (fd < 0 || !import->what.size || import->what.size > DCP_MAX_BYTES)
        return dcp_fail(error, DC_ERR_INVALID, "a device arena needs a descriptor and its size");
    CUmemGenericAllocationHandle allocation = 0;
    DCP_TRY(DCP_CUDA(error, cuMemImportFromShareableHandle, &allocation, (void *)(intptr_t)fd,
                     CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR));
    CUmemAllocationProp properties = {0};
    dc_status status =
        DCP_CUDA(error, cuMemGetAllocationPropertiesFromHandle, &properties, allocation);
    if (status == DC_OK && (properties.location.type != CU_MEM_LOCATION_TYPE_DEVICE ||
                            properties.location.id != gpu->device))
        status = fail_elsewhere(error);
    import->size = import->what.size;
    if (status == DC_OK)
        status = dcp_cuda_map(allocation, import->size, gpu->device, &import->address, error);
    dcp_cuda.cuMemRelease(allocation);
    return status;
}

static dc_status measure(const struct dcd_gpu *gpu, struct dcd_import *import,
                         struct dcp_error *error) {
    int ordinal = -1;
    CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL;
    DCP_TRY(DCP_CUDA(error, cuPointerGetAttributes, 1, &attribute, (void *[]){&ordinal},
                     import->address));
    if (ordinal != gpu->index)
        return fail_elsewhere(error);
    CUdeviceptr base = 0;
    size_t size = 0;
    DCP_TRY(DCP_CUDA(error, cuMemGetAddressRange, &base, &size, import->address));
    import->size = base + size - import->address;
    return DC_OK;
}

static dc_status open_handle(const struct dcd_gpu *gpu, struct dcd_import *import,
                             struct dcp_error *error) {
    CUipcMemHandle handle;
    _Static_assert(sizeof handle == sizeof import->what.handle, "an IPC handle fills its field");
    memcpy(&handle, import->what.handle, sizeof handle);
    DCP_TRY(DCP_CUDA(error, cuIpcOpenMemHandle, &import->address, handle,
                     CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    dc_status status = measure(gpu, import, error);
    if (status != DC_OK)
        dcp_cuda.cuIpcCloseMemHandle(import->address);
    return status;
}

static struct dcd_import *find_handle(struct dcp_list *imports, const struct dcp_arena_add *what) {
    DCP_EACH (struct dcd_import, import, imports)
        if (import->what.kind == DCP_ARENA_CUDA_IPC &&
            memcmp(import->what.handle, what->handle, sizeof what->handle) == 0)
            return import;
    return NULL;
}

dc_status dcd_import_open(struct dcd_gpu *gpu, struct dcp_list *imports,
                          const struct dcp_arena_add *what, int fd, struct dcd_import **import,
                          struct dcp_error *error) {
    bool by_handle = what->kind == DCP_ARENA_CUDA_IPC;
    if (!by_handle && what->kind != DCP_ARENA_CUDA_FD)
        return dcp_fail(error, DC_ERR_INVALID, "arena kind %u is not device memory", what->kind);
    if (by_handle && (*import = find_handle(imports, what))) {
        (*import)->references++;
        return DC_OK;
    }
    struct dcd_import *fresh = malloc(sizeof *fresh);
    if (!fresh)
        return dcp_fail_memory(error);
    *fresh = (struct dcd_import){.what = *what, .references = 1};
    dc_status status =
        by_handle ? open_handle(gpu, fresh, error) : open_descriptor(gpu, fresh, fd, error);
    if (status != DC_OK) {
        free(fresh);
        return status;
    }
    dcp_list_append(imports, &fresh->link);
    gpu->facts.imports++;
    gpu->facts.imported_bytes += fresh->size;
    *import = fresh;
    return DC_OK;
}

void dcd_import_close(struct dcd_gpu *gpu, struct dcd_import *import) {
    if (--import->references)
        return;
    if (import->what.kind == DCP_ARENA_CUDA_IPC)
        dcp_cuda.cuIpcCloseMemHandle(import->address);
    else
        dcp_cuda_unmap(import->address, import->size);
    gpu->facts.imports--;
    gpu->facts.imported_bytes -= import->size;
    dcp_list_remove(&import->link);
    free(import);
}
