/* The argument of the daemon's two kernels. Compiled as C and as CUDA. */
#ifndef DCD_CUDA_LAUNCH_H
#define DCD_CUDA_LAUNCH_H

#include "proto/kernels/table.h"

/* Small tables travel in the kernel's argument, which saves a copy to the device. */
#define DCD_INLINE_TABLE_BYTES 4000

struct dcd_launch {
    uint64_t table; /* in device memory; 0: `inline_table` */
    uint64_t tiles, works;
    uint64_t inline_table[DCD_INLINE_TABLE_BYTES / 8];
};

#ifdef __CUDACC__
static __device__ __forceinline__ const char *table_of(const struct dcd_launch *launch) {
    return launch->table ? (const char *)launch->table : (const char *)launch->inline_table;
}
#endif

#endif
