#include "proto/base/box.h"
#include "proto/base/util.h"
#include "tests/unit/unit.h"

static void assert_simplifies(struct dcp_box box, struct dcp_box expected) {
    dcp_box_simplify(&box);
    assert_memory_equal(&box, &expected, sizeof box);
}

TEST(a_dense_box_becomes_contiguous) {
    assert_simplifies((struct dcp_box){3, {2, 3, 4}, {12, 4, 1}}, (struct dcp_box){0});
    assert_simplifies((struct dcp_box){2, {1, 1}, {7, -9}}, (struct dcp_box){0});
    assert_simplifies((struct dcp_box){0}, (struct dcp_box){0});
}

TEST(only_dimensions_that_continue_merge) {
    assert_simplifies((struct dcp_box){4, {2, 3, 1, 4}, {99, 4, 5, 1}},
                      (struct dcp_box){2, {2, 12}, {99, 1}});
    assert_simplifies((struct dcp_box){2, {2, 3}, {-3, -1}}, (struct dcp_box){1, {6}, {-1}});
    assert_simplifies((struct dcp_box){2, {2, 3}, {0, 0}}, (struct dcp_box){1, {6}, {0}});
    assert_simplifies((struct dcp_box){2, {2, 3}, {1, 2}}, (struct dcp_box){2, {2, 3}, {1, 2}});
}

TEST(a_span_that_overflows_continues_nothing) {
    struct dcp_box box = {2, {2, 4}, {0, (int64_t)1 << 62}};
    assert_simplifies(box, box);
}

static int64_t offset_of(const struct dcp_box *box, uint64_t index) {
    int64_t offset = box->ndim ? 0 : (int64_t)index;
    for (uint64_t d = box->ndim; d-- > 0; index /= box->shape[d])
        offset += (int64_t)(index % box->shape[d]) * box->stride[d];
    return offset;
}

TEST(random_boxes_keep_their_elements_and_bounds) {
    for (uint64_t seed = 0; seed < 5000; seed++) {
        struct dcp_box box = {.ndim = 1 + seed % 4};
        uint64_t elements = 1, count;
        for (uint64_t d = 0; d < box.ndim; d++) {
            box.shape[d] = 1 + dcp_hash(seed, d << 32) % 3;
            box.stride[d] = (int64_t)(dcp_hash(~seed, d << 32) % 9) - 4;
            elements *= box.shape[d];
        }
        struct dcp_box simple = box;
        dcp_box_simplify(&simple);
        int64_t lowest = 0, highest = 0, low, high;
        for (uint64_t i = 0; i < elements; i++) {
            int64_t offset = offset_of(&box, i);
            assert_int_equal(offset_of(&simple, i), offset);
            lowest = offset < lowest ? offset : lowest;
            highest = offset > highest ? offset : highest;
        }
        assert_true(dcp_box_measure(&box, &count, &low, &high));
        assert_int_equal(count, elements);
        assert_int_equal(low, lowest);
        assert_int_equal(high, highest);
    }
}

TEST(measure_refuses_what_is_no_box_or_overflows) {
    const struct dcp_box bad[] = {
        {.ndim = DC_MAX_DIMS + 1},
        {2, {3, 0}, {1, 1}},
        {2, {(uint64_t)1 << 32, (uint64_t)1 << 32}, {0, 0}},
        {1, {3}, {(int64_t)1 << 62}},
        {2, {2, 2}, {INT64_MAX, 1}},
        {2, {2, 2}, {INT64_MIN, -1}},
    };
    uint64_t count;
    int64_t low, high;
    for (size_t i = 0; i < DCP_LENGTH(bad); i++)
        assert_false(dcp_box_measure(&bad[i], &count, &low, &high));
    assert_true(
        dcp_box_measure(&(struct dcp_box){2, {2, 2}, {INT64_MIN, INT64_MAX}}, &count, &low, &high));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_dense_box_becomes_contiguous),
        cmocka_unit_test(only_dimensions_that_continue_merge),
        cmocka_unit_test(a_span_that_overflows_continues_nothing),
        cmocka_unit_test(random_boxes_keep_their_elements_and_bounds),
        cmocka_unit_test(measure_refuses_what_is_no_box_or_overflows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
