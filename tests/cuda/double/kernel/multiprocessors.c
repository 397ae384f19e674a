/* The room that a device has for blocks, which all the launches of a context share.
 *
 *     CUDA_DOUBLE_MULTIPROCESSORS   how many a device has; default 32 */
#include "tests/cuda/double/kernel/grid.h"

#define THREADS_EACH 2048
#define BLOCKS_EACH 32

/* A thread of the library may use 128 registers, which is four times its even share. */
#define LIBRARY_WEIGHT 4

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

unsigned double_multiprocessors(void) {
    uint64_t wanted = double_setting("CUDA_DOUBLE_MULTIPROCESSORS", 32);
    return (unsigned)dcp_min(dcp_max(wanted, 1), MAX_MULTIPROCESSORS);
}

static unsigned weight_of(const struct launch *launch) {
    uint64_t threads = dcp_round_up(launch->threads, PTX_WARP);
    threads *= double_is_librarys(launch->kernel) ? LIBRARY_WEIGHT : 1;
    return (unsigned)dcp_min(dcp_max(threads, THREADS_EACH / BLOCKS_EACH), THREADS_EACH);
}

/* Blocks spread out, as on hardware, so a few small ones can keep a large one from starting. */
bool double_occupy(CUcontext context, const struct launch *launch, unsigned *multiprocessor) {
    unsigned emptiest = 0, weight = weight_of(launch);
    pthread_mutex_lock(&lock);
    for (unsigned i = 1; i < context->multiprocessors; i++)
        if (context->occupied[i] < context->occupied[emptiest])
            emptiest = i;
    bool fits = context->occupied[emptiest] + weight <= THREADS_EACH;
    if (fits)
        context->occupied[emptiest] += weight;
    pthread_mutex_unlock(&lock);
    *multiprocessor = emptiest;
    return fits;
}

void double_vacate(CUcontext context, const struct launch *launch, unsigned multiprocessor) {
    pthread_mutex_lock(&lock);
    context->occupied[multiprocessor] -= weight_of(launch);
    pthread_mutex_unlock(&lock);
}
