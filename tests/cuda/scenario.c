/* Usage: scenario NAME [MEMORY [STREAM]]. One rank of a GPU scenario; see test_cuda.py. */
#include "tests/cuda/memory.h"

#include <pthread.h>
#include <stdatomic.h>

#define COUNT 5000
#define LARGE_COUNT 300000 /* several windows of the least staging memory */
#define BYTES (COUNT * sizeof(int32_t))

static dc_context *context;
static dc_group *world;
static int rank, ranks;
static const struct memory_kind *kind;
static dc_stream *stream;
static CUstream native;

static int32_t *allocate(size_t count) {
    return kind->allocate(context, count * sizeof(int32_t));
}

static void write_input(int32_t *host, size_t count, int round) {
    for (size_t i = 0; i < count; i++)
        host[i] = (int32_t)(i * 7 % 1001) * (rank + 1) + round;
}

static void check_sums(const int32_t *host, size_t count, int round) {
    int weights = ranks * (ranks + 1) / 2;
    for (size_t i = 0; i < count; i++)
        CHECK_EQUAL(host[i], (int32_t)(i * 7 % 1001) * weights + round * ranks);
}

static void fill(int32_t *memory, size_t count, int round) {
    int32_t *host = zeroed(count * sizeof *host);
    write_input(host, count, round);
    copy_now(memory, host, count * sizeof *host);
    free(host);
}

static void verify(const int32_t *memory, size_t count, int round) {
    int32_t *host = zeroed(count * sizeof *host);
    check_sums(copy_now(host, memory, count * sizeof *host), count, round);
    free(host);
}

static dc_status sum(int32_t *memory, size_t count) {
    return dc_all_reduce(memory, memory, count, DC_INT32, DC_SUM, world, stream);
}

static void sum_and_verify(int32_t *memory, size_t count, int round) {
    fill(memory, count, round);
    OK(sum(memory, count));
    OK(dc_stream_sync(context, stream));
    verify(memory, count, round);
}

static void copy_on_stream(void *to, const void *from, size_t bytes) {
    CU(cuMemcpyAsync((CUdeviceptr)to, (CUdeviceptr)from, bytes, native));
}

/* Stands for a slow kernel: it holds its stream until the flag is set. */
static void linger(void *flag) {
    while (!atomic_load((atomic_bool *)flag))
        usleep(200);
}

/* ---- Results and order */

/* An interior pointer, over several of the driver's granules. */
static void basic(void) {
    size_t count = MIB + 11;
    int32_t *memory = allocate(count + 3);
    sum_and_verify(memory + 3, count, 0);
    pause_at("summed");
    kind->release(context, memory);
    pause_at("freed");
}

/* Sums, and swaps blocks in place, often enough for the daemon's pool to have grown. */
static void repeat(void) {
    size_t block = 100000, count = block * (size_t)ranks;
    int32_t *memory = allocate(count), *host = zeroed(count * sizeof *host);
    for (int round = 0; round < 6; round++) {
        sum_and_verify(memory, count, round);
        fill(memory, count, round);
        OK(dc_all_to_all(memory, memory, block, DC_INT32, world, stream));
        OK(dc_stream_sync(context, stream));
        copy_now(host, memory, count * sizeof *host);
        for (size_t from = 0; from < (size_t)ranks; from++)
            for (size_t i = 0; i < block; i++)
                CHECK_EQUAL(host[from * block + i],
                            (rank * block + i) * 7 % 1001 * (from + 1) + round);
    }
    free(host);
    pause_at("summed");
    kind->release(context, memory);
    pause_at("freed");
}

/* Only the last rank has the memory under test, and it is larger than any arena so far. */
static void large(void) {
    size_t count = 9 * MIB + 5;
    kind = rank == ranks - 1 ? kind : &heap_memory;
    int32_t *memory = allocate(count);
    sum_and_verify(memory, count, 0);
    pause_at("summed");
    kind->release(context, memory);
}

/* Nothing runs until every call has returned, and only CUDA is asked to wait. */
static void order(void) {
    enum {
        ROUNDS = 20
    };
    int32_t *memory = allocate(COUNT), *host = pinned_memory.allocate(context, ROUNDS * BYTES);
    sum_and_verify(memory, COUNT, 0);
    atomic_bool released = false;
    CU(cuLaunchHostFunc(native, linger, &released));
    for (int round = 0; round < ROUNDS; round++) {
        write_input(host + round * COUNT, COUNT, round);
        copy_on_stream(memory, host + round * COUNT, BYTES);
        OK(sum(memory, COUNT));
        copy_on_stream(host + round * COUNT, memory, BYTES);
    }
    released = true;
    CU(cuStreamSynchronize(native));
    for (int round = 0; round < ROUNDS; round++)
        check_sums(host + round * COUNT, COUNT, round);
}

static void *submit_from_thread(void *memory) {
    CUcontext primary = NULL;
    CU(cuDevicePrimaryCtxRetain(&primary, device_of_rank()));
    CU(cuCtxPushCurrent(primary));
    OK(sum(memory, COUNT));
    announce("submitted");
    CU(cuStreamSynchronize(CU_STREAM_PER_THREAD));
    verify(memory, COUNT, 2);
    return NULL;
}

/* One handle is two streams, and the later operation's is ready first. */
static void threads(void) {
    int32_t *first = allocate(COUNT), *second = allocate(COUNT);
    int32_t *host = pinned_memory.allocate(context, BYTES);
    write_input(host, COUNT, 1);
    fill(second, COUNT, 2);
    atomic_bool released = false;
    pthread_t thread;
    CU(cuLaunchHostFunc(native, linger, &released));
    copy_on_stream(first, host, BYTES);
    OK(sum(first, COUNT));
    CHECK(pthread_create(&thread, NULL, submit_from_thread, second) == 0);
    usleep(100000);
    released = true;
    pthread_join(thread, NULL);
    CU(cuStreamSynchronize(native));
    verify(first, COUNT, 1);
}

/* The group's stream waits for the program's, and the program's for an event on the group's. */
static void overlap(void) {
    int32_t *memory = allocate(COUNT), *host = pinned_memory.allocate(context, BYTES);
    dc_stream *comm = NULL;
    dc_event *event = NULL;
    atomic_bool released = false;
    OK(dc_group_stream(world, &comm));
    OK(dc_event_create(context, &event));
    write_input(host, COUNT, 5);
    CU(cuLaunchHostFunc(native, linger, &released));
    copy_on_stream(memory, host, BYTES);
    OK(dc_stream_wait_stream(context, comm, stream));
    OK(dc_all_reduce(memory, memory, COUNT, DC_INT32, DC_SUM, world, comm));
    OK(dc_event_record(event, comm));
    OK(dc_stream_wait_event(context, stream, event));
    copy_on_stream(host, memory, BYTES);
    GIVES(dc_event_wait(event, 0.02, NULL), DC_PENDING);
    released = true;
    CU(cuStreamSynchronize(native));
    check_sums(host, COUNT, 5);
    OK(dc_event_wait(event, DC_FOREVER, NULL));
}

/* Two outputs interleave in one allocation, and another stream writes the gaps meanwhile. */
static void gaps(void) {
    int32_t *in = allocate(COUNT), *out = allocate(3 * COUNT), *host = zeroed(3 * BYTES);
    fill(in, COUNT, 0);
    copy_now(out, host, 3 * BYTES);
    dc_tensor columns[2];
    dc_op ops[2];
    const int64_t shape = COUNT, stride = 3;
    for (int i = 0; i < 2; i++) {
        columns[i] = (dc_tensor){out + i, 1, &shape, &stride};
        ops[i] = (dc_op){.size = sizeof(dc_op),
                         .kind = DC_OP_ALL_REDUCE,
                         .type = DC_INT32,
                         .reduction = DC_SUM,
                         .group = world,
                         .count = COUNT,
                         .in.data = in,
                         .out = {.tensors = &columns[i], .tensor_count = 1}};
    }
    usleep(rank ? 100000 : 0);
    OK(dc_submit(ops, 2, stream));
    usleep(20000);
    copy_now(out + 5, &(int32_t){77}, sizeof(int32_t));
    OK(dc_stream_sync(context, stream));
    copy_now(host, out, 3 * BYTES);
    for (int i = 0; i < COUNT; i++) {
        CHECK_EQUAL(host[3 * i + 1], host[3 * i]);
        CHECK_EQUAL(host[3 * i + 2], i == 1 ? 77 : 0);
        host[i] = host[3 * i];
    }
    check_sums(host, COUNT, 0);
    free(host);
}

static void reuse(void) {
    for (int round = 0; round < 1000; round++) {
        int32_t *memory = allocate(64);
        fill(memory, 64, round);
        OK(sum(memory, 64));
        CU(cuStreamSynchronize(native));
        verify(memory, 64, round);
        if (round == 999)
            pause_at("last round");
        kind->release(context, memory);
    }
    pause_at("freed");
}

/* More live allocations than the cache holds, each used twice. */
static void crowd(void) {
    static int32_t *memories[1100];
    for (size_t i = 0; i < LENGTH(memories); i++)
        sum_and_verify(memories[i] = allocate(8), 8, (int)i);
    for (size_t i = 0; i < LENGTH(memories); i += 50)
        sum_and_verify(memories[i], 8, 1);
    pause_at("summed");
}

/* ---- Experts */

#define EXPERTS 2
#define WIDTH 24
#define CAPACITY 200

static int64_t rows_between(int from, int to, int expert) {
    return (from * 5 + to * 3 + expert * 2 + 1) % 7;
}

static int32_t element_of(int from, int to, int expert, int64_t index) {
    return (int32_t)(((from * 16 + to) * EXPERTS + expert) * 1000 + index);
}

/* The counts reach the device only after the calls have returned. */
static void experts(void) {
    size_t count_bytes = (size_t)ranks * EXPERTS * sizeof(int64_t), bytes = CAPACITY * WIDTH * 4;
    int64_t *counts = pinned_memory.allocate(context, count_bytes);
    int32_t *sent = zeroed(bytes), *got = zeroed(bytes), *at = sent;
    int32_t *in = allocate(bytes / 4), *out = allocate(bytes / 4), *back = allocate(bytes / 4);
    for (int i = 0; i < ranks * EXPERTS; i++) {
        counts[i] = rows_between(rank, i / EXPERTS, i % EXPERTS);
        for (int64_t j = 0; j < counts[i] * WIDTH; j++)
            *at++ = element_of(rank, i / EXPERTS, i % EXPERTS, j);
    }
    copy_now(in, sent, bytes);
    copy_now(back, got, bytes);
    int64_t *local = kind->allocate(context, count_bytes);
    dc_routing routing = {sizeof routing,
                          EXPERTS,
                          WIDTH,
                          local,
                          kind->allocate(context, count_bytes),
                          CAPACITY,
                          CAPACITY,
                          DC_ROUTING_EXCHANGE};
    atomic_bool released = false;
    CU(cuLaunchHostFunc(native, linger, &released));
    copy_on_stream(local, counts, count_bytes);
    OK(dc_dispatch(in, out, &routing, DC_INT32, world, stream));
    OK(dc_combine(out, back, &routing, DC_INT32, world, stream));
    released = true;
    OK(dc_stream_sync(context, stream));

    at = copy_now(got, out, bytes);
    copy_now(counts, routing.global_counts, count_bytes);
    for (int i = 0; i < ranks * EXPERTS; i++) {
        int from = i % ranks, expert = i / ranks;
        CHECK_EQUAL(counts[from * EXPERTS + expert], rows_between(from, rank, expert));
        for (int64_t j = 0; j < rows_between(from, rank, expert) * WIDTH; j++)
            CHECK_EQUAL(*at++, element_of(from, rank, expert, j));
    }
    CHECK(memcmp(copy_now(got, back, bytes), sent, bytes) == 0);

    routing.global_rows = rank == 0 ? 1 : CAPACITY;
    dc_status status = dc_dispatch(in, out, &routing, DC_INT32, world, stream);
    GIVES(status == DC_OK ? dc_stream_sync(context, stream) : status, DC_ERR_MISMATCH, "overflow");
    free(sent);
    free(got);
}

/* ---- Graphs */

static void begin_capture(void) {
    CU(cuStreamBeginCapture(native, CU_STREAM_CAPTURE_MODE_GLOBAL));
}

static CUgraphExec end_capture(void) {
    CUgraph graph = NULL;
    CUgraphExec instance = NULL;
    CU(cuStreamEndCapture(native, &graph));
    CU(cuGraphInstantiate(&instance, graph, 0));
    CU(cuGraphDestroy(graph));
    return instance;
}

/* One graph has two sums, one of them on a second stream, and another a ring of messages. They are
 * launched between eager sums, and the host runs ahead of them all. */
static void graphs(void) {
    enum {
        ROUNDS = 100,
        BUFFERS = 5,
        SMALL = 300
    };
    size_t bytes = SMALL * sizeof(int32_t);
    int32_t *memory[BUFFERS], *host = pinned_memory.allocate(context, bytes * ROUNDS * BUFFERS);
    dc_stream *comm = NULL;
    OK(dc_group_stream(world, &comm));
    for (int i = 0; i < BUFFERS; i++)
        memory[i] = allocate(SMALL);
    begin_capture();
    OK(dc_stream_wait_stream(context, comm, stream));
    OK(sum(memory[0], SMALL));
    OK(dc_all_reduce(memory[1], memory[1], SMALL, DC_INT32, DC_SUM, world, comm));
    OK(dc_stream_wait_stream(context, stream, comm));
    GIVES(dc_stream_sync(context, stream), DC_ERR_INVALID, "captured");
    CUgraphExec sums = end_capture();
    dc_op ring[2] = {{.size = sizeof(dc_op), .type = DC_INT32, .group = world, .count = SMALL}};
    ring[1] = ring[0];
    ring[0].kind = DC_OP_SEND, ring[0].peer = (rank + 1) % ranks, ring[0].in.data = memory[3];
    ring[1].kind = DC_OP_RECV, ring[1].peer = (rank + ranks - 1) % ranks,
    ring[1].out.data = memory[4];
    begin_capture();
    dc_stream *adopted = NULL; /* as PyTorch's backend does, which first meets the stream here */
    OK(dc_stream_adopt(context, native, &adopted));
    OK(dc_submit(ring, 2, adopted));
    CUgraphExec messages = end_capture();

    for (int round = 0; round < ROUNDS; round++) {
        int32_t *row = host + round * BUFFERS * SMALL;
        for (int i = 0; i < BUFFERS; i++) {
            write_input(row + i * SMALL, SMALL, round * BUFFERS + i);
            copy_on_stream(memory[i], row + i * SMALL, bytes);
        }
        CU(cuGraphLaunch(sums, native));
        OK(sum(memory[2], SMALL));
        CU(cuGraphLaunch(messages, native));
        for (int i = 0; i < BUFFERS; i++)
            copy_on_stream(row + i * SMALL, memory[i], bytes);
    }
    CU(cuGraphExecDestroy(sums));
    OK(dc_group_destroy(world)); /* waits for the launches */
    OK(dc_stream_sync(context, stream));
    for (int round = 0; round < ROUNDS; round++) {
        int32_t *row = host + round * BUFFERS * SMALL;
        for (int i = 0; i < 3; i++)
            check_sums(row + i * SMALL, SMALL, round * BUFFERS + i);
        for (int i = 0; i < SMALL; i++)
            CHECK_EQUAL(row[4 * SMALL + i],
                        i * 7 % 1001 * (ring[1].peer + 1) + round * BUFFERS + 3);
    }
    CU(cuGraphLaunch(messages, native)); /* no longer communicates, and holds up no dc_close */
    CU(cuGraphExecDestroy(messages));
}

/* A graph keeps dc_alloc memory for as long as it lives, and the last rank misses a launch. */
static void graph_failure(void) {
    int32_t *memory = allocate(COUNT);
    const int *flag = NULL;
    OK(dc_group_failure_flag(world, &flag));
    begin_capture();
    OK(sum(memory, COUNT));
    CUgraphExec graph = end_capture();
    OK(dc_free(context, memory));
    CHECK(allocate(COUNT) != memory);
    CU(cuGraphLaunch(graph, native));
    CU(cuStreamSynchronize(native));
    CHECK_EQUAL(*flag, DC_OK);
    if (rank == ranks - 1)
        pause_at("waiting");
    OK(dc_group_set_timeout(world, 0.2));
    for (int launch = 0; launch < 3; launch++)
        CU(cuGraphLaunch(graph, native));
    CU(cuStreamSynchronize(native));
    CHECK_EQUAL(*flag, DC_ERR_TIMEOUT);
    GIVES(dc_group_status(world, NULL), DC_ERR_TIMEOUT, "operation 1 of graph 1", "rank 1");
    CU(cuGraphExecDestroy(graph));
    for (int32_t *fresh = NULL; fresh != memory; usleep(1000)) {
        OK(dc_free(context, fresh));
        fresh = allocate(COUNT);
    }
}

/* ---- Refusals and failures */

static void refusals(void) {
    int32_t *memory = allocate(COUNT);
    GIVES(sum(memory + 1, 4 * MIB), DC_ERR_INVALID, "allocation");
    dc_context *none = NULL;
    GIVES(dc_open(99, NULL, &none), DC_ERR_INVALID, "device 99");
    sum_and_verify(memory, COUNT, 0);
}

static void wrong_device(void) {
    use_device(1);
    int32_t *memory = allocate(COUNT);
    GIVES(sum(memory, COUNT), DC_ERR_INVALID, "device 1", "device 0");
    CUstream foreign = NULL;
    CUcontext before = NULL, after = NULL;
    dc_stream *adopted = NULL;
    CU(cuStreamCreate(&foreign, 0));
    CU(cuCtxGetCurrent(&before));
    GIVES(dc_stream_adopt(context, foreign, &adopted), DC_ERR_INVALID, "device 0");
    CU(cuCtxGetCurrent(&after));
    CHECK(before == after);
}

static void mismatch(void) {
    static int32_t before[LARGE_COUNT], after[LARGE_COUNT];
    int32_t *in = allocate(LARGE_COUNT), *out = allocate(LARGE_COUNT);
    fill(in, LARGE_COUNT, 0);
    fill(out, LARGE_COUNT, 9);
    OK(dc_all_reduce(in, out, LARGE_COUNT - (rank ? 2 : 0), DC_INT32, DC_SUM, world, stream));
    CU(cuStreamSynchronize(native));
    GIVES(dc_stream_sync(context, stream), DC_ERR_MISMATCH, "300000", "299998");
    write_input(before, LARGE_COUNT, 9);
    CHECK(memcmp(copy_now(after, out, sizeof after), before, sizeof after) == 0);
}

/* Queues operations that cannot end well, and prints how they ended once CUDA has let go. */
static void suffer(int32_t *memory) {
    const int *flag = NULL;
    int *seen = pinned_memory.allocate(context, sizeof *seen);
    OK(dc_group_failure_flag(world, &flag));
    dc_status status = DC_OK;
    for (int i = 0; i < 3 && status == DC_OK; i++)
        status = sum(memory, COUNT);
    copy_on_stream(seen, flag, sizeof *seen);
    announce("waiting");
    CU(cuStreamSynchronize(native));
    status = dc_group_status(world, NULL);
    CHECK_EQUAL(*seen, status);
    printf("%s: %s\n", dc_status_name(status), dc_last_error());
    CHECK_EQUAL(sum(memory, COUNT), status);
}

/* The last rank stays away from the second operation. */
static void absent(void) {
    int32_t *memory = allocate(COUNT);
    sum_and_verify(memory, COUNT, 0);
    if (rank == ranks - 1) {
        pause_at("waiting");
        return;
    }
    const char *timeout = getenv("TEST_TIMEOUT");
    if (timeout)
        OK(dc_group_set_timeout(world, strtod(timeout, NULL)));
    suffer(memory);
}

/* Sums for as long as it can. */
static void endless(void) {
    int32_t *memory = allocate(LARGE_COUNT);
    sum_and_verify(memory, LARGE_COUNT, 0);
    announce("summing");
    while (sum(memory, LARGE_COUNT) == DC_OK)
        CU(cuStreamSynchronize(native));
    printf("%s\n", dc_last_error());
}

/* The daemon is replaced during the pause. */
static void restart(void) {
    int32_t *memory = allocate(COUNT);
    sum_and_verify(memory, COUNT, 0);
    pause_at("summed");
    dc_status status = sum(memory, COUNT);
    CHECK_EQUAL(status == DC_OK ? dc_stream_sync(context, stream) : status, DC_ERR_DAEMON);
    dc_close(context);
    OK(dc_open(device_of_rank(), NULL, &context));
    OK(dc_group_join(context, NULL, &world));
    sum_and_verify(kind == &arena_memory ? allocate(COUNT) : memory, COUNT, 1);
}

static void doomed(void) {
    suffer(allocate(COUNT));
}

/* A kernel of the last rank faults ahead of an operation, whose gate is then never reached. */
static void trap(void) {
    static const char ptx[] = ".version 7.0\n.target sm_75\n.address_size 64\n"
                              ".visible .entry fail() { trap; }\n";
    int32_t *memory = allocate(COUNT);
    if (rank < ranks - 1) {
        suffer(memory);
        return;
    }
    CUmodule module = NULL;
    CUfunction function = NULL;
    atomic_bool released = false;
    CU(cuModuleLoadData(&module, ptx));
    CU(cuModuleGetFunction(&function, module, "fail"));
    CU(cuLaunchHostFunc(native, linger, &released));
    CU(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, native, NULL, NULL));
    OK(sum(memory, COUNT));
    released = true;
    while (dc_group_status(world, NULL) == DC_OK)
        usleep(1000);
    GIVES(dc_group_status(world, NULL), DC_ERR_DEVICE, "CUDA_ERROR_");
    cuModuleUnload(module);
}

/* The last rank has submitted its sum, behind a kernel that the test ends. */
static void lagging(void) {
    int32_t *memory = allocate(COUNT);
    atomic_bool released = false;
    sum_and_verify(memory, COUNT, 0);
    fill(memory, COUNT, 1);
    if (rank == ranks - 1)
        CU(cuLaunchHostFunc(native, linger, &released));
    OK(sum(memory, COUNT));
    pause_at("submitted");
    released = true;
    OK(dc_stream_sync(context, stream));
    verify(memory, COUNT, 1);
}

static void choose_stream(const char *name) {
    if (strcmp(name, "dedicated") == 0) {
        OK(dc_stream_create(context, NULL, &stream));
        OK(dc_stream_native(context, stream, (void **)&native));
    } else if (strcmp(name, "default") != 0) {
        native = CU_STREAM_PER_THREAD;
        if (strcmp(name, "per-thread") != 0)
            CU(cuStreamCreate(&native, CU_STREAM_NON_BLOCKING));
        OK(dc_stream_adopt(context, native, &stream));
    }
}

#define SCENARIO(name) \
    { #name, name }

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run)(void);
    } scenarios[] = {
        SCENARIO(basic),    SCENARIO(order),        SCENARIO(threads), SCENARIO(overlap),
        SCENARIO(gaps),     SCENARIO(reuse),        SCENARIO(crowd),   SCENARIO(experts),
        SCENARIO(refusals), SCENARIO(wrong_device), SCENARIO(graphs),  SCENARIO(graph_failure),
        SCENARIO(mismatch), SCENARIO(absent),       SCENARIO(doomed),  SCENARIO(trap),
        SCENARIO(restart),  SCENARIO(endless),      SCENARIO(repeat),  SCENARIO(large),
        SCENARIO(lagging),
    };
    CHECK(argc >= 2);
    OK(dc_open(device_of_rank(), NULL, &context));
    use_device(device_of_rank());
    OK(dc_group_join(context, NULL, &world));
    rank = dc_group_rank(world);
    ranks = dc_group_size(world);
    kind = memory_named(argc > 2 ? argv[2] : "cuMemAlloc");
    choose_stream(argc > 3 ? argv[3] : "default");
    for (size_t i = 0; i < LENGTH(scenarios); i++)
        if (strcmp(scenarios[i].name, argv[1]) == 0) {
            scenarios[i].run();
            dc_close(context);
            puts("passed");
            return 0;
        }
    FAIL("no scenario is called %s", argv[1]);
}
