/* Cutting reductions into passes for a rank's kernel, with the host in place of the GPU. */
#include "daemon/exec/passes.h"
#include "proto/base/types.h"
#include "proto/base/util.h"
#include "tests/unit/kernels/trial.h"
#include "tests/unit/unit.h"

#include <string.h>

#define BAY_BYTES 8192
#define GUARD 0x5a

static char bay[BAY_BYTES + 64];
static unsigned reached; /* bit i: the kernel reaches place i, and any at the same address */
static unsigned pass_count;

static void run_list(const struct dcd_work_list *list) {
    for (size_t i = 0; i < list->count; i++)
        dcp_work_run(&list->works[i]);
}

static bool is_in_reach(const struct dcd_passes *passes, const char *address) {
    for (size_t i = 0; i < passes->window_count; i++)
        if (passes->windows[i].base == address)
            return true;
    return (uintptr_t)address - (uintptr_t)bay < BAY_BYTES;
}

static void run_in_passes(const struct dcp_work *work) {
    struct dcd_passes passes = {.bay = {bay, BAY_BYTES, (uintptr_t)bay, DCP_ON_HOST}};
    for (uint32_t i = 0; i < work->sources + work->targets; i++) {
        const struct dcp_place *place = &work->places[i];
        if (reached >> i & 1 || !dcp_place_lies_in_runs(place, work->count))
            passes.windows[passes.window_count++] =
                (struct dcd_window){place->address, 1, (uintptr_t)place->address, place->device};
    }
    memset(bay, GUARD, sizeof bay);
    assert_true(dcd_passes_open(&passes, &(struct dcd_device_job){.works = work, .count = 1}));
    for (; dcd_passes_cut(&passes); pass_count++) {
        for (size_t i = 0; i < passes.reductions.place_count; i++)
            assert_true(is_in_reach(&passes, passes.reductions.places[i].address));
        run_list(&passes.fetches);
        run_list(&passes.reductions);
        run_list(&passes.deliveries);
    }
    dcd_passes_close(&passes);
    for (size_t i = BAY_BYTES; i < sizeof bay; i++)
        assert_int_equal(bay[i], GUARD);
}

TEST(passes_give_the_reference_bits_whatever_the_kernel_reaches) {
    static const struct dcp_reducer reducers[] = {
        {DC_FLOAT32, DC_FLOAT32, DC_PREMUL_SUM, .divisor = 0},
        {DC_FLOAT16, DC_FLOAT32, DC_SUM, .divisor = 0},
        {DC_FLOAT32, DC_BFLOAT16, DC_AVG, .divisor = 3},
        {DC_INT64, DC_INT64, DC_MAX, .divisor = 0},
        {DC_UINT8, DC_UINT8, DC_SUM, .divisor = 0}};
    const unsigned rounds = 500;
    for (unsigned round = 0; round < rounds; round++) {
        reached = (unsigned)trial_random(256);
        trial_run((struct trial){.reducer = reducers[round % DCP_LENGTH(reducers)],
                                 .count = 1 + trial_random(5000),
                                 .sources = 1 + trial_random(5),
                                 .targets = 1 + trial_random(3),
                                 .misaligned = trial_random(2),
                                 .strided = trial_random(3) == 0,
                                 .in_place = trial_random(3) == 0,
                                 .run = run_in_passes});
    }
    assert_true(pass_count > 2 * rounds);
}

TEST(many_works_take_as_many_tables_as_they_need) {
    enum {
        WORKS = 1000
    };
    static int32_t values[WORKS][3];
    static struct dcp_place places[WORKS][3];
    static struct dcp_work works[WORKS];
    static struct dcp_short_table table;
    for (int i = 0; i < WORKS; i++) {
        for (int k = 0; k < 3; k++) {
            values[i][k] = i + k;
            places[i][k] = (struct dcp_place){(char *)&values[i][k], .device = DCP_ON_HOST};
        }
        works[i] =
            (struct dcp_work){{DC_INT32, DC_INT32, DC_SUM, .divisor = 0}, 1, 2, 1, places[i]};
    }
    struct dcd_passes passes = {
        .windows = {{(char *)values, sizeof values, (uintptr_t)values, DCP_ON_HOST}},
        .window_count = 1};
    size_t tabulated = 0;
    assert_true(dcd_passes_open(&passes, &(struct dcd_device_job){.works = works, .count = WORKS}));
    while (dcd_passes_cut(&passes)) {
        dcd_passes_tabulate(&passes, &table);
        assert_in_range(table.head.bytes, 1, sizeof table.words);
        tabulated += table.head.works;
        run_list(&passes.reductions);
    }
    dcd_passes_close(&passes);
    assert_int_equal(tabulated, WORKS);
    for (int i = 0; i < WORKS; i++)
        assert_int_equal(values[i][2], 2 * i + 1);
}

TEST(a_strided_operand_out_of_reach_and_a_very_wide_work_are_refused) {
    static const struct dcp_box columns = {1, {8}, {2}};
    static struct dcp_place places[1000];
    struct dcp_work work = {{DC_INT32, DC_INT32, DC_SUM, .divisor = 0}, 8, 999, 1, places};
    struct dcd_device_job job = {.works = &work, .count = 1};
    struct dcd_passes passes = {0};
    assert_false(dcd_passes_open(&passes, &job));
    work.sources = 2;
    places[1].box = &columns;
    assert_false(dcd_passes_open(&passes, &job));
    dcd_passes_close(&passes);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(passes_give_the_reference_bits_whatever_the_kernel_reaches),
        cmocka_unit_test(many_works_take_as_many_tables_as_they_need),
        cmocka_unit_test(a_strided_operand_out_of_reach_and_a_very_wide_work_are_refused),
    };
    trial_seed(1);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
