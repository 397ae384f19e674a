/* Moving data. In a sweep, a block takes a range of each of up to 8 sources, and either copies each
 * to a target of its own or reduces them all. A load from another GPU takes microseconds, so each
 * thread has 8 in flight, spread over the sources, before it uses the first. */
#ifndef DCC_COLLECTIVE_SWEEP_H
#define DCC_COLLECTIVE_SWEEP_H

#include "client/lib/cuda/collective/routes.h"

#define IN_FLIGHT DCC_MOST_LEGS

static_assert(DCC_SWEEP_BYTES == IN_FLIGHT * DCC_MOST_THREADS * DCP_PACKET_BYTES, "by definition");

struct range {
    uint64_t from, to, bytes; /* only a copy has `to` */
};

static __shared__ struct {
    struct range ranges[DCC_MOST_LEGS];
    uint64_t results[2]; /* the targets of a reduction, or 0 */
} sweep;

/* ---- Packets at any address */

DCP_OUTLINED struct packet move_pieces(uint64_t address, unsigned bytes, bool writing,
                                       struct packet packet) {
    for (unsigned done = 0; done < bytes;) {
        struct run run = address & ROUTED ? follow_route((address & ~ROUTED) + done)
                                          : (struct run){address + done, bytes};
        unsigned end = run.bytes < bytes - done ? done + (unsigned)run.bytes : bytes;
        if (end - done == DCP_PACKET_BYTES && run.address % DCP_PACKET_BYTES == 0)
            return writing ? DCP_MEMORY(struct packet, run.address) = packet
                           : DCP_MEMORY(struct packet, run.address);
        for (unsigned piece = widest_piece(run.address, done, end); done < end;
             done += piece, run.address += piece) {
            if (writing)
                write_piece(run.address, piece, packet_get(packet, done, piece));
            else
                packet_put(&packet, done, piece, read_piece(run.address, piece));
        }
    }
    return packet;
}

DCP_INLINED bool is_whole(uint64_t address, uint64_t bytes) {
    return bytes >= DCP_PACKET_BYTES && !(address & (ROUTED | (DCP_PACKET_BYTES - 1)));
}

/* `bytes` are those that are left from there. */
DCP_INLINED struct packet load(uint64_t address, uint64_t bytes) {
    if (is_whole(address, bytes))
        return DCP_MEMORY(struct packet, address);
    return move_pieces(address, (unsigned)min(bytes, (uint64_t)DCP_PACKET_BYTES), false, {0, 0});
}

DCP_INLINED void store(uint64_t address, uint64_t bytes, struct packet packet) {
    if (is_whole(address, bytes))
        DCP_MEMORY(struct packet, address) = packet;
    else
        move_pieces(address, (unsigned)min(bytes, (uint64_t)DCP_PACKET_BYTES), true, packet);
}

/* ---- Sweeps */

/* The loads in flight go round this many sources, as a power of two. */
DCP_INLINED unsigned spread_of(unsigned sources) {
    return sources > 4 ? 3 : sources > 2 ? 2 : sources - 1;
}

/* Gives `consumer` the packets of each offset, in the order of the sources. */
template <typename Consumer> DCP_INLINED void run_sweep(unsigned sources, Consumer consumer) {
    const unsigned spread = spread_of(sources), mask = (1U << spread) - 1;
    const unsigned pitch = blockDim.x * DCP_PACKET_BYTES;
    uint64_t longest = 0;
    for (unsigned source = 0; source < sources; source++)
        longest = max(longest, sweep.ranges[source].bytes);
    for (uint64_t first = threadIdx.x * DCP_PACKET_BYTES; first < longest;
         first += pitch * (IN_FLIGHT >> spread)) {
        struct packet packets[IN_FLIGHT] = {};
#pragma unroll
        for (unsigned i = 0; i < IN_FLIGHT; i++) {
            unsigned source = i & mask;
            uint64_t at = first + (i >> spread) * pitch;
            if (source < sources && at < sweep.ranges[source].bytes)
                packets[i] = load(sweep.ranges[source].from + at, sweep.ranges[source].bytes - at);
        }
        /* Registers cannot be indexed, so the packets move up instead. That spares seven copies of
         * the arithmetic for each type. */
#pragma unroll 1
        for (unsigned i = 0; i < IN_FLIGHT; i++) {
            unsigned source = i & mask;
            uint64_t at = first + (i >> spread) * pitch;
            if (at >= longest)
                break;
            if (source < sources && at < sweep.ranges[source].bytes)
                consumer.take(source, at, packets[0]);
#pragma unroll
            for (unsigned k = 1; k < IN_FLIGHT; k++)
                packets[k - 1] = packets[k];
        }
    }
}

struct copier {
    __device__ __forceinline__ void take(unsigned source, uint64_t at, struct packet packet) {
        store(sweep.ranges[source].to + at, sweep.ranges[source].bytes - at, packet);
    }
};

DCP_OUTLINED void copy_ranges(unsigned count) {
    run_sweep(count, copier());
}

/* The sources are the legs. With `is_sum` the compiler knows that the reduction is one. */
template <unsigned type, bool is_sum> struct reducer {
    struct dcp_value values[DCP_PACKET_BYTES];

    __device__ __forceinline__ void take(unsigned leg, uint64_t at, struct packet packet) {
        const unsigned size = dcp_element_size(type), reduction = is_sum ? DC_SUM : order.reduction;
        if (order.reduction == DC_PREMUL_SUM)
            packet = scale_any(packet, type, minutes.parties[leg].factor);
#pragma unroll
        for (unsigned i = 0; i < DCP_PACKET_BYTES; i++) {
            if (i * size < DCP_PACKET_BYTES) {
                uint64_t bits = packet_get(packet, i * size, size);
                values[i] = trimmed(type, leg ? dcp_element_reduce(type, reduction, values[i], bits)
                                              : dcp_element_load(type, reduction, bits));
            }
        }
        if (leg + 1 == order.legs)
            finish(at);
    }

    __device__ __forceinline__ void finish(uint64_t at) {
        const unsigned size = dcp_element_size(type), ranks = order.legs;
        const bool averages = order.reduction == DC_AVG;
        struct packet result = {0, 0};
#pragma unroll
        for (unsigned i = 0; i < DCP_PACKET_BYTES; i++)
            if (i * size < DCP_PACKET_BYTES)
                packet_put(&result, i * size, size,
                           averages ? dcp_element_finish(type, DC_AVG, values[i], ranks)
                                    : dcp_element_finish(type, DC_SUM, values[i], 0));
#pragma unroll 1
        for (unsigned i = 0; i < 2; i++)
            if (sweep.results[i])
                store(sweep.results[i] + at, sweep.ranges->bytes - at, result);
    }
};

template <unsigned type, bool is_sum> DCP_OUTLINED void reduce_as(void) {
    run_sweep(order.legs, reducer<type, is_sum>{});
}

DCP_OUTLINED void reduce_ranges(void) {
#define REDUCE(type, is_sum) \
    case DC_##type:          \
        return reduce_as<DC_##type, is_sum>()
    /* What training spends its time on. */
    if (order.reduction == DC_SUM || order.reduction == DC_AVG ||
        order.reduction == DC_PREMUL_SUM) {
        switch (order.type) {
            REDUCE(FLOAT32, true);
            REDUCE(FLOAT16, true);
            REDUCE(BFLOAT16, true);
        }
    }
    switch (order.type) {
        REDUCE(FLOAT64, false);
        REDUCE(FLOAT32, false);
        REDUCE(FLOAT16, false);
        REDUCE(BFLOAT16, false);
        REDUCE(FLOAT8_E4M3FN, false);
        REDUCE(FLOAT8_E5M2, false);
        REDUCE(INT8, false);
        REDUCE(INT16, false);
        REDUCE(INT32, false);
        REDUCE(INT64, false);
        REDUCE(UINT8, false);
        REDUCE(UINT32, false);
        REDUCE(UINT64, false);
        REDUCE(BOOL, false);
    }
}

#endif
