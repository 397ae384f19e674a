/* The double's weak memory shows what PTX allows, and nothing that PTX forbids. */
#include "tests/cuda/double/kernel/litmus_test.h"

#include "proto/base/util.h"
#include "tests/cuda/unit.h"

#define DEVICES 2
#define ATTEMPTS 200 /* at showing an anomaly, which nearly always takes one */

/* A launch: its blocks, and what each does. */
struct troupe {
    unsigned blocks;
    struct cast cast;
};

#define ONE(role, flag)        \
    {                          \
        1, {                   \
            {                  \
                { role, flag } \
            }                  \
        }                      \
    }
#define TWO(first, first_flag, second, second_flag) \
    {                                               \
        2, {                                        \
            {                                       \
                {first, first_flag}, {              \
                    second, second_flag             \
                }                                   \
            }                                       \
        }                                           \
    }
#define TROUPES(...) ((const struct troupe[DEVICES]){__VA_ARGS__})

extern const unsigned char litmus_test_image[];

static CUcontext contexts[DEVICES];
static CUmodule modules[DEVICES];
static CUdeviceptr board;

static int open_devices(void **state) {
    (void)state;
    setenv("CUDA_DOUBLE_WEAK", "1", true);
    setenv("CUDA_DOUBLE_ISLAND", "2", true);
    CU(cuInit(0));
    for (int i = 0; i < DEVICES; i++) {
        CU(cuDevicePrimaryCtxRetain(&contexts[i], i));
        CU(cuCtxSetCurrent(contexts[i]));
        CU(cuModuleLoadData(&modules[i], litmus_test_image));
    }
    CU(cuMemAlloc(&board, sizeof(struct board)));
    CU(cuCtxSetCurrent(contexts[0]));
    CU(cuCtxEnablePeerAccess(contexts[1], 0));
    return 0;
}

static int close_devices(void **state) {
    (void)state;
    for (int i = 0; i < DEVICES; i++) {
        CU(cuCtxSetCurrent(contexts[i]));
        CU(cuModuleUnload(modules[i]));
        CU(cuDevicePrimaryCtxRelease(i));
    }
    return 0;
}

static unsigned count_anomalies(const struct troupe troupes[DEVICES]) {
    CU(cuMemsetD8Async(board, 0, sizeof(struct board), NULL));
    CU(cuCtxSynchronize());
    for (int i = 0; i < DEVICES && troupes[i].blocks; i++) {
        CUfunction function = NULL;
        struct cast cast = troupes[i].cast;
        CU(cuCtxSetCurrent(contexts[i]));
        CU(cuModuleGetFunction(&function, modules[i], "litmus"));
        CU(cuLaunchKernel(function, troupes[i].blocks, 1, 1, LITMUS_THREADS, 1, 1, 0, NULL,
                          (void *[]){&board, &cast}, NULL));
    }
    for (int i = 0; i < DEVICES; i++) {
        CU(cuCtxSetCurrent(contexts[i]));
        CU(cuCtxSynchronize());
    }
    struct board seen;
    CU(cuMemcpyDtoHAsync(&seen, board, sizeof seen, NULL));
    for (unsigned round = 1; round <= LITMUS_ROUNDS; round++)
        seen.anomalies += seen.missed[0][round] && seen.missed[1][round];
    return seen.anomalies;
}

static bool shows_anomaly(const struct troupe troupes[DEVICES]) {
    for (unsigned i = 0; i < ATTEMPTS; i++)
        if (count_anomalies(troupes))
            return true;
    return false;
}

/* The test is sound, but neither without the fence nor with a narrower one. */
static void assert_needs(const struct troupe troupes[DEVICES], const char *fence) {
    static const char *const changes[] = {"CUDA_DOUBLE_SKIP_FENCE", "CUDA_DOUBLE_NARROW_FENCE"};
    assert_int_equal(count_anomalies(troupes), 0);
    for (size_t i = 0; i < DCP_LENGTH(changes); i++) {
        setenv(changes[i], fence, true);
        bool is_shown = shows_anomaly(troupes);
        unsetenv(changes[i]);
        if (!is_shown)
            fail_msg("%s=%s makes no difference", changes[i], fence);
    }
}

TEST(a_message_between_blocks_needs_both_fences) {
    const struct troupe *troupes = TROUPES(TWO(WRITES_FOR_GPU, 0, READS_FROM_GPU, 0));
    assert_needs(troupes, "release");
    assert_needs(troupes, "acquire");
}

TEST(a_message_between_devices_needs_both_fences) {
    const struct troupe *troupes = TROUPES(ONE(WRITES_FOR_SYSTEM, 0), ONE(READS_FROM_SYSTEM, 0));
    assert_needs(troupes, "release");
    assert_needs(troupes, "acquire");
}

TEST(relaxed_accesses_need_them_too) {
    const struct troupe *troupes = TROUPES(ONE(WRITES_RELAXED, 0), ONE(READS_RELAXED, 0));
    assert_needs(troupes, "release");
    assert_needs(troupes, "acquire");
}

TEST(accesses_that_release_and_acquire_need_no_fence) {
    assert_int_equal(count_anomalies(TROUPES(ONE(WRITES_RELEASING, 0), ONE(READS_ACQUIRING, 0))),
                     0);
}

TEST(a_fence_passes_on_what_it_has_acquired) {
    assert_needs(TROUPES(TWO(WRITES_FOR_GPU, 0, RELAYS, 1), ONE(READS_FROM_SYSTEM, 1)), "relay");
    assert_needs(TROUPES(ONE(WRITES_FOR_SYSTEM, 0), TWO(RELAYS, 1, READS_FROM_GPU, 1)), "relay");
}

TEST(a_load_passes_a_store_unless_a_fence_orders_them) {
    assert_needs(TROUPES(ONE(RACES_FIRST, 0), ONE(RACES_SECOND, 0)), "total");
}

TEST(sixteen_bytes_arrive_in_halves) {
    assert_true(shows_anomaly(TROUPES(ONE(WRITES_PAIRS, 0), ONE(READS_PAIRS, 0))));
}

TEST(the_values_of_one_word_keep_their_order) {
    assert_int_equal(count_anomalies(TROUPES(ONE(COUNTS, 0), ONE(FOLLOWS_COUNT, 0))), 0);
    assert_int_equal(count_anomalies(TROUPES(TWO(COUNTS, 0, FOLLOWS_COUNT, 0))), 0);
    assert_int_equal(count_anomalies(TROUPES(ONE(READS_ITSELF, 0))), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_message_between_blocks_needs_both_fences),
        cmocka_unit_test(a_message_between_devices_needs_both_fences),
        cmocka_unit_test(relaxed_accesses_need_them_too),
        cmocka_unit_test(accesses_that_release_and_acquire_need_no_fence),
        cmocka_unit_test(a_fence_passes_on_what_it_has_acquired),
        cmocka_unit_test(a_load_passes_a_store_unless_a_fence_orders_them),
        cmocka_unit_test(sixteen_bytes_arrive_in_halves),
        cmocka_unit_test(the_values_of_one_word_keep_their_order),
    };
    return cmocka_run_group_tests(tests, open_devices, close_devices);
}
