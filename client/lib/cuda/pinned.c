/* Small blocks of pinned host memory. Freeing it would wait for every gate, so blocks are reused
 * and their slabs stay until the device closes. */
#include "client/lib/cuda/context.h"

#define LINE 64
#define SLAB_BYTES (64 * DCP_KIB)

/* Each takes the cache line ahead of what it describes. */
struct dcc_pinned_slab {
    _Alignas(LINE) struct dcc_pinned_slab *next;
};

struct dcc_pinned_block {
    _Alignas(LINE) struct dcc_pinned_block *next;
    unsigned size_class; /* it holds LINE << size_class bytes */
};

static void put(struct dcc_pinned_pool *pool, struct dcc_pinned_block *block) {
    block->next = pool->unused[block->size_class];
    pool->unused[block->size_class] = block;
}

static dc_status add_slab(struct dcc_device *device, unsigned size_class, struct dcp_error *error) {
    DCC_VISIT(device);
    size_t step = sizeof(struct dcc_pinned_block) + ((size_t)LINE << size_class);
    size_t blocks = dcp_max(1, (SLAB_BYTES - LINE) / step);
    struct dcc_pinned_slab *slab = NULL;
    /* With unified addressing, which IPC needs too, the device uses the host's address. */
    DCP_TRY(DCP_CUDA(error, cuMemHostAlloc, (void **)&slab, sizeof *slab + blocks * step,
                     CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP));
    struct dcc_pinned_pool *pool = &device->pinned;
    pthread_mutex_lock(&pool->lock);
    slab->next = pool->slabs;
    pool->slabs = slab;
    for (size_t i = 0; i < blocks; i++) {
        struct dcc_pinned_block *block = (void *)((char *)(slab + 1) + i * step);
        block->size_class = size_class;
        put(pool, block);
    }
    pthread_mutex_unlock(&pool->lock);
    return DC_OK;
}

dc_status dcc_device_pinned_take(struct dcc_device *device, size_t size, void **memory,
                                 struct dcp_error *error) {
    unsigned size_class = 0;
    while (((size_t)LINE << size_class) < size)
        if (++size_class == DCC_PINNED_CLASSES)
            return dcp_fail(error, DC_ERR_LIMIT, "%zu bytes are too many to pin", size);
    struct dcc_pinned_pool *pool = &device->pinned;
    for (;;) {
        pthread_mutex_lock(&pool->lock);
        struct dcc_pinned_block *block = pool->unused[size_class];
        if (block)
            pool->unused[size_class] = block->next;
        pthread_mutex_unlock(&pool->lock);
        if (block) {
            *memory = block + 1;
            return DC_OK;
        }
        DCP_TRY(add_slab(device, size_class, error));
    }
}

void dcc_device_pinned_give(struct dcc_device *device, void *memory) {
    pthread_mutex_lock(&device->pinned.lock);
    put(&device->pinned, (struct dcc_pinned_block *)memory - 1);
    pthread_mutex_unlock(&device->pinned.lock);
}

void dcc_pinned_clear(struct dcc_pinned_pool *pool) {
    while (pool->slabs) {
        struct dcc_pinned_slab *slab = pool->slabs;
        pool->slabs = slab->next;
        dcp_cuda.cuMemFreeHost(slab);
    }
}
