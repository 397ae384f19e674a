/* The kernel for tables whose works are all flat. The build fails if it spills. */
#include "daemon/device/cuda/launch.h"
#include "proto/kernels/gpu/flat.h"

/* Two blocks on a multiprocessor leave each thread 128 registers. */
extern "C" __global__ void __launch_bounds__(DCP_TILE_THREADS, 2)
    dcd_run_flat_works(const __grid_constant__ struct dcd_launch launch) {
    const char *table = table_of(&launch);
    for (uint64_t tile = blockIdx.x; tile < launch.tiles; tile += gridDim.x)
        flat::run_tile(table, launch.works, tile, threadIdx.x);
}
