/* Checks a launch, and puts it on its stream. */
#include "tests/cuda/double/kernel/grid.h"
#include "tests/cuda/double/kernel/module.h"
#include "tests/cuda/double/stream/stream.h"

#include <stdlib.h>
#include <string.h>

#define MAX_SHARED_BYTES (48 * DCP_KIB)

static CUresult run_hardware_error(CUcontext context, void *argument) {
    (void)context;
    (void)argument;
    return CUDA_ERROR_ECC_UNCORRECTABLE;
}

static CUresult check_shape(const struct launch *launch) {
    static const uint32_t max_grid[] = {INT32_MAX, 65535, 65535}, max_block[] = {1024, 1024, 64};
    for (unsigned axis = 0; axis < 3; axis++) {
        REQUIRE(launch->grid[axis] && launch->grid[axis] <= max_grid[axis], INVALID_VALUE);
        REQUIRE(launch->block[axis] && launch->block[axis] <= max_block[axis], INVALID_VALUE);
    }
    REQUIRE(launch->threads <= dcp_min(launch->kernel->max_threads, MAX_BLOCK_THREADS),
            INVALID_VALUE);
    REQUIRE(launch->shared_bytes <= MAX_SHARED_BYTES, INVALID_VALUE);
    return CUDA_SUCCESS;
}

/* The arguments come either one by one, or packed. What a short buffer leaves out is poison. */
static CUresult enqueue(CUstream stream, const struct launch *shape, void **values, void **packed) {
    const struct ptx_kernel *kernel = shape->kernel;
    size_t size = sizeof *shape + kernel->parameter_bytes;
    struct launch *launch = double_alloc(size);
    *launch = *shape;
    if (packed) {
        memset(launch->parameters, POISON, kernel->parameter_bytes);
        memcpy(launch->parameters, packed[1], *(size_t *)packed[3]);
    }
    for (size_t i = 0; !packed && kernel->parameters[i].size; i++)
        memcpy(launch->parameters + kernel->parameters[i].offset, values[i],
               kernel->parameters[i].size);
    CUresult result = double_enqueue_kernel(stream, double_grid_run, launch, size);
    free(launch);
    return result;
}

CUresult cuLaunchKernel(CUfunction f, unsigned gridDimX, unsigned gridDimY, unsigned gridDimZ,
                        unsigned blockDimX, unsigned blockDimY, unsigned blockDimZ,
                        unsigned sharedMemBytes, CUstream hStream, void **kernelParams,
                        void **extra) {
    ENTER();
    static _Atomic uint64_t launches;
    CUcontext context = NULL;
    CHECK(double_current(&context));
    REQUIRE(f && f->context == context, INVALID_HANDLE);
    REQUIRE(!extra || (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER &&
                       extra[2] == CU_LAUNCH_PARAM_BUFFER_SIZE && extra[4] == CU_LAUNCH_PARAM_END),
            NOT_SUPPORTED);
    REQUIRE(extra ? !kernelParams && *(size_t *)extra[3] <= f->kernel->parameter_bytes
                  : kernelParams || !f->kernel->parameter_bytes,
            INVALID_VALUE);
    REQUIRE(sharedMemBytes <= MAX_SHARED_BYTES, INVALID_VALUE);
    uint32_t dynamic_start = (uint32_t)dcp_round_up(f->kernel->shared_bytes, 16);
    struct launch launch = {.kernel = f->kernel,
                            .grid = {gridDimX, gridDimY, gridDimZ},
                            .block = {blockDimX, blockDimY, blockDimZ},
                            .threads = blockDimX * blockDimY * blockDimZ,
                            .dynamic_shared_start = dynamic_start,
                            .shared_bytes = sharedMemBytes ? dynamic_start + sharedMemBytes
                                                           : f->kernel->shared_bytes};
    CHECK(check_shape(&launch));
    if (!f->launched && context->waiting) /* lazy loading */
        CHECK(double_synchronize(context));
    f->launched = true;
    if (!double_is_librarys(f->kernel) && ++launches == double_setting("CUDA_DOUBLE_FAULT_AT", 0))
        return double_enqueue(hStream, run_hardware_error, NULL, 0);
    return enqueue(hStream, &launch, kernelParams, extra);
}
