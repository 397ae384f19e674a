/* The collective kernel's side of its protocol, on the double's weak memory. The test plays both
 * the library and the peer, so it can act at moments that real ones meet too rarely. What a fence
 * promises here must also fail without it; integration/test_cuda_fences.py has the other fences. */
#include "client/lib/cuda/collective/launch.h"
#include "tests/cuda/unit.h"

#include <stdatomic.h>
#include <unistd.h>

#define THREADS 128
#define INLINE_BYTES 64
#define SHORT_BYTES (64 * DCP_KIB) /* enough for two blocks */
#define LONG_BYTES (256 * DCP_KIB)
#define OPERATIONS 2
#define ROUNDS 16
#define ATTEMPTS 5000 /* at showing a fault, which takes a few on an idle machine */

#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_SEQ_CST)
#define STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_SEQ_CST)
#define AWAIT(condition) \
    while (!(condition)) \
    usleep(10)

#define PORT_WORDS (sizeof(struct dcc_port) / sizeof(dcc_word))
#define INLINE_WORDS (INLINE_BYTES / 4)

union port {
    struct dcc_port head;
    _Alignas(64) dcc_word words[PORT_WORDS + DCC_CELLS * INLINE_WORDS];
};

/* All that the kernel touches, in pinned memory. */
static struct scene {
    union port near, far;
    _Alignas(64) struct dcc_report reports[OPERATIONS];
    struct dcc_desk desks[OPERATIONS];
    struct dcc_seating seating;
    uint32_t stop;
    _Alignas(64) char own[LONG_BYTES], theirs[LONG_BYTES], out[LONG_BYTES];
} * scene;

extern const unsigned char dcc_collective_image[];

static CUmodule module;
static CUstream streams[OPERATIONS];

static int open_device(void **state) {
    (void)state;
    CUcontext context = NULL;
    setenv("CUDA_DOUBLE_WEAK", "1", true);
    CU(cuInit(0));
    CU(cuDevicePrimaryCtxRetain(&context, 0));
    CU(cuCtxPushCurrent(context));
    CU(cuModuleLoadData(&module, dcc_collective_image));
    CU(cuMemHostAlloc((void **)&scene, sizeof *scene, CU_MEMHOSTALLOC_DEVICEMAP));
    for (unsigned i = 0; i < OPERATIONS; i++)
        CU(cuStreamCreate(&streams[i], CU_STREAM_NON_BLOCKING));
    return 0;
}

static int close_device(void **state) {
    (void)state;
    CU(cuModuleUnload(module));
    CU(cuDevicePrimaryCtxRelease(0));
    return 0;
}

static int set_scene(void **state) {
    (void)state;
    memset(scene, 0, sizeof *scene);
    memset(scene->own, 1, sizeof scene->own);
    memset(scene->theirs, 1, sizeof scene->theirs);
    return 0;
}

/* Also after a failed assertion, which may leave kernels waiting. */
static int clear_scene(void **state) {
    (void)state;
    STORE(scene->stop, 1);
    for (unsigned i = 0; i < OPERATIONS; i++)
        scene->reports[i].abandoned = 1;
    CU(cuCtxSynchronize());
    return 0;
}

/* ---- The library */

struct part {
    unsigned operation;
    uint64_t gives, takes, keeps; /* bytes to the peer, from it, and from the rank to itself */
    bool is_wide, stages;
};

static void launch(struct part part) {
    struct dcc_draft draft = {.launch.head.seating = &scene->seating};
    struct dcc_order *order = dcc_draft_next(&draft);
    uint64_t own = (uintptr_t)scene->own, out = (uintptr_t)scene->out;
    *order = (struct dcc_order){.key = part.operation,
                                .stop = &scene->stop,
                                .report = &scene->reports[part.operation],
                                .desk = &scene->desks[part.operation],
                                .inline_bytes = INLINE_BYTES,
                                .legs = 2,
                                .blocks = 1 + part.is_wide,
                                .wide_seats = 2,
                                .stages = part.stages};
    dcc_order_legs(order)[0] =
        (struct dcc_leg){.in = own, .out = out, .in_bytes = part.keeps, .out_bytes = part.keeps};
    dcc_order_legs(order)[1] = (struct dcc_leg){.in = own,
                                                .out = out,
                                                .in_bytes = part.gives,
                                                .out_bytes = part.takes,
                                                .lent_in = own,
                                                .near = &scene->near.head,
                                                .far = &scene->far.head};
    dcc_draft_add(&draft, THREADS);
    CUfunction kernel = NULL;
    CU(cuModuleGetFunction(&kernel, module, "dcc_run_collective"));
    CU(cuLaunchKernel(kernel, order->blocks, 1, 1, THREADS, 1, 1, 0, streams[part.operation],
                      (void *[]){&draft.launch}, NULL));
}

/* Of the first operation: waits for that state or a later one, and gives it. */
static enum dcc_kernel_state await_state(enum dcc_kernel_state least) {
    AWAIT((uint8_t)scene->reports->progress >= least);
    return (uint8_t)scene->reports->progress;
}

static void hand_over(uint32_t gate) {
    scene->reports->first_gate = gate;
    scene->reports->handed_over = 1;
}

/* ---- The peer, which uses only its first cell, and that for the first time */

static bool has_entry(unsigned cell) {
    for (unsigned i = 0; i < 2 * DCC_ENTRY_FIELDS; i++)
        if (!LOAD(scene->far.head.cells[cell].entry[i]))
            return false;
    return true;
}

/* Sends the kernel's own entry back, changed so that they agree unless there is an `error`. */
static void answer(uint64_t error) {
    AWAIT(has_entry(0));
    const dcc_word *words = scene->far.head.cells[0].entry;
    uint64_t entry[DCC_ENTRY_FIELDS];
    for (size_t i = 0; i < DCC_ENTRY_FIELDS; i++)
        entry[i] = words[2 * i + 1] << 32 | (uint32_t)words[2 * i];
    entry[DCC_BALANCE] = error - entry[DCC_BALANCE];
    entry[DCC_SOURCE] = (uintptr_t)scene->theirs;
    for (size_t i = 0; i < 2 * DCC_ENTRY_FIELDS; i++)
        STORE(scene->near.head.cells[0].entry[i],
              words[i] >> 32 << 32 | (uint32_t)(entry[i / 2] >> (i % 2 * 32)));
}

static void acknowledge(void) {
    STORE(scene->near.head.acknowledged[0], 1);
}

static bool has_output(size_t bytes) {
    return memcmp(scene->out, scene->own, bytes) == 0;
}

/* ---- Cells */

TEST(an_acknowledged_cell_is_kept_until_its_operation_ends) {
    launch((struct part){.takes = SHORT_BYTES});
    AWAIT(has_entry(0));
    dcc_word key = LOAD(scene->far.head.cells[0].entry[DCC_KEY]);
    acknowledge();
    launch((struct part){.operation = 1});
    AWAIT(has_entry(1) || LOAD(scene->far.head.cells[0].entry[DCC_KEY]) != key);
    assert_true(has_entry(1));
}

TEST(the_revocation_of_a_later_turn_does_not_fail_an_operation) {
    launch((struct part){.gives = SHORT_BYTES});
    answer(0);
    AWAIT(LOAD(scene->far.head.acknowledged[0]));
    STORE(scene->near.head.cells[0].revoked, 2);
    usleep(20000);
    assert_int_equal(LOAD(scene->far.head.cells[0].revoked), 0);
    acknowledge();
    assert_int_equal(await_state(DCC_KERNEL_DONE), DCC_KERNEL_DONE);
}

/* Otherwise it might be the turn that refreshes the cell's words. */
TEST(a_turn_that_ends_before_its_entry_is_not_counted) {
    scene->seating.spare = UINT64_MAX;
    launch((struct part){.stages = true});
    AWAIT(LOAD(scene->near.head.claimed[0]));
    hand_over(1);
    CU(cuCtxSynchronize());
    assert_int_equal(scene->near.head.claimed[0], 0);
    assert_int_equal(scene->near.head.acknowledged[0], 0);
}

/* ---- Fences. Each function plays a round, and says whether the kernel has kept its promise. */

static bool is_kept(bool (*play)(unsigned round), unsigned rounds) {
    bool has_held = true;
    for (unsigned round = 0; has_held && round < rounds; round++) {
        set_scene(NULL);
        has_held = play(round);
        clear_scene(NULL);
    }
    return has_held;
}

static void assert_needs(bool (*play)(unsigned round), const char *fence) {
    assert_true(is_kept(play, ROUNDS));
    setenv("CUDA_DOUBLE_SKIP_FENCE", fence, true);
    bool is_kept_without = is_kept(play, ATTEMPTS);
    unsetenv("CUDA_DOUBLE_SKIP_FENCE");
    assert_false(is_kept_without);
}

static bool finish_alone(unsigned round) {
    (void)round;
    launch((struct part){.keeps = INLINE_BYTES});
    answer(0);
    return await_state(DCC_KERNEL_DONE) == DCC_KERNEL_DONE && has_output(INLINE_BYTES);
}

static bool finish_on_two_blocks(unsigned round) {
    (void)round;
    launch((struct part){.takes = SHORT_BYTES, .is_wide = true});
    answer(0);
    return await_state(DCC_KERNEL_DONE) == DCC_KERNEL_DONE && has_output(SHORT_BYTES);
}

TEST(the_output_is_there_once_the_kernel_says_so) {
    assert_needs(finish_alone, "before_report");
    assert_needs(finish_on_two_blocks, "before_departure");
}

static bool take_back(unsigned round) {
    launch((struct part){.takes = LONG_BYTES});
    answer(0);
    usleep(round % ROUNDS * 200); /* before, during or after the kernel's reads */
    STORE(scene->near.head.cells[0].revoked, 1);
    memset(scene->theirs, 2, sizeof scene->theirs);
    STORE(scene->stop, 1);
    return await_state(DCC_KERNEL_DONE) == DCC_KERNEL_FAILED || has_output(LONG_BYTES);
}

TEST(nothing_succeeds_on_data_that_was_taken_back) {
    assert_needs(take_back, "after_borrowing");
}

static bool straggle(unsigned round) {
    (void)round;
    launch((struct part){.gives = SHORT_BYTES});
    answer(0);
    AWAIT(scene->reports->agreed_at);
    STORE(scene->stop, 1);
    return await_state(DCC_KERNEL_RETREATING) == DCC_KERNEL_RETREATING &&
           scene->reports->stragglers == 1 << 1;
}

TEST(a_retreat_names_the_peer_that_it_waits_for) {
    assert_needs(straggle, "before_stragglers");
}

static bool disagree(unsigned round) {
    launch((struct part){0});
    answer(1);
    await_state(DCC_KERNEL_REFUSED);
    hand_over(round + 1);
    return await_state(DCC_KERNEL_DONE) == DCC_KERNEL_DONE &&
           scene->reports->words.reached == round + 1;
}

TEST(a_kernel_that_has_refused_plays_the_gates_that_it_is_given) {
    assert_needs(disagree, "after_verdict");
}

/* One of a cell's first turns refreshes its words. */
static bool take_turn(unsigned round) {
    dcc_word early[INLINE_WORDS];
    scene->near.head.claimed[0] = scene->near.head.acknowledged[0] = round % ROUNDS;
    launch((struct part){0});
    AWAIT(LOAD(scene->far.head.cells[0].entry[DCC_KEY]));
    memcpy(early, scene->far.words + PORT_WORDS, sizeof early);
    clear_scene(NULL);
    return memcmp(early, scene->far.words + PORT_WORDS, sizeof early) == 0;
}

TEST(a_cell_is_refreshed_before_its_entry_arrives) {
    assert_needs(take_turn, "after_refresh");
}

int main(void) {
#define IN_SCENE(test) cmocka_unit_test_setup_teardown(test, set_scene, clear_scene)
    const struct CMUnitTest tests[] = {
        IN_SCENE(an_acknowledged_cell_is_kept_until_its_operation_ends),
        IN_SCENE(the_revocation_of_a_later_turn_does_not_fail_an_operation),
        IN_SCENE(a_turn_that_ends_before_its_entry_is_not_counted),
        IN_SCENE(the_output_is_there_once_the_kernel_says_so),
        IN_SCENE(nothing_succeeds_on_data_that_was_taken_back),
        IN_SCENE(a_retreat_names_the_peer_that_it_waits_for),
        IN_SCENE(a_kernel_that_has_refused_plays_the_gates_that_it_is_given),
        IN_SCENE(a_cell_is_refreshed_before_its_entry_arrives),
    };
    return cmocka_run_group_tests(tests, open_device, close_device);
}
