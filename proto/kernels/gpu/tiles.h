/* What flat.h and general.h share: the way from a tile to its work. */
#ifndef DCP_GPU_TILES_H
#define DCP_GPU_TILES_H

#include "proto/kernels/packet.h"
#include "proto/kernels/table.h"

/* Of a source in a work of DC_PREMUL_SUM, given where the work's places end. */
DCP_INLINED uint64_t factor_of(const struct dcp_table_place *end, uint32_t source) {
    return ((const uint64_t *)end)[source];
}

DCP_INLINED const struct dcp_table_work *work_of(const char *table, uint64_t works, uint64_t tile) {
    const struct dcp_table_work *first = (const struct dcp_table_work *)table;
    while (works > 1) {
        uint64_t half = works / 2;
        first += first[half].first_tile <= tile ? half : 0;
        works -= half;
    }
    return first;
}

#endif
