/* The kernels of kernel_test.c. */
#include "tests/cuda/double/kernel/arithmetic_cases.h"
#include "tests/cuda/double/kernel/kernel_test.h"

#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS, 2)
#define ALL_LANES 0xffffffff

static __device__ unsigned thread_in_grid() {
    return blockIdx.x * blockDim.x + threadIdx.x;
}

/* ---- One thread */

#define STORE_b16 "st.b16 [%0], d;"
#define STORE_b32 "st.b32 [%0], d;"
#define STORE_b64 "st.b64 [%0], d;"
#define STORE_pred "@d st.b32 [%0], 1;"
#define RUN_CASE(type, opcode, operands, expected)                                \
    asm volatile("{ .reg ." #type " d; " opcode " d, " operands "; " STORE_##type \
                 "}" ::"l"(results++)                                             \
                 : "memory");

KERNEL arithmetic(uint64_t *results){ARITHMETIC_CASES(RUN_CASE)}

KERNEL positions(uint8_t base, uint32_t *out) {
    unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    unsigned thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    unsigned index = block * blockDim.x * blockDim.y * blockDim.z + thread;
    out[index] += base + index;
}

/* ---- A block */

/* Not inlined, so that threads wait two calls deep. */
static __device__ __noinline__ uint32_t from_neighbour(uint32_t *board, uint32_t value) {
    board[threadIdx.x] = value;
    __syncthreads();
    value = board[(threadIdx.x + 33) % blockDim.x];
    __syncthreads();
    return value;
}

static __device__ __noinline__ uint32_t from_afar(uint32_t *first, uint32_t *second,
                                                  uint32_t value) {
    return from_neighbour(second, from_neighbour(first, value));
}

/* The history is indexed by an argument, which puts it into local memory. */
KERNEL rotate(uint32_t *out, unsigned rounds, unsigned wanted) {
    __shared__ uint32_t fixed[THREADS];
    extern __shared__ uint32_t dynamic[];
    uint32_t history[16] = {thread_in_grid()};
    for (unsigned round = 1; round <= rounds; round++)
        history[round] = from_afar(fixed, dynamic, history[round - 1]);
    out[thread_in_grid()] = history[wanted];
}

/* The last warp leaves at once, and two others meet at a barrier of their own. */
KERNEL block_votes(uint32_t *out) {
    __shared__ uint32_t message;
    if (threadIdx.x >= THREADS - 32)
        return;
    uint32_t count = __syncthreads_count(threadIdx.x % 3 == 0);
    uint32_t all = __syncthreads_and(threadIdx.x != 7), any = __syncthreads_or(threadIdx.x == 7);
    if (threadIdx.x >= 64)
        return;
    if (threadIdx.x == 63)
        message = count << 2 | !!all << 1 | !!any;
    asm volatile("bar.sync 3, 64;" ::: "memory");
    out[threadIdx.x] = message;
}

KERNEL warps(struct lane_report *reports) {
    struct lane_report *report = &reports[threadIdx.x];
    unsigned own = threadIdx.x, lane = own % warpSize;
    report->up = __shfl_up_sync(ALL_LANES, own, 3);
    report->down = __shfl_down_sync(ALL_LANES, own, 3, 8);
    report->across = __shfl_xor_sync(ALL_LANES, own, 5);
    report->picked = __shfl_sync(ALL_LANES, own, 18, 16);
    report->ballot = __ballot_sync(ALL_LANES, lane % 4 == 1);
    report->any = __any_sync(ALL_LANES, own == 40);
    report->all = __all_sync(ALL_LANES, own != 40);
    if (lane % 2)
        report->of_odd_lanes = __shfl_xor_sync(0xaaaaaaaa, own, 2);
    __syncwarp();
    if (lane < 8)
        report->of_survivors = __ballot_sync(ALL_LANES, true);
}

/* ---- A grid */

KERNEL tally(struct tallies *tallies, uint32_t *tickets) {
    __shared__ uint32_t in_block;
    unsigned own = thread_in_grid();
    if (threadIdx.x == 0)
        in_block = 0;
    __syncthreads();
    atomicAdd_block(&in_block, 1);
    tickets[atomicAdd(&tallies->tickets, 1)] += 1;
    atomicAdd_system((unsigned long long *)&tallies->sum, (unsigned long long)own << 16);
    atomicInc(&tallies->ring, 99);
    atomicDec(&tallies->countdown, 99);
    atomicXor(&tallies->parity, own * own);
    atomicOr(&tallies->any, own);
    atomicAnd(&tallies->all, ~own);
    atomicMin(&tallies->lowest, 100 - (int)own);
    atomicMax(&tallies->highest, 100 - (int)own);
    __syncthreads();
    if (threadIdx.x)
        return;
    while (atomicCAS(&tallies->lock, 0, 1))
        __nanosleep(100);
    __threadfence();
    *(volatile uint32_t *)&tallies->under_lock += in_block;
    __threadfence();
    atomicExch(&tallies->lock, 0);
}

static __device__ uint32_t load_acquire(const uint32_t *flag) {
    uint32_t value;
    asm volatile("ld.acquire.sys.global.u32 %0, [%1];" : "=r"(value) : "l"(flag) : "memory");
    return value;
}

static __device__ void await(const uint32_t *flag, uint32_t least) {
    if (threadIdx.x == 0)
        while (load_acquire(flag) < least)
            continue;
    __syncthreads();
}

/* In each round every block writes, waits for all, and reads what the next block wrote. */
KERNEL pass_around(struct inbox *inbox, uint32_t *out) {
    unsigned own = thread_in_grid(), value = own;
    for (unsigned round = 1; round <= ROUNDS; round++) {
        inbox->data[round % 2][own] = value;
        __syncthreads();
        if (threadIdx.x == 0)
            asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(inbox->flags) : "memory");
        await(inbox->flags, round * gridDim.x);
        value = inbox->data[round % 2][(own + blockDim.x) % (gridDim.x * blockDim.x)];
    }
    out[own] = value;
}

/* ---- Several kernels, and the host */

KERNEL exchange_behind_flags(struct inbox *mine, struct inbox *peers, unsigned rank,
                             uint32_t *out) {
    unsigned own = thread_in_grid();
    for (unsigned round = 1; round <= ROUNDS; round++) {
        peers->data[round % 2][own] = DATUM(rank, round, own);
        __syncthreads();
        if (threadIdx.x == 0)
            asm volatile("fence.acq_rel.sys; st.relaxed.sys.global.u32 [%0], %1;" ::"l"(
                             &peers->flags[blockIdx.x]),
                         "r"(round)
                         : "memory");
        await(&mine->flags[blockIdx.x], round);
        out[own] += mine->data[round % 2][own];
    }
}

/* Every thread spins. */
KERNEL exchange_in_pairs(struct inbox *mine, struct inbox *peers, unsigned rank, uint32_t *out) {
    unsigned own = thread_in_grid();
    for (unsigned round = 1; round <= ROUNDS; round++) {
        uint32_t datum = DATUM(rank, round, own), flag = round;
        asm volatile(
            "st.volatile.global.v2.u32 [%0], {%1, %2};" ::"l"(&peers->pairs[round % 2][own]),
            "r"(datum), "r"(flag)
            : "memory");
        do
            asm volatile("ld.volatile.global.v2.u32 {%0, %1}, [%2];"
                         : "=r"(datum), "=r"(flag)
                         : "l"(&mine->pairs[round % 2][own])
                         : "memory");
        while (flag != round);
        out[own] += datum;
    }
}

/* Counts its blocks in words[0], and then spins until words[1] is set. */
KERNEL await_host(volatile uint32_t *words) {
    if (threadIdx.x == 0)
        atomicAdd_system((uint32_t *)words, 1);
    while (!__syncthreads_or(threadIdx.x == 0 && words[1]))
        continue;
}

/* The double takes this name for one of the library's, whose blocks need more room. */
KERNEL dcc_await_host(const __grid_constant__ struct host_words host) {
    const struct host_words *volatile generic = &host;
    if (threadIdx.x == 0)
        atomicAdd_system(generic->started, 1);
    await(generic->released, 1);
}

/* One thread of the last block errs, while the other blocks spin on memory that stays 0. */
KERNEL blunder(volatile uint32_t *memory, unsigned words, enum mistake mistake) {
    __shared__ uint32_t fixed[4];
    if (blockIdx.x + 1 < gridDim.x)
        return await((const uint32_t *)memory, 1);
    if (threadIdx.x != 100)
        __syncthreads();
    else if (mistake == PAST_GLOBAL)
        memory[words] = 0;
    else if (mistake == PAST_SHARED)
        memory[1] = ((volatile uint32_t *)fixed)[words];
    else if (mistake == MISALIGNED)
        *(volatile uint64_t *)(memory + 1) = 0;
    else if (mistake == TRAP)
        __trap();
    else
        asm volatile("barrier.sync 1;");
}
