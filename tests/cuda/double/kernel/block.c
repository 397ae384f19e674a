/* The threads of a block: whose turn it is, and how they meet at barriers and within warps. */
#include "tests/cuda/double/kernel/grid.h"

#include <stdlib.h>
#include <string.h>

#define EACH_BIT(bit, bits)                                                             \
    for (uint32_t rest_ = (bits), (bit); rest_ && ((bit) = __builtin_ctz(rest_), true); \
         rest_ &= rest_ - 1)

static uint32_t coordinate(uint64_t index, const uint32_t extents[3], unsigned axis) {
    for (unsigned i = 0; i < axis; i++)
        index /= extents[i];
    return (uint32_t)(index % extents[axis]);
}

static char *poisoned(size_t size) {
    char *bytes = malloc(dcp_max(size, 1));
    if (!bytes)
        abort();
    return memset(bytes, POISON, size);
}

static struct warp *warp_of(const struct ptx_thread *thread) {
    return &thread->block->warps[thread->index / PTX_WARP];
}

static uint32_t bit_of(const struct ptx_thread *thread) {
    return 1U << ptx_lane(thread);
}

struct block *double_block_create(struct worker *worker, uint64_t index) {
    const struct launch *launch = worker->launch;
    size_t stack_bytes = launch->kernel->stack_bytes;
    struct block *block = double_alloc(sizeof *block + launch->threads * sizeof *block->threads);
    block->worker = worker;
    block->launch = launch;
    block->alive = launch->threads;
    block->shared = poisoned(launch->shared_bytes);
    block->stacks = poisoned(launch->threads * stack_bytes);
    for (unsigned axis = 0; axis < 3; axis++)
        block->position[axis] = coordinate(index, launch->grid, axis);
    for (uint32_t i = 0; i < launch->threads; i++) {
        struct ptx_thread *thread = &block->threads[i];
        *thread = (struct ptx_thread){
            .block = block, .stack = block->stacks + i * stack_bytes, .index = i};
        PTX_POSITION(thread->stack) = 0;
        warp_of(thread)->ready = warp_of(thread)->alive |= bit_of(thread);
    }
    return block;
}

void double_block_destroy(struct block *block) {
    free(block->shared);
    free(block->stacks);
    free(block);
}

/* ---- Special registers */

uint32_t ptx_tid(const struct ptx_thread *thread, unsigned axis) {
    const struct launch *launch = thread->block->launch;
    bool is_flat = launch->block[0] == launch->threads; /* which spares the divisions */
    return is_flat ? (axis ? 0 : thread->index) : coordinate(thread->index, launch->block, axis);
}

uint32_t ptx_ntid(const struct ptx_thread *thread, unsigned axis) {
    return thread->block->launch->block[axis];
}

uint32_t ptx_ctaid(const struct ptx_thread *thread, unsigned axis) {
    return thread->block->position[axis];
}

uint32_t ptx_nctaid(const struct ptx_thread *thread, unsigned axis) {
    return thread->block->launch->grid[axis];
}

uint64_t ptx_clock(void) {
    return dcp_now();
}

/* ---- Meetings. Nobody waits for a thread that has ended. */

void ptx_pause(struct ptx_thread *thread) {
    warp_of(thread)->ready |= bit_of(thread);
    thread->block->has_paused = true;
}

static void release_barrier(struct block *block, struct barrier *barrier) {
    if (barrier->arrived < (barrier->count ? barrier->count : block->alive))
        return;
    for (unsigned warp = 0; warp < MAX_WARPS; warp++) {
        block->warps[warp].ready |= barrier->waiting[warp];
        EACH_BIT (lane, barrier->waiting[warp])
            block->threads[warp * PTX_WARP + lane].votes = barrier->votes;
    }
    block->barriers_in_use &= ~(1U << (barrier - block->barriers));
    *barrier = (struct barrier){0};
}

void ptx_meet_block(struct ptx_thread *thread, uint32_t number, uint32_t count, bool vote) {
    if (number >= BARRIERS || count % PTX_WARP)
        double_thread_fault(thread, CUDA_ERROR_ILLEGAL_INSTRUCTION,
                            "there is no barrier %u for %u threads", number, count);
    struct barrier *barrier = &thread->block->barriers[number];
    thread->block->barriers_in_use |= 1U << number;
    barrier->count = count;
    barrier->arrived++;
    barrier->votes += vote;
    barrier->waiting[thread->index / PTX_WARP] |= bit_of(thread);
    release_barrier(thread->block, barrier);
}

/* Ends the meeting that the thread waits in, if all its lanes have come. */
static void release_warp(struct ptx_thread *thread) {
    struct ptx_thread *lanes = thread - ptx_lane(thread);
    struct warp *warp = warp_of(thread);
    uint32_t members = thread->mask & warp->alive, votes = 0;
    if (members & ~warp->meeting)
        return;
    EACH_BIT (lane, members) {
        if (lanes[lane].mask != thread->mask)
            return;
        votes |= (uint32_t)(lanes[lane].offered != 0) << lane;
    }
    EACH_BIT (lane, members) {
        uint32_t source = lanes[lane].source;
        lanes[lane].received = members >> source & 1 ? lanes[source].offered : POISON * 0x01010101U;
        lanes[lane].votes = votes;
    }
    warp->meeting &= ~members;
    warp->ready |= members;
}

void ptx_meet_warp(struct ptx_thread *thread, uint32_t mask, uint32_t value, uint32_t source) {
    if (!(mask & bit_of(thread)))
        double_thread_fault(thread, CUDA_ERROR_ILLEGAL_INSTRUCTION,
                            "its own lane is not in the mask %#x", mask);
    thread->mask = mask;
    thread->offered = value;
    thread->source = source;
    warp_of(thread)->meeting |= bit_of(thread);
    release_warp(thread);
}

/* ---- Turns */

static void end_thread(struct ptx_thread *thread) {
    struct block *block = thread->block;
    struct warp *warp = warp_of(thread);
    block->alive--;
    warp->alive &= ~bit_of(thread);
    EACH_BIT (lane, warp->meeting)
        release_warp(thread - ptx_lane(thread) + lane);
    EACH_BIT (number, block->barriers_in_use)
        release_barrier(block, &block->barriers[number]);
}

static void check_for_deadlock(const struct block *block) {
    const struct ptx_thread *waiter = NULL;
    for (unsigned i = 0; i < MAX_WARPS; i++) {
        if (block->warps[i].ready)
            return;
        if (block->warps[i].alive)
            waiter = &block->threads[i * PTX_WARP + (unsigned)__builtin_ctz(block->warps[i].alive)];
    }
    if (waiter)
        double_thread_fault(waiter, CUDA_ERROR_LAUNCH_FAILED,
                            "every thread of the block waits for another");
}

/* The order of warps and of lanes changes with each step, so that a missing barrier shows. */
void double_block_step(struct block *block) {
    uint64_t order = block->worker->random = dcp_hash(block->worker->random, 1);
    for (unsigned i = 0; i < MAX_WARPS; i++) {
        unsigned warp = (i ^ order) % MAX_WARPS;
        uint32_t ready = block->warps[warp].ready;
        block->warps[warp].ready = 0;
        for (unsigned j = 0; ready && j < PTX_WARP; j++) {
            unsigned lane = (j ^ order / MAX_WARPS) % PTX_WARP;
            if (!(ready >> lane & 1))
                continue;
            struct ptx_thread *thread = &block->threads[warp * PTX_WARP + lane];
            if (block->launch->kernel->run(thread, thread->stack) == PTX_RETURNED)
                end_thread(thread);
        }
    }
    check_for_deadlock(block);
}
