/* For CUDA kernels: copies, sums and averages whose places are all contiguous and start on a
 * packet. Most bytes of a training job move this way. It gives the bits of general.h, but calls no
 * function and keeps everything in registers, so a thread has many loads in flight at once. */
#ifndef DCP_GPU_FLAT_H
#define DCP_GPU_FLAT_H

#include "proto/kernels/gpu/tiles.h"

namespace flat {

#define EACH_PACKET(i) _Pragma("unroll") for (unsigned i = 0; i < DCP_THREAD_PACKETS; i++)
#define EACH_ELEMENT(i, width) _Pragma("unroll") for (unsigned i = 0; i < (width); i++)

/* What one thread does in a tile. Neighbouring threads take neighbouring packets. */
struct thread_work {
    const struct dcp_table_place *sources, *targets;
    uint32_t source_count, target_count;
    uint64_t offset;     /* of its first packet, in each place */
    unsigned packets;    /* how many whole ones it has */
    uint64_t tail;       /* the offset of the bytes after the work's last whole packet */
    unsigned tail_bytes; /* 0 unless they lie in this tile */
    unsigned thread;     /* among those of the tile */
};

/* A thread's packets of one place. */
struct batch {
    struct packet packets[DCP_THREAD_PACKETS];
};

DCP_INLINED struct thread_work thread_work_of(const char *table, const struct dcp_table_work *work,
                                              uint64_t tile, unsigned thread) {
    const struct dcp_table_place *places = (const struct dcp_table_place *)(table + work->places);
    uint64_t bytes = work->count * dcp_element_size(work->reducer.source_type);
    uint64_t first = (tile - work->first_tile) * DCP_TILE_PACKETS, whole = bytes / DCP_PACKET_BYTES;
    bool is_last = whole - first < DCP_TILE_PACKETS;
    unsigned in_tile = is_last ? (unsigned)(whole - first) : DCP_TILE_PACKETS;
    return {places,
            places + work->sources,
            work->sources,
            work->targets,
            (first + thread) * DCP_PACKET_BYTES,
            (in_tile + DCP_TILE_THREADS - 1 - thread) / DCP_TILE_THREADS,
            whole * DCP_PACKET_BYTES,
            is_last ? (unsigned)(bytes % DCP_PACKET_BYTES) : 0,
            thread};
}

/* Each byte is used once, so loads and stores pass by the multiprocessor's cache. A source past the
 * last one gives zeros. */
DCP_INLINED struct batch load(const struct thread_work *own, uint32_t source) {
    bool exists = source < own->source_count;
    const ulonglong2 *from =
        (const ulonglong2 *)(own->sources[exists ? source : 0].address + own->offset);
    struct batch batch = {};
    EACH_PACKET(i) {
        if (exists && i < own->packets) {
            ulonglong2 bits = __ldcg(from + i * DCP_TILE_THREADS);
            batch.packets[i] = {bits.x, bits.y};
        }
    }
    return batch;
}

DCP_INLINED void store(const struct thread_work *own, struct batch batch) {
#pragma unroll 1
    for (uint32_t target = 0; target < own->target_count; target++) {
        ulonglong2 *to = (ulonglong2 *)(own->targets[target].address + own->offset);
        EACH_PACKET(i) {
            if (i < own->packets)
                __stcg(to + i * DCP_TILE_THREADS,
                       make_ulonglong2(batch.packets[i].low, batch.packets[i].high));
        }
    }
}

/* ---- The tail: a thread for each piece of `size` bytes */

DCP_INLINED bool has_piece(const struct thread_work *own, unsigned size) {
    return own->thread * size < own->tail_bytes;
}

DCP_INLINED uint64_t load_piece(const struct thread_work *own, uint32_t source, unsigned size) {
    return read_piece(own->sources[source].address + own->tail + own->thread * size, size);
}

DCP_INLINED void store_piece(const struct thread_work *own, unsigned size, uint64_t bits) {
#pragma unroll 1
    for (uint32_t target = 0; target < own->target_count; target++)
        write_piece(own->targets[target].address + own->tail + own->thread * size, size, bits);
}

/* ---- Works */

DCP_INLINED void copy(const struct thread_work *own) {
    store(own, load(own, 0));
    if (has_piece(own, 1))
        store_piece(own, 1, load_piece(own, 0, 1));
}

/* The float32 sums of a batch's elements. */
template <unsigned type> struct sums {
    static constexpr unsigned size = type == DC_FLOAT32 ? 4 : 2, width = DCP_PACKET_BYTES / size;
    uint32_t bits[DCP_THREAD_PACKETS][width];

    __device__ __forceinline__ void start(struct batch batch) {
        EACH_PACKET(i) {
            EACH_ELEMENT(k, width) {
                uint64_t element = packet_get(batch.packets[i], k * size, size);
                bits[i][k] = (uint32_t)dcp_element_load(type, DC_SUM, element).low;
            }
        }
    }

    __device__ __forceinline__ void add(struct batch batch) {
        EACH_PACKET(i) {
            EACH_ELEMENT(k, width) {
                uint64_t element = packet_get(batch.packets[i], k * size, size);
                bits[i][k] =
                    (uint32_t)dcp_element_reduce(type, DC_SUM, {bits[i][k], 0}, element).low;
            }
        }
    }

    __device__ __forceinline__ struct batch result(unsigned reduction, uint32_t divisor) const {
        struct batch batch = {};
        EACH_PACKET(i) {
            EACH_ELEMENT(k, width) {
                packet_put(&batch.packets[i], k * size, size,
                           dcp_element_finish(type, reduction, {bits[i][k], 0}, divisor));
            }
        }
        return batch;
    }
};

DCP_INLINED uint64_t factor_of(const struct thread_work *own, uint32_t source) {
    return ::factor_of(own->targets + own->target_count, source);
}

/* What a source's batch adds to the sum. */
template <unsigned type, bool has_factors>
DCP_INLINED struct batch terms_of(const struct thread_work *own, uint32_t source,
                                  struct batch batch) {
    if (has_factors) {
        uint64_t factor = factor_of(own, source);
        EACH_PACKET(i) {
            batch.packets[i] = packet_scale(batch.packets[i], type, factor);
        }
    }
    return batch;
}

/* Sources are loaded two at a time, and added in their order. */
template <unsigned type, bool has_factors>
DCP_INLINED void sum_packets(const struct thread_work *own, dcp_reducer reducer) {
    sums<type> sum;
    struct batch even = load(own, 0), odd = load(own, 1);
    sum.start(terms_of<type, has_factors>(own, 0, even));
#pragma unroll 1
    for (uint32_t source = 1; source < own->source_count; source += 2) {
        sum.add(terms_of<type, has_factors>(own, source, odd));
        if (source + 1 == own->source_count)
            break;
        even = load(own, source + 1);
        odd = load(own, source + 2);
        sum.add(terms_of<type, has_factors>(own, source + 1, even));
    }
    store(own, !has_factors && reducer.reduction == DC_AVG ? sum.result(DC_AVG, reducer.divisor)
                                                           : sum.result(DC_SUM, 0));
}

template <unsigned type>
DCP_INLINED uint64_t load_term(const struct thread_work *own, uint32_t source,
                               dcp_reducer reducer) {
    uint64_t bits = load_piece(own, source, dcp_element_size(type));
    return reducer.reduction == DC_PREMUL_SUM
               ? dcp_element_scale(type, bits,
                                   dcp_element_load(type, DC_PROD, factor_of(own, source)))
               : bits;
}

template <unsigned type>
DCP_INLINED void sum_tail(const struct thread_work *own, dcp_reducer reducer) {
    const unsigned size = dcp_element_size(type);
    if (!has_piece(own, size))
        return;
    struct dcp_value value = dcp_element_load(type, DC_SUM, load_term<type>(own, 0, reducer));
#pragma unroll 1
    for (uint32_t source = 1; source < own->source_count; source++)
        value = dcp_element_reduce(type, DC_SUM, value, load_term<type>(own, source, reducer));
    store_piece(own, size, dcp_element_finish(type, reducer.reduction, value, reducer.divisor));
}

DCP_INLINED void run_thread_work(const struct thread_work *own, dcp_reducer reducer) {
    if (!own->packets && !has_piece(own, 1))
        return;
    if (!reducer.reduction)
        return copy(own);
#define SUM_CASE(type)                              \
    case type:                                      \
        if (reducer.reduction == DC_PREMUL_SUM)     \
            sum_packets<type, true>(own, reducer);  \
        else                                        \
            sum_packets<type, false>(own, reducer); \
        return sum_tail<type>(own, reducer);
    switch (reducer.source_type) { DCP_FLAT_TYPES(SUM_CASE) }
}

DCP_INLINED void run_tile(const char *table, uint64_t works, uint64_t tile, unsigned thread) {
    const struct dcp_table_work *work = work_of(table, works, tile);
    struct thread_work own = thread_work_of(table, work, tile, thread);
    run_thread_work(&own, work->reducer);
}

} // namespace flat

#endif
