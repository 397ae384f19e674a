/* What the C that ptx2c writes is compiled against. */
#ifndef CUDA_DOUBLE_PTX_H
#define CUDA_DOUBLE_PTX_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PTX_WARP 32

struct ptx_thread {
    struct block *block;
    char *stack; /* its frames, which are also its local memory */
    uint32_t index;
    uint32_t received, votes;       /* the outcome of its last meeting */
    uint32_t mask, offered, source; /* what it brought to a meeting of its warp */
};

enum ptx_outcome {
    PTX_RETURNED,
    PTX_SUSPENDED
};

/* Where a function goes on when it is next called. See ptx2c/function.py. */
#define PTX_POSITION(frame) (*(uint32_t *)(frame))

/* ---- Modules */

struct ptx_parameter {
    uint32_t offset, size;
};

struct ptx_kernel {
    const char *name;
    enum ptx_outcome (*run)(struct ptx_thread *thread, char *frame);
    uint32_t max_threads, stack_bytes, shared_bytes, parameter_bytes;
    const struct ptx_parameter *parameters; /* up to one of size 0 */
};

struct ptx_module {
    const unsigned char *image;       /* the fatbin that programs load */
    const struct ptx_kernel *kernels; /* up to one without a name */
    const struct ptx_module *next;
};

void ptx_register(struct ptx_module *module);

#define PTX_MODULE(image, kernels)                                   \
    __attribute__((constructor)) static void register_module(void) { \
        extern const unsigned char(image)[];                         \
        static struct ptx_module module = {image, kernels, NULL};    \
        ptx_register(&module);                                       \
    }

/* ---- Special registers */

uint32_t ptx_tid(const struct ptx_thread *thread, unsigned axis);
uint32_t ptx_ntid(const struct ptx_thread *thread, unsigned axis);
uint32_t ptx_ctaid(const struct ptx_thread *thread, unsigned axis);
uint32_t ptx_nctaid(const struct ptx_thread *thread, unsigned axis);
uint64_t ptx_clock(void); /* a cycle takes a nanosecond */

static inline uint32_t ptx_lane(const struct ptx_thread *thread) {
    return thread->index % PTX_WARP;
}

/* ---- Waiting. The thread suspends itself after each of these calls. */

void ptx_pause(struct ptx_thread *thread);

/* Waits for `count` threads, or for all if that is 0. `votes` then counts the true ones. */
void ptx_meet_block(struct ptx_thread *thread, uint32_t number, uint32_t count, bool vote);

/* Waits for the lanes in `mask`. `received` is then the value of the lane `source`, and `votes`
 * has a bit for each lane whose value is not 0. */
void ptx_meet_warp(struct ptx_thread *thread, uint32_t mask, uint32_t value, uint32_t source);

_Noreturn void ptx_trap(struct ptx_thread *thread);

/* ---- Memory */

enum ptx_space {
    PTX_GLOBAL,
    PTX_SHARED,
    PTX_LOCAL,
    PTX_PARAM,
    PTX_GENERIC
};

enum ptx_access {
    PTX_READ,
    PTX_WRITE
};

#define PTX_WINDOW_SHIFT 60

/* The generic address at which a space starts. The host has no such addresses. */
static inline uint64_t ptx_window(enum ptx_space space) {
    return (uint64_t)space << PTX_WINDOW_SHIFT;
}

/* The shared address of the bytes that the launch asked for. */
uint32_t ptx_dynamic_shared(const struct ptx_thread *thread);

/* With whom an access is atomic, or for whom a fence orders. */
enum ptx_scope {
    PTX_WEAK,
    PTX_CTA,
    PTX_GPU,
    PTX_SYS
};

/* Where a weak access finds or puts its bytes, until the next call. Here and below, a bad or
 * misaligned address ends the launch. */
void *ptx_reach(struct ptx_thread *thread, enum ptx_space space, uint64_t address, size_t size,
                enum ptx_access access);

/* Strong accesses. No piece of up to 8 bytes is torn. A vector of 16 may be, as on hardware. */
void ptx_load(struct ptx_thread *thread, enum ptx_space space, uint64_t address, size_t size,
              enum ptx_scope scope, void *to);
void ptx_store(struct ptx_thread *thread, enum ptx_space space, uint64_t address, size_t size,
               enum ptx_scope scope, const void *from);

/* Where to apply PTX_UPDATE. */
void *ptx_reach_atomically(struct ptx_thread *thread, enum ptx_space space, uint64_t address,
                           size_t size);

void ptx_release(struct ptx_thread *thread, enum ptx_scope scope);
void ptx_acquire(struct ptx_thread *thread, enum ptx_scope scope);

/* Both of those. Its name is the comment that follows it in the PTX, which may be empty. */
void ptx_fence(struct ptx_thread *thread, enum ptx_scope scope, bool is_sc, const char *name);

/* Atomically replaces *at with `fresh`, which is an expression in `old`. */
#define PTX_UPDATE(at, old, fresh)                                                    \
    for ((old) = __atomic_load_n(at, __ATOMIC_RELAXED); !__atomic_compare_exchange_n( \
             at, &(old), fresh, false, __ATOMIC_SEQ_CST, __ATOMIC_RELAXED);)

#endif
