/* What the daemon's two kernels share: the way from a tile to its work. */
#ifndef DCD_CUDA_KERNEL_H
#define DCD_CUDA_KERNEL_H

#include "daemon/device/cuda/table.h"
#include "proto/kernels/packet.h"

/* Of a source in a work of DC_PREMUL_SUM, given where the work's places end. */
DCP_INLINED uint64_t factor_of(const struct dcd_table_place *end, uint32_t source) {
    return ((const uint64_t *)end)[source];
}

DCP_INLINED const char *table_of(const struct dcd_launch *launch) {
    return launch->table ? (const char *)launch->table : (const char *)launch->inline_table;
}

DCP_INLINED const struct dcd_table_work *work_of(const char *table, uint64_t works, uint64_t tile) {
    const struct dcd_table_work *first = (const struct dcd_table_work *)table;
    while (works > 1) {
        uint64_t half = works / 2;
        first += first[half].first_tile <= tile ? half : 0;
        works -= half;
    }
    return first;
}

#endif
