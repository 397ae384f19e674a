/* The allocator of one device's pool, on the loop's thread. The pool grows by slabs, whose sizes
 * are powers of 2. Each serves one user, and is cleared before it serves another, since the padding
 * in a peer buffer is sent over the network along with the data. */
#ifndef DCD_CUDA_POOL_H
#define DCD_CUDA_POOL_H

#include "daemon/device/cuda/imports.h"

struct dcd_slab {
    struct dcp_list link;
    struct dcd_pool *pool;
    struct dcd_device_memory memory;
    uint32_t user;
    uint32_t used; /* a bit for each of its parts */
    bool exposed;
};

struct dcd_pool {
    struct dcp_list slabs;       /* the smallest first */
    uint64_t room;               /* in bytes, for more slabs */
    struct dcd_slab *unfinished; /* being allocated or cleared, and on no list */
    uint64_t unfinished_size;    /* a copy, since the device's thread writes that slab's `memory` */
    uint64_t retry_at;           /* after a failure to grow */
    uint64_t clients;
    struct dcd_devices *devices;
};

void dcd_pool_init(struct dcd_pool *pool, struct dcd_devices *devices, uint64_t bytes);
bool dcd_pool_alloc(struct dcd_pool *pool, uint32_t user, uint64_t size,
                    struct dcd_pool_buffer *buffer);
void dcd_pool_free(const struct dcd_pool_buffer *buffer);

/* The size of the largest slab that it has or may yet get. 0 if there is none. */
uint64_t dcd_pool_limit(const struct dcd_pool *pool);

/* A slab of at least `size` bytes to allocate or clear for `user`, or NULL. Follow it with
 * dcd_pool_end_slab. */
struct dcd_slab *dcd_pool_begin_slab(struct dcd_pool *pool, uint32_t user, uint64_t size);
void dcd_pool_end_slab(struct dcd_pool *pool, bool cleared);

/* Gives the device its memory back, once it has no clients. */
void dcd_pool_trim(struct dcd_pool *pool);

/* Once the device's thread has ended. */
void dcd_pool_destroy(struct dcd_pool *pool);

static inline struct dcd_slab *dcd_slab_of(const struct dcd_pool_buffer *buffer) {
    return DCP_CONTAINER(buffer->slab, struct dcd_slab, memory);
}

#endif
