#include "daemon/device/cuda/pool.h"

#include <assert.h>
#include <stdlib.h>

#define SMALLEST_SLAB (32 * DCP_MIB)
#define LARGEST_SLAB (256 * DCP_MIB)
#define PARTS 32 /* of a slab */
#define RETRY_TIME (10 * DCP_SECOND)

void dcd_pool_init(struct dcd_pool *pool, struct dcd_devices *devices, uint64_t bytes) {
    *pool = (struct dcd_pool){.room = bytes, .devices = devices};
    dcp_list_init(&pool->slabs);
}

static uint64_t part_size(const struct dcd_slab *slab) {
    return slab->memory.size / PARTS;
}

static uint64_t parts_mask(const struct dcd_slab *slab, uint64_t size) {
    return ((uint64_t)1 << dcp_divide_up(size, part_size(slab))) - 1;
}

static bool take_parts(struct dcd_slab *slab, uint64_t size, struct dcd_pool_buffer *buffer) {
    uint64_t mask = parts_mask(slab, size);
    for (unsigned part = 0; !(mask << part >> PARTS); part++) {
        if (slab->used & mask << part)
            continue;
        slab->used |= (uint32_t)(mask << part);
        *buffer =
            (struct dcd_pool_buffer){&slab->memory, slab->memory.address + part * part_size(slab),
                                     dcp_round_up(size, part_size(slab))};
        return true;
    }
    return false;
}

/* Small slabs come first, so that a small buffer does not keep a large one out of its slab. */
bool dcd_pool_alloc(struct dcd_pool *pool, uint32_t user, uint64_t size,
                    struct dcd_pool_buffer *buffer) {
    assert(size > 0);
    DCP_EACH (struct dcd_slab, slab, &pool->slabs)
        if (slab->user == user && size <= slab->memory.size && take_parts(slab, size, buffer))
            return true;
    return false;
}

void dcd_pool_free(const struct dcd_pool_buffer *buffer) {
    struct dcd_slab *slab = dcd_slab_of(buffer);
    uint64_t part = (uint64_t)(buffer->address - slab->memory.address) / part_size(slab);
    slab->used &= ~(uint32_t)(parts_mask(slab, buffer->size) << part);
    dcd_pool_trim(slab->pool);
}

uint64_t dcd_pool_limit(const struct dcd_pool *pool) {
    uint64_t limit = pool->unfinished ? pool->unfinished_size : 0;
    limit = dcp_max(limit, dcp_min(pool->room, LARGEST_SLAB) / SMALLEST_SLAB * SMALLEST_SLAB);
    DCP_EACH (struct dcd_slab, slab, &pool->slabs)
        limit = dcp_max(limit, slab->memory.size);
    return limit;
}

static struct dcd_slab *take_idle_slab(struct dcd_pool *pool, uint32_t user, uint64_t size) {
    DCP_EACH (struct dcd_slab, slab, &pool->slabs)
        if (!slab->used && slab->user != user && size <= slab->memory.size) {
            dcp_list_remove(&slab->link);
            return slab;
        }
    return NULL;
}

static struct dcd_slab *create_slab(struct dcd_pool *pool, uint64_t least) {
    uint64_t size = SMALLEST_SLAB;
    while (size < least)
        size *= 2;
    if (size > pool->room)
        size = dcp_round_up(least, SMALLEST_SLAB);
    struct dcd_slab *slab = size <= pool->room ? malloc(sizeof *slab) : NULL;
    if (!slab)
        return NULL;
    *slab = (struct dcd_slab){.pool = pool, .memory.size = size};
    pool->room -= size;
    return slab;
}

struct dcd_slab *dcd_pool_begin_slab(struct dcd_pool *pool, uint32_t user, uint64_t size) {
    if (pool->unfinished || size > LARGEST_SLAB || dcp_now() < pool->retry_at)
        return NULL;
    struct dcd_slab *slab = create_slab(pool, size);
    if (!slab && !(slab = take_idle_slab(pool, user, size)))
        return NULL;
    slab->user = user;
    pool->unfinished = slab;
    pool->unfinished_size = slab->memory.size;
    return slab;
}

static void free_slab(struct dcd_pool *pool, struct dcd_slab *slab) {
    if (slab->memory.handle && !slab->exposed)
        dcd_device_unimport(pool->devices, &slab->memory);
    pool->room += slab->exposed ? 0 : slab->memory.size;
    free(slab);
}

static void insert_slab(struct dcd_pool *pool, struct dcd_slab *fresh) {
    struct dcp_list *larger = pool->slabs.next;
    while (larger != &pool->slabs &&
           DCP_CONTAINER(larger, struct dcd_slab, link)->memory.size <= fresh->memory.size)
        larger = larger->next;
    dcp_list_append(larger, &fresh->link); /* which puts it just before that one */
}

void dcd_pool_end_slab(struct dcd_pool *pool, bool cleared) {
    struct dcd_slab *slab = pool->unfinished;
    pool->unfinished = NULL;
    if (cleared) {
        insert_slab(pool, slab);
        dcd_pool_trim(pool);
    } else {
        pool->retry_at = dcp_now() + RETRY_TIME;
        free_slab(pool, slab);
    }
}

void dcd_pool_trim(struct dcd_pool *pool) {
    DCP_EACH (struct dcd_slab, slab, &pool->slabs)
        if (!pool->clients && !slab->used && !slab->exposed) {
            dcp_list_remove(&slab->link);
            free_slab(pool, slab);
        }
}

void dcd_pool_destroy(struct dcd_pool *pool) {
    DCP_EACH (struct dcd_slab, slab, &pool->slabs)
        free(slab);
}
