/* How a kernel talks to other blocks, other GPUs and the host. */
#ifndef DCC_COLLECTIVE_SYNC_H
#define DCC_COLLECTIVE_SYNC_H

#include "client/lib/cuda/collective/order.h"
#include "proto/kernels/packet.h"

/* A look at pinned memory crosses the bus, so a wait takes one only this often. */
#define LOOK_NANOSECONDS 50000

/* ---- Accesses that others may make at the same time. They are in no order without a fence. */

DCP_INLINED uint32_t peek(const uint32_t *address) {
    uint32_t value;
    asm volatile("ld.relaxed.sys.u32 %0, [%1];" : "=r"(value) : "l"(address) : "memory");
    return value;
}

DCP_INLINED uint64_t peek(const uint64_t *address) {
    uint64_t value;
    asm volatile("ld.relaxed.sys.u64 %0, [%1];" : "=l"(value) : "l"(address) : "memory");
    return value;
}

DCP_INLINED void poke(uint32_t *address, uint32_t value) {
    asm volatile("st.relaxed.sys.u32 [%0], %1;" ::"l"(address), "r"(value) : "memory");
}

DCP_INLINED void poke(uint64_t *address, uint64_t value) {
    asm volatile("st.relaxed.sys.u64 [%0], %1;" ::"l"(address), "l"(value) : "memory");
}

/* 64 bits travel as two words, which may arrive apart. */
struct pair {
    dcc_word low, high;

    __device__ __forceinline__ bool is_of(uint32_t generation) const {
        return low >> 32 == generation && high >> 32 == generation;
    }

    __device__ __forceinline__ uint64_t bits() const {
        return high << 32 | (uint32_t)low;
    }
};

DCP_INLINED dcc_word word_of(uint32_t data, uint32_t generation) {
    return (uint64_t)generation << 32 | data;
}

DCP_INLINED struct pair peek_pair(const dcc_word *address) {
    struct pair pair;
    asm volatile("ld.relaxed.sys.v2.u64 {%0, %1}, [%2];"
                 : "=l"(pair.low), "=l"(pair.high)
                 : "l"(address)
                 : "memory");
    return pair;
}

DCP_INLINED void poke_pair(dcc_word *address, uint64_t bits, uint32_t generation) {
    asm volatile("st.relaxed.sys.v2.u64 [%0], {%1, %2};" ::"l"(address),
                 "l"(word_of((uint32_t)bits, generation)),
                 "l"(word_of((uint32_t)(bits >> 32), generation))
                 : "memory");
}

/* ---- Fences. Behind __syncthreads(), one thread's fence stands for its whole block. Each has a
 * name, by which a test leaves it out and so shows that it is needed. */

#define FENCE_FOR_BLOCKS(name) asm volatile("fence.acq_rel.gpu; // " #name ::: "memory")
#define FENCE_FOR_SYSTEM(name) asm volatile("fence.acq_rel.sys; // " #name ::: "memory")

/* Of two threads that each store, do this and load, at least one sees the other's store. */
#define FENCE_IN_TOTAL_ORDER(name) asm volatile("fence.sc.sys; // " #name ::: "memory")

/* ---- Waiting */

DCP_INLINED uint64_t clock_now(void) {
    uint64_t nanoseconds;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
    return nanoseconds;
}

DCP_INLINED bool has_reached(uint32_t count, uint32_t wanted) {
    return (int32_t)(count - wanted) >= 0;
}

/* False if it is interrupted first. The kernel keeps no time-out of its own, which would not know
 * of a suspended job. */
template <typename Ready, typename Interrupted>
DCP_INLINED bool await(Ready is_ready, Interrupted is_interrupted) {
    bool gives_up = false;
    for (uint64_t looked_at = 0; !is_ready();) {
        if (gives_up)
            return false;
        uint64_t now = clock_now();
        if (looked_at && now - looked_at < LOOK_NANOSECONDS)
            continue;
        gives_up = looked_at && is_interrupted();
        looked_at = now;
    }
    return true;
}

/* For what is sure to come: from another block of the operation, or from the host. */
template <typename Ready> DCP_INLINED void await_surely(Ready is_ready, unsigned nanoseconds) {
    while (!is_ready())
        __nanosleep(nanoseconds);
}

#endif
