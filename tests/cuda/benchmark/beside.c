/* What communication costs the kernels that run beside it. */
#include "tests/cuda/benchmark/bench.h"

#include <stdatomic.h>

#define SIDE 2048
#define UNTIMED_SIDE 16
#define LAUNCHES 300 /* about a second, and few enough for CUDA's queue */

struct products {
    CUfunction kernel;
    CUstream stream;
    unsigned side;
    CUdeviceptr matrices[3];
    _Atomic double began, ended;
};

static void stamp(void *time) {
    *(_Atomic double *)time = seconds_now();
}

static void start(struct products *products, int launches) {
    unsigned side = products->side;
    void *arguments[] = {&products->matrices[0], &products->matrices[1], &products->matrices[2],
                         &side};
    products->ended = 0;
    CU(cuLaunchHostFunc(products->stream, stamp, &products->began));
    for (int i = 0; i < launches; i++)
        CU(cuLaunchKernel(products->kernel, side * side / 256, 1, 1, 256, 1, 1, 0, products->stream,
                          arguments, NULL));
    CU(cuLaunchHostFunc(products->stream, stamp, &products->ended));
}

static double finish(struct products *products) {
    CU(cuStreamSynchronize(products->stream));
    return products->ended - products->began;
}

static void sleep_until(double seconds) {
    struct timespec until = {(time_t)seconds, (long)((seconds - (double)(time_t)seconds) * 1e9)};
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL);
}

double product_speed_kept(const struct bench *bench, const struct library *library, size_t count,
                          double period) {
    struct products products = {.side = bench->timed ? SIDE : UNTIMED_SIDE};
    CUmodule module = NULL;
    CU(cuModuleLoadData(&module, test_kernels_image));
    CU(cuModuleGetFunction(&products.kernel, module, "product"));
    CU(cuStreamCreate(&products.stream, CU_STREAM_NON_BLOCKING));
    for (size_t i = 0; i < LENGTH(products.matrices); i++) {
        CU(cuMemAlloc(&products.matrices[i], sizeof(float[SIDE][SIDE])));
        CU(cuMemsetD8Async(products.matrices[i], 0, sizeof(float[SIDE][SIDE]), products.stream));
    }
    /* A second rank's products would take turns with these, if the ranks share the device. */
    int launches = bench->rank ? 0 : LAUNCHES;
    library->all_reduce(bench->in, bench->out, count);
    CU(cuStreamSynchronize(NULL));
    double alone = 0;
    for (int run = 0; run < 2; run++) { /* the first brings the clocks up */
        start(&products, launches);
        alone = finish(&products);
    }
    double next =
        highest(bench, seconds_now()); /* the ranks are on one host, and so on one clock */
    start(&products, launches);
    do {
        sleep_until(next += period);
        library->all_reduce(bench->in, bench->out, count);
        CU(cuStreamSynchronize(NULL));
    } while (highest(bench, products.ended == 0) > 0);
    double beside = finish(&products);
    for (size_t i = 0; i < LENGTH(products.matrices); i++)
        CU(cuMemFree(products.matrices[i]));
    CU(cuStreamDestroy(products.stream));
    CU(cuModuleUnload(module));
    return highest(bench, bench->rank ? 0 : alone / beside);
}
