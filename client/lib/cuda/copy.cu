/* The kernel that moves device memory into a staging area and out of it. */
#include "client/lib/cuda/copier.h"

extern "C" __global__ void dcc_run_copies(const dcc_gate_words *words, uint32_t gate,
                                          uint32_t packs) {
    run_copies(words, gate, packs, blockIdx.x, gridDim.x);
}
