/* What the sources of this folder share. The build compiles them once for each instruction set,
 * with its name in DCP_ISA, and that name ends each of their symbols. */
#ifndef DCP_ISA_H
#define DCP_ISA_H

#include "proto/kernels/element.h"
#include "proto/kernels/kernels.h"

#define DCP_JOIN(name, isa) name##_##isa
#define DCP_EXPAND_AND_JOIN(name, isa) DCP_JOIN(name, isa)
#define DCP_FOR_ISA(name) DCP_EXPAND_AND_JOIN(name, DCP_ISA)

void DCP_FOR_ISA(dcp_fused_copy)(const struct dcp_work *work);
void DCP_FOR_ISA(dcp_fused_sum)(const struct dcp_work *work);
void DCP_FOR_ISA(dcp_patch_move)(const struct dcp_patch *patch);

typedef uint16_t unaligned16 __attribute__((aligned(1), may_alias));
typedef uint32_t unaligned32 __attribute__((aligned(1), may_alias));
typedef uint64_t unaligned64 __attribute__((aligned(1), may_alias));

DCP_INLINE uint64_t bits_load(const char *from, size_t size) {
    switch (size) {
    case 1:
        return (uint8_t)*from;
    case 2:
        return *(const unaligned16 *)from;
    case 4:
        return *(const unaligned32 *)from;
    default:
        return *(const unaligned64 *)from;
    }
}

DCP_INLINE void bits_store(char *to, uint64_t bits, size_t size) {
    if (size == 1)
        *to = (char)bits;
    else if (size == 2)
        *(unaligned16 *)to = (uint16_t)bits;
    else if (size == 4)
        *(unaligned32 *)to = (uint32_t)bits;
    else
        *(unaligned64 *)to = bits;
}

#endif
