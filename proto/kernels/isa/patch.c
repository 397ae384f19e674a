/* Copies of a patch: the loop is chosen once, from the shape of its rows. */
#include "proto/base/util.h"
#include "proto/kernels/isa/isa.h"
#include "proto/kernels/isa/vector.h"

enum {
    LONG_ROW_BYTES = 2048, /* worth a call to the C library, or finding its cache lines */
    ROWS_AHEAD = 16,       /* the hardware does not prefetch short rows well */
    STRIP_ELEMENTS = 32,
};

DCP_INLINE char *row_of(struct dcp_grid grid, uint64_t row) {
    return grid.address + (int64_t)row * grid.pitch;
}

/* Rows of `width` to 2 * `width` bytes, each as two moves that may overlap. */
DCP_INLINE void move_short_rows(struct dcp_patch patch, size_t bytes, size_t width) {
    for (uint64_t row = 0; row < patch.rows; row++) {
        char *to = row_of(patch.to, row), head[VECTOR_BYTES / 2], tail[VECTOR_BYTES / 2];
        const char *from = row_of(patch.from, row);
        memcpy(head, from, width);
        memcpy(tail, from + bytes - width, width);
        memcpy(to, head, width);
        memcpy(to + bytes - width, tail, width);
    }
}

static void move_vector_rows(struct dcp_patch patch, size_t bytes) {
    size_t last = bytes - VECTOR_BYTES;
    for (uint64_t row = 0; row < patch.rows; row++) {
        char *to = row_of(patch.to, row);
        const char *from = row_of(patch.from, row);
        size_t offset = 0;
        for (; offset + 4 * VECTOR_BYTES <= bytes; offset += 4 * VECTOR_BYTES) {
            UNROLLED
            for (size_t at = 0; at < 4 * VECTOR_BYTES; at += VECTOR_BYTES)
                vector_store(to + offset + at, vector_load(from + offset + at));
        }
        for (; offset < last; offset += VECTOR_BYTES)
            vector_store(to + offset, vector_load(from + offset));
        if (offset < bytes)
            vector_store(to + last, vector_load(from + last));
    }
}

/* Streams the cache lines that a row covers in full. Rows are at least a line long. */
static void stream_rows(struct dcp_patch patch, size_t bytes) {
    for (uint64_t row = 0; row < patch.rows; row++) {
        char *to = row_of(patch.to, row);
        const char *from = row_of(patch.from, row);
        if (row + ROWS_AHEAD < patch.rows && bytes < LONG_ROW_BYTES)
            for (size_t offset = 0; offset < bytes; offset += LINE_BYTES)
                __builtin_prefetch(row_of(patch.from, row + ROWS_AHEAD) + offset);
        size_t head = bytes_to_next_line(to), end = bytes - (bytes - head) % LINE_BYTES;
        if (head > 0)
            memmove(to, from, head);
        for (size_t offset = head; offset < end; offset += VECTOR_BYTES)
            vector_stream(to + offset, vector_load(from + offset));
        if (end < bytes)
            memmove(to + end, from + end, bytes - end);
    }
}

static void move_rows(const struct dcp_patch *patch) {
    size_t bytes = patch->run * patch->size;
    bool whole_lines =
        ((uintptr_t)patch->to.address | (uint64_t)patch->to.pitch | bytes) % LINE_BYTES == 0;
    if (patch->streaming && (whole_lines || bytes >= LONG_ROW_BYTES))
        stream_rows(*patch, bytes);
    else if (bytes >= LONG_ROW_BYTES)
        for (uint64_t row = 0; row < patch->rows; row++)
            memmove(row_of(patch->to, row), row_of(patch->from, row), bytes);
    else if (bytes >= VECTOR_BYTES)
        move_vector_rows(*patch, bytes);
    else if (bytes >= VECTOR_BYTES / 2)
        move_short_rows(*patch, bytes, VECTOR_BYTES / 2);
    else if (bytes >= VECTOR_BYTES / 4)
        move_short_rows(*patch, bytes, VECTOR_BYTES / 4);
    else if (bytes >= VECTOR_BYTES / 8)
        move_short_rows(*patch, bytes, VECTOR_BYTES / 8);
    else if (bytes >= 4)
        move_short_rows(*patch, bytes, 4);
    else if (bytes >= 2)
        move_short_rows(*patch, bytes, 2);
    else
        move_short_rows(*patch, bytes, 1);
}

/* In a transpose, the next row is nearer than the next element. */
DCP_INLINE bool is_transposed(struct dcp_grid grid) {
    return grid.pitch > -LINE_BYTES && grid.pitch < LINE_BYTES &&
           (grid.step <= -LINE_BYTES || grid.step >= LINE_BYTES);
}

/* A transpose goes in strips of columns, so that a row finds the lines that the last one used. */
DCP_INLINE void move_elements(struct dcp_patch patch, size_t size) {
    bool in_strips = patch.rows > 1 && (is_transposed(patch.from) || is_transposed(patch.to));
    uint64_t strip = in_strips ? STRIP_ELEMENTS : patch.run;
    for (uint64_t first = 0; first < patch.run; first += strip) {
        int64_t end = (int64_t)dcp_min(first + strip, patch.run);
        for (uint64_t row = 0; row < patch.rows; row++) {
            char *to = row_of(patch.to, row);
            const char *from = row_of(patch.from, row);
#pragma GCC unroll 4
            for (int64_t i = (int64_t)first; i < end; i++)
                bits_store(to + i * patch.to.step, bits_load(from + i * patch.from.step, size),
                           size);
        }
    }
}

void DCP_FOR_ISA(dcp_patch_move)(const struct dcp_patch *patch) {
    if (patch->run == 1 || (patch->to.step == patch->size && patch->from.step == patch->size))
        move_rows(patch);
    else if (patch->size == 1)
        move_elements(*patch, 1);
    else if (patch->size == 2)
        move_elements(*patch, 2);
    else if (patch->size == 4)
        move_elements(*patch, 4);
    else
        move_elements(*patch, 8);
}
