/* Copies. One that involves pageable memory holds up its caller, as the driver's may. */
#include "tests/cuda/double/double.h"

#include <string.h>

struct end {
    CUdeviceptr address;
    size_t pitch;
    CUmemorytype type; /* that the caller claims */
};

struct copy {
    struct end to, from;
    size_t width, height;
};

/* Where the end's bytes are, or NULL. Needs the memory lock. */
static char *bytes_of(const struct copy *copy, struct end end, bool *pageable) {
    size_t span = (copy->height - 1) * end.pitch + copy->width;
    struct region *region = double_region_at(end.address);
    if (region) {
        bool on_device = region->kind < REGION_MANAGED || region->kind == REGION_REGISTERED;
        if (region->denied || (on_device && end.type == CU_MEMORYTYPE_HOST) ||
            !dcp_within(end.address - region->address, span, region->size))
            return NULL;
        return region->bytes + (end.address - region->address);
    }
    if (end.type == CU_MEMORYTYPE_DEVICE || double_is_device_address(end.address))
        return NULL;
    region = double_registered_at((void *)end.address);
    *pageable |= !region;
    if (region && !dcp_within(end.address - (uintptr_t)region->bytes, span, region->size))
        return NULL;
    return (char *)end.address;
}

static CUresult run_copy(CUcontext context, void *argument) {
    (void)context;
    const struct copy *copy = argument;
    bool pageable = false;
    MEMORY_LOCKED(rd);
    char *to = bytes_of(copy, copy->to, &pageable), *from = bytes_of(copy, copy->from, &pageable);
    REQUIRE(to && from, ILLEGAL_ADDRESS);
    for (size_t row = 0; row < copy->height; row++)
        memmove(to + row * copy->to.pitch, from + row * copy->from.pitch, copy->width);
    return CUDA_SUCCESS;
}

static CUresult check_copy(const struct copy *copy, bool *pageable) {
    MEMORY_LOCKED(rd);
    REQUIRE(bytes_of(copy, copy->to, pageable) && bytes_of(copy, copy->from, pageable),
            INVALID_VALUE);
    return CUDA_SUCCESS;
}

static CUresult enqueue_copy(struct copy copy, CUstream stream) {
    CUcontext context = NULL;
    bool pageable = false;
    CHECK(double_current(&context));
    if (!copy.width || !copy.height)
        return CUDA_SUCCESS;
    CHECK(check_copy(&copy, &pageable));
    CHECK(double_enqueue(stream, run_copy, &copy, sizeof copy));
    return pageable ? cuStreamSynchronize(stream) : CUDA_SUCCESS;
}

static CUresult enqueue_flat(CUdeviceptr to, CUmemorytype to_type, CUdeviceptr from,
                             CUmemorytype from_type, size_t size, CUstream stream) {
    return enqueue_copy((struct copy){{to, 0, to_type}, {from, 0, from_type}, size, 1}, stream);
}

CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t ByteCount, CUstream hStream) {
    return enqueue_flat(dst, CU_MEMORYTYPE_UNIFIED, src, CU_MEMORYTYPE_UNIFIED, ByteCount, hStream);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr dstDevice, const void *srcHost, size_t ByteCount,
                           CUstream hStream) {
    return enqueue_flat(dstDevice, CU_MEMORYTYPE_DEVICE, (CUdeviceptr)srcHost, CU_MEMORYTYPE_HOST,
                        ByteCount, hStream);
}

CUresult cuMemcpyDtoHAsync(void *dstHost, CUdeviceptr srcDevice, size_t ByteCount,
                           CUstream hStream) {
    return enqueue_flat((CUdeviceptr)dstHost, CU_MEMORYTYPE_HOST, srcDevice, CU_MEMORYTYPE_DEVICE,
                        ByteCount, hStream);
}

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D *pCopy, CUstream hStream) {
    const CUDA_MEMCPY2D *c = pCopy;
    REQUIRE(!c->srcXInBytes && !c->srcY && !c->dstXInBytes && !c->dstY, NOT_SUPPORTED);
    REQUIRE(c->WidthInBytes <= dcp_min(c->srcPitch, c->dstPitch) &&
                dcp_max(c->srcPitch, c->dstPitch) <= MAX_PITCH,
            INVALID_VALUE);
    struct end to = {c->dstMemoryType == CU_MEMORYTYPE_HOST ? (uintptr_t)c->dstHost : c->dstDevice,
                     c->dstPitch, c->dstMemoryType};
    struct end from = {c->srcMemoryType == CU_MEMORYTYPE_HOST ? (uintptr_t)c->srcHost
                                                              : c->srcDevice,
                       c->srcPitch, c->srcMemoryType};
    return enqueue_copy((struct copy){to, from, c->WidthInBytes, c->Height}, hStream);
}
