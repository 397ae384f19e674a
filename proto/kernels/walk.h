/* Copies between places of any two shapes, cut into the largest patches that both allow. */
#ifndef DCP_WALK_H
#define DCP_WALK_H

#include "proto/kernels/kernels.h"

/* Copies `count` elements of `size` bytes. Streaming stores are left unfenced. */
void dcp_walk_copy(const struct dcp_kernels *kernels, const struct dcp_place *to,
                   const struct dcp_place *from, uint64_t count, unsigned size, bool streaming);

static inline bool dcp_place_is_contiguous(const struct dcp_place *place) {
    return !place->box || place->box->ndim == 0;
}

#endif
