/* For kernels: the copies into a staging area and out of it. */
#ifndef DCC_COPIER_H
#define DCC_COPIER_H

#include "client/lib/cuda/copy.h"

template <typename word> static __device__ void move(char *tensor, char *packed, bool packs) {
    *(word *)(packs ? packed : tensor) = *(const word *)(packs ? tensor : packed);
}

static __device__ char *locate(const dcc_copy &copy, uint64_t byte) {
    uint64_t index = copy.first + byte / copy.element;
    int64_t offset = 0;
    for (uint64_t d = copy.box.ndim; d-- > 0; index /= copy.box.shape[d])
        offset += (int64_t)(index % copy.box.shape[d]) * copy.box.stride[d];
    return copy.tensor + offset * copy.element + byte % copy.element;
}

static __device__ void move_range(const dcc_copy &copy, uint64_t from, uint64_t to, bool packs) {
    /* In registers, since for all the compiler knows each store changes `copy`. */
    const uint64_t word = copy.word, step = blockDim.x * word;
    char *const flat = copy.box.ndim ? NULL : copy.tensor + copy.first * copy.element;
    char *const ring = copy.packed;
    for (uint64_t at = from + threadIdx.x * word; at < to; at += step) {
        char *tensor = flat ? flat + at : locate(copy, at), *packed = ring + at;
        uint64_t bytes = min(word, to - at);
        if (bytes == 16)
            move<uint4>(tensor, packed, packs);
        else if (bytes == 8)
            move<uint64_t>(tensor, packed, packs);
        else if (bytes == 4)
            move<uint32_t>(tensor, packed, packs);
        else if (bytes == 2)
            move<uint16_t>(tensor, packed, packs);
        else
            for (uint64_t i = 0; i < bytes; i++)
                move<char>(tensor + i, packed + i, packs);
    }
}

/* A block's equal share of a list's bytes, and the copies from the first that has any of them. */
struct share {
    uint64_t from, to;
    const volatile dcc_copy *first, *end;
};

static __device__ share find_share(const volatile dcc_copies *copies, uint32_t gate, bool packs,
                                   unsigned block, unsigned blocks) {
    if (!copies || copies->gate != gate)
        return {};
    const volatile dcc_copy_list &list = packs ? copies->pack : copies->unpack;
    uint64_t bytes = (list.bytes / DCC_COPY_WORD + blocks - 1) / blocks * DCC_COPY_WORD;
    share own = {block * bytes, (block + 1) * bytes, list.copies};
    uint64_t count = list.count;
    own.end = own.first + count;
    for (; count > 1; count -= count / 2)
        if (own.first[count / 2].position <= own.from)
            own.first += count / 2;
    return own;
}

/* By the whole of one of `blocks` blocks. Each read of the orders crosses the bus, so it reads them
 * once, into its shared memory. */
static __device__ __noinline__ void run_copies(const dcc_gate_words *words, uint32_t gate,
                                               bool packs, unsigned block, unsigned blocks) {
    __shared__ share own;
    __shared__ dcc_copy copy;
    if (threadIdx.x == 0)
        own = find_share(*(const dcc_copies *const volatile *)&words->copies, gate, packs, block,
                         blocks);
    __syncthreads();
    for (const volatile dcc_copy *next = own.first; next < own.end; next++) {
        if (threadIdx.x < sizeof copy / sizeof(uint64_t))
            ((uint64_t *)&copy)[threadIdx.x] = ((const volatile uint64_t *)next)[threadIdx.x];
        __syncthreads();
        if (copy.position >= own.to)
            break;
        move_range(copy, max(own.from, copy.position) - copy.position,
                   min(own.to - copy.position, copy.bytes), packs);
        __syncthreads();
    }
    __syncthreads();
}

/* By a whole block: does what a stream does at `count` gates with copies between them, and then
 * reports its arrival behind the last. */
static __device__ void play_gates(dcc_gate_words *words, uint32_t first, uint32_t count) {
    volatile dcc_gate_words *shared = words;
    for (uint32_t gate = first;; gate++) {
        __syncthreads();
        if (threadIdx.x == 0) {
            asm volatile("fence.sc.sys; // before_gate" ::: "memory");
            shared->reached = gate;
            while (gate != first + count && (int32_t)(shared->opened - gate) < 0)
                __nanosleep(1000);
            asm volatile("fence.sc.sys; // after_gate" ::: "memory");
        }
        if (gate == first + count)
            return;
        __syncthreads();
        run_copies(words, gate, false, 0, 1);
        run_copies(words, gate, true, 0, 1);
    }
}

#endif
