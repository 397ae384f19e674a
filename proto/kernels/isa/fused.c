/* Contiguous copies and floating-point sums that go from the sources to the targets in registers.
 * They are the vector spelling of element.h, which does the elements at either end. */
#include "proto/kernels/isa/isa.h"
#include "proto/kernels/isa/vector.h"

enum {
    UNROLL = 4, /* at least a cache line at any width */
    /* From here on it pays to start the vectors on a cache line of the first target. */
    ALIGN_FROM_BYTES = 2048,
};

#define UNROLLED _Pragma("GCC unroll 4")

DCP_INLINE struct float_pair load_floats(unsigned type, const char *from) {
    if (type == DC_FLOAT16)
        return float16_load(from);
    words bits = vector_load(from);
    if (type == DC_BFLOAT16)
        return (struct float_pair){(floats)(bits << 16), (floats)(bits & 0xffff0000)};
    return (struct float_pair){.a = (floats)bits};
}

/* Rounds in 16-bit lanes, so once for both vectors. A NaN stays some NaN, because arithmetic on
 * bfloat16 operands gives it no payload in the bits that are dropped. */
DCP_INLINE halves bfloat16_round(struct float_pair pair) {
    words a = (words)pair.a, b = (words)pair.b;
    halves kept = (halves)((a >> 16) | (b & 0xffff0000));
    halves dropped = (halves)((a & 0xffff) | (b << 16));
    return kept - (halves)((dropped | (kept & 1)) > 0x8000);
}

DCP_INLINE words with_canonical_nan(halves codes, int16_t infinity, uint16_t nan) {
    halves is_nan = (halves)((signed_halves)(codes & 0x7fff) > infinity);
    return (words)((codes & ~is_nan) | (nan & is_nan));
}

DCP_INLINE words round_floats(unsigned type, struct float_pair pair) {
    if (type == DC_FLOAT16)
        return with_canonical_nan(float16_round(pair), 0x7c00, DCP_FLOAT16_NAN);
    if (type == DC_BFLOAT16)
        return with_canonical_nan(bfloat16_round(pair), 0x7f80, DCP_BFLOAT16_NAN);
    words is_nan = (words)(pair.a != pair.a);
    return ((words)pair.a & ~is_nan) | (DCP_FLOAT32_NAN & is_nan);
}

/* Writes `width` vectors to every target, `offset` bytes into the work. */
DCP_INLINE void store_vectors(const struct dcp_work *work, size_t size, size_t offset,
                              const words *vectors, int width) {
    const struct dcp_place *target = work->places + work->sources, *end = target + work->targets;
    do {
        char *to = dcp_place_at(target, 0, size) + offset;
        if (width == UNROLL && work->fold.streaming && (uintptr_t)to % VECTOR_BYTES == 0) {
            UNROLLED
            for (int v = 0; v < width; v++)
                vector_stream(to + v * VECTOR_BYTES, vectors[v]);
        } else {
            UNROLLED
            for (int v = 0; v < width; v++)
                vector_store(to + v * VECTOR_BYTES, vectors[v]);
        }
    } while (++target != end);
}

DCP_INLINE void sum_vectors(const struct dcp_work *work, unsigned type, size_t offset, int width) {
    size_t size = dcp_element_size(type);
    struct float_pair sums[UNROLL];
    const char *from = dcp_place_at(&work->places[0], 0, size) + offset;
    UNROLLED
    for (int v = 0; v < width; v++)
        sums[v] = load_floats(type, from + v * VECTOR_BYTES);
    for (uint32_t s = 1; s < work->sources; s++) {
        from = dcp_place_at(&work->places[s], 0, size) + offset;
        UNROLLED
        for (int v = 0; v < width; v++) {
            struct float_pair next = load_floats(type, from + v * VECTOR_BYTES);
            sums[v].a += next.a;
            sums[v].b += next.b;
        }
    }
    if (work->fold.reduction == DC_AVG) {
        UNROLLED
        for (int v = 0; v < width; v++) {
            sums[v].a /= (float)work->fold.divisor;
            sums[v].b /= (float)work->fold.divisor;
        }
    }
    words results[UNROLL];
    UNROLLED
    for (int v = 0; v < width; v++)
        results[v] = round_floats(type, sums[v]);
    store_vectors(work, size, offset, results, width);
}

DCP_INLINE void sum_elements(const struct dcp_work *work, unsigned type, uint64_t first,
                             uint64_t end) {
    size_t size = dcp_element_size(type);
    const struct dcp_place *places = work->places;
    for (uint64_t i = first; i < end; i++) {
        struct dcp_value sum =
            dcp_element_load(type, DC_SUM, bits_load(dcp_place_at(&places[0], i, size), size));
        for (uint32_t s = 1; s < work->sources; s++)
            sum = dcp_element_fold(type, DC_SUM, sum,
                                   bits_load(dcp_place_at(&places[s], i, size), size));
        uint64_t result = work->fold.reduction == DC_AVG
                              ? dcp_element_finish(type, DC_AVG, sum, work->fold.divisor)
                              : dcp_element_finish(type, DC_SUM, sum, 0);
        for (uint32_t t = 0; t < work->targets; t++)
            bits_store(dcp_place_at(&places[work->sources + t], i, size), result, size);
    }
}

/* The bytes before the first vector. */
DCP_INLINE size_t head_bytes(const struct dcp_work *work, size_t size) {
    if (work->count * size < ALIGN_FROM_BYTES)
        return 0;
    return bytes_to_next_line(dcp_place_at(&work->places[work->sources], 0, size));
}

DCP_INLINE void sum(const struct dcp_work *shared, unsigned type) {
    const struct dcp_work work = *shared; /* which no store can alias */
    size_t size = dcp_element_size(type), bytes = work.count * size;
    size_t offset = head_bytes(&work, size) / size * size;
    sum_elements(&work, type, 0, offset / size);
    for (; bytes - offset >= UNROLL * VECTOR_BYTES; offset += UNROLL * VECTOR_BYTES)
        sum_vectors(&work, type, offset, UNROLL);
    for (; bytes - offset >= VECTOR_BYTES; offset += VECTOR_BYTES)
        sum_vectors(&work, type, offset, 1);
    sum_elements(&work, type, offset / size, work.count);
}

/* Not inlined, so that a tiny work does not pay for their stack frames. */
__attribute__((noinline)) static void sum_float32(const struct dcp_work *work) {
    sum(work, DC_FLOAT32);
}

__attribute__((noinline)) static void sum_float16(const struct dcp_work *work) {
    sum(work, DC_FLOAT16);
}

__attribute__((noinline)) static void sum_bfloat16(const struct dcp_work *work) {
    sum(work, DC_BFLOAT16);
}

void DCP_FOR_ISA(dcp_fused_sum)(const struct dcp_work *work) {
    if (work->fold.source_type == DC_FLOAT16)
        sum_float16(work);
    else if (work->fold.source_type == DC_BFLOAT16)
        sum_bfloat16(work);
    else if (work->count >= VECTOR_BYTES / sizeof(float))
        sum_float32(work);
    else
        sum_elements(work, DC_FLOAT32, 0, work->count);
}

DCP_INLINE void copy_bytes(const struct dcp_work *work, size_t size, size_t offset, size_t bytes) {
    const char *from = dcp_place_at(&work->places[0], 0, size) + offset;
    for (uint32_t t = 1; t <= work->targets; t++)
        memmove(dcp_place_at(&work->places[t], 0, size) + offset, from, bytes);
}

__attribute__((noinline)) static void copy_vectors(const struct dcp_work *shared, size_t size) {
    const struct dcp_work work = *shared;
    const char *from = dcp_place_at(&work.places[0], 0, size);
    size_t bytes = work.count * size, offset = head_bytes(&work, size);
    copy_bytes(&work, size, 0, offset);
    for (; bytes - offset >= UNROLL * VECTOR_BYTES; offset += UNROLL * VECTOR_BYTES) {
        words vectors[UNROLL];
        UNROLLED
        for (int v = 0; v < UNROLL; v++)
            vectors[v] = vector_load(from + offset + v * VECTOR_BYTES);
        store_vectors(&work, size, offset, vectors, UNROLL);
    }
    copy_bytes(&work, size, offset, bytes - offset);
}

/* The C library is hard to beat, except that it cannot fan out or be told to stream. */
void DCP_FOR_ISA(dcp_fused_copy)(const struct dcp_work *work) {
    size_t size = dcp_element_size(work->fold.source_type), bytes = work->count * size;
    if (bytes < ALIGN_FROM_BYTES || (work->targets == 1 && !work->fold.streaming))
        copy_bytes(work, size, 0, bytes);
    else
        copy_vectors(work, size);
}
