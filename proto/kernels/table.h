/* What a CUDA kernel is told: any number of works, cut into tiles. Compiled as C and CUDA. */
#ifndef DCP_TABLE_H
#define DCP_TABLE_H

#include "proto/kernels/work.h"

#include <stddef.h>

/* A thread moves packets: as many elements as fill DCP_PACKET_BYTES of the wider type. */
#define DCP_TILE_THREADS 256
#define DCP_THREAD_PACKETS 4
#define DCP_TILE_PACKETS (DCP_TILE_THREADS * DCP_THREAD_PACKETS)

/* The types whose sums, with or without factors, and averages gpu/flat.h takes. */
#define DCP_FLAT_TYPES(X) X(DC_FLOAT32) X(DC_FLOAT16) X(DC_BFLOAT16)

/* The table starts with its works. Places and boxes are named by their byte offset in it. In a
 * work of DC_PREMUL_SUM, a uint64_t for each source follows the places, with its factor's bits. */
struct dcp_table_work {
    uint64_t first_tile; /* ascending */
    uint64_t count;
    struct dcp_reducer reducer;
    uint32_t sources, targets, places;
    uint32_t skew; /* elements that the first packet lacks, so that the others are aligned */
};

struct dcp_table_place {
    uint64_t address;
    uint64_t start;
    uint64_t box; /* 0: contiguous */
};

/* A table that fits a block's shared memory. */
#define DCP_SHORT_TABLE_BYTES (16 * 1024)

struct dcp_short_head {
    uint64_t tiles;
    uint32_t bytes;
    uint16_t works;
    uint16_t is_flat; /* all its works are */
};

struct dcp_short_table {
    struct dcp_short_head head;
    uint64_t words[DCP_SHORT_TABLE_BYTES / 8];
};

/* A table that is being written. */
struct dcp_tabulator {
    char *bytes;
    size_t used; /* at first, the room for all its works */
    uint64_t works, tiles;
    uint64_t flat_works; /* those that gpu/flat.h could run */
    /* Gives a place's `address` as the kernel knows it. NULL if the two are the same. */
    dc_status (*translate)(void *user, const struct dcp_place *place, uint64_t *address,
                           struct dcp_error *error);
    void *user;
};

/* How much of a table the work takes. */
size_t dcp_table_room(const struct dcp_work *work);

/* Fails only if `translate` does. */
dc_status dcp_table_add(struct dcp_tabulator *table, const struct dcp_work *work,
                        struct dcp_error *error);

#endif
