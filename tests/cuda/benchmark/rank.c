/* Usage: dcctl run -n N --nodes K -- rank dc|nccl CASE:SIZE...
 *
 * Rank 0 prints "result CASE:SIZE VALUE" for each case whose outputs were right. A size is bytes,
 * but for a gate the kernel's milliseconds. On the driver's double only a gate has a value, and the
 * others nan. See measure.py, which starts this.
 *
 *     TEST_DEVICES   each rank's device; without it they share device 0
 *     BENCH_MEMORY   the buffers' kind of memory; default cuMemAlloc
 *     BENCH_DCCTL    if set, the output of its `groups --json` comes ahead of each result */
#include "tests/cuda/benchmark/bench.h"

#include <math.h>

#define ROW 64 /* elements; a strided input has one such row in every two */
#define SECONDS_PER_CASE 0.3
#define COMPUTE_MILLISECONDS 10
#define PACE_SECONDS 0.002

/* Values are seconds, but for the last three: two shares, and bytes. */
enum shape {
    COPY,
    ALL_REDUCE,
    AFTER_KERNEL,
    COMPUTE,
    AFTER_COMPUTE,
    GATE,
    ALL_TO_ALL,
    STRIDED,
    BESIDE_PRODUCT,
    PACED_PRODUCT,
    MEMORY,
    SHAPES
};

static const char *const names[] = {"copy",           "all-reduce",    "after-kernel", "compute",
                                    "after-compute",  "gate",          "all-to-all",   "strided",
                                    "beside-product", "paced-product", "memory"};

static struct bench bench;
static const struct library *library;
static CUfunction idle;
static size_t free_at_first;

/* ---- Our own library */

static dc_context *context;
static dc_group *world;

static void open_dc(const struct bench *unused) {
    (void)unused;
    OK(dc_open(device_of_rank(), NULL, &context));
    OK(dc_group_join(context, NULL, &world));
}

static void all_reduce(const float *in, float *out, size_t count) {
    OK(dc_all_reduce(in, out, count, DC_FLOAT32, DC_SUM, world, NULL));
}

static void all_to_all(const float *in, float *out, size_t block) {
    OK(dc_all_to_all(in, out, block, DC_FLOAT32, world, NULL));
}

static void close_dc(void) {
    OK(dc_stream_sync(context, NULL));
    dc_close(context);
}

static const struct library dc = {open_dc, all_reduce, all_to_all, close_dc};

/* ---- Cases */

double highest(const struct bench *of, double value) {
    OK(dc_all_reduce(&value, &value, 1, DC_FLOAT64, DC_MAX, of->host, NULL));
    return value;
}

static void enqueue(enum shape shape, size_t count) {
    const int64_t rows[] = {(int64_t)(count / ROW), ROW}, strides[] = {2 * ROW, 1};
    if (shape == COPY && bench.rank == 0)
        CU(cuMemcpyAsync((CUdeviceptr)bench.out, (CUdeviceptr)bench.in, count * sizeof(float),
                         NULL));
    if (shape == AFTER_KERNEL)
        CU(cuLaunchKernel(idle, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL));
    /* A second rank's kernel would take turns with this one, if the ranks share the device. */
    if ((shape == COMPUTE || shape == AFTER_COMPUTE) && bench.rank == 0)
        enqueue_busy(COMPUTE_MILLISECONDS);
    if (shape == ALL_REDUCE || shape == AFTER_KERNEL || shape == AFTER_COMPUTE)
        library->all_reduce(bench.in, bench.out, count);
    if (shape == ALL_TO_ALL)
        library->all_to_all(bench.in, bench.out, count / bench.ranks);
    if (shape == STRIDED)
        OK(dc_all_to_all_tensor(&(dc_tensor){bench.in, 2, rows, strides},
                                &(dc_tensor){bench.out, 2, rows, NULL}, DC_FLOAT32, world, NULL));
}

/* Seconds for one, on the slowest rank. */
static double measure(enum shape shape, size_t count, int repeats) {
    OK(dc_barrier(bench.host, NULL));
    double start = seconds_now();
    for (int i = 0; i < repeats; i++)
        enqueue(shape, count);
    CU(cuStreamSynchronize(NULL));
    return highest(&bench, (seconds_now() - start) / repeats);
}

/* The first run maps memory and makes connections. */
static double time_of(enum shape shape, size_t count) {
    measure(shape, count, 1);
    double seconds = measure(shape, count, 1);
    int repeats = bench.timed ? (int)(SECONDS_PER_CASE / (seconds + 1e-5)) : 2;
    return repeats > 1 ? measure(shape, count, repeats) : seconds;
}

static size_t free_memory(void) {
    size_t available = 0, total = 0;
    OK(dc_barrier(bench.host, NULL));
    CU(cuMemGetInfo(&available, &total));
    OK(dc_barrier(bench.host, NULL));
    return available;
}

/* What the driver says has gone since the contexts and buffers were made. Swaps in place fill the
 * daemon's pool. Two of them leave the output as it was. */
static double memory_taken(size_t count) {
    enqueue(ALL_REDUCE, count);
    for (int i = 0; i < 4; i++)
        library->all_to_all(bench.out, bench.out, count / bench.ranks);
    CU(cuStreamSynchronize(NULL));
    return (double)free_at_first - (double)free_memory();
}

static float input_of(size_t owner, size_t index) {
    return (float)((owner + 1) * (index % 251));
}

static void verify(enum shape shape, size_t count) {
    float *host = copy_now(zeroed(count * sizeof *host), bench.out, count * sizeof *host);
    size_t block = count / bench.ranks, weights = bench.ranks * (bench.ranks + 1) / 2;
    for (size_t i = 0; i < count; i += 1 + count / 100003) {
        size_t source = bench.rank * block + i % block;
        if (shape == STRIDED)
            source += source / ROW * ROW;
        CHECK_EQUAL(host[i], shape == ALL_TO_ALL || shape == STRIDED
                                 ? input_of(i / block, source)
                                 : input_of(0, i) * (float)weights);
    }
    free(host);
}

/* Returns the number of elements, or a gate's milliseconds. */
static size_t parse(const char *text, enum shape *shape) {
    size_t length = strcspn(text, ":");
    for (*shape = COPY; text[length] && *shape < SHAPES; ++*shape)
        if (strlen(names[*shape]) == length && strncmp(text, names[*shape], length) == 0) {
            size_t count = strtoull(text + length + 1, NULL, 10);
            count /= *shape == GATE ? 1 : sizeof(float);
            CHECK(count && count % (bench.ranks * (*shape == STRIDED ? ROW : 1)) == 0);
            CHECK(library == &dc || (*shape != STRIDED && *shape != MEMORY && *shape != GATE));
            return count;
        }
    FAIL("no case is called %s", text);
}

static double value_of(enum shape shape, size_t count) {
    switch (shape) {
    case AFTER_COMPUTE:
        return time_of(AFTER_COMPUTE, count) - time_of(COMPUTE, count);
    case GATE:
        return gate_delay(world, count);
    case BESIDE_PRODUCT:
        return product_speed_kept(&bench, library, count, 0);
    case PACED_PRODUCT:
        return product_speed_kept(&bench, library, count, PACE_SECONDS);
    case MEMORY:
        return memory_taken(count);
    default:
        return time_of(shape, count);
    }
}

/* On one line, and while the groups still exist. */
static void show_groups(void) {
    // NOLINTNEXTLINE(cert-env33-c): the command is the benchmark's own
    FILE *json = popen("\"$BENCH_DCCTL\" groups --json", "r");
    CHECK(json);
    printf("groups ");
    for (int c; (c = getc(json)) != EOF;)
        putchar(c == '\n' ? ' ' : c);
    putchar('\n');
    CHECK_EQUAL(pclose(json), 0);
}

static void run_case(const char *text) {
    enum shape shape = COPY;
    size_t count = parse(text, &shape);
    CU(cuMemsetD8Async((CUdeviceptr)bench.out, 0xff, count * sizeof(float), NULL));
    double value = value_of(shape, count);
    if (shape != COPY && shape != COMPUTE && shape != GATE)
        verify(shape, count);
    if (bench.rank == 0 && getenv("BENCH_DCCTL"))
        show_groups();
    OK(dc_barrier(bench.host, NULL));
    if (bench.rank == 0)
        printf("result %s %.9g\n", text, bench.timed || shape == GATE ? value : NAN);
    (void)fflush(stdout);
}

static void make_buffers(size_t count) {
    float *host = zeroed(2 * count * sizeof *host);
    for (size_t i = 0; i < 2 * count; i++)
        host[i] = input_of(bench.rank, i);
    const char *name = getenv("BENCH_MEMORY");
    const struct memory_kind *kind = name ? memory_named(name) : &device_memory;
    CHECK(library == &dc || kind != &arena_memory);
    bench.in = kind->allocate(context, 2 * count * sizeof *host);
    bench.out = kind->allocate(context, count * sizeof *host);
    copy_now(bench.in, host, 2 * count * sizeof *host);
    free(host);
}

/* A client that cannot reach its MPS server goes on without one, and says nothing. */
static void check_mps(void) {
    const char *wanted = getenv("DCD_TEST_MPS");
    int mps = 0;
    CU(cuDeviceGetAttribute(&mps, CU_DEVICE_ATTRIBUTE_MPS_ENABLED, device_of_rank()));
    if (wanted && mps != (strcmp(wanted, "1") == 0))
        FAIL("MPS is %s, but DCD_TEST_MPS is %s", mps ? "on" : "off", wanted);
}

int main(int argc, char **argv) {
    CHECK(argc > 2 && (strcmp(argv[1], "dc") == 0 || strcmp(argv[1], "nccl") == 0));
    library = strcmp(argv[1], "dc") == 0 ? &dc : &nccl;
    char device[128];
    CUmodule module = NULL;
    dc_context *host = NULL;
    use_device(device_of_rank());
    check_mps();
    CU(cuDeviceGetName(device, sizeof device, device_of_rank()));
    CU(cuModuleLoadData(&module, test_kernels_image));
    CU(cuModuleGetFunction(&idle, module, "idle"));
    OK(dc_open(DC_HOST, NULL, &host));
    OK(dc_group_join(host, NULL, &bench.host));
    bench.rank = (size_t)dc_group_rank(bench.host);
    bench.ranks = (size_t)dc_group_size(bench.host);
    bench.shares_gpu = !getenv("TEST_DEVICES");
    bench.timed = !on_double();
    if (bench.rank == 0)
        printf("device %s\n", device);

    size_t largest = 0;
    for (int i = 2; i < argc; i++) {
        size_t count = parse(argv[i], &(enum shape){COPY});
        largest = count > largest ? count : largest;
    }
    library->open(&bench);
    make_buffers(largest);
    free_at_first = free_memory();
    for (int i = 2; i < argc; i++)
        run_case(argv[i]);
    library->close();
    dc_close(host);
    CU(cuModuleUnload(module));
    return 0;
}
