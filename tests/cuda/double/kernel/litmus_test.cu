/* The kernel of litmus_test.c. */
#include "tests/cuda/double/kernel/litmus_test.h"

#define FENCE(kind, name) asm volatile("fence." kind "; // " name ::: "memory")

static __device__ uint32_t peek(const uint32_t *address) {
    return *(const volatile uint32_t *)address;
}

static __device__ void poke(uint32_t *address, uint32_t value) {
    *(volatile uint32_t *)address = value;
}

static __device__ void await(const struct word *word, uint32_t round) {
    while (peek(&word->value) < round)
        continue;
}

/* All threads write, and one releases, so a fence must cover what came before the barrier. */
static __device__ void write(struct board *board, struct part part, uint32_t round) {
    uint32_t *flag = &board->flags[part.flag].value;
    if (part.role == WRITES_RELAXED)
        poke(&board->data[threadIdx.x], round);
    else
        board->data[threadIdx.x] = round;
    __syncthreads();
    if (threadIdx.x)
        return;
    if (part.role == WRITES_RELEASING) {
        asm volatile("st.release.sys.u32 [%0], %1;" ::"l"(flag), "r"(round) : "memory");
        return;
    }
    if (part.role == WRITES_FOR_GPU)
        FENCE("acq_rel.gpu", "release");
    else
        FENCE("acq_rel.sys", "release");
    poke(flag, round);
}

static __device__ void acquire(const struct word *flag, enum role role, uint32_t round) {
    if (role == READS_ACQUIRING) {
        for (uint32_t seen = 0; seen < round;)
            asm volatile("ld.acquire.sys.u32 %0, [%1];" : "=r"(seen) : "l"(flag) : "memory");
        return;
    }
    await(flag, round);
    if (role == READS_FROM_GPU)
        FENCE("acq_rel.gpu", "acquire");
    else
        FENCE("acq_rel.sys", "acquire");
}

static __device__ bool read(struct board *board, struct part part, uint32_t round) {
    if (threadIdx.x == 0)
        acquire(&board->flags[part.flag], part.role, round);
    __syncthreads();
    const uint32_t *datum = &board->data[threadIdx.x];
    return __syncthreads_or((part.role == READS_RELAXED ? peek(datum) : *datum) != round);
}

static __device__ void relay(struct board *board, uint32_t round) {
    await(&board->flags[0], round);
    FENCE("acq_rel.sys", "relay");
    poke(&board->flags[1].value, round);
}

static __device__ void race(struct board *board, unsigned side, uint32_t round) {
    poke(&board->flags[side].value, round);
    FENCE("sc.sys", "total");
    board->missed[side][round] = peek(&board->flags[!side].value) < round;
    poke(&board->done[side].value, round);
    await(&board->done[!side], round);
}

static __device__ bool read_pair(const struct board *board, uint32_t round) {
    bool is_torn = false;
    for (uint64_t low = 0, high = 0; low < round || high < round; is_torn |= low != high)
        asm volatile("ld.relaxed.sys.v2.u64 {%0, %1}, [%2];"
                     : "=l"(low), "=l"(high)
                     : "l"(board->pair)
                     : "memory");
    return is_torn;
}

static __device__ bool follow_count(const struct board *board, uint32_t round) {
    bool went_back = false;
    for (uint32_t before = 0, now = 0; now < 8 * round + 7; before = now)
        went_back |= (now = peek(board->data)) < before;
    return went_back;
}

static __device__ bool read_itself(struct board *board, uint32_t round) {
    uint32_t *word = &board->data[round % 2];
    *word = round;
    asm volatile("" ::: "memory");
    bool misses = peek(word) != round || atomicAdd(word, 1) != round;
    asm volatile("" ::: "memory");
    misses |= *word != round + 1;
    poke(word, 0x01010101);
    *(volatile uint8_t *)word = 0;
    FENCE("acq_rel.gpu", "");
    return misses || *word != 0x01010100;
}

/* True if the round has shown an anomaly. */
static __device__ bool play_alone(struct board *board, enum role role, uint32_t round) {
    if (role == RELAYS)
        relay(board, round);
    if (role == RACES_FIRST || role == RACES_SECOND)
        race(board, role == RACES_SECOND, round);
    if (role == WRITES_PAIRS)
        asm volatile("st.relaxed.sys.v2.u64 [%0], {%1, %1};" ::"l"(board->pair),
                     "l"((uint64_t)round)
                     : "memory");
    for (unsigned i = 0; role == COUNTS && i < 8; i++)
        poke(board->data, 8 * round + i);
    return (role == READS_PAIRS && read_pair(board, round)) ||
           (role == FOLLOWS_COUNT && follow_count(board, round)) ||
           (role == READS_ITSELF && read_itself(board, round));
}

/* A writer starts a round once the reader is done with the last. */
extern "C" __global__ void litmus(struct board *board, struct cast cast) {
    const struct part part = blockIdx.x ? cast.parts[1] : cast.parts[0];
    const bool is_writer = part.role <= COUNTS, is_reader = part.role >= READS_FROM_GPU;
    for (uint32_t round = 1; round <= LITMUS_ROUNDS; round++) {
        bool is_odd = false;
        if (is_writer && threadIdx.x == 0)
            await(&board->done[0], round - 1);
        __syncthreads();
        if (part.role <= WRITES_RELEASING)
            write(board, part, round);
        else if (is_reader && part.role <= READS_ACQUIRING)
            is_odd = read(board, part, round);
        else if (threadIdx.x == 0)
            is_odd = play_alone(board, part.role, round);
        if (is_reader && threadIdx.x == 0) {
            board->anomalies += is_odd;
            poke(&board->done[0].value, round);
        }
    }
}
