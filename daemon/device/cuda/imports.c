#include "daemon/device/cuda/imports.h"

#include <stdlib.h>
#include <string.h>

/* As many allocations as fit into a block side by side. If there are more handles than that, some
 * are of memory that has been freed and reused. */
#define MOST_IN_BLOCK (DCP_CUDA_BLOCK_BYTES / 512)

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

dc_status dcd_import_open_handle(const struct dcd_import *import, CUdeviceptr *address,
                                 struct dcp_error *error) {
    CUipcMemHandle handle;
    _Static_assert(sizeof handle == sizeof import->what.handle, "an IPC handle fills its field");
    memcpy(&handle, import->what.handle, sizeof handle);
    CUresult result =
        dcp_cuda.cuIpcOpenMemHandle(address, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    dc_status status = dcp_cuda_check(result, "cuIpcOpenMemHandle", error);
    if (result == CUDA_ERROR_ALREADY_MAPPED)
        error->status = status = DC_PENDING;
    return status;
}

static dc_status open_handle(const struct dcd_gpu *gpu, struct dcd_import *import,
                             struct dcp_error *error) {
    DCP_TRY(dcd_import_open_handle(import, &import->address, error));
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

static dc_status open_memory(const struct dcd_gpu *gpu, struct dcd_import *import, int fd,
                             struct dcp_error *error) {
    DCP_TRY(DCP_CUDA(error, cuStreamGetCtx, NULL, &import->context));
    if (import->what.kind == DCP_ARENA_CUDA_IPC)
        return open_handle(gpu, import, error);
    if (import->what.kind == DCP_ARENA_CUDA_FD)
        return open_descriptor(gpu, import, fd, error);
    /* The kind of memory that every version of UCX and of GPUDirect takes. */
    import->size = import->what.size;
    return DCP_CUDA(error, cuMemAlloc, &import->address, import->size);
}

static void account(struct dcd_gpu *gpu, const struct dcd_import *import, int sign) {
    uint64_t count = (uint64_t)(int64_t)sign;
    if (import->what.kind == DCD_ARENA_SLAB) {
        gpu->info.pool_bytes += count * import->size;
    } else {
        gpu->info.imports += count;
        gpu->info.imported_bytes += count * import->size;
    }
}

static void join_block(struct dcp_list *imports, struct dcd_import *fresh) {
    DCP_EACH (struct dcd_import, import, imports)
        if (import->what.kind == DCP_ARENA_CUDA_IPC &&
            dcp_cuda_same_block(import->address, fresh->address)) {
            dcp_list_append(&import->block, &fresh->block);
            return;
        }
}

static dc_status add_import(struct dcd_gpu *gpu, struct dcp_list *imports,
                            const struct dcp_arena_add *what, int fd, struct dcd_import **import,
                            struct dcp_error *error) {
    struct dcd_import *fresh = malloc(sizeof *fresh);
    if (!fresh)
        return dcp_fail_memory(error);
    *fresh = (struct dcd_import){.what = *what, .device = gpu->index, .references = 1};
    dc_status status = open_memory(gpu, fresh, fd, error);
    if (status != DC_OK) {
        free(fresh);
        return status;
    }
    dcp_list_init(&fresh->block);
    if (what->kind == DCP_ARENA_CUDA_IPC)
        join_block(imports, fresh);
    dcp_list_append(imports, &fresh->link);
    account(gpu, fresh, 1);
    *import = fresh;
    return DC_OK;
}

dc_status dcd_import_open(struct dcd_gpu *gpu, struct dcp_list *imports,
                          const struct dcp_arena_add *what, int fd, struct dcd_import **import,
                          struct dcp_error *error) {
    bool by_handle = what->kind == DCP_ARENA_CUDA_IPC;
    if (!by_handle && what->kind != DCP_ARENA_CUDA_FD)
        return dcp_fail(error, DC_ERR_INVALID, "arena kind %u is not device memory", what->kind);
    if (by_handle && (*import = find_handle(imports, what))) {
        if ((*import)->references++ == 0)
            account(gpu, *import, 1);
        return DC_OK;
    }
    return add_import(gpu, imports, what, fd, import, error);
}

dc_status dcd_import_allocate_slab(struct dcd_gpu *gpu, struct dcp_list *imports, uint64_t size,
                                   struct dcd_import **import, struct dcp_error *error) {
    struct dcp_arena_add what = {.kind = DCD_ARENA_SLAB, .size = size};
    return add_import(gpu, imports, &what, -1, import, error);
}

int32_t dcd_import_next_holder(const struct dcd_import *import) {
    const struct dcd_import *each = import;
    do {
        for (int32_t device = 0; device < DCP_PEER_DEVICES; device++)
            if (each->peer_mappings[device])
                return device;
    } while ((each = dcd_import_neighbour(each)) != import);
    return import->device;
}

/* Whether an import without references must stay open, because a neighbour in its block is in use.
 * If the block has too many handles, it leaves the block and closes instead. */
static bool must_linger(struct dcd_import *import) {
    size_t neighbours = 0;
    bool used = false;
    for (const struct dcd_import *each = import; (each = dcd_import_neighbour(each)) != import;) {
        neighbours++;
        used |= each->references > 0;
    }
    if (!used || neighbours < MOST_IN_BLOCK)
        return used;
    dcp_list_remove(&import->block);
    return false;
}

static void close_memory(struct dcd_import *import) {
    if (import->what.kind == DCP_ARENA_CUDA_IPC)
        dcp_cuda.cuIpcCloseMemHandle(import->address);
    else if (import->what.kind == DCP_ARENA_CUDA_FD)
        dcp_cuda_unmap(import->address, import->size);
    else
        dcp_cuda.cuMemFree(import->address);
    dcp_list_remove(&import->link);
    free(import);
}

bool dcd_import_close(struct dcd_gpu *gpu, struct dcd_import *import) {
    if (import->references) {
        if (--import->references)
            return true;
        account(gpu, import, -1);
        if (must_linger(import))
            return true;
    }
    if (dcd_import_next_holder(import) != import->device)
        return false;
    for (struct dcd_import *each = dcd_import_neighbour(import), *next; each != import;
         each = next) {
        next = dcd_import_neighbour(each);
        close_memory(each);
    }
    close_memory(import);
    return true;
}
