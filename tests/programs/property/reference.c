#include "tests/programs/property/reference.h"

#include <math.h>

struct format {
    int exponent_bits, mantissa_bits;
    bool has_infinity;
    uint64_t canonical_nan;
};

static const struct format *format_of(dc_type type) {
    static const struct format formats[] = {
        [DC_FLOAT32] = {8, 23, true, 0x7fc00000}, [DC_FLOAT64] = {11, 52, true, 0x7ff8000000000000},
        [DC_FLOAT16] = {5, 10, true, 0x7e00},     [DC_BFLOAT16] = {8, 7, true, 0x7fc0},
        [DC_FLOAT8_E4M3FN] = {4, 3, false, 0x7f}, [DC_FLOAT8_E5M2] = {5, 2, true, 0x7e},
    };
    return type < LENGTH(formats) ? &formats[type] : NULL;
}

static uint64_t ones(int bits) {
    return bits > 0 && bits <= 64 ? UINT64_MAX >> (64 - bits) : 0;
}

static int bias_of(const struct format *format) {
    return (int)ones(format->exponent_bits - 1);
}

static uint64_t sign_bit(const struct format *format) {
    return ones(format->exponent_bits + format->mantissa_bits) + 1;
}

/* The first magnitude that is not finite: infinity, or else the only NaN. */
static uint64_t beyond_finite(const struct format *format) {
    return format->has_infinity ? sign_bit(format) - 1 - ones(format->mantissa_bits)
                                : sign_bit(format) - 1;
}

static double decode(const struct format *format, uint64_t bits) {
    uint64_t magnitude = bits & (sign_bit(format) - 1);
    double sign = bits & sign_bit(format) ? -1 : 1;
    if (magnitude >= beyond_finite(format))
        return format->has_infinity && magnitude == beyond_finite(format) ? sign * INFINITY : NAN;
    int exponent = (int)(magnitude >> format->mantissa_bits);
    uint64_t significand = magnitude & ones(format->mantissa_bits);
    if (exponent)
        significand += ones(format->mantissa_bits) + 1;
    return sign * ldexp((double)significand,
                        (exponent ? exponent : 1) - bias_of(format) - format->mantissa_bits);
}

/* Rounds to the nearest, ties to even. */
static uint64_t encode(const struct format *format, double value) {
    if (isnan(value))
        return format->canonical_nan;
    uint64_t magnitude = beyond_finite(format);
    if (isfinite(value)) {
        int lowest = 1 - bias_of(format);
        int exponent = value == 0 || ilogb(value) < lowest ? lowest : ilogb(value);
        double steps = nearbyint(ldexp(fabs(value), format->mantissa_bits - exponent));
        magnitude = (uint64_t)(exponent - lowest) * (ones(format->mantissa_bits) + 1);
        magnitude += (uint64_t)steps;
    }
    if (magnitude >= beyond_finite(format)) {
        if (!format->has_infinity)
            return format->canonical_nan;
        magnitude = beyond_finite(format);
    }
    return magnitude | (signbit(value) ? sign_bit(format) : 0);
}

static double combine_floats(dc_type type, dc_reduction reduction, double a, double b) {
    if (reduction == DC_MIN || reduction == DC_MAX) {
        if (isnan(a) || isnan(b))
            return NAN;
        bool a_is_lower = a < b || (a == b && signbit(a));
        return a_is_lower == (reduction == DC_MIN) ? a : b;
    }
    if (type == DC_FLOAT64)
        return reduction == DC_PROD ? a * b : a + b;
    return reduction == DC_PROD ? (float)a * (float)b : (float)a + (float)b;
}

static double reduce_run(dc_type type, dc_reduction reduction, const double *values, int count) {
    double total = values[0];
    for (int i = 1; i < count; i++)
        total = combine_floats(type, reduction, total, values[i]);
    return total;
}

static double round_partial(dc_type type, dc_reduction reduction, double partial) {
    /* A sum could overflow these narrow ranges although its average fits. */
    bool stays_wide = reduction == DC_AVG && format_of(type)->exponent_bits < 8;
    return stays_wide ? partial : decode(format_of(type), encode(format_of(type), partial));
}

/* An exact group reduces as if all its ranks were on one node. */
static double reduce_by_nodes(const struct team *team, dc_type type, dc_reduction reduction,
                              const uint64_t *by_rank) {
    static _Thread_local double partials[MAX_TEAM_RANKS];
    int count = 0;
    for (int rank = 0; rank < team->ranks; rank++) {
        int node = team->exact ? 0 : team->node[rank];
        double value = decode(format_of(type), by_rank[rank]);
        partials[node] =
            node < count ? combine_floats(type, reduction, partials[node], value) : value;
        count += node == count;
    }
    for (int radix = team->tree ? 8 : count; count > 1; count = (count + radix - 1) / radix) {
        for (int i = 0; i < count; i++)
            partials[i] = round_partial(type, reduction, partials[i]);
        for (int first = 0; first < count; first += radix)
            partials[first / radix] = reduce_run(type, reduction, partials + first,
                                                 count - first < radix ? count - first : radix);
    }
    return partials[0];
}

static uint64_t reduce_floats(const struct team *team, dc_type type, dc_reduction reduction,
                              const uint64_t *by_rank) {
    double total = reduce_by_nodes(team, type, reduction, by_rank);
    if (reduction == DC_AVG)
        total = type == DC_FLOAT64 ? total / team->ranks : (float)total / (float)team->ranks;
    return encode(format_of(type), total);
}

static int width_of(dc_type type) {
    return 8 * (int)dc_type_size(type);
}

static __int128 integer_value(dc_type type, uint64_t bits) {
    bool is_signed = type == DC_INT8 || type == DC_INT16 || type == DC_INT32 || type == DC_INT64;
    uint64_t mask = ones(width_of(type));
    bits &= mask;
    return is_signed && bits > mask / 2 ? (__int128)bits - mask - 1 : (__int128)bits;
}

static __int128 combine_integers(dc_type type, dc_reduction reduction, __int128 a, __int128 b) {
    switch (reduction) {
    case DC_PROD:
        return integer_value(type, (uint64_t)a * (uint64_t)b);
    case DC_MIN:
        return a < b ? a : b;
    case DC_MAX:
        return a > b ? a : b;
    case DC_BAND:
        return a & b;
    case DC_BOR:
        return a | b;
    case DC_BXOR:
        return a ^ b;
    default:
        return type == DC_BOOL ? a | b : a + b;
    }
}

/* A double holds the product of two narrower floats exactly, so this rounds once. */
uint64_t reference_multiply(dc_type type, uint64_t element, uint64_t factor) {
    const struct format *format = format_of(type);
    return format ? encode(format, decode(format, element) * decode(format, factor))
                  : element * factor;
}

uint64_t reference_reduce(const struct team *team, dc_type type, dc_reduction reduction,
                          const uint64_t *by_rank) {
    if (format_of(type))
        return reduce_floats(team, type, reduction, by_rank);
    __int128 total = integer_value(type, by_rank[0]);
    for (int rank = 1; rank < team->ranks; rank++)
        total = combine_integers(type, reduction, total, integer_value(type, by_rank[rank]));
    return (uint64_t)(reduction == DC_AVG ? total / team->ranks : total);
}

bool reduction_applies(dc_reduction reduction, dc_type type) {
    if (reduction == DC_AVG || reduction == DC_PREMUL_SUM)
        return type != DC_BOOL;
    return reduction < DC_BAND || !format_of(type);
}

static uint64_t ordinary_magnitude(uint64_t *random, const struct format *format,
                                   uint64_t mantissa) {
    return (bias_of(format) - 4 + random_below(random, 9)) * (ones(format->mantissa_bits) + 1) +
           mantissa;
}

static uint64_t random_magnitude(uint64_t *random, const struct format *format) {
    uint64_t mantissa = random_next(random) & ones(format->mantissa_bits);
    switch (random_below(random, 100)) {
    case 0:
    case 1:
        return 0;
    case 2:
        return mantissa; /* subnormal */
    case 3:
        return beyond_finite(format) - 1;
    case 4:
        return beyond_finite(format);
    case 5:
        return beyond_finite(format) | mantissa; /* a NaN with a payload */
    case 6:
        return random_next(random) & (sign_bit(format) - 1);
    default:
        return ordinary_magnitude(random, format, mantissa);
    }
}

uint64_t random_element(uint64_t *random, dc_type type) {
    const struct format *format = format_of(type);
    if (format) {
        uint64_t magnitude = random_magnitude(random, format);
        return one_in(random, 2) ? magnitude | sign_bit(format) : magnitude;
    }
    if (type == DC_BOOL)
        return random_below(random, 2);
    uint64_t mask = ones(width_of(type));
    const uint64_t extremes[] = {0, 1, mask, mask / 2, mask / 2 + 1};
    return one_in(random, 8) ? extremes[random_below(random, LENGTH(extremes))]
                             : random_next(random) & mask;
}

uint64_t ordinary_element(uint64_t *random, dc_type type) {
    const struct format *format = format_of(type);
    if (!format)
        return random_element(random, type);
    uint64_t bits = random_next(random);
    return ordinary_magnitude(random, format, bits & ones(format->mantissa_bits)) |
           (bits & sign_bit(format));
}
