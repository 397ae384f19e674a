/* A running kernel. Host threads, the workers, share the blocks of its grid. Each worker takes
 * turns among its blocks, and a block among its threads, which run until they wait or end. */
#ifndef CUDA_DOUBLE_GRID_H
#define CUDA_DOUBLE_GRID_H

#include "tests/cuda/double/double.h"
#include "tests/cuda/double/kernel/ptx.h"

#include <setjmp.h>
#include <string.h>

#define MAX_BLOCK_THREADS 1024
#define MAX_WARPS (MAX_BLOCK_THREADS / PTX_WARP)
#define MAX_ACCESS_BYTES 32
#define BARRIERS 16
#define CACHED_REGIONS 8
#define WATCHED_WORDS 251
#define POISON 0xcd /* fills what a kernel may not count on */

/* What a stream or a graph keeps of a call of cuLaunchKernel. */
struct launch {
    const struct ptx_kernel *kernel;
    uint32_t grid[3], block[3];
    uint32_t threads; /* of a block */
    uint32_t dynamic_shared_start, shared_bytes;
    _Alignas(16) char parameters[];
};

struct worker {
    CUcontext context;
    const struct launch *launch;
    _Atomic CUresult *fault; /* of the launch, which all its workers share */
    jmp_buf on_fault;
    struct dcp_list blocks; /* that have started and not ended */
    uint64_t unstarted;     /* how many are left of its share */
    unsigned index;
    uint64_t random;
    bool polled;     /* a thread has paused since the worker last slept */
    bool progressed; /* since then, a block has begun or ended, or global memory has changed */
    bool is_sending; /* since then, a store has been on its way */
    uint64_t awake_since, idle_since;
    struct watched {
        const void *memory;
        uint64_t value;
    } watched[WATCHED_WORDS]; /* what strong loads have last seen */

    const char *skipped_fence, *narrowed_fence; /* names, or NULL */
    struct weak_device *device;                 /* NULL unless memory is weak */
    struct dcp_list ended;                      /* the levels of blocks */
    unsigned ended_count;
    _Alignas(16) char loaded[MAX_ACCESS_BYTES];

    /* These hold only as long as the worker has the memory lock. */
    struct span {
        CUdeviceptr address;
        size_t size;
        char *bytes;
        unsigned long long id;
    } regions[CACHED_REGIONS];
    unsigned misses;
};

struct block {
    struct dcp_list link;
    struct worker *worker;
    const struct launch *launch;
    unsigned multiprocessor;
    uint32_t position[3];
    uint32_t alive;  /* threads */
    bool has_paused; /* one of them, in this turn */
    char *shared, *stacks;
    struct level *level;     /* if memory is weak */
    struct dcp_list flights; /* its strong stores that have yet to arrive */
    struct warp {
        uint32_t alive, ready, meeting; /* a bit for each lane */
    } warps[MAX_WARPS];
    struct barrier {
        uint32_t count; /* 0: all that are alive */
        uint32_t arrived, votes;
        uint32_t waiting[MAX_WARPS];
    } barriers[BARRIERS];
    uint32_t barriers_in_use; /* a bit for each at which a thread waits */
    struct ptx_thread threads[];
};

static inline bool double_is_librarys(const struct ptx_kernel *kernel) {
    return strncmp(kernel->name, "dcc_", strlen("dcc_")) == 0;
}

/* Takes room for one block of the launch, if a multiprocessor has that much. */
bool double_occupy(CUcontext context, const struct launch *launch, unsigned *multiprocessor);
void double_vacate(CUcontext context, const struct launch *launch, unsigned multiprocessor);

/* A command for a stream, whose argument is a struct launch. */
CUresult double_grid_run(CUcontext context, void *argument);

struct block *double_block_create(struct worker *worker, uint64_t index);
void double_block_destroy(struct block *block);

/* Gives each thread that is ready a turn. */
void double_block_step(struct block *block);

/* Ends the launch, and says why on the standard error, as the driver's error code does not. */
_Noreturn __attribute__((format(printf, 3, 4))) void
double_thread_fault(const struct ptx_thread *thread, CUresult fault, const char *format, ...);

#endif
