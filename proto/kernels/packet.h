/* For CUDA kernels: a packet is the 16 bytes that a thread moves at once. */
#ifndef DCP_PACKET_H
#define DCP_PACKET_H

#include "proto/kernels/element.h"
#include "proto/kernels/work.h"

#define DCP_INLINED static __device__ __forceinline__
#define DCP_OUTLINED static __device__ __noinline__
#define DCP_MEMORY(type, address) (*(type *)(address))

/* Little-endian. Only ever indexed by constants or by selection, so that it stays in registers. */
struct __attribute__((aligned(DCP_PACKET_BYTES))) packet {
    uint64_t low, high;
};

DCP_INLINED uint64_t packet_get(struct packet packet, unsigned offset, unsigned size) {
    uint64_t bits = (offset < 8 ? packet.low : packet.high) >> (offset % 8 * 8);
    return size == 8 ? bits : bits & ((UINT64_C(1) << (size * 8)) - 1);
}

DCP_INLINED void packet_put(struct packet *packet, unsigned offset, unsigned size, uint64_t bits) {
    bits = (size == 8 ? bits : bits & ((UINT64_C(1) << (size * 8)) - 1)) << (offset % 8 * 8);
    packet->low |= offset < 8 ? bits : 0;
    packet->high |= offset < 8 ? 0 : bits;
}

/* The type is a constant. */
DCP_INLINED struct packet packet_scale(struct packet packet, unsigned type, uint64_t factor) {
    const unsigned size = dcp_element_size(type);
    struct dcp_value loaded = dcp_element_load(type, DC_PROD, factor);
    struct packet products = {0, 0};
#pragma unroll
    for (unsigned i = 0; i < DCP_PACKET_BYTES; i++)
        if (i * size < DCP_PACKET_BYTES)
            packet_put(&products, i * size, size,
                       dcp_element_scale(type, packet_get(packet, i * size, size), loaded));
    return products;
}

DCP_INLINED uint64_t read_piece(uint64_t address, unsigned size) {
    if (size >= 4)
        return size == 8 ? DCP_MEMORY(uint64_t, address) : DCP_MEMORY(uint32_t, address);
    return size == 2 ? DCP_MEMORY(uint16_t, address) : DCP_MEMORY(uint8_t, address);
}

DCP_INLINED void write_piece(uint64_t address, unsigned size, uint64_t bits) {
    if (size == 8)
        DCP_MEMORY(uint64_t, address) = bits;
    else if (size == 4)
        DCP_MEMORY(uint32_t, address) = (uint32_t)bits;
    else if (size == 2)
        DCP_MEMORY(uint16_t, address) = (uint16_t)bits;
    else
        DCP_MEMORY(uint8_t, address) = (uint8_t)bits;
}

DCP_INLINED unsigned widest_piece(uint64_t address, unsigned begin, unsigned end) {
    unsigned bits = (unsigned)address | begin | end | 8;
    return bits & (0 - bits);
}

/* Dropping the bits that cannot matter frees their registers. */
DCP_INLINED struct dcp_value trimmed(unsigned type, struct dcp_value value) {
    value.low = dcp_value_size(type, DC_AVG) <= 4 ? (uint32_t)value.low : value.low;
    return value;
}

/* Products wrap alike with and without a sign, so integers need only a case for each size. */
DCP_OUTLINED struct packet scale_any(struct packet packet, unsigned type, uint64_t factor) {
#define DCP_CASE_SCALE(type) \
    case type:               \
        return packet_scale(packet, type, factor);
    switch (type) {
        DCP_CASE_SCALE(DC_FLOAT32)
        DCP_CASE_SCALE(DC_FLOAT64)
        DCP_CASE_SCALE(DC_FLOAT16)
        DCP_CASE_SCALE(DC_BFLOAT16)
        DCP_CASE_SCALE(DC_FLOAT8_E4M3FN)
        DCP_CASE_SCALE(DC_FLOAT8_E5M2)
    case DC_INT8:
        DCP_CASE_SCALE(DC_UINT8)
        DCP_CASE_SCALE(DC_INT16)
    case DC_INT32:
        DCP_CASE_SCALE(DC_UINT32)
    default:
        return packet_scale(packet, DC_UINT64, factor);
    }
}

#endif
