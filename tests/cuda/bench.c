/* Usage: dcctl run -n N [--nodes K] -- bench
 *
 * Times operations of ranks that share device 0, beside a copy on that device in the same run. The
 * last column is the memory traffic of all ranks, as a share of the copy's. On the driver's double
 * it checks the results and prints no times. */
#include "tests/cuda/memory.h"

#define ROW 64 /* elements; a strided input has one such row in every two */
#define SECONDS_PER_CASE 0.3

enum shape {
    DEVICE_COPY,
    ALL_REDUCE,
    WITH_KERNEL,
    ALL_TO_ALL,
    STRIDED,
    SHAPES
};

static const char *const names[] = {"device copy", "all-reduce", "kernel, all-reduce", "all-to-all",
                                    "strided all-to-all"};

static dc_context *context;
static dc_group *world;
static size_t rank, ranks;
static CUfunction idle;
static float *in, *out;

static void enqueue(enum shape shape, size_t count) {
    const int64_t rows[] = {(int64_t)(count / ROW), ROW}, strides[] = {2 * ROW, 1};
    if (shape == DEVICE_COPY && rank == 0)
        CU(cuMemcpyAsync((CUdeviceptr)out, (CUdeviceptr)in, count * sizeof *in, NULL));
    if (shape == WITH_KERNEL)
        CU(cuLaunchKernel(idle, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL));
    if (shape == ALL_REDUCE || shape == WITH_KERNEL)
        OK(dc_all_reduce(in, out, count, DC_FLOAT32, DC_SUM, world, NULL));
    if (shape == ALL_TO_ALL)
        OK(dc_all_to_all(in, out, count / ranks, DC_FLOAT32, world, NULL));
    if (shape == STRIDED)
        OK(dc_all_to_all_tensor(&(dc_tensor){in, 2, rows, strides},
                                &(dc_tensor){out, 2, rows, NULL}, DC_FLOAT32, world, NULL));
}

static float input_of(size_t owner, size_t index) {
    return (float)((owner + 1) * (index % 251));
}

static void verify(enum shape shape, size_t count) {
    float *host = copy_now(zeroed(count * sizeof *out), out, count * sizeof *out);
    size_t block = count / ranks, weights = ranks * (ranks + 1) / 2;
    for (size_t i = 0; i < count; i += 1 + count / 100003) {
        size_t source = rank * block + i % block;
        if (shape == STRIDED)
            source += source / ROW * ROW;
        CHECK_EQUAL(host[i], shape >= ALL_TO_ALL ? input_of(i / block, source)
                                                 : input_of(0, i) * (float)weights);
    }
    free(host);
}

/* Seconds for one, on the slowest rank. */
static double measure(enum shape shape, size_t count, int repeats) {
    OK(dc_barrier(world, NULL));
    OK(dc_stream_sync(context, NULL));
    double start = seconds_now();
    for (int i = 0; i < repeats; i++)
        enqueue(shape, count);
    CU(cuStreamSynchronize(NULL));
    double seconds = (seconds_now() - start) / repeats;
    OK(dc_all_reduce(&seconds, &seconds, 1, DC_FLOAT64, DC_MAX, world, NULL));
    OK(dc_stream_sync(context, NULL));
    return seconds;
}

static void run_size(size_t bytes, bool timed) {
    double copy = 0;
    for (enum shape shape = DEVICE_COPY; shape < SHAPES; shape++) {
        size_t count = bytes / sizeof *in;
        if (count % (ranks * (shape == STRIDED ? ROW : 1)))
            continue;
        double seconds = measure(shape, count, 2);
        if (timed)
            seconds = measure(shape, count, 2 + (int)(SECONDS_PER_CASE / (seconds + 1e-4)));
        if (shape == DEVICE_COPY)
            copy = seconds;
        else
            verify(shape, count);
        double share = 100 * copy / seconds * (shape == DEVICE_COPY ? 1 : (double)ranks);
        if (rank == 0 && timed)
            printf("%-20s %10zu B %12.1f us %6.1f%%\n", names[shape], bytes, seconds * 1e6, share);
        else if (rank == 0 && shape != DEVICE_COPY)
            printf("%-20s %10zu B correct\n", names[shape], bytes);
    }
}

int main(void) {
    static const char ptx[] = ".version 7.0\n.target sm_75\n.address_size 64\n"
                              ".visible .entry idle() { ret; }\n";
    static const size_t sizes[] = {128, MIB, 16 * MIB, 256 * MIB};
    char device[128];
    CUmodule module = NULL;
    use_device(0);
    CU(cuDeviceGetName(device, sizeof device, 0));
    CU(cuModuleLoadData(&module, ptx));
    CU(cuModuleGetFunction(&idle, module, "idle"));
    OK(dc_open(0, NULL, &context));
    OK(dc_group_join(context, NULL, &world));
    rank = (size_t)dc_group_rank(world);
    ranks = (size_t)dc_group_size(world);
    if (rank == 0)
        printf("%s, %zu ranks on %d node(s), float32 in dc_alloc memory\n", device, ranks,
               dc_group_node(world, (int)ranks - 1) + 1);

    bool timed = !strstr(device, "test double");
    size_t size_count = timed ? LENGTH(sizes) : 2, largest = sizes[size_count - 1];
    float *host = zeroed(2 * largest);
    for (size_t i = 0; i < 2 * largest / sizeof *host; i++)
        host[i] = input_of(rank, i);
    in = copy_now(arena_memory.allocate(context, 2 * largest), host, 2 * largest);
    out = arena_memory.allocate(context, largest);
    free(host);
    for (size_t i = 0; i < size_count; i++)
        run_size(sizes[i], timed);
    dc_close(context);
    CU(cuModuleUnload(module));
    return 0;
}
