/* A kernel's accesses to memory. Each is checked for its bounds and its alignment. */
#include "tests/cuda/double/kernel/grid.h"
#include "tests/cuda/double/memory/memory.h"

#include <inttypes.h>
#include <string.h>

uint32_t ptx_dynamic_shared(const struct ptx_thread *thread) {
    return thread->block->launch->dynamic_shared_start;
}

static char *inside(struct span span, uint64_t address, size_t size) {
    uint64_t offset = address - span.address;
    return dcp_within(offset, size, span.size) ? span.bytes + offset : NULL;
}

static char *reach_global(struct worker *worker, uint64_t address, size_t size) {
    for (unsigned i = 0; i < CACHED_REGIONS; i++) {
        char *bytes = inside(worker->regions[i], address, size);
        if (bytes)
            return bytes;
    }
    const struct region *region = double_reach(worker->context, address, size);
    if (!region)
        return NULL;
    struct span span = {region->address, region->size, region->bytes};
    worker->regions[worker->misses++ % CACHED_REGIONS] = span;
    return inside(span, address, size);
}

static char *reach(const struct ptx_thread *thread, enum ptx_space space, uint64_t address,
                   size_t size, enum ptx_access access) {
    const struct block *block = thread->block;
    const struct launch *launch = block->launch;
    switch (space) {
    case PTX_GLOBAL:
        block->worker->progressed |= access == PTX_WRITE;
        return reach_global(block->worker, address, size);
    case PTX_SHARED:
        return inside((struct span){0, launch->shared_bytes, block->shared}, address, size);
    case PTX_LOCAL:
        return inside((struct span){0, launch->kernel->stack_bytes, thread->stack}, address, size);
    case PTX_PARAM:
        if (access == PTX_WRITE)
            return NULL;
        return inside((struct span){0, launch->kernel->parameter_bytes, (char *)launch->parameters},
                      address, size);
    case PTX_GENERIC:
        break;
    }
    return NULL;
}

void *ptx_reach(struct ptx_thread *thread, enum ptx_space space, uint64_t address, size_t size,
                enum ptx_access access) {
    static const char *const names[] = {"global", "shared", "local", "parameter"};
    if (space == PTX_GENERIC) {
        uint64_t window = address >> PTX_WINDOW_SHIFT;
        space = window < PTX_GENERIC ? (enum ptx_space)window : PTX_GLOBAL;
        address -= ptx_window(space);
    }
    bool aligned = !(address & (size - 1));
    char *bytes = aligned ? reach(thread, space, address, size, access) : NULL;
    if (!bytes)
        double_thread_fault(thread,
                            aligned ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_ERROR_MISALIGNED_ADDRESS,
                            "cannot %s %zu bytes at the %s address %#" PRIx64,
                            access == PTX_WRITE ? "write" : "read", size,
                            names[space % DCP_LENGTH(names)], address);
    return bytes;
}

void ptx_load_acquire(void *to, const void *memory, size_t size) {
#define LOAD(type) __atomic_load_n((const type *)((const char *)memory + at), __ATOMIC_ACQUIRE)
    for (size_t at = 0; at < size; at += 8) {
        uint64_t piece = size == 1   ? LOAD(uint8_t)
                         : size == 2 ? LOAD(uint16_t)
                         : size == 4 ? LOAD(uint32_t)
                                     : LOAD(uint64_t);
        memcpy((char *)to + at, &piece, dcp_min(size, 8));
    }
#undef LOAD
}

void ptx_store_release(void *memory, const void *from, size_t size) {
#define STORE(type) __atomic_store_n((type *)((char *)memory + at), (type)piece, __ATOMIC_RELEASE)
    for (size_t at = 0; at < size; at += 8) {
        uint64_t piece = 0;
        memcpy(&piece, (const char *)from + at, dcp_min(size, 8));
        if (size == 1)
            STORE(uint8_t);
        else if (size == 2)
            STORE(uint16_t);
        else if (size == 4)
            STORE(uint32_t);
        else
            STORE(uint64_t);
    }
#undef STORE
}
