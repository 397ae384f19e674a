/* Global memory that is as weak as PTX's memory model allows, so that a missing fence shows.
 *
 *     CUDA_DOUBLE_WEAK   1: on. Otherwise a store is visible to all at once
 *
 * Each block has a level (level.h), and below that is one for its device. Another process is
 * another device here, even on the same GPU, since PTX's scope "gpu" ends with the program.
 *
 *     a weak store       stays in the block's level until a release, or until the kernel ends
 *     a strong store     also sinks as far as its scope demands, each 8 bytes after a delay of
 * their own a release          passes on all that the levels inside its scope hold a weak load may
 * be answered by a stale copy in either level a strong load      likewise, but only some of the
 * time an acquire         refreshes the copies in the levels inside its scope, as a launch does
 *
 * This is stronger than PTX in three ways. The threads of a block see each other's stores at once.
 * A load never returns what was stored after a later instruction of its thread. And a release takes
 * effect at once, so fence.acq_rel is nearly as good as fence.sc. */
#include "tests/cuda/double/kernel/ordering.h"

#include "tests/cuda/double/memory/memory.h"

#include <stdlib.h>
#include <unistd.h>

#define DELAY_DOUBLINGS 11 /* of a microsecond: the longest delay is about a millisecond */
#define MOST_ENDED 64      /* blocks of a worker whose stores are still held back */

struct flight {
    struct dcp_list link;
    struct piece piece;
    enum ptx_scope scope;
    uint64_t due;
};

static struct weak_device devices[MAX_DEVICES];

static uint64_t draw(struct weak_device *device) {
    return device->random = dcp_hash(device->random, 1);
}

static uint64_t delay_of(uint64_t random) {
    return DCP_MICROSECOND << random % DELAY_DOUBLINGS;
}

/* How many levels lie between a block and the others in the scope. */
static unsigned depth_of(enum ptx_scope scope) {
    return scope == PTX_SYS ? 2 : scope == PTX_GPU;
}

/* ---- Accesses */

/* Threads that load the same word in one step fare alike, or the first would refresh it for all. */
void ordering_load(struct block *block, const struct piece *piece, enum ptx_scope scope, char *to) {
    bool is_fresh = scope != PTX_WEAK &&
                    dcp_hash(block->worker->random, piece->line.address + piece->offset) % 2;
    level_read(block->level, piece, is_fresh ? depth_of(scope) : 0, to);
}

char *ordering_store(struct block *block, const struct piece *piece, enum ptx_scope scope) {
    if (depth_of(scope)) {
        uint64_t delay = delay_of(draw(block->worker->device));
        struct flight *flight = double_alloc(sizeof *flight);
        *flight = (struct flight){.piece = *piece, .scope = scope, .due = dcp_now() + delay};
        dcp_list_append(&block->flights, &flight->link);
    }
    return level_write(block->level, piece);
}

static void sink(struct block *block, const struct piece *piece, enum ptx_scope scope) {
    struct level *level = block->level;
    for (unsigned i = 0; i < depth_of(scope); i++, level = level->below)
        level_pass(level, piece);
}

static void land(struct block *block, uint64_t now) {
    DCP_EACH (struct flight, flight, &block->flights)
        if (flight->due <= now) {
            sink(block, &flight->piece, flight->scope);
            dcp_list_remove(&flight->link);
            free(flight);
            block->worker->progressed = true;
        }
}

void ordering_expose(struct block *block, const struct piece *piece) {
    sink(block, piece, PTX_SYS);
    level_drop_copy(block->level, &piece->line);
    level_drop_copy(block->level->below, &piece->line);
}

/* ---- Fences. Passing on the device's whole level makes a release cumulative. */

void ordering_release(struct block *block, enum ptx_scope scope) {
    struct level *level = block->level;
    for (unsigned i = 0; i < depth_of(scope); i++, level = level->below)
        level_pass_all(level);
    if (scope == PTX_SYS)
        land(block, UINT64_MAX);
}

void ordering_acquire(struct block *block, enum ptx_scope scope) {
    if (scope == PTX_SYS)
        level_refresh(block->level->below);
    if (depth_of(scope))
        level_refresh(block->level);
}

/* ---- Blocks and launches */

void ordering_begin_step(struct block *block) {
    struct level *below = block->worker->device->level;
    level_check_regions(below);
    if (!block->level) {
        block->level = level_create(below);
        dcp_list_init(&block->flights);
    }
    level_check_regions(block->level);
}

bool ordering_end_step(struct block *block) {
    if (!dcp_list_empty(&block->flights))
        land(block, dcp_now());
    return dcp_list_empty(&block->flights);
}

static void retire_oldest(struct worker *worker) {
    struct level *level = DCP_FIRST(struct level, &worker->ended);
    level_check_regions(level);
    level_pass_all(level);
    dcp_list_remove(&level->link);
    level_destroy(level);
    worker->ended_count--;
}

void ordering_end_block(struct block *block) {
    struct worker *worker = block->worker;
    land(block, UINT64_MAX);
    dcp_list_append(&worker->ended, &block->level->link);
    if (++worker->ended_count > MOST_ENDED)
        retire_oldest(worker);
}

__attribute__((constructor)) static void make_locks(void) {
    for (unsigned i = 0; i < MAX_DEVICES; i++)
        pthread_mutex_init(&devices[i].lock, NULL);
}

struct weak_device *ordering_begin_launch(CUcontext context) {
    if (!double_setting("CUDA_DOUBLE_WEAK", 0))
        return NULL;
    struct weak_device *device = &devices[context->ordinal];
    HOLDING(&device->lock);
    MEMORY_LOCKED(rd);
    if (!device->level) {
        device->level = level_create(NULL);
        device->random =
            dcp_hash(double_setting("CUDA_DOUBLE_SEED", 1), (uint64_t)context->physical);
    }
    level_check_regions(device->level);
    level_thin_out(device->level, draw(device));
    level_refresh(device->level);
    return device;
}

/* A kernel ends some time after its last store has arrived, and the host may act on that store. */
void ordering_end_launch(struct worker *worker) {
    usleep((useconds_t)(delay_of(dcp_hash(worker->random, 1)) / DCP_MICROSECOND));
    HOLDING(&worker->device->lock);
    MEMORY_LOCKED(rd);
    level_check_regions(worker->device->level);
    while (worker->ended_count)
        retire_oldest(worker);
    level_pass_all(worker->device->level);
}
