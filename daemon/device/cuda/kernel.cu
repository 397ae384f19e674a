/* The general kernel, which runs any table. */
#include "daemon/device/cuda/launch.h"
#include "proto/kernels/gpu/general.h"

extern "C" __global__ void __launch_bounds__(DCP_TILE_THREADS, 4)
    dcd_run_works(const __grid_constant__ struct dcd_launch launch) {
    for (uint64_t tile = blockIdx.x; tile < launch.tiles; tile += gridDim.x)
        general::run_tile(table_of(&launch), launch.works, tile, threadIdx.x);
}
