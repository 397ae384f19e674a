/* A kernel's accesses to memory. Each is checked for its bounds and its alignment.
 *
 *     CUDA_DOUBLE_SKIP_FENCE     the name of a fence that does nothing; see ptx_fence
 *     CUDA_DOUBLE_NARROW_FENCE   the name of one that has the next smaller scope */
#include "tests/cuda/double/kernel/ordering.h"
#include "tests/cuda/double/memory/memory.h"

#include <inttypes.h>
#include <string.h>

uint32_t ptx_dynamic_shared(const struct ptx_thread *thread) {
    return thread->block->launch->dynamic_shared_start;
}

/* ---- Addresses */

struct target {
    char *bytes;
    const struct span *region; /* if they are in global memory */
};

static char *inside(struct span span, uint64_t address, size_t size) {
    uint64_t offset = address - span.address;
    return dcp_within(offset, size, span.size) ? span.bytes + offset : NULL;
}

static struct target find_global(struct worker *worker, uint64_t address, size_t size) {
    for (unsigned i = 0; i < CACHED_REGIONS; i++) {
        char *bytes = inside(worker->regions[i], address, size);
        if (bytes)
            return (struct target){bytes, &worker->regions[i]};
    }
    const struct region *region = double_reach(worker->context, address, size);
    if (!region)
        return (struct target){0};
    struct span *span = &worker->regions[worker->misses++ % CACHED_REGIONS];
    *span = (struct span){region->address, region->size, region->bytes, region->id};
    return (struct target){inside(*span, address, size), span};
}

/* The other spaces, in each of which addresses start at 0. */
static inline __attribute__((always_inline)) struct span
span_of(const struct ptx_thread *thread, enum ptx_space space, enum ptx_access access) {
    const struct launch *launch = thread->block->launch;
    if (space == PTX_SHARED)
        return (struct span){.size = launch->shared_bytes, .bytes = thread->block->shared};
    if (space == PTX_LOCAL)
        return (struct span){.size = launch->kernel->stack_bytes, .bytes = thread->stack};
    return (struct span){.size = access == PTX_READ ? launch->kernel->parameter_bytes : 0,
                         .bytes = (char *)launch->parameters};
}

static inline __attribute__((always_inline)) struct target find(struct ptx_thread *thread,
                                                                enum ptx_space space,
                                                                uint64_t address, size_t size,
                                                                enum ptx_access access) {
    static const char *const names[] = {"global", "shared", "local", "parameter"};
    if (space == PTX_GENERIC) {
        uint64_t window = address >> PTX_WINDOW_SHIFT;
        space = window < PTX_GENERIC ? (enum ptx_space)window : PTX_GLOBAL;
        address -= ptx_window(space);
    }
    bool aligned = !(address & (size - 1));
    struct target target =
        space == PTX_GLOBAL
            ? find_global(thread->block->worker, address, size)
            : (struct target){inside(span_of(thread, space, access), address, size), NULL};
    if (!aligned || !target.bytes)
        double_thread_fault(thread,
                            aligned ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_ERROR_MISALIGNED_ADDRESS,
                            "cannot %s %zu bytes at the %s address %#" PRIx64,
                            access == PTX_WRITE ? "write" : "read", size,
                            names[space % DCP_LENGTH(names)], address);
    return target;
}

static bool is_weak(const struct ptx_thread *thread, struct target target) {
    return target.region && thread->block->level;
}

static struct piece piece_of(struct target target, size_t skip, size_t size) {
    const struct span *region = target.region;
    size_t at = (size_t)(target.bytes - region->bytes) + skip, start = at - at % LINE_BYTES;
    struct line line = {region->address + start, region->bytes + start, region->id,
                        (unsigned)dcp_min(region->size - start, LINE_BYTES)};
    return (struct piece){line, (unsigned)(at - start), (unsigned)size};
}

/* ---- Accesses */

void *ptx_reach(struct ptx_thread *thread, enum ptx_space space, uint64_t address, size_t size,
                enum ptx_access access) {
    struct target target = find(thread, space, address, size, access);
    if (!target.region)
        return target.bytes;
    struct block *block = thread->block;
    block->worker->progressed |= access == PTX_WRITE;
    if (!block->level)
        return target.bytes;
    struct piece piece = piece_of(target, 0, size);
    if (access == PTX_WRITE)
        return ordering_store(block, &piece, PTX_WEAK);
    ordering_load(block, &piece, PTX_WEAK, block->worker->loaded);
    return block->worker->loaded;
}

/* A worker whose threads see a word change is not idle, even if they have yet to act on it. */
static void watch(struct worker *worker, const char *memory, const char *seen, size_t size) {
    struct watched *watched = &worker->watched[(uintptr_t)memory / 4 % WATCHED_WORDS];
    uint64_t value = 0;
    level_load((char *)&value, seen, dcp_min(size, sizeof value));
    worker->progressed |= watched->memory == memory && watched->value != value;
    *watched = (struct watched){memory, value};
}

void ptx_load(struct ptx_thread *thread, enum ptx_space space, uint64_t address, size_t size,
              enum ptx_scope scope, void *to) {
    struct target target = find(thread, space, address, size, PTX_READ);
    if (!is_weak(thread, target))
        level_load(to, target.bytes, size);
    else
        for (size_t at = 0; at < size; at += 8) {
            struct piece piece = piece_of(target, at, dcp_min(size, 8));
            ordering_load(thread->block, &piece, scope, (char *)to + at);
        }
    if (target.region)
        watch(thread->block->worker, target.bytes, to, size);
}

void ptx_store(struct ptx_thread *thread, enum ptx_space space, uint64_t address, size_t size,
               enum ptx_scope scope, const void *from) {
    struct target target = find(thread, space, address, size, PTX_WRITE);
    thread->block->worker->progressed |= target.region != NULL;
    if (!is_weak(thread, target))
        level_store(target.bytes, from, size);
    else
        for (size_t at = 0; at < size; at += 8) {
            struct piece piece = piece_of(target, at, dcp_min(size, 8));
            memcpy(ordering_store(thread->block, &piece, scope), (const char *)from + at,
                   piece.size);
        }
}

void *ptx_reach_atomically(struct ptx_thread *thread, enum ptx_space space, uint64_t address,
                           size_t size) {
    struct target target = find(thread, space, address, size, PTX_WRITE);
    if (is_weak(thread, target)) {
        struct piece piece = piece_of(target, 0, size);
        ordering_expose(thread->block, &piece);
    }
    if (target.region)
        watch(thread->block->worker, target.bytes, target.bytes, size);
    return target.bytes;
}

/* ---- Fences. Strong accesses are the host's releases and acquires, so without weak memory only
 * the order of a store and a later load needs one. */

void ptx_release(struct ptx_thread *thread, enum ptx_scope scope) {
    if (thread->block->level)
        ordering_release(thread->block, scope);
}

void ptx_acquire(struct ptx_thread *thread, enum ptx_scope scope) {
    if (thread->block->level)
        ordering_acquire(thread->block, scope);
}

static bool is_named(const char *name, const char *wanted) {
    return wanted && *wanted && strcmp(name, wanted) == 0;
}

void ptx_fence(struct ptx_thread *thread, enum ptx_scope scope, bool is_sc, const char *name) {
    const struct worker *worker = thread->block->worker;
    if (is_named(name, worker->skipped_fence))
        return;
    scope -= is_named(name, worker->narrowed_fence);
    if (!is_sc) /* so that later loads may pass earlier stores */
        ptx_acquire(thread, scope);
    ptx_release(thread, scope);
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    if (is_sc)
        ptx_acquire(thread, scope);
}
