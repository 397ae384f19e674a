#include "client/dcctl/bench/pattern.h"

#include "client/dcctl/cli/output.h"
#include "proto/base/types.h"
#include "proto/base/util.h"

#include <stdlib.h>
#include <string.h>

#define PERIOD 8191

/* Of a floating-point type, without the hidden bit; 0 for the others. */
static unsigned fraction_bits(dc_type type) {
    static const unsigned char bits[DCP_LAST_TYPE + 1] = {
        [DC_FLOAT64] = 52, [DC_FLOAT32] = 23,      [DC_FLOAT16] = 10,
        [DC_BFLOAT16] = 7, [DC_FLOAT8_E4M3FN] = 3, [DC_FLOAT8_E5M2] = 2};
    return type <= DCP_LAST_TYPE ? bits[type] : 0;
}

/* The type holds every whole number up to this one. */
static uint64_t exact_limit(dc_type type) {
    if (type == DC_BOOL)
        return 1;
    unsigned bits = fraction_bits(type) ? fraction_bits(type) + 1 : 8 * dcp_type_size(type) - 1;
    return ((uint64_t)1 << bits) - 1;
}

/* The bits of a whole number. The library's own conversions are among what is being checked. */
static uint64_t encode(dc_type type, uint64_t value) {
    unsigned fraction = fraction_bits(type);
    if (fraction == 0 || value == 0)
        return value;
    unsigned exponent_bits = 8 * dcp_type_size(type) - 1 - fraction;
    uint64_t bias = ((uint64_t)1 << (exponent_bits - 1)) - 1;
    unsigned top = 63 - __builtin_clzll(value);
    return (bias + top) << fraction | (value ^ (uint64_t)1 << top) << (fraction - top);
}

/* Where the type is too narrow for every rank to add something, the ranks take turns. */
static uint64_t contribution(uint64_t limit, int rank, int ranks, size_t index) {
    uint64_t contributors = dcp_min(limit, (uint64_t)ranks);
    if ((index + (size_t)rank) % (size_t)ranks >= contributors)
        return 0;
    return dcp_hash(dcp_hash(0, (uint64_t)rank), index) % (limit / contributors + 1);
}

static void store(void *pattern, size_t size, size_t index, uint64_t bits) {
    if (size == 1)
        ((uint8_t *)pattern)[index] = (uint8_t)bits;
    else if (size == 2)
        ((uint16_t *)pattern)[index] = (uint16_t)bits;
    else if (size == 4)
        ((uint32_t *)pattern)[index] = (uint32_t)bits;
    else
        ((uint64_t *)pattern)[index] = bits;
}

void *dcctl_pattern_create(dc_type type, int rank, int ranks) {
    size_t size = dcp_type_size(type);
    uint64_t limit = exact_limit(type);
    void *pattern = dcctl_need(calloc(PERIOD, size));
    int first = rank == DCCTL_SUM_OF_RANKS ? 0 : rank;
    int end = rank == DCCTL_SUM_OF_RANKS ? ranks : rank + 1;
    for (size_t index = 0; index < PERIOD; index++) {
        uint64_t value = 0;
        for (int source = first; source < end; source++)
            value += contribution(limit, source, ranks, index);
        store(pattern, size, index, encode(type, value));
    }
    return pattern;
}

void dcctl_pattern_write(const void *pattern, dc_type type, uint64_t phase, void *buffer,
                         size_t count) {
    size_t size = dcp_type_size(type);
    for (size_t done = 0, run = 0; done < count; done += run) {
        size_t start = (phase + done) % PERIOD;
        run = dcp_min(PERIOD - start, count - done);
        memcpy((char *)buffer + done * size, (const char *)pattern + start * size, run * size);
    }
}

uint64_t dcctl_pattern_count_wrong(const void *pattern, dc_type type, uint64_t phase,
                                   const void *buffer, size_t count) {
    size_t size = dcp_type_size(type);
    uint64_t wrong = 0;
    for (size_t done = 0, run = 0; done < count; done += run) {
        size_t start = (phase + done) % PERIOD;
        run = dcp_min(PERIOD - start, count - done);
        const char *actual = (const char *)buffer + done * size;
        const char *expected = (const char *)pattern + start * size;
        if (memcmp(actual, expected, run * size) == 0)
            continue;
        for (size_t i = 0; i < run; i++)
            wrong += memcmp(actual + i * size, expected + i * size, size) != 0;
    }
    return wrong;
}
