/* Other ranks' device arenas, as this context's kernels reach them. Both calls may block. */
#ifndef DCC_CUDA_PEERS_H
#define DCC_CUDA_PEERS_H

#include "client/lib/cuda/device.h"

/* The arena may lie on any GPU that this one has peer access to. `fd` stays the caller's. The
 * mapping keeps the memory alive, even after its owner's death. */
dc_status dcc_peer_arena_map(struct dcc_device *device, int fd, uint64_t size, char **base,
                             struct dcp_error *error);
void dcc_peer_arena_unmap(struct dcc_device *device, char *base, uint64_t size);

#endif
