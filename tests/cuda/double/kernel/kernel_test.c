/* Kernels that compute, meet and wait for each other, on whichever driver the loader finds. On the
 * double this tests ptx2c and its runtime. On a GPU it tests what they assume. */
#include "tests/cuda/double/kernel/kernel_test.h"

#include "proto/base/util.h"
#include "tests/cuda/double/kernel/arithmetic_cases.h"
#include "tests/cuda/unit.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdatomic.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define GRID_THREADS (BLOCKS * THREADS)
#define OUT_BYTES (GRID_THREADS * sizeof(uint32_t))
#define ARGUMENTS(...) ((void *[]){__VA_ARGS__})

extern const unsigned char kernel_test_image[];

static CUmodule module;
static CUdeviceptr out, inbox; /* zeroed before each test */
static _Alignas(16) uint32_t got[GRID_THREADS];

static void zero(CUdeviceptr address, size_t size) {
    CU(cuMemsetD8Async(address, 0, size, NULL));
    CU(cuStreamSynchronize(NULL));
}

static void copy(CUdeviceptr to, CUdeviceptr from, size_t size) {
    CU(cuMemcpyAsync(to, from, size, NULL));
    CU(cuStreamSynchronize(NULL));
}

static int open_device(void **state) {
    (void)state;
    CUcontext context = NULL;
    CU(cuInit(0));
    CU(cuDevicePrimaryCtxRetain(&context, 0));
    CU(cuCtxPushCurrent(context));
    CU(cuModuleLoadData(&module, kernel_test_image));
    CU(cuMemAlloc(&out, OUT_BYTES));
    CU(cuMemAlloc(&inbox, sizeof(struct inbox)));
    zero(out, OUT_BYTES);
    zero(inbox, sizeof(struct inbox));
    return 0;
}

static int close_device(void **state) {
    (void)state;
    cuModuleUnload(module); /* fails after a fault */
    CU(cuCtxPopCurrent(NULL));
    CU(cuDevicePrimaryCtxRelease(0));
    return 0;
}

static CUfunction kernel(const char *name) {
    CUfunction function = NULL;
    CU(cuModuleGetFunction(&function, module, name));
    return function;
}

static void launch(const char *name, unsigned blocks, unsigned threads, void **arguments) {
    CU(cuLaunchKernel(kernel(name), blocks, 1, 1, threads, 1, 1, 0, NULL, arguments, NULL));
}

/* Waits for the kernels, and copies `out` to `got`. */
static const void *fetch(void) {
    copy((CUdeviceptr)got, out, OUT_BYTES);
    return got;
}

/* ---- Threads and blocks */

TEST(instructions_give_the_results_of_the_manual) {
#define CASE(type, opcode, operands, expected) {opcode " " operands, expected},
    static const struct {
        const char *text;
        uint64_t expected;
    } cases[] = {ARITHMETIC_CASES(CASE)};
    uint64_t results[DCP_LENGTH(cases)];
    launch("arithmetic", 1, 1, ARGUMENTS(&out));
    memcpy(results, fetch(), sizeof results);
    unsigned wrong = 0;
    for (size_t i = 0; i < DCP_LENGTH(cases); i++)
        if (results[i] != cases[i].expected) {
            print_error("%s gives %#" PRIx64 "\n", cases[i].text, results[i]);
            wrong++;
        }
    assert_int_equal(wrong, 0);
}

TEST(each_thread_of_three_dimensions_runs_once) {
    uint8_t base = 200;
    CU(cuLaunchKernel(kernel("positions"), 3, 5, 7, 2, 9, 3, 0, NULL, ARGUMENTS(&base, &out),
                      NULL));
    fetch();
    for (unsigned i = 0; i < GRID_THREADS; i++)
        assert_int_equal(got[i], i < 3 * 5 * 7 * 2 * 9 * 3 ? base + i : 0);
}

TEST(bad_launches_are_refused) {
    CUfunction function = NULL;
    assert_int_equal(cuModuleGetFunction(&function, module, "absent"), CUDA_ERROR_NOT_FOUND);
    function = kernel("arithmetic");
    const unsigned shapes[][3] = {{0, 1, 0}, {1, 0, 0}, {1, THREADS + 1, 0}, {1, 1, DCP_MIB}};
    for (size_t i = 0; i < DCP_LENGTH(shapes); i++)
        assert_int_equal(cuLaunchKernel(function, shapes[i][0], 1, 1, shapes[i][1], 1, 1,
                                        shapes[i][2], NULL, ARGUMENTS(&out), NULL),
                         CUDA_ERROR_INVALID_VALUE);
}

TEST(barriers_order_shared_memory_and_keep_each_threads_state) {
    unsigned rounds = 7, wanted = 5, blocks = 3, threads = 500;
    CU(cuLaunchKernel(kernel("rotate"), blocks, 1, 1, threads, 1, 1, threads * sizeof(uint32_t),
                      NULL, ARGUMENTS(&out, &rounds, &wanted), NULL));
    fetch();
    for (unsigned i = 0; i < blocks * threads; i++)
        assert_int_equal(got[i], i / threads * threads + (i + 2 * 33 * wanted) % threads);
}

TEST(barriers_count_votes_and_wait_only_for_their_own) {
    launch("block_votes", 1, THREADS, ARGUMENTS(&out));
    fetch();
    for (unsigned i = 0; i < 64; i++)
        assert_int_equal(got[i], (THREADS - 32) / 3 << 2 | 1);
}

TEST(lanes_shuffle_and_vote) {
    launch("warps", 1, 96, ARGUMENTS(&out));
    const struct lane_report *reports = fetch();
    for (unsigned i = 0; i < 96; i++) {
        struct lane_report expected = {.up = i % 32 < 3 ? i : i - 3,
                                       .down = i % 8 < 5 ? i + 3 : i,
                                       .across = i ^ 5,
                                       .picked = i / 16 * 16 + 2,
                                       .ballot = 0x22222222,
                                       .any = i / 32 == 1,
                                       .all = i / 32 != 1,
                                       .of_odd_lanes = i % 2 ? i ^ 2 : 0,
                                       .of_survivors = i % 32 < 8 ? 0xff : 0};
        assert_memory_equal(&reports[i], &expected, sizeof expected);
    }
}

/* ---- Grids */

TEST(atomics_lose_no_update) {
    struct tallies tallies = {.all = UINT32_MAX};
    struct tallies expected = {.under_lock = GRID_THREADS,
                               .tickets = GRID_THREADS,
                               .ring = GRID_THREADS % 100,
                               .countdown = 100 - GRID_THREADS % 100,
                               .any = GRID_THREADS - 1,
                               .all = ~(GRID_THREADS - 1U),
                               .lowest = 101 - GRID_THREADS,
                               .highest = 100};
    copy(inbox, (CUdeviceptr)&tallies, sizeof tallies);
    launch("tally", BLOCKS, THREADS, ARGUMENTS(&inbox, &out));
    fetch();
    for (uint32_t i = 0; i < GRID_THREADS; i++) {
        assert_int_equal(got[i], 1);
        expected.sum += (uint64_t)i << 16;
        expected.parity ^= i * i;
    }
    copy((CUdeviceptr)&tallies, inbox, sizeof tallies);
    assert_memory_equal(&tallies, &expected, sizeof expected);
}

TEST(blocks_wait_for_each_other) {
    launch("pass_around", BLOCKS, THREADS, ARGUMENTS(&inbox, &out));
    fetch();
    for (unsigned i = 0; i < GRID_THREADS; i++)
        assert_int_equal(got[i], (i + ROUNDS * THREADS) % GRID_THREADS);
}

TEST(the_host_works_beside_a_spinning_kernel_and_ends_it) {
    atomic_uint *words = NULL;
    CUdeviceptr alias = 0, memory = 0;
    CU(cuMemHostAlloc((void **)&words, 2 * sizeof *words, CU_MEMHOSTALLOC_DEVICEMAP));
    CU(cuMemHostGetDevicePointer(&alias, (void *)words, 0));
    words[0] = words[1] = 0;
    launch("await_host", BLOCKS, THREADS, ARGUMENTS(&alias));
    while (words[0] < BLOCKS)
        usleep(1000);
    CUresult allocated = cuMemAlloc(&memory, 1), queried = cuStreamQuery(NULL);
    words[1] = 1;
    CU(cuStreamSynchronize(NULL));
    CU(allocated);
    assert_int_equal(queried, CUDA_ERROR_NOT_READY);
}

static void need_the_double(void) {
    if (!on_the_double())
        skip();
}

static atomic_uint *pinned_words(unsigned count) {
    atomic_uint *words = NULL;
    CU(cuMemHostAlloc((void **)&words, count * sizeof *words, CU_MEMHOSTALLOC_DEVICEMAP));
    for (unsigned i = 0; i < count; i++)
        words[i] = 0;
    return words;
}

static void await_host_in(CUstream stream, unsigned blocks, void *started, void *released) {
    struct host_words host = {started, released};
    CU(cuLaunchKernel(kernel("dcc_await_host"), blocks, 1, 1, THREADS, 1, 1, 0, stream,
                      ARGUMENTS(&host), NULL));
}

/* The value at which a word stays, once it has reached `least`. */
static unsigned settled(const atomic_uint *word, unsigned least) {
    while (*word < least)
        usleep(1000);
    usleep(20000);
    return *word;
}

TEST(launches_share_the_multiprocessors) {
    need_the_double();
    int count = 0;
    CUstream first = NULL, second = NULL;
    atomic_uint *words = pinned_words(4);
    CU(cuDeviceGetAttribute(&count, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 0));
    CU(cuStreamCreate(&first, CU_STREAM_NON_BLOCKING));
    CU(cuStreamCreate(&second, CU_STREAM_NON_BLOCKING));
    await_host_in(first, (unsigned)count - 1, &words[0], &words[1]);
    settled(&words[0], (unsigned)count - 1);
    await_host_in(second, 3, &words[2], &words[3]);
    unsigned beside = settled(&words[2], 1);
    words[1] = 1;
    unsigned after = settled(&words[2], 3);
    words[3] = 1;
    CU(cuCtxSynchronize());
    assert_int_equal(beside, 1);
    assert_int_equal(after, 3);
}

static void *release_later(void *word) {
    usleep(20000);
    *(atomic_uint *)word = 1;
    return NULL;
}

TEST(calls_that_may_block_wait_for_a_running_kernel) {
    need_the_double();
    CUstream stream = NULL;
    CU(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    for (unsigned call = 0; call < 3; call++) {
        atomic_uint *words = pinned_words(2);
        pthread_t thread = 0;
        await_host_in(stream, 1, &words[0], &words[1]);
        assert_int_equal(pthread_create(&thread, NULL, release_later, &words[1]), 0);
        if (call == 0)
            pinned_words(1);
        else if (call == 1) /* a kernel's first launch loads it */
            launch("arithmetic", 1, 1, ARGUMENTS(&out));
        else
            CU(cuMemFree(inbox));
        unsigned released = words[1];
        pthread_join(thread, NULL);
        assert_int_equal(released, 1);
    }
}

TEST(calls_are_counted_by_the_start_of_their_names) {
    need_the_double();
    uint64_t (*calls)(const char *) = NULL;
    *(void **)&calls = dlsym(RTLD_DEFAULT, "cuda_double_calls");
    uint64_t launches = calls("cuLaunchKernel"), copies = calls("cuMemcpy");
    launch("arithmetic", 1, 1, ARGUMENTS(&out));
    fetch();
    CU(cuMemcpyDtoHAsync(got, out, 1, NULL));
    assert_int_equal(calls("cuLaunchKernel") - launches, 1);
    assert_int_equal(calls("cuMemcpy") - copies, 2);
}

/* ---- Two processes */

static void trade(int socket, void *bytes, size_t size) {
    assert_int_equal(write(socket, bytes, size), size);
    assert_int_equal(recv(socket, bytes, size, MSG_WAITALL), size);
}

static void exchange(unsigned rank, int socket) {
    static const char *const names[] = {"exchange_behind_flags", "exchange_in_pairs"};
    CUipcMemHandle handle;
    CUdeviceptr peers = 0;
    CU(cuIpcGetMemHandle(&handle, inbox));
    trade(socket, &handle, sizeof handle);
    CU(cuIpcOpenMemHandle(&peers, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    for (size_t way = 0; way < DCP_LENGTH(names); way++) {
        zero(out, OUT_BYTES);
        launch(names[way], BLOCKS, THREADS, ARGUMENTS(&inbox, &peers, &rank, &out));
        fetch();
        for (unsigned i = 0; i < GRID_THREADS; i++) {
            for (unsigned round = 1; round <= ROUNDS; round++)
                got[i] -= DATUM(1 - rank, round, i);
            assert_int_equal(got[i], 0);
        }
    }
    CU(cuIpcCloseMemHandle(peers));
    trade(socket, &(char){0}, 1); /* an inbox must outlast the peer's mapping of it */
}

TEST(kernels_of_two_processes_wait_for_each_other) {
    int sockets[2], status = 0;
    pid_t peer = 0;
    posix_spawn_file_actions_t actions;
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets), 0);
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, sockets[1], STDIN_FILENO);
    char *arguments[] = {"kernel_test", "--peer", NULL};
    assert_int_equal(posix_spawn(&peer, "/proc/self/exe", &actions, NULL, arguments, environ), 0);
    posix_spawn_file_actions_destroy(&actions);
    close(sockets[1]);
    exchange(0, sockets[0]);
    close(sockets[0]);
    assert_int_equal(waitpid(peer, &status, 0), peer);
    assert_int_equal(status, 0);
}

static int be_the_peer(void) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    open_device(NULL);
    exchange(1, STDIN_FILENO);
    return close_device(NULL);
}

/* ---- Mistakes */

TEST(a_mistake_ends_the_whole_grid_with_its_error) {
    static const CUresult errors[] = {[PAST_GLOBAL] = CUDA_ERROR_ILLEGAL_ADDRESS,
                                      [PAST_SHARED] = CUDA_ERROR_ILLEGAL_ADDRESS,
                                      [MISALIGNED] = CUDA_ERROR_MISALIGNED_ADDRESS,
                                      [TRAP] = CUDA_ERROR_LAUNCH_FAILED,
                                      [DIVIDED_BARRIER] = CUDA_ERROR_LAUNCH_FAILED};
    if (!on_the_double()) {
        print_message("a GPU overlooks some of these mistakes, and hangs on others\n");
        skip();
    }
    for (enum mistake mistake = 0; mistake < DCP_LENGTH(errors); mistake++) {
        CUdeviceptr memory = 0;
        unsigned words = 4;
        CU(cuMemAlloc(&memory, words * sizeof(uint32_t)));
        zero(memory, words * sizeof(uint32_t));
        launch("blunder", 5, THREADS, ARGUMENTS(&memory, &words, &mistake));
        assert_int_equal(cuStreamSynchronize(NULL), errors[mistake]);
        close_device(NULL);
        open_device(NULL);
    }
}

int main(int argc, char **argv) {
    if (argc == 2 && strcmp(argv[1], "--peer") == 0)
        return be_the_peer();
#define ON_DEVICE(test) cmocka_unit_test_setup_teardown(test, open_device, close_device)
    const struct CMUnitTest tests[] = {
        ON_DEVICE(instructions_give_the_results_of_the_manual),
        ON_DEVICE(each_thread_of_three_dimensions_runs_once),
        ON_DEVICE(bad_launches_are_refused),
        ON_DEVICE(barriers_order_shared_memory_and_keep_each_threads_state),
        ON_DEVICE(barriers_count_votes_and_wait_only_for_their_own),
        ON_DEVICE(lanes_shuffle_and_vote),
        ON_DEVICE(atomics_lose_no_update),
        ON_DEVICE(blocks_wait_for_each_other),
        ON_DEVICE(the_host_works_beside_a_spinning_kernel_and_ends_it),
        ON_DEVICE(launches_share_the_multiprocessors),
        ON_DEVICE(calls_that_may_block_wait_for_a_running_kernel),
        ON_DEVICE(calls_are_counted_by_the_start_of_their_names),
        ON_DEVICE(kernels_of_two_processes_wait_for_each_other),
        ON_DEVICE(a_mistake_ends_the_whole_grid_with_its_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
