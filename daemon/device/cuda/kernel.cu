#define DCD_OUTLINED static __device__ __noinline__
#define DCD_UNROLL _Pragma("unroll")
#define DCD_MEMORY(type, address) (*(type *)(address))

#include "daemon/device/cuda/kernel.h"

extern "C" __global__ void __launch_bounds__(DCD_BLOCK_THREADS, 4)
    dcd_run_works(const __grid_constant__ struct dcd_launch launch) {
    const char *table =
        launch.table ? (const char *)launch.table : (const char *)launch.inline_table;
    for (uint64_t tile = blockIdx.x; tile < launch.tiles; tile += gridDim.x)
        dcd_run_tile(table, launch.works, tile, threadIdx.x);
}
