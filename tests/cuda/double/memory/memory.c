/* Allocating, pinning and asking about memory. */
#include "tests/cuda/double/memory/memory.h"
#include "tests/cuda/double/stream/stream.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static CUresult allocate(enum region_kind kind, CUdeviceptr *address, size_t size) {
    CUcontext context = NULL;
    CHECK(double_current(&context));
    REQUIRE(size, INVALID_VALUE);
    int fd = double_memory_create(context, size);
    REQUIRE(fd >= 0, OUT_OF_MEMORY);
    MEMORY_LOCKED(wr);
    struct region *region = double_memory_map(context, kind, fd, 0, size);
    if (!region) {
        close(fd);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    region->fd = fd;
    *address = region->address;
    return CUDA_SUCCESS;
}

static CUresult allocate_on_host(enum region_kind kind, void **address, size_t size) {
    CUcontext context = NULL;
    CHECK(double_current(&context));
    REQUIRE(size, INVALID_VALUE);
    *address = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(*address != MAP_FAILED, OUT_OF_MEMORY);
    memset(*address, 0xcd, size);
    MEMORY_LOCKED(wr);
    double_region_add((struct region){.kind = kind,
                                      .address = (CUdeviceptr)*address,
                                      .size = size,
                                      .bytes = *address,
                                      .context = context,
                                      .fd = -1});
    return CUDA_SUCCESS;
}

static CUresult remove_region(CUdeviceptr address, unsigned kinds) {
    MEMORY_LOCKED(wr);
    struct region *region = double_region_at(address);
    REQUIRE(region && region->address == address && (kinds >> region->kind & 1), INVALID_VALUE);
    double_region_remove(region);
    return CUDA_SUCCESS;
}

static CUresult synchronize(void) {
    CUcontext context = NULL;
    CHECK(double_current(&context));
    return double_synchronize(context);
}

static CUresult release(CUdeviceptr address, unsigned kinds) {
    CHECK(synchronize());
    return remove_region(address, kinds);
}

CUresult cuMemAlloc(CUdeviceptr *dptr, size_t bytesize) {
    ENTER();
    return allocate(REGION_ALLOCATED, dptr, bytesize);
}

CUresult cuMemAllocManaged(CUdeviceptr *dptr, size_t bytesize, unsigned flags) {
    ENTER();
    REQUIRE(flags == CU_MEM_ATTACH_GLOBAL, INVALID_VALUE);
    void *memory = NULL;
    CHECK(allocate_on_host(REGION_MANAGED, &memory, bytesize));
    *dptr = (CUdeviceptr)memory;
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr dptr) {
    ENTER();
    return release(dptr, 1U << REGION_ALLOCATED | 1U << REGION_MANAGED | 1U << REGION_POOLED);
}

CUresult cuMemAllocAsync(CUdeviceptr *dptr, size_t bytesize, CUstream hStream) {
    ENTER();
    (void)hStream;
    return allocate(REGION_POOLED, dptr, bytesize);
}

static CUresult free_pooled(CUcontext context, void *argument) {
    (void)context;
    return remove_region(*(CUdeviceptr *)argument, 1U << REGION_POOLED);
}

CUresult cuMemFreeAsync(CUdeviceptr dptr, CUstream hStream) {
    ENTER();
    return double_enqueue(hStream, free_pooled, &dptr, sizeof dptr);
}

CUresult cuMemHostAlloc(void **pp, size_t bytesize, unsigned Flags) {
    ENTER();
    REQUIRE(Flags <= (CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP), INVALID_VALUE);
    return allocate_on_host(REGION_PINNED, pp, bytesize);
}

CUresult cuMemFreeHost(void *p) {
    ENTER();
    return release((CUdeviceptr)p, 1U << REGION_PINNED);
}

CUresult cuMemHostRegister(void *p, size_t bytesize, unsigned Flags) {
    ENTER();
    CUcontext context = NULL;
    CHECK(double_current(&context));
    REQUIRE(p && bytesize, INVALID_VALUE);
    REQUIRE(Flags == (CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP), NOT_SUPPORTED);
    size_t page = (size_t)getpagesize(), skip = (uintptr_t)p % page;
    REQUIRE(msync((char *)p - skip, skip + bytesize, MS_ASYNC) == 0, INVALID_VALUE);
    MEMORY_LOCKED(wr);
    DCP_EACH (struct region, region, &double_regions)
        REQUIRE(region->bytes >= (char *)p + bytesize || region->bytes + region->size <= (char *)p,
                HOST_MEMORY_ALREADY_REGISTERED);
    CUdeviceptr alias = double_reserve(bytesize, page);
    REQUIRE(alias, OUT_OF_MEMORY);
    double_region_add((struct region){.kind = REGION_REGISTERED,
                                      .address = alias,
                                      .size = bytesize,
                                      .bytes = p,
                                      .context = context,
                                      .fd = -1});
    return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void *p) {
    ENTER();
    CHECK(synchronize());
    MEMORY_LOCKED(wr);
    struct region *region = double_registered_at(p);
    REQUIRE(region && region->bytes == p, HOST_MEMORY_NOT_REGISTERED);
    double_region_remove(region);
    return CUDA_SUCCESS;
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *pdptr, void *p, unsigned Flags) {
    ENTER();
    CUcontext context = NULL;
    CHECK(double_current(&context));
    MEMORY_LOCKED(rd);
    struct region *region = double_registered_at(p);
    region = region ? region : double_region_at((CUdeviceptr)p);
    REQUIRE(Flags == 0 && region && region->kind >= REGION_PINNED, INVALID_VALUE);
    *pdptr = region->address + (CUdeviceptr)((char *)p - region->bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemGetAddressRange(CUdeviceptr *pbase, size_t *psize, CUdeviceptr dptr) {
    ENTER();
    CUcontext context = NULL;
    CHECK(double_current(&context));
    MEMORY_LOCKED(rd);
    struct region *region = double_region_at(dptr);
    REQUIRE(region, NOT_FOUND);
    *pbase = region->address;
    *psize = region->size;
    return CUDA_SUCCESS;
}

/* It knows this process's memory only. */
CUresult cuMemGetInfo(size_t *free, size_t *total) {
    ENTER();
    CUcontext context = NULL;
    CHECK(double_current(&context));
    MEMORY_LOCKED(rd);
    *free = *total = DEVICE_BYTES;
    DCP_EACH (struct region, region, &double_regions)
        if (region->context == context && region->kind < REGION_MANAGED)
            *free -= dcp_min(*free, region->size);
    return CUDA_SUCCESS;
}

static CUresult answer(const struct region *region, CUpointer_attribute attribute, void *data) {
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
        *(unsigned long long *)data = region->id;
        break;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        *(CUdeviceptr *)data = region->address;
        break;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        *(size_t *)data = region->size;
        break;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        *(unsigned *)data = region->kind >= REGION_PINNED ? CU_MEMORYTYPE_HOST
                            : region->kind                ? CU_MEMORYTYPE_DEVICE
                                                          : 0;
        break;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        *(bool *)data = region->kind == REGION_MANAGED;
        break;
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
        *(bool *)data = region->kind == REGION_ALLOCATED;
        break;
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
        *(void **)data = region->kind == REGION_POOLED ? region->context : NULL;
        break;
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        *(CUcontext *)data =
            region->kind == REGION_MAPPED || region->kind == REGION_POOLED ? NULL : region->context;
        break;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        *(int *)data = region->owner     ? region->owner->ordinal
                       : region->context ? region->context->ordinal
                                         : CU_DEVICE_INVALID;
        break;
    default:
        return CUDA_ERROR_INVALID_VALUE;
    }
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned numAttributes, CUpointer_attribute *attributes,
                                void **data, CUdeviceptr ptr) {
    ENTER();
    CUcontext any = NULL;
    CHECK(double_device(0, &any));
    MEMORY_LOCKED(rd);
    const struct region *region = double_region_at(ptr);
    region = region ? region : double_registered_at((void *)ptr);
    struct region shown = region ? *region : (struct region){0};
    if (shown.kind == REGION_MAPPED) /* its range is the whole reservation, mapped or not */
        double_reservation_at(ptr, &shown.address, &shown.size);
    for (unsigned i = 0; i < numAttributes; i++)
        CHECK(answer(&shown, attributes[i], data[i]));
    return CUDA_SUCCESS;
}
