/* Runs the blocks of a launch side by side. */
#include "tests/cuda/double/kernel/grid.h"

#include "tests/cuda/double/kernel/ordering.h"
#include "tests/cuda/double/memory/memory.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WORKERS 2
#define MOST_STEPS 32 /* in one turn of a block */

/* How long a worker runs between two naps, while its blocks get on and while they only spin. */
#define BUSY_SLICE (400 * DCP_MICROSECOND)
#define IDLE_SLICE (25 * DCP_MICROSECOND)

#define SHORT_NAP (20 * DCP_MICROSECOND)
#define LONG_NAP (2 * DCP_MILLISECOND)

void double_thread_fault(const struct ptx_thread *thread, CUresult fault, const char *format, ...) {
    const struct block *block = thread->block;
    CUresult none = CUDA_SUCCESS;
    if (atomic_compare_exchange_strong(block->worker->fault, &none, fault)) {
        char reason[256];
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(reason, sizeof reason, format, arguments);
        va_end(arguments);
        fprintf(stderr, "CUDA double: %s, block (%u, %u, %u), thread %u: %s\n",
                block->launch->kernel->name, block->position[0], block->position[1],
                block->position[2], thread->index, reason);
    }
    longjmp(block->worker->on_fault, 1);
}

void ptx_trap(struct ptx_thread *thread) {
    double_thread_fault(thread, CUDA_ERROR_LAUNCH_FAILED, "trap");
}

static bool has_failed(const struct worker *worker) {
    return *worker->fault || worker->context->fault;
}

/* A block's stacks fill a cache, so it keeps its turn for some steps, unless it may be spinning. */
static void take_steps(struct block *block) {
    block->has_paused = false;
    for (uint64_t left = 1 + block->worker->random % MOST_STEPS;
         left && block->alive && !block->has_paused; left--)
        double_block_step(block);
    block->worker->polled |= block->has_paused;
}

static void run_threads(struct worker *worker, struct block *block) {
    memset(worker->regions, 0, sizeof worker->regions);
    if (has_failed(worker))
        return;
    if (setjmp(worker->on_fault) == 0)
        take_steps(block);
}

/* Each returns whether the block is over. The memory lock is held for no longer, so that the
 * program can allocate while a kernel spins. */
static bool step(struct worker *worker, struct block *block) {
    MEMORY_LOCKED(rd);
    run_threads(worker, block);
    return !block->alive || has_failed(worker);
}

static bool step_weakly(struct worker *worker, struct block *block) {
    HOLDING(&worker->device->lock);
    MEMORY_LOCKED(rd);
    ordering_begin_step(block);
    run_threads(worker, block);
    bool is_sending = !ordering_end_step(block);
    worker->is_sending |= is_sending;
    worker->polled |= is_sending;
    if ((block->alive || is_sending) && !has_failed(worker))
        return false;
    ordering_end_block(block);
    return true;
}

static void take_turn(struct worker *worker, struct block *block) {
    if (!(worker->device ? step_weakly(worker, block) : step(worker, block)))
        return;
    dcp_list_remove(&block->link);
    double_vacate(worker->context, worker->launch, block->multiprocessor);
    double_block_destroy(block);
    worker->progressed = true;
}

/* The last block starts first, since a device promises no order. Those that find no room start as
 * others end, so a grid that waits for them hangs, as on hardware. */
static void start_blocks(struct worker *worker) {
    unsigned multiprocessor = 0;
    while (worker->unstarted && !has_failed(worker) &&
           double_occupy(worker->context, worker->launch, &multiprocessor)) {
        uint64_t index = --worker->unstarted * WORKERS + worker->index;
        struct block *block = double_block_create(worker, index);
        block->multiprocessor = multiprocessor;
        dcp_list_append(&worker->blocks, &block->link);
        worker->progressed = true;
        take_turn(worker, block);
    }
}

/* Spinning threads may wait for a process that needs this core. A nap lasts for a fraction of the
 * time that they have already waited, so that it delays them little, and a long wait costs little.
 */
static void rest(struct worker *worker) {
    uint64_t now = dcp_now(), awake = now - worker->awake_since;
    bool has_blocks = !dcp_list_empty(&worker->blocks);
    if (has_blocks && (!worker->polled || awake < (worker->progressed ? BUSY_SLICE : IDLE_SLICE)))
        return;
    if (worker->progressed || worker->is_sending)
        worker->idle_since = now;
    uint64_t longest = dcp_min(dcp_max(LONG_NAP, 16 * awake), 10 * LONG_NAP);
    uint64_t nap = dcp_min(SHORT_NAP + (now - worker->idle_since) / 4, longest);
    usleep((useconds_t)(nap / DCP_MICROSECOND));
    worker->polled = worker->progressed = worker->is_sending = false;
    worker->awake_since = dcp_now();
}

static bool has_work(const struct worker *worker) {
    return !dcp_list_empty(&worker->blocks) || (worker->unstarted && !has_failed(worker));
}

static void *work(void *argument) {
    struct worker *worker = argument;
    worker->awake_since = worker->idle_since = dcp_now();
    for (start_blocks(worker); has_work(worker); start_blocks(worker)) {
        rest(worker);
        DCP_EACH (struct block, block, &worker->blocks)
            take_turn(worker, block);
    }
    return NULL;
}

CUresult double_grid_run(CUcontext context, void *argument) {
    const struct launch *launch = argument;
    uint64_t blocks = (uint64_t)launch->grid[0] * launch->grid[1] * launch->grid[2];
    unsigned count = blocks > 1 ? WORKERS : 1;
    _Atomic CUresult fault = CUDA_SUCCESS;
    struct weak_device *device = ordering_begin_launch(context);
    static _Atomic uint64_t launches;
    uint64_t seed = dcp_hash(double_setting("CUDA_DOUBLE_SEED", 1), launches++);
    struct worker workers[WORKERS];
    pthread_t threads[WORKERS];
    for (unsigned i = 0; i < count; i++) {
        workers[i] = (struct worker){.context = context,
                                     .launch = launch,
                                     .fault = &fault,
                                     .unstarted = (blocks + WORKERS - 1 - i) / WORKERS,
                                     .index = i,
                                     .skipped_fence = getenv("CUDA_DOUBLE_SKIP_FENCE"),
                                     .narrowed_fence = getenv("CUDA_DOUBLE_NARROW_FENCE"),
                                     .device = device,
                                     .random = dcp_hash(seed, i)};
        dcp_list_init(&workers[i].blocks);
        dcp_list_init(&workers[i].ended);
    }
    for (unsigned i = 1; i < count; i++)
        if (pthread_create(&threads[i], NULL, work, &workers[i]) != 0)
            abort();
    work(&workers[0]);
    for (unsigned i = 1; i < count; i++)
        pthread_join(threads[i], NULL);
    for (unsigned i = 0; device && i < count; i++)
        ordering_end_launch(&workers[i]);
    return fault;
}
