/* For CUDA kernels: packs, unpacks and reduces any work of a table, whatever its types, strides and
 * alignment. Threads share nothing. */
#ifndef DCP_GPU_GENERAL_H
#define DCP_GPU_GENERAL_H

#include "proto/kernels/gpu/tiles.h"

namespace general {

/* The elements of a work that one packet holds. */
struct slice {
    uint64_t first;
    unsigned count;
};

/* Where an element is, and how many elements lie side by side from there. */
struct run {
    uint64_t address, count;
};

/* One side of a work. */
struct side {
    const char *table;
    const struct dcp_table_place *places;
    unsigned size; /* of an element */
};

/* ---- Finding elements */

DCP_INLINED struct slice slice_of(const struct dcp_table_work *work, uint64_t packet,
                                  unsigned width) {
    uint64_t first = packet ? packet * width - work->skew : 0;
    uint64_t end = (packet + 1) * width - work->skew;
    end = end < work->count ? end : work->count;
    struct slice slice = {first, first < end ? (unsigned)(end - first) : 0};
    return slice;
}

DCP_OUTLINED struct run locate_in_box(const struct dcp_box *box, uint64_t origin, uint64_t index,
                                      unsigned size) {
    unsigned last = (unsigned)box->ndim - 1;
    uint64_t offset = 0, column = index;
    for (unsigned d = last; d > 0; d--) {
        uint64_t outer = index / box->shape[d], position = index - outer * box->shape[d];
        column = d == last ? position : column;
        offset += position * (uint64_t)box->stride[d];
        index = outer;
    }
    offset += index * (uint64_t)box->stride[0];
    struct run run = {origin + offset * size,
                      box->stride[last] == 1 ? box->shape[last] - column : 1};
    return run;
}

DCP_INLINED struct run locate(struct side side, uint32_t place, uint64_t index) {
    const struct dcp_table_place *at = &side.places[place];
    if (at->box)
        return locate_in_box((const struct dcp_box *)(side.table + at->box), at->address,
                             at->start + index, side.size);
    struct run run = {at->address + index * side.size, DCP_PACKET_BYTES};
    return run;
}

/* ---- Moving packets: one access where the memory allows it, else the widest pieces that it does
 */

DCP_INLINED bool is_whole(struct run run, struct slice slice, unsigned size) {
    return slice.count * size == DCP_PACKET_BYTES && run.count >= slice.count &&
           run.address % DCP_PACKET_BYTES == 0;
}

DCP_OUTLINED struct packet move_pieces(struct side side, uint32_t place, struct slice slice,
                                       bool writing, struct packet packet) {
    for (unsigned done = 0; done < slice.count;) {
        struct run run = locate(side, place, slice.first + done);
        unsigned begin = done * side.size;
        done = run.count < slice.count - done ? done + (unsigned)run.count : slice.count;
        unsigned end = done * side.size, piece = widest_piece(run.address, begin, end);
        for (unsigned offset = begin; offset < end; offset += piece, run.address += piece) {
            if (writing)
                write_piece(run.address, piece, packet_get(packet, offset, piece));
            else
                packet_put(&packet, offset, piece, read_piece(run.address, piece));
        }
    }
    return packet;
}

DCP_INLINED struct packet load(struct side side, uint32_t place, struct slice slice) {
    struct run run = locate(side, place, slice.first);
    if (is_whole(run, slice, side.size))
        return DCP_MEMORY(struct packet, run.address);
    struct packet empty = {0, 0};
    return move_pieces(side, place, slice, false, empty);
}

DCP_OUTLINED void store_all(struct side side, uint32_t places, struct slice slice,
                            struct packet packet) {
    for (uint32_t place = 0; place < places; place++) {
        struct run run = locate(side, place, slice.first);
        if (is_whole(run, slice, side.size))
            DCP_MEMORY(struct packet, run.address) = packet;
        else
            move_pieces(side, place, slice, true, packet);
    }
}

/* ---- Works */

/* All of a thread's loads are in flight before its first store. */
DCP_INLINED void copy_packets(const struct dcp_table_work *work, struct side from, struct side to,
                              uint64_t first_packet) {
    struct slice slices[DCP_THREAD_PACKETS];
    struct run runs[DCP_THREAD_PACKETS];
    struct packet packets[DCP_THREAD_PACKETS];
    unsigned width = DCP_PACKET_BYTES / from.size;
    bool whole = true;
#pragma unroll
    for (unsigned i = 0; i < DCP_THREAD_PACKETS; i++) {
        slices[i] = slice_of(work, first_packet + i * DCP_TILE_THREADS, width);
        runs[i] = locate(from, 0, slices[i].first);
        whole = whole && is_whole(runs[i], slices[i], from.size);
    }
    if (whole) {
#pragma unroll
        for (unsigned i = 0; i < DCP_THREAD_PACKETS; i++)
            packets[i] = DCP_MEMORY(struct packet, runs[i].address);
    }
#pragma unroll
    for (unsigned i = 0; i < DCP_THREAD_PACKETS; i++)
        if (slices[i].count)
            store_all(to, work->targets, slices[i], whole ? packets[i] : load(from, 0, slices[i]));
}

DCP_INLINED unsigned width_of(unsigned source_size, unsigned target_size) {
    return DCP_PACKET_BYTES / (source_size > target_size ? source_size : target_size);
}

/* What a source's packet adds to the reduction. */
DCP_INLINED struct packet terms_of(const struct dcp_table_work *work, struct side from,
                                   uint32_t source, struct packet packet, unsigned reduction) {
    if (reduction != DC_PREMUL_SUM)
        return packet;
    return scale_any(packet, work->reducer.source_type,
                     factor_of(from.places + work->sources + work->targets, source));
}

/* The types are constants. Each source is loaded while the one before it is reduced. */
DCP_INLINED struct packet reduce_packet(const struct dcp_table_work *work, struct side from,
                                        struct slice slice, unsigned type, unsigned target_type,
                                        unsigned reduction) {
    const unsigned size = dcp_element_size(type), target_size = dcp_element_size(target_type);
    const unsigned width = width_of(size, target_size), sources = work->sources;
    struct dcp_value values[DCP_PACKET_BYTES];
    struct packet packet = load(from, 0, slice), next = sources > 1 ? load(from, 1, slice) : packet;
    packet = terms_of(work, from, 0, packet, reduction);
#pragma unroll
    for (unsigned i = 0; i < DCP_PACKET_BYTES; i++)
        if (i < width)
            values[i] = trimmed(
                type, dcp_element_load(type, reduction, packet_get(packet, i * size, size)));
    for (uint32_t source = 1; source < sources; source++) {
        packet = next;
        if (source + 1 < sources)
            next = load(from, source + 1, slice);
        packet = terms_of(work, from, source, packet, reduction);
#pragma unroll
        for (unsigned i = 0; i < DCP_PACKET_BYTES; i++)
            if (i < width)
                values[i] = trimmed(type, dcp_element_reduce(type, reduction, values[i],
                                                             packet_get(packet, i * size, size)));
    }
    struct packet result = {0, 0};
#pragma unroll
    for (unsigned i = 0; i < DCP_PACKET_BYTES; i++)
        if (i < width)
            packet_put(
                &result, i * target_size, target_size,
                dcp_element_finish(target_type, reduction, values[i], work->reducer.divisor));
    return result;
}

/* Each pair of types gets a function, and so do the sums that training spends its time on. */
#define DCP_SUMS(X) X(FLOAT32, FLOAT32) X(FLOAT16, FLOAT16) X(BFLOAT16, BFLOAT16)
#define DCP_NARROW(X, type) X(type, type) X(type, FLOAT32) X(FLOAT32, type)
// clang-format off
#define DCP_REDUCERS(X)                                                              \
    X(FLOAT32, FLOAT32) X(FLOAT64, FLOAT64)                                       \
    DCP_NARROW(X, FLOAT16) DCP_NARROW(X, BFLOAT16)                                \
    DCP_NARROW(X, FLOAT8_E4M3FN) DCP_NARROW(X, FLOAT8_E5M2)                       \
    X(INT8, INT8) X(INT16, INT16) X(INT32, INT32) X(INT64, INT64)                 \
    X(UINT8, UINT8) X(UINT32, UINT32) X(UINT64, UINT64) X(BOOL, BOOL)
// clang-format on

#define DCP_DEFINE(name, source, target, reduction)                                      \
    DCP_OUTLINED struct packet name(const struct dcp_table_work *work, struct side from, \
                                    struct slice slice) {                                \
        return reduce_packet(work, from, slice, source, target, reduction);              \
    }
#define DCP_DEFINE_SUM(source, target) \
    DCP_DEFINE(sum_##source##_##target, DC_##source, DC_##target, DC_SUM)
#define DCP_DEFINE_REDUCER(source, target) \
    DCP_DEFINE(reduce_##source##_##target, DC_##source, DC_##target, work->reducer.reduction)
DCP_SUMS(DCP_DEFINE_SUM)
DCP_REDUCERS(DCP_DEFINE_REDUCER)

#define DCP_TYPES(source, target) ((source) << 4 | (target))
#define DCP_CASE(name, source, target) \
    case DCP_TYPES(source, target):    \
        return name(work, from, slice);
#define DCP_CASE_SUM(source, target) DCP_CASE(sum_##source##_##target, DC_##source, DC_##target)
#define DCP_CASE_REDUCER(source, target) \
    DCP_CASE(reduce_##source##_##target, DC_##source, DC_##target)

DCP_INLINED struct packet reduce_any(const struct dcp_table_work *work, struct side from,
                                     struct slice slice) {
    unsigned types = DCP_TYPES(work->reducer.source_type, work->reducer.target_type);
    if (work->reducer.reduction == DC_SUM)
        switch (types) { DCP_SUMS(DCP_CASE_SUM) }
    switch (types) { DCP_REDUCERS(DCP_CASE_REDUCER) }
    struct packet none = {0, 0};
    return none;
}

/* Neighbouring threads take neighbouring packets. */
DCP_INLINED void run_tile(const char *table, uint64_t works, uint64_t tile, unsigned thread) {
    const struct dcp_table_work *work = work_of(table, works, tile);
    const struct dcp_table_place *places = (const struct dcp_table_place *)(table + work->places);
    struct side from = {table, places, dcp_element_size(work->reducer.source_type)};
    struct side to = {table, places + work->sources, dcp_element_size(work->reducer.target_type)};
    uint64_t packet = (tile - work->first_tile) * DCP_TILE_PACKETS + thread;
    if (!work->reducer.reduction) {
        copy_packets(work, from, to, packet);
        return;
    }
    uint64_t end = packet + DCP_TILE_PACKETS;
    for (unsigned width = width_of(from.size, to.size); packet < end; packet += DCP_TILE_THREADS) {
        struct slice slice = slice_of(work, packet, width);
        if (!slice.count)
            break;
        store_all(to, work->targets, slice, reduce_any(work, from, slice));
    }
}

} // namespace general

#endif
