#include "daemon/device/cuda/pool.h"

#include <stdlib.h>

#define PARTS 32
#define PART_BYTES (DCD_SLAB_BYTES / PARTS)
#define RETRY_TIME (10 * DCP_SECOND)

void dcd_pool_init(struct dcd_pool *pool, struct dcd_devices *devices, uint64_t bytes) {
    *pool = (struct dcd_pool){.room = bytes / DCD_SLAB_BYTES, .devices = devices};
    dcp_list_init(&pool->slabs);
}

static uint64_t parts_mask(uint64_t size) {
    return ((uint64_t)1 << dcp_divide_up(size, PART_BYTES)) - 1;
}

bool dcd_pool_lend(struct dcd_pool *pool, uint32_t user, uint64_t size, struct dcd_loan *loan) {
    if (size > DCD_SLAB_BYTES)
        return false;
    uint64_t mask = parts_mask(size);
    DCP_EACH (struct dcd_slab, slab, &pool->slabs)
        for (unsigned part = 0; slab->user == user && part < PARTS && !(mask << part >> PARTS);
             part++) {
            if (slab->lent & mask << part)
                continue;
            slab->lent |= (uint32_t)(mask << part);
            *loan = (struct dcd_loan){&slab->memory, slab->memory.address + part * PART_BYTES,
                                      dcp_round_up(size, PART_BYTES)};
            return true;
        }
    return false;
}

void dcd_pool_take_back(const struct dcd_loan *loan) {
    struct dcd_slab *slab = dcd_slab_of(loan);
    uint64_t part = (uint64_t)(loan->address - slab->memory.address) / PART_BYTES;
    slab->lent &= ~(uint32_t)(parts_mask(loan->size) << part);
    dcd_pool_trim(slab->pool);
}

static struct dcd_slab *take_idle_slab(struct dcd_pool *pool, uint32_t user) {
    DCP_EACH (struct dcd_slab, slab, &pool->slabs)
        if (!slab->lent && slab->user != user) {
            dcp_list_remove(&slab->link);
            return slab;
        }
    return NULL;
}

struct dcd_slab *dcd_pool_begin(struct dcd_pool *pool, uint32_t user) {
    if (pool->unfinished || dcp_now() < pool->retry_at)
        return NULL;
    struct dcd_slab *slab = pool->room ? calloc(1, sizeof *slab) : take_idle_slab(pool, user);
    if (!slab)
        return NULL;
    pool->room -= pool->room > 0;
    slab->pool = pool;
    slab->user = user;
    pool->unfinished = slab;
    return slab;
}

static void drop(struct dcd_pool *pool, struct dcd_slab *slab) {
    if (slab->memory.handle && !slab->exposed)
        dcd_device_unimport(pool->devices, &slab->memory);
    pool->room += !slab->exposed;
    free(slab);
}

void dcd_pool_finish(struct dcd_pool *pool, bool cleared) {
    struct dcd_slab *slab = pool->unfinished;
    pool->unfinished = NULL;
    if (cleared) {
        dcp_list_append(&pool->slabs, &slab->link);
        dcd_pool_trim(pool);
    } else {
        pool->retry_at = dcp_now() + RETRY_TIME;
        drop(pool, slab);
    }
}

void dcd_pool_trim(struct dcd_pool *pool) {
    DCP_EACH (struct dcd_slab, slab, &pool->slabs)
        if (!pool->clients && !slab->lent && !slab->exposed) {
            dcp_list_remove(&slab->link);
            drop(pool, slab);
        }
}

void dcd_pool_free(struct dcd_pool *pool) {
    DCP_EACH (struct dcd_slab, slab, &pool->slabs)
        free(slab);
}
