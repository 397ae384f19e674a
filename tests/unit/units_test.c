#include "proto/base/units.h"
#include "proto/base/util.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

typedef dc_status parser(const char *, uint64_t *, struct dcp_error *);

static void reads(parser *parse, const char *text, uint64_t expected) {
    struct dcp_error error;
    uint64_t value = ~expected;
    if (parse(text, &value, &error) != DC_OK)
        fail_msg("%s", error.text);
    assert_int_equal(value, expected);
}

static void refuses(parser *parse, const char *text, const char *cause) {
    struct dcp_error error;
    uint64_t value = 7;
    assert_int_equal(parse(text, &value, &error), DC_ERR_INVALID);
    assert_int_equal(value, 7);
    if (!strstr(error.text, cause) || !strstr(error.text, text))
        fail_msg("'%s' gave: %s", text, error.text);
}

static void counts_are_whole(void **state) {
    (void)state;
    reads(dcp_parse_count, " +1_000 ", 1000);
    reads(dcp_parse_count, "18446744073709551615", UINT64_MAX);
    refuses(dcp_parse_count, "18446744073709551616", "too large");
    refuses(dcp_parse_count, "1.000", "not a whole number");
    refuses(dcp_parse_count, "4k", "not a whole number");
    refuses(dcp_parse_count, "4 096", "not a whole number");
    refuses(dcp_parse_count, "4,096", "ambiguous");
    refuses(dcp_parse_count, "-1", "negative");
    refuses(dcp_parse_count, "", "not a whole number");
}

static void sizes_are_read_as_typed(void **state) {
    (void)state;
    reads(dcp_parse_size, "4096", 4096);
    reads(dcp_parse_size, "8 bytes", 8);
    reads(dcp_parse_size, "64K", 65536);
    reads(dcp_parse_size, "64kB", 64000);
    reads(dcp_parse_size, "256MiB", 268435456);
    reads(dcp_parse_size, "256\u00a0MB", 256000000);
    reads(dcp_parse_size, "256 mb", 256000000);
    reads(dcp_parse_size, "1.5GiB", 1610612736);
    reads(dcp_parse_size, ".5Ki", 512);
    reads(dcp_parse_size, "0.1K", 102);
    reads(dcp_parse_size, "15.9999999999999999999999EiB", UINT64_MAX);
    refuses(dcp_parse_size, "16EiB", "too large");
    refuses(dcp_parse_size, "1,5GiB", "ambiguous");
    refuses(dcp_parse_size, "10Gb", "bits");
    refuses(dcp_parse_size, "1.024", "whole number of bytes");
    refuses(dcp_parse_size, "1e6", "not a size");
    refuses(dcp_parse_size, "1G 5M", "not a size");
    refuses(dcp_parse_size, "MiB", "not a size");
}

static void durations_are_read_as_typed(void **state) {
    (void)state;
    reads(dcp_parse_duration, "0", 0);
    reads(dcp_parse_duration, "20\u00b5s", 20000);
    reads(dcp_parse_duration, "500ms", 500000000);
    reads(dcp_parse_duration, "0.1 Seconds", 100000000);
    reads(dcp_parse_duration, "1h 30m", 5400000000000);
    reads(dcp_parse_duration, "1m30s", 90000000000);
    refuses(dcp_parse_duration, "30", "without a unit");
    refuses(dcp_parse_duration, "1m30", "without a unit");
    refuses(dcp_parse_duration, "5s 5s", "not a duration");
    refuses(dcp_parse_duration, "1:30", "not a duration");
    refuses(dcp_parse_duration, "213504d", "too large");
}

static void rounding_keeps_three_digits(void **state) {
    (void)state;
    assert_string_equal(dcp_format_size(0).text, "0 B");
    assert_string_equal(dcp_format_size(1023).text, "1023 B");
    assert_string_equal(dcp_format_size(1048575).text, "1 MiB");
    assert_string_equal(dcp_format_size(1610612736).text, "1.5 GiB");
    assert_string_equal(dcp_format_size(UINT64_MAX).text, "16 EiB");
    assert_string_equal(dcp_format_duration(12345678).text, "12.3 ms");
    assert_string_equal(dcp_format_duration(999999999).text, "1 s");
}

static void exact_forms_parse_back(void **state) {
    (void)state;
    assert_string_equal(dcp_format_size_exactly(1610612736).text, "1536MiB");
    assert_string_equal(dcp_format_duration_exactly(90000000000).text, "90s");
    for (uint64_t i = 0; i < 10000; i++) {
        uint64_t size = dcp_hash(1, i) << i % 64;
        uint64_t duration = i * (i % 2 ? DCP_MILLISECOND : 30 * DCP_SECOND);
        reads(dcp_parse_size, dcp_format_size_exactly(size).text, size);
        reads(dcp_parse_duration, dcp_format_duration_exactly(duration).text, duration);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(counts_are_whole),
        cmocka_unit_test(sizes_are_read_as_typed),
        cmocka_unit_test(durations_are_read_as_typed),
        cmocka_unit_test(rounding_keeps_three_digits),
        cmocka_unit_test(exact_forms_parse_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
